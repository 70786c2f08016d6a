"""The derivative of each posterior mean in each delta, at 0, from one fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.engine.conditional.gradients import delta_scores, posterior_gradients
from mnarformula.engine.posterior import Posterior, Settings
from mnarformula.engine.sampling.sample import sample
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from mnarformula.results.protocols import ModelLike
from mnarformula.results.quantities import quantity_draws, resolved
from mnarformula.sensitivity.implied import MOST_ROWS, delta_models, subject_models
from mnarformula.spec.types import Predictor, Spec, SubModel

# Control variates are fitted to the draws, so they need many draws for each coordinate.
DRAWS_PER_CONTROL = 10


def local_sensitivity(model: ModelLike, posterior: Posterior, quantities: Any = None) -> pd.DataFrame:
    """Differentiate posterior means in the deltas; see `Fit.local_sensitivity`.

    The derivative is the posterior covariance with the score of the log posterior in that delta, plus the
    mean of the quantity's own derivative.
    """
    spec = model.spec
    _check_at_zero(model)
    _check_existence(spec, posterior)
    if posterior.design is not None:
        # The identity holds for the weighted posterior itself, whose mean the rescaled draws share.
        posterior = sample(spec, Settings(seed=posterior.seed, progressbar=False, rescale=False), posterior)
    free = [parameter.label for parameter in spec.parameters if not parameter.fixed]
    wanted = resolved(model.built, free if quantities is None else quantities)

    # A term that the model fixes at 0 would be dropped, and could not move.
    freed = model.update(priors=dict.fromkeys(spec.deltas))

    def evaluate(at: Posterior) -> np.ndarray:
        by_name = quantity_draws(freed.built, at, wanted, resample=False)
        return np.column_stack([draws.ravel() for draws in by_name.values()])

    draws = np.arange(len(posterior.flat))
    scores = delta_scores(spec, posterior, draws) + _prior_scores(spec, posterior)
    slopes = covariance(evaluate(posterior), scores, *posterior_gradients(spec, posterior, draws))
    for column, label in enumerate(spec.deltas):
        # An average over imputed covariates moves with delta even if no parameter does.
        step = 0.05 * spec.parameter(label).unit
        up, down = (evaluate(_moved(posterior, spec.position[label], size)) for size in (step, -step))
        slopes[:, column] += (up - down).mean(axis=0) / (2 * step)
    return pd.DataFrame(slopes, index=list(wanted), columns=list(spec.deltas))


def covariance(
    values: np.ndarray, scores: np.ndarray, points: np.ndarray, gradients: np.ndarray
) -> np.ndarray:
    """Estimate the covariance of `values` with `scores`, with Stein's identity as a control variate.

    The covariance of the log posterior's `gradients` with the `points` is exactly minus the identity matrix.
    How far the draws miss that tells their error in every other covariance: wholly so, if the posterior is
    normal and the values and scores are linear.
    """
    values, scores, points, gradients = (
        each - each.mean(axis=0) for each in (values, scores, points, gradients)
    )
    count, size = points.shape
    plain = values.T @ scores / count
    if not size or count < DRAWS_PER_CONTROL * size:
        return plain
    on_gradients, on_points = np.linalg.lstsq(gradients, values)[0], np.linalg.lstsq(points, scores)[0]
    return plain - on_gradients.T @ (np.eye(size) + gradients.T @ points / count) @ on_points


def _moved(posterior: Posterior, place: int, size: float) -> Posterior:
    values = posterior.values.copy()
    values[..., place] = size
    return replace(posterior, values=values)


def _prior_scores(spec: Spec, posterior: Posterior) -> np.ndarray:
    """Differentiate the elicited priors, under which other coefficients move with a delta."""
    scores = np.zeros(posterior.flat.shape)
    for prior in spec.joint_priors:
        gaps = posterior.flat[:, prior.parameters] - prior.mean
        scores[:, prior.parameters] -= np.linalg.solve(prior.covariance, gaps.T).T
    return scores[:, spec.delta_places]


def _check_at_zero(model: ModelLike) -> None:
    spec = model.spec
    if model.pattern_mixture is not None:
        raise MnarError(
            "A PatternMixture's shifts need no refitting, so use `sensitivity` for exact results."
        )
    if not spec.deltas:
        raise MnarError(
            "This model has no deltas. Put the value that goes missing into a missingness "
            "formula, and fix its coefficient at 0."
        )
    if any(spec.parameter(label).prior != 0.0 for label in spec.deltas):
        raise MnarError(
            "Local sensitivity needs a fit with every delta fixed at 0: "
            "model.update(priors=dict.fromkeys(model.deltas, 0)).fit()."
        )


def _check_existence(spec: Spec, posterior: Posterior) -> None:
    """Refuse a delta whose column has no mean, because it outgrows the tails of t errors."""
    for submodel in delta_models(spec):
        owner = subject_models(spec, submodel.subject)[-1]
        if "nu" not in owner.family.auxiliary:
            continue
        freedom = np.quantile(posterior.flat[:, owner.auxiliary["nu"]], 0.05)
        far = 1e3 * np.nanstd(owner.to_line(spec.panel.variables[owner.response].values))
        for predictor in submodel.predictors:
            parameters = [spec.parameters[j] for j in predictor.coefficients]
            typical = np.array([1 / parameter.unit for parameter in parameters])
            sizes = [typical + _sizes(spec, submodel, predictor, owner, at) for at in (50, 100, far, 2 * far)]
            # The exponential is capped, so it shows only nearby; a power shows only far out.
            unbounded = (sizes[1] > 1e6 * sizes[0]) | (np.log2(sizes[3] / sizes[2]) > freedom - 0.05)
            if unbounded.any():
                label = parameters[int(np.argmax(unbounded))].label
                raise MnarError(
                    f"The local sensitivity index does not exist for {label!r}: under t errors for "
                    f"{owner.transform.text}, its term has no mean. Use `sensitivity` for a grid, put "
                    f"the term on the scale of {owner.transform.text}, or assume normal errors."
                )


def _sizes(
    spec: Spec, submodel: SubModel, predictor: Predictor, owner: SubModel, distance: float
) -> np.ndarray:
    """Find each column's largest size when the unseen value lies `distance` from its mean, on either side."""
    rows = submodel.rows[:: 1 + len(submodel.rows) // MOST_ROWS]
    centre = np.nanmean(owner.to_line(spec.panel.variables[owner.response].values))

    def read(ref: Ref) -> np.ndarray:
        if ref == Ref(owner.response):
            return owner.to_raw(centre + np.array([[-distance], [distance]]))
        return np.zeros(len(rows)) if ref.effect else spec.panel.read(ref, rows)

    with np.errstate(all="ignore"):
        columns = [column for term in predictor.terms for column in term.columns(read)]
    return np.array([np.nan_to_num(np.abs(column), posinf=1e290).max() for column in columns])
