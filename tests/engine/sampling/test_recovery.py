"""With the true delta fixed, a fit recovers the truth from simulated data whose complete cases are biased."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf

pytestmark = pytest.mark.slow
N = 6000


def factor(codes, ordered):
    return pd.Categorical.from_codes(codes, list("abc"), ordered)


def ordinal(rng, eta):
    return factor(np.digitize(eta + rng.logistic(size=eta.size), [-0.5, 1]), True)


def nominal(rng, eta):
    return factor(
        (np.column_stack([0 * eta, eta, -eta]) + rng.gumbel(size=(eta.size, 3))).argmax(axis=1), False
    )


# For each family: draws given the linear predictor, the other parameters, and the true delta.
FAMILIES = {
    "gaussian": (lambda rng, eta: rng.normal(eta, 0.8), {"sigma": 0.8}, 1),
    "t": (lambda rng, eta: eta + 0.8 * rng.standard_t(5, eta.size), {"sigma": 0.8, "nu": 5}, 1),
    "skewnormal": (
        lambda rng, eta: stats.skewnorm.rvs(2, eta, 1.5, random_state=rng),
        {"sigma": 1.5, "alpha": 2},
        -1,
    ),
    "lognormal": (lambda rng, eta: rng.lognormal(eta, 0.6), {"sigma": 0.6}, -0.6),
    "gamma": (lambda rng, eta: rng.gamma(3, np.exp(eta) / 3), {"alpha": 3}, -0.6),
    "beta": (lambda rng, eta: rng.beta(6 * special.expit(eta), 6 * special.expit(-eta)), {"kappa": 6}, -3),
    "bernoulli": (lambda rng, eta: rng.binomial(1, special.expit(eta)), {}, -1.5),
    "binomial": (lambda rng, eta: rng.binomial(8, special.expit(eta)), {}, -0.5),
    "poisson": (lambda rng, eta: rng.poisson(np.exp(eta)), {}, -0.6),
    "negativebinomial": (
        lambda rng, eta: rng.negative_binomial(3, 3 / (3 + np.exp(eta))),
        {"alpha": 3},
        -0.6,
    ),
    "cumulative": (ordinal, {}, [-1, -2]),
    "categorical": (nominal, {}, [-1.5, 0.5]),
}


def columns(values):
    """Give a variable's design columns, and the ends of their labels."""
    if isinstance(values, pd.Categorical):
        return np.column_stack([values == "b", values == "c"]), ["[b]", "[c]"]
    return np.asarray(values, float)[:, None], [""]


def assert_recovers(model, truth):
    def scores(model):
        summary = model.fit(random_seed=1, progressbar=False).summary()
        return ((summary["mean"] - pd.Series(truth)) / summary.sd).dropna().abs()

    ours = scores(model)
    assert set(ours.index) == set(truth)
    assert ours.max() < 3.5, ours
    assert scores(model.complete_cases()).max() > 4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_response(family):
    rng, (draw, others, delta) = np.random.default_rng(0), FAMILIES[family]
    data = pd.DataFrame({"z": rng.standard_normal(N), "n": 8})
    y = draw(rng, 0.3 + 0.5 * data.z.to_numpy())
    design, ends = columns(y)
    data["y"] = pd.Series(y).where(
        0.7 + (design - design.mean(axis=0)) @ np.atleast_1d(delta) > rng.logistic(size=N)
    )
    truth = {
        "cumulative": {"z": 0.5, "threshold[0]": -0.8, "threshold[1]": 0.7},
        "categorical": {"Intercept[b]": 0.3, "z[b]": 0.5, "Intercept[c]": -0.3, "z[c]": -0.5},
    }.get(family, {"Intercept": 0.3, "z": 0.5} | others)
    deltas = {f"observed_y{end}": value for end, value in zip(ends, np.atleast_1d(delta), strict=True)}
    formula = "p(y, n) ~ z" if family == "binomial" else "y ~ z"
    link = "log" if family == "gamma" else None
    model = mf.Model(formula, data, family, link=link, missingness="observed ~ y", priors=deltas)
    assert_recovers(model, truth)


@pytest.mark.parametrize(
    "family", ["gaussian", "lognormal", "poisson", "bernoulli", "cumulative", "categorical"]
)
def test_a_covariate(family):
    """Whether x is seen depends on x and on the response."""
    rng, (draw, _, delta) = np.random.default_rng(0), FAMILIES[family]
    data = pd.DataFrame({"z": rng.standard_normal(N)})
    x = draw(rng, 0.3 + 0.5 * data.z.to_numpy())
    design, ends = columns(x)
    data["y"] = rng.normal(1 - 0.4 * data.z + 0.6 * design.sum(axis=1))
    log_odds = design @ np.atleast_1d(delta) + data.y
    data["x"] = pd.Series(x).where(0.7 + log_odds - log_odds.mean() > rng.logistic(size=N))
    model = mf.Model(
        "y ~ z + x",
        data,
        impute=mf.Impute("x ~ z", family=family),
        missingness="observed(x) ~ x + y",
        priors={f"observed(x)_x{end}": value for end, value in zip(ends, np.atleast_1d(delta), strict=True)},
    )
    assert_recovers(model, {"Intercept": 1, "z": -0.4, "sigma": 1} | {f"x{end}": 0.6 for end in ends})


@pytest.mark.parametrize("size", [3, 12], ids=["person", "cluster"])
def test_a_covariate_that_belongs_to_a_group(size):
    rng, group = np.random.default_rng(0), np.arange(N) // size
    x = rng.binomial(1, 0.4, N // size)
    data = pd.DataFrame({"id": np.arange(N) // 3, "t": np.arange(N) % 3, "g": group})
    data["x"] = np.where(1.8 - 1.5 * x > rng.logistic(size=x.size), x, np.nan)[group]
    y = rng.normal(1 + 0.6 * x[group] + rng.normal(0, 0.5, x.size)[group])
    data["y"] = np.where(y > rng.logistic(size=N), y, np.nan)
    factor = "id" if size == 3 else "g"
    model = mf.Model(
        f"y ~ x + (1|{factor})",
        data,
        missingness=["observed ~ y", "observed(x) ~ x"],
        id="id",
        time="t",
        priors={"observed_y": 1, "observed(x)_x": -1.5},
    )
    truth = {
        "Intercept": 1,
        "x": 0.6,
        "sigma": 1,
        f"1|{factor}_sigma": 0.5,
        "x_Intercept": special.logit(0.4),
    }
    assert_recovers(model, truth)
