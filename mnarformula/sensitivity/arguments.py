"""Check what a grid is asked to do, and lay it out as tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mnarformula.errors import MnarError
from mnarformula.results.protocols import ModelLike
from mnarformula.results.quantities import (
    check_quantities,
    reflects_mixture,
    resolved,
    warn_of_ignored_columns,
)
from mnarformula.sensitivity.cells import Deltas, cell_table, starting_cells
from mnarformula.sensitivity.default_range import cells_within, largest_deltas
from mnarformula.sensitivity.runner import Runner
from mnarformula.sensitivity.task import WHOLE_FIT, Task, derive_seed
from mnarformula.spec.assumptions import mechanism
from mnarformula.wording import listing

# Keeps the seed of a preliminary fit apart from those of the cells.
PRELIMINARY = (0, 0)


def checked_cells(model: ModelLike, deltas: Deltas | None) -> pd.DataFrame | None:
    """Tabulate the cells that were asked for; None stands for the default ones."""
    if not model.deltas:
        raise MnarError(
            "This model has no deltas to vary. Put the value that goes missing into a "
            "missingness formula, as "
            f'in missingness="observed ~ {model.spec.interest.response}", or use a PatternMixture.'
        )
    return None if deltas is None else cell_table(model.deltas, deltas)


def coefficient_labels(model: ModelLike) -> list[str]:
    """List the coefficients of the model of interest that are not fixed."""
    spec = model.spec
    parameters = [spec.parameters[j] for each in spec.interest.predictors for j in each.coefficients]
    return [parameter.label for parameter in parameters if not parameter.fixed]


def checked_quantities(model: ModelLike, quantities: Any) -> dict[str, Any]:
    """Name the quantities, by default the coefficients, and refuse bad ones before any sampling."""
    wanted = resolved(model.built, coefficient_labels(model) if quantities is None else quantities)
    if not wanted:
        raise MnarError("There is nothing to track. Pass `quantities`, such as {'mean': Mean()}.")
    ignoring = [name for name, quantity in wanted.items() if not reflects_mixture(quantity)]
    if model.pattern_mixture is not None and ignoring:
        raise MnarError(
            f"Coefficients ignore a PatternMixture, so {listing(ignoring, 6)} would be the same in every cell. "
            "Pass `quantities` that are each a Contrast, a Mean, a Median or an Analysis."
        )
    check_quantities(model.built, wanted)
    warn_of_ignored_columns(model.built, wanted)
    return wanted


def default_cells(model: ModelLike, seed: int, runner: Runner) -> pd.DataFrame:
    """Choose the cells from a preliminary fit with every delta at 0."""
    task = Task(model.with_deltas(dict.fromkeys(model.deltas, 0.0)), {}, derive_seed(seed, *PRELIMINARY))
    (outcome,) = runner.run([task], "Range of deltas")
    if outcome.posterior is None:
        raise MnarError(f"The model could not be fitted with its deltas at 0. {' '.join(outcome.problems)}")
    return cells_within(largest_deltas(task.model.built, outcome.posterior))


def cell_tasks(model: ModelLike, cells: pd.DataFrame, quantities: Mapping[str, Any], seed: int) -> list[Task]:
    """Make one task a cell, after the single fit that a pattern mixture's cells share."""
    models = [model.with_deltas(values) for values in cells.to_dict("records")]
    if model.pattern_mixture is not None:
        shared = Task(model, quantities, derive_seed(seed, *PRELIMINARY), WHOLE_FIT)
        return [shared, *(Task(each, quantities, seed, after=0, shares_posterior=True) for each in models)]
    return [
        Task(models[cell], quantities, derive_seed(seed, cell), after=start)
        for cell, start in enumerate(starting_cells(cells))
    ]


def name_of_zero(model: ModelLike, labels: Sequence[str]) -> str:
    """Name the cell whose deltas are all 0, which is MAR only if nothing else depends on an unseen value."""
    zeros = dict.fromkeys(labels, 0.0)
    if model.pattern_mixture is not None:
        unshifted = model.with_deltas(zeros)
        return "MAR" if mechanism(unshifted.spec, unshifted.pattern_mixture).kind == "MAR" else "no shift"
    return "MAR" if mechanism(model.spec.fixing(zeros)).kind == "MAR" else "deltas at 0"
