import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import mnarformula as mf
from mnarformula.display import notebook
from mnarformula.sensitivity.task import Outcome
from mnarformula.sensitivity.variants import study_models


@pytest.fixture(scope="module")
def study(model, data):
    model = model.update(data=np.exp(data / 2), formula="log(y) ~ x", missingness="observed ~ x + log(y)")
    model = model.update(priors={"observed_log(y)": -1})
    return mf.study(
        model,
        {
            "t": model.update(family="t", priors={"nu": 4}),
            "gamma": model.update(formula="y ~ x", family="gamma", link="log"),
        },
        [-2, 0, 2],
        {
            "slope": "x",
            "nested": lambda draws: draws["x"] / draws["sigma"],
            "gain": mf.Contrast("x", 2, 1, scale="ratio", statistic="median"),
        },
        truth=np.exp(data.unseen / 2),
        plausible=lambda cells: cells["observed_log(y)"] <= 0,
        random_seed=1,
        progressbar=False,
    )


def test_only_comparable_quantities_stand_side_by_side(study):
    assert list(study.fits) == ["complete cases", "MAR", "base", "t, MAR", "t", "gamma, MAR", "gamma"]
    listed = study.summary().groupby("model").quantity.agg(list)
    assert listed["t"] == ["slope", "nested", "gain"]
    assert listed["gamma"] == ["gain"]
    assert any("so 'slope' cannot be compared" in note for note in study.notes)


def test_the_range_covers_the_models_and_the_plausible_cells_only(study):
    models = study.summary().query("quantity == 'gain' and model != 'complete cases'")
    cells = study.grid.summary().query("quantity == 'gain'")
    means = [*models["mean"], *cells["mean"].iloc[:2]]
    row = study.ranges().loc["gain"]
    assert (row.minimum, row.maximum, row.fits) == (min(means), max(means), 8)
    assert cells["mean"].iloc[2] > row.maximum
    assert (
        row.maximum_source == [*models.model, "observed_log(y) = -2", "observed_log(y) = 0"][np.argmax(means)]
    )
    assert study.extremes().extreme.to_list() == ["minimum", "maximum", "MAR", "base"] * 3
    assert study.extremes().query("extreme == 'base'")["observed_log(y)"].to_list() == [-1] * 3


def test_a_loaded_study_does_all_that_the_original_could(study, tmp_path):
    study.save(tmp_path / "study.nc")
    loaded = mf.load(tmp_path / "study.nc")
    for method in (
        "summary",
        "against_mar",
        "compare",
        "diagnose",
        "deltas",
        "extremes",
        "validate",
        "ranges",
        "implied",
    ):
        pd.testing.assert_frame_equal(getattr(loaded, method)(), getattr(study, method)(), check_exact=True)
    assert (loaded.conclusions(), loaded.notes, loaded.seed) == (study.conclusions(), study.notes, 1)


def test_a_pattern_mixture_can_be_a_variant(model, data):
    mar = model.update(missingness=None)
    variants = {"shifted": mar.update(missingness=mf.PatternMixture(2))}
    study = mf.study(
        mar, variants, quantities={"mean": mf.Mean(), "slope": "x"}, random_seed=1, progressbar=False
    )
    table = study.summary().set_index(["model", "quantity"])["mean"]
    assert table["shifted"].index.to_list() == ["mean"]
    assert table["shifted", "mean"] - table["base", "mean"] == pytest.approx(
        2 * data.y.isna().mean(), abs=0.01
    )
    assert study.grid is None
    assert list(study.fits) == ["complete cases", "base", "shifted, MAR", "shifted"]
    assert study.repeats == {"shifted, MAR": "base"}
    assert "the only fit that counts" in study.conclusions()[1]
    assert "leaves out “shifted” (gives no comparable estimate)" in study.conclusions()[1]
    assert "alert" not in [piece.kind for piece in notebook.notes(study)]


def test_a_change_of_estimator_is_not_put_down_to_the_missing_data(tmp_path):
    """With a delta of nearly 0, t errors move the mean of skewed values, and the missing data do not."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": np.where(rng.random(400) < 0.3, np.nan, rng.exponential(size=400))})
    model = mf.Model("y ~ 1", data, missingness="observed ~ y", priors={"observed_y": 1e-6})
    variants = {"t": model.update(family="t", priors={"nu": 4})}
    study = mf.study(model, variants, [0], {"mean": mf.Mean()}, random_seed=1, progressbar=False)
    row = study.against_mar().set_index("model").loc["t"]
    observed = data.y.dropna()
    # Only the imputed values follow the model's location.
    moved = data.y.isna().mean() * (stats.t.fit(observed, fdf=4)[1] - observed.mean())
    assert row.estimator == pytest.approx(moved, abs=0.01)
    assert row.estimator < -0.04 and abs(row.missingness) < 0.01
    assert "t, MAR" in [label.get_text() for label in study.plot(ax=Figure().subplots()).get_yticklabels()]
    study.save(tmp_path / "study.nc")
    for each in (study, mf.load(tmp_path / "study.nc")):
        assert "plausible" not in " ".join([repr(each), each.methods(), *each.conclusions()])


def test_every_variant_takes_the_base_models_statistic(data):
    """Under a log, t errors have no mean. That variant must not give a median in its place."""
    normal = mf.Model("log(y) ~ x", np.exp(data / 2))
    t, gain = normal.update(family="t"), {"gain": mf.Contrast("x", 1, 0, scale="difference")}
    means = mf.study(normal, {"t": t}, quantities=gain, random_seed=1, progressbar=False)
    assert "t" not in means.summary().model.to_list() and "Median" in means.notes[0]
    medians = mf.study(t, {"normal": normal}, quantities=gain, random_seed=1, progressbar=False)
    draws, x = medians.fits["normal"].draws(), medians.summary().set_index("model")["mean"]["normal"]
    # The median is found numerically. The means' difference would be over 10% larger.
    assert x == pytest.approx((np.exp(draws.Intercept) * np.expm1(draws.x)).mean(), rel=1e-4)


def test_the_free_deltas_can_be_left_out(model, tmp_path):
    variants = {"t": model.update(family="t"), "fixed": model.update(priors={"observed_y": -0.5})}
    study = mf.study(model, variants, [0, 0.5], ["x"], free_deltas=False, random_seed=1, progressbar=False)
    assert list(study.fits) == ["complete cases", "MAR", "t, MAR", "fixed, MAR", "fixed"]
    assert "leaves out “base” and “t” (each has a free delta" in study.conclusions()[0]
    assert study.extremes().extreme.to_list() == ["minimum", "maximum", "MAR"]
    study.save(tmp_path / "study.nc")
    loaded = mf.load(tmp_path / "study.nc")
    assert (loaded.conclusions(), loaded.methods()) == (study.conclusions(), study.methods())
    html = loaded.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "checks are of the MAR model" in html and "Not drawn" not in html and "plausible" not in html


def test_a_study_owns_up_to_the_models_that_it_lacks(study):
    """One variant gave no draws, one was not tried, and the third has no MAR row, as in an older file."""
    models = {name: study.models[name] for name in ("MAR", "base", "t", "gamma")}
    outcomes = {name: study.outcomes[name] for name in models} | {"gamma": Outcome(None, {}, ("It failed.",))}
    partial = mf.Study(models, outcomes, None, None, study.quantities, None, 1, [], {"probit": "not tried"})
    text = partial.conclusions()[2]
    assert text.startswith("Across 3 models,") and "no usable MAR fit for “t”" in text
    assert text.endswith("leaves out “probit” (not tried); “gamma” (gave no draws).")
    assert partial.against_mar().query("model == 't'")["missingness"].isna().all()
    methods = partial.methods()
    assert "Every fit passed" not in methods and "we also fitted" not in methods
    assert "could not try “probit”" in methods and "Sampling failed for “gamma”" in methods


def test_proposed_variants_change_one_assumption_each():
    model = mf.Model(
        "log(hpay) ~ age + (1|id)",
        mf.simulate_cohort(100, seed=1),
        "t",
        id="id",
        time="sweep",
        missingness="observed ~ pw(level, 10) + eth * pw(change, 0)",
        priors={"nu": 4, "age": bmb.Prior("Normal", mu=0.01, sigma=0.01), "observed_Intercept": 1},
    )
    planned = study_models(model, None)
    models, notes = planned.models, planned.notes
    variants = [
        "normal errors",
        "skewed errors",
        "cube root transform",
        "linear missingness",
        "eth as auxiliary",
    ]
    assert list(models)[3:] == [name + suffix for name in variants for suffix in (", MAR", "")]
    assert models["linear missingness, MAR"] is models["MAR"]
    assert [models[name].auxiliaries for name in ("base", "eth as auxiliary", "eth as auxiliary, MAR")] == [
        [],
        ["eth"],
        ["eth"],
    ]
    assert [note.split(",")[0] for note in notes] == [
        "The variant 'cube root transform' takes the default prior for 'age'",
        "The variant 'linear missingness' takes the default prior for 'observed_Intercept'",
    ]
    assert models["linear missingness"].definition.missingness[0].formula == "observed ~ level + eth * change"
    assert models["cube root transform"].definition.formula == "cbrt(hpay) ~ age + (1|id)"
    assert set(models["cube root transform"].definition.priors) == {"nu", "observed_Intercept"}
    assert set(models["normal errors"].definition.priors) == {"age", "observed_Intercept"}


def test_bad_arguments_are_refused(model, data):
    for keywords, message in [
        ({"variants": [model]}, "map names"),
        ({"variants": {"base": model}}, "other than"),
        ({"variants": {"other": mf.Model("unseen ~ x", data)}}, "base model's response"),
        ({"deltas": [0, 1], "plausible": {"observed_y": (2, 3)}}, "No cell"),
        ({"variants": {"shifted": model.update(missingness=mf.PatternMixture(1))}}, "Contrast or a Mean"),
        ({"variants": {"t": model, "t, MAR": model}}, "kept for the MAR fit"),
        ({"free_deltas": "no"}, "free_deltas"),
        ({"truth": data.y}, "no value"),
    ]:
        with pytest.raises(mf.MnarError, match=message):
            mf.study(model, **keywords)


def test_a_study_resumes_from_its_checkpoint(model, tmp_path, monkeypatch):
    def run():
        fixed = model.update(priors={"observed_y": -0.5})
        return mf.study(fixed, {}, checkpoint=tmp_path, progressbar=False)

    first = run()
    monkeypatch.setattr("mnarformula.sensitivity.task.sample", None)
    again = run()
    pd.testing.assert_frame_equal(again.summary(), first.summary())
    pd.testing.assert_frame_equal(again.grid.summary(), first.grid.summary())


@pytest.mark.slow
def test_a_false_delta_on_skewed_data_is_made_plain():
    rng = np.random.default_rng(0)
    y = stats.skewnorm.rvs(6, size=1500, random_state=rng)
    data = pd.DataFrame({"y": np.where(rng.random(1500) < 0.3, np.nan, y), "x": rng.normal(size=1500)})
    model = mf.Model("y ~ x", data, missingness="observed ~ y")
    with pytest.warns(mf.MnarWarning, match="right-skewed"):
        study = mf.study(model, deltas=[0], random_seed=1, progressbar=False)
    assert all("right-skewed" in text for text in (repr(study), study.methods(), study.conclusions()[-2]))
    deltas = study.deltas().set_index("model")
    assert deltas.lower["base"] > 0
    assert deltas.lower["skewed errors"] < 0 < deltas.upper["skewed errors"]
    assert "depends on the error distribution" in study.conclusions()[-1]


def test_a_new_transform_drops_the_priors_of_labels_that_start_like_a_covariate():
    trial = mf.simulate_trial(n=60, seed=1)
    trial["s"] = np.random.default_rng(0).normal(size=len(trial))
    trial.loc[::7, "s"] = np.nan
    priors = {"sigma": 3, "s|id_sigma": 0.5, "s_sigma": 1}
    model = mf.Model("hamd ~ s + (s||id)", trial, id="id", time="week", priors=priors)
    models = study_models(model, None).models
    assert models["log transform"].definition.priors == {"s_sigma": 1}
