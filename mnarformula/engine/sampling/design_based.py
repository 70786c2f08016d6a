"""Rescale the draws of a weighted posterior to the design-based covariance (Williams and Savitsky 2020).

That covariance is the sandwich ``inv(H) @ (J + P) @ inv(H)``. H is the log posterior's curvature, J the
design-based variance of the weighted score, and P the prior's share of H. Without P, a parameter on which the
data say little, such as a delta, would lose the spread of its prior.
"""

from dataclasses import replace

import numpy as np

from mnarformula.data.survey import Survey
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.merging import representatives
from mnarformula.engine.posterior import DesignErrors, Posterior
from mnarformula.engine.sampling.laplace import Mode, hessian
from mnarformula.engine.summary import t_over_normal
from mnarformula.engine.threads import Work

# In posterior SDs, for the scores by differences.
_STEP = 1e-4
_NOTABLE_MODE = 0.01


def rescaled(
    posterior: Posterior,
    target: Target,
    points: np.ndarray,
    modes: list[Mode],
    work: Work,
) -> Posterior:
    """Give a weighted `posterior`, whose flat draws are the `points` of `target`, its design-based spread."""
    survey = target.factors.spec.survey
    assert survey is not None
    work.stage("Allowing for the design")
    nearest = np.argmin([mode.distance(points) for mode in modes], axis=0)
    main = modes[np.bincount(nearest).argmax()]
    # From here on, coordinates are those in which H is the identity.
    peak, root = main.point, main.metric.root
    stand_in = representatives(target.factors, target.plan)
    scores = survey.deviations(_psu_scores(target, survey, stand_in, peak, root, work))
    # Other studies' rows were not sampled under the design, so they count with the prior.
    outside = target.with_plan(target.plan, np.bincount(stand_in, survey.psu < 0, stand_in.size))
    prior = _square_root(root.T @ hessian(outside, peak, main.metric.dense, work) @ root)
    left, sizes, right = np.linalg.svd(np.vstack([scores, prior]), full_matrices=False)
    loadings = left[: len(scores)]

    centres = np.zeros(points.shape)
    for mode in np.unique(nearest):
        centres[nearest == mode] = points[nearest == mode].mean(axis=0)
    factors = np.linalg.solve(root, (points - centres).T).T @ right.T
    # Only the design's part of the variance is estimated from few PSUs, so only that part is stretched.
    extra = t_over_normal(survey.effective_df(np.square(survey.totals(survey.weights)))) - 1
    steps = ((factors + extra * (factors @ (loadings.T @ loadings))) * sizes) @ right @ root.T
    values = target.natural(centres + steps)
    information = max(target.size - np.square(prior).sum(), 1.0)
    errors = DesignErrors(
        factors.astype(np.float32),
        loadings.astype(np.float32),
        float(np.square(scores).sum() / information),
    )
    return replace(
        posterior,
        values=values.reshape(posterior.values.shape),
        problems=(*posterior.problems, *_mode_problems(posterior)),
        design=errors,
    )


def _psu_scores(
    target: Target, survey: Survey, stand_in: np.ndarray, peak: np.ndarray, root: np.ndarray, work: Work
) -> np.ndarray:
    """Give PSUs by columns of `root`: the slope of each PSU's weighted log likelihood along each."""
    at_peak = target.by_person(peak)

    def slopes(direction: np.ndarray) -> np.ndarray:
        change = target.by_person(peak + _STEP * direction) - at_peak
        return survey.totals(survey.weights * change[stand_in]) / _STEP

    return np.column_stack(work.map(slopes, root.T))


def _square_root(matrix: np.ndarray) -> np.ndarray:
    """Give R such that ``R.T @ R`` is a symmetric `matrix` without its negative part."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(np.maximum(values, 0.0))).T


def _mode_problems(posterior: Posterior) -> list[str]:
    if posterior.mode_masses[1:].sum() < _NOTABLE_MODE:
        return []
    return [
        f"The posterior has {len(posterior.modes)} separate modes, and their shares do not allow for the "
        "design. Fix the deltas and run `sensitivity`, or give them informative priors."
    ]
