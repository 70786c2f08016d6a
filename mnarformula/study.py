"""The whole strategy in one call: complete cases, MAR, the base model, its variants and a grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import pandas as pd

from mnarformula.display.grid_views import StudyViews
from mnarformula.errors import MnarError, warn
from mnarformula.fit import Fit
from mnarformula.grid import Grid, fit_cells
from mnarformula.model import Model
from mnarformula.results.compare import compare
from mnarformula.results.holdout import locate_truth
from mnarformula.sensitivity import arguments, conclusions, tables
from mnarformula.sensitivity.cells import Deltas, Predicate, select
from mnarformula.sensitivity.checkpoint import begin
from mnarformula.sensitivity.runner import Runner
from mnarformula.sensitivity.task import SUMMARY_COLUMNS, WHOLE_FIT, Outcome, Task, derive_seed
from mnarformula.sensitivity.variants import BASE, COMPLETE_CASES, MAR, comparable_quantities, study_models


class Study(StudyViews):
    """The results of `study`.

    Attributes
    ----------
    model : Model
        The base model.
    fits : dict of str to Fit
        ``"complete cases"``, ``"MAR"``, ``"base"``, and then each variant. There is no ``"MAR"`` if the
        base model is that model.
    grid, plausible : Grid or None
        The parameter sensitivity analysis, and its plausible cells. None if the model has no deltas.
    quantities : dict
    truth : Series or None
        The responses that were recovered later.
    seed : int
        Reproduces the study.
    notes : tuple of str
        What was left out, and why.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        outcomes: Mapping[str, Outcome],
        grid: Grid | None,
        plausible: Grid | None,
        quantities: Mapping[str, Any],
        truth: pd.Series | None,
        seed: int,
        notes: Sequence[str],
    ) -> None:
        self.model = models[BASE]
        self.outcomes = {name: outcome for name, outcome in outcomes.items() if outcome.posterior}
        self.fits = {
            name: Fit(models[name], replace(outcome.posterior, problems=outcome.problems))
            for name, outcome in outcomes.items()
            if outcome.posterior
        }
        self.grid, self.plausible = grid, plausible
        self.quantities = dict(quantities)
        self.truth, self.seed, self.notes = truth, seed, tuple(notes)

    def summary(self) -> pd.DataFrame:
        """Tabulate every quantity under every model.

        Returns
        -------
        DataFrame
            ``model``, ``quantity``, the summary columns and ``failed``. A quantity has no row for a model
            in which it means something else, such as a coefficient under another transform.
        """
        parts = [
            tables.summaries(pd.DataFrame({"model": [name]}), [outcome], list(outcome.draws))
            for name, outcome in self.outcomes.items()
            if outcome.draws
        ]
        return pd.concat(parts, ignore_index=True)

    def compare(self) -> pd.DataFrame:
        """Set the models' parameters side by side, marking differences from the base model; see `compare`."""
        return compare(self.fits, reference=BASE)

    def diagnose(self) -> pd.DataFrame:
        """Tabulate how each model was sampled, and which checks it failed."""
        rows = [tables.diagnostics(fit.model.spec, [self.outcomes[name]]) for name, fit in self.fits.items()]
        return pd.concat(rows).set_axis(pd.Index(self.fits, name="model"))

    def deltas(self) -> pd.DataFrame:
        """Tabulate each model's estimated deltas, to show how far they rest on its assumptions."""
        rows = [
            {"model": name, "family": fit.model.spec.interest.family.name, "delta": label, **row}
            for name, fit in self.fits.items()
            for label, row in fit.summary().iterrows()
            if label in fit.model.spec.deltas
        ]
        return pd.DataFrame(rows, columns=["model", "family", "delta", *SUMMARY_COLUMNS])

    def implied(self) -> pd.DataFrame:
        """Say how much each model's non-responders differ from comparable responders; see `Fit.implied`."""
        parts = {name: fit.implied() for name, fit in self.fits.items() if fit.model.deltas}
        if not parts:
            raise MnarError("No model of this study has a delta, so none implies a difference.")
        return pd.concat(parts, names=["model"]).reset_index()

    def extremes(self) -> pd.DataFrame:
        """Give `Grid.extremes`, with the base model's row after each quantity's.

        That row has the base model's own deltas: their fixed values, or else their posterior means.
        """
        if self.grid is None:
            raise MnarError("This study has no grid, because its base model has no deltas.")
        base = self.summary().query("model == @BASE").rename(columns={"model": "extreme"})
        mixture = self.model.pattern_mixture
        own = self.fits[BASE].draws().mean() if mixture is None else mixture.shifts
        base = base.drop(columns="failed").assign(**{label: own[label] for label in self.grid.deltas})
        table = pd.concat([self.grid.extremes(), base])
        order = {name: place for place, name in enumerate(self.quantities)}
        return table.sort_values(
            "quantity", key=lambda names: names.map(order), kind="stable", ignore_index=True
        )

    def validate(self, truth: pd.Series | None = None) -> pd.DataFrame:
        """Score each model's imputations against recovered responses, by default the study's `truth`.

        Returns
        -------
        DataFrame
            One row a model, with the scores of `Validation.summary`. The complete cases impute nothing.
        """
        truth = self.truth if truth is None else truth
        if truth is None:
            raise MnarError("Pass `truth`, the responses that were recovered later.")
        scores = {
            name: fit.validate(truth).summary() for name, fit in self.fits.items() if name != COMPLETE_CASES
        }
        return pd.DataFrame(scores).T.rename_axis("model")

    def ranges(self) -> pd.DataFrame:
        """Give each quantity's range over the plausible region: the models and the plausible cells.

        The complete cases, and fits that failed their checks, are not part of the region.

        Returns
        -------
        DataFrame
            One row a quantity. ``minimum`` and ``maximum`` are posterior means, each with its interval and
            its source; ``lower`` and ``upper`` enclose every interval.
        """
        return conclusions.ranges(self._region(), list(self.quantities))

    def conclusions(self) -> list[str]:
        """Put the ranges, and how far each delta rests on the error distribution, into paragraphs.

        There is one for each quantity, intercepts last, and then those on the deltas.
        """
        return conclusions.about_ranges(self._region(), self.quantities) + conclusions.about_deltas(
            self.deltas(), {name: fit.model.spec for name, fit in self.fits.items()}
        )

    def _region(self) -> pd.DataFrame:
        models = self.summary()
        cells = None if self.plausible is None else self.plausible.summary()
        return conclusions.region(models[models["model"] != COMPLETE_CASES], cells)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the study, with its models' columns of the data, to one netCDF file for `load`."""
        from mnarformula.storage import save  # It imports this module, to rebuild what it loads.

        save(self, path)


def study(
    model: Model,
    variants: Mapping[str, Model] | None = None,
    deltas: Deltas | None = None,
    quantities: Any = None,
    *,
    truth: pd.Series | None = None,
    plausible: Predicate | None = None,
    random_seed: int | None = None,
    progressbar: bool = True,
    checkpoint: str | PathLike[str] | None = None,
    executor: Any = None,
) -> Study:
    """Fit the complete cases, the MAR model, the base model, its variants and a grid of deltas.

    Parameters
    ----------
    model : Model
        The base model.
    variants : dict of str to Model, optional
        Other assumptions. By default: other error distributions, a skewed one among them; another
        transform of the response; and another form of the missingness model. Pass ``{}`` for none.
    deltas, quantities, random_seed, progressbar, checkpoint, executor
        As for `Model.sensitivity`.
    truth : Series, optional
        Responses that were recovered later, indexed like the data or by id and time.
    plausible : callable or dict, optional
        Picks the cells over which the range of results is stated, as in `Grid.where`. By default, all.

    Returns
    -------
    Study
    """
    if not isinstance(model, Model):
        raise MnarError(f"`study` takes a Model, not a {type(model).__name__}.")
    has_grid = bool(model.deltas) or deltas is not None or plausible is not None
    cells = arguments.checked_cells(model, deltas) if has_grid else None
    models, notes = study_models(model, variants)
    quantities = arguments.checked_quantities(model, quantities)
    if truth is not None:
        truth = locate_truth(model.built, truth).truth
    seed, store = begin(model.spec, random_seed, checkpoint)
    runner = Runner(executor, store, progressbar)

    tasks = []
    for name, member in models.items():
        kept, reasons = comparable_quantities(name, member, model, quantities)
        notes += reasons
        # The name picks the seed, so that adding a variant changes no other fit.
        tasks.append(Task(member, kept, derive_seed(seed, *name.encode()), WHOLE_FIT))
    if has_grid and cells is None:
        cells = arguments.default_cells(model, seed, runner)
    if cells is not None and plausible is not None:
        # A condition that no cell meets should not wait for the fits to say so.
        select(cells, plausible)
    outcomes = dict(zip(models, runner.run(tasks, "Models"), strict=True))
    for name, outcome in outcomes.items():
        problems = " ".join(outcome.problems)
        if outcome.posterior is None and name in (BASE, MAR):
            raise MnarError(f"The {name} model could not be fitted. {problems}")
        if problems:
            notes.append(f"The model {name!r} failed its checks even when rerun. {problems}")
            warn(notes[-1])

    grid = None if cells is None else fit_cells(model, cells, quantities, seed, runner)
    kept_cells = grid if grid is None or plausible is None else grid.where(plausible)
    return Study(models, outcomes, grid, kept_cells, quantities, truth, seed, notes)
