"""The parameter sensitivity analysis: one model, fitted at many fixed values of its deltas."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.display.grid_views import GridViews
from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError, warn
from mnarformula.fit import Fit
from mnarformula.inputs import finite_number
from mnarformula.results.holdout import locate_truth, score_truth
from mnarformula.results.pattern_mixture import with_shifts_of
from mnarformula.results.protocols import ModelLike
from mnarformula.results.quantities import find_quantity, no_effect
from mnarformula.sensitivity import arguments, tables
from mnarformula.sensitivity.cells import Deltas, Predicate, find_cell, select
from mnarformula.sensitivity.checkpoint import begin
from mnarformula.sensitivity.implied import implied_differences
from mnarformula.sensitivity.runner import Runner
from mnarformula.sensitivity.task import Outcome
from mnarformula.sensitivity.tipping import tipping_points
from mnarformula.storage.saving import save_grid


class Grid[M: ModelLike](GridViews):
    """The fits of one model at many fixed values of its deltas. `Model.sensitivity` makes it.

    Attributes
    ----------
    model : Model
    quantities : dict
        What is tracked across the cells, by name.
    seed : int
        Reproduces the grid.
    """

    def __init__(
        self,
        model: M,
        cells: pd.DataFrame,
        outcomes: Sequence[Outcome],
        quantities: Mapping[str, Any],
        seed: int,
    ) -> None:
        self.model = model
        self.outcomes = tuple(outcomes)
        self.quantities = dict(quantities)
        self.seed = seed
        self._cells = cells.reset_index(drop=True)

    def __len__(self) -> int:
        return len(self.outcomes)

    @property
    def deltas(self) -> tuple[str, ...]:
        """The labels of the deltas that vary."""
        return tuple(self._cells.columns)

    @property
    def cells(self) -> pd.DataFrame:
        """One row a cell and one column a delta."""
        return self._cells.copy()

    @property
    def failed(self) -> np.ndarray:
        """For each cell, whether it missed its checks even when rerun."""
        return np.array([bool(outcome.problems) for outcome in self.outcomes])

    def summary(self) -> pd.DataFrame:
        """Tabulate every quantity in every cell.

        Returns
        -------
        DataFrame
            One row a cell and quantity: the deltas, ``quantity``, the summary columns, and ``failed``,
            which marks a cell that missed its checks even when rerun. An `Analysis` adds ``df``, ``p`` and
            ``missing_information``.
        """
        return tables.summaries(self._cells, self.outcomes, list(self.quantities))

    def diagnose(self) -> pd.DataFrame:
        """Tabulate how each cell was sampled, its least ESS, its integration error and what it failed."""
        return self._cells.join(tables.diagnostics(self.model.spec, self.outcomes))

    def fit_at(self, values: float | Sequence[float] | Mapping[str, float]) -> Fit[M]:
        """Give the fit of one cell.

        Parameters
        ----------
        values : sequence or dict
            The cell's deltas, in the order of `deltas` or by label.
        """
        cell = find_cell(self._cells, values)
        outcome = self.outcomes[cell]
        if outcome.posterior is None:
            raise MnarError(f"That cell has no draws. {' '.join(outcome.problems)}")
        for problem in outcome.problems:
            warn(problem)
        model = self._model_at(cell)
        posterior = with_shifts_of(model.spec, self.model.spec, outcome.posterior)
        return Fit(model, replace(posterior, problems=outcome.problems))

    def extremes(self) -> pd.DataFrame:
        """Find the cells with each quantity's lowest and highest posterior mean.

        Returns
        -------
        DataFrame
            For each quantity, the rows of `summary` whose ``extreme`` is ``"minimum"``, ``"maximum"`` and,
            if the grid has that cell, ``"MAR"``. Failed cells are left out, with a warning.
        """
        return tables.extremes(
            self._passed().summary(), self.deltas, arguments.name_of_zero(self.model, self.deltas)
        )

    def tipping_point(self, quantity: str, null: float = 0) -> pd.DataFrame:
        """Find where, moving away from MAR, a quantity's 95% interval first holds `null`.

        Each delta is moved in both directions, at every setting of the others, and the end of the
        interval is interpolated between the two cells on either side of the change.

        Parameters
        ----------
        quantity : str
            One of `quantities`.
        null : float
            The value that means no effect: 1 for a ratio.

        Returns
        -------
        DataFrame
            One row a point, the nearest to MAR first; empty if no conclusion changes on the grid. It has
            the deltas; ``mcse``, the Monte Carlo error of the one named in ``along``; the ``bound`` that
            meets `null`; and the ``event``: the interval ``"starts to hold"`` it, ``"ceases to hold"``
            it, or ``"already holds"`` it in the cell nearest to MAR. ``conclusion`` says the same as
            ``"loses significance"``, ``"gains significance"`` or ``"not significant"``.
        """
        quantity, null = find_quantity(self.quantities, quantity), finite_number(null, "null")
        if null == 0 and no_effect(self.quantities[quantity]) == 1:
            warn(f"{quantity!r} is a ratio, so no effect is 1, not 0. Pass null=1.")
        passed = self._passed()
        return tipping_points(passed._cells, passed.outcomes, quantity, null)

    def where(self, predicate: Predicate) -> Grid[M]:
        """Keep the cells that are judged plausible.

        Parameters
        ----------
        predicate : callable, dict or array of bool
            A function of `cells`, or of one of its rows, that says which to keep; a dict that gives some
            deltas a range ``(lowest, highest)``; or one boolean a cell.

        Examples
        --------
        >>> grid.where(lambda cells: (cells.abs() <= 0.5).all(axis=1))  # doctest: +SKIP
        """
        return self._take(select(self._cells, predicate))

    def validate(self, truth: pd.Series) -> pd.DataFrame:
        """Score each cell's imputations against responses that were recovered later.

        Parameters
        ----------
        truth : Series
            Raw responses, indexed like the data or by id and time.

        Returns
        -------
        DataFrame
            One row a cell: the deltas, the scores of `Validation.summary`, and ``failed``.
        """
        cases = locate_truth(self.model.built, truth)
        return self._by_cell(
            lambda model, posterior: score_truth(model.built, posterior, cases).summary().to_frame().T
        )

    def implied(self) -> pd.DataFrame:
        """Say how much each cell's non-responders are implied to differ from comparable responders.

        Returns
        -------
        DataFrame
            One row a cell, missingness model and group: the deltas, the columns of `Fit.implied` except for
            the interval, and ``failed``.
        """
        return self._by_cell(
            lambda model, posterior: implied_differences(model.built, posterior).reset_index()
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the grid, with the model's columns of the data, to one netCDF file for `load`."""
        save_grid(self, path)

    def _model_at(self, cell: int) -> M:
        return self.model.with_deltas(self._cells.iloc[cell].to_dict())

    def _by_cell(self, score: Callable[[M, Posterior], pd.DataFrame]) -> pd.DataFrame:
        return tables.by_cell(
            self._cells, self.outcomes, lambda cell, post: score(self._model_at(cell), post)
        )

    def _take(self, cells: np.ndarray) -> Grid[M]:
        outcomes = [self.outcomes[cell] for cell in cells]
        return Grid(self.model, self._cells.iloc[cells], outcomes, self.quantities, self.seed)

    def _passed(self) -> Grid[M]:
        passed = np.flatnonzero(~self.failed)
        if not passed.size:
            raise MnarError("Every cell failed its checks; `diagnose()` says why.")
        if passed.size < len(self):
            warn(f"{len(self) - passed.size} of {len(self)} cells failed their checks and are left out.")
        return self._take(passed)


def run_grid[M: ModelLike](
    model: M,
    deltas: Deltas | None = None,
    quantities: Any = None,
    *,
    random_seed: int | None = None,
    progressbar: bool = True,
    checkpoint: str | PathLike[str] | None = None,
    executor: Any = None,
) -> Grid[M]:
    """Fit `model` in every cell of a grid; see `Model.sensitivity`."""
    cells, quantities = (
        arguments.checked_cells(model, deltas),
        arguments.checked_quantities(model, quantities),
    )
    seed, store = begin(model.spec, random_seed, checkpoint)
    runner = Runner(executor, store, progressbar)
    if cells is None:
        cells = arguments.default_cells(model, seed, runner)
    return fit_cells(model, cells, quantities, seed, runner)


def fit_cells[M: ModelLike](
    model: M, cells: pd.DataFrame, quantities: Mapping[str, Any], seed: int, runner: Runner
) -> Grid[M]:
    """Fit checked cells, and warn of those that fail."""
    outcomes = runner.run(arguments.cell_tasks(model, cells, quantities, seed), "Grid")[-len(cells) :]
    failed = [cell for cell, outcome in enumerate(outcomes) if outcome.problems]
    if failed:
        warn(
            f"{len(failed)} of {len(cells)} cells failed their checks even when rerun, and are marked. The "
            f"first, at {cells.iloc[failed[0]].tolist()}: {outcomes[failed[0]].problems[0]} See `diagnose()`."
        )
    return Grid(model, cells, outcomes, quantities, seed)
