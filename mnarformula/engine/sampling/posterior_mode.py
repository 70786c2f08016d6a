"""A model's posterior mode, for comparisons that do not need a whole fit."""

import numpy as np

from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.quadrature.plan import shared_unknowns
from mnarformula.engine.sampling.laplace import climb
from mnarformula.engine.sampling.sample import posterior_target
from mnarformula.engine.threads import Work, serial_blas
from mnarformula.errors import MnarError
from mnarformula.spec.types import Spec


def posterior_mode(spec: Spec, seed: int) -> Posterior:
    """Climb once, from the first guesses, and give the mode as a single draw.

    Of the unknowns it holds only those that people share, so that all others are drawn or integrated later.
    """
    with serial_blas(), Work(1, False) as work, np.errstate(all="ignore"):
        target = posterior_target(Factors(spec), True)
        mode = climb(target, target.start, work)
        if mode is None:
            raise MnarError("The model gives the data no probability at its starting values.")
        values, nodes = np.split(target.natural(mode.point[None]), [len(spec.parameters)], axis=1)
    shared = shared_unknowns(target.factors)[target.input_ids]
    return Posterior(
        values=values[None],
        nodes=nodes[None, :, shared],
        node_ids=target.input_ids[shared],
        stats={},
        method="mode",
        weights_ess=np.inf,
        pareto_k=np.nan,
        integration_error=np.nan,
        modes=values,
        mode_masses=np.ones(1),
        problems=(),
        seed=seed,
    )
