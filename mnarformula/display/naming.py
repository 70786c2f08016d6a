"""What to call a quantity on an axis, and which of its values means no effect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mnarformula.display.responses import EVENTS, chance_text, is_chance, predictor_text
from mnarformula.results.estimands import (
    Analysis,
    Combination,
    Contrast,
    Estimand,
    Quantile,
    default_name,
    pooled_name,
    statistic_name,
    subgroup_text,
)
from mnarformula.results.protocols import ModelLike
from mnarformula.spec.types import Spec

SAMPLERS = {
    "nuts": "NUTS",
    "importance": "importance sampling",
    "laplace": "a normal approximation",
    "pymc": "PyMC's samplers",
    "nutpie": "nutpie's NUTS",
    "numpyro": "NumPyro's NUTS",
    "blackjax": "BlackJAX's NUTS",
}


def describe(name: str, quantity: Any, spec: Spec) -> str:
    """Follow the name of a resolved quantity with its units."""
    if isinstance(quantity, Analysis):
        if isinstance(quantity.formula, Contrast):
            return describe(name, quantity.formula, spec)
        return name if name.endswith(pooled_name("")) else pooled_name(name)
    return f"{name}: {_units(quantity, spec)}" if isinstance(quantity, Estimand) else str(name)


def _units(quantity: Estimand, spec: Spec) -> str:
    submodel, statistic = spec.interest, statistic_name(quantity)
    measured = quantity.of or submodel.response
    if quantity.scale == "link":
        units = predictor_text(spec, submodel)
        units = units if statistic == "mean" else f"{statistic} of the linear predictor for {units}"
    elif quantity.category is not None:
        units = f"P({measured} = {quantity.category})"
    elif measured == submodel.response and is_chance(submodel) and statistic == "mean":
        units = chance_text(spec, submodel)
    else:
        units = f"{statistic} of {measured}" if isinstance(quantity, Quantile) else f"{statistic} {measured}"
    if isinstance(quantity, Contrast):
        return f"ratio of {units}" if quantity.scale == "ratio" else f"difference in {units}"
    return units


def definition(quantity: Any, spec: Spec) -> str:
    """Say what a resolved quantity is, for a reader who has not seen the code."""
    if isinstance(quantity, Combination):
        return default_name(quantity)
    if isinstance(quantity, Analysis):
        return f"{_analysis(quantity, spec)} in each completed data set, pooled by Rubin's rules"
    if not isinstance(quantity, Estimand):
        return f"The parameter {quantity}" if isinstance(quantity, str) else "A function of the parameters"
    parts = [f"The {_units(quantity, spec)}"]
    if isinstance(quantity, Contrast):
        parts.append(f"for {quantity.column} = {quantity.level} against {quantity.baseline}")
    parts.append(subgroup_text(quantity) or "in the population")
    if quantity.at:
        parts.append(f"with everyone {settings_text(quantity.at, len(quantity.at))}")
    return ", ".join(parts)


def _analysis(analysis: Analysis, spec: Spec) -> str:
    if isinstance(analysis.formula, Contrast):
        return f"{definition(analysis.formula, spec)}, by regression on the terms of the model of interest"
    if not isinstance(analysis.formula, str):
        return "The estimate that a function gives"
    kind = {"gaussian": "linear", "bernoulli": "logistic", "poisson": "Poisson"}[analysis.family]
    rows = f", on the rows with {analysis.where}," if analysis.where else ""
    return f"The coefficient {analysis.term} of the {kind} regression {analysis.formula}{rows}"


def delta_units(model: ModelLike) -> dict[str, str]:
    """Say what each delta measures, and so which way its sign points."""
    spec = model.spec
    if model.pattern_mixture is not None:
        return dict.fromkeys(model.deltas, f"added to {predictor_text(spec, spec.interest)} where missing")
    scales = {"logit": "log odds", "softmax": "log odds"}
    return {
        label: f"{scales.get(link, link)} of {EVENTS[str(submodel.event)]}, per unit"
        for submodel in spec.missingness
        for link in [submodel.family.link.name]
        for number in submodel.parameters
        if (label := spec.parameters[number].label) in spec.deltas
    }


def settings_text(values: Mapping[str, Any], most: int = 8) -> str:
    """Say where some variables are held."""
    settings = [f"{name} = {value}" for name, value in values.items()]
    return "at " + ", ".join(settings[:most] + [f"and {len(settings) - most} more"] * (len(settings) > most))


def fixed_values(spec: Spec) -> list[str]:
    """List the parameters that are held at one value, which no summary shows."""
    return [f"{each.label} = {each.prior:g}" for each in spec.parameters if each.fixed]


def null_if_near(null: float | None, lower: Any, upper: Any) -> float | None:
    """Keep `null` only if showing it would leave the intervals a fair part of the axis."""
    ends = np.r_[lower, upper]
    ends = ends[np.isfinite(ends)]
    if null is None or not len(ends):
        return None
    return null if ends.min() - np.ptp(ends) <= null <= ends.max() + np.ptp(ends) else None
