"""A simulated study shaped like Best and Mason's of low birth weight: smoking is known for a tenth."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

import mnarformula as mf
from tests.long.benchmarks.cases import priors as p
from tests.long.benchmarks.cases.case import Case, Jags, JagsModel, with_metrics

KNOWN = ["pm10", "under25", "over30", "over35", "male", "deprivation"]
SMOKING = p.prefixed("smoker", ["Intercept", *KNOWN])
PRIORS = p.normal(["Intercept", "smoker_Intercept"], 5) | p.normal([*KNOWN, "smoker", *SMOKING[1:]], 1.5)
TRUTH = dict(
    zip(["Intercept", *KNOWN, "smoker"], [-3.2, 0.16, 0.05, -0.2, 0.13, -0.27, 0.29, 0.65], strict=True)
)


def simulate(n=8969, seed=1):
    rng = np.random.default_rng(seed)
    band, deprivation = rng.choice(4, n, p=[0.28, 0.27, 0.28, 0.17]), rng.standard_normal(n)
    known = [rng.random(n) < expit(0.5 * deprivation), band == 1, band == 2, band == 3, rng.random(n) < 0.51]
    data = pd.DataFrame(np.column_stack([*known, deprivation]), columns=KNOWN)
    data["smoker"] = rng.binomial(1, expit(-1 + data @ [0.3, 0.6, -0.4, -0.5, 0, 0.5]))
    data["low"] = rng.binomial(1, expit(TRUTH["Intercept"] + data @ [TRUTH[name] for name in data]))
    return data.assign(smoker=data.smoker.where(rng.random(n) < 0.104))


def model(data):
    right = " + ".join(KNOWN)
    return mf.Model(
        f"low ~ {right} + smoker", data, family="bernoulli", impute=f"smoker ~ {right}", priors=PRIORS
    )


def summed(data):
    """Sum out the unknown smoking."""
    seen, unseen = data[data.smoker.notna()], data[data.smoker.isna()]
    with pm.Model() as built:
        b0, b = p.regression(PRIORS, "", data[[*KNOWN, "smoker"]])
        g0, g = p.regression(PRIORS, "smoker", data[KNOWN])
        pm.Bernoulli("smokes", logit_p=g0 + seen[KNOWN].to_numpy() @ g, observed=seen.smoker.to_numpy(int))
        pm.Bernoulli(
            "low", logit_p=b0 + seen[[*KNOWN, "smoker"]].to_numpy() @ b, observed=seen.low.to_numpy()
        )
        known, sign = unseen[KNOWN].to_numpy(), 2 * unseen.low.to_numpy() - 1
        smokes, risk = pt.sigmoid(g0 + known @ g), b0 + known @ b[:-1]
        either = smokes * pt.sigmoid(sign * (risk + b[-1])) + (1 - smokes) * pt.sigmoid(sign * risk)
        pm.Potential("either", pt.log(either).sum())
    return built


def jags(data):
    text, labels = p.jags_interest(PRIORS, data[[*KNOWN, "smoker"]])
    text += p.jags_priors(PRIORS, {"g": SMOKING})
    text += """
    for (i in 1:length(low)) {
      logit(smokes[i]) <- g[1] + inprod(g[2:7], known[i, ])
      smoker[i] ~ dbern(smokes[i])
      logit(risk[i]) <- b0 + inprod(b[1:6], known[i, ]) + b[7] * smoker[i]
      low[i] ~ dbern(risk[i])
    }"""
    return JagsModel(
        text, {"known": data[KNOWN], "smoker": data.smoker, "low": data.low}, labels | {"g": SMOKING}
    )


CASE = Case(
    "Birth weight",
    8969,
    simulate,
    model,
    with_metrics("summed", summed) | {"jags": Jags(jags, tune=200)},
    best={1: ["summed-low-rank", "jags"], 10: ["summed-low-rank"]},
    targets={"jags": 10},
)
