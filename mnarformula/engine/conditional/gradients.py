"""Derivatives of the log density at a posterior's draws, for local sensitivity."""

from dataclasses import replace

import numpy as np

from mnarformula.engine.conditional.likelihood import calibration_draws, likelihood_given, points_at
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.quadrature.error_check import calibrate, calibrate_people, spaced
from mnarformula.engine.sampling.sample import posterior_target
from mnarformula.engine.threads import Work, serial_blas
from mnarformula.spec.types import Distribution, Spec


def delta_scores(spec: Spec, posterior: Posterior, draws: np.ndarray) -> np.ndarray:
    """Give draws by deltas: the derivative of the log likelihood in each delta."""
    # A delta fixed at 0 would drop its term, and with it the derivative.
    freed = [replace(p, prior=Distribution("Flat")) if p.label in spec.deltas else p for p in spec.parameters]
    factors, some = Factors(replace(spec, parameters=tuple(freed))), calibration_draws(posterior)
    with serial_blas(), Work(None, False) as work, np.errstate(all="ignore"):
        target = likelihood_given(factors, posterior.node_ids, lambda ids: points_at(posterior, some, ids))
        target = calibrate_people(target, points_at(posterior, some, target.input_ids), 2e-3).finer
        if spec.survey is not None:
            target = target.with_plan(target.plan, spec.survey.weights)
        gradients = work.gradients(target, points_at(posterior, np.asarray(draws), target.input_ids))
    return gradients[:, [spec.position[label] for label in spec.deltas]]


def posterior_gradients(spec: Spec, posterior: Posterior, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give draws in unconstrained coordinates, and the log posterior's gradient there, for control variates.

    Both have no columns if unknowns were sampled beside the parameters.
    """
    with serial_blas(), Work(None, False) as work, np.errstate(all="ignore"):
        target = posterior_target(Factors(spec), True, posterior.modes[0])
        if posterior.node_ids.size or target.input_ids.size or target.coordinates is None:
            return np.zeros((len(draws), 0)), np.zeros((len(draws), 0))
        points = np.array([target.coordinates.of(values) for values in posterior.flat[draws]])
        return points, work.gradients(calibrate(target, spaced(points), work).target, points)
