"""A family as a PyMC distribution of the response, after the formula's transform."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mnarformula.backends.symbolic import applied
from mnarformula.families.base import Family
from mnarformula.families.flexible import CensoredGaussian

_TRANSFORMS = {"positive": pm.distributions.transforms.log, "unit": pm.distributions.transforms.logodds}


class Law(NamedTuple):
    """A PyMC distribution and its arguments, to be given a name."""

    distribution: Any
    keywords: Mapping[str, Any]
    arguments: Sequence[Any] = ()

    def variable(self, name: str, **options: Any) -> Any:
        """Add it to the model."""
        return self.distribution(name, *self.arguments, **self.keywords, **options)


def law_of(family: Family, eta: list[Any], aux: dict[str, Any], levels: int, observed: bool) -> Law:
    """Give the distribution of some rows' responses. Only `observed` ones are censored."""
    limits = family.limits if observed and isinstance(family, CensoredGaussian) else (-np.inf, np.inf)
    if family.own_pymc_name is None:
        return _of_levels(_chances(family, eta, aux, levels)) if levels else _custom(family, eta, aux, limits)
    keywords = {
        key: _by_level(value) if isinstance(value, list) else value
        for key, value in applied(family.pymc_arguments, eta, aux).items()
    }
    distribution = getattr(pm, family.own_pymc_name)
    if np.isfinite(limits).any():
        lower, upper = (None if np.isinf(limit) else limit for limit in limits)
        return Law(pm.Censored, {"lower": lower, "upper": upper}, [distribution.dist(**keywords)])
    return Law(distribution, keywords)


def absorbing_law(
    family: Family, eta: list[Any], aux: dict[str, Any], levels: int, code: int, absorbed: Any
) -> Law:
    """Give the distribution of levels, of which `code` is certain on the rows that are `absorbed`."""
    return _of_levels(pt.switch(absorbed[:, None], np.eye(levels)[code], _chances(family, eta, aux, levels)))


def as_observed(family: Family, y: np.ndarray) -> np.ndarray:
    """Undo a transform's rounding error, which would move values off a limit or a whole number."""
    for limit in family.kinks if isinstance(family, CensoredGaussian) else ():
        y = np.where(np.isclose(y, limit, rtol=1e-13, atol=1e-100), limit, y)
    return y if family.continuous else np.rint(y).astype(np.int64)


def _by_level(columns: Sequence[Any]) -> Any:
    return pt.stack(pt.broadcast_arrays(*columns), axis=-1)


def _chances(family: Family, eta: list[Any], aux: dict[str, Any], levels: int) -> Any:
    return pt.exp(_by_level([applied(family.logp, float(code), eta, aux) for code in range(levels)]))


def _of_levels(chances: Any) -> Law:
    if chances.type.shape[-1] == 2:
        return Law(pm.Bernoulli, {"p": chances[:, 1]})
    return Law(pm.Categorical, {"p": chances})


def _custom(family: Family, eta: list[Any], aux: dict[str, Any], limits: tuple[float, float]) -> Law:
    """Give PyMC the family's own density, and its draws censored at `limits`."""
    count, names, line = len(eta), list(aux), family.line

    def split(arguments: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        return arguments[:count], dict(zip(names, arguments[count:], strict=True))

    def density(y: Any, *arguments: Any) -> Any:
        return family.logp(line.forward(y), *split(arguments)) + sum(step.log_slope(y) for step in line.steps)

    def random(*arguments: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        whole = np.broadcast_arrays(*arguments, np.empty(size or ()))[:-1]
        return np.clip(line.inverse(family.draw(rng, *split(whole))), *limits)

    def support_point(variable: Any, size: Any, *arguments: Any) -> Any:
        centre = applied(lambda *each: line.inverse(family.location_and_scale(*split(each))[0]), *arguments)
        return pt.broadcast_to(centre if family.continuous else pt.floor(centre), variable.shape)

    keywords = {
        "logp": lambda y, *arguments: _within_support(family, y, applied(density, y, *arguments)),
        "random": random,
        "support_point": support_point,
        "dtype": "float64" if family.continuous else "int64",
        "class_name": family.name,
        "default_transform": _TRANSFORMS.get(family.support),
    }
    return Law(pm.CustomDist, keywords, [*eta, *aux.values()])


def _within_support(family: Family, y: Any, logp: Any) -> Any:
    """Rule out the negative counts that a Metropolis step proposes."""
    return logp if family.continuous else pt.switch(y < 0, -np.inf, logp)
