"""Sample any posterior by NUTS: warm up, make the integration accurate, and run until the chains converge."""

from dataclasses import replace

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.posterior import Settings
from mnarformula.engine.quadrature.error_check import TooCoarse, calibrate, spaced
from mnarformula.engine.sampling import mode_weights
from mnarformula.engine.sampling.chains import Chains, Launch, improved, run_chains
from mnarformula.engine.sampling.diagnostics import MOST_DIVERGENT, Draws
from mnarformula.engine.sampling.laplace import Mode, typical_draws
from mnarformula.engine.threads import Work

# Warm-up is short because the metric is already good, and only the step size has to be learnt.
_PILOT_TUNE, _PILOT_DRAWS, _TUNE, _LEAST_TUNE = 120, 100, 150, 20
# Chains that have not converged run on for at most this many times the draws, and this many tape elements.
_MOST_THINNING, _MOST_WORK = 8, 1e12
# NUTS needs many more evaluations than importance sampling, so it can afford fewer extra nodes.
_SPARE = 2e6


def by_nuts(
    target: Target,
    modes: list[Mode],
    settings: Settings,
    rng: np.random.Generator,
    work: Work,
    shares: np.ndarray | None = None,
) -> Draws:
    """Give the draws, or raise `TooCoarse`. `shares` are the modes' masses, if those are known."""
    # Modes that can be weighed get a run each; otherwise the chains are spread over them, and R-hat will tell.
    homes = [[mode] for mode in modes] if modes[0].complete or shares is not None else [modes]
    starts = [_warm_up(target, home, settings.chains, rng, work) for home in homes]
    points = np.vstack([pilot.flat for _, pilot in starts])
    for _ in range(2):
        work.stage("Checking the integration")
        rules = calibrate(target, spaced(points), work, spare=_SPARE).usable()
        target = rules.target
        runs = [_run(target, launches, settings, rng, work) for launches, _ in starts]
        draws = runs[0]
        if len(runs) > 1:
            work.stage("Weighing the modes")
            draws = Draws(
                target, mode_weights.mix(target, modes, [run.chains for run in runs], rng, work, shares)
            )
        points = draws.chains.flat
        draws.integration_error = rules.error(points, work)
        if rules.accepts(draws.integration_error):
            return draws
    if target.rule.can_be_sampled(target.placement):
        raise TooCoarse
    return draws


def _warm_up(
    target: Target, modes: list[Mode], chains: int, rng: np.random.Generator, work: Work
) -> tuple[list[Launch], Chains]:
    """Run short chains, and launch the real ones from their ends with a better metric."""
    starts = typical_draws(target, modes, chains, rng)
    launches = [Launch(start, modes[chain % len(modes)].metric) for chain, start in enumerate(starts)]
    work.stage("Warming up", chains * (_PILOT_TUNE + _PILOT_DRAWS))
    pilot = run_chains(target, launches, _PILOT_TUNE, _PILOT_DRAWS, rng, work)
    # A chain stuck far below the others is at a mode of no weight, and joins the best.
    heights = pilot.stats["lp"].mean(axis=1)
    stuck = heights < heights.max() - 8 - 1.5 * np.median(pilot.stats["lp"].std(axis=1))
    pilot = pilot[np.where(stuck, heights.argmax(), np.arange(chains))]
    best = launches[heights.argmax()]
    launch = improved(target, best, pilot.flat, work) if len(modes) == 1 else best
    accept = 0.92 if pilot.stats["diverging"].mean() > MOST_DIVERGENT else 0.8
    return [replace(launch, start=end, target_accept=accept) for end in pilot.points[:, -1]], pilot


def _run(
    target: Target, launches: list[Launch], settings: Settings, rng: np.random.Generator, work: Work
) -> Draws:
    """Sample; step more cautiously after divergences, and run on for longer until the chains converge."""
    tune = _TUNE if settings.tune is None else max(settings.tune, _LEAST_TUNE)

    def more(thin: int) -> Chains:
        work.stage("Sampling", len(launches) * (tune + settings.draws * thin))
        return run_chains(target, launches, tune, settings.draws, rng, work, thin)

    draws, thin = Draws(target, more(1)), 1
    if draws.chains.stats["diverging"].mean() > MOST_DIVERGENT:
        launches = [replace(launch, target_accept=0.99) for launch in launches]
        draws = Draws(target, more(1))
    most = min(
        _MOST_THINNING, _MOST_WORK / (draws.chains.stats["n_steps"].sum() * (target.program.cost + 30_000))
    )
    while settings.patient and 2 * thin <= most and not draws.converged(settings):
        ends = draws.chains.points[:, -1]
        launches = [replace(launch, start=end) for launch, end in zip(launches, ends, strict=True)]
        draws = Draws(target, (draws.chains + more(thin)).thinned(1 if settings.min_ess else 2))
        thin *= 2
    return draws
