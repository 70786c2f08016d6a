"""What the model imputes: a summary of each missing cell, and how the imputed compare with the observed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.panel import Panel
from mnarformula.data.restore import cell_labels, completed_frames
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import COLUMNS, INTERVAL, summarise
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from mnarformula.inputs import name_list
from mnarformula.results.conditional_means import has_no_mean
from mnarformula.results.evaluate import own_rows
from mnarformula.results.latent_draws import people_with_gaps, thinned, with_slices
from mnarformula.results.pattern_mixture import completed_states
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing

_NORMAL_IQR = 1.349
_COMPARED_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Gaps:
    """One variable's imputed slots, and their draws as chains by draws by slots."""

    name: str
    submodel: SubModel
    slots: np.ndarray
    draws: np.ndarray

    def sides(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        """Give the first row of each of the user's own slots: those observed, and those imputed."""
        variable, own = panel.variables[self.name], np.flatnonzero(~panel.external)
        slots, first = np.unique(variable.slot[own], return_index=True)
        imputed = np.isin(slots, self.slots)
        return own[first][~imputed & ~np.isnan(variable.values[slots])], own[first][imputed]


def completed_data(built: Built, posterior: Posterior, draws: np.ndarray) -> Iterator[pd.DataFrame]:
    """Yield a completed copy of the data for each of `draws`."""
    for state in completed_states(built, posterior, draws, "complete", people_with_gaps(built.spec)):
        values = (
            {name: drawn[number] for name, drawn in state.values.items()}
            for number in range(len(state.parameters))
        )
        yield from completed_frames(built.definition.data, built.spec.panel, built.ledger, values)


def level_names(spec: Spec, submodel: SubModel) -> dict[float, Any] | None:
    """Name each raw value of a response that has levels; None for any other."""
    variable = spec.panel.variables[submodel.response]
    if variable.levels is not None:
        return {float(code): level for code, level in enumerate(variable.levels)}
    if not submodel.family.binary:
        return None
    return {float(raw): f"{raw:g}" for raw in submodel.to_raw(np.array([0.0, 1.0]))}


def draw_gaps(
    built: Built, posterior: Posterior, columns: str | Sequence[str] | None = None, most: int | None = None
) -> list[Gaps]:
    """Draw the missing cells of some columns (or all), the response first, with no more than `most` draws."""
    spec, owners = built.spec, {}
    slots: dict[str, np.ndarray] = {}
    for submodel in (
        spec.interest,
        *(each for each in spec.submodels if each.role in ("covariate", "auxiliary")),
    ):
        name, variable = submodel.response, spec.panel.variables[submodel.response]
        covered = variable.slot[own_rows(spec, submodel)]
        # Gaps that an absorbing level settles hold a value already, but the user never saw one.
        before = slots.get(name, built.settled.get(name, covered[:0]))
        slots[name] = np.union1d(before, covered[np.isnan(variable.values[covered])])
        owners[name] = submodel
    if spec.events is not None:
        name = spec.interest.response
        slots[name] = np.setdiff1d(
            slots[name], spec.panel.variables[name].slot[~np.isnan(spec.events.withheld)]
        )
    names = name_list(columns, "columns", slots)
    if unknown := [name for name in names if not isinstance(name, str) or name not in slots]:
        raise MnarError(f"The model does not impute {listing(unknown)}. It imputes {listing(slots, 12)}.")
    own = ~spec.panel.external
    slots = {
        name: np.intersect1d(found, spec.panel.variables[name].slot[own]) for name, found in slots.items()
    }
    draws = thinned(posterior, sum(map(len, slots.values())))
    if most is not None and draws.size > most:
        draws = thinned(posterior, 0, most)
    kept = {name: np.empty((draws.size, len(slots[name]))) for name in names if len(slots[name])}
    run = completed_states(built, posterior, draws.ravel(), "imputations", people_with_gaps(spec))
    for part, state in with_slices(run if kept else ()):
        for name, held in kept.items():
            held[part] = state.values.get(name, spec.panel.variables[name].values)[..., slots[name]]
    return [
        Gaps(name, owners[name], slots[name], held.reshape(*draws.shape, -1)) for name, held in kept.items()
    ]


def summarise_medians(draws: np.ndarray, names: pd.Index, weights_ess: float) -> pd.DataFrame:
    """Summarise draws that have no mean: the median takes its place, and a scaled quartile range the SD's."""
    table = summarise(draws, names, weights_ess)
    low, table["mean"], high = np.quantile(draws, [0.25, 0.5, 0.75], axis=(0, 1))
    table["sd"] = (high - low) / _NORMAL_IQR
    table["mcse_mean"] = table["sd"] * np.sqrt(np.pi / 2 / table["ess_bulk"])
    return table


def imputation_table(
    built: Built, posterior: Posterior, columns: str | Sequence[str] | None, by_level: bool
) -> pd.DataFrame:
    """Summarise each missing cell; see `Fit.imputations`."""
    tables = [
        table
        for gaps in draw_gaps(built, posterior, columns)
        for table in _summaries(built, gaps, posterior.weights_ess, by_level)
    ]
    if tables:
        return pd.concat(tables)
    index = _index(built, built.spec.interest.response, np.zeros(0, dtype=int))
    return pd.DataFrame(index=index, columns=[*COLUMNS, "statistic"], dtype=float)


def _index(built: Built, name: str, slots: np.ndarray) -> pd.MultiIndex:
    labels = cell_labels(built.definition.data, built.spec.panel, built.ledger, name, slots)
    arrays = [np.full(len(slots), name, dtype=object), *(column for _, column in labels.items())]
    return pd.MultiIndex.from_arrays(arrays, names=["variable", *labels.columns])


def _summaries(built: Built, gaps: Gaps, weights_ess: float, by_level: bool) -> Iterator[pd.DataFrame]:
    index, names = _index(built, gaps.name, gaps.slots), level_names(built.spec, gaps.submodel)
    if names is None and has_no_mean(gaps.submodel):
        yield summarise_medians(gaps.draws, index, weights_ess).assign(statistic="median")
    elif names is None:
        yield summarise(gaps.draws, index, weights_ess).assign(statistic="mean")
    else:
        codes, labels = np.array(list(names)), np.array([f"P({level})" for level in names.values()])
        if by_level:
            choices: Any = range(len(codes))
        elif len(codes) == 2:
            choices = [1]
        else:
            choices = [np.argmax([(gaps.draws == code).sum(axis=(0, 1)) for code in codes], axis=0)]
        for choice in choices:
            yield summarise(gaps.draws == codes[choice], index, weights_ess).assign(statistic=labels[choice])


def imputed_against_observed(built: Built, posterior: Posterior) -> pd.DataFrame:
    """Compare each incomplete variable's imputed and observed values; see `Fit.compare_imputed`."""
    spec, lines = built.spec, []
    panel = spec.panel
    for gaps in draw_gaps(built, posterior, most=_COMPARED_DRAWS):
        variable = panel.variables[gaps.name]
        draws = gaps.draws.reshape(-1, len(gaps.slots))
        seen, imputed = gaps.sides(panel)
        by_wave = built.ledger.time is not None and variable.varies_by == "row"
        wave = panel.wave * by_wave
        for place in np.unique(wave[imputed]):
            label = "all" if not by_wave else panel.waves[place] if place >= 0 else "unscheduled"
            sides = (rows[wave[rows] == place] for rows in (seen, imputed))
            for line in _comparisons(spec, gaps, draws, *sides):
                lines.append((gaps.name, label, *line))
    columns = [
        "variable",
        "wave",
        "statistic",
        "n_observed",
        "observed",
        "n_imputed",
        "imputed",
        "lower",
        "upper",
    ]
    return pd.DataFrame(lines, columns=columns).set_index(columns[:3])


def _comparisons(
    spec: Spec, gaps: Gaps, draws: np.ndarray, seen: np.ndarray, imputed: np.ndarray
) -> Iterator[tuple]:
    """Compare the values on two sets of rows, at one wave."""
    panel, submodel = spec.panel, gaps.submodel

    def drawn(ref: Ref) -> np.ndarray:
        values = np.tile(panel.read(ref, imputed), (len(draws), 1))
        slots = panel.slots_of(ref, imputed)
        unseen = np.isin(slots, gaps.slots) & (panel.rows_of(ref, imputed) >= 0)
        values[:, unseen] = draws[:, np.searchsorted(gaps.slots, slots[unseen])]
        return values

    def line(statistic: str, count: int, observed: float, number: float, values: np.ndarray) -> tuple:
        return statistic, count, observed, round(number), values.mean(), *np.quantile(values, INTERVAL)

    old, new = panel.read(Ref(gaps.name), seen), drawn(Ref(gaps.name))
    names = level_names(spec, submodel)
    if names is None:
        for statistic in ("median",) if has_no_mean(submodel) else ("mean", "median"):
            measure = getattr(np, statistic)
            yield line(
                statistic, len(old), measure(old) if len(old) else np.nan, len(imputed), measure(new, axis=1)
            )
        return
    for code in list(names)[len(names) == 2 :]:
        observed = (old == code).mean() if len(old) else np.nan
        yield line(f"share {names[code]}", len(old), observed, len(imputed), (new == code).mean(axis=1))
    if submodel.absorbing is not None:
        level, earlier = submodel.absorbing, panel.preceding(gaps.name)
        before, drawn_before = panel.read(earlier, seen), drawn(earlier)
        old = old[(before != level) & ~np.isnan(before)]
        eligible = (drawn_before != level) & ~np.isnan(drawn_before)
        if (counts := eligible.sum(axis=1)).any():
            shares = (eligible & (new == level)).sum(axis=1)[counts > 0] / counts[counts > 0]
            observed = (old == level).mean() if len(old) else np.nan
            yield line(f"share reaching {names[level]}", len(old), observed, counts.mean(), shares)
