"""Find the missing values and group effects that have separate modes, between which a sampler could not move.

Given ``y ~ I(x**2)``, a missing x lies near the root of y or near minus that. Given t errors, it may explain an
outlying y, or leave it an outlier. Such unknowns must be integrated out, however many others are sampled.
"""

from collections.abc import Iterator

import numpy as np

from mnarformula.engine.autodiff.arrays import solve_lower
from mnarformula.engine.likelihood.gaussian import effect_factor, log_standard_normal
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.unknowns import Effects
from mnarformula.engine.quadrature.plan import INPUT, NODES, units
from mnarformula.engine.threads import Work

# In SDs of each unknown's own sub-model. A climb from far out meets any peak that lies on its way in.
_STARTS = 2.2 * np.sinh(np.linspace(-2.4, 2.4, 10))
_STEPS, _LONGEST_STEP = 60, 0.4
# A peak this far below the best has no mass, even if it is far wider. NUTS crosses a valley less deep than the next.
_LOWEST_PEAK, _DEEP_VALLEY = 12.0, 4.0
# The nodes of one row's missing values multiply, so only those that tell its modes apart best are integrated.
_MOST_IN_A_ROW = 2


def candidates(target: Target) -> Iterator[tuple[np.ndarray, Effects | None]]:
    """Give the sets of sampled unknowns to examine: the missing values, and each predictor's finest effects."""
    unknowns, sampled = target.factors.unknowns, target.plan.mode == INPUT
    if (cells := np.flatnonzero(sampled & ~unknowns.is_effect)).size:
        yield cells, None
    for group, effects in unknowns.effects.items():
        ids = effects.ids[:, sampled[effects.ids[0]]]
        if ids.size and group is max(effects.predictor.groups, key=lambda each: len(each.levels)):
            yield ids, effects


def separation(
    explicit: Target,
    point: np.ndarray,
    ids: np.ndarray,
    effects: Effects | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    """Mark those of some unknowns that have separate modes, given everything else at `point`.

    Each set of people whom the unknowns tie together is searched at once, from many starts. Two ends of climbs
    are separate modes if the density dips on the straight line between them.

    Parameters
    ----------
    explicit : Target
        One in which every continuous unknown is an input.
    ids, effects
        One of the `candidates`.
    """
    factors, size = explicit.factors, explicit.factors.unknowns.size
    columns = explicit.n_parameters + np.searchsorted(explicit.input_ids, ids.ravel())
    unit_of_person, unit = units(factors, np.isin(np.arange(size), ids) | (explicit.plan.mode == NODES))
    unit = unit[ids.ravel()]

    def heights(values: np.ndarray) -> np.ndarray:
        moved = point.copy()
        moved[columns] = values
        found = np.bincount(unit_of_person, explicit.by_person(moved))
        if effects is not None:
            natural = explicit.natural(moved[None])[0]
            own = natural[columns + natural.size - point.size].reshape(ids.shape)
            prior = log_standard_normal(solve_lower(effect_factor(effects.group, natural), list(own)))
            found += np.bincount(unit[: ids.shape[1]], prior, found.size)
        return np.nan_to_num(found, nan=-np.inf)[unit]

    reach = 1.0 if effects is None else _prior_reach(explicit, point, columns, effects)
    ends = _climb(explicit, point, columns, reach, rng, work)
    tops = np.array([heights(end) for end in ends])
    best, top = ends[tops.argmax(axis=0), np.arange(columns.size)], tops.max(axis=0)
    apart = np.zeros(size)
    for end, height in zip(ends, tops, strict=True):
        if (rival := (height > top - _LOWEST_PEAK) & (np.abs(end - best) > 0.02)).any():
            valley = np.min(
                [heights(best + share * (end - best)) for share in (0.1, 0.3, 0.5, 0.7, 0.9)], axis=0
            )
            separate = rival & (valley < height - 0.1) & (valley < top - _DEEP_VALLEY)
            apart[ids.ravel()] = np.maximum(apart[ids.ravel()], separate * np.abs(end - best))

    marked = apart > 0
    if effects is not None:
        marked[ids] = marked[ids].any(axis=0)
        return marked
    row = np.concatenate([cells.rows for cells in factors.unknowns.cells.values()])[ids]
    order = np.lexsort((-apart[ids], row))
    marked[ids[order]] &= np.arange(ids.size) - np.searchsorted(row[order], row[order]) < _MOST_IN_A_ROW
    return marked


def _prior_reach(explicit: Target, point: np.ndarray, columns: np.ndarray, effects: Effects) -> np.ndarray:
    """Give the factor by which to stretch each effect's starts, so that they span three SDs of its prior.

    An effect's coordinate is in units of its approximate posterior, which can be far narrower.
    """
    points = np.tile(point, (2, 1))
    # Alternate signs, since an intercept would take up a common step.
    points[1, columns] += (-1.0) ** np.arange(columns.size)
    before, after = explicit.natural(points)
    slopes = np.abs(after - before)[columns + before.size - point.size]
    sds = [np.linalg.norm(np.hstack(row)) for row in effect_factor(effects.group, before)]
    return np.maximum(3 * np.repeat(sds, columns.size // len(sds)) / (slopes * _STARTS[-1] + 1e-300), 1.0)


def _climb(
    target: Target,
    point: np.ndarray,
    columns: np.ndarray,
    reach: np.ndarray | float,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    """Give starts by `columns`: where each climb ends. Rprop gives every coordinate a step size of its own."""
    points = np.tile(point, (_STARTS.size, 1))
    points[:, columns] = reach * rng.permuted(np.tile(_STARTS[:, None], columns.size), axis=0)
    steps, before = np.full((_STARTS.size, columns.size), _LONGEST_STEP), np.zeros(columns.size)
    for _ in range(_STEPS):
        slopes = work.gradients(target, points)[:, columns]
        # Where the density is undefined, head back towards the middle.
        signs = np.sign(np.where(np.isfinite(slopes), slopes, -points[:, columns]))
        steps = np.where(signs * before < 0, 0.5 * steps, np.minimum(1.2 * steps, _LONGEST_STEP))
        points[:, columns] += reach * signs * steps
        before = signs
    return points[:, columns]
