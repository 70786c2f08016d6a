"""A classroom cross-section, whose response is missing not at random."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import mnarformula as mf
from tests.long.benchmarks.cases import priors as p
from tests.long.benchmarks.cases.case import Case, Jags, JagsModel, with_metrics

MISSINGNESS = ["missing_Intercept", "missing_z", "missing_y"]
PRIORS = p.normal(["Intercept", "x", "z", *MISSINGNESS], 2.5) | p.half_normal(["sigma"], 2)


def simulate(n=200, seed=1):
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal(n), rng.integers(2, size=n)
    y = 0.2 + x - 0.5 * z + 0.8 * rng.standard_normal(n)
    lost = rng.random(n) < expit(-1.3 + 0.4 * z + 0.9 * y)
    return pd.DataFrame({"y": np.where(lost, np.nan, y), "x": x, "z": z})


def model(data):
    return mf.Model("y ~ x + z", data, missingness="missing ~ z + y", priors=PRIORS)


def latent(data):
    lost, design, y, z = data.y.isna().to_numpy(), data[["x", "z"]], data.y.to_numpy(), data.z.to_numpy()
    with pm.Model() as built:
        b0, b = p.regression(PRIORS, "", design)
        sigma = p.scalar(PRIORS, "sigma")
        g0, g = p.regression(PRIORS, "missing", data[["z", "y"]])
        pm.Normal("seen", b0 + design[~lost].to_numpy() @ b, sigma, observed=y[~lost])
        unseen = b0 + design[lost].to_numpy() @ b + sigma * pm.Normal("error", shape=int(lost.sum()))
        pm.Bernoulli("kept", logit_p=g0 + g[0] * z[~lost] + g[1] * y[~lost], observed=np.zeros((~lost).sum()))
        pm.Bernoulli("lost", logit_p=g0 + g[0] * z[lost] + g[1] * unseen, observed=np.ones(lost.sum()))
    return built


def jags(data):
    text, labels = p.jags_interest(PRIORS, data[["x", "z"]])
    others = {"g": MISSINGNESS, "sigma": ["sigma"]}
    text += p.jags_priors(PRIORS, others)
    text += """
    precision <- pow(sigma[1], -2)
    for (i in 1:length(x)) {
      y[i] ~ dnorm(b0 + b[1] * x[i] + b[2] * z[i], precision)
      logit(chance[i]) <- g[1] + g[2] * z[i] + g[3] * y[i]
      lost[i] ~ dbern(chance[i])
    }"""
    return JagsModel(text, {**data, "lost": data.y.isna()}, labels | others)


CASE = Case(
    "Small cross-section",
    200,
    simulate,
    model,
    with_metrics("latent", latent) | {"jags": Jags(jags)},
    best={1: ["latent-low-rank", "jags"], 10: ["latent"]},
)
