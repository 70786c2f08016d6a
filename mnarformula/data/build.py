"""From the user's frame to a checked `Panel`, and the `Ledger` of what was done."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data import entry_errors
from mnarformula.data.codes import warn_of_survey_codes
from mnarformula.data.columns import Column, Use, read_column, read_like
from mnarformula.data.covariates import as_variable, complete_covariate, complete_group
from mnarformula.data.follow_up import follow_up_notes, within_follow_up
from mnarformula.data.frames import empty_rows, is_blank, kept_rows, require_columns
from mnarformula.data.layout import Layout, append_study, lay_out
from mnarformula.data.ledger import Ledger
from mnarformula.data.panel import Panel, Variable
from mnarformula.errors import MnarError
from mnarformula.inputs import is_number, name_list
from mnarformula.wording import counted, listing, rows_text


def build_panel(
    frame: pd.DataFrame,
    *,
    response: str,
    covariates: Iterable[str] = (),
    groups: Iterable[str] = (),
    id: str | None = None,
    time: str | None = None,
    waves: Iterable[Any] | None = None,
    entry: str | None = None,
    until: str | None = None,
    categorical: str | Iterable[str] | None = None,
    fill: Mapping[str, str] | None = None,
    changing: Iterable[str] = (),
    first_only: Iterable[str] = (),
    carried: Iterable[str] = (),
    scales: Iterable[str] = (),
    at_risk: bool = False,
    skip_empty_waves: bool = False,
    external: Sequence[pd.DataFrame] = (),
) -> tuple[Panel, Ledger]:
    """Check the model's columns, add the absent waves, and complete what needs no model.

    Parameters
    ----------
    frame : DataFrame
        The user's data, which is not changed.
    response, covariates, groups
        The columns in those roles. A group that is also a numeric covariate stays a number.
    id, time, waves, entry, until, categorical, fill
        As for `Model`.
    changing : iterable of str
        Columns declared to vary from row to row.
    first_only : iterable of str
        Covariates that are used only inside ``first()``.
    carried : iterable of str
        Columns that are read as factors and never completed.
    scales : iterable of str
        Factors that keep the declared levels that no row has.
    at_risk : bool
        Whether there is a missingness formula.
    skip_empty_waves : bool
        Whether nobody is due at one of `waves` that has no rows, because the model could say nothing about it.
    external : sequence of DataFrame
        Other studies, whose rows are appended as new people.
    """
    keys = [key for key in (id, time) if key is not None]
    require_columns(frame, [response, *(covariates := list(covariates)), *(groups := list(groups)), *keys])
    require_columns(frame, [*(carried := list(carried)), *(factors := name_list(categorical, "categorical"))])
    if response in keys:
        raise MnarError(f"{response!r} cannot be both the response and the id or time column.")
    covariates = [name for name in dict.fromkeys(covariates) if name not in (response, *keys)]
    groups = [name for name in dict.fromkeys(groups) if name not in keys]
    if response in groups:
        raise MnarError(f"{response!r} cannot be both the response and a group.")
    rules = _fill_rules(fill, frame, response, [*covariates, *groups], time)

    kept = kept_rows(frame, id)
    uses: dict[str, Use] = {name: "label" for name in (*groups, *carried)}
    uses |= {name: "factor" if name in factors else "guess" for name in (response, *covariates)}
    uses |= dict.fromkeys(scales, "scale")
    own = frame.loc[kept, [*uses, *keys]]
    entry_errors.refuse_repeated_header(own)
    studies = [study.loc[~empty_rows(study)] for study in external]
    layout = lay_out(own, id, time, waves, entry, at_risk, skip_empty_waves)
    scheduled = len(layout.row)
    if until is not None:
        require_columns(frame, [until])
        layout = within_follow_up(layout, frame.loc[kept, until], own[response], time)
    follow_up = follow_up_notes(until, scheduled - len(layout.row))
    for number, study in enumerate(studies):
        if not len(study):
            raise MnarError("`extra_data` has only empty rows.")
        require_columns(study, [name for name in own.columns if name in study.columns], "`extra_data`")
        layout = append_study(layout, study, number, id, time)

    columns = {name: _gather(name, use, own, studies, layout) for name, use in uses.items()}
    observed = {name: ~np.isnan(column.values) for name, column in columns.items()}
    _refuse_unobserved(observed, response, covariates, layout)
    _refuse_gaps_in_groups(observed, groups, rules, own.index, layout)

    changing, first_only = {*changing, *rules}, set(first_only)
    completed = {name: complete_group(name, columns[name], layout, name in changing) for name in groups}
    codes = {name: group.variable.by_row for name, group in completed.items()}
    for name in covariates:
        if name not in completed:
            completed[name] = complete_covariate(
                name,
                columns[name],
                layout,
                codes,
                rule=rules.get(name),
                changing=name in changing,
                first_only=name in first_only,
            )
    variables = {
        name: completed[name].variable if name in completed else as_variable(column, column.values)
        for name, column in columns.items()
    }
    labels = {name: column.labels for name, column in columns.items() if column.labels is not None}
    if id is not None:
        variables[id] = _id_variable(layout)
    if time is not None:
        variables[time] = _time_variable(layout, as_factor=time in factors)
        if variables[time].levels is not None:
            labels[time] = layout.schedule.labels

    given = layout.row >= 0
    answers = [
        response,
        *(name for name in covariates if variables[name].varies_by == "row" and name not in groups),
    ]
    panel = Panel(
        variables=variables,
        person=layout.person,
        people=layout.people,
        wave=layout.wave,
        waves=layout.schedule.waves,
        previous=layout.previous,
        first=layout.first,
        source=np.r_[np.flatnonzero(kept), -1][np.where(layout.own, layout.row, -1)],
        external=~layout.own,
    )
    ledger = Ledger(
        response=response,
        id=id,
        time=time,
        groups=tuple(groups),
        rows_given=len(frame),
        rows_empty=int((~kept).sum()),
        rows_added=int((layout.own & ~given).sum()),
        rows_unscheduled=int((layout.own & (panel.wave < 0)).sum()),
        rows_external=int((~layout.own & given).sum()),
        completion={name: completed[name].how for name in dict.fromkeys([*covariates, *groups])},
        notes=(*_notes(frame, kept), *_empty_wave_notes(layout, time), *follow_up),
        observed=observed | dict.fromkeys(keys, given),
        present=np.any([observed[name] for name in answers], axis=0),
        added=layout.own & ~given,
        external_source=layout.study,
        labels=labels,
        first_wave_only=frozenset(name for name, done in completed.items() if done.first_wave_only),
        declared_waves=layout.schedule.declared,
    )
    return panel, ledger


def _fill_rules(
    fill: Mapping[str, str] | None,
    frame: pd.DataFrame,
    response: str,
    fillable: Sequence[str],
    time: str | None,
) -> Mapping[str, str]:
    if fill is None:
        return {}
    if not isinstance(fill, Mapping):
        raise MnarError(f"`fill` must map columns to rules, as in {{'age': 'shift'}}, not {fill!r}.")
    require_columns(frame, fill)
    for name, rule in fill.items():
        if not (isinstance(rule, str) and rule in ("carry", "shift")):
            raise MnarError(f"The `fill` rule for {name!r} must be 'carry' or 'shift', not {rule!r}.")
        if name == response:
            raise MnarError(f"`fill` is for covariates. The response {name!r} is imputed by the model.")
        if name not in fillable:
            raise MnarError(
                f"`fill` names {name!r}, but the model's covariates are {listing(fillable, 12) or 'none'}."
            )
        if time is None:
            raise MnarError(
                f"`fill` takes {name!r} from a person's previous wave. Pass id= and time= as well."
            )
    return fill


def _notes(frame: pd.DataFrame, kept: np.ndarray) -> tuple[str, ...]:
    count = int((empty_rows(frame) & kept).sum())
    if not count or frame.shape[1] == 1:
        return ()
    return (
        f"{counted(count, 'row is', 'rows are')} empty in every column, and kept as people who answered "
        "nothing, because no column is known for everyone else. Drop any that are only blank lines.",
    )


def _empty_wave_notes(layout: Layout, time: str | None) -> tuple[str, ...]:
    held = set(layout.schedule.waves)
    if not (empty := [wave for wave in layout.schedule.declared if wave not in held]):
        return ()
    return (
        f"Nobody has a row at {time} {listing(empty)}, so nobody counts as missing there, and a term that looks "
        "back passes over it. It keeps its place in the spacing of ar1 residuals.",
    )


def _gather(
    name: str, use: Use, own: pd.DataFrame, studies: Sequence[pd.DataFrame], layout: Layout
) -> Column:
    """Read a column from every frame that has it, on to the layout's rows."""
    sources = {number: part[name] for number, part in enumerate([own, *studies], -1) if name in part.columns}
    # The first frame with a value sets the levels: a confounder may be known only in another study.
    leader = next((number for number, part in sources.items() if not studies or not is_blank(part).all()), -1)
    if use == "label" and len(sources) > 1:
        read = read_column(pd.concat([part.astype(object) for part in sources.values()]), use)
        column = replace(read, values=read.values[: len(own)])
        leader = -1
    else:
        column = read_column(sources[leader], use)
    if column.levels is None:
        warn_of_survey_codes(name, column.values)
        entry_errors.warn_of_total_row(name, column.values)
    elif use != "label" and all(is_number(level) for level in column.levels):
        warn_of_survey_codes(name, np.array([*column.levels, np.nan], float)[_codes(column.values)])
    values = np.full(len(layout.row), np.nan)
    for number, part in sources.items():
        rows = (layout.study == number) & (layout.row >= 0)
        found = column.values if number == leader else read_like(part, column.levels, "`extra_data`")
        values[rows] = found[layout.row[rows]]
    return replace(column, values=values)


def _codes(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=-1).astype(int)


def _refuse_unobserved(
    observed: Mapping[str, np.ndarray], response: str, covariates: Sequence[str], layout: Layout
) -> None:
    if not observed[response][layout.own].any():
        raise MnarError(f"Every value of the response {response!r} is missing, so there is nothing to model.")
    for name in covariates:
        if not observed[name].any():
            raise MnarError(f"Every value of {name!r} is missing. Leave it out of the formulas.")


def _refuse_gaps_in_groups(
    observed: Mapping[str, np.ndarray],
    groups: Sequence[str],
    rules: Mapping[str, str],
    index: pd.Index,
    layout: Layout,
) -> None:
    """Refuse a missing group, except where an absent wave has a row that holds only its id and time."""
    answered = np.any(list(observed.values()), axis=0) | (not layout.timed)
    for name in groups:
        never = np.bincount(layout.person, observed[name])[layout.person] == 0
        gaps = layout.own & (layout.row >= 0) & ~observed[name] & (never | (answered & (name not in rules)))
        if gaps.any():
            mask = np.zeros(len(index), bool)
            mask[layout.row[gaps]] = True
            carry = f", pass fill={{{name!r}: 'carry'}}" if layout.timed and not never[gaps].any() else ""
            raise MnarError(
                f"The group {name!r} is missing in {rows_text(index, mask)}, and groups are never imputed. "
                f"Fill it in{carry}, or give those rows a group of their own."
            )


def _id_variable(layout: Layout) -> Variable:
    codes = np.arange(len(layout.people), dtype=float)
    return Variable(
        codes, layout.person, tuple(pd.Index(layout.people, tupleize_cols=False)), varies_by="person"
    )


def _time_variable(layout: Layout, as_factor: bool) -> Variable:
    schedule = layout.schedule
    if schedule.numeric and not as_factor:
        return Variable(schedule.clock, layout.time, varies_by="wave")
    return Variable(np.arange(len(schedule.times), dtype=float), layout.time, schedule.times, True, "wave")
