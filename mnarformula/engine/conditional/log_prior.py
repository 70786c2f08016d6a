"""The log prior density at a posterior's draws, split among the parameters, for prior sensitivity."""

import numpy as np

from mnarformula.engine.likelihood.coordinates import Coordinates
from mnarformula.engine.likelihood.covariance_priors import CovarianceBlock, covariance_blocks
from mnarformula.spec.types import Spec

_STEP = 1e-6


def log_prior_terms(spec: Spec, draws: np.ndarray) -> np.ndarray:
    """Give draws by parameters, whose rows sum to the log prior density up to a constant.

    A coefficient with a joint prior gets its density given those before it. The members of a covariance
    matrix share its density equally.
    """
    coordinates, blocks, terms = Coordinates(spec), covariance_blocks(spec), np.zeros(draws.shape)
    for row, parameters in zip(terms, draws, strict=True):
        for places, logp in coordinates.log_prior_terms(parameters):
            row[places] += logp
        for block in blocks:
            row[block.places] += _block_density(block, parameters) / block.places.size
    return terms


def _block_density(block: CovarianceBlock, parameters: np.ndarray) -> float:
    """Move a block's log density from its unconstrained coordinates to its SDs and correlations."""
    x = block.unconstrain(parameters)
    entries, density = block.constrain(x)
    jacobian = [(block.constrain(x + step)[0] - entries) / _STEP for step in _STEP * np.eye(x.size)]
    return float(np.squeeze(density) - np.linalg.slogdet(jacobian).logabsdet)
