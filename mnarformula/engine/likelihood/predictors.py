"""The values of the unknowns within one block of people, and linear predictors made from them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial

import numpy as np

from mnarformula.engine.autodiff.arrays import add_at, assemble, dot, join, matvec, runs, spread, starts, take
from mnarformula.engine.autodiff.trace import Tape, Vector
from mnarformula.engine.likelihood.elimination import Tables
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.gaussian import log_standard_normal
from mnarformula.engine.likelihood.reparameterisation import Reparameterisation
from mnarformula.engine.quadrature.plan import CLOSED, INPUT, NODES
from mnarformula.engine.quadrature.rules import Rule
from mnarformula.formula.refs import Lookup, Ref, Values
from mnarformula.formula.terms import Term
from mnarformula.spec.types import GroupEffects, Predictor, SubModel

type Piece = tuple[frozenset[Ref], np.ndarray | bool, Callable[[Lookup], Values]]


def follows_parameters(factors: Factors, rule: Rule, submodel: SubModel) -> bool:
    """Say whether a sub-model's nodes move with its location and scale.

    Kinks and whole numbers stay put. So does a covariate that is mostly observed: its own model is then well
    known, while the response may pin a missing value down far more tightly than that model moves.
    """
    ids = factors.unknowns.cells[submodel].ids
    if submodel.role == "covariate" and ids.size < 0.5 * submodel.rows.size:
        return False
    return not factors.unknowns.discrete[ids].any() and not np.isfinite(rule.plan.kinks[ids]).any()


class BlockValues:
    """Puts a block's nodes on the tape, and reads variables at the entries of its tables.

    Attributes
    ----------
    axes : ndarray
        The block's axes, by their numbers in the whole plan.
    axis_size, log_weights
        Their sizes, and the log weights of their nodes.
    assigned : list of (Vector, ndarray)
        The constants that hold nodes, with their places among the rule's nodes.
    weights : (Vector, ndarray)
        The same for the weights.
    """

    def __init__(
        self,
        tape: Tape,
        factors: Factors,
        rule: Rule,
        nodes: np.ndarray,
        reparameterised: Reparameterisation,
        members: np.ndarray,
    ):
        self.factors, self.parameters, self.members = factors, reparameterised.parameters, members
        self._unknowns, self._mode = factors.unknowns, rule.plan.mode
        self._tape, self._rule, self._reparameterised = tape, rule, reparameterised
        self.axes, self._member_axis = np.unique(rule.plan.axis[members], return_inverse=True)
        self.axis_size = rule.axis_size[self.axes]
        self._lengths = self.axis_size[self._member_axis]
        self._strand = self._unknowns.strand[members]
        first = starts(self._lengths)
        self._first_node = first - first[np.searchsorted(self._strand, self._strand)]
        self._submodels = list(self._unknowns.cells)
        self.assigned: list[tuple[Vector, np.ndarray]] = []
        self._line = {(strand, INPUT): values for strand, values in reparameterised.values.items()}
        self._raw: dict[tuple[int, int], Values] = {}

        places = runs(starts(rule.axis_size)[self.axes], self.axis_size)
        self.weights = tape.constant(np.zeros(places.size)), places
        self.log_weights = tape.in_workspace(self.weights[0])
        for strand in np.unique(self._strand[self._strand < len(self._submodels)]):
            self._place_cells(strand, nodes)
        for group in reparameterised.effects:
            self._place_effects(group)

    def _nodes(self, strand: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each node of a strand: its unknown, its place in the rule, and its place in `log_weights`."""
        own = self._strand == strand
        ids, lengths = self.members[own], self._lengths[own]
        on_axis = runs(starts(self.axis_size)[self._member_axis[own]], lengths)
        return np.repeat(ids, lengths), runs(self._rule.start[ids], lengths), on_axis

    def _adaptable(self, places: np.ndarray) -> Vector:
        self.assigned.append((self._tape.constant(np.zeros(places.size)), places))
        return self.assigned[-1][0]

    def _place_cells(self, strand: int, nodes: np.ndarray) -> None:
        submodel, (ids, places, on_axis) = self._submodels[strand], self._nodes(strand)
        if submodel.family.support == "levels" and not self._rule.scattered[places].any():
            self._line[strand, NODES] = nodes[places]
            return
        values = self._adaptable(places)
        if follows_parameters(self.factors, self._rule, submodel):
            response = self.factors.response[self.factors.span[submodel]]
            index = np.searchsorted(response[response >= 0], ids)
            location, scale = (take(part, index) for part in self._reparameterised.cells[submodel])
            values = location + scale * values
            self.log_weights = self.log_weights + add_at(np.log(scale), on_axis, self.log_weights.size)
        self._line[strand, NODES] = values

    def _place_effects(self, group: GroupEffects) -> None:
        first_ids = self._unknowns.effects[group].ids[:, 0]
        strands = self._unknowns.strand[first_ids]
        ids, _, on_axis = self._nodes(strands[0])
        if ids.size:
            factor, update = self._reparameterised.effects[group]
            update = update.at(ids - first_ids[0])
            standard = update.effects([self._adaptable(self._nodes(strand)[1]) for strand in strands])
            self._line |= {
                (strand, NODES): dot(row, standard) for strand, row in zip(strands, factor, strict=True)
            }
            density = log_standard_normal(standard) + update.log_volume
            self.log_weights = self.log_weights + add_at(density, on_axis, self.log_weights.size)

    def node_values(self) -> Values:
        """Give every member's value at each of its nodes, on its line."""
        return join([self._line[strand, NODES] for strand in np.unique(self._strand)])

    def places(self, node: np.ndarray) -> np.ndarray:
        """Find each member's place in `node_values`, for each row of nodes of the axes."""
        return starts(self._lengths) + node[:, self._member_axis]

    def _source(self, strand: int, mode: int, raw: bool) -> Values:
        if not raw or strand >= len(self._submodels):
            return self._line[strand, mode]
        if (strand, mode) not in self._raw:
            self._raw[strand, mode] = self._submodels[strand].to_raw(self._line[strand, mode])
        return self._raw[strand, mode]

    def read(
        self,
        ref: Ref,
        rows: np.ndarray,
        tables: Tables | None,
        which: np.ndarray,
        line: SubModel | None = None,
    ) -> Values:
        """Read `ref` from `rows`: once each, or for every entry of their tables, which `which` names.

        Values are raw, unless `line` is the sub-model whose response is being read.
        """
        ids = self._unknowns.find(ref, rows)
        sizes = np.ones(rows.size, int) if tables is None else tables.size[which]
        first, parts = starts(sizes), []
        known = np.flatnonzero(ids < 0)
        if known.size:
            values = self.factors.panel.read(ref, rows[known])
            values = values if line is None else line.to_line(values)
            parts.append(
                (runs(first[known], sizes[known]), values, np.repeat(np.arange(known.size), sizes[known]))
            )
        unknown = np.flatnonzero(ids >= 0)
        kinds = self._unknowns.strand[ids[unknown]] * 4 + self._mode[ids[unknown]]
        for kind in np.unique(kinds):
            (strand, mode), own = divmod(kind, 4), unknown[kinds == kind]
            if mode == NODES and tables is not None:
                member = np.searchsorted(self.members, ids[own])
                index = tables.along(which[own], self._member_axis[member], self._first_node[member])
            else:
                index = np.repeat(self._reparameterised.place_in_strand[ids[own]], sizes[own])
            parts.append((runs(first[own], sizes[own]), self._source(strand, mode, line is None), index))
        return assemble(sizes.sum(), parts)

    def lookup(self, rows: np.ndarray, tables: Tables | None, which: np.ndarray) -> Lookup:
        """Give terms a way to `read`."""
        return cache(partial(self.read, rows=rows, tables=tables, which=which))

    def _pieces(self, predictor: Predictor, rows: np.ndarray) -> Iterator[Piece]:
        """Give each summand's inputs, the rows that have it, and its value."""

        def summand(terms: tuple[Term, ...], coefficients: list[Values | Ref], lookup: Lookup) -> Values:
            columns = [column for term in terms for column in term.columns(lookup)]
            return dot(columns, [lookup(each) if isinstance(each, Ref) else each for each in coefficients])

        for term, columns in self.factors.terms(predictor):
            coefficients = [self.parameters[place] for place in predictor.coefficients[columns]]
            yield term.refs, True, partial(summand, (term,), coefficients)
        for term in predictor.offsets:
            yield term.refs, True, partial(summand, (term,), [1.0])
        for group in predictor.groups:
            effects = [Ref(label, effect=True) for label in group.labels]
            is_open = self._mode[self._unknowns.find(effects[0], rows)] != CLOSED
            refs = frozenset(effects).union(*(term.refs for term in group.terms))
            yield refs, is_open, partial(summand, group.terms, list(effects))

    def predictors(self, submodel: SubModel, own: np.ndarray, tables: Tables) -> Mapping[Predictor, Values]:
        """Give a sub-model's linear predictors at each entry of the tables of its factors `own`.

        Effects that have a closed form are left out.
        """
        rows, mode = self.factors.row[own], np.append(self._mode, 0)
        modes = cache(lambda ref: mode[self._unknowns.find(ref, rows)])
        lookups: dict[tuple[bytes, bool], Lookup] = {}

        def evaluated(
            value: Callable[[Lookup], Values], mask: np.ndarray, at_nodes: bool
        ) -> tuple[Values, np.ndarray]:
            which, key = np.flatnonzero(mask), (mask.tobytes(), at_nodes)
            lookup = lookups.setdefault(key, self.lookup(rows[which], tables if at_nodes else None, which))
            places = tables.entries(which) if at_nodes else which
            return spread(value(lookup), places.size), places

        result = {}
        for predictor in submodel.all_predictors:
            by_row, by_entry = [], []
            for refs, present, value in self._pieces(predictor, rows):
                at_nodes, at_inputs = (
                    present
                    & np.any([np.zeros(rows.size, bool), *(modes(ref) == kind for ref in refs)], axis=0)
                    for kind in (NODES, INPUT)
                )
                if at_nodes.any():
                    by_entry.append(evaluated(value, at_nodes, True))
                if (at_inputs & ~at_nodes).any():
                    by_row.append(evaluated(value, at_inputs & ~at_nodes, False))
            known = self.factors.known_design(submodel, predictor)[own - self.factors.span[submodel].start]
            width = predictor.coefficients.size
            eta = known[:, width:].sum(axis=1) if predictor.offsets or not width else 0.0
            if width:
                eta = eta + matvec(known[:, :width], take(self.parameters, predictor.coefficients))
            eta = take(_plus(eta, by_row, rows.size), np.repeat(np.arange(rows.size), tables.size))
            result[predictor] = spread(_plus(eta, by_entry, tables.total), tables.total)
        return result


def _plus(eta: Values, summands: list[tuple[Values, np.ndarray]], size: int) -> Values:
    """Add summands at their places; those that cover every place need no scattering."""
    partial_ones = [(values, places) for values, places in summands if places.size < size]
    if partial_ones:
        values, places = zip(*partial_ones, strict=True)
        eta = eta + add_at(join(values), np.concatenate(places), size)
    return sum((values for values, places in summands if places.size == size), eta)
