"""Read one table of priors, by our labels, into PyMC and into JAGS, so that all sides share it.

As in Bambi, the prior of the model of interest's ``Intercept`` is for centred predictors. That of any other
intercept is for the uncentred one.
"""

import numpy as np
import pymc as pm
from bambi import Prior


def normal(labels, sd, mean=0.0):
    return {label: Prior("Normal", mu=mean, sigma=sd) for label in labels}


def half_normal(labels, sd):
    return {label: Prior("HalfNormal", sigma=sd) for label in labels}


def prefixed(prefix, labels):
    return [f"{prefix}_{label}" for label in labels]


def _moments(prior):
    return float(prior.args["mu"]), float(prior.args["sigma"])


def scalar(priors, label, **options):
    """Add one parameter to the current PyMC model, or give its value if it is fixed."""
    prior = priors[label]
    if not isinstance(prior, Prior):
        return prior
    return getattr(pm, prior.name)(
        label, **{key: float(value) for key, value in prior.args.items()}, **options
    )


def labelled(name, labels):
    """Add a dimension whose coordinates are our labels."""
    pm.modelcontext(None).add_coord(f"{name}_label", labels)
    return f"{name}_label"


def vector(priors, name, labels, **options):
    """Add some coefficients with normal priors."""
    mean, sd = np.transpose([_moments(priors[label]) for label in labels])
    return pm.Normal(name, mean, sd, dims=labelled(name, labels), **options)


def intercept(priors, label, shift, **options):
    """Add an intercept, sampled where the predictors are at their means and add `shift` to it."""
    mean, sd = _moments(priors[label])
    centred = pm.Normal(f"centred {label}", mean if label == "Intercept" else mean + shift, sd, **options)
    return pm.Deterministic(label, centred - shift)


def regression(priors, prefix, columns):
    """Add an intercept and the slopes of a frame's columns, whose gaps are left out of their means."""
    first, *labels = prefixed(prefix, ["Intercept", *columns]) if prefix else ["Intercept", *columns]
    slopes = vector(priors, f"{prefix}_slopes".lstrip("_"), labels)
    return intercept(priors, first, (slopes * columns.mean().to_numpy(float)).sum()), slopes


def jags_priors(priors, labels):
    """Write the prior of each element of each node. ``Intercept`` goes to a node for centred predictors."""
    return "\n".join(
        f"{node}[{place}] {_jags_prior(priors[label])}"
        for node, members in labels.items()
        for place, label in enumerate(members, 1)
    )


def _jags_prior(prior):
    if not isinstance(prior, Prior):
        return f"<- {prior}"
    arguments = {key: float(value) for key, value in prior.args.items()}
    if prior.name == "Uniform":
        return f"~ dunif({arguments['lower']}, {arguments['upper']})"
    bounds = {"Normal": "", "HalfNormal": " T(0, )"}[prior.name]
    return f"~ dnorm({arguments.get('mu', 0)}, {arguments['sigma'] ** -2}){bounds}"


def jags_interest(priors, columns):
    """Write the priors of slopes `b` and of the intercept `b0`; give the text and those nodes' labels."""
    shift = " + ".join(f"({mean!r}) * b[{place}]" for place, mean in enumerate(columns.mean().tolist(), 1))
    text = jags_priors(priors, {"centred": ["Intercept"], "b": list(columns)})
    return f"{text}\nb0 <- centred[1] - ({shift})\n", {"b0": ["Intercept"], "b": list(columns)}
