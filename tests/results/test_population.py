"""Means and quantiles of a population, against pandas, t intervals and regressions on completed data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mnarformula as mf

SIZE = 400


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=SIZE), rng.choice(["a", "b"], SIZE)
    return pd.DataFrame(
        {"x": x, "g": g, "y": np.exp(2 + 0.5 * x + 0.3 * (g == "b") + rng.normal(0, 0.4, SIZE))}
    )


def assert_is_t_interval(found, values, rel=0.1):
    assert found["mean"] == pytest.approx(np.mean(values), abs=0.1 * stats.sem(values))
    width = 2 * stats.t.isf(0.025, len(values) - 1) * stats.sem(values)
    assert found["upper"] - found["lower"] == pytest.approx(width, rel=rel)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + g", "gaussian"), ("log(y) ~ x + g", "gaussian"), ("y ~ x + g", "lognormal")],
)
def test_complete_data_give_the_usual_intervals_whatever_the_model(data, fit_at, formula, family):
    fit = fit_at(mf.Model(formula, data, family), {})
    for quantity, values in [
        (mf.Mean(), data.y),
        (mf.Mean(of="x"), data.x),
        (mf.Mean(of="I(y > 10)"), data.y > 10),
        (mf.Mean(of="g", category="b"), data.g == "b"),
        (mf.Mean(where="(g == 'a') & (x > 0)"), data.query("g == 'a' and x > 0").y),
    ]:
        assert_is_t_interval(fit.estimate(quantity).iloc[0], values.astype(float))


@pytest.mark.parametrize("q", [0.25, 0.5, 0.9])
def test_a_quantile_has_the_interval_of_its_order_statistics(data, fit_at, q):
    fit = fit_at(mf.Model("log(y) ~ x", data), {})
    found = fit.estimate(mf.Quantile(q)).iloc[0]
    shares = [(data.y < found[column]).mean() for column in ("lower", "mean", "upper")]
    error = np.sqrt(q * (1 - q) / SIZE)
    assert shares == pytest.approx(q + error * np.array([-1.96, 0, 1.96]), abs=0.5 * error)
    assert fit.draws([mf.Median(), mf.Quantile(0.5)]).diff(axis=1).iloc[:, 1].eq(0).all()


def test_subgroups_and_arithmetic(data, fit_at):
    fit = fit_at(mf.Model("y ~ x + g", data), {"x": 2})
    a, b = (mf.Mean(where=f"g == '{level}'") for level in "ab")
    draws = fit.draws(
        {"y": mf.Mean(by="g"), "gap": b - a, "net": 3 * a - "x" + 1, "all": mf.Mean({"g": "a"})}
    )
    assert list(draws) == ["y, g = a", "y, g = b", "gap", "net", "all"]
    np.testing.assert_allclose(draws["gap"], draws["y, g = b"] - draws["y, g = a"])
    np.testing.assert_allclose(draws["net"], 3 * draws["y, g = a"] - 1)
    assert draws["gap"].std() == pytest.approx(np.linalg.norm(data.groupby("g").y.sem()), rel=0.1)
    assert draws["all"].mean() == pytest.approx(2 * data.x.mean(), abs=0.01)
    names = fit.estimate([a, mf.Mean({"g": "a"})]).index
    assert list(names) == ["mean among those with g == 'a'", "mean with everyone at g = a"]


def test_a_subgroup_follows_its_imputations(data, fit_at):
    gaps = data.index < 200
    fit = fit_at(
        mf.Model("log(y) ~ g", data.assign(g=data.g.mask(gaps)), impute="g ~ 1"),
        {"Intercept": 1.5, "g[b]": 1},
    )
    odds = stats.norm.logpdf(np.log(data.y), 2.5) - stats.norm.logpdf(np.log(data.y), 1.5)
    chance = np.where(gaps, special.expit(odds), data.g == "b")
    found = fit.estimate(mf.Mean(where="g == 'b'")).iloc[0]
    assert found["mean"] == pytest.approx(np.average(data.y, weights=chance), abs=4 * found["mcse_mean"])


def test_clusters_are_what_was_sampled(fit_at):
    rng, site = np.random.default_rng(0), np.arange(600) % 30
    frame = pd.DataFrame({"site": site, "y": rng.normal(size=30)[site] + rng.normal(size=600)})
    found = fit_at(mf.Model("y ~ (1|site)", frame), {}).estimate(mf.Mean()).iloc[0]
    assert_is_t_interval(found, frame.groupby("site").y.mean())


def test_few_groups_under_a_log_link_do_not_explode():
    rng, site = np.random.default_rng(0), np.arange(120) % 4
    frame = pd.DataFrame(
        {"site": site, "x": rng.normal(size=120), "y": rng.poisson(np.array([3, 4, 5, 8])[site])}
    )
    fit = mf.Model("y ~ x + (1|site)", frame, "poisson").fit(random_seed=1, progressbar=False)
    table = fit.estimate([mf.Mean(), mf.Mean({"x": 0})])
    assert table["mean"].tolist() == pytest.approx([frame.y.mean()] * 2, rel=0.05)
    means = frame.groupby("site").y.mean()
    assert (table["lower"] < means.mean() - 1.5 * means.sem()).all()
    assert table["upper"].between(means.mean() + 2 * means.sem(), 3 * means.mean()).all()


def test_a_share_that_nobody_has_is_not_certainly_0(data, fit_at):
    found = fit_at(mf.Model("y ~ x", data), {}).estimate(mf.Mean(of="I(y < 0)")).iloc[0]
    assert found["upper"] == pytest.approx(stats.beta.ppf(0.975, 0.5, SIZE + 0.5), rel=0.15)


def test_an_effect_on_an_auxiliary_passes_through_the_response(data, fit_at):
    model = mf.Model("y ~ g", data, auxiliary=[mf.Impute("x ~ g + y", family="gaussian")])
    fit = fit_at(model, {"g[b]": 2, "x_g[b]": 1, "x_y": 3}, 200)
    assert fit.estimate(mf.Contrast("g", "b", "a", of="x"))["mean"].item() == pytest.approx(1 + 2 * 3)


@pytest.mark.parametrize(
    ("family", "inverse", "shift"),
    [
        ("bernoulli", special.expit, -10),
        ("bernoulli", special.expit, 1),
        ("poisson", np.exp, -3),
        ("gaussian", np.positive, 2),
    ],
)
def test_a_shifted_contrast_is_the_regression_on_the_completed_data(data, fit_at, family, inverse, shift):
    design = np.column_stack([np.ones(SIZE), data.x, data.g == "b"])
    lost, eta = (data.x > 0.3).to_numpy(), design @ [-0.2, 0.6, 0.9]
    frame = data.assign(y=(data.y > 8).astype(float).mask(lost))
    model = mf.Model("y ~ x + g", frame, family, missingness=mf.PatternMixture({"g": {"b": shift}}))
    found = fit_at(model, {"Intercept": -0.2, "x": 0.6, "g[b]": 0.9}).estimate(mf.Contrast("g", "b", "a"))
    completed = inverse(eta + shift * lost * design[:, 2])
    exact = optimize.root(lambda beta: design.T @ (completed - inverse(design @ beta)), np.zeros(3)).x
    assert found["mean"].item() == pytest.approx(exact[2], abs=4 * found["mcse_mean"].item())


def test_labels_say_that_they_ignore_a_pattern_mixture(data, fit_at):
    model = mf.Model("y ~ g", data.assign(y=data.y.mask(data.x > 0)), missingness=mf.PatternMixture(1))
    fit = fit_at(model, {}, 100)
    with pytest.warns(mf.MnarWarning, match="pattern mixture is ignored by 'label', 'sum'"):
        table = fit.estimate({"label": "g[b]", "sum": mf.Mean() + "g[b]", "mean": mf.Mean()})
    assert table["note"].str.contains("under MAR").tolist() == [True, True, False]
    with pytest.warns(mf.MnarWarning, match="ignore the pattern mixture"):
        assert (
            mf.compare({"MAR": fit.assuming(None), "shift": fit})["shift", "note"].str.contains("MAR").all()
        )
    with pytest.warns(mf.MnarWarning, match="pattern mixture"):
        assert "MAR" in fit.plot_forest().get_yticklabels()[0].get_text()
    with pytest.raises(mf.MnarError, match="ignore a PatternMixture"):
        model.sensitivity(quantities=["g[b]", mf.Mean()])
    assert "note" not in fit.assuming(None).estimate("g[b]")


@pytest.mark.slow
@pytest.mark.parametrize("wrong", ["skewed errors", "a curve", "unequal spread"])
def test_a_mean_covers_when_the_model_is_mildly_wrong(wrong):
    rng, rows = np.random.default_rng(0), []
    for seed in range(200):
        x = rng.normal(size=200)
        error = {
            "skewed errors": rng.exponential(size=200) - 1,
            "a curve": 0.15 * (x**2 - 1) + rng.normal(size=200),
            "unequal spread": np.exp(0.25 * x) * rng.normal(size=200),
        }[wrong]
        y = np.where(rng.random(200) < special.expit(0.5 * x - 1), np.nan, x + error)
        fit = mf.Model("y ~ x", pd.DataFrame({"x": x, "y": y})).fit(random_seed=seed, progressbar=False)
        rows.append(fit.estimate(mf.Mean()))
    table = pd.concat(rows)
    assert 0.91 <= ((table["lower"] < 0) & (table["upper"] > 0)).mean() <= 0.99
    assert abs(table["mean"].mean()) < 0.25 * table["mean"].std()


@pytest.mark.slow
@pytest.mark.parametrize("missingness", ["observed ~ x + y", mf.PatternMixture(0)])
def test_every_quantity_goes_through_a_study_and_a_file(data, tmp_path, missingness):
    frame = data.assign(y=np.log(data.y).mask(data.index % 4 == 0))
    quantities = {
        "median": mf.Median(by="g"),
        "top": mf.Quantile(0.9),
        "share": mf.Mean(of="I(y > 2)", where="x > 0"),
        "net": 2 * mf.Contrast("g", "b", "a", statistic="median") - mf.Mean(),
    }
    model = mf.Model("y ~ x + g", frame, missingness=missingness)
    study = mf.study(model, {}, [-1, 0, 1], quantities, free_deltas=False, random_seed=1, progressbar=False)
    table = study.grid.summary().query("quantity == 'median, g = a'")
    assert table["mean"].is_monotonic_increasing or table["mean"].is_monotonic_decreasing
    assert table["mean"].iloc[1] == pytest.approx(np.log(data.y[data.g == "a"]).median(), abs=0.1)
    bound = table["lower"].iloc[:2].mean()
    assert -1 < study.grid.tipping_point("median, g = a", bound).iloc[:, 0].min() <= 0
    assert "among those with x &gt; 0" in study.report(tmp_path / "report.html").read_text("utf-8")
    study.save(tmp_path / "study.nc")
    loaded = mf.load(tmp_path / "study.nc")
    assert loaded.quantities == study.quantities
    assert loaded.summary().equals(study.summary())


def test_a_shifted_log_odds_ratio_agrees_with_multiple_imputation(data):
    rng = np.random.default_rng(1)
    frame = data.assign(y=(rng.random(SIZE) < special.expit(data.x + (data.g == "b"))) * 1.0)
    frame["y"] = frame.y.mask(rng.random(SIZE) < 0.3)
    model = mf.Model("y ~ x + g", frame, "bernoulli", missingness=mf.PatternMixture({"g": {"b": -10}}))
    fit = model.fit(random_seed=1, progressbar=False)
    design = np.column_stack([np.ones(SIZE), data.x, data.g == "b"])

    def logistic(y):
        beta = optimize.root(lambda beta: design.T @ (y - special.expit(design @ beta)), np.zeros(3)).x
        chance = special.expit(design @ beta)
        return beta[2], np.linalg.inv(design.T * chance * (1 - chance) @ design)[2, 2]

    estimates, variances = np.transpose([logistic(each.y.to_numpy(float)) for each in fit.complete(100)])
    found = fit.estimate(mf.Contrast("g", "b", "a")).iloc[0]
    assert found["mean"] == pytest.approx(estimates.mean(), abs=0.2 * found["sd"])
    assert found["sd"] == pytest.approx(np.sqrt(variances.mean() + estimates.var()), rel=0.1)
