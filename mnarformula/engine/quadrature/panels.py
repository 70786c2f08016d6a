"""Composite Gauss-Legendre rules, for integrands that one normal curve does not describe.

The line is cut into panels, which are short where the integrand bends sharply and has mass, and long elsewhere.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numba import njit
from scipy import special

from mnarformula.engine.autodiff.arrays import ramps, runs, starts
from mnarformula.engine.autodiff.disk_cache import cached

PANEL_NODES = 5
# The log of a share of the mass that no number of rows could make matter.
_NEGLIGIBLE = -23.0
# Densities are computed as probabilities, so that a log below this one has underflowed.
UNDERFLOW = -650.0


@dataclass(frozen=True, eq=False)
class Mesh:
    """How closely some unknowns need their nodes, as a step function for each.

    Attributes
    ----------
    owner : ndarray of int
        The unknown to which each point belongs, in increasing order.
    points : ndarray
        Increasing within each unknown.
    density : ndarray
        The relative number of nodes for a unit of length, between each point and the next.
    """

    owner: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    points: np.ndarray = field(default_factory=lambda: np.zeros(0))
    density: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def only(self, unknowns: np.ndarray) -> "Mesh":
        """Keep the unknowns that a mask marks."""
        kept = unknowns[self.owner]
        return Mesh(self.owner[kept], self.points[kept], self.density[kept])

    def updated(self, other: "Mesh") -> "Mesh":
        """Add the unknowns of another mesh, in place of any that both have."""
        kept = ~np.isin(self.owner, other.owner)
        owner = np.append(self.owner[kept], other.owner)
        order = np.argsort(owner, kind="stable")
        points, density = (
            np.append(self.points[kept], other.points),
            np.append(self.density[kept], other.density),
        )
        return Mesh(owner[order], points[order], density[order])

    def rules(
        self, ids: np.ndarray, count: np.ndarray, kinks: np.ndarray, offsets: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give `count` nodes, and their log weights, to each of the unknowns `ids`.

        No panel spans one of `kinks`, which is unknowns by places. With `offsets`, one for each unknown and
        between 0 and 1, a panel's nodes are evenly spaced instead, and begin at that share of a step.
        """
        panels = np.maximum(count // PANEL_NODES, 1)
        first, last = np.searchsorted(self.owner, ids), np.searchsorted(self.owner, ids, "right")
        low, high = _panels(first, last, self.points, self.density, np.sort(kinks, axis=1), panels)
        sizes = np.repeat(count // panels, panels) + (ramps(panels) < np.repeat(count % panels, panels))
        if offsets is None:
            shares, weights = np.empty((2, count.sum()))
            for size in np.unique(sizes):
                at = starts(sizes)[sizes == size, None] + np.arange(size)
                shares[at], weights[at] = _legendre(size)
        else:
            weights = np.repeat(1 / sizes, sizes)
            shares = (ramps(sizes) + np.repeat(offsets, count)) * weights
        width = np.repeat(high - low, sizes)
        return np.repeat(low, sizes) + width * shares, np.log(width * weights)


@cache
def _legendre(size: int) -> tuple[np.ndarray, np.ndarray]:
    return special.roots_sh_legendre(size)


@njit(error_model="numpy")
def _march(points: np.ndarray, density: np.ndarray, kinks: np.ndarray, most: float, edges: np.ndarray) -> int:
    """Make each panel as long as its length times its greatest density can stay below `most`; count the panels."""
    step, last = 0, points.size - 2
    while step < last and density[step] == 0:
        step += 1
    while last > step and density[last] == 0:
        last -= 1
    count, kink, greatest = 0, 0, 1e-300
    edges[0] = points[step]
    while step <= last:
        end = max(edges[count] + most / max(greatest, density[step]), points[step])
        while kink < kinks.size and kinks[kink] <= edges[count]:
            kink += 1
        if kink < kinks.size and kinks[kink] < end:
            end = kinks[kink]
        if end >= points[step + 1]:
            greatest, step = max(greatest, density[step]), step + 1
        elif count + 2 == edges.size:
            edges[count + 1] = points[last + 1]
            return edges.size
        else:
            count, greatest = count + 1, 1e-300
            edges[count] = end
    edges[count + 1] = points[last + 1]
    return count + 1


@cached(njit, nogil=True, error_model="numpy")
def _panels(
    first: np.ndarray,
    last: np.ndarray,
    points: np.ndarray,
    density: np.ndarray,
    kinks: np.ndarray,
    panels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the two ends of each unknown's panels, whose greatest length times density is as small as can be."""
    low, high, done = np.empty(panels.sum()), np.empty(panels.sum()), 0
    for unknown in range(panels.size):
        x, wanted = points[first[unknown] : last[unknown]], density[first[unknown] : last[unknown]]
        edges, too_short, enough = np.empty(panels[unknown] + 1), 0.0, 0.0
        for step in range(x.size - 1):
            too_short += wanted[step] * (x[step + 1] - x[step]) / panels[unknown]
            enough = max(enough, 2 * wanted[step] * (x[-1] - x[0]))
        while enough > 1.02 * too_short:
            middle = np.sqrt(too_short * enough)
            if _march(x, wanted, kinks[unknown], middle, edges) > panels[unknown]:
                too_short = middle
            else:
                enough = middle
        # The last panel is halved until there are enough.
        for count in range(_march(x, wanted, kinks[unknown], enough, edges), panels[unknown]):
            edges[count + 1], edges[count] = edges[count], 0.5 * (edges[count - 1] + edges[count])
        for panel in range(panels[unknown]):
            low[done], high[done], done = edges[panel], edges[panel + 1], done + 1
    return low, high


def fitted_mesh(
    ids: np.ndarray,
    count: np.ndarray,
    nodes: np.ndarray,
    logs: np.ndarray,
    kinks: np.ndarray,
    largest: np.ndarray,
) -> tuple[Mesh, np.ndarray]:
    """Make a mesh that serves several densities of each unknown at once.

    Parameters
    ----------
    count, nodes : ndarray
        How many nodes each of the unknowns `ids` has, and all those nodes, increasing within each.
    logs : ndarray
        Densities by nodes: the log of a density whose integral is 1, or less if it counts for less.
    kinks : ndarray
        Unknowns by places where the densities are not smooth.
    largest : ndarray
        For an unknown that is a count, the largest possible; otherwise NaN.

    Returns
    -------
    mesh : Mesh
    unresolved : ndarray
        Densities by unknowns: roughly how much mass may hide between or beyond these nodes.
    """
    points, first = np.empty(count.sum() + 2 * ids.size), starts(count + 2)
    points[runs(first + 1, count)] = nodes
    # One more step at each end lets the next mesh reach further, except beyond the possible counts.
    low, high = points[first + 1], points[first + count]
    points[first] = np.fmax(low - 2 * (high - low), 0 * np.sign(largest))
    points[first + count + 1] = np.fmin(high + 2 * (high - low), largest)
    logs = np.ascontiguousarray(np.fmax(logs, UNDERFLOW))
    density, unresolved = _densities(
        first, count, points, logs, np.ascontiguousarray(kinks), ~np.isnan(largest)
    )
    return Mesh(np.repeat(ids, count + 2), points, density), unresolved


@cached(njit, nogil=True, error_model="numpy")
def _densities(
    first: np.ndarray,
    count: np.ndarray,
    points: np.ndarray,
    logs: np.ndarray,
    kinks: np.ndarray,
    whole: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    density, unresolved, node = np.zeros(points.size), np.zeros((len(logs), count.size)), 0
    for unknown in range(count.size):
        own = slice(first[unknown], first[unknown] + count[unknown] + 2)
        for row in range(len(logs)):
            log = logs[row, node : node + count[unknown]]
            unresolved[row, unknown] = _raise_density(
                points[own], log, kinks[unknown], whole[unknown], density[own]
            )
        if density[own].max() == 0:
            density[own] = 1.0
        _protect_bulk(points[own], logs[:, node : node + count[unknown]], density[own])
        node += count[unknown]
    return density, unresolved


@njit(error_model="numpy")
def _protect_bulk(points: np.ndarray, logs: np.ndarray, density: np.ndarray) -> None:
    """Keep a third of the nodes for where the mass is, however many small, sharp peaks there are elsewhere."""
    bulk, wanted, total = np.zeros(points.size - 1), 0.0, 1e-300
    for step in range(points.size - 1):
        if 0 < step < points.size - 2:
            for row in range(len(logs)):
                bulk[step] += np.exp(min(logs[row, step - 1], logs[row, step]) * (2 / 3))
        length = points[step + 1] - points[step]
        wanted, total = wanted + density[step] * length, total + bulk[step] * length
    for step in range(points.size - 1):
        if density[step] > 0:
            density[step] = max(density[step], 0.5 * wanted * (bulk[step] / total))


@njit(error_model="numpy")
def _relevance(log_mass: float) -> float:
    """Thin the nodes where there is little mass: a panel's error falls as about the eighth power of its length."""
    return np.exp(min(log_mass, 0.0) / 8) if log_mass > _NEGLIGIBLE else 0.0


@njit(error_model="numpy")
def _raise_density(
    points: np.ndarray, log: np.ndarray, kinks: np.ndarray, whole: bool, density: np.ndarray
) -> float:
    """Raise one unknown's `density` to what one log density needs, and give the mass that is unresolved."""
    x, size = points[1:-1], log.size
    # Step i lies between nodes i and i + 1. Its slope is NaN across a kink or an underflow.
    slope, bend = np.empty(size - 1), np.zeros(size)
    for i in range(size - 1):
        slope[i] = (
            (log[i + 1] - log[i]) / (x[i + 1] - x[i]) if min(log[i], log[i + 1]) > UNDERFLOW else np.nan
        )
        for kink in kinks:
            if x[i] < kink < x[i + 1]:
                slope[i] = np.nan
        if i and not np.isnan(slope[i - 1] + slope[i]):
            bend[i] = 2 * (slope[i - 1] - slope[i]) / (x[i + 1] - x[i - 1])

    # A peak between two nodes can be far higher than either. One with t tails shows as a bump on a convex curve.
    height, unresolved = log.copy(), 0.0
    for i in range(1, size - 1):
        step = 0.5 * (x[i + 1] - x[i - 1])
        is_peak = log[i - 1] <= log[i] >= log[i + 1] or min(bend[i - 1], bend[i + 1]) < 0
        if is_peak and not (whole and step <= 1):
            # Beside an underflow the bend is unknown, but vast.
            drop = bend[i] * step * step
            if log[i] > UNDERFLOW >= min(log[i - 1], log[i + 1]):
                drop = -UNDERFLOW
            if not drop > 0:
                continue
            height[i] += 5 * drop
            unresolved = max(unresolved, np.exp(min(height[i] + np.log(step), 0.0)) * min(drop / 6, 1.0) ** 5)

    for i in range(size - 1):
        step, steepness = x[i + 1] - x[i], 0.0 if np.isnan(slope[i]) else abs(slope[i])
        sharpness = np.sqrt(max(abs(bend[i]), abs(bend[i + 1]))) + steepness / 4 + 1 / (x[-1] - x[0])
        sharpness = 4 / step if min(log[i], log[i + 1]) <= UNDERFLOW else min(sharpness, 4 / step)
        wanted = sharpness * _relevance(max(height[i], height[i + 1]) - np.log(sharpness))
        density[i + 1] = max(density[i + 1], wanted)

    for outer, node, fall in ((0, 0, slope[0]), (size, size - 1, -slope[-1])):
        step = points[outer + 1] - points[outer]
        if step > 0 and not np.isnan(fall):
            beyond = min(log[node] + np.log(step / max(fall * step, 1.0)) + max(-fall * step, 0.0), 0.0)
            density[outer] = max(density[outer], 4 / step * _relevance(beyond))
            unresolved = max(unresolved, np.exp(beyond))
    return unresolved
