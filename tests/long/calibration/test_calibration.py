"""The calibration command resumes, keeps failed fits, and can tell a wrong posterior from a right one."""

import numpy as np
import pytest
from scipy import stats

import mnarformula as mf
from tests.long.calibration import report, trial
from tests.long.calibration.__main__ import main, read
from tests.long.calibration.kinds import KINDS


@pytest.mark.parametrize(
    ("shift", "width", "right"), [(0, 1, True), (0.4, 1, False), (0, 0.7, False), (0, 1.5, False)]
)
def test_a_biased_narrow_or_wide_posterior_is_rejected(shift, width, right):
    rng, records = np.random.default_rng(0), []
    for number, share in enumerate(stats.norm.cdf(rng.standard_normal(200), shift, width)):
        found = {
            "rank": rng.binomial(trial.KEPT_DRAWS, share),
            "covered": 0.025 < share < 0.975,
            "shrinkage": 1,
        }
        record = {"kind": "normal", "number": number, "error": None, "method": "nuts", "warnings": []}
        records.append(record | {"seconds": 0, "parameters": {"mean": found}})
    assert report.passes(report.by_kind(records)) == right


@pytest.mark.parametrize("kind", KINDS)
def test_no_prior_depends_on_the_simulated_data(kind):
    template = KINDS[kind]()
    spec = template.update(data=trial.simulated(kind, 0)[1]).spec
    assert [each.prior for each in spec.parameters] == [each.prior for each in template.spec.parameters]
    ours, theirs = (each.interest.predictors[0] for each in (spec, template.spec))
    assert not ours.has_intercept or ours.centres == pytest.approx(theirs.centres)


def test_a_run_resumes_and_counts_its_failures(tmp_path, monkeypatch):
    path = tmp_path / "results.jsonl"
    main(["cross_section", "--sets", "2", "--results", str(path)])
    first = read(path)
    path.write_text(path.read_text() + '{"kind": "cross_')
    monkeypatch.setattr(mf.Model, "fit", lambda *_, **__: 1 / 0)
    main(["cross_section", "--sets", "3", "--results", str(path)])
    assert read(path)[:2] == first
    assert report.by_kind(read(path)).loc["cross_section", ["data sets", "failed"]].tolist() == [3, 1]
