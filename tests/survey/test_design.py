import pickle

import bambi
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import mnarformula as mf
from mnarformula.engine.posterior import Settings
from mnarformula.engine.sampling import normal_approximation
from mnarformula.engine.sampling.sample import sample
from tests.long import survey

DESIGN, QUIET = survey.DESIGN, {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def data():
    return survey.sample(60, 10, 0.0, np.random.default_rng(1))


@pytest.fixture(scope="module")
def fit(data):
    return mf.Model("y ~ x + group", data, design=DESIGN).fit(**QUIET)


def standard_errors(data, influence):
    """The textbook variance of a total, with PSUs drawn with replacement in each stratum."""
    totals = pd.DataFrame(influence).groupby([data["stratum"].to_numpy(), data["cluster"].to_numpy()]).sum()
    strata = totals.groupby(level=0)
    return np.sqrt(strata.var().mul(strata.size(), axis=0).sum().to_numpy())


def least_squares(data, response="y"):
    """Give the weighted coefficients, each row's influence on them, and the columns."""
    columns = np.column_stack([np.ones(len(data)), data["x"], data["group"]])
    weights, y = (data["weight"] * data[response].notna()).to_numpy(), data[response].fillna(0).to_numpy()
    bread = np.linalg.inv(columns.T * weights @ columns)
    coefficients = bread @ columns.T @ (weights * y)
    return coefficients, (weights * (y - columns @ coefficients))[:, None] * columns @ bread, columns


def assert_matches(table, estimates, errors, tolerance=0.1):
    assert np.abs((table["mean"].to_numpy() - estimates) / errors).max() < tolerance
    # With 55 degrees of freedom, the t interval is 2 to 3% wider than the normal one.
    np.testing.assert_allclose(table["sd"], 1.025 * errors, rtol=0.06)


def test_coefficients_are_those_of_the_survey_regression(data, fit):
    coefficients, influence, _ = least_squares(data)
    assert_matches(fit.summary().iloc[:3], coefficients, standard_errors(data, influence))


def test_a_mean_has_the_error_of_the_regression_estimator(data, fit):
    coefficients, influence, columns = least_squares(data)
    shares, gaps = (data["weight"] / data["weight"].sum()).to_numpy(), data["y"].isna().to_numpy()
    completed = np.where(gaps, columns @ coefficients, data["y"])
    own, through_coefficients = (
        shares * (completed - shares @ completed),
        influence @ ((shares * gaps) @ columns),
    )
    error = standard_errors(data, own + through_coefficients)
    assert error > 1.1 * np.hypot(standard_errors(data, own), standard_errors(data, through_coefficients))
    assert_matches(fit.estimate(mf.Mean()), shares @ completed, error)
    pooled = fit.estimate(mf.Analysis("y ~ 1", "Intercept"))
    assert_matches(pooled, shares @ completed, error)


def test_complete_data_give_the_textbook_share_median_and_regression(data):
    fit = mf.Model("y_true ~ x + group", data, design=DESIGN).fit(**QUIET)
    y, weights = data["y_true"].to_numpy(), data["weight"].to_numpy()
    members = weights * data["group"].to_numpy() / (weights @ data["group"])
    share = members @ (y > 1)
    table = fit.estimate(mf.Mean(of="I(y_true > 1)", where="group == 1"))
    assert_matches(table, share, standard_errors(data, members * ((y > 1) - share)))

    def quantile(level):
        return np.quantile(y, level, weights=weights, method="inverted_cdf")

    margin = 2 * standard_errors(data, weights / weights.sum() * ((y > quantile(0.5)) - 0.5))
    assert_matches(
        fit.estimate(mf.Median()), quantile(0.5), (quantile(0.5 + margin) - quantile(0.5 - margin)) / 4
    )

    coefficients, influence, _ = least_squares(data, "y_true")
    row = fit.estimate(mf.Analysis("y_true ~ x + group", "x")).iloc[0]
    expected = [coefficients[1], standard_errors(data, influence)[1], 55]
    np.testing.assert_allclose(row[["mean", "sd", "df"]].astype(float), expected, rtol=1e-5)


def test_each_persons_integrated_likelihood_is_weighted_whatever_the_sampler():
    rng = np.random.default_rng(2)
    effects = rng.standard_normal(400)
    y = effects[:, None] + rng.standard_normal((400, 3))
    weights = np.where(np.abs(effects) > 1, 6.0, 1.0)
    frame = pd.DataFrame({"id": np.repeat(range(400), 3), "y": y.ravel(), "w": np.repeat(weights, 3)})

    def deviance(values):
        covariance = values[1] ** 2 * np.eye(3) + values[2] ** 2
        return -weights @ stats.multivariate_normal(np.full(3, values[0]), covariance).logpdf(y)

    expected = optimize.minimize(deviance, np.ones(3), method="Nelder-Mead").x
    model = mf.Model("y ~ 1 + (1|id)", frame, id="id", design=mf.Design("w"))
    by_nuts = mf.Fit(model, sample(model.spec, Settings(500, seed=1, progressbar=False, method="nuts")))
    tables = [
        each.summary().loc[["Intercept", "sigma", "1|id_sigma"]]
        for each in (model.fit(integrate=False, **QUIET), by_nuts)
    ]
    for table in tables:
        assert (np.abs(table["mean"] - expected) < 0.25 * table["sd"]).all()
    np.testing.assert_allclose(tables[0]["sd"], tables[1]["sd"], rtol=0.1)


def test_a_large_model_takes_the_normal_approximation_unless_it_is_skewed(data, monkeypatch):
    monkeypatch.setattr("mnarformula.engine.sampling.sample.FEW_PARAMETERS", 0)
    monkeypatch.setattr(normal_approximation, "_COSTLY", 0)
    fit = mf.Model("y ~ x + group", data, design=DESIGN).fit(**QUIET)
    coefficients, influence, _ = least_squares(data)
    assert fit.diagnose().method == "laplace"
    assert_matches(fit.summary().iloc[:3], coefficients, standard_errors(data, influence))
    rare = mf.Model("y ~ 1", data.assign(y=data.index % 200 == 0), "bernoulli", design=DESIGN)
    assert rare.fit(**QUIET).diagnose().method == "nuts"


def test_a_delta_keeps_the_spread_of_a_prior_that_the_data_do_not_update(data):
    prior = {"observed_y": bambi.Prior("Normal", mu=0, sigma=0.1)}
    fit = mf.Model("y ~ x", data, missingness="observed ~ x + y", priors=prior, design=DESIGN).fit(
        400, **QUIET
    )
    assert fit.summary().loc["observed_y", "sd"] == pytest.approx(0.1, rel=0.12)


def test_a_shifted_contrast_is_the_weighted_regression_on_the_completed_data(data, fit):
    coefficients, influence, columns = least_squares(data)
    shifted = data.assign(y=data["y"].fillna(pd.Series(columns @ coefficients + 2 * data["group"])))
    mixture = mf.PatternMixture({"group": {1: 2}})
    table = fit.assuming(mixture).estimate(mf.Contrast("group", 1, 0, scale="link"))
    from_shift = least_squares(data.assign(y=2.0 * data["group"] * data["y"].isna()))[1]
    assert_matches(table, least_squares(shifted)[0][2], standard_errors(data, influence + from_shift)[2])


def test_a_shifts_prior_adds_its_variance_to_a_mean(data, fit):
    prior = {"shift": bambi.Prior("Normal", mu=0, sigma=1)}
    uncertain = fit.model.update(missingness=mf.PatternMixture(), priors=prior).fit(**QUIET)
    missing = np.average(data["y"].isna(), weights=data["weight"])
    expected = np.hypot(fit.estimate(mf.Mean())["sd"], missing)
    np.testing.assert_allclose(uncertain.estimate(mf.Mean())["sd"], expected, rtol=0.06)


def test_the_scale_of_the_weights_changes_nothing(data, fit):
    scaled = fit.model.update(data=data.assign(weight=data["weight"] * 1234.567)).fit(**QUIET)
    np.testing.assert_allclose(scaled.posterior.values, fit.posterior.values, atol=1e-6)


def test_people_without_weight_count_for_nothing(data, fit):
    outsiders = data.head(100).assign(weight=0.0, y=data["y"] + 3)
    other = fit.model.update(data=pd.concat([data, outsiders], ignore_index=True)).fit(**QUIET)
    expected = fit.estimate(["x", mf.Mean()])
    assert_matches(other.estimate(["x", mf.Mean()]), expected["mean"].to_numpy(), expected["sd"] / 1.025)
    assert "weight is 0 for 100 people" in repr(other.model)


def test_a_lonely_psu_is_compared_with_the_whole_sample(data):
    lonely = data.assign(stratum=np.where(data.index < 10, -1, data["stratum"]))
    model = mf.Model("y_true ~ x + group", lonely, design=DESIGN)
    influence = least_squares(lonely, "y_true")[1]
    expected = np.hypot(standard_errors(lonely[10:], influence[10:])[1], influence[:10, 1].sum())
    row = model.fit(**QUIET).estimate(mf.Analysis("y_true ~ x + group", "x")).iloc[0]
    assert row["sd"] == pytest.approx(expected, rel=1e-5)
    assert "only one PSU in 1 stratum" in repr(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": lambda d: d["weight"].mask(d.index == 3, -9)}, "negative or infinite for 1 person"),
        ({"weight": lambda d: d["weight"].mask(d.index < 5)}, "'weight' is missing for 5 people"),
        ({"weight": 0}, "Every weight"),
        ({"weight": "heavy"}, "must be numbers"),
        ({"stratum": lambda d: d["stratum"].mask(d.index == 0)}, "'stratum' is missing"),
        ({"cluster": 1}, "5 PSUs with any weight in 5 strata"),
    ],
)
def test_awkward_columns_are_refused(data, change, message):
    with pytest.raises(mf.MnarError, match=message):
        mf.Model("y ~ x", data.assign(**change), design=DESIGN)


def test_what_would_ignore_the_design_is_refused(data, fit):
    with pytest.raises(mf.MnarError, match="varies within"):
        mf.Model("y ~ x", data.assign(id=data.index // 2), id="id", design=DESIGN)
    with pytest.raises(mf.MnarError, match="psu='cluster'"):
        mf.Model("y ~ x + (1|cluster)", data, design=DESIGN)
    with pytest.raises(mf.MnarError, match="name of a column"):
        mf.Model("y ~ x", data, design=mf.Design(data["weight"]))
    for call in (fit.loo, fit.dic, fit.model.to_pymc, fit.model.to_bambi):
        with pytest.raises(mf.MnarError, match="survey design"):
            call()
    assert "log_likelihood" not in fit.idata
    one_psu = data.assign(group=(data.index < 10) * 1)
    with pytest.raises(mf.MnarError, match="fewer than two PSUs"):
        fit.model.update(data=one_psu).fit(**QUIET).estimate(mf.Mean(where="group == 1"))


def test_a_design_survives_saving_and_pickling(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for other in (mf.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert other.model.definition.design == DESIGN
        pd.testing.assert_frame_equal(other.estimate(mf.Mean()), fit.estimate(mf.Mean()))


@pytest.mark.slow
def test_a_grid_is_weighted_and_its_slope_is_the_local_sensitivity(data, fit, tmp_path):
    model = mf.Model("y ~ x + group", data, missingness="observed ~ x + y", design=DESIGN)
    grid = model.sensitivity([-0.5, 0, 0.5], {"mean": mf.Mean()}, checkpoint=tmp_path, **QUIET).summary()
    expected = fit.estimate(mf.Mean())
    assert_matches(grid.iloc[[1]], expected["mean"].to_numpy(), expected["sd"] / 1.025, 0.15)
    local = model.with_deltas({"observed_y": 0}).fit(300, **QUIET).local_sensitivity(mf.Mean())
    assert local.iloc[0, 0] == pytest.approx(grid["mean"].iloc[2] - grid["mean"].iloc[0], rel=0.1)
    with pytest.raises(mf.MnarError, match="other data"):
        model.update(design=mf.Design("weight")).sensitivity([0], checkpoint=tmp_path, **QUIET)


def test_intervals_cover_in_repeated_samples_where_unweighted_ones_fail():
    # At a true rate of 94%, 36 intervals have 29 hits or more in over 99% of runs.
    assert survey.coverage(15, "MAR", 12, weighted=True)["coverage"].mean() >= 29 / 36
    assert survey.coverage(15, "MAR", 6, weighted=False)["coverage"].max() <= 0.5
