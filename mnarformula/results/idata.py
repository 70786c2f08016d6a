"""A fit as the tree that ArviZ reads. The groups that take time are computed when they are first read."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from mnarformula.data.restore import cell_labels
from mnarformula.engine.conditional.log_prior import log_prior_terms
from mnarformula.engine.conditional.pointwise import log_likelihood
from mnarformula.engine.likelihood.coordinates import draw_prior
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.limits import MAX_DRAWN_CELLS
from mnarformula.results.datatree import (
    DRAWS,
    LabelledTree,
    dataset,
    observed_rows,
    parameter_variables,
    posterior_tree,
    split_labels,
    tree_names,
)
from mnarformula.results.impute import draw_gaps
from mnarformula.results.latent_draws import random_stream, thinned, with_slices
from mnarformula.results.loo import own_people
from mnarformula.results.pattern_mixture import completed_states
from mnarformula.results.predictive import new_people_predictive
from mnarformula.spec.build import Built
from mnarformula.spec.types import Distribution


def inference_data(built: Built, posterior: Posterior) -> LabelledTree:
    """Lay out the posterior with its prior, likelihood and replicates; see `Fit.idata`."""
    spec, draws = built.spec, posterior.values.shape[:2]
    tree, rows = posterior_tree(spec, posterior), observed_rows(spec)
    (response,) = map(str, tree["observed_data"].data_vars)
    # ArviZ cannot smooth the constant 0 of someone with nothing observed.
    people = np.intersect1d(own_people(spec), Factors(spec).person)
    likelihood = _Deferred(
        partial(log_likelihood, spec, posterior, np.arange(len(posterior.flat))),
        draws,
        spec.panel.people.size,
    )
    # LOO-PIT looks up weights under the response's name. As a coordinate, they are not a second likelihood.
    by_observation = ((*DRAWS, "observation"), likelihood.columns(spec.panel.person[rows]))
    if spec.survey is None:  # ArviZ would ignore the weights.
        tree["log_likelihood"] = dataset(
            {"joint": ((*DRAWS, "person"), likelihood.columns(people))}, person=spec.panel.people[people]
        ).assign_coords({} if response in ("joint", "person") else {response: by_observation})
    replicates = _Deferred(partial(new_people_predictive, built, posterior, rows), draws, rows.size)
    tree["posterior_predictive"] = dataset(
        {response: ((*DRAWS, "observation"), replicates.columns(np.arange(rows.size)))}
    )
    groups: dict[str, Callable[[], np.ndarray]] = {
        "log_prior": partial(log_prior_terms, spec, posterior.flat)
    }
    if not any(
        isinstance(each.prior, Distribution) and "Flat" in each.prior.name for each in spec.parameters
    ):
        groups["prior"] = partial(
            draw_prior, spec, len(posterior.flat), random_stream(posterior.seed, "prior")
        )
    for name, compute in groups.items():
        variables, coords = parameter_variables(spec, _Deferred(compute, draws, len(spec.parameters)).columns)
        tree[name] = dataset(variables, **coords)
    return tree


def with_unknowns(
    tree: xr.DataTree, built: Built, posterior: Posterior, group_effects: bool, imputed: bool | Sequence[str]
) -> xr.DataTree:
    """Add joint draws of the group effects and of some variables' missing values to a tree's posterior."""
    spec, panel = built.spec, built.spec.panel
    groups = spec.groups if group_effects else ()
    gaps = draw_gaps(built, posterior, None if imputed is True else imputed, most=1) if imputed else []
    labels = [label for group in groups for label in group.labels]
    width = sum(len(group.labels) * len(group.levels) for group in groups) + sum(
        len(gap.slots) for gap in gaps
    )
    if not width:
        return tree.copy()
    draws = thinned(posterior, width)
    effects = {label: np.empty((draws.size, len(group.levels))) for group in groups for label in group.labels}
    values = {gap.name: np.empty((draws.size, len(gap.slots))) for gap in gaps}
    for part, state in with_slices(completed_states(built, posterior, draws.ravel(), "idata")):
        for label in labels:
            effects[label][part] = state.effects[label]
        for gap in gaps:
            values[gap.name][part] = state.values.get(gap.name, panel.variables[gap.name].values)[
                ..., gap.slots
            ]

    arrays = {}
    for group in groups:
        factor = f"{group.factor}__factor_dim"
        levels = [str(level) for level in group.levels]
        for name, members in split_labels(group.labels, [f"|{group.factor}"] * len(group.labels)).items():
            stacked = np.stack([effects[group.labels[place]] for place in members.values()], axis=1)
            coords = {f"{name.rpartition('|')[0]}__expr_dim": list(members), factor: levels}
            array = _drawn(stacked, draws, coords)
            arrays[name] = array.squeeze(array.dims[2], drop=True) if None in members else array
    for gap in gaps:
        cells = cell_labels(built.definition.data, panel, built.ledger, gap.name, gap.slots)
        array = _drawn(values[gap.name], draws, {f"{gap.name}_unobserved_dim": cells.iloc[:, 0].to_numpy()})
        levels = [str(level) for level in panel.variables[gap.name].levels or ()]
        arrays[f"{gap.name}_unobserved"] = array.assign_attrs({"levels": levels} if levels else {})

    tree = tree.copy() if draws.size == len(posterior.flat) else tree.isel(draw=draws[0])
    extended = tree["posterior"].to_dataset()
    for name, array in zip(tree_names(arrays, map(str, extended.variables)), arrays.values(), strict=True):
        # Two sub-models can see different levels of one factor, and xarray would pad or cut one of them.
        clashes = [
            dim for dim in array.dims[2:] if dim in extended.dims and not extended[dim].equals(array[dim])
        ]
        extended[name] = array.rename({dim: f"{name}_{dim}" for dim in clashes})
    tree["posterior"] = extended
    return tree


def _drawn(values: np.ndarray, draws: np.ndarray, coords: dict[str, Any]) -> xr.DataArray:
    """Split the first axis of `values` into chains and draws, and name the others."""
    named = dict(zip(tree_names(coords), coords.values(), strict=True))
    return xr.DataArray(values.reshape(*draws.shape, *values.shape[1:]), named, (*DRAWS, *named))


class _Deferred:
    """An array of flat draws by `width`, which is computed once, when any part of it is first read."""

    def __init__(self, compute: Callable[[], np.ndarray], draws: tuple[int, ...], width: int):
        self._compute, self.shape = compute, (*draws, width)

    @cached_property
    def values(self) -> np.ndarray:
        if (size := np.prod(self.shape)) > MAX_DRAWN_CELLS:
            raise MnarError(
                f"This group of `idata` has {size:,} values, over the limit of {MAX_DRAWN_CELLS:,}. "
                "Use fit.loo() or fit.posterior_predictive(), which thin the draws."
            )
        return self._compute().reshape(self.shape)

    def columns(self, places: int | np.ndarray) -> indexing.LazilyIndexedArray:
        return indexing.LazilyIndexedArray(_Columns(self, places))


class _Columns(BackendArray):
    """Chains by draws by some columns of a `_Deferred`, in xarray's interface for arrays that load lazily."""

    def __init__(self, source: _Deferred, places: int | np.ndarray):
        self._source, self._places = source, places
        self.shape, self.dtype = (*source.shape[:2], *np.shape(places)), np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        values = np.take(self._source.values, self._places, axis=-1)
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, values.__getitem__
        )
