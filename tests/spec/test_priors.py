import bambi as bmb
import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.spec.definition import ElicitedPrior
from tests.spec.sample import PANEL, checked, labels, panel, parameter, prior, survey

DATA = survey(gaps=["y"])


def model_with(priors, formula="y ~ x + region + (1|school)", **arguments):
    return checked(formula, DATA, priors=priors, **arguments)


def test_a_missingness_model_has_wide_slopes_and_a_narrower_delta_of_its_own():
    model = checked("y ~ x", DATA, missingness="observed ~ y + x")
    for label, sd in {"x": 5 / DATA.x.std(ddof=0), "y": 2.5 / DATA.y.std(ddof=0)}.items():
        assert prior(model, f"observed_{label}") == {"name": "Normal", "mu": 0, "sigma": pytest.approx(sd)}
    (joint,) = model.update(missingness="observed ~ y + x * arm").spec.missingness[0].prior_correlations
    assert joint.parameters.size == 4


def test_a_users_intercept_prior_is_centred_only_in_the_model_of_interest():
    wide = bmb.Prior("Normal", mu=0, sigma=10)
    model = model_with({}, missingness="observed ~ y")
    given = model.update(priors={"Intercept": wide, "observed_Intercept": wide})
    assert [parameter(model, label).centred for label in ("Intercept", "observed_Intercept")] == [True, True]
    assert [parameter(given, label).centred for label in ("Intercept", "observed_Intercept")] == [True, False]
    assert not parameter(model.update(priors={"Intercept": 3}), "Intercept").centred


@pytest.mark.parametrize("family", ["gaussian", "t", "skewnormal"])
def test_defaults_and_starts_follow_the_units(family):
    data = survey(gaps=["y", "x"])
    formula, missingness = "y ~ x + z + arm + (z|school)", "observed ~ y + x"
    plain = checked(formula, data, family, missingness=missingness)
    scaled = plain.update(data=data.assign(y=100 * data.y, x=data.x / 7, z=3 * data.z))
    factors = {
        "x": 700,
        "z": 100 / 3,
        "z|school_sigma": 100 / 3,
        "observed_y": 0.01,
        "observed_x": 7,
        "x_z": 1 / 21,
    }
    factors |= dict.fromkeys(["Intercept", "arm[placebo]", "sigma", "1|school_sigma"], 100)
    factors |= dict.fromkeys(["x_Intercept", "x_arm[placebo]", "x_sigma", "x_1|school_sigma"], 1 / 7)
    for one, other in zip(plain.spec.parameters, scaled.spec.parameters, strict=True):
        factor = factors.get(one.label, 1)
        assert other.start == pytest.approx(factor * one.start)
        assert one.domain != "real" or other.unit == pytest.approx(factor * one.unit)
        for name, value in one.prior.arguments if one.prior else ():
            assert prior(scaled, one.label)[name] == pytest.approx(value if name == "nu" else factor * value)


@pytest.mark.parametrize(
    ("formula", "family", "label"),
    [
        ("income ~ x", "gamma", "Intercept"),
        ("income ~ x", "lognormal", "Intercept"),
        ("log(income) ~ 0 + arm", "gaussian", "arm[drug]"),
        (["income ~ x", "sigma ~ x"], "gaussian", "sigma_Intercept"),
        ("visits ~ x + offset(log(1 / income))", "poisson", "Intercept"),
    ],
)
def test_pence_for_pounds_only_shifts_an_intercept_on_the_log_scale(formula, family, label):
    pounds = checked(formula, DATA, family, link="log" if family == "gamma" else None)
    pence = pounds.update(data=DATA.assign(income=100 * DATA.income))
    assert prior(pence, label)["mu"] - prior(pounds, label)["mu"] == pytest.approx(np.log(100))
    assert prior(pence, label)["sigma"] == pytest.approx(prior(pounds, label)["sigma"])


def test_a_calendar_year_in_an_interaction_is_not_shrunk():
    data = survey().assign(year=lambda d: 2000 + d.x)
    data["y"] += 2 * data.x * data.smoker
    design = np.c_[np.ones(len(data)), data.year, data.smoker, data.year * data.smoker]
    model = checked("y ~ year * smoker", data)
    for label, estimate in zip(labels(model)[1:], np.linalg.lstsq(design, data.y)[0][1:], strict=False):
        assert abs(estimate) < prior(model, label)["sigma"]


def test_a_term_reaches_all_its_labels_and_a_label_wins():
    model = model_with({"region": bmb.Prior("Laplace", mu=[1, 2], b=3), "region[ west ]": 0.5})
    assert prior(model, "region[north]") == {"name": "Laplace", "mu": 1, "b": 3}
    assert parameter(model, "region[west]").prior == 0.5


def test_spaces_do_not_matter():
    model = checked(
        "y ~ x",
        panel(gaps=["y"]),
        missingness="observed ~ pw(change,0)",
        priors={"observed_pw(change,0)": 0},
        **PANEL,
    )
    assert [parameter(model, label).prior for label in model.deltas] == [0, 0]


@pytest.mark.parametrize(
    "priors",
    [
        {"1|school": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Exponential", lam=2))},
        {"group_specific": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Exponential", lam=2))},
        {"1 | school_sigma": bmb.Prior("Exponential", lam=2)},
    ],
)
def test_a_group_terms_prior(priors):
    assert prior(model_with(priors), "1|school_sigma") == {"name": "Exponential", "lam": 2}


def test_bambis_wildcard_and_nested_keys():
    narrow = bmb.Prior("Normal", mu=0, sigma=0.1)
    model = model_with(
        {"common": narrow, "x": 1, "sigma": {"z": narrow}}, bmb.Formula("y ~ x + z", "sigma ~ z")
    )
    assert prior(model, "z")["sigma"] == prior(model, "sigma_z")["sigma"] == 0.1
    assert prior(model, "Intercept")["sigma"] > 1
    assert parameter(model, "x").fixed


def test_correlations():
    model = model_with({"corr(school)": bmb.Prior("LKJCorr", eta=2)}, "y ~ x + (x + z|school)")
    (block,) = model.spec.interest.predictors[0].groups[0].blocks
    assert block.eta == 2
    assert [labels(model)[number] for number in block.correlation] == [
        "corr(1|school, x|school)",
        "corr(1|school, z|school)",
        "corr(x|school, z|school)",
    ]
    with pytest.raises(mf.MnarError, match="Fix them all"):
        model.update(priors={"corr(1|school, x|school)": 0})
    with pytest.raises(mf.MnarError, match="do not form a correlation matrix"):
        model.update(priors={"corr(school)": -0.9})


def test_the_start_lies_inside_a_bounded_prior():
    model = model_with(
        {"sigma": bmb.Prior("Uniform", lower=50, upper=60), "x": bmb.Prior("HalfNormal", sigma=1)}
    )
    assert 50 < parameter(model, "sigma").start < 60
    assert parameter(model, "x").start > 0


def test_changing_a_prior_afterwards_does_not_change_the_model():
    given = bmb.Prior("Normal", mu=0, sigma=1)
    model = model_with({"x": given})
    given.update(sigma=9)
    assert prior(model.update(family="t"), "x")["sigma"] == 1


def test_an_elicited_prior_merges_with_others():
    names = ["observed_Intercept", "observed_x", "observed_y"]
    elicited = mf.ElicitedPrior(names, [1, 2, 3], np.eye(3) + 0.5)
    model = model_with(
        elicited | {"observed_x": bmb.Prior("Normal", mu=0, sigma=1)}, missingness="observed ~ x + y"
    )
    for each in (model, model.update(priors={"observed_y": 0})):
        (joint,) = each.spec.joint_priors
        assert [labels(each)[number] for number in joint.parameters] == [names[0], names[2]]
        assert joint.mean.tolist() == [1, 3]
    assert not parameter(model, "observed_Intercept").centred
    assert model.update(missingness=None).spec.joint_priors == ()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"regoin": 0}, "Did you mean 'region'"),
        ({"nu": 4}, "names 'nu', which this model lacks"),
        ({"x": "Normal"}, "must be a bambi.Prior"),
        ({"x": np.nan}, "finite number"),
        ({"sigma": 0}, "must be above 0"),
        ({"x": bmb.Prior("normal", mu=0, sigma=1)}, "Did you mean 'Normal'"),
        ({"x": bmb.Prior("Poisson", mu=1)}, "continuous PyMC distribution"),
        ({"x": bmb.Prior("Normal", mu=0, sigma=-1)}, "is not valid"),
        ({"x": bmb.Prior("Normal", mu=0, sd=1)}, "is not valid"),
        ({"x": bmb.Prior("Gamma", alpha=1)}, "is not valid"),
        ({"sigma": bmb.Prior("Uniform", lower=-2, upper=-1)}, "allows no value"),
        ({"region": bmb.Prior("Normal", mu=[0, 0, 0], sigma=1)}, "3 numbers for 2"),
        ({"x": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))}, "Only a group term"),
        ({"1|school": bmb.Prior("HalfNormal", sigma=1)}, "1|school_sigma"),
        ({"x": 0, " x": 1}, "twice"),
        (pd.Series({"x": 0}), "must be a dict"),
    ],
)
def test_refusals(priors, message):
    with pytest.raises(mf.MnarError, match=message):
        model_with(priors)


def test_an_inherited_elicited_prior_goes_whole_when_it_loses_a_term():
    elicited = ElicitedPrior(["observed_Intercept", "observed_y"], [-4, 0.5], np.eye(2))
    model = checked("y ~ x", survey(gaps=["y"]), missingness="observed ~ y", priors={**elicited, "x": 1})
    assert len(model.update(family="t").spec.joint_priors) == 1
    bent = model.update(missingness="observed ~ pw(y, 8)")
    assert not bent.spec.joint_priors and bent.definition.priors == {"x": 1}
