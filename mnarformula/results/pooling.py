"""Rubin's rules for analyses of completed data sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.inputs import is_number

# What a summary adds for an analysis that is pooled.
POOLED_COLUMNS = ("df", "p", "missing_information")
_JACKKNIFE_GROUPS = 50


def pool(estimates: Any, standard_errors: Any, df: float | None = None) -> pd.DataFrame:
    """Combine the analyses of several completed data sets by Rubin's rules.

    Parameters
    ----------
    estimates, standard_errors : array, DataFrame or list of Series
        One entry for each completed data set; or one row for each, with a column for each coefficient.
    df : float, optional
        The residual degrees of freedom of one analysis. Give it for small samples, to get Barnard and
        Rubin's degrees of freedom.

    Returns
    -------
    DataFrame
        One row a coefficient. ``sd`` is the pooled standard error, and ``lower`` and ``upper`` bound a 95%
        t interval on ``df`` degrees of freedom. ``mcse_mean`` is the error that comes from using few
        data sets, ``missing_information`` the fraction of information that is missing, and ``p`` the two-sided
        p-value for a true value of 0.

    Examples
    --------
    >>> pool([1.0, 1.2, 1.1], [0.3, 0.3, 0.3])[["mean", "sd"]].round(3)
              mean     sd
    estimate   1.1  0.321
    """
    values, errors = _table(estimates, "estimates"), _table(standard_errors, "standard_errors")
    if values.shape != errors.shape:
        raise MnarError(f"`estimates` has shape {values.shape}, but `standard_errors` has {errors.shape}.")
    if (
        not any(isinstance(table.columns, pd.RangeIndex) for table in (values, errors))
        and values.shape[1] > 1
    ):
        if set(values.columns) != set(errors.columns):
            raise MnarError("`estimates` and `standard_errors` name different coefficients.")
        errors = errors[values.columns]
    m = len(values)
    if m < 2:
        raise MnarError("Rubin's rules need the analyses of at least 2 completed data sets, one a row.")
    if (errors.to_numpy() <= 0).any():
        raise MnarError("`standard_errors` must be positive.")
    if df is not None and not (is_number(df) and df > 0):
        raise MnarError(f"`df` must be positive; it is {df!r}.")

    estimated = values.to_numpy()
    moments = estimated.mean(axis=0), estimated.var(axis=0, ddof=1), np.square(errors.to_numpy()).mean(axis=0)
    return pd.DataFrame(
        _rubins_rules(*moments, m, np.inf if df is None else df),
        index=["estimate"] if list(values.columns) == [0] else values.columns,
    )


def _rubins_rules(mean: Any, between: Any, within: Any, m: Any, df: float) -> dict[str, Any]:
    """Pool `m` analyses, from their mean and their variances between and within data sets."""
    total = within + (1 + 1 / m) * between
    share = (1 + 1 / m) * between / total
    inverse_df = share**2 / (m - 1)
    if np.isfinite(df):
        inverse_df = inverse_df + (df + 3) / ((df + 1) * df * (1 - share))
    with np.errstate(divide="ignore"):
        freedom = 1 / inverse_df
    return _t_inference(
        mean, np.sqrt(total), freedom, np.sqrt(between / m), share + (1 - share) * 2 / (freedom + 3)
    )


def _t_inference(mean: Any, sd: Any, df: Any, mcse: Any, missing_information: Any) -> dict[str, Any]:
    half_width = special.stdtrit(df, INTERVAL[1]) * sd
    return {
        "mean": mean,
        "sd": sd,
        "lower": mean - half_width,
        "upper": mean + half_width,
        "mcse_mean": mcse,
        "df": df,
        "missing_information": missing_information,
        "p": 2 * special.stdtr(df, -np.abs(mean) / sd),
    }


@dataclass(frozen=True, eq=False)
class Analysed:
    """One analysis of each completed data set, in the order of the posterior draws that completed them.

    Attributes
    ----------
    df : float
        The residual degrees of freedom of one analysis.
    """

    estimates: np.ndarray
    standard_errors: np.ndarray
    df: float

    def pooled(self) -> dict[str, float]:
        """Apply Rubin's rules. If no imputed value bears on the estimate, the one analysis stands as it is."""
        mean, within = self.estimates.mean(), np.square(self.standard_errors).mean()
        if not np.ptp(self.estimates):
            return _t_inference(mean, np.sqrt(within), self.df, 0.0, 0.0)
        row = _rubins_rules(mean, self.estimates.var(ddof=1), within, len(self.estimates), self.df)
        return row | {"mcse_mean": self.monte_carlo_error("mean")}

    def monte_carlo_error(self, column: str) -> float:
        """Jackknife a column of `pooled`, leaving out runs of data sets because neighbours may be correlated."""
        m = len(self.estimates)
        if not np.ptp(self.estimates):
            return 0.0
        if m < 3:
            return float(self.estimates.std(ddof=1) / np.sqrt(m)) if column == "mean" else np.nan
        count = min(m, _JACKKNIFE_GROUPS)
        group, deviations = np.arange(m) * count // m, self.estimates - self.estimates.mean()
        size, total, squares, variances = (
            values.sum() - np.bincount(group, values)
            for values in (np.ones(m), deviations, np.square(deviations), np.square(self.standard_errors))
        )
        between = np.maximum(squares - np.square(total) / size, 0.0) / (size - 1)
        left_out = _rubins_rules(total / size, between, variances / size, size, self.df)[column]
        return float(np.sqrt((count - 1) * left_out.var()))

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the t distribution that Rubin's rules give."""
        row = self.pooled()
        noise = rng.standard_t(row["df"], count) if np.isfinite(row["df"]) else rng.standard_normal(count)
        return row["mean"] + row["sd"] * noise


def _table(values: Any, name: str) -> pd.DataFrame:
    try:
        table = pd.DataFrame(list(values) if isinstance(values, tuple) else values).astype(float)
    except (TypeError, ValueError):
        raise MnarError(f"`{name}` must hold numbers, one row for each completed data set.") from None
    if not np.isfinite(table.to_numpy()).all():
        raise MnarError(f"`{name}` holds missing or infinite values; each data set needs every coefficient.")
    return table
