"""Check, on the observed rows, the variables that a model assumes unrelated to the response."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mnarformula.spec.build import Built
from mnarformula.spec.columns import evaluate, observed_on
from mnarformula.spec.screening import Regression, basis, linearised, score_test, standardised
from mnarformula.spec.types import Spec

# Several variables are tested at every fit, and a warning should seldom be a false alarm.
_LEVEL = 0.001
# A regression needs this many more complete rows than columns to be evidence of anything.
_SPARE_ROWS = 20
# More rows than this would only detect departures too small to matter.
_MOST_ROWS = 20_000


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
    """Test that a variable adds nothing to the model of interest's common terms, on the complete rows."""
    panel, interest, variable = spec.panel, spec.interest, spec.panel.variables[name]
    family, rows = interest.family, interest.rows[~panel.external[interest.rows]]
    terms = [term for each in interest.predictors[:1] for term in (*each.terms, *each.offsets) if term.parts]
    columns = evaluate(terms, observed_on(panel, rows), rows.size)
    outcomes, values = _outcomes(spec, rows), variable.by_row[rows, None]
    if variable.levels is not None:
        values = _indicators(values, len(variable.levels))
    kept = np.flatnonzero(np.isfinite(np.hstack([outcomes, columns, values])).all(axis=1))
    if kept.size < columns.shape[1] + values.shape[1] + _SPARE_ROWS:
        return 1.0
    kept = kept[:: -(-kept.size // _MOST_ROWS)]
    rows, columns, outcomes, values = rows[kept], columns[kept], outcomes[kept], values[kept]

    unit = variable.slot[rows] if variable.varies_by == "cluster" else panel.person[rows]
    # Groups that span people may differ in both variables by chance, so compare only within them.
    for group in () if variable.varies_by == "cluster" else interest.groups:
        index = group.index[rows]
        if pd.Series(unit).groupby(index).nunique().max() > 1:
            values = values - pd.DataFrame(values).groupby(index).transform("mean").to_numpy()
    scores = []
    for y in outcomes.T:
        y, weight = (
            (y, None)
            if family.continuous
            else linearised(columns, y, family.support == "levels" or family.of_events)
        )
        regression = Regression.on(columns, weight=weight)
        scores.append(basis(regression.residuals(standardised(values))) * regression.residuals(y[:, None]))
    return score_test(np.hstack(scores), unit)


def _outcomes(spec: Spec, rows: np.ndarray) -> np.ndarray:
    """Give the response as numbers or shares: one column, or one for each unordered level after the first."""
    interest, variable = spec.interest, spec.panel.variables[spec.interest.response]
    with np.errstate(all="ignore"):
        y = interest.to_line(variable.by_row[rows])[:, None]
        if interest.family.nominal:
            return _indicators(y, len(variable.levels or ()))
        if interest.family.ordinal:
            return y / (len(variable.levels or ()) - 1)
        return y if interest.trials is None else y / interest.trials[rows, None]


def _indicators(codes: np.ndarray, levels: int) -> np.ndarray:
    return np.where(np.isnan(codes), np.nan, codes == np.arange(1, levels))
