import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import mnarformula as mf
from tests.formula.sample import FRAME, design_of, evaluate, matrix


@pytest.mark.parametrize("df", [1, 2, 3, 6])
def test_ns_spans_the_natural_cubic_splines_and_is_straight_beyond_the_bounds(df):
    knots = np.quantile(FRAME.x, np.linspace(0, 1, df + 1))
    curve = CubicSpline(knots, np.random.default_rng(df).normal(size=df + 1), bc_type="natural")
    x = np.linspace(-20, 25, 901)
    inside = x.clip(knots[0], knots[-1])
    expected = curve(inside) + curve(inside, 1) * (x - inside)
    columns = evaluate(design_of(f"y ~ ns(x, {df})").terms, pd.DataFrame({"x": x})).to_numpy()
    assert columns.shape[1] == df + 1
    assert_allclose(columns @ np.linalg.lstsq(columns, expected)[0], expected, atol=1e-8)


def test_ns_gives_the_coefficients_of_r():
    """R's lm(weight ~ ns(height, df = 5), women)."""
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159, 164]
    columns = matrix("y ~ ns(height, df=5)", pd.DataFrame({"height": np.arange(58, 73)}))
    expected = [114.7447, 15.9474, 25.1695, 33.2582, 50.7894, 45.0363]
    assert_allclose(np.linalg.lstsq(columns, weight)[0], expected, atol=1e-4)


@pytest.mark.parametrize("term", ["bs(x, df=5)", "bs(x, df=8)", "ns(x, 5)", "bs(x, df=5, degree=1)"])
@pytest.mark.parametrize(
    "tie",
    [
        pytest.param(lambda x: x.where(x > x.quantile(0.6), 0), id="mostly zero"),
        pytest.param(lambda x: x.clip(upper=x.quantile(0.3)), id="top-coded"),
        pytest.param(lambda x: x.mask(x.between(*x.quantile([0.1, 0.9])), 2), id="a spike inside"),
        pytest.param(lambda x: (3 * x).round().where(x.index % 3 == 0, 0), id="few whole numbers"),
    ],
)
def test_splines_of_tied_values_have_full_rank(term, tie):
    columns = matrix(f"y ~ {term}", FRAME.assign(x=tie(FRAME.x)))
    assert np.linalg.matrix_rank(columns) == columns.shape[1] == (9 if "8" in term else 6)


@pytest.mark.filterwarnings("error:Unused name")
@pytest.mark.parametrize(
    "term", ["ns(x, 2):z", "np.log(x)", "log10(x)", "math.sqrt(x)", "ns(x, 3)", "bs(tied, df=5)"]
)
def test_bambi_gets_the_same_columns(term):
    data = FRAME.assign(tied=FRAME.x.where(FRAME.x > 2.6, 0))
    theirs = mf.Model(f"y ~ {term}", data).to_bambi().parameters["mu"].design.common.design_matrix
    assert_allclose(theirs, matrix(f"y ~ {term}", data))


@pytest.mark.parametrize(
    ("name", "function"), [("log2", np.log2), ("np.log10", np.log10), ("np.log", np.log)]
)
def test_other_logs_keep_their_spelling_and_the_range_of_log(name, function):
    assert_allclose(matrix(f"y ~ {name}(x)")[f"{name}(x)"], function(FRAME.x))
    with pytest.raises(mf.MnarError, match="1 row"):
        matrix(f"y ~ {name}(x)", FRAME.assign(x=FRAME.x.mask(FRAME.index == 3, 0)))
