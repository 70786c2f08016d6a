"""A survey's weights, strata and primary sampling units (PSUs), and the design-based variance of a total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from mnarformula.data.frames import is_blank, require_columns
from mnarformula.data.panel import Panel
from mnarformula.errors import MnarError
from mnarformula.wording import counted, listing

# With one, an interval is six times as wide as with many.
_LEAST_DF = 2


@dataclass(frozen=True, eq=False)
class Survey:
    """A design on the people of a panel. PSUs are taken as drawn with replacement within their strata.

    Attributes
    ----------
    weights : ndarray
        One a person. The positive ones have a mean of 1, and someone from another study has 1.
    psu : ndarray of int
        Each person's PSU, numbered across the strata; -1 for someone from another study.
    stratum : ndarray of int
        Each PSU's stratum.
    """

    weights: np.ndarray
    psu: np.ndarray
    stratum: np.ndarray

    @property
    def psus_by_stratum(self) -> np.ndarray:
        """How many PSUs each stratum has."""
        return np.bincount(self.stratum)

    @property
    def df(self) -> int:
        """The design's degrees of freedom: PSUs minus strata."""
        return self.stratum.size - self.psus_by_stratum.size

    def totals(self, by_person: np.ndarray) -> np.ndarray:
        """Add up the first axis within each PSU."""
        own = np.flatnonzero(self.psu >= 0)
        return _sums(self.psu[own], by_person[own])

    def deviations(self, totals: np.ndarray) -> np.ndarray:
        """Centre and scale PSUs' `totals`, so that their sum of squares is the variance of the grand total.

        The totals must add up to about 0, as scores do. A stratum's only PSU is then set against the whole
        sample, which errs on the wide side.
        """
        count = self.psus_by_stratum[self.stratum].reshape(-1, *[1] * (totals.ndim - 1))
        means = _sums(self.stratum, totals)[self.stratum] / count
        return np.where(count > 1, (totals - means) * np.sqrt(count / np.maximum(count - 1, 1)), totals)

    def effective_df(self, sizes: np.ndarray) -> float:
        """Lower `df` as Satterthwaite does, for PSUs whose variances are in proportion to `sizes`."""
        effective_psus = sizes.sum() ** 2 / np.square(sizes).sum()
        return self.df * (effective_psus - 1) / (sizes.size - 1)

    def subgroup_df(self, weights: np.ndarray) -> float:
        """Count the PSUs in which a subgroup has any of its `weights`, minus their strata; at least 1."""
        strata = self.stratum[weights > 0]
        if strata.size < 2:
            raise MnarError(
                "A subgroup has weight in fewer than two PSUs, so it has no design-based interval. Use a "
                "wider subgroup."
            )
        return max(strata.size - np.unique(strata).size, 1)


def _sums(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return sparse.csr_array((np.ones(group.size), (group, np.arange(group.size)))) @ values


def read_survey(
    frame: pd.DataFrame, panel: Panel, weights: str, strata: str | None, psu: str | None
) -> Survey:
    """Read and check the columns that a design names."""
    require_columns(frame, [name for name in (weights, strata, psu) if name is not None])
    own = np.unique(panel.person[~panel.external])
    raw = _by_person(frame[weights], _numbers(frame[weights]), panel, own)
    if (faulty := ~np.isfinite(raw) | (raw < 0)).any():
        raise MnarError(
            f"The weight {weights!r} is negative or infinite for {_people(panel, own[faulty])}. A weight "
            "says how many people someone stands for; if this is a code for a missing one, set it to 0."
        )
    if not raw.any():
        raise MnarError(f"Every weight in {weights!r} is 0, so the sample stands for nobody.")

    def codes(name: str) -> np.ndarray:
        column = frame[name]
        numbered = np.where(is_blank(column), np.nan, pd.factorize(column)[0])
        return pd.factorize(_by_person(column, numbered, panel, own))[0]

    stratum = np.zeros(own.size, int) if strata is None else codes(strata)
    # Surveys often number their PSUs afresh in each stratum.
    within = np.arange(own.size) if psu is None else codes(psu)
    _, first, unit = np.unique(stratum * own.size + within, return_index=True, return_inverse=True)
    scaled, psus = np.ones(panel.people.size), np.full(panel.people.size, -1)
    raw = raw / raw.max()
    # Single precision hides the rounding errors by which one scale of weights would differ from another.
    scaled[own], psus[own] = (raw / raw[raw > 0].mean()).astype(np.float32), unit
    survey = Survey(scaled, psus, stratum[first])
    _require_variance(survey)
    return survey


def _numbers(column: pd.Series) -> np.ndarray:
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    if (unreadable := np.isnan(values) & ~is_blank(column)).any():
        raise MnarError(
            f"The weights in {column.name!r} must be numbers, not {listing(column[unreadable].unique(), 3)}."
        )
    return values


def _by_person(column: pd.Series, values: np.ndarray, panel: Panel, own: np.ndarray) -> np.ndarray:
    """Give the one value of each of the people `own`, which any of their rows may hold."""
    given = panel.source >= 0
    ranges = pd.Series(values[panel.source[given]]).groupby(panel.person[given]).agg(["min", "max"])
    least, most = ranges.reindex(own).to_numpy().T
    if (blank := np.isnan(least)).any():
        raise MnarError(
            f"The design's column {column.name!r} is missing for {_people(panel, own[blank])}. Fill it in, or "
            "leave them out. Someone who is outside the sample can have a weight of 0."
        )
    if (varies := least < most).any():
        raise MnarError(
            f"The design's column {column.name!r} varies within {_people(panel, own[varies])}, but a design "
            "has one value a person. Use that of the wave at which they were sampled, before any adjustment "
            "for drop-out, which the model describes itself."
        )
    return least


def _people(panel: Panel, people: np.ndarray) -> str:
    return f"{counted(people.size, 'person', 'people')} ({listing(panel.people[people[:3]].tolist())}" + (
        ", ...)" if people.size > 3 else ")"
    )


def _require_variance(survey: Survey) -> None:
    weighted = survey.stratum[survey.totals(survey.weights) > 0]
    psus, strata = weighted.size, np.unique(weighted).size
    if psus - strata < _LEAST_DF:
        raise MnarError(
            f"The design has {counted(psus, 'PSU')} with any weight in {counted(strata, 'stratum', 'strata')}, "
            f"but a design-based variance needs at least {_LEAST_DF} more PSUs than strata. Check that `strata` "
            "and `psu` are the right way round, or merge strata."
        )
