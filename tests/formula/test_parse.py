import pickle

import pytest

from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import parse


def terms(text):
    return [":".join(part.label for part in term) or "1" for term in parse(text).terms]


@pytest.mark.parametrize(
    ("text", "token", "says"),
    [
        ("y ~ a b + c", "b + c", "operator is missing"),
        ("y ~ a + b)", ")", "closes nothing"),
        ("y ~ a | g", "| g", "brackets of its own"),
        ("y ~ a + `b c", "`b c", "backtick is never closed"),
        ("y ~ I(a == 'b)", "'b)", "never closed"),
        ("y ~ log(a + b", "(a + b", "never closed"),
        ("y ~ a +", "", "ends where a term"),
        ("y ~ a + * b", "* b", "missing before"),
        ("y ~ a ~ b", "~ b", "one ~"),
        ("y = a + b", "= a + b", "Write ~"),
        ("y ~ a, b", ", b", "joined with"),
        ("y ~ x.__class__()", "x.__class__()", "not a function"),
        ("y ~ a - eval('1')", "eval('1')", "not a function"),
        ("eval(y) ~ a", "eval(y) ~ a", "not a function"),
        ("y ~ jnp.log(x)", "jnp.log(x)", "Did you mean 'log'"),
        ("y ~ sclae(x)", "sclae(x)", "Did you mean 'scale'"),
        ("y ~ log(x, 2)", "log(x, 2)", "do not fit log"),
        ("y ~ poly(x, degre=2)", "poly(x, degre=2)", "degre"),
        ("y ~ pw(x, cut)", "cut)", "must be a constant"),
        ("y ~ pw(x, 1e999)", "1e999)", "too large"),
        ("y ~ x^2", "2", r"I\(x\^2\)"),
        ("y ~ (a + b)^1.5", "1.5", "whole order"),
        ("y ~ 2*x", "2*x", "inside I"),
        ("y ~ x > 2", "> 2", "inside I"),
        ("y ~ I(1 < x < 2)", "< 2)", "chained"),
        ("y ~ .", ".", "List them"),
        ("y ~ a − b", "− b", "plain minus"),
        ("y ~ data$x", "$x", "backticks"),
        ("y ~ a:(1|g)", "(1|g)", "interaction"),
        ("y ~ a*offset(x)", "offset(x)", "interaction"),
        ("y ~ log(offset(x))", "offset(x))", "term of its own"),
        ("y ~ ((1|h)|g)", "(1|h)|g)", "another group term"),
        ("y ~ (0|g)", "(0|g)", "no effects"),
        ("y ~ (1|log(g))", "log(g))", "plain columns"),
        ("y ~ (x|1)", "1)", "holds the groups"),
        ("y ~ (0 + a):b", "b", "outside the interaction"),
        ("p(y) ~ x", "p(y) ~ x", "successes, trials"),
        ("observed(x, z) ~ x", "observed(x, z) ~ x", "one column"),
    ],
)
def test_errors_point_at_the_token(text, token, says):
    with pytest.raises(MnarError, match=says) as caught:
        parse(text)
    *_, line, caret = str(caught.value).split("\n")
    assert line[caret.index("^") :] == token


def test_a_formula_must_be_text():
    with pytest.raises(MnarError, match="not NoneType"):
        parse(None)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a:b + b:a", "1 a:b"),
        ("a:b + a", "1 a a:b"),
        ("0 + g + 1", "1 g"),
        ("-1 + a", "a"),
        ("a + -1", "a"),
        ("a*b - 1", "a b a:b"),
        ("a - 1 - 0", "1 a"),
        ("a*b - b:a", "1 a b"),
        ("a - a + a", "1 a"),
        ("a:a", "1 a"),
        ("`a` + a", "1 a"),
        ("(a + b)^2", "1 a b a:b"),
        ("(a + b)**1e9", "1 a b a:b"),
        ("(a + b + c)^2 - a:c", "1 a b c a:b b:c"),
        ("a*b*c", "1 a b c a:b a:c b:c a:b:c"),
        ("a/b/c", "1 a a:b a:b:c"),
        ("(a + b)/c", "1 a b a:b:c"),
        ("a/(b + c)", "1 a a:b a:c"),
        ("a*b:c", "1 a b:c a:b:c"),
        ("(a + b):(c + d)", "1 a:c a:d b:c b:d"),
        ("bdi.pre + _x + größe + आयु", "1 bdi.pre _x größe आयु"),
    ],
)
def test_algebra(right, expected):
    assert terms(f"y ~ {right}") == expected.split()


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("pw(x,1e3)", "pw(x, 1000)"),
        ("pw( x,-1,2.50 )", "pw(x, -1, 2.5)"),
        ("I(x^2)", "I(x ** 2)"),
        ("{x/2}", "I(x / 2)"),
        ("I((a+b)*c)", "I((a + b) * c)"),
        ("I(((a+b))+(c))", "I(a + b + c)"),
        ("I(a-(b-c))", "I(a - (b - c))"),
        ("I((-a)^2)", "I((-a) ** 2)"),
        ("poly(x,2,raw = TRUE)", "poly(x, 2, raw=True)"),
        ("bs(x,knots=[1,2])", "bs(x, knots=c(1, 2))"),
        ("scale(`my x`)", "scale(my x)"),
        ("ranef('1 | id')", 'ranef("1|id")'),
        ("ranef(1|id)", 'ranef("1|id")'),
    ],
)
def test_labels_are_canonical(typed, label):
    assert terms(f"y ~ 0 + {typed}") == [label]


def test_text_keeps_what_labels_round_or_drop():
    formula = parse("log( y )~pw(`my x`,1.23456789)*`level`+(1+t||a/b)")
    assert formula.text == "log(y) ~ pw(`my x`, 1.23456789) * `level` + (1 + t||a/b)"
    assert pickle.loads(pickle.dumps(formula)) == formula == parse(formula.text)


def test_group_terms():
    groups = parse("y ~ (a - 1|g) + (x||s/c) + (1|factor(h):g)").groups
    assert [(group.factor, len(group.terms), group.correlated) for group in groups] == [
        (("g",), 1, True),
        (("s",), 2, False),
        (("s", "c"), 2, False),
        (("h", "g"), 1, True),
    ]


def test_what_a_formula_uses():
    formula = parse(
        "p(y, n) ~ log(lag(a)) + log1p(b) + sqrt(c / 2) + log(d + 5) + log(abs(e)) + first(f) + first(a)"
        " + C(k) + C(m > 1) + level + `change` + (t|id) + offset(log(o)) + gone - gone"
    )
    assert formula.left_names == ("y", "n")
    assert formula.names == (*"abcdefkm", "level", "change", "t", "o")
    assert formula.specials == ("level",)
    assert formula.group_names == ("id",)
    assert formula.lower_bounds == {"a": 0, "b": -1, "c": 0, "d": -5, "o": 0}
    assert (formula.first_only, formula.as_factor) == (("f",), ("k",))


@pytest.mark.parametrize("left", ["y[yes]", "y['yes']", 'y["yes"]'])
def test_success_level(left):
    assert parse(f"{left} ~ x").success == "yes"


def test_long_formulas_work():
    names = [f"x{i}" for i in range(1500)]
    assert terms("y ~ 0 +\n" + "\n  + ".join(names)) == names
    total = parse(f"y ~ I({' + '.join(names)})")
    assert pickle.loads(pickle.dumps(total)).names == tuple(names)


def joined(operator, count):
    return operator.join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    ("right", "says"),
    [
        (joined(" + ", 20_000), "characters"),
        ("(" * 5000 + "x" + ")" * 5000, "nested"),
        ("log(" * 5000 + "x" + ")" * 5000, "nested"),
        ("I(" + "-" * 5000 + "x)", "nested"),
        ("I(" + "2^" * 5000 + "x)", "nested"),
        ("I(" + "(" * 50 + "x" + "^2*1+1>1&x|x)" * 50 + ")", "nested"),
        (joined(" + ", 2500), "2,000 terms"),
        (joined("*", 60), "at most 8"),
        (f"({joined(' + ', 200)})^8", "2,000 terms"),
        (":".join([f"({joined('*', 8)})"] * 100), "steps"),
        (f"({joined(' + ', 1000)}|{joined(' + ', 1000)})", "steps"),
    ],
    ids=range(11),
)
def test_limits(right, says):
    with pytest.raises(MnarError, match=says) as caught:
        parse(f"y ~ {right}")
    assert len(str(caught.value)) < 500
