"""What the user set for the base model, and whether it means the same in a proposed variant."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mnarformula.errors import MnarError
from mnarformula.results.compare import label_scales, scale_of
from mnarformula.results.evaluate import coefficient_terms
from mnarformula.results.protocols import ModelLike
from mnarformula.spec.definition import ElicitedPrior
from mnarformula.spec.priors import WILDCARDS, prior_keys
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing, squeeze


def without_stale_priors[M: ModelLike](base: M, variant: M) -> tuple[M, list[str]]:
    """Take from a variant the priors that would mean something else in it, and name them.

    Raises
    ------
    MnarError
        If a shift, an offset or what was set for a delta cannot be kept. Without it the variant would
        change a second assumption, and with it a number would be read in other units.
    """
    at_random = [label for label in base.spec.deltas if base.spec.parameter(label).prior == 0.0]
    if at_random and len(at_random) == len(base.spec.deltas):
        # A delta that takes the place of others, which were all 0, is 0 too.
        variant = variant.update(priors=dict.fromkeys(variant.spec.deltas, 0))
        altered = _altered(base.spec, variant.spec) - set(at_random)
    else:
        altered = _altered(base.spec, variant.spec)
    stale = _keys(base, altered)
    if scale_of(variant.spec.interest) != scale_of(base.spec.interest):
        stale += [key for key in WILDCARDS if key in base.definition.priors]
    lost = [key for key in _keys(base, base.spec.deltas) if key in stale] + _rescaled_numbers(base, variant)
    if lost:
        raise MnarError(
            f"What was set for {listing(lost)} would not mean the same in it. To try it, pass it in "
            "`variants` with values that suit it."
        )
    return (variant.update(priors=dict.fromkeys(stale)) if stale else variant), stale


def _keys(model: ModelLike, labels: Iterable[str]) -> list[str]:
    """Find the user's entries that reach some labels; an elicited prior stands or falls as a whole."""
    names = {squeeze(name) for label in labels for name in prior_keys(model.spec.parameter(label))}
    priors = model.definition.priors
    joint = [
        each for key, each in priors.items() if squeeze(key) in names and isinstance(each, ElicitedPrior)
    ]
    return [key for key, each in priors.items() if squeeze(key) in names or each in joint]


def _altered(base: Spec, variant: Spec) -> set[str]:
    """Find the labels that the variant lacks or reads otherwise, but for the old family's own parameters."""
    before, after = _meanings(base), _meanings(variant)
    own = {base.parameters[j].label for places in base.interest.auxiliary.values() for j in places}
    return {
        label
        for label, meaning in before.items()
        if after.get(label, meaning if label in own else None) != meaning
    }


def _meanings(spec: Spec) -> dict[str, tuple[Any, ...]]:
    """Give each label all that decides how a number for it is read."""
    meanings, interest = label_scales(spec), spec.interest
    for place in interest.parameters:
        parameter = spec.parameters[place]
        if parameter.domain == "correlation" or parameter.label in ("nu", "alpha"):
            meanings[parameter.label] = ()
    # The scale of one family is not that of another: a t's is less than its SD.
    scales = [*interest.auxiliary.get("sigma", ())]
    if interest.residuals is not None:
        scales += [*interest.residuals.sd.ravel()]
    if interest.log_sigma is not None and interest.log_sigma.has_intercept:
        scales.append(interest.log_sigma.coefficients[0])
    for place in scales:
        meanings[spec.parameters[place].label] += (interest.family.name,)
    for predictor in (each for submodel in spec.submodels for each in submodel.all_predictors):
        for term, place in coefficient_terms(predictor):
            parameter = spec.parameters[place]
            # A coefficient holds where the terms that contain its own are 0, and no effect has no units.
            wider = {each.name for each in predictor.terms if set(term.part_names) <= set(each.part_names)}
            scale = () if parameter.prior == 0.0 and term.parts else meanings[parameter.label]
            meanings[parameter.label] = (*scale, wider)
    return meanings


def _rescaled_numbers(base: ModelLike, variant: ModelLike) -> list[str]:
    """Name the shifts and offsets that would be added on another scale."""
    others = {each.name: each for each in variant.spec.submodels}
    moved = [each for each in base.spec.submodels if _steps(each) != _steps(others.get(each.name, each))]
    rescaled = base.spec.interest in moved
    names = [
        term.name
        for submodel in base.spec.submodels
        for predictor in submodel.all_predictors
        for term in predictor.offsets
        if submodel in moved or (rescaled and any(ref.effect for ref in term.refs))
    ]
    if rescaled and base.pattern_mixture is not None:
        names += [
            label for label, size in base.pattern_mixture.shifts.items() if size or label in base.spec.shifts
        ]
        names += ["the shifts in `events`"] if base.spec.events and base.spec.events.shift.any() else []
    return names


def _steps(submodel: SubModel) -> tuple[Any, ...]:
    """Identify what a step in the predictor does; a log link and a logged response both multiply."""
    multiplies = submodel.transform.is_identity and submodel.family.link.name == "log"
    return ("log", "identity") if multiplies else scale_of(submodel)
