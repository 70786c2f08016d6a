"""Forward draws and pattern mixtures, against the conditional distributions written out in full."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import mnarformula as mf

WEEKS = np.arange(4)
BETA = {"Intercept": 0.2, "week": -0.3, "arm[drug]": 1.0, "week:arm[drug]": 0.8}
CONTROL, DRUG = 0.2 - 0.3 * WEEKS, 1.2 + 0.5 * WEEKS
AR1 = linalg.toeplitz(0.6**WEEKS)
SLOPES = np.c_[np.ones(4), WEEKS]
SCALES = np.array([1, 1.5, 2, 0.7])
STRUCTURES = {
    "ar1": ("", "ar1", {"rho": 0.6, "sigma": 2}, 4 * AR1),
    "cs": ("", "cs", {"rho": 0.4}, 0.4 + 0.6 * np.eye(4)),
    "unstructured": (
        "",
        "unstructured",
        {f"sigma[{i}]": SCALES[i] for i in WEEKS}
        | {f"rho[{i}, {j}]": AR1[i, j] for j in WEEKS for i in range(j)},
        AR1 * np.outer(SCALES, SCALES),
    ),
    "slopes": (
        " + (week|id)",
        "independent",
        {"1|id_sigma": 2, "week|id_sigma": 0.5, "corr(1|id, week|id)": 0.3},
        SLOPES @ [[4, 0.3], [0.3, 0.25]] @ SLOPES.T + np.eye(4),
    ),
    "both": (" + (1|id)", "ar1", {"rho": 0.6}, 1 + AR1),
}


def mixture(strategy, shift=0):
    return mf.PatternMixture(shift, None if strategy == "mar" else ("arm", "control"), strategy)


def joint_mean(strategy, seen):
    after = seen <= WEEKS
    return {
        "mar": DRUG,
        "jump": np.where(after, CONTROL, DRUG),
        "copy": CONTROL,
        "increments": np.where(after, CONTROL - CONTROL[seen - 1] + DRUG[seen - 1], DRUG),
    }[strategy]


def conditional(mean, covariance, history):
    seen = len(history)
    slopes = covariance[seen:, :seen] @ np.linalg.inv(covariance[:seen, :seen])
    return mean[seen:] + slopes @ (history - mean[:seen]), covariance[seen:, seen:] - slopes @ covariance[
        :seen, seen:
    ]


def history_of(data, person):
    return data.y[data.id == person].dropna().to_numpy()


def imputed(fit, person, draws=4000):
    return fit.state(draws).values["y"][:, 4 * person : 4 * person + 4]


@pytest.mark.parametrize("strategy", ["mar", "jump", "copy", "increments"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_normal_imputations_and_means(make_trial, fit_at, structure, strategy):
    groups, residuals, values, covariance = STRUCTURES[structure]
    data, assumption = make_trial(20), mixture(strategy, {"arm": {"drug": 1.5}})
    model = mf.Model(
        f"y ~ week * arm{groups}", data, id="id", time="week", residuals=residuals, missingness=assumption
    )
    fit = fit_at(model, BETA | values, 4000)
    mean, spread = conditional(joint_mean(strategy, 2), covariance, history_of(data, 3))
    draws = imputed(fit, 3)[:, 2:]
    np.testing.assert_allclose(draws.mean(axis=0), mean + 1.5, atol=4 * np.sqrt(spread.max() / 4000))
    np.testing.assert_allclose(np.cov(draws.T), spread, atol=0.1 * spread.max())

    moves = [
        conditional(joint_mean(strategy, seen), covariance, np.zeros(seen))[0][-1]
        - conditional(DRUG, covariance, np.zeros(seen))[0][-1]
        + 1.5
        for seen in (1, 2, 3)
    ]
    found = fit.estimate(mf.Contrast("arm", "drug", "control", at={"week": 3}, scale="difference")).iloc[0]
    assert found["mean"] == pytest.approx(3.4 + sum(moves) / 5, abs=4 * found["mcse_mean"])
    # About as wide as the t interval for the mean move of the arm's ten people.
    half_width = stats.t.isf(0.025, 9) * stats.sem([*moves, 0, 0] * 2)
    assert 1.96 * found["sd"] == pytest.approx(half_width, rel=0.15)


@pytest.mark.parametrize("strategy", ["mar", "copy"])
def test_multivariate_t_widens_with_the_persons_history(make_trial, fit_at, strategy):
    data = make_trial(20)
    model = mf.Model(
        "y ~ week * arm", data, "t", id="id", time="week", residuals="ar1", missingness=mixture(strategy)
    )
    fit = fit_at(model, BETA | {"rho": 0.6, "nu": 3, "sigma": 0.5})
    history, mean = history_of(data, 3), joint_mean(strategy, 2)
    centre, spread = conditional(mean, AR1 / 4, history)
    distance = (history - mean[:2]) @ np.linalg.solve(AR1[:2, :2] / 4, history - mean[:2])
    law = stats.t(5, centre[1], np.sqrt(spread[1, 1] * (3 + distance) / 5))
    assert stats.kstest(imputed(fit, 3)[:, 3], law.cdf).pvalue > 0.001


def test_copy_reference_with_a_binary_response(make_trial, fit_at):
    data = make_trial(20).assign(y=lambda d: (d.y > 0).where(d.y.notna()).astype(float))
    model = mf.Model(
        "y ~ week * arm + (1|id)", data, "bernoulli", id="id", time="week", missingness=mixture("copy")
    )
    fit = fit_at(model, BETA | {"1|id_sigma": 3}, 4000)
    effect = np.linspace(-20, 20, 2001)[:, None]

    def last_chance(person, mean):
        history, chances = history_of(data, person), special.expit(mean + effect)
        weights = stats.norm.pdf(effect[:, 0], 0, 3) * stats.bernoulli.pmf(
            history, chances[:, : len(history)]
        ).prod(1)
        return np.average(chances[:, 3], weights=weights)

    leavers = [1, 3, 5, 11, 13, 15]
    state = fit.state(4000)
    np.testing.assert_allclose(
        state.values["y"][:, 3::4][:, leavers].mean(0),
        [last_chance(each, CONTROL) for each in leavers],
        atol=0.03,
    )
    under_mar = np.average(special.expit(DRUG[3] + effect[:, 0]), weights=stats.norm.pdf(effect[:, 0], 0, 3))
    move = sum(last_chance(each, CONTROL) - last_chance(each, DRUG) for each in leavers) / 10
    found = fit.estimate(mf.Mean({"arm": "drug", "week": 3})).iloc[0]
    assert found["mean"] == pytest.approx(under_mar + move, abs=4 * found["mcse_mean"])


def test_copy_reference_with_t_residuals_and_person_effects(make_trial, fit_at):
    data = make_trial(20)
    model = mf.Model(
        "y ~ week * arm + (1|id)",
        data,
        "t",
        id="id",
        time="week",
        residuals="ar1",
        missingness=mixture("copy"),
    )
    fit = fit_at(model, BETA | {"rho": 0.6, "nu": 5})
    effect = np.linspace(-8, 8, 801)
    residuals = history_of(data, 3) - CONTROL[:2] - effect[:, None]
    weights = stats.norm.pdf(effect) * stats.multivariate_t(shape=AR1[:2, :2], df=5).pdf(residuals)
    draws = imputed(fit, 3)[:, 2]
    exact = np.average(CONTROL[2] + effect + 0.6 * residuals[:, 1], weights=weights)
    assert draws.mean() == pytest.approx(exact, abs=4 * draws.std() / np.sqrt(4000))


def test_gaps_stay_mar_and_shifts_do_not_accumulate(make_trial, fit_at):
    data = make_trial(20)
    data.loc[(data.id == 7) & (data.week == 1), "y"] = np.nan
    plain = fit_at(mf.Model("y ~ lag(y)", data, id="id", time="week"), {"lag(y)": 0.9, "sigma": 0.1})
    shifted = plain.assuming(mf.PatternMixture(shift=5))
    change = (shifted.imputations()["mean"] - plain.imputations()["mean"]).droplevel(["variable", "row"])
    assert change[7, 1] == pytest.approx(0, abs=0.02)
    np.testing.assert_allclose(change[0], 5, atol=0.02)
    assert shifted.summary().drop(columns="note").equals(plain.summary())


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_a_shift_keeps_the_link_between_waves_that_a_lag_makes(family, make_trial, fit_at):
    data = make_trial(10)
    if family == "bernoulli":
        data["y"] = (data.y > 0).where(data.y.notna()).astype(float)
    plain = fit_at(mf.Model("y ~ lag(y)", data, family, id="id", time="week"), {"Intercept": -1, "lag(y)": 2})

    def waves(shift):
        """Draws of person 0 at weeks 1 and 2, after their drop-out."""
        return plain.assuming(mf.PatternMixture(shift)).state(8000).values["y"][:, 1:3].T

    assert np.corrcoef(waves(1e-9))[0, 1] == pytest.approx(np.corrcoef(waves(0))[0, 1], abs=0.1)
    expected = (special.expit if family == "bernoulli" else float)(-1 + 2 * data.y[0] + 0.5)
    assert waves(0.5)[0].mean() == pytest.approx(expected, abs=0.03)


def test_one_shift_reaches_a_contrast_through_each_groups_share(make_trial, fit_at):
    data = (
        make_trial(200)
        .query("week == 3")
        .assign(y=lambda d: np.exp(d.y).mask((d.arm == "drug") & (d.id > 100)))
    )
    fit = fit_at(mf.Model("log(y) ~ arm", data, missingness=mf.PatternMixture(shift=1)), {})
    control, drug = data.y.isna().groupby(data.arm).mean()
    assert fit.estimate(mf.Contrast("arm", "drug", "control"))["mean"].item() == pytest.approx(
        drug - control, abs=0.006
    )
    assert fit.estimate(mf.Mean({"arm": "drug"}))["mean"].item() == pytest.approx(
        np.exp(0.5) * (1 + drug * (np.e - 1)), abs=0.01
    )


def test_unusable_assumptions_are_refused(make_trial, fit_at):
    data, panel = make_trial(), {"id": "id", "time": "week"}
    with pytest.raises(mf.MnarError, match="earlier response"):
        mf.Model("y ~ arm + lag(y)", data, missingness=mixture("jump"), **panel)
    with pytest.raises(mf.MnarError, match="share one covariance"):
        mf.Model(["y ~ arm", "sigma ~ arm"], data, missingness=mixture("jump"), **panel)
    with pytest.raises(mf.MnarError, match=r"no row where 'week' is 2\.5"):
        fit_at(mf.Model("y ~ arm * week", data, missingness=mixture("jump"), **panel), {}).estimate(
            mf.Mean({"week": 2.5})
        )
    with pytest.raises(mf.MnarError, match="starts from the MAR fit"):
        fit_at(mf.Model("y ~ arm", data, missingness="dropout ~ y", **panel), {}).assuming(mixture("jump"))
