import numpy as np
import pytest
from scipy import special

from mnarformula.engine.autodiff import arrays
from mnarformula.engine.autodiff.program import Program
from mnarformula.engine.autodiff.trace import Tape


def traced(function, x):
    """The values of function(x) on a tape, and the gradient of a weighted sum of them."""
    tape = Tape(x.size)
    out = tape.keep(function(tape.inputs))
    weights = np.cos(np.arange(out.size))
    tape.close_section(arrays.total(out * weights))
    program = Program(tape)
    return program.first_section(x[None], out)[0], program.gradients(x[None])[1][0], weights


WIDE = np.concatenate([-np.geomspace(1e-12, 700, 300), np.geomspace(1e-12, 700, 300)])
POSITIVE = np.geomspace(1e-200, 1e200, 900)


@pytest.mark.parametrize(
    ("function", "x", "atol"),
    [
        (np.exp, WIDE, 0),
        (np.expm1, WIDE, 0),
        (np.log, np.r_[POSITIVE, np.linspace(0.5, 2, 200)], 0),
        (np.log1p, np.r_[POSITIVE, -np.geomspace(1e-20, 0.999, 100)], 0),
        (special.log_expit, WIDE, 0),
        (special.log_ndtr, np.r_[WIDE, np.linspace(-9, 9, 200), -1e30], 1e-14),
        (special.gammaln, np.r_[POSITIVE, np.linspace(0.1, 30, 200)], 3e-14),
    ],
)
def test_special_functions_match_scipy(function, x, atol):
    np.testing.assert_allclose(traced(function, x)[0], function(x), rtol=1e-13, atol=atol)


@pytest.mark.parametrize("function", [np.exp, np.log, np.log1p, special.log_expit, special.log_ndtr])
def test_edges_are_numpys(function):
    x = np.array([np.nan, -1e10, 1e10, 0.0, -1.0])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(traced(function, x)[0], function(x), rtol=1e-13)


INDEX = np.array([3, 3, 0, 5, 1, 1, 2])
MATRIX = np.arange(24.0).reshape(4, 6) / 10
EXPRESSIONS = {
    "arithmetic": lambda x: (x - x[0]) * x / (2 + x**2) - 3 / x + (1 - x) * x[1] + np.arange(6) * x[2],
    "powers": lambda x: x**3 + x**-2 + np.abs(x) ** 0.3 + 2.0**x + np.cbrt(x) + np.sqrt(x * x + 1),
    "special": lambda x: special.log_ndtr(3 * x) + special.gammaln(np.exp(x)) + special.expit(x) + np.tanh(x),
    "logs": lambda x: np.log(x * x) + np.log1p(x * x) + np.expm1(x) + np.logaddexp(x, 2 * x[0]),
    "kinks": lambda x: np.maximum(x, 0) + np.minimum(x, 0) * 2 + np.minimum(x, 0.5) + np.maximum(-0.2, x),
    "masked nan": lambda x: np.where(x > 0, np.log(x), x * x) + (x >= 0.3) * 1.0 + (x == 0.9) * x,
    "take": lambda x: arrays.take(x * x, INDEX),
    "add at": lambda x: arrays.add_at(np.exp(x), np.array([2, 0, 2, 2, 1, 0]), 4),
    "join": lambda x: arrays.join([x[2:4] * x[0], np.ones(2), x]),
    "matvec": lambda x: np.exp(arrays.matvec(MATRIX, x)),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_match_numpy_and_gradients_match_differences(name):
    function, x = EXPRESSIONS[name], np.array([0.7, -1.2, 0.4, -0.3, 1.6, 0.1])
    with np.errstate(invalid="ignore"):
        values, gradient, weights = traced(function, x)
        np.testing.assert_allclose(values, function(x), rtol=1e-12)
        numeric = [(function(x + step) - function(x - step)) @ weights / 2e-6 for step in np.eye(6) * 1e-6]
    np.testing.assert_allclose(gradient, numeric, rtol=1e-6, atol=1e-7)


def test_logsumexp_of_segments():
    x = np.array([1.0, -800, 900, 901, 3, 2])
    values, gradient, weights = traced(lambda v: arrays.logsumexp(v, np.array([2, 3, 1])), x)
    segments = np.split(x, [2, 5])
    np.testing.assert_allclose(values, [special.logsumexp(s) for s in segments])
    expected = np.concatenate([w * special.softmax(s) for w, s in zip(weights, segments, strict=True)])
    np.testing.assert_allclose(gradient, expected)


def test_log_dots_stay_exact_where_the_products_underflow():
    x = np.array([0.0, -900, -2000, -1500, -601, 0.5, 3, 2, 1, -np.inf, 1, 2, 7, 8, 0.1, 0.3])
    lengths, one, other = (
        np.array([3, 3, 3, 3, 2, 2]),
        np.array([0, 0, 1, 2, 3, 4]),
        np.array([1, 2, 2, 2, 2, 5]),
    )
    values, gradient, weights = traced(lambda v: arrays.log_dots(v, lengths, one, other), x)
    places, expected = np.split(np.arange(x.size), np.cumsum(lengths)), np.zeros(x.size)
    for value, weight, i, j in zip(values, weights, one, other, strict=True):
        logs = x[places[i]] + x[places[j]]
        assert value == pytest.approx(special.logsumexp(logs), rel=1e-13)
        np.add.at(expected, np.r_[places[i], places[j]], np.tile(weight * special.softmax(logs), 2))
    np.testing.assert_allclose(gradient, expected, rtol=1e-11)


def test_blocks_share_a_workspace_and_constants_can_be_replaced():
    tape = Tape(2)
    shared, data = np.exp(tape.inputs), tape.constant([1.0, 2.0])
    tape.close_section(shared[0])
    for power in (2, 3):
        tape.close_section(arrays.total(shared**power * data))
    program = Program(tape).with_constants([(data, np.array([5.0, 7.0]))])
    e = np.exp([0.3, -0.4])
    value, gradient = program.gradients(np.log(e)[None])
    assert value[0] == pytest.approx(e[0] + (e**2 + e**3) @ [5, 7])
    np.testing.assert_allclose(gradient[0], [e[0], 0] + (2 * e**2 + 3 * e**3) * [5, 7])


def test_small_matrix_algebra_matches_numpy():
    a = np.random.default_rng(0).normal(size=(3, 3))
    a, b = a @ a.T + np.eye(3), np.array([1.0, -2, 0.5])
    factor = arrays.cholesky([list(a[i, : i + 1]) for i in range(3)])
    np.testing.assert_allclose(
        arrays.solve_upper(factor, arrays.solve_lower(factor, b)), np.linalg.solve(a, b)
    )
