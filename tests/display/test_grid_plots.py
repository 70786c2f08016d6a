from dataclasses import replace
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet

import mnarformula as mf
from mnarformula.display.plots.cells import FAILED, Cells
from mnarformula.display.plots.contour import contour
from mnarformula.display.plots.style import series
from mnarformula.display.plots.trellis import trellis


def plane(points, failed=()):
    """A quantity that is the sum of the deltas, give or take 0.5."""
    deltas = pd.DataFrame(points, columns=list("abcde")[: len(points[0])], dtype=float)
    mean = deltas.sum(axis=1).to_numpy()
    return Cells(deltas, mean, mean - 0.5, mean + 0.5, deltas.index.isin(failed), "sum", 0.0)


def crossed(count, size=3):
    return list(product(np.linspace(-1, 1, size), repeat=count))


def labels(ax):
    return [text.get_text() for text in (ax.get_legend() or ax.figure.legends[0]).get_texts()]


def marked(ax, marker):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == marker])


@pytest.mark.parametrize(
    ("points", "count"),
    [
        (crossed(1), 1),
        (crossed(2, 9), 9),
        (crossed(3), 9),
        (crossed(4, 5), 4),
        ([(x, x) for x in range(5)], 2),
        ([(x, 1) for x in range(5)], 1),
        ([(0, 0)], 1),
    ],
)
def test_trellis_takes_any_cells(points, count, assert_legible):
    result = trellis([plane(points)])
    assert len(result.figure.axes) == count
    assert_legible(result)


def test_each_panel_holds_its_own_slice():
    figure = trellis([plane(crossed(2))], x="b")
    for ax, a in zip(figure.axes, (-1, 0, 1), strict=True):
        np.testing.assert_allclose(ax.lines[0].get_xydata(), [(b, a + b) for b in (-1, 0, 1)])
    assert [ax.get_title() for ax in figure.axes] == ["δ₁ = −1", "δ₁ = 0", "δ₁ = 1"]


@pytest.mark.parametrize("points", [crossed(2, 5), np.random.default_rng(0).uniform(-1, 1, (30, 2))])
def test_contours_and_tipping_boundary_lie_where_they_should(points, assert_legible):
    ax = contour(plane(points), "a", "b", levels=[-1, 0.25])
    lines = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    sums = [[path.vertices[path.codes != 79].sum(axis=1) for path in each.get_paths()] for each in lines]
    for found, expected in zip((*sums[0], *sums[1], *sums[2]), (-1, 0.25, 0.5, -0.5), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert {"tipping point", "95% interval holds 0", "MAR"} <= set(labels(ax))
    assert_legible(ax)


def test_a_flat_surface_is_drawn_and_a_line_of_cells_refused(assert_legible):
    flat = replace(plane(crossed(2)), mean=np.ones(9), lower=np.ones(9), upper=np.ones(9))
    assert_legible(contour(flat, "a", "b"))
    with pytest.raises(mf.MnarError, match="one line"):
        contour(plane([(x, x) for x in range(4)]), "a", "b")


def test_failed_cells_are_marked_even_with_no_draws(study, assert_legible):
    grid = study.grid
    outcomes = list(grid.outcomes)
    outcomes[0] = replace(outcomes[0], problems=("Too few draws.",))
    outcomes[8] = replace(outcomes[8], posterior=None, draws={}, problems=("No draws.",))
    broken = mf.Grid(grid.model, grid.cells, outcomes, grid.quantities, grid.seed)
    ax, figure = broken.plot_contour(), broken.plot()
    np.testing.assert_allclose(marked(ax, "X"), [(-0.3, -0.3), (0.3, 0.3)])
    assert FAILED in labels(ax) and FAILED in labels(figure.axes[0])
    assert len(marked(figure.axes[0], "X")) == len(marked(figure.axes[2], "X")) == 1
    assert "2 of 9 cells failed" in repr(broken) and "2 of 9 cells failed" in broken._repr_html_()
    assert_legible(ax)
    assert_legible(figure)
    assert_legible(broken.plot_response())


def test_fitted_models_are_marked_at_their_deltas(study, assert_legible):
    ax = study.plot_contour("degree")
    base, slope = study.fits["base"].draws(), study.fits["linear"].draws()["observed_change"].mean()
    np.testing.assert_allclose(marked(ax, "^"), [base[study.model.deltas].mean()])
    np.testing.assert_allclose(marked(ax, "D"), [(slope, slope)])
    assert len(marked(ax, "s")) == 4
    for label, delta in zip((ax.get_xlabel(), ax.get_ylabel()), study.model.deltas, strict=True):
        assert label == f"{delta}\n(log odds of responding, per unit)"
    assert ax.get_title() == "degree: ratio of mean pay"
    assert_legible(ax)


def test_one_slice_on_the_users_axes(study):
    _, ax = plt.subplots()
    first, second = study.grid.deltas
    assert study.grid.plot("degree", at={second.replace(" ", ""): 0.3}, ax=ax) is ax
    rows = study.grid.summary().loc[lambda table: table[second] == 0.3]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), rows[[first, "mean"]])
    assert len(plt.get_fignums()) == 1


def test_two_arm_tipping_plot_agrees_with_the_table(trial, assert_legible):
    effect = {"B - A": mf.Contrast("treatment", "B", "A", at={"week": 4}, scale="difference")}
    grid = trial.model.sensitivity([-12, 0, 12], effect, random_seed=1, progressbar=False)
    ax = grid.plot_contour()
    boundary = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled][1:]
    vertices = np.vstack([path.vertices for each in boundary for path in each.get_paths()])
    points = grid.tipping_point("B - A").query("along != ''")[list(grid.deltas)].to_numpy()
    assert len(points)
    for point in points:
        assert np.linalg.norm(vertices - point, axis=1).min() < 1e-6
    assert_legible(ax)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda grid: grid.plot("degre"), "no quantity 'degre'"),
        (lambda grid: grid.plot(ax=plt.gca()), "several panels"),
        (lambda grid: grid.plot(x="change"), "not one of the deltas"),
        (lambda grid: grid.plot(at={grid.deltas[0]: 7}), "No cell has"),
        (lambda grid: grid.plot(null="one"), "`null` must be a number"),
        (lambda grid: grid.plot_contour("mse"), "needs `truth`"),
        (lambda grid: grid.plot_contour(at={grid.deltas[0]: 0}), "two deltas that vary"),
        (lambda grid: grid.plot_contour(fits=[1]), "dict of names to fits"),
        (lambda grid: grid.plot_contour(ax="left"), "`ax` must be"),
        (lambda grid: grid.plot_response(cells=[(9, 9)]), "No cell lies"),
    ],
)
def test_mistakes_are_named(study, call, message):
    with pytest.raises(mf.MnarError, match=message):
        call(study.grid)


def test_series_differ_without_colour():
    looks = [(series(number)["linestyle"], series(number)["marker"]) for number in range(24)]
    assert len(set(looks)) == len(looks)


def test_an_unreadable_number_of_panels_is_refused():
    with pytest.raises(mf.MnarError, match="360 panels"):
        trellis([plane(crossed(2, 9))] * 40)


def test_models_that_coincide_all_show():
    ax = contour(plane(crossed(2)), "a", "b", marks=dict.fromkeys(("base", "t", "cube root"), (0.5, 0.5)))
    base, *variants = ax.lines[-3:]
    assert all(each.get_mfc() == "none" and each.get_zorder() < base.get_zorder() for each in variants)
    assert base.get_ms() < variants[0].get_ms() < variants[1].get_ms()


def test_a_shift_on_another_scale_has_no_place_on_the_grid(trial):
    grid = trial.model.sensitivity([-1, 1], mf.Mean(), random_seed=1, progressbar=False)
    assert "added to hamd where missing" in grid.plot_contour(fits=trial).get_xlabel()
    root = trial.model.update(formula="cbrt(hamd) ~ week * treatment + (1|id)")
    with pytest.raises(mf.MnarError, match="cannot be marked"):
        grid.plot_contour(fits=root.fit(random_seed=1, progressbar=False))


def test_a_legend_of_cells_says_which_delta_is_which(study):
    for ax in (study.plot_response(), study.grid.plot_response()):
        key = " ".join(ax.get_legend().get_title().get_text().split())
        assert key == f"δ = ({', '.join(study.grid.deltas)})"


def test_a_distant_model_does_not_squeeze_the_contours():
    ax = contour(plane(crossed(2)), "a", "b", marks={"base": (0.5, 9)})
    assert ax.get_ylim()[1] < 1.2 and "base: off the plot, at (0.5, 9)" in labels(ax)
