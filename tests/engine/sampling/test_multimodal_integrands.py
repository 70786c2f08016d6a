"""Unknowns with several separate explanations, against likelihoods written by hand. All data are simulated."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf

GRID = np.linspace(-2.5, 2.5, 251)


def assert_exact(model, label, log_likelihood, integrate=True):
    """Compare the one free parameter, which has a standard normal prior, and each person's likelihood."""
    fit = model.update(priors={label: bmb.Prior("Normal", mu=0, sigma=1)}).fit(
        random_seed=1, progressbar=False, integrate=integrate
    )
    chances = special.softmax([log_likelihood(value).sum() - value**2 / 2 for value in GRID])
    mean = chances @ GRID
    sd = np.sqrt(chances @ (GRID - mean) ** 2)
    (found,) = fit.summary().itertuples()
    assert found.mean == pytest.approx(mean, abs=0.1 * sd)
    assert found.sd == pytest.approx(sd, rel=0.1)
    first = fit.idata["log_likelihood"].to_dataset().to_dataarray().values[0, 0, 0]
    np.testing.assert_allclose(first, log_likelihood(fit.draws()[label].iloc[0]), atol=0.02)


def over_levels(g, log_odds, given):
    parts = [
        np.where(g == 1 - k, -np.inf, given(k) + special.log_expit((2 * k - 1) * log_odds)) for k in (0, 1)
    ]
    return np.logaddexp(*parts)


def gaps(rng, values, share=0.4):
    return np.where(rng.random(values.size) < share, np.nan, values)


@pytest.mark.parametrize("noise", [0.3, 0.03])
def test_a_number_has_a_mode_for_each_value_of_a_missing_level(noise):
    rng = np.random.default_rng(0)
    g, x = rng.integers(0, 2, 120) * 1.0, rng.standard_normal(120)
    y, g, x = rng.normal(3 * g + 2 * x, noise), gaps(rng, g), gaps(rng, x)
    model = mf.Model(
        "y ~ 0 + g + x",
        pd.DataFrame({"y": y, "g": g, "x": x}),
        impute=["g ~ 1", "x ~ 1"],
        priors={"g": 3, "x": 2, "sigma": noise, "x_Intercept": 0, "x_sigma": 1},
    )

    def given(k):
        seen = stats.norm.logpdf(x) + stats.norm.logpdf(y, 3 * k + 2 * x, noise)
        return np.where(np.isnan(x), stats.norm.logpdf(y, 3 * k, np.hypot(2, noise)), seen)

    assert_exact(model, "g_Intercept", lambda log_odds: over_levels(g, log_odds, given))


def test_two_levels_and_a_count_add_up_their_modes():
    rng = np.random.default_rng(0)
    (g, h), k, x = rng.integers(0, 2, (2, 80)), rng.poisson(0.7, 80), rng.standard_normal(80)
    y, lost = rng.normal(2 * (g + h + k + x), 0.15), rng.random(80) < 0.2
    data = pd.DataFrame({"g": g, "h": h, "k": k, "x": x}).mask(pd.Series(lost), axis=0).assign(y=y)
    model = mf.Model(
        "y ~ 0 + g + h + k + x",
        data,
        impute=["g ~ 1", "h ~ 1", mf.Impute("k ~ 1", family="poisson"), "x ~ 1"],
        priors=dict.fromkeys("ghkx", 2)
        | dict.fromkeys(["h_Intercept", "x_Intercept"], 0)
        | {"sigma": 0.15, "x_sigma": 1, "k_Intercept": np.log(0.7)},
    )
    others, counts = np.meshgrid((0, 1), np.arange(20))
    seen = (
        stats.norm.logpdf(x) + stats.norm.logpdf(y, 2 * (g + h + k + x), 0.15) + stats.poisson.logpmf(k, 0.7)
    )

    def given(level):
        parts = stats.norm.pdf(y[:, None, None], 2 * (level + others + counts), np.hypot(2, 0.15))
        return np.log(0.5) + np.where(
            lost, np.log((parts * stats.poisson.pmf(counts, 0.7)).sum(axis=(1, 2))), seen
        )

    both = [given(0), given(1)]
    assert_exact(model, "g_Intercept", lambda log_odds: over_levels(data.g, log_odds, both.__getitem__))


def test_a_missing_response_lies_far_apart_under_the_values_of_a_missing_level():
    rng = np.random.default_rng(0)
    g = rng.integers(0, 2, 120) * 1.0
    y = rng.normal(20 * g)
    y, g = np.where(rng.random(120) < special.ndtr(0.5 - 0.05 * y), y, np.nan), gaps(rng, g)
    model = mf.Model(
        "y ~ 0 + g",
        pd.DataFrame({"y": y, "g": g}),
        missingness=mf.Missingness("observed ~ y", link="probit"),
        priors={"g": 20, "sigma": 1, "observed_Intercept": 0.5, "observed_y": -0.05},
    )

    def given(k):
        seen = stats.norm.logpdf(y, 20 * k) + special.log_ndtr(0.5 - 0.05 * y)
        return np.where(np.isnan(y), special.log_ndtr((k - 0.5) / np.hypot(1, 0.05)), seen)

    assert_exact(model, "g_Intercept", lambda log_odds: over_levels(g, log_odds, given))


def test_a_person_effect_has_a_mode_for_each_value_of_a_missing_level():
    rng = np.random.default_rng(0)
    g = rng.integers(0, 2, 60) * 1.0
    y = rng.poisson(np.exp(3 + 1.5 * g + rng.standard_normal(60)), (3, 60))
    g = gaps(rng, g)
    model = mf.Model(
        "y ~ g + (1|id)",
        pd.DataFrame({"y": y.ravel(), "g": np.tile(g, 3), "id": np.tile(np.arange(60), 3)}),
        family="poisson",
        id="id",
        priors={"Intercept": 3, "g": 1.5, "1|id_sigma": 1},
    )
    effects, step = np.linspace(-6, 6, 2401, retstep=True)
    joint = [stats.poisson.logpmf(y[..., None], np.exp(3 + 1.5 * k + effects)).sum(axis=0) for k in (0, 1)]
    given = special.logsumexp(np.array(joint) + stats.norm.logpdf(effects), axis=2, b=step)
    assert_exact(model, "g_Intercept", lambda log_odds: over_levels(g, log_odds, given.__getitem__))


def test_two_gaps_in_a_product_can_both_change_sign():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0.3, 1, 60), rng.standard_normal(60)
    y, lost = rng.normal(2 * a * b, 0.4), rng.random(60) < 0.3
    model = mf.Model(
        "y ~ 0 + a:b",
        pd.DataFrame({"y": y, "a": np.where(lost, np.nan, a), "b": np.where(lost, np.nan, b)}),
        impute=["a ~ 1", "b ~ 1"],
        priors={"a:b": 2, "sigma": 0.4, "a_sigma": 1, "b_Intercept": 0, "b_sigma": 1},
    )
    values, step = np.linspace(-8, 8, 1601, retstep=True)
    given_a = stats.norm.pdf(y[:, None], 0, np.hypot(2 * values, 0.4)) * step
    rest = stats.norm.logpdf(b) + stats.norm.logpdf(y, 2 * a * b, 0.4)

    def log_likelihood(mean):
        return np.where(
            lost, np.log(given_a @ stats.norm.pdf(values, mean)), rest + stats.norm.logpdf(a, mean)
        )

    assert_exact(model, "a_Intercept", log_likelihood)


@pytest.mark.parametrize("integrate", [True, False])
@pytest.mark.parametrize("noise", [0.02, 0.2])
def test_under_t_errors_a_missing_covariate_may_or_may_not_explain_an_outlier(noise, integrate):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(120)
    y, lost = x + noise * rng.standard_t(3, 120), rng.random(120) < 0.4
    y[lost & (np.arange(120) % 2 == 0)] += 5
    model = mf.Model(
        "y ~ 0 + x",
        pd.DataFrame({"y": y, "x": np.where(lost, np.nan, x)}),
        "t",
        impute="x ~ 1",
        priors={"nu": 3, "sigma": noise, "x": 1, "x_sigma": 1},
    )
    values, step = np.linspace(-12, 12, 12001, retstep=True)
    given_x = stats.t.pdf(y[:, None], 3, values, noise) * step

    def log_likelihood(mean):
        seen = stats.t.logpdf(y, 3, x, noise) + stats.norm.logpdf(x, mean)
        return np.where(lost, np.log(given_x @ stats.norm.pdf(values, mean)), seen)

    assert_exact(model, "x_Intercept", log_likelihood, integrate)


@pytest.mark.parametrize("integrate", [True, False])
def test_under_t_errors_a_person_effect_may_follow_either_of_two_discordant_repeats(integrate):
    rng = np.random.default_rng(0)
    y = rng.standard_normal(80) + 0.05 * rng.standard_t(3, (2, 80))
    y[1, :30] += 3
    model = mf.Model(
        "y ~ 1 + (1|id)",
        pd.DataFrame({"y": y.ravel(), "id": np.tile(np.arange(80), 2)}),
        "t",
        id="id",
        priors={"nu": 3, "sigma": 0.05, "1|id_sigma": 1},
    )
    levels, step = np.linspace(-9, 9, 6001, retstep=True)
    given_level = stats.t.pdf(y[..., None], 3, levels, 0.05).prod(axis=0) * step
    assert_exact(
        model, "Intercept", lambda mean: np.log(given_level @ stats.norm.pdf(levels, mean)), integrate
    )
