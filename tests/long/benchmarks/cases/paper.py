"""The base model of Mason, Richardson, Plewis and Best, on a simulated cohort with a complete sweep 1."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi import Prior
from scipy.special import expit

import mnarformula as mf
from tests.long.benchmarks.cases import priors as p
from tests.long.benchmarks.cases.case import Case, Jags, JagsModel, Nutpie

NU = 4
# Each stratum's country, share of the sample, and shift in log pay.
_STRATA = {
    "a": ("England", 0.19, 0.07),
    "b": ("England", 0.28, 0.01),
    "c": ("England", 0.09, -0.03),
    "d": ("Wales", 0.05, 0.03),
    "e": ("Wales", 0.11, -0.04),
    "f": ("Scotland", 0.06, 0.04),
    "g": ("Scotland", 0.09, -0.02),
    "h": ("Ulster", 0.05, 0.01),
    "i": ("Ulster", 0.08, -0.07),
}
STRATA = [f"stratum[{name}]" for name in _STRATA]
SLOPES = ["age", "edu", "reg"]
_FACTORS = {"ctry": ["Scotland", "Ulster", "Wales"], "sc": ["II", "III", "IV"]}
KNOWN = p.prefixed(
    "observed",
    ["pw(level, 10)[<10]", "pw(level, 10)[>=10]", "eth"]
    + [f"{name}[{level}]" for name, levels in _FACTORS.items() for level in levels],
)
DELTAS = ["observed_pw(change, 0)[<0]", "observed_pw(change, 0)[>=0]"]
PRIORS = (
    p.normal(STRATA, 2, mean=2)
    | p.normal(SLOPES + DELTAS, 1)
    | p.half_normal(["sigma", "1|id_sigma"], 1)
    | p.normal(["observed_Intercept"], 5)
    | p.normal(KNOWN, 2.5)
    # A uniform prior on the chance of gaining a degree.
    | {"edu_Intercept": Prior("Logistic", mu=0, s=1), "nu": NU}
)


def simulate(n=559, seed=1, deltas=(0.62, -0.26)):
    """Simulate two sweeps; at the second, pay and education are missing together, not at random."""
    rng = np.random.default_rng(seed)
    strata = pd.DataFrame.from_dict(_STRATA, "index", columns=["ctry", "share", "shift"])
    people = strata.sample(n, replace=True, weights="share", random_state=rng).reset_index(names="stratum")
    people["id"] = people.index
    people["eth"] = rng.binomial(1, np.where(people.stratum == "c", 0.65, 0.055))
    people["reg"] = rng.binomial(1, np.where(people.ctry == "England", 0.78, 1))
    years = 15 + 34 * rng.beta(2.1, 3.7, n)
    graduate = rng.binomial(1, expit((years - 41) / 11))
    rank = np.digitize(rng.logistic(size=n) - 2 * graduate, [-1.6, -0.3, 0.1])
    people["sc"] = np.array(["I", *_FACTORS["sc"]])[rank]
    usual = 2 + people["shift"] - 0.13 * people.reg + 0.22 * rng.standard_normal(n)

    def sweep(number, years, edu):
        age = (years - 28.5) / 6.4
        pay = np.exp(usual + 0.11 * age + 0.22 * edu + 0.19 * rng.standard_t(NU, n))
        return people.drop(columns=["share", "shift"]).assign(sweep=number, age=age, edu=1.0 * edu, hpay=pay)

    before = sweep(1, years, graduate)
    after = sweep(2, years + 2.25, graduate | rng.binomial(1, 0.03, n))
    log_odds = 2.6 + _known(before) @ [0.24, 0.54, -1.07, 0.2, 0.3, -0.15, -0.05, -0.2, 0]
    log_odds += _pieces(after.hpay - before.hpay) @ deltas
    after.loc[rng.random(n) > expit(log_odds), ["hpay", "edu"]] = np.nan
    return pd.concat([before, after]).sort_values(["id", "sweep"], ignore_index=True)


def model(data):
    return mf.Model(
        "log(hpay) ~ 0 + stratum + age + edu + reg + (1|id)",
        data,
        family="t",
        missingness="observed ~ pw(level, 10) + pw(change, 0) + eth + ctry + sc",
        impute=mf.Impute("edu ~ 1", absorbing=1),
        id="id",
        time="sweep",
        priors=PRIORS,
    )


def _pieces(x):
    return np.column_stack([np.minimum(x, 0), np.maximum(x, 0)])


def _known(before):
    """Give the columns of the missingness model that the first sweep settles."""
    indicators = [before[name] == level for name, levels in _FACTORS.items() for level in levels]
    return np.column_stack([_pieces(before.hpay - 10), before.eth, *indicators])


def _sweeps(data):
    before, after = (rows.sort_values("id", ignore_index=True) for _, rows in data.groupby("sweep"))
    return before, after, pd.Index(list(_STRATA)).get_indexer(before.stratum)


def latent(data, fixed_deltas=False):
    """Sample each person's effect and each missing pay, and sum out the missing degrees.

    With `fixed_deltas` the deltas are data, named ``deltas``, so that a grid compiles once.
    """
    before, after, stratum = _sweeps(data)
    stayed, left = (np.flatnonzero(after.hpay.isna() == gone) for gone in (False, True))
    old_pay, new_pay = before.hpay.to_numpy(), after.hpay.to_numpy()[stayed]
    old_edu, new_edu = before.edu.to_numpy(), after.edu.to_numpy()[stayed]
    with pm.Model() as built:
        age, edu, reg = (p.scalar(PRIORS, label) for label in SLOPES)
        sigma, spread = (p.scalar(PRIORS, label, initval=0.2) for label in ("sigma", "1|id_sigma"))
        usual = p.vector(PRIORS, "strata", STRATA)[stratum] + reg * before.reg.to_numpy()
        usual += spread * pm.Normal("people", shape=len(before))
        earlier, later = usual + age * before.age.to_numpy(), usual + age * after.age.to_numpy()
        pm.StudentT("first", nu=NU, mu=earlier + edu * old_edu, sigma=sigma, observed=np.log(old_pay))
        pm.StudentT("second", nu=NU, mu=later[stayed] + edu * new_edu, sigma=sigma, observed=np.log(new_pay))

        gain = pm.Uniform("gain")
        pm.Deterministic("edu_Intercept", pm.math.logit(gain))
        could_gain = new_edu[old_edu[stayed] == 0]
        pm.Binomial("gains", could_gain.size, gain, observed=could_gain.sum())

        unseen = pm.Flat("unseen", shape=left.size, initval=np.log(old_pay[left]))
        error = pm.StudentT.dist(nu=NU, sigma=sigma)
        graduate = pt.where(old_edu[left] == 1, 1 - 1e-12, gain)
        with_degree = pt.log(graduate) + pm.logp(error, unseen - later[left] - edu)
        without = pt.log1p(-graduate) + pm.logp(error, unseen - later[left])
        pm.Potential("either", pt.logaddexp(with_degree, without))

        known = p.scalar(PRIORS, "observed_Intercept") + _known(before) @ p.vector(PRIORS, "known", KNOWN)
        deltas = pm.Data("deltas", np.zeros(2)) if fixed_deltas else p.vector(PRIORS, "deltas", DELTAS)
        for name, rows, pay in (("stayed", stayed, new_pay), ("left", left, pt.exp(unseen))):
            change = pay - old_pay[rows]
            log_odds = known[rows] + deltas[0] * pt.minimum(change, 0) + deltas[1] * pt.maximum(change, 0)
            pm.Bernoulli(name, logit_p=log_odds, observed=np.full(rows.size, int(name == "stayed")))
    return built


def jags(data):
    before, after, stratum = _sweeps(data)
    labels = {
        "a": STRATA,
        "b": SLOPES,
        "s": ["sigma", "1|id_sigma"],
        "g0": ["observed_Intercept"],
        "g": KNOWN,
        "d": DELTAS,
    }
    text = p.jags_priors(PRIORS, labels)
    text += f"""
    gain ~ dunif(0, 1)
    gain_logit <- logit(gain)
    for (k in 1:2) {{ precision[k] <- pow(s[k], -2) }}
    for (i in 1:length(seen)) {{
      u[i] ~ dnorm(0, precision[2])
      edu[i, 2] ~ dbern(max(edu[i, 1], gain))
      for (t in 1:2) {{
        mu[i, t] <- a[stratum[i]] + u[i] + b[1] * age[i, t] + b[2] * edu[i, t] + b[3] * reg[i]
        y[i, t] ~ dt(mu[i, t], precision[1], {NU})
      }}
      change[i] <- exp(y[i, 2]) - exp(y[i, 1])
      logit(chance[i]) <- g0[1] + inprod(g, known[i, ]) + d[1] * min(change[i], 0) + d[2] * max(change[i], 0)
      seen[i] ~ dbern(chance[i])
    }}"""
    values = {
        "y": np.log(np.c_[before.hpay, after.hpay]),
        "age": np.c_[before.age, after.age],
        "edu": np.c_[before.edu, after.edu.mask(before.edu == 1, 1)],
        "reg": before.reg,
        "stratum": stratum + 1,
        "known": _known(before),
        "seen": after.hpay.notna(),
    }
    return JagsModel(text, values, labels | {"gain_logit": ["edu_Intercept"]})


BASELINE = Nutpie(latent, chains=4, tune=400, draws=1000)
CASE = Case(
    "The paper's model",
    559,
    simulate,
    model,
    {"latent": BASELINE, "latent-low-rank": Nutpie(latent, "low_rank"), "jags": Jags(jags)},
    best={1: ["latent"], 10: ["latent"]},
    targets={"latent": 50},
)
