"""A pattern mixture on a model's data: its events, the gaps that its shifts move, and the same in words."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.columns import read_column
from mnarformula.data.covariates import as_variable
from mnarformula.errors import MnarError
from mnarformula.spec.definition import PatternMixture
from mnarformula.spec.distributions import describe
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.priors import ParameterTable
from mnarformula.spec.reasons import carry_reasons
from mnarformula.spec.types import Distribution, Parameter, Spec
from mnarformula.trials.events import Events, events_at_dropout, read_events, row_in_table
from mnarformula.wording import counted, join_with_and, listing

_VERBS = {"jump": "jump to", "copy": "copy", "increments": "copy the increments of"}


def lay_out_events(model_frame: ModelFrame, mixture: PatternMixture) -> Events:
    """Find each person's event, and hide from the fit the responses that follow one."""
    panel, ledger = model_frame.panel, model_frame.ledger
    if mixture.events is None:
        return events_at_dropout(panel, ledger.response, mixture.strategy)
    events = read_events(mixture.events, mixture.strategy, panel, ledger)
    response = panel.variables[ledger.response]
    values = response.values.copy()
    values[response.slot[~np.isnan(events.withheld)]] = np.nan
    if np.isnan(values).all():
        raise MnarError("Every observed response follows an event, so none is left for the fit.")
    model_frame.put(ledger.response, replace(response, values=values))
    if mixture.shifts_by_event and (name := str(mixture.shift_column)) not in panel.variables:
        column = read_column(pd.Series(mixture.events[name], name=name, dtype=object), "label")
        by_row = np.append(column.values, np.nan)[row_in_table(mixture.events, panel, ledger)]
        model_frame.put(name, as_variable(column, by_row))
    return events


def check_mixture(
    model_frame: ModelFrame, mixture: PatternMixture, events: Events, interest: Draft, reasons: str | None
) -> None:
    """Refuse an assumption that does not suit the data. `reasons` is a column that only the shifts read."""
    ledger = model_frame.ledger
    if ledger.observed[interest.response][model_frame.own].all() and np.isnan(events.withheld).all():
        raise MnarError(
            f"Nothing is missing in {interest.response!r}, so a PatternMixture has nothing to change."
        )
    named: list[tuple[str, Any]] = []
    if isinstance(mixture.shift, Mapping):
        named += [(column, level) for column, by_level in mixture.shift.items() for level in by_level]
    if mixture.reference is not None:
        named.append(mixture.reference)
        if all(ref.name != mixture.reference[0] for ref in interest.design.refs):
            raise MnarError(
                f"The reference column {mixture.reference[0]!r} is not in the formula, so it changes nothing."
            )
    needs_waves = {
        "Copying increments": mixture.strategy == "increments",
        "Carrying the last mean forward": mixture.strategy == "lmcf",
        "A cumulative shift": mixture.cumulative,
    }
    for what, asked in needs_waves.items():
        if asked and ledger.time is None:
            raise MnarError(f"{what} needs to know each person's waves. Pass id= and time= as well.")
    person = model_frame.panel.person
    carried = np.unique(person[events.after & (events.strategy == "lmcf")])
    if (at_once := np.setdiff1d(carried, person[~events.after])).size:
        raise MnarError(
            f"There is no mean to carry forward for {ledger.id} {listing(model_frame.panel.people[at_once])}, whose "
            "first wave is already affected. Give them another strategy in `events`."
        )
    if reasons is not None and np.isnan(model_frame.panel.variables[reasons].by_row[model_frame.own]).any():
        carry_reasons(model_frame, reasons, events.after)
    for column, level in named:
        variable = model_frame.panel.variables[column]
        values = variable.by_row[model_frame.own]
        may_be_blank = column == reasons or (mixture.shifts_by_event and column == mixture.shift_column)
        if not may_be_blank and np.isnan(values).any():
            raise MnarError(f"A PatternMixture needs {column!r} on every row, but it has gaps. Fill them in.")
        levels = variable.levels or np.unique(values).tolist()
        if level not in levels:
            raise MnarError(f"{column!r} has no level {level!r}. Its levels are {listing(levels, 12)}.")


def register_shifts(register: ParameterTable, mixture: PatternMixture) -> tuple[str, ...]:
    """Make a parameter of each shift that `priors` names. No data bear on it, so its posterior is its prior."""
    if any(parameter.term == "shift" for parameter in register.parameters):
        return ()  # a covariate has the name
    labels = tuple(
        label for label in mixture.shifts if register.is_given(label) or register.is_given("shift")
    )
    unit = register.parameters[0].unit if register.parameters else 1.0
    for place in register.add([Parameter(label, "shift", None, unit=unit) for label in labels]):
        prior = register.parameters[place].prior
        if isinstance(prior, Distribution) and "Flat" in prior.name:
            raise MnarError("The data say nothing about a shift, so its prior cannot be flat.")
    return labels


def missing_rows(spec: Spec) -> np.ndarray:
    """Mark the panel's rows on which the response is imputed, and was not merely withheld from the fit."""
    assert spec.events is not None
    missing = np.zeros(len(spec.panel.person), dtype=bool)
    missing[spec.interest.rows] = np.isnan(spec.responses(spec.interest))
    return missing & np.isnan(spec.events.withheld) & ~spec.panel.external


def shift_multiples(spec: Spec, mixture: PatternMixture) -> np.ndarray:
    """Give the number of times that a shift is added on each of the panel's rows."""
    assert spec.events is not None
    moved = missing_rows(spec) & (spec.events.after | (mixture.gaps == "all"))
    return moved * (spec.events.waves_affected(spec.panel) if mixture.cumulative else 1.0)


def shift_members(spec: Spec, mixture: PatternMixture) -> dict[str, np.ndarray]:
    """Mark, for each shift's label, the panel's rows that belong to its level."""
    if not isinstance(mixture.shift, Mapping):
        return {"shift": np.ones(len(spec.panel.person), dtype=bool)}
    ((name, by_level),) = mixture.shift.items()
    variable = spec.panel.variables[name]
    return {
        label: variable.by_row == (level if variable.levels is None else variable.levels.index(level))
        for label, level in zip(mixture.shifts, by_level, strict=True)
    }


def uncertain_shifts(spec: Spec) -> list[str]:
    """List the labels of the shifts that have a prior."""
    return [label for label in spec.shifts if not spec.parameter(label).fixed]


def strategy_phrase(strategy: str, mixture: PatternMixture) -> str:
    """Say what some people do under a strategy."""
    if strategy in _VERBS and mixture.reference is not None:
        return "{} the group with {} = {}".format(_VERBS[strategy], *mixture.reference)
    return "keep their last mean" if strategy == "lmcf" else "stay MAR"


def departure_sentences(spec: Spec, mixture: PatternMixture) -> list[str]:
    """Say how the assumption departs from MAR; nothing if it does not."""
    events, sentences = spec.events, []
    assert events is not None
    for label, size in mixture.shifts.items():
        if label in uncertain_shifts(spec):
            prior = spec.parameter(label).prior
            text = describe(prior) if isinstance(prior, Distribution) else "the elicited one"
            sentences.append(
                f"The missing responses' mean is moved from MAR by {label}, whose prior is {text}."
            )
        elif size:
            sentences.append(f"The missing responses' mean is moved from MAR by {label} = {size:g}.")
    if own := np.unique(spec.panel.person[events.shift != 0]).size:
        sentences.append(f"`events` adds a shift of their own for {counted(own, 'person', 'people')}.")
    if mixture.events is None and mixture.strategy != "mar":
        sentences.append(f"Those who are lost {strategy_phrase(mixture.strategy, mixture)}.")
    elif (events.strategy[events.after] != "mar").any():
        first = np.unique(spec.panel.person[events.after], return_index=True)[1]
        counts = Counter(events.strategy[events.after][first].tolist())
        parts = (f"{count:,} to {strategy_phrase(name, mixture)}" for name, count in counts.most_common())
        sentences.append(
            f"{counted(first.size, 'person has', 'people have')} an intercurrent event, after which we take "
            f"{join_with_and(parts)}. Everyone else stays MAR."
        )
    if withheld := int((~np.isnan(events.withheld)).sum()):
        sentences.append(
            f"The {counted(withheld, 'response')} observed after an event whose strategy is not MAR "
            f"{'is' if withheld == 1 else 'are'} left out of the fit, and kept in completed data."
        )
    return sentences


def shifted_gaps_sentence(spec: Spec, mixture: PatternMixture) -> str:
    """Say exactly which gaps a shift moves."""
    missing, moved = missing_rows(spec), shift_multiples(spec, mixture) > 0
    count, others = counted(int(moved.sum()), "missing response"), int((missing & ~moved).sum())
    if (spec.panel.previous < 0).all():
        text = f"A shift applies to the {count}"
    elif mixture.gaps == "all":
        text = f"A shift applies to the {count}, intermittent gaps included"
    elif mixture.events is None:
        text = f"A shift applies to the {count} after a person's last observed one"
        text += f", and not to the {others:,} in earlier gaps" if others else ""
    else:
        text = f"A shift applies to the {count} at or after an event"
        text += f", and not to the {others:,} before an event or without one" if others else ""
    if isinstance(mixture.shift, Mapping):
        members = shift_members(spec, mixture)
        text += ": " + join_with_and(
            f"{label} moves {(rows & moved).sum():,}" for label, rows in members.items()
        )
    if mixture.cumulative:
        text += ". It is added once at the first wave affected, twice at the second, and so on"
    return text + "."
