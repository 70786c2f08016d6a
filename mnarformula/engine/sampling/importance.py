"""Sample a posterior of few dimensions by importance, or give up if the weights will not pass strict checks."""

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.posterior import LEAST_ESS, Settings
from mnarformula.engine.quadrature.error_check import CHECK_POINTS, ROUGH_AIM, calibrate, spaced
from mnarformula.engine.sampling import importance_weights
from mnarformula.engine.sampling.diagnostics import Draws
from mnarformula.engine.sampling.laplace import Mode, averaged, typical_draws
from mnarformula.engine.sampling.profiles import shoulders
from mnarformula.engine.sampling.proposal import Proposal
from mnarformula.engine.threads import Work

# Sampling goes on in steps of this factor, to three times the draws, until every parameter has its ESS.
_GROWTH, _MOST_GROWTHS = 1.13, 9


def by_importance(
    target: Target, modes: list[Mode], settings: Settings, rng: np.random.Generator, work: Work
) -> Draws | None:
    """Tune a proposal, make the integration accurate, and draw; after a failure, fit the proposal again."""
    length = max(settings.draws, int(np.ceil(1.4 * settings.min_ess / settings.chains)))
    peaks = [*modes, *shoulders(target, modes, work)]
    if len(peaks) > len(modes):
        # Nodes that suit one peak can be far out at another, and tuning would chase their error.
        points = typical_draws(target, peaks, CHECK_POINTS, rng)
        target = calibrate(target, points, work, ROUGH_AIM, scan_all=False).usable().target
    # One of several modes could slide into another, and in few dimensions the weights soon teach as much.
    if len(modes) == 1 and target.size > importance_weights.FEW_DIMENSIONS:
        peaks[0] = averaged(target, peaks[0], rng, work)
    tuned = importance_weights.tune(target, Proposal.around(peaks), length * settings.chains, rng, work)

    rules = None
    for least in importance_weights.attempts(target):
        if tuned.hopeless:
            break
        if rules is None:
            work.stage("Checking the integration")
            rules = calibrate(target, spaced(tuned.points), work).usable()
            target = rules.target
        sampler = importance_weights.Sampler(target, tuned.proposal, least, rng, work)
        if draws := _enough(target, sampler, settings, length):
            draws.integration_error = rules.error(draws.chains.flat, work)
            if rules.accepts(draws.integration_error):
                return draws
            rules = None
        tuned = sampler.retuned()
    return None


def _enough(
    target: Target, sampler: importance_weights.Sampler, settings: Settings, length: int
) -> Draws | None:
    """Gather points until the resampled draws have the effective size that was asked for."""
    for growth in _GROWTH ** np.arange(_MOST_GROWTHS):
        # Resampling more draws than there are effective points loses less of what they hold.
        kept = max(length, int(2.0 * growth * settings.min_ess / settings.chains))
        if (chains := sampler.chains(settings.chains, kept, int(length * growth))) is None:
            return None
        draws = Draws(target, chains, sampler.ess, sampler.pareto_k)
        if settings.chains * length < 1.5 * LEAST_ESS or draws.converged(settings):
            break
    return draws
