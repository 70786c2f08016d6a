"""Draft the models of the auxiliary variables, which come after the response."""

import numpy as np

from mnarformula.spec.automatic import AutomaticModels
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.roles import Roles
from mnarformula.spec.statements import Statements


def draft_auxiliaries(
    model_frame: ModelFrame, statements: Statements, roles: Roles, interest: Draft
) -> list[Draft]:
    """Regress each auxiliary on the response, the covariates and the auxiliaries before it."""
    automatic = AutomaticModels(model_frame, statements, interest)
    predictors = [interest.response, *roles.before_response]
    written = {each.name: each for each in statements.imputations}
    drafts = []
    for name in roles.auxiliaries:
        rows = np.flatnonzero(model_frame.leading_rows(name) & model_frame.own)
        if name in written:
            design = model_frame.at_level_of(model_frame.bind(written[name].formula, rows), name)
            drafts.append(automatic.written(written[name], "auxiliary", rows, design))
        else:
            drafts.append(automatic.draft(name, name, "auxiliary", rows, predictors))
        predictors.append(name)
    return drafts
