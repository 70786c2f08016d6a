"""One coefficient of a linear or generalised linear regression, on many completed data sets at once."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from mnarformula.data.survey import Survey

_RANK_TOLERANCE = 1e-9  # of a singular value, relative to the largest, once the columns have unit length
_MOST_STEPS = 40
_TOLERANCE = 1e-7  # on the coefficient, which is a log odds ratio or a log rate ratio per scaled unit
_LARGEST_PREDICTOR = 30.0  # keeps the weights of separated rows above 0


@dataclass(frozen=True, eq=False)
class Regression:
    """A regression with the canonical link, of which one combination of the coefficients is wanted.

    Attributes
    ----------
    family : str
        ``"gaussian"``, ``"bernoulli"`` or ``"poisson"``.
    clusters : ndarray of int, (rows,), or None
        If given, each row's cluster, counted from 0, and the standard error is the cluster-robust one.
    survey : Survey or None
        If given, `clusters` are its PSUs, and the standard error is the design-based one.
    """

    family: str
    clusters: np.ndarray | None = None
    survey: Survey | None = None

    def fit(
        self, design: np.ndarray, contrast: np.ndarray, y: np.ndarray, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Give each data set's estimate, standard error, degrees of freedom and, under a design, deviations.

        An estimate that the data set does not determine is NaN. The first axis of each argument counts the
        data sets, and has length 1 if they are all alike.

        Parameters
        ----------
        design : ndarray, (data sets, rows, columns)
        contrast : ndarray, (data sets, columns)
        y, weights, offset : ndarray, (data sets, rows)
            A row with a weight of 0 is left out.
        """
        basis, outside = _orthonormal_basis(design, contrast)
        design, contrast = design @ basis, contrast @ basis
        mean, variance, estimate, inverse, rank = self._maximise(design, contrast, y, weights, offset)
        direction = np.matvec(inverse, contrast)
        gram = (design.mT * (weights * variance)[:, None]) @ design
        missed = np.linalg.norm(np.matvec(gram, direction) - contrast, axis=-1)
        estimate = np.where(outside | (missed > 1e-4 * np.linalg.norm(contrast, axis=-1)), np.nan, estimate)

        rows = np.count_nonzero(weights, axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.clusters is not None:
                members = sparse.csr_array(
                    (np.ones(y.shape[1]), (np.arange(y.shape[1]), self.clusters)),
                    shape=None if self.survey is None else (y.shape[1], self.survey.stratum.size),
                )
                totals = (weights * (y - mean) * np.matvec(design, direction)) @ members
                if self.survey is not None:
                    deviations = self.survey.deviations(totals.T).T
                    df = np.full(1, self.survey.subgroup_df(weights.mean(axis=0) @ members))
                    return estimate, np.linalg.norm(deviations, axis=-1), df, deviations
                count = np.count_nonzero(weights @ members, axis=-1)
                correction = count / (count - 1) * (rows - 1) / (rows - rank)
                squared_error, df = (
                    np.square(totals).sum(axis=-1) * correction,
                    np.minimum(count - 1, rows - rank),
                )
            elif self.family == "gaussian":
                df = rows - rank
                squared_error = np.vecdot(contrast, direction) * np.vecdot(weights, np.square(y - mean)) / df
            else:
                squared_error, df = np.vecdot(contrast, direction), np.full(1, np.inf)
            return estimate, np.sqrt(squared_error), df

    def _maximise(
        self, design: np.ndarray, contrast: np.ndarray, y: np.ndarray, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Reweight least squares until the contrast settles, whatever separation does to other columns.

        Returns the fitted means, their variances, the contrast, the information's inverse, and its rank.
        """
        mean, variance, working, estimate = y, np.ones((1, 1)), y, np.full(1, np.nan)
        if self.family != "gaussian":
            start = special.logit((y + 0.5) / 2) if self.family == "bernoulli" else np.log(y + 0.1)
            mean, variance, working = self._linearised(start, y)
        for _ in range(_MOST_STEPS):
            weighted = design.mT * (weights * variance)[:, None]
            inverse, rank = _pseudo_inverse(weighted @ design)
            coefficients = np.matvec(inverse, np.matvec(weighted, working - offset))
            predictor = np.matvec(design, coefficients) + offset
            previous, estimate = estimate, np.vecdot(coefficients, contrast)
            if self.family == "gaussian":
                return predictor, variance, estimate, inverse, rank
            settled = np.abs(estimate - previous) < _TOLERANCE * (1 + np.abs(estimate))
            if settled.all():
                break
            mean, variance, working = self._linearised(predictor, y)
        # Under separation the estimate stops only because the predictor is capped.
        leverage = np.abs(np.matvec(design, np.matvec(inverse, contrast))) * weights * variance
        separated = np.vecdot(leverage, variance < 1e-9) > 0.1 * leverage.sum(axis=-1)
        return mean, variance, np.where(settled & ~separated, estimate, np.nan), inverse, rank

    def _linearised(self, predictor: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        predictor = np.clip(predictor, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR)
        mean = special.expit(predictor) if self.family == "bernoulli" else np.exp(predictor)
        variance = mean * (1 - mean) if self.family == "bernoulli" else mean
        return mean, variance, predictor + (y - mean) / variance


def _orthonormal_basis(design: np.ndarray, contrast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the matrix that makes the columns orthonormal without the aliased ones, and mark contrasts of those."""
    stacked = design.reshape(-1, design.shape[-1])
    lengths = np.linalg.norm(stacked, axis=0)
    lengths[lengths == 0] = 1.0
    _, sizes, directions = np.linalg.svd(np.linalg.qr(stacked / lengths, mode="r"), full_matrices=False)
    kept = sizes > _RANK_TOLERANCE * sizes[0]
    scaled, directions = contrast / lengths, directions[kept]
    lost = np.linalg.norm(scaled - scaled @ directions.T @ directions, axis=-1)
    return (directions / lengths).T / sizes[kept], lost > 1e-6 * np.linalg.norm(scaled, axis=-1)


def _pseudo_inverse(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert symmetric matrices as far as they can be, and give their ranks."""
    sizes, directions = np.linalg.eigh(gram)
    kept = sizes > 1e-12 * sizes[:, -1:]
    reciprocals = np.divide(1.0, sizes, out=np.zeros_like(sizes), where=kept)
    return (directions * reciprocals[:, None]) @ directions.mT, kept.sum(axis=-1)
