"""The one table in which draws are summarised."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import special

COLUMNS = ("mean", "sd", "lower", "upper", "mcse_mean", "ess_bulk", "r_hat")
INTERVAL = (0.025, 0.975)
_BLOCK = 2**18  # values handled at once, so that temporaries stay in the cache
_FEWEST_DRAWS = 4  # below this ArviZ has no diagnostics
# With fewer degrees of freedom a t interval is too wide for its draws to have a useful mean.
FEWEST_DF = 2.0


def t_over_normal(df: float) -> float:
    """Give the factor that stretches a normal interval to a t interval."""
    return special.stdtrit(max(df, FEWEST_DF), INTERVAL[1]) / special.ndtri(INTERVAL[1])


def summarise(
    draws: np.ndarray, names: Sequence[Any] | pd.Index, weights_ess: float = np.inf
) -> pd.DataFrame:
    """Summarise draws, one row a name.

    Parameters
    ----------
    draws : ndarray
        Chains by draws by names.
    weights_ess : float
        The effective size of the importance weights by which the draws were resampled, if they were.
        No ESS then exceeds it. Repeats are neighbours, so the usual ESS sees what each costs a mean.

    Returns
    -------
    DataFrame
        A constant has no error and an R-hat of 1. A column with a NaN or an infinity is all NaN.
    """
    chains, length, count = draws.shape
    table = np.full((count, len(COLUMNS)), np.nan)
    width = max(1, _BLOCK // (chains * length))
    for start in range(0, count, width):
        block = np.ascontiguousarray(np.moveaxis(draws[:, :, start : start + width], -1, 0), dtype=float)
        finite = np.flatnonzero(np.isfinite(block).all(axis=(1, 2)))
        if finite.size:
            table[start + finite] = _summarise_block(block[finite], weights_ess)
    index = names if isinstance(names, pd.Index) else pd.Index(list(names), tupleize_cols=False)
    return pd.DataFrame(table, index=index, columns=list(COLUMNS))


def _summarise_block(block: np.ndarray, weights_ess: float) -> np.ndarray:
    flat = block.reshape(len(block), -1)
    ordered = np.sort(flat, axis=1)
    varies = ordered[:, 0] < ordered[:, -1]
    mean = np.where(varies, flat.mean(axis=1), flat[:, 0])
    sd = np.zeros(len(block))
    ess, ess_mean = np.full((2, len(block)), float(flat.shape[1]))
    r_hat = np.ones(len(block))
    if varies.any():
        sd[varies] = flat[varies].std(axis=1, ddof=1)
        ess[varies], ess_mean[varies], r_hat[varies] = _diagnostics(block[varies])
    ess = np.minimum(ess, weights_ess)
    mcse = sd / np.sqrt(np.minimum(ess_mean, weights_ess))
    return np.column_stack([mean, sd, *np.quantile(ordered, INTERVAL, axis=1), mcse, ess, r_hat])


def _diagnostics(block: np.ndarray) -> tuple[Any, Any, Any]:
    """Give the bulk ESS, the mean's ESS and the rank R-hat, ranking all columns at once for speed."""
    half = block.shape[2] // 2
    if half < _FEWEST_DRAWS:
        return np.nan, np.nan, np.nan
    split = np.concatenate([block[:, :, :half], block[:, :, -half:]], axis=1)
    bulk = _normal_scores(split)
    tail = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    with np.errstate(divide="ignore", invalid="ignore"):  # a binary column can fold to a constant
        r_hat = np.fmax(*(array_stats.rhat(scores, method="identity") for scores in (bulk, tail)))
    # ArviZ takes a column in tiny units for a constant.
    ess_mean = array_stats.ess(split / np.ptp(block, axis=(1, 2), keepdims=True), method="identity")
    return array_stats.ess(bulk, method="identity"), ess_mean, r_hat


def _normal_scores(block: np.ndarray) -> np.ndarray:
    """Replace each column's values by the normal quantiles of their ranks, ties averaged."""
    flat = block.reshape(len(block), -1)
    size = flat.shape[1]
    order = (np.argsort(flat, axis=1) + size * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order]
    opens = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    opens[::size] = True
    starts = np.flatnonzero(opens)
    ties = np.diff(starts, append=flat.size)
    by_half_rank = special.ndtri((1 + np.arange(2 * size - 1) / 2 - 3 / 8) / (size + 1 / 4))
    scores = np.empty(flat.size)
    scores[order] = np.repeat(by_half_rank[2 * (starts % size) + ties - 1], ties)
    return scores.reshape(block.shape)
