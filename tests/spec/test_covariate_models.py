import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from tests.spec.sample import PANEL, checked, labels, panel, part, survey


def formulas(model):
    return {each.name: each.formula for each in model.spec.submodels if each.role == "covariate"}


@pytest.mark.parametrize(
    ("term", "name", "family"),
    [
        ("x", "x", "gaussian"),
        ("age", "age", "sinh_arcsinh"),
        ("log(income)", "income", "lognormal"),
        ("sqrt(income)", "income", "lognormal"),
        ("visits", "visits", "negativebinomial"),
        ("C(visits > 1) + C(sex)", "sex", "bernoulli"),
        ("C(trials)", "trials", "categorical"),
        ("smoker", "smoker", "bernoulli"),
        ("arm", "arm", "bernoulli"),
        ("grade", "grade", "cumulative"),
        ("region", "region", "categorical"),
    ],
)
def test_the_family_follows_the_type(term, name, family):
    model = checked(f"y ~ z + {term}", survey(gaps=[name]))
    assert part(model, name).family.name == family


def test_a_rating_is_not_a_count():
    data = survey().assign(rating=np.random.default_rng(0).binomial(4, 0.6, 200))
    data.loc[:20, "rating"] = np.nan
    assert part(checked("y ~ rating", data), "rating").family.name == "cumulative"


def test_a_column_coded_one_and_two_is_imputed_as_one_or_two():
    submodel = part(checked("y ~ sex", survey(gaps=["sex"])), "sex")
    assert submodel.family.name == "bernoulli"
    assert submodel.to_raw(np.array([0.0, 1.0])).tolist() == [1, 2]


@pytest.mark.parametrize(("term", "bound"), [("log(income)", 0), ("log(x + 10)", -10), ("sqrt(spend)", 0)])
def test_imputations_stay_where_the_formula_is_defined(term, bound):
    data = survey(gaps=["income", "x"])
    data["spend"] = np.maximum(data.x, 0)
    (submodel, _) = checked(f"y ~ {term}", data).spec.submodels
    assert submodel.to_raw(np.linspace(-30, 30, 7)).min() >= bound


def test_each_is_regressed_on_the_complete_ones_and_on_those_before_it():
    data = survey(gaps=["y", "x", "income", "region"])
    model = checked("y ~ log(income) + z + region", data, missingness="observed ~ y + x + smoker")
    assert formulas(model) == {
        "income": "income ~ z",
        "region": "region ~ log(income) + z",
        "x": "x ~ log(income) + z + region + smoker",
    }
    assert {"region_Intercept[north]", "region_z[west]", "x_region[north]", "x_sigma"} <= set(labels(model))


def test_levels_cluster_then_person_then_row():
    data = panel(gaps=["x", "base"])
    data["clinic"] = data.id // 8
    data["beds"] = np.random.default_rng(0).normal(size=10)[data.clinic]
    data["beds"] = data.beds.mask(data.clinic == 3)
    model = checked("y ~ x + base + beds + w + (1|clinic)", data, **PANEL)
    assert formulas(model) == {
        "beds": "beds ~ mean(w)",
        "base": "base ~ beds + mean(w) + (1|clinic)",
        "x_first": "x ~ base + beds + w + (1|clinic)",
        "x": "x ~ lag(x) + base + beds + w + (1|clinic)",
    }
    assert [each.rows.size for each in model.spec.submodels] == [10, 80, 80, 240, 320]
    submodel = part(model, "base")
    (means,) = submodel.predictors[0].terms[-1].columns(lambda ref: model.spec.panel.read(ref, submodel.rows))
    np.testing.assert_allclose(means, data.groupby("id").w.mean())


def test_no_first_wave_model_without_first_wave_gaps():
    data = panel()
    data["job"] = data.job.mask((data.t == 2) & (data.x > 0))
    assert formulas(checked("y ~ job", data, **PANEL)) == {"job": "job ~ lag(job)"}


def test_a_covariate_never_asked_at_the_first_wave_has_one_model():
    data = panel()
    model = checked("y ~ x + w", data.assign(x=data.x.mask(data.t == 0)), **PANEL)
    assert formulas(model) == {"x": "x ~ w"}


def test_constant_and_collinear_predictors_are_left_out():
    data = panel(gaps=["x", "y"]).assign(double=lambda d: 2 * d.w)
    model = checked("y ~ x + w + t", data, categorical="t", missingness="observed ~ double", **PANEL)
    assert formulas(model) == {"x_first": "x ~ w", "x": "x ~ lag(x) + w + t"}
    assert [label for label in labels(model) if label.startswith("x_t")] == ["x_t[2]", "x_t[3]"]


def test_nested_factors_keep_their_independent_columns():
    data = survey(gaps=["x", "y"]).assign(town=lambda d: d.region + d.arm)
    model = checked("y ~ x + region", data, auxiliary=["town", "z"])
    assert part(model, "z").predictors[0].coefficients.size == data.town.nunique() + 2  # with x and y


def test_a_lagged_response_is_conditioned_on_and_imputed_at_the_first_wave():
    model = checked("y ~ lag(y) + x", panel(gaps=["y"]), **PANEL)
    assert formulas(model) == {"y_first": "y ~ x"}
    assert model.spec.interest.rows.size == 240
    assert "not 80 rows on which a lag lies before" in repr(model)


def test_impute_overrides_and_sets_the_order():
    data = survey(gaps=["x", "z", "income"])
    model = checked(
        "y ~ x + z", data, impute=["x ~ z + log(income)", mf.Impute("z ~ age + (1|school)", family="t")]
    )
    assert list(formulas(model)) == ["z", "income", "x"]
    assert {"z_nu", "z_1|school_sigma", "x_log(income)"} <= set(labels(model))


def test_impute_covers_the_waves_on_which_its_lags_exist():
    model = checked("y ~ x", panel(gaps=["x"]), impute="x ~ lag(x) + lag(x, 2)", **PANEL)
    waves = model.spec.panel.wave
    assert set(waves[part(model, "x").rows]) == {2, 3}
    assert set(waves[part(model, "x_first").rows]) == {0, 1}


def test_labels_do_not_collide_with_a_column():
    data = survey(gaps=["x"]).rename(columns={"age": "x_z"})
    assert {"x_z", "x_model_z"} <= set(labels(checked("y ~ x + z + x_z", data)))


def histories(patterns):
    data = panel(n=len(patterns))
    data["job"] = [{"n": "no", "y": "yes", "?": None}[mark] for pattern in patterns for mark in pattern]
    return data


@pytest.mark.parametrize(("level", "swap"), [("yes", {}), ("no", {"n": "y", "y": "n"})])
def test_absorbing_settles_what_is_certain(level, swap):
    before = ["n??n", "y?y?", "n??y", "?n??", "nny?", "nnnn"]
    after = ["nnnn", "yyyy", "n??y", "nn??", "nnyy", "nnnn"]
    before, after = ([each.translate(str.maketrans(swap)) for each in both] for both in (before, after))
    model = checked("y ~ job", histories(before), impute=mf.Impute("job ~ 1", absorbing=level), **PANEL)
    codes = np.nan_to_num(model.spec.panel.variables["job"].by_row, nan=2).astype(int).reshape(-1, 4)
    assert ["".join("ny?"[code] for code in row) for row in codes] == after
    submodel = part(model, "job")
    assert submodel.to_raw(1.0) == submodel.absorbing == ["no", "yes"].index(level)
    with pytest.raises(mf.MnarError, match="The 4 complete rows cannot support"):
        model.complete_cases()


def test_leaving_an_absorbing_level_is_refused():
    with pytest.raises(mf.MnarError, match="leaves its absorbing level 'yes' for id 1"):
        mf.Model(
            "y ~ job", histories(["nny?", "y?nn"]), impute=mf.Impute("job ~ 1", absorbing="yes"), **PANEL
        )


def external_rows(model):
    return {each.name: int(model.spec.panel.external[each.rows].sum()) for each in model.spec.submodels}


def test_extra_data_informs_its_own_submodel_alone():
    other = survey(50, seed=1)[["x", "z", "y", "smoker"]]
    data = survey(gaps=["x", "y", "smoker"])
    model = checked(
        "y ~ x + z + smoker", data, missingness="observed ~ y", impute=mf.Impute("x ~ z", extra_data=other)
    )
    assert external_rows(model) == {"x": 50, "smoker": 0, "": 0, "observed": 0}
    assert external_rows(model.update(impute=None, extra_data=other)) == {
        "x": 0,
        "smoker": 0,
        "": 50,
        "observed": 0,
    }


def test_gaps_in_extra_data_are_imputed():
    other = survey(50, seed=1, gaps=["z"])[["x", "z"]]
    model = checked("y ~ x + z + age", survey(gaps=["x"]), impute=mf.Impute("x ~ z", extra_data=other))
    gaps = other.z.isna().sum()
    assert external_rows(model)["z"] == gaps
    assert external_rows(model)["x"] == 50


def test_a_confounder_known_only_in_another_study():
    impute = mf.Impute("smoker ~ z", extra_data=survey(60, seed=1)[["smoker", "z"]])
    assert (
        part(checked("y ~ smoker + z", survey().assign(smoker=np.nan), impute=impute), "smoker").rows.size
        == 260
    )


@pytest.mark.parametrize(
    ("impute", "message"),
    [
        (["x ~ z", "z ~ x"], "cycle.*x -> z -> x"),
        ("x ~ y", "cycle: x -> y -> x"),
        ("y ~ x", "imputed by the main formula"),
        ("age ~ x", "no other formula uses it"),
        ("Age ~ x", "Did you mean 'age'"),
        (["x ~ 1", "x ~ z"], "two formulas for 'x'"),
        (mf.Impute("income ~ z", family="gaussian"), "could impute values of 0 or less"),
        (mf.Impute("x ~ z", family="bernoulli"), "needs 0 and 1"),
        (mf.Impute("x ~ z", family="cumulative"), "categorical"),
        (mf.Impute("x ~ 1", absorbing=1), "Pass id= and time="),
        (mf.Impute("x ~ z", extra_data=pd.DataFrame({"x": [1.0]})), "no column 'z' in `extra_data`"),
    ],
)
def test_refusals(impute, message):
    with pytest.raises(mf.MnarError, match=message):
        mf.Model("y ~ x + z + log(income)", survey(gaps=["x", "z", "income"]), impute=impute)


def test_a_covariate_that_follows_a_rule_asks_for_fill():
    data = panel()
    data["age"] = data.age.mask(data.id == 0)
    with pytest.raises(mf.MnarError, match=r"follows exactly from 'lag\(age\)'.*fill="):
        mf.Model("y ~ age", data, **PANEL)


def test_a_covariate_that_changes_alike_for_everyone_is_worked_out():
    data = panel()
    answered = data[(data.t == 0) | (data.x < 1)]
    model = checked("y ~ age", answered, **PANEL)
    assert formulas(model) == {}
    np.testing.assert_array_equal(model.spec.panel.variables["age"].by_row, data.age)
    assert "age" in formulas(
        checked("y ~ age", answered.assign(age=answered.age + (answered.w > 2)), **PANEL)
    )


def test_a_person_level_model_cannot_read_an_incomplete_time_varying_covariate():
    data = panel(gaps=["x", "base"])
    with pytest.raises(mf.MnarError, match=r"first\(\.\.\.\)"):
        mf.Model("y ~ x + base", data, impute="base ~ x", **PANEL)
    assert list(formulas(checked("y ~ x + base", data, impute="base ~ first(x)", **PANEL)))[-1] == "base"


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_gaps_lags_and_entries_keeps_the_specs_promises(seed):
    rng = np.random.default_rng(seed)
    data = panel(seed=seed, gaps=["y", *rng.choice(["x", "w", "job", "base", "arm"], 3, replace=False)])
    data = data[rng.random(len(data)) > 0.15]
    terms = ["x", "lag(w)", "first(job)", "base", "arm:w", "lag(y)", "lag(x, 2)", "t", "(x|id)"]
    causes = ["y", "level", "job", "lag(x)", "base", "first(w)"]
    left = rng.choice(["observed", "dropout", "present"])
    model = checked(
        "y ~ " + " + ".join(rng.choice(terms, 4, replace=False)),
        data,
        missingness=f"{left} ~ " + " + ".join(rng.choice(causes, 2, replace=False)),
        entry=rng.choice(["start", "first_seen"]),
        waves=[0, 1, 2, 3] if seed % 2 else [0, 1, 3],
        extra_data=panel(10, seed=99, gaps=["x", "y"]) if seed % 3 == 0 else None,
        **PANEL,
    )
    for name, variable in model.spec.panel.variables.items():
        own = np.flatnonzero(np.isnan(variable.by_row) & ~model.spec.panel.external)
        covered = [variable.slot[each.rows] for each in model.spec.submodels if each.response == name]
        assert np.isin(variable.slot[own], np.concatenate([[], *covered])).all()


def test_odd_column_names():
    data = survey(gaps=["x", "region"]).rename(columns={"x": "a ~ <b>", "region": "level", "z": "größe [cm]"})
    model = checked("y ~ `a ~ <b>` + level + `größe [cm]`", data, impute="`a ~ <b>` ~ `größe [cm]`")
    assert {"a ~ <b>_größe [cm]", "level_a ~ <b>[west]"} <= set(labels(model))


@pytest.mark.parametrize(
    "term",
    ["I(income ^ 0.5)", "I(income ** (1/3))", "cbrt(income)", "log(income / age)", "sqrt(age * income)"],
)
def test_any_log_or_root_keeps_imputations_positive(term):
    model = checked(f"y ~ {term} + I(x ^ 2) + cbrt(z)", survey(gaps=["income", "x", "z"]))
    assert [part(model, name).family.name for name in ("income", "x", "z")] == [
        "lognormal",
        *["gaussian"] * 2,
    ]


def test_a_bound_follows_the_units_inside_the_log():
    model = checked("y ~ log(1000 * share + 1)", survey(gaps=["share"]))
    assert part(model, "share").to_raw(-50.0) > -0.001


def test_a_term_that_imputations_would_leave_undefined_is_refused():
    data = survey(gaps=["age", "income"])
    with pytest.raises(mf.MnarError, match=r"log\(90 - age\) is undefined for values of 'age'"):
        mf.Model("y ~ log(90 - age)", data, impute=mf.Impute("age ~ 1", "gaussian"))
    checked("y ~ log(90 - age)", data, impute="log(90 - age) ~ 1")
    checked("y ~ log(1000 - age)", data)
    with pytest.raises(mf.MnarError, match="undefined for values of 'income'"):
        mf.Model("income ~ x", data, missingness="observed ~ log(income / trials)")
    checked("log(income) ~ x", data, missingness="observed ~ log(income / trials)")


def test_equality_with_a_continuous_imputation_is_queried():
    data = survey(gaps=["trials", "visits"])
    with pytest.warns(mf.MnarWarning, match="exact values of 'trials'"):
        mf.Model("y ~ I(trials == 12)", data, impute=mf.Impute("trials ~ 1", "gaussian"))
    with pytest.warns(mf.MnarWarning, match="exact values of 'trials'"):
        mf.Model("trials ~ x", data, missingness="observed ~ C(trials)")
    checked("y ~ I(trials == 12)", data, categorical="trials")
    checked("y ~ I(trials == 12)", data)
    checked("y ~ I(visits == 0) + C((trials > 12) + (trials > 16))", data)


def test_a_factor_in_one_formula_stays_a_number_in_another():
    data = survey(gaps=["y", "trials"])
    model = checked("y ~ trials", data, missingness="observed ~ C(trials)")
    assert labels(model)[:3] == labels(model.update(missingness=None))[:3] == ["Intercept", "trials", "sigma"]
    assert part(model, "trials").family.name == "categorical"
    data, rows = model.spec.panel, model.spec.interest.rows
    (column,) = model.spec.interest.predictors[0].terms[1].columns(lambda ref: data.read(ref, rows))
    np.testing.assert_array_equal(column, model.data.trials)


def test_fill_does_not_silently_undo_a_model_of_the_same_covariate():
    model = checked("y ~ x", panel(gaps=["x"]), fill={"x": "carry"}, **PANEL)
    with pytest.warns(mf.MnarWarning, match="imputes nothing"):
        model.update(impute="x ~ w")
    with pytest.raises(mf.MnarError, match="Take 'x' out of `fill`"):
        model.update(missingness="observed(x) ~ x")


def test_a_covariate_called_level_can_have_a_formula():
    data = survey(gaps=["income"]).rename(columns={"income": "level"})
    assert part(checked("y ~ log(level)", data, impute="level ~ z"), "level").family.name == "lognormal"
