"""Gauss's rules for a standard normal weight, split at kinks. All log weights are for ``dt``."""

from functools import cache

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from mnarformula.engine.autodiff.arrays import starts

_FAR = 5.5  # a kink beyond this many SDs is not worth nodes of its own
# Only sharp edges or narrow ridges need this many nodes. Gauss would put most far out; an even grid does not.
_LEAST_EVEN, _REACH = 41, 8.0


def gauss_rules(kinks: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give `count` nodes and their log weights to each row of `kinks`."""
    inside = np.sort(np.where(np.abs(kinks) < _FAR, kinks, np.inf), axis=1)
    edges = np.column_stack([np.full(count.size, -np.inf), inside, np.full(count.size, np.inf)])
    mass = np.diff(special.ndtr(edges / 1.5), axis=1)
    need = np.where(mass > 1e-7, mass**0.35, 0.0)
    spare = count - (need > 0).sum(axis=1)
    shares = np.rint(np.cumsum(need, axis=1) / need.sum(axis=1, keepdims=True) * spare[:, None])
    sizes = (np.diff(shares, axis=1, prepend=0) + (need > 0)).astype(int).ravel()
    low, high, first = edges[:, :-1].ravel(), edges[:, 1:].ravel(), starts(sizes)
    t, log_weights = np.empty(count.sum()), np.empty(count.sum())
    kinds = 4 * sizes + 2 * np.isfinite(low) + np.isfinite(high)
    for kind in np.unique(kinds[sizes > 0]):
        own, size = np.flatnonzero(kinds == kind), int(kind // 4)
        at = first[own, None] + np.arange(size)
        if kind % 4 == 0:
            t[at], log_weights[at] = _hermite(size)
        elif kind % 4 == 3:
            t[at], log_weights[at] = _truncated(low[own], high[own], size)
        else:
            side, edge = (1, low[own]) if kind % 4 == 2 else (-1, high[own])
            nodes, log_weights[at] = _half_line(size)(side * edge)
            t[at] = side * nodes
    return t, log_weights


@cache
def _hermite(size: int) -> tuple[np.ndarray, np.ndarray]:
    if size >= _LEAST_EVEN:
        t, step = np.linspace(-_REACH, _REACH, size, retstep=True)
        return t, np.full(size, np.log(step))
    t, weights = special.roots_hermitenorm(size)
    return t, np.log(weights) + 0.5 * t * t


@cache
def _half_line(size: int) -> CubicSpline:
    """Tabulate the rules for everything above an edge; they are smooth in the edge."""
    edges = np.linspace(-_FAR, _FAR, 89)
    return CubicSpline(edges, np.array(_truncated(edges, np.full(edges.size, np.inf), size)), axis=1)


def _truncated(low: np.ndarray, high: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Find Gauss's rule for the weight ``exp(-t^2 / 2)`` on each interval, by Stieltjes's procedure."""
    reach = 2.3 * np.sqrt(size) + 6
    low, high = np.maximum(low, -reach)[:, None], np.minimum(high, reach)[:, None]
    x, w = special.roots_legendre(3 * size + 30)
    x = 0.5 * (low + high + (high - low) * x)
    w = 0.5 * (high - low) * w * np.exp(-0.5 * x * x)
    mass = w.sum(axis=1, keepdims=True)
    before, now = np.zeros_like(x), np.sqrt(w / mass)
    diagonal, beside = np.zeros((size, len(x), 1)), np.zeros((size + 1, len(x), 1))
    for k in range(size):
        diagonal[k] = (x * now * now).sum(axis=1, keepdims=True)
        following = (x - diagonal[k]) * now - beside[k] * before
        beside[k + 1] = np.sqrt((following * following).sum(axis=1, keepdims=True))
        before, now = now, following / beside[k + 1]
    jacobi, steps = np.zeros((len(x), size, size)), np.arange(size)
    jacobi[:, steps, steps], jacobi[:, steps[1:], steps[:-1]] = diagonal[..., 0].T, beside[1:size, :, 0].T
    t = np.linalg.eigvalsh(jacobi)
    # Christoffel's formula keeps the relative accuracy of tiny weights, which eigenvectors would lose.
    before, now, squares = np.zeros_like(t), np.ones_like(t), np.zeros_like(t)
    for k in range(size):
        squares += now * now
        before, now = now, ((t - diagonal[k]) * now - beside[k] * before) / beside[k + 1]
    return t, np.log(mass / squares) + 0.5 * t * t
