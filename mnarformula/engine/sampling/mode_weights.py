"""Weigh separate modes by their mass, and mix their chains in those proportions."""

import numpy as np
from scipy import special

from mnarformula.engine.bridge_sampling import bridge
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.sampling.chains import Chains
from mnarformula.engine.sampling.importance_weights import resample
from mnarformula.engine.sampling.laplace import Mode
from mnarformula.engine.sampling.proposal import Proposal
from mnarformula.engine.threads import Work


def region(modes: list[Mode], points: np.ndarray) -> np.ndarray:
    """Give each point to the mode whose normal approximation is highest there."""
    return np.argmax([mode.logp - 0.5 * mode.distance(points) ** 2 for mode in modes], axis=0)


def shares(modes: list[Mode], points: np.ndarray) -> np.ndarray:
    """Count the share of draws around each mode."""
    return np.bincount(region(modes, points), minlength=len(modes)) / len(points)


def mix(
    target: Target,
    modes: list[Mode],
    runs: list[Chains],
    rng: np.random.Generator,
    work: Work,
    known: np.ndarray | None = None,
) -> Chains:
    """Combine one run for each mode. Each counts only within its mode's region, whose mass is estimated apart,
    unless the shares are `known`.
    """
    runs = [run[:, : min(each.points.shape[1] for each in runs)] for run in runs]
    inside = [region(modes, run.points) == place for place, run in enumerate(runs)]
    staying = [own.mean(axis=1).min() for own in inside]
    if min(staying) < 0.1:
        # A run that will not stay in its region shows that the region is not separate: the others cover it.
        kept = np.argsort(staying)[1:]
        if known is not None:
            strayed = int(np.argmin(staying))
            known = (known + known[strayed] * shares(modes, runs[strayed].flat))[kept]
        modes, runs = [modes[place] for place in kept], [runs[place] for place in kept]
        return runs[0] if len(runs) == 1 else mix(target, modes, runs, rng, work, known)
    if known is None:
        regions = enumerate(zip(runs, inside, strict=True))
        known = special.softmax(
            [_log_mass(target, modes, place, run.points[own], rng, work) for place, (run, own) in regions]
        )
    chains, draws = inside[0].shape
    picks = np.empty((2, chains, draws), int)
    for chain in range(chains):
        picks[0, chain] = rng.permutation(resample(known, draws, rng))
        for place, own in enumerate(inside):
            if (wanted := picks[0, chain] == place).any():
                picks[1, chain, wanted] = resample(own[chain] * 1.0, wanted.sum(), rng)
    index = (picks[0], np.arange(chains)[:, None], picks[1])
    stats = {name: np.array([run.stats[name] for run in runs])[index] for name in runs[0].stats}
    return Chains(np.array([run.points for run in runs])[index], stats)


def _log_mass(
    target: Target, modes: list[Mode], place: int, draws: np.ndarray, rng: np.random.Generator, work: Work
) -> float:
    """Estimate a region's log mass by Meng and Wong's bridge sampling."""
    fitting, draws = draws[::2], draws[1::2]
    proposal = Proposal.around([modes[place]]).fitted(fitting, np.ones(len(fitting)))
    fresh = proposal.draw(len(draws), rng)
    ours, theirs = (work.values(target, points) - proposal.log_density(points) for points in (draws, fresh))
    theirs = np.where(region(modes, fresh) == place, theirs, -np.inf)
    return bridge(ours, theirs)[0] if np.isfinite(theirs).any() else -np.inf
