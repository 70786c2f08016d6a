"""Draws in ArviZ's layout."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from mnarformula.engine.posterior import Posterior
from mnarformula.results.evaluate import own_rows
from mnarformula.spec.types import Spec

DRAWS = ("chain", "draw")


class LabelledTree(xr.DataTree):
    """A DataTree in which a label of `Fit.summary`, such as ``edu[degree]``, picks that level of ``edu``."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        """Look up a group, a variable or a label."""
        try:
            return super().__getitem__(key)
        except KeyError:
            if (found := self._level(key)) is None:
                raise
            return found

    def __contains__(self, key: object) -> bool:
        """Say whether `key` is a group, a variable or a label."""
        return super().__contains__(key) or self._level(str(key)) is not None

    def _level(self, label: str) -> xr.DataArray | None:
        for name, array in self.data_vars.items():
            if array.ndim == 3 and label.startswith(f"{name}[") and label.endswith("]"):
                dim, level = array.dims[2], label[len(str(name)) + 1 : -1].replace("\N{DIVISION SLASH}", "/")
                if level in array.indexes.get(dim, ()):
                    return array.sel({dim: level}, drop=True).rename(label)
        return None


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


def split_labels(labels: Sequence[str], endings: Sequence[str]) -> dict[str, dict[str | None, int]]:
    """Gather labels such as ``edu[degree]`` into variables, each with its levels' places among the labels.

    Names and levels can both hold brackets, so each of `endings` says how a label's name ends. A label with no
    level has the level None.
    """
    variables: dict[str, dict[str | None, int]] = {}
    for place, (label, ending) in enumerate(zip(labels, endings, strict=True)):
        start, found, rest = label.partition(ending + "[")
        if found and rest.endswith("]") and start + ending not in labels:
            variables.setdefault(start + ending, {})[rest[:-1]] = place
        else:
            variables[label] = {None: place}
    return variables


def parameter_variables(
    spec: Spec, columns: Callable[[Any], Any]
) -> tuple[dict[str, tuple[tuple[str, ...], Any]], dict[str, list]]:
    """Give the variables and coordinates of the free parameters, with a term's levels as a dim, as in Bambi.

    `columns` gives the chains by draws of one place in `Spec.parameters`, or of an array of places.
    """
    free = np.flatnonzero([not parameter.fixed for parameter in spec.parameters])
    parameters = [spec.parameters[place] for place in free]
    endings = [
        f"{each.term}_sigma" if each.label.startswith(f"{each.term}_sigma[") else each.term
        for each in parameters
    ]
    by_name = split_labels([each.label for each in parameters], endings)
    names = tree_names(by_name)
    dims = tree_names((f"{name}_dim" for name in names), [*DRAWS, *names])
    variables: dict[str, tuple[tuple[str, ...], Any]] = {}
    coords = {}
    for name, dim, members in zip(names, dims, by_name.values(), strict=True):
        places = free[list(members.values())]
        if None in members:
            variables[name] = (DRAWS, columns(int(places[0])))
        else:
            variables[name], coords[dim] = ((*DRAWS, dim), columns(places)), list(members)
    return variables, coords


def parameter_group(spec: Spec, values: np.ndarray) -> xr.Dataset:
    """Lay out chains by draws by `Spec.parameters`."""
    variables, coords = parameter_variables(spec, partial(np.take, values, axis=-1))
    return dataset(variables, **coords)


def observed_rows(spec: Spec) -> np.ndarray:
    """Find the user's own rows on which the response was seen."""
    rows = own_rows(spec, spec.interest)
    return rows[~np.isnan(spec.panel.variables[spec.interest.response].by_row[rows])]


def posterior_tree(spec: Spec, posterior: Posterior) -> LabelledTree:
    """Lay out the posterior, the sampler's statistics and the observed responses."""
    response = spec.panel.variables[spec.interest.response].by_row[observed_rows(spec)]
    (name,) = tree_names([spec.interest.response], [*DRAWS, "observation"])
    groups = {
        "posterior": parameter_group(spec, posterior.values),
        "sample_stats": dataset({key: (DRAWS, np.array(each)) for key, each in posterior.stats.items()}),
        "observed_data": dataset({name: (("observation",), response)}),
    }
    return LabelledTree.from_dict(groups)
