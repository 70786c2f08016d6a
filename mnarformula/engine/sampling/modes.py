"""Find the posterior's modes, starting from both signs of each delta."""

from itertools import product

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.rules import Shapes
from mnarformula.engine.sampling.laplace import (
    Metric,
    Mode,
    ascend_holding,
    climb,
    curvature,
    dense_coordinates,
    masses,
    two_sided,
)
from mnarformula.engine.threads import Work
from mnarformula.errors import MnarError

_DELTA_START = 1.5
_NEGLIGIBLE = 1e-3
_MOST_SEARCHES, _MOST_SEARCH_COST = 5, 200_000_000


def find_modes(target: Target, work: Work, guesses: np.ndarray | None = None) -> tuple[Target, list[Mode]]:
    """Give a target with nodes enough for the search, and every mode of any weight, heaviest first.

    With `guesses` at the modes' parameters, look nowhere else.
    """
    for remaining in range(_MOST_SEARCHES - 1, -1, -1):
        modes, visited = _search(target, work, guesses)
        if not remaining or not target.rule.adapts(target.shapes):
            break
        # A search can climb the error of a coarse rule, and so miss a mode or invent one.
        finer, shapes = target.finer(), target.shapes
        if finer.program.cost > min(10 * target.first_cost + 1e6, _MOST_SEARCH_COST) or all(
            _displacement(target, finer, *at) < 1.5 for at in visited
        ):
            target.use_shapes(shapes)
            break
        target = finer
    # With many inputs a peak's height says little about its mass, so only far lower ones are dropped.
    least = _NEGLIGIBLE if modes[0].complete else _NEGLIGIBLE**2
    kept = [mode for mode, mass in zip(modes, masses(modes), strict=True) if mass > least]
    if kept != modes[:1]:
        target.adapt(np.array([mode.point for mode in kept]))
    return target, sorted(kept, key=lambda mode: -mode.log_mass)


def _displacement(target: Target, finer: Target, point: np.ndarray, metric: Metric, shapes: Shapes) -> float:
    """Estimate how many posterior SDs the finer rule would move a mode at `point`."""
    gradients = []
    for each in (target, finer):
        each.use_shapes(shapes)
        gradients.append(each.gradients(point[None])[1][0])
    return float(np.linalg.norm(metric.backward(gradients[1] - gradients[0])[metric.dense]))


def _search(
    target: Target, work: Work, guesses: np.ndarray | None
) -> tuple[list[Mode], list[tuple[np.ndarray, Metric, Shapes]]]:
    """Give the modes, and the points on which the search relied, each with its metric and the nodes used there."""
    places, zeros, deltas = two_sided(target.factors.spec)
    if guesses is not None:
        places = places[:0]
    base = target.start
    if places.size:
        # Every search sets out from the fit at random, which favours no side.
        metric = curvature(target, base, dense_coordinates(target), work)
        base = ascend_holding(target, base, metric, places[deltas], 25)
    base_shapes = target.shapes
    if (first := climb(target, base, work)) is None:
        raise MnarError(
            "The model gives the data no probability at its starting values. Check for a term that is undefined "
            "at a possible missing value (such as the log of a variable that may be negative), a link that does "
            "not suit the response, or a fixed value or prior that rules the data out."
        )
    modes, shapes = [first], target.shapes
    visited = [
        (first.point, first.metric, shapes),
        *([(base, first.metric, base_shapes)] if places.size else []),
    ]

    def search_from(point: np.ndarray) -> None:
        if mode := climb(target, point, work, first.metric, tuple(modes)):
            modes.append(mode)
            visited.append((mode.point, mode.metric, target.shapes))

    if guesses is not None and (coordinates := target.coordinates):
        for guess in guesses[1:]:
            search_from(np.append(coordinates.of(guess), first.point[target.n_parameters :]))
    for signs in _sign_patterns(places.size):
        if (((first.point[places] - zeros) * signs > 0) | (signs == 0)).all():
            continue
        point = base.copy()
        point[places[signs != 0]] = (zeros + _DELTA_START * signs)[signs != 0]
        target.use_shapes(shapes)
        search_from(ascend_holding(target, point, first.metric, places[signs != 0], 15))
    target.use_shapes(shapes)
    return modes, visited


def _sign_patterns(count: int) -> np.ndarray:
    """Give every combination of signs of a few deltas; of many, all alike and each alone."""
    if count <= 3:
        return np.array(list(product((1.0, -1.0), repeat=count)))[: 2**count * (count > 0)]
    patterns = np.vstack([np.ones(count), np.eye(count)])
    return np.vstack([patterns, -patterns])
