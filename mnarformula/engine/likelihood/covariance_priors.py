"""Priors on correlation and covariance matrices: their unconstrained coordinates, densities and draws.

A triangular matrix is a list of rows, each ending at the diagonal. Its entries may be numbers, traced
values, PyTensor variables, or arrays with one element a draw.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from mnarformula.engine.autodiff.arrays import Matrix, add_at, dot, join, take, total
from mnarformula.formula.refs import Values
from mnarformula.spec.types import Covariance, Spec

# Where standardised group SDs start, as shares of their prior's scale: the first, and the others.
_FIRST_SD, _OTHER_SD = 0.2, 0.1


class Variate(NamedTuple):
    """A vector of independent variables, with PyMC's name for their distribution and its arguments in order."""

    name: str
    distribution: str
    arguments: tuple[np.ndarray, ...]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an array of (variables, `n`)."""
        methods: dict[str, Callable[..., np.ndarray]] = {
            "Beta": rng.beta,
            "ChiSquared": rng.chisquare,
            "Normal": rng.normal,
            "HalfNormal": lambda sigma, size: np.abs(rng.normal(0, sigma, size)),
        }
        return methods[self.distribution](*self.arguments, (n, self.arguments[0].size)).T


class CovarianceBlock:
    """The parameters that one prior on a matrix covers.

    Attributes
    ----------
    places : ndarray of int
        The SDs if the prior covers them, and then the correlations.
    variates : list of Variate
        The independent variables of which they are a function.
    """

    variates: list[Variate]

    def __init__(self, covariance: Covariance, covers_sd: bool):
        self.covariance, self.size, self.covers_sd = covariance, covariance.sd.size, covers_sd
        self.places = np.append(covariance.sd[: self.size * covers_sd], covariance.correlation)
        self._root = np.eye(self.size) if covariance.prior is None else covariance.prior.root
        self._below = np.tril_indices(self.size, -1)

    def constrain(self, x: Values) -> tuple[Values, Values]:
        """Give the parameters at the coordinates `x`, and the log prior density of those coordinates."""
        raise NotImplementedError

    def unconstrain(self, parameters: np.ndarray) -> np.ndarray:
        """Give the block's coordinates, from all of a spec's parameters."""
        raise NotImplementedError

    def variates_at(self, parameters: np.ndarray) -> list[np.ndarray]:
        """Give values of `variates` that lead to these of a spec's parameters."""
        raise NotImplementedError

    def _factor_columns(self, variates: Sequence[Values], root: np.ndarray) -> list[Values]:
        """Give the columns of a matrix whose product with its transpose is the covariance."""
        raise NotImplementedError

    def entries(self, variates: Sequence[Values]) -> list[Values]:
        """Give each parameter, from the values of `variates`."""
        parts = self._parts(variates, self._root)
        sizes = [self.size] * self.covers_sd + [self._below[0].size]
        return [part[i] for part, size in zip(parts, sizes, strict=True) for i in range(size)]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an array of (`n`, places) from the prior."""
        variates = [variate.draw(n, rng) for variate in self.variates]
        return np.vstack(self._parts(variates, self._root[..., None])).T

    def _parts(self, variates: Sequence[Values], root: np.ndarray) -> list[Values]:
        """Give the SDs if the prior covers them, and the correlations."""
        columns, (i, j) = self._factor_columns(variates, root), self._below
        sd = dot(columns, columns) ** 0.5
        products = sum(take(column, i) * take(column, j) for column in columns)
        return [sd] * self.covers_sd + [products / (take(sd, i) * take(sd, j))]

    def _standardised_factor(self, parameters: np.ndarray) -> np.ndarray:
        """Give the Cholesky factor of the covariance, once the prior's root is divided out."""
        matrix = np.eye(self.size)
        matrix[self._below] = parameters[self.covariance.correlation]
        sd = parameters[self.covariance.sd] if self.covers_sd else np.ones(self.size)
        factor = np.linalg.solve(self._root, sd[:, None] * np.linalg.cholesky(matrix))
        upper = np.linalg.qr(factor.T, mode="r")
        return upper.T * np.sign(np.diag(upper))

    def _rows(self, below: Values) -> Matrix:
        """Split the entries below the diagonal into rows."""
        return [[below[i * (i - 1) // 2 + j] for j in range(i)] for i in range(self.size)]


class LKJ(CovarianceBlock):
    """LKJ correlations, through their partial correlations; with HalfNormal(1) SDs if it covers those."""

    def __init__(self, covariance: Covariance, covers_sd: bool):
        super().__init__(covariance, covers_sd)
        self._shapes = covariance.eta + (self.size - 2 - self._below[1]) / 2
        self._start = np.append(_FIRST_SD, np.full(self.size - 1, _OTHER_SD))
        self.variates = [Variate("partial", "Beta", (self._shapes, self._shapes))]
        self.variates += [Variate("standardised", "HalfNormal", (np.ones(self.size),))] * covers_sd

    def constrain(self, x: Values) -> tuple[Values, Values]:
        """Take logs of the SDs, and inverse hyperbolic tangents of the partial correlations."""
        logits = 2 * x[self.size * self.covers_sd :]
        variates = [special.expit(logits)]
        density = total(self._shapes * (special.log_expit(logits) + special.log_expit(-logits)))
        if self.covers_sd:
            variates.append(self._start * np.exp(x[: self.size]))
            density = density + total(x[: self.size] - 0.5 * np.square(variates[1]))
        return join(self._parts(variates, self._root)), density

    def unconstrain(self, parameters: np.ndarray) -> np.ndarray:
        """Undo `constrain`."""
        share, *sd = self.variates_at(parameters)
        return np.concatenate([*(np.log(each / self._start) for each in sd), special.logit(share) / 2])

    def variates_at(self, parameters: np.ndarray) -> list[np.ndarray]:
        """Give the partial correlations, moved to between 0 and 1, and the SDs."""
        factor = self._standardised_factor(parameters)
        # The length of each row from each column on; the first is the row's SD.
        remaining = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1])
        partial = factor[self._below] / remaining[self._below]
        return [(partial + 1) / 2] + [remaining[:, 0]] * self.covers_sd

    def _factor_columns(self, variates: Sequence[Values], root: np.ndarray) -> list[Values]:
        factor: Matrix = []
        for i, partials in enumerate(self._rows(2 * variates[0] - 1)):
            row, remaining = [], variates[1][i] if self.covers_sd else 1.0
            for partial in partials:
                row.append(partial * remaining)
                remaining = remaining * (1 - partial * partial) ** 0.5
            factor.append([*row, remaining])
        return [sum(factor[i][j] * root[:, i] for i in range(j, self.size)) for j in range(self.size)]


class InverseWishart(CovarianceBlock):
    """The inverse Wishart with its own degrees of freedom for each row, or the correlations of one.

    It is held as Bartlett's triangular factor of the precision. Each row regresses one variable on those
    before it, and a normal likelihood is quadratic in the row, so the posterior is nearly normal too.
    """

    def __init__(self, covariance: Covariance, covers_sd: bool, df: np.ndarray):
        super().__init__(covariance, covers_sd)
        self._df, count = df, self._below[0].size
        self.variates = [
            Variate("precision", "ChiSquared", (df,)),
            Variate("regression", "Normal", (np.zeros(count), np.ones(count))),
        ]

    def constrain(self, x: Values) -> tuple[Values, Values]:
        """Take logs of the factor's diagonal, and the entries below it as they are."""
        if self.covers_sd:
            log_diagonal, below = x[: self.size], x[self.size :]
            squares = np.exp(2 * log_diagonal)
            density = total(self._df * log_diagonal - 0.5 * squares) - 0.5 * total(np.square(below))
            return join(self._parts([squares, below], self._root)), density
        # Scaling a column changes no correlation. So the diagonal is 1, and integrating over the scale
        # leaves the rest of each column multivariate t.
        lengths = np.log1p(add_at(np.square(x), self._below[1], self.size))
        density = -0.5 * total((self._df + np.arange(self.size)[::-1]) * lengths)
        return join(self._parts([np.ones(self.size), x], self._root)), density

    def unconstrain(self, parameters: np.ndarray) -> np.ndarray:
        """Undo `constrain`."""
        factor = np.linalg.inv(self._standardised_factor(parameters))
        if self.covers_sd:
            return np.append(np.log(np.diag(factor)), factor[self._below])
        return (factor / np.diag(factor))[self._below]

    def variates_at(self, parameters: np.ndarray) -> list[np.ndarray]:
        """Give the squares of the factor's diagonal, and the entries below it."""
        factor = np.linalg.inv(self._standardised_factor(parameters))
        return [np.diag(factor) ** 2, factor[self._below]]

    def _factor_columns(self, variates: Sequence[Values], root: np.ndarray) -> list[Values]:
        # Solve `columns @ factor = root`, from the last column back.
        diagonal, rows = variates[0] ** 0.5, self._rows(variates[1])
        columns: dict[int, Values] = {}
        for j in reversed(range(self.size)):
            later = sum(column * rows[i][j] for i, column in columns.items())
            columns[j] = (root[:, j] - later) / diagonal[j]
        return list(columns.values())


class Toeplitz(CovarianceBlock):
    """Correlations that depend on the lag alone, through partial autocorrelations that are each uniform."""

    def __init__(self, covariance: Covariance):
        super().__init__(covariance, covers_sd=False)
        self.places = covariance.distinct_correlations
        self.variates = [Variate("partial", "Beta", (np.ones(self.places.size),) * 2)]

    def constrain(self, x: Values) -> tuple[Values, Values]:
        """Take inverse hyperbolic tangents of the partial autocorrelations."""
        density = total(special.log_expit(2 * x) + special.log_expit(-2 * x))
        return join(self.entries([special.expit(2 * x)])), density

    def unconstrain(self, parameters: np.ndarray) -> np.ndarray:
        """Undo `constrain`."""
        return special.logit(self.variates_at(parameters)[0]) / 2

    def variates_at(self, parameters: np.ndarray) -> list[np.ndarray]:
        """Give the partial autocorrelations, moved to between 0 and 1."""
        rho = np.append(1.0, parameters[self.places])
        partial = [linalg.solve_toeplitz(rho[:lag], rho[1 : lag + 1])[-1] for lag in range(1, rho.size)]
        return [(np.array(partial) + 1) / 2]

    def entries(self, variates: Sequence[Values]) -> list[Values]:
        """Give the correlation at each lag, by Durbin and Levinson's recursion."""
        rho: list[Values] = []
        slopes: list[Values] = []  # of a residual on those 1, 2, ... waves earlier
        unexplained: Values = 1.0
        for lag in range(self.places.size):
            partial = 2 * variates[0][lag] - 1
            rho.append(sum((a * b for a, b in zip(slopes, rho[::-1], strict=True)), partial * unexplained))
            slopes = [*(a - partial * b for a, b in zip(slopes, slopes[::-1], strict=True)), partial]
            unexplained = unexplained * (1 - partial * partial)
        return rho

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an array of (`n`, places) from the prior."""
        return np.vstack(self.entries([self.variates[0].draw(n, rng)])).T


def covariance_blocks(spec: Spec) -> list[CovarianceBlock]:
    """Give each set of SDs and correlations that has one prior."""
    blocks: list[CovarianceBlock] = []
    for covariance in (each for submodel in spec.submodels for each in submodel.covariances):
        if covariance.correlation.size and spec.parameters[covariance.correlation[0]].prior is None:
            if covariance.lags is not None:
                blocks.append(Toeplitz(covariance))
                continue
            covers_sd = spec.parameters[covariance.sd[0]].prior is None
            df = None if covariance.prior is None else covariance.prior.df
            blocks.append(
                LKJ(covariance, covers_sd) if df is None else InverseWishart(covariance, covers_sd, df)
            )
    return blocks
