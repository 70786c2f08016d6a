"""Check the integration against a finer rule at posterior draws, and refine it until the difference is negligible.

If the two log densities differ by a quantity whose posterior SD is `e`, then no posterior mean differs by more than
about `e` posterior SDs, by the Cauchy-Schwarz inequality. That SD is the reported error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.covering import covering
from mnarformula.engine.quadrature.plan import NODES, Plan, finer_plan, refined
from mnarformula.engine.threads import Work

TOLERANCE = 0.05
CHECK_POINTS = 24
# Refinement aims lower than the tolerance, so that the check at fresh draws seldom fails.
_AIM = 0.7 * TOLERANCE
# Rules that differ by more than this on one person's log likelihood are both too coarse to be compared.
_ASTRAY = 0.1
# So is a finer rule in which one node has this much of the probability, even if the two agree by chance.
_LUMPY = 0.48
# The finer rule is taken to have this share of the coarser one's error.
_FINER_SHARE = 0.1
_MOST_ROUNDS = 24
# Where sampling the unknowns is no alternative, refinement may spend this many times more.
_PATIENCE = 10
_MOST_COST = 800_000_000


class TooCoarse(Exception):
    """The quadrature cannot be made accurate at a fair cost, so the unknowns should be sampled instead."""


@dataclass(frozen=True)
class Rules:
    """A target, and the finer one that checks it; they are the same if every sum is exact."""

    target: Target
    finer: Target
    # The error when refinement ended, as a multiple of its aim.
    excess: float = 0.0

    @property
    def exhausted(self) -> bool:
        """Whether refinement stopped at a limit, short of its aim."""
        return self.excess > 1

    def accepts(self, error: float) -> bool:
        """Say whether to settle for an `error`, or else to refine further; raise `TooCoarse` if neither will do."""
        if error <= TOLERANCE or not self.exhausted:
            return error <= TOLERANCE
        if not self.target.rule.only_sums(self.target.shapes):
            raise TooCoarse
        return True

    def usable(self) -> "Rules":
        """Give these rules, or raise `TooCoarse` if no draws could pass them."""
        self.accepts(_AIM * self.excess)
        return self

    def error(self, points: np.ndarray, work: Work) -> float:
        """Bound the shift of any posterior mean, from draws of the posterior."""
        if self.finer is self.target:
            return 0.0
        differences = work.values(self.finer, points) - work.values(self.target, points)
        return max(_bound(differences, points @ self.target.tilt), _AIM * self.excess * self.exhausted)


def _bound(remaining: np.ndarray, subtracted: np.ndarray) -> float:
    """Combine the error that remains with the finer rule's own share of what was subtracted."""
    return float(np.hypot(_spread(remaining), _FINER_SHARE * _spread(subtracted)))


def _spread(differences: np.ndarray) -> float:
    return float(differences.std()) if np.isfinite(differences).all() else np.inf


def spaced(points: np.ndarray, count: int = CHECK_POINTS) -> np.ndarray:
    """Pick some evenly spaced rows."""
    return points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(int)]


def calibrate(target: Target, points: np.ndarray, work: Work, aim: float = _AIM, spare: float = 8e6) -> Rules:
    """Make a log posterior accurate at `points`. The linear part of its error is subtracted, not refined away.

    Refinement stops before the finer rule costs `spare` tape elements more than twenty times the first rule.
    """

    def excess(coarse: Target, finer: Target, differences: np.ndarray) -> float:
        totals = differences.sum(axis=1)
        if _spread(totals) > 0.2 * aim:
            some = spaced(points, 6)
            slope = np.nan_to_num(work.gradients(finer, some) - work.gradients(coarse, some)).mean(axis=0)
            if _bound(totals - points @ slope, points @ slope) < _spread(totals):
                coarse.tilt = slope
        return _bound(totals - points @ coarse.tilt, points @ coarse.tilt) / aim

    return _refine(target, points, excess, lambda differences: differences.std(axis=0), spare, _PATIENCE)


def calibrate_people(target: Target, points: np.ndarray, tolerance: float) -> Rules:
    """Make each person's log likelihood accurate at `points`, to a root mean square error of `tolerance`."""

    def excess(coarse: Target, finer: Target, differences: np.ndarray) -> float:
        return np.sqrt(blame(differences).sum() / np.square(coarse.weights).sum()) / tolerance

    def blame(differences: np.ndarray) -> np.ndarray:
        return np.square(differences).mean(axis=0)

    return _refine(target, points, excess, blame, 8e6)


def _refine(
    target: Target,
    points: np.ndarray,
    excess: Callable[[Target, Target, np.ndarray], float],
    blame: Callable[[np.ndarray], np.ndarray],
    spare: float,
    patience: float = 1,
) -> Rules:
    """Adapt the nodes, and add more to the people with most `blame`, until `excess` is 1 or less."""
    if not target.rule.adapts(target.shapes):
        return Rules(target, target)
    for done in range(1, _MOST_ROUNDS + 1):
        target.adapt(spaced(points, CHECK_POINTS // 2), rounds=8 if done == 1 else 2)
        if done == 1:
            target = covering(target, points[len(points) // 2])
        finer = target.finer()
        values = _by_person(target, points)
        differences = _by_person(finer, points) - values
        gaps = np.abs(differences.mean(axis=0)) / np.maximum(target.weights, 1)
        astray = (gaps > _ASTRAY) | (finer.lumpiest(points[len(points) // 2]) > _LUMPY)
        target.tilt = np.zeros(target.size)
        if astray.any():
            error, chosen = (
                max(2.0, gaps.max() / _ASTRAY),
                np.isin(target.unit_of_unknown, target.unit[astray]),
            )
        elif (error := excess(target, finer, differences)) > 1:
            chosen = _best_to_refine(target, points, values, differences, blame, error)
        else:
            break
        plan = refined(target.factors, target.plan, chosen & (target.plan.mode == NODES), extra=1)
        stuck = np.array_equal(plan.axis_sizes()[0], target.rule.axis_size)
        if stuck or done == _MOST_ROUNDS or not _affordable(target, plan, spare, patience):
            break
        target = target.with_plan(plan)
    return Rules(target, finer, error)


def _affordable(target: Target, plan: Plan, spare: float, patience: float) -> bool:
    """Say whether the rule that would check `plan` is within the budget, without building it."""
    needed = target.rule.only_sums(target.shapes) or plan.humped[target.rule.members].any()
    budget = min(20 * target.first_cost + spare * (patience if needed else 1), _MOST_COST)
    finer = target.finer()
    growth = target.entries(finer_plan(target.factors, plan)).sum() / target.entries(finer.plan).sum()
    return finer.program.cost * growth <= budget


def _by_person(target: Target, points: np.ndarray) -> np.ndarray:
    values = np.array([target.by_person(point) for point in points])
    return np.nan_to_num(values, nan=-1e9).clip(-1e9, 1e9) * target.weights


def _best_to_refine(
    target: Target,
    points: np.ndarray,
    values: np.ndarray,
    differences: np.ndarray,
    blame: Callable[[np.ndarray], np.ndarray],
    excess: float,
) -> np.ndarray:
    """Mark the unknowns whose refinement removes most of the error at least cost.

    Effects and values are blamed apart, because their nodes multiply.
    """
    is_effect, has_nodes = target.factors.unknowns.is_effect, target.plan.mode == NODES
    kinds = [has_nodes & is_effect, has_nodes & ~is_effect]
    plans = [refined(target.factors, target.plan, kind) for kind in kinds]
    parts = [differences * kind.any() for kind in kinds]
    if all(kind.any() for kind in kinds):
        parts[0] = _by_person(target.with_plan(plans[0]), points) - values
        parts[1] = differences - parts[0]
    errors = np.array([np.bincount(target.unit, blame(part)) for part in parts])
    worth = errors / (np.array([target.entries(plan) for plan in plans]) - target.entries(target.plan) + 1)
    order = np.argsort(-worth, axis=None)
    share = np.clip(1 - 2 / excess, 0.6, 0.85)
    last = order[np.searchsorted(np.cumsum(errors.flat[order]), share * errors.sum())]
    return ((worth >= worth.flat[last])[:, target.unit_of_unknown] & kinds).any(axis=0)
