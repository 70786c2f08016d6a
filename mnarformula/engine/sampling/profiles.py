"""Follow the posterior's profile along each delta, and up each scale that the data leave uncertain.

A delta's posterior often has a long, curved shoulder, degrees of freedom a long tail, and the SD of a few groups
a funnel in which the coefficients spread ever wider. The curvature at the mode shows none of these, and
importance weights cannot show what is never proposed.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.sampling.laplace import (
    Metric,
    Mode,
    ascend_holding,
    covariance_root,
    hessian,
    two_sided,
)
from mnarformula.engine.threads import Work

# A profile is followed until its mass has fallen by this many log units. It needs components of its own where it
# stands the next above the normal approximation, or where the other coordinates' spread has grown by the last.
_DEPTH, _SURPRISE, _WIDENING = 7.5, 2.5, 1.5
_MOST_STEPS = 12
# The SD of a log scale beyond which its posterior is not near enough to normal: that of about a dozen groups.
_UNCERTAIN = 0.2


def shoulders(target: Target, modes: list[Mode], work: Work) -> list[Mode]:
    """Give normal approximations along each profile that those at the modes would miss."""
    spec, found = target.factors.spec, list[Mode]()
    positive = np.array(
        [parameter.domain == "positive" for parameter in spec.parameters if not parameter.fixed]
    )
    for mode in modes:
        sd, depth = np.linalg.norm(mode.metric.root, axis=1), _DEPTH - (modes[0].log_mass - mode.log_mass)
        scales = np.flatnonzero(positive & (sd[: positive.size] > _UNCERTAIN))
        for place, direction in (
            *product(map(int, two_sided(spec)[0]), (1, -1)),
            *product(scales.tolist(), (1,)),
        ):
            passed, at_mode = (
                [],
                _across(target.adapted(mode.point[None]), mode.point, place, sd[place], work),
            )
            for step in _walk(target, at_mode, place, direction, depth, work):
                passed.append(step)
                expected = max(each.logp - 0.5 * each.distance(step.point) ** 2 for each in (*modes, *found))
                widening = np.linalg.norm(
                    mode.metric.standardise(step.metric.root.T[np.arange(sd.size) != place]), 2
                )
                if step.logp > expected + _SURPRISE or widening > _WIDENING:
                    found += passed
                    passed = []
    return found


def _walk(target: Target, mode: Mode, place: int, direction: int, depth: float, work: Work) -> Iterator[Mode]:
    """Step along one coordinate, maximising over the others, and approximate the posterior around each step."""
    sd = mode.metric.root[place, place]
    step, tangent, last = min(2 * sd, 1.0), mode.metric.root[:, place] / sd, mode
    for _ in range(_MOST_STEPS):
        point = last.point + direction * step * tangent
        target = target.adapted(point[None], tolerance=0.5)
        point = ascend_holding(target, point, last.metric, np.array([place]))
        following = _across(target, point, place, 0.6 * step, work)
        if not following.log_mass - np.log(0.6 * step) > mode.log_mass - np.log(sd) - depth:
            return
        yield following
        tangent = (point - last.point) / (direction * step)
        step, last = min(1.3 * step, 1.0) if abs(last.logp - following.logp) < 1 else step, following


def _across(target: Target, point: np.ndarray, place: int, sd: float, work: Work) -> Mode:
    """Approximate by the curvature across the profile, with the stated spread along it."""
    every = np.arange(point.size)
    precision, rest = hessian(target, point, every, work), every != place
    root = np.zeros_like(precision)
    root[np.ix_(rest, rest)] = across = covariance_root(precision[np.ix_(rest, rest)])
    root[rest, place], root[place, place] = -sd * across @ across.T @ precision[rest, place], sd
    return Mode(point, target.values(point[None])[0], Metric(every, root), target.placement)
