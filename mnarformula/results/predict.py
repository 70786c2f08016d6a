"""Predictions from the model of interest, for the fitted rows or for new ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.frames import as_frame, require_columns
from mnarformula.data.panel import Panel, Variable
from mnarformula.data.restore import encode
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import summarise
from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.response import bind_trials
from mnarformula.results.conditional_means import (
    expected,
    expected_over_groups,
    has_no_mean,
    is_linear,
    median,
    require_mean,
    unstable_groups,
)
from mnarformula.results.evaluate import Rows, has_gaps, inputs, own_rows
from mnarformula.results.forward import draw_effects
from mnarformula.results.impute import summarise_medians
from mnarformula.results.latent_draws import (
    chunks,
    parameters_only,
    random_stream,
    sliced,
    states,
    thinned,
    with_slices,
)
from mnarformula.spec.build import Built
from mnarformula.spec.types import GroupEffects, Predictor, Spec, SubModel
from mnarformula.wording import rows_text


def predict(
    built: Built, posterior: Posterior, data: Any, kind: str | None, group_effects: bool
) -> pd.DataFrame:
    """Summarise a prediction for each row; see `Fit.predict`."""
    fitted = built.spec
    kind = _checked_kind(fitted.interest, posterior, kind, group_effects)
    if data is None:
        spec, index, rows = fitted, built.definition.data.index, own_rows(fitted, fitted.interest)
        rows = rows[fitted.panel.source[rows] >= 0]
    else:
        frame = as_frame(data)
        spec, index = _on_new_rows(built, frame, kind), frame.index
        rows = spec.interest.rows
    levels = _levels(spec, kind)
    width = len(levels) or 1
    draws = thinned(posterior, len(rows) * width)
    rng = random_stream(posterior.seed, "predictions")
    values = np.empty((draws.size, len(rows), width))
    for part, state in with_slices(_states(fitted, spec, posterior, draws.ravel(), group_effects)):
        if group_effects or kind == "response":
            state = replace(state, effects=_with_new_groups(spec, state, group_effects, rng))
        values[part] = np.stack(_predicted(Rows(spec, state, rows), kind, group_effects, rng), axis=-1)
    places = pd.Index((spec.panel.source[rows, None] * width + np.arange(width)).ravel())
    heavy = _has_no_posterior_mean(fitted, spec, kind, group_effects)
    summary = summarise_medians if heavy else summarise
    table = summary(values.reshape(*draws.shape, -1), places, posterior.weights_ess)
    table = table.reindex(range(len(index) * width)).set_axis(index.repeat(width))
    if heavy or kind == "median":
        table["statistic"] = (
            "median" if kind == "response" or not heavy else f"posterior median of the {kind}"
        )
    if levels:
        return table.set_index(pd.Index(levels * len(index), name=spec.interest.response), append=True)
    return table


def _checked_kind(submodel: SubModel, posterior: Posterior, kind: str | None, group_effects: bool) -> str:
    if kind is None:
        kind = "median" if has_no_mean(submodel) else "mean"
    if not isinstance(kind, str) or kind not in ("mean", "median", "response", "link"):
        raise MnarError(f"`kind` must be 'mean', 'median', 'response' or 'link', not {kind!r}.")
    if kind == "mean":
        require_mean(submodel, 'Use kind="median", or Median for a population.', posterior.flat)
    family = submodel.family
    if kind == "median" and (family.support == "levels" or family.of_events):
        raise MnarError(f'A {family.name} response is predicted by probabilities. Use kind="mean".')
    if kind == "median" and submodel.groups and not group_effects and not family.elliptical:
        raise MnarError(
            f"With {family.name} errors the median over all groups is not that of a typical group. Use "
            "Median(at=...), or group_effects=True."
        )
    return kind


def _has_no_posterior_mean(fitted: Spec, spec: Spec, kind: str, group_effects: bool) -> bool:
    """Whether the draws' tail is too heavy to average, as for a new one of few groups under a log."""
    if kind == "link":
        return False
    if kind == "response" and has_no_mean(spec.interest):
        return True
    unstable = unstable_groups(fitted.interest)
    if not group_effects:
        return bool(unstable) and kind != "median"
    pairs = zip(fitted.interest.groups, spec.interest.groups, strict=True)
    return any(old in unstable and len(new.levels) > len(old.levels) for old, new in pairs)


def _levels(spec: Spec, kind: str) -> list[Any]:
    """List the levels that each get a row, if the response has more than two."""
    submodel = spec.interest
    levels = list(spec.panel.variables[submodel.response].levels or ())
    if submodel.family.nominal:
        return levels[kind == "link" :]
    return levels if submodel.family.ordinal and kind != "link" else []


def _states(
    fitted: Spec, spec: Spec, posterior: Posterior, draws: np.ndarray, group_effects: bool
) -> Iterator[State]:
    """Draw unknowns only if the predictions read any."""
    submodel, size = spec.interest, len(spec.panel.person)
    gaps = has_gaps(spec, inputs(submodel.all_predictors), submodel.rows).any()
    if not (gaps or (group_effects and submodel.groups)):
        yield from (parameters_only(posterior.flat[draws[part]]) for part in chunks(len(draws), size))
    elif spec is fitted:
        yield from states(fitted, posterior, draws, "predicted rows")
    else:
        for state in states(fitted, posterior, draws, "predicted rows", submodels=()):
            for part in chunks(len(state.parameters), size):
                yield replace(sliced(state, part), values={})


def _with_new_groups(spec: Spec, state: State, keep: bool, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw effects from their population, except for the fitted groups if those are to be kept."""
    effects = draw_effects(spec, state.parameters, rng)
    for label in effects.keys() & state.effects.keys() if keep else ():
        effects[label][:, : state.effects[label].shape[1]] = state.effects[label]
    return effects


def _predicted(view: Rows, kind: str, group_effects: bool, rng: np.random.Generator) -> list[np.ndarray]:
    submodel, codes = view.spec.interest, range(len(_levels(view.spec, kind)))
    if kind == "link":
        return view.eta(submodel) if group_effects else [view.common(each) for each in submodel.predictors]
    if kind == "response":
        raw = submodel.to_raw(submodel.family.draw(rng, view.eta(submodel), view.aux(submodel)))
        return [raw == code for code in codes] or [raw]
    if kind == "median":
        eta = view.eta(submodel) if group_effects else [view.common(each) for each in submodel.predictors]
        return [median(view.spec, eta, view.aux(submodel, effects=group_effects))]
    if not group_effects:
        return [expected_over_groups(view, code) for code in codes or [None]]
    eta, aux = view.eta(submodel), view.aux(submodel)
    return [expected(view.spec, eta, aux, code) for code in codes or [None]]


def _on_new_rows(built: Built, frame: pd.DataFrame, kind: str) -> Spec:
    """Move the model of interest to new rows, leaving out any whose lag lies before the rows given."""
    spec, submodel, everyone = built.spec, built.spec.interest, np.arange(len(frame))
    refs = inputs(submodel.all_predictors)
    values = encode(spec.panel, built.ledger, frame, sorted({ref.name for ref in refs}))
    variables = {name: Variable(column, everyone) for name, column in values.items()}
    response = replace(spec.panel.variables[submodel.response], slot=everyone)
    variables[submodel.response] = replace(response, values=values.get(submodel.response, everyone * np.nan))
    by_wave = submodel.residuals is not None and submodel.residuals.by_wave
    by_wave &= kind == "response" or (kind == "mean" and not is_linear(submodel))
    wave, previous, first = _waves(
        built, frame, by_wave, any(ref.lag for ref in refs), any(r.first for r in refs)
    )
    panel = Panel(
        variables, everyone, everyone, wave, spec.panel.waves, previous, first, everyone, everyone < 0
    )
    rows = everyone[np.all([everyone >= 0, *(panel.rows_of(ref, everyone) >= 0 for ref in refs)], axis=0)]
    if not len(rows):
        raise MnarError("The formula looks back, so the new data must hold each person's earlier waves too.")
    for ref in sorted(refs):
        if (gaps := np.isnan(panel.read(ref, rows))).any():
            where = rows_text(frame.index, np.isin(everyone, panel.rows_of(ref, rows[gaps])))
            raise MnarError(
                f"{ref.name!r} is missing in the new data, in {where}. Fill it in, or call predict() with no "
                "data for the fitted rows, whose gaps are imputed."
            )

    def moved(predictor: Predictor) -> Predictor:
        for term in predictor.all_terms:
            term.check(lambda ref: panel.read(ref, rows), frame.index[rows])
        predictor.aliases.check(lambda ref: panel.read(ref, rows))
        return replace(predictor, groups=tuple(_regrouped(built, group, frame) for group in predictor.groups))

    trials = None if submodel.trials is None else np.ones(len(frame))
    if trials is not None and kind == "response":
        trials = _trials(built, frame)
    log_sigma = None if submodel.log_sigma is None else moved(submodel.log_sigma)
    predictors = tuple(map(moved, submodel.predictors))
    submodel = replace(submodel, rows=rows, predictors=predictors, log_sigma=log_sigma, trials=trials)
    return replace(spec, panel=panel, submodels=(submodel,))


def _waves(
    built: Built, frame: pd.DataFrame, by_wave: bool, lags: bool, firsts: bool
) -> tuple[np.ndarray, ...]:
    """Give each new row's wave, and the person's previous and first rows, as far as they are needed."""
    panel, person_column, time = built.spec.panel, built.ledger.id, built.ledger.time
    size = len(frame)
    wave, previous, first = np.zeros(size, dtype=int), np.full(size, -1), np.arange(size)
    linked = lags or (firsts and person_column in frame.columns and time in frame.columns)
    if time is None or person_column is None or not (by_wave or linked):
        return wave, previous, first
    scheduled = panel.wave >= 0
    wave_at = dict(zip(panel.variables[time].by_row[scheduled], panel.wave[scheduled], strict=True))
    found = pd.Series(encode(panel, built.ledger, frame, [time])[time]).map(wave_at)
    if (stray := found.isna().to_numpy()).any():
        raise MnarError(f"{time!r} is not one of the model's waves in {rows_text(frame.index, stray)}.")
    wave = found.to_numpy(dtype=int)
    if linked:
        require_columns(frame, [person_column], "the new data")
        person = pd.factorize(frame[person_column])[0]
        cells = pd.MultiIndex.from_arrays([person, wave])
        if not cells.is_unique or (person < 0).any():
            raise MnarError(f"Each row of the new data needs its own pair of {person_column!r} and {time!r}.")
        previous = cells.get_indexer(pd.MultiIndex.from_arrays([person, wave - 1]))
        first = pd.Series(wave).groupby(person).transform("idxmin").to_numpy()
    return wave, previous, first


def _regrouped(built: Built, group: GroupEffects, frame: pd.DataFrame) -> GroupEffects:
    """Find each new row's group, appending new ones. If the column is absent, each row has its own."""
    panel, rows = built.spec.panel, np.flatnonzero(group.index >= 0)
    index, new = np.full(len(frame), -1), np.arange(len(frame))
    if set(group.columns) <= set(frame.columns):
        fitted = pd.MultiIndex.from_arrays([panel.variables[name].by_row[rows] for name in group.columns])
        distinct = ~fitted.duplicated()
        codes = pd.MultiIndex.from_arrays(list(encode(panel, built.ledger, frame, group.columns).values()))
        index = np.append(group.index[rows][distinct], -1)[fitted[distinct].get_indexer(codes)]
        new = frame.groupby([frame[name].array for name in group.columns], sort=False, dropna=False).ngroup()
    found, numbers = np.unique(np.asarray(new)[index < 0], return_inverse=True)
    index[index < 0] = len(group.levels) + numbers
    return replace(group, index=index, levels=(*group.levels, *found))


def _trials(built: Built, frame: pd.DataFrame) -> np.ndarray:
    formula, response = parse(built.definition.formula), built.spec.interest.response
    names = [name for name in formula.left_names if name != response or name in frame.columns]
    columns = encode(built.spec.panel, built.ledger, frame, names)
    trials = bind_trials(
        formula, lambda ref: columns.get(ref.name, np.full(len(frame), np.nan)), rows=frame.index
    )
    if trials is None or np.isnan(trials).any():
        raise MnarError("To predict counts, every row of the new data needs its number of trials.")
    return trials
