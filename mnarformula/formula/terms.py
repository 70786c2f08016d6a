"""A formula bound to data: terms that can give their columns for any values of the variables."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
from formulae.contrasts import pick_contrasts

from mnarformula.errors import MnarError
from mnarformula.formula.binding import Binder, Constants, Levels
from mnarformula.formula.expressions import Columns, Expression, Factor, Indicators, Misuse, observe
from mnarformula.formula.parser.algebra import Product
from mnarformula.formula.parser.calls import variables
from mnarformula.formula.parser.parse import FACTOR_CALLS, LOOKING_BACK, Formula
from mnarformula.formula.parser.tree import Node, exact_number
from mnarformula.formula.refs import Lookup, Ref, Values
from mnarformula.limits import MAX_DESIGN_COLUMNS
from mnarformula.wording import suggestion


@dataclass(frozen=True)
class Term:
    """The products of the columns of one or more parts, such as ``age`` or ``arm:pw(change, 0)``.

    Attributes
    ----------
    labels : tuple of str
        One a column, as Bambi writes them, with no prefix.
    parts : tuple of Columns
        What is multiplied; the last one's columns vary fastest.
    part_names : tuple of str
        What each part is called.
    kept : tuple of int or None
        The places of its columns among all the products, if some are left out.
    """

    name: str
    labels: tuple[str, ...]
    parts: tuple[Columns, ...] = field(default=(), repr=False)
    part_names: tuple[str, ...] = field(default=(), repr=False)
    kept: tuple[int, ...] | None = field(default=None, repr=False)

    @cached_property
    def refs(self) -> frozenset[Ref]:
        """Everything that its columns read."""
        return frozenset(ref for part in self.parts for ref in part.argument.refs)

    @property
    def indicator(self) -> tuple[bool, ...]:
        """For each column, whether it is made only of factors' indicators and comparisons."""
        flags = [
            part.domain is not None or (not part.expand and part.argument.is_indicator) for part in self.parts
        ]
        return (bool(flags) and all(flags),) * len(self.labels)

    def columns(self, lookup: Lookup) -> list[Values]:
        """Evaluate its columns. One that reads no variable is a plain number."""
        if not self.parts:
            return [1.0]
        products = list(product(*(part(lookup) for part in self.parts)))
        places = range(len(products)) if self.kept is None else self.kept
        return [reduce(operator.mul, products[place]) for place in places]

    def without(self, labels: Collection[str]) -> Term:
        """Leave out the columns that have any of `labels`."""
        places = range(len(self.labels)) if self.kept is None else self.kept
        kept = {label: place for label, place in zip(self.labels, places, strict=True) if label not in labels}
        if len(kept) == len(self.labels):
            return self
        return replace(self, labels=tuple(kept), kept=tuple(kept.values()))

    def switches(self, lookup: Lookup) -> list[Values]:
        """Evaluate the expressions that are zero where a column has a kink or a jump."""
        return [switch for part in self.parts for switch in part.switches(lookup)]

    def check(self, lookup: Lookup, rows: Any = None) -> None:
        """Refuse new data, whose rows are named by `rows`, on which a column would be undefined."""
        for name, part in zip(self.part_names, self.parts, strict=True):
            try:
                values = observe(part.argument, lookup, rows)
            except Misuse as misuse:
                raise MnarError(str(misuse)) from None
            if part.domain is not None and (new := ~np.isin(values, part.domain) & ~np.isnan(values)).any():
                place = int(np.argmax(new))
                raise MnarError(
                    f"In row {place if rows is None else rows[place]}, {name} has a level that the model was "
                    "not fitted to, so it has no coefficient. Use only the levels in the model's data."
                )


INTERCEPT = Term("Intercept", ("Intercept",))


@dataclass(frozen=True)
class GroupTerm:
    """Terms whose coefficients vary by the combinations of the columns in `factor`."""

    factor: tuple[str, ...]
    terms: tuple[Term, ...]
    correlated: bool


@dataclass(frozen=True)
class Design:
    """The right side of a formula, with the means and knots that were fixed for it in `constants`."""

    terms: tuple[Term, ...]
    offsets: tuple[Term, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    constants: Constants = field(default_factory=dict, compare=False)

    @property
    def all_terms(self) -> tuple[Term, ...]:
        """Its common terms, its offsets, and the terms of its groups."""
        return (*self.terms, *self.offsets, *(term for group in self.groups for term in group.terms))

    @property
    def refs(self) -> frozenset[Ref]:
        """Everything that its columns read."""
        return frozenset(ref for term in self.all_terms for ref in term.refs)


def bind(
    formula: Formula,
    levels: Levels,
    observed: Lookup,
    *,
    response: str | None = None,
    constants: Constants | None = None,
    columns: Collection[Any] = (),
    ordered: Collection[str] = (),
    numbers: Collection[str] = (),
    rows: Any = None,
) -> Design:
    """Tie the right side of a formula to data.

    Parameters
    ----------
    formula : Formula
        What to bind.
    levels : mapping of str to tuple or None
        Every available variable, with its levels if it is a factor.
    observed : callable
        Gives a variable's values on the sub-model's rows, NaN where they are missing.
    response : str, optional
        For a missingness formula, the variable that ``level`` and ``change`` describe.
    constants : mapping, optional
        Another design's `constants`, to use in place of those that these data would give.
    columns : collection, optional
        All the frame's column names, to find clashes and to suggest names.
    ordered : collection of str, optional
        The factors whose levels have an order.
    numbers : collection of str, optional
        Numeric columns that are held as factors, and count as such only inside ``C()``.
    rows : sequence, optional
        A name for each row, for messages.
    """
    binder = Binder(formula.source, levels, observed, dict(constants or {}), response, columns, ordered, rows)
    coder = _Coder(binder, numbers)
    terms = coder.code(formula.terms)
    _require_distinct(label for term in terms for label in term.labels)
    offsets = []
    for node in formula.offsets:
        part = coder.part(node)
        assert isinstance(part, Columns)
        offsets.append(_term([node], [part]))

    groups = []
    taken: dict[frozenset[str], tuple[tuple[str, ...], list[Term]]] = {}
    for group in formula.groups:
        # As in Bambi, an effect that an earlier term gave to the same groups is not given again.
        factor, earlier = taken.setdefault(frozenset(group.factor), (group.factor, []))
        fresh = [term for term in coder.code(group.terms) if term not in earlier]
        earlier += fresh
        _require_distinct(label for term in earlier for label in term.labels)
        if fresh:
            groups.append(GroupTerm(factor, tuple(fresh), group.correlated))

    if len(columns):
        # A misspelt name in a removed term would otherwise leave the intended term in the model.
        known = {*columns, *levels, *(LOOKING_BACK if response else ())}
        for name, _ in variables(formula.right, formula.source):
            if name.name not in known:
                message = f"The data have no column {name.name!r}.{suggestion(name.name, known)}"
                raise formula.source.error(name.position, message)
    return Design(terms, tuple(offsets), tuple(groups), binder.constants)


class _Coder:
    """Chooses each factor's columns so that no term repeats what earlier ones span."""

    def __init__(self, binder: Binder, numbers: Collection[str]) -> None:
        self.binder = binder
        self.numbers = numbers
        self.parts: dict[Node, Columns | Factor] = {}
        self.width = 0

    def part(self, node: Node) -> Columns | Factor:
        if node not in self.parts:
            meaning = self.binder.meaning(node)
            if isinstance(meaning, Factor) and self._is_held_number(node):
                meaning = self.binder.number(node)
            part = Columns(meaning) if isinstance(meaning, Expression) else meaning
            with self.binder.blaming(node):
                values = self.binder.observe(part.argument)
                if node.label == INTERCEPT.name:
                    raise Misuse("This is the label of the model's own intercept. Rename the column.")
            self.parts[node] = _without_absent_levels(part, values) if isinstance(part, Factor) else part
        return self.parts[node]

    def _is_held_number(self, node: Node) -> bool:
        return all(
            name.name in self.numbers and not any(call.function in FACTOR_CALLS for call in calls)
            for name, calls in variables(node, self.binder.source)
        )

    def code(self, products: Sequence[Product]) -> tuple[Term, ...]:
        # Terms can overlap only if they multiply their factors by the same numbers.
        families: dict[frozenset[Node], dict[Product, list[Node]]] = {}
        spanned: set[frozenset[Node]] = set()
        for nodes in products:
            factors = [node for node in nodes if isinstance(self.part(node), Factor)]
            numbers = frozenset(nodes).difference(factors)
            families.setdefault(numbers, {})[nodes] = factors
            self._count_columns(numbers, factors, spanned)
        codings = {
            nodes: found for family in families.values() for nodes, found in pick_contrasts(family).items()
        }
        return tuple(self._coded(nodes, coding) for nodes in products for coding in codings[nodes])

    def _count_columns(
        self, numbers: frozenset[Node], factors: list[Node], spanned: set[frozenset[Node]]
    ) -> None:
        for size in range(len(factors) + 1):
            for subset in map(numbers.union, combinations(factors, size)):
                if subset not in spanned:
                    spanned.add(subset)
                    self.width += math.prod(_reduced_width(self.parts[node]) for node in subset)
                if self.width > MAX_DESIGN_COLUMNS:
                    raise self.binder.source.error(
                        max((node.position for node in subset), default=0),
                        f"The formula gives more than {MAX_DESIGN_COLUMNS:,} columns. Use fewer "
                        "interactions, or make a factor with many levels a group, as in (1|g).",
                    )

    def _coded(self, nodes: Product, full_rank: Mapping[Node, bool]) -> Term:
        kept = [node for node in nodes if node in full_rank or isinstance(self.parts[node], Columns)]
        parts = []
        for node in kept:
            part = self.parts[node]
            with self.binder.blaming(node):
                parts.append(_indicators(part, full_rank[node]) if isinstance(part, Factor) else part)
        return _term(kept, parts) if kept else INTERCEPT


def _reduced_width(part: Columns | Factor) -> int:
    return max(len(part.levels) - 1 if isinstance(part, Factor) else len(part.labels), 1)


def _without_absent_levels(factor: Factor, values: np.ndarray) -> Factor:
    """Drop the levels that these rows cannot have. A gap could be any level."""
    if np.isnan(values).any() or not len(values):
        return factor
    kept = np.flatnonzero(np.isin(factor.values, values))
    return replace(
        factor, values=tuple(factor.values[i] for i in kept), levels=tuple(factor.levels[i] for i in kept)
    )


def level_label(level: Any) -> str:
    """Write a level as labels show it: 2.0 is ``2``, whether or not gaps made its column float."""
    return exact_number(level) if isinstance(level, float) else str(level)


def _indicators(factor: Factor, full_rank: bool) -> Columns:
    places = list(range(len(factor.levels)))
    if not full_rank:
        if len(places) < 2:
            only = f", {level_label(factor.levels[0])!r}," if places else ""
            raise Misuse(f"There is only one level{only} on the rows of this model. Remove the term.")
        if factor.reference is not None and factor.reference not in factor.levels:
            raise Misuse("The reference level is on none of this model's rows. Choose another.")
        del places[0 if factor.reference is None else factor.levels.index(factor.reference)]
    labels = tuple(level_label(factor.levels[place]) for place in places)
    expand = Indicators(tuple(factor.values[place] for place in places))
    return Columns(factor.argument, expand, labels, domain=factor.values)


def _term(nodes: Sequence[Node], parts: Sequence[Columns]) -> Term:
    names = tuple(node.label for node in nodes)
    name = ":".join(names)
    labelled = [part.labels for part in parts if part.labels]
    if len(labelled) > 1 and all(part.domain is None and not part.kinks for part in parts):
        # Bambi numbers the products of two bases straight through.
        labelled = [tuple(map(str, range(math.prod(map(len, labelled)))))]
    labels = [f"{name}[{', '.join(levels)}]" for levels in product(*labelled)] if labelled else [name]
    return Term(name, tuple(labels), tuple(parts), names)


def _require_distinct(labels: Iterable[str]) -> None:
    for label, count in Counter(labels).items():
        if count > 1:
            raise MnarError(
                f"Two columns of the formula would both be labelled {label!r}. Remove one, rename a "
                "column or level, or rescale numbers that agree to six digits."
            )
