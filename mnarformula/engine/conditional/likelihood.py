"""The likelihood at a posterior's draws, with some unknowns given and the others integrated out."""

from collections.abc import Callable

import numpy as np

from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.log_density import Target
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.quadrature.error_check import spaced
from mnarformula.engine.quadrature.plan import CLOSED, NODES, plan_given, units

CALIBRATION_POINTS = 8


def points_at(posterior: Posterior, draws: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Give the parameters, and then those of the sampled unknowns that `ids` names."""
    chain, draw = np.divmod(draws, posterior.values.shape[1])
    nodes = posterior.nodes[chain[:, None], draw[:, None], np.searchsorted(posterior.node_ids, ids)]
    return np.hstack([posterior.values[chain, draw], nodes])


def likelihood_given(
    factors: Factors,
    given: np.ndarray,
    points: Callable[[np.ndarray], np.ndarray],
    people: np.ndarray | None = None,
    others: bool = False,
) -> Target:
    """Build the likelihood with all but the `given` unknowns integrated; `points` gives values for its inputs.

    It covers `people` (or all) and whoever is integrated with them; or, with `others`, everyone else.
    """
    plan = plan_given(factors, np.isin(np.arange(factors.unknowns.size), given))
    unit = units(factors, (plan.mode == NODES) | (plan.mode == CLOSED))[0]
    weights = np.ones(unit.size) if people is None else np.isin(unit, unit[people], invert=others) * 1.0
    return Target(factors, plan, weights, points(np.intersect1d(given, np.flatnonzero(factors.live)))[0])


def calibration_draws(posterior: Posterior) -> np.ndarray:
    """Pick the few draws at which a rule's accuracy is checked."""
    return spaced(np.arange(len(posterior.flat)), CALIBRATION_POINTS)
