"""A study's results in sentences."""

import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.sensitivity.conclusions import Findings, about_quantities
from mnarformula.sensitivity.delta_conclusions import about_deltas


def findings(estimates, mar=None, failed=(), cells=None, chosen=False, quantities=("x",)):
    """Make findings from each model's mean and interval."""
    rows = [
        (name, quantity, *each, name in failed) for name, each in estimates.items() for quantity in quantities
    ]
    table = pd.DataFrame(rows, columns=["model", "quantity", "mean", "lower", "upper", "failed"])
    return Findings(table, cells, chosen, mar or {name: name for name in estimates}, list(estimates), [], {})


@pytest.mark.parametrize(
    ("estimates", "verdict"),
    [
        ([(1, -1, 3), (2, -1, 5)], "interval holds 0 in each of these fits."),
        ([(2, 1, 3), (3, 1, 5)], "interval lies above 0 in each of these fits."),
        ([(-2, -3, -1), (-1, -3, 1)], "lies below 0 in 1 of these fits and holds it in 1."),
        ([(-2, -3, -1), (1, -1, 3)], "even the direction is uncertain."),
        ([(2, 1, 3)], "the only fit that counts. Its 95% interval lies above 0."),
    ],
)
def test_the_verdict_says_which_intervals_hold_no_effect(estimates, verdict):
    assert (
        verdict
        in about_quantities(findings(dict(zip(("base", "t"), estimates, strict=False))), {"x": "x"})[0]
    )


def test_digits_line_up_and_the_intercept_comes_last():
    found = findings({"base": (-2.63, -4.7, -0.702), "t": (-1, -3, 1)}, quantities=("Intercept", "x"))
    first, last = about_quantities(found, {"Intercept": "Intercept", "x": "x"})
    assert "x ranges from -2.6 (-4.7 to -0.7) to -1.0 (-3.0 to 1.0)" in first
    assert "Intercept" in last


@pytest.mark.parametrize("chosen", [False, True])
def test_each_move_is_measured_from_its_own_mar_fit_and_failures_are_named(chosen):
    means = {"MAR": 5, "base": 4.5, "t, MAR": 3, "t": 3.3, "log, MAR": 6, "log": -9}
    cells = pd.DataFrame(
        {"d": [0, 1, 2], "quantity": "x", "mean": [5, 7, -8], "failed": [False, False, True]}
    )
    found = findings(
        {name: (mean, mean - 1, mean + 1) for name, mean in means.items()},
        mar={"base": "MAR", "t": "t, MAR", "log": "log, MAR"},
        failed=["log"],
        cells=cells.assign(lower=cells["mean"] - 1, upper=cells["mean"] + 1),
        chosen=chosen,
    )
    (text,) = about_quantities(found, {"x": "x"})
    assert text.startswith("Across 5 models and 2 cells") and ("plausible" in text) == chosen
    assert "still under MAR, it is 3.0 for “t” and 6.0 for “log”." in text
    assert "moves it by -0.5 for “base” and +0.3 for “t”. The cells move it from MAR by +0.0 to +2.0." in text
    assert text.endswith("leaves out “log” (failed its checks); 1 cell that failed its checks.")


def about(specs, intervals, label="observed_y", failed=()):
    rows = [(name, label, *each, name in failed) for name, each in zip(specs, intervals, strict=True)]
    table = pd.DataFrame(rows, columns=["model", "delta", "mean", "lower", "upper", "failed"])
    return " ".join(about_deltas(table, {name: model.spec for name, model in specs.items()}))


def test_a_delta_is_said_to_move_only_with_what_was_varied(model, data):
    intervals, t = [(1, 0.5, 1.5), (0, -1, 1)], model.update(family="t")
    assert "depends on the error distribution" in about({"base": model, "t": t}, intervals)
    both = t.update(missingness="observed ~ y")
    assert "depends on which of these models" in about({"base": model, "t": both}, intervals)
    text = about({"base": model, "t": t}, intervals, failed=["t"])
    assert "no variant here shows how much" in text and "leaves out “t”" in text
    # The response's errors say nothing of how far a covariate's delta rests on its own.
    base = mf.Model("y ~ x", data.assign(x=data.x.mask(data.index < 30)), missingness="observed(x) ~ x")
    assert "no variant here" in about(
        {"base": base, "t": base.update(family="t")}, intervals, "observed(x)_x"
    )


@pytest.mark.parametrize("others", [{}, {"t": (1, 0.5, 1.5)}, {"t": (0, -1, 1)}])
def test_a_caveat_is_given_once_for_all_the_deltas(model, others):
    base = model.update(missingness="observed ~ pw(y, 1)")
    specs = {"base": base.spec, "t": base.update(family="t").spec}
    rows = [
        (name, label, *each)
        for label in base.deltas
        for name, each in ({"base": (1, 0.5, 1.5)} | others).items()
    ]
    table = pd.DataFrame(rows, columns=["model", "delta", "mean", "lower", "upper"])
    (text,) = about_deltas(table.assign(failed=False), specs)
    assert all(label in text for label in base.deltas)
    assert text.count("distribution") == 1
