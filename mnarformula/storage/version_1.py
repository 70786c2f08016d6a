"""Bring the contents of a file of format 1 to format 2.

Format 1 holds a model's arguments and each parameter's prior, but not what else its defaults decided. This
works those decisions out again by the rules of that day, which must therefore never change.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.codes import extended_missing
from mnarformula.families.lookup import get_family
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.parser.tree import Name
from mnarformula.formula.refs import Ref
from mnarformula.formula.transforms import Affine
from mnarformula.results.estimands import AVERAGE_MEDIAN, AverageMedian, Contrast, Mean
from mnarformula.spec.build import read_data
from mnarformula.spec.covariates import CovariateModels
from mnarformula.spec.definition import CovariateModel, GivenPrior
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.interest import draft_interest
from mnarformula.spec.plain_models import plain_shape
from mnarformula.spec.resolved import Priors, Reading, Resolved, Roles
from mnarformula.spec.statements import Statements, read_statements
from mnarformula.spec.types import Distribution
from mnarformula.storage.models import definition_from

_MOST_LEVELS = 50  # A factor with more entered no automatic model.


def upgraded(kind: str, contents: Mapping[str, Any]) -> dict[str, Any]:
    """Give the contents as format 2 holds them."""
    models, interests = zip(*map(_model, contents["models"]), strict=True)

    def grid(record: dict[str, Any]) -> dict[str, Any]:
        return record | {"quantities": _quantities(record["quantities"], interests[record["model"]])}

    result = contents["result"]
    if kind == "grid":
        result = grid(result)
    elif kind == "study":
        result = result | {
            "grid": result["grid"] and grid(result["grid"]),
            "quantities": _quantities(result["quantities"], interests[result["models"]["base"]]),
            # Every cell was marked plausible if the user chose none.
            "plausible": None if all(result["plausible"] or ()) else result["plausible"],
            "left_out": {},
        }
    return {**contents, "result": result, "models": list(models)}


def _model(record: Mapping[str, Any]) -> tuple[dict[str, Any], Draft]:
    """Give a model's record, and its model of interest."""
    arguments = {"auxiliary": ()} | record["arguments"]
    definition = definition_from(arguments)
    # Letters among numbers were levels, where now the user is asked.
    lettered = [name for name, column in definition.data.items() if _has_letters_among_numbers(column)]
    arguments["categorical"] = tuple(dict.fromkeys([*definition.categorical, *lettered]))
    definition = replace(definition, categorical=arguments["categorical"])
    mixture = definition.pattern_mixture
    reading = Reading(
        keeps_unused_answers=False,
        skips_empty_waves=False,
        adds_empty_waves=False,
        counts_empty_waves=False,
        absorbs_between_waves=False,
        shift_covariate=None if mixture is None else mixture.shift_column,
    )
    statements = read_statements(replace(definition, resolved=Resolved(reading=reading)), False)
    family = get_family(definition.family, definition.link)
    model_frame = read_data(statements, family, definition.fill)[0]
    interest, roles = draft_interest(model_frame, statements, family), _roles(model_frame, statements)
    arguments |= {
        "resolved": Resolved(tuple(record["priors"]), reading, roles, priors=_priors(record["priors"])),
        "covariate_models": _covariate_models(model_frame, statements, roles, interest, record["priors"]),
    }
    return {"arguments": arguments, "rows": record["rows"]}, interest


def _has_letters_among_numbers(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) and bool(
        extended_missing(list(column.dropna().unique()))
    )


def _priors(saved: Mapping[str, Any]) -> Priors:
    """Read the saved priors, under which coefficients were independent and correlations LKJ."""
    margins: dict[str, tuple[Distribution | float | None, bool]] = {}
    covariances = {}
    for label, prior in saved.items():
        if not isinstance(prior, GivenPrior):
            margins[label] = (prior, False)
            continue
        arguments: dict[str, Any] = dict(prior.args)
        if prior.name == "LKJCorr":
            margins[label], covariances[label] = (None, False), (arguments["eta"], None)
        else:
            margins[label] = (Distribution(prior.name, tuple(arguments.items())), bool(prior.centred))
    return Priors(margins, (), covariances)


def _roles(model_frame: ModelFrame, statements: Statements) -> Roles:
    """Put every variable before the response, even if only a missingness formula names it."""
    ledger, variables = model_frame.ledger, model_frame.panel.variables
    related = {name for each in statements.interest for name in (*each.names, *each.group_names)}
    related |= {*statements.main.left_names, ledger.id or "", ledger.time or "", *statements.groups}
    names = tuple(statements.predictors)
    unrelated = (name for name in names if name not in related and variables[name].varies_by != "wave")
    return Roles(covariates=names, unrelated=tuple(unrelated))


def _covariate_models(
    model_frame: ModelFrame, statements: Statements, roles: Roles, interest: Draft, labels: Mapping[str, Any]
) -> dict[str, CovariateModel]:
    """Follow each variable's type, linearly in its previous value and in the variables before it."""
    variables, ledger = model_frame.panel.variables, model_frame.ledger
    floors = {
        name: 0.0 for formula in statements.formulas for name in formula.rooted
    } | statements.lower_bounds
    shapes = {name: plain_shape(name, variables[name], floors.get(name)) for name in statements.predictors}
    written = {each.name: each for each in statements.imputations}
    order = _order(model_frame, statements, roles, interest, shapes)

    def has_gaps(name: str) -> bool:
        return bool(np.isnan(variables[name].values).any())

    def term(name: str) -> str:
        is_count = shapes[name].family in ("poisson", "negativebinomial")
        return shapes[name].left if is_count and not has_gaps(name) else shapes[name].as_predictor

    models = {}
    for place, name in enumerate([*order, interest.response]):
        terms = tuple(
            f"first({term(other)})" if other in ledger.first_wave_only else term(other)
            for other in statements.predictors
            if other not in (*order[place:], ledger.id)
            and len(variables[other].levels or ()) <= _MOST_LEVELS
            and not (
                model_frame.varies_within(Ref(other), name)
                and np.isnan(variables[other].by_row[model_frame.own]).any()
            )
        )
        if name == interest.response:
            plain = interest.transform.is_identity or interest.family.support == "levels"
            left = name_node(name).text if plain else interest.transform.text
            shape = CovariateModel(interest.family.name, left)
        elif name in written:
            given, side = written[name].given, written[name].formula.left
            assert side is not None
            is_open = given.family is None and isinstance(side, Name)
            shape = shapes[name] if is_open else CovariateModel(given.family or "gaussian", side.text)
            models[name] = shape
        else:
            shape = shapes[name]
            lagged = any(label.startswith((f"{name}_lag(", f"{name}_model_lag(")) for label in labels)
            models[name] = replace(shape, terms=(f"lag({term(name)})",) * lagged + terms)
        if ledger.time is not None:
            models.setdefault(f"{name}_first", replace(shape, terms=terms))
    return models


def _order(
    model_frame: ModelFrame,
    statements: Statements,
    roles: Roles,
    interest: Draft,
    shapes: Mapping[str, CovariateModel],
) -> list[str]:
    """Put the coarsest variables first, unless a formula of the user's says otherwise."""
    variables, own = model_frame.panel.variables, model_frame.own

    def priority(name: str) -> tuple[bool, int]:
        return bool(np.isnan(variables[name].by_row[own]).any()), np.unique(variables[name].slot[own]).size

    preferred = {name: shapes[name] for name in sorted(shapes, key=priority)}
    definition = replace(statements.definition, covariate_models=preferred)
    return CovariateModels(model_frame, replace(statements, definition=definition), roles, [interest]).order


def _quantities(quantities: Mapping[str, Any], interest: Draft) -> dict[str, Any]:
    """Name what each stood for: on a transformed response's own scale, an average of medians."""
    transformed = not all(isinstance(step, Affine) for step in interest.transform.steps)

    def meaning(each: Any) -> Any:
        if not isinstance(each, Mean | Contrast) or each.scale == "link":
            return each
        if isinstance(each, Contrast):
            return replace(each, statistic=AVERAGE_MEDIAN if transformed else "mean")
        return AverageMedian(each.at) if transformed else each

    return {name: meaning(each) for name, each in quantities.items()}
