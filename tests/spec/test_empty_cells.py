"""Columns that no row can have are left out, and whatever needs one is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mnarformula as mf
from mnarformula.spec.columns import evaluate, observed_on

pytestmark = pytest.mark.filterwarnings("ignore:Left out of")


@pytest.fixture(scope="module")
def data():
    """Nobody has a = q with b = t."""
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame({"a": rng.choice(["p", "q"], n), "b": rng.choice(["r", "s", "t"], n)})
    frame = frame.assign(b=frame.b.mask((frame.a == "q") & (frame.b == "t"), "r"), x=rng.uniform(0, 4, n))
    frame = frame.assign(ward=frame.a + rng.choice(list("123"), n), week=rng.integers(0, 3, n))
    frame = frame.assign(u=(frame.a == "q") * 1, v=(frame.b == "t") * 1, dose=frame.x * (frame.b != "s"))
    frame = frame.assign(capped=frame.x.mask(frame.a == "q", frame.x / 4))
    return frame.assign(y=frame.u + frame.v + frame.x + rng.normal(size=n))


def columns_of(model):
    spec, (predictor,) = model.spec, model.spec.interest.predictors
    rows = spec.interest.rows
    return evaluate(predictor.terms, observed_on(spec.panel, rows), rows.size)


def left_out(model):
    return [alias.label for alias in model.spec.interest.predictors[0].aliases.left_out]


def cells(*factors):
    return pd.get_dummies(pd.concat(factors, axis=1).astype(str).agg("".join, axis=1)).to_numpy(float)


@pytest.mark.parametrize(
    ("right", "space"),
    [
        ("a * b", lambda d: cells(d.a, d.b)),
        ("a * C(b, Treatment('t'))", lambda d: cells(d.a, d.b)),
        ("0 + a:b", lambda d: cells(d.a, d.b)),
        ("u * v", lambda d: cells(d.u, d.v)),
        ("a / ward", lambda d: cells(d.ward)),
        ("a * b * x", lambda d: np.c_[cells(d.a, d.b), cells(d.a, d.b) * d[["x"]].to_numpy()]),
        ("b * dose", lambda d: np.c_[cells(d.b), cells(d.b) * d[["dose"]].to_numpy()]),
        ("C(week) + C(week):I(a == 'p' & week > 0)", lambda d: cells(d.week, d.a.where(d.week > 0, ""))),
        (
            "a * bs(capped, knots=c(2), degree=1)",
            lambda d: np.c_[cells(d.a), cells(d.a) * d[["capped"]].to_numpy(), (d.capped - 2).clip(0)],
        ),
    ],
)
def test_the_columns_that_stay_are_independent_and_span_what_the_rows_can_have(data, right, space):
    model, expected = mf.Model(f"y ~ {right}", data), space(data)
    found, rank = columns_of(model), np.linalg.matrix_rank
    assert found.shape[1] == rank(found) == rank(expected) == rank(np.c_[found, expected])
    printout = " ".join(repr(model).split())
    assert left_out(model) and not set(left_out(model)) & set(model.spec.position)
    assert all(repr(label) in printout for label in left_out(model))


@pytest.mark.filterwarnings("error::mnarformula.MnarWarning")
def test_a_warning_comes_only_if_other_results_change_their_meaning(data):
    assert left_out(mf.Model("y ~ a * b", data)) == ["a:b[q, t]"]
    with pytest.warns(mf.MnarWarning, match="take up their effect"):
        mf.Model("y ~ a * C(b, Treatment('t'))", data)
    with pytest.warns(mf.MnarWarning, match="imputed into such a combination"):
        assert left_out(mf.Model("y ~ a * b", data.assign(a=data.a.mask(data.index < 20)))) == ["a:b[q, t]"]


def test_what_is_no_empty_cell_is_not_left_out(data):
    assert left_out(mf.Model("y ~ a * x", data.assign(x=data.x.mask(data.index < 50)))) == []
    assert "a:b[q, t]" in mf.Model("y ~ a * b", data, priors={"a:b[q, t]": 0.5}).spec.position
    with pytest.raises(mf.MnarError, match="linear combination"):
        mf.Model("y ~ a + ward", data)
    with pytest.raises(mf.MnarError, match="rows where 'y' is observed"):
        mf.Model("y ~ a * C(week)", data.assign(y=data.y.mask((data.a == "q") & (data.week == 2))))
    with pytest.raises(mf.MnarError, match=r"a:x\[q\]"):
        mf.Model("y ~ a * x", data.assign(x=data.x.mask(data.a == "q")))


def test_other_sub_models_and_families(data):
    gaps = data.assign(y=data.y.mask(data.index % 4 == 0), x=data.x.mask(data.index % 7 == 0))
    model = mf.Model(
        ["y ~ x + a + b", "sigma ~ a * b"], gaps, missingness="observed ~ a * b", impute="x ~ a * b"
    )
    for prefix in ("sigma_", "observed_", "x_"):
        assert f"{prefix}a:b[q, s]" in model.spec.position
        assert f"{prefix}a:b[q, t]" not in model.spec.position
    ordinal = mf.Model("week ~ a / ward", data, "cumulative")
    assert columns_of(ordinal).shape[1] == 5


@pytest.mark.parametrize("right", ["a * b", "a * C(b, Treatment('t'))"])
def test_only_what_the_rows_can_show_is_estimated(data, right):
    fit = mf.Model(f"y ~ {right}", data).fit(cores=1, random_seed=1, progressbar=False)
    means = data.groupby(["a", "b"]).y.mean()
    assert_allclose(fit.predict(means.index.to_frame())["mean"], means, atol=0.03)
    found = fit.estimate({"q": mf.Contrast("a", "q", "p", at={"b": "s"})})["mean"].item()
    assert found == pytest.approx(means["q", "s"] - means["p", "s"], abs=0.03)
    for ask in (
        lambda: fit.predict(pd.DataFrame({"a": ["q"], "b": ["t"]})),
        lambda: fit.estimate({"q": mf.Mean(at={"a": "q", "b": "t"})}),
        lambda: fit.estimate({"q": mf.Contrast("a", "q", "p")}),
        lambda: fit.estimate({"q": mf.Contrast("a", "q", "p", scale="link")}),
    ):
        with pytest.raises(mf.MnarError, match="no row of the data has"):
            ask()
