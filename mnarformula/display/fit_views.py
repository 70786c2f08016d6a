"""The plots and displays that `Fit` inherits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mnarformula.display import notebook
from mnarformula.display.page import Display, Displayed
from mnarformula.display.plots import curves, distributions, effects, marginal_means, paths, study_plots
from mnarformula.results.protocols import FitLike
from mnarformula.results.quantities import Contrast, Quantities


class FitViews(Displayed):
    """A plot with one panel takes `ax` and gives its axes; one with several gives its figure."""

    def _display(self: FitLike) -> Display:
        return notebook.of_fit(self)

    def plot_forest(self: FitLike, quantities: Quantities | None = None, *, ax: Axes | None = None) -> Axes:
        """Plot posterior means and 95% intervals.

        Parameters
        ----------
        quantities : dict, list or one quantity, optional
            As for `estimate`. By default, the slopes of the model of interest and the free deltas.
        ax : matplotlib.axes.Axes, optional
        """
        return study_plots.fit_forest(self, quantities, ax)

    def plot_response(
        self: FitLike,
        against: str | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        limits: tuple[float, float] | None = None,
        submodel: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the chance of responding against one input of a missingness formula.

        Parameters
        ----------
        against : str, optional
            ``"change"``, ``"level"``, a column, or a shared group effect such as ``"1|id"``. By default, the
            input that holds the unseen value.
        at : dict, optional
            Values for the other inputs. By default a number is at its median, a factor at its commonest
            level, and ``change`` and group effects at 0.
        limits : tuple, optional
            The lowest and highest value of `against`.
        submodel : str, optional
            The missingness model's name, if there are several.
        ax : matplotlib.axes.Axes, optional
        """
        fits = {"posterior mean": self}
        return curves.plot_response(fits, against, at, limits=limits, submodel=submodel, ax=ax)

    def plot_effect(
        self: FitLike,
        contrast: Contrast,
        *,
        limits: tuple[float, float] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot a contrast's effect in the response's own units, against the response without it.

        Parameters
        ----------
        contrast : Contrast
            Its `scale` is ignored.
        limits : tuple, optional
            The lowest and highest response to start from. By default they cover most observed values.
        ax : matplotlib.axes.Axes, optional
        """
        return effects.plot_effect({"posterior mean": self}, contrast, limits=limits, ax=ax)

    def plot_marginal_means(self: FitLike, by: str | Sequence[str], *, ax: Axes | None = None) -> Axes:
        """Plot `marginal_means` with their 95% intervals.

        Parameters
        ----------
        by : str or list of str
            The time column, or else the first, runs along the axis. The others give the series.
        ax : matplotlib.axes.Axes, optional
        """
        return marginal_means.plot_marginal_means(self, by, ax)

    def plot_imputed(
        self: FitLike, columns: str | Sequence[str] | None = None, *, ax: Axes | None = None
    ) -> Axes | Figure:
        """Plot the distribution of imputed values over that of observed ones, a panel a variable.

        Parameters
        ----------
        columns : str or list of str, optional
            By default, every variable that is imputed.
        ax : matplotlib.axes.Axes, optional
            For one variable.
        """
        return distributions.plot_imputed(self, columns, ax)

    def plot_check(self: FitLike, submodel: str | None = None, *, ax: Axes | None = None) -> Axes | Figure:
        """Plot the completed data against replicates, a panel a sub-model; `check` gives the numbers.

        A binary response, missingness included, is shown against its fitted probability.

        Parameters
        ----------
        submodel : str, optional
            The response's column, or the prefix of another sub-model's labels. By default, all.
        ax : matplotlib.axes.Axes, optional
            For one sub-model.
        """
        return distributions.plot_check(self, submodel, ax)

    def plot_profiles(
        self: FitLike, by: str | None = None, *, min_people: int = 1, ax: Axes | None = None
    ) -> Axes | Figure:
        """Plot the mean response over the waves for each drop-out pattern, continued by its imputations.

        Parameters
        ----------
        by : str, optional
            A covariate, such as the arm, each of whose values gets a panel.
        min_people : int
            Leave out the points that stand for fewer people.
        ax : matplotlib.axes.Axes, optional
            Without `by`.
        """
        return paths.plot_profiles(self.model.built, self.posterior, by, min_people=min_people, ax=ax)

    def plot_paths(
        self: FitLike, people: int | Sequence[Any] = 12, *, ax: Axes | None = None
    ) -> Axes | Figure:
        """Plot some people's observed and imputed responses, a panel a person. It shows individual data.

        Parameters
        ----------
        people : int or list
            Their ids; or how many to pick, across the drop-out patterns, of those with gaps.
        ax : matplotlib.axes.Axes, optional
            For one person.
        """
        return paths.plot_paths(self.model.built, self.posterior, people, ax=ax)
