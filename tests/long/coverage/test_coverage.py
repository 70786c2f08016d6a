"""A quick part of the coverage study, and checks of the study's own truths, verdicts and records."""

import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import mnarformula as mf
from tests.long.coverage import estimators, methods, report
from tests.long.coverage.__main__ import main, read
from tests.long.coverage.scenarios import SCENARIOS


def distances(estimates, truths):
    return {
        target: abs(estimates[target]["mean"] - truth) / estimates[target]["sd"]
        for target, truth in truths.items()
    }


@pytest.mark.parametrize(
    "name",
    [
        "square_of_complete",
        "interaction_of_complete",
        pytest.param("mostly_zero_amount", marks=pytest.mark.slow),
        "auxiliary_for_response",
        "binary_panel",
        "mnar_response",
    ],
)
def test_the_default_fit_to_a_large_data_set_is_near_the_truth(name):
    scenario = SCENARIOS[name]
    found = distances(methods.default_fit(scenario, 0, size=1500), scenario.truths)
    assert max(found.values()) < 3.5, found


@pytest.mark.parametrize("name", methods.ALL_SCENARIOS)
def test_the_full_data_give_the_stated_coefficients(name):
    scenario = methods.ALL_SCENARIOS[name]
    full, data = scenario.data_set(0, 20 * scenario.size)
    estimates = methods.summaries(estimators.analyse(scenario, full))
    assert max(distances(estimates, scenario.coefficients).values()) < 4
    assert not full.isna().any(axis=None)
    assert 0.1 < data.isna().any(axis=1).mean() < 0.6


def test_the_mixed_model_agrees_with_statsmodels():
    frame = SCENARIOS["cluster_level_covariate"].data_set(0)[0]
    ours = estimators.random_intercepts("y ~ funding + z + (1|id)", frame)["funding"]
    theirs = smf.mixedlm("y ~ funding + z", frame, groups="id").fit()
    assert ours.value == pytest.approx(theirs.params["funding"], abs=1e-3)
    assert ours.error == pytest.approx(theirs.bse["funding"], rel=0.01)


def test_pooling_agrees_with_mice():
    # From R: mice::pool.scalar(c(1, 1.2, 0.9), c(0.04, 0.05, 0.06), n = 100, k = 3)
    estimates = [
        estimators.Estimate(*each, 97)
        for each in zip([1, 1.2, 0.9], np.sqrt([0.04, 0.05, 0.06]), strict=True)
    ]
    assert estimators.pool(estimates) == pytest.approx((1.0333333, 0.2848001, 11.0344812))


def normal_records(count, shift=0, width=1):
    """Estimates of 0 at the quantiles of their distribution, so that no seed decides the verdict."""
    values = stats.norm.ppf((np.arange(count) + 0.5) / count, shift)
    rows = [estimators.Estimate(value, width).summary() for value in values]
    return [{"estimates": {"x": row}, "error": None, "warnings": ["kept"], "seconds": 0} for row in rows]


@pytest.mark.parametrize(
    ("count", "shift", "width", "verdict"),
    [
        (200, 0, 1, "pass"),
        (200, -0.3, 1, "MISS"),
        (200, 0, 0.8, "MISS"),
        (200, 0, 1.5, "MISS"),
        (20, 0.3, 1, "too few"),
        (20, 1.2, 2, "MISS"),
        (20, 0, 0.3, "MISS"),
    ],
)
def test_a_biased_narrow_or_wide_method_misses(count, shift, width, verdict):
    assert report.Performance.of(normal_records(count, shift, width), "x", 0).verdict == verdict


def test_a_failed_fit_counts_as_an_interval_that_missed():
    failure = {"estimates": {}, "error": "failed", "warnings": [], "seconds": 0}
    result = report.Performance.of(normal_records(200) + [failure] * 10, "x", 0)
    assert (result.covered, result.warned, result.failed, result.verdict) == (190, 200, 10, "MISS")


def test_a_run_takes_turns_resumes_and_stops_a_slow_fit(tmp_path, monkeypatch, capsys):
    names = ["response_only", "mnar_binary_response"]
    arguments = [*names, "--results", str(tmp_path), "--methods", "mnarformula"]
    main([*arguments, "--sets", "2"])
    first = read(tmp_path)
    assert list(first) == [("mnarformula", name, number) for number in range(2) for name in names]
    assert not any(record["error"] for record in first.values())

    def endless(*_, **__):
        while True:
            pass

    path = tmp_path / "fits.jsonl"
    path.write_text(path.read_text() + '{"method": "mnar')
    monkeypatch.setattr(mf.Model, "fit", endless)
    main([*arguments, "--sets", "1:3", "--limit", "0.1"])
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert records[:4] == list(first.values())
    assert [record["error"] for record in records[4:]] == ["TimeLimit: over 0.1 CPU seconds"] * 2
    assert "response_only failed on data sets 2." in capsys.readouterr().out
