"""From an expert's probabilities of response to a prior on a missingness model's coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mnarformula.data.columns import read_like
from mnarformula.data.frames import as_frame, require_columns
from mnarformula.errors import MnarError, warn
from mnarformula.formula.refs import Ref
from mnarformula.results.protocols import ModelLike
from mnarformula.spec.columns import evaluate
from mnarformula.spec.definition import ElicitedPrior
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing

JUDGEMENTS = ["lower", "best", "upper"]
# The prior SD, in typical large changes, of what the scenarios leave open.
VAGUE = 5.0


def elicit(model: ModelLike, scenarios: Any, *, name: str | None = None) -> ElicitedPrior:
    """Turn an expert's probabilities of response into a correlated prior for a missingness model.

    Each scenario's probability gets a normal prior on the link scale, centred on ``best`` and as wide as the
    interval. With as many scenarios as coefficients these are reproduced exactly. With more, they are fitted
    by weighted least squares, and repeating a scenario does not make the prior any surer.

    Parameters
    ----------
    model : Model
    scenarios : DataFrame
        One row a kind of person. It has a column for each predictor of the missingness formula, under the
        name used there (``level``, ``change``, ``lag(x)``, ...), and ``lower``, ``best`` and ``upper``: a 95%
        interval and a best guess for the probability that such a person *responds*, however the formula
        is coded.
    name : str, optional
        The prefix of the missingness model's labels, if the model has several.

    Returns
    -------
    ElicitedPrior
        Pass it as ``priors``. A coefficient whose column is 0 in every scenario keeps its usual prior.
    """
    if not hasattr(model, "spec"):
        raise MnarError(f"`elicit` takes a Model, not a {type(model).__name__}.")
    spec, frame = model.spec, as_frame(scenarios, "scenarios")
    submodel = _chosen(spec, name)
    (predictor,) = submodel.predictors
    probabilities = _probabilities(frame)
    if not submodel.responding:
        probabilities = 1 - probabilities[::-1]
    lower, best, upper = submodel.family.link.forward(probabilities)
    design, offset = _design(spec, submodel, frame)

    used = design.any(axis=0)
    parameters = [spec.parameters[j] for j in predictor.coefficients[used]]
    labels = [parameter.label for parameter in parameters]
    # Work with coefficients of centred predictors in typical units, whose vague prior is standard normal.
    basis = np.diag([VAGUE * parameter.unit for parameter in parameters])
    if predictor.has_intercept:
        basis[0, 1:] = -(predictor.centres[used] @ basis)[1:]
    sd = (upper - lower) / (2 * ndtri(0.975))
    left, singular, right = np.linalg.svd(
        design[:, used] @ basis / sd[:, None], full_matrices=len(sd) < len(labels)
    )
    rank = int((singular > 1e-8 * singular.max(initial=0)).sum())
    known, left_open = basis @ right[:rank].T / singular[:rank], basis @ right[rank:].T
    open_share = np.linalg.norm(left_open, axis=1) / np.linalg.norm(basis, axis=1)
    unsettled = [label for label, share in zip(labels, open_share, strict=True) if share > 1e-6]
    if not rank or set(unsettled) & set(spec.deltas):
        raise MnarError(
            f"These scenarios cannot separate {listing(unsettled, 12)}. Add scenarios that "
            "vary each predictor on its own, on both sides of any knot."
        )
    mean = known @ (left[:, :rank].T @ ((best - offset) / sd))
    covariance = len(frame) / rank * known @ known.T + left_open @ left_open.T

    fitted = design[:, used] @ mean + offset
    if (missed := (fitted < lower) | (fitted > upper)).any():
        warn(
            f"The formula {submodel.formula!r} cannot follow these judgements: its best fit lies outside the "
            f"interval given for the scenarios {listing(frame.index[missed])}. Revisit them, or make the "
            "formula more flexible, for instance with pw()."
        )
    return ElicitedPrior(labels, mean, covariance)


def _chosen(spec: Spec, name: str | None) -> SubModel:
    by_name = {submodel.name: submodel for submodel in spec.missingness}
    if not by_name:
        raise MnarError("This model has no missingness formula, so there are no coefficients to elicit.")
    if name is None and len(by_name) == 1:
        (name,) = by_name
    if not isinstance(name, str) or name not in by_name:
        raise MnarError(
            f"Say which missingness model the scenarios describe: `name` is one of {list(by_name)}."
        )
    if by_name[name].event == "reason":
        raise MnarError(
            "One probability of response cannot inform a model of several reasons. Give its coefficients "
            "priors by label instead."
        )
    return by_name[name]


def _probabilities(frame: pd.DataFrame) -> np.ndarray:
    require_columns(frame, JUDGEMENTS, "the scenarios")
    lower, best, upper = table = np.stack(
        [read_like(frame[name], None, "the scenarios") for name in JUDGEMENTS]
    )
    if (wrong := ~((lower > 0) & (lower < best) & (best < upper) & (upper < 1))).any():
        raise MnarError(
            "Each scenario needs probabilities with 0 < lower < best < upper < 1 (0.8, not "
            f"80). The scenarios {listing(frame.index[wrong])} do not have them."
        )
    return table


def _column_name(ref: Ref) -> str:
    if ref.effect:
        return f'ranef("{ref.name}")'
    if ref.first:
        return f"first({ref.name})"
    return {0: ref.name, 1: f"lag({ref.name})"}.get(ref.lag, f"lag({ref.name}, {ref.lag})")


def _design(spec: Spec, submodel: SubModel, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate the predictor's columns, and the sum of its offsets, for each scenario."""
    (predictor,) = submodel.predictors
    terms = (*predictor.terms, *predictor.offsets)
    now, before = Ref(spec.interest.response), Ref(spec.interest.response, lag=1)

    def read(ref: Ref, column: str) -> np.ndarray:
        require_columns(frame, [column], "the scenarios")
        levels = None if ref.effect else spec.panel.variables[ref.name].levels
        values = read_like(frame[column], levels, "the scenarios")
        if np.isnan(values).any():
            raise MnarError(f"Every scenario needs a value of {column!r}.")
        return values

    def matrix_at(values: Mapping[Ref, np.ndarray]) -> np.ndarray:
        return evaluate(terms, values.__getitem__, len(frame))

    refs = {ref for term in terms for ref in term.refs}
    names = {ref: _column_name(ref) for ref in refs}
    if before in refs and names[before] not in frame.columns:
        names[before] = "level"
    by_change = {now, before} <= refs and "change" in frame.columns
    values = {
        ref: read(ref, names[ref])
        for ref in sorted(refs)
        if names[ref] in frame.columns or not (by_change and ref in (now, before))
    }
    if by_change:
        change = read_like(frame["change"], None, "the scenarios")
        if now not in values and before not in values:
            # The level may go unsaid only if it makes no difference.
            low, high = np.nanquantile(spec.panel.read(before, submodel.rows), [0.1, 0.9])
            tried = [{now: level + change, before: level + 0 * change} for level in (low, high + 1)]
            if not np.allclose(matrix_at(values | tried[0]), matrix_at(values | tried[1]), equal_nan=True):
                require_columns(frame, ["level"], "the scenarios")
            values |= tried[1]
        values.setdefault(now, values.get(before, 0.0) + change)
        values.setdefault(before, values[now] - change)
        if not np.allclose(values[now] - values[before], change):
            raise MnarError(f"In every scenario, `change` must be a number: {now.name} minus `level`.")
    for term in terms:
        term.check(values.__getitem__, frame.index)
    matrix = matrix_at(values)
    return matrix[:, : len(predictor.coefficients)], matrix[:, len(predictor.coefficients) :].sum(axis=1)
