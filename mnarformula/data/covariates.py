"""Decide what each covariate belongs to, and complete it as far as the data alone allow."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from mnarformula.data.columns import Column
from mnarformula.data.layout import Layout
from mnarformula.data.panel import Variable
from mnarformula.errors import MnarError, warn
from mnarformula.wording import counted, listing, show

# A covariate belongs to clusters only if so much agreement within them is this unlikely by chance.
_CHANCE_AGREEMENT = 0.01
# The fewest people at a wave who can show that everyone changes alike.
_WITNESSES = 10
# A column is suspected of being a constant with slips if it varies within no more than this share of the people
# (or clusters) seen twice; among few people, within up to this many, if they are no more than a tenth.
_SLIP_SHARE, _SLIP_COUNT = 0.02, 3


@dataclass(frozen=True)
class Completed:
    """A variable, how its gaps are closed, and whether it holds only each person's first value."""

    variable: Variable
    how: str
    first_wave_only: bool = False


def shared_values(values: np.ndarray, unit: np.ndarray, units: int) -> np.ndarray | None:
    """Give each unit's one value (NaN if it has none), or None if some unit has two."""
    seen = ~np.isnan(values)
    shared = np.full(units, np.nan)
    np.fmin.at(shared, unit[seen], values[seen])
    # Values that differ only by rounding in the last digits are the same.
    return shared if np.allclose(shared[unit[seen]], values[seen], rtol=1e-13, atol=0) else None


def seen_twice(values: np.ndarray, unit: np.ndarray) -> bool:
    """Whether some unit has two observed values."""
    return bool(np.bincount(unit[~np.isnan(values)], minlength=1).max() > 1)


def as_variable(
    column: Column, values: np.ndarray, slot: np.ndarray | None = None, varies_by: str = "row"
) -> Variable:
    """Make a variable of the same kind as `column`, by default with one slot a row."""
    return Variable(
        values, np.arange(len(values)) if slot is None else slot, column.levels, column.ordered, varies_by
    )


def complete_covariate(
    name: str,
    column: Column,
    layout: Layout,
    groups: Mapping[str, np.ndarray],
    *,
    rule: str | None = None,
    changing: bool = False,
    first_only: bool = False,
) -> Completed:
    """Classify a covariate on the layout's rows; `groups` holds the grouping columns' codes."""
    values, person = column.values, layout.person
    repeated = len(person) > len(layout.people)
    if rule is not None:
        completed = _filled(name, column, layout, rule)
    elif changing:
        completed = _by_row(column, layout)
    else:
        personal = shared_values(values, person, len(layout.people)) if repeated else None
        if personal is not None and seen_twice(values, person):
            return _by_cluster(column, layout, groups) or _by_person(column, personal, layout)
        if shared := _by_wave(name, column, layout) or _by_cluster(column, layout, groups):
            return shared
        if personal is not None and layout.timed and not first_only and np.isnan(values[layout.own]).any():
            raise MnarError(
                f"Nobody has {name!r} observed twice, so the data cannot show whether it changes between "
                f"waves. Write first({name}) for its value at the first wave, or pass "
                f"fill={{{name!r}: 'carry'}} to use each person's value at all their waves."
            )
        completed = _in_step(name, column, layout) or _by_row(column, layout)
        if not first_only:
            _warn_of_contradictions(name, column, layout, groups)
    if not (first_only and layout.timed):
        return completed
    at_first = completed.variable.by_row[layout.first[np.diff(person, prepend=-1) > 0]]
    variable = as_variable(column, at_first, person, "person")
    how = _sentence("taken at each person's first wave", _imputed(variable, layout, "person", "people"))
    return Completed(variable, how, first_wave_only=True)


def complete_group(name: str, column: Column, layout: Layout, changing: bool = False) -> Completed:
    """Give the rows of absent waves a group: the person's, the wave's, or else the person's last."""
    values = column.values
    if len(values) == len(layout.people):
        return Completed(as_variable(column, values), "complete")
    if (personal := shared_values(values, layout.person, len(layout.people))) is not None:
        return _by_person(column, personal, layout)
    if not changing:
        _warn_of_contradictions(name, column, layout, {})
    return _by_wave(name, column, layout) or _filled(name, column, layout, "carry")


def _warn_of_contradictions(
    name: str, column: Column, layout: Layout, groups: Mapping[str, np.ndarray]
) -> None:
    """Warn of a column that would belong to people, or to a group, but for a few cells."""
    seen = layout.own & ~np.isnan(column.values)
    values, person = pd.Series(column.values[seen]), layout.person[seen]
    for group, unit in [(None, person), *((group, codes[seen]) for group, codes in groups.items())]:
        if not len(varying := _contradicted(values, unit)):
            continue
        examples = []
        for each in varying[:5]:
            found = values[unit == each].value_counts(sort=False)
            labels = [value if column.levels is None else column.levels[int(value)] for value in found.index]
            cells = ", ".join(
                f"{show(label)} in {counted(n, 'row')}" for label, n in zip(labels, found, strict=True)
            )
            rare = person[unit == each][np.argmax(values[unit == each] == found.idxmin())]
            who = show(layout.people[rare])
            examples.append(f"id {who} has {cells}" if group is None else f"that of {who} has {cells}")
        units = counted(len(varying), *(("person", "people") if group is None else (f"{group} group",)))
        warn(
            f"{name!r} is constant within every {group or 'person'} but {units}: {'; '.join(examples)}. So it "
            "counts as varying, and any gaps are filled row by row. Correct those cells; or if it really "
            f"varies, pass varying=[{name!r}]."
        )
        return


def _contradicted(values: pd.Series, unit: np.ndarray) -> np.ndarray:
    """Find the units within which `values` vary, if they are so few as to suggest slips."""
    if np.bincount(unit.astype(int), minlength=1).max() < 2:
        return np.zeros(0)
    within = values.groupby(unit).agg(["min", "max", "size"]).query("size > 1")
    varies = ~np.isclose(within["min"], within["max"], rtol=1e-13, atol=0)
    few = varies.sum() <= max(_SLIP_SHARE * len(within), min(_SLIP_COUNT, len(within) / 10))
    # A rare event, such as a stay in hospital, also leaves most people constant, but nearly all at one value.
    distinctive = within["min"][~varies].value_counts().iloc[1:].sum() >= 2 * varies.sum()
    return within.index[varies & few & distinctive].to_numpy()


def _sentence(*parts: str) -> str:
    return "; ".join(part for part in parts if part)


def _imputed(variable: Variable, layout: Layout, noun: str, plural: str | None = None) -> str:
    used = np.zeros(len(variable.values), bool)
    used[variable.slot[layout.own]] = True
    count = int((used & np.isnan(variable.values)).sum())
    return f"imputed for {counted(count, noun, plural)}" if count else ""


def _closed(verb: str, column: Column, variable: Variable, layout: Layout) -> str:
    count = int((layout.own & np.isnan(column.values) & ~np.isnan(variable.by_row)).sum())
    return f"{verb} {counted(count, 'row')}" if count else ""


def _by_row(column: Column, layout: Layout) -> Completed:
    variable = as_variable(column, column.values)
    imputed = _imputed(variable, layout, "row")
    return Completed(variable, _sentence("time-varying", imputed) if layout.timed else imputed or "complete")


def _by_person(column: Column, personal: np.ndarray, layout: Layout) -> Completed:
    variable = as_variable(column, personal, layout.person, "person")
    carried = _closed("carried to", column, variable, layout)
    return Completed(
        variable, _sentence("person-level", carried, _imputed(variable, layout, "person", "people"))
    )


def _with_other_studies(
    column: Column, shared: np.ndarray, unit: np.ndarray, layout: Layout, by: str
) -> Variable:
    """Share slots among the user's own rows; other studies have their own waves and clusters."""
    theirs = column.values[~layout.own]
    return as_variable(column, np.r_[shared, theirs], np.r_[unit, len(shared) + np.arange(len(theirs))], by)


def _by_wave(name: str, column: Column, layout: Layout) -> Completed | None:
    values, time = column.values[layout.own], layout.time[layout.own]
    times = layout.schedule.times
    shared = shared_values(values, time, len(times)) if layout.timed else None
    if shared is None or not seen_twice(values, time):
        return None
    if (unknown := np.isnan(shared)).any():
        raise MnarError(
            f"{name!r} is the same for everyone at a wave, but nobody has it at "
            f"{listing(times[place] for place in np.flatnonzero(unknown))}. Fill it in there, leave that "
            f"wave out, or pass fill={{{name!r}: 'carry'}}."
        )
    variable = _with_other_studies(column, shared, time, layout, "wave")
    return Completed(variable, _sentence("wave-level", _closed("copied to", column, variable, layout)))


def _by_cluster(column: Column, layout: Layout, groups: Mapping[str, np.ndarray]) -> Completed | None:
    values, person = column.values[layout.own], layout.person[layout.own]
    seen = ~np.isnan(values)
    # Pairs of columns stand for nested groups whose labels are reused, such as class 1 of each school.
    factors = [*combinations(groups, 1), *(combinations(groups, 2) if not seen.all() else ())]
    found = []
    for factor in factors:
        key = np.zeros(len(values), int)
        for name in factor:
            key = key * len(values) + pd.factorize(groups[name][layout.own], sort=True)[0]
        cluster, clusters = pd.factorize(key, sort=True)
        shared = shared_values(values, cluster, len(clusters))
        if shared is None:
            continue
        known = shared[~np.isnan(shared)]
        agreements = len(pd.unique(cluster[seen] * len(values) + person[seen])) - len(known)
        chance = ((np.unique(known, return_counts=True)[1] / max(len(known), 1)) ** 2).sum()
        if chance**agreements < _CHANCE_AGREEMENT:
            found.append((factor, shared, cluster))
    if not found:
        return None
    factor, shared, cluster = min(found, key=lambda candidate: len(candidate[1]))
    variable = _with_other_studies(column, shared, cluster, layout, "cluster")
    how = _sentence(
        f"constant within {':'.join(factor)}",
        _closed("copied to", column, variable, layout),
        _imputed(variable, layout, "cluster"),
    )
    return Completed(variable, how)


def _in_step(name: str, column: Column, layout: Layout) -> Completed | None:
    """Work out the gaps in a number that changes by exactly the same amounts for everyone, as age can."""
    values, person, time = column.values, layout.person, layout.time
    seen = ~np.isnan(values)
    gaps = layout.own & ~seen
    if not layout.timed or column.levels is not None or not gaps.any():
        return None
    counts = np.bincount(person, seen)[person]
    witnesses = np.bincount(time[layout.own & seen & (counts > 1)], minlength=len(layout.schedule.times))
    if not counts[gaps].all() or witnesses[time[gaps]].min() < _WITNESSES:
        return None
    trend = _trend(name, values, layout)[time]
    start = np.bincount(person[seen], (values - trend)[seen], len(layout.people))[person] / np.maximum(
        counts, 1
    )
    if np.abs(start + trend - values)[seen].max() > 1e-9 * np.ptp(values[seen]):
        return None
    variable = as_variable(column, np.where(gaps, np.round(start + trend, 10), values))
    return Completed(
        variable, _sentence("changes alike for everyone", _closed("worked out for", column, variable, layout))
    )


def _filled(name: str, column: Column, layout: Layout, rule: str) -> Completed:
    values = column.values
    seen = ~np.isnan(values)
    if rule == "shift" and column.levels is not None:
        raise MnarError(f"fill={{{name!r}: 'shift'}} needs numbers, but {name!r} is a factor. Use 'carry'.")
    earlier, later = layout.latest(seen), layout.soonest(seen)
    donor = np.where(earlier < 0, later, earlier)
    filled = np.where(donor < 0, np.nan, values[donor])
    if rule == "shift" and not seen.all():
        trend = _trend(name, values, layout)[layout.time]
        filled += trend - trend[donor]
    variable = as_variable(column, filled)
    noun = ("row", "rows")
    if np.isnan(filled[layout.own]).any() and rule == "carry":
        # If nobody's value changes, a person who has none needs one imputation, not one a wave.
        personal = shared_values(filled, layout.person, len(layout.people))
        if personal is not None:
            variable, noun = as_variable(column, personal, layout.person, "person"), ("person", "people")
    forwards = int((layout.own & ~seen & (earlier >= 0)).sum())
    backwards = int((layout.own & (earlier < 0) & (later >= 0)).sum())
    plus, minus = (" plus the mean change", " minus the mean change") if rule == "shift" else ("", "")
    how = _sentence(
        "time-varying",
        f"the previous value{plus} on {counted(forwards, 'row')}" if forwards else "",
        f"the next value{minus} on {counted(backwards, 'row')} with none before" if backwards else "",
        _imputed(variable, layout, *noun),
    )
    return Completed(variable, how)


def _trend(name: str, values: np.ndarray, layout: Layout) -> np.ndarray:
    """Add up the mean observed changes from wave to wave, to give a level at every time."""
    schedule = layout.schedule
    rows = np.flatnonzero(layout.own & ~np.isnan(values))
    same = np.diff(layout.person[rows]) == 0
    if not same.any():
        raise MnarError(
            f"fill={{{name!r}: 'shift'}} needs a mean change, but nobody has {name!r} observed twice. "
            f"Work it out from the dates, write first({name}), or use 'carry'."
        )
    clock = schedule.clock
    rate = np.diff(values[rows])[same].sum() / np.diff(clock[layout.time[rows]])[same].sum()

    wave, previous = layout.wave, layout.previous
    rows = rows[(wave[rows] > 0) & (previous[rows] >= 0) & ~np.isnan(values[previous[rows]])]
    due = clock[schedule.scheduled]
    pairs = np.bincount(wave[rows], minlength=len(due))
    change = np.bincount(wave[rows], values[rows] - values[previous[rows]], minlength=len(due))
    # Where nobody has both ends of a step, and outside the waves, the mean rate of change stands in.
    steps = np.where(pairs > 0, change / np.maximum(pairs, 1), rate * np.diff(due, prepend=due[0]))
    return np.interp(clock, due, np.cumsum(steps)) + rate * (clock - np.clip(clock, due[0], due[-1]))
