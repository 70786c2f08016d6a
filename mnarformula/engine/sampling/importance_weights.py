"""Importance weights: tuning a proposal by them, checking them, and resampling."""

from dataclasses import dataclass, replace

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.sampling.chains import Chains
from mnarformula.engine.sampling.proposal import Proposal
from mnarformula.engine.threads import Work

MOST_PARETO_K = 0.65
LEAST_EFFICIENCY = 0.08
_FEWEST = 1000  # fewer effective points could not show a heavy tail
_GOOD, _GOOD_START, _NEARLY_EXACT, FEW_DIMENSIONS = 0.45, 0.65, 0.8, 15
_PILOT_ROUNDS = 10
# A round of tuning may always spend this many tape elements: about a hundredth of a second.
_CHEAP = 40_000_000
# Beyond this many points times components, a proposal is fitted to a resample of the points.
_MOST_DENSITIES, _FITTED_POINTS = 100_000, 3000


@dataclass(frozen=True, eq=False)
class Weighted:
    """Independent points, with the log densities of the target and of the proposal."""

    points: np.ndarray
    logp: np.ndarray
    logq: np.ndarray

    @classmethod
    def draw(
        cls, target: Target, proposal: Proposal, count: int, rng: np.random.Generator, work: Work
    ) -> "Weighted":
        """Draw `count` points and weigh them."""
        points = proposal.draw(count, rng)
        return cls(points, work.values(target, points), proposal.log_density(points))

    def __add__(self, other: "Weighted") -> "Weighted":
        return Weighted(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def log_weights(self) -> np.ndarray:
        """The raw log weights, finite even where the target is undefined."""
        ratios = self.logp - self.logq
        defined = np.isfinite(ratios)
        # Distinct stand-ins, because a tail of equal values cannot be fitted.
        return np.where(defined, ratios - ratios[defined].max(initial=-1e300), -1e6 - np.arange(ratios.size))

    @property
    def efficiency(self) -> float:
        """The raw weights' effective size, as a share of the points."""
        return effective_size(special.softmax(self.log_weights)) / self.logp.size

    def smoothed(self) -> tuple[np.ndarray, float]:
        """Give Pareto-smoothed weights that sum to 1, and the tail index."""
        log_weights, k = array_stats.psislw(-self.log_weights)
        return special.softmax(log_weights), np.inf if np.isnan(k) else float(k)


def effective_size(weights: np.ndarray) -> float:
    """Give Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Pick `count` places in increasing order, each in proportion to its weight, with the least added noise."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(count) + rng.random()) * (ends[-1] / count)).clip(
        max=weights.size - 1
    )


@dataclass(frozen=True, eq=False)
class Tuned:
    """A proposal, some rough draws from a little beyond the posterior, and the efficiency last seen."""

    proposal: Proposal
    points: np.ndarray
    efficiency: float

    @property
    def hopeless(self) -> bool:
        """Whether more tuning would be wasted. In few dimensions more components can mend almost anything."""
        return self.efficiency < LEAST_EFFICIENCY / 3 and self.points.shape[1] > FEW_DIMENSIONS


def tune(target: Target, proposal: Proposal, wanted: int, rng: np.random.Generator, work: Work) -> Tuned:
    """Fit the proposal to the target, for as long as that pays towards `wanted` effective points."""
    count = max(300 + 12 * target.size, min(_CHEAP // target.program.cost, 1500))
    work.stage("Tuning importance sampling", count * _PILOT_ROUNDS)
    pooled, tried = None, []
    # In many dimensions a few hundred points cannot improve on a good start, and a third as many will show one.
    many = target.size > FEW_DIMENSIONS
    for step in range(_PILOT_ROUNDS):
        batch = Weighted.draw(target, proposal, count // 3 if many and not step else count, rng, work)
        if many and not step and batch.efficiency < _GOOD_START:
            batch += Weighted.draw(target, proposal, count - count // 3, rng, work)
        efficiency = batch.efficiency
        if pooled is None:
            pooled = batch
        else:
            # Every point is weighed against the mixture of all the proposals so far, which tames the largest weights.
            earlier = Proposal.summed(tried).log_density(batch.points)
            pooled = replace(pooled, logq=np.logaddexp(pooled.logq, proposal.log_density(pooled.points)))
            pooled += replace(batch, logq=np.logaddexp(earlier, batch.logq))
        tried.append(proposal)
        proposal, rough = refitted(proposal, pooled, rng, grow=step > 0 and efficiency < _GOOD)
        # One vast weight in a batch says little, once the proposal has moved to cover it.
        efficiency = max(efficiency, min(effective_size(pooled.smoothed()[0]) / pooled.logp.size, _GOOD))
        suffices = (
            not _can_improve(efficiency, pooled.logp.size, target.size)
            if many
            else efficiency >= _NEARLY_EXACT
        )
        tuned = Tuned(tried[-1] if suffices and efficiency > _GOOD else proposal, rough, efficiency)
        # In few dimensions safe tails are worth the extra rounds.
        paid = many and efficiency > 0.15 and pooled.logp.size > 0.2 * wanted / efficiency
        if efficiency > _GOOD or (step > 1 and tuned.hopeless) or paid:
            break
    return tuned


def _can_improve(efficiency: float, points: int, dimension: int) -> bool:
    """Say whether refitting should gain: it adds noise of its own, and the best proposal is not perfect."""
    return -np.log(efficiency) > 0.3 + 3 * dimension / (efficiency * points)


def refitted(
    proposal: Proposal, weighted: Weighted, rng: np.random.Generator, grow: bool
) -> tuple[Proposal, np.ndarray]:
    """Move the proposal towards weighted points, and draw some of them.

    With `grow` it gets one more component, if there are points enough.
    """
    points, dimension = weighted.points, weighted.points.shape[1]
    # Aiming at a flattened posterior costs a little efficiency, and finds tails that would otherwise go unseen.
    flattening = (1.0 if dimension <= FEW_DIMENSIONS else 0.4) / np.sqrt(dimension + 1)
    weighted = replace(weighted, logp=(1 - flattening) * weighted.logp)
    logp, weights = weighted.logp, weighted.smoothed()[0]
    # A few vast weights would otherwise collapse the fit onto their points.
    if effective_size(weights) < 10 * dimension:
        weights = np.minimum(weights, np.sort(weights)[-2 * dimension])
    if len(points) * len(proposal.components) > _MOST_DENSITIES:
        picks, counts = np.unique(resample(weights, _FITTED_POINTS, rng), return_counts=True)
        points, logp, weights = points[picks], logp[picks], counts / _FITTED_POINTS
    if grow and effective_size(weights) > dimension**2 * (len(proposal.components) + 1) / 2:
        proposal = proposal.grown(points, weights, logp - proposal.log_density(points))
    for _ in range(1 if len(proposal.components) == 1 else 3):
        proposal = proposal.fitted(points, weights)
    return proposal, points[resample(weights, 200, rng)]


def attempts(target: Target) -> list[float]:
    """Give the least efficiency to put up with at each attempt; after a failure, the proposal is fitted again."""
    if target.size <= FEW_DIMENSIONS:
        return [0.3, 0.25, 0.2, 0.15, 0.1, LEAST_EFFICIENCY, LEAST_EFFICIENCY]
    return [min(0.25, 7 / target.size), LEAST_EFFICIENCY, LEAST_EFFICIENCY]


class Sampler:
    """Gathers weighted points in batches, unless it soon proves less efficient than `least`.

    The proposal learns from the batches so far. Each point keeps the weight that its own proposal gave it, so
    the learning adds no bias.
    """

    def __init__(
        self, target: Target, proposal: Proposal, least: float, rng: np.random.Generator, work: Work
    ):
        self._target, self._proposal, self._least, self._rng, self._work = target, proposal, least, rng, work
        self._weighted = Weighted(np.zeros((0, target.size)), np.zeros(0), np.zeros(0))
        self._weights, self.ess, self.pareto_k = np.zeros(0), 0.0, np.nan

    def chains(self, chains: int, draws: int, effective: int) -> Chains | None:
        """Give independent batches of `draws` from `effective` points each, or None if the weights fail."""
        wanted = max(chains * effective, _FEWEST)
        while self.ess < 0.97 * wanted:
            size = self._weights.size
            count = int(min((wanted - self.ess) * size / self.ess, size) if size else 0.4 * wanted) + 50
            if count > 0.2 * size > 0 and _can_improve(self.ess / size, size, self._target.size):
                self._proposal = refitted(self._proposal, self._weighted, self._rng, grow=False)[0]
            self._work.stage("Importance sampling", count)
            self._weighted += Weighted.draw(self._target, self._proposal, count, self._rng, self._work)
            self._weights, self.pareto_k = self._weighted.smoothed()
            self.ess = effective_size(self._weights)
            # Starting again is worth while only if most of the work is still to come.
            early = self.ess < 0.5 * wanted
            if self.ess < (self._least if early else LEAST_EFFICIENCY) * self._weights.size:
                return None
        if self.pareto_k > MOST_PARETO_K:
            return None
        batches = [np.arange(chain, self._weights.size, chains) for chain in range(chains)]
        picks = np.array([batch[resample(self._weights[batch], draws, self._rng)] for batch in batches])
        stats = {"lp": self._weighted.logp[picks], "diverging": np.zeros(picks.shape, bool)}
        return Chains(self._weighted.points[picks], stats)

    def retuned(self) -> Tuned:
        """Fit the proposal again, to the points so far."""
        proposal, points = refitted(self._proposal, self._weighted, self._rng, grow=True)
        return Tuned(proposal, points, self.ess / self._weights.size)
