"""A check of fit for each sub-model, on the completed data (Gelman and others, 2005).

In each draw, a sub-model's responses, observed and imputed, are set against a replicate from the same inputs.
The observed values alone would not do: those who stay are no random sample, even under MAR.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import INTERVAL
from mnarformula.results.evaluate import Rows, own_rows
from mnarformula.results.forward import draw_rows
from mnarformula.results.impute import level_names
from mnarformula.results.latent_draws import random_stream, spaced_draws, states
from mnarformula.spec.build import Built
from mnarformula.spec.history import MARKED, follows_gap, history_term, without_history
from mnarformula.spec.types import Spec, SubModel

_BINS = 10
_MISFIT, _RUNS = "misfit along the predictor", "runs of gaps"
_DRAWS_FOR_RUNS = 40


def check_fit(spec: Spec, posterior: Posterior, count: int) -> pd.DataFrame:
    """Tabulate posterior predictive checks; see `Fit.check`."""
    rng = random_stream(posterior.seed, "check")
    pairs, copies = defaultdict(list), _copies(spec, rng)
    for state in states(spec, posterior, spaced_draws(posterior, count), "checked data"):
        for submodel in spec.interest_first:
            view = Rows(spec, state, own_rows(spec, submodel))
            if len(view.rows):
                eta = view.eta(submodel)
                both = np.stack([view.response(submodel), draw_rows(view, submodel, rng, eta=eta)])
                if copies is not None:
                    # A row's replicate is repeated with it, so the two stay comparable.
                    picked = np.repeat(np.arange(len(view.rows)), copies[spec.panel.person[view.rows]])
                    if not picked.size:
                        continue
                    view, both = replace(view, rows=view.rows[picked]), both[..., picked]
                    eta = view.eta(submodel)
                for statistic, pair in _statistics(view, submodel, eta, both):
                    pairs[submodel.name or submodel.response, statistic].append(pair)
    lines = []
    for key, parts in pairs.items():
        data, copy = np.concatenate(parts, axis=1)
        if key[1] == _MISFIT and posterior.design is not None:
            data = data / max(posterior.design.design_effect, 1.0)  # Rao and Scott's first-order correction
        p_value = np.mean((copy > data) + 0.5 * (copy == data))
        lines.append((*key, data.mean(), copy.mean(), *np.quantile(copy, INTERVAL), p_value))
    columns = ["submodel", "statistic", "data", "replicated", "lower", "upper", "p_value"]
    return pd.DataFrame(lines, columns=columns).set_index(columns[:2])


def unexplained_runs(built: Built, posterior: Posterior) -> tuple[str, ...]:
    """Describe each missingness model under which a gap follows a gap markedly less often than in the data."""
    spec, sentences = built.spec, []
    for submodel in without_history(spec):
        rows = submodel.rows[follows_gap(spec, submodel, submodel.rows)]
        lost = spec.panel.variables[submodel.response].by_row[rows] != submodel.responding
        drawn = states(spec, posterior, spaced_draws(posterior, _DRAWS_FOR_RUNS), _RUNS)
        etas = (Rows(spec, state, rows).eta(submodel) for state in drawn)
        expected = (
            1 - np.vstack([np.exp(submodel.family.logp(submodel.responding, eta, {})) for eta in etas]).mean()
        )
        if lost.mean() - expected > max(MARKED, 3 * np.sqrt(expected * (1 - expected) / rows.size)):
            term = history_term(spec, submodel, built.definition.data.columns)
            remedy = (
                "Nobody returns, so use a `dropout` formula." if lost.all() else f"Add {term} to the formula."
            )
            sentences.append(
                f"Gaps in {submodel.subject} come in runs: {lost.mean():.0%} of the waves after a gap are "
                f"missed too, where {submodel.formula!r} expects {expected:.0%}. A delta can mistake that for "
                f"dependence on the unseen value, even in its sign. {remedy}"
            )
    return tuple(sentences)


def _copies(spec: Spec, rng: np.random.Generator) -> np.ndarray | None:
    """Round survey weights to whole numbers of copies of each person, without bias."""
    if spec.survey is None:
        return None
    return np.diff(np.floor(np.cumsum(np.append(rng.random(), spec.survey.weights)))).astype(int)


def _statistics(
    view: Rows, submodel: SubModel, eta: list[np.ndarray], raw: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Measure the data and their replicate, which lie along the first axis of `raw`, in each draw."""
    family, aux = submodel.family, view.aux(submodel)
    names = level_names(view.spec, submodel)
    if names is not None:
        yield from _level_statistics(view, submodel, names, family.probabilities(eta, aux), raw)
        return
    location, scale = family.location_and_scale(eta, aux)
    residual = (submodel.to_line(raw) - location) / np.maximum(scale, np.finfo(float).tiny)
    yield "mean residual", residual.mean(axis=-1)
    yield "residual SD", residual.std(axis=-1)
    if family.support == "count":
        yield "share of zeros", (raw == 0).mean(axis=-1)
    # Quantiles exist even where moments do not.
    low, lower, middle, upper, high = np.quantile(residual, [0.025, 0.25, 0.5, 0.75, 0.975], axis=-1)
    yield "residual skewness", _ratio(high + low - 2 * middle, high - low)
    yield "residual tail weight", _ratio(high - low, upper - lower)
    yield "largest residual", np.abs(residual).max(axis=-1)
    yield _MISFIT, _misfit(location, residual[..., None], np.ones((*view.shape, 1)))


def _level_statistics(
    view: Rows, submodel: SubModel, names: dict[float, object], chances: np.ndarray, raw: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    panel, events = view.spec.panel, raw[..., None] == np.array(list(names))
    for place, name in list(enumerate(names.values()))[len(names) == 2 :]:
        yield (
            f"share {name if submodel.event in (None, 'reason') else submodel.event}",
            events[..., place].mean(-1),
        )
    wave = panel.wave[view.rows]
    if submodel.role == "missingness" and len(names) == 2 and np.ptp(wave):
        for place in np.unique(wave):
            yield (
                f"share {submodel.event} at {panel.waves[place]}",
                events[:, :, wave == place, 1].mean(axis=-1),
            )
    if submodel.role == "missingness" and (after_gap := follows_gap(view.spec, submodel, view.rows)).any():
        yield _RUNS, (raw[..., after_gap] != submodel.responding).mean(axis=-1)
    free = ~view.absorbed(submodel)[..., None]
    excess, variance = (events - chances) * free, chances * (1 - chances) * free
    yield _MISFIT, _misfit(chances[..., 0], excess, variance)


def _misfit(order_by: np.ndarray, excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Give a chi-square over tenths of the rows by their fitted values, with ties kept together."""
    edges = np.quantile(order_by, np.arange(1, _BINS) / _BINS, axis=-1, keepdims=True)
    tenth = (order_by > edges).sum(axis=0)
    statistic = np.zeros(excess.shape[:2])
    for place in range(_BINS):
        inside = (tenth == place)[:, None] * 1.0
        statistic += _ratio(np.square(inside @ excess), inside @ variance).mean(axis=(-2, -1))
    return statistic


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
