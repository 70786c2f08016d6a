"""Correlated residuals in PyMC, as the distribution of each of a person's rows given their earlier ones."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mnarformula.backends.distributions import Law
from mnarformula.data.panel import Panel
from mnarformula.spec.types import Residuals


class Conditionals:
    """Splits the joint normal or t distribution of each person's `rows`, by its Cholesky factor.

    Rows are named by their places in `rows`. Each must be recorded before the person's next is asked for.
    """

    def __init__(self, residuals: Residuals, parameters: list[Any], panel: Panel, rows: np.ndarray):
        _, first, person = np.unique(panel.person[rows], return_index=True, return_inverse=True)
        self._rank = np.arange(rows.size) - first[person]
        # A person with fewer rows than the most is padded with independent ones.
        waves = np.full((first.size, self._rank.max() + 1), -1)
        waves[person, self._rank] = np.maximum(panel.wave[rows], 0)
        keys = np.column_stack([residuals.arm_of_row[rows[first]], waves])
        distinct, pattern = np.unique(keys, axis=0, return_inverse=True)
        arm, patterns = distinct[:, :1, None], distinct[:, 1:]
        one, other = np.broadcast_arrays(patterns[:, :, None], patterns[:, None, :])
        identity = np.eye(waves.shape[1])
        pairs = (one >= 0) * (other >= 0) * (1 - identity)
        places, powers = residuals.correlation_terms(arm, np.maximum(one, 0), np.maximum(other, 0))
        used, index = np.unique(places, return_inverse=True)
        correlations = pt.stack([parameters[place] for place in used])[index] ** powers
        self._factor = pt.linalg.cholesky(identity + pairs * correlations)
        self._person, self._pattern = person, pattern.ravel()[person]
        self._white = pt.zeros(waves.shape)  # the recorded residuals, made independent

    def _moments(self, places: np.ndarray, mean: Any, sigma: Any) -> tuple[Any, Any]:
        pattern, rank = self._pattern[places], self._rank[places]
        if not rank.any():
            return mean, sigma
        carried = (self._factor[pattern, rank] * self._white[self._person[places]]).sum(axis=1)
        return mean + sigma * carried, sigma * self._factor[pattern, rank, rank]

    def law(self, places: np.ndarray, mean: Any, aux: dict[str, Any], logged: bool) -> Law:
        """Give the distribution of some rows' responses."""
        location, scale = self._moments(places, mean, aux["sigma"])
        if "nu" not in aux:
            return Law(pm.LogNormal if logged else pm.Normal, {"mu": location, "sigma": scale})
        freedom = aux["nu"] + self._rank[places]
        squares = pt.square(self._white[self._person[places]]).sum(axis=1)
        scale = scale * pt.sqrt((aux["nu"] + squares) / freedom)
        return Law(pm.StudentT, {"nu": freedom, "mu": location, "sigma": scale})

    def record(self, places: np.ndarray, mean: Any, sigma: Any, w: Any) -> None:
        """Take note of some rows' responses, on the family's line."""
        location, scale = self._moments(places, mean, sigma)
        self._white = self._white[self._person[places], self._rank[places]].set((w - location) / scale)
