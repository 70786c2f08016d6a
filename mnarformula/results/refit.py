"""The coefficients of the model of interest, fitted again to data that a pattern mixture has completed.

A large shift is no such move in the average log odds, so link-scale quantities need the regression itself.
We solve its estimating equations with each response at its expectation, and the variances as under MAR.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from mnarformula.engine.likelihood.unknowns import State
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Values
from mnarformula.results.conditional_means import group_variance, is_additive, over_effects
from mnarformula.results.evaluate import Rows, has_gaps, inputs, own_rows
from mnarformula.results.latent_draws import (
    joined,
    parameters_only,
    random_stream,
    sliced,
    spaced_draws,
    states,
)
from mnarformula.results.pattern_mixture import Departure, looks_back
from mnarformula.results.residuals import group_by_pattern
from mnarformula.spec.types import Spec

_PILOT_DRAWS = 8  # imputations over which the information matrix is averaged
_MOST_STEPS = 60
_LARGEST_STEP = 2.0  # in a curved link's predictor, beyond which a Newton step may overshoot
_TOLERANCE = 1e-4  # in standard errors
_STEP = 1e-5  # for numerical derivatives in a predictor


@dataclass(frozen=True, eq=False)
class Refit:
    """Fisher scoring at the posterior mean, and then one further step in each draw."""

    spec: Spec
    posterior: Posterior
    departure: Departure

    @cached_property
    def rows(self) -> np.ndarray:
        """The rows of the regression."""
        return own_rows(self.spec, self.spec.interest)

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = self.spec.weights(self.rows)
        return weights / weights.mean()

    @cached_property
    def _linear(self) -> bool:
        return is_additive(self.spec.interest) or self.spec.interest.family.logged

    @cached_property
    def _imputed_design(self) -> bool:
        return bool(has_gaps(self.spec, inputs(self.spec.interest.all_predictors), self.rows).any())

    @cached_property
    def needs_unknowns(self) -> bool:
        """Whether it reads imputed values or group effects."""
        personal = bool(self.spec.interest.groups) and not self._linear
        return self._imputed_design or personal or self.departure.needs_unknowns

    @cached_property
    def _places(self) -> np.ndarray:
        """The parameters that are fitted again: each predictor's coefficients, then any thresholds."""
        submodel = self.spec.interest
        thresholds = submodel.auxiliary.get("threshold", np.zeros(0, dtype=int))
        return np.concatenate([*(each.coefficients for each in submodel.predictors), thresholds])

    @cached_property
    def _centre(self) -> np.ndarray:
        return self.posterior.flat.mean(axis=0)

    def states(self, state: State, weights: Sequence[np.ndarray], rng: np.random.Generator) -> list[State]:
        """Give a state with the new coefficients for each set of `weights`, which are draws by rows."""
        change, inverse = self._solution
        completed, target = self._completed(state, rng)
        start = self._changed(completed, change)
        residuals = target - self._means(Rows(self.spec, start, self.rows))
        design, slopes, variance = self._linearised(completed, change)
        scaled = (residuals * each / each.mean(axis=1, keepdims=True) for each in weights)
        return [
            self._changed(start, self._score(design, slopes, variance, each) @ inverse) for each in scaled
        ]

    def _changed(self, state: State, change: np.ndarray) -> State:
        parameters = state.parameters.copy()
        parameters[:, self._places] += change
        return replace(state, parameters=parameters)

    @cached_property
    def _pilot(self) -> State:
        if not self.needs_unknowns:
            return parameters_only(self._centre[None])
        draws = spaced_draws(self.posterior, _PILOT_DRAWS)
        drawn = joined(states(self.spec, self.posterior, draws, "refit"))
        return replace(drawn, parameters=np.tile(self._centre, (len(draws), 1)))

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray]:
        """The change in the parameters at the posterior mean, and the inverse of the information there."""
        completed, target = self._completed(self._pilot, random_stream(self.posterior.seed, "refit moves"))
        free = np.array([not self.spec.parameters[place].fixed for place in self._places])
        change = np.zeros(len(self._places))
        for _ in range(_MOST_STEPS):
            residuals = target - self._means(Rows(self.spec, self._changed(completed, change), self.rows))
            design, slopes, variance = self._linearised(completed, change)
            information = self._information(design, slopes, variance) * np.outer(free, free)
            scale = np.sqrt(np.where(np.diag(information) > 0, np.diag(information), 1.0))
            inverse = np.linalg.pinv(information / np.outer(scale, scale), hermitian=True) / np.outer(
                scale, scale
            )
            score = self._score(design, slopes, variance, residuals * self._weights).mean(axis=0)
            step = inverse @ score
            if self._linear or step @ score < _TOLERANCE**2:
                return change + step, inverse
            moves: dict[int, Values] = {}
            for (predictor, column), size in zip(design, step, strict=True):
                moves[predictor] = moves.get(predictor, 0.0) + size * column
            largest = max(np.abs(move).max() for move in moves.values())
            change += (
                step
                if self.spec.interest.family.link.name == "identity"
                else step / max(1.0, largest / _LARGEST_STEP)
            )
        raise MnarError(
            "The model of interest has no finite coefficients on the data that this pattern mixture completes. "
            'Use a smaller shift, or a Contrast with scale="difference".'
        )

    def _completed(self, state: State, rng: np.random.Generator) -> tuple[State, np.ndarray]:
        """Give the state whose covariates the regression reads, and the responses that it expects."""
        departure, submodel = self.departure, self.spec.interest
        moved = Rows(self.spec, state, departure.rows[departure.changed])
        moves = departure.moves(state, rng, {})
        target = self._means(Rows(self.spec, state, self.rows))
        if self._linear:
            change = moves[0]
        else:
            eta, aux = moved.eta(submodel), moved.aux(submodel)
            after = [own + move for own, move in zip(eta, moves, strict=True)]
            change = self._moments(after, aux) - self._moments(eta, aux)
        target[:, :, np.searchsorted(self.rows, moved.rows)] += change
        return departure.apply(state, rng) if looks_back(self.spec) else state, target

    def _moments(self, eta: Sequence[np.ndarray], aux: dict[str, Values]) -> np.ndarray:
        """Give each level's probability, or else the one mean, as levels by draws by rows."""
        family = self.spec.interest.family
        return (
            np.moveaxis(family.probabilities(eta, aux), -1, 0)
            if family.needs_factor
            else family.mean(eta, aux)[None]
        )

    def _means(self, view: Rows, nudged: int | None = None) -> np.ndarray:
        """Average `_moments` over group effects, with one predictor or threshold `nudged` if need be."""
        submodel = self.spec.interest
        eta, aux = [view.common(each) for each in submodel.predictors], view.aux(submodel, effects=False)
        if self._linear:
            return eta[0][None]
        if nudged is not None:
            holder, place = (eta, nudged) if nudged < len(eta) else (aux["threshold"], nudged - len(eta))
            holder[place] = holder[place] + _STEP
        # The groups' SDs are those at the posterior mean, since a far draw of them would swamp the step.
        typical = self._at_centre(view.state, 0.0)
        variances = [group_variance(typical, each) for each in submodel.predictors]
        if submodel.family.link.name == "log":
            return self._moments([eta[0] + 0.5 * variances[0]], aux)
        return over_effects(lambda moved: self._moments(moved, aux), eta, variances)

    def _at_centre(self, state: State, change: Values) -> Rows:
        """View a state's covariates under the mean parameters; in one draw if all have the same."""
        state = state if self._imputed_design else sliced(state, slice(1))
        state = replace(state, parameters=np.tile(self._centre, (len(state.parameters), 1)))
        return Rows(self.spec, self._changed(state, change), self.rows)

    def _linearised(
        self, state: State, change: np.ndarray
    ) -> tuple[list[tuple[int, Values]], np.ndarray, Values]:
        """Give what the estimating equations weigh the residuals by.

        Returns
        -------
        design : list
            For each of `_places`, the number of its predictor or threshold, and its column.
        slopes : ndarray
            The means' derivatives, as predictors and thresholds by levels by draws by rows.
        variance
            The variance function, as levels by draws by rows.
        """
        submodel, view = self.spec.interest, self._at_centre(state, change)
        family, count = submodel.family, len(submodel.predictors)
        design = [
            (number, np.atleast_2d(np.broadcast_arrays(column, self.rows)[0]))
            for number, predictor in enumerate(submodel.predictors)
            for column in view.columns(predictor.terms)
        ]
        if self._linear:
            return design, np.ones((1, 1, *view.shape)), 1.0
        thresholds = range(count, count + len(self._places) - len(design))
        design += [(number, np.ones((1, len(self.rows)))) for number in thresholds]
        means, aux = self._means(view), view.aux(submodel, effects=False)
        slopes = np.stack(
            [(self._means(view, number) - means) / _STEP for number in (*range(count), *thresholds)]
        )
        if family.needs_factor:
            variance = means  # with this, the levels' equations add up to the multinomial's
        elif family.of_events or family.support == "unit":
            variance = means * (1 - means / np.maximum(aux.get("trials", 1.0), 1.0))
        elif family.support == "positive":
            variance = np.square(means)
        else:
            variance = np.square(family.location_and_scale([family.link.forward(means[0])], aux)[1])
        return design, slopes, np.maximum(variance, 1e-12)

    def _score(
        self, design: list[tuple[int, Values]], slopes: np.ndarray, variance: Values, residuals: np.ndarray
    ) -> np.ndarray:
        """Evaluate the estimating equations, as draws by `_places`."""
        by_row = [self._precision((slope / variance * residuals).sum(axis=0)) for slope in slopes]
        return np.column_stack([np.vecdot(by_row[number], column) for number, column in design])

    def _information(
        self, design: list[tuple[int, Values]], slopes: np.ndarray, variance: Values
    ) -> np.ndarray:
        columns = [
            self._score(design, slopes, variance, slopes[number] * column * self._weights)
            for number, column in design
        ]
        return np.stack([column.mean(axis=0) for column in columns])

    @cached_property
    def _precision(self) -> Callable[[np.ndarray], np.ndarray]:
        """Multiply draws by rows by the inverse of a linear model's covariance; other rows are independent."""
        if not self._linear:
            return np.asarray
        submodel, size = self.spec.interest, len(self.rows)
        view = Rows(self.spec, sliced(self._pilot, slice(1)), self.rows)
        inverse = sparse.eye_array(size, format="csr")
        if submodel.residuals is not None:
            inverse = sparse.csr_array((size, size))
            for pattern in group_by_pattern(view, np.ones(size, dtype=bool)):
                whiten = pattern.factors(submodel, view.state.parameters)[0][0]
                cells = np.broadcast_arrays(
                    whiten @ whiten.T, pattern.known[:, :, None], pattern.known[:, None]
                )
                inverse += sparse.csr_array(
                    (cells[0].ravel(), (cells[1].ravel(), cells[2].ravel())), (size, size)
                )
        scaling = sparse.diags_array(
            np.broadcast_to(1 / view.aux(submodel, effects=False)["sigma"], view.shape)[0]
        )
        inverse = scaling @ inverse @ scaling
        blocks = [
            sparse.csr_array((column[0], (np.arange(size), group.index[self.rows])))
            for group in submodel.predictors[0].groups
            for column in view.loadings(group)
        ]
        if not blocks:
            return lambda values: (inverse @ values.T).T
        # Woodbury's identity, for the group effects.
        loadings = sparse.hstack(blocks, format="csr")
        weighted = inverse @ loadings
        solve = splu((sparse.eye_array(loadings.shape[1]) + loadings.T @ weighted).tocsc()).solve
        return lambda values: (inverse @ values.T - weighted @ solve(weighted.T @ values.T)).T
