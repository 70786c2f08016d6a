"""What to call a quantity on an axis, and which of its values means no effect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mnarformula.display.responses import EVENTS, chance_text, is_chance, predictor_text
from mnarformula.results.expected import is_transformed
from mnarformula.results.quantities import Contrast, Mean
from mnarformula.spec.types import Spec

if TYPE_CHECKING:
    from mnarformula.model import Model

SAMPLERS = {"nuts": "NUTS", "importance": "importance sampling"}


def describe(name: str, quantity: Any, spec: Spec) -> str:
    """Follow a quantity's name with its units."""
    return f"{name}: {_units(quantity, spec)}" if isinstance(quantity, Mean | Contrast) else str(name)


def _units(quantity: Mean | Contrast, spec: Spec) -> str:
    submodel = spec.interest
    if quantity.scale == "link":
        units = predictor_text(spec, submodel)
    elif quantity.category is not None:
        units = f"P({submodel.response} = {quantity.category})"
    elif is_chance(submodel):
        units = chance_text(spec, submodel)
    else:
        units = f"{'median' if is_transformed(submodel) else 'mean'} {submodel.response}"
    if isinstance(quantity, Contrast):
        return f"ratio of {units}" if quantity.scale == "ratio" else f"difference in {units}"
    return units


def definition(quantity: Any, spec: Spec) -> str:
    """Say what a quantity is, for a reader who has not seen the code."""
    if not isinstance(quantity, Mean | Contrast):
        return f"The parameter {quantity}" if isinstance(quantity, str) else "A function of the parameters"
    parts = [f"The {_units(quantity, spec)}"]
    if isinstance(quantity, Contrast):
        parts.append(f"for {quantity.column} = {quantity.level} against {quantity.baseline}")
    if quantity.at:
        parts.append(settings_text(quantity.at, len(quantity.at)))
    return ", ".join([*parts, "averaged over the sample"])


def delta_units(model: Model) -> dict[str, str]:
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


def within_sight(null: float | None, lower: Any, upper: Any) -> float | None:
    """Keep `null` only if showing it would leave the intervals a fair part of the axis."""
    ends = np.r_[lower, upper]
    ends = ends[np.isfinite(ends)]
    if null is None or not len(ends):
        return None
    return null if ends.min() - np.ptp(ends) <= null <= ends.max() + np.ptp(ends) else None
