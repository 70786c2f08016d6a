"""Imputations scored against responses that were recovered after the fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.columns import read_like
from mnarformula.data.restore import encode
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.results.latent_draws import thinned
from mnarformula.results.pattern_mixture import completed_states
from mnarformula.spec.build import Built
from mnarformula.wording import listing

# CRPS is an integral over quantiles. Under log-t errors its far tail diverges, so a fixed rule is used.
CRPS_LEVELS = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True, eq=False)
class Cases:
    """Recovered responses: the user's Series with nothing else in it, and their labels, rows and values."""

    truth: pd.Series
    labels: pd.Index
    rows: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Validation:
    """How well a fit imputed responses that were recovered later.

    Attributes
    ----------
    cases : DataFrame
        One row a response: its ``truth``; the ``median``, ``lower`` and ``upper`` of its imputations; its
        ``p_value``, the share of imputations above the truth, ties counting half; and its ``crps``.
    mse, mse_lower, mse_upper : float
        The posterior median and 95% interval of the mean squared error of one draw's imputations.
    """

    cases: pd.DataFrame
    mse: float
    mse_lower: float
    mse_upper: float

    @property
    def p_values(self) -> pd.Series:
        """Each response's Bayesian p-value; one near 0 or 1 conflicts with the model."""
        return self.cases["p_value"]

    @property
    def crps(self) -> float:
        """The mean continuous ranked probability score, in the response's units; lower is better."""
        return float(self.cases["crps"].mean())

    def summary(self) -> pd.Series:
        """Give the MSE with its interval, the CRPS, and the least and greatest p-value."""
        scores = {name: getattr(self, name) for name in ("mse", "mse_lower", "mse_upper", "crps")}
        return pd.Series(scores | {"p_min": self.p_values.min(), "p_max": self.p_values.max()})

    def __repr__(self) -> str:
        return (
            f"{len(self.cases)} recovered responses: MSE {self.mse:.3g} ({self.mse_lower:.3g} to "
            f"{self.mse_upper:.3g}), CRPS {self.crps:.3g}\n"
            + self.cases.to_string(float_format="{:.3g}".format, max_rows=20)
        )


def locate_truth(built: Built, truth: Any) -> Cases:
    """Match recovered responses to the panel's rows. Entries for responses that were observed are ignored."""
    if not isinstance(truth, pd.Series):
        raise MnarError(
            "`truth` must be a pandas Series of responses, indexed like the data or by id and time; it is a "
            f"{type(truth).__name__}."
        )
    panel, response = built.spec.panel, built.spec.interest.response
    variable = panel.variables[response]
    values = read_like(truth.rename(response), variable.levels, "`truth`")
    given = ~np.isnan(values)
    rows = _rows(built, truth.index)
    if (unknown := given & (rows < 0)).any():
        raise MnarError(
            f"`truth` has entries for {listing(truth.index[unknown])}, which are not rows of "
            "this model. Index it like the data, or by id and time."
        )
    used = given & np.isnan(variable.by_row[rows])
    if not used.any():
        raise MnarError(
            "`truth` holds no value for a response that is missing in the data. Set the recovered responses "
            "to NaN before fitting, and pass them here."
        )
    if (twice := pd.Index(rows[used]).duplicated()).any():
        raise MnarError(f"`truth` has more than one value for {listing(truth.index[used][twice])}.")
    kept = truth[used] if built.definition.data.index.is_unique else truth.where(used)
    return Cases(kept, truth.index[used], rows[used], values[used])


def _rows(built: Built, index: pd.Index) -> np.ndarray:
    """Find the panel's row for each label, or -1."""
    panel, ledger, own = built.spec.panel, built.ledger, built.definition.data.index
    keys = [key for key in (ledger.id, ledger.time) if key is not None]
    if len(keys) == index.nlevels and (set(index.names) == set(keys) or index.nlevels > own.nlevels):
        named = index if set(index.names) == set(keys) else index.set_names(keys)
        codes = encode(panel, ledger, named.to_frame(index=False), keys)
        rows = np.flatnonzero(~panel.external)
        known = pd.MultiIndex.from_arrays([panel.variables[key].by_row[rows] for key in keys])
        if known.is_unique:
            return np.r_[rows, -1][known.get_indexer(pd.MultiIndex.from_arrays(list(codes.values())))]
    row_at = np.full(len(own) + 1, -1)
    row_at[panel.source[panel.source >= 0]] = np.flatnonzero(panel.source >= 0)
    if index.equals(own):
        return row_at[:-1]
    if not own.is_unique:
        raise MnarError(
            "The data's index has duplicates, so `truth` must have that very index, with NaN "
            "where nothing was recovered, or be indexed by id and time."
        )
    return row_at[own.get_indexer(index)]


def score_truth(built: Built, posterior: Posterior, cases: Cases) -> Validation:
    """Impute the recovered responses, and score the imputations."""
    panel, response = built.spec.panel, built.spec.interest.response
    variable = panel.variables[response]
    draws, people = thinned(posterior, len(cases.rows)).ravel(), np.unique(panel.person[cases.rows])
    states = completed_states(built, posterior, draws, "validation", people)
    imputed = np.concatenate([state.values[response][:, variable.slot[cases.rows]] for state in states])
    return score(imputed, cases, variable.levels, variable.ordered or built.spec.interest.family.ordinal)


def score(imputed: np.ndarray, cases: Cases, levels: tuple[Any, ...] | None, ordered: bool) -> Validation:
    """Score draws by cases. A factor's codes are scored, unless it has three or more unordered `levels`."""
    truth = cases.values
    lower, median, upper = np.quantile(
        imputed, [INTERVAL[0], 0.5, INTERVAL[1]], axis=0, method="inverted_cdf"
    )
    if levels is not None and len(levels) > 2 and not ordered:
        # Unordered levels are right or wrong; half the Brier score is what CRPS is for two levels.
        shares = np.stack([(imputed == code).mean(axis=0) for code in range(len(levels))])
        crps = np.square(shares - (np.arange(len(levels))[:, None] == truth)).sum(axis=0) / 2
        errors = (imputed != truth).mean(axis=1)
        lower = median = upper = p_value = np.full(len(truth), np.nan)
    else:
        gaps = truth - np.quantile(imputed, CRPS_LEVELS, axis=0, method="inverted_cdf")
        crps = 2 * (gaps * (CRPS_LEVELS[:, None] - (gaps < 0))).mean(axis=0)
        errors = np.square(imputed - truth).mean(axis=1)
        p_value = (imputed > truth).mean(axis=0) + (imputed == truth).mean(axis=0) / 2
    table = {
        "truth": truth,
        "median": median,
        "lower": lower,
        "upper": upper,
        "p_value": p_value,
        "crps": crps,
    }
    return Validation(
        pd.DataFrame(table, index=cases.labels), *np.quantile(errors, [0.5, *INTERVAL]).tolist()
    )
