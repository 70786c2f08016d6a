"""What a delta implies, its default range, and derivatives in it."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarformula as mf
from mnarformula.sensitivity import default_range as reach
from mnarformula.sensitivity import local


def tilted_gap(mean, sd, log_odds):
    """Non-responders' mean minus responders', by brute force."""
    y = np.linspace(-8, 8, 4001)[:, None] * sd + mean
    density, responds = stats.norm.pdf(y, mean, sd), special.expit(log_odds(y))
    return np.mean(np.average(y, 0, density * (1 - responds)) - np.average(y, 0, density * responds))


@pytest.mark.parametrize(("side", "sign"), [("observed", 1), ("missing", -1)])
def test_the_implied_difference_matches_brute_force(model, data, fit_of, side, sign):
    means = {
        "Intercept": 1,
        "x": 0.3,
        "sigma": 2,
        f"{side}_Intercept": sign,
        f"{side}_x": 0,
        f"{side}_y": sign * 0.5,
    }
    row = fit_of(model.update(missingness=f"{side} ~ x + y"), means).implied().loc[side]
    expected = tilted_gap(1 + 0.3 * data.x[data.y.isna()].to_numpy(), 2, lambda y: 1 + 0.5 * y)
    assert (row.difference, row.standardised) == pytest.approx((expected, expected / 2), rel=0.02)
    assert row.missing == data.y.isna().sum()
    assert "lower than" in row.words


def test_a_logged_response_gets_a_ratio(data, fit_of):
    model = mf.Model("log(y) ~ 1", data.assign(y=np.exp(data.y)), missingness="observed ~ y")
    row = (
        fit_of(model, {"Intercept": 1, "sigma": 0.5, "observed_Intercept": 2, "observed_y": -0.4})
        .implied()
        .iloc[0]
    )
    assert np.log(row.ratio) == pytest.approx(
        tilted_gap(np.ones(1), 0.5, lambda y: 2 - 0.4 * np.exp(y)), rel=0.02
    )
    assert "% higher" in row.words


def test_a_binary_response_gets_percentage_points(data, fit_of):
    binary = data.assign(y=(data.y > 1).astype(float).where(data.y.notna()))
    model = mf.Model("y ~ 1", binary, "bernoulli", missingness="observed ~ y")
    row = fit_of(model, {"Intercept": 0, "observed_Intercept": 0, "observed_y": np.log(3)}).implied().iloc[0]
    assert row.difference == pytest.approx(1 / 3 - 3 / 5, abs=0.003)
    assert "percentage points less likely" in row.words


def test_a_shift_implies_itself(model, fit_of):
    fit = fit_of(model.update(missingness=mf.PatternMixture(shift=1.5)), {"sigma": 3})
    assert fit.implied().iloc[0][["difference", "standardised"]].to_list() == pytest.approx(
        [1.5, 0.5], rel=0.02
    )
    with pytest.raises(mf.MnarError, match="no deltas"):
        fit.assuming(None).implied()


@pytest.mark.parametrize("units", [1, 1000])
def test_the_default_range_reaches_about_one_sd_in_any_units(model, data, units):
    grid = model.update(data=data.assign(y=data.y * units)).sensitivity(random_seed=1, progressbar=False)
    gaps = grid.implied().standardised
    assert len(grid) == 9
    assert gaps[4] == 0
    assert 0.7 < gaps[0] < 1.2
    assert -1.2 < gaps[8] < -0.7


def test_many_deltas_are_varied_one_at_a_time():
    cells = reach.cells_within(dict.fromkeys("abcdefg", 2.0))
    assert len(cells) == 1 + 7 * 4
    assert (cells != 0).sum(axis=1).max() == 1


def test_control_variates_are_exact_for_a_normal_posterior():
    rng = np.random.default_rng(0)
    covariance = np.array([[2, 0.5], [0.5, 1]])
    points = rng.multivariate_normal([1, 2], covariance, 100)
    gradients = -(points - [1, 2]) @ np.linalg.inv(covariance)
    found = local.covariance(points, points @ [[30.0], [-7]], points, gradients)
    np.testing.assert_allclose(found, covariance @ [[30], [-7]])


@pytest.fixture(scope="module")
def at_zero(model):
    return model.update(priors={"observed_y": 0}).fit(random_seed=1, progressbar=False)


def test_derivatives_match_the_closed_form(at_zero, data):
    """Troxel, Ma and Heitjan's index: -sigma^2 (X'X)^-1 sum over non-responders of P(observed) x."""
    means, seen = at_zero.summary()["mean"], data.y.notna()
    design = np.c_[np.ones(len(data)), data.x]
    responds = special.expit(design @ means[["observed_Intercept", "observed_x"]])
    variance = (at_zero.draws().sigma ** 2).mean()
    expected = -variance * np.linalg.solve(design[seen].T @ design[seen], responds[~seen] @ design[~seen])
    found = at_zero.local_sensitivity()["observed_y"]
    np.testing.assert_allclose(found[["Intercept", "x"]], expected, rtol=0.02)


def test_derivatives_match_the_slope_of_a_grid(at_zero, grid):
    table = grid.summary().set_index(["observed_y", "quantity"])
    slope = table["mean"][0.5] - table["mean"][-0.5]
    found = at_zero.local_sensitivity(["Intercept", "x"])["observed_y"]
    assert ((found - slope).abs() < 4 * np.sqrt(2) * table.mcse_mean[0.5]).all()
    assert at_zero.local_sensitivity({"d": "observed_y"}).iloc[0, 0] == pytest.approx(1)


def test_derivatives_need_deltas_at_zero(model, fit_of):
    for other in (model, model.update(priors={"observed_y": 1})):
        with pytest.raises(mf.MnarError, match="fixed at 0"):
            fit_of(other, {}).local_sensitivity()


@pytest.mark.parametrize(
    ("left", "term", "nu", "exists"),
    [
        ("log(y)", "y", 4, False),
        ("log(y)", "pw(y, 3)", 4, False),
        ("log(y)", "log(y)", 4, True),
        ("log(y)", "I(y > 3)", 4, True),
        ("cbrt(y)", "y", 4, True),
        ("cbrt(y)", "y", 3, False),
        ("y", "y", 4, True),
    ],
)
def test_the_index_exists_only_if_the_term_has_a_mean(data, posterior_of, left, term, nu, exists):
    model = mf.Model(
        f"{left} ~ x",
        pd.DataFrame({"y": np.exp(data.y / 2), "x": data.x}),
        "t",
        missingness=f"observed ~ {term}",
    )
    model = model.update(priors={"nu": nu, **dict.fromkeys(model.deltas, 0)})
    if exists:
        assert np.isfinite(model.fit(random_seed=1, progressbar=False).local_sensitivity()).all(axis=None)
    else:
        with pytest.raises(mf.MnarError, match="does not exist"):
            mf.Fit(model, posterior_of(model.spec, {})).local_sensitivity()


@pytest.fixture(scope="module")
def arms(data):
    return data.assign(arm=np.array(["A", "B", "C"])[data.index % 3])


def test_each_arms_shift_gets_a_line(arms, fit_of):
    model = mf.Model("y ~ x", arms, missingness=mf.PatternMixture({"arm": {"A": -4, "B": 4}}))
    table = fit_of(model, {}).implied()
    assert table.group.to_list() == ["arm = A", "arm = B", "arm = C"]
    assert table.difference.to_list() == pytest.approx([-4, 4, 0])
    assert table.missing.to_list() == arms.y.isna().groupby(arms.arm).sum().to_list()
    assert table.words.iloc[0].startswith("Where arm = A, non-responders' y is implied to be 4 lower")
    assert "the same y" in table.words.iloc[2]


def test_each_arms_delta_gets_a_line(arms, fit_of):
    model = mf.Model("y ~ 1", arms, missingness="observed ~ arm:y")
    deltas = dict(zip(model.deltas, (0.5, -0.5, 0), strict=True))
    table = fit_of(model, {"Intercept": 0, "sigma": 2, "observed_Intercept": 1} | deltas).implied()
    expected = [tilted_gap(np.zeros(1), 2, lambda y, d=d: 1 + d * y) for d in deltas.values()]
    assert table.difference.to_list() == pytest.approx(expected, rel=0.02, abs=1e-9)
    assert "Where arm = C, non-responders are taken to have the same y" in table.words.iloc[2]


def test_the_derivative_for_counts_matches_brute_force():
    seen, lost = np.array([0, 1, 1, 2, 2, 3, 3, 4, 5, 7] * 2), 10
    normal = bmb.Prior("Normal", mu=0, sigma=2)
    model = mf.Model(
        "y ~ 1",
        pd.DataFrame({"y": np.append(seen, [np.nan] * lost)}),
        "poisson",
        missingness="observed ~ y",
        priors={"Intercept": normal, "observed_Intercept": normal, "observed_y": 0},
    )
    rate, odds = np.linspace(0, 2.2, 111)[:, None, None], np.linspace(-4, 5, 181)[:, None]
    counts = np.arange(60)

    def posterior_mean(delta):
        absent = stats.poisson.pmf(counts, np.exp(rate)) * special.expit(-odds - delta * counts)
        present = stats.poisson.logpmf(seen, np.exp(rate)) + special.log_expit(odds + delta * seen)
        log_density = present.sum(-1) + lost * np.log(absent.sum(-1)) - (rate**2 + odds**2)[..., 0] / 8
        return special.softmax(log_density).sum(axis=1) @ rate.ravel()

    found = model.fit(random_seed=1, cores=1, progressbar=False).local_sensitivity("Intercept")
    assert found.iloc[0, 0] == pytest.approx((posterior_mean(1e-4) - posterior_mean(-1e-4)) / 2e-4, rel=0.02)
