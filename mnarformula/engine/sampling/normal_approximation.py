"""Draw from the normal approximation at the mode, for a large survey on which NUTS would take hours.

A design's intervals rest on that approximation anyway, so sampling would add only the posterior's skewness.
"""

import numpy as np

from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.posterior import Settings
from mnarformula.engine.quadrature.error_check import CHECK_POINTS, calibrate
from mnarformula.engine.sampling.chains import Chains
from mnarformula.engine.sampling.diagnostics import Draws
from mnarformula.engine.sampling.laplace import Mode, ascend, typical_draws
from mnarformula.engine.threads import Work

# NUTS takes minutes on a log density of more tape elements than this.
_COSTLY = 1e6
# Two SDs from a normal mode the log density has fallen by 2. A skewness that moves the mean by 0.1 SD makes that
# 2 +/- 0.27.
_FALL, _FALL_TOLERANCE = 2.0, 0.3


def is_worth_approximating(target: Target, modes: list[Mode]) -> bool:
    """Whether sampling is costly, and neither another mode nor a free delta speaks against a normal shape."""
    spec = target.factors.spec
    fixed = all(spec.parameter(label).fixed for label in spec.deltas)
    return fixed and len(modes) == 1 and target.program.cost > _COSTLY


def by_normal_approximation(
    target: Target, mode: Mode, settings: Settings, rng: np.random.Generator, work: Work
) -> Draws | None:
    """Give independent draws; or None if the posterior is not normal along some parameter of interest."""
    work.stage("Checking the integration")
    rules = calibrate(target, typical_draws(target, [mode], CHECK_POINTS, rng), work)
    target, root = rules.target, mode.metric.root
    peak = ascend(target, mode.point, mode.metric, 30, 0.01)[0]

    assert target.coordinates is not None
    rows = root[np.isin(target.coordinates.free, target.factors.spec.interest.parameters)]
    steps = 2 * mode.metric.forward(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    falls = target.values(peak[None]) - work.values(target, peak + np.vstack([steps, -steps]))
    if not (np.abs(falls - _FALL) < _FALL_TOLERANCE).all():
        return None

    shape = settings.chains, max(settings.draws, int(2.5 * settings.min_ess / settings.chains))
    normal = rng.standard_normal((*shape, target.size))
    normal -= normal.mean(axis=(0, 1))
    stats = {"lp": mode.logp - 0.5 * np.square(normal).sum(axis=-1), "diverging": np.zeros(shape, bool)}
    chains = Chains(peak + mode.metric.forward(normal), stats)
    return Draws(target, chains, integration_error=rules.reached, method="laplace")
