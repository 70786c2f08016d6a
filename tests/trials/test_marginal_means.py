"""Least-squares means, against sums of the coefficients written out."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import mnarformula as mf

BETA = {
    "Intercept": 1,
    "arm[drug]": 2,
    "x": 3,
    "site[b]": 4,
    "site[c]": 8,
    "C(week)[3]": 5,
    "arm:x[drug]": 0.5,
}


@pytest.fixture(scope="module")
def fit(make_trial, fit_at):
    data = make_trial(40).assign(site=lambda d: np.where(d.id < 30, "a", np.where(d.id < 36, "b", "c")))
    model = mf.Model("y ~ arm * x + site + C(week) + offset(x)", data, id="id", time="week", residuals="ar1")
    return fit_at(model, BETA)


def test_levels_get_equal_weights_and_numbers_their_mean(fit):
    x, table = fit.model.data.dropna().x.mean(), fit.marginal_means(["week", "arm"])["mean"]
    assert table[3, "drug"] == pytest.approx(1 + 2 + 4.5 * x + (4 + 8) / 3 + 5)
    assert table[0, "control"] == pytest.approx(1 + 4 * x + (4 + 8) / 3)
    assert fit.marginal_means()["mean"].item() == pytest.approx(table.mean())
    with pytest.raises(mf.MnarError, match="Did you mean 'arm'"):
        fit.marginal_means("arms")


def test_they_follow_a_shift(make_trial, fit_at):
    mixture = mf.PatternMixture({"arm": {"drug": 5}})
    model = mf.Model("y ~ arm * C(week)", make_trial(200), id="id", time="week", missingness=mixture)
    table = fit_at(model, {}).marginal_means(["arm", "week"])["mean"]
    np.testing.assert_allclose(table, [0, 0, 0, 0, 0, 1, 2, 3], atol=0.03)  # a fifth leave at each week


def test_the_plot_runs_over_time(fit):
    ax = fit.plot_marginal_means(["arm", "week"], ax=Figure().add_subplot())
    drawn = [line.get_ydata() for line in ax.lines]
    np.testing.assert_allclose(np.ravel(drawn), fit.marginal_means(["arm", "week"])["mean"])
    assert ax.get_xlabel() == "week"
