"""Each person's likelihood, at a fit's draws or at those of a refit without them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np

from mnarformula.engine.conditional.cache import cache_for, can_cache
from mnarformula.engine.conditional.draws import draw_all
from mnarformula.engine.conditional.likelihood import CALIBRATION_POINTS, likelihood_given, points_at
from mnarformula.engine.likelihood.factors import ROLES, Factors
from mnarformula.engine.likelihood.unknowns import Unknowns
from mnarformula.engine.posterior import Posterior, Settings
from mnarformula.engine.quadrature.error_check import calibrate_people, spaced
from mnarformula.engine.quadrature.plan import finer_plan, shared_unknowns
from mnarformula.engine.sampling.sample import posterior_target, sample
from mnarformula.engine.threads import Work, serial_blas, spare_cores
from mnarformula.errors import MnarError
from mnarformula.spec.types import Spec

# A total is settled once a finer rule moves it by less than this. Rules with few nodes can agree by chance.
_TOTAL_TOLERANCE, _FEWEST_NODES = 0.3, 20
_MOST_REFINEMENTS, _MOST_COST = 6, 20_000_000
_REFIT = Settings(draws=500, progressbar=False)
# Tape elements for all the refits, and what one takes in units of the log density's cost.
_REFIT_BUDGET, _REFIT_EVALUATIONS = 30_000_000_000, {"importance": 8_000, "nuts": 200_000}


def log_likelihood(
    spec: Spec,
    posterior: Posterior,
    draws: np.ndarray,
    roles: Collection[str] = ROLES,
    at: Literal["mean"] | None = None,
) -> np.ndarray:
    """Give draws by people: the log density of each person's observed raw values, their own unknowns integrated out.

    It is conditional on the unknowns that people share. With ``at="mean"`` there is one row, at the draws' mean.
    """
    kept, key, draws = cache_for(spec, posterior), frozenset(roles), np.asarray(draws)
    keep = at is None and can_cache(posterior, draws, spec.panel.people.size)
    if keep and key in kept:
        return kept[key].copy()
    values = _by_person(*_points(spec, posterior, draws, roles, at))
    if keep:
        kept[key] = values.copy()
    return values


def total_log_likelihood(spec: Spec, posterior: Posterior, draws: np.ndarray) -> float:
    """Sum `log_likelihood` at the draws' mean, more quickly, and as accurately as an information criterion needs."""
    factors, shared, points = _points(spec, posterior, draws, ROLES, "mean")
    weights = np.ones(spec.panel.people.size) if spec.survey is None else spec.survey.weights
    with serial_blas(), np.errstate(all="ignore"):
        target = likelihood_given(factors, shared, lambda _: points)
        target = target.adapted(points)
        total = target.by_person(points[0]) @ weights
        for _ in range(_MOST_REFINEMENTS):
            if not target.rule.adapts(target.placement) or target.program.cost > _MOST_COST:
                break
            target = target.with_plan(finer_plan(factors, target.plan))
            previous, total = total, target.by_person(points[0]) @ weights
            if abs(total - previous) < _TOTAL_TOLERANCE and target.rule.axis_size.max() >= _FEWEST_NODES:
                break
    return float(total + factors.log_jacobian(to_raw=True) @ weights)


def _points(
    spec: Spec, posterior: Posterior, draws: np.ndarray, roles: Collection[str], at: Literal["mean"] | None
) -> tuple[Factors, np.ndarray, np.ndarray]:
    """Give the factors, the unknowns that people share, and the points at which to evaluate them."""
    factors = Factors(spec, roles)
    shared = np.flatnonzero(shared_unknowns(factors))
    points = _with_shared(spec, posterior, draws, shared)
    if at == "mean":
        whole = np.append(np.zeros(len(spec.parameters), bool), factors.unknowns.discrete[shared])
        points = np.where(whole, np.round(points.mean(axis=0)), points.mean(axis=0))[None]
    return factors, shared, points


def _with_shared(spec: Spec, posterior: Posterior, draws: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Give the parameters, and then the `shared` unknowns, which are drawn if they were not sampled."""
    if np.isin(shared, posterior.node_ids).all():
        return points_at(posterior, draws, shared)
    drawn = draw_all(spec, posterior, draws, np.random.default_rng(posterior.seed), None)
    return np.hstack([posterior.flat[draws], drawn[:, shared]])


def _by_person(
    factors: Factors, shared: np.ndarray, points: np.ndarray, people: np.ndarray | None = None
) -> np.ndarray:
    with serial_blas(), Work(spare_cores(), False) as work, np.errstate(all="ignore"):
        target = likelihood_given(factors, shared, lambda _: points, people)
        target = calibrate_people(target, spaced(points, CALIBRATION_POINTS), 1e-3).finer
        return np.array(work.map(target.by_person, points)) + factors.log_jacobian(to_raw=True)


def held_out_likelihood(
    spec: Spec, posterior: Posterior, person: int, parts: Collection[Collection[str]]
) -> list[np.ndarray] | None:
    """Fit again without one person, and give their `log_likelihood` at its draws for each set of roles.

    The priors stay as they are. None means that no such fit could be made, or that it failed its checks.
    """
    unknowns, shared = Unknowns(spec), shared_unknowns(Factors(spec))
    # The refit numbers its unknowns in the same order, without this person's missing values.
    stays = np.ones(unknowns.size, bool)
    for cells in unknowns.cells.values():
        stays[cells.ids] = spec.panel.person[cells.rows] != person
    if shared[~stays].any():
        return None
    submodels = (
        replace(each, rows=each.rows[spec.panel.person[each.rows] != person]) for each in spec.submodels
    )
    without = replace(spec, submodels=tuple(submodels))
    seed = int(np.random.SeedSequence([posterior.seed, person]).generate_state(1)[0])
    try:
        refit = sample(without, replace(_REFIT, seed=seed, cores=spare_cores()), posterior)
    except MnarError:
        return None
    ids = np.flatnonzero(shared)
    points = _with_shared(without, refit, np.arange(len(refit.flat)), np.cumsum(stays)[ids] - 1)
    if refit.problems or np.isnan(points).any():
        return None
    found = []
    for roles in parts:
        factors = Factors(spec, roles)
        own = shared_unknowns(factors)
        columns = np.append(np.ones(len(spec.parameters), bool), own[ids])
        found.append(_by_person(factors, np.flatnonzero(own), points[:, columns], np.array([person])))
    return [each[:, person] for each in found]


def affordable_refits(spec: Spec, posterior: Posterior) -> int:
    """Say roughly how many calls of `held_out_likelihood` take a quarter of a minute."""
    with serial_blas(), np.errstate(all="ignore"):
        cost = posterior_target(Factors(spec), True, posterior.modes[0]).program.cost
    return _REFIT_BUDGET // (cost * _REFIT_EVALUATIONS.get(posterior.method, _REFIT_EVALUATIONS["nuts"]))
