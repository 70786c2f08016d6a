"""Intercurrent events: when each person's happens, and what is assumed of their responses from then on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.columns import tidy
from mnarformula.data.frames import as_frame, is_blank
from mnarformula.data.ledger import Ledger
from mnarformula.data.panel import Panel
from mnarformula.errors import MnarError
from mnarformula.inputs import is_finite
from mnarformula.wording import listing, show, suggestion

STRATEGIES = ("mar", "jump", "copy", "increments", "lmcf")
NEED_REFERENCE = ("jump", "copy", "increments")
_IN_RBMI = {"MAR": "mar", "JR": "jump", "CR": "copy", "CIR": "increments", "LMCF": "lmcf"}

type EventTable = Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True, eq=False)
class Events:
    """Everyone's event, if they have one. Arrays have an entry for each row of the panel.

    Attributes
    ----------
    after : ndarray of bool
        The rows that an event affects.
    strategy : ndarray of str
        The person's strategy; ``"mar"`` if they have no event.
    shift : ndarray
        The person's own shift.
    withheld : ndarray
        The responses that were observed after an event, but that the fit must not see; NaN elsewhere.
    """

    after: np.ndarray
    strategy: np.ndarray
    shift: np.ndarray
    withheld: np.ndarray

    def waves_affected(self, panel: Panel) -> np.ndarray:
        """Count the waves from the event up to each row; at least 1."""
        return np.maximum(
            pd.Series(self.after & (panel.wave >= 0)).groupby(panel.person).cumsum().to_numpy(), 1
        )


def as_table(events: Any) -> EventTable:
    """Copy a frame of events into plain columns, with None for a blank, so that it can be compared and saved."""
    if isinstance(events, Mapping):
        try:
            events = pd.DataFrame({name: list(column) for name, column in events.items()})
        except (TypeError, ValueError):
            raise MnarError("`events` must be a DataFrame, or a dict of columns of equal length.") from None
    if isinstance(events, pd.DataFrame) and not len(events):
        return dict.fromkeys(events.columns, ())
    frame = as_frame(events, "events")
    if frame.columns.has_duplicates:
        raise MnarError(
            f"`events` has two columns called {listing(frame.columns[frame.columns.duplicated()])}."
        )
    return {
        name: tuple(
            None if blank else tidy(value) for value, blank in zip(column, is_blank(column), strict=True)
        )
        for name, column in frame.items()
    }


def strategies_of(table: EventTable, default: str) -> list[str]:
    """Check the column of strategies; `default` fills its blanks, or stands in for it."""
    if "strategy" not in table:
        if default == "mar" and (hint := suggestion("strategy", table)):
            raise MnarError(f"`events` has no column 'strategy'.{hint}")
        return [default] * len(next(iter(table.values()), ()))
    if default == "mar" and None in table["strategy"]:
        raise MnarError(
            "The 'strategy' of some `events` is blank. Fill it in; 'mar' is the usual assumption."
        )
    strategies = [default if each is None else each for each in table["strategy"]]
    for each in strategies:
        if not isinstance(each, str) or each not in STRATEGIES:
            ours = _IN_RBMI.get(str(each).upper())
            hint = f" rbmi's {each!r} is {ours!r} here." if ours else suggestion(each, STRATEGIES)
            raise MnarError(f"`events` has the unknown strategy {each!r}. Use {listing(STRATEGIES)}.{hint}")
    if strategies and default not in ("mar", *strategies):
        raise MnarError(
            f"`events` gives every patient a strategy, so strategy={default!r} would be ignored. Leave it out."
        )
    return strategies


def events_at_dropout(panel: Panel, response: str, strategy: str) -> Events:
    """Take each person's event to be their leaving for good."""
    after = panel.after_dropout(response) & ~panel.external
    leaves = panel.highest(after.astype(int), after)[panel.person] > 0
    return Events(after, np.where(leaves, strategy, "mar"), np.zeros(after.size), np.full(after.size, np.nan))


def read_events(table: EventTable, default: str, panel: Panel, ledger: Ledger) -> Events:
    """Check a table of events against the data, and lay it out on the panel's rows."""
    listed = row_in_table(table, panel, ledger)
    time = str(ledger.time)
    waves = _positions(table[time], panel.waves)
    if (waves < 0).any():
        unknown = dict.fromkeys(value for value, wave in zip(table[time], waves, strict=True) if wave < 0)
        raise MnarError(
            f"`events` has {time} {listing(unknown)}, but the waves are {listing(panel.waves, 12)}. Give the "
            "first wave that the event affects, and leave out events after the last."
        )
    shifts = [0.0 if each is None else each for each in table.get("shift", [None] * waves.size)]
    if bad := [each for each in shifts if isinstance(each, bool) or not is_finite(each)]:
        raise MnarError(f"The 'shift' of `events` must hold finite numbers, not {listing(bad)}.")

    # The entry that is appended to each column serves the people who are not listed.
    reached = pd.Series(panel.wave >= np.append(waves, len(panel.waves))[listed])
    after = reached.groupby(panel.person).cummax().to_numpy()
    strategy = np.array([*strategies_of(table, default), "mar"])[listed]
    withheld = np.where(after & (strategy != "mar"), panel.variables[ledger.response].by_row, np.nan)
    return Events(after, strategy, np.array([*shifts, 0.0], float)[listed], withheld)


def row_in_table(table: EventTable, panel: Panel, ledger: Ledger) -> np.ndarray:
    """Find, for each row of the panel, its person's row in a table of events; -1 if they have none."""
    if ledger.id is None or ledger.time is None:
        raise MnarError(
            "`events` says at which wave each person is first affected. Pass id= and time= as well."
        )
    for key in (ledger.id, ledger.time):
        if key not in table:
            raise MnarError(
                f"`events` needs the column {key!r}, but has {listing(table, 12) or 'none'}.{suggestion(key, table)}"
            )
        if None in table[key]:
            raise MnarError(f"{key!r} is blank in `events`. List only the people who have an event.")
    ids = table[ledger.id]
    people = _positions(ids, panel.people)
    if unknown := [each for each, person in zip(ids, people, strict=True) if person < 0]:
        raise MnarError(f"`events` has {ledger.id} {listing(unknown)}, which the model's data have not.")
    if (twice := pd.Index(people).duplicated()).any():
        raise MnarError(
            f"`events` has more than one row for {ledger.id} {show(ids[int(twice.argmax())])}. Give one row a "
            "person, at the first wave that is affected."
        )
    found = np.full(len(panel.people), -1)
    found[people] = np.arange(people.size)
    return found[panel.person]


def _positions(values: Sequence[Any], known: Any) -> np.ndarray:
    """Match values as they would be written, so that 4, 4.0 and "4" agree; -1 where none does."""
    places = {str(tidy(each)): place for place, each in enumerate(known)}
    return np.array([places.get(str(each), -1) for each in values], dtype=int)
