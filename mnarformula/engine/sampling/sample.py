"""From a spec to checked draws: find the modes, try importance sampling, and turn to NUTS if need be."""

from contextlib import suppress
from threading import Event

import numpy as np

from mnarformula.engine.likelihood.coordinates import Coordinates
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.likelihood.merging import multiplicities
from mnarformula.engine.posterior import Posterior, Settings
from mnarformula.engine.quadrature.error_check import TooCoarse
from mnarformula.engine.quadrature.plan import FEW_PARAMETERS, plan_for_sampling
from mnarformula.engine.sampling import mode_weights
from mnarformula.engine.sampling.diagnostics import Draws
from mnarformula.engine.sampling.importance import by_importance
from mnarformula.engine.sampling.laplace import Mode, settled
from mnarformula.engine.sampling.modes import find_modes
from mnarformula.engine.sampling.nuts import by_nuts
from mnarformula.engine.threads import Work, serial_blas
from mnarformula.spec.types import Spec

# Sampled unknowns are far from jointly normal with the parameters; with more than these, NUTS is quicker.
_FEW_INPUTS = 30


def posterior_target(factors: Factors, integrate: bool, near: np.ndarray | None = None) -> Target:
    """Build the log posterior, with its first nodes placed at the parameters `near`."""
    plan, coordinates = plan_for_sampling(factors, integrate), Coordinates(factors.spec)
    start = np.zeros(coordinates.free.size) if near is None else coordinates.of(near)
    return Target(factors, plan, multiplicities(factors, plan), start, coordinates)


def sample(
    spec: Spec, settings: Settings, near: Posterior | None = None, stop: Event | None = None
) -> Posterior:
    """Draw from a model's posterior.

    Parameters
    ----------
    near : Posterior, optional
        A fit of the same model with other fixed deltas. The search starts from its modes alone.
    stop : threading.Event, optional
        Setting it from another thread has the effect of Ctrl-C.
    """
    seed = int(np.random.SeedSequence().generate_state(1)[0]) if settings.seed is None else settings.seed
    with serial_blas(), Work(settings.cores, settings.progressbar, stop) as work, np.errstate(all="ignore"):
        work.stage("Preparing (the very first fit compiles for some seconds)")
        target = posterior_target(Factors(spec), True, None if near is None else near.modes[0])
        target.values(target.start[None])
        work.stage("Searching for modes")
        target, modes = find_modes(target, work, None if near is None else near.modes)
        return _posterior(*_draw(target, modes, settings, np.random.default_rng(seed), work), settings, seed)


def _draw(
    target: Target, modes: list[Mode], settings: Settings, rng: np.random.Generator, work: Work
) -> tuple[Draws, list[Mode]]:
    """Take the fastest route that passes its checks."""
    if settings.integrate:
        few = modes[0].complete and target.size <= FEW_PARAMETERS and target.input_ids.size <= _FEW_INPUTS
        with suppress(TooCoarse):
            quick = (
                by_importance(target, modes, settings, rng, work)
                if few and settings.method == "auto"
                else None
            )
            return quick or by_nuts(target, modes, settings, rng, work), modes
    target = posterior_target(target.factors, False)
    modes = [settled(target, mode.point[: target.n_parameters], work) for mode in modes]
    return by_nuts(target, modes, settings, rng, work), modes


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
        method="nuts" if np.isinf(draws.weights_ess) else "importance",
        weights_ess=draws.weights_ess,
        pareto_k=draws.pareto_k,
        integration_error=draws.integration_error,
        modes=target.natural(np.array([modes[place].point for place in order]), inputs=False),
        mode_masses=shares[order],
        problems=draws.problems(settings, unweighed_modes=order.size > 1 and not modes[0].complete),
        seed=seed,
    )
