import math
from contextlib import suppress
from functools import reduce

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import matrix_rank
from numpy.testing import assert_allclose

from mnarformula.errors import MnarError
from mnarformula.formula.functions import FUNCTIONS
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.response import bind_response, bind_trials
from tests.formula.sample import FRAME, design_of, encode, evaluate, matrix


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def works_or_is_refused(text):
    try:
        formula = parse(text)
    except MnarError:
        return
    again = parse(formula.text)
    assert (again.text, again.left, again.terms, again.groups) == (
        formula.text,
        formula.left,
        formula.terms,
        formula.groups,
    )
    levels, lookup = encode(FRAME[:30])
    with suppress(MnarError):
        design = design_of(text, FRAME[:30], response="y", columns=FRAME.columns)
        evaluate(design.terms, FRAME[:30])
    if set(formula.left_names) <= set(levels):
        with suppress(MnarError):
            bind_response(formula, lookup, levels=levels)
            bind_trials(formula, lookup)


ATOMS = ["x", "y", "a", "b", "k", "level", "change", "`my x`", "0", "1", "2", "0.5", "1e300", "'s'", "True"]
OPERATORS = ["+", "-", "*", "/", ":", "^", "|", "||", "&", ">", "==", ","]
CALLS = [*FUNCTIONS, "c", "Treatment", "p", "cbind", "observed", "", "-", "!"]
WELL_BRACKETED = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}({})".format, st.sampled_from(CALLS), inner),
        st.builds("{}({}, {})".format, st.sampled_from(CALLS), inner, inner),
    ),
    max_leaves=5,
)


@seeded(300)
@given(st.text() | st.lists(st.sampled_from([*ATOMS, *OPERATORS, *CALLS, *"~()[]{}=`' ."])).map("".join))
def test_any_text_parses_or_is_refused(text):
    works_or_is_refused(text)
    works_or_is_refused(f"y ~ {text}")


@seeded(500)
@given(WELL_BRACKETED)
def test_any_nesting_of_calls_binds_or_is_refused(text):
    for template in ["y ~ {}", "y ~ I({})", "{} ~ 1"]:
        works_or_is_refused(template.format(text))


ARITHMETIC = st.recursive(
    st.sampled_from(["x", "z", "2.0", "0.5"]),
    lambda inner: st.one_of(
        st.builds("{}{}{}".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner),
        st.builds("{}({})".format, st.sampled_from(["", "-", "abs", "sqrt", "log"]), inner),
        st.builds("-{}".format, inner),
    ),
    max_leaves=7,
)


@seeded(300)
@given(ARITHMETIC)
def test_arithmetic_agrees_with_python(text):
    values = {"x": 1.3, "z": 0.7}
    try:
        expected = eval(text, {"sqrt": math.sqrt, "log": math.log, "abs": math.fabs, **values})
    except (ArithmeticError, ValueError, TypeError):
        return
    if isinstance(expected, float):
        ((label, column),) = matrix(f"y ~ 0 + I({text})", pd.DataFrame([values])).items()
        assert_allclose(column, expected, rtol=1e-9, atol=1e-12)
        assert parse(f"y ~ 0 + {label}").terms == parse(f"y ~ 0 + I({text})").terms


@seeded(100)
@given(
    st.booleans(),
    st.lists(st.lists(st.sampled_from("abhxz"), min_size=1, max_size=3), min_size=1, max_size=5),
)
def test_columns_span_what_all_the_dummies_span_with_none_to_spare(intercept, terms):
    def block(name):
        return FRAME[[name]].to_numpy() if name in "xz" else pd.get_dummies(FRAME[name]).to_numpy(float)

    def cross(left, right):
        return (left[:, :, None] * right[:, None, :]).reshape(len(FRAME), -1)

    everything = np.hstack(
        [np.ones((len(FRAME), int(intercept)))]
        + [reduce(cross, map(block, sorted(set(term)))) for term in terms]
    )
    ours = matrix(f"y ~ {int(intercept)} + " + " + ".join(map(":".join, terms))).to_numpy()
    assert (
        ours.shape[1]
        == matrix_rank(ours)
        == matrix_rank(everything)
        == matrix_rank(np.hstack([ours, everything]))
    )
