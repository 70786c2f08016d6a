"""Fits, grids and studies as plain values, in which shared models and posteriors stand once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import pandas as pd

from mnarformula.engine.posterior import Posterior
from mnarformula.errors import MnarError
from mnarformula.fit import Fit
from mnarformula.grid import Grid
from mnarformula.model import Model
from mnarformula.results.estimands import Analysis, parts_of
from mnarformula.sensitivity.task import Outcome
from mnarformula.storage.frames import frame_from, frame_record
from mnarformula.storage.models import model_from, model_record, posterior_from, posterior_record
from mnarformula.study import Study


@dataclass(frozen=True)
class SavedFunction:
    """Stands for a quantity that was a function. Its results were saved, but code never is."""

    name: str

    def __call__(self, draws: pd.DataFrame) -> NoReturn:
        """Refuse, since the code is gone."""
        raise MnarError(f"The function for {self.name!r} was not saved, only its results. Define it again.")


class Writer:
    """Describes results, numbering their models and posteriors."""

    def __init__(self) -> None:
        self._models: dict[int, Model] = {}
        self._posteriors: dict[int, tuple[Model, Posterior]] = {}

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        """Add the models and posteriors to which `result` refers."""
        return {
            "result": result,
            "models": [model_record(model) for model in self._models.values()],
            "posteriors": [posterior_record(model.spec, each) for model, each in self._posteriors.values()],
        }

    def fit(self, fit: Fit) -> dict[str, Any]:
        """Describe a fit."""
        return {"model": self._model(fit.model), "posterior": self._posterior(fit.model, fit.posterior)}

    def grid(self, grid: Grid) -> dict[str, Any]:
        """Describe a grid."""
        return {
            "model": self._model(grid.model),
            "cells": frame_record(grid.cells),
            "outcomes": [self._outcome(grid.model, outcome) for outcome in grid.outcomes],
            "quantities": _without_code(grid.quantities),
            "seed": grid.seed,
        }

    def study(self, study: Study) -> dict[str, Any]:
        """Describe a study."""
        plausible = None
        if study.grid is not None and study.plausible is not None and study.cells_chosen:
            kept = set(study.plausible.outcomes)
            plausible = [outcome in kept for outcome in study.grid.outcomes]
        return {
            "models": {name: self._model(model) for name, model in study.models.items()},
            "outcomes": {
                name: self._outcome(fit.model, study.outcomes[name]) for name, fit in study.fits.items()
            },
            "grid": None if study.grid is None else self.grid(study.grid),
            "plausible": plausible,
            "quantities": _without_code(study.quantities),
            "truth": None if study.truth is None else frame_record(study.truth.to_frame()),
            "seed": study.seed,
            "notes": study.notes,
            "left_out": study.left_out,
        }

    def _model(self, model: Model) -> int:
        self._models.setdefault(id(model), model)
        return list(self._models).index(id(model))

    def _posterior(self, model: Model, posterior: Posterior) -> int:
        self._posteriors.setdefault(id(posterior), (model, posterior))
        return list(self._posteriors).index(id(posterior))

    def _outcome(self, model: Model, outcome: Outcome) -> dict[str, Any]:
        posterior = None if outcome.posterior is None else self._posterior(model, outcome.posterior)
        return {
            "posterior": posterior,
            "draws": outcome.draws,
            "problems": outcome.problems,
            "attempts": outcome.attempts,
        }


def _without_code(quantities: Mapping[str, Any]) -> dict[str, Any]:
    def saved(quantity: Any) -> Any:
        if isinstance(quantity, Analysis) and callable(quantity.formula):
            return {"imputations": quantity.imputations}
        return None if any(map(callable, parts_of(quantity))) else quantity

    return {name: saved(quantity) for name, quantity in quantities.items()}


class Reader:
    """Undoes `Writer`."""

    def __init__(self, contents: Mapping[str, Any]) -> None:
        self._models = [model_from(record) for record in contents["models"]]
        self._records = contents["posteriors"]
        self._posteriors: dict[int, Posterior] = {}

    def fit(self, record: Mapping[str, Any]) -> Fit:
        """Rebuild a fit."""
        model = self._models[record["model"]]
        return Fit(model, self._posterior(model, record["posterior"]))

    def grid(self, record: Mapping[str, Any]) -> Grid:
        """Rebuild a grid."""
        model = self._models[record["model"]]
        outcomes = [self._outcome(model, each) for each in record["outcomes"]]
        return Grid(model, frame_from(record["cells"]), outcomes, _quantities(record), record["seed"])

    def study(self, record: Mapping[str, Any]) -> Study:
        """Rebuild a study."""
        models = {name: self._models[number] for name, number in record["models"].items()}
        outcomes = {name: self._outcome(models[name], each) for name, each in record["outcomes"].items()}
        grid = None if record["grid"] is None else self.grid(record["grid"])
        plausible = None if grid is None or record["plausible"] is None else grid.where(record["plausible"])
        truth = None if record["truth"] is None else frame_from(record["truth"]).iloc[:, 0]
        return Study(
            models,
            outcomes,
            grid,
            plausible,
            _quantities(record),
            truth,
            record["seed"],
            record["notes"],
            record["left_out"],
        )

    def _posterior(self, model: Model, number: int) -> Posterior:
        if number not in self._posteriors:
            self._posteriors[number] = posterior_from(model.spec, self._records[number])
        return self._posteriors[number]

    def _outcome(self, model: Model, record: Mapping[str, Any]) -> Outcome:
        outcome, number = Outcome(**record), record["posterior"]
        return replace(outcome, posterior=None if number is None else self._posterior(model, number))


def _quantities(record: Mapping[str, Any]) -> dict[str, Any]:
    def loaded(name: str, saved: Any) -> Any:
        if isinstance(saved, dict):
            return Analysis(SavedFunction(name), **saved)
        return SavedFunction(name) if saved is None else saved

    return {name: loaded(name, saved) for name, saved in record["quantities"].items()}
