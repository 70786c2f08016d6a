"""What a trial's report adds: the estimand in the terms of ICH E9(R1), and the events by arm and visit."""

from collections.abc import Iterator

import numpy as np

from mnarformula.display.markup import Table
from mnarformula.display.naming import definition
from mnarformula.display.page import Piece
from mnarformula.formula.terms import level_label
from mnarformula.results.estimands import Analysis, Contrast
from mnarformula.results.evaluate import inputs
from mnarformula.sensitivity.protocols import StudyLike
from mnarformula.sensitivity.reference_based import pairs
from mnarformula.spec.assumptions import mechanism, row_counts
from mnarformula.spec.build import Built
from mnarformula.spec.pattern_mixture import strategy_phrase
from mnarformula.trials.events import NEED_REFERENCE, Events, events_at_dropout
from mnarformula.wording import counted, join_with_and, wave_text

_MOST_ARMS = 6


def estimand_section(study: StudyLike) -> Iterator[Piece]:
    """State the estimand and count the events, if the study is of a trial."""
    built, arm = study.model.built, _arm(study)
    if arm is None:
        return
    spec, time = built.spec, built.ledger.time
    events = spec.events or events_at_dropout(spec.panel, spec.interest.response, "mar")
    arms = _arms(built, arm)
    sizes = [f"{name} ({np.unique(spec.panel.person[rows]).size:,})" for name, rows in arms.items()]
    pooled = pairs(study.quantities).values()
    rows = [
        ("Treatment", f"{arm}, with the number of patients: {join_with_and(sizes)} [describe each regimen]."),
        (
            "Population",
            f"All {counted(row_counts(built)['people'], 'patient')} in the data [state the criteria].",
        ),
        (
            "Variable",
            f"{spec.interest.response}, at {time} {join_with_and(map(wave_text, spec.panel.waves))}.",
        ),
        *(("Intercurrent event", text) for text in _strategies(built, events)),
        *(
            ("Population-level summary", f"{name}. {definition(quantity, spec)}.")
            for name, quantity in study.quantities.items()
            if name not in pooled
        ),
    ]
    caption = (
        "The estimand's attributes, after ICH E9(R1). They are read from the model, so check them against the "
        "protocol."
    )
    yield Piece("table", Table.of(("attribute", "in this analysis"), rows), caption)
    listed = built.pattern_mixture is not None and built.pattern_mixture.events is not None
    caption = "Intercurrent events and missing values, by arm and visit. An event counts at the first visit affected"
    yield Piece(
        "table", _by_visit(built, events, arm, listed), caption + ("." if listed else ", and is drop-out.")
    )


def _arm(study: StudyLike) -> str | None:
    """Find the column of a trial's arms: a few groups of people, compared under a mixture or correlated residuals."""
    built = study.model.built
    spec, mixture, residuals = built.spec, built.pattern_mixture, built.spec.interest.residuals
    if built.ledger.time is None or (mixture is None and residuals is None):
        return None
    named = [mixture and mixture.reference and mixture.reference[0], residuals and residuals.by]
    read = sorted({ref.name for ref in inputs(spec.interest.predictors)})
    for quantity in study.quantities.values():
        contrast = quantity.formula if isinstance(quantity, Analysis) else quantity
        if isinstance(contrast, Contrast):
            named.append(contrast.column)
        elif isinstance(quantity, Analysis) and quantity.term:
            named += [name for name in read if name in quantity.term]
    for name in (*named, mixture and mixture.shift_column):
        variable = spec.panel.variables[name] if isinstance(name, str) and name in read else None
        if variable is not None and variable.varies_by in ("person", "cluster"):
            values = variable.by_row[~spec.panel.external]
            if not np.isnan(values).any() and 2 <= np.unique(values).size <= _MOST_ARMS:
                return str(name)
    return None


def _arms(built: Built, arm: str) -> dict[str, np.ndarray]:
    """Mark each arm's rows of the panel."""
    variable, own = built.spec.panel.variables[arm], ~built.spec.panel.external
    return {
        level_label(code if variable.levels is None else variable.levels[int(code)]): own
        & (variable.by_row == code)
        for code in np.unique(variable.by_row[own]).tolist()
    }


def _strategies(built: Built, events: Events) -> Iterator[str]:
    """Name the strategy of ICH E9(R1) that each way of handling an event stands for."""
    spec, mixture = built.spec, built.pattern_mixture
    event = "Drop-out" if mixture is None or mixture.events is None else "A listed event"
    observed = built.ledger.observed[spec.interest.response]
    for strategy in np.unique(events.strategy[events.after]).tolist():
        rows = events.after & (events.strategy == strategy)
        start = f"{event}, in {counted(np.unique(spec.panel.person[rows]).size, 'patient')}."
        seen = int(observed[rows].sum())
        kept = (
            f" The {counted(seen, 'value')} observed after it {'is' if seen == 1 else 'are'} analysed."
            if seen
            else ""
        )
        if mixture is None:
            assumed = "MAR" if mechanism(spec).kind != "MNAR" else "the selection model"
            yield f"{start} Hypothetical strategy: the model goes on describing them, and imputes under {assumed}."
        elif strategy in NEED_REFERENCE or strategy == "lmcf" or seen:
            phrase = strategy_phrase(strategy, mixture)
            yield f"{start} Treatment-policy strategy: where values are missing, these patients {phrase}.{kept}"
        else:
            yield (
                f"{start} Hypothetical strategy, had they continued like those who stayed: missing values are "
                "imputed under MAR."
            )
    if mixture is not None and (spec.shifts or any(mixture.shifts.values()) or events.shift.any()):
        yield "The imputed values are then shifted, as the base model describes."
    if (until := built.definition.until) is not None:
        yield f"The end of follow-up, at {until}. While-alive strategy: later visits are not imputed, and do not count."


def _by_visit(built: Built, events: Events, arm: str, listed: bool) -> Table:
    panel, observed = built.spec.panel, built.ledger.observed[built.spec.interest.response]
    first = events.after & (events.waves_affected(panel) == 1)
    columns = {
        "patients due": np.ones_like(observed),
        "events": first,
        "observed": observed,
        **({"of which after an event": observed & events.after} if listed else {}),
        "missing after an event": ~observed & events.after,
        "missing otherwise": ~observed & ~events.after,
    }
    rows = [
        (
            name,
            wave_text(wave),
            *(int((mask & members & (panel.wave == place)).sum()) for mask in columns.values()),
        )
        for name, members in _arms(built, arm).items()
        for place, wave in enumerate(panel.waves)
    ]
    return Table.of((arm, built.ledger.time, *columns), rows)
