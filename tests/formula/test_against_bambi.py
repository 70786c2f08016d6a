import bambi
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mnarformula.formula.export import for_bambi
from mnarformula.formula.parser.parse import parse
from tests.formula.sample import FRAME, design_of, encode, evaluate, matrix


def common_columns(model):
    """Bambi's columns, under the labels that its summaries give them."""
    columns = {"Intercept": np.ones(len(model.data))} if model.parameters["mu"].intercept_term else {}
    for name, term in model.parameters["mu"].common_terms.items():
        labels = [f"{name}[{level}]" for levels in term.coords.values() for level in levels] or [name]
        columns.update(zip(labels, np.reshape(term.data, (len(model.data), -1)).T, strict=True))
    return pd.DataFrame(columns).astype(float)


def exported(text, frame=FRAME, family="gaussian", **options):
    written = for_bambi(parse(text), *encode(frame), **options)
    return bambi.Model(written.text, pd.DataFrame(written.columns), family, extra_namespace=written.namespace)


@pytest.mark.parametrize(
    "right",
    [
        "a * b",
        "a:b",
        "0 + a:b",
        "a + a:b:g",
        "0 + x + a + b",
        "0 + a + a:x + a:b",
        "x + x:a + z:b",
        "C(k) * x",
        "scale(x) + center(z) + log(u) + I(v ** 2) + I(x > 2.5)",
        "poly(x, 3) + poly(z, 2, raw=True) + poly(u, 1)",
        "poly(x, 2) * b",
        "poly(x, 2):poly(z, 2)",
        "poly(x, 2):z",
        "bs(x, df=6) + bs(z, 4, degree=2)",
        "0 + bs(x, df=5, intercept=True)",
        "`my x` + scale(`my x`):z",
    ],
)
def test_columns_and_labels_are_bambis(right):
    theirs = common_columns(bambi.Model(f"y ~ {right}", FRAME))
    ours = matrix(f"y ~ {right}")
    assert sorted(ours) == sorted(theirs)
    assert_allclose(ours, theirs[ours.columns], atol=1e-12)


@pytest.mark.parametrize(
    "right",
    [
        "a * b + C(k) + `my x` + größe",
        "0 + a:b + b:a",
        "a/b",
        "I(-z**2) + I((x+z)*u) + I(x+z*u) + I(x^1.5) + I(x^-1) + I(x * 1e-7) + I(2^x^0.5) + I(x * -2)",
        "I(x > 2 & z > 2) + I(b == 's') + I((x > 1) + (z > 1)) + I(x > 2):a",
        "(pw(x, 1) + z) * (a + u) + pw(v, -1, 1.5, 1e3)",
        "sqrt(x) + cbrt(z) + log1p(u) + abs(v - 2) + scale(log(x + 1))",
        "poly(x, 2) + bs(z, knots=c(1, 2)) + bs(u, df=4)",
        "factor(k) + C(b, Treatment('s')) + I(x - first(x)):u",
    ],
)
def test_export_gives_bambi_our_terms(right):
    frame = FRAME.assign(v=FRAME.v * 400 - 400, b=pd.Categorical(FRAME.b, ["t", "r", "s"]))
    model = exported(f"log(y) ~ {right}", frame)
    terms = design_of(f"y ~ {right}", frame).terms
    assert list(model.parameters["mu"].common_terms) == [t.name for t in terms if t.name != "Intercept"]
    assert_allclose(common_columns(model), evaluate(terms, frame), atol=1e-12)
    assert_allclose(model.response_term.data, np.log(frame.y))


def test_export_spans_no_term_twice():
    assert_allclose(common_columns(exported("y ~ a:z:x + x:z")), matrix("y ~ a:z:x + x:z"))


def test_an_exported_model_evaluates_new_data():
    text = "y ~ pw(x, 1, 2) * a + I(z^2) + log(u + 1) + scale(v) + C(k)"
    new = FRAME[:7].assign(x=-2.0, z=5.0)
    theirs = exported(text).parameters["mu"].design.common.evaluate_new_data(new).design_matrix
    assert_allclose(theirs, evaluate(design_of(text).terms, new))


def test_export_of_groups_and_offsets():
    component = exported("y ~ offset(log(x)) + (z||g/h) + (0 + a|k)").parameters["mu"]
    assert sorted(component.group_specific_terms) == ["1|g", "1|g:h", "a|k", "z|g", "z|g:h"]
    assert_allclose(np.ravel(component.offset_terms["offset(log(x))"].data), np.log(FRAME.x))


def test_export_of_discrete_responses():
    for frame, success in [(FRAME, "q"), (FRAME.assign(a=pd.Categorical(FRAME.a == "q")), True)]:
        model = exported("a ~ x", frame, "bernoulli", success=success)
        assert_allclose(model.family.get_data(model.response_term), FRAME.a == "q")
    counts = exported("cbind(k, 5 - k) ~ x", family="binomial").response_term.data
    assert_allclose(counts, np.column_stack([FRAME.k, np.full(len(FRAME), 5)]))
