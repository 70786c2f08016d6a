"""What sampling returns: plain arrays and numbers, which can be pickled or saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

LEAST_ESS = 400


@dataclass(frozen=True)
class Settings:
    """How to sample.

    Attributes
    ----------
    integrate : bool
        Whether to integrate out continuous missing values and group effects where that pays.
    method : str
        ``"auto"`` tries importance sampling, and turns to NUTS if its weights fail their checks.
    min_ess : float
        Sampling goes on, within a limit, until each parameter has this bulk ESS; 0 stops at `draws`.
    rescale : bool
        Under a survey design, whether to give the weighted posterior's draws their design-based spread.
    """

    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    seed: int | None = None
    progressbar: bool = True
    integrate: bool = True
    method: Literal["auto", "nuts"] = "auto"
    min_ess: float = 0.0
    rescale: bool = True

    @property
    def least_ess(self) -> float:
        """The bulk ESS below which a fit is said to have a problem."""
        return max(self.min_ess, LEAST_ESS)

    @property
    def patient(self) -> bool:
        """Whether to go on until the checks pass. Whoever asks for few draws wants a quick look, not a wait."""
        return self.min_ess > 0 or self.draws * self.chains >= 4 * LEAST_ESS


@dataclass(frozen=True, eq=False)
class DesignErrors:
    """How the draws under a survey design depend on the PSUs' sampling errors.

    Attributes
    ----------
    factors : ndarray
        Flat draws by standard normal factors, which determine the parameters.
    loadings : ndarray
        PSUs by factors: the covariance of each PSU's standardised error with each factor.
    design_effect : float
        The design-based variance over the model-based one, on average over the parameters.
    """

    factors: np.ndarray
    loadings: np.ndarray
    design_effect: float


@dataclass(frozen=True, eq=False)
class Posterior:
    """Equally weighted draws, and the evidence that they can be trusted.

    Attributes
    ----------
    values : ndarray
        Chains by draws by `Spec.parameters`, fixed ones included.
    nodes, node_ids : ndarray
        Chains by draws by the unknowns that were sampled, and their numbers in `Unknowns`.
    stats : mapping of str to ndarray
        Chains by draws, under ArviZ's names: ``lp`` and ``diverging``, and more from NUTS.
    method : str
        ``"importance"``, ``"nuts"``, or one of PyMC's samplers. Under the first, a chain is a slice of one
        sample, resampled in order so that repeats are neighbours and the usual ESS sees them.
    weights_ess, pareto_k : float
        The importance weights' effective size and tail index; infinity and NaN if there are no weights.
    integration_error : float
        An estimated bound, in posterior SDs, on how far the quadrature moved any posterior mean.
    modes, mode_masses : ndarray
        The parameters at each mode that was found, heaviest first, and each one's share of the posterior.
    problems : tuple of str
        Each failed check, naming the parameter and the remedy. Empty if all passed.
    seed : int
        The seed that was given or drawn.
    design : DesignErrors or None
        Under a survey design, where `values` have been rescaled to its covariance.
    """

    values: np.ndarray
    nodes: np.ndarray
    node_ids: np.ndarray
    stats: Mapping[str, np.ndarray]
    method: str
    weights_ess: float
    pareto_k: float
    integration_error: float
    modes: np.ndarray
    mode_masses: np.ndarray
    problems: tuple[str, ...]
    seed: int
    design: DesignErrors | None = None

    @property
    def flat(self) -> np.ndarray:
        """`values` with the chains laid end to end."""
        return self.values.reshape(-1, self.values.shape[-1])
