"""Which variables are auxiliaries, what their models read, and what is said of them. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mnarformula as mf
from mnarformula.formula.refs import Ref
from mnarformula.spec.columns import evaluate, observed_on
from mnarformula.spec.independence_checks import contradictions
from mnarformula.spec.updates import with_auxiliaries


def survey(n=300, seed=0):
    """`w` follows the response, and `z` only the covariate."""
    rng = np.random.default_rng(seed)
    x, age = rng.normal(size=n), rng.integers(20, 70, n)
    y = x + rng.normal(size=n)
    return pd.DataFrame(
        {
            "y": np.where(rng.random(n) < 0.3, np.nan, y),
            "x": np.where(rng.random(n) < 0.2, np.nan, x),
            "age": age,
            "w": y + rng.normal(size=n),
            "z": x + rng.normal(size=n),
            "v": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "region": rng.integers(1, 4, n),
        }
    )


def panel(people=120, waves=4, seed=0):
    rng = np.random.default_rng(seed)
    person, wave = np.divmod(np.arange(people * waves), waves)
    trait = rng.normal(size=people)[person]
    y = trait + rng.normal(size=person.size)
    gone = wave >= rng.integers(1, waves + 3, people)[person]
    data = pd.DataFrame(
        {"id": person, "t": wave + 1, "y": y, "base": trait + rng.normal(size=people)[person]}
    )
    data["w"] = y + rng.normal(size=person.size)
    return data.assign(y=data.y.mask(gone), w=data.w.mask(gone))


def models_of(model, name):
    return [each for each in model.spec.submodels if each.response == name]


def refs(submodel):
    return {ref for predictor in submodel.all_predictors for ref in predictor.refs}


def reads(model, name):
    return {ref.name for each in models_of(model, name) for ref in refs(each)}


def test_an_auxiliary_reads_the_response_the_covariates_and_the_earlier_ones():
    model = mf.Model("y ~ x + age", survey(), auxiliary=["w", "v"])
    assert [each.role for each in model.spec.submodels] == ["covariate", "interest", "auxiliary", "auxiliary"]
    assert (reads(model, "x"), reads(model, "w")) == ({"age"}, {"y", "x", "age"})
    assert reads(model, "v") == {"y", "x", "age", "w"}
    assert "w and v are auxiliary variables" in repr(model)


@pytest.mark.parametrize(
    ("missingness", "auxiliaries", "exclusions"),
    [
        ("observed ~ w + age", ["w"], []),
        ("observed ~ y + w + age", [], ["w"]),
        ("observed(x) ~ x + w", [], ["w"]),
        ("observed(x) ~ y + w", ["w"], []),
        (["observed ~ y + w + z", "observed(x) ~ w"], ["w"], ["z"]),
        ("missing(v) ~ v", ["v"], []),
        (["observed ~ y + v", "missing(v) ~ v"], [], ["v"]),
    ],
)
def test_a_variable_named_only_for_missingness_never_predicts_a_covariate(
    missingness, auxiliaries, exclusions
):
    model = mf.Model("y ~ x + age", survey(), missingness=missingness)
    assert (model.auxiliaries, model.exclusion_restrictions) == (auxiliaries, exclusions)
    assert reads(model, "x") == {"age"}
    assert ("assumed unrelated to y given the covariates" in " ".join(repr(model).split())) == bool(
        exclusions
    )


def test_an_incomplete_exclusion_restriction_is_imputed_from_the_covariates_alone():
    model = mf.Model("y ~ x + age", survey(), missingness="observed ~ y + v")
    assert reads(model, "v") == {"x", "age"}


def test_listing_an_exclusion_restriction_makes_it_an_auxiliary():
    model = mf.Model("y ~ x", survey(), missingness="observed ~ y + v + C(region)", impute="v ~ x")
    variant = model.update(auxiliary=with_auxiliaries(model.built, model.exclusion_restrictions))
    assert (variant.auxiliaries, variant.exclusion_restrictions) == (["v", "region"], [])
    assert variant.deltas == model.deltas and "y" in reads(variant, "v")


def test_fixing_the_deltas_changes_no_role():
    model = mf.Model("y ~ x", survey(), missingness="observed ~ y + z", priors={"observed_y": 0})
    assert model.exclusion_restrictions == ["z"]
    assert model.update(missingness=None).columns == ["y", "x"]


def test_the_mar_model_keeps_the_auxiliaries_and_the_complete_cases_drop_them():
    model = mf.Model("y ~ x", survey(), missingness="observed ~ w + C(region)", auxiliary="v")
    for other in (None, mf.PatternMixture(shift=1)):
        kept = model.update(missingness=other)
        assert [each.formula for each in kept.spec.auxiliaries] == [e.formula for e in model.spec.auxiliaries]
    assert models_of(model, "region")[0].family.nominal
    assert model.update(missingness=None, auxiliary=None).auxiliaries == []
    assert len(model.complete_cases().data) == len(survey().dropna(subset=["x", "y"]))
    assert len(model.complete_cases().spec.submodels) == 1


def test_a_written_model_comes_after_what_it_reads():
    model = mf.Model("y ~ x", survey(), auxiliary=[mf.Impute("w ~ y + v + z", family="t"), "v"])
    assert [each.response for each in model.spec.auxiliaries] == ["z", "v", "w"]
    assert model.spec.auxiliaries[-1].family.name == "t" and reads(model, "w") == {"y", "v", "z"}


def test_what_the_covariates_determine_needs_no_model():
    data = survey().assign(band=lambda d: pd.cut(d.age, [0, 35, 50, 99]).astype(str), twice=lambda d: 2 * d.w)
    model = mf.Model(
        "y ~ age + z", data.assign(sum=data.age + data.z), missingness="observed ~ band + I(sum^2)"
    )
    assert model.auxiliaries == [] and model.built.roles.unrelated == ()
    assert mf.Model("y ~ age", data, missingness="observed ~ w + I(twice^2)").auxiliaries == ["w"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"auxiliary": "y"}, "is the response"),
        ({"auxiliary": "x"}, "in the model of interest"),
        ({"auxiliary": "ww"}, "no column 'ww'"),
        ({"auxiliary": 3}, "must be a column's name"),
        ({"auxiliary": ["w", "w ~ y"]}, "twice"),
        ({"auxiliary": ["w ~ y + z", "z ~ w"]}, "cycle"),
        ({"auxiliary": "w ~ w + y"}, "cycle"),
        ({"auxiliary": "w", "impute": "x ~ w"}, "reads the auxiliary variable"),
        ({"auxiliary": "v", "impute": "v ~ x"}, "give its formula in `auxiliary`"),
        ({"auxiliary": "old"}, "follows exactly from 'age'"),
        ({"auxiliary": "one"}, "nothing to model"),
        ({"auxiliary": "name"}, "levels"),
    ],
)
def test_faults_are_named(arguments, message):
    data = survey().assign(
        y=lambda d: d.y + 9, old=lambda d: d.age > 50, one=1.0, name=[f"p{i % 100}" for i in range(300)]
    )
    with pytest.raises(mf.MnarError, match=message):
        mf.Model("y ~ x + age", data, **arguments)


def test_a_persons_single_value_reads_the_response_at_every_wave():
    data = panel()
    data = data[(data.id % 10 > 0) | (data.t > 1)]
    model = mf.Model("y ~ t + (1|id)", data, id="id", time="t", entry="first_seen", auxiliary="base")
    (submodel,) = model.spec.auxiliaries
    terms = [term for term in submodel.predictors[0].terms if term.name.startswith("at(y")]
    matrix = evaluate(terms, observed_on(model.spec.panel, submodel.rows), submodel.rows.size)
    wide = data.pivot(index="id", columns="t", values="y")
    wide.loc[::10, 1] = wide.loc[::10, 2]  # a late entrant's first response stands in for earlier ones
    np.testing.assert_array_equal(matrix, wide)


def test_a_time_varying_term_beside_a_single_value_is_its_mean():
    data = panel()
    model = mf.Model("y ~ t", data, id="id", time="t", auxiliary="base ~ y")
    (submodel,) = model.spec.auxiliaries
    column = evaluate(submodel.predictors[0].terms[1:], observed_on(model.spec.panel, submodel.rows), 120)
    np.testing.assert_allclose(column[:, 0], data.y.to_numpy().reshape(-1, 4).mean(axis=1))


def test_a_varying_auxiliary_reads_later_responses_too():
    model = mf.Model("y ~ t", panel(), id="id", time="t", missingness="dropout ~ lag(w)")
    first, later = model.spec.auxiliaries
    assert {Ref("y"), *(Ref("y", wave=wave) for wave in range(1, 4))} <= refs(first)
    assert {Ref("y"), Ref("y", lag=1), Ref("y", lag=-1), Ref("w", lag=1)} <= refs(later)
    assert np.array_equal(np.union1d(first.rows, later.rows), np.arange(480))


def test_without_waves_a_single_value_needs_a_group_effect():
    data = panel()
    model = mf.Model("y ~ t + (1|id)", data, id="id", auxiliary="base")
    assert Ref("1|id", effect=True) in refs(model.spec.auxiliaries[0])
    with pytest.raises(mf.MnarError, match="group term"):
        mf.Model("y ~ t", data, id="id", auxiliary="base")
    unasked = mf.Model("y ~ t", data, id="id", missingness="observed ~ base")
    assert "base is assumed unrelated" in repr(unasked) and list(contradictions(unasked.built))


def test_a_copy_of_the_first_response_needs_no_model():
    data = panel().assign(base=lambda d: d.groupby("id").y.transform("first"))
    assert mf.Model("y ~ t", data, id="id", time="t", missingness="dropout ~ base").auxiliaries == []
    with pytest.raises(mf.MnarError, match="restates the first value of 'y'"):
        mf.Model("y ~ t", data, id="id", time="t", auxiliary="base")


def test_a_value_from_the_first_wave_alone():
    data = panel().assign(base=lambda d: d.base.where(d.t == 1))
    model = mf.Model("y ~ t", data, id="id", time="t", missingness="dropout ~ first(base)")
    assert model.auxiliaries == model.update(missingness=None).auxiliaries == ["base"]


def test_a_written_lag_leaves_the_first_wave_to_an_automatic_model():
    model = mf.Model("y ~ t", panel(), id="id", time="t", auxiliary="w ~ y + lag(w)")
    first, later = model.spec.auxiliaries
    assert refs(later) == {Ref("y"), Ref("w", lag=1)} and (first.rows.size, later.rows.size) == (120, 360)


@pytest.mark.parametrize("cause", [lambda w: w, np.log], ids=["plain", "log"])
def test_a_skewed_auxiliary_takes_the_scale_on_which_it_predicts_the_response(cause):
    rng = np.random.default_rng(0)
    w = rng.lognormal(0, 0.6, 1500)
    y = np.where(rng.random(w.size) < expit(w - 2), np.nan, 2 * cause(w) + rng.normal(size=w.size))
    (submodel,) = mf.Model("y ~ 1", pd.DataFrame({"y": y, "w": w}), auxiliary="w").spec.auxiliaries
    np.testing.assert_allclose(submodel.to_line(w), cause(w))
    assert submodel.to_raw(np.array([-50.0])) > 0


def test_the_response_enters_on_its_own_models_scale():
    model = mf.Model("log(y) ~ age", survey().assign(y=lambda d: np.exp(d.y)), auxiliary="w")
    assert "w_log(y)" in model.spec.position and "w_y" not in model.spec.position


def test_the_observed_rows_can_contradict_an_assumption():
    def said(**arguments):
        return " ".join(contradictions(mf.Model("y ~ x", survey(), **arguments).built))

    assert "'w' is unrelated to 'y'" in said(impute="x ~ w") and "`auxiliary`" in said(impute="x ~ w")
    assert not said(impute="x ~ z")
    assert "Add 'y' to its formula" in said(auxiliary="w ~ x")
    # With a delta, selection itself relates the two among those who are seen.
    assert not said(missingness="observed ~ y + w")
    assert "'w' is unrelated" in said(missingness="observed ~ y + w", priors={"observed_y": 0})


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson"])
def test_a_variable_that_is_unrelated_given_the_groups_is_not_contradicted(family):
    rng = np.random.default_rng(0)
    group = np.arange(2000) // 100
    for _ in range(3):
        x = rng.normal(size=2000)
        eta = 0.8 * x + 0.7 * rng.normal(size=20)[group]
        draws = {
            "gaussian": rng.normal(eta),
            "bernoulli": rng.binomial(1, expit(eta)),
            "poisson": rng.poisson(np.exp(eta)),
        }
        z = x + rng.normal(size=20)[group] + 0.5 * rng.normal(size=2000)
        data = pd.DataFrame(
            {"y": draws[family], "x": np.where(rng.random(2000) < 0.3, np.nan, x), "z": z, "g": group}
        )
        assert not list(contradictions(mf.Model("y ~ x + (1|g)", data, family, impute="x ~ z").built))
