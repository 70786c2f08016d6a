"""The parameters as PyMC variables, one a label."""

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mnarformula.backends.export import Export, Start
from mnarformula.engine.likelihood.coordinates import (
    Coordinates,
    bounds,
    centrings,
    correlated_priors,
    draw_prior,
    free_part,
    normal_root,
    ordered_sets,
)
from mnarformula.engine.likelihood.covariance_priors import CovarianceBlock, covariance_blocks
from mnarformula.engine.likelihood.prior_densities import UNTRANSFORMED, support
from mnarformula.spec.types import Distribution, Spec

# PyMC draws a prior one value at a time, which is too slow for rejection sampling. So it picks among this many.
_THRESHOLD_DRAWS = 4000


def add_parameters(export: Export, spec: Spec, generative: bool) -> None:
    """Fill in `Export.parameters`. If `generative`, forward draws too keep to each parameter's range and order."""
    export.parameters = _Priors(export, spec, generative).values


def _distribution(prior: Any) -> Any:
    return getattr(pm, prior.name).dist(**dict(prior.arguments))


class _Priors:
    def __init__(self, export: Export, spec: Spec, generative: bool):
        self.export, self.spec, self.generative = export, spec, generative
        self.centring = {
            place: (coefficients, weights)
            for places, coefficients, weights in centrings(spec)
            for place in places
            if spec.parameters[place].centred and not spec.parameters[place].fixed and weights.any()
        }
        self.values: list[Any] = [None] * len(spec.parameters)
        # Each intercept is made for centred predictors first, and shifted once its slopes exist.
        derived: dict[int, Any] = {}
        for places, mean, covariance in correlated_priors(spec):
            derived |= self._correlated(places, mean, normal_root(covariance))
        unordered = ordered_sets(spec)
        for places in (each for each in ordered_sets(spec) if generative and self._alike(each, derived)):
            derived |= self._ordered(places)
            unordered = [each for each in unordered if each[0] != places[0]]
        for number, prior in enumerate(spec.joint_priors):
            derived |= self._elicited(
                number, *free_part(spec, prior.parameters, prior.mean, prior.covariance)
            )
        for block in covariance_blocks(spec):
            derived |= self._covariance(block)
        for place, parameter in enumerate(spec.parameters):
            if parameter.fixed:
                self.values[place] = pt.constant(parameter.prior, dtype="float64")
            elif place not in self.centring:
                self.values[place] = (
                    self._labelled(place, derived[place]) if place in derived else self._scalar(place, "")
                )
        for place, (coefficients, weights) in self.centring.items():
            centred = derived[place] if place in derived else self._scalar(place, "_centred")
            shift = pt.stack([self.values[each] for each in coefficients]) @ weights
            self.values[place] = self._labelled(place, centred - shift)
        for places in unordered:
            increasing = pt.all(pt.diff(pt.stack([self.values[place] for place in places])) > 0)
            name = export.name(f"{spec.parameters[places[0]].term}_order")
            pm.Potential(name, pt.switch(increasing, 0.0, -np.inf))
            for name in list(export.starts):
                self._start_at_guess(name)

    def _centred(self, parameters: np.ndarray) -> np.ndarray:
        centred = parameters.copy()
        for place, (coefficients, weights) in self.centring.items():
            centred[..., place] += parameters[..., coefficients] @ weights
        return centred

    def _guess(self) -> np.ndarray:
        coordinates = Coordinates(self.spec)
        return coordinates.parameters(np.zeros(coordinates.free.size))[0]

    def _start_at_guess(self, name: str) -> None:
        """Only where PyMC's own start could be impossible: `pm.do` refuses a model that has initial values."""
        model = self.export.model
        model.set_initval(model[name], self.export.starts[name](self._guess(), np.zeros(0)))

    def _labelled(self, place: int, value: Any) -> Any:
        return pm.Deterministic(self.export.name(self.spec.parameters[place].label, vector=False), value)

    def _entries(self, variable: Any, start: Start, places: np.ndarray, vector: Any) -> dict[int, Any]:
        self.export.starts[variable.name] = start
        return {place: vector[i] for i, place in enumerate(places)}

    def _scalar(self, place: int, suffix: str) -> Any:
        parameter = self.spec.parameters[place]
        prior, name = parameter.prior, self.export.name(parameter.label + suffix, vector=False)
        assert isinstance(prior, Distribution)
        self.export.starts[name] = lambda parameters, _: self._centred(parameters)[place]
        low, high = (None if np.isinf(bound) else bound for bound in bounds(parameter))
        cut, options = bounds(parameter) != support(prior), dict[str, Any](prior.arguments)
        if cut and self.generative and "Flat" not in prior.name:
            with suppress(NotImplementedError):  # PyMC lacks some distribution functions.
                pm.logcdf(_distribution(prior), 0.0)
                return pm.Truncated(name, _distribution(prior), lower=low, upper=high)
        if cut or prior.name in UNTRANSFORMED:
            options["default_transform"] = pm.distributions.transforms.Interval(low, high)
        variable = getattr(pm, prior.name)(name, **options)
        if cut:
            self._start_at_guess(name)
        return variable

    def _correlated(self, places: np.ndarray, mean: np.ndarray, root: np.ndarray) -> dict[int, Any]:
        name = self.export.name(f"{self.spec.parameters[places[0]].label}_standardised")
        standard = pm.Normal(name, shape=places.size)
        return self._entries(
            standard,
            lambda parameters, _: np.linalg.solve(root, self._centred(parameters)[places] - mean),
            places,
            mean + pt.dot(root, standard),
        )

    def _elicited(
        self, number: int, places: np.ndarray, mean: np.ndarray, covariance: np.ndarray
    ) -> dict[int, Any]:
        if not places.size:
            return {}
        joint = pm.MvNormal(self.export.name(f"elicited_{number}"), mean, covariance)
        return self._entries(joint, lambda parameters, _: parameters[places], places, joint)

    def _covariance(self, block: CovarianceBlock) -> dict[int, Any]:
        def start(number: int) -> Start:
            return lambda parameters, _: block.variates_at(parameters)[number]

        label, variables = self.spec.parameters[block.places[0]].label, []
        for number, variate in enumerate(block.variates):
            name = self.export.name(f"{label}_{variate.name}")
            variables.append(getattr(pm, variate.distribution)(name, *variate.arguments))
            self.export.starts[name] = start(number)
        return dict(zip(block.places, block.entries(variables), strict=True))

    def _alike(self, places: np.ndarray, derived: dict[int, Any]) -> bool:
        """Say whether thresholds each have a prior of their own, all with the same centring."""
        own = all(self.spec.parameters[place].prior is not None and place not in derived for place in places)
        return own and len({place in self.centring for place in places}) == 1

    def _ordered(self, places: np.ndarray) -> dict[int, Any]:
        """Make thresholds: the product of their priors, where they increase."""
        spec, priors = self.spec, [self.spec.parameters[place].prior for place in places]
        pool = cache(
            lambda: self._centred(draw_prior(spec, _THRESHOLD_DRAWS, np.random.default_rng(0)))[:, places]
        )

        def logp(value: Any, guess: Any) -> Any:
            total = sum(pm.logp(_distribution(prior), value[..., i]) for i, prior in enumerate(priors))
            return pt.switch(pt.all(value[..., 1:] > value[..., :-1], axis=-1), total, -np.inf)

        def random(guess: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
            return rng.choice(pool(), size)

        thresholds = pm.CustomDist(
            self.export.name(f"{spec.parameters[places[0]].term}_ordered"),
            self._centred(self._guess())[places],
            logp=logp,
            random=random,
            support_point=lambda variable, size, guess: guess,
            signature="(k)->(k)",
            class_name="Ordered",
            default_transform=pm.distributions.transforms.ordered,
        )
        return self._entries(
            thresholds, lambda parameters, _: self._centred(parameters)[places], places, thresholds
        )
