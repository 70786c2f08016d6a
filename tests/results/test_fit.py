import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf
from mnarformula.results import latent_draws as states

PANEL = {"id": "id", "time": "week"}


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    size = 200
    data = pd.DataFrame({"x": rng.normal(size=size), "region": rng.choice(["east", "north", "west"], size)})
    data["pay"] = np.exp(1 + 0.5 * data.x + 0.3 * rng.standard_t(5, size))
    data.loc[:39, "pay"] = np.nan
    data.loc[30:49, "region"] = np.nan
    return data.set_axis([f"p{number}" for number in range(size)])


@pytest.fixture(scope="module")
def fitted(survey):
    priors = {"nu": 5, "observed_log(pay)": bmb.Prior("Normal", mu=0, sigma=0.05)}
    model = mf.Model(
        "log(pay) ~ I(x / 2) + region", survey, "t", missingness="observed ~ log(pay)", priors=priors
    )
    return model.fit(random_seed=1, progressbar=False)


def test_summary_draws_and_idata_agree(fitted):
    summary, draws = fitted.summary(), fitted.draws()
    assert "nu" in draws and "nu" not in summary.index
    np.testing.assert_allclose(summary["mean"], draws[summary.index].mean())
    theirs = az.summary(fitted.idata, round_to="none")
    assert "I(x ∕ 2)" in theirs.index
    np.testing.assert_allclose(theirs["r_hat"].astype(float), summary["r_hat"])
    draws.iloc[:] = 0
    assert fitted.draws().to_numpy().any()


def test_results_repeat_whatever_was_asked_before(fitted):
    again = mf.Fit(fitted.model, fitted.posterior)
    first = fitted.complete(2)
    assert again.imputations().equals(fitted.imputations())
    assert again.complete(2)[1].equals(first[1]) and not first[0].equals(first[1])
    alone, together = (
        fitted.estimate(mf.Median()),
        fitted.estimate([mf.Contrast("x", 1, 0, scale="difference"), mf.Median()]),
    )
    assert alone.loc["median"].equals(together.loc["median"])


def test_completed_frames_keep_what_was_observed(fitted, survey):
    for frame in fitted.complete(3):
        assert frame.notna().all(axis=None) and frame.dtypes.equals(survey.dtypes)
        pd.testing.assert_frame_equal(frame.where(survey.notna()), survey)
    for bad in (0, 2.5, 10**9):
        with pytest.raises(mf.MnarError, match="`m`"):
            fitted.complete(bad)


def test_imputations_give_medians_under_log_t_and_chances_for_factors(survey, fit_at, monkeypatch):
    monkeypatch.setattr(states, "CHUNK", 50_000)
    model = mf.Model("log(pay) ~ x + region", survey, "t", impute="region ~ 1")
    fit = fit_at(model, {"x": 1, "nu": 2, "sigma": 0.3, "region_Intercept[north]": 1}, 4000)
    table = fit.imputations()
    pay, region = table.loc["pay"], table.loc["region"]
    assert list(pay.index) == list(survey.index[:40]) and set(pay["statistic"]) == {"median"}
    np.testing.assert_allclose(pay["mean"], np.exp(survey.x[:40]), rtol=0.03)
    np.testing.assert_allclose(
        np.log(pay["upper"] / pay["mean"]).mean(), 0.3 * stats.t(2).ppf(0.975), rtol=0.03
    )
    assert set(region["statistic"]) == {"P(north)"}
    np.testing.assert_allclose(region["mean"], special.softmax([0, 1, 0])[1], atol=0.035)
    by_level = fit.imputations("region", by_level=True)
    np.testing.assert_allclose(by_level["mean"].groupby("row").sum(), 1)
    with pytest.raises(mf.MnarError, match="does not impute 'x'"):
        fit.imputations("x")


def test_complete_data_have_no_imputations(survey, fit_at):
    fit = fit_at(mf.Model("pay ~ x", survey.dropna()), {}, 8)
    assert fit.imputations().empty and fit.compare_imputed().empty
    assert fit.complete(1)[0].equals(survey.dropna())


def test_imputed_against_observed_shares_of_an_absorbing_level(make_trial, fit_at):
    data = (
        make_trial(200)
        .query("week < 2")
        .assign(degree=lambda d: (d.id % 7 <= d.week).where(d.y.notna()) * 1.0)
    )
    model = mf.Model("y ~ degree", data, impute=mf.Impute("degree ~ 1", absorbing=1), **PANEL)
    fit = fit_at(model, {"degree_Intercept": special.logit(0.3)})
    line = fit.compare_imputed().loc["degree", 1, "share reaching 1"]
    later = data.query("week == 1 and id % 7 > 0").degree.astype(float)
    count = later.isna().sum()
    assert line[["n_observed", "observed", "n_imputed"]].tolist() == [later.count(), later.mean(), count]
    assert line["imputed"] == pytest.approx(0.3, abs=0.01)
    assert line["upper"] == pytest.approx(stats.binom(count, 0.3).ppf(0.975) / count, abs=1.1 / count)
    assert len(fit.imputations("degree")) == data.degree.isna().sum()


def test_group_effects_and_predictions_for_old_and_new_groups(make_trial, fit_at):
    data = make_trial().sample(frac=1, random_state=0)
    fit = fit_at(mf.Model("y ~ week + (1|id)", data, **PANEL), {"week": 0.5, "1|id_sigma": 2}, 4000)
    residual = (data.y - 0.5 * data.week).groupby(data.id)
    effect = residual.sum() / (residual.count() + 0.25)
    np.testing.assert_allclose(
        fit.summary(True).loc[[f"1|id[{each}]" for each in effect.index], "mean"], effect, atol=0.06
    )
    assert fit.draws(group_effects=True).shape == (4000, 44)
    own = fit.predict()
    assert own.index.equals(data.index)
    np.testing.assert_allclose(own["mean"], 0.5 * data.week + data.id.map(effect), atol=0.06)
    new = pd.DataFrame({"id": [7, 999, 999], "week": 6})
    np.testing.assert_allclose(fit.predict(new)["mean"], [3 + effect[7], 3, 3], atol=0.12)
    np.testing.assert_allclose(fit.predict(new, "response")["sd"], np.sqrt([1 + 1 / 4.25, 5, 5]), rtol=0.05)
    assert fit.predict(new)["mean"][1:].nunique() == 1
    assert fit.predict(new[["week"]], group_effects=False)["mean"].tolist() == [3, 3, 3]


def test_predictions_with_lags_and_levels(make_trial, fit_at):
    data = make_trial()
    lagged = fit_at(mf.Model("y ~ lag(y)", data, **PANEL), {"lag(y)": 2}, 8)
    new = pd.DataFrame({"id": "new", "week": [1, 0], "y": [np.nan, 4]})
    np.testing.assert_allclose(lagged.predict(new)["mean"], [8, np.nan])
    graded = data.assign(grade=data.id % 3)
    ordinal = fit_at(mf.Model("grade ~ x", graded, "cumulative"), {"x": 1, "threshold[1]": 1}, 8)
    chances = ordinal.predict(pd.DataFrame({"x": [1.0]})).loc[0, "mean"]
    np.testing.assert_allclose(chances, np.diff(special.expit([-np.inf, -1, 0, np.inf])))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": [1.0]}, "no column 'region'"),
        ({"x": [np.nan], "region": ["east"]}, "'x' is missing in the new data"),
        ({"x": [1.0], "region": ["south"]}, "'south'"),
    ],
)
def test_bad_new_data_are_refused(fitted, new, message):
    with pytest.raises(mf.MnarError, match=message):
        fitted.predict(pd.DataFrame(new))


def test_posterior_predictive_replicates_responses_and_missingness(fitted, survey):
    tree = fitted.posterior_predictive(400)
    replicated = tree["replicates"]
    assert replicated["pay"].shape == (4, 100, 200) and list(replicated["row"]) == list(survey.index)
    assert (replicated["pay"].notnull() == replicated["observed"]).all()
    assert float(replicated["observed"].mean()) == pytest.approx(0.8, abs=0.01)
    np.testing.assert_allclose(
        np.log(replicated["pay_true"]).mean(("chain", "draw")), 1 + 0.5 * survey.x, atol=0.25
    )
    np.testing.assert_array_equal(tree["observed_data"]["observed"], survey.pay.notna())


def test_checks_pass_a_true_model_and_catch_wrong_ones(fitted, survey, fit_at):
    table = fitted.check()
    assert set(table.index.unique("submodel")) == {"pay", "region", "observed"}
    assert table["p_value"].between(0.005, 0.995).all()
    skewed = mf.Model("pay ~ x", survey).fit(random_seed=1, progressbar=False).check()
    assert skewed.loc[("pay", "largest residual"), "p_value"] < 0.005
    extremes_refuse = survey.assign(pay=survey.pay.fillna(1).mask(survey.x.abs() > 1.2))
    straight = fit_at(
        mf.Model("pay ~ x", extremes_refuse, missingness="observed ~ x"),
        {"observed_Intercept": 1.2, "observed_x": 0.01},
    )
    assert straight.check().loc[("observed", "misfit along the predictor"), "p_value"] < 0.005


def test_diagnosis_tells_a_prior_from_data_and_claims_nothing(fitted, fit_at):
    found = fitted.diagnose()
    assert found.ok and found.least_ess == fitted.summary()["ess_bulk"].min()
    delta = found.deltas.loc["observed_log(pay)"]
    assert delta["prior_upper"] == pytest.approx(1.96 * 0.05, rel=0.04)
    assert delta["information"] == "mostly from the prior"
    assert "no test of MAR" in " ".join(str(found).split()) and "MNAR" not in str(found)
    assert "fixed at 0.5" in str(
        fit_at(fitted.model.update(priors={"observed_log(pay)": 0.5}), {}).diagnose()
    )
    flat = mf.Fit(fitted.model.update(priors={"observed_log(pay)": bmb.Prior("Flat")}), fitted.posterior)
    assert "prior flat" in str(flat.diagnose()) and "mostly from the data" in str(flat.diagnose())


@pytest.mark.parametrize(
    ("left", "family", "median"),
    [("I(1/y)", "gaussian", 0.5), ("log(y)", "lognormal", np.exp(np.exp(2)))],
)
def test_a_response_with_no_mean_is_imputed_by_its_median(left, family, median, fit_at):
    model = mf.Model(f"{left} ~ 1", pd.DataFrame({"y": [2, 3, 5, 4, np.nan]}), family)
    cell = fit_at(model, {"Intercept": 2, "sigma": 0.7}, draws=40_000).imputations().iloc[0]
    assert cell["statistic"] == "median"
    assert cell["mean"] == pytest.approx(median, rel=0.1)
