"""Twenty waves with AR(1) residuals, and drop-out under a fixed delta."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi import Prior
from scipy.special import expit

import mnarformula as mf
from tests.long.benchmarks.cases import priors as p
from tests.long.benchmarks.cases.case import Case, Jags, JagsModel, with_metrics

COLUMNS, WAVES, DELTA = ["week", "diet", "weight"], 20, -1.0
HAZARD = ["dropout_Intercept", "dropout_level"]
PRIORS = p.normal(["Intercept", *COLUMNS, *HAZARD], 2.5) | p.half_normal(["sigma"], 2)
PRIORS |= {"rho": Prior("Uniform", lower=-1, upper=1), "dropout_change": DELTA}


def simulate(n=100, seed=1):
    rng = np.random.default_rng(seed)
    diet, weight, y = rng.permutation(n) % 2, rng.standard_normal(n), rng.standard_normal((n, WAVES))
    for week in range(1, WAVES):
        y[:, week] = 0.7 * y[:, week - 1] + np.sqrt(1 - 0.7**2) * y[:, week]
    y += (0.5 * diet + 0.3 * weight)[:, None] - 0.03 * np.arange(WAVES)
    leaves = rng.random((n, WAVES - 1)) < expit(-3.8 - 0.6 * y[:, :-1] + DELTA * np.diff(y))
    y[:, 1:][np.logical_or.accumulate(leaves, axis=1)] = np.nan
    person, week = np.divmod(np.arange(y.size), WAVES)
    return pd.DataFrame(
        {"id": person, "week": week, "diet": diet[person], "weight": weight[person], "y": y.ravel()}
    )


def model(data):
    return mf.Model(
        "y ~ week + diet + weight",
        data,
        missingness="dropout ~ level + change",
        id="id",
        time="week",
        residuals="ar1",
        priors=PRIORS,
    )


def _steps(data):
    """Give the first rows, and the later ones at risk, each with the response of the week before."""
    data = data.assign(level=data.groupby("id").y.shift())
    return data[data.week == 0], data[data.level.notna()]


def latent(data):
    """Sample a standardised node for the value at each drop-out."""
    first, later = _steps(data)
    stays, leaves = later[later.y.notna()], later[later.y.isna()]
    with pm.Model() as built:
        b0, b = p.regression(PRIORS, "", data[COLUMNS])
        g0, g = p.regression(PRIORS, "dropout", later[["level"]])
        sigma, rho = p.scalar(PRIORS, "sigma"), p.scalar(PRIORS, "rho")
        innovation = sigma * pt.sqrt(1 - rho**2)

        def expected(rows):
            mean = b0 + rows[COLUMNS].to_numpy() @ b
            return mean + rho * (rows.level.to_numpy() - mean + b[0])

        def hazard(rows, y):
            return g0 + (g[0] - DELTA) * rows.level.to_numpy() + DELTA * y

        pm.Normal("first", b0 + first[COLUMNS].to_numpy() @ b, sigma, observed=first.y.to_numpy())
        pm.Normal("later", expected(stays), innovation, observed=stays.y.to_numpy())
        unseen = expected(leaves) + innovation * pm.Normal("exit_errors", shape=len(leaves))
        pm.Potential("stays", -pt.softplus(hazard(stays, stays.y.to_numpy())).sum())
        pm.Potential("leaves", -pt.softplus(-hazard(leaves, unseen)).sum())
    return built


def jags(data):
    first, later = _steps(data)
    text, labels = p.jags_interest(PRIORS, data[COLUMNS])
    others = {"g": HAZARD, "s": ["sigma", "rho"]}
    text += p.jags_priors(PRIORS, others)
    text += f"""
    precision <- pow(s[1], -2)
    innovation <- precision / (1 - s[2] * s[2])
    for (i in 1:length(y0)) {{ y0[i] ~ dnorm(b0 + inprod(b, x0[i, ]), precision) }}
    for (i in 1:length(level)) {{
      mu[i] <- b0 + inprod(b, x[i, ])
      y[i] ~ dnorm(mu[i] + s[2] * (level[i] - mu[i] + b[1]), innovation)
      logit(hazard[i]) <- g[1] + g[2] * level[i] + ({DELTA}) * (y[i] - level[i])
      left[i] ~ dbern(hazard[i])
    }}"""
    values = {"y0": first.y, "x0": first[COLUMNS], "y": later.y, "x": later[COLUMNS], "level": later.level}
    return JagsModel(text, values | {"left": later.y.isna()}, labels | others)


CASE = Case(
    "Long panel",
    100,
    simulate,
    model,
    with_metrics("latent", latent) | {"jags": Jags(jags)},
    best={1: ["latent-low-rank"], 10: ["latent"]},
)
