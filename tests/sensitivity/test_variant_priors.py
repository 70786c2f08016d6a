"""A proposed variant never changes what the user's own numbers mean."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.sensitivity.variants import comparable_quantities, study_models

TRIAL = mf.simulate_trial(n=60, seed=1)
PANEL = {"id": "id", "time": "week"}


def proposed(model):
    planned = study_models(model, None)
    return planned.models, " ".join(planned.notes)


@pytest.mark.parametrize("size", [0, 1])
def test_a_shift_is_never_read_on_another_scale(size):
    mixture = mf.PatternMixture({"treatment": {"A": 0, "B": size}}, ("treatment", "A"), "jump")
    model = mf.Model("hamd ~ C(week)*treatment", TRIAL, residuals="ar1", missingness=mixture, **PANEL)
    models, notes = proposed(model)
    assert ("log transform" in models) == (size == 0)
    assert ("'shift[B]' would not mean the same" in notes) == (size != 0)
    assert "t errors" in models
    assert "'skewed errors' was not tried" in notes


def test_shifts_and_offsets_pass_between_multiplicative_models_but_not_between_links(data):
    positive = data.assign(y=np.exp(data.y), event=(data.y > 1).astype(float).where(data.y.notna()))
    shift = mf.PatternMixture(0.5)
    gamma = mf.Model("y ~ offset(x)", positive, "gamma", link="log", missingness=shift)
    assert "gamma errors" in proposed(proposed(gamma)[0]["lognormal errors"])[0]
    for model in (
        mf.Model("event ~ x", positive, "bernoulli", missingness=shift),
        mf.Model("event ~ offset(x)", positive, "bernoulli"),
    ):
        assert "'probit link' was not tried" in proposed(model)[1]


def test_a_delta_on_a_group_effect_belongs_to_the_responses_scale():
    model = mf.Model("hamd ~ week + (1|id)", TRIAL, missingness='dropout ~ ranef("1|id")', **PANEL)
    (delta,) = model.deltas
    assert "log transform" in proposed(model)[0]
    assert "'log transform' was not tried" in proposed(model.update(priors={delta: 0.3}))[1]


@pytest.mark.parametrize("prior", [0.5, bmb.Prior("Normal", mu=0.5, sigma=0.1)])
def test_a_delta_that_was_set_is_neither_freed_nor_rescaled(model, prior):
    assert "'probit missingness' was not tried" in proposed(model.update(priors={"observed_y": prior}))[1]
    bent = model.update(missingness="observed ~ pw(y, 1)")
    assert "linear missingness" not in proposed(bent.update(priors={bent.deltas[0]: prior}))[0]
    elsewhere = model.update(missingness="observed ~ pw(x, 0) + y", priors={"observed_y": prior})
    assert "observed_y" in proposed(elsewhere)[0]["linear missingness"].definition.priors


def test_an_elicited_prior_stays_on_its_link(model):
    scenarios = pd.DataFrame({"y": [0, 1], "lower": [0.7, 0.5], "best": [0.8, 0.6], "upper": [0.9, 0.7]})
    model = model.update(missingness="observed ~ y")
    models, notes = proposed(model.update(priors=mf.elicit(model, scenarios)))
    assert "'probit missingness' was not tried" in notes
    assert models["t errors"].spec.joint_priors


@pytest.mark.parametrize(("term", "name"), [("y", "probit"), ("pw(y, 1)", "linear")])
def test_zeros_hold_on_every_scale(model, data, term, name):
    model = model.update(data=data.assign(y=np.exp(data.y)), missingness=f"observed ~ {term}")
    models, _ = proposed(model.update(priors=dict.fromkeys([*model.deltas, "x"], 0)))
    assert models[f"{name} missingness"].spec.parameter("observed_y").prior == 0
    assert models["log transform"].spec.parameter("x").prior == 0


def test_the_scale_and_the_centre_of_one_family_are_not_anothers(model):
    models, notes = proposed(model.update(priors={"sigma": 1, "Intercept": 1, "x": 0.3}))
    assert set(models["t errors"].definition.priors) == {"nu", "Intercept", "x"}
    assert set(models["skewed errors"].definition.priors) == {"x"}
    assert "'t errors' takes the default prior for 'sigma'" in notes
    kept, _ = comparable_quantities("skewed", models["skewed errors"], model, {"a": "Intercept", "b": "x"})
    assert list(kept) == ["b"]


def test_a_count_model_keeps_its_link(data):
    model = mf.Model("y ~ 1", data.assign(y=data.y.abs().round()), "poisson", link="identity")
    assert proposed(model)[0]["negativebinomial errors"].spec.interest.family.link.name == "identity"
