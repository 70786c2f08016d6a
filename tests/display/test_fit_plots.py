from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

import mnarformula as mf
from mnarformula.display.plots.scales import bin_edges
from mnarformula.display.plots.style import panels

DEGREE = mf.Contrast("edu", "degree", "none")
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture
def fit(study):
    return study.fits["base"]


def test_response_curve_is_the_formula_of_the_paper(fit, assert_legible):
    ax = fit.plot_response(at={"level": 10, "sex": "m"}, limits=(-12, 5))
    change, drawn = ax.lines[0].get_xydata().T
    draws = fit.draws()
    held = draws["observed_Intercept"] + 10 * draws["observed_level"] + draws["observed_sex[m]"]
    falls, rises = (draws[label].to_numpy()[:, None] for label in fit.model.deltas)
    chance = expit(held.to_numpy()[:, None] + falls * np.minimum(change, 0) + rises * np.maximum(change, 0))
    possible = change > -10
    np.testing.assert_allclose(drawn[possible], chance.mean(axis=0)[possible], atol=1e-9)
    assert np.isnan(drawn[change < -10]).all()
    assert ax.get_title() == "at level = 10, sex = m"
    assert_legible(ax)


def test_a_missing_formula_still_shows_the_chance_of_responding():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": np.where(rng.random(80) < 0.3, np.nan, rng.normal(size=80))})
    missingness = mf.Missingness("missing ~ y", link="probit")
    model = mf.Model(
        "y ~ 1", data, missingness=missingness, priors={"missing_Intercept": -0.5, "missing_y": 0.3}
    )
    y, drawn = model.fit(**QUIET).plot_response().lines[0].get_xydata().T
    np.testing.assert_allclose(drawn, 1 - ndtr(-0.5 + 0.3 * y))


def test_curves_are_flat_only_under_mar(study):
    lines = study.grid.plot_response(cells=[(0, 0), (0.3, -0.3)]).lines
    flat, peaked = (line.get_ydata()[np.isfinite(line.get_ydata())] for line in lines)
    assert np.ptp(flat) < 1e-12 and 0 < peaked.argmax() < len(peaked) - 1


def test_effect_in_pounds_under_each_model(study, assert_legible):
    ax = study.plot_effect(limits=(5, 20))
    lines = {line.get_label(): line for line in ax.lines}
    assert study.repeats == {"linear, MAR": "MAR"}
    for name in study.fits.keys() - study.repeats:
        fit = study.fits[name]
        pay, change = lines[name].get_xydata().T
        np.testing.assert_allclose(change, pay * np.expm1(fit.draws()["edu[degree]"]).mean(), rtol=1e-9)
    assert ax.get_xlabel() == "a person's median pay when edu is none"
    assert_legible(ax)


def test_effect_under_a_cube_root_and_for_a_probability(pay):
    data = pay[0].dropna().assign(high=lambda frame: (frame.pay > 8) * 1)
    root = mf.Model("cbrt(pay) ~ edu", data).fit(**QUIET)
    x, change = root.plot_effect(DEGREE).lines[0].get_xydata().T
    slope = root.draws()[["edu[degree]"]].to_numpy()
    np.testing.assert_allclose(change, ((np.cbrt(x) + slope) ** 3).mean(axis=0) - x)
    binary = mf.Model("high ~ edu", data, "bernoulli").fit(**QUIET)
    x, change = binary.plot_effect(DEGREE).lines[0].get_xydata().T
    odds = x / (1 - x) * np.exp(binary.draws()[["edu[degree]"]].to_numpy())
    np.testing.assert_allclose(change, (odds / (1 + odds)).mean(axis=0) - x)


def test_forests_show_the_summaries(study, fit):
    ax = fit.plot_forest()
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["edu[degree]", *fit.model.deltas]
    np.testing.assert_allclose(
        [line.get_xdata() for line in ax.lines[:-1:2]], fit.summary().loc[names, ["lower", "upper"]]
    )
    means = [line.get_xdata()[0] for line in study.plot().lines if line.get_marker() != "None"]
    cells = study.plausible.summary()["mean"]
    np.testing.assert_allclose(means, [*study.summary()["mean"], cells.min(), cells.max()])


def test_observed_bars_are_those_of_the_waves_with_gaps(fit, pay):
    data = pay[0]
    bars = fit.plot_imputed("pay").patches
    later = data.pay[data.wave == 2].dropna()
    shares = [later.between(bar.get_x(), bar.get_x() + bar.get_width()).mean() for bar in bars]
    np.testing.assert_allclose([bar.get_height() for bar in bars], shares)
    people = data.edu[data.wave == 1].value_counts(normalize=True, sort=False)
    np.testing.assert_allclose([bar.get_height() for bar in fit.plot_imputed("edu").patches], people)


def test_the_check_shows_a_wrong_error_distribution():
    data = pd.DataFrame({"y": np.random.default_rng(0).lognormal(0, 0.8, 1500)})
    misses = {}
    for family in ("gaussian", "lognormal"):
        ax = mf.Model("y ~ 1", data, family).fit(**QUIET).plot_check()
        misses[family] = np.abs([bar.get_height() for bar in ax.patches] - ax.lines[0].get_ydata()).sum()
    assert misses["lognormal"] < 0.15 < 0.4 < misses["gaussian"]


def test_profiles_are_the_means_of_each_pattern(trial):
    data = trial.model.data
    last = data.dropna().groupby("id").week.max()
    means = data.groupby([data.id.map(last).rename("last"), "week"]).hamd.mean().dropna()
    for line, pattern in zip(trial.model.plot_profiles().lines, (4, 3, 2, 1, 0), strict=True):
        np.testing.assert_allclose(line.get_xydata(), means[pattern].reset_index())
    assert len(trial.model.plot_profiles(min_people=100).lines) == 1


def test_imputed_profiles_follow_a_shift(trial):
    def continuations(fit):
        return np.concatenate(
            [line.get_ydata()[1:] for line in fit.plot_profiles().lines if line.get_ls() == ":"]
        )

    np.testing.assert_allclose(
        continuations(trial.assuming(mf.PatternMixture(5))) - continuations(trial), 5, atol=0.5
    )


def test_a_path_joins_the_observed_and_the_imputed(trial):
    data = trial.model.data
    person = data.id[data.hamd.isna()].iloc[0]
    own = data[data.id == person]
    _, observed, imputed = trial.plot_paths([person]).lines
    np.testing.assert_allclose(observed.get_xydata(), own[["week", "hamd"]])
    np.testing.assert_array_equal(imputed.get_xdata(), own.week[own.hamd.isna()])


def test_figures_of_several_panels_are_legible(fit, trial, assert_legible):
    for figure in (
        fit.plot_imputed(),
        fit.plot_check(),
        trial.plot_paths(7),
        trial.plot_profiles("treatment"),
    ):
        assert len(figure.axes) > 1
        assert_legible(figure)


def test_single_panels_draw_on_the_users_axes(study, fit):
    calls = [
        fit.plot_forest,
        fit.plot_response,
        fit.plot_profiles,
        fit.model.plot_profiles,
        lambda ax: fit.plot_effect(DEGREE, ax=ax),
        lambda ax: fit.plot_imputed("edu", ax=ax),
        lambda ax: fit.plot_check("observed", ax=ax),
        lambda ax: fit.plot_paths(1, ax=ax),
        study.plot,
        study.plot_effect,
        study.plot_contour,
        study.plot_response,
        study.grid.plot_contour,
        study.grid.plot_response,
    ]
    _, axes = plt.subplots(len(calls))
    for call, ax in zip(calls, axes, strict=True):
        assert call(ax=ax) is ax and ax.lines and ax.get_xlabel()
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot_response("age"), "does not read 'age'"),
        (lambda fit: fit.plot_response(at={"sex": "x"}), "not a level"),
        (lambda fit: fit.plot_response(at={"level": 5, "pay": 6}), "only two of the three"),
        (lambda fit: fit.plot_response(limits=(3, 1)), "lowest and the highest"),
        (lambda fit: fit.plot_response(submodel="dropout"), "must be one of"),
        (lambda fit: fit.plot_effect("edu"), "needs a Contrast"),
        (lambda fit: fit.plot_effect(DEGREE, limits=("a", "b")), "lowest and the highest"),
        (lambda fit: fit.plot_imputed("sex"), "does not impute"),
        (lambda fit: fit.plot_check("wage"), "must be one of"),
        (lambda fit: fit.plot_paths(["nobody"]), "Nobody in the data"),
        (lambda fit: fit.plot_paths(ax=plt.gca()), "a list of one person"),
        (lambda fit: fit.plot_profiles("arm"), "model's covariates"),
    ],
)
def test_mistakes_are_named(fit, call, message):
    with pytest.raises(mf.MnarError, match=message):
        call(fit)


@pytest.mark.parametrize("unit", [0.1, 1, 100])
@pytest.mark.parametrize("count", [4, 13, 90])
def test_bins_of_rounded_values_hold_equally_many(unit, count):
    values = unit * np.arange(3, 3 + count)
    held = np.histogram(values, bin_edges(values[0], values[-1], 20, values))[0]
    assert held.sum() == count and np.ptp(np.trim_zeros(held)[1:-1]) == 0 and np.trim_zeros(held).all()


def test_a_response_curve_tells_a_variable_from_its_lag():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(np.arange(60), 2), "wave": np.tile([1, 2], 60)})
    data["x"] = rng.standard_normal(120)
    data["y"] = np.where((data["wave"] == 2) & (rng.random(120) < 0.3), np.nan, rng.standard_normal(120))
    priors = {"observed_Intercept": 0.5, "observed_I(x - lag(x))": 1}
    model = mf.Model(
        "y ~ x", data, missingness="observed ~ I(x - lag(x))", id="id", time="wave", priors=priors
    )
    x, chance = model.fit(**QUIET).plot_response("x", at={"lag(x)": 2}).lines[0].get_data()
    np.testing.assert_allclose(chance, expit(0.5 + x - 2))


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_long_tick_labels_do_not_run_together(unit):
    figure, axes = panels(2, width=3.3)
    axes[0].set_xlim(0.4 * unit, 6.8 * unit)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in axes[0].get_xticklabels()]
    assert len(boxes) > 2 and all(right.x0 - left.x1 > 3 for left, right in pairwise(boxes))


def test_sorted_data_do_not_seem_to_fit_badly():
    data = pd.DataFrame({"x": np.tile([0, 1], 400), "y": np.repeat([0, 1], 400)})
    ax = mf.Model("y ~ x", data, "bernoulli").fit(**QUIET).plot_check()
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), 0.5, atol=0.2)


def test_a_nominal_forest_leaves_out_every_intercept():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=90), "y": rng.choice(list("abc"), 90)})
    ax = mf.Model("y ~ x", data, "categorical").fit(**QUIET).plot_forest()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x[b]", "x[c]"]


def test_a_binary_path_shows_the_chance():
    data = mf.simulate_trial(n=60, seed=1)
    data["well"] = (data.hamd < 22).astype(float).where(data.hamd.notna())
    fit = mf.Model("well ~ week", data, "bernoulli", id="id", time="week").fit(**QUIET)
    chances = fit.plot_paths(1).lines[-1].get_ydata()
    assert len(chances) and ((chances > 0) & (chances < 1)).all()
