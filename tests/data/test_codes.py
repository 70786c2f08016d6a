"""Codes and labels for missing values are named, ordinary data are left in peace, and `recode` mends them."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from pandas.io.stata import StataMissingValue
from pandas.testing import assert_frame_equal

import mnarformula as mf
from mnarformula.data.codes import missing_markers, warn_of_survey_codes

N = 2000
COLUMNS = {
    "hours": lambda rng: rng.normal(36, 12, N).clip(0, 90).round(),
    "hours, often none": lambda rng: rng.normal(36, 12, N).clip(0, 90).round() * (rng.random(N) < 0.6),
    "0/1": lambda rng: rng.integers(0, 2, N),
    "1/2": lambda rng: rng.integers(1, 3, N),
    "1 to 5": lambda rng: rng.integers(1, 6, N),
    "children": lambda rng: rng.poisson(1.2, N),
    "pay": lambda rng: rng.lognormal(1, 1, N).round(2),
    "age": lambda rng: rng.integers(18, 91, N),
}
ORDINARY = {
    "change score": lambda rng: rng.normal(5, 3, N).round(),
    "change with a short tail": lambda rng: rng.normal(8, 3, N).round(),
    "a few change scores": lambda rng: rng.normal(2, 3, 40).round(),
    "mostly no change": lambda rng: rng.poisson(0.6, N) - rng.poisson(0.3, N),
    "temperature": lambda rng: rng.normal(12, 7, N).round(),
    "z score": lambda rng: rng.normal(size=N).round(1),
    "-2 to 2": lambda rng: rng.choice(5, N, p=[0.05, 0.1, 0.25, 0.4, 0.2]) - 2,
    "worse, same, better": lambda rng: rng.choice([-1, 0, 1], N, p=[0.25, 0.5, 0.25]),
    "effect coding": lambda rng: rng.choice([-1, 1], N, p=[0.2, 0.8]),
    "event time": lambda rng: rng.integers(-2, 6, N),
    "study day": lambda rng: np.tile([-7, 0, 7, 14, 28], N // 5),
    "per cent": lambda rng: rng.integers(0, 101, N),
    "0 to 9": lambda rng: rng.integers(0, 10, N),
    "visits": lambda rng: rng.negative_binomial(1, 0.15, N),
}


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        *((kind, {-1: 626, -8: 30}) for kind in COLUMNS),
        *((kind, {-1: 200}) for kind in COLUMNS),
        ("0/1", {-1: 3}),
        ("children", {-1: 3}),
        ("1/2", {-9: 5, -2: 40, -1: 12}),
        ("hours", {-21: 4, -9: 7, -8: 300, -2: 3, -1: 9}),
        ("1 to 5", {7: 12, 9: 30}),
        ("age", {98: 9, 99: 40}),
    ],
    ids=str,
)
def test_every_code_is_named(kind, codes):
    values = np.r_[COLUMNS[kind](np.random.default_rng(0)), np.repeat(list(codes), list(codes.values()))]
    named = f"holds {', '.join(map(str, sorted(codes)))} in {sum(codes.values())} rows"
    with pytest.warns(mf.MnarWarning, match=named):
        warn_of_survey_codes("x", values * 1.0)


@pytest.mark.parametrize("kind", COLUMNS | ORDINARY)
def test_ordinary_columns_seldom_draw_a_warning(kind, recwarn):
    for seed in range(50):
        warn_of_survey_codes("x", (COLUMNS | ORDINARY)[kind](np.random.default_rng(seed)) * 1.0)
    assert len(recwarn) <= 1


@pytest.mark.parametrize(
    "label",
    [
        *("Not applicable", "inapplicable", "Not answered", "Prefer not to say", "-9. Refused", "Unknown"),
        *("(8) Don’t know", "DK/Refused", "NOT_STATED", "I'd rather not say", "[-1] keine Angabe", -9, ".a"),
        *("Refused (volunteered)", "No response", "Does not apply", "99 = missing"),
    ],
)
def test_labels_for_missing_values(label):
    assert missing_markers(["1. employed", "2. retired", label]) == [label]


@pytest.mark.parametrize(
    "levels",
    [
        ["Not working", "Not married", "No", "None", "No qualifications", "Other", "Not at all", "Not sure"],
        ["-2 Strongly disagree", "-1 Disagree", "0 Neither", "1 Agree", "2 Strongly agree"],
        ["-1 worse", "0 same", "1 better"],
        ["-5 to 0", "0 to 5"],
        ["Missing teeth", "Refused treatment", "Unknown primary"],
        ["a", "b", "control"],
        [-2, -1, 0, 5],
    ],
    ids=str,
)
def test_real_levels_are_not_markers(levels):
    assert missing_markers(levels) == []


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=60), "x": rng.integers(0, 2, 60) * 1.0})
    return frame.assign(x=frame.x.mask(frame.index < 6))


def values_of(frame):
    return mf.Model("y ~ x", frame).spec.panel.variables["x"].values


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x.fillna(-1),
        lambda x: x.astype(object).fillna("a"),
        lambda x: x.astype(object).fillna("a").astype("category"),
        lambda x: x.map({0: "no", 1: "yes"}).fillna("Prefer not to say"),
    ],
    ids=["-1", "pyreadstat", "pyreadstat with formats", "label"],
)
def test_the_remedy_in_the_message_works(data, spoil):
    spoilt = data.assign(x=spoil(data.x))
    with pytest.raises((mf.MnarError, mf.MnarWarning)) as caught:  # Warnings are errors in this suite.
        values_of(spoilt)
    call = re.search(r"mf\.recode\(.*?columns='x'\)", str(caught.value))[0]
    assert_array_equal(values_of(eval(call, {"mf": mf, "data": spoilt})), data.x)


def test_statas_kinds_of_missing_value(data):
    file = io.BytesIO()
    data.to_stata(file, write_index=False)
    read = pd.read_stata(io.BytesIO(file.getvalue()), convert_missing=True)
    read.loc[[0, 1], "x"] = StataMissingValue(102)
    assert read.x[0].string == ".a"
    assert_array_equal(values_of(read), data.x)
    assert mf.patterns(read).by_variable().loc["x", "missing"] == 6
    recoded = mf.recode(read, {".a": "refused"})
    assert recoded.x_reason.value_counts().to_dict() == {"refused": 2}
    assert_array_equal(values_of(recoded), data.x)


def test_recode_makes_gaps_and_keeps_reasons():
    given = pd.DataFrame(
        {
            "pay": [10, -9, -8, 12],
            "job": pd.Categorical(["lo", "Refused", "hi", None], ["Refused", "lo", "hi"], ordered=True),
            "age": ["31", " refused", "-9", "40.5"],
            "ratio": np.float32([0.5, 99.9, nan, 1]),
            "id": [1, 2, 3, 4],
            "flag": [True, False, True, True],
        },
        index=[5, 5, 6, 7],
    )
    before = given.copy()
    found = mf.recode(given, {-9: "refused", -8: "don't know", "Refused": "refused", 99.9: "lost"})
    assert_frame_equal(given, before)
    assert list(found) == [*(name + end for name in list(given)[:4] for end in ("", "_reason")), "id", "flag"]
    assert_array_equal(found.pay, [10, nan, nan, 12])
    assert_array_equal(found.age, [31, nan, nan, 40.5])
    assert_array_equal(found.ratio, [0.5, nan, nan, 1])
    assert found.job.dtype == pd.CategoricalDtype(["lo", "hi"], ordered=True)
    assert list(found.pay_reason.cat.categories) == ["refused", "don't know"]
    assert_array_equal(found.pay_reason.cat.codes, [-1, 0, 1, -1])
    assert_array_equal(found.job_reason.cat.codes, [-1, 0, -1, -1])


def test_recode_by_column_in_steps_and_from_polars():
    given = pd.DataFrame({"id": [1, 99, 3], "pay": [99.0, 98.0, 5.0]})
    once = mf.recode(given, {99: "refused", 98: "unsure"}, columns="pay")
    assert list(once.id) == [1, 99, 3]
    assert_frame_equal(mf.recode(mf.recode(given, {99: "refused"}, ["pay"]), {98: "unsure"}), once)
    assert_frame_equal(mf.recode(pl.from_pandas(given), {99: "refused", 98: "unsure"}, "pay"), once)
    with pytest.warns(mf.MnarWarning, match="None of -9"):
        mf.recode(given, [-9])
    with pytest.raises(mf.MnarError, match="already have a column 'pay_reason'"):
        mf.recode(given.assign(pay_reason="overtime"), [98])
    with pytest.raises(mf.MnarError, match="Did you mean 'pay'"):
        mf.recode(given, [98], "Pay")
    with pytest.raises(mf.MnarError, match="must be text"):
        mf.recode(given, {98: nan})


@pytest.mark.parametrize(
    ("label", "slip"),
    [
        ("female", "female."),
        ("female", "ｆｅｍａｌｅ"),
        ("female", "female\u200b"),
        ("9 - 11th", "9 – 11th"),
        ("Master's", "Master’s"),
        ("High School", "High\xa0School"),
        ("Côte", "Co\u0302te"),
    ],
)
def test_a_respelt_level_is_refused_with_a_remedy_that_works(data, label, slip):
    spoilt = data.assign(x=data.x.map({0: "0 other", 1: label}).fillna(slip))
    with pytest.raises(mf.MnarError, match="differ only in") as caught:
        values_of(spoilt)
    mended = eval(re.search(r"data\['x'\]\.replace\(.*\)", str(caught.value))[0], {"data": spoilt})
    assert_array_equal(values_of(spoilt.assign(x=mended)), data.x.fillna(1))


@pytest.mark.parametrize("negative", ["−1.5", "(1.5)", "1.5-"])
def test_the_remedy_for_other_negative_numbers_keeps_their_sign(data, negative):
    with pytest.raises(mf.MnarError, match="plain minus in front"):
        values_of(data.assign(x=data.x.map({0: "2.5", 1: negative})))
