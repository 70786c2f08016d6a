"""Spread a number's nodes over all its humps, where missing levels give it one for each of their values.

Given ``y ~ g + x`` with both missing, x lies wherever it explains y, and that differs with g. Nodes that closed in
on one hump would never see the others, and nor would the finer rule that checks them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.gauss import LEAST_EVEN, REACH
from mnarformula.engine.quadrature.plan import MOST_NODES
from mnarformula.engine.quadrature.rules import Shapes

_RULED_OUT = -1e8
_LEAST_CHANCE = 1e-5
# One normal shape cannot serve humps that together span this many SDs of the narrowest.
_MOST_SPAN = 7.0
_MOST_STEPS = 20
_MOST_ENTRIES = 2_000_000  # for one person


class _Span(NamedTuple):
    """For some unknowns: from two SDs below the lowest hump to two above the highest, and the least of those SDs."""

    ids: np.ndarray
    low: np.ndarray
    high: np.ndarray
    width: np.ndarray

    @property
    def apart(self) -> np.ndarray:
        return self.high - self.low > _MOST_SPAN * self.width

    def only(self, kept: np.ndarray) -> "_Span":
        return _Span(*(each[kept] for each in self))


def covering(target: Target, point: np.ndarray) -> Target:
    """Find how far the missing levels can move each number, scan that range, and cover the part that is likely."""
    shapes, rule, unknowns = target.shapes, target.rule, target.factors.unknowns
    # A covariate's counts act as levels do; a missing response may itself be a count with humps.
    steps = shapes.levels.copy()
    for submodel, cells in unknowns.cells.items():
        steps[cells.ids] |= submodel.family.support == "count" and submodel.role == "covariate"
    numbers = np.unique(rule.owner[~steps[rule.owner] & ~rule.scattered])
    levels = rule.members[steps[rule.members]]
    levels = levels[np.isin(target.unit_of_unknown[levels], target.unit_of_unknown[numbers])]
    if not levels.size:
        return target
    span = _reach(target, point, levels, numbers)
    target.use_shapes(shapes)
    if not span.apart.any():
        return target
    span = span.only(span.apart)
    likely = _likely_part(_spread_over(target, span), point, span)
    # One likely hump need not be the one that the nodes had found.
    centre = shapes.centre.copy()
    centre[likely.ids] = 0.5 * (likely.low + likely.high)
    target.use_shapes(replace(shapes, centre=centre.clip(*shapes.centre_range)))
    return _spread_over(target, likely.only(likely.apart)) if likely.apart.any() else target


def _reach(target: Target, point: np.ndarray, levels: np.ndarray, numbers: np.ndarray) -> _Span:
    """Hold all the levels, change one variable at a time, and add up how far each moves the numbers."""
    rule, strand = target.rule, target.factors.unknowns.strand
    nodes, _ = rule.nodes(target.shapes)
    order = np.lexsort((target.node_posterior(point[None])[rule.axis_node], rule.owner))
    likeliest = np.full(strand.size, np.nan)
    likeliest[levels] = nodes[order[np.searchsorted(rule.owner, levels, "right") - 1]]
    base = _hump(target, target.shapes, point, likeliest, numbers)
    low, high, widths = base.centre, base.centre, [base.spread]
    for ids in (levels[strand[levels] == each] for each in np.unique(strand[levels])):
        counted = not target.shapes.levels[ids[0]]
        centres = [base.centre]
        for value in (0, _last(nodes, target, ids)) if counted else range(target.plan.count[ids[0]]):
            held = likeliest.copy()
            held[ids] = value
            found = _hump(target, base, point, held, numbers)
            centres.append(found.centre)
            widths.append(found.spread)
        low, high = low + np.min(centres, axis=0) - base.centre, high + np.max(centres, axis=0) - base.centre
    margin = 2 * np.max(widths, axis=0)
    return _Span(np.arange(strand.size), low - margin, high + margin, np.min(widths, axis=0)).only(numbers)


def _last(nodes: np.ndarray, target: Target, ids: np.ndarray) -> np.ndarray:
    return np.maximum.reduceat(nodes, target.rule.start[target.rule.members])[
        np.isin(target.rule.members, ids)
    ]


def _hump(target: Target, shapes: Shapes, point: np.ndarray, held: np.ndarray, numbers: np.ndarray) -> Shapes:
    """Let the nodes of `numbers` travel, while each unknown that has a `held` value is kept as near it as can be."""
    rule, moves = target.rule, np.isin(np.arange(held.size), numbers)
    for _ in range(_MOST_STEPS):
        nodes, log_weights = rule.nodes(shapes)
        strays = np.bincount(rule.axis_node, np.abs(nodes - held[rule.owner]) > 0, log_weights.size)
        target.assign(nodes, log_weights + _RULED_OUT * strays)
        moved = rule.adapted(shapes, nodes, target.node_posterior(point[None]))[0]
        centre, ratio = (
            np.where(moves, moved.centre, shapes.centre),
            np.where(moves, moved.spread / shapes.spread, 1),
        )
        far = np.abs(centre - shapes.centre) > 1.5 * shapes.spread
        # Strides that grow reach a distant hump soon.
        shapes = replace(shapes, centre=centre, spread=shapes.spread * ratio * np.where(far, 1.5, 1.0))
        if not (far | (ratio < 0.6) | (ratio > 1.6)).any():
            break
    return shapes


def _likely_part(scan: Target, point: np.ndarray, span: _Span) -> _Span:
    """Narrow a span to the nodes that have some probability."""
    owner, nodes = scan.rule.owner, scan.rule.nodes(scan.shapes)[0]
    chances = scan.node_posterior(point[None])[scan.rule.axis_node]
    likely = chances >= _LEAST_CHANCE * np.bincount(owner, chances)[owner]
    low, high = np.full((2, owner.max() + 1), np.nan)
    np.fmin.at(low, owner[likely], nodes[likely])
    np.fmax.at(high, owner[likely], nodes[likely])
    # A hump's last likely node lies about four SDs out.
    return span._replace(low=low[span.ids] + 2 * span.width, high=high[span.ids] - 2 * span.width)


def _spread_over(target: Target, span: _Span) -> Target:
    """Give the unknowns an even grid over twice their span, which adapting cannot narrow."""
    shapes, plan, ids, length = target.shapes, target.plan, span.ids, span.high - span.low
    centre, spread, least, limits, count, points, humped = (
        each.copy()
        for each in (
            *(shapes.centre, shapes.spread, shapes.least_spread, shapes.centre_range),
            *(plan.count, plan.points, plan.humped),
        )
    )
    centre[ids] = limits[:, ids] = 0.5 * (span.low + span.high)
    # The rule for counts has a shorter reach.
    spread[ids] = least[ids] = length / np.where(target.factors.unknowns.discrete[ids], 4, REACH)
    count[ids] = np.maximum(count[ids], np.clip(2 * length / span.width, LEAST_EVEN, MOST_NODES))
    count[ids] = np.fmin(count[ids], shapes.largest[ids] + 1)
    points[ids], humped[ids] = _MOST_ENTRIES, True
    wider = replace(plan, count=count, points=points, humped=humped)
    # Too many such gaps in one person get too few nodes, which the accuracy check then finds.
    while (
        vast := (target.entries(wider) > _MOST_ENTRIES)[target.unit_of_unknown] & (count > plan.count)
    ).any():
        count[vast] = np.maximum(0.7 * count[vast], plan.count[vast])
    covered = target.with_plan(wider)
    covered.use_shapes(replace(shapes, centre=centre, spread=spread, least_spread=least, centre_range=limits))
    return covered
