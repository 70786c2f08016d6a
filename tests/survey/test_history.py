import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mnarformula as mf
from mnarformula.sensitivity.variants import study_models

PANEL, QUIET = {"id": "id", "time": "wave"}, {"random_seed": 1, "progressbar": False}


def panel(persistence, people=300, waves=5):
    """Simulate gaps in y that depend only on the last wave's gap, and gaps in x that are completely at random."""
    rng = np.random.default_rng(0)
    seen = np.ones((people, waves), bool)
    for wave in range(1, waves):
        seen[:, wave] = rng.random(people) < expit(1.5 - persistence * ~seen[:, wave - 1])
    x = rng.standard_normal(seen.shape)
    y = x + rng.standard_normal(seen.shape)
    frame = pd.DataFrame({"id": np.repeat(range(people), waves), "wave": np.tile(range(waves), people)})
    return frame.assign(
        y=np.where(seen, y, np.nan).ravel(), x=x.ravel(), z=np.where(x > -1, x, np.nan).ravel()
    )


def model(formula, data, main="y ~ x", **arguments):
    return mf.Model(main, data, missingness=formula, **PANEL, **arguments)


def column(built, label):
    submodel, spec = built.spec.missingness[0], built.spec
    (term,) = (term for term in submodel.predictors[0].terms if f"{submodel.name}_{term.name}" == label)
    return submodel.rows, term.columns(lambda ref: spec.panel.read(ref, submodel.rows))[0]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("observed", lambda d: d["y"].notna()),
        ("missing", lambda d: d["y"].isna()),
        ("observed(y)", lambda d: d["y"].notna()),
        ("observed(z)", lambda d: d["z"].notna()),
        ("missing(z)", lambda d: d["z"].isna()),
        ("present", lambda d: d[["y", "z"]].notna().any(axis=1)),
    ],
)
def test_history_is_the_indicator_at_the_previous_wave(word, expected):
    data = panel(2.0, people=100)
    built = model(f"observed ~ lag({word})", data, "y ~ z")
    rows, values = column(built, f"observed_lag({word})")
    np.testing.assert_array_equal(rows, np.flatnonzero(data["wave"] > 0))
    np.testing.assert_array_equal(values, expected(data).to_numpy()[rows - 1])
    assert not built.deltas and not built.auxiliaries and "(MAR)" in repr(built)


def test_a_column_of_the_same_name_comes_first():
    data = panel(2.0, people=50).assign(present=lambda d: (d["x"] > 0) * 1)
    rows, values = column(model("observed ~ y + lag(present)", data), "observed_lag(present)")
    np.testing.assert_array_equal(values, data["present"].to_numpy()[rows - 1])


@pytest.mark.parametrize(
    ("formula", "main", "message"),
    [
        ("observed ~ observed", "y ~ x", "no column 'observed'"),
        ("observed ~ lag(observed(z))", "y ~ x", "no variable of the model"),
        ("observed ~ x", "y ~ lag(observed)", "no column 'observed'"),
    ],
)
def test_misplaced_history_is_refused(formula, main, message):
    with pytest.raises(mf.MnarError, match=message):
        model(formula, panel(2.0, people=50), main)


def test_runs_of_gaps_are_reported_until_the_formula_has_history(tmp_path):
    data = panel(2.5)
    with pytest.warns(mf.MnarWarning, match=r"come in runs.*Add lag\(observed\)"):
        without = model("observed ~ x", data).fit(300, **QUIET)
    assert without.check(100).loc[("observed", "runs of gaps"), "p_value"] == 0
    variant = study_models(without.model, None).models["response history"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", mf.MnarWarning)
        fit = variant.fit(300, **QUIET)
        model("observed ~ x", panel(0.0)).fit(300, **QUIET)
    row = fit.summary().loc["observed_lag(observed)"]
    assert row["lower"] < 2.5 < row["upper"]
    assert 0.1 < fit.check(100).loc[("observed", "runs of gaps"), "p_value"] < 0.9
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(mf.load(tmp_path / "fit.nc").summary(), fit.summary())


def test_simulated_gaps_follow_the_simulated_history():
    truth = {"Intercept": 0, "x": 1, "sigma": 1, "observed_Intercept": -1, "observed_lag(observed)": 3}
    data = model("observed ~ lag(observed)", panel(0.0, people=1500)).simulate(truth, seed=1)
    seen = data["y"].notna().to_numpy().reshape(-1, 5)
    before, after = seen[:, :-1], seen[:, 1:]
    np.testing.assert_allclose([after[~before].mean(), after[before].mean()], expit([-1, 2]), atol=0.04)
