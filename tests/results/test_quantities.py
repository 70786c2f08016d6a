import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import mnarformula as mf
from mnarformula.results import latent_draws as states
from mnarformula.results.estimands import AVERAGE_MEDIAN, AverageMedian
from mnarformula.results.quantities import quantity_draws


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    size = 60
    frame = pd.DataFrame(
        {"x": rng.normal(size=size), "g": rng.choice(["a", "b"], size), "site": np.arange(size) % 6}
    )
    return frame.assign(
        y=np.exp(rng.normal(size=size)),
        event=rng.integers(2, size=size),
        count=rng.poisson(2, size),
        grade=pd.Categorical(rng.choice(["lo", "mid", "hi"], size), ["lo", "mid", "hi"], ordered=True),
    )


BETA = {"Intercept": 0.3, "x": 0.5, "g[b]": -0.4, "x:g[b]": 0.8}


def eta(data, b):
    return 0.3 + 0.5 * data.x + b * (-0.4 + 0.8 * data.x)


def value(fit, quantity):
    """The posterior mean for the sample's own people, which the bootstrap's noise would blur."""
    (draws,) = quantity_draws(fit.model.built, fit.posterior, quantity, resample=False).values()
    return draws.mean()


def test_linear_model_with_changed_units(data, fit_at):
    fit = fit_at(mf.Model("I(y / 10) ~ x * g", data), BETA, 8)
    a, b = eta(data, 0).mean(), eta(data, 1).mean()
    assert value(fit, mf.Contrast("g", "b", "a")) == pytest.approx(b - a)
    assert value(fit, mf.Contrast("g", "b", "a", scale="difference")) == pytest.approx(10 * (b - a))
    assert value(fit, mf.Contrast("g", "b", "a", scale="ratio")) == pytest.approx(b / a)
    assert value(fit, mf.Contrast("g", "b", "a", at={"x": 2})) == pytest.approx(1.2)
    assert value(fit, mf.Contrast("x", 3, 1, at={"g": "b"})) == pytest.approx(2.6)
    assert value(fit, mf.Mean()) == pytest.approx(data.y.mean())
    assert value(fit, mf.Mean({"g": "a"}, scale="link")) == pytest.approx(a)


@pytest.mark.parametrize(
    ("response", "mean"),
    [
        ("log(y)", lambda e: np.exp(e + 0.125)),
        ("log10(y)", lambda e: 10**e * np.exp(np.log(10) ** 2 / 8)),
        ("sqrt(y)", lambda e: (e + 5) ** 2 + 0.25),
    ],
)
def test_a_transformed_response_gives_arithmetic_means(data, fit_at, response, mean):
    values = BETA | {"sigma": 0.5, "Intercept": 0.3 + 5 * (response == "sqrt(y)")}
    fit = fit_at(mf.Model(f"{response} ~ x * g", data), values, 8)
    a, b = mean(eta(data, 0)).mean(), mean(eta(data, 1)).mean()
    assert value(fit, mf.Mean({"g": "a"})) == pytest.approx(a)
    assert value(fit, mf.Contrast("g", "b", "a", scale="difference")) == pytest.approx(b - a)
    assert value(fit, mf.Contrast("g", "b", "a", scale="ratio")) == pytest.approx(b / a)


def test_t_errors_under_a_log_have_medians_and_no_mean(data, fit_at):
    fit = fit_at(mf.Model("log(y) ~ x * g", data, "t"), BETA | {"nu": 4}, 1000)
    for quantity in (mf.Mean(), mf.Contrast("g", "b", "a", statistic="mean")):
        with pytest.raises(mf.MnarError, match=r"no mean.*Median"):
            fit.estimate(quantity)

    def quantile(b, q):
        return np.exp(optimize.brentq(lambda at: stats.t.cdf(at - eta(data, b), 4).mean() - q, -9, 9))

    assert value(fit, mf.Quantile(0.75, {"g": "b"})) == pytest.approx(quantile(1, 0.75), rel=0.02)
    ratio = mf.Contrast("g", "b", "a", scale="ratio")
    assert value(fit, ratio) == pytest.approx(quantile(1, 0.5) / quantile(0, 0.5), rel=0.02)
    assert fit.estimate(ratio).index.item() == "g: b / a (median)"


def test_the_average_of_conditional_medians(data, fit_at):
    fit = fit_at(mf.Model("log(y) ~ x * g + (1|site)", data, "t"), BETA, 8)
    a, b = np.exp(eta(data, 0)).mean(), np.exp(eta(data, 1)).mean()
    assert value(fit, AverageMedian({"g": "a"})) == pytest.approx(a)
    ratio = mf.Contrast("g", "b", "a", scale="ratio", statistic=AVERAGE_MEDIAN)
    assert value(fit, ratio) == pytest.approx(b / a)
    assert fit.estimate(AverageMedian()).index.item() == "average conditional median"


@pytest.mark.parametrize(
    ("response", "family", "link", "mean"),
    [
        ("event", "bernoulli", "logit", special.expit),
        ("event", "bernoulli", "cloglog", lambda e: -np.expm1(-np.exp(e))),
        ("count", "poisson", None, np.exp),
        ("y", "lognormal", None, lambda e: np.exp(e + 0.5)),
    ],
)
def test_means_are_over_correlated_group_effects(data, fit_at, response, family, link, mean):
    model = mf.Model(f"{response} ~ x * g + (x|site)", data.assign(site=data.index % 30), family, link=link)
    fit = fit_at(model, BETA | {"1|site_sigma": 3, "x|site_sigma": 0.5, "corr(1|site, x|site)": 0.6}, 8)
    spread = np.sqrt(9 + 2 * 0.6 * 3 * 0.5 * 2 + 1)
    exact = integrate.quad(lambda z: mean(1.3 + spread * z) * stats.norm.pdf(z), -12, 12)[0]
    assert value(fit, mf.Mean({"x": 2, "g": "a"})) == pytest.approx(exact, rel=1e-5)


def test_ordinal_and_nominal_responses(data, fit_at):
    ordinal = fit_at(
        mf.Model("grade ~ x", data, "cumulative"), {"x": 1, "threshold[0]": -1, "threshold[1]": 1}, 8
    )
    assert value(ordinal, mf.Mean({"x": 2}, category="hi")) == pytest.approx(special.expit(1))
    assert value(ordinal, mf.Mean({"x": 2})) == pytest.approx(special.expit(1) + special.expit(3))
    assert value(ordinal, mf.Mean(category="hi")) == pytest.approx((data.grade == "hi").mean())
    nominal = fit_at(mf.Model("grade ~ x", data, "categorical"), {"x[hi]": 2}, 8)
    assert value(nominal, mf.Mean({"x": 1}, category="hi")) == pytest.approx(special.softmax([0, 0, 2])[2])
    assert value(nominal, mf.Contrast("x", 1, 0, category="hi")) == pytest.approx(2)
    with pytest.raises(mf.MnarError, match="pass `category`"):
        nominal.estimate(mf.Mean())


@pytest.mark.parametrize("spread", [0.8, 3])
def test_nominal_chances_are_over_each_levels_effects(data, fit_at, spread):
    model = mf.Model("grade ~ x + (1|site)", data, "categorical")
    fit = fit_at(model, {"Intercept[hi]": 1, "1|site_sigma[mid]": spread, "1|site_sigma[hi]": spread}, 8)
    z = np.linspace(-7, 7, 141)
    odds, weights = np.exp(spread * z), special.softmax(-0.5 * z**2)
    exact = weights @ (np.e * odds / (1 + odds[:, None] + np.e * odds)) @ weights
    assert value(fit, mf.Mean({"x": 0}, category="hi")) == pytest.approx(exact, abs=1e-3)


def test_imputed_covariates_count_and_are_drawn_only_if_needed(data, fit_at, monkeypatch):
    gaps = data.index < 30
    model = mf.Model("log(y) ~ x + g", data.assign(g=data.g.mask(gaps)), impute="g ~ 1")
    fit = fit_at(model, {"g[b]": 1.5, "g_Intercept": 0.5})
    z = np.log(data.y)
    chance = np.where(
        gaps, special.expit(0.5 + stats.norm.logpdf(z, 1.5) - stats.norm.logpdf(z)), data.g == "b"
    )
    found = fit.estimate(mf.Mean(scale="link")).iloc[0]
    assert found["mean"] == pytest.approx(1.5 * chance.mean(), abs=4 * found["mcse_mean"])
    # Rubin's rules: the variance between imputations, and that of a share of 60.
    between, within = (chance * (1 - chance)).sum() / 60**2, chance.mean() * (1 - chance.mean()) / 60
    assert found["sd"] == pytest.approx(1.5 * np.sqrt(between + within), rel=0.07)

    monkeypatch.setattr(states, "draw_unknowns", None)
    assert value(fit, mf.Contrast("g", "b", "a", scale="difference")) == pytest.approx(
        np.expm1(1.5) * np.exp(0.5)
    )
    assert value(fit, mf.Contrast("x", 1, 0, scale="ratio")) == pytest.approx(1)


def test_a_time_picks_out_its_wave(make_trial, fit_at):
    data = make_trial().assign(dose=lambda d: d.week**2 + d.id % 3)
    fit = fit_at(mf.Model("y ~ week + dose", data, id="id", time="week"), {"week": 1, "dose": 2}, 8)
    assert value(fit, mf.Mean({"week": 0})) == pytest.approx(data.y[data.week == 0].mean())
    last = mf.Mean({"week": 3}, scale="link")
    assert value(fit, last) == pytest.approx(3 + 2 * data.dose[data.week == 3].mean())
    assert value(fit, mf.Mean({"week": 2.5})) == pytest.approx(2.5 + 2 * data.dose.mean())
    assert value(fit, mf.Contrast("week", 3, 0)) == pytest.approx(3)


def test_labels_functions_and_names(data, fit_at):
    fit = fit_at(mf.Model("y ~ pw(x, 0)", data), {"pw(x, 0)[<0]": 2}, 8)
    table = fit.estimate({"one": "pw(x,0)[<0]", "two": lambda d: d["pw(x, 0)[<0]"] + d.sigma})
    assert table["mean"].to_dict() == {"one": 2, "two": 3}
    assert list(fit.estimate(["sigma", mf.Contrast("x", 1, 0)]).index) == ["sigma", "x: 1 - 0"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "sigmaa", "Did you mean 'sigma'"),
        (lambda: 3, "must be a label"),
        (lambda: mf.Mean, "must be a label"),
        (lambda: {}, "at least one"),
        (lambda: lambda d: d["nothing"], "draws lack"),
        (lambda: lambda d: 1.0, "one number for each"),
        (lambda: lambda d: d.x / 0, "not a finite number"),
        (lambda: mf.Contrast("g", "B", "a"), "levels are 'a', 'b'"),
        (lambda: mf.Contrast("event", 1, 0), "not a covariate"),
        (lambda: mf.Contrast("x", "high", 0), "holds numbers"),
        (lambda: mf.Contrast("site", 9, 0), "no row where 'site' is 9"),
        (lambda: mf.Contrast("g", "b", "a", at={"g": "a"}), "cannot also be in `at`"),
        (lambda: mf.Contrast("g", "b", "a", scale="odds"), "`scale` must be"),
        (lambda: mf.Mean(at="g"), "`at` must map"),
        (lambda: mf.Mean(at={"x": [1, 2]}), "holds numbers"),
        (lambda: mf.Mean(category="hi"), "cumulative and categorical"),
        (lambda: mf.Quantile(90), "between 0 and 1"),
        (lambda: mf.Contrast("g", "b", "a", statistic="mode"), "'mean' or 'median'"),
        (lambda: mf.Contrast("g", "b", "a", scale="link", statistic="median"), "To compare medians"),
        (lambda: mf.Mean(of="count"), "not in the model.*auxiliary"),
        (lambda: mf.Mean({"g": "a"}, of="x"), "use `where` or `by`"),
        (lambda: mf.Mean(where="x"), "must be a condition"),
        (lambda: mf.Mean(where="x > 99"), "no rows among those with x > 99"),
        (lambda: mf.Mean(where=["x"]), "must be text"),
        (lambda: mf.Mean({"g": "a"}, where="y > 1"), "picked by the response"),
        (lambda: mf.Mean(by="gg"), "must name a variable"),
        (lambda: mf.Mean(by="g") - mf.Mean(by="site"), "same `by`"),
        (lambda: mf.Mean() + None, "combined with another"),
    ],
)
def test_bad_quantities_are_refused(data, fit_at, make, message):
    fit = fit_at(mf.Model("y ~ x + g + C(site)", data), {}, 8)
    with pytest.raises(mf.MnarError, match=message):
        fit.estimate(make())
