"""A binary response over four waves, with a person effect and gaps at any wave under a fixed delta."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

import mnarformula as mf
from tests.long.benchmarks.cases import priors as p
from tests.long.benchmarks.cases.case import Case, Jags, JagsModel, with_metrics

COLUMNS, WAVES, DELTA = ["wave", "female", "age"], 4, 0.8
MISSINGNESS = ["missing_Intercept", "missing_wave", "missing_female"]
PRIORS = p.normal(["Intercept", *COLUMNS, *MISSINGNESS], 2.5) | p.half_normal(["1|id_sigma"], 2.5)
PRIORS |= {"missing_obese": DELTA}


def simulate(n=600, seed=1):
    rng = np.random.default_rng(seed)
    person, wave = np.divmod(np.arange(n * WAVES), WAVES)
    female, age, effect = rng.integers(2, size=n)[person], *rng.standard_normal((2, n))[:, person]
    obese = rng.binomial(1, expit(-1.5 + 0.2 * wave + 0.3 * female + 0.4 * age + 1.8 * effect))
    lost = rng.random(person.size) < expit(-1.8 + 0.2 * wave - 0.2 * female + DELTA * obese)
    columns = {
        "id": person,
        "wave": wave,
        "female": female,
        "age": age,
        "obese": np.where(lost, np.nan, obese),
    }
    return pd.DataFrame(columns)


def model(data):
    return mf.Model(
        "obese ~ wave + female + age + (1|id)",
        data,
        family="bernoulli",
        missingness="missing ~ wave + female + obese",
        id="id",
        time="wave",
        priors=PRIORS,
    )


def latent(data):
    """Sample the person effects, and sum out the missing responses."""
    seen, unseen = data[data.obese.notna()], data[data.obese.isna()]
    with pm.Model() as built:
        b0, b = p.regression(PRIORS, "", data[COLUMNS])
        g0, g = p.regression(PRIORS, "missing", data[COLUMNS[:2]])
        effects = p.scalar(PRIORS, "1|id_sigma") * pm.Normal("people", shape=data.id.nunique())

        def log_odds(rows):
            columns = rows[COLUMNS].to_numpy()
            return b0 + columns @ b + effects[rows.id.to_numpy()], g0 + columns[:, :2] @ g

        (risk, loss), obese = log_odds(seen), seen.obese.to_numpy(int)
        pm.Bernoulli("obese", logit_p=risk, observed=obese)
        pm.Potential("kept", -pt.softplus(loss + DELTA * obese).sum())
        risk, loss = log_odds(unseen)
        either = pt.sigmoid(risk) * pt.sigmoid(loss + DELTA) + pt.sigmoid(-risk) * pt.sigmoid(loss)
        pm.Potential("lost", pt.log(either).sum())
    return built


def jags(data):
    text, labels = p.jags_interest(PRIORS, data[COLUMNS])
    others = {"g": MISSINGNESS, "s": ["1|id_sigma"]}
    text += p.jags_priors(PRIORS, others)
    text += f"""
    precision <- pow(s[1], -2)
    for (j in 1:max(id)) {{ u[j] ~ dnorm(0, precision) }}
    for (i in 1:length(id)) {{
      logit(risk[i]) <- b0 + b[1] * wave[i] + b[2] * female[i] + b[3] * age[i] + u[id[i]]
      obese[i] ~ dbern(risk[i])
      logit(loss[i]) <- g[1] + g[2] * wave[i] + g[3] * female[i] + {DELTA} * obese[i]
      lost[i] ~ dbern(loss[i])
    }}"""
    return JagsModel(text, {**data, "id": data.id + 1, "lost": data.obese.isna()}, labels | others)


CASE = Case(
    "Binary panel",
    600,
    simulate,
    model,
    with_metrics("latent", latent) | {"jags": Jags(jags)},
    best={1: ["latent"], 10: ["latent"]},
)
