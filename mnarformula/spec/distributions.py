"""Check a user's prior against PyMC."""

import warnings
from collections.abc import Callable
from functools import cache
from inspect import signature

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.utils import ParameterValueError

from mnarformula.errors import MnarError
from mnarformula.spec.types import Distribution, Parameter
from mnarformula.wording import suggestion

DOMAIN_BOUNDS = {"real": (-np.inf, np.inf), "positive": (0.0, np.inf), "correlation": (-1.0, 1.0)}
# PyMC's continuous distributions whose densities the sampler can differentiate. The others need a cosine, a
# Bessel function or a package of their own.
DISTRIBUTIONS = (
    *("AsymmetricLaplace", "Beta", "Cauchy", "ChiSquared", "ExGaussian", "Exponential", "Flat", "Gamma"),
    *("Gumbel", "HalfCauchy", "HalfFlat", "HalfNormal", "HalfStudentT", "InverseGamma", "Kumaraswamy"),
    *("Laplace", "LogNormal", "Logistic", "LogitNormal", "Lognormal", "Moyal", "Normal", "Pareto"),
    *(
        "SkewNormal",
        "SkewStudentT",
        "StudentT",
        "Triangular",
        "TruncatedNormal",
        "Uniform",
        "Wald",
        "Weibull",
    ),
)


def describe(prior: Distribution) -> str:
    """Write a distribution out, such as ``Normal(mu=0, sigma=2.5)``."""
    return f"{prior.name}({', '.join(f'{name}={value:.4g}' for name, value in prior.arguments)})"


def start_within(prior: Distribution, parameter: Parameter) -> float:
    """Keep the parameter's starting value if `prior` allows it, or else find one that it does."""
    names, values = [name for name, _ in prior.arguments], [value for _, value in prior.arguments]
    try:
        evaluate = _evaluator(prior.name, tuple(names))
        with np.errstate(all="ignore"):
            typical = float(evaluate(parameter.start, *values)[1])
            low, high = DOMAIN_BOUNDS[parameter.domain]
            for start in (parameter.start, typical, *(value / 2 for value in values)):
                # The start must lie strictly inside the support, not on its edge.
                nudge = 1e-6 * (abs(start) or parameter.unit)
                nearby = [evaluate(start + step, *values)[0] for step in (-nudge, nudge)]
                if low < start < high and np.isfinite(nearby).all():
                    return start
    except MnarError:
        raise
    except (ParameterValueError, TypeError, ValueError, NotImplementedError) as error:
        reason = str(error).splitlines()[0]
        raise MnarError(
            f"{describe(prior)}, the prior for {parameter.label!r}, is not valid: {reason}"
        ) from None
    raise MnarError(f"{describe(prior)} allows no value that {parameter.label!r} can take.")


@cache
def _evaluator(name: str, arguments: tuple[str, ...]) -> Callable[..., list[np.ndarray]]:
    """Make a function from a value and the arguments to the log density and a typical value."""
    if name not in DISTRIBUTIONS and name in pm.distributions.continuous.__all__:
        raise MnarError(
            f"The {name} distribution cannot be used as a prior. Choose one of {', '.join(DISTRIBUTIONS)}."
        )
    if name not in DISTRIBUTIONS:
        hint = suggestion(name, DISTRIBUTIONS)
        raise MnarError(
            f"A prior must be a continuous PyMC distribution of one number; {name!r} is not.{hint}"
        )
    distribution = getattr(pm, name)
    # PyMC ignores an argument that it does not know, such as `sd`.
    accepted = [each for each in signature(distribution.dist).parameters if each not in ("args", "kwargs")]
    if unknown := [each for each in arguments if each not in accepted]:
        raise TypeError(f"it has no argument {unknown[0]!r}, only {', '.join(accepted) or 'none'}.")
    value, *inputs = (pt.dscalar(each) for each in ("value", *arguments))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        variable = distribution.dist(**dict(zip(arguments, inputs, strict=True)))
        outputs = [pm.logp(variable, value), support_point(variable)]
    mode = pytensor.compile.Mode(linker="py", optimizer="None")
    return pytensor.function([value, *inputs], outputs, mode=mode, on_unused_input="ignore")
