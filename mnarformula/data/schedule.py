"""Put the values of the time column in their true order, and say which are scheduled waves."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.columns import read_column, tidy
from mnarformula.errors import MnarError, warn
from mnarformula.inputs import is_number
from mnarformula.limits import MAX_ADDED_ROWS
from mnarformula.wording import listing, rows_text

# A hyphen after a letter, as in "wave-2", is no minus sign.
_NUMBER = re.compile(r"((?:(?<!\S)-)?\d+(?:\.\d+)?)")
_COUNTS_BACK = re.compile(r"before|ago|prior", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Schedule:
    """Every time in order.

    Attributes
    ----------
    times, labels : tuple
        The times, tidied and as the frame writes them.
    scheduled : ndarray of bool
        Which of them are waves.
    numeric : bool
        Whether the column holds numbers, rather than a factor or dates.
    declared : tuple
        The waves, and among them any that was declared but is not one of `times`, since nobody has a row there.
    """

    times: tuple[Any, ...]
    labels: tuple[Any, ...]
    scheduled: np.ndarray
    numeric: bool = False
    declared: tuple[Any, ...] = ()

    @property
    def waves(self) -> tuple[Any, ...]:
        """The scheduled times."""
        return tuple(self.times[place] for place in np.flatnonzero(self.scheduled))

    @property
    def clock(self) -> np.ndarray:
        """A number for each time: itself if it is one, and otherwise its position."""
        return np.array(self.times, float) if self.numeric else np.arange(len(self.times), dtype=float)


ONE_WAVE = Schedule((0,), (0,), np.ones(1, bool))


def read_schedule(
    column: pd.Series, waves: Iterable[Any] | None = None, skip_empty: bool = False
) -> tuple[Schedule, np.ndarray]:
    """Read the time column; give the schedule, and each row's position in its times.

    One of `waves` at which nobody has a row is missed by everyone; or if `skip_empty`, it is only `declared`.
    """
    name = column.name
    read = read_column(column, "label")
    assert read.levels is not None and read.labels is not None
    if (gaps := np.isnan(read.values)).any():
        raise MnarError(
            f"The time column {name!r} is missing in {rows_text(column.index, gaps)}. "
            "Fill in the wave, or drop those rows."
        )
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    numeric = not declared and all(is_number(level) for level in read.levels)
    if numeric:
        read_column(column)  # refuses infinite times
    seen = [_rounded(level) for level in read.levels]
    categories = [_rounded(tidy(each)) for each in column.dtype.categories] if declared else []
    listed = None if waves is None else _listed(waves, seen, categories, name)
    in_use = {*seen, *(listed or ())}
    times = _in_order(
        list(dict.fromkeys(each for each in categories or seen if each in in_use)), listed, column
    )
    if listed is None:
        all_waves = _with_unused_categories(times, categories, column)
    else:
        _require_order(listed, times, name)
        all_waves, empty = listed, in_use.difference(seen)
        if skip_empty:
            times, listed = ([each for each in some if each not in empty] for some in (times, listed))
        elif empty:
            warn(
                f"The waves include {listing(each for each in listed if each in empty)}, where nobody has a row, "
                "so everyone counts as missing there."
            )
    place = {time: position for position, time in enumerate(times)}
    label = dict(zip(seen, read.labels, strict=True))
    scheduled = np.full(len(times), listed is None)
    scheduled[[place[wave] for wave in listed or ()]] = True
    labels = tuple(label.get(time, time) for time in times)
    schedule = Schedule(tuple(times), labels, scheduled, numeric, tuple(all_waves))
    return schedule, np.array([place[time] for time in seen])[read.values.astype(int)]


def _require_order(listed: list[Any], times: list[Any], name: str) -> None:
    waves = set(listed)
    if listed != (in_order := [time for time in times if time in waves]):
        raise MnarError(f"`waves` must be in the order of {name!r}: {listing(in_order, 12)}.")


def _with_unused_categories(times: list[Any], categories: list[Any], column: pd.Series) -> list[Any]:
    """Add the categories that lie between the first time and the last; outer ones move no wave's place."""
    if len(categories) <= len(times):
        return times
    try:
        declared = _in_order([each for each in dict.fromkeys(categories) if each != ""], None, column)
    except MnarError:  # The unused ones have no clear order, and so no place.
        return times
    used = set(times)
    if [each for each in declared if each in used] != times:
        return times
    return declared[declared.index(times[0]) : declared.index(times[-1]) + 1]


def _rounded(time: Any) -> Any:
    """Make 0.1 + 0.2 the same wave as 0.3."""
    return tidy(float(f"{time:.14g}")) if isinstance(time, float) else time


def _listed(waves: Iterable[Any], seen: Sequence[Any], categories: Sequence[Any], name: str) -> list[Any]:
    if isinstance(waves, str | set | frozenset) or not isinstance(waves, Iterable):
        raise MnarError(
            f"`waves` must be a list of the values of {name!r} in order, such as [{listing(seen[:3])}]."
        )
    listed: list[Any] = []
    for wave in waves:
        if len(listed) > MAX_ADDED_ROWS // 100:
            raise MnarError(
                f"`waves` lists over {MAX_ADDED_ROWS // 100:,} waves. List only those that took place."
            )
        if not pd.api.types.is_scalar(wave) or pd.isna(wave):
            raise MnarError(f"`waves` holds {wave!r}, which is not a value of {name!r}.")
        wave = float(str(wave)) if isinstance(wave, np.float32) else wave
        listed.append(_like(_rounded(tidy(wave)), seen[0]))
    if len(set(listed)) < len(listed):
        raise MnarError(f"`waves` lists a wave twice: {listing(listed, 12)}.")
    known = set(seen)
    absent = [wave for wave in listed if wave not in known]
    # An undeclared name is misspelt if some value is left unlisted. A number or date can be a wave that
    # everyone missed.
    misspelt = any(isinstance(wave, str) and wave not in categories for wave in absent) and known - {*listed}
    if len(absent) == len(listed) or misspelt:
        raise MnarError(
            f"`waves` lists {listing(absent) or 'nothing'}, but the values of {name!r} are "
            f"{listing(seen, 12)}."
        )
    return listed


def _like(wave: Any, example: Any) -> Any:
    """Let dates be listed as text, or as another kind of date."""
    try:
        if isinstance(example, pd.Period):
            return pd.Period(wave, example.freq)
        if isinstance(example, datetime.date) and not is_number(wave):
            stamp = pd.Timestamp(wave)
            if not isinstance(example, datetime.datetime):
                return stamp.date()
            return stamp if stamp.tzinfo else stamp.tz_localize(example.tzinfo)
    except (TypeError, ValueError):
        pass  # reported as a wave that is not in the data
    return wave


def _in_order(seen: list[Any], listed: list[Any] | None, column: pd.Series) -> list[Any]:
    times = list(dict.fromkeys([*seen, *(listed or ())]))
    natural = _natural_order(times)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    ordered = declared and column.dtype.ordered
    is_text = any(isinstance(time, str) for time in times)
    if listed is not None and len(listed) == len(times) and is_text:
        return listed
    if declared and len(times) == len(seen):
        # astype("category") sorts by the alphabet, which says nothing about time.
        alphabetical = is_text and seen == sorted(seen, key=str)
        if not alphabetical or (ordered and natural in (None, seen) and _numbers_rise(seen)):
            return seen
        if ordered:
            order = "[first, second, ...]" if natural is None else repr(natural)
            raise MnarError(
                f"The waves in {column.name!r} are ordered by the alphabet: {listing(seen, 12)}. "
                f"Give the true order, as in pd.Categorical(data[{column.name!r}], {order}, "
                "ordered=True)."
            )
    if natural is None:
        raise MnarError(
            f"The order of the waves in {column.name!r} is unclear: {listing(times, 12)}. Make it an ordered "
            f"Categorical, as in pd.Categorical(data[{column.name!r}], [first, second, ...], ordered=True), "
            "list them all in order in `waves`, or convert them to numbers or dates."
        )
    return natural


def _pieces(time: Any) -> list[str]:
    """Split a name into its words, at even places, and its numbers."""
    return _NUMBER.split(str(time).casefold().replace("−", "-"))


def _numbers_rise(times: list[Any]) -> bool:
    """Whether names that differ only in a number, such as the weeks after a baseline, follow it."""
    runs: dict[tuple[str, ...], list[Any]] = {}
    for time in times:
        runs.setdefault(tuple(_pieces(time)[::2]), []).append(time)
    return all(_natural_order(run) in (None, run) for run in runs.values())


def _natural_order(times: list[Any]) -> list[Any] | None:
    """Sort numbers, dates, and names that differ only in a number or in a date that starts with its year."""
    if len(times) == 1:
        return times
    if not any(isinstance(time, str) for time in times):
        try:
            return sorted(times)
        except TypeError:
            return None
    pieces = [_pieces(time) for time in times]
    if len({tuple(piece[::2]) for piece in pieces}) > 1 or _COUNTS_BACK.search(str(times[0])):
        return None
    # Beside 1.9, 1.10 may be the tenth of something.
    decimals = {number.partition(".")[2] for piece in pieces for number in piece[1::2]} - {""}
    if len(set(map(len, decimals))) > 1 and any(len(part) > 1 and part.endswith("0") for part in decimals):
        return None
    numbers = np.array([piece[1::2] for piece in pieces], float)
    changing = np.flatnonzero(np.ptp(numbers, axis=0))
    year_first = all(re.fullmatch(r"\d{4}", piece[1]) for piece in pieces)
    is_date = any(re.search(r"\d[./-]\d+[./-]\d|\d\.\d{4}$", str(time)) for time in times)
    if len(np.unique(numbers, axis=0)) < len(times) or ((len(changing) > 1 or is_date) and not year_first):
        return None
    return [times[place] for place in np.lexsort(numbers.T[::-1])]
