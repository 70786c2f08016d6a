import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.response import IDENTITY, LOG, LOGIT, bind_response, bind_trials
from tests.formula.sample import FRAME, encode

y = FRAME.y.to_numpy()


def transform_of(left, frame=FRAME, constants=None):
    levels, lookup = encode(frame)
    return bind_response(parse(f"{left} ~ 1"), lookup, constants, levels=levels)[1]


def check(transform, function, raw):
    transform = pickle.loads(pickle.dumps(transform))
    slope = (function(raw + 1e-6) - function(raw - 1e-6)) / 2e-6
    assert_allclose(transform.forward(raw), function(raw), atol=1e-12)
    assert_allclose(transform.inverse(function(raw)), raw)
    assert_allclose(transform.log_jacobian(raw), np.log(np.abs(slope)), atol=1e-6)
    assert transform.increasing == (slope[0] > 0)
    far = transform.inverse(np.array([-1e6, -800, -1, 0, 1, 800, 1e6]))
    assert np.isfinite(far).all()
    assert np.isnan(transform.inverse(np.array([np.nan]))).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("left", "function"),
    [
        ("y", lambda v: v),
        ("log(y)", np.log),
        ("log1p(y)", lambda v: np.log(v + 1)),
        ("log(y + 1)", lambda v: np.log(v + 1)),
        ("sqrt(y)", lambda v: v**0.5),
        ("cbrt(y - 2)", lambda v: np.cbrt(v - 2)),
        ("exp(y)", np.exp),
        ("center(y)", lambda v: v - y.mean()),
        ("scale(log(y))", lambda v: (np.log(v) - np.log(y).mean()) / np.log(y).std()),
        ("I(y / 100)", lambda v: v / 100),
        ("y / 100", lambda v: v / 100),
        ("I(2 * 3 * y / 4 - 1)", lambda v: 1.5 * v - 1),
        ("log(10 - y)", lambda v: np.log(10 - v)),
        ("I(-1 / y)", lambda v: -1 / v),
        ("I(y^0.01)", lambda v: v**0.01),
        ("I((y - 5)^3)", lambda v: (v - 5) ** 3),
        ("I((y^0.3 - 1) / 0.3)", lambda v: (v**0.3 - 1) / 0.3),
        ("I(0.5^y)", lambda v: 0.5**v),
        ("I(log(y) / log(10))", np.log10),
        ("log10(y)", np.log10),
        ("np.log2(y + 1)", lambda v: np.log2(v + 1)),
        ("np.log(y)", np.log),
    ],
)
def test_forward_inverse_and_jacobian(left, function):
    check(transform_of(left), function, y)


def test_ready_made_transforms():
    check(LOGIT, lambda v: np.log(v / (1 - v)), y / 5)


def test_transforms_compare_by_what_they_do():
    assert transform_of("log(y)") == transform_of("I(log(x))") == LOG != transform_of("log1p(y)")
    assert transform_of("I(y * 1)") == IDENTITY
    assert transform_of("log(y)").is_log and not transform_of("log(y + 1)").is_log
    assert transform_of("y").is_identity


def test_constants_come_from_observed_values_and_carry_over():
    gappy = FRAME.assign(y=FRAME.y.mask(FRAME.index < 50))
    transform = transform_of("scale(y)", gappy)
    assert_allclose(transform.forward(y), (y - y[50:].mean()) / y[50:].std())
    assert transform_of("scale(y)", FRAME, transform.constants) == transform != transform_of("scale(y)")


@pytest.mark.parametrize(
    ("left", "says"),
    [
        *[
            (left, "can be undone")
            for left in [
                "abs(y)",
                "I(y > 1)",
                "I(y - x)",
                "I(y * y)",
                "I(0 * y)",
                "poly(y, 2)",
                "lag(y)",
                "1",
            ]
        ],
        ("I((y - 2)^2)", "negative values"),
        ("log(y - 1)", r"undefined in \d+ rows"),
        ("log(a)", "is a factor"),
        ("", "needs a response"),
    ],
)
def test_errors(left, says):
    with pytest.raises(MnarError, match=says):
        transform_of(left)


@pytest.mark.parametrize(
    ("left", "trials"),
    [
        ("p(s, n)", [4, 5, 6]),
        ("proportion(s, 6)", [6, 6, 6]),
        ("cbind(s, n - s)", [4, 5, 6]),
        ("cbind(s, n)", [5, np.nan, 12]),
    ],
)
def test_binomial_sides(left, trials):
    _, lookup = encode(pd.DataFrame({"s": [1, np.nan, 6], "n": [4, 5, 6]}))
    formula = parse(f"{left} ~ 1")
    assert bind_response(formula, lookup) == ("s", IDENTITY)
    assert_array_equal(bind_trials(formula, lookup), trials)


def test_trials_are_checked():
    _, lookup = encode(FRAME)
    assert bind_trials(parse("k ~ 1"), lookup) is None
    with pytest.raises(MnarError, match="no less than the successes"):
        bind_trials(parse("p(k, 2) ~ 1"), lookup)
