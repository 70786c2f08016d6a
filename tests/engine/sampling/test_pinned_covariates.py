"""Missing covariates that the response pins down tightly. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf


@pytest.mark.parametrize(
    ("term", "curve", "noise"), [("x", lambda x: x, 0.003), ("I(x**2)", np.square, 0.15)]
)
def test_the_covariate_mean_matches_a_sum_over_a_fine_grid(term, curve, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(0.3, 1, 150)
    y, seen = curve(x) + noise * rng.standard_normal(x.size), rng.random(x.size) > 0.4
    priors = {term: 1, "sigma": noise, "x_sigma": 1}
    model = mf.Model(f"y ~ 0 + {term}", pd.DataFrame({"x": np.where(seen, x, np.nan), "y": y}), priors=priors)
    fit = model.fit(random_seed=1, progressbar=False)

    means, values = np.linspace(-0.5, 1.1, 161), np.linspace(-6, 6, 24_001)
    joint = stats.norm.pdf(y[~seen, None], curve(values), noise) @ stats.norm.pdf(values[:, None], means)
    prior = dict(model.spec.parameters[model.spec.position["x_Intercept"]].prior.arguments)
    logp = np.log(joint).sum(axis=0) + stats.norm.logpdf(x[seen, None], means).sum(axis=0)
    chances = special.softmax(logp + stats.norm.logpdf(means, prior["mu"], prior["sigma"]))
    mean = chances @ means
    sd = np.sqrt(chances @ (means - mean) ** 2)
    found = fit.summary().loc["x_Intercept"]
    assert found["mean"] == pytest.approx(mean, abs=0.1 * sd)
    assert found["sd"] == pytest.approx(sd, rel=0.1)

    weights = stats.norm.pdf(y[~seen, None], curve(values), noise) * stats.norm.pdf(values, mean)
    expected = weights @ values / weights.sum(axis=1)
    np.testing.assert_allclose(fit.imputations()["mean"], expected, atol=0.15)


def test_sampled_values_with_separate_modes_visit_both():
    rng = np.random.default_rng(0)
    x = rng.normal(0.3, 1, 100)
    data = pd.DataFrame({"x": np.where(rng.random(100) > 0.3, x, np.nan), "y": rng.normal(x**2, 0.1)})
    priors = {"I(x**2)": 1, "sigma": 0.1, "x_sigma": 1}
    model = mf.Model("y ~ 0 + I(x**2)", data, impute="x ~ 1", priors=priors)
    fit = model.fit(random_seed=1, progressbar=False, integrate=False)

    values, mean = np.linspace(-6, 6, 6001), fit.summary().loc["x_Intercept", "mean"]
    weights = stats.norm.pdf(data.y[data.x.isna()].to_numpy()[:, None], values**2, 0.1)
    weights *= stats.norm.pdf(values, mean)
    np.testing.assert_allclose(fit.imputations()["mean"], weights @ values / weights.sum(axis=1), atol=0.15)
