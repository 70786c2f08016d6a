"""Lay out the rows: sort them by person and time, and add each person's absent waves."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data import entry_errors
from mnarformula.data.columns import distinct_values, tidy
from mnarformula.data.schedule import ONE_WAVE, Schedule, read_schedule
from mnarformula.errors import MnarError
from mnarformula.limits import MAX_ADDED_ROWS
from mnarformula.wording import counted, listing, rows_text, show

_SPARSE_WAVE = 0.1


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows sorted by person and time.

    Attributes
    ----------
    people : ndarray
        Each person's id.
    person, time : ndarray of int
        Each row's position in `people`, and in the schedule's times.
    study, row : ndarray of int
        Each row's frame (-1 for the user's own) and its position there (-1 if it was added).
    timed : bool
        Whether there is a time column.
    """

    schedule: Schedule
    people: np.ndarray
    person: np.ndarray
    time: np.ndarray
    study: np.ndarray
    row: np.ndarray
    timed: bool

    @property
    def own(self) -> np.ndarray:
        """The rows of the user's own study."""
        return self.study < 0

    @property
    def wave(self) -> np.ndarray:
        """Each row's position among the scheduled waves, or -1."""
        scheduled = self.schedule.scheduled
        return np.where(scheduled, np.cumsum(scheduled) - 1, -1)[self.time]

    @property
    def previous(self) -> np.ndarray:
        """The person's row at the last scheduled wave before each row, or -1."""
        latest = self.latest(self.schedule.scheduled[self.time] & self.timed)
        return np.r_[-1, np.where(np.diff(self.person) == 0, latest[:-1], -1)]

    @property
    def first(self) -> np.ndarray:
        """The person's first scheduled row, or their first row if they have none."""
        starts = np.flatnonzero(np.diff(self.person, prepend=-1))
        scheduled = self.soonest(self.schedule.scheduled[self.time])[starts]
        return np.where(scheduled < 0, starts, scheduled)[self.person]

    def latest(self, mask: np.ndarray) -> np.ndarray:
        """Find the person's last row in `mask` at or before each row, or -1."""
        found = np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))
        return np.where(self.person[found] == self.person, found, -1)

    def soonest(self, mask: np.ndarray) -> np.ndarray:
        """Find the person's first row in `mask` at or after each row, or -1."""
        found = np.minimum.accumulate(np.where(mask, np.arange(len(mask)), len(mask))[::-1])[::-1]
        return np.where(np.r_[self.person, -1][found] == self.person, found, -1)


def lay_out(
    frame: pd.DataFrame,
    id: str | None,
    time: str | None,
    waves: Iterable[Any] | None = None,
    entry: str | None = None,
    at_risk: bool = False,
    skip_empty: bool = False,
) -> Layout:
    """Lay out the user's own rows, none of which is empty. For `skip_empty`, see `read_schedule`."""
    if entry is not None and not (isinstance(entry, str) and entry in ("start", "first_seen")):
        raise MnarError(f"`entry` must be 'start' or 'first_seen', not {entry!r}.")
    if time is None and (waves is not None or entry is not None):
        raise MnarError("`waves` and `entry` describe a panel. Pass id= and time= as well.")
    if time is not None and id in (None, time):
        raise MnarError(f"time={time!r} needs id=, another column that says whose row it is.")
    people, person = _people(frame, id)
    if time is None:
        return _sorted(ONE_WAVE, people, person, np.zeros_like(person), timed=False)

    schedule, times = read_schedule(frame[time], waves, skip_empty)
    given = _sorted(schedule, people, person, times, timed=True)
    _refuse_repeats(given, frame, id, time)
    entered = given.time[np.diff(given.person, prepend=-1) > 0]
    if waves is None:
        _refuse_own_times(given, time)
    if at_risk and waves is None and entry is None:
        _refuse_unclear_schedule(given, entered, time)
    start = entered if entry == "first_seen" else np.zeros_like(entered)
    return _with_absent_waves(given, start, np.full_like(entered, len(schedule.times) - 1))


def append_study(layout: Layout, frame: pd.DataFrame, study: int, id: str | None, time: str | None) -> Layout:
    """Append another study's rows as new people, with the waves between each one's first and last."""
    people, person = _people(frame, id if id in frame.columns else None)
    schedule = layout.schedule
    if time in frame.columns:
        theirs, times = read_schedule(frame[time])
        times = _matching_times(schedule, theirs, time)[times]
    else:
        times = np.full_like(person, np.argmax(schedule.scheduled))
    extra = _sorted(schedule, people, person, times, layout.timed)
    if layout.timed:
        if time not in frame.columns and len(people) < len(person):
            raise MnarError(f"`extra_data` has several rows for one {id!r}, so it needs the column {time!r}.")
        _refuse_repeats(extra, frame, id, time)
        starts = np.flatnonzero(np.diff(extra.person, prepend=-1))
        extra = _with_absent_waves(extra, extra.time[starts], np.maximum.reduceat(extra.time, starts))
    names = np.array([f"extra_data {study + 1}: {label}" for label in people], object)
    return replace(
        layout,
        people=np.r_[layout.people.astype(object), names],
        person=np.r_[layout.person, extra.person + len(layout.people)],
        time=np.r_[layout.time, extra.time],
        study=np.r_[layout.study, np.full(len(extra.row), study)],
        row=np.r_[layout.row, extra.row],
    )


def _matching_times(ours: Schedule, theirs: Schedule, time: str | None) -> np.ndarray:
    """Match another study's waves to ours: by name if we have them all, and otherwise in order."""
    place = {value: position for position, value in enumerate(ours.times)}
    if all(value in place for value in theirs.times):
        return np.array([place[value] for value in theirs.times])
    if len(theirs.times) > len(ours.waves):
        raise MnarError(
            f"`extra_data` has more waves ({listing(theirs.times)}) than the data ({listing(ours.waves)}). "
            f"Keep those that correspond, or give them the same values of {time!r}."
        )
    return np.flatnonzero(ours.scheduled)[: len(theirs.times)]


def _people(frame: pd.DataFrame, id: str | None) -> tuple[np.ndarray, np.ndarray]:
    if id is None:
        return frame.index.to_numpy(), np.arange(len(frame))
    person, labels, _ = distinct_values(frame[id])
    if (gaps := person < 0).any():
        raise MnarError(
            f"The id column {id!r} is missing in {rows_text(frame.index, gaps)}. Fill it in (with "
            f"data[{id!r}].ffill() if it is written only on each person's first row), or drop those rows."
        )
    if not pd.api.types.is_numeric_dtype(frame[id].dtype):
        entry_errors.refuse_same_keys(id, labels, [str(label).strip() for label in labels])
    if not pd.api.types.is_integer_dtype(frame[id].dtype):
        labels = [tidy(label) for label in labels]
    return pd.Index(labels, tupleize_cols=False).to_numpy(), person


def _sorted(
    schedule: Schedule, people: np.ndarray, person: np.ndarray, time: np.ndarray, timed: bool
) -> Layout:
    order = np.argsort(person * len(schedule.times) + time, kind="stable")
    return Layout(schedule, people, person[order], time[order], np.full(len(order), -1), order, timed)


def _with_absent_waves(given: Layout, start: np.ndarray, stop: np.ndarray) -> Layout:
    """Give each person every scheduled wave from their time `start` to their time `stop`."""
    schedule = given.schedule
    waves = np.flatnonzero(schedule.scheduled)
    first_wave = np.searchsorted(waves, start)
    counts = np.searchsorted(waves, stop, side="right") - first_wave
    added = int(counts.sum() - schedule.scheduled[given.time].sum())
    if added > MAX_ADDED_ROWS:
        raise MnarError(
            f"{len(given.people):,} people at {len(waves):,} waves would need {added:,} added rows; the "
            f"limit is {MAX_ADDED_ROWS:,}. List fewer `waves`, use a coarser time column, or pass "
            "entry='first_seen'."
        )
    if not added:
        return given
    person = np.repeat(np.arange(len(counts)), counts)
    wave = np.arange(len(person)) - (np.cumsum(counts) - counts - first_wave)[person]
    width = len(schedule.times)
    # The first of equal keys is kept, which is the user's row.
    keys, origin = np.unique(
        np.r_[given.person * width + given.time, person * width + waves[wave]], return_index=True
    )
    row = np.r_[given.row, np.full(len(person), -1)][origin]
    return replace(given, person=keys // width, time=keys % width, study=np.full(len(keys), -1), row=row)


def _refuse_repeats(given: Layout, frame: pd.DataFrame, id: str | None, time: str | None) -> None:
    repeats = np.flatnonzero((np.diff(given.person) == 0) & (np.diff(given.time) == 0))
    if len(repeats):
        examples = "; ".join(
            f"{id} {show(given.people[given.person[row]])} at {time} "
            f"{show(given.schedule.times[given.time[row]])} (index "
            f"{listing(frame.index[given.row[row : row + 2]])})"
            for row in repeats[:3]
        )
        raise MnarError(
            f"A person can have one row a wave, but there {'is' if len(repeats) == 1 else 'are'} "
            f"{counted(len(repeats), 'duplicate')}: {examples}. Drop or merge them, or check that {id!r} is "
            f"unique to a person; data[data.duplicated([{id!r}, {time!r}], keep=False)] shows them all."
        )


def _refuse_own_times(given: Layout, time: str) -> None:
    attendance = np.bincount(given.time)
    longest = int(np.bincount(given.person).max())
    mostly_alone = len(attendance) > 2 * longest and np.median(attendance) == 1
    thinly_spread = len(attendance) > 3 * longest and attendance.mean() < 0.2 * len(given.people)
    if mostly_alone or thinly_spread:
        raise MnarError(
            f"{time!r} has {len(attendance):,} different values, but nobody has more than "
            f"{counted(longest, 'row')}, so these look like people's own visit times. Pass a wave column, "
            f"such as the visit number, as time= ({time!r} can still be a covariate), or list the scheduled "
            "times in `waves`."
        )


def _refuse_unclear_schedule(given: Layout, entered: np.ndarray, time: str) -> None:
    times = given.schedule.times
    problems = []
    sparse = np.bincount(given.time) < _SPARSE_WAVE * len(given.people)
    if sparse.any():
        regular = [value for value, rare in zip(times, sparse, strict=True) if not rare]
        problems.append(
            f"Under {_SPARSE_WAVE:.0%} of people have a row at {time} "
            f"{listing(times[place] for place in np.flatnonzero(sparse))}. List the scheduled waves in "
            f"`waves`, as in waves=[{listing(regular, 30)}]: rows at other times are then never at risk of "
            "being missing."
        )
    if (late := entered > np.argmin(sparse)).any():
        problems.append(
            f"Late entry: {counted(int(late.sum()), 'person has', 'people have')} no row at the first wave "
            f"(id {listing(given.people[late], 3)}). Pass entry='start' if they missed the earlier waves, or "
            "entry='first_seen' if they had not yet joined."
        )
    if problems:
        raise MnarError(
            " ".join(["The missingness formula needs to know who was due at each wave.", *problems])
        )
