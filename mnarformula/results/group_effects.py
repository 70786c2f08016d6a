"""Draws of each group's effect."""

import numpy as np

from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.limits import MAX_DRAWN_CELLS
from mnarformula.results.latent_draws import states, thinned, with_slices
from mnarformula.spec.types import Spec


def effect_draws(spec: Spec, posterior: Posterior, thin: bool) -> tuple[list[str], np.ndarray]:
    """Give each effect's label, and chains by draws by effects; if `thin`, fewer draws for many groups."""
    groups = spec.groups
    labels = [f"{label}[{level}]" for group in groups for label in group.labels for level in group.levels]
    draws = thinned(posterior, len(labels), None if thin else len(posterior.flat))
    if not thin and draws.size * len(labels) > MAX_DRAWN_CELLS:
        raise MnarError(
            f"{draws.size:,} draws of {len(labels):,} group effects are over the limit of "
            f"{MAX_DRAWN_CELLS:,} values. Use summary(group_effects=True), or state(n) for n draws."
        )
    values = np.empty((draws.size, len(labels)))
    for part, state in with_slices(
        states(spec, posterior, draws.ravel(), "effects", submodels=()) if labels else ()
    ):
        values[part] = np.hstack([state.effects[label] for group in groups for label in group.labels])
    return labels, values.reshape(*draws.shape, len(labels))
