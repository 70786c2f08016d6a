"""Quantities of interest: labels, functions of the draws, `Mean` and `Contrast`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.refs import Ref
from mnarformula.results.averages import Average, average_draws
from mnarformula.results.evaluate import inputs, own_rows, reading
from mnarformula.results.expected import category_code, code_of, is_linear, is_transformed
from mnarformula.results.pattern_mixture import departure_of
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec
from mnarformula.wording import listing, squeeze, suggestion

# A numeric column with no more values than this can mark out a subgroup, such as an arm or a dose.
_FEW_VALUES = 10


@dataclass(frozen=True)
class Mean:
    """The expected response, averaged over the sample's covariates, imputed ones included.

    Parameters
    ----------
    at : dict, optional
        Covariates to set for everyone. A value of the time column picks out that wave's rows.
    scale : {"response", "link"}
        The raw response (its median if it was transformed, otherwise its mean over group effects), or
        the linear predictor. A binary or binomial response gives a probability.
    category : level, optional
        For a cumulative or categorical response, the level whose probability is wanted.

    Examples
    --------
    >>> final = Mean(at={"arm": "drug", "week": 4})
    """

    at: Mapping[str, Any] | None = None
    scale: str = "response"
    category: Any = None

    def __post_init__(self) -> None:
        _check_arguments(self, ("response", "link"))


@dataclass(frozen=True)
class Contrast:
    """The effect of setting a covariate to one value rather than another, averaged over the sample.

    Parameters
    ----------
    column : str
    level, baseline
        Two levels of a factor, or two numbers.
    at : dict, optional
        Other covariates to set for everyone. A value of the time column picks out that wave's rows.
    scale : {"link", "difference", "ratio"}
        The difference in the linear predictor, or the difference or ratio of the two `Mean` values.
    category : level, optional
        For a cumulative or categorical response, the level whose probability is compared.

    Examples
    --------
    >>> premium = Contrast("edu", "degree", "no degree", scale="ratio")
    """

    column: str
    level: Any
    baseline: Any
    at: Mapping[str, Any] | None = None
    scale: str = "link"
    category: Any = None

    def __post_init__(self) -> None:
        _check_arguments(self, ("link", "difference", "ratio"))
        if not isinstance(self.column, str):
            raise MnarError(f"A contrast's `column` must be a column's name, not {self.column!r}.")
        if self.column in (self.at or {}):
            raise MnarError(f"{self.column!r} is the column being contrasted, so it cannot also be in `at`.")


type Quantity = str | Mean | Contrast | Callable[[pd.DataFrame], Any]
type Quantities = Mapping[str, Quantity] | Sequence[Quantity] | Quantity
type _Plan = tuple[list[Average], Callable[..., np.ndarray]]


def _check_arguments(quantity: Mean | Contrast, scales: tuple[str, ...]) -> None:
    if not isinstance(quantity.scale, str) or quantity.scale not in scales:
        raise MnarError(f"`scale` must be one of {listing(scales)}, not {quantity.scale!r}.")
    if quantity.at is not None:
        if not isinstance(quantity.at, Mapping):
            raise MnarError(f"`at` must map columns to values, as in {{'week': 4}}, not {quantity.at!r}.")
        object.__setattr__(quantity, "at", dict(quantity.at))


def named(quantities: Quantities) -> dict[str, Quantity]:
    """Give each quantity a name, if it came alone or in a list."""
    if isinstance(quantities, Mapping):
        found = dict(quantities)
    else:
        found = {}
        listed: Any = quantities if isinstance(quantities, list | tuple | pd.Index) else [quantities]
        for each in listed:
            name = _name(each)
            found[f"{name} ({len(found) + 1})" if name in found else name] = each
    for name, each in found.items():
        if isinstance(each, type) or not (isinstance(each, str | Mean | Contrast) or callable(each)):
            raise MnarError(
                f"The quantity {name!r} must be a label, a function of the draws, Mean(...) or "
                f"Contrast(...), not {each!r}."
            )
    return found


def _name(quantity: Any) -> str:
    if not isinstance(quantity, Mean | Contrast):
        return getattr(quantity, "__name__", str(quantity))
    name = "mean" if quantity.category is None else f"P({quantity.category})"
    if isinstance(quantity, Contrast):
        sign = "/" if quantity.scale == "ratio" else "-"
        name = f"{quantity.column}: {quantity.level} {sign} {quantity.baseline}"
    at = ", ".join(f"{column} = {value}" for column, value in (quantity.at or {}).items())
    return f"{name} at {at}" if at else name


def find_quantity(quantities: Mapping[str, Any], name: Any) -> str:
    """Find a quantity's name, ignoring spaces."""
    for known in sorted(quantities, key=lambda known: str(known) != str(name)):
        if squeeze(known) == squeeze(name):
            return known
    raise MnarError(f"There is no quantity {name!r}. The quantities are {listing(quantities, 12)}.")


def no_effect(quantity: Any) -> float | None:
    """Give the value that means no effect; a mean, or a function of the draws, has none."""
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


def check_quantities(built: Built, quantities: Quantities) -> None:
    """Raise now, before any sampling, the errors that `quantity_draws` would."""
    departure_of(built.spec, built.pattern_mixture)
    for quantity in named(quantities).values():
        if isinstance(quantity, str):
            find_label(built.spec, quantity)
        elif isinstance(quantity, Mean | Contrast):
            _plan(built, quantity)


def quantity_draws(built: Built, posterior: Posterior, quantities: Quantities) -> dict[str, np.ndarray]:
    """Evaluate each quantity at every posterior draw, as chains by draws."""
    spec, wanted = built.spec, named(quantities)
    if not wanted:
        raise MnarError("Give at least one quantity: a label, a function of the draws, Mean or Contrast.")
    plans = {name: _plan(built, each) for name, each in wanted.items() if isinstance(each, Mean | Contrast)}
    averages = [average for parts, _ in plans.values() for average in parts]
    lines = iter(average_draws(spec, posterior, averages, departure_of(spec, built.pattern_mixture)))
    draws = {}
    for name, quantity in wanted.items():
        if isinstance(quantity, Mean | Contrast):
            parts, combine = plans[name]
            flat = combine(*(next(lines) for _ in parts))
        elif isinstance(quantity, str):
            flat = posterior.flat[:, find_label(spec, quantity)].copy()
        else:
            flat = _call(name, quantity, spec, posterior)
        if not np.isfinite(flat).all():
            raise MnarError(
                f"The quantity {name!r} is not a finite number in {int((~np.isfinite(flat)).sum()):,} of "
                f"{len(flat):,} draws. Look for a log or root of a negative value, or a division by 0."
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


def _plan(built: Built, quantity: Mean | Contrast) -> _Plan:
    """Reduce a quantity to the cheapest averages that determine it, and the rule that combines them."""
    spec, submodel = built.spec, built.spec.interest
    category, place = _category(spec, quantity)
    at, predictor = quantity.at or {}, submodel.predictors[place]
    to_raw = submodel.transform.inverse
    straight = quantity.scale == "link" or is_linear(submodel)
    if isinstance(quantity, Mean):
        average = replace(_population(built, at), predictor=predictor if straight else None)
        average = replace(average, place=place, category=category)
        return [average], to_raw if straight and quantity.scale != "link" else np.positive

    column = quantity.column
    sides = [
        _population(built, {**at, column: value}, column) for value in (quantity.level, quantity.baseline)
    ]
    sides = [replace(side, place=place, category=category) for side in sides]
    # On the same rows, the terms that do not read the column cancel.
    part = reading(predictor, column) if column in sides[0].settings else predictor
    if quantity.scale == "link":
        return [replace(side, predictor=part) for side in sides], np.subtract
    if straight and quantity.scale == "difference":
        return [replace(side, predictor=part) for side in sides], lambda a, b: to_raw(a) - to_raw(b)
    if straight:
        return [replace(side, predictor=predictor) for side in sides], lambda a, b: to_raw(a) / to_raw(b)
    if quantity.scale == "ratio" and _same_ratio_for_all(built, column, replace(sides[0], predictor=part)):
        return [replace(side, predictor=part) for side in sides], lambda a, b: np.exp(a - b)
    return sides, np.divide if quantity.scale == "ratio" else np.subtract


def _category(spec: Spec, quantity: Mean | Contrast) -> tuple[int | None, int]:
    """Give the code of the response's level that is meant, and the place of the predictor."""
    submodel, category = spec.interest, category_code(spec, quantity.category)
    if quantity.scale != "link" and submodel.family.link.name == "inverse" and submodel.predictors[0].groups:
        raise MnarError("With the inverse link the mean over group effects does not exist. Use link='log'.")
    if not submodel.family.nominal:
        return category, 0
    levels = spec.panel.variables[submodel.response].levels or ()
    if category is None or (category == 0 and quantity.scale == "link"):
        allowed = levels[quantity.scale == "link" :]
        raise MnarError(f"For a categorical response, pass `category` as one of {listing(allowed, 12)}.")
    return category, max(category - 1, 0)


def _same_ratio_for_all(built: Built, column: str, side: Average) -> bool:
    """Whether the response is the exponential of a predictor that moves equally on every row."""
    submodel = built.spec.interest
    family, transform = submodel.family, submodel.transform
    if is_transformed(submodel):
        exponential = transform.is_log and family.support == "real" and family.link.name == "identity"
    else:
        exponential = transform.is_identity and (family.link.name == "log" or family.logged)
    in_spread = any(reading(each, column).groups for each in submodel.predictors) or (
        submodel.log_sigma is not None and any(ref.name == column for ref in submodel.log_sigma.refs)
    )
    plain = built.pattern_mixture is None and column != built.ledger.time
    return exponential and plain and not in_spread and not side.refs(built.spec)


def _population(built: Built, at: Mapping[str, Any], contrasted: str | None = None) -> Average:
    """Work out which rows `at` picks, which covariates it sets, and whose drop-out then counts."""
    spec, mixture = built.spec, built.pattern_mixture
    read = {ref.name for ref in inputs(spec.interest.all_predictors)}
    arms = () if mixture is None else (mixture.shift_column, mixture.reference and mixture.reference[0])
    allowed = sorted(read | {name for name in (built.ledger.time, *arms) if name})
    rows, settings, subgroup = own_rows(spec, spec.interest), {}, {}
    for name, value in at.items():
        if name not in allowed:
            hint = suggestion(name, allowed) or f" Its covariates are {listing(allowed, 12) or 'none'}."
            raise MnarError(f"{name!r} is not a covariate of the model of interest.{hint}")
        variable, code = spec.panel.variables[name], code_of(spec, name, value)
        here = np.isclose(variable.by_row[rows], code, rtol=1e-9, atol=0)
        if mixture is not None:
            picks_wave = variable.varies_by == "wave"
        else:
            picks_wave = name == built.ledger.time and (
                name not in read or (name != contrasted and here.any())
            )
        if picks_wave:
            _require(here, spec, name, value)
            rows = rows[here]
            continue
        settings[name] = code
        if variable.levels is None and name in parse(built.definition.formula).as_factor:
            _require(variable.values == code, spec, name, value)
        if mixture is not None:
            distinct = np.unique(variable.values[~np.isnan(variable.values)])
            if variable.levels or name in arms or (len(distinct) <= _FEW_VALUES and code in distinct):
                subgroup[name] = code
    members = np.ones(len(rows), dtype=bool)
    for name, code in subgroup.items():
        members &= spec.panel.read(Ref(name), rows) == code
    if not members.any():
        raise MnarError(f"Nobody in the data has {dict(at)}, so the share of them who drop out is unknown.")
    return Average(rows, settings, subgroup)


def _require(matches: np.ndarray, spec: Spec, name: str, value: Any) -> None:
    if not matches.any():
        variable = spec.panel.variables[name]
        known = variable.levels or np.unique(variable.values[~np.isnan(variable.values)]).tolist()
        raise MnarError(
            f"The model of interest has no row where {name!r} is {value!r}. It takes {listing(known, 12)}."
        )
