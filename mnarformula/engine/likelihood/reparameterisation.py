"""Tie the unknowns to the parameters, so that what is left to sample or integrate is nearly standard normal.

A group's effects follow the posterior that they would have if the likelihood were normal, and a missing value
follows its sub-model's location and scale. These are changes of variable: they alter the cost, never the answer.
"""

import numpy as np

from mnarformula.engine.autodiff.arrays import (
    Matrix,
    add_at,
    assemble,
    dot,
    join,
    matvec,
    spread,
    take,
    total,
)
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.gaussian import (
    EffectPosterior,
    effect_factor,
    family_parameters,
    log_standard_normal,
    standardised_columns,
)
from mnarformula.engine.quadrature.plan import INPUT, Plan
from mnarformula.formula.refs import Ref, Values
from mnarformula.spec.types import GroupEffects, Predictor, SubModel

# A row this far from its prediction has half its weight.
_OUTLIER_SDS = 4.0


class Reparameterisation:
    """The first section of the tape. It also runs on plain arrays.

    Parameters
    ----------
    inputs : vector
        One value for each unknown that the plan takes as an input.
    movable : ndarray of bool, optional
        If given, `inputs` are standardised, and these parameters may absorb the mean of a group's effects.
        Otherwise they are the unknowns' own values.

    Attributes
    ----------
    parameters : vector
        The parameters, with intercepts moved.
    log_density : number
        For standardised inputs, the log Jacobian and the log prior of the effects among them.
    values : dict of int to vector
        By strand, the values of the unknowns that are inputs.
    place_in_strand : ndarray
        Where each input is among those.
    cells : dict of SubModel to (vector, vector)
        The location and scale of each missing response that is a factor.
    effects : dict of GroupEffects to (Matrix, EffectPosterior)
        The effects' Cholesky factor, and the approximate posterior of every group.
    """

    def __init__(
        self,
        factors: Factors,
        plan: Plan,
        parameters: Values,
        inputs: Values,
        movable: np.ndarray | None = None,
    ):
        self._factors, self._inputs, self._movable, self._unmoved = factors, inputs, movable, parameters
        self._is_input = plan.mode == INPUT
        self._place = np.cumsum(self._is_input) - 1
        strand = factors.unknowns.strand
        self.place_in_strand = (
            self._place - (self._place + 1 - self._is_input)[np.searchsorted(strand, strand)]
        )
        self.parameters, self.log_density = parameters, 0.0
        self.cells: dict[SubModel, tuple[Values, Values]] = {}
        self.effects: dict[GroupEffects, tuple[Matrix, EffectPosterior]] = {}
        self.values = {
            strand: self._given(ids[self._is_input[ids]])
            for strand, ids in enumerate(factors.unknowns.strands)
            if self._is_input[ids].any()
        }
        for submodel, span in factors.span.items():
            has_groups = any(predictor.groups for predictor in submodel.all_predictors)
            if has_groups or ((factors.response[span] >= 0).any() and submodel.family.support != "levels"):
                self._reparameterise(submodel, factors.response[span])

    def _given(self, ids: np.ndarray) -> Values:
        return take(self._inputs, self._place[ids])

    def _reparameterise(self, submodel: SubModel, response: np.ndarray) -> None:
        factors, family = self._factors, submodel.family
        rows = factors.row[factors.span[submodel]]
        sides = [np.flatnonzero(response < 0), np.flatnonzero(response >= 0)]
        seen, gaps = (
            family_parameters(submodel, self._unmoved, rows[side], factors.panel.wave) for side in sides
        )
        if submodel.log_sigma:
            seen["sigma"], gaps["sigma"] = map(
                np.exp, self._predict(submodel, submodel.log_sigma, sides, None)
            )
        observed = submodel.to_line(factors.panel.read(Ref(submodel.response), rows[sides[0]]))
        eta = []
        for level, predictor in enumerate(submodel.predictors, 1):
            informs = predictor.groups and observed.size
            working = family.working_response(observed, {**seen, "level": level}) if informs else None
            eta.append(self._predict(submodel, predictor, sides, working)[1])
        ids = response[sides[1]]
        if family.support == "levels" or not ids.size:
            return
        location, scale = self.cells[submodel] = tuple(
            spread(part, ids.size) for part in family.location_and_scale(eta, gaps)
        )
        inputs = np.flatnonzero(self._is_input[ids])
        if self._movable is not None and inputs.size:
            strand, scale = factors.unknowns.strand[ids[0]], take(scale, inputs)
            z, tail = self.values[strand], 0.5 * family.tail * (family.tail > 0.5)
            if tail:
                # NUTS explores polynomial tails slowly; sinh shortens them.
                grown = np.exp(tail * z)
                shrunk = 1 / grown
                z = (grown - shrunk) * (0.5 / tail)
                self.log_density = self.log_density + total(np.log(grown + shrunk))
            self.values[strand] = take(location, inputs) + scale * z
            self.log_density = self.log_density + total(np.log(scale))

    def _predict(
        self,
        submodel: SubModel,
        predictor: Predictor,
        sides: list[np.ndarray],
        working: tuple[Values, Values] | None,
    ) -> list[Values]:
        """Give a predictor on the observed and the missing rows, settling its effects from coarse to fine."""
        factors = self._factors
        rows = [factors.row[factors.span[submodel]][side] for side in sides]
        matrix, width = factors.typical_design(submodel, predictor), predictor.coefficients.size
        eta = [matrix[side, width:].sum(axis=1) if predictor.offsets else 0.0 for side in sides]
        if width:
            coefficients = take(self._unmoved, predictor.coefficients)
            eta = [
                part + matvec(matrix[side, :width], coefficients)
                for part, side in zip(eta, sides, strict=True)
            ]
        groups = sorted(predictor.groups, key=lambda group: len(group.levels))
        for place, group in enumerate(groups):
            columns = [list(factors.typical_columns(group.terms, side).T) for side in rows]
            factor = effect_factor(group, self._unmoved)
            weight, residuals = 0.0, 0.0
            if working:
                weight = 1 / np.sqrt(
                    1 / working[1] + self._finer_variance(group, groups[place + 1 :], rows[0])
                )
                if submodel.family.tail > 0.5 and self._is_input[factors.unknowns.effects[group].ids].any():
                    # Heavy tails leave an outlier out, so it must not drag its group's effect away.
                    variance = 1 / np.square(weight) + np.square(factor[0][0])
                    weight = weight / (1 + np.square(working[0] - eta[0]) / (_OUTLIER_SDS**2 * variance))
                residuals = (working[0] - eta[0]) * weight
            weighted = [column * weight for column in standardised_columns(columns[0], factor)]
            update = EffectPosterior.of(weighted, residuals, group.index[rows[0]], len(group.levels))
            self.effects[group] = factor, update
            effects = self._settle(predictor, group, factor, update)
            for side, (part, own) in enumerate(zip(columns, rows, strict=True)):
                eta[side] = eta[side] + dot(part, [take(effect, group.index[own]) for effect in effects])
        return eta

    def _finer_variance(self, group: GroupEffects, finer: list[GroupEffects], rows: np.ndarray) -> Values:
        """Give the variance that finer intercepts add to each row, as far as the mean of its group can tell."""
        variance = 0.0
        for other in finer:
            if other.terms[0].name == "Intercept":
                pairs = group.index[rows] * len(other.levels) + other.index[rows]
                _, pair, counts = np.unique(pairs, return_inverse=True, return_counts=True)
                variance = variance + counts[pair] * np.square(self._unmoved[other.blocks[0].sd[0]])
        return variance

    def _settle(
        self, predictor: Predictor, group: GroupEffects, factor: Matrix, update: EffectPosterior
    ) -> list[Values]:
        """Give every group's effects: its inputs if it has them, and otherwise its approximate mean."""
        unknowns = self._factors.unknowns
        ids = unknowns.effects[group].ids
        means = [dot(row, update.effects([0.0] * len(ids))) for row in factor]
        inputs, others = np.flatnonzero(self._is_input[ids[0]]), np.flatnonzero(~self._is_input[ids[0]])
        if not inputs.size:
            return means
        values = [self.values[strand] for strand in unknowns.strand[ids[:, 0]]]
        if self._movable is not None:
            own, z = update.at(inputs), values
            standard = own.effects(z)
            self.log_density = self.log_density + total(own.log_volume)
            alone = (
                len(ids) == 1
                and group.terms[0].name == "Intercept"
                and not self._factors.live[ids[0, others]].any()
            )
            trades = alone and predictor.has_intercept and self._movable[predictor.coefficients[0]]
            if trades:
                # The data fix only the sum of the intercept and the effects' mean. That sum becomes the
                # coordinate, and the mean keeps its prior spread, which removes their funnel.
                standard = [standard[0] + (total(z[0]) - total(standard[0])) / inputs.size]
                self.log_density = self.log_density + np.log(total(own.lower[0][0]))
            self.log_density = self.log_density + total(log_standard_normal(standard))
            values = [dot(row, standard) for row in factor]
            self.values |= dict(zip(unknowns.strand[ids[:, 0]], values, strict=True))
            if trades:
                mean = total(values[0]) / inputs.size
                moved = add_at(join([mean]), predictor.coefficients[:1], self._movable.size)
                self.parameters, values = self.parameters - moved, [values[0] - mean]
        return [
            assemble(ids.shape[1], [(inputs, value, np.arange(inputs.size)), (others, mean, others)])
            for value, mean in zip(values, means, strict=True)
        ]
