"""Run nutpie's NUTS in coordinates in which the posterior is roughly standard normal."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import nutpie

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.sampling.laplace import Metric
from mnarformula.engine.sampling.nutpie_model import Bridge
from mnarformula.engine.threads import Work

_STATS = {
    "lp": "logp",
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "n_steps",
    "step_size": "step_size",
}


@dataclass(frozen=True, eq=False)
class Chains:
    """Chains by draws of points, and of ArviZ's sampler statistics."""

    points: np.ndarray
    stats: dict[str, np.ndarray]

    @property
    def flat(self) -> np.ndarray:
        """The points of all chains."""
        return self.points.reshape(self.stats["lp"].size, -1)

    def __add__(self, other: "Chains") -> "Chains":
        stats = {name: np.hstack([values, other.stats[name]]) for name, values in self.stats.items()}
        return Chains(np.hstack([self.points, other.points]), stats)

    def __getitem__(self, index: Any) -> "Chains":
        return Chains(self.points[index], {name: values[index] for name, values in self.stats.items()})

    def thinned(self, step: int) -> "Chains":
        """Keep the last of every `step` draws; it is divergent if any of them was."""
        stats = {name: values[:, step - 1 :: step] for name, values in self.stats.items()}
        stats["diverging"] = self.stats["diverging"].reshape(len(self.points), -1, step).any(axis=2)
        return Chains(self.points[:, step - 1 :: step], stats)


@dataclass(frozen=True, eq=False)
class Launch:
    """Where a chain starts, the coordinates that it uses, and how cautiously it steps."""

    start: np.ndarray
    metric: Metric
    target_accept: float = 0.8


def run_chains(
    target: Target,
    launches: list[Launch],
    tune: int,
    draws: int,
    rng: np.random.Generator,
    work: Work,
    thin: int = 1,
) -> Chains:
    """Run one chain for each launch, keeping `draws` points out of ``draws * thin``."""
    seeds = rng.integers(2**62, size=len(launches))
    chains = work.map(
        lambda job: _chain(target, *job, tune, draws, thin, work), zip(launches, seeds, strict=True)
    )
    stats = {name: np.array([own[name] for _, own in chains]) for name in _STATS}
    kept = Chains(np.zeros((*stats["lp"].shape, 0)), stats).thinned(thin)
    return Chains(np.array([points for points, _ in chains]), kept.stats)


def _chain(
    target: Target, launch: Launch, seed: int, tune: int, draws: int, thin: int, work: Work
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    bridge = Bridge(target, launch.start, launch.metric, tune, draws, thin)
    options = {"draws": draws * thin, "tune": tune, "seed": int(seed), "target_accept": launch.target_accept}
    sampler = nutpie.sample(
        bridge.model, chains=1, cores=1, progress_bar=False, return_raw_trace=True, blocking=False, **options
    )
    trace, shown = None, 0
    while trace is None:
        if work.stopped:
            sampler.cancel()
            raise KeyboardInterrupt
        with suppress(TimeoutError):
            trace = sampler.wait(timeout=0.1)
        work.advance(-shown + (shown := bridge.done))
    table = trace.get_arrow_trace()[1][0]
    stats = {name: np.array(table.column(theirs).to_numpy())[tune:] for name, theirs in _STATS.items()}
    return launch.start + launch.metric.forward(bridge.draws), stats


def improved(target: Target, launch: Launch, points: np.ndarray, work: Work) -> Launch:
    """Refit the dense metric to draws and their gradients: the geometric mean of what each says of the covariance."""
    metric, dense = launch.metric, launch.metric.dense
    if 3 * dense.size > len(points) or not dense.size:
        return launch

    def covariance(values: np.ndarray) -> np.ndarray:
        return np.atleast_2d(np.cov(values[:, dense], rowvar=False)) + 0.02 * np.eye(dense.size)

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        values, vectors = np.linalg.eigh(matrix)
        return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T

    spread = covariance(metric.standardise(points))
    steepness = covariance(metric.backward(np.nan_to_num(work.gradients(target, points))))
    half, inverse_half = power(steepness, 0.5), power(steepness, -0.5)
    mean = inverse_half @ power(half @ spread @ half, 0.5) @ inverse_half
    return replace(launch, metric=Metric(dense, metric.root @ power(mean, 0.5)))
