"""Read Bambi's formulas, families and priors into plain values."""

from typing import Any

import bambi
import numpy as np
from bambi.defaults.families import BUILTIN_FAMILIES, get_builtin_family

from mnarformula.errors import MnarError
from mnarformula.spec.definition import GivenPrior

# These tell PyMC how to sample a prior, and do not change it.
_SAMPLING_ARGUMENTS = ("transform", "default_transform", "initval", "shape", "dims")


def read_formulas(value: Any) -> list[Any]:
    """List the formulas in a `bambi.Formula` or a list; anything else stands for itself."""
    if isinstance(value, bambi.Formula):
        return list(value.get_all_formulas())
    return list(value) if isinstance(value, list | tuple) else [value]


def read_family(family: bambi.Family) -> tuple[str, str]:
    """Give the name and the link of a family that Bambi has built in."""
    builtin = get_builtin_family(family.name) if family.name in BUILTIN_FAMILIES else None
    if builtin is None or any(
        getattr(family.likelihood, part) != getattr(builtin.likelihood, part)
        for part in ("name", "parent", "dist")
    ):
        raise MnarError(
            f"The bambi.Family {family.name!r} is not one of Bambi's own. Give a family's name, or add yours "
            "with `register_family`."
        )
    links = {name: link.name for name, link in family.link.items()}
    link = links.pop(family.likelihood.parent, builtin.link[builtin.likelihood.parent].name)
    for name in links.keys() & builtin.link.keys():
        if links[name] != builtin.link[name].name:
            raise MnarError(f"The link of {name!r} must be {builtin.link[name].name}, not {links[name]}.")
    if family.default_priors and family.default_priors != builtin.default_priors:
        raise MnarError("A bambi.Family's own default priors are not read. Give them in `priors`.")
    return family.name, link


def read_prior(prior: Any, key: str) -> GivenPrior:
    """Copy a `bambi.Prior`, which its owner may go on to change."""
    if prior.dist is not None or not isinstance(prior.name, str):
        raise MnarError(
            f"The prior for {key!r} must name a PyMC distribution; a custom `dist` cannot be used."
        )
    return GivenPrior(
        prior.name,
        {
            name: read_prior(value, key) if isinstance(value, bambi.Prior) else _numbers(value, name, key)
            for name, value in prior.args.items()
            if name not in _SAMPLING_ARGUMENTS and value is not None
        },
    )


def _numbers(value: Any, name: str, key: str) -> float | tuple[float, ...]:
    numbers = (
        np.asarray(value) if isinstance(value, np.ndarray | np.number | list | tuple) else np.asarray("")
    )
    if numbers.dtype.kind not in "iuf" or np.isnan(numbers).any():
        raise MnarError(f"In the prior for {key!r}, `{name}` must be a number, or one number for each label.")
    return float(numbers.item()) if numbers.size == 1 else tuple(numbers.astype(float).ravel().tolist())
