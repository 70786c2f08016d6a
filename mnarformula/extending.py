"""Add a family or a formula function from outside the package, once it has passed some checks."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from mnarformula.engine.autodiff.trace import Tape
from mnarformula.errors import MnarError
from mnarformula.families.custom import (
    SUPPORT_LINKS,
    TRIAL_VALUES,
    CustomFamily,
    RegisteredFamily,
    trial_values,
)
from mnarformula.families.links import LINKS
from mnarformula.families.lookup import COVARIATE_ONLY, FAMILIES, REGISTERED
from mnarformula.formula.custom import DIFFERENTIABLE, CustomFunction, custom_functions
from mnarformula.formula.functions import FUNCTIONS
from mnarformula.formula.parser.parse import BINOMIAL_SIDES, LOOKING_BACK, MISSINGNESS_SIDES
from mnarformula.inputs import finite_number
from mnarformula.wording import listing

_RESERVED_CALLS = (*BINOMIAL_SIDES, *LOOKING_BACK, *MISSINGNESS_SIDES, "c", "Treatment")
_RESERVED_PARAMETERS = ("y", "mu", "rng", "rho", "level", "threshold", "trials", "Intercept")
_TRIAL_DRAWS = 100_000
_SHARE_ERROR = 0.01  # six standard errors of a share of those draws


def register_family[T: CustomFamily | type[CustomFamily]](family: T) -> T:
    """Add a family, for ``family=`` in `Model` and `Impute`. It can be used as a class decorator.

    The density is checked against the family's own draws and mean. Registering a name again replaces it for
    new models.

    Parameters
    ----------
    family : CustomFamily, or a subclass of it

    Returns
    -------
    CustomFamily, or a subclass of it
        The argument.

    Raises
    ------
    MnarError
        If the name is a built-in family's, or a check fails.
    """
    custom = _instance(family)
    _check_name(getattr(custom, "name", None), "family", (*FAMILIES, *COVARIATE_ONLY))
    _check_declarations(custom)
    candidate = RegisteredFamily(LINKS[SUPPORT_LINKS[custom.support][0]], custom)
    try:
        with np.errstate(all="ignore"):
            _check_against_draws(candidate)
            candidate = replace(
                candidate, is_equivariant=_is_equivariant(candidate), is_symmetric=_is_symmetric(candidate)
            )
    except MnarError:
        raise
    except (TypeError, ValueError) as error:
        raise MnarError(
            f"The {custom.name} family's methods must take arrays, and {listing(['mu', *custom.parameters])} "
            f"by name: {error}"
        ) from error
    _check_differentiable(candidate)
    REGISTERED[custom.name] = candidate
    return family


def register_function(
    name: str,
    function: Callable[..., Any],
    *,
    inverse: Callable[..., Any] | None = None,
    lower: float | None = None,
    kinks: Iterable[float] = (),
) -> None:
    """Let formulas call a function of one variable. Registering a name again replaces it for new models.

    Parameters
    ----------
    name : str
    function : callable
        It takes an array, and then any constants that the formula gives, and works on each element alone.
        If it is applied to missing values, its arithmetic must be of the kind that can be differentiated.
    inverse : callable, optional
        The inverse of an increasing function, with the same constants. It can then transform a response.
    lower : float, optional
        A bound that the variable must stay above, as 0 is for a log.
    kinks : sequence of float
        The values at which it bends or jumps, where integrals are then split.

    Examples
    --------
    >>> register_function("asinh", np.arcsinh, inverse=np.sinh)  # doctest: +SKIP
    """
    _check_name(name, "function", (*(FUNCTIONS.keys() - custom_functions()), *_RESERVED_CALLS))
    if not callable(function) or not (inverse is None or callable(inverse)):
        raise MnarError("`function` and `inverse` must be functions of an array, such as np.tanh.")
    if not isinstance(kinks, Iterable):
        raise MnarError(f"`kinks` must be a list of numbers, not {kinks!r}.")
    custom = CustomFunction(
        name,
        function,
        inverse,
        None if lower is None else finite_number(lower, "lower"),
        tuple(finite_number(kink, "kinks") for kink in kinks),
    )
    try:
        inspect.signature(custom).bind_partial("context", "x")
    except (TypeError, ValueError):
        raise MnarError(
            f"The first argument of {name!r} must be the variable, as in lambda x, power=2: x**power."
        ) from None
    custom.install()


def _instance(family: Any) -> CustomFamily:
    if isinstance(family, CustomFamily):
        return family
    if not (isinstance(family, type) and issubclass(family, CustomFamily)):
        raise MnarError(f"`register_family` takes a subclass of CustomFamily, not {family!r}.")
    if lacking := sorted(family.__abstractmethods__):
        raise MnarError(f"{family.__name__} needs the method(s) {listing(lacking)}.")
    return family()


def _check_name(name: Any, kind: str, taken: Iterable[str]) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise MnarError(f"A {kind} needs a `name` of up to 40 letters, digits and underscores, not {name!r}.")
    if name in taken:
        raise MnarError(f"{name!r} already has a meaning, so a {kind} cannot take that name. Choose another.")


def _check_declarations(custom: CustomFamily) -> None:
    if custom.support not in tuple(SUPPORT_LINKS):
        raise MnarError(f"`support` must be one of {listing(SUPPORT_LINKS)}, not {custom.support!r}.")
    parameters = custom.parameters
    if not isinstance(parameters, Mapping) or any(
        kind not in tuple(TRIAL_VALUES) for kind in parameters.values()
    ):
        raise MnarError(
            f'`parameters` must give each name one of {listing(TRIAL_VALUES)}, as in {{"sigma": "scale"}}.'
        )
    for name in parameters:
        _check_name(name, "parameter", _RESERVED_PARAMETERS)
    if parameters.get("sigma", "scale") != "scale":
        raise MnarError('A parameter that is called sigma must be a "scale". Give this one another name.')
    if "nu" in parameters and (custom.support, parameters["nu"]) != ("real", "positive"):
        raise MnarError(
            "nu is taken for the degrees of freedom of a t's tails. Give this parameter another name."
        )


def _log_density(family: RegisteredFamily, w: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """Evaluate the density at the trial values, with the linear predictor moved by `shift`."""
    mu, parameters = trial_values(family.custom)
    return family.logp(w, [family.link.forward(mu) + shift], parameters)


def _check_against_draws(family: RegisteredFamily) -> None:
    """Refuse a family whose density, draws and mean describe different distributions."""
    mu, parameters = trial_values(family.custom)
    at = ", ".join(f"{name}={value:g}" for name, value in {"mu": mu, **parameters}.items())
    eta = np.full(_TRIAL_DRAWS, family.link.forward(mu))
    w = family.draw(np.random.default_rng(0), [eta], parameters)
    if np.shape(w) != eta.shape or not np.isfinite(w).all():
        raise MnarError(
            f"At {at}, the {family.name} family's `draw` must give a number for each element of mu."
        )
    if family.support == "count":
        counts, frequencies = np.unique(w, return_counts=True)
        shares, expected = np.cumsum(frequencies) / w.size, np.cumsum(np.exp(_log_density(family, counts)))
    else:
        levels = np.linspace(0.02, 0.98, 49)
        pieces = [np.linspace(low, high, 50) for low, high in pairwise(np.quantile(w, levels))]
        masses = [np.trapezoid(np.exp(_log_density(family, piece)), piece) for piece in pieces]
        shares, expected = levels[1:] - levels[0], np.cumsum(masses)
    if not np.allclose(shares, expected, rtol=0, atol=_SHARE_ERROR):
        raise MnarError(
            f"At {at}, the {family.name} family's `logp` is not the density of what `draw` gives. It must "
            "include its normalising constant, and both must read the parameters in the same way."
        )
    y, mean = family.line.inverse(w), float(np.ravel(family.mean([eta[:1]], parameters))[0])
    if not abs(y.mean() - mean) <= 5 * y.std() / np.sqrt(y.size):
        raise MnarError(
            f"At {at}, the {family.name} family's draws average {y.mean():.3g}, but its mean is taken to be "
            f"{mean:.3g}. Give it a `mean` method that returns the mean."
        )


def _is_equivariant(family: RegisteredFamily) -> bool:
    """Find whether the predictor only shifts a real response, scales a positive one, or scales a count's mean."""
    shifts, w = np.array([-2.0, 1.5]), np.linspace(-1, 2, 7)
    if family.support == "count":
        means = family.mean([shifts], trial_values(family.custom)[1]) / np.exp(shifts)
        return bool(np.isclose(*means))
    return family.support != "unit" and all(
        np.allclose(_log_density(family, w + shift, shift), _log_density(family, w)) for shift in shifts
    )


def _is_symmetric(family: RegisteredFamily) -> bool:
    centre, steps = family.link.forward(trial_values(family.custom)[0]), np.array([0.2, 0.9, 2.0])
    return family.continuous and bool(
        np.allclose(_log_density(family, centre + steps), _log_density(family, centre - steps))
    )


def _check_differentiable(family: RegisteredFamily) -> None:
    inputs = Tape(4 + len(family.auxiliary)).inputs
    eta, aux = [inputs[2:4]], {name: inputs[place] for place, name in enumerate(family.auxiliary, 4)}
    try:
        family.logp(inputs[:2], eta, aux)
        family.location_and_scale(eta, aux)
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        raise MnarError(
            f"The {family.name} family's `logp` or `sd` cannot be differentiated: {error}. {DIFFERENTIABLE}"
        ) from error
