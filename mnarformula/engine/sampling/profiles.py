"""Follow the posterior's ridge along each delta, and up the SD of a few groups.

A delta's posterior often has a long, curved shoulder, and such an SD a widening funnel. The curvature at the mode
shows neither, and importance weights cannot show what is never proposed.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.plan import CLOSED
from mnarformula.engine.sampling.laplace import (
    Metric,
    Mode,
    ascend_holding,
    covariance_root,
    hessian,
    two_sided,
)
from mnarformula.engine.threads import Work

# The ridge is followed until it has fallen this far; it is a shoulder if it stands this far above a normal's.
_DEPTH, _SURPRISE = 7.5, 3.5
_MOST_STEPS = 12
_FEW_GROUPS = 12


def shoulders(target: Target, modes: list[Mode], work: Work) -> list[Mode]:
    """Give normal approximations along each ridge that those at the modes would miss."""
    found: list[Mode] = []
    shapes, top = target.shapes, max(mode.logp for mode in modes)
    funnels = _funnels(target)
    ways = [*product(two_sided(target.factors.spec)[0], (1, -1)), *product(funnels, (1,))]
    for mode, (place, direction) in product(modes, ways):
        target.use_shapes(shapes)
        passed = []
        for point, logp, step in _walk(target, mode, place, direction, top - _DEPTH):
            passed.append((point, logp, step))
            expected = max(each.logp - 0.5 * each.distance(point) ** 2 for each in (*modes, *found))
            if place in funnels or logp > expected + _SURPRISE:
                found += [
                    Mode(at, height, _across(target, at, place, 0.6 * width, work))
                    for at, height, width in passed
                ]
                passed = []
    target.use_shapes(shapes)
    return found


def _funnels(target: Target) -> list[int]:
    """Find the coordinates of the SDs of few groups; the coefficients' spread widens as these grow."""
    free = np.cumsum([not parameter.fixed for parameter in target.factors.spec.parameters]) - 1
    return [
        int(free[place])
        for group, effects in target.factors.unknowns.effects.items()
        if len(group.levels) <= _FEW_GROUPS and (target.plan.mode[effects.ids] == CLOSED).any()
        for block in group.blocks
        for place in block.sd
        if not target.factors.spec.parameters[place].fixed
    ]


def _walk(
    target: Target, mode: Mode, place: int, direction: int, floor: float
) -> Iterator[tuple[np.ndarray, float, float]]:
    """Step along one coordinate, maximising over the others; give each point, its height and the step."""
    root, point, logp = mode.metric.root, mode.point, mode.logp
    variance = root[place] @ root[place]
    step, tangent = min(2 * np.sqrt(variance), 1.0), root @ root[place] / variance
    for _ in range(_MOST_STEPS):
        following = ascend_holding(
            target, point + direction * step * tangent, mode.metric, np.array([place]), 15
        )
        height = target.values(following[None])[0]
        if height < floor:
            return
        yield following, height, step
        tangent = (following - point) / (direction * step)
        point, logp, step = following, height, min(1.3 * step, 1.0) if abs(logp - height) < 1 else step


def _across(target: Target, point: np.ndarray, place: int, sd: float, work: Work) -> Metric:
    """Give the curvature across the ridge, with the stated spread along it."""
    every = np.arange(point.size)
    precision, rest = hessian(target, point, every, work), every != place
    root = np.zeros_like(precision)
    root[np.ix_(rest, rest)] = across = covariance_root(precision[np.ix_(rest, rest)])
    root[rest, place], root[place, place] = -sd * across @ across.T @ precision[rest, place], sd
    return Metric(every, root)
