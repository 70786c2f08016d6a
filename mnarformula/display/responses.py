"""What kind of response a sub-model has, and what every display calls it."""

from typing import Literal

from mnarformula.results.impute import level_names
from mnarformula.spec.assumptions import family_text
from mnarformula.spec.types import Spec, SubModel

type Kind = Literal["number", "successes", "binary", "ordinal", "nominal"]

# What a 1 means in each kind of missingness model.
EVENTS = {
    "observed": "responding",
    "missing": "being missing",
    "dropout": "dropping out",
    "present": "answering the wave",
    "reason": "that reason",
}


def kind_of(submodel: SubModel) -> Kind:
    """Classify a response by the structure of its model, so that a new family needs nothing here."""
    if submodel.family.support != "levels":
        return "number" if submodel.trials is None else "successes"
    if "threshold" in submodel.auxiliary:
        return "ordinal"
    return "nominal" if submodel.family.nominal else "binary"


def has_units(submodel: SubModel) -> bool:
    """Whether a shift of the predictor moves the response by an amount in its own units."""
    return kind_of(submodel) not in ("ordinal", "nominal")


def is_chance(submodel: SubModel) -> bool:
    """Whether the expected response is one probability."""
    return kind_of(submodel) in ("binary", "successes")


def predicts_log(submodel: SubModel) -> bool:
    """Whether the predictor is for the response's log although the link is the identity, as if lognormal."""
    return submodel.family.normal and not submodel.family.line.is_identity


def success(spec: Spec, submodel: SubModel) -> str:
    """Name the level of a binary response whose chance is modelled."""
    return str((level_names(spec, submodel) or {})[float(submodel.to_raw(1.0))])


def chance_text(spec: Spec, submodel: SubModel) -> str:
    """Write the probability that a binary or binomial response is modelled by."""
    if kind_of(submodel) == "binary":
        return f"P({submodel.response} = {success(spec, submodel)})"
    return f"{submodel.response} per trial"


def predictor_text(spec: Spec, submodel: SubModel) -> str:
    """Say what a change in the linear predictor is a change in."""
    scale = submodel.response if submodel.transform.is_identity else submodel.transform.text
    scale = chance_text(spec, submodel) if is_chance(submodel) else scale
    link = "log" if predicts_log(submodel) else submodel.family.link.name
    return scale if link == "identity" else f"{link} of {scale}"


def family_in_full(spec: Spec, submodel: SubModel) -> str:
    """Name the family, and the level on which the signs of the coefficients depend."""
    text, levels = family_text(submodel), spec.panel.variables[submodel.response].levels
    if kind_of(submodel) == "binary" and (levels or not submodel.transform.is_identity):
        level = success(spec, submodel)
        return f"{text}, for the chance of {repr(level) if levels else level}"
    if kind_of(submodel) == "nominal" and levels:
        return f"{text}, against {levels[0]!r}"
    if kind_of(submodel) == "ordinal" and levels:
        return f"{text}, rising from {levels[0]!r} to {levels[-1]!r}"
    return text


def mean_symbol(submodel: SubModel) -> str:
    """Give the letter for a sub-model's mean, in both the graph and the equations."""
    if kind_of(submodel) == "number":
        return "μ"
    return {"interest": "π", "covariate": "q", "auxiliary": "a", "missingness": "p"}[submodel.role]
