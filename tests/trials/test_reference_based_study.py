"""A study of a simulated trial under jump to reference."""

import html

import pytest

import mnarformula as mf
from tests.long.null_trials import JUMP, null_trial

QUIET = {"random_seed": 1, "progressbar": False}
EFFECT = {"effect": mf.Contrast("arm", "drug", "control", at={"visit": 4})}
POOLED = "effect (Rubin's rules)"


@pytest.fixture(scope="module")
def model():
    data = null_trial(0).assign(change=lambda d: d.change - 5 * (d.arm == "drug"))
    formula = "change ~ C(visit) * (baseline + arm)"
    return mf.Model(formula, data, id="id", time="visit", residuals="unstructured", missingness=JUMP)


@pytest.fixture(scope="module")
def study(model):
    return mf.study(model, {}, {"shift[drug]": [0, 25]}, EFFECT, **QUIET)


def test_it_names_both_intervals_and_concludes_from_the_wider(study):
    base = study.summary().query("model == 'base'").set_index("quantity")
    ancova = study.fits["base"].estimate(mf.Analysis("change ~ arm + baseline", "arm[drug]", "visit == 4"))
    assert base.sd[POOLED] == pytest.approx(ancova.sd.item()) and base.sd[POOLED] > 1.1 * base.sd["effect"]
    both, conclusion = study.conclusions()
    assert "posterior interval" in both and both.endswith("that of Rubin's rules. That interval excludes 0.")
    assert POOLED in conclusion and "95% interval lies" in conclusion and "lies" not in both


@pytest.mark.slow
def test_it_draws_no_conclusion_from_a_posterior_interval_alone(model):
    doubled = {"twice": 2 * EFFECT["effect"]}
    (text,) = mf.study(model, {}, [0], doubled, **QUIET).conclusions()
    assert "no conclusion is drawn" in text and "interval lies" not in text


@pytest.mark.slow
def test_the_default_grid_shifts_each_arm_apart(model):
    analysis = mf.Analysis("change ~ arm", "arm[drug]", "visit == 4", imputations=20)
    grid = mf.study(model, {}, quantities=analysis, **QUIET).grid
    assert grid.deltas == ("shift[control]", "shift[drug]") and len(grid) == 81


@pytest.mark.slow
def test_a_saved_study_reports_the_estimand_and_the_events(study, tmp_path):
    study.save(tmp_path / "study.nc")
    text = html.unescape(mf.load(tmp_path / "study.nc").report(tmp_path / "report.html").read_text())
    missing = study.model.data.query("visit == 4").change.isna().sum()
    for words in ("ICH E9(R1)", f"Drop-out, in {missing} patients", "loses significance", "of the upper end"):
        assert words in text
    assert "ceases to hold" not in text
