"""A design's columns on the observed data, from which priors are scaled and faults are found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mnarformula.data.panel import Panel
from mnarformula.formula.refs import Lookup, Ref
from mnarformula.formula.terms import Term

_COLLINEAR = 1e-11  # the share of a column's variance that the others may leave unexplained


def observed_on(panel: Panel, rows: np.ndarray, effects: Mapping[str, float] | None = None) -> Lookup:
    """Read the observed values at `rows`; a group effect is NaN unless `effects` gives it a value."""

    def lookup(ref: Ref) -> np.ndarray:
        if ref.effect:
            return np.full(rows.size, (effects or {}).get(ref.name, np.nan))
        return panel.read(ref, rows)

    return lookup


def evaluate(terms: Sequence[Term], lookup: Lookup, size: int) -> np.ndarray:
    """Make the design matrix, NaN wherever a column holds a missing value."""
    matrix = np.empty((size, sum(len(term.labels) for term in terms)), order="F")
    with np.errstate(all="ignore"):
        for place, column in enumerate(column for term in terms for column in term.columns(lookup)):
            matrix[:, place] = column
    return matrix


def moments(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's mean and SD over its observed values; 0 if it has none, or they do not vary."""
    mean, sd = np.zeros((2, matrix.shape[1]))
    for place, column in enumerate(matrix.T):
        seen = column[~np.isnan(column)]
        if seen.size:
            mean[place] = seen.mean()
            varies = np.ptp(seen) > 1e-12 * np.abs(seen).max()
            sd[place] = seen.std() if varies else 0.0
    return mean, sd


@dataclass(frozen=True, eq=False)
class Columns:
    """Some terms' columns on a sub-model's rows.

    Attributes
    ----------
    matrix : ndarray
        NaN wherever a column holds a missing value or a group effect.
    mean, sd : ndarray
        Over the observed values, with each group effect at a typical size.
    """

    terms: tuple[Term, ...]
    matrix: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(
        cls, terms: Sequence[Term], panel: Panel, rows: np.ndarray, effects: Mapping[str, float]
    ) -> "Columns":
        """Evaluate `terms` at `rows`; `effects` holds a rough SD for each group effect."""
        matrix = evaluate(terms, observed_on(panel, rows), rows.size)
        typical = matrix
        if any(ref.effect for term in terms for ref in term.refs):
            sides = ({name: sign * size for name, size in effects.items()} for sign in (-1, 1))
            typical = np.vstack(
                [evaluate(terms, observed_on(panel, rows, side), rows.size) for side in sides]
            )
        return cls(tuple(terms), matrix, *moments(typical))

    @cached_property
    def labels(self) -> list[str]:
        """Each column's label."""
        return [label for term in self.terms for label in term.labels]

    @cached_property
    def spans(self) -> list[range]:
        """Each term's columns."""
        ends = np.cumsum([len(term.labels) for term in self.terms])
        return [range(end - len(term.labels), end) for term, end in zip(self.terms, ends, strict=True)]

    @cached_property
    def intercept(self) -> np.ndarray:
        """Which column is the intercept."""
        return np.array([term.name == "Intercept" for term in self.terms for _ in term.labels], dtype=bool)

    @cached_property
    def indicator(self) -> np.ndarray:
        """Which columns are made of factors and comparisons alone."""
        return np.array([flag for term in self.terms for flag in term.indicator], dtype=bool)

    @cached_property
    def binary(self) -> np.ndarray:
        """Which columns are indicators, or numbers that are only ever 0 or 1."""
        gaps = np.isnan(self.matrix)
        zero_one = ((self.matrix == 0) | (self.matrix == 1) | gaps).all(axis=0) & ~gaps.all(axis=0)
        return self.indicator | zero_one

    @cached_property
    def cell_means(self) -> np.ndarray:
        """Which columns share the intercept's work, as those of ``0 + g`` do."""
        found = np.zeros(len(self.labels), dtype=bool)
        for span in self.spans if not self.intercept.any() else []:
            total = self.matrix[:, span].sum(axis=1)
            if self.indicator[span].all() and ((total == 1) | np.isnan(total)).all():
                found[span] = True
                break
        return found

    def inflation(self) -> np.ndarray:
        """Give each column's variance inflation factor, on the rows with no gap; 1 where it is unknown."""
        factors = np.ones(len(self.labels))
        wanted = ~np.isnan(self.matrix).all(axis=0)
        wanted[np.flatnonzero(self.cell_means)[:1]] = False
        complete = self.matrix[:, wanted]
        complete = complete[~np.isnan(complete).any(axis=1)]
        if len(complete) > 2 * complete.shape[1] + 10:
            mean, sd = moments(complete)
            standard = (complete[:, sd > 0] - mean[sd > 0]) / sd[sd > 0]
            correlation = standard.T @ standard / len(standard)
            found = np.diag(np.linalg.inv(correlation + 1e-13 * np.eye(len(correlation))))
            factors[np.flatnonzero(wanted)[sd > 0]] = np.where(
                (found > 1) & (found < 1 / _COLLINEAR), found, 1
            )
        return factors


def dependencies(matrix: np.ndarray, constant: bool) -> dict[int, list[int]]:
    """Find each column that earlier ones determine, and which those are.

    Parameters
    ----------
    matrix : ndarray
        May hold NaN. A dependence counts if it holds wherever the columns in it are all observed.
    constant : bool
        Whether a constant comes before the first column.
    """
    gaps = np.isnan(matrix)
    whole = np.flatnonzero(~gaps.any(axis=0))
    found = {
        int(whole[column]): whole[others].tolist()
        for column, others in _dependencies(matrix[:, whole], constant).items()
    }
    rest = np.array(
        [column for column in np.flatnonzero(~gaps.all(axis=0)) if column not in found], dtype=int
    )
    if gaps[:, rest].any():
        complete = matrix[~gaps[:, rest].any(axis=1)][:, rest]
        for column, others in _dependencies(complete, constant).items():
            involved = rest[[*others, column]]
            wider = matrix[~gaps[:, involved].any(axis=1)][:, involved]
            if len(wider) > len(involved) and len(others) in _dependencies(wider, constant):
                found[int(rest[column])] = rest[others].tolist()
    return dict(sorted(found.items()))


def _dependencies(matrix: np.ndarray, constant: bool) -> dict[int, list[int]]:
    """Do the same without NaN, by a Cholesky factorisation that skips the dependent columns."""
    if not matrix.size:
        return {}
    if constant:
        mean, sd = moments(matrix)
        matrix = (matrix - mean) * (sd > 0)
    gram = matrix.T @ matrix
    length = np.sqrt(np.diag(gram))
    gram /= np.outer(*[np.where(length > 0, length, 1.0)] * 2)
    factor = np.zeros_like(gram)
    kept: list[int] = []
    found = {}
    for column in range(len(gram)):
        left = gram[:, column] - factor @ factor[column]
        if left[column] > _COLLINEAR:
            factor[:, column] = left / np.sqrt(left[column])
            kept.append(column)
        else:
            weights = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, column])
            found[column] = [other for other, weight in zip(kept, weights, strict=True) if abs(weight) > 1e-5]
    return found
