"""Follow-up that ends at death, on a simulated trial in which those who do badly die."""

import numpy as np
import pandas as pd
import pytest

import mnarformula as mf

PANEL = {"id": "id", "time": "week", "until": "death"}


@pytest.fixture(scope="module")
def data():
    """Only controls die, between weeks 1 and 2. A fifth of the living miss week 2."""
    rng, (person, week) = np.random.default_rng(0), np.divmod(np.arange(1800), 3)
    y = rng.normal(0, 2, 600)[person] + rng.normal(size=1800)
    dies = ((y[week == 1] < 0) & (np.arange(600) % 2 == 0))[person]
    frame = pd.DataFrame({"id": person, "week": week, "arm": np.array(["control", "drug"])[person % 2]})
    frame = frame.assign(
        y=np.where((week == 2) & (rng.random(1800) < 0.2), np.nan, y), death=np.where(dies, 1.5, np.nan)
    )
    return frame[~(dies & (week == 2))]


@pytest.fixture(scope="module")
def fit(data):
    model = mf.Model("y ~ C(week) * arm", data, residuals="cs", **PANEL)
    return model.fit(draws=400, random_seed=1, progressbar=False)


def test_nothing_is_added_imputed_or_at_risk_after_death(data, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = mf.load(tmp_path / "fit.nc")
    assert len(loaded.complete(1)[0]) == len(data) and len(loaded.imputations()) == data.y.isna().sum()
    (hazard,) = fit.model.update(missingness="dropout ~ level").spec.missingness
    assert hazard.rows.size == (data.week > 0).sum()


def test_an_empty_row_after_death_stays_empty(make_trial, fit_at):
    data = make_trial(20).assign(week=lambda d: "week " + d.week.astype(str))
    data["death"] = np.where((data.id == 3) & (data.week == "week 0"), "week 2", None)
    data.loc[data.id == 0, ["y", "death"]] = np.nan, None
    completed = fit_at(mf.Model("y ~ arm", data, **PANEL), {}).complete(1)[0]
    assert list(completed.index[completed.y.isna()]) == [15]


def test_the_complete_cases_include_those_who_were_seen_until_they_died(make_trial):
    data = make_trial(20).assign(death=lambda d: np.where((d.id == 3) & (d.week == 3), 1, np.nan))
    spec = mf.Model("y ~ arm", data, **PANEL).complete_cases().spec
    assert 3 in spec.panel.people and not np.isnan(spec.responses(spec.interest)).any()


@pytest.mark.parametrize(("options", "measure"), [({}, lambda y: y), ({"of": "I(y > 1)"}, lambda y: y > 1)])
def test_a_contrast_compares_those_who_are_alive(fit, options, measure):
    last = pd.concat(fit.complete(50)).query("week == 2")
    values = measure(last.y).astype(float).groupby(last.arm)
    error = np.sqrt((values.var() / values.size() * 50).sum())
    row = fit.estimate(mf.Contrast("arm", "drug", "control", at={"week": 2}, **options)).iloc[0]
    assert row["mean"] == pytest.approx(values.mean().diff().iloc[1], abs=0.2 * error)
    assert row["mean"] < -3 * error  # although the arms would be alike if nobody died
    assert 0.9 * error < row.sd < 1.3 * error and "still followed" in row.note


@pytest.mark.parametrize(
    ("death", "message"),
    [
        (lambda d: np.where(d.id == 1, 0.5, d.death), "observed after the person's 'death'"),
        (lambda d: d.week + 5, "one value a person"),
        (lambda d: d.death.notna(), "not True or False"),
        (lambda d: "soon", "each person's last 'week'"),
    ],
)
def test_bad_times_are_refused(data, death, message):
    with pytest.raises(mf.MnarError, match=message):
        mf.Model("y ~ arm", data.assign(death=death), **PANEL)
