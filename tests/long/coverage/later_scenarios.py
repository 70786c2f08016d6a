"""Scenarios written after the defaults were settled. They are reported apart, since no default was tuned on them.

Register each with `@LATER_SCENARIOS.add(...)`, as in `scenarios.py`. Once a default has been changed to pass
one, move it there.
"""

import numpy as np
import pandas as pd

from tests.long.coverage.estimators import (
    least_squares,
    logistic,
    negative_binomial,
    poisson,
    proportional_odds,
    random_intercepts,
)
from tests.long.coverage.scenario import Scenarios
from tests.long.coverage.scenarios import PANEL, coin, dropout, event, long_format

LATER_SCENARIOS = Scenarios()
scenario = LATER_SCENARIOS.add


@scenario("y ~ bmi + age + I(age**2)", {"bmi": 0.9, "I(age ** 2)": 0.01}, 200, least_squares)
def body_mass(rng, n):
    """Body mass is mildly skewed, rounded, and peaks in middle age; MAR on blood pressure."""
    age = rng.uniform(20, 80, n).round()
    bmi = (np.exp(3.35 - 1.5e-4 * (age - 55) ** 2 + rng.normal(0, 0.17, n))).round(1)
    y = 95 + 0.9 * bmi - 0.5 * age + 0.01 * age**2 + rng.normal(0, 11, n)
    return {"y": y, "bmi": bmi, "age": age}, {"bmi": event(rng, 0.06 * (y - 135))}


@scenario("y ~ children + z", {"children": -0.4, "z": 0.3}, 200, least_squares)
def underdispersed_count(rng, n):
    """A number of children, mostly two; MAR on the response."""
    z = rng.normal(size=n)
    children = event(rng, 1.5 + 0.5 * z) * (1 + rng.binomial(5, 0.22, n))
    y = -0.4 * children + 0.3 * z + rng.normal(size=n)
    return {"y": y, "children": children, "z": z}, {"children": event(rng, -y - 1.5)}


@scenario("y ~ smoker * z", {"smoker": 0.7, "z": 0.4, "smoker:z": 0.5}, 600, logistic, family="bernoulli")
def indicator_in_a_product(rng, n):
    """An incomplete indicator modifies a slope in a logistic regression; MAR on the response."""
    z = rng.normal(size=n)
    smoker = event(rng, 0.7 * z - 0.3).astype(int)
    y = event(rng, 0.7 * smoker + 0.4 * z + 0.5 * smoker * z - 0.6).astype(int)
    return {"y": y, "smoker": smoker, "z": z}, {"smoker": event(rng, y - 1.3)}


@scenario("y ~ grade + z", {"grade[mid]": 0.3, "grade[top]": 0.6}, 250, poisson, family="poisson")
def factor_for_counts(rng, n):
    """Three grades, of which the middle one is commonest at both ends of z; MCAR."""
    z = rng.normal(size=n)
    utilities = np.column_stack([0 * z, 0.4 * z**2 - 0.3, 0.8 * z])
    level = np.argmax(utilities + rng.gumbel(size=(n, 3)), axis=1)
    y = rng.poisson(np.exp(0.5 + 0.3 * level + 0.2 * z))
    grade = pd.Categorical.from_codes(level, ["low", "mid", "top"])
    return {"y": y, "grade": grade, "z": z}, {"grade": rng.random(n) < 0.35}


@scenario("y ~ insured + z + (1|id)", {"insured": 0.8, "z": 0.3}, 25, random_intercepts)
def clustered_indicator(rng, n):
    """An indicator that is far commoner in some villages; MAR on the response."""
    village = np.repeat(np.arange(n), 10)
    z = rng.normal(size=village.size)
    insured = event(rng, rng.normal(0, 1.5, n)[village] + 0.4 * z).astype(int)
    y = 0.8 * insured + 0.3 * z + rng.normal(0, 0.6, n)[village] + rng.normal(size=village.size)
    return {"y": y, "insured": insured, "z": z, "id": village}, {"insured": event(rng, 0.7 * y - 1.1)}


@scenario("y ~ x + arm", {"x": 0.8, "arm": 0.6}, 300, proportional_odds, family="cumulative")
def ordinal_response(rng, n):
    """A covariate of an ordinal response; MAR on the response."""
    arm = coin(rng, n)
    x = rng.normal(0.4 * arm, 1)
    y = np.digitize(0.8 * x + 0.6 * arm + rng.logistic(size=n), [-0.8, 0.5, 1.8])
    return {"y": y, "x": x, "arm": arm}, {"x": event(rng, 0.5 * y - 1.7)}


@scenario("y ~ x + arm", {"x": 0.3, "arm": -0.5}, 200, negative_binomial, family="negativebinomial")
def overdispersed_counts(rng, n):
    """Visits to a doctor, with gaps in them by arm, and in a covariate completely at random."""
    arm, x = coin(rng, n), rng.normal(size=n)
    y = rng.poisson(np.exp(1.5 + 0.3 * x - 0.5 * arm) * rng.gamma(2, 0.5, n))
    return {"y": y, "x": x, "arm": arm}, {"y": event(rng, arm - 1.8), "x": rng.random(n) < 0.25}


@scenario("y ~ baseline + visit + (1|id)", {"baseline": 0.6, "visit": 0.3}, 70, random_intercepts, **PANEL)
def baseline_and_dropout(rng, n):
    """A person's baseline is MCAR, and drop-out is MAR on the last response."""
    baseline = rng.normal(size=(n, 1))
    y = 0.6 * baseline + 0.3 * np.arange(3) + rng.normal(0, 0.8, (n, 1)) + rng.normal(0, 0.7, (n, 3))
    gaps = {
        "y": dropout(rng, y, lambda level, _: 0.8 * level - 1.6).ravel(),
        "baseline": np.repeat(rng.random(n) < 0.25, 3),
    }
    return long_format(y=y, baseline=baseline), gaps


@scenario("y ~ arm", {"arm": 1}, 400, logistic, family="bernoulli", auxiliary=["score"])
def auxiliary_for_a_binary_response(rng, n):
    """A screening score follows the diagnosis, which is MAR on it."""
    arm = coin(rng, n)
    y = event(rng, arm - 0.7).astype(int)
    score = rng.normal(10 + 3 * y + arm, 2)
    return {"y": y, "arm": arm, "score": score}, {"y": event(rng, 0.5 * (11 - score) - 0.5)}


@scenario(
    "y ~ z",
    {"z": 0.4},
    200,
    poisson,
    family="poisson",
    missingness="observed ~ y + z",
    priors={"observed_y": -0.4},
)
def mnar_counts(rng, n):
    """Those who drink most seldom say so."""
    z = rng.normal(size=n)
    y = rng.poisson(np.exp(1 + 0.4 * z))
    return {"y": y, "z": z}, {"y": ~event(rng, 2 - 0.4 * y + 0.3 * z)}
