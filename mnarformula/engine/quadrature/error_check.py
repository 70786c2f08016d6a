"""Measure the error of the quadrature at posterior draws, and refine it until that is negligible.

The error is the difference from a finer rule, plus what a `scan` finds that the finer rule misses too. If the
log density is out by a quantity whose posterior SD is `e`, then no posterior mean is out by more than about `e`
posterior SDs, by the Cauchy-Schwarz inequality. That SD is the reported error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.plan import Plan, finer_plan, refined, with_counts
from mnarformula.engine.quadrature.scan import Scan, finite, scan
from mnarformula.engine.threads import Work, spare_cores

TOLERANCE = 0.05
# Enough to estimate an SD to 15%. The scan, which costs more and usually finds nothing, takes every third.
CHECK_POINTS, _SCAN_EVERY = 24, 3
# A scan holds for draws whose mean is within this many posterior SDs of its points'; chance gives about one.
_SCAN_HOLDS = 2.0
# Refinement aims lower than the tolerance, so that the check at fresh draws seldom fails.
_AIM = 0.7 * TOLERANCE
# This is enough for finding modes and tuning a sampler.
ROUGH_AIM = 0.4
# An error of this much in one person's log likelihood is refined even if it is the same at every draw.
_MOST_PERSON_ERROR = 0.1
# So is an unknown with this share of its posterior beyond the reach of its nodes.
_MOST_UNREACHED = 0.02
# An unknown is refined twice over if its error is this large, or if the whole is this many times the aim.
_LARGE_ERROR, _LARGE_EXCESS = 0.5, 8
# Eight panels: enough for two modes and the valley between them.
_FIRST_PANEL_NODES = 40
# With many more than these, the outer weights of a scan's Gauss rules would overflow.
_MOST_GAUSS_NODES = 80
_MOST_ROUNDS = 24
# The finer rule may cost this many tape elements beyond twenty times the first rule; ten times as many if sampling
# the unknowns is no alternative, and three times if panels show it to be a poor one; and never more than the last,
# which takes about a second at each point.
_SPARE, _PATIENCE, _MOST_COST = 8e6, 10, 8e8


class TooCoarse(Exception):
    """The quadrature cannot be made accurate at a fair cost, so the unknowns should be sampled instead."""


@dataclass(frozen=True)
class Rules:
    """A target, and the finer one that checks it; they are the same if every sum is exact."""

    target: Target
    finer: Target
    # The error when refinement ended, and what it aimed for.
    reached: float = 0.0
    aim: float = _AIM
    # The part of that error which only the scan saw, and the mean of the scan's points.
    missed: float = 0.0
    scanned_at: np.ndarray | float = np.inf

    @property
    def exhausted(self) -> bool:
        """Whether refinement stopped at a limit, short of its aim."""
        return self.reached > self.aim

    def accepts(self, error: float) -> bool:
        """Say whether to settle for an `error`, or else to refine further; raise `TooCoarse` if neither will do."""
        if error <= TOLERANCE or not self.exhausted:
            return error <= TOLERANCE
        if self.target.rule.can_be_sampled(self.target.placement):
            raise TooCoarse
        return True

    def usable(self) -> "Rules":
        """Give these rules, or raise `TooCoarse` if no draws could pass them."""
        self.accepts(self.reached)
        return self

    def error(self, draws: np.ndarray, work: Work) -> float:
        """Bound the shift of any posterior mean, from draws of the posterior."""
        if self.finer is self.target:
            return 0.0
        points = spaced(draws)
        differences = work.values(self.finer, points) - work.values(self.target, points)
        moved = (np.abs(draws.mean(axis=0) - self.scanned_at) > _SCAN_HOLDS * draws.std(axis=0))[
            : self.target.n_parameters
        ].any()
        # Panels were fitted to the points of the last scan, and so need fresh ones.
        missed = scan(
            self.target, points[::_SCAN_EVERY], work, self.target.placement.has_panels | moved
        ).missed
        error = np.hypot(_combined_sd(differences, missed.sum(axis=1)), 0.0 if moved else self.missed)
        return max(float(error), self.reached * self.exhausted)


def _combined_sd(*errors: np.ndarray) -> float:
    return float(np.linalg.norm([each.std(ddof=1) if np.isfinite(each).all() else np.inf for each in errors]))


def spaced(points: np.ndarray, count: int = CHECK_POINTS) -> np.ndarray:
    """Pick some evenly spaced rows."""
    return points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(int)]


def calibrate(
    target: Target,
    points: np.ndarray,
    work: Work,
    aim: float = _AIM,
    spare: float = _SPARE,
    scan_all: bool = True,
) -> Rules:
    """Make a log posterior accurate at `points`. The linear part of its error is subtracted, not refined away.

    Without `scan_all`, only the unknowns that have panels or need refining are scanned.
    """

    def judge(coarse: Target, finer: Target, differences: np.ndarray, missed: np.ndarray) -> Rules:
        totals = differences.sum(axis=1)
        if _combined_sd(totals) > 0.2 * aim:
            some = spaced(points, 6)
            slope = np.nan_to_num(work.gradients(finer, some) - work.gradients(coarse, some)).mean(axis=0)
            if _combined_sd(totals - points @ slope) < _combined_sd(totals):
                coarse = coarse.tilted(slope)
        reached = _combined_sd(totals - points @ coarse.tilt, missed.sum(axis=1))
        unseen = _combined_sd(missed[:, ~coarse.placement.has_panels].sum(axis=1))
        return Rules(coarse, finer, reached, aim, unseen, points[::_SCAN_EVERY].mean(axis=0))

    return _refine(target, points, work, judge, lambda errors: errors.std(axis=0), spare, _PATIENCE, scan_all)


def calibrate_people(target: Target, points: np.ndarray, tolerance: float) -> Rules:
    """Make each person's log likelihood accurate at `points`, to a root mean square error of `tolerance`."""

    def judge(coarse: Target, finer: Target, differences: np.ndarray, missed: np.ndarray) -> Rules:
        squares = blame(differences).sum() + blame(missed).sum()
        return Rules(coarse, finer, np.sqrt(squares / np.square(coarse.weights).sum()), tolerance)

    def blame(errors: np.ndarray) -> np.ndarray:
        return np.square(errors).mean(axis=0)

    with Work(spare_cores(), False) as work:
        return _refine(target, points, work, judge, blame, _SPARE, 1, True)


def _refine(
    target: Target,
    points: np.ndarray,
    work: Work,
    judge: Callable[[Target, Target, np.ndarray, np.ndarray], Rules],
    blame: Callable[[np.ndarray], np.ndarray],
    spare: float,
    patience: float,
    scan_all: bool,
) -> Rules:
    """Adapt the nodes, and improve the rules of the unknowns with most `blame`, until `judge` finds no excess.

    `judge` gets the differences from the finer rule, as points by units, and what that misses, by unknowns.
    """
    if not target.rule.adapts(target.placement):
        return Rules(target, target)
    some, unit = points[::_SCAN_EVERY], target.unit_of_unknown
    found, changed = None, target.placement.has_panels | scan_all
    for _ in range(_MOST_ROUNDS):
        target = target.adapted(spaced(points, CHECK_POINTS // 2), rounds=2 if found else 8)
        latest = scan(target, some, work, changed, remesh=True)
        found = found.updated(latest) if found else latest
        if target.placement.has_panels.any():
            target = target.placed(target.placement.with_mesh(latest.mesh.only(target.placement.has_panels)))
        finer = target.with_plan(finer_plan(target.factors, target.plan))
        fine, coarse = work.map(lambda rule: rule.by_unit(points), (finer, target))
        differences = finite(fine - coarse) * target.unit_weights
        rules = judge(target, finer, differences, found.missed)

        errors = _own_errors(target, found, differences[::_SCAN_EVERY])
        unreached = (found.unreached > _MOST_UNREACHED) & ~target.placement.has_panels
        chosen = unreached | _far_out(target, differences, found.missed, errors, rules.aim)
        if chosen.any():
            excess, rules = (
                rules.reached / rules.aim,
                replace(rules, reached=max(rules.reached, 2 * rules.aim)),
            )
        elif (excess := rules.reached / rules.aim) <= 1:
            break
        if excess > 1:
            chosen |= _best_to_refine(target, blame(errors), excess)

        panels = np.flatnonzero(chosen & (unreached | _stalled(target, found)))
        plan = refined(target.factors, target.plan, chosen, extra=1)
        far = (np.abs(errors).max(axis=0) > _LARGE_ERROR) | (rules.reached > _LARGE_EXCESS * rules.aim)
        plan = refined(target.factors, plan, chosen & far, extra=1)
        counts = np.fmin(np.maximum(plan.count, _FIRST_PANEL_NODES), target.placement.largest + 1)
        plan = with_counts(plan, panels, counts[panels])
        if np.array_equal(plan.axis_sizes()[0], target.rule.axis_size) or not _affordable(
            rules, plan, spare, patience
        ):
            break
        mesh = found.mesh.only(np.isin(np.arange(unit.size), panels))
        target = target.with_plan(plan, placement=target.placement.with_mesh(mesh))
        changed = np.isin(unit, unit[chosen])
    return rules


def _stalled(target: Target, found: Scan) -> np.ndarray:
    """Mark the unknowns for which more of Gauss's nodes are no use."""
    unit, inexact = target.unit_of_unknown, target.rule.inexact(target.placement)
    alone = np.bincount(unit[inexact], minlength=unit.max() + 1)[unit] == 1
    left, removed = (np.square(each).sum(axis=0) for each in (found.missed, found.error - found.missed))
    # Along a ridge, another unknown's nodes look like many modes, which shift from point to point. Panels would
    # chase them, where evenly spread nodes average them out.
    stalled = np.where(alone, left > removed, found.missed.min(axis=0) > _MOST_PERSON_ERROR)
    many = target.plan.count > np.where(alone, _FIRST_PANEL_NODES, _MOST_GAUSS_NODES)
    return found.measured & (stalled | many)


def _own_errors(target: Target, found: Scan, differences: np.ndarray) -> np.ndarray:
    """Give points by unknowns: the error for which each is to blame, in the rule in use or in the finer one."""
    unit, ids = target.unit_of_unknown, np.flatnonzero(found.measured)
    unexplained = differences.copy()
    np.subtract.at(unexplained.T, unit[ids], (found.error - found.missed)[:, ids].T)
    worse = np.where(np.abs(found.missed) > np.abs(found.error), found.missed, found.error)
    # What no scan explains is put down mainly to the unknowns that have none.
    errors = worse + np.where(found.measured, 0.1, 1.0) * unexplained[:, unit]
    return errors * target.rule.inexact(target.placement)


def _far_out(
    target: Target, differences: np.ndarray, missed: np.ndarray, errors: np.ndarray, aim: float
) -> np.ndarray:
    """Mark the unknowns that are most to blame, in units whose log likelihood is far from right."""
    ids = target.rule.members
    unit, size, largest = target.unit_of_unknown, np.abs(errors).mean(axis=0), np.zeros(differences.shape[1])
    np.maximum.at(largest, unit[ids], size[ids])
    total = differences.mean(axis=0) + np.bincount(unit[ids], missed.mean(axis=0)[ids], largest.size)
    allowed = max(_MOST_PERSON_ERROR, aim) * target.unit_weights
    return (np.abs(total) > allowed)[unit] & (size > 0.2 * largest[unit])


def _affordable(rules: Rules, plan: Plan, spare: float, patience: float) -> bool:
    """Say whether the rule that would check `plan` is within the budget, without building it."""
    target = rules.target
    if not target.rule.can_be_sampled(target.placement):
        spare *= patience
    elif target.placement.has_panels.any():
        spare *= np.sqrt(patience)
    growth = target.entries(finer_plan(target.factors, plan)).sum() / target.entries(rules.finer.plan).sum()
    return rules.finer.program.cost * growth <= min(20 * target.first_cost + spare, _MOST_COST)


def _best_to_refine(target: Target, errors: np.ndarray, excess: float) -> np.ndarray:
    """Mark the unknowns whose refinement removes most of their `errors` at least cost."""
    worth = errors / (target.entries(target.plan)[target.unit_of_unknown] + 1)
    order = np.argsort(-worth)
    share = np.clip(1 - 1 / excess, 0.6, 0.95)
    last = order[np.searchsorted(np.cumsum(errors[order]), share * errors.sum())]
    return (worth >= worth[last]) & (errors > 0)
