"""A default range of deltas: out to where non-responders differ from responders by about one SD."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.results.evaluate import Rows
from mnarformula.results.latent_draws import spaced_draws, states
from mnarformula.sensitivity.cells import cell_table
from mnarformula.sensitivity.implied import MOST_ROWS, delta_models, non_responders, unselected_states
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec, SubModel

DRAWS = 200
# About how far these links move, near a probability of a half, for each unit of log odds.
PER_LOG_ODDS = {"probit": 0.6, "cloglog": 0.7}
ROUND_NUMBERS = np.array([1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10])
# By the number of deltas: how many values each gets, so that the grid stays below 250 cells.
VALUES = {1: 9, 2: 9, 3: 5, 4: 3, 5: 3}


def largest_deltas(built: Built, at_random: Posterior) -> dict[str, float]:
    """Find each delta's largest default value from the fit with all deltas at 0.

    A log-odds ratio of d for each unit of a normal variable with SD s puts responders and non-responders
    d * s SDs apart. So a delta's reach is 1 / s, where s is its term's SD among comparable people.
    """
    spec = built.spec
    if built.pattern_mixture is not None:
        return dict.fromkeys(built.deltas, _rounded(_shift_reach(spec, at_random)))
    found: dict[str, float] = {}
    for submodel in delta_models(spec):
        found |= _delta_reach(spec, at_random, submodel)
    return {label: _rounded(found[label]) for label in built.deltas}


def cells_within(reaches: dict[str, float]) -> pd.DataFrame:
    """Cross the deltas' ranges; or, if there are too many deltas for that, vary one at a time."""
    labels = list(reaches)
    if len(labels) in VALUES:
        steps = np.linspace(-1, 1, VALUES[len(labels)])
        return cell_table(
            labels, {label: [_tidy(size * step) for step in steps] for label, size in reaches.items()}
        )
    axes = np.vstack([step * np.diag(list(reaches.values())) for step in (0, -1, -0.5, 0.5, 1)])
    return cell_table(labels, pd.DataFrame(axes, columns=labels))


def _tidy(value: float) -> float:
    return float(f"{value:.6g}")


def _rounded(size: float) -> float:
    power = 10 ** np.floor(np.log10(size))
    return _tidy(power * ROUND_NUMBERS[np.argmin(np.abs(np.log(ROUND_NUMBERS * power / size)))])


def _variance(values: np.ndarray) -> np.ndarray:
    """Give each row's variance over draws, trimmed because the exponential of a t variable has none."""
    return np.clip(values, *np.quantile(values, [0.01, 0.99], axis=0)).var(axis=0)


def _delta_reach(spec: Spec, posterior: Posterior, submodel: SubModel) -> dict[str, float]:
    # Responders' values are known, so it is the non-responders' that vary from draw to draw.
    rows = np.sort(non_responders(spec, submodel, posterior.seed)[:MOST_ROWS])
    views = [
        Rows(spec, state, rows)
        for state in unselected_states(spec, posterior, submodel, rows)(spaced_draws(posterior, DRAWS))
    ]
    per_log_odds = PER_LOG_ODDS.get(submodel.family.link.name, 1.0)
    found = {}
    for predictor in submodel.predictors:
        parameters = iter(spec.parameters[j] for j in predictor.coefficients)
        for term in predictor.terms:
            own = [next(parameters) for _ in term.labels]
            if not any(parameter.label in spec.deltas for parameter in own):
                continue
            columns = [
                [np.broadcast_to(each, view.shape) for each in term.columns(view.read)] for view in views
            ]
            variance = sum(_variance(np.concatenate(parts)) for parts in zip(*columns, strict=True))
            varying = np.asarray(variance)[np.asarray(variance) > 0]
            for parameter in own:
                found[parameter.label] = per_log_odds * (
                    varying.mean() ** -0.5 if varying.size else parameter.unit
                )
    return found


def _shift_reach(spec: Spec, posterior: Posterior) -> float:
    """Take the SD of a missing response on the predictor's scale, or 1 on a log or logit scale."""
    submodel = spec.interest
    if submodel.family.link.name != "identity":
        return 1.0 if submodel.family.link.name != "inverse" else spec.parameters[0].unit
    missing = submodel.rows[np.isnan(spec.responses(submodel))]
    rows = missing[:: 1 + len(missing) // MOST_ROWS]
    parts = states(
        spec, posterior, spaced_draws(posterior, DRAWS), "reach", np.unique(spec.panel.person[rows])
    )
    raw = np.concatenate([Rows(spec, state, rows).response(submodel) for state in parts])
    values = submodel.to_line(raw) if submodel.family.logged else submodel.transform.forward(raw)
    return float(np.sqrt(_variance(values).mean()))
