"""Ordinary data at fixed truths, simulated without the package.

The model of interest is right in each. The covariates follow whatever suits the story, which need not be any
model that the package has. Do not change a scenario to help a default pass.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.long.coverage.estimators import (
    completers_slopes,
    last_visit_ancova,
    least_squares,
    logistic,
    logistic_random_intercepts,
    negative_binomial,
    poisson,
    proportional_odds,
    random_intercepts,
)
from tests.long.coverage.scenario import Scenarios

SCENARIOS = Scenarios()
scenario = SCENARIOS.add

PANEL = {"id": "id", "time": "visit"}
MMRM = "y ~ 0 + C(visit) + C(visit):baseline + C(visit):arm"


def event(rng, log_odds):
    return rng.random(np.shape(log_odds)) < expit(log_odds)


def coin(rng, n, chance=0.5):
    return (rng.random(n) < chance).astype(int)


def dropout(rng, y, log_odds):
    """Mask (people, visits) from a first event on. `log_odds` takes the last response and the change since."""
    leaves = event(rng, log_odds(y[:, :-1], np.diff(y)))
    return np.pad(np.logical_or.accumulate(leaves, axis=1), ((0, 0), (1, 0)))


def long_format(first_visit=0, **columns):
    """Give one row a person and visit, from arrays of shape (people, visits) or (people, 1)."""
    people, visits = shape = columns["y"].shape
    columns = {"id": np.arange(people)[:, None], "visit": first_visit + np.arange(visits)} | columns
    return {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}


# Straight lines


@scenario("y ~ x + z", {"x": 0.5, "z": -0.3}, 150, least_squares)
def linear(rng, n):
    """A normal covariate; MAR on the response."""
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    y = 1 + 0.5 * x - 0.3 * z + rng.normal(size=n)
    return {"y": y, "x": x, "z": z}, {"x": event(rng, y - 1.6)}


@scenario("y ~ age + female", {"age": 0.6, "female": -4}, 150, least_squares)
def response_only(rng, n):
    """Blood pressure in its own units; the response is MAR on age."""
    age, female = rng.uniform(20, 80, n).round(), coin(rng, n)
    y = 100 + 0.6 * age - 4 * female + rng.normal(0, 12, n)
    return {"y": y, "age": age, "female": female}, {"y": event(rng, 2 - 0.05 * age)}


@scenario("y ~ region + z", {"region[south]": 1, "region[west]": -0.5}, 200, least_squares)
def nominal_covariate(rng, n):
    """Three unordered levels; MAR on the response."""
    z = rng.normal(size=n)
    level = np.argmax(np.outer(z, [0, 0.6, -0.4]) + rng.gumbel([0, -0.3, -0.5], size=(n, 3)), axis=1)
    y = np.array([0, 1, -0.5])[level] + 0.4 * z + rng.normal(size=n)
    region = pd.Categorical.from_codes(level, ["north", "south", "west"])
    return {"y": y, "region": region, "z": z}, {"region": event(rng, y - 1)}


@scenario("y ~ x + smoker + w + z", {"x": 0.5, "smoker": 0.8, "w": -0.4}, 150, least_squares)
def three_covariates(rng, n):
    """Two numbers and an indicator; MAR on the response, MAR on a covariate, and MCAR."""
    z = rng.normal(size=n)
    smoker = event(rng, 0.6 * z - 0.5).astype(int)
    x = 0.4 * z + 0.6 * smoker + rng.normal(size=n)
    w = 0.4 * x - 0.3 * z + rng.normal(size=n)
    y = 0.5 * x + 0.8 * smoker - 0.4 * w + 0.3 * z + rng.normal(size=n)
    gaps = {"x": event(rng, y - 2), "smoker": event(rng, z - 1.7), "w": rng.random(n) < 0.15}
    return {"y": y, "x": x, "smoker": smoker, "w": w, "z": z}, gaps


# Curves


@scenario("y ~ x + z + I(z**2)", {"x": 0.6, "I(z ** 2)": 0.2}, 250, least_squares)
def square_of_complete(rng, n):
    """The covariate follows the square that the formula holds; MCAR."""
    z = rng.normal(size=n)
    x = 0.4 * z - 0.6 * z**2 + rng.normal(0, 0.8, n)
    y = 0.6 * x + 0.3 * z + 0.2 * z**2 + rng.normal(size=n)
    return {"y": y, "x": x, "z": z}, {"x": rng.random(n) < 0.4}


@scenario("y ~ x + I(x**2) + z", {"x": 0.5, "I(x ** 2)": 0.4}, 200, least_squares)
def square_of_incomplete(rng, n):
    """The incomplete covariate is itself squared; MAR on the response."""
    z = rng.normal(size=n)
    x = 0.4 * z + rng.normal(0, 0.9, n)
    y = 0.5 * x + 0.4 * x**2 + 0.3 * z + rng.normal(size=n)
    return {"y": y, "x": x, "z": z}, {"x": event(rng, 0.7 * y - 1.3)}


@scenario("y ~ x + bs(age, df=4)", {"x": 0.7}, 200, least_squares)
def spline_of_complete(rng, n):
    """The covariate peaks in middle age, and the response is cubic in age; MAR on the response."""
    age = rng.uniform(20, 80, n)
    span = (age - 50) / 30
    x = 2.5 * np.exp(-2 * (span + 0.1) ** 2) + rng.normal(0, 0.7, n)
    y = 0.7 * x + span - 0.8 * span**2 + 0.5 * span**3 + rng.normal(size=n)
    return {"y": y, "x": x, "age": age}, {"x": event(rng, 0.6 * y - 1.1)}


@scenario("y ~ height + age", {"height": 0.4, "age": 0.8}, 250, least_squares)
def curve_not_in_formula(rng, n):
    """Children's height levels off with age, while the formula is rightly linear; MCAR."""
    age = rng.uniform(1, 18, n)
    height = 190 - 125 * np.exp(-age / 9) + rng.normal(0, 6, n)
    y = 45 + 0.4 * height + 0.8 * age + rng.normal(0, 6, n)
    return {"y": y, "height": height, "age": age}, {"height": rng.random(n) < 0.4}


# Interactions


@scenario("y ~ x + z * arm", {"x": 0.7, "z:arm": 0.3}, 250, least_squares)
def interaction_of_complete(rng, n):
    """The covariate follows the interaction that the formula holds; MCAR."""
    z, arm = rng.normal(size=n), coin(rng, n)
    x = -0.5 * z + 1.4 * z * arm + rng.normal(0, 0.7, n)
    y = 0.7 * x + 0.2 * z + 0.4 * arm + 0.3 * z * arm + rng.normal(size=n)
    return {"y": y, "x": x, "z": z, "arm": arm}, {"x": rng.random(n) < 0.4}


@scenario("y ~ x * z", {"x": 0.5, "x:z": 0.5}, 200, least_squares)
def interaction_of_incomplete(rng, n):
    """The incomplete covariate is in a product; MAR on the response."""
    z = rng.normal(size=n)
    x = 0.4 * z + rng.normal(size=n)
    y = 0.5 * x + 0.3 * z + 0.5 * x * z + rng.normal(size=n)
    return {"y": y, "x": x, "z": z}, {"x": event(rng, 0.7 * y - 0.9)}


@scenario("y ~ x * patient", {"x": 0.4, "x:patient": 0.4}, 250, least_squares)
def unequal_spread(rng, n):
    """A marker varies more among patients than among controls, and has a slope in each; MCAR."""
    patient = coin(rng, n)
    x = patient + (0.8 + 0.6 * patient) * rng.normal(size=n)
    y = 0.4 * x + 0.3 * patient + 0.4 * x * patient + rng.normal(size=n)
    return {"y": y, "x": x, "patient": patient}, {"x": rng.random(n) < 0.35}


# Clusters


@scenario("y ~ x + (1|id)", {"x": 1}, 30, random_intercepts)
def clustered_covariate(rng, n):
    """Half of the covariate's variance lies between clusters of eight; MCAR."""
    cluster = np.repeat(np.arange(n), 8)
    x = rng.normal(0, 0.7, n)[cluster] + rng.normal(0, 0.7, cluster.size)
    y = 2 + x + rng.normal(0, 0.5, n)[cluster] + rng.normal(size=cluster.size)
    return {"y": y, "x": x, "id": cluster}, {"x": rng.random(cluster.size) < 0.4}


@scenario("y ~ funding + z + (1|id)", {"funding": 0.6, "z": 0.4}, 50, random_intercepts)
def cluster_level_covariate(rng, n):
    """Schools of two to six pupils lack a covariate altogether; MAR on the school's mean response."""
    school = np.repeat(np.arange(n), rng.integers(2, 7, n))
    funding = rng.normal(size=n)[school]
    z = 0.4 * funding + rng.normal(size=school.size)
    y = 0.6 * funding + 0.4 * z + rng.normal(0, 0.5, n)[school] + rng.normal(size=school.size)
    unreported = event(rng, np.bincount(school, y) / np.bincount(school) - 1.1)
    return {"y": y, "funding": funding, "z": z, "id": school}, {"funding": unreported[school]}


# The shapes of covariates


@scenario("y ~ x", {"x": 0.4}, 400, logistic, family="bernoulli")
def lognormal_covariate(rng, n):
    """A skewed exposure in a logistic regression; MAR on the response."""
    x = rng.lognormal(0, 0.8, n)
    y = event(rng, 0.4 * x - 1).astype(int)
    return {"y": y, "x": x}, {"x": event(rng, 1.5 * y - 1.3)}


@scenario("y ~ x + z", {"x": 0.5, "z": 0.3}, 250, least_squares)
def gamma_covariate(rng, n):
    """A waiting time, whose log is skewed to the left; MAR on the response."""
    z = rng.normal(size=n)
    x = rng.gamma(1.5, np.exp(0.3 * z))
    y = 0.5 * x + 0.3 * z + rng.normal(size=n)
    return {"y": y, "x": x, "z": z}, {"x": event(rng, 0.8 * y - 1.3)}


@scenario("y ~ share + z", {"share": 2, "z": 0.3}, 250, least_squares)
def bounded_covariate(rng, n):
    """A proportion, piled up near 1; MAR on the response."""
    z = rng.normal(size=n)
    mean = expit(1 + 0.5 * z)
    share = rng.beta(3 * mean, 3 * (1 - mean))
    y = 2 * share + 0.3 * z + rng.normal(0, 0.7, n)
    return {"y": y, "share": share, "z": z}, {"share": event(rng, 0.8 - y)}


@scenario("y ~ score + z", {"score": 0.2, "z": 0.3}, 250, least_squares)
def score_with_ceiling(rng, n):
    """Whole marks out of 30, with a quarter at the top; MAR on the response."""
    z = rng.normal(size=n)
    score = np.clip(26.5 + 2 * z + rng.normal(0, 4, n), 0, 30).round()
    y = 0.2 * score + 0.3 * z + rng.normal(size=n)
    return {"y": y, "score": score, "z": z}, {"score": event(rng, 0.8 * y - 4.8)}


@scenario("y ~ rating + z", {"rating": 0.5, "z": 0.3}, 200, least_squares)
def short_scale(rng, n):
    """A lopsided rating from 1 to 5, held as a number; MAR on the response."""
    z = rng.normal(size=n)
    rating = 1 + np.digitize(0.5 * z + rng.normal(size=n), [-1.7, -1.1, -0.6, 0.2])
    y = 0.5 * rating + 0.3 * z + rng.normal(size=n)
    return {"y": y, "rating": rating, "z": z}, {"rating": event(rng, y - 2.6)}


@scenario("y ~ amount + z", {"amount": 0.04, "z": 0.3}, 300, least_squares)
def mostly_zero_amount(rng, n):
    """Spending that is 0 for three people in five, and otherwise skewed; MAR on the response."""
    z = rng.normal(size=n)
    amount = event(rng, 0.6 * z - 0.45) * rng.gamma(2.5, 12 * np.exp(0.2 * z))
    y = 0.04 * amount + 0.3 * z + rng.normal(size=n)
    return {"y": y, "amount": amount, "z": z}, {"amount": event(rng, 0.7 * y - 1.1)}


# Other responses, and rare and large effects


@scenario("log(y) ~ log(income) + z", {"log(income)": 0.6, "z": 0.2}, 250, least_squares)
def logged_response(rng, n):
    """An elasticity, and the mean of raw spending; income is MAR on the response."""
    z = rng.normal(size=n)
    income = rng.lognormal(10 + 0.3 * z, 0.5)
    y = rng.lognormal(0.6 * np.log(income) + 0.2 * z, 0.5)
    return {"y": y, "income": income, "z": z}, {"income": event(rng, 1.5 * (np.log(y) - 6.5))}


@scenario("y ~ x + z", {"x": 0.4, "z": -0.2}, 200, poisson, family="poisson")
def small_counts(rng, n):
    """A Poisson response near 3; the covariate is MAR on it."""
    z = rng.normal(size=n)
    x = 0.4 * z + rng.normal(0, 0.9, n)
    y = rng.poisson(np.exp(1 + 0.4 * x - 0.2 * z))
    return {"y": y, "x": x, "z": z}, {"x": event(rng, 0.35 * y - 1.8)}


@scenario("y ~ z + arm", {"Intercept": 9, "arm": 0.25}, 150, negative_binomial, family="negativebinomial")
def large_counts(rng, n):
    """Daily steps near 9,000; the response is MAR on a covariate."""
    z, arm = rng.normal(size=n), coin(rng, n)
    y = rng.poisson(np.exp(9 - 0.2 * z + 0.25 * arm) * rng.gamma(6, 1 / 6, n))
    return {"y": y, "z": z, "arm": arm}, {"y": event(rng, z - 1)}


# The next three have more rows, because with fewer events in a cell even maximum likelihood is biased.


@scenario("y ~ arm + z", {"arm": 2, "z": 0.5}, 800, proportional_odds, family="cumulative")
def large_ordinal_effect(rng, n):
    """Four ordered levels, and a log odds ratio of 2; the response is MAR on a covariate."""
    z, arm = rng.normal(size=n), coin(rng, n)
    y = np.digitize(2 * arm + 0.5 * z + rng.logistic(size=n), [-0.5, 1, 2.5])
    return {"y": y, "arm": arm, "z": z}, {"y": event(rng, z - 1.3)}


@scenario("y ~ exposed + male", {"exposed": 3, "male": 0.5}, 800, logistic, family="bernoulli")
def large_odds_ratio(rng, n):
    """A log odds ratio of 3; the exposure is MAR on the response and a covariate."""
    male = coin(rng, n)
    exposed = event(rng, 0.6 * male - 0.4).astype(int)
    y = event(rng, 3 * exposed + 0.5 * male - 1.7).astype(int)
    return {"y": y, "exposed": exposed, "male": male}, {"exposed": event(rng, 1.5 * y * male - 1.6)}


@scenario("y ~ 0 + site", {"site[a]": -4, "site[b]": -3.6}, 5000, logistic, family="bernoulli")
def rare_events(rng, n):
    """Events in 2% of people, with a log odds for each site; the response is MAR on the site."""
    second = coin(rng, n)
    y = event(rng, -4 + 0.4 * second).astype(int)
    site = pd.Categorical.from_codes(second, ["a", "b"])
    return {"y": y, "site": site}, {"y": event(rng, 1.5 * second - 2.2)}


@scenario("y ~ carrier + z", {"carrier": 2, "z": 0.4}, 300, least_squares)
def rare_exposure(rng, n):
    """One person in twelve has an exposure worth two SDs; it is MAR on the response."""
    z = rng.normal(size=n)
    carrier = event(rng, 0.5 * z - 2.5).astype(int)
    y = 2 * carrier + 0.4 * z + rng.normal(size=n)
    return {"y": y, "carrier": carrier, "z": z}, {"carrier": event(rng, 0.5 * y - 1.2)}


# Panels and trials


@scenario("y ~ visit * arm + (visit|id)", {"visit": -1, "visit:arm": -0.8}, 70, completers_slopes, **PANEL)
def growth_with_dropout(rng, n):
    """Correlated intercepts and slopes over four visits; drop-out is MAR on the last response."""
    arm, visit, start = coin(rng, (n, 1)), np.arange(4), rng.normal(0, 3, (n, 1))
    slope = -1 - 0.8 * arm + 0.1 * start + rng.normal(size=(n, 1))
    y = 20 + start + slope * visit + rng.normal(0, 1.5, (n, 4))
    gone = dropout(rng, y, lambda level, _: 0.25 * (level - 19) - 1.8)
    return long_format(y=y, arm=arm), {"y": gone.ravel()}


@scenario("y ~ x + visit + (1|id)", {"x": 0.6, "visit": 0.2}, 50, random_intercepts, **PANEL)
def time_varying_covariate(rng, n):
    """A covariate with a stable part for each person, over three waves; MAR on the response."""
    visit = np.arange(3)
    x = rng.normal(0, 0.8, (n, 1)) + 0.2 * visit + rng.normal(0, 0.6, (n, 3))
    y = 0.6 * x + 0.2 * visit + rng.normal(0, 0.7, (n, 1)) + rng.normal(0, 0.8, (n, 3))
    return long_format(y=y, x=x), {"x": event(rng, 0.7 * y - 1.4).ravel()}


@scenario("y ~ arm + (1|id)", {"arm": 3}, 300, logistic_random_intercepts, family="bernoulli", **PANEL)
def binary_panel(rng, n):
    """A log odds ratio of 3 given the person, over four visits; drop-out is MAR on the last response."""
    arm = coin(rng, (n, 1))
    y = event(rng, np.repeat(3 * arm - 1.5 + rng.normal(0, 1.5, (n, 1)), 4, axis=1)).astype(int)
    return long_format(y=y, arm=arm), {"y": dropout(rng, y, lambda level, _: -1.5 - level).ravel()}


def _trial(rng, n, visits, correlation):
    """Give changes from baseline (people, visits), whose SD grows; the arms end 3 apart."""
    arm, baseline = coin(rng, (n, 1)), rng.normal(22, 4, (n, 1))
    progress = np.arange(1, visits + 1) / visits
    lags = np.abs(np.subtract.outer(np.arange(visits), np.arange(visits)))
    root = np.linalg.cholesky(0.3 + 0.7 * correlation**lags)
    residuals = (3 + 3 * progress) * (rng.normal(size=(n, visits)) @ root.T)
    y = progress * (-5 - 3 * arm - 0.4 * (baseline - 22)) + residuals
    return y, long_format(first_visit=1, y=y, arm=arm, baseline=baseline)


@scenario(MMRM, {"C(visit):arm[4]": -3}, 100, last_visit_ancova, residuals="unstructured", **PANEL)
def mmrm_four_visits(rng, n):
    """A trial that loses a third of its patients; drop-out is MAR on the last response."""
    y, columns = _trial(rng, n, 4, 0.6)
    return columns, {"y": dropout(rng, y, lambda level, _: 0.2 * level - 1.5).ravel()}


@scenario(MMRM, {"C(visit):arm[6]": -3}, 45, last_visit_ancova, residuals="unstructured", **PANEL)
def mmrm_six_visits(rng, n):
    """A small trial, with neighbouring visits correlated at 0.9; drop-out is MAR on the last response."""
    y, columns = _trial(rng, n, 6, 0.85)
    return columns, {"y": dropout(rng, y, lambda level, _: 0.15 * level - 2.7).ravel()}


# Auxiliary variables


@scenario("y ~ arm + z", {"arm": 0.5, "z": 0.4}, 200, least_squares, auxiliary=["early"])
def auxiliary_for_response(rng, n):
    """An early reading lies between treatment and response; the response is MAR on it."""
    z, arm = rng.normal(size=n), coin(rng, n)
    early = arm + 0.5 * z + rng.normal(size=n)
    y = -0.3 * arm + 0.8 * early + rng.normal(0, 0.7, n)
    return {"y": y, "arm": arm, "z": z, "early": early}, {"y": event(rng, 1.2 * early - 1.4)}


@scenario("y ~ x + z", {"x": 0.4, "z": 0.3}, 200, least_squares, auxiliary=["proxy", "flag"])
def auxiliaries_for_covariate(rng, n):
    """An incomplete proxy and an indicator follow both x and the response; x is MAR on the indicator."""
    z = rng.normal(size=n)
    x = 0.4 * z + rng.normal(size=n)
    y = 0.4 * x + 0.3 * z + rng.normal(size=n)
    proxy = x - 0.6 * y + rng.normal(0, 0.6, n)
    flag = event(rng, x + y).astype(int)
    gaps = {"x": event(rng, 2 * flag - 1.8), "proxy": rng.random(n) < 0.1}
    return {"y": y, "x": x, "z": z, "proxy": proxy, "flag": flag}, gaps


@scenario("y ~ x + z", {"x": 0.3, "z": 0.4}, 200, least_squares, missingness="observed ~ w")
def named_only_for_missingness(rng, n):
    """The response is MAR on a variable that only the missingness formula names; the covariate is MCAR."""
    z = rng.normal(size=n)
    x = 0.3 * z + rng.normal(size=n)
    y = 0.3 * x + 0.4 * z + rng.normal(size=n)
    w = 0.8 * x - 0.7 * y + rng.normal(0, 0.6, n)
    return {"y": y, "x": x, "z": z, "w": w}, {"y": event(rng, w - 1.2), "x": rng.random(n) < 0.2}


# MNAR, with the delta fixed at its true value


@scenario("y ~ x", {"x": 0.6}, 200, least_squares, missingness="observed ~ y + x", priors={"observed_y": -1})
def mnar_response(rng, n):
    """High responses go unreported."""
    x = rng.normal(size=n)
    y = 1 + 0.6 * x + rng.normal(size=n)
    return {"y": y, "x": x}, {"y": ~event(rng, 2 - y + 0.3 * x)}


@scenario(
    "y ~ arm",
    {"arm": 0.8},
    400,
    logistic,
    family="bernoulli",
    missingness="observed ~ y + arm",
    priors={"observed_y": 1.5},
)
def mnar_binary_response(rng, n):
    """Those who fail to quit smoking seldom answer, least of all among the controls."""
    arm = coin(rng, n)
    y = event(rng, 0.8 * arm - 0.8).astype(int)
    return {"y": y, "arm": arm}, {"y": ~event(rng, 1.5 * y + 0.7 * arm)}


@scenario(
    "y ~ x + z",
    {"x": 0.5, "z": 0.3},
    200,
    least_squares,
    missingness="observed(x) ~ x + y",
    priors={"observed(x)_x": -1},
)
def mnar_covariate(rng, n):
    """High values of the covariate go unreported, more so if the response is high."""
    z = rng.normal(size=n)
    x = 0.4 * z + rng.normal(size=n)
    y = 0.5 * x + 0.3 * z + rng.normal(size=n)
    return {"y": y, "x": x, "z": z}, {"x": ~event(rng, 1.1 - x - 0.5 * y)}


@scenario(
    "y ~ visit * arm + (1|id)",
    {"visit": -1, "visit:arm": -1},
    80,
    random_intercepts,
    missingness="dropout ~ level + change",
    priors={"dropout_change": 0.4},
    **PANEL,
)
def mnar_dropout(rng, n):
    """Patients leave when they get worse, over three visits."""
    arm = coin(rng, (n, 1))
    y = 20 - (1 + arm) * np.arange(3) + rng.normal(0, 2.5, (n, 1)) + rng.normal(0, 2, (n, 3))
    gone = dropout(rng, y, lambda level, change: 0.2 * (level - 20) + 0.4 * change - 1.1)
    return long_format(y=y, arm=arm), {"y": gone.ravel()}
