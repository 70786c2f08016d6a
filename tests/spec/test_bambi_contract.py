"""What we take to be true of Bambi: its labels, its default priors, and what it makes of our export."""

import warnings

import bambi as bmb
import numpy as np
import pytest
from bambi.defaults import get_builtin_family
from numpy.testing import assert_allclose
from scipy import stats

import mnarformula as mf
from mnarformula.families.lookup import FAMILIES, get_family
from tests.spec.sample import PANEL, checked, labels, panel, prior, survey

DATA = survey()
CENTRED = DATA.assign(x=DATA.x - DATA.x.mean())


def bambi_model(*arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return bmb.Model(*arguments, **keywords)


def bambi_labels(model):
    """Name each free number as ArviZ does, leaving out the group effects themselves."""
    model.build()
    built = model.backend.model
    found = []
    for variable in built.free_RVs:
        dims = built.named_vars_to_dims.get(variable.name) or ()
        if not any("factor_dim" in dim for dim in dims):
            cells = np.ndindex(*(len(built.coords[dim]) for dim in dims))
            names = [
                ", ".join(str(built.coords[dim][i]) for dim, i in zip(dims, cell, strict=True))
                for cell in cells
            ]
            found += [f"{variable.name}[{name}]" if name else variable.name for name in names]
    return sorted(found)


def bambi_priors(model):
    """Give the prior of each term and auxiliary; for a group term, that of its SD."""
    parent = model.parameters[model.family.likelihood.parent]
    found = {
        name: term.prior.args["sigma"] if "|" in name else term.prior for name, term in parent.terms.items()
    }
    return found | {name: each.prior for name, each in model.parameters.items() if hasattr(each, "prior")}


def assert_same_priors(ours, theirs):
    for term, expected in bambi_priors(theirs).items():
        found = [prior(ours, each.label) for each in ours.spec.parameters if each.term == term]
        assert {each["name"] for each in found} == {expected.name}
        for name in set(expected.args) - {"transform"}:
            assert_allclose([each[name] for each in found], expected.args[name], atol=1e-9, err_msg=term)


@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (["y ~ x * region + smoker + arm:z + (x + region||school)", "sigma ~ z + (1|school)"], "t"),
        (["region ~ x + grade + (1|school)"], "categorical"),
        (["grade ~ x + arm"], "cumulative"),
    ],
)
def test_labels(formulas, family):
    theirs = bambi_model(bmb.Formula(*(text.replace("||", "|") for text in formulas)), DATA, family)
    assert sorted(labels(checked(formulas, DATA, family))) == bambi_labels(theirs)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("log(income)", "t")])
def test_a_measurement_on_one_centred_column_has_bambis_priors(response, family):
    formula = f"{response} ~ x + (1|school) + (0 + x|school)"
    assert_same_priors(checked(formula, CENTRED, family), bambi_model(formula, CENTRED, family))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (["log(income) ~ 0 + region + scale(x) * arm + (z||school)", "sigma ~ z"], "t"),
        ("y ~ x", "skewnormal"),
        ("income ~ x", "gamma"),
        ("arm['drug'] ~ poly(x, 2) + grade", "bernoulli"),
        ("cbind(wins, trials - wins) ~ x", "binomial"),
        ("region ~ x + grade", "categorical"),
        ("grade ~ x + region", "cumulative"),
    ],
)
def test_to_bambi_has_our_labels_on_the_complete_rows(formula, family):
    data = survey(gaps=["x"])
    ours = checked(formula, data, family)
    theirs = ours.to_bambi()
    assert len(theirs.data) == data.x.count()
    assert bambi_labels(theirs) == sorted(labels(ours.complete_cases()))


def test_to_bambi_has_our_priors_and_every_observed_row():
    data = panel(gaps=["y"])
    priors = {"nu": 4, "x": bmb.Prior("Laplace", mu=0, b=1)}
    ours = checked("y ~ x + job + (1|id)", data, "t", missingness="observed ~ y", priors=priors, **PANEL)
    theirs = ours.to_bambi()
    assert len(theirs.data) == data.y.count()
    found = bambi_priors(theirs)
    assert found["nu"] == 4
    assert found["x"].name == "Laplace"
    assert found["1|id"].args["sigma"] == pytest.approx(prior(ours, "1|id_sigma")["sigma"])


def test_to_bambi_keeps_a_row_whose_lag_was_observed():
    data = panel(gaps=["y"]).sort_values(list(PANEL.values()))
    before = data.groupby("id").y.shift()
    usable = data.y.notna() & before.notna()
    theirs = checked("y ~ lag(y)", data, **PANEL).to_bambi().data
    assert_allclose(theirs[["y", "lag(y)"]], np.column_stack([data.y, before])[usable])


@pytest.mark.parametrize(("lost", "mean"), [("east", 2), ("north", 2), ("west", 1)])
@pytest.mark.filterwarnings("ignore:No complete case has the first level")
def test_to_bambi_drops_the_prior_of_a_level_that_no_complete_row_has(lost, mean):
    data = DATA.assign(x=DATA.x.mask(DATA.region == lost))
    priors = {"region": bmb.Prior("Normal", mu=[1, 2], sigma=1)}
    theirs = checked("y ~ x + region", data, priors=priors).to_bambi()
    theirs.build()
    assert bambi_priors(theirs)["region"].args["mu"] == mean


def test_a_bambi_family_brings_its_link():
    probit = bmb.Family("bernoulli", bmb.Likelihood("Bernoulli", parent="p"), "probit")
    model = checked("arm ~ x", DATA, probit)
    assert model.spec.interest.family == get_family("bernoulli", "probit")
    assert model.update(family=probit, link="cloglog").spec.interest.family.link.name == "cloglog"
    assert checked("y ~ x", DATA, get_builtin_family("t")).spec.interest.family == get_family("t")
    disguised = bmb.Family("gaussian", bmb.Likelihood("Laplace", parent="mu"), "identity")
    with pytest.raises(mf.MnarError, match="not one of Bambi's own"):
        checked("y ~ x", DATA, disguised)


def test_to_bambi_says_what_bambi_lacks():
    model = checked("y ~ x", panel(), **PANEL)
    with pytest.raises(mf.MnarError, match="no ar1 residuals"):
        model.update(residuals="ar1").to_bambi()
    with pytest.raises(mf.MnarError, match="cannot fix part of it"):
        checked("y ~ region", DATA, priors={"region[west]": 1}).to_bambi()
    with pytest.warns(mf.MnarWarning, match="independent"):
        model.update(formula="y ~ x + (x|id)").to_bambi().build()


@pytest.mark.parametrize("intercept", [{}, {"Intercept": 5}])
def test_to_bambi_keeps_fixed_coefficients_and_group_sds(intercept):
    priors = {"x": 2, "region": [1, -3], "1|school": 0.5, "sigma": 1} | intercept
    theirs = checked("y ~ x + region + (1|school)", DATA, priors=priors).to_bambi()
    theirs.build()
    built = theirs.backend.model
    assert {each.name for each in built.free_RVs} == {"Intercept", "1|school_offset"} - set(intercept)
    point = {"1|school_offset": np.ones(20)} | ({} if intercept else {"Intercept": 5.0})
    slopes = 2 * DATA.x + (DATA.region == "north") - 3 * (DATA.region == "west")
    mean = 5 + 0.5 + slopes - (0 if intercept else slopes.mean())
    found = built.compile_logp(built.observed_RVs)(point)
    assert found == pytest.approx(stats.norm.logpdf(DATA.y, mean).sum())


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "skewnormal"])
def test_default_links(family):
    theirs = get_builtin_family(family)
    assert get_family(family).link.name == theirs.link[theirs.likelihood.parent].name


def test_a_gamma_covariate_keeps_the_log_link():
    model = checked("y ~ income", survey(gaps=["income"]), impute=mf.Impute("income ~ x", family="gamma"))
    assert model.spec.submodels[0].family.link.name == "log"
