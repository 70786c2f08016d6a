"""A PyMC model that is being built: its names and coordinates, and how its nodes stand for our unknowns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from mnarformula.engine.autodiff.arrays import dot, solve_lower
from mnarformula.engine.likelihood.gaussian import effect_factor
from mnarformula.engine.likelihood.unknowns import Effects

# From the parameters and the unknowns, as the engine numbers them, to a free variable's value.
type Start = Callable[[np.ndarray, np.ndarray], Any]


class Node(NamedTuple):
    """A vector of the model, the unknowns that it holds, and the map from its values to theirs."""

    name: str
    ids: np.ndarray
    to_line: Callable[[np.ndarray], np.ndarray] = np.asarray


class Export:
    """A `pymc.Model`, with what it takes to pass values between it and the engine.

    Attributes
    ----------
    parameters : list
        A PyTensor variable for each of `Spec.parameters`.
    starts : dict
        A `Start` for each free variable, by name.
    nodes : list of Node
    integration_error : callable
        Estimates that of a `Posterior`, from draws of the parameters and the nodes.
    """

    def __init__(self) -> None:
        self.model = pm.Model(model=None)
        self.parameters: list[Any] = []
        self.starts: dict[str, Start] = {}
        self.nodes: list[Node] = []
        self.integration_error: Callable[[np.ndarray], float] = lambda points: 0.0
        self._dims: dict[tuple[str, tuple], str] = {}

    def name(self, label: str, vector: bool = True) -> str:
        """Give an unused name that PyMC and its samplers accept."""
        # ArviZ takes a slash for a group, and PyMC a double colon for a nested model.
        name = label.replace("/", "∕").replace("::", "∷")
        if vector:  # Nutpie names a vector's dimension after it, and splits that name at commas.
            name = name.replace(",", ";")
        while name in self.model.named_vars or name in self.model.coords or name in ("chain", "draw"):
            name += "_"
        return name

    def dim(self, label: str, values: Sequence[Any]) -> str:
        """Give a dimension with these coordinates, adding it if it is new."""
        whole = all(isinstance(value, int | np.integer) for value in values)
        key = label, tuple(map(int if whole else str, values))
        if key not in self._dims:
            self._dims[key] = self.name(label)
            self.model.add_coord(self._dims[key], key[1])
        return self._dims[key]

    def add_effects(self, effects: Effects, own: np.ndarray) -> list[Any]:
        """Add the effects of the groups that `own` marks, as multiples of standard normal variables."""
        group, ids = effects.group, effects.ids[:, own]
        dim = self.dim(group.factor, [group.levels[place] for place in np.flatnonzero(own)])
        offsets = [pm.Normal(self.name(f"{label}_offset"), dims=dim) for label in group.labels]

        def start(column: int) -> Start:
            def offset(parameters: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
                with np.errstate(all="ignore"):  # An SD may be fixed at 0.
                    standard = solve_lower(effect_factor(group, parameters), list(unknowns[ids]))[column]
                return np.nan_to_num(standard, posinf=0.0, neginf=0.0)

            return offset

        made = []
        for column, row in enumerate(effect_factor(group, self.parameters)):
            made.append(pm.Deterministic(self.name(group.labels[column]), dot(row, offsets), dims=dim))
            self.starts[offsets[column].name] = start(column)
            self.nodes.append(Node(made[-1].name, ids[column]))
        return made

    def point(self, parameters: np.ndarray, unknowns: np.ndarray) -> dict[str, np.ndarray]:
        """Give the value of each free variable."""
        return {
            name: np.asarray(start(parameters, unknowns)).astype(self.model[name].dtype)
            for name, start in self.starts.items()
        }
