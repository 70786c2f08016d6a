"""Write fits, grids and studies as plain values, in which shared models and posteriors stand once."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from mnarformula.engine.posterior import Posterior
from mnarformula.results.datatree import posterior_tree
from mnarformula.results.estimands import Analysis, parts_of
from mnarformula.results.protocols import FitLike, ModelLike
from mnarformula.sensitivity.protocols import GridLike, StudyLike
from mnarformula.sensitivity.task import Outcome
from mnarformula.storage import netcdf
from mnarformula.storage.frames import frame_record
from mnarformula.storage.models import model_record, posterior_record


def save_fit(fit: FitLike, path: str | PathLike[str]) -> None:
    """Write a fit, with its draws also in the groups that ArviZ reads."""
    writer = Writer()
    netcdf.write(path, "fit", writer.finish(writer.fit(fit)), posterior_tree(fit.model.spec, fit.posterior))


def save_grid(grid: GridLike, path: str | PathLike[str]) -> None:
    """Write a grid."""
    writer = Writer()
    netcdf.write(path, "grid", writer.finish(writer.grid(grid)))


def save_study(study: StudyLike, path: str | PathLike[str]) -> None:
    """Write a study."""
    writer = Writer()
    netcdf.write(path, "study", writer.finish(writer.study(study)))


class Writer:
    """Describes results, numbering their models and posteriors."""

    def __init__(self) -> None:
        self._models: dict[int, ModelLike] = {}
        self._posteriors: dict[int, tuple[ModelLike, Posterior]] = {}

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        """Add the models and posteriors to which `result` refers."""
        return {
            "result": result,
            "models": [model_record(model) for model in self._models.values()],
            "posteriors": [posterior_record(model.spec, each) for model, each in self._posteriors.values()],
        }

    def fit(self, fit: FitLike) -> dict[str, Any]:
        """Describe a fit."""
        return {"model": self._model(fit.model), "posterior": self._posterior(fit.model, fit.posterior)}

    def grid(self, grid: GridLike) -> dict[str, Any]:
        """Describe a grid."""
        return {
            "model": self._model(grid.model),
            "cells": frame_record(grid.cells),
            "outcomes": [self._outcome(grid.model, outcome) for outcome in grid.outcomes],
            "quantities": _without_code(grid.quantities),
            "seed": grid.seed,
        }

    def study(self, study: StudyLike) -> dict[str, Any]:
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

    def _model(self, model: ModelLike) -> int:
        self._models.setdefault(id(model), model)
        return list(self._models).index(id(model))

    def _posterior(self, model: ModelLike, posterior: Posterior) -> int:
        self._posteriors.setdefault(id(posterior), (model, posterior))
        return list(self._posteriors).index(id(posterior))

    def _outcome(self, model: ModelLike, outcome: Outcome) -> dict[str, Any]:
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
