"""Draw a small model and its simulated data, with the dirt that analysts ordinarily meet.

The variables are the response ``y``; numbers ``x`` and ``z``; a 0/1 ``b`` or a factor ``f``; ``w``, which
varies by ``site``; and ``arm``, which varies by person (``id``).
"""

import numpy as np
from scipy import special

from tests.long.differential.case import (
    LEVELS,
    MEASURED,
    THRESHOLDS,
    Case,
    Column,
    Reading,
    SubModel,
    indicators,
    piecewise,
    plain,
    product,
    weak_priors,
)

FAMILIES = {
    "gaussian": 22, "t": 20, "bernoulli": 14, "poisson": 9, "negativebinomial": 5, "skewnormal": 5,
    "cumulative": 5, "lognormal": 4, "gamma": 4, "beta": 4, "binomial": 4, "categorical": 4,
}  # fmt: skip
UNBOUNDED = ("gaussian", "t", "skewnormal")
COUNTS = ("poisson", "negativebinomial")
FEWEST_SEEN = 8  # observed values of a variable, below which nobody would model it


def draw_case(seed):
    """Give the case of a seed. The family is drawn once, so redrawing unusable data does not skew the mix."""
    rng = np.random.default_rng([seed, 11])
    family = _choose(rng, FAMILIES)
    while True:
        case = _Simulation(rng, family).case()
        if case is not None:
            return case


def _choose(rng, weights):
    shares = np.array(list(weights.values()), dtype=float)
    return list(weights)[rng.choice(len(shares), p=shares / shares.sum())]


def _standardised(values):
    return (values - np.nanmean(values)) / (np.nanstd(values) or 1.0)


class _Simulation:
    """The steps of one draw, in the order of `case`."""

    def __init__(self, rng, family):
        self.rng, self.family = rng, family
        self.variables, self.columns, self.groups, self.fixed = {}, [], {}, {}
        self.covariate_models, self.missingness_models, self.notes = [], [], []
        self.waves, self.residuals, self.person_level = 0, "independent", set()

    def case(self):
        self.lay_out()
        self.draw_covariates()
        self.draw_response()
        clean = np.array([self.variables["x"], self.variables["y"]])
        self.add_dirt()
        dirty = np.flatnonzero((clean != [self.variables["x"], self.variables["y"]]).any(axis=0))
        self.hide_response()
        self.hide_covariates()
        if not self.usable():
            return None
        rows = np.arange(self.size)
        interest = SubModel("interest", "y", self.family, self.columns, rows, self.groups, self.residuals)
        interest.probit = self.family == "bernoulli" and self.chance(0.2)
        submodels = [*self.covariate_models, interest, *self.missingness_models]
        case = Case(self.variables, submodels, {}, self.waves, self.person_level, tuple(dirty))
        case.priors = weak_priors(case) | self.fixed
        case.description = "; ".join([f"{self.family} n={self.size} {interest.formula}", *self.notes])
        return case

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def lay_out(self):
        rng, variables = self.rng, self.variables
        designs = {"rows": 45, "sites": 25, "panel": 22, "repeats": 8}
        self.design = "rows" if self.family == "categorical" else _choose(rng, designs)
        self.size = int(np.exp(rng.uniform(np.log(20 if self.family in MEASURED else 35), np.log(150))))
        self.unit = np.arange(self.size)  # which of the independent draws of a covariate each row holds
        if self.design in ("panel", "repeats"):
            repeats = int(rng.integers(2, 5) if self.design == "repeats" else rng.integers(3, 5))
            people = max(self.size // repeats, 14)
            self.size = people * repeats
            person = np.arange(self.size) // repeats
            variables["id"], self.groups["id"], self.unit = person * 1.0, None, np.arange(self.size)
        if self.design == "panel":
            self.waves, self.unit, self.person_level = repeats, person, {"x", "b", "f"}
            variables["week"], variables["arm"] = np.arange(self.size) % repeats * 1.0, person % 2 * 1.0
            self.columns += [plain("week"), plain("arm")]
            if self.chance(0.4):
                self.columns.append(product("week:arm", Reading("week"), Reading("arm")))
            if self.family in ("gaussian", "lognormal") and self.chance(0.5):
                self.residuals = _choose(rng, {"ar1": 2, "cs": 1, "unstructured": 2})
                self.notes.append(self.residuals)
                self.groups.clear()
            elif self.chance(0.3):
                self.groups["id"] = "week"
        if self.design == "sites" or (self.groups.get("id", "absent") is None and self.chance(0.15)):
            sites = int(rng.integers(4, 7))
            members = variables.get("id", self.unit).astype(int)
            drawn = rng.choice(sites, members.max() + 1, p=rng.dirichlet(np.full(sites, 5.0)))
            drawn[: 2 * sites] = np.arange(2 * sites) // 2
            variables["site"], self.groups["site"] = drawn[members] * 1.0, None
            self.notes.append(f"{sites} sites")
            if self.chance(0.6):
                by_site = rng.normal(size=sites).round(2) if self.chance(0.5) else np.arange(sites) % 2.0
                variables["w"] = by_site[drawn[members]]
                self.columns.append(plain("w"))

    def normal_by_unit(self):
        return self.rng.normal(size=self.unit.max() + 1)[self.unit]

    def draw_covariates(self):
        rng, variables = self.rng, self.variables
        self.humped = self.family in ("gaussian", "t") and not self.waves and self.chance(0.18)
        if not self.waves:
            variables["z"] = rng.normal(size=self.size)
            self.columns.append(plain("z"))
        self.background = "arm" if self.waves else "z"  # the complete predictor of the other covariates
        background = _standardised(variables[self.background])

        x = 0.4 * background + 0.9 * self.normal_by_unit()
        shapes = {"linear": 6} if self.waves else {"linear": 12, "square": 3, "product": 3, "kink": 1}
        self.shape = _choose(rng, shapes | {"skewed": 1.5, "logged": 1})
        self.x_in_units = self.shape == "linear" and self.chance(0.5)
        if self.x_in_units:
            x = 170 + 9 * x
        variables["x"] = np.exp(0.6 * x) if self.shape in ("skewed", "logged") else x
        self.columns += {
            "square": [plain("x"), product("I(x ** 2)", Reading("x"), Reading("x"))],
            "product": [plain("x"), product("z:x", Reading("z"), Reading("x"))],
            "kink": piecewise("x", 0),
            "logged": [product("log(x)", Reading("x", "log"))],
        }.get(self.shape, [plain("x")])
        if self.design == "sites" and self.chance(0.12):
            self.groups["site"] = "z"

        self.factor = _choose(rng, {"b": 3, "f": 2, None: 0 if self.humped else 5})
        if self.factor:
            cuts = [rng.uniform(-0.3, 0.7)] if self.factor == "b" else [-0.4, 0.5]
            variables[self.factor] = np.digitize(0.3 * background + self.normal_by_unit(), cuts) * 1.0
            self.columns += [plain("b")] if self.factor == "b" else indicators("f")

    def linear_predictor(self):
        rng, variables = self.rng, self.variables
        eta = np.zeros(self.size)
        for column in self.columns:
            size = 0.8 if column.term in ("x", "I(x ** 2)") else 0.4
            eta += rng.normal(0, size) * _standardised(column.values(variables))
        for group, slope in self.groups.items():
            index = variables[group].astype(int)
            sd = rng.choice([0.1, 0.4, 0.8] if group == "site" else [0.3, 0.8, 1.4])
            eta += rng.normal(0, sd, index.max() + 1)[index]
            if slope:
                eta += rng.normal(0, 0.35, index.max() + 1)[index] * variables[slope]
        return eta

    def errors(self):
        rng = self.rng
        if self.family == "t":
            return rng.standard_t(rng.choice([2.5, 4, 8]), self.size)
        if self.family == "skewnormal":
            alpha = rng.choice([-4, 0, 2, 5])
            return (alpha * np.abs(rng.normal(size=self.size)) + rng.normal(size=self.size)) / np.hypot(
                1, alpha
            )
        if self.residuals == "independent":
            return rng.normal(size=self.size)
        lags = np.abs(np.subtract.outer(np.arange(self.waves), np.arange(self.waves)))
        correlation = rng.uniform(0.2, 0.9) ** (np.minimum(lags, 1) if self.residuals == "cs" else lags)
        return (
            rng.normal(size=(self.size // self.waves, self.waves)) @ np.linalg.cholesky(correlation).T
        ).ravel()

    def draw_response(self):
        rng, eta, size = self.rng, self.linear_predictor(), self.size
        match self.family:
            case "gaussian" | "t" | "skewnormal" | "lognormal":
                scale = rng.uniform(0.5, 1.2)
                if self.family == "t" and self.chance(0.3):
                    scale = rng.uniform(0.04, 0.2)
                    self.notes.append("small scale")
                if self.family == "t" and self.chance(0.25):
                    self.fixed["nu"] = 4.0
                if self.humped:
                    eta = 0.4 * eta + rng.uniform(3, 6) * scale * (self.variables[self.factor] == 1)
                    self.notes.append("two humps")
                y = eta + scale * self.errors()
                centre, unit = (70, 8) if self.chance(0.5) else (0, 1)
                y = np.exp(2 + 0.4 * y) if self.family == "lognormal" else centre + unit * y
            case "gamma":
                shape = rng.uniform(1.5, 10)
                y = np.exp(2 + 0.4 * eta) * rng.gamma(shape, 1 / shape, size)
            case "beta":
                mean, kappa = special.expit(0.5 * eta), rng.uniform(5, 30)
                y = rng.beta(mean * kappa, (1 - mean) * kappa).clip(0.001, 0.999)
            case "poisson" | "negativebinomial":
                frailty = rng.gamma(3, 1 / 3, size) if self.family == "negativebinomial" else 1
                y = rng.poisson(np.exp(rng.uniform(-0.3, 2.3) + 0.5 * eta) * frailty)
            case "bernoulli":
                y = eta + rng.uniform(-1.5, 0.5) + rng.logistic(size=size) > 0
            case "binomial":
                self.variables["trials"] = rng.integers(3, 11, size) * 1.0
                y = rng.binomial(self.variables["trials"].astype(int), special.expit(0.7 * eta - 0.4))
            case "cumulative":
                y = np.digitize(eta + rng.logistic(size=size), [-1.3, 0, 1.4])
            case "categorical":
                utilities = np.column_stack([np.zeros(size), eta, self.linear_predictor()])
                y = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
        self.variables["y"] = y * 1.0

    def add_dirt(self):
        rng, x, y = self.rng, self.variables["x"], self.variables["y"]
        unbounded, positive = self.family in UNBOUNDED, self.family in ("lognormal", "gamma")
        binary = self.family in ("bernoulli", "binomial")
        kinds = {
            "clean": 6,
            "outlier cluster": 2 * (unbounded or positive or self.family in COUNTS),
            "leverage cluster": 1 * (unbounded and not self.waves),
            "x in the wrong unit": 3 * self.x_in_units,
            "y in the wrong unit": 1.5 * (positive or (unbounded and y.min() > 0)),
            "discordant repeats": 5 * (unbounded and "id" in self.variables),
            "separation": 4 * (binary and self.factor is not None),
            "a site of zeros": 2 * ((binary or self.family in COUNTS) and "site" in self.variables),
        }
        kind = _choose(rng, kinds)
        units = self.unit.max() + 1
        few = rng.choice(self.size, max(1, round(self.size * rng.uniform(0.02, 0.1))), replace=False)
        jump = rng.choice([-1, 1]) * rng.uniform(3, 7) * y.std()
        match kind:
            case "clean":
                return
            case "outlier cluster":
                y[few] = y[few] + jump if unbounded else (y[few] + 1) * rng.integers(3, 7)
            case "leverage cluster":
                x[few] = x.mean() + x.std() * rng.normal(rng.uniform(3, 6), 0.3, few.size)
                y[few] = y.mean() + jump + 0.2 * y.std() * rng.normal(size=few.size)
            case "x in the wrong unit":
                slipped = rng.choice(units, max(1, round(units * rng.uniform(0.02, 0.06))), replace=False)
                x[np.isin(self.unit, slipped)] /= rng.choice([100, 2.54])
            case "y in the wrong unit":
                y[few[:3]] *= rng.choice([2.2, 10, 0.1])
            case "discordant repeats":
                person = self.variables["id"]
                later = person == np.roll(person, np.count_nonzero(person == 0) // 2)
                y[np.isin(person, person[few]) & later] += jump
            case "separation":
                y[self.variables[self.factor] == 1] = 0
            case "a site of zeros":
                y[self.variables["site"] == 0] = 0
        self.notes.append(kind)

    def hide_response(self):
        rng, y = self.rng, self.variables["y"]
        kind = _choose(rng, {"complete": 20, "MAR": 25, "fixed delta": 28, "free delta": 27})
        if kind == "complete":
            return
        lean = 0.0 if kind == "MAR" else rng.uniform(-1.2, 1.2)
        logit = (
            rng.uniform(-2, -0.6)
            + 0.4 * self.variables[self.background]
            + lean * _standardised(y).clip(-3, 3)
        )
        lost, rows, event = rng.random(self.size) < special.expit(logit), np.arange(self.size), "observed"
        if self.waves:
            later = self.variables["week"] > 0
            lost, rows = lost & later, rows[later]
            if self.chance(0.6):
                event = "dropout"
                lost = np.maximum.accumulate(
                    (lost & (rng.random(self.size) < 0.7)).reshape(-1, self.waves), 1
                )
                lost = lost.ravel()
                rows = rows[~lost[rows - 1]]
        deltas, others = self.delta_columns(kind), [plain(self.background)] if self.chance(0.6) else []
        spread = deltas[0].values(self.variables)[rows].std() or 1.0
        y[lost] = np.nan
        if kind == "MAR":
            self.notes.append("y MAR")
            return
        if deltas[0].label == "change":
            others.append(product("level", Reading("y", lag=1)))
        self.variables[event] = (lost if event == "dropout" else ~lost) * 1.0
        model = SubModel("missingness", event, "bernoulli", others + deltas, rows, probit=self.chance(0.2))
        self.missingness_models.append(model)
        self.notes.append(f"{model.formula} ({kind})")
        if kind == "fixed delta":
            for column in deltas:
                self.fixed[f"{event}_{column.label}"] = float(f"{rng.uniform(-1.5, 1.5) / spread:.2g}")

    def delta_columns(self, kind):
        if self.family == "categorical":
            return indicators("y")
        if self.family == "cumulative":
            return [product("I(y)", Reading("y"))]
        if self.family in ("lognormal", "gamma"):
            return [product("log(y)", Reading("y", "log"))]
        if self.family in UNBOUNDED and self.waves and self.chance(0.6):
            return [Column("change", "change", ((1.0, (Reading("y"),)), (-1.0, (Reading("y", lag=1),))))]
        if self.family in UNBOUNDED and self.chance(0.15):
            return piecewise("y", round(np.median(self.variables["y"])))
        return [plain("y")]

    def hide(self, name, family, columns, share):
        """Make gaps in a covariate, at random, and give it a model."""
        lost = (self.rng.random(self.unit.max() + 1) < share)[self.unit]
        self.variables[name][lost] = np.nan
        if not lost.any():
            return None
        rows = np.unique(self.unit, return_index=True)[1]
        self.covariate_models.append(SubModel("covariate", name, family, columns, rows))
        self.notes.append(f"{name} {lost.mean():.0%} missing ({family})")
        return self.covariate_models[-1]

    def hide_covariates(self):
        rng, predictors = self.rng, [plain(self.background)]
        if self.shape == "product" and self.chance(0.5):
            self.hide("z", "gaussian", [], rng.uniform(0.1, 0.3))
        if self.humped or (self.factor and self.chance(0.5)):
            share = rng.uniform(0.6, 0.88) if self.humped else rng.uniform(0.1, 0.4)
            self.hide(self.factor, "bernoulli" if self.factor == "b" else "categorical", predictors, share)
        if not self.chance(0.4 if self.shape == "linear" else 0.75):
            return
        family = "lognormal" if self.shape in ("skewed", "logged") else _choose(rng, {"gaussian": 9, "t": 1})
        if self.factor == "b" and self.chance(0.5):
            predictors = [*predictors, plain("b")]
        model = self.hide("x", family, predictors, rng.uniform(0.1, 0.45))
        if model and self.design == "sites" and self.chance(0.25):
            model.groups = {"site": None}
            self.notes.append(model.formula)
        if model and family == "gaussian" and not self.waves and self.chance(0.15):
            x = self.variables["x"]
            self.variables["observed(x)"] = ~np.isnan(x) * 1.0
            self.missingness_models.append(
                SubModel("missingness", "observed(x)", "bernoulli", [plain("x")], model.rows)
            )
            self.fixed["observed(x)_x"] = float(f"{rng.uniform(-1, 1) / np.nanstd(x):.2g}")
            self.notes.append("observed(x) ~ x (fixed delta)")

    def usable(self):
        """Say whether enough was observed for anyone to fit this model."""
        levels = {"b": 2, "f": len(LEVELS)}
        levels["y"] = {"bernoulli": 2, "cumulative": THRESHOLDS + 1, "categorical": len(LEVELS)}.get(
            self.family
        )
        for name, values in self.variables.items():
            values = values[:: self.waves] if name in self.person_level else values
            seen = values[~np.isnan(values)]
            if seen.size < FEWEST_SEEN or seen.std() == 0:
                return False
            if levels.get(name) and np.bincount(seen.astype(int), minlength=levels[name]).min() < 2:
                return False
        design = np.column_stack(
            [np.ones(self.size), *(each.values(self.variables) for each in self.columns)]
        )
        answered = ~np.isnan(self.variables["y"])
        complete = design[answered & ~np.isnan(design).any(axis=1)]
        return (
            answered.sum() >= 3 * design.shape[1]
            and len(complete) > design.shape[1]
            and np.linalg.matrix_rank(complete) == design.shape[1]
        )
