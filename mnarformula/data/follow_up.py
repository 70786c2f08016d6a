"""The end of each person's follow-up, as at death, after which they have no values to miss."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from mnarformula.data.columns import tidy
from mnarformula.data.frames import is_blank
from mnarformula.data.layout import Layout
from mnarformula.data.schedule import Schedule
from mnarformula.errors import MnarError
from mnarformula.inputs import is_number
from mnarformula.wording import counted, listing, rows_text


def within_follow_up(layout: Layout, until: pd.Series, response: pd.Series, time: str | None) -> Layout:
    """Leave out each person's rows after their time in `until`, and anyone who then has none."""
    name = until.name
    if time is None:
        raise MnarError(f"until={name!r} ends a person's waves. Pass id= and time= as well.")
    given = layout.row >= 0
    person = np.empty(len(until), dtype=int)
    person[layout.row[given]] = layout.person[given]
    stated = ~np.asarray(is_blank(until))
    by_person = pd.Series([tidy(each) for each in until[stated]], dtype=object).groupby(person[stated])
    if (varies := by_person.nunique() > 1).any():
        raise MnarError(
            f"{name!r} must have one value a person, but it varies for {listing(layout.people[varies.index[varies]])}."
        )
    ends = by_person.first()
    last = np.full(len(layout.people), len(layout.schedule.times))
    last[ends.index.to_numpy(int)] = _last_times(list(ends), layout.schedule, name, time)
    beyond = layout.time > last[layout.person]
    observed = np.zeros(len(until), dtype=bool)
    observed[layout.row[beyond & given]] = True
    if (observed := observed & ~np.asarray(is_blank(response))).any():
        raise MnarError(
            f"{response.name!r} is observed after the person's {name!r} in {rows_text(until.index, observed)}. "
            f"Check that {name!r} is in the units of {time!r}, or drop those rows."
        )
    remaining, person = np.unique(layout.person[~beyond], return_inverse=True)
    rows = {field: getattr(layout, field)[~beyond] for field in ("time", "study", "row")}
    return replace(layout, people=layout.people[remaining], person=person, **rows)


def _last_times(ends: list, schedule: Schedule, name: object, time: str) -> list[int]:
    """Find the position of the last of the schedule's times that each of `ends` has reached."""
    times = schedule.times
    if any(isinstance(end, bool) for end in ends):
        raise MnarError(f"{name!r} must give a time in the units of {time!r}, not True or False.")
    if all(map(is_number, (*times, *ends))) and list(times) == sorted(times):
        return list(np.searchsorted(np.array(times, float), np.array(ends, float), side="right") - 1)
    if all(isinstance(each, date) for each in (*times, *ends)):
        return list(pd.DatetimeIndex(times).searchsorted(pd.DatetimeIndex(ends), side="right") - 1)
    places = {str(each): place for place, each in enumerate(times)}
    if unknown := [end for end in dict.fromkeys(ends) if str(end) not in places]:
        raise MnarError(
            f"{name!r} holds {listing(unknown)}, but must give each person's last {time!r}, which is one of "
            f"{listing(times, 12)}. Leave it blank for those who are followed to the end."
        )
    return [places[str(end)] for end in ends]


def follow_up_notes(until: str | None, left_out: int) -> tuple[str, ...]:
    """Say what the ends of follow-up leave out."""
    if until is None:
        return ()
    return (
        f"{counted(left_out, 'visit falls', 'visits fall')} after a person's {until!r}, and "
        f"{'is' if left_out == 1 else 'are'} neither imputed nor at risk. Quantities describe those who are "
        "still followed at each wave; the coefficients also extend to the others.",
    )
