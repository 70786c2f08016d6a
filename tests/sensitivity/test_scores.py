"""Hold-out scores, LOO, DIC and comparison."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf
from mnarformula.engine.conditional import pointwise
from mnarformula.results import loo as criteria

TRUE = {"Intercept": 1, "x": 0.3, "sigma": 2}


def fitted(model, **keywords):
    return model.fit(random_seed=1, progressbar=False, **keywords)


@pytest.fixture(scope="module")
def mar(model):
    return model.update(missingness=None)


@pytest.fixture(scope="module")
def fit(model):
    return fitted(model.update(priors={"observed_y": -0.6}), draws=300)


def test_holdout_scores_match_closed_forms(mar, data, fit_of):
    scores = fit_of(mar, TRUE, draws=2500).validate(data.unseen)
    z = ((data.unseen - 1 - 0.3 * data.x) / 2).dropna()
    np.testing.assert_allclose(scores.p_values[z.index], stats.norm.sf(z), atol=0.02)
    crps = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert scores.crps == pytest.approx(crps.mean(), rel=0.01)
    mse = stats.ncx2.ppf([0.5, 0.025, 0.975], len(z), (z**2).sum()) * 4 / len(z)
    assert [scores.mse, scores.mse_lower, scores.mse_upper] == pytest.approx(mse, rel=0.02)


def test_truth_by_id_and_time_reaches_absent_rows(fit_of):
    data, truth = mf.simulate_cohort(150, seed=1, truth=True)
    recovered = truth[truth.reissued].iloc[::-1]
    whole = mf.Model("log(hpay) ~ (1|id)", data, id="id", time="sweep")
    by_label = fit_of(whole, {}).validate(recovered.hpay)
    absent = fit_of(whole.update(data=data[data.hpay.notna() | (data.sweep == 1)]), {})
    for keys in (["id", "sweep"], ["sweep", "id"]):
        found = absent.validate(recovered.set_index(keys).hpay)
        np.testing.assert_allclose(found.p_values, by_label.p_values, atol=0.06)


def test_truth_with_a_duplicated_index(mar, data, fit_of):
    doubled = data.set_axis(np.arange(len(data)) // 2)
    fit = fit_of(mar.update(data=doubled), TRUE)
    assert fit.validate(doubled.unseen).cases.truth.to_list() == data.unseen.dropna().to_list()
    with pytest.raises(mf.MnarError, match="duplicates"):
        fit.validate(doubled.unseen.dropna())


def test_a_factors_truth_is_given_by_label(data, fit_of):
    labels = pd.Series(np.resize(["a", "b", "c"], len(data)))
    model = mf.Model("y ~ 1", pd.DataFrame({"y": labels.where(data.y.notna())}), "categorical")
    scores = fit_of(model, dict.fromkeys(model.spec.position, 0)).validate(labels)
    assert (scores.crps, scores.mse) == pytest.approx((1 / 3, 2 / 3), abs=0.02)


def test_bad_truth(mar, data, fit_of):
    unseen = data.unseen.dropna()
    for truth, message in [
        (unseen.to_numpy(), "Series"),
        (data.y, "no value"),
        (pd.Series({9999: 1.0}), "not rows"),
        (pd.concat([unseen, unseen]), "more than one"),
    ]:
        with pytest.raises(mf.MnarError, match=message):
            fit_of(mar, TRUE).validate(truth)


def person_densities(data, draws):
    """Draws by people: the density of the observed response, and the chance of the indicator given it."""
    a, b, sigma, c, d, delta = (
        draws[label].to_numpy()[:, None]
        for label in ("Intercept", "x", "sigma", "observed_Intercept", "observed_x", "observed_y")
    )
    x, y = data.x.to_numpy(), data.y.to_numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    lost = sum(
        w * special.expit(-(c + d * x + delta * (a + b * x + sigma * z)))
        for z, w in zip(nodes, weights, strict=True)
    )
    response = np.where(np.isnan(y), 1, stats.norm.pdf(y, a + b * x, sigma))
    return response, np.where(np.isnan(y), lost / weights.sum(), special.expit(c + d * x + delta * y))


def test_loo_agrees_with_exact_refits(data):
    small = data.iloc[:30]
    priors = {
        label: bmb.Prior("Normal", mu=0, sigma=1) for label in ("x", "observed_Intercept", "observed_x")
    }
    priors |= {"Intercept": bmb.Prior("Normal", mu=0, sigma=10), "sigma": bmb.Prior("HalfNormal", sigma=2)}
    model = mf.Model("y ~ x", small, missingness="observed ~ x + y", priors=priors | {"observed_y": -0.6})
    exact = []
    for person in small.index:
        draws = fitted(model.update(data=small.drop(person))).draws()
        exact.append(np.log(np.multiply(*person_densities(small.loc[[person]], draws)).mean()))
    found = fitted(model, draws=2000).loo()
    np.testing.assert_allclose(found.elpd_i, exact, atol=0.15)
    assert found.elpd == pytest.approx(sum(exact), abs=0.3)


def test_loo_refits_for_an_outlier_and_matches_the_closed_form():
    y = np.append(np.random.default_rng(0).normal(size=15), 8.0)
    flat = {"Intercept": bmb.Prior("Flat"), "sigma": bmb.Prior("HalfFlat")}
    fit = fitted(mf.Model("y ~ 1", pd.DataFrame({"y": y}), priors=flat))
    exact = stats.t.logpdf(8, 13, y[:-1].mean(), np.sqrt(15 * y[:-1].var() / 13 * (1 + 1 / 15)))
    with pytest.warns(mf.MnarWarning, match=r"loo\(refit=1\)"):
        assert fit.loo(refit=0).elpd_i[-1] > exact + 1
    found = fit.loo()
    assert found.elpd_i[-1].item() == pytest.approx(exact, abs=0.5)
    assert not found.warning
    assert found.influence_pareto_k[-1] > found.good_k


@pytest.mark.filterwarnings("ignore:LOO is unreliable")  # Only the people who are compared need a good k.
def test_a_refit_agrees_with_smoothing_where_people_share_effects_and_have_gaps(data):
    grouped = data.iloc[:60].assign(g=np.arange(60) % 6, x=data.x.where(data.index % 7 > 0))
    grouped["y"] += grouped.g
    fit = fitted(mf.Model("y ~ x + (1|g)", grouped, missingness="observed ~ y", priors={"observed_y": -0.3}))
    spec, roles = fit.model.spec, [criteria.JOINT]
    smoothed = fit.loo(refit=0)
    for person in (0, grouped.y.isna().argmax()):
        (held_out,) = pointwise.held_out_likelihood(spec, fit.posterior, person, roles)
        assert smoothed.pareto_k[person] < smoothed.good_k
        assert np.log(np.exp(held_out).mean()) == pytest.approx(smoothed.elpd_i[person].item(), abs=0.1)


def test_an_outlier_that_no_refit_can_reach_stays_flagged():
    y = np.append(np.random.default_rng(0).normal(size=30), 1e4)
    with pytest.warns(mf.MnarWarning, match="1 of 31 people"):
        assert fitted(mf.Model("y ~ 1", pd.DataFrame({"y": y}))).loo().warning


def test_slips_in_arguments_are_explained(model, fit_of):
    fit = fit_of(model.update(priors={"observed_y": 0}), {}, sd=0.1, draws=5)
    for call, message in [
        (fit.loo, "at least 25 draws"),
        (lambda: fit.summary(["x"]), "True or False"),
        (lambda: fit.local_sensitivity([]), "at least one quantity"),
        (lambda: fit.estimate(lambda draws: float(draws.x)), "all the draws"),
        (lambda: mf.compare({"a": fit}, reference=["a"]), "must be one of"),
    ]:
        with pytest.raises(mf.MnarError, match=message):
            call()


def test_dic_matches_its_definition_and_parts_add_up(fit, data):
    draws = fit.draws()
    at_draws, at_mean = person_densities(data, draws), person_densities(data, draws.mean().to_frame().T)
    for part, every, one in zip(("response", "missingness"), at_draws, at_mean, strict=True):
        expected = -4 * np.log(every).sum(axis=1).mean() + 2 * np.log(one).sum()
        assert fit.dic(part).dic == pytest.approx(expected, abs=0.02)
    assert fit.dic().dic == pytest.approx(fit.dic("response").dic + fit.dic("missingness").dic)
    assert fit.loo().elpd == pytest.approx(fit.loo("response").elpd + fit.loo("missingness").elpd)


def test_the_conditional_dic_is_the_plain_one_when_no_imputed_value_enters(model):
    fit = fitted(model.update(missingness="observed ~ x"))
    pd.testing.assert_series_equal(fit.dic("missingness", conditional=True), fit.dic("missingness"))
    with pytest.raises(mf.MnarError, match="Only"):
        fit.dic(conditional=True)


def test_people_with_nothing_observed_are_units_that_score_0(mar, data):
    fit = fitted(mar.update(data=data.iloc[:60]))
    found = fit.loo()
    assert found.n_data_points == 60
    assert not found.pareto_k[data.y[:60].isna().to_numpy()].any()
    np.testing.assert_allclose(found.elpd_i[data.y[:60].isna().to_numpy()], 0, atol=1e-9)
    with pytest.raises(mf.MnarError, match="no missingness"):
        fit.loo("missingness")


def test_transforms_are_ranked_on_the_raw_scale(data):
    skewed = data.assign(y=np.exp(data.y / 2))
    fits = {
        "cube root": fitted(mf.Model("cbrt(y) ~ x", skewed.iloc[::-1])),
        "log": fitted(mf.Model("log(y) ~ x", skewed)),
        "lognormal": fitted(mf.Model("y ~ x", skewed, "lognormal")),
    }
    table = mf.compare(fits, "loo")
    assert table.elpd["log"] == pytest.approx(table.elpd["lognormal"], abs=0.3)
    differences = (fits["cube root"].loo().elpd_i - fits[table.index[0]].loo().elpd_i).to_numpy()
    assert table.dse["cube root"] == pytest.approx(np.sqrt(200 * differences.var()), abs=1e-9)
    deviances = mf.compare(fits, "dic").deviance_at_mean
    a, b, sigma = fits["cube root"].draws().mean()
    root = np.cbrt(skewed.y)
    assert deviances["cube root"] == pytest.approx(
        -2 * np.nansum(stats.norm.logpdf(root, a + b * skewed.x, sigma) - np.log(3 * root**2))
    )


def test_invalid_rankings_are_refused(model, mar, data, fit, fit_of):
    for other, message in [
        (model.complete_cases(), "different people"),
        (mar, "missingness of y"),
        (model.update(data=data.assign(y=data.y * 100)), "different rows or values"),
        (model.update(data=data.assign(x=data.x.where(data.index > 3))), "x .continuous"),
    ]:
        with pytest.raises(mf.MnarError, match=message):
            mf.compare({"a": fit, "b": fit_of(other, {})}, "loo")
    with pytest.raises(mf.MnarError, match="selected sample"):
        mf.compare({"a": fit, "b": fit}, "dic", part="response")
    recoded = fitted(model.update(missingness="missing ~ x + y", priors={"missing_y": 0}))
    with pytest.warns(mf.MnarWarning, match="do not choose a delta"):
        assert len(mf.compare({"a": fit, "b": recoded}, "dic")) == 2


def test_differences_are_marked_by_both_thresholds_and_never_across_scales(model, data, fit_of):
    base = {"Intercept": 1, "x": 0.1, "sigma": 1, "observed_y": 1}
    moved = {"Intercept": 1.09, "x": 0.119, "sigma": 1.11, "observed_y": 2}
    fits = {
        "moved": fit_of(model, moved),
        "base": fit_of(model, base),
        "probit": fit_of(model.update(missingness=mf.Missingness("observed ~ x + y", "probit")), moved),
        "root": fit_of(model.update(formula="cbrt(y) ~ x"), moved),
    }
    marks = mf.compare(fits).xs("differs", axis=1, level=1).loc[list(base)]
    assert {name: list(column.index[column]) for name, column in marks.items()} == {
        "moved": ["sigma", "observed_y"],
        "base": [],
        "probit": ["sigma"],
        "root": [],
    }
