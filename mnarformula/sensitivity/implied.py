"""Delta in plain words: how far non-responders are implied to differ from comparable responders.

A non-responder's unseen value is drawn as their observed data alone would predict it. Weighting those draws
by the chance of responding, or of not responding, gives the two distributions that are compared.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mnarformula.engine.conditional.draws import draw_unknowns
from mnarformula.engine.likelihood.unknowns import State, Unknowns
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.results.evaluate import Rows, inputs, own_rows
from mnarformula.results.forward import finish
from mnarformula.results.latent_draws import chunks, random_stream, spaced_draws, states
from mnarformula.results.pattern_mixture import Departure, departure_of
from mnarformula.sensitivity.arms import groups_by_delta, groups_by_shift
from mnarformula.spec.build import Built
from mnarformula.spec.pattern_mixture import missing_rows
from mnarformula.spec.types import Spec, SubModel

MEASURES = ["difference", "ratio", "standardised"]
# Beyond this many non-responders, a random sample of them stands for the rest.
MOST_ROWS = 1000
FEWEST_ROWS = 100  # for each group, however many there are
POOLED_DRAWS = 400
BATCHES = 40

# The values of non-responders and their weights, then those of comparable responders; all draws by rows.
type Sample = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def delta_models(spec: Spec) -> list[SubModel]:
    """Find the missingness models that hold a delta."""
    deltas = set(spec.delta_places)
    return [
        submodel
        for submodel in spec.submodels
        if any(deltas.intersection(predictor.coefficients) for predictor in submodel.predictors)
    ]


def subject_models(spec: Spec, subject: str | None) -> list[SubModel]:
    """Find the sub-models whose response is the variable `subject`."""
    return [submodel for submodel in spec.submodels if submodel.response == subject]


def non_responders(spec: Spec, submodel: SubModel, seed: int) -> np.ndarray:
    """Find the rows at which a missingness model's event happened, in random order."""
    indicator = spec.responses(submodel)
    rows = submodel.rows[indicator != submodel.responding]
    return random_stream(seed, "non-responders").permutation(rows)


def unselected_states(
    spec: Spec, posterior: Posterior, submodel: SubModel, rows: np.ndarray
) -> Callable[[np.ndarray], Iterator[State]]:
    """Make a function that draws the people on `rows` as if their being missing said nothing about them."""
    values = posterior.values.copy()
    values[..., spec.delta_places] = 0
    name, people = str(submodel.subject), np.unique(spec.panel.person[rows])
    unselected = replace(posterior, values=values)
    # Values that were sampled have seen the deltas, so they are drawn afresh: forwards, or if auxiliary
    # variables say something about them, given those.
    informed = any(ref.name == name for each in spec.auxiliaries for ref in inputs(each.all_predictors))
    if informed:
        cells = Unknowns(spec).cells
        own = np.concatenate([cells[each].ids for each in subject_models(spec, name)])
        kept = ~np.isin(posterior.node_ids, own)
        unselected = replace(unselected, node_ids=posterior.node_ids[kept], nodes=posterior.nodes[..., kept])
    ignoring = spec.fixing(dict.fromkeys(spec.deltas, 0.0)), unselected
    rng = random_stream(posterior.seed, "unselected")

    def draw(draws: np.ndarray) -> Iterator[State]:
        for part in chunks(len(draws), len(spec.panel.person)):
            state = draw_unknowns(*ignoring, draws[part], rng, people)
            if not informed:
                blank = np.tile(spec.panel.variables[name].values, (len(state.parameters), 1))
                state = replace(state, values={**state.values, name: blank})
            yield replace(finish(spec, state, rng, people), parameters=posterior.flat[draws[part]])

    return draw


def implied_differences(built: Built, posterior: Posterior, interval: bool = False) -> pd.DataFrame:
    """Compare non-responders with comparable responders, by missingness model and group; see `Fit.implied`."""
    spec = built.spec
    batches = [spaced_draws(posterior, POOLED_DRAWS)]
    if interval:
        replicates = int(np.clip(4e6 / len(spec.panel.person), 50, 200))
        batches = [np.full(replicates, draw) for draw in spaced_draws(posterior, BATCHES)]
    table = [] if built.pattern_mixture is None else _of_shifts(built, posterior, batches, interval)
    for submodel in delta_models(spec):
        table += _of_selection(spec, posterior, submodel, batches, interval)
    if not table:
        raise MnarError(
            "This model has no deltas, so it takes non-responders to be just like comparable responders."
        )
    return pd.DataFrame(table).set_index("submodel")


def _of_selection(
    spec: Spec, posterior: Posterior, submodel: SubModel, batches: list[np.ndarray], interval: bool
) -> list[dict[str, Any]]:
    owner = subject_models(spec, submodel.subject)[-1]
    groups = groups_by_delta(spec, submodel, non_responders(spec, submodel, posterior.seed))
    own = np.intersect1d(spec.delta_places, [each.coefficients for each in submodel.predictors])
    most = max(MOST_ROWS // len(groups), FEWEST_ROWS)
    sampled = np.sort(np.concatenate([rows[:most] for rows in groups.values()]))
    draw = unselected_states(spec, posterior, submodel, sampled)
    moved = posterior.flat[:, own].any()
    runs = (_weighted(spec, submodel, sampled, draw(each)) for each in batches if moved)
    return [
        {"submodel": submodel.name} | row for row in _by_group(spec, owner, groups, sampled, runs, interval)
    ]


def _of_shifts(
    built: Built, posterior: Posterior, batches: list[np.ndarray], interval: bool
) -> list[dict[str, Any]]:
    spec, mixture = built.spec, built.pattern_mixture
    assert mixture is not None
    rows, departure = own_rows(spec, spec.interest), departure_of(spec, mixture)
    assert spec.events is not None
    changed = rows[:0] if departure is None else departure.rows[departure.changed]
    concerned = missing_rows(spec)[rows] & (spec.events.after[rows] | np.isin(rows, changed))
    groups = groups_by_shift(spec, mixture, rows[concerned])
    sampled = np.sort(
        np.concatenate([rows[:0], *(each for each in groups.values() if np.isin(each, changed).any())])
    )
    runs = (
        _shifted(departure, posterior, each, sampled)
        for each in batches
        if departure is not None and sampled.size
    )
    return [
        {"submodel": "shift"} | row for row in _by_group(spec, spec.interest, groups, sampled, runs, interval)
    ]


def _by_group(
    spec: Spec,
    owner: SubModel,
    groups: Mapping[str, np.ndarray],
    sampled: np.ndarray,
    runs: Iterable[Iterable[Sample]],
    interval: bool,
) -> list[dict[str, Any]]:
    """Give a row for each group of non-responders, from runs of draws on the `sampled` rows."""
    masks = {name: np.isin(sampled, rows) for name, rows in groups.items()}
    found: dict[str, list[_Comparison]] = {name: [] for name in groups}
    for run in runs:
        whole = [np.concatenate(parts) for parts in zip(*run, strict=True)]
        for name, mask in masks.items():
            if (weights := spec.weights(sampled[mask])).any():
                found[name].append(_compare(spec, owner, weights, *(each[:, mask] for each in whole)))
    return [_row(spec, owner, name, len(rows), found[name], interval) for name, rows in groups.items()]


def _weighted(spec: Spec, submodel: SubModel, rows: np.ndarray, drawn: Iterable[State]) -> Iterator[Sample]:
    owner = subject_models(spec, submodel.subject)[-1]
    code, indicator = submodel.responding, spec.panel.variables[submodel.response].by_row[rows]
    for state in drawn:
        view = Rows(spec, state, rows)
        eta, line = view.eta(submodel), owner.to_line(view.response(owner))
        absent, responding = (np.exp(submodel.family.logp(event, eta, {})) for event in (indicator, code))
        yield line, absent, line, responding


def _shifted(
    departure: Departure, posterior: Posterior, draws: np.ndarray, rows: np.ndarray
) -> Iterator[Sample]:
    spec, at_random, purpose = departure.spec, departure.at_random, f"shifted {draws[0]}"
    # The same random numbers on both sides leave only the departure.
    streams = [random_stream(posterior.seed, f"{purpose} after drop-out") for _ in range(2)]
    for state in states(
        spec, posterior, draws, purpose, np.union1d(departure.people, spec.panel.person[rows])
    ):
        moved, unmoved = (
            spec.interest.to_line(Rows(spec, each.apply(state, rng), rows).response(spec.interest))
            for each, rng in zip((departure, at_random), streams, strict=True)
        )
        yield moved, np.ones_like(moved), unmoved, np.ones_like(moved)


@dataclass(frozen=True)
class _Comparison:
    """Each measure, for the variable itself or for each of its unordered levels."""

    difference: np.ndarray
    ratio: np.ndarray
    standardised: np.ndarray


def _compare(spec: Spec, owner: SubModel, weights: np.ndarray, *sample: np.ndarray) -> _Comparison:
    absent, absent_weight, present, present_weight = sample
    if owner.family.nominal:
        codes = np.arange(len(spec.panel.variables[owner.response].levels or ()))[:, None, None]
        absent, present = (absent == codes) * 1.0, (present == codes) * 1.0
    else:
        absent, present = absent[None], present[None]
    theirs, others = (
        np.average(values, axis=1, weights=np.broadcast_to(weight + 1e-300, values.shape))
        for values, weight in ((absent, absent_weight), (present, present_weight))
    )
    if absent_weight.min() < 1:
        # Both means come from the same draws, which hides one draw's worth of their difference.
        theirs = others + (theirs - others) * len(absent_weight) / (len(absent_weight) - 1)
    shares = weights / weights.sum()
    gap, sd = (theirs - others) @ shares, np.sqrt(present.var(axis=1, ddof=1) @ shares)
    raw = owner.to_raw(theirs) - owner.to_raw(others)
    ratio = np.exp(gap) if _on_log_scale(owner) else np.full(len(gap), np.nan)
    direction = 1 if owner.transform.increasing else -1
    return _Comparison(raw @ shares, ratio, direction * gap / np.where(sd > 0, sd, np.inf))


def _on_log_scale(owner: SubModel) -> bool:
    steps = [each for each in (owner.transform, owner.family.line) if not each.is_identity]
    return len(steps) == 1 and steps[0].is_log


def _row(
    spec: Spec, owner: SubModel, group: str, count: int, found: list[_Comparison], interval: bool
) -> dict[str, Any]:
    none = _Comparison(np.zeros(1), np.full(1, 1.0 if _on_log_scale(owner) else np.nan), np.zeros(1))
    draws = {name: np.array([getattr(each, name) for each in found or [none, none]]) for name in MEASURES}
    level = int(np.argmax(np.abs(draws["difference"].mean(axis=0))))
    row: dict[str, Any] = {"group": group, "variable": owner.response, "missing": count}
    row |= {name: float(values[:, level].mean()) for name, values in draws.items()}
    if interval:
        margin = ndtri(0.975) * draws["difference"][:, level].std(ddof=1)
        row |= {"lower": row["difference"] - margin, "upper": row["difference"] + margin}
    same = f"non-responders are taken to have the same {owner.response} as comparable responders."
    words = _words(spec, owner, row, level) if np.abs(draws["standardised"]).max() > 1e-9 else same
    return row | {"words": f"Where {group}, {words}" if group else words[0].upper() + words[1:]}


def _words(spec: Spec, owner: SubModel, row: dict[str, Any], level: int) -> str:
    name, size = owner.response, abs(row["difference"])
    levels = spec.panel.variables[name].levels or (0, 1)
    if owner.family.binary or owner.family.nominal:
        which = levels[level] if owner.family.nominal else levels[-1]
        return (
            f"non-responders are implied to be {100 * size:.1f} percentage points "
            f"{'more' if row['difference'] > 0 else 'less'} likely than comparable responders "
            f"to have {name} = {which}."
        )
    # A third digit would be Monte Carlo noise.
    amount = f"{float(f'{size:.2g}'):,g}" + " levels" * owner.family.ordinal
    details = f"{abs(row['standardised']):.2f} SD"
    rising = row["difference"] > 0
    if _on_log_scale(owner):
        amount, rising = f"{100 * abs(row['ratio'] - 1):.1f}%", row["ratio"] > 1
    return (
        f"non-responders' {name} is implied to be {amount} {'higher' if rising else 'lower'} than that of "
        f"comparable responders ({details})."
    )
