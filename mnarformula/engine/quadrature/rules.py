"""Quadrature nodes and weights that adapt to where each unknown's posterior lies.

A continuous unknown is ``centre + spread * sinh(tail * t) / tail``, which makes its posterior in ``t`` roughly
standard normal. Its nodes are Gauss's for the normal weight, on each stretch between its kinks. An
unknown that no such rule can serve has `panels` instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special
from scipy.stats import qmc

from mnarformula.engine.autodiff.arrays import ramps, runs, starts
from mnarformula.engine.quadrature.gauss import gauss_rules
from mnarformula.engine.quadrature.panels import Mesh
from mnarformula.engine.quadrature.plan import Plan

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
_KINKED_WIDTH = 0.75  # a kink splits a posterior into parts, each narrower than the whole
_UNUSED = -1e30  # the log weight of a node that only fills a place
_SCATTER = 1.1  # scattered points are this much wider than the posterior


@dataclass(frozen=True, eq=False)
class Placement:
    """Where each unknown's nodes lie, however many there are.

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
    mesh : Mesh
        The unknowns that have panels in place of that map.
    """

    centre: np.ndarray
    spread: np.ndarray
    tail: np.ndarray
    levels: np.ndarray
    chances: np.ndarray
    largest: np.ndarray
    mesh: Mesh = field(default_factory=Mesh)

    @property
    def has_panels(self) -> np.ndarray:
        """Marks the unknowns of `mesh`."""
        return np.bincount(self.mesh.owner, minlength=self.centre.size) > 0

    def with_mesh(self, mesh: Mesh) -> "Placement":
        """Give some unknowns new panels."""
        return replace(self, mesh=self.mesh.updated(mesh))

    def distance(self, other: "Placement") -> float:
        """Say how far nearly all of another placement's nodes lie from these, in SDs, or for levels in probability."""
        ids = np.flatnonzero((self.centre != other.centre) | (self.spread != other.spread))
        changes = np.maximum(
            np.abs(self.position(ids, other.centre[ids])),
            np.abs(np.log(other.spread[ids] / self.spread[ids])),
        )
        chances = np.abs(self.chances - other.chances).max(axis=1)
        changes = np.append(changes, chances[chances > 0])
        return float(np.quantile(changes, 0.995)) if changes.size else 0.0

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

    def nodes(
        self, placement: Placement, rng: np.random.Generator | None = None, counts: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give each member's value at each node of its axis, and the log weights of each axis's nodes.

        With `rng`, the nodes are an even grid at a random offset. A node drawn by its posterior weight is then a
        draw from the continuous posterior, to within the error of the integral itself. With `counts`, the
        unknowns use only that many of their nodes.
        """
        own_values, own_weights = self.own_nodes(placement, self.members, counts, rng)
        values, weights = own_values[self._own_node], own_weights[self._own_node]
        if self._uniforms.size:
            offsets = (rng or np.random.default_rng(0)).random(placement.centre.size)
            ids = self.owner[self.scattered]
            scattered = self._scatter(
                placement, ids, (self._uniforms + offsets[ids]) % 1, own_values, own_weights
            )
            values[self.scattered], weights[self.scattered] = scattered
        return values, self._base_weight + np.bincount(self.axis_node, weights, self._base_weight.size)

    def own_nodes(
        self,
        placement: Placement,
        members: np.ndarray,
        counts: np.ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give some `members` the nodes and log weights that they would have on axes of their own."""
        places = self.plan.count[members]
        first, count = starts(places), places if counts is None else counts[members]
        values, weights = ramps(places).astype(float), np.zeros(places.sum())
        counted, panelled = ~np.isnan(placement.largest[members]), placement.has_panels[members]
        offsets = None if rng is None else rng.random(members.size)

        def place(own: np.ndarray, rule: Callable[..., tuple[np.ndarray, np.ndarray]]) -> None:
            if own.any():
                ids, at = members[own], runs(first[own], count[own])
                shift = None if offsets is None else offsets[own]
                values[at], weights[at] = rule(placement, ids, count[own], self.plan.kinks[ids], shift)

        place(~counted & ~panelled & ~placement.levels[members], _gauss_rule)
        place(~counted & panelled, _panel_rule)
        for size in np.unique(count[counted]):
            place(counted & (count == size), _count_rule)
        spare = runs(first + count, places - count)
        values[spare], weights[spare] = np.repeat(values[first], places - count), _UNUSED
        return values, weights

    def own_posterior(self, posterior: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Add up the `posterior` of the axes' nodes for each of the `own_nodes` of some members."""
        summed = np.bincount(self._own_node, posterior[self.axis_node])
        return summed[runs(self._own_start[members], self.plan.count[members])]

    def _scatter(
        self,
        placement: Placement,
        ids: np.ndarray,
        uniforms: np.ndarray,
        own_values: np.ndarray,
        own_weights: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn uniform numbers into importance samples and their log weights."""
        t = _SCATTER * special.ndtri(np.clip(uniforms, 1e-9, 1 - 1e-9))
        values = placement.value(ids, t)
        weights = placement.log_slope(ids, t) + 0.5 * (t / _SCATTER) ** 2 + np.log(_SCATTER) + _LOG_ROOT_2PI
        discrete = placement.levels | ~np.isnan(placement.largest)
        if discrete[ids].any():
            owner = np.repeat(self.members, self.plan.count[self.members])
            level = np.where(placement.levels[owner], own_values, 0).astype(int)
            bell = np.exp(own_weights - 0.5 * np.minimum(placement.position(owner, own_values) / 1.3, 4) ** 2)
            chance = np.where(placement.levels[owner], placement.chances[owner, level], bell)
            chance /= np.bincount(owner, chance)[owner]
            own = discrete[ids]
            first = self._own_start[ids[own]]
            node = np.searchsorted(np.cumsum(chance), np.searchsorted(self.members, ids[own]) + uniforms[own])
            node = np.clip(node, first, first + self.plan.count[ids[own]] - 1)
            values[own], weights[own] = own_values[node], own_weights[node] - np.log(chance[node])
        return values, weights

    def can_be_sampled(self, placement: Placement) -> bool:
        """Say whether any member could be sampled instead."""
        return self.plan.may_sample and bool(
            (~placement.levels & np.isnan(placement.largest) & ~self.plan.multimodal)[self.members].any()
        )

    def inexact(self, placement: Placement) -> np.ndarray:
        """Mark the members whose nodes are not all of their possible values."""
        marked = np.zeros(placement.centre.size, bool)
        marked[self.members] = (~placement.levels & ~(self.plan.count > placement.largest))[self.members]
        marked[self.owner[self.scattered]] = True
        return marked

    def adapts(self, placement: Placement) -> bool:
        """Say whether any sum is short of exact, so that its nodes matter."""
        return bool(self.inexact(placement).any())

    def adapted(self, placement: Placement, values: np.ndarray, posterior: np.ndarray) -> Placement:
        """Move each unknown's map to the `posterior` weights of its axis's nodes."""
        size, weights, levels = placement.centre.size, posterior[self.axis_node], placement.levels[self.owner]
        mass = np.bincount(self.owner, weights, size)
        t = placement.position(self.owner, values)
        moved = np.flatnonzero((mass > 0) & ~placement.levels & ~placement.has_panels)
        mean = np.bincount(self.owner, weights * t, size)[moved] / mass[moved]
        sd = np.sqrt(
            np.maximum(np.bincount(self.owner, weights * t * t, size)[moved] / mass[moved] - mean**2, 0)
        )
        # Weight on an outer node means that the posterior may lie beyond it, not that it is narrow.
        sd = np.clip(sd, np.where(np.abs(mean) > 1.5, 1.0, 0.4), 2.0)
        centre, spread, chances = placement.centre.copy(), placement.spread.copy(), placement.chances.copy()
        centre[moved] = placement.value(moved, mean)
        spread[moved] = np.maximum(spread[moved] * sd, ~np.isnan(placement.largest[moved]))
        drawn = levels & self.scattered & (mass[self.owner] > 0)
        if drawn.any():
            ids, seen = np.unique(self.owner[drawn]), np.zeros(chances.shape)
            np.add.at(seen, (self.owner[drawn], values[drawn].astype(int)), weights[drawn])
            chances[ids] = (
                0.25 * chances[ids] + 0.73 * seen[ids] / mass[ids, None] + 0.02 / self.plan.count[ids, None]
            )
        return replace(placement, centre=centre, spread=spread, chances=chances)


def _gauss_rule(
    placement: Placement, ids: np.ndarray, count: np.ndarray, kinks: np.ndarray, offsets: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    if offsets is None:
        kinks = placement.position(ids[:, None], kinks)
        width = np.where(np.isfinite(kinks).any(axis=1), _KINKED_WIDTH, 1.0)
        t, log_weights = gauss_rules(kinks / width[:, None], count)
        t, log_weights = t * np.repeat(width, count), log_weights + np.repeat(np.log(width), count)
    else:
        step = np.repeat(np.minimum(np.sqrt(8 / count), 16 / count), count)
        t, log_weights = (ramps(count) + np.repeat(offsets - count / 2, count)) * step, np.log(step)
    owner = np.repeat(ids, count)
    return placement.value(owner, t), log_weights + placement.log_slope(owner, t)


def _panel_rule(
    placement: Placement, ids: np.ndarray, count: np.ndarray, kinks: np.ndarray, offsets: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    return placement.mesh.rules(ids, count, kinks, offsets)


def _count_rule(
    placement: Placement, ids: np.ndarray, count: np.ndarray, kinks: np.ndarray, offsets: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Sum over whole numbers: every one if the nodes suffice, and otherwise by the trapezium rule."""
    size, offsets = count[0], np.full(ids.size, 0.5) if offsets is None else offsets
    reach, steps = min(1.1 * np.sqrt(size), 7.0), np.arange(size)
    lowest = np.maximum(placement.position(ids, np.zeros(ids.size)), -reach)[:, None]
    shares = np.maximum(steps + offsets[:, None] - 0.5, 0) * (steps > 0) / max(size - 1, 1)
    values = placement.value(ids[:, None], lowest + (reach - lowest) * shares)
    if (own := placement.has_panels[ids]).any():
        values[own] = placement.mesh.rules(ids[own], count[own], kinks[own], offsets[own])[0].reshape(
            -1, size
        )
    values = np.maximum.accumulate(np.maximum(np.rint(values), 0) - steps, axis=1)
    values = np.minimum(values, placement.largest[ids, None] - size + 1) + steps
    edges = np.column_stack([values[:, 0] - 1, values, values[:, -1] + 1])
    return values.ravel(), np.log(0.5 * (edges[:, 2:] - edges[:, :-2])).ravel()
