import bambi as bmb
import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.spec.assumptions import mechanism, row_counts
from tests.spec.sample import PANEL, checked, labels, panel, parameter, part, survey


def test_the_data_are_neither_changed_nor_shared():
    data = panel(gaps=["y", "job"])
    before = data.copy()
    model = checked("y ~ job", data, missingness="observed ~ y", **PANEL)
    pd.testing.assert_frame_equal(data, before)
    for frame in (data, model.data):
        frame.loc[:, "y"] = 0.0
    pd.testing.assert_frame_equal(model.data, before)
    assert model.columns == ["id", "t", "job", "y"]


def test_update_merges_priors_and_drops_what_no_longer_applies():
    model = checked(
        "y ~ x + age + job",
        panel(gaps=["y", "x", "age"]),
        "t",
        missingness="observed ~ y",
        impute="x ~ lag(x)",
        fill={"age": "shift"},
        priors={"nu": 4, "observed_y": 1, "job[yes]": 2},
        **PANEL,
    )
    assert model.update(priors={"x": 0, "observed_y": None}).definition.priors == {
        "nu": 4,
        "job[yes]": 2,
        "x": 0,
    }
    assert parameter(model.update(priors={"job": 3}), "job[yes]").prior == 3
    bare = model.update(formula="y ~ job", family="gaussian", missingness=None).definition
    assert (bare.priors, bare.impute, bare.fill) == ({"job[yes]": 2}, (), {})
    assert model.definition.priors == {"nu": 4, "observed_y": 1, "job[yes]": 2}
    with pytest.raises(mf.MnarError, match="names 'nu'"):
        model.update(family="gaussian", priors={"nu": 3})
    with pytest.raises(mf.MnarError, match="no argument 'famly'"):
        model.update(famly="t")


def test_complete_cases_are_whole_people_before_fill():
    data = panel(gaps=["y", "age", "w"])
    data["base"] = data.base.mask(data.t > 1)
    model = checked("y ~ age + base", data, missingness="observed ~ w", fill={"age": "shift"}, **PANEL)
    complete = model.complete_cases()
    whole = data.groupby("id")[["y", "age"]].count().min(axis=1) == 4
    assert complete.data.index.equals(data.index[whole[data.id]])
    assert len(complete.spec.submodels) == 1


def test_complete_cases_keep_the_transform_constants():
    data = survey(gaps=["y"])
    complete = checked("scale(y) ~ scale(x) + z", data.assign(z=data.z.mask(data.x > 5))).complete_cases()
    (column,) = complete.spec.interest.predictors[0].terms[1].columns(lambda ref: data.x.mean())
    assert column == pytest.approx(0)
    assert complete.spec.interest.transform.forward(data.y.mean()) == pytest.approx(0)
    assert len(complete.data) == (data.y.notna() & (data.x <= 5)).sum()


def test_residuals():
    model = checked("y ~ x", panel(waves=3, gaps=["y"]), residuals="unstructured", **PANEL)
    assert labels(model)[2:] == ["sigma[0]", "sigma[1]", "sigma[2]", "rho[0, 1]", "rho[0, 2]", "rho[1, 2]"]
    assert dict(parameter(model.update(residuals="cs"), "rho").prior.arguments) == {"lower": -0.5, "upper": 1}
    with pytest.warns(mf.MnarWarning, match="already hold"):
        model.update(formula="y ~ x + (1|id)")
    with pytest.raises(mf.MnarError, match="outside `waves`"):
        model.update(waves=[0, 2])


def test_groups_are_nested_or_crossed():
    data = survey()
    groups = checked("y ~ (1|region/arm) + (x||school)", data).spec.interest.predictors[0].groups
    by_factor = {group.factor: group for group in groups}
    nested = by_factor["region:arm"]
    assert list(np.array(nested.levels)[nested.index]) == list(data.region + ":" + data.arm)
    assert [block.sd.size for block in by_factor["school"].blocks] == [1, 1]


def test_a_named_success_level():
    assert "for the chance of 'drug'" in repr(checked("arm['drug'] ~ x", survey(), "bernoulli"))


def test_unknown_trials_matter_only_if_the_successes_must_be_imputed():
    data = survey(gaps=["wins"]).assign(losses=lambda d: d.trials - d.wins)
    model = checked("cbind(wins, losses) ~ x", data, "binomial")
    assert model.spec.interest.rows.size == data.wins.count()
    with pytest.raises(mf.MnarError, match="trials is missing"):
        model.update(missingness="observed ~ wins")
    assert model.update(formula="p(wins, trials) ~ x", missingness="observed ~ wins").deltas == [
        "observed_wins"
    ]


@pytest.mark.parametrize(
    ("missingness", "priors", "kind"),
    [
        (None, {}, "MAR"),
        ("observed ~ w", {}, "MAR"),
        ("observed ~ y + w", {}, "MNAR"),
        ("observed ~ y + w", {"observed_y": 0}, "MAR"),
        ("observed ~ y + w", {"observed_y": 0.5}, "MNAR"),
        ("observed ~ y + level", {"observed_y": 0}, "MNAR"),
        ("observed ~ y + x", {"observed_y": 0}, "MNAR"),
        ("observed ~ w + offset(y)", {}, "MNAR"),
        ('observed ~ ranef("1|id")', {}, "MNAR"),
        (mf.PatternMixture(), {}, "MAR"),
        (mf.PatternMixture(shift=1), {}, "MNAR"),
    ],
)
def test_mar_means_that_no_missingness_term_holds_an_unobserved_value(missingness, priors, kind):
    model = checked("y ~ x + (1|id)", panel(gaps=["y", "x"]), missingness=missingness, priors=priors, **PANEL)
    assert mechanism(model.spec, model.pattern_mixture).kind == kind
    assert f"({kind})" in repr(model)


def test_level_is_mar_under_monotone_dropout():
    data = panel()
    data = data[data.t <= data.id % 4]
    model = checked(
        "y ~ t", data, missingness="dropout ~ level + change", priors={"dropout_change": 0}, **PANEL
    )
    assert mechanism(model.spec).kind == "MAR"
    assert row_counts(model.built) == {
        "people": 80,
        "waves": 4,
        "rows given": 200,
        "rows added for absent waves": 120,
        "responses observed": 200,
        "responses missing": 120,
    }
    assert "180 rows at risk, 60 dropping out" in repr(model)


def test_the_printout_shows_every_label():
    model = checked(
        "y ~ x + region + grade + (1|school)",
        survey(gaps=["y", "region", "grade"]),
        "t",
        missingness="observed ~ y",
    )
    assert all(f"    {label} " in repr(model) for label in labels(model))


def test_a_pattern_mixture_has_the_mar_spec():
    mar = checked("y ~ x", panel(gaps=["y", "x"]), **PANEL)
    model = mar.update(missingness=mf.PatternMixture(shift={"arm": {"drug": 2}}))
    assert model.deltas == ["shift[drug]"]
    assert model.spec.parameters == mar.spec.parameters
    assert part(model, "x").formula == "x ~ lag(x)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"formula": "y ~ x + one"}, "'one' is constant"),
        ({"formula": "y ~ x + z + total"}, "'total' is a linear combination of 'x', 'z'"),
        ({"formula": "y ~ x + gappy"}, "'gappy' is a linear combination of 'x'"),
        ({"formula": "y ~ early"}, "level 'a' only where 'y' is missing"),
        ({"formula": "y ~ late"}, "level 'z' only where 'y' is missing"),
        ({"formula": "y ~ I(2 * total) + lost"}, "'lost' is constant on the rows where 'y' is observed"),
        ({"formula": "total ~ x + z"}, "follows exactly from"),
        ({"formula": "one ~ x"}, "Every observed value of 'one' is 1"),
        ({"formula": "y ~ y + x"}, "would predict itself"),
        ({"formula": "log(x) ~ z"}, "log needs positive"),
        ({"formula": "y ~ log(z)"}, "log needs positive"),
        ({"formula": "y ~ (1|one)"}, "only one level"),
        ({"formula": "y ~ (1|x)"}, "only one row"),
        ({"formula": "x + z"}, "needs a response"),
        ({"formula": "y ~ sigma"}, "labelled 'sigma'"),
        ({"formula": "arm ~ x"}, "Use the family 'bernoulli'"),
        ({"formula": "region ~ x", "family": "cumulative"}, "needs the order"),
        ({"formula": "region ~ x", "family": "bernoulli"}, "'categorical'"),
        ({"formula": "sex ~ x", "family": "bernoulli"}, "needs 0 and 1"),
        ({"formula": "wins ~ x", "family": "binomial"}, r"p\(successes, trials\)"),
        ({"formula": ["visits ~ x", "sigma ~ x"], "family": "poisson"}, "has no sigma"),
        ({"formula": ["y ~ x", "nu ~ x"], "family": "t"}, "must have sigma on its left"),
        ({"formula": None}, "must be text"),
        ({"family": "poisson"}, "whole numbers"),
        ({"residuals": "ar1"}, "Pass id= and time="),
        ({"residuals": "AR(1)"}, "must be one of"),
        ({"formula": "income ~ x", "family": "gamma", "residuals": "cs"}, "cannot have cs residuals"),
        ({"formula": "y ~ z", "missingness": "observed ~ log(y + 20)"}, "could impute values of -20"),
        ({"missingness": mf.PatternMixture(strategy="jump")}, "both or neither"),
        ({"missingness": mf.PatternMixture(shift={"arm": {"Drug": 1}})}, "no level 'Drug'"),
        (
            {"missingness": mf.PatternMixture(reference=("arm", "drug"), strategy="copy")},
            "not in the formula",
        ),
        ({"missingness": [mf.PatternMixture(), "observed ~ y"]}, "give it alone"),
        ({"data": survey().assign(y=np.nan)}, "Every value of the response"),
    ],
)
def test_refusals(arguments, message):
    data = survey(gaps=["y"])
    lost = data.y.isna()
    data = data.assign(
        one=1,
        total=data.x + data.z,
        gappy=(2 * data.x).mask(data.z > 1),
        early=data.region.mask(lost, "a"),
        late=data.region.mask(lost, "z"),
        lost=lost * 1,
        sigma=data.z,
    )
    with pytest.raises(mf.MnarError, match=message):
        mf.Model(**{"formula": "y ~ x", "data": data, **arguments})


def test_a_log_of_level_needs_positive_imputations():
    arguments = {"data": panel(gaps=["y"]), "missingness": "observed ~ log(level)", **PANEL}
    checked("log(y) ~ x", **arguments)
    with pytest.raises(mf.MnarError, match="could impute values of 0 or less"):
        mf.Model("y ~ x", **arguments)


def test_a_prior_of_ones_own_lets_an_unidentified_column_stay():
    data = survey(gaps=["y"]).assign(lost=lambda d: d.y.isna() * 1)
    assert parameter(checked("y ~ x + lost", data, priors={"lost": 2}), "lost").prior == 2


def test_a_delta_may_be_on_values_that_are_never_observed():
    data = survey()
    model = checked("y ~ x", data.assign(y=data.y.mask(data.y > 11)), missingness="observed ~ I(y > 11)")
    assert model.deltas == ["observed_I(y > 11)"]


def test_limits():
    with pytest.raises(mf.MnarError, match="the limit is 40"):
        mf.Model("y ~ x", panel(waves=41), residuals="unstructured", **PANEL)
    data = survey(3000).assign(many=np.arange(3000) % 90, more=np.arange(3000) % 97)
    with pytest.raises(mf.MnarError, match="more than 5,000 parameters"):
        mf.Model("many ~ C(more)", data, "categorical")


@pytest.mark.parametrize("arguments", [{"draws": 0}, {"chains": 1.5}, {"random_seed": -1}, {"cores": True}])
def test_fit_checks_its_arguments(arguments):
    with pytest.raises(mf.MnarError, match="whole number"):
        mf.Model("y ~ x", survey()).fit(**arguments)


@pytest.mark.parametrize("formula", ["y ~ lag(x)", "y ~ lag(y) + x"])
def test_complete_cases_do_not_model_gaps_that_no_term_reads(formula):
    complete = checked(formula, panel(gaps=["x"]), **PANEL).complete_cases()
    assert complete.data.x.isna().any()
    assert complete.spec.submodels == (complete.spec.interest,)


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ region + z", "gaussian"), ("region ~ z", "categorical")]
)
def test_complete_cases_say_when_a_reference_level_is_lost(formula, family):
    data = survey()
    checked(formula, data.assign(z=data.z.mask(data.region == "west")), family).complete_cases()
    model = checked(formula, data.assign(z=data.z.mask(data.region == "east")), family)
    with pytest.warns(mf.MnarWarning, match="first level of 'region'"):
        model.complete_cases()


def test_an_ordinal_response_in_alphabetical_order_is_queried():
    data = survey()
    with pytest.warns(mf.MnarWarning, match="'hi', 'lo', 'mid'"):
        mf.Model("grade ~ x", data.astype({"grade": str}).astype({"grade": "category"}), "cumulative")
    checked("grade ~ x", data.assign(grade=data.grade.cat.as_unordered()), "cumulative")


def test_truth_values_as_a_factor_have_bambis_labels():
    model = checked("y ~ C(smoker)", survey().astype({"smoker": bool}))
    assert labels(model)[1] == "C(smoker)[True]"
    model.to_bambi()


@pytest.mark.parametrize("rho", [0.5, bmb.Prior("Beta", alpha=2, beta=2)])
def test_a_prior_for_one_correlation_is_not_inherited_by_a_matrix(rho):
    model = checked("y ~ x", panel(), residuals="ar1", priors={"rho": rho, "x": 1}, **PANEL)
    assert set(model.update(residuals="unstructured").definition.priors) == {"x"}
    assert set(model.update(residuals="unstructured", priors={"sigma": 1}).definition.priors) == {
        "x",
        "sigma",
    }
    assert set(model.update(residuals="cs").definition.priors) == {"rho", "x"}


def test_priors_by_wave_go_with_the_unstructured_residuals():
    priors = {"rho": bmb.Prior("LKJCorr", eta=2), "sigma": [1, 2, 3, 4]}
    model = checked("y ~ x", panel(), residuals="unstructured", priors=priors, **PANEL)
    assert not model.update(residuals="ar1").definition.priors
    assert set(model.update(formula="y ~ 1").definition.priors) == {"rho", "sigma"}


@pytest.mark.parametrize(("term", "end"), [("y", "."), ("exp(y)", ", in the term exp(y).")])
def test_the_reason_for_mnar_is_a_plain_sentence(term, end):
    data = survey(gaps=["y"])
    assert mechanism(checked("y ~ x", data, missingness=f"observed ~ {term}").spec).reasons == (
        f"The formula for observed reads y, which is unobserved on {data.y.isna().sum()} rows at risk{end}",
    )
