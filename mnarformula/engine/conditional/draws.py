"""Draws of the unknowns, given draws of the parameters."""

import numpy as np

from mnarformula.engine.conditional.cache import cache_for
from mnarformula.engine.conditional.likelihood import calibration_draws, likelihood_given, points_at
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.unknowns import State, Unknowns
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.quadrature.drawing import draw_run, draw_unused_effects, runs_of
from mnarformula.engine.quadrature.error_check import calibrate_people
from mnarformula.engine.quadrature.plan import NODES, refined
from mnarformula.engine.threads import Work, serial_blas, spare_cores
from mnarformula.spec.types import Spec

# A further thread pays for this many tape elements.
_THREAD_COST = 200_000_000


def _drawing_target(spec: Spec, posterior: Posterior, people: np.ndarray | None, others: bool) -> Target:
    """Build the likelihood from which to draw, and keep it: results are drawn in chunks, which all need the same."""
    kept, key = cache_for(spec, posterior), (None if people is None else people.tobytes(), others)
    if kept.get("people") != key:
        some = calibration_draws(posterior)
        target = likelihood_given(
            Factors(spec), posterior.node_ids, lambda ids: points_at(posterior, some, ids), people, others
        )
        if target.blocks:
            target = calibrate_people(target, points_at(posterior, some, target.input_ids), 2e-2).target
        plan = refined(target.factors, target.plan, target.plan.mode == NODES, 1.1, extra=4)
        kept.update(people=key, target=target.with_plan(plan, drawing=True))
    return kept["target"]


def _draw_integrated(
    spec: Spec,
    posterior: Posterior,
    draws: np.ndarray,
    rng: np.random.Generator,
    people: np.ndarray | None,
    others: bool = False,
) -> np.ndarray:
    """Give draws by unknowns: those that were sampled, a draw of each that was integrated, and else NaN."""
    with serial_blas(), np.errstate(all="ignore"):
        target = _drawing_target(spec, posterior, people, others)
        points = points_at(posterior, draws, target.input_ids)
        drawn = np.full((len(points), target.factors.unknowns.size), np.nan)
        drawn[:, target.input_ids] = points[:, target.n_parameters :]
        if not any(block.stages or block.closed for block in target.blocks):
            return drawn
        runs = runs_of(target, len(points))
        threads = max(min(spare_cores(), len(points) * target.program.cost // _THREAD_COST), 1)
        with Work(threads, False) as work:
            # Each run has random numbers of its own, so that the draws do not depend on the number of cores.
            jobs = zip(runs, rng.spawn(len(runs)), strict=True)
            work.map(lambda job: draw_run(target, points[job[0]], drawn[job[0]], job[1]), jobs)
    return drawn


def draw_all(
    spec: Spec, posterior: Posterior, draws: np.ndarray, rng: np.random.Generator, people: np.ndarray | None
) -> np.ndarray:
    """Give what `draw_unknowns` does, as one array of draws by unknowns."""
    drawn = _draw_integrated(spec, posterior, draws, rng, people)
    draw_unused_effects(Unknowns(spec), posterior.flat[draws], drawn, rng)
    return drawn


def cached_unknowns(spec: Spec, posterior: Posterior, first: np.ndarray, everyone: bool) -> np.ndarray:
    """Give every draw by unknowns, for the people `first` or for `everyone`, drawing each person only once.

    `first` must be the same in every call for one fit. The result does not depend on earlier calls.
    """
    kept, draws = cache_for(spec, posterior), np.arange(len(posterior.flat))
    streams = np.random.default_rng(posterior.seed).spawn(3)
    if "first" not in kept:
        kept["first"] = _draw_integrated(spec, posterior, draws, streams[0], first)
    if everyone and "others" not in kept:
        kept["others"] = _draw_integrated(spec, posterior, draws, streams[1], first, others=True)
    drawn = np.fmax(kept["first"], kept["others"] if everyone else np.nan)
    draw_unused_effects(Unknowns(spec), posterior.flat, drawn, streams[2])
    return drawn


def draw_unknowns(
    spec: Spec,
    posterior: Posterior,
    draws: np.ndarray,
    rng: np.random.Generator,
    people: np.ndarray | None = None,
) -> State:
    """Draw the group effects, and the missing values on which anything observed depends.

    Parameters
    ----------
    draws : ndarray of int
        Rows of `Posterior.flat`.
    people : ndarray of int, optional
        Only these people's unknowns are sure to come from their conditional.

    Returns
    -------
    State
        The other missing values are NaN: they are to be drawn forwards from their sub-models.
    """
    return Unknowns(spec).state(
        posterior.flat[draws], draw_all(spec, posterior, np.asarray(draws), rng, people)
    )
