"""Intercurrent events, against each patient's joint normal distribution written out in full."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import linalg, special, stats

import mnarformula as mf
from mnarformula.backends.pymc import export
from mnarformula.engine.likelihood.factors import Factors

QUIET = {"random_seed": 1, "progressbar": False}
PANEL, REFERENCE = {"id": "id", "time": "week"}, ("arm", "control")
WEEKS = np.arange(4)
BETA = {"Intercept": 0.2, "week": -0.3, "arm[drug]": 1.0, "week:arm[drug]": 0.8}
CONTROL, DRUG = 0.2 - 0.3 * WEEKS, 1.2 + 0.5 * WEEKS
SCALES = {"control": np.array([1, 1.5, 2, 0.7]), "drug": np.array([2, 1, 1.2, 1.6])}
LAGS = {"control": [1, 0.7, 0.3, 0.1], "drug": [1, -0.2, 0.4, 0.0]}
OWN, THEIRS = (linalg.toeplitz(LAGS[arm]) * np.outer(SCALES[arm], SCALES[arm]) for arm in ("drug", "control"))
SIGMAS = {f"sigma[{i}, {arm}]": SCALES[arm][i] for arm in SCALES for i in WEEKS}
STRUCTURES = {
    "ar1": ("", "ar1", {"rho": 0.6, "sigma": 2}, *[4 * linalg.toeplitz(0.6**WEEKS)] * 2),
    "intercepts": (" + (1|id)", "independent", {"1|id_sigma": 2}, *[4 + np.eye(4)] * 2),
    "unstructured by arm": (
        "",
        mf.Residuals("unstructured", by="arm"),
        SIGMAS | {f"rho[{i}, {j}, {arm}]": LAGS[arm][j - i] for arm in LAGS for j in WEEKS for i in range(j)},
        OWN,
        THEIRS,
    ),
    "toeplitz by arm": (
        "",
        mf.Residuals("toeplitz", by="arm"),
        SIGMAS | {f"rho[lag {lag}, {arm}]": LAGS[arm][lag] for arm in LAGS for lag in WEEKS[1:]},
        OWN,
        THEIRS,
    ),
}


def events(ids, weeks, strategy, **columns):
    return pd.DataFrame({"id": ids, "week": weeks, "strategy": strategy, **columns})


def joint(strategy, first, own, theirs):
    """Carpenter, Roger and Kenward's mean and covariance, for an event at the week `first`."""
    after = first <= WEEKS
    if strategy == "copy":
        return CONTROL, theirs
    if strategy == "lmcf":
        return np.where(after, DRUG[first - 1], DRUG), own
    # The early weeks are one's own; the later ones follow the reference's regression on them.
    slopes = theirs[first:, :first] @ np.linalg.inv(theirs[:first, :first])
    carry = np.vstack([np.eye(first), slopes])
    covariance = carry @ own[:first, :first] @ carry.T
    covariance[first:, first:] += theirs[first:, first:] - slopes @ theirs[:first, first:]
    lead = DRUG[first - 1] - CONTROL[first - 1] if strategy == "increments" else 0
    return np.where(after, CONTROL + lead, DRUG), covariance


def conditional(mean, covariance, y):
    seen = ~np.isnan(y)
    slopes = covariance[:, seen] @ np.linalg.inv(covariance[seen][:, seen])
    return mean + slopes @ (y - mean)[seen], covariance - slopes @ covariance[seen]


@pytest.fixture(scope="module")
def data(make_trial):
    """Patient 3 is seen at weeks 0 and 1, patient 7 at 0 and 2, and patient 9 at 1, 2 and 3."""
    frame = make_trial(20)
    return frame.assign(y=frame.y.mask(frame.index.isin([4 * 7 + 1, 4 * 7 + 3, 4 * 9])))


@pytest.mark.parametrize("strategy", ["jump", "copy", "increments", "lmcf"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_imputations_are_conditional_on_all_that_was_observed(data, fit_at, structure, strategy):
    groups, residuals, values, own, theirs = STRUCTURES[structure]
    first = {3: 2, 7: 1, 9: 3}
    mixture = mf.PatternMixture(
        reference=REFERENCE, events=events(list(first), list(first.values()), strategy)
    )
    model = mf.Model(f"y ~ week * arm{groups}", data, residuals=residuals, missingness=mixture, **PANEL)
    fit = fit_at(model, BETA | values, 4000)
    drawn, move = fit.state(4000).values["y"].reshape(4000, -1, 4), 0.0
    for person in (1, *first):
        y = data.y[data.id == person].to_numpy()
        law = joint(strategy, first[person], own, theirs) if person in first else (DRUG, own)
        mean, spread = conditional(*law, y)
        np.testing.assert_allclose(drawn[:, person].mean(axis=0), mean, atol=4 * np.sqrt(spread.max() / 4000))
        np.testing.assert_allclose(np.cov(drawn[:, person].T), spread, atol=0.1 * spread.max())
        before = np.where(first.get(person, 4) > WEEKS, y, np.nan)
        move += (mean - conditional(DRUG, own, before)[0])[3] / 10
    found = fit.estimate(mf.Contrast("arm", "drug", "control", at={"week": 3}, scale="difference")).iloc[0]
    assert found["mean"] == pytest.approx(3.4 + move, abs=4 * found["mcse_mean"])


def test_a_t_imputation_widens_with_the_values_after_the_event(data, fit_at):
    mixture = mf.PatternMixture(reference=REFERENCE, events=events([7], [1], "jump"))
    model = mf.Model("y ~ week * arm", data, "t", residuals="ar1", missingness=mixture, **PANEL)
    drawn = fit_at(model, BETA | {"rho": 0.6, "nu": 3, "sigma": 0.5}).state(2000).values["y"][:, 4 * 7 + 3]
    y, scale = data.y[data.id == 7].to_numpy(), linalg.toeplitz(0.6**WEEKS) / 4
    mean, seen = joint("jump", 1, scale, scale)[0], [0, 2]
    centre, spread = conditional(mean, scale, y)
    distance = (y - mean)[seen] @ np.linalg.solve(scale[seen][:, seen], (y - mean)[seen])
    assert (
        stats.kstest(drawn, stats.t(5, centre[3], np.sqrt(spread[3, 3] * (3 + distance) / 5)).cdf).pvalue
        > 0.001
    )


def test_a_binary_response_learns_a_persons_effect_from_after_the_event(data, fit_at):
    binary = data.assign(y=(data.y > 0).where(data.y.notna()).astype(float))
    binary.loc[4 * 7 + 2, "y"] = 0
    mixture = mf.PatternMixture(reference=REFERENCE, events=events([7], [1], "jump"))
    model = mf.Model("y ~ week * arm + (1|id)", binary, "bernoulli", missingness=mixture, **PANEL)
    fit, effect = fit_at(model, BETA | {"1|id_sigma": 3}, 4000), np.linspace(-20, 20, 2001)
    chances = special.expit(np.append(DRUG[0], CONTROL[1:])[:, None] + effect)
    weights = stats.norm.pdf(effect, 0, 3) * stats.bernoulli.pmf(binary.y[28], chances[0]) * (1 - chances[2])
    drawn = fit.state(4000).values["y"][:, 30:32].mean(axis=0)
    assert drawn == pytest.approx([0, np.average(chances[3], weights=weights)], abs=0.03)
    with pytest.raises(mf.MnarError, match="Use an Analysis"):
        fit.estimate(mf.Contrast("arm", "drug", "control"))


def test_values_after_an_event_leave_the_fit_but_stay_in_the_data(data, tmp_path):
    table = events([7, 9, 8], [1, 3, 1], ["jump", "jump", "mar"], notes=[object()] * 3)
    arguments = {"residuals": "ar1", **PANEL}
    model = mf.Model(
        "y ~ week * arm", data, missingness=mf.PatternMixture(0, REFERENCE, events=table), **arguments
    )
    fit = model.fit(**QUIET)
    without = mf.Model("y ~ week * arm", data.assign(y=data.y.mask(data.index.isin([30, 39]))), **arguments)
    np.testing.assert_allclose(fit.draws(), without.fit(**QUIET).draws())
    fit.save(tmp_path / "fit.nc")
    completed = mf.load(tmp_path / "fit.nc").complete(2)[0]
    assert completed.y.equals(fit.complete(2)[0].y) and completed.y[data.y.notna()].equals(data.y.dropna())
    assert len(fit.imputations()) == data.y.isna().sum()
    assert "2 responses observed after an event" in " ".join(repr(model).split())
    with pytest.raises(mf.MnarError, match="leaves out others"):
        fit.assuming(None)


@pytest.mark.parametrize(
    ("options", "expected", "words"),
    [
        ({}, {3: [0, 0, 1, 1], 7: [0, 0, 0, 1], 9: [0, 0, 0, 0]}, "not to the 2 in earlier gaps"),
        (
            {"gaps": "all"},
            {3: [0, 0, 1, 1], 7: [0, 1, 0, 1], 9: [1, 0, 0, 0]},
            "27 missing responses, intermittent",
        ),
        ({"cumulative": True}, {1: [0, 1, 2, 3], 7: [0, 0, 0, 1]}, "twice at the second"),
        (
            {"events": events([7, 3], [1, 3], "mar", shift=[np.nan, 2]), "cumulative": True},
            {1: [0, 0, 0, 0], 3: [0, 0, 0, 3], 7: [0, 1, 0, 3]},
            "3 missing responses at or after an event, and not to the 24",
        ),
        (
            {
                "events": events([7, 3, 1], 1, "mar", why=["harm", "moved", None]),
                "shift": {"why": {"harm": 4}},
            },
            {1: [0, 0, 0, 0], 3: [0, 0, 0, 0], 7: [0, 4, 0, 4]},
            "shift[harm] moves 2",
        ),
    ],
)
def test_which_gaps_a_shift_moves(data, fit_at, options, expected, words):
    plain = fit_at(mf.Model("y ~ week * arm", data, residuals="ar1", **PANEL), BETA | {"rho": 0.6})
    shifted = plain.assuming(mf.PatternMixture(**{"shift": 1} | options))
    moves = (shifted.complete(1)[0].y - plain.complete(1)[0].y).to_numpy().reshape(-1, 4)
    np.testing.assert_allclose(moves[list(expected)], list(expected.values()), atol=1e-9)
    assert words in " ".join(repr(shifted.model).split())


def test_a_shift_with_a_prior_adds_its_variance(make_trial, tmp_path):
    data, mixture = make_trial(200), mf.PatternMixture({"arm": {"drug": 0, "control": 0}})
    prior = {"shift[drug]": bmb.Prior("Normal", mu=2, sigma=1.5)}
    model = mf.Model("y ~ week * arm", data, residuals="cs", missingness=mixture, priors=prior, **PANEL)
    wanted = {"mean": mf.Mean(where="(week == 3) & (arm == 'drug')")}
    model.fit(**QUIET).save(tmp_path / "fit.nc")
    fit = mf.load(tmp_path / "fit.nc")
    uncertain = fit.estimate(wanted).iloc[0]
    known = fit.assuming(mf.PatternMixture({"arm": {"drug": 2}})).estimate(wanted).iloc[0]
    assert uncertain["mean"] == pytest.approx(known["mean"], abs=4 * uncertain.mcse_mean)
    assert uncertain.sd**2 == pytest.approx(known.sd**2 + (0.6 * 1.5) ** 2, rel=0.1)  # 60% are missing
    cell = model.sensitivity({"shift[drug]": [2]}, wanted, **QUIET).fit_at(2)
    assert cell.estimate(wanted).sd.item() == pytest.approx(known.sd, rel=0.1)
    assert (cell.draws()["shift[drug]"] == 2).all() and "Normal(mu=2" in repr(model)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (events([99], 1, "jump"), {}, "id 99, which the model's data have not"),
        (events([3], 7, "jump"), {}, "week 7, but the waves are"),
        (events([3, 3], [1, 2], "jump"), {}, "more than one row for id 3"),
        (events([3], 1, "locf"), {}, "unknown strategy 'locf'"),
        (events([3], 1, "JR"), {}, "'jump' here"),
        (events([3], 1, None), {}, "blank"),
        (events([3], np.nan, "jump"), {}, "'week' is blank"),
        (events([3], 1, "jump"), {"reference": None}, "needs a `reference`"),
        (events([3], 1, "jump"), {"strategy": "copy"}, "would be ignored"),
        (events([3], 0, "lmcf"), {}, "no mean to carry forward for id 3"),
        (events([3], 1, "jump", shift="big"), {}, "finite numbers"),
        (events([3], 1, "jump").rename(columns={"week": "visit"}), {}, "needs the column 'week'"),
        (events([3], 1, "jump"), {"gaps": "before"}, "`gaps` must be one of"),
        ([3, 1], {}, "DataFrame"),
    ],
)
def test_a_bad_table_is_refused(data, table, options, message):
    with pytest.raises(mf.MnarError, match=message):
        mixture = mf.PatternMixture(**{"reference": REFERENCE, "events": table} | options)
        mf.Model("y ~ week * arm", data, missingness=mixture, **PANEL)


@pytest.mark.parametrize("structure", ["unstructured by arm", "toeplitz by arm"])
def test_the_likelihood_takes_each_arms_covariance(data, fit_at, structure):
    _, residuals, values, own, theirs = STRUCTURES[structure]
    fit = fit_at(mf.Model("y ~ week * arm", data, residuals=residuals, **PANEL), BETA | values, 8)
    expected = []
    for person, y in enumerate(data.y.to_numpy().reshape(-1, 4)):
        (mean, covariance), seen = ((CONTROL, theirs), (DRUG, own))[person % 2], ~np.isnan(y)
        expected.append(stats.multivariate_normal.logpdf(y[seen], mean[seen], covariance[seen][:, seen]))
    (found,) = fit.idata["log_likelihood"].data_vars.values()
    np.testing.assert_allclose(found[0, 0], expected, rtol=1e-8)


def test_a_toeplitz_prior_has_uniform_partial_autocorrelations(data):
    model = mf.Model("y ~ week * arm", data, residuals="toeplitz", **PANEL)
    prior = model.prior_predictive(1000, random_seed=1)["prior"]
    rho = np.column_stack([np.ones(1000), *(np.ravel(prior[f"rho[lag {lag}]"]) for lag in WEEKS[1:])])
    precisions = np.linalg.inv([linalg.toeplitz(each) for each in rho])
    assert stats.kstest(-precisions[:, 0, 3] / precisions[:, 0, 0], stats.uniform(-1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("residuals", "message"),
    [
        (mf.Residuals("ar1", by="arm"), "Only unstructured and toeplitz"),
        (mf.Residuals("unstructured", by="x"), "formula must hold it"),
        (mf.Residuals("unstructured", by="week"), "one known value for each person"),
    ],
)
def test_bad_residuals_are_refused(data, residuals, message):
    with pytest.raises(mf.MnarError, match=message):
        mf.Model("y ~ week * arm", data, residuals=residuals, **PANEL)


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["unstructured by arm", "toeplitz by arm"])
def test_the_pymc_model_takes_each_arms_covariance(structure):
    _, residuals, values, own, theirs = STRUCTURES[structure]
    y = np.random.default_rng(0).normal(size=(12, 4))
    person, week = np.divmod(np.arange(y.size), 4)
    data = pd.DataFrame(
        {"id": person, "week": week, "arm": np.array(list(SCALES))[person % 2], "y": y.ravel()}
    )
    model = mf.Model("y ~ week * arm", data, residuals=residuals, **PANEL)
    exported = export(model.built, Factors(model.spec, everything=True))
    point = exported.point(np.array([(BETA | values)[label] for label in model.spec.position]), np.zeros(0))
    plain = remove_value_transforms(exported.model)
    found = plain.compile_fn(
        plain.logp(plain.observed_RVs), inputs=plain.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )(point)
    laws = (stats.multivariate_normal(CONTROL, theirs), stats.multivariate_normal(DRUG, own))
    assert found == pytest.approx(sum(law.logpdf(y[arm::2]).sum() for arm, law in enumerate(laws)))
