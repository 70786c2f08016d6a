import csv
import html
import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mnarformula as mf
from mnarformula.display.markup import Table, estimate
from tests.survey.test_history import PANEL, QUIET, panel


def test_listwise_deletion_keeps_the_complete_rows_of_people_with_gaps():
    data = panel(1.0, people=60)
    model = mf.Model("y ~ z + C(wave) + (1|id)", data, **PANEL)
    listwise, kept = model.complete_cases(rows=True), data.dropna()
    pd.testing.assert_frame_equal(listwise.data, kept)
    (submodel,) = listwise.spec.submodels
    assert len(submodel.rows) == len(kept) > len(model.complete_cases().data)
    with pytest.raises(mf.MnarError, match="lag"):
        model.update(formula="y ~ lag(x)").complete_cases(rows=True)


def test_a_model_with_many_incomplete_covariates_prints_on_two_screens():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((300, 13))).add_prefix("x").mask(rng.random((300, 13)) < 0.03)
    model = mf.Model("x0 ~ " + " + ".join(data.columns[1:]), data)
    assert len(repr(model).splitlines()) <= 90 and "model.describe()" in repr(model)
    assert all(parameter.label in model.describe() for parameter in model.spec.parameters)


def test_each_reason_has_its_own_implied_difference():
    rng = np.random.default_rng(0)
    y = rng.standard_normal(1500)
    odds = np.exp(np.column_stack([0 * y, y - 1.5, -y - 1.5]))
    kind = (rng.random((1500, 1)) > np.cumsum(odds / odds.sum(axis=1, keepdims=True), axis=1)).sum(axis=1)
    data = pd.DataFrame({"y": np.where(kind == 0, y, np.nan), "why": np.array([None, "high", "low"])[kind]})
    model = mf.Model("y ~ 1", data, missingness="reason(why) ~ y")
    table = model.with_deltas(dict(zip(model.deltas, (1, -1), strict=True))).fit(300, **QUIET).implied()
    table = table.set_index("group")
    for code, reason in ((1, "high"), (2, "low")):
        row = table.loc[f"reason = {reason}"]
        assert row["missing"] == (kind == code).sum()
        assert row["difference"] == pytest.approx(y[kind == code].mean() - y[kind == 0].mean(), abs=0.15)


@pytest.mark.slow
def test_from_a_wide_stata_file_to_a_report(tmp_path):
    rng, size = np.random.default_rng(0), 400
    degree = rng.integers(0, 2, size)
    pay = 10 + 3 * degree[:, None] + 2 * rng.standard_normal((size, 1)) + 2 * rng.standard_normal((size, 2))
    lost = rng.random(size) < expit(-0.5 - degree)
    simulated = pd.DataFrame(
        {
            "pid": range(size),
            "region": np.arange(size) % 4,
            "area": np.arange(size) % 40,
            "wt": rng.uniform(1, 3, size),
            "edu": np.where(rng.random(size) < 0.03, -9, degree),
            "pay1": pay[:, 0],
            "pay2": np.where(lost, rng.choice([-9, -8], size), pay[:, 1]),
        }
    )
    simulated.to_stata(
        tmp_path / "cohort.dta",
        write_index=False,
        value_labels={"edu": {-9: "Refused", 0: "School", 1: "Degree"}},
        variable_labels={"edu": "Education <b>& 100%_"},
    )

    with pd.read_stata(tmp_path / "cohort.dta", iterator=True) as file:
        wide, labels = file.read(), file.variable_labels() | {"pay": "Hourly pay ($)"}
    long = pd.wide_to_long(wide, "pay", i="pid", j="wave").reset_index()
    data = mf.recode(long, {-9: "refused", -8: "don't know", "Refused": "refused"}, columns=["pay", "edu"])
    model = mf.Model(
        "pay ~ edu + (1|pid)",
        data,
        missingness="observed ~ edu + level + pw(change, 0)",
        id="pid",
        time="wave",
        design=mf.Design("wt", strata="region", psu="area"),
    )
    cells = pd.DataFrame([[0, 0], [0.5, -0.5]], columns=model.deltas)
    quantities = {"edu[Degree]": "edu[Degree]", "mean pay": mf.Mean(where="wave == 2")}
    study = mf.study(model.with_deltas(cells.iloc[1].to_dict()), {}, cells, quantities, **QUIET)
    page = study.report(tmp_path / "report.html", labels=labels).read_text(encoding="utf-8")

    assert "<b>" not in page
    for phrase in (
        "Responding: change in Hourly pay ($) (below 0)",
        "The survey design",
        "missing information",
    ):
        assert phrase in html.unescape(page)
    tables = study.tables(labels)
    rows = {row[0]: row for row in csv.reader(io.StringIO(tables["respondents"].to_csv()))}
    known = lost & (simulated["edu"] >= 0)
    share = np.average(degree[known], weights=simulated["wt"][known])
    assert rows["Education <b>& 100%_ = Degree"][2] == f"{share:.1%}"
    assert r"Education \textless{}b\textgreater{}\& 100\%\_" in tables["respondents"].to_latex()
    row = study.fits["MAR"].summary().loc["edu[Degree]"]
    assert row["lower"] < 3 < row["upper"]


def test_exported_text_stays_text():
    row = {"mean": -12345.6, "lower": -15000.1, "upper": -9876.5}
    table = Table.of(("=1+1", "mean"), [("@x,\\input{y}", estimate(row)), ("[a]", None)])
    assert list(csv.reader(io.StringIO(table.to_csv()))) == [
        ["'=1+1", "mean", "mean, lower", "mean, upper"],
        ["'@x,\\input{y}", "-12300", "-15000", "-9900"],
        ["[a]", "", "", ""],
    ]
    assert r"@x,\textbackslash{}input\{y\} & $-$12,300" in table.to_latex()
    assert "\n{[}a{]} &" in table.to_latex()
