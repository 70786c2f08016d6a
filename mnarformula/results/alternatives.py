"""Whether another error distribution explains the observed data without a delta that excludes 0.

To a normal model, skewed values look like normal ones that have lost a tail, and it finds a delta to match.
The comparison says how far an estimate rests on its error distribution. It cannot say why values are missing:
every selection model has a MAR counterpart that fits as well (Molenberghs and others, 2008).
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from mnarformula.engine.conditional.pointwise import total_log_likelihood
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.sampling.posterior_mode import posterior_mode
from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.families.sinh_arcsinh import from_normal
from mnarformula.results.alternative_models import AlternativeModel, alternative_models, models_of
from mnarformula.results.delta_priors import prior_intervals
from mnarformula.results.evaluate import Rows, coefficient_terms, own_rows
from mnarformula.results.latent_draws import people_with_gaps, spaced_draws, states
from mnarformula.results.precision import estimate_style
from mnarformula.spec.types import Spec

# Differences in AIC. A true model is behind a given alternative by 4 in about 2% of data sets at worst; one
# that is behind by 10 is usually said to have no support.
CLEARLY_BETTER, CLEARLY_WORSE = -4.0, 10.0
# Enough draws to average over, for group effects and for the gaps of one variable.
_DRAWS = 100
# A coefficient that moves by fewer posterior SDs than this is not mentioned.
_NOTABLE_SHIFT = 0.5
# Errors are called skewed if one side of their central 95% is this many times the other: a skewness of about
# 0.5, which is more than a delta of 2 an SD leaves in normal values.
_SKEWED = 1.4
# They are heavy- or light-tailed if that range, in quartile ranges, differs from the normal's by this factor.
_TAILED = 1.12
# A comparison that cannot be made is reported as such, and must not cost the user the fit.
_FAILURES = (MnarError, ArithmeticError, np.linalg.LinAlgError)


@dataclass(frozen=True)
class Alternative:
    """The best of the models that have another error distribution in place of a variable's deltas.

    Print it for an account in words.

    Attributes
    ----------
    variable : str
    deltas : tuple of str
        The variable's free deltas whose 95% intervals exclude 0. The alternative has all its deltas at 0.
    distribution : str
        Such as ``"right-skewed errors (sinh-arcsinh)"``.
    aic_difference : float
        The alternative's AIC minus the fit's, so that below 0 it fits better. NaN if that is unknown.
    estimates : tuple of str
        What the alternative does to the estimates, if it is cause for a warning.
    remedy : str
        The nearest model that a user can fit.
    skewed : bool
        Whether its errors are plainly skewed, while the fit's are symmetric.
    """

    variable: str
    deltas: tuple[str, ...]
    distribution: str = ""
    aic_difference: float = np.nan
    estimates: tuple[str, ...] = ()
    remedy: str = ""
    skewed: bool = False

    @property
    def warns(self) -> bool:
        """Whether it is cause for a warning: it fits clearly better, or as well with plainly skewed errors.

        A symmetric distribution that is cut off on one side can mimic a skewed one, so such a fit seldom trails.
        """
        return self.fits_better or (self.skewed and not self.fits_worse)

    @property
    def fits_better(self) -> bool:
        """Whether it explains the observed data clearly better than the fit."""
        return self.aic_difference < CLEARLY_BETTER

    @property
    def fits_worse(self) -> bool:
        """Whether it explains the observed data clearly worse than the fit."""
        return self.aic_difference > CLEARLY_WORSE

    @property
    def verdict(self) -> str:
        """How well it explains the observed data, beside the fit."""
        return "better" if self.fits_better else "less well" if self.fits_worse else "about as well"

    def __str__(self) -> str:
        labels = " and ".join(self.deltas)
        found = (
            f"The 95% intervals of {labels} exclude 0"
            if self.deltas[1:]
            else f"The 95% interval of {labels} excludes 0"
        )
        if np.isnan(self.aic_difference):
            return (
                f"{found}. The fit could not be compared with other error distributions for {self.variable}."
            )
        alternative = f"a model with {self.distribution} and no delta for {self.variable}"
        score = (
            f"its AIC is {abs(self.aic_difference):,.1f} {'lower' if self.aic_difference < 0 else 'higher'}"
        )
        if self.fits_worse:
            return (
                f"{found}. The best alternative tried, {alternative}, explains the observed data "
                f"{self.verdict} ({score}). That does not show why values are missing: a model that was not "
                "tried may do as well."
            )
        moved = f"Under it, {', and '.join(self.estimates)}. " if self.estimates else ""
        return (
            f"{found}, but {alternative} explains the observed data {self.verdict} ({score}). {moved}"
            "So the delta may reflect only the shape of the errors; neither model shows why values are "
            f"missing. Try {self.remedy}, and fix the deltas with sensitivity()."
        )


def find_alternatives(spec: Spec, posterior: Posterior) -> tuple[Alternative, ...]:
    """Give the best alternative for each numeric variable that has a free delta whose interval excludes 0."""
    excluding = _excluding_zero(spec, posterior)
    alternatives = []
    for variable in dict.fromkeys(str(each.subject) for each in spec.missingness):
        places = {place for each in spec.missingness if each.subject == variable for place in each.parameters}
        deltas = [label for label in spec.deltas if spec.position[label] in places]
        found = tuple(label for label in deltas if label in excluding)
        if not found or not models_of(spec, variable):
            continue
        if models := list(alternative_models(spec.fixing(dict.fromkeys(deltas, 0.0)), variable)):
            alternative = Alternative(variable, found)
            with suppress(*_FAILURES):
                alternative = _best(spec, posterior, alternative, models)
            alternatives.append(alternative)
    return tuple(alternatives)


def _excluding_zero(spec: Spec, posterior: Posterior) -> set[str]:
    """Find the free deltas whose intervals exclude 0, unless their priors' did so already."""
    lower, upper = np.quantile(posterior.flat[:, spec.delta_places], INTERVAL, axis=0)
    found = ((lower > 0) | (upper < 0)) & (lower < upper)
    if found.any():
        lower, upper = prior_intervals(spec, posterior.seed).T
        found &= (lower < 0) & (upper > 0)
    return {label for label, excludes in zip(spec.deltas, found, strict=True) if excludes}


def _best(
    spec: Spec, posterior: Posterior, alternative: Alternative, models: list[AlternativeModel]
) -> Alternative:
    """Fill in `alternative` from the best of `models`."""
    scored, design_effect = [], 1.0 if posterior.design is None else posterior.design.design_effect
    for model in models:
        with suppress(*_FAILURES):
            mode = posterior_mode(model.spec, posterior.seed)
            scored.append((_aic(model, mode, design_effect), model, mode))
    if not (scored := [each for each in scored if np.isfinite(each[0])]):
        return alternative
    aic, model, mode = min(scored, key=lambda each: each[0])
    distribution, remedy = _described(spec, alternative.variable, model, mode)
    difference = aic - _aic(AlternativeModel(spec), posterior, design_effect)
    if not np.isfinite(difference):
        return alternative
    skewed = "skewed" in distribution and models_of(spec, alternative.variable)[0].family.elliptical
    alternative = replace(
        alternative, distribution=distribution, aic_difference=difference, remedy=remedy, skewed=skewed
    )
    if not alternative.warns:
        return alternative
    return replace(alternative, estimates=_moved(spec, posterior, alternative.variable, model, mode))


def _aic(model: AlternativeModel, posterior: Posterior, design_effect: float) -> float:
    """Give the AIC, at the centre of the main mode and given the effects that people share.

    A weighted likelihood overstates the evidence by about the `design_effect`.
    """
    draws = spaced_draws(posterior, 4 * _DRAWS if len(posterior.flat) > 1 else _DRAWS)
    if len(posterior.modes) > 1:
        # The mean of several modes would lie in the valley between them.
        spreads = posterior.flat.std(axis=0)
        steps = (posterior.flat[draws, None] - posterior.modes) / np.where(spreads > 0, spreads, 1.0)
        nearest = np.square(steps).sum(axis=-1).argmin(axis=1)  # for each draw
        draws = draws[nearest == np.bincount(nearest).argmax()]
    return 2 * (model.size - total_log_likelihood(model.spec, posterior, draws) / design_effect)


def _described(spec: Spec, variable: str, model: AlternativeModel, mode: Posterior) -> tuple[str, str]:
    """Name an alternative's distribution, and the nearest that a user can fit."""
    fitted, submodel = models_of(spec, variable)[0], models_of(model.spec, variable)[0]
    values = {name: float(mode.flat[0, places[0]]) for name, places in submodel.auxiliary.items()}

    def asking_for(family: str) -> str:
        argument = f'family="{family}"'
        return argument if fitted.role == "interest" else f"{argument} in an Impute for {variable}"

    if model.shape is not None:
        return (
            f"a {_shape(*model.shape)} distribution (a sinh-arcsinh transform)",
            f"a transform of {variable}",
        )
    if submodel.family.name == "t":
        return f"heavy-tailed errors (t, {values['nu']:.1f} degrees of freedom)", asking_for("t")
    if submodel.family.name == "negativebinomial":
        return "overdispersed counts (negative binomial)", asking_for("negativebinomial")
    shape = _shape(values["skew"], values["tails"])
    nearest = "skewnormal" if "skewed" in shape else "t" if "heavy" in shape else fitted.family.name
    remedy = f"another family or a transform for {variable}"
    if nearest != fitted.family.name and fitted.family.support == "real":
        remedy = f"a transform of {variable} or {asking_for(nearest)}"
    line = fitted.family.line
    scale = "" if line.is_identity else f" on the {line.text} scale"
    return f"{shape} errors{scale} (sinh-arcsinh)", remedy


def _shape(skew: float, tails: float) -> str:
    normal = ndtri([0.025, 0.25, 0.75, 0.975])
    low, lower, upper, high = from_normal(normal, skew, tails)  # about a median of 0
    weight = (high - low) / (upper - lower) / (normal[3] / normal[2])
    words = []
    if max(high / -low, -low / high) > _SKEWED:
        words.append("right-skewed" if skew > 0 else "left-skewed")
    if weight > _TAILED:
        words.append("heavy-tailed")
    elif weight < 1 / _TAILED and not words:
        words.append("light-tailed")
    return ", ".join(words) or "mildly non-normal"


def _moved(
    spec: Spec, posterior: Posterior, variable: str, model: AlternativeModel, mode: Posterior
) -> tuple[str, ...]:
    """Say what an alternative does to the variable's average, and to the coefficient of interest that moves most."""
    submodel = models_of(spec, variable)[0]
    # Undoing a log can leave heavy-tailed errors with no mean.
    plain = submodel.transform.is_identity and submodel.family.support != "positive"
    statistic = "mean" if plain else "median"
    fitted = _completed_averages(spec, posterior, variable, statistic)
    other = _completed_averages(model.spec, mode, variable, statistic).mean()
    found = [_change(f"the {statistic} of {variable}, gaps included,", fitted, other)]
    if model.shape is None or submodel.role != "interest":
        pairs = coefficient_terms(spec.interest.predictors[0])
        places = [place for term, place in pairs if term.parts and not spec.parameters[place].fixed]
        draws = posterior.flat[:, places]
        shifts = np.abs(mode.flat[0, places] - draws.mean(axis=0)) / draws.std(axis=0)
        # Without an intercept the coefficients locate the errors' median, and would differ for that alone.
        if shifts.max(initial=0) > _NOTABLE_SHIFT and spec.interest.predictors[0].has_intercept:
            place = places[shifts.argmax()]
            name = f"the coefficient of {spec.parameters[place].label}"
            found.append(_change(name, posterior.flat[:, place], mode.flat[0, place]))
    return tuple(found)


def _completed_averages(spec: Spec, posterior: Posterior, variable: str, statistic: str) -> np.ndarray:
    """Give the mean or median of a variable's observed and imputed values, in each of some draws."""
    rows = np.concatenate([own_rows(spec, each) for each in models_of(spec, variable)])
    drawn = states(spec, posterior, spaced_draws(posterior, _DRAWS), "alternative", people_with_gaps(spec))
    values = np.vstack([Rows(spec, state, rows).response(models_of(spec, variable)[0]) for state in drawn])
    if statistic == "mean":
        return np.average(values, axis=1, weights=spec.weights(rows))
    return np.quantile(values, 0.5, axis=1, weights=spec.weights(rows), method="inverted_cdf")


def _change(name: str, fitted: np.ndarray, other: float) -> str:
    style = "z" + estimate_style(fitted.mean(), *np.quantile(fitted, INTERVAL))
    return f"{name} is {other:{style}} instead of {fitted.mean():{style}}"
