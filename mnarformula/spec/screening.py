"""Quick regressions on a variable's observed rows, to learn which further columns predict it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, special

from mnarformula.spec.columns import moments

# More rows than this would show only departures too small to matter, and would slow `Model` down.
MOST_ROWS = 4000
# Screening uses at most one column for this many rows.
ROWS_PER_COLUMN = 10
# A term or a group effect that the model of interest lacks is added at this p-value...
_SIGNIFICANT = 0.002
# ...and a term only if it also explains this share of what was left unexplained.
_LEAST_SHARE = 0.005
# Steps of EM or of reweighted least squares. The fits only guide a choice, so they need not converge.
_CENSORED_STEPS, _REWEIGHTING_STEPS = 20, 6


def basis(matrix: np.ndarray) -> np.ndarray:
    """Give orthonormal columns that span those of `matrix`, which have comparable scales."""
    if not matrix.size:
        return matrix
    values, vectors = linalg.eigh(matrix.T @ matrix)
    kept = values > 1e-9 * len(matrix)
    return matrix @ (vectors[:, kept] / np.sqrt(values[kept]))


def standardised(matrix: np.ndarray) -> np.ndarray:
    """Centre and scale each column, with 0 for a gap."""
    mean, sd = moments(matrix)
    return np.nan_to_num((matrix - mean) / np.where(sd > 0, sd, np.inf))


@dataclass(frozen=True, eq=False)
class Regression:
    """Weighted least squares with an intercept for each group.

    Attributes
    ----------
    group : ndarray of int
        Each row's group, counted from 0.
    root_weight : ndarray
        A column: the square root of each row's weight.
    columns : ndarray
        Rows by an orthonormal basis of the weighted predictors, free of the groups' means.
    """

    group: np.ndarray
    root_weight: np.ndarray
    columns: np.ndarray

    @classmethod
    def on(
        cls, matrix: np.ndarray, group: np.ndarray | None = None, weight: np.ndarray | None = None
    ) -> Self:
        """Prepare to regress on the columns of `matrix`."""
        size = len(matrix)
        codes = np.zeros(size, int) if group is None else np.unique(group, return_inverse=True)[1]
        root_weight = np.ones(size) if weight is None else np.sqrt(weight / weight.mean())
        return cls(codes, root_weight[:, None], np.zeros((size, 0))).adding(matrix)

    def adding(self, matrix: np.ndarray) -> Self:
        """Regress on more columns."""
        more = basis(self.residuals(standardised(matrix)))
        return type(self)(self.group, self.root_weight, np.hstack([self.columns, more]))

    @property
    def degrees_of_freedom(self) -> int:
        """Those left for the residuals."""
        return int(self.group.size - self.group.max() - 1 - self.columns.shape[1])

    def residuals(self, responses: np.ndarray) -> np.ndarray:
        """Give the weighted residuals of `responses`, rows by any number of columns."""
        weight = np.square(self.root_weight[:, 0])
        means = np.zeros((self.group.max() + 1, responses.shape[1]))
        for place, column in enumerate(responses.T):
            means[:, place] = np.bincount(self.group, weight * column)
        means /= np.bincount(self.group, weight)[:, None]
        centred = (responses - means[self.group]) * self.root_weight
        return centred - self.columns @ (self.columns.T @ centred)


@dataclass(frozen=True, eq=False)
class NormalFit:
    """Normal regressions of several responses, each array rows by responses.

    Attributes
    ----------
    completed, squares : ndarray
        Each value and its squared standardised residual; for a censored value, their expectations.
    sigma : ndarray
        One a response.
    """

    fitted: np.ndarray
    sigma: np.ndarray
    completed: np.ndarray
    squares: np.ndarray


def fit_normal(regression: Regression, responses: np.ndarray, side: np.ndarray) -> NormalFit:
    """Fit by least squares, or by EM if `side` marks rows as censored from below (-1) or above (1)."""
    censored = np.flatnonzero(side)
    completed, variance, sign = responses.copy(), np.zeros(responses.shape), side[censored, None]
    for _ in range(_CENSORED_STEPS if censored.size else 1):
        fitted = completed - regression.residuals(completed)
        sigma = np.sqrt((np.square(completed - fitted) + variance).mean(axis=0))
        limit = sign * (responses[censored] - fitted[censored]) / sigma
        hazard = np.sqrt(2 / np.pi) / special.erfcx(limit / np.sqrt(2))
        completed[censored] = fitted[censored] + sign * sigma * hazard
        variance[censored] = np.square(sigma) * (1 + hazard * (limit - hazard))
    return NormalFit(fitted, sigma, completed, (np.square(completed - fitted) + variance) / np.square(sigma))


def linearised(matrix: np.ndarray, y: np.ndarray, binary: bool) -> tuple[np.ndarray, np.ndarray]:
    """Give the working response and weights of a logistic regression, or else a Poisson one."""
    mean = (y + (y.sum() + 0.5) / (y.size + 1)) / 2
    eta = special.logit(mean) if binary else np.log(mean)
    for _ in range(_REWEIGHTING_STEPS):
        mean = special.expit(eta) if binary else np.exp(eta)
        weight = mean * (1 - mean) if binary else mean
        working = eta + (y - mean) / weight
        regression = Regression.on(matrix, weight=weight)
        residuals = regression.residuals(working[:, None]) / regression.root_weight
        eta = np.clip(working - residuals[:, 0], -10, 10 if binary else 30)
    return working, weight


def score_test(scores: np.ndarray, unit: np.ndarray | None = None) -> float:
    """Give the p-value that `scores` (rows by columns) have mean 0, with a variance robust within each `unit`."""
    if unit is not None:
        codes = np.unique(unit, return_inverse=True)[1]
        sums = np.zeros((codes.max() + 1, scores.shape[1]))
        np.add.at(sums, codes, scores)
        scores = sums
    # The statistic is the explained sum of squares when a constant is regressed on the scores.
    slopes, _, rank, _ = np.linalg.lstsq(scores, np.ones(len(scores)), rcond=1e-8)
    return float(special.chdtrc(rank, max((scores @ slopes).sum(), 0.0))) if rank else 1.0


def select(regression: Regression, y: np.ndarray, blocks: Mapping[str, np.ndarray]) -> list[str]:
    """Add blocks of columns to a regression of `y`, the most significant first, for as long as any is."""
    chosen: list[str] = []
    waiting = {name: standardised(block) for name, block in blocks.items()}
    while waiting and regression.columns.shape[1] < y.size / ROWS_PER_COLUMN:
        residuals = regression.residuals(y[:, None])[:, 0]
        evidence = {}
        for name, block in waiting.items():
            added = basis(regression.residuals(block))
            explained = added.T @ residuals
            if explained @ explained > _LEAST_SHARE * (residuals @ residuals):
                evidence[name] = score_test(added * residuals[:, None])
        significant = [name for name in evidence if evidence[name] < _SIGNIFICANT]
        if not significant:
            break
        chosen.append(min(significant, key=evidence.__getitem__))
        regression = regression.adding(waiting[chosen[-1]])
        waiting = {name: waiting[name] for name in significant if name != chosen[-1]}
    return [name for name in blocks if name in chosen]


def is_clustered(scores: np.ndarray, group: np.ndarray) -> bool:
    """Test whether `scores` with a mean of 0, such as residuals, are alike within groups."""
    codes = np.unique(group, return_inverse=True)[1]
    sums, squares, fourth = (np.bincount(codes, scores**power) for power in (1, 2, 4))
    products, variance = (sums**2 - squares).sum(), 2 * (squares**2 - fourth).sum()
    return bool(products > -special.ndtri(_SIGNIFICANT) * np.sqrt(max(variance, 0.0)) > 0)
