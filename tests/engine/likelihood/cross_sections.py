"""Tiny cross-sectional models, each with its joint density written out by hand."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import interpolate, special, stats

import mnarformula as mf
from tests.engine.likelihood import densities as d
from tests.engine.likelihood.brute import Case, Line, Whole
from tests.engine.likelihood.densities import event, indicators, line, nominal, normal, ordinal, pieces

HEAVY, POSITIVE = Line(reach=300), Line("log", reach=25)


def table(people=12, waves=1, kinds=None, **gaps):
    """Make sorted rows with the columns y, x and z; `gaps` lists each column's missing rows."""
    rng, size = np.random.default_rng(0), people * waves
    person = np.arange(size) // waves
    frame = pd.DataFrame({"id": person, "t": np.arange(size) % waves, "g": person // 3, "h": person % 3})
    for name, kind in ({"y": "real", "x": "real", "z": "real"} | (kinds or {})).items():
        kind, _, key = kind.partition(" by ")
        index = frame[key].to_numpy() if key else np.arange(size)
        noise = rng.standard_normal(index.max() + 1).round(2)
        rank = (stats.rankdata(noise, "ordinal") - 1) / noise.size
        if kind in ("ordinal", "nominal"):
            values = pd.Categorical.from_codes((3 * rank).astype(int), list("abc"), kind == "ordinal")
        else:
            values = {
                "real": noise,
                "positive": np.exp(0.6 * noise),
                "unit": special.expit(noise),
                "binary": np.floor(2 * rank),
                "count": np.floor(5 * rank**1.5),
            }[kind]
        frame[name] = pd.Series(values[index]).mask(frame.index.isin(gaps.get(name, [])))
    return frame.assign(n=5 + person % 3)


# For each family: the kind of data, where a value lies, and its log density given the linear predictor.
FAMILIES = {
    "gaussian": ("real", Line(), lambda y, eta, p: normal(y, eta, p("sigma"))),
    "t": ("real", HEAVY, lambda y, eta, p: stats.t.logpdf(y, p("nu"), eta, p("sigma"))),
    "skewnormal": ("real", Line(), lambda y, eta, p: stats.skewnorm.logpdf(y, p("alpha"), eta, p("sigma"))),
    "lognormal": ("positive", POSITIVE, lambda y, eta, p: d.lognormal(y, eta, p("sigma"))),
    "gamma": ("positive", POSITIVE, lambda y, eta, p: d.gamma(y, np.exp(eta), p("alpha"))),
    "beta": ("unit", Line("logit", reach=30), lambda y, eta, p: d.beta(y, special.expit(eta), p("kappa"))),
    "bernoulli": ("binary", Whole(2), lambda y, eta, p: event(y, eta)),
    "poisson": ("count", Whole(80), lambda y, eta, p: stats.poisson.logpmf(y, np.exp(eta))),
    "negativebinomial": (
        "count",
        Whole(200),
        lambda y, eta, p: d.negative_binomial(y, np.exp(eta), p("alpha")),
    ),
}
_SHAPES = {"alpha": 3.0, "kappa": 6.0, "x_alpha": 3.0, "x_kappa": 6.0, "x_nu": 5.0}


def response(family, link="logit"):
    kind, space, density = FAMILIES[family]

    def joint(p, v):
        return density(v.y, line(p, z=v.z), p.get) + event(v.y_seen, line(p, "observed_", y=v.y), link)

    options = {"family": family, "missingness": mf.Missingness("observed ~ y", link=link)}
    if family == "gamma":
        options["link"] = "log"
    return Case("y ~ z", table(kinds={"y": kind}, y=[1, 4, 7]), joint, {"y": space}, options, values=_SHAPES)


def binomial(link):
    def joint(p, v):
        chance = d.CHANCES[link](line(p, z=v.z))
        return stats.binom.logpmf(v.y, v.n, chance) + event(1 - v.y_seen, line(p, "missing_", y=v.y))

    options = {"family": "binomial", "link": link, "missingness": "missing ~ y"}
    return Case("p(y, n) ~ z", table(kinds={"y": "count"}, y=[1, 5, 6]), joint, {"y": Whole(8)}, options)


def cumulative(link):
    def joint(p, v):
        seen = event(v.y_seen, line(p, "observed_", **indicators("y", v.y)))
        return ordinal(v.y, p["z"] * v.z, p, link=link) + seen

    options = {"family": "cumulative", "link": link, "missingness": "observed ~ y"}
    return Case("y ~ z", table(kinds={"y": "ordinal"}, y=[1, 4]), joint, {"y": Whole(3)}, options)


def categorical():
    def joint(p, v):
        seen = event(v.y_seen, line(p, "observed_", **indicators("y", v.y)))
        return nominal(v.y, line(p, "", "[b]", z=v.z), line(p, "", "[c]", z=v.z)) + seen

    options = {"family": "categorical", "missingness": "observed ~ y"}
    return Case("y ~ z", table(kinds={"y": "nominal"}, y=[1, 4]), joint, {"y": Whole(3)}, options)


def transformed_and_kinked():
    def joint(p, v):
        own = d.lognormal(v.y, line(p, z=v.z) + v.x, p["sigma"])
        return own + event(v.y_seen, line(p, "observed_", **pieces("y", v.y, 1.2)))

    data, options = table(kinds={"y": "positive"}, y=[1, 4, 7]), {"missingness": "observed ~ pw(y, 1.2)"}
    return Case("log(y) ~ z + offset(x)", data, joint, {"y": POSITIVE}, options)


def sigma_formula():
    def joint(p, v):
        own = normal(v.y, line(p, z=v.z), np.exp(line(p, "sigma_", x=v.x)))
        return own + event(v.x, line(p, "x_", z=v.z)) + event(v.y_seen, line(p, "observed_", y=v.y))

    data, options = table(kinds={"x": "binary"}, y=[1, 4], x=[4, 6]), {"missingness": "observed ~ y"}
    return Case(["y ~ z", "sigma ~ x"], data, joint, {"y": Line(reach=30), "x": Whole(2)}, options)


def reasons():
    def joint(p, v):
        why = nominal(
            np.nan_to_num(v.why + 1), *(line(p, "reason(why)_", f"[{k}]", y=v.y) for k in ("ill", "moved"))
        )
        return normal(v.y, line(p, z=v.z), p["sigma"]) + why

    data = table(y=[1, 4, 7, 8])
    data["why"] = pd.Series({1: "ill", 4: "moved", 7: "ill", 8: "moved"}, dtype="category")
    return Case("y ~ z", data, joint, {"y": Line()}, {"missingness": "reason(why) ~ y"})


def covariate(family):
    """x is MNAR, is in an interaction and the response's missingness, and is once missing beside y."""
    kind, space, density = FAMILIES[family]

    def joint(p, v):
        return (
            density(v.x, line(p, "x_", z=v.z), lambda name: p[f"x_{name}"])
            + normal(v.y, line(p, x=v.x, z=v.z, **{"x:z": v.x * v.z}), p["sigma"])
            + event(v.y_seen, line(p, "observed_", y=v.y, x=v.x))
            + event(v.x_seen, line(p, "observed(x)_", x=v.x))
        )

    options = {
        "impute": mf.Impute("x ~ z", family=family),
        "missingness": ["observed ~ y + x", "observed(x) ~ x"],
    }
    data, values = table(kinds={"x": kind}, y=[1, 4], x=[4, 6, 9]), _SHAPES | {"x": 0.3, "x:z": -0.2}
    return Case("y ~ x * z", data, joint, {"y": Line(reach=40), "x": space}, options, values=values)


def factor_covariate(kind):
    def joint(p, v):
        if kind == "ordinal":
            own = ordinal(v.x, p["x_z"] * v.z, p, "x_")
        else:
            own = nominal(v.x, line(p, "x_", "[b]", z=v.z), line(p, "x_", "[c]", z=v.z))
        x = indicators("x", v.x)
        mean = line(p, z=v.z, **x, **{f"x:z{label[1:]}": column * v.z for label, column in x.items()})
        seen = event(v.y_seen, line(p, "observed_", y=v.y)) + event(v.x_seen, line(p, "observed(x)_", **x))
        return own + normal(v.y, mean, p["sigma"]) + seen

    data = table(18, kinds={"x": kind}, y=[1, 4], x=[4, 6, 9])
    options = {"missingness": ["observed ~ y", "observed(x) ~ x"]}
    return Case("y ~ x * z", data, joint, {"y": Line(), "x": Whole(3)}, options)


def spline():
    basis = interpolate.BSpline([-3] * 3 + [0] + [3] * 3, np.eye(4)[:, 1:], 2)

    def joint(p, v):
        mean = p["Intercept"] + basis(v.x) @ [value for label, value in p.items() if label.startswith("bs(")]
        return normal(v.x, line(p, "x_"), p["x_sigma"]) + normal(v.y, mean, p["sigma"])

    formula = "y ~ bs(x, knots=c(0), degree=2, lower_bound=-3, upper_bound=3)"
    return Case(formula, table(y=[1], x=[4, 6, 9]), joint, {"y": Line(), "x": Line()})


def chained_covariates():
    def joint(p, v):
        logged = {"log(x)": np.log(v.x)}
        return (
            d.lognormal(v.x, line(p, "x_"), p["x_sigma"])
            + normal(v.z, line(p, "z_", **logged), p["z_sigma"])
            + event(v.y, line(p, z=v.z, **logged, **{"I(z > 0)": v.z > 0.0}), "probit")
        )

    data = table(kinds={"x": "positive", "y": "binary"}, x=[2, 4], z=[6])
    # The jump lies midway between two of the grid's points.
    spaces = {"x": POSITIVE, "z": Line(centre=1.5 * np.sinh(np.arcsinh(14 / 1.5) / 2000))}
    return Case("y ~ log(x) + z + I(z > 0)", data, joint, spaces, {"family": "bernoulli", "link": "probit"})


def many_discrete_gaps(count=16):
    names = [f"b{k}" for k in range(count)]

    def joint(p, v):
        chain = sum(event(v[b], line(p, f"{b}_", **{a: v[a]})) for a, b in pairwise(names))
        mean = line(p, **{name: v[name] for name in names})
        return event(v.b0, line(p, "b0_")) + chain + normal(v.y, mean, p["sigma"])

    data = table(26, kinds=dict.fromkeys(names, "binary"), **{name: [3] for name in names})
    impute = ["b0 ~ 1", *(f"{b} ~ {a}" for a, b in pairwise(names))]
    spaces = dict.fromkeys(names, Whole(2))
    return Case(f"y ~ {' + '.join(names)}", data, joint, spaces, {"impute": impute}, tolerance=0.05)
