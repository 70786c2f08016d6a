"""Normal algebra on many small blocks at once: group effects, and correlated residuals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mnarformula.engine.autodiff.arrays import (
    Matrix,
    add_at,
    assemble,
    cholesky,
    dot,
    join,
    ramps,
    solve_lower,
    solve_upper,
    spread,
    take,
)
from mnarformula.formula.refs import Values
from mnarformula.spec.types import Covariance, GroupEffects, Residuals, SubModel


def _correlation_matrix(covariance: Covariance, size: int, parameters: Values) -> Matrix:
    places = iter(np.resize(covariance.correlation, size * (size - 1) // 2))
    return [[*(parameters[next(places)] for _ in range(i)), 1.0] for i in range(size)]


def effect_factor(group: GroupEffects, parameters: Values) -> Matrix:
    """Give the Cholesky factor of the effects' covariance, which turns standard normal effects into real ones."""
    factor: Matrix = []
    for block in group.blocks:
        before = [0.0] * len(factor)
        lower = cholesky(_correlation_matrix(block, block.sd.size, parameters))
        factor += [
            before + [parameters[sd] * entry for entry in row]
            for sd, row in zip(block.sd, lower, strict=True)
        ]
    return factor


def standardised_columns(columns: Sequence[Values], factor: Matrix) -> list[Values]:
    """Give the columns that standard normal effects multiply."""
    return [dot(columns[j:], [row[j] for row in factor[j:]]) for j in range(len(factor))]


@dataclass(frozen=True)
class EffectPosterior:
    """The normal posterior of standard normal effects: ``precision = lower @ lower.T``, and ``lower.T @ mean``."""

    lower: Matrix
    pull: list[Values]

    @classmethod
    def of(
        cls, columns: Sequence[Values], residuals: Values, index: np.ndarray, size: int
    ) -> "EffectPosterior":
        """Regress residuals of unit variance on `columns`, within each of the groups that `index` names."""
        precision = [
            [add_at(a * b, index, size) + float(i == j) for j, b in enumerate(columns[: i + 1])]
            for i, a in enumerate(columns)
        ]
        lower = cholesky(precision)
        return cls(lower, solve_lower(lower, [add_at(column * residuals, index, size) for column in columns]))

    def at(self, index: np.ndarray) -> "EffectPosterior":
        """Pick some groups."""
        return EffectPosterior(
            [[take(e, index) for e in row] for row in self.lower], [take(e, index) for e in self.pull]
        )

    def effects(self, z: Iterable[Values]) -> list[Values]:
        """Map standard normal `z` to this posterior."""
        return solve_upper(self.lower, [pull + each for pull, each in zip(self.pull, z, strict=True)])

    @property
    def log_volume(self) -> Values:
        """The log determinant of `effects`."""
        return -1.0 * sum(np.log(row[-1]) for row in self.lower)


def log_standard_normal(effects: Sequence[Values]) -> Values:
    """Give the joint log density of independent standard normal effects."""
    return -0.5 * dot(effects, effects) - 0.5 * len(effects) * np.log(2 * np.pi)


def family_parameters(
    submodel: SubModel, parameters: Values, rows: np.ndarray, wave: np.ndarray | None
) -> dict[str, Values]:
    """Give the family's other parameters: single values, or one for each of `rows`.

    Without the panel's `wave`, a sigma that differs by wave is left out.
    """
    aux = {name: parameters[places[0]] for name, places in submodel.auxiliary.items()}
    if "threshold" in aux:
        aux["threshold"] = [parameters[place] for place in submodel.auxiliary["threshold"]]
    if wave is not None and submodel.residuals and submodel.residuals.by_wave:
        aux["sigma"] = take(
            parameters, submodel.residuals.sd[submodel.residuals.arm_of_row[rows], wave[rows]]
        )
    if submodel.trials is not None:
        aux["trials"] = submodel.trials[rows].astype(float)
    return aux


def whitening(
    residuals: Residuals, parameters: Values, person: np.ndarray, wave: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Values]:
    """Give the sparse lower triangular matrix that makes residuals independent, diagonal first.

    Rows must be sorted by person and wave. The result is each entry's row, column and value.
    """
    own = np.arange(person.size)
    first = np.searchsorted(person, person)
    if residuals.kind == "ar1":
        later = own[own > first]
        gaps = residuals.distance(wave[later - 1], wave[later])
        rho = parameters[residuals.rho]
        carried = join([0.0, *(rho**gap for gap in range(1, gaps.max(initial=0) + 1))])
        scale = 1 / np.sqrt(1 - carried * carried)
        every = np.zeros(own.size, int)
        every[later] = gaps
        values = join(
            [spread(take(scale, every), own.size), take(-carried * scale, gaps) if gaps.size else gaps]
        )
        return np.append(own, later), np.append(own, later - 1), values

    row = np.append(own, np.repeat(own, own - first))
    column = np.append(own, np.repeat(first, own - first) + ramps(own - first))
    if residuals.kind == "cs":
        # Each residual is regressed on the sum of those before it.
        rho, before = parameters[residuals.rho], np.arange((own - first).max() + 1.0)
        slope = rho / (1 + np.maximum(before - 1, 0) * rho)
        scale = 1 / np.sqrt(1 - before * rho * slope)
        return (
            row,
            column,
            take(join([scale, -slope * scale]), (own - first)[row] + before.size * (row != column)),
        )

    size, people = residuals.sd.shape[1], np.unique(person, return_inverse=True)[1]
    # A pattern is the waves that were seen, and then the arm.
    seen = np.zeros((people.max() + 1, size + 1), dtype=int)
    seen[people, wave], seen[people, size] = 1, residuals.arm_of_person[person]
    patterns, pattern = np.unique(seen, axis=0, return_inverse=True)
    waves = np.arange(size)
    places, _ = residuals.correlation_terms(patterns[:, size, None, None], waves[:, None], waves)
    masked = [
        [
            *(take(parameters, places[:, i, j]) * (1.0 * patterns[:, i] * patterns[:, j]) for j in range(i)),
            1.0,
        ]
        for i in range(size)
    ]
    lower, parts = cholesky(masked), []
    for j in range(size):
        inverse = solve_lower([entries[j:] for entries in lower[j:]], np.eye(size - j)[0])
        for i, entry in enumerate(inverse, j):
            where = np.flatnonzero((wave[row] == i) & (wave[column] == j))
            parts.append((where, spread(entry, len(patterns)), pattern[people[row[where]]]))
    return row, column, assemble(row.size, parts)
