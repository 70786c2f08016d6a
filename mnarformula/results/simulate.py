"""Data sets drawn from a model at given parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.restore import completed_frame, completed_positions
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.parser.tree import Call, Name
from mnarformula.inputs import generator, is_finite
from mnarformula.results.evaluate import correlation_matrix
from mnarformula.results.forward import blank, draw_effects, finish
from mnarformula.results.pattern_mixture import departure_of
from mnarformula.results.quantities import find_label
from mnarformula.results.simulate_missingness import SimulatedMissingness, draw_missingness, eligible_rows
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec
from mnarformula.wording import listing

TRUTH = "{}_true"


def draw_everything(built: Built, parameters: np.ndarray, rng: np.random.Generator) -> State:
    """Draw the group effects, and then every value that has a sub-model, observed or not."""
    spec = built.spec
    state = State(parameters, {}, draw_effects(spec, parameters, rng))
    return redraw(
        built, blank(spec, state, [each for each in spec.submodels if each.role != "missingness"]), rng
    )


def redraw(built: Built, state: State, rng: np.random.Generator) -> State:
    """Finish a blanked state, and apply any pattern mixture."""
    state = finish(built.spec, state, rng)
    departure = departure_of(built.spec, built.pattern_mixture)
    return state if departure is None else departure.in_replicates.apply(state, rng)


def frame_order(built: Built) -> tuple[np.ndarray, np.ndarray]:
    """Give the user's own panel rows in the order of a completed frame, and their positions in it."""
    panel = built.spec.panel
    rows = np.flatnonzero(~panel.external)
    places = completed_positions(panel, built.ledger)[rows]
    return rows[np.argsort(places)], np.sort(places)


def simulate(built: Built, parameters: Any, seed: Any = None) -> pd.DataFrame:
    """Draw one data set, with the truth beside each column that was drawn; see `Model.simulate`."""
    spec, ledger, rng = built.spec, built.ledger, generator(seed)
    vector = _parameter_vector(spec, parameters)
    state = draw_everything(built, vector[None], rng)
    missingness = draw_missingness(spec, ledger, state, rng)
    values = {name: drawn[0] for name, drawn in state.values.items()}
    hidden = {name: mask[0, spec.panel.variables[name].slot] for name, mask in missingness.hidden.items()}
    if (failures := _failures_column(built)) is not None:
        response = spec.interest.response
        values[failures] = np.array(spec.panel.variables[failures].values)
        values[failures][spec.panel.variables[failures].slot] = spec.interest.trials - values[response]
        hidden[failures] = hidden[response]

    # Told that nothing was observed, `completed_frame` overwrites every cell.
    unseen = {name: np.zeros_like(ledger.observed[name]) for name in values}
    frame = completed_frame(
        built.definition.data, spec.panel, replace(ledger, observed={**ledger.observed, **unseen}), values
    )
    rows, places = frame_order(built)
    for name, mask in hidden.items():
        if TRUTH.format(name) in spec.panel.variables:
            raise MnarError(
                f"The truth would overwrite the model's column {TRUTH.format(name)!r}. Rename that."
            )
        gaps = np.zeros(len(frame), dtype=bool)
        gaps[places] = mask[rows]
        frame[TRUTH.format(name)] = frame[name]
        frame[name] = (frame[name].astype("boolean") if frame[name].dtype == bool else frame[name]).mask(gaps)
    _write_reasons(built, frame, missingness)
    frame.attrs["parameters"] = dict(zip(spec.position, vector.tolist(), strict=True))
    return frame


def _failures_column(built: Built) -> str | None:
    """Find the column that must change with the successes, if the left side is ``cbind`` of two columns."""
    left = parse(built.definition.formula).left
    if isinstance(left, Call) and left.function == "cbind" and isinstance(left.arguments[1], Name):
        return left.arguments[1].name
    return None


def _write_reasons(built: Built, frame: pd.DataFrame, missingness: SimulatedMissingness) -> None:
    rows, places = frame_order(built)
    models = built.spec.missingness
    for submodel, given in zip(models, built.definition.selection, strict=True):
        if submodel.event == "reason":
            (column,) = parse(given.formula).left_names
            reasons = built.spec.panel.variables[submodel.response].levels or ()
            codes = np.nan_to_num(missingness.outcomes[submodel.name][0, rows]).astype(int)
            covered = np.isin(rows, eligible_rows(submodel))
            cells = frame[column].to_numpy(dtype=object, copy=True)
            cells[places[covered]] = np.array([None, *reasons[1:]], dtype=object)[codes[covered]]
            frame[column] = pd.Series(cells).infer_objects().array


def _parameter_vector(spec: Spec, parameters: Any) -> np.ndarray:
    """Check the user's values, and put them in order; fixed parameters may be left out."""
    if isinstance(parameters, pd.DataFrame) and len(parameters) == 1:
        parameters = parameters.iloc[0]
    if not isinstance(parameters, Mapping | pd.Series):
        raise MnarError(
            "`parameters` must map labels to numbers: a dict, or a Series such as fit.summary()['mean']. "
            f"The labels are {listing(spec.position, 30)}."
        )
    vector = np.array([each.prior if each.fixed else np.nan for each in spec.parameters], dtype=float)
    for label, value in parameters.items():
        if not is_finite(value):
            raise MnarError(f"The parameter {label!r} must be a finite number, not {value!r}.")
        vector[find_label(spec, label)] = value
    if absent := [label for label, value in zip(spec.position, vector, strict=True) if np.isnan(value)]:
        raise MnarError(f"`parameters` has no value for {listing(absent, 30)}.")
    _check_domains(spec, vector)
    return vector


def _check_domains(spec: Spec, vector: np.ndarray) -> None:
    labels = np.array(list(spec.position), dtype=object)
    blocks = [block for group in spec.groups for block in group.blocks]
    may_be_zero = {place for block in blocks for place in block.sd}
    for place, (parameter, value) in enumerate(zip(spec.parameters, vector, strict=True)):
        if parameter.domain == "positive" and (value < 0 or (value == 0 and place not in may_be_zero)):
            raise MnarError(f"The parameter {parameter.label!r} must be above 0, not {value:g}.")
        if parameter.domain == "correlation" and abs(value) >= 1:
            raise MnarError(f"The correlation {parameter.label!r} must lie between -1 and 1, not {value:g}.")
    for submodel in spec.submodels:
        if (np.diff(vector[cuts := submodel.auxiliary.get("threshold", np.zeros(0, dtype=int))]) <= 0).any():
            raise MnarError(f"The thresholds {listing(labels[cuts])} must increase.")
    residuals = spec.interest.residuals
    if residuals is not None and residuals.by_wave:
        blocks += residuals.covariances
    elif residuals is not None and residuals.kind == "cs":
        most = np.bincount(spec.panel.person[spec.interest.rows]).max()
        if vector[residuals.rho] <= -1 / (most - 1):
            raise MnarError(
                f"With {most} rows a person, their common correlation must be above {-1 / (most - 1):.3g}."
            )
    for block in blocks:
        if np.linalg.eigvalsh(correlation_matrix(block, vector[None])).min() < -1e-13:
            raise MnarError(
                f"The correlations {listing(labels[block.distinct_correlations])} cannot all hold at once."
            )
