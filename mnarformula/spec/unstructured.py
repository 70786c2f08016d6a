"""The default prior of an unstructured covariance, under which intervals are the usual ones of MMRM.

With complete data on p waves, n people and k coefficients a wave, an inverse Wishart prior with nu degrees
of freedom and a small scale gives each effect a t posterior with n - k + nu - p + 1. So nu = p - 1, which is
improper, gives the exact t interval (Geisser and Cornfield 1963). We take nu = p, and make the one extra
degree of freedom typical of the data by scaling it to the least-squares residuals.
"""

import numpy as np

from mnarformula.spec.columns import Columns, evaluate, observed_on
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.types import CovariancePrior

_FEWEST_RESIDUALS = 3  # with fewer, a wave takes the scale of all the waves
_MOST_CORRELATION = 0.99  # keeps the scale matrix well away from singular
_ROBUST_ROUNDS = 8  # of reweighting; the scale need only be of the right size


def covariance_default(
    model_frame: ModelFrame, draft: Draft, columns: Columns, spread: float, people: np.ndarray
) -> CovariancePrior:
    """Give the prior of some `people`'s matrix; `columns` are the mean's, and `spread` is the response's SD."""
    residuals = _residuals_by_wave(model_frame, draft, columns)[people]
    seen = ~np.isnan(residuals)
    squares, counts = np.nansum(residuals**2, axis=0), seen.sum(axis=0)
    pooled = np.sqrt(squares.sum() / max(counts.sum(), 1))
    sd = np.sqrt(squares / np.maximum(counts, 1))
    # An exact fit, as of a change from baseline at baseline, leaves only rounding error.
    exact = 1e-8 * spread
    sd = np.where((counts >= _FEWEST_RESIDUALS) & (sd > exact), sd, pooled if pooled > exact else spread)

    steps = np.diff(residuals / sd, axis=1)
    steps = steps[~np.isnan(steps)]
    correlation = np.clip(1 - np.mean(steps**2) / 2, 0.0, _MOST_CORRELATION) if steps.size else 0.0
    matrix = correlation + (1 - correlation) * np.eye(sd.size)
    return CovariancePrior(sd[:, None] * np.linalg.cholesky(matrix), _degrees_of_freedom(seen))


def correlation_default(size: int) -> CovariancePrior:
    """Give the prior of the correlations alone, for scales that have priors of their own.

    Each is uniform (Barnard, McCulloch and Meng 2000). Unlike LKJ, this lets all of them be high at once.
    """
    return CovariancePrior(np.eye(size), np.arange(size) + 2.0)


def _degrees_of_freedom(seen: np.ndarray) -> np.ndarray:
    """Give those of each wave's variance given the earlier waves; `seen` is (people, waves).

    For complete data the j-th has j, which is the inverse Wishart with nu = p. That understates the variance,
    by just enough to offset the noise in the wave's slopes on the earlier ones. The offset is due only for
    people who are seen at both, so each earlier wave counts 2 f - 1, where f is the share who are.
    """
    both = seen.T @ seen.astype(float)
    shares = both / np.maximum(np.diag(both), 1)
    return 1 + np.maximum(np.tril(2 * shares - 1, -1).sum(axis=1), 0)


def _residuals_by_wave(model_frame: ModelFrame, draft: Draft, columns: Columns) -> np.ndarray:
    """Give least-squares residuals as (people, waves), NaN where the response is missing."""
    panel, family = model_frame.panel, draft.family
    y = family.line.forward(draft.transform.forward(model_frame.values(draft.response, draft.rows)))
    seen = ~np.isnan(y)
    rows = draft.rows[seen]
    y = y[seen] - np.nansum(evaluate(draft.design.offsets, observed_on(panel, rows), rows.size), axis=1)
    matrix = np.where(np.isnan(columns.matrix), columns.mean, columns.matrix)[seen]
    matrix = matrix / np.where(columns.sd > 0, columns.sd, 1.0)

    weights = np.ones(y.size)
    for _ in range(_ROBUST_ROUNDS if "nu" in family.auxiliary else 1):
        fitted, _, rank, _ = np.linalg.lstsq(matrix * weights[:, None], y * weights)
        raw = y - matrix @ fitted
        residuals = raw * weights
        # Under t errors an outlier counts as three median residuals, so that it cannot set the scale.
        limit = 3 * np.median(np.abs(raw))
        weights = np.divide(limit, np.abs(raw), out=np.ones(y.size), where=np.abs(raw) > limit)

    table = np.full((panel.person.max() + 1, len(panel.waves)), np.nan)
    table[panel.person[rows], panel.wave[rows]] = residuals * np.sqrt(y.size / max(y.size - rank, 1))
    return table
