"""What a frame declares, contradicts or cannot show, through `Model`."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mnarformula as mf
from mnarformula.engine.conditional.pointwise import log_likelihood
from tests.engine.likelihood.brute import posterior_at

VISITS = ["V1", "V2", "V3", "V4"]
PANEL = {"id": "id", "time": "visit"}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(120) // 4,
            "visit": pd.Categorical(VISITS * 30, VISITS, ordered=True),
            "week": np.tile([1, 2, 3, 4], 30),
            "sex": np.repeat(["f", "m"] * 15, 4),
            "y": rng.normal(size=120),
        }
    )


def likelihood(model, **values):
    """Each person's log likelihood; parameters that are not named are 0."""
    parameters = pd.Series({label: values.get(label, 0.0) for label in model.spec.position})
    return log_likelihood(model.spec, posterior_at(parameters, np.zeros(0, int), np.zeros(0)), [0])[0]


@pytest.mark.filterwarnings("ignore:The waves include")
@pytest.mark.parametrize(
    ("formula", "change", "options"),
    [
        ("y ~ 1", None, {}),
        ("y ~ visit * sex", None, {}),
        ("y ~ week", None, {}),
        ("y ~ 1", None, {"waves": VISITS}),
        ("y ~ visit", None, {"waves": VISITS}),
        ("y ~ visit", lambda visit: visit.astype(str), {"waves": VISITS}),
        ("y ~ visit", lambda visit: visit.cat.as_unordered(), {}),
        ("y ~ visit", lambda visit: visit.cat.set_categories(["V0", *VISITS, "V5"]), {}),
        ("y ~ C(week)", None, {"time": "week", "waves": [1, 2, 3, 4]}),
    ],
)
def test_a_declared_wave_with_no_rows_keeps_its_place(data, formula, change, options):
    held = data[data.week != 3]
    held = held.assign(visit=change(held.visit)) if change else held
    model = mf.Model(formula, held, residuals="ar1", **PANEL | options)
    correlation = 0.7 ** np.abs(np.subtract.outer([1, 2, 4], [1, 2, 4]))
    expected = stats.multivariate_normal(cov=correlation).logpdf(held.y.to_numpy().reshape(30, 3))
    assert_allclose(likelihood(model, sigma=1, rho=0.7), expected, atol=1e-6)


def test_simulation_keeps_the_place_too(data):
    many = pd.concat([data.assign(id=data.id + 30 * copy) for copy in range(100)]).query("week != 3")
    model = mf.Model("y ~ 1", many, residuals="ar1", **PANEL)
    assert "Nobody has a row at visit 'V3'" in repr(model)
    drawn = model.simulate({"Intercept": 0, "sigma": 1, "rho": 0.7}, seed=1)
    assert_allclose(np.corrcoef(drawn.y.to_numpy().reshape(-1, 3).T)[1], [0.7, 1, 0.49], atol=0.05)


def test_a_lag_reads_the_empty_wave_and_other_terms_do_not_need_it(data):
    held = data[data.week != 3]
    with pytest.warns(mf.MnarWarning, match="everyone counts as missing"):
        assert mf.Model("y ~ lag(y)", held, **PANEL).ledger.rows_added == 30
    assert "sigma[V3]" not in mf.Model("y ~ 1", held, residuals="unstructured", **PANEL).spec.position
    without = mf.Model("y ~ 1", held, residuals="ar1", waves=["V1", "V2", "V4"], **PANEL)
    assert without.spec.interest.residuals.places is None
    with pytest.raises(mf.MnarError, match="'v4'"):
        mf.Model("y ~ 1", held, waves=["V1", "V2", "v4"], **PANEL)


@pytest.mark.parametrize("unchosen", [0, 2, 3])
def test_an_ordinal_response_keeps_its_declared_scale(unchosen):
    rng, answers = np.random.default_rng(0), ["never", "seldom", "often", "always"]
    codes = rng.choice(np.delete(range(4), unchosen), 600)
    y = pd.Series(pd.Categorical.from_codes(codes + 1, ["Refused", *answers], ordered=True))
    frame = pd.DataFrame({"y": y.mask(y.index < 60)})
    fit = mf.Model("y ~ 1", frame, "cumulative").fit(cores=1, random_seed=1, progressbar=False)
    assert fit.model.spec.panel.variables["y"].levels == tuple(answers)
    assert fit.estimate({"q": mf.Mean()})["mean"].item() == pytest.approx(codes[60:].mean(), abs=0.02)
    assert len(fit.model.update(missingness="observed ~ y").deltas) == 3


@pytest.mark.parametrize(
    ("formula", "column", "slip"),
    [
        ("y ~ sex", lambda d: d.sex, "m"),
        ("y ~ x", lambda d: d.id * 1.5, 90.0),
        ("y ~ (1|x)", lambda d: (d.id // 5).astype(str), "5"),
    ],
)
def test_one_cell_that_contradicts_a_persons_others(data, formula, column, slip):
    name = "sex" if "sex" in formula else "x"
    slipped = data.assign(**{name: column(data).mask(data.index == 9, slip)})
    with pytest.warns(mf.MnarWarning, match=rf"1 person: id 2 has .* in 3 rows.*varying=\['{name}'\]"):
        mf.Model(formula, slipped, **PANEL)
    assert mf.Model(formula, slipped, varying=name, **PANEL).spec.panel.variables[name].varies_by == "row"


def test_one_cell_that_contradicts_a_cluster(data):
    with pytest.warns(mf.MnarWarning, match="every school but 1 school group: that of 9 has"):
        mf.Model("y ~ sex + (1|school)", data.assign(school=data.id, sex=data.sex.mask(data.index == 9, "m")))


def test_covariates_that_really_vary_draw_no_warning(data):
    moved = data.sex.mask((data.id < 10) & (data.week > 2), "f")
    model = mf.Model("y ~ moved + stay", data.assign(moved=moved, stay=(data.index == 9) * 1), **PANEL)
    assert {model.spec.panel.variables[name].varies_by for name in ("moved", "stay")} == {"row"}


def test_visits_that_are_never_seen_together(data):
    rotated = data.assign(y=data.y.mask(data.week == np.where(data.id % 2, 1, 4)))
    with pytest.warns(mf.MnarWarning, match=r"both visit 'V1' and 'V4', so 'rho\[V1, V4\]'") as caught:
        model = mf.Model("y ~ 1", rotated, residuals="unstructured", **PANEL)
    assert len(caught) == 1 and "only come from the prior" in " ".join(repr(model).split())
    mf.Model("y ~ 1", rotated, residuals="ar1", **PANEL)
    once = data.assign(y=data.y.where(data.week == data.id % 4 + 1))
    with pytest.warns(mf.MnarWarning, match="observed twice"):
        mf.Model("y ~ 1", once, residuals="cs", **PANEL)
    mf.Model("y ~ 1", once, residuals="cs", priors={"rho": 0.5}, **PANEL)


def shifts(frame, **options):
    """How far a shift by reason moves each missing response's mean."""
    mixture = mf.PatternMixture(shift={"why": {"Refused": 10, "moved": -20}})
    model = mf.Model("y ~ 1", frame, missingness=mixture, **options)
    drawn = model.simulate({"Intercept": 0, "sigma": 1e-6}, seed=1)
    return drawn.sort_values(["id", "week"]).y_true.round().to_numpy()


@pytest.mark.parametrize(
    "layout", ["every missed row", "first missed row", "last answer", "all the person's"]
)
def test_a_shift_by_reason(data, layout):
    why = data.id.map({0: "Refused", 1: "moved", 2: "ill"})
    gone = why.notna() & (data.week > 2)
    where = {
        "every missed row": gone,
        "first missed row": data.week == 3,
        "last answer": data.week == 2,
        "all the person's": data.week > 0,
    }[layout]
    frame = data.assign(y=data.y.mask(gone), why=why.where(where))
    frame.loc[4, ["y", "why"]] = nan, "Refused"  # a gap from which this person came back
    expected = np.where(gone, why.map({"Refused": 10, "moved": -20, "ill": 0}), 0)
    assert_array_equal(shifts(frame, **PANEL), expected)
    assert_array_equal(shifts(frame.dropna(subset=["y", "why"], how="all"), **PANEL), expected)


def test_a_shift_by_recoded_reasons_in_a_cross_section(data):
    coded = data.assign(y=np.r_[-9, -8, nan, data.y[3:]])
    frame = mf.recode(coded, {-9: "Refused", -8: "moved"}).rename(columns={"y_reason": "why"})
    with pytest.warns(mf.MnarWarning, match=r"'why' is blank in 1 row \(first: 2\)"):
        assert_array_equal(shifts(frame)[:4], [10, -20, 0, 0])


def test_a_level_reached_at_an_unscheduled_visit_is_no_fresh_transition(data):
    """Week 3 is unscheduled. Each history's probability is a product over its visits before the level."""
    histories = {"0011": 0.7 * 0.3, "0001": 0.7**2 * 0.3, "0111": 0.3, "0000": 0.7**3}
    histories |= {"00?1": 0.7 * 0.3 + 0.7**2 * 0.3, "001?": 0.7 * 0.3, "0??0": 0.7**3, "00??": 0.7}
    marks = "".join(histories)
    frame = data[: len(marks)].assign(degree=[nan if mark == "?" else int(mark) for mark in marks])
    impute = mf.Impute("degree ~ 1", absorbing=1)
    model = mf.Model("y ~ degree", frame, impute=impute, id="id", time="week", waves=[1, 2, 4])
    found = likelihood(model, sigma=1, degree_Intercept=np.log(0.3 / 0.7))
    responses = stats.norm.logpdf(frame.y).reshape(-1, 4).sum(axis=1)
    assert_allclose(np.exp(found - responses), list(histories.values()))
