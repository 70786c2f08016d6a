"""Piecewise-linear, polynomial and spline columns, in arithmetic that can be traced."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.interpolate import BSpline

from mnarformula.formula.refs import Values


@dataclass(frozen=True)
class Segments:
    """How far x has run along each segment between `knots`, counted from the first knot."""

    knots: tuple[float, ...]

    def __call__(self, x: Values) -> list[Values]:
        """Give one column a segment."""
        past = [x - knot if knot else x for knot in self.knots]
        middle = [
            np.minimum(np.maximum(distance, 0.0), high - low)
            for distance, (low, high) in zip(past, pairwise(self.knots), strict=False)
        ]
        return [np.minimum(past[0], 0.0), *middle, np.maximum(past[-1], 0.0)]

    @property
    def labels(self) -> tuple[str, ...]:
        """Each segment's interval."""
        middle = (f"[{low:g},{high:g})" for low, high in pairwise(self.knots))
        return (f"<{self.knots[0]:g}", *middle, f">={self.knots[-1]:g}")


@dataclass(frozen=True)
class Powers:
    """x, its square, and so on up to `degree`."""

    degree: int

    def __call__(self, x: Values) -> list[Values]:
        """Give one column a power."""
        columns = [x]
        for _ in range(self.degree - 1):
            columns.append(columns[-1] * x)
        return columns


@dataclass(frozen=True)
class Orthogonal:
    """Orthonormal polynomials, by their three-term recurrence.

    `recurrence` holds the constant polynomial's value, and then a centre and a norm for each degree.
    """

    recurrence: tuple[float, ...]

    @staticmethod
    def recurrence_for(x: np.ndarray, degree: int) -> list[float]:
        """Find the recurrence that makes the columns orthonormal over `x`."""
        recurrence = [1 / math.sqrt(len(x))]
        before, current, norm = np.zeros(len(x)), np.full(len(x), recurrence[0]), 0.0
        for _ in range(degree):
            centre = float(x.mean() + (x - x.mean()) @ current**2)
            following = (x - centre) * current - norm * before
            norm = float(np.linalg.norm(following))
            before, current = current, following / norm
            recurrence += [centre, norm]
        return recurrence

    def __call__(self, x: Values) -> list[Values]:
        """Give one column a degree, from 1."""
        constant, centre, norm, *rest = self.recurrence
        polynomials = [constant, (x - centre) * (constant / norm)]
        for centre, next_norm in zip(rest[::2], rest[1::2], strict=True):
            polynomials.append(((x - centre) * polynomials[-1] - norm * polynomials[-2]) * (1 / next_norm))
            norm = next_norm
        return polynomials[1:]


def knots_fit(knots: Sequence[float], low: float, high: float, degree: int) -> bool:
    """Whether inner knots lie strictly between the bounds, and none repeats enough to break the curve."""
    repeats = max(Counter(knots).values(), default=0)
    return low < high and repeats <= degree and all(low < knot < high for knot in knots)


def quantile_knots(x: np.ndarray, count: int) -> list[float]:
    """Put `count` knots at evenly spaced quantiles."""
    return np.quantile(x, np.linspace(0, 1, count + 2)[1:-1]).tolist()


def spread_knots(x: np.ndarray, count: int, low: float, high: float, degree: int) -> list[float]:
    """Put knots at the quantiles of `x`; if ties spoil those, of its inner values, or of its distinct ones."""
    inside = x[(low < x) & (x < high)]
    for values in (x, inside, np.unique(np.r_[low, inside, high])):
        if values.size and knots_fit(knots := quantile_knots(values, count), low, high, degree):
            break
    return knots


@dataclass(frozen=True)
class Spline:
    """B-splines, each written as the sum of its rises over the intervals between `breaks`.

    A rise is a polynomial in the share of its interval that x has covered. Its coefficients are of order 1
    whatever the units and however the knots crowd, which truncated powers are not. The outer intervals'
    polynomials continue beyond the bounds.

    Attributes
    ----------
    starts : tuple of float
        Each column's value at the first break.
    rises : tuple
        For each column, pairs of an interval and the coefficients of its powers, highest first, down to 1.
    """

    breaks: tuple[float, ...]
    starts: tuple[float, ...]
    rises: tuple[tuple[tuple[int, tuple[float, ...]], ...], ...]

    @classmethod
    def through(cls, knots: Sequence[float], degree: int, intercept: bool, natural: bool = False) -> Spline:
        """Build the basis for `knots`, which start and end with the bounds.

        A `natural` basis has no curvature at the bounds, and is straight beyond them.
        """
        width = knots[-1] - knots[0]
        unit = (np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree) - knots[0]) / width
        weights = np.eye(len(unit) - degree - 1)[:, 0 if intercept else 1 :]  # B-splines by columns
        if natural:
            curvature = BSpline(unit, weights, degree)([0.0, 1.0], nu=2)
            weights = weights @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
        basis = BSpline(unit, weights, degree)
        edges, breaks, starts = np.unique(unit), np.unique(knots), basis(0.0)
        taylor = np.stack(  # intervals by columns by powers
            [
                basis(edges[:-1], nu=power) * np.diff(edges)[:, None] ** power / math.factorial(power)
                for power in range(degree, 0, -1)
            ],
            axis=-1,
        )
        if natural:
            straight = np.zeros((2, *taylor.shape[1:]))
            straight[..., -1] = basis([0.0, 1.0], nu=1)
            taylor = np.concatenate([straight[:1], taylor, straight[1:]])
            breaks, starts = np.r_[breaks[0] - width, breaks, breaks[-1] + width], starts - straight[0, :, -1]
        rises = tuple(
            tuple(
                (place, tuple(np.trim_zeros(row, "f").tolist()))
                for place, row in enumerate(column)
                if row.any()
            )
            for column in taylor.swapaxes(0, 1)
        )
        return cls(tuple(breaks.tolist()), tuple(starts.tolist()), rises)

    def __call__(self, x: Values) -> list[Values]:
        """Give one column a B-spline."""
        shares = [(x - low) * (1 / (high - low)) for low, high in pairwise(self.breaks)]
        shares[1:] = [np.maximum(share, 0.0) for share in shares[1:]]
        shares[:-1] = [np.minimum(share, 1.0) for share in shares[:-1]]
        columns = []
        for start, rises in zip(self.starts, self.rises, strict=True):
            total: Values = start
            for place, (highest, *lower) in rises:
                rise = shares[place] * highest
                for coefficient in lower:
                    rise = (rise + coefficient if coefficient else rise) * shares[place]
                total = total + rise
            columns.append(total)
        return columns
