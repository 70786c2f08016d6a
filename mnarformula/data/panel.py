"""The checked data: every variable as numbers, on rows that include the absent waves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mnarformula.formula.refs import Ref


@dataclass(frozen=True, eq=False)
class Variable:
    """A column, with one slot for each value that can differ.

    Attributes
    ----------
    values : ndarray of float
        One value a slot, NaN where it is missing. A factor holds the codes of its levels.
    slot : ndarray of int
        Each row's slot. The rows of a person (or cluster) share one if the variable belongs to them.
    levels : tuple or None
        A factor's levels, the reference first; None for a number.
    ordered : bool
        Whether the levels are ordered.
    varies_by : str
        ``"row"``, ``"wave"``, ``"person"`` or ``"cluster"``.
    """

    values: np.ndarray
    slot: np.ndarray
    levels: tuple[Any, ...] | None = None
    ordered: bool = False
    varies_by: str = "row"

    @property
    def by_row(self) -> np.ndarray:
        """One value a row."""
        return self.values[self.slot]


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows sorted by person and then time. In a cross-section each row is a person with one wave.

    Attributes
    ----------
    variables : mapping of str to Variable
        The model's columns, and those derived from them.
    person : ndarray of int
        Each row's person, counted from 0 and never decreasing.
    people : ndarray
        Each person's id, or in a cross-section their index label.
    wave : ndarray of int
        Each row's position in `waves`, or -1 for an unscheduled visit.
    waves : tuple
        The scheduled waves, in order.
    previous, first : ndarray of int
        The person's row at the previous scheduled wave (-1 if there is none), and at their first.
    source : ndarray of int
        Each row's position in the user's frame; -1 for an added row or one from another study.
    external : ndarray of bool
        The rows that come from another study.
    absorbs_between_waves : bool
        Whether an absorbing level can be reached at an unscheduled visit.
    """

    variables: Mapping[str, Variable]
    person: np.ndarray
    people: np.ndarray
    wave: np.ndarray
    waves: tuple[Any, ...]
    previous: np.ndarray
    first: np.ndarray
    source: np.ndarray
    external: np.ndarray
    absorbs_between_waves: bool = True

    def highest(self, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Find each person's highest of `values`, such as waves, on the rows in `mask`; -1 if none is."""
        found = np.full(len(self.people), -1)
        np.maximum.at(found, self.person[mask], values[mask])
        return found

    def after_dropout(self, name: str) -> np.ndarray:
        """Mark the rows after each person's last observed value of `name`; without waves, all its gaps."""
        missing = np.isnan(self.variables[name].by_row)
        if (self.previous < 0).all():
            return missing
        rows = np.arange(len(missing))
        return rows > self.highest(rows, ~missing)[self.person]

    def preceding(self, name: str) -> Ref:
        """Say where a variable is read to see whether it has already reached its absorbing level."""
        return Ref(name, lag=1, any_visit=self.absorbs_between_waves)

    def rows_of(self, ref: Ref, rows: np.ndarray) -> np.ndarray:
        """Find the row that `ref` reads from each of `rows`; -1 if it lies before the person's first."""
        if ref.first:
            return self.first[rows]
        if ref.any_visit:
            earlier = rows - ref.lag
            return np.where((earlier >= 0) & (self.person[earlier] == self.person[rows]), earlier, -1)
        if ref.wave >= 0 or ref.lag < 0:
            scheduled = np.flatnonzero(self.wave >= 0)
            first = self.first[rows]
            # An unscheduled visit counts as the wave before it.
            place = np.searchsorted(scheduled, first)
            latest = np.searchsorted(self.person[scheduled], self.person[rows], side="right") - 1
            if ref.lag < 0:
                wanted = np.searchsorted(scheduled, rows, side="right") - 1 - ref.lag
            else:
                wanted = place + ref.wave - self.wave[first]
            found = scheduled[np.minimum(np.maximum(wanted, place), latest)]
            return np.where(self.wave[first] >= 0, found, first)
        for _ in range(ref.lag):
            rows = np.where(rows < 0, -1, self.previous[rows])
        return rows

    def slots_of(self, ref: Ref, rows: np.ndarray) -> np.ndarray:
        """Find the slot that `ref` reads from each of `rows`, all of which must have one."""
        return self.variables[ref.name].slot[self.rows_of(ref, rows)]

    def read(self, ref: Ref, rows: np.ndarray) -> np.ndarray:
        """Read `ref` at `rows`; NaN where it is missing or lies before the person's first row."""
        found = self.rows_of(ref, rows)
        variable = self.variables[ref.name]
        return np.where(found < 0, np.nan, variable.values[variable.slot[found]])
