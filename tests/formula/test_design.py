import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from mnarformula.engine.autodiff.program import Program
from mnarformula.engine.autodiff.trace import Tape
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from tests.formula.sample import FRAME, N, design_of, encode, evaluate, labels, matrix

x, y, z, u = (FRAME[name] for name in "xyzu")


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-z**2)", -(z * z)),
        ("I(2**3**2)", 512),
        ("I(2^-x * z)", z / 2**x),
        ("I(x^2)", x * x),
        ("I(x/z/u)", x / (z * u)),
        ("I(x - z + u)", x + u - z),
        ("I(x > 2)", x > 2),
        ("I(x > 2 & !(z > 2) | u <= 1)", ((x > 2) & (z <= 2)) | (u <= 1)),
        ("I(b == 's')", FRAME.b == "s"),
        ("I('s' != b)", FRAME.b != "s"),
        ("log1p(x):exp(z):cbrt(-u)", -np.log(1 + x) * np.exp(z) * u ** (1 / 3)),
        ("sqrt(abs(x - 2))", ((x - 2) ** 2) ** 0.25),
        ("center(x)", x - x.mean()),
        ("scale(log(x))", (np.log(x) - np.log(x).mean()) / np.log(x).std(ddof=0)),
        ("lag(x)", x.shift()),
        ("lag(lag(log(x), k=2))", np.log(x.shift(3))),
        ("lag(scale(x))", (x.shift() - x.mean()) / x.std(ddof=0)),
        ("I(x - first(x))", x - x[0]),
        ("I(b != lag(b))", (FRAME.b != FRAME.b.shift()).astype(float).mask(FRAME.index == 0)),
        ("level", y.shift()),
        ("change", y.diff()),
        ("lag(change)", y.diff().shift()),
        ("`my x`:größe", FRAME["my x"] * FRAME["größe"]),
    ],
)
def test_one_column(term, expected):
    (_, column), *others = matrix(f"observed ~ 0 + {term}", response="y").items()
    assert not others
    assert_allclose(column, np.asarray(expected, dtype=float), atol=1e-14)


def test_brackets_make_different_terms():
    assert_allclose(matrix("y ~ 0 + I((x+z)*u) + I(x+z*u)").T, [(x + z) * u, x + z * u])


def test_piecewise_has_one_slope_a_segment_and_is_zero_at_the_first_knot():
    columns = matrix("y ~ 0 + pw(x, -1, 5, 10)", pd.DataFrame({"x": [-3, -1, 2, 7, 14]}))
    assert [label.removeprefix("pw(x, -1, 5, 10)") for label in columns] == [
        "[<-1]",
        "[[-1,5)]",
        "[[5,10)]",
        "[>=10]",
    ]
    assert_array_equal(columns, [[-2, 0, 0, 0], [0, 0, 0, 0], [0, 3, 0, 0], [0, 6, 2, 0], [0, 6, 5, 4]])


def test_piecewise_inside_a_product_of_sums():
    columns = matrix("y ~ (pw(x, 1) + z) * (a + u)")
    assert columns.shape[1] == 1 + 5 + 6
    assert_allclose(columns["pw(x, 1):a[>=1, q]"], (x - 1).clip(lower=0) * (FRAME.a == "q"))


@pytest.mark.parametrize(
    "term",
    ["I(x > 2)", "poly(x, 2)", "bs(x, df=4)", "scale(x) + I(x**2)", "pw(x, 2)", "x + x:a + x:z", "I(x^0)"],
)
def test_a_gap_follows_its_imputed_value_and_leaves_other_rows_alone(term):
    gappy = FRAME.assign(x=x.mask(FRAME.index == 0))
    design = design_of(f"y ~ {term}", gappy)
    columns = evaluate(design.terms[1:], gappy)
    assert columns.iloc[0].isna().all()
    assert_allclose(columns[1:], matrix(f"y ~ {term}", FRAME[1:]).iloc[:, 1:])
    imputed = FRAME.copy()
    imputed.iloc[0] = FRAME.iloc[7]
    assert_allclose(evaluate(design.terms[1:], imputed).iloc[0], columns.iloc[7])


def test_declared_order_unused_levels_and_gaps():
    declared = pd.Categorical(["hi", "lo", "mid", "lo"], ["none", "lo", "mid", "hi"], ordered=True)
    frame = pd.DataFrame({"g": declared})
    assert labels("y ~ g", frame) == ["Intercept", "g[mid]", "g[hi]"]
    assert_array_equal(matrix("y ~ I(g >= 'mid')", frame, ordered=["g"]).iloc[:, 1], [1, 0, 1, 0])
    frame.loc[0, "g"] = np.nan
    columns = matrix("y ~ 0 + g", frame)
    assert "g[hi]" in columns, "the gap may be this level"
    assert columns.iloc[0].isna().all()


def test_factors_from_numbers():
    assert labels("y ~ C(k) + factor(x > 2)")[1:] == ["C(k)[2]", "C(k)[3]", "factor(x > 2)[True]"]
    assert_array_equal(matrix("y ~ C(k, Treatment(2))").iloc[:, 1:].T, [FRAME.k == 1, FRAME.k == 3])
    assert_array_equal(
        matrix("y ~ C(b, levels=c('t', 's', 'r'))").iloc[:, 1:].T, [FRAME.b == "s", FRAME.b == "r"]
    )


def test_a_factor_whose_levels_are_numbers_can_be_used_as_one():
    frame = FRAME.assign(k=(FRAME.k * 10).astype("category"))
    assert_allclose(matrix("y ~ 0 + log(k) + I(k > 10)", frame).T, [np.log(FRAME.k * 10), FRAME.k > 1])


def test_history_of_a_factor_response():
    columns = matrix("observed ~ level + change", response="a")
    assert list(columns) == ["Intercept", "level[q]", "change"]
    assert_allclose(columns["change"], (FRAME.a == "q").astype(float).diff())


def test_a_column_called_level():
    frame = FRAME.assign(level=x)
    with pytest.raises(MnarError, match=r"ambiguous.*`level`.*lag\(y\)"):
        design_of("observed ~ level", response="y", columns=frame.columns)
    assert_allclose(matrix("observed ~ `level`", frame, response="y")["level"], x)
    assert_allclose(matrix("y ~ level", frame)["level"], x)


def test_refs_indicators_and_switches():
    design = design_of("observed ~ pw(change, 1):a + abs(x - 2) + I(z > u):b + ranef('1|id')", response="y")
    term = {term.name: term for term in design.terms}
    _, lookup = encode(FRAME)
    assert term["pw(change, 1):a"].refs == {Ref("y"), Ref("y", lag=1), Ref("a")}
    assert term['ranef("1|id")'].refs == {Ref("1|id", effect=True)}
    assert [name for name in term if any(term[name].indicator)] == ["I(z > u):b"]
    assert_allclose(term["pw(change, 1):a"].switches(lookup), [y.diff() - 1])
    assert_allclose(term["abs(x - 2)"].switches(lookup), [x - 2])
    assert_allclose(term["I(z > u):b"].switches(lookup), [z - u])


def test_group_terms_and_offsets():
    design = design_of("y ~ offset(log(x)) + (a - 1|g) + (1|h) + (b + z|h)")
    assert [(group.factor, list(evaluate(group.terms))) for group in design.groups] == [
        (("g",), ["a[p]", "a[q]"]),
        (("h",), ["Intercept"]),
        (("h",), ["b[s]", "b[t]", "z"]),
    ]
    assert_allclose(evaluate(design.offsets)["offset(log(x))"], np.log(x))


def test_constants_carry_over_to_other_rows():
    text = "y ~ scale(x) + center(log(z)) + poly(u, 3) + bs(v, df=5)"
    constants = json.loads(json.dumps(design_of(text).constants))
    assert_allclose(matrix(text, FRAME[:9], constants=constants), matrix(text)[:9])


def test_new_data_are_checked():
    _, factor, logged = design_of("y ~ C(k) + log(x)").terms
    factor.check(encode(FRAME)[1])
    _, lookup = encode(pd.DataFrame({"k": [1, np.nan, 9], "x": [1, 0, np.nan]}))
    with pytest.raises(MnarError, match=r"row c, C\(k\) has a level"):
        factor.check(lookup, "abc")
    with pytest.raises(MnarError, match=r"1 row \(first: b\)"):
        logged.check(lookup, "abc")


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (0, 1e9), (2000, 1), (1.7e9, 1e4)])
@pytest.mark.parametrize("term", ["poly(x, 6)", "bs(x, df=9)", "scale(x)"])
def test_bases_do_not_depend_on_units(term, origin, unit):
    moved = FRAME.assign(x=origin + unit * x)
    assert_allclose(matrix(f"y ~ {term}", moved), matrix(f"y ~ {term}"), atol=1e-9)


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_splines_match_scipy_for_crowded_knots_and_beyond_the_bounds(degree):
    skewed = np.exp(np.random.default_rng(1).normal(0, 4, 500))
    design = design_of(
        f"y ~ 0 + bs(x, df={degree + 11}, degree={degree}, intercept=True)", pd.DataFrame({"x": skewed})
    )
    breaks = np.quantile(skewed, np.linspace(0, 1, 12))
    points = np.concatenate([skewed, breaks, [0, 1.5 * skewed.max()]])
    expected = BSpline.design_matrix(points, np.pad(breaks, degree, "edge"), degree, extrapolate=True)
    assert_allclose(evaluate(design.terms, pd.DataFrame({"x": points})), expected.toarray(), atol=1e-10)


def test_every_kind_of_term_can_be_traced_pickled_and_broadcast():
    text = (
        "y ~ pw(x, 1, 2):a + poly(x, 3) + poly(x, 2, raw=True) + bs(x, df=6) + scale(log(x)) + abs(x - 2)"
        " + I(x > 2 & x != 3 | !(x >= 1)) + I(2^x - x^z / cbrt(x)) + sqrt(exp(x)) + log1p(x) + C(x > 2)"
    )
    design = pickle.loads(pickle.dumps(design_of(text)))
    assert design == design_of(text)
    _, lookup = encode(FRAME)
    expected = matrix(text).to_numpy()[:, 1:].T

    def columns(x):
        return [
            c for term in design.terms[1:] for c in term.columns(lambda r: x if r.name == "x" else lookup(r))
        ]

    assert_allclose(np.array(columns(np.tile(x, (2, 1))))[:, 1], expected)
    tape = Tape(N)
    kept = [tape.keep(column) for column in columns(tape.inputs)]
    tape.close_section(tape.inputs[0])
    program = Program(tape)
    traced = [program.first_section(x.to_numpy()[None].copy(), column)[0] for column in kept]
    assert_allclose(traced, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("right", "says"),
    [
        ("X", "no column 'X'. Did you mean 'x'"),
        ("log(groesse + größ)", "no column 'groesse'"),
        ("a*b - a:bb", "no column 'bb'. Did you mean 'b'"),
        ("change", "belongs in a missingness formula"),
        ("ranef('1|id')", "only be used in a missingness formula"),
        ("log(k - 1)", r"log\(k - 1\) is infinite or undefined in \d+ rows \(first: \d+, .*k is 1"),
        ("I(sqrt(x - 2) > 1)", r"sqrt\(x - 2\) is infinite or undefined"),
        ("scale(x / (k - 1))", r"x / \(k - 1\) is infinite"),
        ("exp(1000 * x)", "too large"),
        ("I(x + 1/0)", "infinite"),
        ("I(1/0 * x)", "infinite"),
        ("scale(x / 1e300)", "Change their units"),
        ("log(b)", "b is a factor"),
        ("I(b == 'S')", "no level 'S'.*Did you mean 's'"),
        ("I(b > 's')", "ordered Categorical"),
        ("I(x == 's')", "compared with a factor"),
        ("log(poly(x, 2))", "several columns"),
        ("pw(x)", "one or more knots"),
        ("pw(x, 2, 1)", "increasing"),
        ("pw(x, 'a')", "must be a number"),
        ("poly(k, 3)", "at least 4 different"),
        ("poly(x, 1e9)", "from 1 to 20"),
        ("bs(x, df=2)", "from 3 to"),
        ("bs(k, df=9)", "smaller df"),
        ("bs(x, knots=c(1, 99))", "between the bounds"),
        ("bs(x, df=4, knots=c(1, 2))", "not both"),
        ("scale(x - x)", "at least 2 different"),
        ("lag(x, 0)", "whole number"),
        ("first(lag(x))", "first wave"),
        ("C(x > 99)", "only one level"),
        ("C(b, 's')", "Treatment"),
        ("C(x):C(z):C(u):C(v)", "2,000 columns"),
        ("I(x > 1.0000001) + I(x > 1.0000002)", "both be labelled"),
    ],
)
def test_errors(right, says):
    with pytest.raises(MnarError, match=says):
        design_of(f"y ~ {right}", columns=FRAME.columns)


def test_infinite_values_are_named_by_row():
    with pytest.raises(MnarError, match=r"'x' is infinite in 1 row \(first: b\)"):
        design_of("y ~ scale(x)", pd.DataFrame({"x": [1, np.inf, np.nan]}), rows=["a", "b", "c"])


def test_a_column_called_intercept_is_refused():
    with pytest.raises(MnarError, match="Rename"):
        design_of("y ~ 0 + Intercept", FRAME.assign(Intercept=x))
