import base64
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import mnarformula as mf
from mnarformula.display.markup import estimate
from mnarformula.display.plots.style import to_svg
from mnarformula.display.text.latex import Line, text

QUIET = {"random_seed": 1, "progressbar": False}
RESPONSE, FACTOR, LEVEL = "<script>$y_1$", '_a/b "c" \\N&lt;', "</td>'$\\frac$%{{7*7}}"


class Page(HTMLParser):
    """What a browser would make of some HTML: its tags, their attributes, its words and its figures."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.words, self.figures = set(), [], "", []
        self.feed(str(html))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "img":
            self.figures.append(base64.b64decode(dict(attributes)["src"].split(",")[1]).decode())

    def handle_data(self, data):
        self.words += data.replace("\xa0", " ")


def words_of(svg):
    texts = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return " ".join("".join(element.itertext()) for element in texts)


def report_of(study, folder):
    return study.report(folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def html(study, tmp_path_factory):
    return report_of(study, tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    group = rng.choice(["plain", LEVEL], 90)
    data = pd.DataFrame({RESPONSE: rng.lognormal(size=90), FACTOR: pd.Categorical(group, ["plain", LEVEL])})
    data.loc[:19, RESPONSE] = np.nan
    data.loc[80:, FACTOR] = np.nan
    model = mf.Model(
        f"log(`{RESPONSE}`) ~ `{FACTOR}`",
        data,
        missingness=f"observed ~ `{FACTOR}` + log(`{RESPONSE}`)",
    )
    effect = {"_<b>$q$": mf.Contrast(FACTOR, LEVEL, "plain", scale="ratio")}
    return mf.study(model, {"_<i>$v$": model.update(family="t")}, [-0.5, 0, 0.5], effect, **QUIET)


def test_report_needs_no_network_and_no_script(html):
    page = Page(html)
    assert not page.tags & {"script", "link", "iframe", "object"} and {"math", "img", "table"} <= page.tags
    assert all(value.startswith(("data:", "#")) for name, value in page.attributes if name in ("src", "href"))
    assert "url(" not in html and "@import" not in html
    assert not any(re.search(r'href="[^#]', svg) for svg in page.figures)
    assert not plt.get_fignums()


def test_report_holds_the_study(study, html):
    page = Page(html)
    for sentence in (*study.conclusions(), study.methods()):
        assert sentence in page.words
    for row in study.summary().to_dict("records"):
        assert f"{row['mean']:.2f} ({row['lower']:.2f}, {row['upper']:.2f})" in page.words
    for phrase in (
        "4 of the grid's 9 cells, chosen as plausible",
        "The ratio of mean pay, for edu = degree against none",
        "level + change + sex",
        "Bayesian p-values",
        "least bulk ESS",
        np.__version__,
    ):
        assert phrase in page.words
    assert f"seed {study.seed}" in page.words and "cannot establish why values are missing" in page.words
    assert "Not drawn" not in page.words and not re.search(r"\b(nan|None)\b", page.words)
    drawn = " ".join(map(words_of, page.figures))
    for label in (
        "probability that pay is observed",
        "MSE of imputed pay",
        "pay when edu is none",
    ):
        assert label in drawn
    cells = study.grid.summary().groupby("quantity")
    assert ((cells["mean"].max() - cells["mean"].min()) < 0.25 * cells["sd"].mean()).all()
    assert "in every cell." not in page.words and "moves by less than 0.25 of its SD" in page.words


def test_report_holds_nobodys_id_or_values(pay, html):
    data, truth = pay
    page = Page(html)
    everything = page.words + " ".join(map(words_of, page.figures))
    assert "person-0" not in everything
    assert not [value for value in (*data.pay.dropna(), *truth) if f"{value:.4f}" in everything]
    # A scatter of the rows would need one marker for each.
    assert max(svg.count("<use") for svg in page.figures) < len(data) / 2


def test_a_failed_fit_is_reported_and_left_out_of_the_range(study, tmp_path):
    outcomes = {**study.outcomes, "linear": replace(study.outcomes["linear"], problems=("R-hat is 1.4.",))}
    models = {name: fit.model for name, fit in study.fits.items()}
    broken = mf.Study(models, outcomes, None, None, study.quantities, None, 1, ["The model 'linear' failed."])
    page = Page(report_of(broken, tmp_path))
    for phrase in ("R-hat is 1.4.", "(failed)", "1 fit failed the checks", "The model 'linear' failed."):
        assert phrase in page.words
    assert "linear (failed its checks)" in words_of(page.figures[0])
    assert "Sensitivity to the deltas" not in page.words
    assert "R-hat is 1.4." in repr(broken.fits["linear"])


@pytest.mark.parametrize("path", ["absent/report.html", "."])
def test_a_bad_path_is_refused(study, tmp_path, path):
    with pytest.raises(mf.MnarError, match="folder that exists"):
        study.report(tmp_path / path)


def test_users_text_stays_text_in_html(awkward, tmp_path):
    report = report_of(awkward, tmp_path)
    displays = [each._repr_html_() for each in (awkward, awkward.grid, awkward.fits["base"], awkward.model)]
    for page in map(Page, (report, *displays)):
        assert not page.tags & {"script", "b", "i"}
        assert RESPONSE in page.words and FACTOR in page.words
    page = Page(report)
    assert LEVEL in page.words and "Not drawn" not in page.words
    drawn = "".join(map(words_of, page.figures)).replace(" ", "")
    for name in (RESPONSE, FACTOR, LEVEL, "_<b>$q$", "_<i>$v$"):
        assert name.replace(" ", "") in drawn
    assert all("mathjax_ignore" in display for display in displays)


def test_users_text_stays_text_in_plots(awkward):
    legend = awkward.plot_effect().get_legend()
    assert any("_<i>" in entry.get_text() for entry in legend.get_texts())
    for plot in (awkward.grid.plot(), awkward.plot_response(), awkward.fits["base"].plot_imputed()):
        assert RESPONSE in words_of(to_svg(plot.figure))


def test_users_text_stays_text_in_latex(awkward):
    assert text("a_b $5 \\x{%#&}") == r"\text{a}\_\text{b }\$\text{5 }\backslash{}\text{x}\{\%\#\&\}"
    latex = awkward.model.equations()
    assert not re.search(r"(?<!\\)[$%#]|<script|\\frac|\\N", latex)
    for name in (RESPONSE, FACTOR, LEVEL, "größe 体重", "a--b 'c' [0,5)"):
        page = Page(Line(text(name), "=", ()).mathml()[0])
        assert page.words == name and page.tags <= {"math", "mrow", "mi", "mo", "mtext"}


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_users_text_stays_text_in_dot(awkward):
    source = awkward.model.graph().source.encode()
    drawn = words_of(subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout)
    assert RESPONSE in drawn and FACTOR in drawn


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ((0.2234, 0.141, 0.309), "0.22 (0.14, 0.31)"),
        ((-0.0001, -0.4, 0.4), "0.00 (−0.40, 0.40)"),
        ((0.00121, 0.00101, 0.00142), "0.00121 (0.00101, 0.00142)"),
        ((23.61, 3.62, 386.94), "24 (4, 387)"),
        ((25310.4, 21000.2, 29000.9), "25,300 (21,000, 29,000)"),
        ((np.nan, np.nan, np.nan), "–"),
    ],
)
def test_estimates_keep_the_digits_that_matter(values, written):
    assert str(estimate(dict(zip(("mean", "lower", "upper"), values, strict=True)))) == written


def test_printouts_name_the_results(study):
    assert "Study of 4 models and 9 cells" in repr(study) and "complete cases" in repr(study)
    assert "Grid of 9 cells" in repr(study.grid) and "maximum" in repr(study.grid)
    assert all(label in repr(study.fits["base"]) for label in study.fits["base"].summary().index)


def test_methods_give_fixed_values_and_a_grid_that_never_tips_is_one_sentence(tmp_path):
    data = pd.DataFrame(
        {"x": np.tile([0, 1], 40), "y": np.repeat(np.random.default_rng(0).normal(size=40), 2)}
    )
    data.loc[:19, "y"] = np.nan
    model = mf.Model("y ~ x", data, missingness="observed ~ y", priors={"observed_y": 0.25})
    words = Page(report_of(mf.study(model, {}, [0, 0.25], ["x"], **QUIET), tmp_path)).words
    assert "We fixed observed_y = 0.25" in words and "We set the priors" not in words
    assert "“x” holds 0 in every cell" in words and "Tipping points" not in words


def test_each_formula_with_a_delta_gets_its_curve(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "y"])
    data.loc[:9, "y"] = data.loc[50:, "x"] = np.nan
    fixed = {"observed_y": 0.2, "observed(x)_x": 0.2}
    model = mf.Model("y ~ x", data, missingness=["observed ~ y", "observed(x) ~ x"], priors=fixed)
    study = mf.study(model, {}, pd.DataFrame([fixed]), ["x"], **QUIET)
    drawn = " ".join(map(words_of, Page(report_of(study, tmp_path)).figures))
    assert "probability that y is observed" in drawn and "probability that x is observed" in drawn
