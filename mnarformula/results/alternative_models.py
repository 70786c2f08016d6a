"""The alternatives to a model with a free delta: the same model with no delta and another error distribution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from mnarformula.engine.likelihood.factors import Factors
from mnarformula.families.base import Family
from mnarformula.families.lookup import get_family
from mnarformula.families.sinh_arcsinh import SinhArcsinh, from_normal, to_normal
from mnarformula.formula.transforms import Affine, Monotone
from mnarformula.spec.types import Distribution, Parameter, Spec, SubModel

# Values at which a family's own shape parameters do nothing, so that the alternative's take their place.
_NEUTRAL = {"t": {"nu": 100.0}, "skewnormal": {"alpha": 0.0}}
# A transform that gains less log likelihood than this in a plain regression is not worth a joint model.
_LEAST_GAIN = 2.0


@dataclass(frozen=True, eq=False)
class AlternativeModel:
    """A model to set against the fitted one.

    Attributes
    ----------
    shape : tuple of float, or None
        The skew and tails of a sinh-arcsinh transform of the variable, which was estimated beforehand.
    """

    spec: Spec
    shape: tuple[float, float] | None = None

    @property
    def size(self) -> int:
        """How many numbers it takes from the data."""
        return sum(not each.fixed for each in self.spec.parameters) + len(self.shape or ())


def models_of(spec: Spec, variable: str) -> list[SubModel]:
    """Find a variable's sub-models, the one with most rows first. In a panel its first wave may have its own."""
    return sorted(
        (each for each in spec.submodels if each.response == variable), key=lambda each: -each.rows.size
    )


def alternative_models(spec: Spec, variable: str) -> Iterator[AlternativeModel]:
    """Give `variable` each other error distribution that is worth trying; none if it is a factor."""
    main = models_of(spec, variable)[0]
    family = main.family
    if family.name == "poisson":
        yield AlternativeModel(
            _with_family(spec, variable, lambda old: get_family("negativebinomial", old.link.name))
        )
    if not family.continuous:
        return
    if main.residuals is None:
        yield AlternativeModel(_with_family(spec, variable, lambda old: SinhArcsinh(old.link, old)))
    elif family.name == "gaussian":
        # Only normal and t errors can be correlated.
        yield AlternativeModel(_with_family(spec, variable, lambda old: get_family("t")))
    # Skew in the group effects, or in correlated residuals, is beyond the errors' own shape.
    if (main.groups or main.residuals) and family.elliptical:
        yield from _transformed(spec, main)


def _with_family(spec: Spec, variable: str, change: Callable[[Family], Family]) -> Spec:
    """Change the family of a variable's sub-models. The old parameters keep their places and priors."""
    parameters, submodels, neutral = list(spec.parameters), [], {}
    kind = models_of(spec, variable)[0].family.continuous
    for submodel in spec.submodels:
        if submodel.response == variable and submodel.family.continuous == kind:
            family, auxiliary = change(submodel.family), dict(submodel.auxiliary)
            for name, value in _NEUTRAL.get(submodel.family.name, {}).items():
                neutral[spec.parameters[auxiliary[name][0]].label] = value
            for name, default in family.auxiliary_defaults(
                submodel.to_line(spec.responses(submodel))
            ).items():
                if name not in submodel.family.auxiliary:
                    label, prior = (
                        f"{submodel.name}~{name}",
                        Distribution(default.distribution, default.arguments),
                    )
                    auxiliary[name] = np.array([len(parameters)])
                    parameters.append(Parameter(label, label, prior, default.domain, default.start))
            submodel = replace(submodel, family=family, auxiliary=auxiliary)
        submodels.append(submodel)
    return replace(spec, submodels=tuple(submodels), parameters=tuple(parameters)).fixing(neutral)


def _transformed(spec: Spec, submodel: SubModel) -> Iterator[AlternativeModel]:
    """Transform a variable towards normal, keeping its mean and SD so that the priors still suit it."""
    if not submodel.family.line.is_identity:
        return
    values = submodel.to_line(spec.responses(submodel))
    seen = ~np.isnan(values)
    values, predictor = values[seen], submodel.predictors[0]
    design = Factors(spec, everything=True).typical_design(submodel, predictor)[seen]
    basis = np.linalg.qr(np.column_stack([np.ones(len(values)), design]))[0]
    standard = Affine(float(np.median(values)), 1 / float(values.std()))

    def misfit(point: np.ndarray) -> float:
        """Give minus the profile log likelihood of a regression on the common terms, as Box and Cox do."""
        normal, log_slope = to_normal(standard(values), point[0], np.exp(point[1]))
        residuals = normal - basis @ (basis.T @ normal)
        return 0.5 * len(values) * np.log(residuals.var()) - log_slope.sum()

    best = optimize.minimize(misfit, np.zeros(2), bounds=[(-3, 3), (-1, 1)])
    # With t errors the model has heavy tails already, so only skew counts as a gain.
    tails = best.x[1] if submodel.family.name == "t" else 0.0
    if not misfit(np.array([0.0, tails])) - best.fun > _LEAST_GAIN:
        return
    shape = float(best.x[0]), float(np.exp(best.x[1]))
    bend = Monotone(
        "sinh-arcsinh",
        lambda x: to_normal(x, *shape)[0],
        lambda normal: from_normal(normal, *shape),
        lambda x: to_normal(x, *shape)[1],
    )
    bent = bend(standard(values))
    slope = float(values.std() / bent.std())
    steps = (
        *submodel.transform.steps,
        standard,
        bend,
        Affine(float(bent.mean() - values.mean() / slope), slope),
    )
    changed = replace(submodel, transform=replace(submodel.transform, steps=steps))
    yield AlternativeModel(
        replace(spec, submodels=tuple(changed if each is submodel else each for each in spec.submodels)),
        shape,
    )
