"""Correlated normal and multivariate t residuals, worked once for each pattern of a person's rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mnarformula.families.continuous import t_scale
from mnarformula.results.evaluate import JITTER, Rows
from mnarformula.spec.types import SubModel


@dataclass(frozen=True, eq=False)
class Pattern:
    """People whose known and unknown rows fall at the same waves.

    Attributes
    ----------
    known, unknown : ndarray of int
        People by rows: positions among the rows that were grouped.
    waves : ndarray of int
        The waves of the known rows, and then of the unknown ones.
    arm : int
        Which of the residuals' covariances is theirs.
    """

    known: np.ndarray
    unknown: np.ndarray
    waves: np.ndarray
    arm: int = 0

    @property
    def rows(self) -> np.ndarray:
        """People by rows, in the order of `waves`."""
        return np.hstack([self.known, self.unknown])

    def factors(self, submodel: SubModel, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        """Give the `conditional_factors` of the residuals' correlation."""
        return conditional_factors(self.correlation(submodel, parameters), self.known.shape[1])

    def correlation(self, submodel: SubModel, parameters: np.ndarray) -> np.ndarray:
        """Give the residuals' correlation, as draws by `waves` by `waves`."""
        residuals, identity = submodel.residuals, np.eye(len(self.waves))
        if residuals is None:
            return identity[None]
        places, powers = residuals.correlation_terms(self.arm, self.waves[:, None], self.waves)
        return np.where(identity, 1 + JITTER, parameters[:, places] ** powers)


def conditional_factors(covariance: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Factor a covariance whose first `count` rows are known, in each draw, for multiplying row vectors.

    Returns
    -------
    whiten, carry, spread : ndarray
        With ``u = known @ whiten`` independent, the unknown residuals are ``u @ carry + noise @ spread``.
    """
    upper = np.linalg.cholesky(covariance, upper=True)
    return np.linalg.inv(upper[:, :count, :count]), upper[:, :count, count:], upper[:, count:, count:]


def group_by_pattern(view: Rows, known: np.ndarray, kinds: np.ndarray | int = 0) -> Iterator[Pattern]:
    """Group the people of `view` by their arm and waves, which of those are `known`, and each row's kind."""
    panel, rows = view.spec.panel, view.rows
    if not len(rows):
        return
    _, starts, person = np.unique(panel.person[rows], return_index=True, return_inverse=True)
    rank, arms, waves = np.arange(len(rows)) - starts[person], view.arms(), panel.wave[rows]
    keys = np.zeros((len(starts), rank.max() + 1), dtype=np.int32)
    keys[person, rank] = 2 * ((kinds * (arms.max() + 1) + arms) * (len(panel.waves) + 2) + waves + 2) + known
    distinct, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    members = np.split(starts[np.argsort(which.ravel(), kind="stable")], np.cumsum(counts)[:-1])
    for key, first in zip(distinct, members, strict=True):
        given, wanted = np.flatnonzero(key % 2 == 1), np.flatnonzero((key > 0) & (key % 2 == 0))
        own_waves = waves[first[0] + np.concatenate([given, wanted])]
        yield Pattern(first[:, None] + given, first[:, None] + wanted, own_waves, int(arms[first[0]]))


def draw_correlated(
    view: Rows, submodel: SubModel, eta: np.ndarray, known: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw, on the line, the rows of `view` that are not `known`, given the same person's that are."""
    aux = view.aux(submodel)
    residual = (submodel.to_line(view.response(submodel)) - eta) / aux["sigma"]
    for pattern in group_by_pattern(view, known):
        whiten, carry, spread = pattern.factors(submodel, view.state.parameters)
        white = residual[:, pattern.known] @ whiten
        noise = rng.standard_normal((len(eta), *pattern.unknown.shape)) @ spread
        if "nu" in aux:
            freedom = aux["nu"] + pattern.known.shape[1]
            inflation = np.sqrt((aux["nu"] + np.square(white).sum(axis=-1)) / freedom)
            noise *= (inflation * t_scale(rng, freedom, inflation.shape))[..., None]
        residual[:, pattern.unknown] = white @ carry + noise
    return (eta + aux["sigma"] * residual)[:, ~known]
