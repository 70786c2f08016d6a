"""Quantities of interest under one model: their names, their checks and their draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import COLUMNS, INTERVAL, summarise
from mnarformula.errors import MnarError, warn
from mnarformula.inputs import is_finite
from mnarformula.results.analysis import analysed, check_analysis, ignored_columns
from mnarformula.results.conditional_means import require_mean
from mnarformula.results.estimands import (
    OPERATORS,
    Analysis,
    Combination,
    Contrast,
    Estimand,
    Mean,
    Median,
    Quantile,
    Quantities,
    Quantity,
    entries,
    on_raw_scale,
    parts_of,
    reflects_mixture,
    with_names,
    with_parts,
)
from mnarformula.results.estimators import Estimator, default_statistic, estimator_of
from mnarformula.results.latent_draws import random_stream
from mnarformula.results.pattern_mixture import departure_of, has_location, moves_responses
from mnarformula.results.pooling import POOLED_COLUMNS, Analysed
from mnarformula.results.population import levels_of
from mnarformula.results.standardisation import average_draws
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec
from mnarformula.wording import listing, squeeze, suggestion

__all__ = [
    "UNDER_MAR",
    "Analysis",
    "Combination",
    "Contrast",
    "Mean",
    "Median",
    "Quantile",
    "Quantities",
    "check_quantities",
    "draws_frame",
    "find_label",
    "find_quantity",
    "ignoring_mixture",
    "is_intercept",
    "moves_responses",
    "no_effect",
    "on_raw_scale",
    "quantity_draws",
    "reflects_mixture",
    "resolved",
    "warn_of_mar",
    "with_notes",
]

UNDER_MAR = "under MAR: ignores the pattern mixture"
_USE_MEDIAN = 'Use Median, or statistic="median" in a Contrast.'


def resolved(built: Built, quantities: Quantities) -> dict[str, Quantity]:
    """Name the quantities, settle each contrast's statistic, and make one quantity for each level of `by`.

    The result means the same under any other model, and resolves to itself.
    """

    def with_statistic(part: Estimand) -> Estimand:
        if isinstance(part, Contrast) and part.scale != "link" and part.statistic is None:
            return replace(part, statistic=default_statistic(built, part))
        return part

    def in_level(part: Estimand, by: tuple[str, Any]) -> Estimand:
        return replace(part, by=by) if isinstance(part.by, str) else part

    pairs: list[tuple[str | None, Quantity]] = []
    for name, given in entries(quantities):
        quantity = with_parts(given, with_statistic)
        parts = parts_of(quantity.formula if isinstance(quantity, Analysis) else quantity)
        columns = {part.by for part in parts if isinstance(part, Estimand) and isinstance(part.by, str)}
        if len(columns) > 1:
            raise MnarError(
                f"Quantities that are combined must have the same `by`, not {listing(sorted(columns))}."
            )
        if not columns:
            pairs.append((name, quantity))
        for column in columns:
            for level in levels_of(built, column):
                one = with_parts(quantity, partial(in_level, by=(column, level)))
                pairs.append((None if name is None else f"{name}, {column} = {level}", one))
    return with_names(pairs)


def find_quantity(quantities: Mapping[str, Any], name: Any) -> str:
    """Find a quantity's name, ignoring spaces."""
    for known in sorted(quantities, key=lambda known: str(known) != str(name)):
        if squeeze(known) == squeeze(name):
            return known
    raise MnarError(f"There is no quantity {name!r}. The quantities are {listing(quantities, 12)}.")


def no_effect(quantity: Any) -> float | None:
    """Give the value that means no effect; a mean, or a function of the draws, has none."""
    if isinstance(quantity, Combination):
        sides = (quantity.left, quantity.right)
        left, right = (float(side) if is_finite(side) else no_effect(side) for side in sides)
        if left is None and right is None and quantity.symbol in "-/":
            return float(quantity.symbol == "/")  # two subgroups, say, are alike
        if left is None or right is None or (quantity.symbol == "/" and not right):
            return None
        if quantity.symbol in "+-" and not (left and right) and any(map(is_finite, sides)):
            return 0.0  # an effect is set against a margin
        return OPERATORS[quantity.symbol](left, right) + 0.0
    if isinstance(quantity, Analysis):
        return None if is_intercept(quantity.term) else 0.0
    if isinstance(quantity, Contrast):
        return float(quantity.scale == "ratio")
    return 0.0 if isinstance(quantity, str) else None


def is_intercept(quantity: Any) -> bool:
    """Whether a quantity is the label of the model of interest's intercept, or of one category's."""
    return isinstance(quantity, str) and (quantity == "Intercept" or quantity.startswith("Intercept["))


def find_label(spec: Spec, label: Any) -> int:
    """Find a parameter's place by its label, ignoring spaces."""
    if label in spec.position:
        return spec.position[label]
    for known, place in spec.position.items():
        if squeeze(known) == squeeze(label):
            return place
    siblings = [each.label for each in spec.parameters if each.term == label]
    hint = f" Did you mean {listing(siblings)}?" if siblings else suggestion(label, spec.position)
    hint = hint or f" The labels are {listing(spec.position, 12)}."
    raise MnarError(f"The model has no parameter {label!r}.{hint}")


def draws_frame(spec: Spec, posterior: Posterior) -> pd.DataFrame:
    """Give the draws with one column a label, the chains laid end to end."""
    return pd.DataFrame(posterior.flat, columns=list(spec.position), copy=True)


def ignoring_mixture(built: Built, quantities: Mapping[str, Quantity]) -> list[str]:
    """List the quantities that stay as under MAR although the model's pattern mixture does not."""
    names = [name for name, quantity in quantities.items() if not reflects_mixture(quantity)]
    return names if names and moves_responses(built) else []


def with_notes(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Mark the rows of a summary that ignore a pattern mixture, if any do."""
    return table.assign(note=np.where(table.index.isin(names), UNDER_MAR, "")) if names else table


def follow_up_text(built: Built, quantity: Quantity) -> str:
    """Say whom a quantity describes, if follow-up can end early."""
    if (until := built.definition.until) is None:
        return ""
    of_coefficients = not reflects_mixture(quantity) or any(
        isinstance(part, Estimand) and part.scale == "link" and not has_location(built.spec.interest)
        for part in parts_of(quantity)
    )
    if of_coefficients:
        return f"from the coefficients, which extend beyond each person's {until!r}"
    return f"among those still followed: no wave after a person's {until!r} counts"


def with_follow_up_notes(table: pd.DataFrame, built: Built, quantities: Quantities) -> pd.DataFrame:
    """Add `follow_up_text` to the notes of a summary."""
    if built.definition.until is None:
        return table
    texts = [follow_up_text(built, quantity) for quantity in resolved(built, quantities).values()]
    notes = zip(table.get("note", [""] * len(table)), texts, strict=True)
    return table.assign(note=["; ".join(filter(None, pair)) for pair in notes])


def warn_of_mar(names: list[str]) -> None:
    """Say that some estimates ignore a pattern mixture, if any do."""
    if names:
        warn(
            f"The parameters are those under MAR, so the pattern mixture is ignored by {listing(names, 6)}. "
            "A Contrast, Mean, Median or Analysis follows it."
        )


def _estimators(
    built: Built, quantities: Mapping[str, Quantity], parameters: np.ndarray | None = None
) -> dict[int, Estimator]:
    """Find the estimator of each estimand in some resolved quantities, by its `id`, and check their labels."""
    estimators = {}
    for part in (part for quantity in quantities.values() for part in parts_of(quantity)):
        if isinstance(part, str):
            find_label(built.spec, part)
        elif isinstance(part, Estimand):
            estimators[id(part)] = estimator_of(built, part)
            _check_withheld(built.spec, estimators[id(part)])
            for submodel in estimators[id(part)].means_of:
                require_mean(submodel, _USE_MEDIAN, parameters)
    return estimators


def _check_withheld(spec: Spec, estimator: Estimator) -> None:
    """Refuse to move the model's means by responses that were observed after an event, if they have no location."""
    modelled = any(average.source != "completed" for average in estimator.averages)
    if (
        modelled
        and spec.events
        and not np.isnan(spec.events.withheld).all()
        and not has_location(spec.interest)
    ):
        raise MnarError(
            f"With the {spec.interest.family.name} family, a quantity that sets a covariate cannot take in the "
            "responses observed after an event. Use an Analysis, or Mean(where=...), which read the completed data."
        )


def check_quantities(built: Built, quantities: Quantities) -> None:
    """Raise now, before any sampling, the errors that `quantity_draws` would."""
    departure_of(built.spec, built.pattern_mixture)
    wanted = resolved(built, quantities)
    _estimators(built, wanted)
    for quantity in wanted.values():
        if isinstance(quantity, Analysis):
            check_analysis(built, quantity)


def warn_of_ignored_columns(built: Built, quantities: Mapping[str, Quantity]) -> None:
    """Warn of each analysis whose coefficient the imputations pull towards 0."""
    for name, quantity in quantities.items():
        if isinstance(quantity, Analysis) and (columns := ignored_columns(built, quantity)):
            warn(
                f"The imputations take no account of {listing(columns)}, so the analysis {name!r} is biased "
                f"towards 0. Add it to the model's formula, or pass auxiliary={columns!r}."
            )


def quantity_results(
    built: Built, posterior: Posterior, quantities: Quantities
) -> dict[str, np.ndarray | Analysed]:
    """Give each quantity's chains by draws; or, for an `Analysis`, its result on each completed data set."""
    wanted = resolved(built, quantities)
    bayesian = {name: each for name, each in wanted.items() if not isinstance(each, Analysis)}
    draws = quantity_draws(built, posterior, bayesian) if bayesian or not wanted else {}
    return {
        name: analysed(built, posterior, name, each) if isinstance(each, Analysis) else draws[name]
        for name, each in wanted.items()
    }


def summarise_results(results: Mapping[str, np.ndarray | Analysed], weights_ess: float) -> pd.DataFrame:
    """Summarise `quantity_results`, one row a quantity. An analysis adds columns, and has no ESS or R-hat."""
    draws = {name: each for name, each in results.items() if isinstance(each, np.ndarray)}
    rows = {name: each.pooled() for name, each in results.items() if isinstance(each, Analysed)}
    if draws:
        table = summarise(np.stack(list(draws.values()), axis=-1), list(draws), weights_ess)
        if not rows:
            return table
        rows |= table.to_dict("index")
    columns = [*COLUMNS, *POOLED_COLUMNS]
    values = [[rows[name].get(column, np.nan) for column in columns] for name in results]
    return pd.DataFrame(np.array(values, float), pd.Index(list(results), tupleize_cols=False), columns)


def interval_end_error(result: np.ndarray | Analysed, side: str) -> float:
    """Give the Monte Carlo error of the ``"lower"`` or ``"upper"`` end of a quantity's 95% interval."""
    if isinstance(result, Analysed):
        return result.monte_carlo_error(side)
    return float(array_stats.mcse(result, method="quantile", prob=INTERVAL[side == "upper"]))


def flat_draws(name: str, result: np.ndarray | Analysed, posterior: Posterior) -> np.ndarray:
    """Give a quantity's draws with the chains laid end to end."""
    if isinstance(result, Analysed):
        return result.draws(len(posterior.flat), random_stream(posterior.seed, f"pooled {name}"))
    return result.ravel()


def quantity_draws(
    built: Built, posterior: Posterior, quantities: Quantities, *, resample: bool = True
) -> dict[str, np.ndarray]:
    """Evaluate each quantity at every posterior draw, as chains by draws.

    Without `resample` the people are taken as given, which serves where only posterior means are wanted.
    """
    spec, wanted = built.spec, resolved(built, quantities)
    if not wanted:
        raise MnarError("Give at least one quantity: a label, a function of the draws, Mean or Contrast.")
    if pooled := [name for name, quantity in wanted.items() if isinstance(quantity, Analysis)]:
        raise MnarError(
            f"This needs posterior draws, which the Analysis {listing(pooled)} has not. Use a Contrast."
        )
    estimators = _estimators(built, wanted, posterior.flat)
    averages = [average for each in estimators.values() for average in each.averages]
    sides = iter(average_draws(spec, posterior, averages, departure_of(spec, built.pattern_mixture)))
    estimands = {
        key: each.draws([next(sides) for _ in each.averages], posterior.flat, resample)
        for key, each in estimators.items()
    }

    def evaluate(name: str, quantity: Any) -> Any:
        if isinstance(quantity, Combination):
            left, right = evaluate(name, quantity.left), evaluate(name, quantity.right)
            with np.errstate(all="ignore"):
                return OPERATORS[quantity.symbol](left, right)
        if isinstance(quantity, Estimand):
            return estimands[id(quantity)]
        if isinstance(quantity, str):
            return posterior.flat[:, find_label(spec, quantity)].copy()
        return float(quantity) if is_finite(quantity) else _call(name, quantity, spec, posterior)

    draws = {}
    for name, quantity in wanted.items():
        flat = evaluate(name, quantity)
        if not np.isfinite(flat).all():
            raise MnarError(
                f"The quantity {name!r} is not a finite number in {int((~np.isfinite(flat)).sum()):,} of "
                f"{len(flat):,} draws. Look for a log or root of a negative value, a division by 0, or a "
                "subgroup with nobody in it."
            )
        draws[name] = flat.reshape(posterior.values.shape[:2])
    return draws


def _call(name: str, function: Callable[[pd.DataFrame], Any], spec: Spec, posterior: Posterior) -> np.ndarray:
    try:
        result = function(draws_frame(spec, posterior))
    except (KeyError, AttributeError) as error:
        raise MnarError(
            f"The function for {name!r} asked for something that the draws lack: {error}. "
            f"Their columns are {listing(spec.position, 20)}."
        ) from error
    except MnarError:
        raise
    except (TypeError, ValueError, ArithmeticError, IndexError) as error:
        raise MnarError(
            f"The function for {name!r} failed: {error!r}. It is given all the draws, as one DataFrame."
        ) from error
    values = np.asarray(result)
    if values.dtype.kind not in "biuf" or values.shape not in (
        (len(posterior.flat),),
        (len(posterior.flat), 1),
    ):
        raise MnarError(f"The function for {name!r} must give one number for each row of the draws.")
    return values.astype(float).ravel()
