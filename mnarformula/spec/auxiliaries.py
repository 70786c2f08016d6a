"""Draft the models of the auxiliary variables, which come after the response."""

import numpy as np

from mnarformula.families.lookup import covariate_family
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.parser.syntax import name_node
from mnarformula.spec.automatic import automatic_design
from mnarformula.spec.covariate_types import binary_transform, covariate_type
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.roles import Roles
from mnarformula.spec.statements import Statements


def draft_auxiliaries(
    model_frame: ModelFrame, statements: Statements, roles: Roles, interest: Draft
) -> list[Draft]:
    """Regress each auxiliary on the response, the covariates and the auxiliaries before it."""
    variables, bounds = model_frame.panel.variables, statements.lower_bounds
    types = {name: covariate_type(name, variables[name], bounds.get(name)) for name in statements.predictors}
    predictors = {interest.response: name_node(interest.response).text}
    predictors |= {name: types[name].predictor for name in roles.before_response}
    written = {each.name: each for each in statements.imputations}
    drafts = []
    for name in roles.auxiliaries:
        rows = np.flatnonzero(model_frame.leading_rows(name) & model_frame.own)
        family = covariate_family(types[name].family)
        if name in written:
            formula = written[name].formula
            text, design = formula.text, model_frame.at_level_of(model_frame.bind(formula, rows), name)
        else:
            right, design = automatic_design(model_frame, name, rows, predictors, None)
            text = f"{types[name].response} ~ {right}"
        transform = model_frame.bind_left(parse(text.split("~")[0] + "~ 1"), rows)
        if family.binary and transform.is_identity:
            transform = binary_transform(name, variables[name], None)
        drafts.append(
            Draft(
                name, "auxiliary", text, name, transform, family, rows, design, automatic=name not in written
            )
        )
        predictors[name] = types[name].predictor
    return drafts
