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
from mnarformula.inputs import flag
from mnarformula.model import Model
from mnarformula.results.compare import side_by_side
from mnarformula.results.holdout import locate_truth
from mnarformula.results.pattern_mixture import shift_means
from mnarformula.results.predictive_checks import unexplained_runs
from mnarformula.sensitivity import (
    arguments,
    conclusions,
    delta_conclusions,
    mar_fits,
    reference_based,
    tables,
)
from mnarformula.sensitivity.cells import Deltas, Predicate, select
from mnarformula.sensitivity.checkpoint import begin
from mnarformula.sensitivity.conclusions import Findings
from mnarformula.sensitivity.mar_fits import BASE, COMPLETE_CASES, FREE_DELTA, MAR, NO_DRAWS
from mnarformula.sensitivity.runner import Runner
from mnarformula.sensitivity.task import SUMMARY_COLUMNS, WHOLE_FIT, Outcome, Task, derive_seed
from mnarformula.sensitivity.variants import StudyModels, comparable_quantities, study_models
from mnarformula.storage.saving import save_study


class Study(StudyViews):
    """The results of `study`.

    Attributes
    ----------
    model : Model
        The base model.
    fits : dict of str to Fit
        ``"complete cases"``, ``"MAR"``, ``"base"``, and then for each variant ``"<name>, MAR"`` and its own
        name. A model that assumes MAR appears once, under its own name.
    models : dict of str to Model
        Those models, and any that were not fitted.
    left_out : dict of str to str
        Each model that has no fit, and why.
    grid, plausible : Grid or None
        The parameter sensitivity analysis, and the cells that count towards the range: all of them, unless
        some were chosen. None if the model has no deltas.
    cells_chosen : bool
        Whether the user chose those cells as plausible.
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
        grid: Grid[Model] | None,
        plausible: Grid[Model] | None,
        quantities: Mapping[str, Any],
        truth: pd.Series | None,
        seed: int,
        notes: Sequence[str],
        left_out: Mapping[str, str] | None = None,
    ) -> None:
        self.model, self.models = models[BASE], dict(models)
        self.outcomes = {name: outcome for name, outcome in outcomes.items() if outcome.posterior}
        self.fits = {
            name: Fit(models[name], replace(outcome.posterior, problems=outcome.problems))
            for name, outcome in outcomes.items()
            if outcome.posterior
        }
        self.left_out = dict(left_out or {}) | {name: NO_DRAWS for name in outcomes if name not in self.fits}
        self.grid, self.cells_chosen = grid, plausible is not None
        self.plausible = grid if plausible is None else plausible
        self.quantities = dict(quantities)
        self.truth, self.seed, self.notes = truth, seed, tuple(notes)

    @property
    def mar_rows(self) -> dict[str, str | None]:
        """For the base model and each variant, the name of its MAR model; None if it has none."""
        return mar_fits.mar_rows({name: model.built for name, model in self.models.items()})

    @property
    def repeats(self) -> dict[str, str]:
        """The MAR rows that repeat another row's fit, each with that row's name."""
        first: dict[Any, str] = {}
        own_names = self.mar_rows.keys() | {MAR}
        for name in sorted(self.outcomes, key=lambda name: name not in own_names):
            first.setdefault(self.outcomes[name].posterior, name)
        originals = {name: first[outcome.posterior] for name, outcome in self.outcomes.items()}
        return {name: original for name, original in originals.items() if original != name}

    @property
    def reference(self) -> str:
        """The fit that the others are set against: the base model's, or the MAR model's if there is none."""
        return BASE if BASE in self.fits else MAR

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

    def against_mar(self) -> pd.DataFrame:
        """Separate the effect of the missing data from that of a change of estimator.

        Returns
        -------
        DataFrame
            One row a quantity and model (the base model or a variant), with posterior means: the model's own
            (``mean``) and its MAR fit's (``mar``). ``missingness`` is the first minus the second; ``estimator``
            is the second minus the base model's under MAR. ``failed`` marks a row that rests on a failed fit.
        """
        return mar_fits.against_mar(self.summary(), self.mar_rows, self.quantities)

    def compare(self) -> pd.DataFrame:
        """Set the models' parameters side by side, marking differences from the base model; see `compare`."""
        return side_by_side(self.fits, self.reference)

    def diagnose(self) -> pd.DataFrame:
        """Tabulate how each model was sampled, and which checks it failed."""
        rows = [tables.diagnostics(fit.model.spec, [self.outcomes[name]]) for name, fit in self.fits.items()]
        return pd.concat(rows).set_axis(pd.Index(self.fits, name="model"))

    def deltas(self) -> pd.DataFrame:
        """Tabulate each model's estimated deltas, to show how far they rest on its assumptions."""
        rows = [
            {"model": name, "family": fit.model.spec.interest.family.name, "delta": label, **row}
            | {"failed": bool(fit.posterior.problems)}
            for name, fit in self.fits.items()
            for label, row in fit.summary().iterrows()
            if label in fit.model.spec.deltas
        ]
        return pd.DataFrame(rows, columns=["model", "family", "delta", *SUMMARY_COLUMNS, "failed"])

    def implied(self) -> pd.DataFrame:
        """Say how much each model's non-responders differ from comparable responders; see `Fit.implied`."""
        parts = {name: fit.implied() for name, fit in self.fits.items() if fit.model.deltas}
        if not parts:
            raise MnarError("No fitted model of this study has a delta, so none implies a difference.")
        return pd.concat(parts, names=["model"]).reset_index()

    def extremes(self) -> pd.DataFrame:
        """Give `Grid.extremes`, with the base model's row after each quantity's.

        That row has the base model's own deltas: their fixed values, or else their posterior means. It is
        left out if that model failed its checks or was not fitted.
        """
        if self.grid is None:
            raise MnarError("This study has no grid, because its base model has no deltas.")
        if BASE not in self.fits or self.outcomes[BASE].problems:
            return self.grid.extremes()
        base = self.summary().query("model == @BASE").rename(columns={"model": "extreme"})
        mixture = self.model.pattern_mixture
        fit = self.fits[BASE]
        own = fit.draws().mean() if mixture is None else shift_means(self.model.spec, mixture, fit.posterior)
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
        """Give each quantity's range over the models and the grid, or those of its cells chosen as plausible.

        The complete cases, and fits that failed their checks, do not count.

        Returns
        -------
        DataFrame
            One row a quantity. ``minimum`` and ``maximum`` are posterior means, each with its interval and
            its source; ``lower`` and ``upper`` enclose every interval.
        """
        return conclusions.ranges(self._findings(), list(self.quantities))

    def conclusions(self) -> list[str]:
        """Put the findings into paragraphs.

        There is one for each quantity, intercepts last: its range, what moves it, and the fits that it leaves
        out. Then come those on the free deltas, and on how far they rest on the error distribution.
        """
        alternatives = {
            name: fit.alternatives for name, fit in self.fits.items() if not fit.posterior.problems
        }
        return [
            *conclusions.about_quantities(self._findings(), self.quantities),
            *delta_conclusions.about_alternatives(alternatives),
            *delta_conclusions.about_deltas(
                self.deltas(), {name: fit.model.spec for name, fit in self.fits.items()}
            ),
        ]

    def _findings(self) -> Findings:
        return Findings(
            models=self.summary(),
            cells=None if self.plausible is None else self.plausible.summary(),
            chosen=self.cells_chosen,
            mar=self.mar_rows,
            names=list(self.fits),
            repeats=list(self.repeats),
            left_out=self.left_out,
            reference_based=[
                name for name, fit in self.fits.items() if reference_based.is_reference_based(fit.model.built)
            ],
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the study, with its models' columns of the data, to one netCDF file for `load`."""
        save_study(self, path)


def study(
    model: Model,
    variants: Mapping[str, Model] | None = None,
    deltas: Deltas | None = None,
    quantities: Any = None,
    *,
    truth: pd.Series | None = None,
    plausible: Predicate | None = None,
    free_deltas: bool = True,
    random_seed: int | None = None,
    progressbar: bool = True,
    checkpoint: str | PathLike[str] | None = None,
    executor: Any = None,
) -> Study:
    """Fit the complete cases, the MAR model, the base model, its variants and a grid of deltas.

    Each variant is fitted under MAR too, so that a change of estimator is not taken for an effect of the
    missing data.

    Under a reference-based strategy, each `Contrast` is also estimated by Rubin's rules, and the conclusions
    rest on the wider interval. The default grid then shifts each arm apart.

    Parameters
    ----------
    model : Model
        The base model.
    variants : dict of str to Model, optional
        Other assumptions. By default: other error distributions, a skewed one among them; another
        transform of the response; another form of the missingness model; response history, if gaps come
        in runs; and any exclusion restrictions as auxiliary variables. Pass ``{}`` for none.
    deltas, quantities, random_seed, progressbar, checkpoint, executor
        As for `Model.sensitivity`.
    truth : Series, optional
        Responses that were recovered later, indexed like the data or by id and time.
    plausible : callable or dict, optional
        Picks the cells over which the range of results is stated, as in `Grid.where`. By default it is
        stated over them all, and none is called plausible.
    free_deltas : bool
        Whether to fit the models that estimate a delta, which are the slowest and rest most on the error
        distribution. Their MAR fits and the grid are made either way.

    Returns
    -------
    Study
    """
    if not isinstance(model, Model):
        raise MnarError(f"`study` takes a Model, not a {type(model).__name__}.")
    model = reference_based.with_shift_by_arm(model, deltas, plausible)
    has_grid = bool(model.deltas) or deltas is not None or plausible is not None
    cells = arguments.checked_cells(model, deltas) if has_grid else None
    planned = study_models(model, variants)
    if not flag(free_deltas, "free_deltas"):
        planned.left_out |= {
            name: FREE_DELTA for name, each in planned.models.items() if _has_free_delta(each)
        }
    quantities = reference_based.with_rubins_rules(
        model.built,
        (each.built for each in planned.models.values()),
        arguments.checked_quantities(model, quantities),
    )
    if truth is not None:
        truth = locate_truth(model.built, truth).truth
    seed, store = begin(model.spec, random_seed, checkpoint)
    runner = Runner(executor, store, progressbar)

    tasks = _tasks(planned, quantities, seed)
    if has_grid and cells is None:
        cells = arguments.default_cells(model, seed, runner)
    if cells is not None and plausible is not None:
        # A condition that no cell meets should not wait for the fits to say so.
        select(cells, plausible)
    outcomes = _fit_models(planned, tasks, runner)
    grid = None if cells is None else fit_cells(model, cells, quantities, seed, runner)
    chosen = None if grid is None or plausible is None else grid.where(plausible)
    result = Study(
        planned.models, outcomes, grid, chosen, quantities, truth, seed, planned.notes, planned.left_out
    )
    reference = result.fits[result.reference]
    for runs in unexplained_runs(reference.model.built, reference.posterior):
        warn(runs)
    for alternative in result.fits[result.reference].alternatives:
        if alternative.warns:
            warn(str(alternative))
    return result


def _has_free_delta(model: Model) -> bool:
    return not all(model.spec.parameter(label).fixed for label in model.spec.deltas)


def _tasks(planned: StudyModels[Model], quantities: Mapping[str, Any], seed: int) -> dict[str, Task]:
    """Give each model that is to be fitted its task, and note the quantities that it cannot give."""
    companions = {mar_fits.mar_name(name): name for name in planned.models if name != BASE}
    tasks: dict[str, Task] = {}
    # The name picks the seed, so that adding a variant changes no other fit. MAR rows go last, so that one
    # that repeats a model takes that model's task.
    for name in sorted(planned.models, key=lambda name: name in companions):
        if name in planned.left_out:
            continue
        member = planned.models[name]
        repeated = [task for task in tasks.values() if task.model is member and name in companions]
        if repeated:
            tasks[name] = repeated[0]
            continue
        kept, reasons = comparable_quantities(name, member, planned.models[BASE], quantities)
        # A variant's own notes say the same as those of its MAR row.
        if companions.get(name) not in tasks:
            planned.notes += reasons
        tasks[name] = Task(member, kept, derive_seed(seed, *name.encode()), WHOLE_FIT)
    return {name: tasks[name] for name in planned.models if name in tasks}


def _fit_models(planned: StudyModels[Model], tasks: Mapping[str, Task], runner: Runner) -> dict[str, Outcome]:
    """Run each distinct task once, and note and warn of those that fail."""
    distinct = list(dict.fromkeys(tasks.values()))
    by_task = dict(zip(distinct, runner.run(distinct, "Models"), strict=True))
    for task, outcome in by_task.items():
        name, problems = next(name for name in tasks if tasks[name] is task), " ".join(outcome.problems)
        if outcome.posterior is None and name in (BASE, MAR):
            raise MnarError(f"The {name} model could not be fitted. {problems}")
        if problems:
            planned.notes.append(f"The model {name!r} failed its checks even when rerun. {problems}")
            warn(planned.notes[-1])
    return {name: by_task[task] for name, task in tasks.items()}
