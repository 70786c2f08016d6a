"""What the priors alone say about the deltas."""

from dataclasses import replace

import numpy as np

from mnarformula.engine.likelihood.coordinates import draw_prior
from mnarformula.engine.summary import INTERVAL
from mnarformula.results.latent_draws import random_stream
from mnarformula.spec.types import Distribution, Spec

_PRIOR_DRAWS = 20_000


def prior_intervals(spec: Spec, seed: int) -> np.ndarray:
    """Give each delta's 95% prior interval, without drawing the parameters on which it does not depend."""
    places = spec.delta_places
    priors = {place: spec.parameters[place].prior for place in places}
    flat = [
        place for place, prior in priors.items() if isinstance(prior, Distribution) and "Flat" in prior.name
    ]
    needed = {*places, *(place for joint in spec.joint_priors for place in joint.parameters)} - set(flat)
    unused = {each.label: 0.0 for place, each in enumerate(spec.parameters) if place not in needed}
    draws = draw_prior(
        replace(spec.fixing(unused), submodels=()), _PRIOR_DRAWS, random_stream(seed, "delta priors")
    )
    intervals = np.quantile(draws[:, places], INTERVAL, axis=0).T
    intervals[np.isin(places, flat)] = -np.inf, np.inf
    return intervals
