"""The factors of the likelihood, one for each row of a sub-model, and the unknowns that each one reads."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from mnarformula.engine.likelihood.unknowns import Unknowns
from mnarformula.formula.refs import Lookup, Ref
from mnarformula.formula.terms import Term
from mnarformula.spec.types import Predictor, Spec, SubModel

ROLES = ("covariate", "interest", "auxiliary", "missingness")


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Mark pairs in a sparse boolean matrix, leaving out those whose column is negative."""
    kept = columns >= 0
    return sparse.csr_array((np.ones(kept.sum(), bool), (rows[kept], columns[kept])), shape=shape)


def design(terms: Sequence[Term], lookup: Lookup, size: int) -> np.ndarray:
    """Evaluate terms on known values, as a matrix."""
    with np.errstate(all="ignore"):
        columns = [np.broadcast_to(column, size) for term in terms for column in term.columns(lookup)]
    return np.array(columns, float).reshape(len(columns), size).T


class Factors:
    """The rows that matter. A missing response on which nothing observed depends integrates to 1, and is left out.

    Parameters
    ----------
    roles : collection of str
        The sub-models to include.
    everything : bool
        Keep every row, even those that do not matter.

    Attributes
    ----------
    span : dict of SubModel to slice
        Each sub-model's factors.
    row, person : ndarray
        Each factor's row of the panel, and its person.
    reads : sparse array
        Factors by unknowns.
    live : ndarray of bool
        The unknowns that some factor reads.
    """

    def __init__(self, spec: Spec, roles: Collection[str] = ROLES, everything: bool = False):
        self.spec, self.panel, self.unknowns = spec, spec.panel, Unknowns(spec)
        self.submodels = [submodel for submodel in spec.submodels if submodel.role in roles]
        self._zero = np.array([parameter.prior == 0 and not everything for parameter in spec.parameters])
        self._designs: dict[tuple[Predictor, bool], np.ndarray] = {}

        sizes = [submodel.rows.size for submodel in self.submodels]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        row = np.concatenate([np.zeros(0, int), *(submodel.rows for submodel in self.submodels)])
        response, pairs = np.full(row.size, -1), [np.zeros((2, 0), int)]
        for place, submodel in enumerate(self.submodels):
            own = np.flatnonzero(owner == place)
            response[own] = self.unknowns.find(Ref(submodel.response), submodel.rows)
            pairs += [np.array([own, self.unknowns.find(ref, submodel.rows)]) for ref in self.refs(submodel)]
        readers, read = np.concatenate(pairs, axis=1)
        reads = incidence(readers, read, (row.size, self.unknowns.size))

        kept, grown = np.zeros(row.size, bool), (response < 0) | everything
        while True:
            kept, self.live = grown, reads.T @ grown
            grown = kept | np.append(self.live, True)[response]
            if (grown == kept).all():
                break
        self.row, self.reads, self.response = row[kept], reads[kept], response[kept]
        self.person = self.panel.person[self.row]
        ends = np.searchsorted(owner[kept], np.arange(len(sizes) + 1))
        self.span = {submodel: slice(ends[i], ends[i + 1]) for i, submodel in enumerate(self.submodels)}

    def terms(self, predictor: Predictor) -> Iterator[tuple[Term, slice]]:
        """Give the common terms and their columns, except those whose coefficients are all fixed at 0."""
        start = 0
        for term in predictor.terms:
            columns = slice(start, start + len(term.labels))
            start = columns.stop
            if not self._zero[predictor.coefficients[columns]].all():
                yield term, columns

    def all_terms(self, submodel: SubModel) -> Iterator[Term]:
        """Give every term that a sub-model's density evaluates."""
        for predictor in submodel.all_predictors:
            yield from (term for term, _ in self.terms(predictor))
            yield from predictor.offsets
            yield from (term for group in predictor.groups for term in group.terms)

    def refs(self, submodel: SubModel) -> list[Ref]:
        """List everything that a sub-model's density reads, its response included."""
        refs = {Ref(submodel.response), *(ref for term in self.all_terms(submodel) for ref in term.refs)}
        for predictor in submodel.all_predictors:
            refs |= {Ref(label, effect=True) for group in predictor.groups for label in group.labels}
        if submodel.absorbing is not None:
            refs.add(self.panel.preceding(submodel.response))
        return sorted(refs)

    def known_design(self, submodel: SubModel, predictor: Predictor) -> np.ndarray:
        """Give the common columns, then the offsets, on a sub-model's factors; 0 where a term reads an unknown."""
        if (predictor, False) not in self._designs:
            rows, matrix = self.row[self.span[submodel]], self.typical_design(submodel, predictor).copy()
            terms = (*predictor.terms, *predictor.offsets)
            unknown = {ref: self.unknowns.find(ref, rows) >= 0 for term in terms for ref in term.refs}
            for column, term in enumerate(each for each in terms for _ in each.labels):
                for ref in term.refs:
                    matrix[unknown[ref], column] = 0.0
            self._designs[predictor, False] = matrix
        return self._designs[predictor, False]

    def typical_design(self, submodel: SubModel, predictor: Predictor) -> np.ndarray:
        """Give the same columns with a typical value in place of each unknown."""
        if (predictor, True) not in self._designs:
            terms = (*predictor.terms, *predictor.offsets)
            self._designs[predictor, True] = self.typical_columns(terms, self.row[self.span[submodel]])
        return self._designs[predictor, True]

    def typical_columns(self, terms: Sequence[Term], rows: np.ndarray) -> np.ndarray:
        """Evaluate terms with a typical value in place of each unknown."""

        def lookup(ref: Ref) -> np.ndarray:
            return (
                np.zeros(rows.size) if ref.effect else self.typical[ref.name][self.panel.rows_of(ref, rows)]
            )

        return np.nan_to_num(design(terms, lookup, rows.size), nan=0.0, posinf=0.0, neginf=0.0)

    @cached_property
    def typical(self) -> dict[str, np.ndarray]:
        """Each variable by row, with its gaps filled by the person's mean, or else by everyone's."""
        filled = {}
        for name, variable in self.panel.variables.items():
            values = variable.by_row
            seen = ~np.isnan(values)
            if seen.any() and not seen.all():
                counts = np.bincount(self.panel.person, seen)
                sums = np.bincount(self.panel.person, np.where(seen, values, 0))
                means = np.where(counts > 0, sums / np.maximum(counts, 1), values[seen].mean())[
                    self.panel.person
                ]
                values = np.where(seen, values, means if variable.levels is None else np.round(means))
            filled[name] = values
        return filled

    def log_jacobian(self, to_raw: bool) -> np.ndarray:
        """Give each person's constant that turns densities on the line into those of the (raw) observed values."""
        constants = np.zeros(self.panel.people.size)
        for submodel, span in self.span.items():
            rows = self.row[span][self.response[span] < 0]
            raw = self.panel.read(Ref(submodel.response), rows)
            steps = submodel.family.line.log_jacobian(submodel.transform.forward(raw)) + np.zeros(rows.size)
            steps += submodel.transform.log_jacobian(raw) if to_raw else 0.0
            constants += np.bincount(self.panel.person[rows], steps, constants.size)
        return constants
