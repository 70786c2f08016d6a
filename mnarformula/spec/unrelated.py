"""Check, on the observed rows, the variables that a model assumes unrelated to the response."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mnarformula.spec.build import Built
from mnarformula.spec.score_tests import screen_of
from mnarformula.spec.types import Spec

# Several variables are tested at every fit, and a warning should seldom be a false alarm.
_LEVEL = 0.001


def contradictions(built: Built) -> Iterator[str]:
    """Describe each variable that is assumed unrelated to the response, but predicts its observed values."""
    spec, roles = built.spec, built.roles
    response = spec.interest.response
    # Selection on the response and an exclusion restriction relates the two among those who are seen.
    selected = any(spec.parameter(label).prior != 0.0 for label in spec.deltas)
    for name in roles.unrelated:
        if (selected and name in roles.exclusions) or (p := _p_value(spec, name)) >= _LEVEL:
            continue
        if name in roles.auxiliaries:
            remedy = f"Add {response!r} to its formula in `auxiliary`, or list it there by name alone."
        elif name in roles.exclusions:
            remedy = "List it in `auxiliary`."
        elif name in roles.unmodelled:
            remedy = "It cannot be listed in `auxiliary` as it is, so add it to the model of interest."
        else:
            remedy = "Take it out of `impute`, and list it in `auxiliary`."
        yield (
            f"The model assumes that {name!r} is unrelated to {response!r} given the covariates, but the "
            f"observed rows contradict that (p = {max(p, 1e-16):.1g}), so the estimates may be biased. {remedy}"
        )


def _p_value(spec: Spec, name: str) -> float:
    panel, interest, variable = spec.panel, spec.interest, spec.panel.variables[name]
    rows = interest.rows[~panel.external[interest.rows]]
    terms = [term for each in interest.predictors[:1] for term in (*each.terms, *each.offsets)]
    screen = screen_of(panel, interest, terms, rows)
    values = variable.by_row[rows, None]
    if variable.levels is not None:
        values = np.where(np.isnan(values), np.nan, values == np.arange(1, len(variable.levels)))
    if variable.varies_by == "cluster":
        return screen.p_value(values, variable.slot[rows])
    # Groups that span people may differ in both variables by chance, so compare only within them.
    values = np.where(
        np.isfinite(np.hstack([screen.outcomes, screen.columns])).all(axis=1)[:, None], values, np.nan
    )
    for group in interest.groups:
        index = group.index[rows]
        if pd.Series(screen.person).groupby(index).nunique().max() > 1:
            values = values - pd.DataFrame(values).groupby(index).transform("mean").to_numpy()
    return screen.p_value(values)
