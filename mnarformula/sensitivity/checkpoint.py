"""A folder of finished fits, from which a grid or a study resumes."""

from __future__ import annotations

import hashlib
import json
import secrets
from dataclasses import replace
from os import PathLike
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mnarformula.data.panel import Panel
from mnarformula.errors import MnarError
from mnarformula.files import as_path, written_atomically
from mnarformula.inputs import seed_number
from mnarformula.sensitivity.serialisation import pack, unpack
from mnarformula.sensitivity.task import Outcome, Task
from mnarformula.spec.extensions import fingerprints
from mnarformula.spec.types import Spec
from mnarformula.version import __version__

MANIFEST = "mnarformula-checkpoint.json"


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = np.where(np.isnan(part), np.inf, part + 0.0).astype("<f8").tobytes()
        data = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()


def data_digest(spec: Spec) -> str:
    """Fingerprint the values that a model reads."""
    panel = spec.panel
    parts: list[Any] = [panel.person, panel.wave]
    for name, variable in sorted(panel.variables.items()):
        parts += [name, variable.by_row, [str(level) for level in variable.levels or ()]]
    if spec.survey is not None:
        parts += [spec.survey.weights, spec.survey.psu, spec.survey.stratum]
    return _digest(*parts)


def model_digest(spec: Spec) -> str:
    """Fingerprint the formulas, families, rows and priors."""
    parts: list[Any] = [
        (parameter.label, parameter.prior, parameter.centred) for parameter in spec.parameters
    ]
    parts += [values for by_name in fingerprints(spec).values() for values in by_name.values()]
    for prior in spec.joint_priors:
        parts += [prior.parameters, prior.mean, prior.covariance]
    for part in spec.submodels:
        parts += [part.formula, part.transform.text, part.family.name, part.family.link.name, part.rows]
        parts += [part.trials, part.absorbing, part.residuals and part.residuals.kind]
        for predictor in part.all_predictors:
            parts += [term.name for term in predictor.offsets]
        for block in part.covariances:
            parts += [block.eta] if block.prior is None else [block.prior.root, block.prior.df]
        parts += [joint.matrix for joint in part.prior_correlations]
    return _digest(*parts)


class Checkpoint:
    """One file for each finished fit, named after everything that determined it.

    Parameters
    ----------
    path : path
        A folder, which is made if need be.
    seed : int or None
        None takes the folder's seed, or a new one.
    """

    def __init__(self, path: str | PathLike[str], spec: Spec, seed: int | None) -> None:
        self.folder = as_path(path, "checkpoint", "folder")
        self._digests: dict[Panel, str] = {}
        expected = {
            "data": data_digest(spec),
            "model": model_digest(spec),
            "version": __version__,
        }
        try:
            if not (self.folder / MANIFEST).exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                with written_atomically(self.folder / MANIFEST) as draft:
                    draft.write_text(json.dumps(expected | {"seed": new_seed() if seed is None else seed}))
            found = json.loads((self.folder / MANIFEST).read_text())
            self.seed = int(found["seed"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise MnarError(
                f"{self.folder} cannot serve as a checkpoint ({error}). Give the path of a folder that you "
                "can write to; it need not exist yet."
            ) from error
        sources = {
            "data": "other data",
            "model": "another model",
            "version": "another version of mnarformula",
        }
        for part, source in sources.items():
            if found.get(part) != expected[part]:
                raise MnarError(
                    f"The checkpoint {self.folder} comes from {source}, or at least from a model that does "
                    "not read the same values in the same way. Choose another folder, or delete this one."
                )
        if seed is not None and seed != self.seed:
            raise MnarError(
                f"The checkpoint {self.folder} was made with random_seed={self.seed}. Pass that seed or none "
                "to resume, or choose another folder."
            )

    def key(self, task: Task, start: str) -> str:
        """Name a task, given the name of the one that it starts from."""
        spec = task.model.spec
        if spec.panel not in self._digests:
            self._digests[spec.panel] = data_digest(spec)
        return _digest(self._digests[spec.panel], model_digest(spec), task.seed, task.settings, start)[:32]

    def read(self, key: str) -> Outcome | None:
        """Read a finished fit; one that is absent or damaged is simply run again."""
        try:
            with (self.folder / f"{key}.npz").open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return Outcome(**unpack(dict(arrays)))
        except (OSError, BadZipFile, EOFError, ValueError, KeyError):
            return None

    def write(self, key: str, outcome: Outcome) -> None:
        """Keep a finished fit. Its quantities are left out, because they may differ on resuming."""
        if outcome.posterior is None:
            return
        kept = replace(outcome, draws={})
        with written_atomically(self.folder / f"{key}.npz") as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **pack(vars(kept)))


def new_seed() -> int:
    """Draw a seed for a run that was given none, so that it can be reported."""
    return secrets.randbits(31)


def begin(spec: Spec, seed: Any, path: str | PathLike[str] | None) -> tuple[int, Checkpoint | None]:
    """Settle the seed of a run, and open its checkpoint if it has one."""
    seed = seed_number(seed)
    if path is None:
        return (new_seed() if seed is None else seed), None
    checkpoint = Checkpoint(path, spec, seed)
    return checkpoint.seed, checkpoint
