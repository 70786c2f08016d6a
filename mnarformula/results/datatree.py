"""Draws in ArviZ's layout."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from mnarformula.engine.conditional.pointwise import log_likelihood
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.limits import MAX_DRAWN_CELLS
from mnarformula.results.evaluate import own_rows
from mnarformula.results.loo import own_people
from mnarformula.spec.types import Spec

DRAWS = ("chain", "draw")


def tree_names(labels: Iterable[str], taken: Iterable[str] = DRAWS) -> list[str]:
    """Make labels legal and distinct in a DataTree: a slash becomes a division slash (U+2215)."""
    used, names = set(taken), []
    for label in labels:
        name = label.replace("/", "\N{DIVISION SLASH}")
        while name in used:
            name += "_"
        used.add(name)
        names.append(name)
    return names


def dataset(variables: Mapping[str, tuple[tuple[str, ...], Any]], **coords: Any) -> xr.Dataset:
    """Make one group of a tree, numbering its chains and draws unless `coords` does."""
    group = xr.Dataset(variables, attrs={"inference_library": "mnarformula"})
    numbers = {name: np.arange(group.sizes[name]) for name in DRAWS if name in group.sizes}
    return group.assign_coords(numbers | {name: each for name, each in coords.items() if name in group.sizes})


def parameter_group(spec: Spec, values: np.ndarray) -> xr.Dataset:
    """Give each free parameter's chains by draws under its label."""
    free = [place for place, parameter in enumerate(spec.parameters) if not parameter.fixed]
    names = tree_names(spec.parameters[place].label for place in free)
    return dataset(
        {name: (DRAWS, values[..., place].copy()) for name, place in zip(names, free, strict=True)}
    )


def posterior_tree(spec: Spec, posterior: Posterior) -> xr.DataTree:
    """Lay out the posterior, the sampler's statistics and the observed responses."""
    response = spec.panel.variables[spec.interest.response].by_row[own_rows(spec, spec.interest)]
    (name,) = tree_names([spec.interest.response], [*DRAWS, "observation"])
    groups = {
        "posterior": parameter_group(spec, posterior.values),
        "sample_stats": dataset({key: (DRAWS, np.array(each)) for key, each in posterior.stats.items()}),
        "observed_data": dataset({name: (("observation",), response[~np.isnan(response)])}),
    }
    return xr.DataTree.from_dict(groups)


def likelihood_group(spec: Spec, posterior: Posterior) -> xr.Dataset:
    """Lay out each person's log likelihood without computing it, which takes about as long as the fit."""
    # ArviZ cannot smooth the constant 0 of someone with nothing observed.
    people = np.intersect1d(own_people(spec), Factors(spec).person)
    values = indexing.LazilyIndexedArray(_Likelihood(spec, posterior, people))
    return dataset({"joint": ((*DRAWS, "person"), values)}, person=spec.panel.people[people])


class _Likelihood(BackendArray):
    """Chains by draws by people, computed when xarray first reads any of it."""

    def __init__(self, spec: Spec, posterior: Posterior, people: np.ndarray):
        self._spec, self._posterior, self._people = spec, posterior, people
        self.shape, self.dtype = (*posterior.values.shape[:2], len(people)), np.dtype(float)

    @cached_property
    def _values(self) -> np.ndarray:
        if self.size > MAX_DRAWN_CELLS:
            raise MnarError(
                f"The log likelihood has {self.size:,} values, over the limit of {MAX_DRAWN_CELLS:,}. "
                "Use fit.loo(), which thins the draws."
            )
        values = log_likelihood(self._spec, self._posterior, np.arange(len(self._posterior.flat)))
        return values[:, self._people].reshape(self.shape)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._values.__getitem__)
