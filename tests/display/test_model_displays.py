import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bambi import Prior

import mnarformula as mf
from mnarformula.display.text.equations import sections_of
from mnarformula.display.text.latex import number


@pytest.fixture(scope="module")
def cohort():
    return mf.Model(
        "log(hpay) ~ age + edu + (1|id)",
        mf.simulate_cohort(seed=1),
        family="t",
        missingness="observed ~ pw(level, 10) + pw(change, 0) + eth",
        impute=mf.Impute("edu ~ 1", absorbing="degree"),
        id="id",
        time="sweep",
        priors={"nu": 4, "age": Prior("Normal", mu=0.5, sigma=2)},
    )


def varied_models():
    rng = np.random.default_rng(0)
    data = mf.simulate_trial(seed=1)
    seen = data.hamd.notna()
    data["grade"] = pd.cut(data.hamd, [-99, 18, 24, 99], labels=["low", "mid", "high"])
    data["count"], data["trials"] = data.hamd.round().clip(0, 40), 40
    data["share"] = (data["count"] + 1) / 42
    data["well"] = (data.hamd < 20).astype(float).where(seen)
    data["why"] = pd.Series(rng.choice(["moved", "refused"], len(data))).where(~seen)
    for name in "abcd":
        data[name] = np.where(rng.random(len(data)) < 0.1, np.nan, rng.normal(size=len(data)))
    jump = mf.PatternMixture(1, ("treatment", "A"), "jump")
    cases = {
        "ordinal": ("grade ~ week", {"family": "cumulative"}),
        "nominal": ("grade ~ week", {"family": "categorical"}),
        "binomial": ("p(count, trials) ~ week", {"family": "binomial"}),
        "counts": ("count ~ week + offset(log(trials))", {"family": "negativebinomial"}),
        "beta": ("share ~ 0 + treatment", {"family": "beta"}),
        "binary": ("well ~ week + (week||id)", {"family": "bernoulli", "missingness": "missing ~ well"}),
        "sigma": (["hamd ~ pw(week, 1, 3)", "sigma ~ week"], {"family": "skewnormal"}),
        "unstructured": ("hamd ~ week * treatment", {"residuals": "unstructured", "missingness": jump}),
        "ar1": ("hamd ~ week", {"residuals": "ar1", "family": "t", "missingness": "reason(why) ~ change"}),
        "shared": ("hamd ~ week + (week|id)", {"missingness": 'dropout ~ treatment * ranef("week|id")'}),
        "two covariates": ("hamd ~ a + b", {"missingness": ["dropout ~ hamd", "observed(a) ~ a"]}),
        "many covariates": ("hamd ~ a + b + c + d", {}),
    }
    return [pytest.param(formula, data, options, id=name) for name, (formula, options) in cases.items()]


def test_equations_are_those_of_the_paper(cohort):
    latex = cohort.equations()
    assert r"{\text{log(hpay)}}_{it} &\sim t_{4}(\mu_{it}, \sigma)" in latex
    assert r"\theta_{1} \, \min({\text{level}}_{it} - 10, 0)" in latex
    assert r"\delta_{2} \, \max({\text{change}}_{it}, 0)" in latex
    assert r"\text{change}_{it} &= {\text{hpay}}_{it} - {\text{hpay}}_{i,t-1}" in latex
    assert r"\beta_{1} &\sim \operatorname{Normal}(\mu = 0.5,\ \sigma = 2) \qquad \text{age}" in latex
    assert "once degree, always degree" in latex
    assert latex._repr_latex_() == f"$$\n{latex}\n$$"
    assert r"\beta_{1} &\sim" not in cohort.equations(priors=False)


def test_an_elicited_prior_is_shown_by_its_margins(cohort):
    prior = mf.ElicitedPrior(cohort.deltas, [0.5, -0.25], [[4, 1], [1, 9]])
    assert (
        r"\delta_{2} &\sim \operatorname{Normal}(\mu = -0.25,\ \sigma = 3)"
        in cohort.update(priors=prior).equations()
    )


@pytest.mark.parametrize(
    ("value", "text"), [(0.5, "0.5"), (2e-7, r"2 \times 10^{-7}"), (-np.inf, r"-\infty")]
)
def test_numbers_in_latex(value, text):
    assert number(value) == text


@pytest.mark.filterwarnings("ignore::mnarformula.MnarWarning")
@pytest.mark.parametrize(("formula", "data", "options"), varied_models())
def test_every_kind_of_model_is_written_and_drawn(formula, data, options, assert_legible):
    model = mf.Model(formula, data, id="id", time="week", **options)
    sections = sections_of(model.spec, model.pattern_mixture)
    priors = [line for section in sections for line in section.priors]
    assert len({line.left for line in priors}) == len(priors)
    notes = [line.note for line in priors]
    for parameter in model.spec.parameters:
        assert parameter.prior is None or any(note.startswith(parameter.label) for note in notes)
    for line in (*priors, *(line for section in sections for line in section.lines)):
        markup = "".join(line.mathml()).replace("<wbr>", "")
        assert "\\" not in "".join(ElementTree.fromstring(f"<p>{markup}</p>").itertext())
    latex = model.equations()
    assert latex.count("{") == latex.count("}")
    assert not re.search(r"\^\{[^{}]*\}\^|_\{[^{}]*\}_", latex)
    assert_legible(model.graph().plot())
    assert model.spec.interest.family.name in model._repr_html_()


def test_graph_has_the_dependences_of_the_model(cohort):
    boxes = cohort.graph().boxes
    assert [(box.responses, box.incomplete, box.covariates, box.parents) for box in boxes] == [
        (("edu",), True, (), (0,)),
        (("hpay",), True, ("age",), (0,)),
        (("observed",), False, ("eth",), (1,)),
    ]
    at_random = cohort.update(missingness="observed ~ age").graph()
    assert (at_random.boxes[-1].parents, at_random.boxes[-1].coefficients) == ((), "θ")
    assert "response1 -> predictor2" in cohort.graph().source
    assert "response1 -> predictor2" not in at_random.source


def test_graph_displays_and_saves_without_graphviz(cohort, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    graph = cohort.graph()
    words = set(ElementTree.fromstring(graph._repr_svg_()).itertext())
    assert {"Model of interest", "Model of missingness", "Covariate imputation model", "hpay"} <= words
    assert graph._repr_png_().startswith(b"\x89PNG")
    graph.save(tmp_path / "model.pdf")
    graph.save(tmp_path / "model.dot")
    assert (tmp_path / "model.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "model.dot").read_text(encoding="utf-8") == graph.source
    assert not plt.get_fignums()
    with pytest.raises(mf.MnarError, match="cannot be saved"):
        graph.save(tmp_path / "model.docx")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_accepts_the_source(cohort):
    done = subprocess.run(
        ["dot", "-Tsvg"], input=cohort.graph().source.encode(), capture_output=True, check=True
    )
    assert b"hpay" in done.stdout and not done.stderr


def test_notebook_display_of_a_model(cohort):
    html = cohort._repr_html_()
    assert "Assumes missing not at random" in html and "observed_pw(change, 0)[&lt;0]" in html
    assert "Assumes missing at random" in cohort.update(missingness=None)._repr_html_()


def test_equations_define_level_as_the_response_and_never_as_a_column():
    trial = mf.simulate_trial(n=60, seed=1)
    trial["dose"] = np.random.default_rng(0).normal(size=len(trial))
    trial.loc[::7, "dose"] = np.nan
    model = mf.Model("hamd ~ dose", trial, id="id", time="week", missingness="missing(dose) ~ level")
    assert r"\text{level}_{it} &= {\text{hamd}}_{i,t-1}" in model.equations()
    column = model.update(data=trial.assign(level=trial.id % 3), missingness="dropout ~ `level`")
    assert "_{i,t-1}" not in column.equations()


@pytest.fixture(scope="module")
def illness():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(0, 2, 80), "sick": rng.choice(["no", "yes"], 80)})
    data.loc[:19, "sick"] = np.nan
    return mf.Model(
        "sick ~ x", data, "bernoulli", missingness="observed ~ sick", priors={"observed_sick": 0.5}
    )


def test_the_chances_of_two_sub_models_have_two_symbols(illness):
    latex = illness.equations()
    assert r"\operatorname{Bernoulli}(\pi_{i})" in latex and r"\operatorname{Bernoulli}(p_{i})" in latex
    assert [box.predictor for box in illness.graph().boxes] == ["π", "p"]


def test_a_fixed_parameter_is_no_random_node(cohort):
    assert cohort.graph().boxes[1].auxiliary == "σ"


def test_every_display_says_which_level_is_modelled_and_what_is_fixed(illness):
    fit = illness.fit(random_seed=1, progressbar=False)
    for shown in (repr(illness), illness._repr_html_(), repr(fit), fit._repr_html_()):
        assert "for the chance of 'yes'" in shown.replace("&#39;", "'")
    assert "observed_sick[yes] = 0.5" in repr(fit)
    risk = mf.Contrast("x", 1, 0, scale="difference")
    assert fit.plot_effect(risk).get_xlabel() == "a person's P(sick = yes) when x is 0"
    assert "P(sick = yes)" in fit.plot_forest({"x": risk}).get_yticklabels()[0].get_text()
