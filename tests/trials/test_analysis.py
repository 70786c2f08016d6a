"""An Analysis, against statsmodels on the completed data and Rubin's rules written out."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import mnarformula as mf
from mnarformula.results.pooling import Analysed

M = 8
QUIET = {"random_seed": 1, "progressbar": False}
JUMP = mf.PatternMixture({"treatment": {"B": 0}}, ("treatment", "A"), "jump")
ANCOVA = mf.Analysis("hamd ~ treatment + age", "treatment[B]", "week == 4", imputations=M)


@pytest.fixture(scope="module")
def fit():
    data = mf.simulate_trial(n=90, seed=1)[["id", "week", "treatment", "hamd"]]
    rng = np.random.default_rng(0)
    people = data.id.factorize()[0]
    data["age"] = np.where(rng.random(90) < 0.1, np.nan, rng.normal(40, 10, 90))[people]
    data["site"] = rng.choice(["north", "south"], 90)[people]
    model = mf.Model(
        "hamd ~ week * treatment + age", data, id="id", time="week", residuals="ar1", missingness=JUMP
    )
    return model.fit(**QUIET)


def by_hand(estimates, errors, df):
    between, m = np.var(estimates, ddof=1), len(estimates)
    total = np.mean(np.square(errors)) + (1 + 1 / m) * between
    share = (1 + 1 / m) * between / total
    freedom = (m - 1) / share**2
    if np.isfinite(df):
        observed = (df + 1) / (df + 3) * df * (1 - share)
        freedom = freedom * observed / (freedom + observed)
    increase = share / (1 - share)
    return {
        "mean": np.mean(estimates),
        "sd": np.sqrt(total),
        "df": freedom,
        "upper": stats.t.ppf(0.975, freedom, np.mean(estimates), np.sqrt(total)),
        "p": 2 * stats.t.sf(abs(np.mean(estimates)) / np.sqrt(total), freedom),
        "missing_information": (increase + 2 / (freedom + 3)) / (increase + 1),
    }


def last(frame):
    return frame[frame.week == 4].assign(low=lambda d: 1 * (d.hamd < 12))


CASES = {
    "ancova with an imputed covariate": (ANCOVA, lambda d: smf.ols("hamd ~ treatment + age", last(d)).fit()),
    "a column outside the model": (
        mf.Analysis("hamd ~ treatment + site", "treatment[B]", "week == 4", imputations=M),
        lambda d: smf.ols("hamd ~ treatment + site", last(d)).fit(),
    ),
    "a subgroup picked by imputed values": (
        mf.Analysis("hamd ~ treatment", "treatment[B]", "(week == 4) & (age > 38)", imputations=M),
        lambda d: smf.ols("hamd ~ treatment", last(d).query("age > 38")).fit(),
    ),
    "responders": (
        mf.Analysis(
            "I(hamd < 12) ~ treatment + age", "treatment[B]", "week == 4", "bernoulli", imputations=M
        ),
        lambda d: smf.glm("low ~ treatment + age", last(d), family=sm.families.Binomial()).fit(tol=1e-12),
    ),
    "counts with an offset": (
        mf.Analysis(
            "I(hamd < 12) ~ treatment + offset(age / 40)",
            "treatment[B]",
            "week == 4",
            "poisson",
            imputations=M,
        ),
        lambda d: smf.glm(
            "low ~ treatment", last(d), offset=last(d).age / 40, family=sm.families.Poisson()
        ).fit(tol=1e-12),
    ),
    "several rows a person": (
        mf.Analysis("hamd ~ treatment + week", "treatment[B]", imputations=M),
        lambda d: smf.ols("hamd ~ treatment + week", d).fit(
            cov_type="cluster", cov_kwds={"groups": d.id.factorize()[0]}
        ),
    ),
    "a contrast": (
        mf.Analysis(mf.Contrast("treatment", "B", "A", at={"week": 4}), imputations=M),
        lambda d: smf.ols("hamd ~ treatment + age", last(d)).fit(),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_pools_the_regressions_of_the_completed_data(fit, case):
    analysis, regress = CASES[case]
    fits = [regress(frame) for frame in fit.complete(M)]
    df = np.mean([getattr(each, "df_resid_inference", each.df_resid) for each in fits])
    expected = by_hand(
        [each.params["treatment[T.B]"] for each in fits],
        [each.bse["treatment[T.B]"] for each in fits],
        df if analysis.family == "gaussian" else np.inf,
    )
    row = fit.estimate(analysis).iloc[0]
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def ancova(frame):
    result = smf.ols("hamd ~ treatment + age", last(frame)).fit()
    return result.params["treatment[T.B]"], result.bse["treatment[T.B]"], result.df_resid


def test_a_function_gives_what_its_formula_does_beside_a_posterior_row(fit):
    table = fit.estimate({"own": mf.Analysis(ancova, imputations=M), "mean": mf.Mean(), "built in": ANCOVA})
    np.testing.assert_allclose(table.loc["own"], table.loc["built in"], rtol=1e-6)
    assert list(table.index) == ["own", "mean", "built in"]
    assert np.isnan(table.p["mean"]) and table.ess_bulk["mean"] > 100


def test_a_grid_tips_where_p_passes_five_percent_and_survives_saving(fit, tmp_path):
    quantities = {"built in": ANCOVA, "own": mf.Analysis(ancova, imputations=2)}
    grid = fit.model.sensitivity([-10, 0, 5, 10, 20], quantities, **QUIET)
    point = grid.tipping_point("built in").query("along != ''").iloc[0]
    near = grid.fit_at(0).assuming(
        mf.PatternMixture({"treatment": {"B": point["shift[B]"]}}, JUMP.reference, "jump")
    )
    row = near.estimate(ANCOVA).iloc[0]
    assert abs(row[point.bound]) < 0.3 * row.sd and point.mcse > 0
    grid.save(tmp_path / "grid.nc")
    loaded = mf.load(tmp_path / "grid.nc")
    assert loaded.summary().equals(grid.summary()) and loaded.quantities["built in"] == ANCOVA
    with pytest.raises(mf.MnarError, match="was not saved"):
        fit.estimate(loaded.quantities["own"])


def test_the_jackknife_gives_the_monte_carlo_error_of_an_interval_end():
    rng = np.random.default_rng(0)
    runs = [Analysed(rng.normal(size=200), rng.uniform(0.5, 1, 200), 60.0) for _ in range(400)]
    spread = np.std([run.pooled()["upper"] for run in runs])
    assert np.mean([run.monte_carlo_error("upper") for run in runs]) == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hamd ~ treatment", "treatment[A]"), "no coefficient"),
        (("hamd ~ treatment",), "`term` must name"),
        (("hamd", "treatment[B]"), "needs a formula"),
        (("hamd ~ tretment", "tretment"), "no column"),
        (("hamd ~ treatment + (1|id)", "treatment[B]"), "no group terms"),
        (("hamd ~ treatment", "treatment[B]", "week == 9"), "no rows"),
        (("hamd ~ treatment + week", "week", "week == 4"), "no finite estimate"),
        (("hamd ~ treatment", "treatment[B]", None, "bernoulli"), "0 or 1"),
        (("I(treatment == 'B') ~ treatment", "treatment[B]", None, "bernoulli"), "no finite estimate"),
        (("hamd ~ treatment", "treatment[B]", None, "gamma"), "pass a function"),
        ((lambda frame: 1.0,), "estimate and its standard error"),
        ((lambda frame: frame.nothing,), "failed"),
        ((mf.Contrast("treatment", "B", "A", scale="ratio"),), "No regression"),
    ],
)
def test_bad_analyses_are_refused(fit, arguments, message):
    with pytest.raises(mf.MnarError, match=message):
        fit.estimate(mf.Analysis(*arguments, imputations=2))


def test_a_coefficient_that_the_imputations_ignore_is_warned_of(fit):
    with pytest.warns(mf.MnarWarning, match="no account of 'site'"):
        fit.estimate(mf.Analysis("hamd ~ site", "site", imputations=2))
