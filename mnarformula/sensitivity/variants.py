"""The models of a study: the standard ones, and proposed changes to one assumption at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.parser.tree import ALGEBRA, Bar, Call, Chain, Name, Node, Prefix, render
from mnarformula.results.compare import label_scales, scale_of
from mnarformula.results.estimands import on_raw_scale, parts_of, reflects_mixture
from mnarformula.results.protocols import ModelLike
from mnarformula.results.quantities import check_quantities, find_label
from mnarformula.sensitivity.checkpoint import data_digest, model_digest
from mnarformula.sensitivity.mar_fits import BASE, COMPLETE_CASES, MAR, NOT_TRIED, assumes_mar, mar_name
from mnarformula.sensitivity.variant_priors import without_stale_priors
from mnarformula.spec.definition import PatternMixture
from mnarformula.spec.history import follows_gap, history_term, without_history
from mnarformula.spec.updates import with_auxiliaries
from mnarformula.wording import join_with_and, listing

ERRORS = {"gaussian": "normal errors", "t": "t errors", "skewnormal": "skewed errors"}
OTHER_FAMILY = {
    "lognormal": "gamma",
    "gamma": "lognormal",
    "poisson": "negativebinomial",
    "negativebinomial": "poisson",
}
CURVES = ("pw", "bs", "poly")

type Proposal = tuple[str, dict[str, Any]]


@dataclass
class StudyModels[M: ModelLike]:
    """A study's models by name, those that it lacks with the reason, and notes on both.

    Variants that have one MAR model in common hold the same object for it, which is then fitted once.
    """

    models: dict[str, M] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def skip(self, name: str, note: str) -> None:
        """Record a model that cannot be made."""
        self.left_out[name] = NOT_TRIED
        self.notes.append(note)


def study_models[M: ModelLike](model: M, variants: Mapping[str, M] | None) -> StudyModels[M]:
    """Gather a study's models, each variant after its MAR model. A model that is MAR appears once."""
    planned = StudyModels[M]()
    try:
        planned.models[COMPLETE_CASES] = model.complete_cases()
    except MnarError as error:
        planned.skip(COMPLETE_CASES, f"The complete cases were not fitted. {error}")
    if model.definition.selection or not assumes_mar(model.built):
        planned.models[MAR] = model.update(missingness=None)
    planned.models[BASE] = model
    chosen = _proposed(model, planned) if variants is None else _checked(model, variants)
    at_random = {_identity(each): each for each in (*chosen.values(), *planned.models.values())}
    for name, variant in chosen.items():
        if not assumes_mar(variant.built):
            try:
                companion = variant.update(missingness=None)
                planned.models[mar_name(name)] = at_random.setdefault(_identity(companion), companion)
            except MnarError as error:
                planned.skip(mar_name(name), f"The variant {name!r} has no MAR fit. {error}")
        planned.models[name] = variant
    return planned


def _identity(model: ModelLike) -> tuple[str, ...]:
    """Tell apart any two models that could give different results. The printout has the pattern mixture."""
    return data_digest(model.spec), model_digest(model.spec), repr(model)


def _proposed[M: ModelLike](model: M, planned: StudyModels[M]) -> dict[str, M]:
    variants = {}
    for propose in (_other_errors, _other_transform, _other_missingness, _response_history, _no_exclusions):
        for name, changes in propose(model):
            try:
                variants[name], dropped = without_stale_priors(model, model.update(**changes))
            except MnarError as error:
                planned.skip(name, f"The variant {name!r} was not tried. {error}")
                continue
            if dropped:
                planned.notes.append(
                    f"The variant {name!r} takes the default prior for {listing(dropped)}, because what "
                    "was set for the base model would not mean the same in it."
                )
    return variants


def _checked[M: ModelLike](model: M, variants: Mapping[str, M]) -> dict[str, M]:
    if not isinstance(variants, Mapping) or not all(
        isinstance(each, type(model)) for each in variants.values()
    ):
        raise MnarError(
            '`variants` must map names to models, as in {"normal": model.update(family="gaussian")}.'
        )
    for name, variant in variants.items():
        if not isinstance(name, str) or name in (COMPLETE_CASES, MAR, BASE):
            raise MnarError(
                f"A variant's name must be text other than {COMPLETE_CASES!r}, {MAR!r} and {BASE!r}."
            )
        if mar_name(name) in variants:
            raise MnarError(f"The name {mar_name(name)!r} is kept for the MAR fit of the variant {name!r}.")
        if variant.spec.interest.response != model.spec.interest.response:
            raise MnarError(
                f"The variant {name!r} models {variant.spec.interest.response!r}, but the base "
                "model's response "
                f"is {model.spec.interest.response!r}. Write any transform in the formula, as in log(y) ~ x."
            )
    return dict(variants)


def comparable_quantities(
    name: str, member: ModelLike, base: ModelLike, quantities: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Keep the quantities that mean the same in `member` as in the base model, and say why others do not."""
    if member is not base and member.pattern_mixture is not None:
        reflecting = {key: each for key, each in quantities.items() if reflects_mixture(each)}
        if not reflecting:
            raise MnarError(
                f"Coefficients ignore a PatternMixture, so the variant {name!r} would only repeat the MAR "
                "model. Pass `quantities` that hold a Contrast or a Mean."
            )
        if ignoring := [key for key in quantities if key not in reflecting]:
            kept, notes = comparable_quantities(name, member, base, reflecting)
            return kept, [
                *notes,
                f"The pattern mixture {name!r} has no row for {listing(ignoring)}, which would ignore it.",
            ]
    kept, rescaled, absent, notes = {}, [], [], []
    same_scale = scale_of(member.spec.interest) == scale_of(base.spec.interest)
    for key, quantity in quantities.items():
        alike = same_scale or on_raw_scale(quantity)
        try:
            check_quantities(member.built, {key: quantity})
            for function in filter(callable, parts_of(quantity) if member is not base else ()):
                _try_function(function, member)
        except MnarError as error:
            if isinstance(quantity, str):
                absent.append(key)
            else:
                notes.append(f"The model {name!r} cannot give {key!r}. {error}")
            continue
        except (KeyError, AttributeError):
            absent.append(key)
            continue
        for part in parts_of(quantity):
            if alike and isinstance(part, str):
                label = base.spec.parameters[find_label(base.spec, part)].label
                alike = label_scales(member.spec)[label] == label_scales(base.spec)[label]
        if alike:
            kept[key] = quantity
        else:
            rescaled.append(key)
    if absent:
        notes.append(f"The model {name!r} lacks what {listing(absent)} would need.")
    if rescaled:
        notes.append(
            f"The model {name!r} has another transform, link or centre, so {listing(rescaled)} cannot be "
            'compared with it. A Contrast with scale="difference" or "ratio" can.'
        )
    return kept, notes


def _try_function(function: Callable[[pd.DataFrame], Any], model: ModelLike) -> None:
    """Call a function of the draws on first guesses, to learn if the model has the labels it reads."""
    guesses = {
        parameter.label: parameter.start + np.linspace(0.01, 0.1, 100) for parameter in model.spec.parameters
    }
    with np.errstate(all="ignore"):
        function(pd.DataFrame(guesses))


def _other_errors(model: ModelLike) -> Iterator[Proposal]:
    family = model.spec.interest.family
    if family.name in ERRORS:
        for other in (name for name in ERRORS if name != family.name):
            yield (
                ERRORS[other],
                {"family": other, "link": family.link.name, "priors": {"nu": 4} if other == "t" else {}},
            )
    elif family.name in OTHER_FAMILY:
        other = OTHER_FAMILY[family.name]
        # A log link is what matches a logged response.
        link = "log" if family.logged else None if family.continuous else family.link.name
        yield f"{other} errors", {"family": other, "link": link}
    elif "probit" in family.links:
        link = "probit" if family.link.name == "logit" else "logit"
        yield f"{link} link", {"link": link}


def _other_transform(model: ModelLike) -> Iterator[Proposal]:
    interest, definition = model.spec.interest, model.definition
    values = model.spec.panel.variables[interest.response].values
    formula = parse(definition.formula)
    # An offset belongs to one scale, and no usual transform suits values of both signs.
    if interest.family.support != "real" or interest.family.link.name != "identity":
        return
    if formula.offsets or formula.left is None or np.nanmin(values) < 0:
        return
    if any(isinstance(node, Call) and node.function.startswith("log") for node in formula.left.walk()):
        name, function = "cube root", "cbrt"
    else:
        name, function = "log", "log" if np.nanmin(values) > 0 else "log1p"
    response = next(node for node in formula.left.walk() if isinstance(node, Name))
    text = f"{function}({response.text}) ~ {render(formula.right, ALGEBRA, exact=True)}"
    yield (
        f"{name} transform",
        {"formula": [text, definition.sigma_formula] if definition.sigma_formula else text},
    )


def _other_missingness(model: ModelLike) -> Iterator[Proposal]:
    missingness = model.definition.missingness
    if isinstance(missingness, PatternMixture):
        return
    formulas = [parse(each.formula) for each in missingness]
    if any(_straightened(formula.right) != formula.right for formula in formulas):
        linear = [
            replace(
                each,
                formula=f"{formula.left.text} ~ {render(_straightened(formula.right), ALGEBRA, exact=True)}",
            )
            for each, formula in zip(missingness, formulas, strict=True)
            if formula.left is not None
        ]
        yield "linear missingness", {"missingness": linear}
    elif missingness and all(submodel.event != "reason" for submodel in model.spec.submodels):
        link = "probit" if missingness[0].link == "logit" else "logit"
        yield f"{link} missingness", {"missingness": [replace(each, link=link) for each in missingness]}


def _response_history(model: ModelLike) -> Iterator[Proposal]:
    spec, missingness = model.spec, list(model.definition.selection)
    # Where nobody returns from a gap, the term would have no finite coefficient.
    lacking = [
        submodel
        for submodel in without_history(spec)
        if (spec.responses(submodel) == submodel.responding)[follows_gap(spec, submodel, submodel.rows)].any()
    ]
    for submodel in lacking:
        place, term = spec.missingness.index(submodel), history_term(spec, submodel, model.data.columns)
        missingness[place] = replace(missingness[place], formula=f"{submodel.formula} + {term}")
    if lacking:
        yield "response history", {"missingness": missingness}


def _no_exclusions(model: ModelLike) -> Iterator[Proposal]:
    if names := model.exclusion_restrictions:
        yield f"{join_with_and(names)} as auxiliary", {"auxiliary": with_auxiliaries(model.built, names)}


def _straightened(node: Node) -> Node:
    """Replace each curve among a formula's terms by its variable."""
    match node:
        case Call(function, (argument, *_)) if function in CURVES:
            return argument if isinstance(argument, Name | Call) else Call("I", (argument,))
        case Chain(_, operands):
            return replace(node, operands=tuple(map(_straightened, operands)))
        case Prefix(_, operand):
            return replace(node, operand=_straightened(operand))
        case Bar(effects):
            return replace(node, effects=_straightened(effects))
    return node
