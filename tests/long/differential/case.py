"""A model and its data, described once for both the package and the reference."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

LEVELS = ("a", "b", "c")  # of every nominal variable
THRESHOLDS = 3  # of every ordinal response
LKJ_ETA = 2.0
MEASURED = ("gaussian", "t", "skewnormal", "lognormal")  # the families with a `sigma`


@dataclass(frozen=True)
class Reading:
    """A function of one variable: raw, log, the indicator of level `at`, or its part below or above `at`."""

    variable: str
    view: str = "raw"
    at: float = 0
    lag: int = 0

    def of(self, raw):
        match self.view:
            case "log":
                return np.log(raw)
            case "level":
                return np.where(np.isnan(raw), np.nan, raw == self.at)
            case "below":
                return np.minimum(raw - self.at, 0)
            case "above":
                return np.maximum(raw - self.at, 0)
        return raw


@dataclass(frozen=True)
class Column:
    """One column of a design matrix: a sum of products, each a weight and its readings."""

    label: str
    term: str
    products: tuple

    def values(self, variables):
        """Evaluate it on every row. A lag at a person's first row is meaningless, and is never used."""
        total = np.zeros(len(next(iter(variables.values()))))
        for weight, readings in self.products:
            parts = [each.of(np.roll(variables[each.variable], each.lag)) for each in readings]
            total = total + weight * np.prod(parts, axis=0)
        return total


def product(label, *readings):
    return Column(label, label, ((1.0, readings),))


def plain(name):
    return product(name, Reading(name))


def indicators(name):
    return [
        Column(f"{name}[{level}]", name, ((1.0, (Reading(name, "level", code),)),))
        for code, level in enumerate(LEVELS[1:], 1)
    ]


def piecewise(name, knot):
    term = f"pw({name}, {knot:g})"
    return [
        Column(f"{term}[{sign}{knot:g}]", term, ((1.0, (Reading(name, view, knot),)),))
        for sign, view in (("<", "below"), (">=", "above"))
    ]


INTERCEPT = product("Intercept")


@dataclass
class SubModel:
    """A regression of `response` on `columns`, over `rows` of the data.

    `groups` maps each grouping variable, finest first, to the variable of its random slope, or to None.
    """

    role: str  # interest, covariate or missingness
    response: str
    family: str
    columns: list
    rows: np.ndarray
    groups: dict = field(default_factory=dict)
    residuals: str = "independent"
    probit: bool = False

    @property
    def prefix(self):
        return "" if self.role == "interest" else f"{self.response}_"

    @property
    def formula(self):
        left = "p(y, trials)" if self.family == "binomial" else self.response
        terms = list(dict.fromkeys(column.term for column in self.columns))
        terms += [f"({slope or 1}|{group})" for group, slope in self.groups.items()]
        return f"{left} ~ {' + '.join(terms) or 1}"

    def coefficients(self):
        """Give each linear predictor as a mapping from labels to columns."""
        columns = self.columns if self.family == "cumulative" else [INTERCEPT, *self.columns]
        if self.family != "categorical":
            return [{self.prefix + column.label: column for column in columns}]
        return [
            {self.prefix + f"{column.label}[{level}]".replace("][", ", "): column for column in columns}
            for level in LEVELS[1:]
        ]

    def group_labels(self, group):
        """Give the labels of a group's SDs, and of their correlation if there are two."""
        names = [f"{name}|{group}" for name in ("1", self.groups[group]) if name]
        correlation = [f"corr({a}, {b})" for a, b in combinations(names, 2)]
        return [f"{self.prefix}{name}_sigma" for name in names], correlation

    def residual_labels(self, waves):
        """Give the labels of the residuals' scales, and of their correlations row by row."""
        if self.residuals != "unstructured":
            return [self.prefix + "sigma"], [] if self.residuals == "independent" else ["rho"]
        pairs = [f"rho[{earlier}, {wave}]" for wave in range(waves) for earlier in range(wave)]
        return [f"sigma[{wave}]" for wave in range(waves)], pairs


@dataclass
class Case:
    """Data and a joint model.

    Attributes
    ----------
    variables : dict
        One float array a variable, with NaN in the gaps and codes for levels. The response is ``y``.
    submodels : list of SubModel
        Each reads only the responses of those before it.
    priors : dict
        From every label to a fixed value, or to a PyMC distribution's name and arguments.
    waves : int
        In a panel, each person (``id``) has this many consecutive rows (``week``); otherwise 0.
    person_level : set of str
        The variables that a panel holds once a person.
    dirty : tuple of int
        The rows that were spoilt. They change no posterior, but tell the reference where to look for a mode.
    """

    variables: dict
    submodels: list
    priors: dict = field(default_factory=dict)
    waves: int = 0
    person_level: set = field(default_factory=set)
    dirty: tuple = ()
    description: str = ""

    @property
    def interest(self):
        return next(each for each in self.submodels if each.role == "interest")

    def frame(self):
        indicator = {each.response for each in self.submodels if each.role == "missingness"}
        nominal = {"f", "y"} if self.interest.family == "categorical" else {"f"}
        frame = pd.DataFrame({name: each for name, each in self.variables.items() if name not in indicator})
        for name in nominal & set(frame):
            frame[name] = frame[name].map(dict(enumerate(LEVELS)))
        return frame.astype({name: int for name in ("id", "site", "week", "trials") if name in frame})


def on_line(family, raw):
    """Take values to the scale on which the reference writes the family's density."""
    if family in ("lognormal", "gamma"):
        return np.log(raw)
    return special.logit(raw) if family == "beta" else raw


def weak_priors(case):
    """Give every parameter a weak prior that follows the units of the observed data."""
    priors = {}
    for submodel in case.submodels:
        priors |= _weak_priors_of(submodel, case)
    return priors


def _normal(mean, sd):
    return "Normal", {"mu": float(f"{mean:.3g}"), "sigma": float(f"{sd:.3g}")}


def _half_normal(sd):
    return "HalfNormal", {"sigma": float(f"{sd:.3g}")}


def _weak_priors_of(submodel, case):
    family, prefix = submodel.family, submodel.prefix
    response = on_line(family, case.variables[submodel.response][submodel.rows])
    centre, spread = 0.0, 1.0
    if family in MEASURED:
        centre, spread = np.nanmean(response), np.nanstd(response)
    elif family in ("gamma", "poisson", "negativebinomial"):
        centre = np.log(np.nanmean(case.variables[submodel.response]))
    wide = 2.5 * spread

    priors = {}
    for predictor in submodel.coefficients():
        # Only the intercept of the model of interest has its prior at centred predictors.
        uncentred = wide
        for label, column in predictor.items():
            if column is not INTERCEPT:
                values = column.values(case.variables)[submodel.rows]
                is_indicator = np.isin(values[~np.isnan(values)], (0, 1)).all()
                sd = wide if is_indicator else wide / np.nanstd(values)
                priors[label] = _normal(0, sd)
                uncentred = np.hypot(uncentred, sd * np.nanmean(values))
        for label, column in predictor.items():
            if column is INTERCEPT:
                priors[label] = _normal(centre, wide if submodel.role == "interest" else uncentred)
    if family == "cumulative":
        priors |= {f"threshold[{k}]": _normal(k - 1, uncentred) for k in range(THRESHOLDS)}

    lkj = "LKJCorr", {"eta": LKJ_ETA}
    for group in submodel.groups:
        sds, correlation = submodel.group_labels(group)
        priors |= dict.fromkeys(sds, _half_normal(wide)) | dict.fromkeys(correlation, lkj)
    if family in MEASURED:
        scales, correlations = submodel.residual_labels(case.waves)
        lowest = -1 / (case.waves - 1) if submodel.residuals == "cs" else -1.0
        rho = lkj if submodel.residuals == "unstructured" else ("Uniform", {"lower": lowest, "upper": 1.0})
        priors |= dict.fromkeys(scales, _half_normal(1.5 * spread)) | dict.fromkeys(correlations, rho)
    shapes = {
        "t": {"nu": ("Gamma", {"alpha": 2.0, "beta": 0.1})},
        "skewnormal": {"alpha": _normal(0, 4)},
        "gamma": {"alpha": ("Gamma", {"alpha": 1.5, "beta": 0.1})},
        "negativebinomial": {"alpha": ("Gamma", {"alpha": 1.5, "beta": 0.1})},
        "beta": {"kappa": ("Gamma", {"alpha": 1.5, "beta": 0.05})},
    }
    return priors | {prefix + label: prior for label, prior in shapes.get(family, {}).items()}
