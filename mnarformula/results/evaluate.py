"""A sub-model's predictors and auxiliaries in NumPy, as arrays of draws by rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mnarformula.engine.likelihood.gaussian import effect_factor, family_parameters
from mnarformula.engine.likelihood.unknowns import State
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref, Values
from mnarformula.formula.terms import Term
from mnarformula.formula.transforms import capped
from mnarformula.spec.types import Covariance, GroupEffects, Predictor, Spec, SubModel

# Keeps a Cholesky factor defined when a correlation is 1 to rounding error.
JITTER = 1e-12


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of the panel, as they stand in each draw of a state.

    Attributes
    ----------
    settings : mapping of str to float
        Variables that are read as the given value (or code), whatever the data hold.
    """

    spec: Spec
    state: State
    rows: np.ndarray
    settings: Mapping[str, float] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of draws and of rows."""
        return len(self.state.parameters), len(self.rows)

    def read(self, ref: Ref) -> np.ndarray:
        """Read one input; it has no axis of draws if it is the same in all of them."""
        panel = self.spec.panel
        if ref.effect:
            owner = next(group for group in self.spec.interest.groups if ref.name in group.labels)
            return self.state.effects[ref.name][:, owner.index[self.rows]]
        if ref.name in self.settings:
            return np.full(len(self.rows), self.settings[ref.name])
        if ref.name not in self.state.values:
            return panel.read(ref, self.rows)
        found = panel.rows_of(ref, self.rows)
        values = np.take(self.state.values[ref.name], panel.variables[ref.name].slot[found], axis=1)
        values[:, found < 0] = np.nan
        return values

    def response(self, submodel: SubModel) -> np.ndarray:
        """Read a sub-model's raw response."""
        return np.broadcast_to(self.read(Ref(submodel.response)), self.shape)

    def columns(self, terms: Iterable[Term]) -> list[Values]:
        """Evaluate the columns of some terms."""
        return [column for term in terms for column in term.columns(self.read)]

    def common(self, predictor: Predictor) -> np.ndarray:
        """Evaluate a predictor without its group effects."""
        weights = self.state.parameters[:, predictor.coefficients]
        columns = self.columns(predictor.terms)
        steady = [place for place, column in enumerate(columns) if np.ndim(column) < 2]
        matrix = np.empty((len(steady), len(self.rows)))
        for line, place in zip(matrix, steady, strict=True):
            line[:] = columns[place]
        total = weights[:, steady] @ matrix
        for place, column in enumerate(columns):
            if np.ndim(column) == 2:
                total += weights[:, place, None] * column
        for column in self.columns(predictor.offsets):
            total += column
        return total

    def grouped(self, groups: Iterable[GroupEffects]) -> Values:
        """Add up the drawn effects of some groups."""
        total: Values = 0.0
        for group in groups:
            index = group.index[self.rows]
            for label, column in zip(group.labels, self.columns(group.terms), strict=True):
                total = total + np.take(self.state.effects[label], index, axis=1) * column
        return total

    def loadings(self, group: GroupEffects) -> list[np.ndarray]:
        """Give the columns that would multiply the group's effects if they were standard normal."""
        factor = group_factor(group, self.state.parameters)
        columns = self.columns(group.terms)
        return [
            np.broadcast_to(
                sum(factor[:, i, j, None] * columns[i] for i in range(j, len(columns))), self.shape
            )
            for j in range(len(columns))
        ]

    def predictor(self, predictor: Predictor) -> np.ndarray:
        """Evaluate a predictor, group effects included."""
        return self.common(predictor) + self.grouped(predictor.groups)

    def eta(self, submodel: SubModel) -> list[np.ndarray]:
        """Evaluate the predictors of a sub-model's mean."""
        return [self.predictor(each) for each in submodel.predictors]

    def aux(self, submodel: SubModel, *, effects: bool = True) -> dict[str, Values]:
        """Give the family's other parameters; `effects` says whether sigma's group effects count."""
        parameters = self.state.parameters
        aux = family_parameters(submodel, parameters.T[:, :, None], self.rows, None)
        if submodel.log_sigma is not None:
            aux["sigma"] = np.exp(capped((self.predictor if effects else self.common)(submodel.log_sigma)))
        elif submodel.residuals is not None and submodel.residuals.by_wave:
            aux["sigma"] = parameters[:, submodel.residuals.sd[self.arms(), self.spec.panel.wave[self.rows]]]
        return aux

    def arms(self) -> np.ndarray:
        """Say which of the residuals' covariances applies on each row."""
        residuals = self.spec.interest.residuals
        if residuals is None or residuals.by is None:
            return np.zeros(len(self.rows), dtype=int)
        values = np.atleast_2d(self.read(Ref(residuals.by)))[0]
        if not np.isin(values, residuals.codes).all():
            raise MnarError(
                f"The residuals differ by {residuals.by!r}, so it must take one of the data's values."
            )
        return np.searchsorted(residuals.codes, values)

    def absorbed(self, submodel: SubModel) -> np.ndarray:
        """Mark the rows that were already at the absorbing level one visit earlier."""
        if submodel.absorbing is None:
            return np.zeros(self.shape, dtype=bool)
        before = self.read(self.spec.panel.preceding(submodel.response))
        return np.broadcast_to(before == submodel.absorbing, self.shape)


def inputs(predictors: Sequence[Predictor]) -> set[Ref]:
    """Collect the variables that some predictors read."""
    return {ref for predictor in predictors for ref in predictor.refs if not ref.effect}


def coefficient_terms(predictor: Predictor) -> list[tuple[Term, int]]:
    """Pair the place of each of a predictor's coefficients with its term."""
    terms = [term for term in predictor.terms for _ in term.labels]
    return list(zip(terms, predictor.coefficients.tolist(), strict=True))


def correlation_matrix(covariance: Covariance, parameters: np.ndarray) -> np.ndarray:
    """Lay out a covariance's correlations as one matrix a draw."""
    size = len(covariance.sd)
    matrix = np.tile(np.eye(size), (len(parameters), 1, 1))
    if len(covariance.correlation):
        below, above = np.tril_indices(size, -1)
        matrix[:, below, above] = matrix[:, above, below] = parameters[:, covariance.correlation]
    return matrix


def group_factor(group: GroupEffects, parameters: np.ndarray) -> np.ndarray:
    """Give the lower Cholesky factor of the covariance of a group's effects, one a draw."""
    by_place = parameters.T.copy()
    for block in group.blocks:
        by_place[block.correlation] *= 1 - JITTER
    factor = np.zeros((len(parameters), len(group.labels), len(group.labels)))
    for i, row in enumerate(effect_factor(group, by_place)):
        for j, entry in enumerate(row):
            factor[:, i, j] = entry
    return factor


def terms_with(predictor: Predictor, name: str) -> Predictor:
    """Keep the part of a predictor that reads a variable; the rest cancels when that alone is changed."""

    def reads(term: Term) -> bool:
        return any(ref.name == name and not ref.effect for ref in term.refs)

    kept = np.array([reads(term) for term in predictor.terms for _ in term.labels], dtype=bool)
    return Predictor(
        terms=tuple(filter(reads, predictor.terms)),
        coefficients=predictor.coefficients[kept],
        centres=predictor.centres[kept],
        groups=tuple(group for group in predictor.groups if any(map(reads, group.terms))),
        offsets=tuple(filter(reads, predictor.offsets)),
    )


def has_gaps(spec: Spec, refs: Iterable[Ref], rows: np.ndarray) -> np.ndarray:
    """Mark the rows at which any of `refs` is missing."""
    gaps = np.zeros(len(rows), dtype=bool)
    for ref in refs:
        gaps |= np.isnan(spec.panel.read(ref, rows))
    return gaps


def own_rows(spec: Spec, submodel: SubModel) -> np.ndarray:
    """Give a sub-model's rows without those of other studies."""
    return submodel.rows[~spec.panel.external[submodel.rows]]
