"""Quick regressions on the complete rows, to learn which further columns predict a variable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special, stats

from mnarformula.data.panel import Panel
from mnarformula.formula.terms import Term
from mnarformula.spec.columns import evaluate, observed_on
from mnarformula.spec.drafts import Draft
from mnarformula.spec.types import SubModel

type Kind = Literal["linear", "logistic", "loglinear"]

# A regression needs this many more complete rows than columns to be evidence of anything.
_SPARE_ROWS = 20
# More rows than this would only detect departures too small to matter.
_MOST_ROWS = 20_000
# Newton's method settles sooner than this, except under separation, where it need not.
_STEPS = 12
# On standardised columns, a prior SD of 10: it only keeps a separated or collinear fit finite.
_RIDGE = 0.01


@dataclass(frozen=True, eq=False)
class Screen:
    """A quasi-likelihood regression without group effects, against which more columns can be tried.

    Attributes
    ----------
    outcomes : ndarray
        Rows by 1; or for unordered levels, rows by the levels after the first. NaN where missing.
    columns : ndarray
        Rows by the columns that are adjusted for, without a constant. NaN where missing.
    person : ndarray of int
        Each row's person. A person's rows may be correlated in any way.
    """

    kind: Kind
    outcomes: np.ndarray
    columns: np.ndarray
    person: np.ndarray

    def deviance(self, more: np.ndarray) -> float:
        """Score the fit with `more` columns (rows by columns); differences are on the scale of chi-square."""
        rows = self._complete(more)
        if not rows.size:
            return 0.0
        design, total = _design(self.columns[rows], more[rows]), 0.0
        for y in self.outcomes[rows].T:
            mean, _ = _fitted(self.kind, design, y)
            if self.kind == "logistic":
                total += 2 * (special.rel_entr(y, mean) + special.rel_entr(1 - y, 1 - mean)).sum()
            else:
                misfit = (y - mean) ** 2 if self.kind == "linear" else special.kl_div(y, mean)
                total += rows.size * np.log(misfit.mean() + np.finfo(float).tiny)
        return float(total)

    def gain(self, more: np.ndarray) -> float:
        """Give how much `more` columns take off the deviance, for each row."""
        rows = self._complete(more).size
        return (self.deviance(0 * more) - self.deviance(more)) / rows if rows else 0.0

    def p_value(self, more: np.ndarray, cluster: np.ndarray | None = None) -> float:
        """Test that `more` columns add nothing, by a score test with a cluster-robust variance.

        `cluster` groups the rows that are not independent, if those are not just a person's.
        """
        rows = self._complete(more)
        if not rows.size:
            return 1.0
        design, added = _design(self.columns[rows]), _design(more[rows])[:, 1:]
        scores = []
        for y in self.outcomes[rows].T:
            mean, weight = _fitted(self.kind, design, y)
            root = np.sqrt(weight)[:, None]
            left = added - design @ np.linalg.lstsq(design * root, added * root)[0]
            # What the adjusted columns explain fully leaves only rounding error.
            scores.append((y - mean)[:, None] * left * (left.std(axis=0) > 1e-6))
        units = np.unique((self.person if cluster is None else cluster)[rows], return_inverse=True)[1]
        by_unit = np.zeros((units.max() + 1, sum(each.shape[1] for each in scores)))
        np.add.at(by_unit, units, np.hstack(scores))
        # The statistic is the explained sum of squares when a constant is regressed on the units' scores.
        slopes, _, rank, _ = np.linalg.lstsq(by_unit, np.ones(len(by_unit)), rcond=1e-8)
        return float(stats.chi2.sf((by_unit @ slopes).sum(), rank)) if rank else 1.0

    def _complete(self, more: np.ndarray) -> np.ndarray:
        """Find the rows to use; none if they are too few."""
        known = [np.isfinite(each).all(axis=1) for each in (self.outcomes, self.columns, more)]
        rows = np.flatnonzero(np.all(known, axis=0))
        if rows.size < self.columns.shape[1] + more.shape[1] + _SPARE_ROWS:
            return rows[:0]
        return rows[:: -(-rows.size // _MOST_ROWS)]


def screen_of(panel: Panel, draft: Draft | SubModel, terms: Iterable[Term], rows: np.ndarray) -> Screen:
    """Regress a sub-model's response on `terms`, on some of the panel's rows."""
    family = draft.family
    terms = [term for term in terms if term.parts and not any(ref.effect for ref in term.refs)]
    columns = evaluate(terms, observed_on(panel, rows), rows.size)
    kind: Kind = "linear"
    with np.errstate(all="ignore"):
        y = draft.transform.forward(panel.variables[draft.response].by_row[rows])[:, None]
        if family.nominal:
            codes = np.arange(1, len(panel.variables[draft.response].levels or ()))
            kind, y = "logistic", np.where(np.isnan(y), np.nan, y == codes)
        elif family.ordinal:
            kind, y = "logistic", y / (len(panel.variables[draft.response].levels or ()) - 1)
        elif family.of_events:
            kind, y = "logistic", y if draft.trials is None else y / draft.trials[rows, None]
        elif family.support == "count":
            kind = "loglinear"
        else:
            y = family.line.forward(y)
    return Screen(kind, y, columns, panel.person[rows])


def _design(*matrices: np.ndarray) -> np.ndarray:
    """Standardise the columns, and put a constant first."""
    matrix = np.hstack(matrices)
    sd = matrix.std(axis=0)
    varies = sd > 1e-12 * np.abs(matrix).max(axis=0, initial=0)
    standard = (matrix[:, varies] - matrix[:, varies].mean(axis=0)) / sd[varies]
    return np.column_stack([np.ones(len(matrix)), standard])


def _fitted(kind: Kind, design: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit by iteratively reweighted least squares; give each row's mean and weight."""
    if kind == "linear":
        return design @ np.linalg.lstsq(design, y)[0], np.ones(y.size)
    mean = (y + 0.5) / 2 if kind == "logistic" else y + 0.5
    for _ in range(_STEPS):
        eta, weight = (special.logit(mean), mean * (1 - mean)) if kind == "logistic" else (np.log(mean), mean)
        information = (design.T * weight) @ design + _RIDGE * np.eye(design.shape[1])
        moved = np.clip(design @ np.linalg.solve(information, design.T @ (weight * eta + y - mean)), -25, 25)
        mean = special.expit(moved) if kind == "logistic" else np.exp(moved)
        if np.abs(moved - eta).max() < 1e-4:
            break
    return mean, weight
