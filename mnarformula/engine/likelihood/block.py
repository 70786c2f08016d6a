"""The likelihood of one block of people, with their unknowns summed out."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from mnarformula.engine.autodiff.arrays import Matrix, add_at, dot, runs, spread, starts, take
from mnarformula.engine.autodiff.trace import Tape, Vector, length
from mnarformula.engine.likelihood.elimination import EVERY, Stage, Tables, eliminate
from mnarformula.engine.likelihood.factors import incidence
from mnarformula.engine.likelihood.gaussian import (
    EffectPosterior,
    effect_factor,
    family_parameters,
    standardised_columns,
    whitening,
)
from mnarformula.engine.likelihood.predictors import BlockValues
from mnarformula.engine.quadrature.plan import CLOSED, Plan
from mnarformula.formula.refs import Ref, Values
from mnarformula.spec.types import GroupEffects, SubModel

IMPOSSIBLE = -1e30  # finite, so that a zero weight times it is still zero


@dataclass(frozen=True)
class ClosedEffects:
    """Effects with a closed form: their numbers, and their posterior at each entry of their bundles' tables."""

    ids: np.ndarray
    tables: Tables
    factor: Matrix
    update: EffectPosterior


class Block:
    """Records the factors `own`, which share no integrated unknown with any others, each raised to `power`.

    Attributes
    ----------
    summands : list of (Vector, ndarray)
        The log likelihood in parts, each element with one of the people whom it concerns.
    stages : list of Stage
    closed : list of ClosedEffects
    """

    def __init__(
        self,
        tape: Tape,
        reader: BlockValues,
        plan: Plan,
        own: np.ndarray,
        scopes: sparse.csr_array,
        bundle: np.ndarray,
        power: Values,
    ):
        self._power = power
        self.reader, self._factors, self._plan, self._tape = reader, reader.factors, plan, tape
        self.summands: list[tuple[Vector, np.ndarray]] = []
        self.closed: list[ClosedEffects] = []
        self.stages: list[Stage] = []
        self._tabled: list[tuple[Vector, sparse.csr_array]] = []
        self._axis_person = np.zeros(reader.axes.size, int)
        local = np.searchsorted(reader.axes, scopes.indices)
        scopes = sparse.csr_array((scopes.data, local, scopes.indptr), shape=(own.size, reader.axes.size))
        has_axes = np.diff(scopes.indptr) > 0
        for submodel, span in self._factors.span.items():
            inside = (own >= span.start) & (own < span.stop)
            kinds = 4 * has_axes + 2 * (bundle >= 0)
            kinds[inside] += self._closed_group(submodel, own[inside])[1]
            for kind in np.unique(kinds[inside]):
                batch = np.flatnonzero(inside & (kinds == kind))
                if kind & 2:
                    self._add_bundles(submodel, own[batch], scopes[batch], bundle[batch])
                else:
                    self._add_rows(submodel, own[batch], scopes[batch])
        if self._tabled:
            self.stages = eliminate(self._tabled, reader.log_weights, reader.axis_size)
        for stage in self.stages:
            segments = stage.tables.size // reader.axis_size[stage.axes]
            last = np.flatnonzero(
                stage.tables.axes[:, 1:].min(axis=1, initial=reader.axes.size) == reader.axes.size
            )
            if last.size:
                sums = tape.in_workspace(take(stage.sums, starts(segments)[last]))
                self.summands.append((sums, self._axis_person[stage.axes[last]]))

    def _closed_group(self, submodel: SubModel, own: np.ndarray) -> tuple[GroupEffects | None, np.ndarray]:
        """Find the effects that have a closed form, and the factors on which they do."""
        for group in submodel.predictors[0].groups:
            ids = self._factors.unknowns.effects[group].ids[0, group.index[self._factors.row[own]]]
            if (closed := self._plan.mode[ids] == CLOSED).any():
                return group, closed
        return None, np.zeros(own.size, bool)

    def _add(self, logp: Values, scopes: sparse.csr_array, tables: Tables, own: np.ndarray) -> None:
        logp, person = (
            self._tape.in_workspace(spread(logp * self._power, tables.total)),
            self._factors.person[own],
        )
        if scopes.nnz:
            self._tabled.append((logp, scopes))
            self._axis_person[scopes.indices] = np.repeat(person, np.diff(scopes.indptr))
        else:
            self.summands.append((logp, person))

    def _arguments(
        self, submodel: SubModel, own: np.ndarray, tables: Tables, narrow: Tables
    ) -> tuple[Values, list[Values], dict[str, Values]]:
        """Give the response, predictors and auxiliaries at each entry, computing predictors on the `narrow` tables."""
        reader, rows = self.reader, self._factors.row[own]
        eta = reader.predictors(submodel, own, narrow)
        aux = family_parameters(
            submodel, reader.parameters, np.repeat(rows, tables.size), self._factors.panel.wave
        )
        wanted = [eta[predictor] for predictor in submodel.predictors]
        wanted += [np.exp(eta[submodel.log_sigma])] if submodel.log_sigma else []
        if narrow.total < tables.total:
            index = tables.project(EVERY, narrow, EVERY, narrow.start)
            wanted = [take(values, index) for values in wanted]
        if submodel.log_sigma:
            aux["sigma"] = wanted.pop()
        return reader.read(Ref(submodel.response), rows, tables, np.arange(rows.size), submodel), wanted, aux

    def _add_rows(self, submodel: SubModel, own: np.ndarray, scopes: sparse.csr_array) -> None:
        reader, response = self.reader, self._factors.response[own]
        tables = narrow = Tables(scopes, reader.axis_size)
        if scopes.nnz and (response >= 0).any():
            # The predictors do not vary along the response's own axis, unless something else shares it.
            reads, axis = self._factors.reads[own].tocoo(), self._plan.axis
            others = np.where((reads.col == response[reads.row]) | (axis[reads.col] < 0), -1, axis[reads.col])
            local = np.where(others < 0, -1, np.searchsorted(reader.axes, others))
            narrow = Tables(incidence(reads.row, local, scopes.shape), reader.axis_size)
        w, eta, aux = self._arguments(submodel, own, tables, narrow)
        logp = submodel.family.logp(w, eta, aux)
        if submodel.absorbing is not None:
            preceding = self._factors.panel.preceding(submodel.response)
            before = reader.read(preceding, self._factors.row[own], tables, np.arange(own.size))
            stays = (before == submodel.absorbing) * 1.0
            level = np.rint(submodel.to_line(float(submodel.absorbing)))
            logp = logp * (1 - stays) + stays * ((w != level) * IMPOSSIBLE)
        self._add(logp, scopes, tables, own)

    def _add_bundles(
        self, submodel: SubModel, own: np.ndarray, scopes: sparse.csr_array, bundle: np.ndarray
    ) -> None:
        """Add joint normal or t densities: of a person's correlated residuals, or of a group with a closed form."""
        factors, reader = self._factors, self.reader
        rows, tables = factors.row[own], Tables(scopes, reader.axis_size)
        _, leaders, member = np.unique(bundle, return_index=True, return_inverse=True)
        joint = Tables(scopes[leaders], reader.axis_size)
        index = runs(joint.start[member], tables.size)
        w, eta, aux = self._arguments(submodel, own, tables, tables)
        precision = 1 / aux["sigma"]
        vectors = [(w - submodel.family.link.inverse(eta[0])) * precision]
        log_scale = np.log(precision)
        group = self._closed_group(submodel, own)[0]
        if group:
            lookup, factor = (
                reader.lookup(rows, tables, np.arange(rows.size)),
                effect_factor(group, reader.parameters),
            )
            columns = [column for term in group.terms for column in term.columns(lookup)]
            vectors += [column * precision for column in standardised_columns(columns, factor)]
        if submodel.residuals:
            to, of, values = whitening(
                submodel.residuals, reader.parameters, factors.person[own], factors.panel.wave[rows]
            )
            log_scale = log_scale + take(
                np.log(values[: own.size]), np.repeat(np.arange(own.size), tables.size)
            )
            values, to, of = (
                take(values, np.repeat(np.arange(to.size), tables.size[to])),
                *map(tables.entries, (to, of)),
            )
            vectors = [add_at(values * take(vector, of), to, tables.total) for vector in vectors]

        count = np.bincount(index).astype(float)
        logp = log_scale * count if length(log_scale) == 1 else add_at(log_scale, index, joint.total)
        squares = add_at(np.square(vectors[0]), index, joint.total)
        if group:
            update = EffectPosterior.of(vectors[1:], vectors[0], index, joint.total)
            logp, squares = logp + update.log_volume, squares - dot(update.pull, update.pull)
            ids = factors.unknowns.effects[group].ids[:, group.index[rows[leaders]]]
            self.closed.append(ClosedEffects(ids, joint, factor, update))
        if "nu" in aux:
            nu, half = aux["nu"], 0.5 * (aux["nu"] + count)
            constant = special.gammaln(half) - special.gammaln(0.5 * nu) - 0.5 * count * np.log(np.pi * nu)
            logp = logp + constant - half * np.log1p(squares / nu)
        else:
            logp = logp - 0.5 * squares - 0.5 * np.log(2 * np.pi) * count
        self._add(logp, scopes[leaders], joint, own[leaders])
