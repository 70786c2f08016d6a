"""Sub-models before they have parameters, and the data to which their formulas are bound."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.ledger import Ledger
from mnarformula.data.panel import Panel, Variable
from mnarformula.errors import MnarError
from mnarformula.families.base import Family
from mnarformula.formula.binding import Constants
from mnarformula.formula.expressions import Columns, Read
from mnarformula.formula.parser.parse import Formula
from mnarformula.formula.refs import Ref
from mnarformula.formula.response import Transform, bind_response
from mnarformula.formula.terms import Design, Term, bind
from mnarformula.spec.columns import evaluate, observed_on
from mnarformula.spec.definition import CovariateModel
from mnarformula.spec.resolved import Reading
from mnarformula.spec.types import Role
from mnarformula.wording import first_rows


@dataclass(eq=False)
class Draft:
    """A `SubModel` without its parameters.

    Attributes
    ----------
    spare : ndarray of int
        Other studies' rows that it takes on only if it has to impute its response there.
    resolved : CovariateModel or None
        For a covariate or an auxiliary variable, what was chosen for it.
    """

    name: str
    role: Role
    formula: str
    response: str
    transform: Transform
    family: Family
    rows: np.ndarray
    design: Design
    sigma: Design | None = None
    trials: np.ndarray | None = None
    absorbing: int | None = None
    subject: str | None = None
    event: str | None = None
    automatic: bool = False
    eligible: np.ndarray | None = None
    spare: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    resolved: CovariateModel | None = None

    @property
    def designs(self) -> tuple[Design, ...]:
        """The design of the mean, and that of sigma if there is one."""
        return (self.design,) if self.sigma is None else (self.design, self.sigma)

    @property
    def refs(self) -> frozenset[Ref]:
        """The variables that its formulas read."""
        return frozenset(ref for design in self.designs for ref in design.refs if not ref.effect)


@dataclass(frozen=True)
class RowNames:
    """What messages call some of the panel's rows."""

    index: pd.Index
    source: np.ndarray

    def __getitem__(self, place: int) -> Any:
        return self.index[self.source[place]] if self.source[place] >= 0 else "an added or extra row"

    def first(self, mask: np.ndarray) -> str:
        """Count the rows in `mask`, and name the first few."""
        return first_rows(mask, self)


class ModelFrame:
    """The panel while sub-models are drafted, which adds their derived variables to it.

    `numbers` are the numeric columns that it holds as factors for the sake of ``C()``.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        panel: Panel,
        ledger: Ledger,
        reading: Reading,
        numbers: Collection[str] = (),
    ) -> None:
        self.reading = reading
        self.numbers = numbers
        self.frame = frame
        self.panel = panel
        self.ledger = ledger
        self.own = ~panel.external
        self._given = list(panel.variables)

    def put(self, name: str, variable: Variable) -> None:
        """Set a variable."""
        self.panel = replace(self.panel, variables={**self.panel.variables, name: variable})

    def offer(self, name: str, variable: Variable) -> None:
        """Add a variable that formulas can name."""
        self.put(name, variable)
        self._given.append(name)

    def note(self, sentence: str) -> None:
        """Add to the ledger's notes, which every display of the model shows."""
        self.ledger = replace(self.ledger, notes=(*self.ledger.notes, sentence))

    def wave_places(self) -> np.ndarray | None:
        """Give each wave's place among the declared waves; None if they are the same."""
        declared = self.ledger.declared_waves
        if len(declared) <= len(self.panel.waves) or not self.reading.counts_empty_waves:
            return None
        return np.array([declared.index(wave) for wave in self.panel.waves])

    def derive(self, name: str, variable: Variable) -> str:
        """Add a variable under `name`, or under one like it if that is taken; return the name used."""
        while name in self.panel.variables or name in self.frame.columns:
            other = self.panel.variables.get(name)
            if (
                other is not None
                and name not in self._given
                and np.array_equal(other.slot, variable.slot)
                and np.array_equal(other.values, variable.values, equal_nan=True)
            ):
                return name
            name += "'"
        self.put(name, variable)
        return name

    def names(self, rows: np.ndarray) -> RowNames:
        """Name `rows` for messages."""
        return RowNames(self.frame.index, self.panel.source[rows])

    def values(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Read a variable at `rows`."""
        return self.panel.read(Ref(name), rows)

    def leading_rows(self, name: str) -> np.ndarray:
        """Mark the first row of each of a variable's slots."""
        slot = self.panel.variables[name].slot
        leading = np.zeros(slot.size, dtype=bool)
        leading[np.unique(slot, return_index=True)[1]] = True
        return leading

    def bind(
        self,
        formula: Formula,
        rows: np.ndarray,
        response: str | None = None,
        constants: Constants | None = None,
        as_held: bool = False,
    ) -> Design:
        """Bind a right side on `rows`; if `as_held`, `numbers` are factors even outside ``C()``."""
        variables = {name: self.panel.variables[name] for name in self._given}
        return bind(
            formula,
            {name: variable.levels for name, variable in variables.items()},
            observed_on(self.panel, rows),
            response=response,
            constants=constants,
            columns=self.frame.columns,
            ordered=[name for name, variable in variables.items() if variable.ordered],
            numbers=() if as_held else self.numbers,
            rows=self.names(rows),
        )

    def bind_left(self, formula: Formula, rows: np.ndarray, constants: Constants | None = None) -> Transform:
        """Bind a left side on `rows`."""
        levels = {name: self.panel.variables[name].levels for name in formula.left_names}
        lookup = observed_on(self.panel, rows)
        return bind_response(formula, lookup, constants, levels=levels, rows=self.names(rows))[1]

    def reachable(self, refs: frozenset[Ref], rows: np.ndarray) -> np.ndarray:
        """Keep the rows on which no lag lies before the person's first row."""
        depth = max((ref.lag for ref in refs if not ref.first), default=0)
        return rows[self.panel.rows_of(Ref("", lag=depth), rows) >= 0]

    def varies_within(self, ref: Ref, name: str) -> bool:
        """Whether `ref` can differ between rows that share a slot of the variable `name`."""
        slot = self.panel.variables[name].slot
        if ref.effect or np.bincount(slot).max() == 1:
            return False
        if ref.lag and not ref.first:
            return True
        read = self.panel.slots_of(ref, np.arange(slot.size))
        one = np.zeros(slot.max() + 1, dtype=int)
        one[slot] = read
        return bool((one[slot] != read).any())

    def at_level_of(self, design: Design, name: str) -> Design:
        """Make a design suit a variable of people or clusters, by averaging what varies within them."""
        owner = self.panel.variables[name].varies_by
        for group in design.groups:
            if any(self.varies_within(Ref(column), name) for column in group.factor):
                raise MnarError(
                    f"{name!r} has one value a {owner}, so its model cannot have effects of "
                    f"{':'.join(group.factor)!r}, which varies within a {owner}."
                )

        def averaged(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple(each for term in terms for each in self._averaged(term, name))

        groups = tuple(replace(group, terms=averaged(group.terms)) for group in design.groups)
        return replace(design, terms=averaged(design.terms), offsets=averaged(design.offsets), groups=groups)

    def _averaged(self, term: Term, name: str) -> list[Term]:
        if not any(self.varies_within(ref, name) for ref in term.refs):
            return [term]
        variable, everywhere = self.panel.variables[name], np.arange(self.own.size)
        matrix = evaluate([term], observed_on(self.panel, everywhere), everywhere.size)
        if np.isnan(matrix[self.own]).any():
            raise MnarError(
                f"{name!r} has one value a {variable.varies_by}, but {term.name!r} in its model varies "
                f"within a {variable.varies_by} and has gaps, so it has no mean. Use first(...) of it, or "
                "leave it out."
            )
        counts = np.maximum(np.bincount(variable.slot, minlength=variable.values.size), 1)
        terms = []
        for label, column in zip(term.labels, matrix.T, strict=True):
            means = np.bincount(variable.slot, column, minlength=counts.size) / counts
            derived = self.derive(
                f"mean({label})", Variable(means, variable.slot, varies_by=variable.varies_by)
            )
            terms.append(Term(term.name, (label,), (Columns(Read(Ref(derived))),), (f"mean({label})",)))
        return terms
