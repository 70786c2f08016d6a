"""Check the quadrature against a rule that its adaptation did not place.

Nodes that have closed in on one mode of an integrand cannot see another, and nor can more nodes placed in the same
way. So each unknown is also integrated across the whole range that its own sub-model allows, on panels that
are redrawn until every peak is resolved. The other unknowns keep their nodes, so that their errors cancel.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from mnarformula.engine.autodiff.arrays import starts
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.quadrature.panels import UNDERFLOW, Mesh, fitted_mesh
from mnarformula.engine.quadrature.plan import finer_plan, with_counts
from mnarformula.engine.quadrature.rules import Placement
from mnarformula.engine.threads import Work

# These put a node about every half SD of the sub-model's own distribution, near enough to see a peak with t tails.
_LEAST_NODES = 60
# Each pass narrows the panels at a peak about sixfold. They stop once this little mass is unresolved.
_MOST_PASSES, _RESOLVED = 6, 2e-4
# Where probabilities underflow beside a peak, the peaks are found in this power of the likelihood.
_TEMPERING = 1e-3
# People are scanned in parts of this many table entries, which bounds the memory.
_MOST_ENTRIES = 3_000_000


@dataclass(frozen=True, eq=False)
class Scan:
    """What a scan found. Errors are in log likelihood, and count every person for whom an unknown stands.

    Attributes
    ----------
    measured : ndarray of bool
        The unknowns that have an `error`: the continuous ones, unless they share scattered points.
    error, missed : ndarray
        Points by unknowns: what the rule in use leaves out along that unknown, and what the finer rule does.
    unreached : ndarray
        For each unknown, the share of its posterior that lies beyond the finer rule's nodes.
    mesh : Mesh
        Panels that would serve each unknown.
    """

    measured: np.ndarray
    error: np.ndarray
    missed: np.ndarray
    unreached: np.ndarray
    mesh: Mesh

    def updated(self, other: "Scan") -> "Scan":
        """Take the unknowns that another scan covers from it."""
        theirs = np.isin(np.arange(self.measured.size), other.mesh.owner)
        return Scan(
            np.where(theirs, other.measured, self.measured),
            np.where(theirs, other.error, self.error),
            np.where(theirs, other.missed, self.missed),
            np.where(theirs, other.unreached, self.unreached),
            self.mesh.updated(other.mesh),
        )


def scan(
    target: Target, points: np.ndarray, work: Work, wanted: np.ndarray | bool = True, remesh: bool = False
) -> Scan:
    """Scan the `wanted` unknowns at `points`. With `remesh`, those that have panels are judged on the new ones."""
    size, placement, rule = target.plan.mode.size, target.placement, target.rule
    numbers = rule.inexact(placement) & wanted
    numbers[rule.owner[rule.scattered]] = False
    error, missed = np.zeros((2, len(points), size))
    unreached, mesh = np.zeros(size), Mesh()
    predictive, observed = target.predictive(points[len(points) // 2])
    for ids in _parts(target, numbers) if numbers.any() else ():
        first_mesh = _first_mesh(ids, predictive, observed, placement)
        found, *results = _scan_part(target, points, ids, first_mesh, predictive, remesh, work)
        mesh, (error[:, ids], missed[:, ids], unreached[ids]) = mesh.updated(found), results
    return Scan(numbers & np.isnan(placement.largest), error, missed, unreached, mesh)


def finite(errors: np.ndarray) -> np.ndarray:
    """Count an undefined error as a vast one."""
    return np.nan_to_num(errors, nan=1e9).clip(-1e9, 1e9)


def _counts(target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Give each unknown's number of nodes in the finer rule, and in a scan."""
    finer = finer_plan(target.factors, target.plan).count
    return finer, np.fmin(np.maximum(finer * 3 // 2, _LEAST_NODES), target.placement.largest + 1).astype(int)


def _parts(target: Target, wanted: np.ndarray) -> Iterator[np.ndarray]:
    """Give sets of unknowns of which no two share a table, so that their many nodes do not multiply."""
    ids, count = np.flatnonzero(wanted), _counts(target)[1]
    tables = target.scopes[:, target.plan.axis[ids]]
    for colour in _colours(sparse.csr_array(tables.T @ tables)):
        own, unit = ids[colour], target.unit_of_unknown[ids[colour]]
        entries = target.entries(with_counts(target.plan, own, count[own]))
        entries *= np.isin(np.arange(entries.size), unit)
        part = (starts(entries) // _MOST_ENTRIES)[unit]
        yield from (own[part == number] for number in np.unique(part))


def _colours(adjacent: sparse.csr_array) -> Iterator[np.ndarray]:
    """Colour a graph, each of whose vertices is adjacent to itself, by Jones and Plassmann's method."""
    left = np.ones(adjacent.shape[0], bool)
    priority = np.random.default_rng(0).permutation(left.size) + 1
    while left.any():
        colour, free = np.zeros(left.size, bool), left.copy()
        while free.any():
            rivals = np.maximum.reduceat((priority * free)[adjacent.indices], adjacent.indptr[:-1])
            colour |= free & (priority == rivals)
            free &= ~(adjacent @ colour)
        left &= ~colour
        yield colour


def _first_mesh(ids: np.ndarray, predictive: Placement, observed: np.ndarray, adapted: Placement) -> Mesh:
    """Cover each unknown's own distribution, the range of its `observed` values, and where its nodes now are."""
    centre, spread, tail = (
        part[ids, None] for part in (predictive.centre, predictive.spread, predictive.tail)
    )
    near, width = adapted.centre[ids, None], adapted.spread[ids, None]
    # Out to 10 SDs for normal tails, and 60 for polynomial ones.
    bend, steps = np.maximum(tail, 0.2), (7 + 10 * tail) * np.linspace(-1, 1, 33)
    points = np.hstack(
        [
            centre + spread * np.sinh(bend * steps) / bend,
            near + width * np.sinh(np.linspace(-3, 3, 13)),
            np.where(np.isnan(observed[ids]), centre, observed[ids]),
        ]
    )
    largest = predictive.largest[ids, None]
    points = np.sort(np.where(np.isnan(largest), points, points.clip(0, largest)), axis=1)
    middles = 0.5 * (points + np.roll(points, -1, axis=1))
    density = 1 / np.hypot(spread, bend * (middles - centre)) + 1 / np.hypot(1.5 * width, middles - near)
    return Mesh(
        np.repeat(ids, points.shape[1]),
        points.ravel(),
        (density + 4 / np.ptp(points, axis=1)[:, None]).ravel(),
    )


def _scan_part(
    target: Target,
    points: np.ndarray,
    ids: np.ndarray,
    mesh: Mesh,
    predictive: Placement,
    remesh: bool,
    work: Work,
) -> tuple[Mesh, np.ndarray, np.ndarray, np.ndarray]:
    """Give the mesh, `error`, `missed` and `unreached` of some unknowns that share no table."""
    placement, unit, (finer, count) = target.placement, target.unit_of_unknown[ids], _counts(target)
    plan, weights = with_counts(target.plan, ids, count[ids]), target.weights * np.isin(target.unit, unit)
    wide = target.with_plan(plan, weights, placement.with_mesh(mesh), tempered=True)
    # Two unknowns can have a joint mode that neither reaches alone, as when both factors of a product change sign.
    # So the scan is made once more with the other missing values spread over their own distributions.
    effect = target.factors.unknowns.is_effect
    spread_out = replace(
        placement,
        centre=np.where(effect, 0.0, predictive.centre),
        spread=np.where(effect, 1.0, predictive.spread),
    )
    has_others = (~placement.levels[wide.rule.members]).sum() > np.unique(unit).size
    for _ in range(_MOST_PASSES):
        nodes, log_weights, logs, scanned = _marginals(wide, placement.with_mesh(mesh), ids, points, work)
        if has_others:
            *_, more, likelihood = _marginals(wide, spread_out.with_mesh(mesh), ids, points[:1], work)
            logs = np.vstack(
                [logs, more + np.repeat(np.minimum(likelihood - scanned[:1], 0), count[ids], axis=1)]
            )
        mesh, unresolved = fitted_mesh(
            ids, count[ids], nodes, logs, target.plan.kinks[ids], placement.largest[ids]
        )
        if unresolved[: len(points)].max() < _RESOLVED:
            break

    mesh = _with_floor(mesh, predictive, target.plan.count)
    if remesh:
        placement = placement.with_mesh(mesh.only(placement.has_panels))
    counts = [
        np.where(np.isin(np.arange(count.size), ids), each, target.plan.count)
        for each in (target.plan.count, finer)
    ]
    totals = work.map(lambda each: wide.placed(placement, counts=each).by_unit(points), counts)
    share = target.unit_weights[unit] / np.bincount(unit)[unit]
    error, missed = (share * finite(scanned - total[:, unit]) for total in totals)

    reach, _ = wide.rule.own_nodes(placement, ids, counts[1])
    low, high = (extreme.reduceat(reach, starts(count[ids])) for extreme in (np.minimum, np.maximum))
    outside = (nodes < np.repeat(low, count[ids])) | (nodes > np.repeat(high, count[ids]))
    unreached = np.add.reduceat(np.exp(logs + log_weights) * outside, starts(count[ids]), axis=1)
    # A sum over some of the whole numbers is too rough to judge another, except for what that one never reaches.
    counted = ~np.isnan(placement.largest[ids])
    missed = np.where(counted, share * unreached[: len(points)], missed)
    return mesh, np.where(counted, missed, error), missed, unreached.max(axis=0)


def _with_floor(mesh: Mesh, predictive: Placement, count: np.ndarray) -> Mesh:
    """Spread a share of each unknown's spare nodes over its own distribution, for points unlike those scanned."""
    owner, lengths = mesh.owner, np.diff(mesh.points, append=0.0) * (np.diff(mesh.owner, append=-1) == 0)
    below = special.ndtr(predictive.position(owner, mesh.points) / 2)
    total = np.bincount(owner, mesh.density * lengths)[owner]
    share = np.maximum(1 - _LEAST_NODES / count[owner], 0)
    floor = share * total * np.diff(below, append=0.0) / np.where(lengths > 0, lengths, np.inf)
    return replace(mesh, density=mesh.density + floor)


def _marginals(
    wide: Target, placement: Placement, ids: np.ndarray, points: np.ndarray, work: Work
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give the nodes of `ids` and their log weights; and at each point, the log posterior density and likelihood.

    The densities are points by nodes. The likelihoods are points by `ids`, and are those of their units.
    """
    count, rule = wide.plan.count[ids], wide.rule
    nodes, log_weights = rule.own_nodes(placement, ids)

    def evaluated(power: float) -> tuple[np.ndarray, np.ndarray]:
        placed = wide.placed(placement, power=power)
        posteriors, likelihoods = zip(*work.map(placed.node_posterior, points), strict=True)
        chances = np.array([rule.own_posterior(posterior, ids) for posterior in posteriors])
        chances /= np.repeat(np.add.reduceat(chances, starts(count), axis=1), count, axis=1) + 1e-300
        return np.log(chances + 1e-300), np.array(likelihoods)[:, wide.unit_of_unknown[ids]]

    def highest(logs: np.ndarray) -> np.ndarray:
        return np.repeat(np.maximum.reduceat(logs, starts(count), axis=1), count, axis=1)

    log_chances, likelihoods = evaluated(1.0)
    logs = np.where(log_chances > UNDERFLOW, log_chances - log_weights, -np.inf)
    beside = np.minimum(np.roll(log_chances, 1, axis=1), np.roll(log_chances, -1, axis=1))
    sharp = highest(
        (log_chances > np.log(0.4))
        & (beside < UNDERFLOW)
        & np.isnan(np.repeat(placement.largest[ids], count))
    )
    if sharp.any():
        logs = np.where(sharp, evaluated(_TEMPERING)[0] - log_weights, logs)
    return nodes, log_weights, logs, likelihoods
