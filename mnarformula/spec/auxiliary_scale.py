"""Choose the scale on which a numeric auxiliary variable is modelled.

Jointly normal errors impute the response by least squares on the auxiliary, which is right on average whatever
their real shape. A scale or a family that suits only the auxiliary's own distribution bends that line, and so
biases the imputations wherever the observed responses are few.
"""

import numpy as np

from mnarformula.spec.screening import ROWS_PER_COLUMN, Regression

# Gains in deviance: that which shows that the two are related, and that which a transform must earn.
_RELATED, _PRICE = 10.0, 4.0
_SCALES = {"log({})": np.log, "sqrt({})": np.sqrt}


def predictive_scale(
    text: str, values: np.ndarray, least: float, responses: np.ndarray, others: np.ndarray
) -> str | None:
    """Give the left side that best predicts the observed `responses` beside `others`; None if none does.

    Parameters
    ----------
    text : str
        The variable as formulas write it.
    values, responses, others : ndarray
        One row each, with NaN in the gaps.
    least : float
        The variable's least observed value.
    """
    complete = np.isfinite(np.column_stack([values, responses, others])).all(axis=1)
    values, responses, others = values[complete], responses[complete], others[complete]
    if values.size < others.shape[1] + 3 * ROWS_PER_COLUMN:
        return None
    without = Regression.on(others)

    def deviance(regression: Regression) -> float:
        with np.errstate(divide="ignore"):
            return values.size * float(np.log(np.square(regression.residuals(responses)).sum()))

    scores = {text: deviance(without.adding(values[:, None]))}
    for left, function in _SCALES.items() if least > 0 else ():
        scores[left.format(text)] = deviance(without.adding(function(values)[:, None])) + _PRICE
    best = min(scores, key=scores.__getitem__)
    return best if deviance(without) > scores[best] + _RELATED else None
