"""The joint model as an ordinary PyMC model, with observed and unobserved variables for each sub-model."""

from collections import Counter, defaultdict
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mnarformula.backends.distributions import Law, absorbing_law, as_observed, law_of
from mnarformula.backends.export import Export, Node
from mnarformula.backends.order import in_order
from mnarformula.backends.priors import add_parameters
from mnarformula.backends.residuals import Conditionals
from mnarformula.backends.symbolic import applied
from mnarformula.engine.autodiff.arrays import dot
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.gaussian import family_parameters
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import Term, level_label
from mnarformula.spec.types import Predictor, SubModel


def native(factors: Factors, row_labels: np.ndarray) -> Export:
    """Build the model of these factors; `row_labels` has a coordinate for each row of the panel."""
    export = Export()
    with export.model:
        add_parameters(export, factors.spec, generative=True)
        _Builder(export, factors, row_labels).add_submodels()
    return export


class _Builder:
    def __init__(self, export: Export, factors: Factors, row_labels: np.ndarray):
        self.export, self.factors, self.panel, self.row_labels = export, factors, factors.panel, row_labels
        self.modelled = {submodel.response for submodel in factors.submodels}
        # Each variable's raw values by slot, as far as they have been made; each effect's by group.
        self.values: dict[str, Any] = {}
        self.effects: dict[str, tuple[Any, np.ndarray]] = {}
        self.imputed: dict[str, list[tuple[np.ndarray, Any]]] = defaultdict(list)
        self.conditionals: dict[SubModel, Conditionals] = {}
        for group, effects in factors.unknowns.effects.items():
            made = export.add_effects(effects, np.ones(len(group.levels), bool))
            self.effects |= {
                label: (each, group.index) for label, each in zip(group.labels, made, strict=True)
            }

    def add_submodels(self) -> None:
        """Add each sub-model, and after the last rows of a variable, its imputed and its complete values."""
        parts = list(in_order(self.factors))
        counts = Counter(submodel for submodel, _ in parts)
        last = {submodel.response: number for number, (submodel, _) in enumerate(parts)}
        for number, (submodel, rows) in enumerate(parts):
            stem = submodel.name or submodel.response
            if counts[submodel] > 1:
                stem += f"[{self._when(rows, sum(each is submodel for each, _ in parts[:number]))}]"
            self._add_rows(submodel, rows, stem)
            if number == last[submodel.response] and submodel.role != "missingness":
                self._add_completed(submodel.response)

    def _when(self, rows: np.ndarray, number: int) -> str:
        waves = np.unique(self.panel.wave[rows])
        if len(self.panel.waves) > 1 and waves.size == 1 and waves[0] >= 0:
            return level_label(self.panel.waves[waves[0]])
        return f"part {number + 1}"

    def _row_dim(self, stem: str, rows: np.ndarray) -> str:
        every = np.array_equal(rows, np.arange(self.row_labels.size))
        return self.export.dim("row" if every else f"{stem}_row", list(self.row_labels[rows]))

    def _slot_dim(self, name: str) -> str:
        """Name each of a variable's slots by its first row."""
        variable = self.panel.variables[name]
        first = np.zeros(variable.values.size, int)
        first[variable.slot[::-1]] = np.arange(variable.slot.size)[::-1]
        return self._row_dim(name, first)

    def _variable(self, name: str) -> Any:
        if name not in self.values:
            values = self.panel.variables[name].values
            if name in self.modelled:
                self.values[name] = pt.constant(values)
            else:  # Any gaps are on rows that no sub-model reads, and PyMC's data cannot have them.
                dim = self._slot_dim(name)
                self.values[name] = pm.Data(self.export.name(f"{name}_data"), np.nan_to_num(values), dims=dim)
        return self.values[name]

    def _read(self, ref: Ref, rows: np.ndarray) -> Any:
        if ref.effect:
            effects, index = self.effects[ref.name]
            return effects[index[rows]]
        return _taken(
            self._variable(ref.name),
            self.panel.slots_of(ref, rows),
            self.panel.variables[ref.name].values.size,
        )

    def _predictor(self, predictor: Predictor, rows: np.ndarray) -> Any:
        read = cache(lambda ref: self._read(ref, rows))

        def columns(term: Term) -> list[Any]:
            inputs = {ref: read(ref) for ref in sorted(term.refs)}
            return applied(lambda values: term.columns(values.__getitem__), inputs)

        # Columns of the data alone make one matrix, which a sampler need compute only once.
        design, coefficients, summands = [], [], []
        for term, span in self.factors.terms(predictor):
            own = [self.export.parameters[place] for place in predictor.coefficients[span]]
            if any(ref.effect or ref.name in self.modelled for ref in term.refs) or not term.refs:
                summands.append(dot(columns(term), own))
            else:
                design += columns(term)
                coefficients += own
        if design:
            summands.append(pt.stack(design, axis=1) @ pt.stack(coefficients))
        summands += [column for term in predictor.offsets for column in columns(term)]
        for group in predictor.groups:
            effects = [read(Ref(label, effect=True)) for label in group.labels]
            summands.append(dot([column for term in group.terms for column in columns(term)], effects))
        return sum(summands, pt.zeros(rows.size))

    def _etas(self, submodel: SubModel, rows: np.ndarray, stem: str) -> list[Any]:
        eta = [self._predictor(predictor, rows) for predictor in submodel.predictors]
        dim, name = self._row_dim(stem, rows), self.export.name(f"{stem}_eta")
        if len(eta) == 1:
            return [pm.Deterministic(name, eta[0], dims=dim)]
        levels = self.panel.variables[submodel.response].levels
        kind, coords = ("level", levels[1:]) if levels else ("predictor", range(len(eta)))
        dims = dim, self.export.dim(f"{submodel.response}_{kind}", coords)
        matrix = pm.Deterministic(name, pt.stack(eta, axis=1), dims=dims)
        return [matrix[:, level] for level in range(len(eta))]

    def _auxiliaries(self, submodel: SubModel, rows: np.ndarray, stem: str) -> dict[str, Any]:
        """Give the family's other parameters: each a number, a vector by row, or a list of numbers."""
        parameters = self.export.parameters
        places = family_parameters(submodel, np.arange(len(parameters)), rows, self.panel.wave)
        aux: dict[str, Any] = {}
        for name, place in places.items():
            if isinstance(place, list):
                aux[name] = [parameters[each] for each in place]
            elif np.asarray(place).dtype.kind == "f":  # data, such as trials
                aux[name] = pt.constant(place)
            else:
                distinct, index = np.unique(place, return_inverse=True)
                own = [parameters[each] for each in distinct]
                aux[name] = own[0] if len(own) == 1 else pt.stack(own)[index]
        if submodel.log_sigma is not None:
            eta, dim = self._predictor(submodel.log_sigma, rows), self._row_dim(stem, rows)
            aux["sigma"] = pt.exp(pm.Deterministic(self.export.name(f"{stem}_sigma_eta"), eta, dims=dim))
        return aux

    def _add_rows(self, submodel: SubModel, rows: np.ndarray, stem: str) -> None:
        eta, aux = self._etas(submodel, rows, stem), self._auxiliaries(submodel, rows, stem)
        name, family = submodel.response, submodel.family
        data = self.panel.read(Ref(name), rows)
        for seen in (True, False):
            own = np.flatnonzero(np.isnan(data) != seen)
            if not own.size:
                continue
            own_eta = [_taken(each, own, rows.size) for each in eta]
            own_aux = {key: _taken(each, own, rows.size) for key, each in aux.items()}
            law = self._law(submodel, rows[own], own_eta, own_aux, seen)
            if seen:
                y, raw = self._observed(submodel, law, rows[own], stem, data[own])
            else:
                y, raw = self._unobserved(submodel, law, rows[own], stem)
            self.values[name] = self._variable(name)[self.panel.slots_of(Ref(name), rows[own])].set(raw)
            if submodel.residuals is not None:
                w = applied(family.line.forward, y)
                conditionals, places = self._conditionals(submodel, rows[own])
                conditionals.record(places, own_eta[0], own_aux["sigma"], w)

    def _conditionals(self, submodel: SubModel, rows: np.ndarray) -> tuple[Conditionals, np.ndarray]:
        assert submodel.residuals is not None
        every = self.factors.row[self.factors.span[submodel]]
        if submodel not in self.conditionals:
            self.conditionals[submodel] = Conditionals(
                submodel.residuals, self.export.parameters, self.panel, every
            )
        return self.conditionals[submodel], np.searchsorted(every, rows)

    def _law(
        self, submodel: SubModel, rows: np.ndarray, eta: list[Any], aux: dict[str, Any], seen: bool
    ) -> Law:
        family = submodel.family
        if submodel.residuals is not None:
            conditionals, places = self._conditionals(submodel, rows)
            return conditionals.law(places, eta[0], aux, family.logged)
        levels = (
            len(aux["threshold"]) + 1 if family.ordinal else (len(eta) + 1) * (family.support == "levels")
        )
        if submodel.absorbing is None:
            return law_of(family, eta, aux, levels, seen)
        preceding = self.panel.preceding(submodel.response)
        absorbed = pt.eq(self._read(preceding, rows), submodel.absorbing) & (
            self.panel.rows_of(preceding, rows) >= 0
        )
        code = round(float(submodel.to_line(float(submodel.absorbing))))
        return absorbing_law(family, eta, aux, levels, code, absorbed)

    def _observed(
        self, submodel: SubModel, law: Law, rows: np.ndarray, stem: str, data: np.ndarray
    ) -> tuple[Any, Any]:
        """Add an observed variable, and give it with its raw values."""
        label = stem if submodel.role == "missingness" else f"{stem}_observed"
        observed = as_observed(submodel.family, submodel.transform.forward(data))
        dim = self._row_dim(label, rows)
        y = law.variable(self.export.name(label), observed=observed, dims=dim).astype("float64")
        raw = applied(submodel.transform.inverse, y)
        # Undoing a transform leaves rounding error, which a term such as `x > 10` would see.
        return y, raw if submodel.transform.is_identity else pt.switch(pt.eq(y, observed), data, raw)

    def _unobserved(self, submodel: SubModel, law: Law, rows: np.ndarray, stem: str) -> tuple[Any, Any]:
        """Add a variable for missing values, and give it with its raw values."""
        dim, line = self._row_dim(f"{stem}_unobserved", rows), submodel.family.line
        variable = law.variable(self.export.name(f"{stem}_unobserved"), dims=dim)
        ids = self.factors.unknowns.find(Ref(submodel.response), rows)
        self.export.nodes.append(Node(variable.name, ids, line.forward))
        self.export.starts[variable.name] = lambda _, unknowns: line.inverse(unknowns[ids])
        y = variable.astype("float64")
        raw = applied(submodel.transform.inverse, y)
        self.imputed[submodel.response].append((rows, raw))
        return y, raw

    def _add_completed(self, name: str) -> None:
        dim = self._slot_dim(name)
        self.values[name] = pm.Deterministic(
            self.export.name(f"{name}_complete"), self.values[name], dims=dim
        )
        if self.imputed[name]:
            rows, parts = zip(*self.imputed[name], strict=True)
            order = np.argsort(every := np.concatenate(rows))
            dim = self._row_dim(f"{name}_unobserved", every[order])
            imputed = _taken(pt.concatenate(parts), order, order.size)
            pm.Deterministic(self.export.name(f"{name}_imputed"), imputed, dims=dim)


def _taken(values: Any, index: np.ndarray, size: int) -> Any:
    """Pick elements of a vector of `size`. Numbers, and lists of them, are left to broadcast."""
    if isinstance(values, list) or not values.ndim or np.array_equal(index, np.arange(size)):
        return values
    return values[index]
