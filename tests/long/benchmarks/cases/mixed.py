"""A regression with gaps in a nominal, a binary and two continuous covariates, missing at random."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

import mnarformula as mf
from tests.long.benchmarks.cases import priors as p
from tests.long.benchmarks.cases.case import Case, Jags, JagsModel, with_metrics

AREAS = ["city", "town", "village"]
_AREA = [f"area[{name}]" for name in AREAS[1:]]
# The columns that each sub-model reads.
READS = {
    "smoker": ["age", *_AREA],
    "bmi": ["age", *_AREA, "smoker"],
    "lipid": ["age", "smoker", "bmi"],
    "y": ["age", *_AREA, "smoker", "bmi", "lipid"],
}
LABELS = {name: p.prefixed(name, ["Intercept", *READS[name]]) for name in ("smoker", "bmi", "lipid")}
LABELS |= {name: [f"area_Intercept[{name}]", f"area_age[{name}]"] for name in AREAS[1:]}
SCALES = ["bmi_sigma", "lipid_sigma", "sigma"]
PRIORS = p.normal(["Intercept", *READS["y"], *(each for run in LABELS.values() for each in run)], 2.5)
PRIORS |= p.half_normal(SCALES, 2)


def simulate(n=1000, seed=1):
    rng = np.random.default_rng(seed)
    age = rng.standard_normal(n)
    area = (rng.gumbel(size=(n, 3)) + np.outer(age, [0, 0.2, 0.5]) + [0, -0.2, -0.6]).argmax(axis=1)
    smoker = rng.binomial(1, expit(-0.7 - 0.3 * age + np.array([0, 0.3, -0.4])[area]))
    bmi = 0.3 * age + np.array([0, 0.2, 0.3])[area] - 0.3 * smoker + 0.9 * rng.standard_normal(n)
    lipid = 0.2 * age + 0.3 * smoker + 0.4 * bmi + 0.8 * rng.standard_normal(n)
    y = 0.4 * age + np.array([0, -0.2, -0.5])[area] + 0.6 * smoker + 0.5 * bmi + 0.3 * lipid
    covariates = pd.DataFrame(
        {"area": pd.Categorical.from_codes(area, AREAS), "smoker": 1.0 * smoker, "bmi": bmi, "lipid": lipid}
    )
    gaps = rng.random(covariates.shape) < expit(-1.8 + 0.4 * age)[:, None]
    return covariates.mask(gaps).assign(age=age, y=y + rng.standard_normal(n))


def model(data):
    impute = ["area ~ age", "smoker ~ age + area", "bmi ~ age + area + smoker", "lipid ~ age + smoker + bmi"]
    return mf.Model("y ~ age + area + smoker + bmi + lipid", data, impute=impute, priors=PRIORS)


def _columns(data):
    indicators = {f"area[{name}]": (1.0 * (data.area == name)).mask(data.area.isna()) for name in AREAS[1:]}
    return data.assign(**indicators)


def _completions(data):
    """Repeat each row for each way of filling its discrete gaps; give each pattern's ways and rows too."""
    parts, shapes = [], []
    for (no_area, no_smoker), rows in data.groupby([data.area.isna(), data.smoker.isna()]):
        ways = list(product(AREAS if no_area else [rows.area], (0.0, 1.0) if no_smoker else [rows.smoker]))
        parts += [rows.assign(area=area, smoker=smoker) for area, smoker in ways]
        shapes.append((len(ways), len(rows)))
    return _columns(pd.concat(parts)), shapes


def latent(data):
    """Sum out the discrete gaps by pattern, and sample the continuous ones."""
    observed, (stack, shapes) = _columns(data), _completions(data)
    values = {name: stack[name].to_numpy(float) for name in ("y", *READS["y"])}

    def predictor(name):
        first, slopes = p.regression(PRIORS, "" if name == "y" else name, observed[READS[name]])
        return first + sum(slopes[place] * values[column] for place, column in enumerate(READS[name]))

    with pm.Model() as built:
        for name in ("bmi", "lipid"):
            gaps = np.flatnonzero(data[name].isna())
            nodes = pm.Flat(f"unseen_{name}", shape=gaps.size)
            values[name] = pt.as_tensor(data[name].fillna(0).to_numpy())[gaps].set(nodes)[
                stack.index.to_numpy()
            ]
        town, village = (p.vector(PRIORS, name, LABELS[name]) for name in AREAS[1:])
        town, village = (each[0] + each[1] * values["age"] for each in (town, village))
        logp = values["area[town]"] * town + values["area[village]"] * village
        logp -= pt.log1p(pt.exp(town) + pt.exp(village))
        logp -= pt.softplus((1 - 2 * values["smoker"]) * predictor("smoker"))
        for name, label in zip(("bmi", "lipid", "y"), SCALES, strict=True):
            sigma = p.scalar(PRIORS, label)
            logp -= 0.5 * ((values[name] - predictor(name)) / sigma) ** 2 + pt.log(sigma)
        start = 0
        for ways, rows in shapes:
            block = logp[start : (start := start + ways * rows)]
            summed = block if ways == 1 else pt.logsumexp(block.reshape((ways, rows)), axis=0)
            pm.Potential(f"pattern_{ways}", summed.sum())
    return built


def jags(data):
    text, labels = p.jags_interest(PRIORS, _columns(data)[READS["y"]])
    others = dict(zip(["k", "m", "l", "t", "v"], LABELS.values(), strict=True)) | {"s": SCALES}
    text += p.jags_priors(PRIORS, others)
    text += """
    for (j in 1:3) { precision[j] <- pow(s[j], -2) }
    for (i in 1:length(y)) {
      odds[i, 1] <- 1
      odds[i, 2] <- exp(t[1] + t[2] * age[i])
      odds[i, 3] <- exp(v[1] + v[2] * age[i])
      area[i] ~ dcat(odds[i, ])
      town[i] <- area[i] == 2
      village[i] <- area[i] == 3
      logit(chance[i]) <- k[1] + k[2] * age[i] + k[3] * town[i] + k[4] * village[i]
      smoker[i] ~ dbern(chance[i])
      size[i] <- m[1] + m[2] * age[i] + m[3] * town[i] + m[4] * village[i] + m[5] * smoker[i]
      bmi[i] ~ dnorm(size[i], precision[1])
      lipid[i] ~ dnorm(l[1] + l[2] * age[i] + l[3] * smoker[i] + l[4] * bmi[i], precision[2])
      mu[i] <- b0 + b[1] * age[i] + b[2] * town[i] + b[3] * village[i] + b[4] * smoker[i]
      y[i] ~ dnorm(mu[i] + b[5] * bmi[i] + b[6] * lipid[i], precision[3])
    }"""
    return JagsModel(
        text, {**data, "area": (data.area.cat.codes + 1).mask(data.area.isna())}, labels | others
    )


CASE = Case(
    "Mixed incomplete covariates",
    1000,
    simulate,
    model,
    with_metrics("latent", latent) | {"jags": Jags(jags)},
    best={1: ["latent"], 10: ["latent"]},
)
