"""Quadrature nodes and weights that adapt to where each unknown's posterior lies.

A continuous unknown is ``centre + spread * sinh(tail * t) / tail``, which makes its posterior in ``t`` roughly
standard normal. Its nodes are Gauss's for the normal weight, on each stretch between its kinks.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.stats import qmc

from mnarformula.engine.autodiff.arrays import ramps, runs, starts
from mnarformula.engine.quadrature.gauss import gauss_rules
from mnarformula.engine.quadrature.plan import Plan

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
_KINKED_WIDTH = 0.75  # a kink splits a posterior into humps, each narrower than the whole
_SCATTER = 1.1  # scattered points are this much wider than the posterior


@dataclass(frozen=True, eq=False)
class Shapes:
    """What is known of each unknown's posterior.

    Attributes
    ----------
    centre, spread, tail : ndarray
        The map from ``t`` to a continuous unknown or a count.
    levels : ndarray of bool
        Whether it is the level of a factor.
    chances : ndarray
        Unknowns by levels: their probabilities, from which scattered points are drawn.
    largest : ndarray
        For a count, the largest possible; NaN for other unknowns.
    least_spread, centre_range : ndarray
        Limits on adapting: a floor, and a row each of least and greatest centres.
    """

    centre: np.ndarray
    spread: np.ndarray
    tail: np.ndarray
    levels: np.ndarray
    chances: np.ndarray
    largest: np.ndarray
    least_spread: np.ndarray
    centre_range: np.ndarray

    def value(self, ids: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Map `t` to the unknowns' own scales."""
        return self.centre[ids] + self.spread[ids] * np.sinh(self.tail[ids] * t) / self.tail[ids]

    def log_slope(self, ids: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Give the log derivative of `value`."""
        return np.log(self.spread[ids] * np.cosh(self.tail[ids] * t))

    def position(self, ids: np.ndarray, value: np.ndarray) -> np.ndarray:
        """Undo `value`."""
        return np.arcsinh(self.tail[ids] * (value - self.centre[ids]) / self.spread[ids]) / self.tail[ids]


class Rule:
    """The layout of a plan's nodes: one run for each of the `wanted` unknowns, as long as its axis."""

    def __init__(self, plan: Plan, wanted: np.ndarray):
        self.plan, self.members = plan, np.flatnonzero(wanted)
        self.axis_size, scattered = plan.axis_sizes()
        axis, count = plan.axis[self.members], plan.count[self.members]
        lengths = self.axis_size[axis]
        self.start = np.zeros(plan.mode.size, int)
        self.start[self.members] = starts(lengths)
        self.owner = np.repeat(self.members, lengths)
        self.axis_node = runs(starts(self.axis_size)[axis], lengths)
        self.scattered = np.repeat(scattered[axis], lengths)
        self._base_weight = np.repeat(np.where(scattered, -np.log(self.axis_size), 0.0), self.axis_size)

        # The members of a shared axis take turns: as the digits of a product, or the dimensions of a Sobol sequence.
        order = np.argsort(axis, kind="stable")
        first = np.searchsorted(axis[order], axis[order])
        before = starts(np.log(count[order]))
        rank, stride = np.empty_like(order), np.empty_like(order)
        rank[order] = np.arange(order.size) - first
        stride[order] = np.rint(np.exp(np.minimum(before - before[first], 40.0)))
        node = ramps(lengths)
        self._own_start = np.zeros(plan.mode.size, int)
        self._own_start[self.members] = starts(count)
        self._own_node = (
            self._own_start[self.owner] + node // np.repeat(stride, lengths) % plan.count[self.owner]
        )
        self._uniforms = np.zeros(0)
        if self.scattered.any():
            sobol = qmc.Sobol(rank.max() + 1, seed=0).random_base2(int(np.ceil(np.log2(lengths.max()))))
            self._uniforms = sobol[node, np.repeat(rank, lengths)][self.scattered]

    def nodes(self, shapes: Shapes, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give each member's value at each node of its axis, and the log weights of each axis's nodes.

        With `rng`, the nodes are an even grid at a random offset. A node drawn by its posterior weight is then a
        draw from the continuous posterior, to within the error of the integral itself.
        """
        own_values, own_weights = self._own_rules(shapes, rng)
        values, weights = own_values[self._own_node], own_weights[self._own_node]
        if self._uniforms.size:
            offsets = (rng or np.random.default_rng(0)).random(shapes.centre.size)
            ids = self.owner[self.scattered]
            scattered = self._scatter(
                shapes, ids, (self._uniforms + offsets[ids]) % 1, own_values, own_weights
            )
            values[self.scattered], weights[self.scattered] = scattered
        return values, self._base_weight + np.bincount(self.axis_node, weights, self._base_weight.size)

    def _own_rules(self, shapes: Shapes, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        """Give each member the nodes that it would have on an axis of its own."""
        members, count = self.members, self.plan.count[self.members]
        values, weights = ramps(count).astype(float), np.zeros(count.sum())
        counted = ~np.isnan(shapes.largest[members])
        for size in np.unique(count[counted]):
            ids = members[counted & (count == size)]
            at = self._own_start[ids, None] + np.arange(size)
            values[at], weights[at] = _count_rule(
                shapes, ids, size, 0.5 if rng is None else rng.random(ids.size)
            )
        smooth = ~counted & ~shapes.levels[members]
        ids, count = members[smooth], count[smooth]
        if rng is None:
            kinks = shapes.position(ids[:, None], self.plan.kinks[ids])
            width = np.where(np.isfinite(kinks).any(axis=1), _KINKED_WIDTH, 1.0)
            t, log_weights = gauss_rules(kinks / width[:, None], count)
            t, log_weights = t * np.repeat(width, count), log_weights + np.repeat(np.log(width), count)
        else:
            step = np.repeat(np.minimum(np.sqrt(8 / count), 16 / count), count)
            t, log_weights = (
                (ramps(count) + np.repeat(rng.random(ids.size) - count / 2, count)) * step,
                np.log(step),
            )
        at, owner = runs(self._own_start[ids], count), np.repeat(ids, count)
        values[at], weights[at] = shapes.value(owner, t), log_weights + shapes.log_slope(owner, t)
        return values, weights

    def _scatter(
        self,
        shapes: Shapes,
        ids: np.ndarray,
        uniforms: np.ndarray,
        own_values: np.ndarray,
        own_weights: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn uniform numbers into importance samples and their log weights."""
        t = _SCATTER * special.ndtri(np.clip(uniforms, 1e-9, 1 - 1e-9))
        values = shapes.value(ids, t)
        weights = shapes.log_slope(ids, t) + 0.5 * (t / _SCATTER) ** 2 + np.log(_SCATTER) + _LOG_ROOT_2PI
        discrete = shapes.levels | ~np.isnan(shapes.largest)
        if discrete[ids].any():
            owner = np.repeat(self.members, self.plan.count[self.members])
            level = np.where(shapes.levels[owner], own_values, 0).astype(int)
            bell = np.exp(own_weights - 0.5 * np.minimum(shapes.position(owner, own_values) / 1.3, 4) ** 2)
            chance = np.where(shapes.levels[owner], shapes.chances[owner, level], bell)
            chance /= np.bincount(owner, chance)[owner]
            own = discrete[ids]
            first = self._own_start[ids[own]]
            node = np.searchsorted(np.cumsum(chance), np.searchsorted(self.members, ids[own]) + uniforms[own])
            node = np.clip(node, first, first + self.plan.count[ids[own]] - 1)
            values[own], weights[own] = own_values[node], own_weights[node] - np.log(chance[node])
        return values, weights

    def only_sums(self, shapes: Shapes) -> bool:
        """Say whether every member is discrete, so that none could be sampled instead."""
        return bool((shapes.levels | ~np.isnan(shapes.largest))[self.members].all())

    def adapts(self, shapes: Shapes) -> bool:
        """Say whether any sum is short of exact, so that its nodes matter."""
        return bool(self._uniforms.size or not shapes.levels[self.members].all())

    def adapted(self, shapes: Shapes, values: np.ndarray, posterior: np.ndarray) -> tuple[Shapes, float]:
        """Move each unknown's map to the `posterior` weights of its axis's nodes, and say how far the most moved."""
        size, weights, levels = shapes.centre.size, posterior[self.axis_node], shapes.levels[self.owner]
        mass = np.bincount(self.owner, weights, size)
        t = shapes.position(self.owner, values)
        moved = np.flatnonzero((mass > 0) & ~shapes.levels)
        mean = np.bincount(self.owner, weights * t, size)[moved] / mass[moved]
        sd = np.sqrt(
            np.maximum(np.bincount(self.owner, weights * t * t, size)[moved] / mass[moved] - mean**2, 0)
        )
        # Weight on an outer node means that the posterior may lie beyond it, not that it is narrow.
        sd = np.clip(sd, np.where(np.abs(mean) > 1.5, 1.0, 0.4), 2.0)
        centre, spread, chances = shapes.centre.copy(), shapes.spread.copy(), shapes.chances.copy()
        centre[moved] = np.clip(shapes.value(moved, mean), *shapes.centre_range[:, moved])
        spread[moved] = np.maximum(spread[moved] * sd, shapes.least_spread[moved])
        shift = np.abs(shapes.position(moved, centre[moved]))
        change = np.maximum(shift, np.abs(np.log(spread[moved] / shapes.spread[moved])))
        drawn = levels & self.scattered & (mass[self.owner] > 0)
        if drawn.any():
            ids, seen = np.unique(self.owner[drawn]), np.zeros(chances.shape)
            np.add.at(seen, (self.owner[drawn], values[drawn].astype(int)), weights[drawn])
            chances[ids] = (
                0.25 * chances[ids] + 0.73 * seen[ids] / mass[ids, None] + 0.02 / self.plan.count[ids, None]
            )
            change = np.append(change, np.abs(chances[ids] - shapes.chances[ids]).max(axis=1))
        overall = float(np.quantile(change, 0.995)) if change.size else 0.0
        return replace(shapes, centre=centre, spread=spread, chances=chances), overall


def _count_rule(
    shapes: Shapes, ids: np.ndarray, size: int, offset: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Sum over whole numbers: every one if the nodes suffice, and otherwise by the trapezium rule."""
    reach, steps = min(1.1 * np.sqrt(size), 7.0), np.arange(size)
    lowest = np.maximum(shapes.position(ids, np.zeros(ids.size)), -reach)[:, None]
    shares = np.maximum(steps + np.reshape(offset, (-1, 1)) - 0.5, 0) * (steps > 0) / max(size - 1, 1)
    values = np.maximum(np.rint(shapes.value(ids[:, None], lowest + (reach - lowest) * shares)), 0)
    values = (
        np.minimum(np.maximum.accumulate(values - steps, axis=1), shapes.largest[ids, None] - size + 1)
        + steps
    )
    edges = np.column_stack([values[:, 0] - 1, values, values[:, -1] + 1])
    return values, np.log(0.5 * (edges[:, 2:] - edges[:, :-2]))
