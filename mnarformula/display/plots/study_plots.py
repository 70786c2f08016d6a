"""From a `Study`, or a single `Fit`, to the plots that set estimates side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mnarformula.display.naming import describe, null_if_near
from mnarformula.display.plots import curves, effects, grid_plots
from mnarformula.display.plots.cells import FAILED
from mnarformula.display.plots.forest import forest
from mnarformula.display.plots.style import GREY, INK, VERMILION, panels
from mnarformula.display.tables import flagged
from mnarformula.errors import MnarError
from mnarformula.inputs import name_list
from mnarformula.results.protocols import FitLike
from mnarformula.results.quantities import (
    UNDER_MAR,
    Contrast,
    check_quantities,
    find_quantity,
    ignoring_mixture,
    is_intercept,
    no_effect,
    resolved,
)
from mnarformula.sensitivity.arguments import coefficient_labels
from mnarformula.sensitivity.mar_fits import BASE
from mnarformula.sensitivity.protocols import GridLike, StudyLike


def fit_forest(fit: FitLike, quantities: Any, ax: Axes | None) -> Axes:
    """Draw some quantities, by default the slopes of the model of interest and the free deltas."""
    spec = fit.model.spec
    if quantities is None:
        labels = coefficient_labels(fit.model)
        deltas = [label for label in spec.deltas if not spec.parameter(label).fixed]
        quantities = ([label for label in labels if not is_intercept(label)] or labels) + deltas
    wanted = resolved(fit.model.built, quantities)
    table, ignoring = fit.estimate(wanted), ignoring_mixture(fit.model.built, wanted)
    table.index = [
        describe(name, wanted[name], spec) + (f" ({UNDER_MAR})" if name in ignoring else "")
        for name in table.index
    ]
    nulls = {no_effect(quantity) for quantity in wanted.values()}
    return forest(table, null=nulls.pop() if len(nulls) == 1 else None, ax=ax)


def study_forest(
    study: StudyLike, quantity: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Axes | Figure:
    """Draw, in a panel a quantity, its estimate under each model and in the extreme cells."""
    asked = name_list(quantity, "quantity") or list(study.quantities)
    names = [find_quantity(study.quantities, name) for name in asked]
    if len(names) == 1:
        return _forest_panel(study, names[0], ax)
    if ax is not None:
        raise MnarError("This plot has a panel for each quantity. To draw on ax=, name one.")
    figure, axes = panels(len(names), width=4.8, height=1.3 + 0.27 * (len(study.fits) + 2), columns=2)
    for name, each in zip(names, axes, strict=True):
        _forest_panel(study, name, each)
    return figure


def _forest_panel(study: StudyLike, name: str, ax: Axes | None) -> Axes:
    summary, quantity = study.summary(), study.quantities[name]
    table = summary[summary["quantity"] == name].set_index("model")
    looks = {BASE: {"marker": "D", "color": INK}}
    for model, mar in study.mar_rows.items():
        if mar not in (None, model):
            looks[str(mar)] = looks.get(model, {}) | {"markerfacecolor": "white"}
    if study.plausible is not None:
        ends = extreme_cells(study.plausible, name)
        looks |= {end: {"marker": "s", "color": GREY} for end in ends.index}
        table = pd.concat([table, ends])
    failed = {model: f"{model} ({FAILED})" for model in table.index[table["failed"]]}
    looks |= {label: {"marker": "X", "color": VERMILION} for label in failed.values()}
    null = null_if_near(no_effect(quantity), table["lower"], table["upper"])
    label = describe(name, quantity, study.model.spec)
    return forest(table.rename(index=failed), label=label, null=null, looks=looks, ax=ax)


def extreme_cells(grid: GridLike, name: str) -> pd.DataFrame:
    """Give the summaries of the passed cells with a quantity's lowest and highest mean, by their names."""
    summary = grid.summary()
    rows = summary[(summary["quantity"] == name) & ~summary["failed"]].sort_values("mean")
    ends = rows.iloc[sorted({0, len(rows) - 1}) if len(rows) else []]
    sides = ("lowest cell", "highest cell") if len(ends) > 1 else ("cell",)
    names = (grid_plots.cell_name(grid, row) for _, row in ends.iterrows())
    return ends.set_axis([f"{side}, {name}" for side, name in zip(sides, names, strict=False)])


def effect_fits(study: StudyLike, contrast: Contrast, name: str | None) -> dict[str, FitLike]:
    """Gather the distinct fits that can give a contrast, the base model's first, and the extreme cells."""
    fits, repeats = {}, study.repeats
    for model in dict.fromkeys((study.reference, *(each for each in study.fits if each not in repeats))):
        fit = study.fits[model]
        try:
            check_quantities(fit.model.built, replace(contrast, scale="link", statistic=None))
        except MnarError:
            if model == study.reference:
                raise
            continue
        fits[flagged(model, fit)] = fit
    if study.plausible is not None and name is not None:
        fits |= {
            end: study.plausible.fit_at(row) for end, row in extreme_cells(study.plausible, name).iterrows()
        }
    return fits


def response_contrasts(study: StudyLike) -> dict[str, Contrast]:
    """Pick the quantities that are effects on the response itself."""
    response = study.model.spec.interest.response
    return {
        name: each
        for name, each in study.quantities.items()
        if isinstance(each, Contrast) and each.of in (None, response)
    }


def study_effect(
    study: StudyLike,
    quantity: str | Contrast | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw Figure 6; see `Study.plot_effect`."""
    contrasts = response_contrasts(study)
    if isinstance(quantity, Contrast):
        settled = list(resolved(study.model.built, quantity).values())
        name, contrast = next((key for key, each in contrasts.items() if [each] == settled), None), quantity
    elif quantity is None and contrasts:
        name = grid_plots.only_quantity(contrasts)
        contrast = contrasts[name]
    elif (name := find_quantity(study.quantities, quantity) if quantity else None) in contrasts:
        contrast = contrasts[name]
    else:
        raise MnarError("An effect in the response's units needs a Contrast(column, level, baseline).")
    under_mar = {mar: model for model, mar in study.mar_rows.items() if mar is not None and mar != model}
    fits = effect_fits(study, contrast, name)
    return effects.plot_effect(fits, contrast, limits=limits, under_mar=under_mar, ax=ax)


def study_contour(study: StudyLike, quantity: str | None = None, **options: Any) -> Axes:
    """Draw Figure 4 or 5, marking every model that has a place among the grid's deltas."""
    grid = _grid(study)
    # A model whose deltas are all 0 would hide the mark of MAR.
    fits = {
        flagged(name, fit): fit
        for name, fit in study.fits.items()
        if any(grid_plots.position(grid, fit, *grid.deltas) or ())
    }
    quantity = grid_plots.only_quantity(study.quantities) if quantity is None else quantity
    defaults: dict[str, Any] = {"fits": fits, "truth": study.truth, "plausible": study.plausible}
    return grid_plots.plot_contour(grid, quantity, **defaults | options)


def study_response(
    study: StudyLike, against: str | None = None, at: Any = None, cells: Any = None, **options: Any
) -> Axes:
    """Draw Figure 2 for the base model and some cells, by default the corners of `Study.plausible`."""
    fits = {flagged(BASE, study.fits[BASE]): study.fits[BASE]} if BASE in study.fits else {}
    if cells is not None:
        fits |= grid_plots.cell_fits(_grid(study), cells)
    elif study.plausible is not None and not study.plausible.failed.all():
        fits |= grid_plots.cell_fits(study.plausible)
    if not fits:
        raise MnarError("The base model was not fitted, and every cell failed its checks.")
    key = grid_plots.cell_key(_grid(study)) if len(fits) > (BASE in study.fits) else ""
    return curves.plot_response(fits, against, at, key=key, **options)


def _grid(study: StudyLike) -> GridLike:
    if study.grid is None:
        raise MnarError("This study has no grid, because its base model has no deltas.")
    return study.grid
