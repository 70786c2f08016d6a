"""The parameters' prior, and their unconstrained coordinates of about unit scale."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pymc as pm
from scipy import special

from mnarformula.engine.autodiff.arrays import add_at, assemble, join, matvec, take, total
from mnarformula.engine.likelihood.covariance_priors import covariance_blocks
from mnarformula.engine.likelihood.prior_densities import log_density, support
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Values
from mnarformula.spec.distributions import DOMAIN_BOUNDS
from mnarformula.spec.types import Distribution, Parameter, Spec


def bounds(parameter: Parameter) -> tuple[float, float]:
    """Give the range that both a parameter's meaning and its prior allow."""
    low, high = DOMAIN_BOUNDS[parameter.domain]
    if isinstance(parameter.prior, Distribution):
        least, most = support(parameter.prior)
        return max(low, least), min(high, most)
    return low, high


def correlated_priors(spec: Spec) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Give each set of free coefficients with a joint default prior, its mean and its covariance.

    Intercepts are centred. Fixing one of a set leaves the prior of the others as it was.
    """
    for submodel in spec.submodels:
        for joint in submodel.prior_correlations:
            priors = [spec.parameters[place].prior for place in joint.parameters]
            free = np.array([isinstance(prior, Distribution) for prior in priors])
            margins = [dict(prior.arguments) for prior in priors if isinstance(prior, Distribution)]
            if margins:
                mean, sd = (np.array([margin[name] for margin in margins]) for name in ("mu", "sigma"))
                yield joint.parameters[free], mean, joint.matrix[np.ix_(free, free)] * np.outer(sd, sd)


def normal_root(covariance: np.ndarray) -> np.ndarray:
    """Give a lower triangular square root, although rounding may have left `covariance` singular."""
    return np.linalg.cholesky(covariance + np.diag(np.diag(covariance)) * 1e-15 * len(covariance))


def centrings(spec: Spec) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Give each predictor's intercept or thresholds, and the coefficients and weights that centre them."""
    for submodel in spec.submodels:
        for predictor in submodel.all_predictors:
            if predictor.has_intercept:
                yield predictor.coefficients[:1], predictor.coefficients[1:], predictor.centres[1:]
            elif "threshold" in submodel.auxiliary:
                yield submodel.auxiliary["threshold"], predictor.coefficients, -predictor.centres


def ordered_sets(spec: Spec) -> list[np.ndarray]:
    """Give each set of free thresholds, which must increase."""
    sets = [
        submodel.auxiliary["threshold"] for submodel in spec.submodels if "threshold" in submodel.auxiliary
    ]
    return [places for places in sets if not any(spec.parameters[place].fixed for place in places)]


class Coordinates:
    """A map from the whole of real space to the free parameters, with 0 at their first guesses."""

    def __init__(self, spec: Spec):
        self.spec, parameters = spec, spec.parameters
        fixed = np.array([parameter.fixed for parameter in parameters])
        self.free, self._fixed = np.flatnonzero(~fixed), np.flatnonzero(fixed)
        self._place = np.cumsum(~fixed) - 1
        self._start = np.array([p.prior if p.fixed else p.start for p in parameters], float)
        self._unit = np.array([parameter.unit for parameter in parameters])
        self._low, self._high = np.array([bounds(parameter) for parameter in parameters]).T
        self._blocks, self._ordered = covariance_blocks(spec), ordered_sets(spec)
        below, above = np.isfinite(self._low), np.isfinite(self._high)
        self.unbounded = ~fixed & ~below & ~above

        plain = ~fixed
        for places in [block.places for block in self._blocks] + self._ordered:
            plain[places] = False
        self._real, self._interval = (
            np.flatnonzero(plain & ~below & ~above),
            np.flatnonzero(plain & below & above),
        )
        self._half = np.flatnonzero(plain & (below != above))
        self._edge = np.where(below, self._low, self._high)[self._half]
        inwards = np.where(below, 1.0, -1.0)[self._half]
        gap = (self._start[self._half] - self._edge) * inwards
        self._gap = inwards * np.where(gap > 0, gap, np.maximum(np.abs(gap), self._unit[self._half]) / 2)
        self._width = (self._high - self._low)[self._interval]
        self._logit = special.logit(
            np.clip((self._start - self._low)[self._interval] / self._width, 0.02, 0.98)
        )

        self._centring = np.zeros((0, len(parameters)))
        self._centred = np.zeros(0, int)
        for places, coefficients, weights in centrings(spec):
            rows = np.zeros((places.size, len(parameters)))
            rows[:, coefficients] = weights
            self._centring, self._centred = (
                np.vstack([self._centring, rows]),
                np.append(self._centred, places),
            )
        self._prior_is_centred = np.array([parameters[place].centred for place in self._centred], bool)
        self._drawn_centred = ~fixed[self._centred] & (self.unbounded[self._centred] | self._prior_is_centred)
        self._correlated = [
            (places, mean, np.linalg.inv(normal_root(covariance)))
            for places, mean, covariance in correlated_priors(spec)
        ]

    def _shift(self, values: Values, which: np.ndarray) -> Values:
        if not self._centring[which].any():
            return 0.0
        return add_at(matvec(self._centring[which], values), self._centred[which], self._start.size)

    def parameters(self, x: Values) -> tuple[Values, Values]:
        """Give all the parameters, and the log Jacobian with the densities of the covariance blocks."""

        def at(places: np.ndarray) -> Values:
            return take(x, self._place[places]) if places.size else np.zeros(0)

        inside = at(self._interval) + self._logit
        parts = [
            (self._fixed, self._start[self._fixed]),
            (self._real, self._start[self._real] + self._unit[self._real] * at(self._real)),
            (self._half, self._edge + self._gap * np.exp(at(self._half))),
            (self._interval, self._low[self._interval] + self._width * special.expit(inside)),
        ]
        log_jacobian = total(at(self._half)) + total(special.log_expit(inside) + special.log_expit(-inside))
        for places in self._ordered:
            steps = join([at(places[:1]), self._steps(places) * np.exp(at(places[1:]))])
            parts.append((places, self._start[places[0]] + matvec(np.tri(places.size), steps)))
            log_jacobian = log_jacobian + total(at(places[1:]))
        for block in self._blocks:
            entries, density = block.constrain(at(block.places))
            parts.append((block.places, entries))
            log_jacobian = log_jacobian + density
        values = assemble(
            self._start.size, [(places, part, np.arange(places.size)) for places, part in parts]
        )
        return values - self._shift(values, self._drawn_centred), log_jacobian

    def _steps(self, places: np.ndarray) -> np.ndarray:
        return np.maximum(np.diff(self._start[places]), 1e-3)

    def of(self, parameters: np.ndarray) -> np.ndarray:
        """Undo `parameters`; the fixed ones need not have this spec's values."""
        values = parameters + self._shift(parameters, self._drawn_centred)
        x = (values - self._start) / self._unit
        x[self._half] = np.log((values[self._half] - self._edge) / self._gap)
        x[self._interval] = special.logit((values - self._low)[self._interval] / self._width) - self._logit
        for places in self._ordered:
            x[places[0]] = values[places[0]] - self._start[places[0]]
            x[places[1:]] = np.log(np.diff(values[places]) / self._steps(places))
        for block in self._blocks:
            x[block.places] = block.unconstrain(values)
        return x[self.free]

    def log_prior(self, parameters: Values) -> Values:
        """Give the log prior density of everything but the covariance blocks, up to a constant."""
        return sum((total(logp) for _, logp in self.log_prior_terms(parameters)), 0.0)

    def log_prior_terms(self, parameters: Values) -> Iterator[tuple[np.ndarray, Values]]:
        """Yield the places of some parameters, and each one's term of `log_prior`."""
        centred = parameters + self._shift(parameters, self._prior_is_centred)
        alike = defaultdict(list)
        correlated = {place for places, _, _ in self._correlated for place in places}
        for place, parameter in enumerate(self.spec.parameters):
            if isinstance(parameter.prior, Distribution) and place not in correlated:
                keys = tuple(key for key, _ in parameter.prior.arguments)
                alike[parameter.prior.name, keys].append(
                    (place, *(value for _, value in parameter.prior.arguments))
                )
        for (name, keys), members in alike.items():
            places, *arguments = np.array(members, float).T
            places = places.astype(int)
            yield places, log_density(name, dict(zip(keys, arguments, strict=True)), take(centred, places))
        for places, mean, whitening in self._correlated:
            yield places, -0.5 * np.square(matvec(whitening, take(centred, places) - mean))
        for prior in self.spec.joint_priors:
            # Fixed members go first, so that the terms of the free ones are conditional on them.
            order = np.argsort(np.isin(prior.parameters, self.free), kind="stable")
            places, mean = prior.parameters[order], prior.mean[order]
            whitening = np.linalg.inv(np.linalg.cholesky(prior.covariance[np.ix_(order, order)]))
            yield places, -0.5 * np.square(matvec(whitening, take(parameters, places) - mean))


def free_part(
    spec: Spec, places: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Condition a joint normal prior on its fixed members: give the free ones, their mean and covariance."""
    fixed = np.array([spec.parameters[place].fixed for place in places])
    values = np.array([spec.parameters[place].prior for place in places[fixed]], float)
    slopes = np.linalg.solve(covariance[fixed][:, fixed], covariance[fixed][:, ~fixed]).T
    spread = covariance[~fixed][:, ~fixed] - slopes @ covariance[fixed][:, ~fixed]
    return places[~fixed], mean[~fixed] + slopes @ (values - mean[fixed]), spread


def draw_prior(spec: Spec, n: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `n` rows of `Spec.parameters` from their prior."""
    values, correlated = np.empty((n, len(spec.parameters))), list(correlated_priors(spec))
    together = {place for places, _, _ in correlated for place in places}
    for place, parameter in enumerate(spec.parameters):
        if isinstance(parameter.prior, float):
            values[:, place] = parameter.prior
        elif parameter.prior is not None and place not in together:
            values[:, place] = _draw_within([parameter], n, rng)[:, 0]
    for places in ordered_sets(spec):
        values[:, places] = _draw_within([spec.parameters[place] for place in places], n, rng)
    for block in covariance_blocks(spec):
        values[:, block.places] = block.draw(n, rng)
    for places, mean, covariance in correlated:
        values[:, places] = mean + rng.standard_normal((n, places.size)) @ normal_root(covariance).T
    for prior in spec.joint_priors:
        places, mean, covariance = free_part(spec, prior.parameters, prior.mean, prior.covariance)
        if places.size:
            values[:, places] = rng.multivariate_normal(mean, covariance, n)
    for places, coefficients, weights in centrings(spec):
        centred = [
            place for place in places if spec.parameters[place].centred and not spec.parameters[place].fixed
        ]
        values[:, centred] -= (values[:, coefficients] @ weights)[:, None]
    return values


def _draw_within(parameters: Sequence[Parameter], n: int, rng: np.random.Generator) -> np.ndarray:
    """Draw parameters that lie within their bounds and in increasing order, by rejection."""
    low, high = np.transpose([bounds(parameter) for parameter in parameters])
    kept = np.zeros((0, len(parameters)))
    for size in (n, 10 * n + 1000, 2_000_000):
        draws = np.transpose([_draw(parameter, size, rng) for parameter in parameters])
        if len({parameter.prior for parameter in parameters}) == 1:
            draws.sort(axis=1)  # Under one prior every order is as likely, so none need be rejected.
        valid = ((draws >= low) & (draws <= high)).all(axis=1) & (np.diff(draws, axis=1) > 0).all(axis=1)
        kept = np.vstack([kept, draws[valid]])
        if len(kept) >= n:
            return kept[:n]
    raise MnarError(f"The prior of {parameters[0].term!r} puts almost no weight on values that it can take.")


def _draw(parameter: Parameter, size: int, rng: np.random.Generator) -> np.ndarray:
    prior = parameter.prior
    if not isinstance(prior, Distribution) or "Flat" in prior.name:
        raise MnarError(
            f"The prior of {parameter.label!r} is flat, so it cannot be drawn from. Give it a proper one."
        )
    variable = getattr(pm, prior.name).dist(**dict(prior.arguments), size=size)
    return pm.draw(variable, random_seed=rng, mode="FAST_COMPILE")
