"""Standardise a design in a way that its coding cannot change.

Priors are stated for uncorrelated columns of unit size, and mapped back to the formula's own. They then
describe the linear predictor, and are the same for any units, origin, dtype or reference level.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from mnarformula.formula.refs import Lookup
from mnarformula.formula.terms import Term
from mnarformula.spec.columns import dependencies, moments

_ROUNDING = 1e-10  # a share of a sum of squares that is too small to be real
# A value is outlying if it is this many times the range of the middle 80% beyond it: 14 SDs, if normal.
_OUTLYING = 5.0


def _numbers(term: Term, lookup: Lookup) -> list[np.ndarray]:
    """Give the values of each of a term's parts that is not a factor."""
    with np.errstate(all="ignore"):
        return [np.atleast_1d(part.argument(lookup)) for part in term.parts if part.domain is None]


def discrete_columns(terms: Sequence[Term], lookup: Lookup) -> np.ndarray:
    """Mark the columns that are made only of factors, and of numbers that take at most two values."""
    flags = [
        all(1 <= np.unique(values[~np.isnan(values)]).size <= 2 for values in _numbers(term, lookup))
        for term in terms
    ]
    return np.repeat(np.array(flags, dtype=bool), [len(term.labels) for term in terms])


def outlying_rows(terms: Sequence[Term], lookup: Lookup, size: int) -> np.ndarray:
    """Mark the rows with a wild number, such as a slip of units, which must not narrow a slope's prior."""
    outlying = np.zeros(size, dtype=bool)
    for values in (values for term in terms for values in _numbers(term, lookup)):
        outlying |= _is_outlying(values, values[np.isfinite(values)])
    return outlying


def without_outliers(matrix: np.ndarray) -> np.ndarray:
    """Put NaN in place of each column's wild numbers."""
    kept = matrix.copy()
    for column in kept.T:
        # A product with a factor is 0 on the other levels' rows, which says nothing about its usual size.
        column[_is_outlying(column, column[np.isfinite(column) & (column != 0)]) & (column != 0)] = np.nan
    return kept


def _is_outlying(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    low, high = np.quantile(seen, [0.1, 0.9]) if seen.size else (0.0, 0.0)
    return (np.maximum(low - values, values - high) > _OUTLYING * (high - low)) & (high > low)


@dataclass(frozen=True, eq=False)
class Standardised:
    """An orthonormal basis of a design's columns, with the discrete directions first.

    Rows are weighted so that a rare level counts as much as a common one. Otherwise the effect of a level
    with three rows would have a huge prior, and nothing would hold it under separation.

    Attributes
    ----------
    basis : ndarray, (columns, directions)
        The coefficients that move the predictor along each direction, by a root mean square of 1.
    n_discrete : int
        How many directions the discrete columns span.
    constant : ndarray, (columns,), or None
        The coefficients that add 1 to every row, if there are any.
    redundant : ndarray of bool, (columns,)
        The columns that others determine on the observed rows. They have no part in `basis`.
    """

    basis: np.ndarray
    n_discrete: int
    constant: np.ndarray | None
    redundant: np.ndarray


def standardise(matrix: np.ndarray, discrete: np.ndarray) -> Standardised:
    """Standardise a design `matrix` (rows, columns), which may hold NaN; `discrete` marks some columns."""
    matrix = _without_gaps(matrix)
    root_weights = np.sqrt(_balancing_weights(matrix[:, discrete]))
    matrix = matrix * root_weights[:, None]
    order = np.argsort(~discrete, kind="stable")
    order = order[_independent(matrix[:, order])]
    orthonormal, upper = linalg.qr(matrix[:, order], mode="economic")
    basis = np.zeros((discrete.size, order.size))
    basis[order] = np.linalg.inv(upper) * np.sign(np.diag(upper))
    along = root_weights @ orthonormal * np.sign(np.diag(upper))
    constant = None
    if along @ along > 1 - _ROUNDING:  # It has length 1, all along the directions if they span it.
        constant = basis @ along
        constant *= np.abs(constant) * np.linalg.norm(matrix, axis=0) > np.sqrt(_ROUNDING)
        constant = np.where(np.isclose(constant, 1.0), 1.0, constant)
    return Standardised(basis, int(discrete[order].sum()), constant, ~basis.any(axis=1))


def _without_gaps(matrix: np.ndarray) -> np.ndarray:
    """Keep the complete rows; or if they cannot show how all the columns relate, fill in means."""
    gaps = np.isnan(matrix)
    if not gaps.any():
        return matrix
    complete, filled = matrix[~gaps.any(axis=1)], np.where(gaps, moments(matrix)[0], matrix)
    enough = len(complete) > 2 * matrix.shape[1] and _independent(complete).size == _independent(filled).size
    return complete if enough else filled


def _independent(matrix: np.ndarray) -> np.ndarray:
    """List the columns that earlier ones do not determine."""
    return np.setdiff1d(np.arange(matrix.shape[1]), list(dependencies(matrix, constant=False)))


def _balancing_weights(discrete: np.ndarray) -> np.ndarray:
    """Give each row's share of the leverage of the `discrete` columns: for a factor, an equal share a level."""
    matrix = np.column_stack([np.ones(len(discrete)), discrete])
    orthonormal = linalg.qr(matrix[:, _independent(matrix)], mode="economic")[0]
    return np.square(orthonormal).mean(axis=1)
