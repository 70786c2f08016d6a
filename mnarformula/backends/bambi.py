"""Hand a model to Bambi."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, product
from typing import Any

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi.defaults.families import BUILTIN_FAMILIES
from pymc.distributions.transforms import ordered

from mnarformula.errors import MnarError, warn
from mnarformula.families.base import Family
from mnarformula.families.custom import RegisteredFamily
from mnarformula.formula.export import BambiFormula, for_bambi
from mnarformula.formula.expressions import Indicators
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.refs import Lookup
from mnarformula.formula.terms import Term
from mnarformula.spec.columns import observed_on
from mnarformula.spec.definition import Definition
from mnarformula.spec.types import Distribution, Parameter, Predictor, Spec, SubModel
from mnarformula.wording import listing


def to_bambi(spec: Spec, definition: Definition, rows: np.ndarray) -> bambi.Model:
    """Make the Bambi model of interest on `rows`, where nothing is missing, with the same prior for each label.

    Bambi cannot correlate the priors of different terms, so it gets the margins of our defaults.
    """
    interest, observed = spec.interest, observed_on(spec.panel, rows)
    if interest.residuals is not None:
        raise MnarError(
            f"Bambi has no {definition.residuals} residuals. Use update(residuals='independent') first."
        )
    if left_out := [alias.label for each in interest.all_predictors for alias in each.aliases.left_out]:
        raise MnarError(
            f"Bambi cannot leave out part of a term, as this model does with {listing(left_out)}. Give the term "
            "a prior of your own, which keeps all its columns."
        )
    if any(block.correlation.size for group in interest.groups for block in group.blocks):
        warn("Bambi has no correlated group effects, so they are independent in its model, as with (x||g).")

    main = _rewritten(spec, definition.formula, observed)
    formula, columns, namespace = bambi.Formula(main.text), main.columns, main.namespace
    priors = main.renamed(_predictor_priors(spec, interest.predictors, "", observed))
    for name, numbers in interest.auxiliary.items():
        if name != "threshold":
            parameter = spec.parameters[numbers[0]]
            priors[name] = parameter.prior if parameter.fixed else _prior([parameter])
        else:
            seen = np.unique(spec.panel.variables[interest.response].by_row[rows]).astype(int)
            thresholds = [spec.parameters[number] for number in numbers[seen[:-1]]]
            priors[name] = _prior(thresholds, transform=ordered)
    if definition.sigma_formula is not None and interest.log_sigma is not None:
        left, right = parse(definition.formula).left, parse(definition.sigma_formula).text.split(" ~ ", 1)[1]
        assert left is not None
        sigma = _rewritten(spec, f"{left.text} ~ {right}", observed)
        formula = bambi.Formula(main.text, f"sigma ~ {sigma.text.split(' ~ ', 1)[1]}")
        columns, namespace = columns | sigma.columns, namespace | sigma.namespace
        priors["sigma"] = sigma.renamed(_predictor_priors(spec, [interest.log_sigma], "sigma_", observed))

    fixed_intercept = any(
        predictor.has_intercept and spec.parameters[predictor.coefficients[0]].fixed
        for predictor in interest.all_predictors
    )
    family, link = _family(interest)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The intercept is omitted")
        return bambi.Model(
            formula,
            pd.DataFrame(columns),
            family,
            priors=priors,
            link=link,
            auto_scale=False,
            center_predictors=not fixed_intercept,
            extra_namespace=namespace,
        )


def _family(interest: SubModel) -> tuple[str | bambi.Family, dict[str, str] | None]:
    """Give Bambi's `family` and `link`."""
    family = interest.family
    parent = "p" if family.support == "levels" or family.has_trials else "mu"
    links = {parent: family.link.name} | ({} if interest.log_sigma is None else {"sigma": "log"})
    if isinstance(family, RegisteredFamily):  # A family of that name in Bambi may be another distribution.
        raise MnarError(f"Bambi cannot take the registered {family.name} family. Use to_pymc().")
    if family.name in BUILTIN_FAMILIES:
        return family.name, links
    if family.own_pymc_name is None or type(family).pymc_arguments is not Family.pymc_arguments:
        raise MnarError(f"Bambi has no {family.name} family. Use to_pymc().")
    likelihood = bambi.Likelihood(family.own_pymc_name, params=[parent, *family.auxiliary], parent=parent)
    return bambi.Family(family.name, likelihood, dict.fromkeys(family.auxiliary, "identity") | links), None


def _rewritten(spec: Spec, text: str, observed: Lookup) -> BambiFormula:
    interest, variables = spec.interest, spec.panel.variables
    levels = variables[interest.response].levels
    return for_bambi(
        parse(text),
        {name: variable.levels for name, variable in variables.items()},
        observed,
        ordered=[name for name, variable in variables.items() if variable.ordered],
        success=levels[1] if levels and interest.family.binary else None,
    )


def _columns_kept(term: Term, observed: Lookup) -> list[bool]:
    """Mark the columns that Bambi makes too: it drops a factor's absent levels, and may take another reference."""
    parts = []
    for name, part in zip(term.part_names, term.parts, strict=True):
        kept = np.ones(max(len(part.labels), 1), bool)
        if isinstance(part.expand, Indicators):
            values = np.unique(part.argument(observed))
            if values.size < 2:
                raise MnarError(f"The complete rows have only one level of {name}, so Bambi cannot use it.")
            kept = np.isin(part.expand.values, values)
            if kept.size < len(part.domain or ()) and kept.sum() == values.size:
                kept[kept.argmax()] = False
        parts.append(kept)
    return [all(each) for each in product(*parts)]


def _predictor_priors(
    spec: Spec, predictors: Sequence[Predictor], prefix: str, observed: Lookup
) -> dict[str, Any]:
    """Give Bambi's prior for each term. It has one for all the levels of a categorical response."""

    def numbers(predictor: Predictor) -> list[int]:
        sds = [sd for group in predictor.groups for block in group.blocks for sd in block.sd]
        terms = [*predictor.terms, *(term for group in predictor.groups for term in group.terms)]
        kept = [each for term in terms for each in _columns_kept(term, observed)]
        return list(compress([*predictor.coefficients, *sds], kept))

    parameters = list(spec.parameters)
    for block in (block for predictor in predictors for group in predictor.groups for block in group.blocks):
        if block.prior is not None:  # Bambi's effects are independent, so each SD keeps only its scale.
            for number, size in zip(block.sd, np.linalg.norm(block.prior.root, axis=1), strict=True):
                half_normal = Distribution("HalfNormal", (("sigma", float(size)),))
                parameters[number] = replace(parameters[number], prior=half_normal)
    terms: dict[str, list[Parameter]] = {}
    for siblings in zip(*map(numbers, predictors), strict=True):
        first, *others = (parameters[number] for number in siblings)
        if any(other.prior != first.prior for other in others):
            raise MnarError(
                f"Bambi cannot give {first.term!r} a different prior for each level of the response."
            )
        terms.setdefault(first.term, []).append(first)
    return {
        term.removeprefix(prefix): bambi.Prior("Normal", mu=0, sigma=_prior(members))
        if members[0].domain == "positive"
        else _prior(members)
        for term, members in terms.items()
    }


def _prior(parameters: Sequence[Parameter], **options: Any) -> bambi.Prior:
    if all(parameter.fixed for parameter in parameters) and not options:
        values = np.array([parameter.prior for parameter in parameters])
        return bambi.Prior("Fixed", dist=_constant, value=values)
    priors = [parameter.prior for parameter in parameters if isinstance(parameter.prior, Distribution)]
    forms = {(prior.name, *dict(prior.arguments)) for prior in priors}
    if len(priors) < len(parameters) or len(forms) > 1:
        term = parameters[0].term
        raise MnarError(
            f"Bambi needs one kind of distribution for all of {term!r}, and cannot fix part of it, fix "
            f"thresholds, or tie it to other terms. Remove its prior first, with update(priors={{{term!r}: None}})."
        )
    names = dict(priors[0].arguments)
    arguments = {name: np.array([dict(prior.arguments)[name] for prior in priors]) for name in names}
    return bambi.Prior(priors[0].name, **arguments, **options)


def _constant(name: str, value: Any, dims: Any = None, shape: Any = None, **_: Any) -> Any:
    """Stand in for a distribution. Unlike an offset, this keeps the term's label and the others' coding."""
    if shape is None:
        shape = [len(pm.modelcontext(None).coords[dim]) for dim in dims or ()]
    value = pt.as_tensor(value) if len(shape) else pt.as_tensor(value).squeeze()
    return pm.Deterministic(name, pt.broadcast_to(value, tuple(shape)), dims=dims)
