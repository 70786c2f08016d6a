"""The registered families and functions that a model needs in another process, or when it is loaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.families.custom import RegisteredFamily, trial_values
from mnarformula.families.lookup import REGISTERED
from mnarformula.formula.custom import CustomFunction, Elementwise, custom_functions
from mnarformula.formula.expressions import Apply
from mnarformula.spec.types import Spec

# For "family" and for "function", each name's values at `_POINTS`. Code is never saved, so these stand for it.
type Fingerprints = Mapping[str, Mapping[str, Sequence[float] | np.ndarray]]

_POINTS = np.array([-20.0, -1.0, 0.0, 0.3, 1.0, 2.0, 7.0, 60.0, 5000.0])


@dataclass(frozen=True)
class Registry:
    """Everything that is registered when it is made, to be pickled for another process."""

    families: Mapping[str, RegisteredFamily] = field(default_factory=REGISTERED.copy)
    functions: Mapping[str, CustomFunction] = field(default_factory=custom_functions)

    def install(self) -> None:
        """Register it all in this process."""
        REGISTERED.update(self.families)
        for function in self.functions.values():
            function.install()


def fingerprints(spec: Spec) -> dict[str, dict[str, np.ndarray]]:
    """Evaluate each registered family and function that `spec` uses. A kind that it has none of is left out."""
    found: dict[str, dict[str, np.ndarray]] = {}
    with np.errstate(all="ignore"):
        for family in (submodel.family for submodel in spec.submodels):
            if isinstance(family, RegisteredFamily):
                mu, parameters = trial_values(family.custom)
                points = np.abs(_POINTS).round() if family.support == "count" else _POINTS
                values = family.logp(points, [family.link.forward(mu)], parameters)
                found.setdefault("family", {})[family.name] = values
        for call in sorted(set(_calls(spec)), key=lambda call: repr((call.arguments, call.keywords))):
            functions = found.setdefault("function", {})
            functions[call.name] = np.append(functions.get(call.name, []), call(_POINTS))
    return found


def _calls(spec: Spec) -> Iterator[Elementwise]:
    for submodel in spec.submodels:
        terms = [term for predictor in submodel.all_predictors for term in predictor.all_terms]
        expressions = [each for term in terms for part in term.parts for each in part.argument.walk()]
        operations = [each.operation for each in expressions if isinstance(each, Apply)]
        for operation in (*operations, *submodel.transform.steps):
            if isinstance(call := getattr(operation, "forward", operation), Elementwise):
                yield call


def require_registered(saved: Fingerprints) -> None:
    """Refuse a saved model, naming everything that it needs and that is not registered."""
    known = {"family": set(REGISTERED), "function": set(custom_functions())}
    lacking = [(kind, name) for kind, names in saved.items() for name in names if name not in known[kind]]
    if lacking:
        needs = " and ".join(f"the {kind} {name!r}" for kind, name in lacking)
        calls = " and ".join(dict.fromkeys(f"register_{kind}" for kind, _ in lacking))
        raise MnarError(
            f"This file needs {needs}. Files hold no code, so call {calls} as when the model was fitted, "
            "and load it again."
        )


def require_unchanged(saved: Fingerprints, spec: Spec) -> None:
    """Refuse a rebuilt model if a name now stands for something else."""
    now = fingerprints(spec)
    for kind, names in saved.items():
        for name, before in names.items():
            values = now.get(kind, {}).get(name, ())
            if len(values) != len(before) or not np.allclose(values, before, equal_nan=True):
                raise MnarError(
                    f"The {kind} that is registered as {name!r} gives other values than the one with which "
                    "this model was fitted. Register that one, or fit again."
                )
