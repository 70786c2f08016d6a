"""Tempered sequential Monte Carlo, in independent replicates whose disagreement measures its error."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from tests.long.differential import kernel

REPLICATES = 6
# Particles in a replicate, sweeps at each temperature, and sweeps at the posterior.
EFFORTS = ((48, 2, 24), (160, 3, 48), (480, 5, 80))
KEPT_ESS = 0.6  # the share of the particles' effective size that a rise in temperature keeps
ACCEPTANCE = 0.25  # about the best for a random walk
KEPT_DRAWS = 4000


@dataclass
class Reference:
    """A posterior's means and SDs, one entry a free parameter, with their standard errors.

    A positive parameter is summarised by its log (`logged`) if that has the lighter tails, since an SD that a
    far tail dominates cannot be measured to a few per cent. `mean_error` and `drift` are in SDs, and `sd_error`
    is relative; `drift` is the change in a mean between the halves of the run. `draws` (draws by labels) is a
    sample on the parameters' own scales, for looking at.
    """

    labels: np.ndarray
    logged: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    mean_error: np.ndarray
    sd_error: np.ndarray
    drift: np.ndarray
    draws: np.ndarray


class Population:
    """One replicate's particles."""

    def __init__(self, target, particles, rng):
        self.tables = target.tables._replace(factors=target.tables.factors.copy())
        self.rng, self.log_evidence = rng, 0.0
        self.work = np.zeros((4, max(target.size, 2 * kernel.MOST_PINS + 1)))
        moves = self.tables.moves
        self.steps = 1.2 / np.sqrt(moves["slots_end"] - moves["slots_start"])
        self.states = np.zeros((0, target.size))
        while len(self.states) < particles:
            self.states = np.vstack([self.states, self._from_prior(4 * particles, target.size)])[:particles]

    def _from_prior(self, count, size):
        rng, states = self.rng, np.zeros((count, size))
        states[:, 0] = 1
        for slot, prior in enumerate(self.tables.priors, 1):
            first, second = prior["first"], prior["second"]
            match prior["kind"]:
                case kernel.FIXED:
                    states[:, slot] = first
                case kernel.NORMAL:
                    states[:, slot] = rng.normal(first, second, count)
                case kernel.HALF_NORMAL:
                    states[:, slot] = np.log(np.abs(rng.normal(0, first, count)))
                case kernel.GAMMA_PRIOR:
                    states[:, slot] = np.log(rng.gamma(first, 1 / second, count))
                case kernel.CORRELATION:
                    states[:, slot] = np.arctanh(rng.uniform(-1, 1, count))
        for node in self.tables.nodes:
            if node["levels"] == kernel.UNBOUNDED_COUNT:
                states[:, node["slot"]] = np.floor(rng.exponential(node["mean"], count))
            elif node["levels"] != kernel.CONTINUOUS:
                states[:, node["slot"]] = rng.integers(node["levels"], size=count)
        joint = np.zeros(count)
        kernel.start_particles(self.tables, states, rng.normal(size=(count, len(self.tables.nodes))), joint)
        return states[rng.random(count) < np.exp(joint)]

    def sweep(self, beta, adapt):
        acceptances = np.zeros(len(self.steps))
        seed = int(self.rng.integers(2**32))
        kernel.sweep(self.tables, self.states, beta, self.steps, acceptances, self.work, seed)
        if adapt:
            self.steps = np.minimum(self.steps * np.exp(1.5 * (acceptances - ACCEPTANCE)), 1.5)

    def _log_ratios(self):
        ratios = np.zeros(len(self.states))
        kernel.log_ratios(self.tables, self.states, self.work, ratios)
        return ratios

    def _give_dirt(self, power):
        factors = self.tables.factors
        factors["power"] = np.where(factors["dirty"], power, 1.0)

    def _rise(self, level, ratios):
        """Raise an exponent from `level` towards 1, given the log target's slope in it, and resample."""
        count = len(self.states)
        ratios = np.where(np.isfinite(ratios), ratios, -np.inf)
        # Candidate rises around the one that takes a typical particle's weight to 1 / e.
        typical = max(ratios.max() - np.median(ratios[np.isfinite(ratios)]), 1e-9)
        rises = np.minimum(np.geomspace(0.05, 20, 40) / typical, 1 - level)
        weights = special.softmax(np.outer(rises, ratios), axis=1)
        chosen = max(np.count_nonzero(1 / np.square(weights).sum(axis=1) >= KEPT_ESS * count) - 1, 0)
        self.log_evidence += special.logsumexp(rises[chosen] * ratios) - np.log(count)
        positions = (np.arange(count) + self.rng.random()) / count
        self.states = self.states[np.searchsorted(np.cumsum(weights[chosen])[:-1], positions)]
        return 1.0 if rises[chosen] == 1 - level else level + rises[chosen]

    def temper(self, sweeps, dirt_last=False):
        """Go from the prior to the posterior; if `dirt_last`, by way of the posterior of the clean rows."""
        beta, power = 0.0, 0.0 if dirt_last else 1.0
        self._give_dirt(power)
        while beta < 1:
            beta = self._rise(beta, self._log_ratios())
            for _ in range(sweeps):
                self.sweep(beta, adapt=True)
        while power < 1:
            self._give_dirt(0.0)
            clean = self._log_ratios()
            self._give_dirt(1.0)
            power = self._rise(power, self._log_ratios() - clean)
            self._give_dirt(power)
            for _ in range(sweeps):
                self.sweep(1.0, adapt=True)

    def merge(self, other):
        """Take particles from another population of the same posterior, in proportion to its evidence."""
        taken = self.rng.random(len(self.states)) < special.expit(other.log_evidence - self.log_evidence)
        self.states[taken] = other.states[taken]

    def run(self, sweeps, adapt=False):
        """Give the parameters' coordinates at the posterior, as sweeps by particles by labels."""
        draws = []
        for _ in range(sweeps):
            self.sweep(1.0, adapt)
            draws.append(self.states[:, 1 : len(self.tables.priors) + 1].copy())
        return np.array(draws)


def sample(target, effort=0, seed=0):
    """Run the replicates, with the numbers of particles and sweeps in ``EFFORTS[effort]``."""
    rng = np.random.default_rng([seed, effort])
    particles, sweeps, length = EFFORTS[effort]
    draws = []
    for own_rng in rng.spawn(REPLICATES):
        population = Population(target, particles, own_rng)
        population.temper(sweeps)
        if target.tables.factors["dirty"].any():
            # Tempering all rows at once can pass by a narrow mode that treats the dirt as outliers.
            other = Population(target, particles, own_rng)
            other.temper(sweeps, dirt_last=True)
            population.merge(other)
        population.run(length // 4, adapt=True)
        draws.append(population.run(length))
    return _summarise(target, np.array(draws), rng)


def _summarise(target, coordinates, rng):
    """Summarise `coordinates`, which are replicates by sweeps by particles by labels."""
    kinds = target.tables.priors["kind"]
    free = kinds != kernel.FIXED
    unbounded = (coordinates.reshape(REPLICATES, -1, len(kinds)) @ target.uncentre.T)[..., free]
    positive = np.isin(kinds[free], (kernel.HALF_NORMAL, kernel.GAMMA_PRIOR))
    correlation = kinds[free] == kernel.CORRELATION
    own = unbounded.copy()
    own[..., positive], own[..., correlation] = np.exp(own[..., positive]), np.tanh(own[..., correlation])
    logged = positive.copy()
    logged[positive] = np.less(
        *(stats.kurtosis(each[..., positive], axis=(0, 1)) for each in (unbounded, own))
    )
    values = np.where(logged, unbounded, own)
    mean, sd = values.mean(axis=(0, 1)), values.std(axis=(0, 1))
    scores = (values - mean) / sd
    early, late = np.array_split(scores, 2, axis=1)
    flat = own.reshape(-1, own.shape[-1])
    return Reference(
        labels=np.array(target.labels)[free],
        logged=logged,
        mean=mean,
        sd=sd,
        mean_error=stats.sem(scores.mean(axis=1)),
        sd_error=stats.sem(np.square(scores).mean(axis=1)) / 2,
        drift=np.abs(early.mean(axis=(0, 1)) - late.mean(axis=(0, 1))),
        draws=flat[rng.integers(len(flat), size=KEPT_DRAWS)].astype(np.float32),
    )
