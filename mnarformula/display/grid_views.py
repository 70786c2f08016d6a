"""The plots, displays and report that `Grid` and `Study` inherit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mnarformula.display import notebook
from mnarformula.display.markup import Table
from mnarformula.display.page import Display, Displayed
from mnarformula.display.plots import curves, grid_plots, study_plots
from mnarformula.display.report.document import report_tables, write_report
from mnarformula.display.report.methods import methods_paragraph
from mnarformula.results.protocols import FitLike
from mnarformula.results.quantities import Contrast
from mnarformula.sensitivity.protocols import GridLike, StudyLike


class GridViews(Displayed):
    """A plot with one panel takes `ax` and gives its axes; one with several gives its figure."""

    def _display(self: GridLike) -> Display:
        return notebook.of_grid(self)

    def plot(
        self: GridLike,
        quantity: str | Sequence[str] | None = None,
        *,
        x: str | None = None,
        at: Mapping[str, float] | None = None,
        null: float | None = None,
        ax: Axes | None = None,
    ) -> Axes | Figure:
        """Plot means and 95% intervals against one delta, with a panel for each setting of the others.

        Cells that are scattered, or that would need over 81 panels, are all plotted against each delta.

        Parameters
        ----------
        quantity : str or list of str, optional
            By default, all of `quantities`.
        x : str, optional
            The delta along the axis; by default, the first.
        at : dict, optional
            Values at which to hold some deltas.
        null : float, optional
            The value that means no effect. By default 0, or 1 for a ratio, if the intervals come near it.
        ax : matplotlib.axes.Axes, optional
            For one quantity, when only one delta varies.
        """
        return grid_plots.plot_grid(self, quantity, x, at, null, ax)

    def plot_contour(
        self: GridLike,
        quantity: str | None = None,
        *,
        fits: Mapping[str, FitLike] | FitLike | None = None,
        truth: pd.Series | None = None,
        x: str | None = None,
        y: str | None = None,
        at: Mapping[str, float] | None = None,
        null: float | None = None,
        levels: int | Sequence[float] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot contours over two deltas, marking MAR, failed cells and where the conclusion tips.

        Parameters
        ----------
        quantity : str, optional
            One of `quantities`, whose posterior mean is drawn; or ``"mse"`` or ``"crps"``, with `truth`.
        fits : dict of str to Fit, optional
            Fits to mark at their estimated deltas. One with a straight line in place of ``pw`` lies on the
            diagonal.
        truth : Series, optional
            Responses that were recovered later, as for `validate`.
        x, y : str, optional
            The two deltas; by default, the first two that vary.
        at : dict, optional
            Where to hold any other deltas; by default, nearest to 0.
        null : float, optional
            The region where the 95% interval holds this is hatched. By default 0, or 1 for a ratio.
        levels : int or sequence of float, optional
            About how many contours to draw, or their values.
        ax : matplotlib.axes.Axes, optional
        """
        return grid_plots.plot_contour(
            self, quantity, fits=fits, truth=truth, x=x, y=y, at=at, null=null, levels=levels, ax=ax
        )

    def plot_response(
        self: GridLike,
        against: str | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        cells: Sequence[Any] | None = None,
        limits: tuple[float, float] | None = None,
        submodel: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the chance of responding in some cells, to judge which are plausible.

        Parameters
        ----------
        against, at, limits, submodel, ax
            As for `Fit.plot_response`.
        cells : list, optional
            Each as for `fit_at`. By default, the corners and the cell nearest to MAR.
        """
        fits = grid_plots.cell_fits(self, cells)
        key = grid_plots.cell_key(self)
        return curves.plot_response(
            fits, against, at, limits=limits, submodel=submodel, band=False, key=key, ax=ax
        )


class StudyViews(Displayed):
    """A plot with one panel takes `ax` and gives its axes; one with several gives its figure."""

    def _display(self: StudyLike) -> Display:
        return notebook.of_study(self)

    def plot(
        self: StudyLike, quantity: str | Sequence[str] | None = None, *, ax: Axes | None = None
    ) -> Axes | Figure:
        """Draw a forest plot of each model's estimate, under MAR too, and of the extreme cells of `plausible`.

        Parameters
        ----------
        quantity : str or list of str, optional
            By default, all of `quantities`, with a panel each.
        ax : matplotlib.axes.Axes, optional
            For one quantity.
        """
        return study_plots.study_forest(self, quantity, ax)

    def plot_effect(
        self: StudyLike,
        quantity: str | Contrast | None = None,
        *,
        limits: tuple[float, float] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot an effect in the response's own units under each model and in `plausible`'s extreme cells.

        Parameters
        ----------
        quantity : str or Contrast, optional
            A contrast, or the name of one of `quantities`; not needed if there is only one.
        limits, ax
            As for `Fit.plot_effect`.
        """
        return study_plots.study_effect(self, quantity, limits, ax)

    def plot_contour(
        self: StudyLike, quantity: str | None = None, *, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Draw `Grid.plot_contour` with the study's models, plausible cells and `truth`.

        Parameters
        ----------
        quantity, ax, **options
            As for `Grid.plot_contour`.
        """
        return study_plots.study_contour(self, quantity, ax=ax, **options)

    def plot_response(
        self: StudyLike,
        against: str | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        cells: Sequence[Any] | None = None,
        limits: tuple[float, float] | None = None,
        submodel: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the chance of responding under the base model and in some cells.

        Parameters
        ----------
        against, at, limits, submodel, ax
            As for `Fit.plot_response`.
        cells : list, optional
            Each as for `Grid.fit_at`. By default, the corners of `plausible` and its cell nearest MAR.
        """
        return study_plots.study_response(self, against, at, cells, limits=limits, submodel=submodel, ax=ax)

    def methods(self: StudyLike) -> str:
        """Write a paragraph, to adapt for a paper, on what the study did."""
        return methods_paragraph(self)

    def report(
        self: StudyLike,
        path: str | PathLike[str],
        *,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Path:
        """Write the whole study as one HTML file, which needs no network and holds no row of the data.

        Parameters
        ----------
        path : str or path
            The file, which is replaced if it exists.
        title : str, optional
        labels : dict, optional
            From columns to their labels and units, such as ``{"hpay": "Hourly pay (£)"}``. Parameters are
            then put into words too; a parameter or a quantity can also have an entry of its own.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        return write_report(self, path, title, labels)

    def tables(self: StudyLike, labels: Mapping[str, str] | None = None) -> dict[str, Table]:
        """Give the report's main tables by name, each with the methods ``to_csv`` and ``to_latex``.

        Parameters
        ----------
        labels : dict, optional
            As for `report`.
        """
        return report_tables(self, labels)
