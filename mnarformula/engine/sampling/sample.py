"""From a spec to checked draws: find the modes, try importance sampling, and turn to NUTS if need be."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from threading import Event

import numpy as np

from mnarformula.engine.likelihood.coordinates import Coordinates
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.merging import multiplicities
from mnarformula.engine.posterior import Posterior, Settings
from mnarformula.engine.quadrature.error_check import CHECK_POINTS, ROUGH_AIM, Rules, TooCoarse, calibrate
from mnarformula.engine.quadrature.plan import FEW_PARAMETERS, plan_for_sampling, plan_given
from mnarformula.engine.sampling import mode_weights
from mnarformula.engine.sampling.design_based import rescaled
from mnarformula.engine.sampling.diagnostics import Draws
from mnarformula.engine.sampling.importance import by_importance
from mnarformula.engine.sampling.laplace import Mode, settled, typical_draws
from mnarformula.engine.sampling.modes import find_modes
from mnarformula.engine.sampling.multimodal_unknowns import candidates, separation
from mnarformula.engine.sampling.normal_approximation import by_normal_approximation, is_worth_approximating
from mnarformula.engine.sampling.nuts import by_nuts
from mnarformula.engine.threads import Work, serial_blas
from mnarformula.spec.types import Spec

# Sampled unknowns are far from jointly normal with the parameters; with more than these, NUTS is quicker.
_FEW_INPUTS = 30


def posterior_target(
    factors: Factors, integrate: bool, near: np.ndarray | None = None, multimodal: np.ndarray | bool = False
) -> Target:
    """Build the log posterior, with its first nodes placed at the parameters `near`."""
    if factors.spec.survey is None:
        plan = plan_for_sampling(factors, integrate, multimodal)
    else:
        # A weight is a power of a person's integral, which the integral of a power is not.
        plan = replace(plan_given(factors, np.zeros(factors.unknowns.size, bool)), may_sample=False)
    coordinates = Coordinates(factors.spec)
    start = np.zeros(coordinates.free.size) if near is None else coordinates.of(near)
    return Target(factors, plan, multiplicities(factors, plan), start, coordinates)


def sample(
    spec: Spec, settings: Settings, near: Posterior | None = None, stop: Event | None = None
) -> Posterior:
    """Draw from a model's posterior.

    Parameters
    ----------
    near : Posterior, optional
        A fit of the same model with other fixed deltas. The search starts from its modes, among others.
    stop : threading.Event, optional
        Setting it from another thread has the effect of Ctrl-C.
    """
    seed = int(np.random.SeedSequence().generate_state(1)[0]) if settings.seed is None else settings.seed
    with serial_blas(), Work(settings.cores, settings.progressbar, stop) as work, np.errstate(all="ignore"):
        work.stage("Preparing (the very first fit compiles for some seconds)")
        target = posterior_target(Factors(spec), True, None if near is None else near.modes[0])
        target.values(target.start[None])
        work.stage("Searching for modes")
        rng = np.random.default_rng(seed)
        rules, modes = find_modes(target, rng, work, None if near is None else near.modes[1:])
        if spec.survey is None:
            return _posterior(*_draw(rules, modes, settings, rng, work), settings, seed)
        draws = _draw_weighted(rules, modes, settings, rng, work)
        posterior = _posterior(draws, modes, settings, seed)
        return (
            rescaled(posterior, draws.target, draws.chains.flat, modes, work)
            if settings.rescale
            else posterior
        )


def _draw_weighted(
    rules: Rules, modes: list[Mode], settings: Settings, rng: np.random.Generator, work: Work
) -> Draws:
    """Sample the posterior in which each person's likelihood is raised to their survey weight."""
    target = rules.target
    few = target.size <= FEW_PARAMETERS and settings.method == "auto"
    draws = by_importance(target, modes, settings, rng, work) if few else None
    if draws is None and settings.method == "auto" and is_worth_approximating(target, modes):
        draws = by_normal_approximation(target, modes[0], settings, rng, work)
    return draws or by_nuts(target, modes, settings, rng, work)


def _draw(
    rules: Rules, modes: list[Mode], settings: Settings, rng: np.random.Generator, work: Work
) -> tuple[Draws, list[Mode]]:
    """Take the fastest route that passes its checks."""
    shares = None
    # Even without `integrate`, separate modes are weighed with the unknowns integrated out.
    if settings.integrate or (len(modes) > 1 and modes[0].complete):
        with suppress(TooCoarse):
            target, peaks = _mixing_form(rules.usable().target, modes, True, rng, work)
            few = peaks[0].complete and target.size <= FEW_PARAMETERS and target.input_ids.size <= _FEW_INPUTS
            draws = (
                by_importance(target, peaks, settings, rng, work)
                if few and settings.method == "auto"
                else None
            )
            draws = draws or by_nuts(target, peaks, settings, rng, work)
            if settings.integrate:
                return draws, peaks
            shares = mode_weights.shares(peaks, draws.chains.flat)
    target, modes = _mixing_form(rules.target, modes, False, rng, work)
    return by_nuts(target, modes, settings, rng, work, shares), modes


def _mixing_form(
    target: Target, modes: list[Mode], integrate: bool, rng: np.random.Generator, work: Work
) -> tuple[Target, list[Mode]]:
    """Give a form of the posterior in which no sampled unknown has separate modes, and its modes in that form."""
    if integrate and not any(candidates(target)):
        return target, modes
    factors, guesses = target.factors, [mode.point[: target.n_parameters] for mode in modes]
    near = target.natural(modes[0].point[None], inputs=False)[0]
    explicit = posterior_target(factors, False, near)
    peaks = [settled(explicit, guess, work) for guess in guesses]
    multimodal = np.zeros(factors.unknowns.size, bool)
    for peak, (ids, effects) in product(peaks, candidates(target if integrate else explicit)):
        multimodal |= separation(explicit.placed(peak.placement), peak.point, ids, effects, rng, work)
    if not multimodal.any():
        return (target, modes) if integrate else (explicit.placed(peaks[0].placement), peaks)
    target = posterior_target(factors, integrate, near, multimodal)
    peaks = [settled(target, guess, work) for guess in guesses]
    target = target.placed(peaks[0].placement)
    target = calibrate(target, typical_draws(target, peaks, CHECK_POINTS, rng), work, ROUGH_AIM).target
    return target, [settled(target, guess, work) for guess in guesses]


def _posterior(draws: Draws, modes: list[Mode], settings: Settings, seed: int) -> Posterior:
    target, chains, count = draws.target, draws.chains, len(draws.target.factors.spec.parameters)
    natural = target.natural(chains.flat).reshape(*chains.points.shape[:2], -1)
    shares = mode_weights.shares(modes, chains.flat)
    order = np.argsort(-shares)[: np.count_nonzero(shares)]
    return Posterior(
        values=natural[..., :count].copy(),
        nodes=natural[..., count:],
        node_ids=target.input_ids,
        stats=chains.stats,
        method=draws.method or ("nuts" if np.isinf(draws.weights_ess) else "importance"),
        weights_ess=draws.weights_ess,
        pareto_k=draws.pareto_k,
        integration_error=draws.integration_error,
        modes=target.natural(np.array([modes[place].point for place in order]), inputs=False),
        mode_masses=shares[order],
        problems=draws.problems(settings, unweighed_modes=order.size > 1 and not modes[0].complete),
        seed=seed,
    )
