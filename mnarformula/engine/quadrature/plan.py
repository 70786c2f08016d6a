"""Decide which unknowns are integrated out, and how, and which are left for the sampler."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mnarformula.engine.likelihood.elimination import elimination_sizes, table_sizes
from mnarformula.engine.likelihood.factors import Factors, incidence
from mnarformula.engine.likelihood.unknowns import Cells, Effects
from mnarformula.engine.quadrature.breakpoints import find_kinks

# What becomes of an unknown: nothing reads it; it is an input; it has nodes; it has a closed form.
UNUSED, INPUT, NODES, CLOSED = range(4)

# One more input slows the sampler about as much as this many more table entries.
INPUT_COST = 60
# No factor or sum may need a table larger than this at the first node counts.
LARGEST_TABLE = 20_000
# Beyond this many parameters and inputs, importance sampling is not worth trying.
FEW_PARAMETERS = 150
MOST_NODES = 640
# Fewer groups than this, or ones with more rows than the next, are sampled more cheaply than they are integrated.
_FEWEST_GROUPS, _LARGEST_GROUP = 15, 40
JOINT_POINTS = {"none": 128, "row": 48, "unit": 256}


@dataclass(frozen=True, eq=False)
class Plan:
    """How each unknown is handled.

    Attributes
    ----------
    mode : ndarray
        `UNUSED`, `INPUT`, `NODES` or `CLOSED`.
    axis : ndarray
        The axis of an unknown that has nodes, and otherwise -1.
    count : ndarray
        How many nodes it would have on an axis of its own.
    points : ndarray
        The most nodes that it may share with others. If all their combinations are more, its axis holds this many
        scattered points instead.
    kinks : ndarray
        Unknowns by the places on the line, padded with NaN, where an integrand is not smooth.
    multimodal : ndarray of bool
        Whether it must have nodes, because a sampler could not move between its modes.
    may_sample : bool
        Whether unknowns that are hard to integrate may be sampled instead.
    """

    mode: np.ndarray
    axis: np.ndarray
    count: np.ndarray
    points: np.ndarray
    kinks: np.ndarray
    multimodal: np.ndarray
    may_sample: bool = True

    def axis_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each axis's number of nodes, and whether they are scattered."""
        members = np.flatnonzero(self.axis >= 0)
        axis = self.axis[members]
        product = np.rint(np.exp(np.minimum(np.bincount(axis, np.log(self.count[members])), 40.0)))
        most = np.zeros(product.size)
        np.maximum.at(most, axis, np.maximum(self.points[members], self.count[members]))
        return np.minimum(product, most).astype(int), product > most

    def scopes(self, factors: Factors) -> sparse.csr_array:
        """Give the axes that each factor reads."""
        shape = (self.axis.size, self.axis.max(initial=-1) + 1)
        return factors.reads @ incidence(np.arange(self.axis.size), self.axis, shape)


@dataclass(frozen=True)
class _Approach:
    effects: Literal["closed", "nodes", "input"]
    continuous: Literal["nodes", "input"]
    share: Literal["none", "row", "unit"] = "none"


_EXACT = (_Approach("closed", "nodes"), _Approach("nodes", "nodes"))
_SAMPLED = (_Approach("input", "nodes"), _Approach("closed", "input"), _Approach("input", "input"))


def bundles(factors: Factors, mode: np.ndarray) -> np.ndarray:
    """Name, by one of its factors, the set whose joint density each factor is part of; -1 if it stands alone."""
    bundle = np.full(factors.row.size, -1)
    for submodel, span in factors.span.items():
        key = factors.person[span] if submodel.residuals else np.full(span.stop - span.start, -1)
        for group in submodel.predictors[0].groups:
            ids = factors.unknowns.effects[group].ids[0, group.index[factors.row[span]]]
            key = np.where(mode[ids] == CLOSED, factors.panel.people.size + ids, key)
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        bundle[span] = np.where(key < 0, -1, span.start + first[inverse])
    return bundle


def widened(scopes: sparse.csr_array, bundle: np.ndarray) -> sparse.csr_array:
    """Give each factor of a bundle the scope of the whole bundle."""
    if (bundle < 0).all():
        return scopes
    own = np.arange(bundle.size)
    member = incidence(own, np.where(bundle < 0, own, bundle), (own.size, own.size))
    return member @ (member.T @ scopes)


def units(factors: Factors, linking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the sets of people whom the `linking` unknowns tie together: one number a person, one an unknown."""
    n_people, pairs = factors.panel.people.size, factors.reads.tocoo()
    size = n_people + linking.size
    edges = incidence(
        factors.person[pairs.row], np.where(linking[pairs.col], n_people + pairs.col, -1), (size, size)
    )
    labels = connected_components(edges, directed=False)[1]
    return labels[:n_people], np.where(linking, labels[n_people:], -1)


def shared_unknowns(factors: Factors) -> np.ndarray:
    """Mark the unknowns that more than one person's factors read."""
    pairs = factors.reads.tocoo()
    people = incidence(
        pairs.col, factors.person[pairs.row], (factors.unknowns.size, factors.panel.people.size)
    )
    return np.diff(people.indptr) > 1


def plan_for_sampling(factors: Factors, integrate: bool, multimodal: np.ndarray | bool = False) -> Plan:
    """Integrate wherever that pays; or, without `integrate`, only the discrete and the `multimodal` unknowns."""
    planner = _Planner(factors, np.zeros(factors.unknowns.size, bool), False, multimodal)
    fallbacks = (_Approach("input", "input", "row"), _Approach("closed", "input", "unit"))
    if not integrate:
        return planner.choose(_SAMPLED[-1:], (fallbacks[0], _Approach("input", "input", "unit")))
    return planner.choose((*_EXACT, *_SAMPLED), fallbacks)


def plan_given(factors: Factors, given: np.ndarray) -> Plan:
    """Take the marked unknowns as inputs, and integrate all the others."""
    fallbacks = (_Approach("nodes", "nodes", "row"), _Approach("closed", "nodes", "unit"))
    return _Planner(factors, given, True, False).choose(_EXACT, fallbacks)


class _Planner:
    """Costs each approach on each unit, and gives each unit its cheapest."""

    def __init__(
        self, factors: Factors, given: np.ndarray, must_integrate: bool, multimodal: np.ndarray | bool
    ):
        self.factors, unknowns, panel = factors, factors.unknowns, factors.panel
        self.open = factors.live & ~given
        # A free delta spreads the unknowns' posteriors, and so calls for more nodes to start with.
        self._wide = not all(factors.spec.parameter(label).fixed for label in factors.spec.deltas)
        self.kinks, self.multimodal = find_kinks(factors, self.open), self.open & multimodal
        self.count, self.row, self.rank = (np.zeros(unknowns.size, int) for _ in range(3))
        self.leader = np.arange(unknowns.size)
        self.may_close, self.may_have_nodes = (
            np.zeros(unknowns.size, bool),
            ~unknowns.is_effect | must_integrate | self.multimodal,
        )
        stride = len(unknowns.cells)
        for place, (submodel, cells) in enumerate(unknowns.cells.items()):
            variable = panel.variables[submodel.response]
            self.count[cells.ids], self.row[cells.ids] = (
                self._first_count(cells, must_integrate),
                cells.rows,
            )
            # Later waves and later sub-models go first, so that a chain never needs more than two of its links.
            depth = {"person": -1, "cluster": -3}.get(
                variable.varies_by, cells.rows - panel.first[cells.rows]
            )
            self.rank[cells.ids] = -(
                np.maximum(depth, 0 if variable.varies_by == "row" else -3) * stride + place
            )
        self.count += ((8 if self._wide else 6) * np.sqrt(np.isfinite(self.kinks).sum(axis=1))).astype(int)
        for effects in unknowns.effects.values():
            self._consider(effects, stride)
        self.unit_of_person, self.unit = units(factors, self.open & (self.may_close | self.may_have_nodes))
        self.n_units = self.unit_of_person.max() + 1

    def _first_count(self, cells: Cells, generous: bool) -> np.ndarray | int:
        submodel, rows = cells.submodel, cells.rows
        if submodel.family.ordinal:
            return submodel.auxiliary["threshold"].size + 1
        if submodel.family.support == "levels":
            return len(self.factors.panel.variables[submodel.response].levels or (0, 1))
        if submodel.family.support == "count":
            # Usually enough for every likely count; a wider range is sampled at intervals.
            likely = min(
                np.nanquantile(self.factors.panel.variables[submodel.response].values, 0.995) + 3, 16
            )
            return int(likely) if submodel.trials is None else np.minimum(submodel.trials[rows] + 1, 16)
        if submodel.family.tail:
            return 9
        # A row's gaps multiply their nodes, so sampling starts from few, and its check adds more where they are needed.
        fewest = 4 if submodel.role == "covariate" else 7 if self._wide else 5
        return 7 if generous else fewest

    def _consider(self, effects: Effects, stride: int) -> None:
        factors, group, submodel, ids = self.factors, effects.group, effects.submodel, effects.ids
        single = 6 if self._wide or submodel.family.support != "real" else 5
        self.count[ids], self.leader[ids], self.rank[ids] = (
            (single if len(ids) == 1 else 4),
            ids[0],
            2 * stride,
        )
        if submodel not in factors.span or group is not max(
            effects.predictor.groups, key=lambda g: len(g.levels)
        ):
            return
        rows = factors.row[factors.span[submodel]]
        n_effects, n_groups = ids.shape
        if n_effects <= 2 and n_groups >= max(_FEWEST_GROUPS, rows.size / _LARGEST_GROUP):
            self.may_have_nodes[ids] = True
        others = (other for other in factors.submodels if other is not submodel)
        borrowed = any(
            ref.effect and ref.name in group.labels for other in others for ref in factors.refs(other)
        )
        splits_people = (np.diff(group.index[rows]) != 0)[np.diff(factors.panel.person[rows]) == 0].any()
        of_the_mean = submodel.family.normal and effects.predictor is submodel.predictors[0]
        self.may_close[ids] = of_the_mean and not borrowed and not (submodel.residuals and splits_people)

    def _assign(self, approach: _Approach) -> np.ndarray:
        """Give each unknown's mode, the unknown that leads its axis, and its most shared points."""
        unknowns = self.factors.unknowns
        nodes = unknowns.discrete | (approach.continuous == "nodes")
        nodes = np.where(unknowns.is_effect, self.may_have_nodes & (approach.effects != "input"), nodes)
        nodes |= self.multimodal
        mode = np.where(
            self.may_close & (approach.effects == "closed"), CLOSED, np.where(nodes, NODES, INPUT)
        )
        mode = np.where(self.open, mode, np.where(self.factors.live, INPUT, UNUSED))
        leader = self.leader.copy()
        if approach.share != "none":
            sharing = np.flatnonzero(
                (mode == NODES) & ~self.multimodal & (~unknowns.is_effect | (approach.share == "unit"))
            )
            key = self.unit if approach.share == "unit" else np.where(self.rank > 0, -1 - self.row, self.row)
            _, first, inverse = np.unique(key[sharing], return_index=True, return_inverse=True)
            leader[sharing] = sharing[first[inverse]]
        return np.array([mode, leader, np.full(mode.size, JOINT_POINTS[approach.share])])

    def _plan(self, assignment: np.ndarray) -> Plan:
        mode, leader, points = assignment
        members = np.flatnonzero(mode == NODES)
        axis = np.full(mode.size, -1)
        order = self.rank[leader[members]] * mode.size + leader[members]
        axis[members] = np.unique(order, return_inverse=True)[1]
        return Plan(mode, axis, self.count, points, self.kinks, self.multimodal)

    def _cost(self, assignment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count each unit's table entries (infinite if one table is too large) and its inputs."""
        plan, factors = self._plan(assignment), self.factors
        axis_size, unit_of_factor = plan.axis_sizes()[0], self.unit_of_person[factors.person]
        scopes, bundle = plan.scopes(factors), bundles(factors, plan.mode)
        # Widening a vast bundle is itself costly, so units are ruled out before it.
        member = incidence(
            np.arange(bundle.size), np.where(bundle < 0, np.arange(bundle.size), bundle), (bundle.size,) * 2
        )
        joint = sparse.csr_array(member.T @ scopes)
        sizes = member @ table_sizes(joint, axis_size)
        entries = np.bincount(unit_of_factor, np.where(sizes > LARGEST_TABLE, np.inf, sizes), self.n_units)
        sums = elimination_sizes(joint[np.isfinite(entries[unit_of_factor])], axis_size)
        unit_of_axis = np.zeros(axis_size.size, int)
        unit_of_axis[plan.axis[plan.axis >= 0]] = self.unit[plan.axis >= 0]
        entries += np.bincount(unit_of_axis, np.where(sums > LARGEST_TABLE, np.inf, 0.5 * sums), self.n_units)
        return entries, np.bincount(
            self.unit[(plan.mode == INPUT) & (self.unit >= 0)], minlength=self.n_units
        )

    def choose(self, approaches: tuple[_Approach, ...], fallbacks: tuple[_Approach, ...]) -> Plan:
        """Use the first approach if it is cheap; otherwise mix them, with `fallbacks` for units that none can do."""
        assignments = [self._assign(approaches[0])]
        costs = [self._cost(assignments[0])]
        budget = 100_000 + 15 * self.factors.row.size
        if costs[0][0].sum() <= budget / 3:
            return self._plan(assignments[0])
        for approach in approaches[1:]:
            assignments.append(self._assign(approach))
            costs.append(self._cost(assignments[-1]))
        for approach in fallbacks:
            stuck = np.isinf([entries for entries, _ in costs]).all(axis=0)
            if stuck.any():
                assignments.append(self._assign(approach))
                entries, inputs = self._cost(assignments[-1])
                costs.append((np.where(stuck, entries, np.inf), inputs))
        entries, inputs = np.array(costs).transpose(1, 0, 2)
        every = np.arange(self.n_units)
        choice = np.argmin(entries + INPUT_COST * inputs, axis=0)
        # With no inputs left, importance sampling can take the place of NUTS, which is worth many more entries.
        thorough = np.argmin(entries + 1e12 * inputs, axis=0)
        if (
            not inputs[thorough, every].any()
            and len(self.factors.spec.parameters) <= FEW_PARAMETERS
            and entries[thorough, every].sum() <= budget + 4 * entries[choice, every].sum()
        ):
            choice = thorough
        picked = np.take_along_axis(
            np.array(assignments), np.append(choice, 0)[self.unit][None, None], axis=0
        )
        return self._plan(picked[0])


def refined(
    factors: Factors,
    plan: Plan,
    chosen: np.ndarray,
    growth: float = 1.4,
    extra: int = 2,
    headroom: float = 1.0,
) -> Plan:
    """Give the `chosen` unknowns more nodes, where more can help, up to `headroom` times the usual most."""
    most = np.full(plan.count.size, MOST_NODES * headroom)
    for submodel, cells in factors.unknowns.cells.items():
        if submodel.family.support == "levels":
            most[cells.ids] = plan.count[cells.ids]
        elif submodel.family.support == "count":
            most[cells.ids] = 2000 * headroom if submodel.trials is None else submodel.trials[cells.rows] + 1
    # Two sums that both skip some whole numbers can agree by chance, so counts grow faster.
    grown = plan.count * growth ** np.where(factors.unknowns.discrete, 2, 1)
    count = np.minimum(np.ceil(grown) + extra, most).astype(int)
    points = np.minimum(np.ceil(plan.points * growth**2.5), np.iinfo(np.int32).max).astype(int)
    return replace(
        plan, count=np.where(chosen, count, plan.count), points=np.where(chosen, points, plan.points)
    )


def with_counts(plan: Plan, ids: np.ndarray, counts: np.ndarray) -> Plan:
    """Give some unknowns these numbers of nodes, in every combination with any others on their axes."""
    count, points = plan.count.copy(), plan.points.copy()
    count[ids], points[ids] = counts, np.iinfo(np.int32).max
    return replace(plan, count=count, points=points)


def finer_plan(factors: Factors, plan: Plan) -> Plan:
    """Give every axis about half as many nodes again."""
    # Without headroom, a rule with the most nodes would be checked against itself.
    return refined(factors, plan, plan.mode == NODES, headroom=1.4)
