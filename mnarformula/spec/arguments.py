"""Check the types of `Model`'s arguments, and copy them into a `Definition`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import bambi
import numpy as np
import pandas as pd

from mnarformula.data.frames import as_frame
from mnarformula.errors import MnarError
from mnarformula.inputs import flag, is_finite
from mnarformula.spec.definition import (
    Definition,
    Design,
    ElicitedPrior,
    GivenPrior,
    Impute,
    Missingness,
    PatternMixture,
    PriorEntry,
    Residuals,
)
from mnarformula.spec.from_bambi import read_family, read_formulas, read_prior
from mnarformula.trials.events import NEED_REFERENCE, STRATEGIES, strategies_of

RESIDUALS = ("independent", "unstructured", "toeplitz", "ar1", "cs")


def define(arguments: Mapping[str, Any]) -> Definition:
    """Make a definition from arguments named as `Model`'s."""
    return Definition(**as_fields(arguments))


def as_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Turn any of `Model`'s arguments into the fields of a definition."""
    fields: dict[str, Any] = {}
    if isinstance(arguments.get("family"), bambi.Family):
        family, link = read_family(arguments["family"])
        arguments = {**arguments, "family": family, "link": arguments.get("link") or link}
    for name, value in arguments.items():
        if name == "formula":
            fields["formula"], fields["sigma_formula"] = _formulas(value)
        elif name == "residuals":
            fields["residuals"], fields["residuals_by"] = _residuals(value)
        elif name in _READERS:
            fields[name] = _READERS[name](value, name)
        else:
            raise MnarError(
                f"A model has no argument {name!r}. It takes formula, residuals, {', '.join(_READERS)}."
            )
    return fields


def _wrong(name: str, wanted: str, value: Any) -> MnarError:
    shown = repr(value) if isinstance(value, str | Real | None) else f"a {type(value).__name__}"
    return MnarError(f"`{name}` must be {wanted}, not {shown}.")


def _formulas(value: Any) -> tuple[str, str | None]:
    texts = read_formulas(value)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise _wrong("formula", 'text such as "y ~ x", or a list of that and a formula for sigma', value)
    if len(texts) > 2:
        raise MnarError('Besides the main formula there can be only one more, "sigma ~ ...".')
    return texts[0], texts[1] if len(texts) == 2 else None


def _optional_frame(value: Any, name: str) -> pd.DataFrame | None:
    return None if value is None else as_frame(value, name)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(name, "text", value)
    return value


def _optional_text(value: Any, name: str) -> str | None:
    return None if value is None else _text(value, name)


def _link(value: Any, name: str) -> str | None:
    # Bambi also writes {"mu": "log"}.
    if isinstance(value, Mapping) and len(value) == 1 and set(value) <= {"mu", "p"}:
        (value,) = value.values()
    return _optional_text(value, name)


def _choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _wrong(name, "one of " + ", ".join(map(repr, choices)), value)
    return value


def _residuals(value: Any) -> tuple[str, str | None]:
    given = value if isinstance(value, Residuals) else Residuals(value)
    kind, by = _choice(given.kind, "residuals", RESIDUALS), _optional_text(given.by, "Residuals.by")
    if by is not None and kind not in ("unstructured", "toeplitz"):
        raise MnarError(f"Only unstructured and toeplitz residuals can differ by {by!r}, not {kind} ones.")
    return kind, by


def _listed(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | pd.Index | np.ndarray) else (value,)


def _missingness(value: Any, name: str) -> tuple[Missingness, ...] | PatternMixture:
    entries = _listed(value)
    if len(entries) == 1 and isinstance(entries[0], PatternMixture):
        return _pattern_mixture(entries[0])
    if any(isinstance(entry, PatternMixture) for entry in entries):
        raise MnarError("A PatternMixture takes the place of all missingness formulas; give it alone.")
    return tuple(_selection(Missingness(entry) if isinstance(entry, str) else entry) for entry in entries)


def _selection(entry: Any) -> Missingness:
    if not isinstance(entry, Missingness):
        raise _wrong("missingness", "a formula, a Missingness, a list of them, or a PatternMixture", entry)
    _text(entry.formula, "Missingness.formula")
    _choice(entry.link, "Missingness.link", ("logit", "probit", "cloglog"))
    _optional_text(entry.name, "Missingness.name")
    if entry.rows is None or callable(entry.rows):
        return entry
    mask = as_mask(entry.rows)
    return replace(
        entry, rows=pd.Series(mask, entry.rows.index) if isinstance(entry.rows, pd.Series) else mask
    )


def as_mask(value: Any) -> np.ndarray:
    """Copy what `Missingness.rows` holds or returns into an array of bool."""
    values = np.asarray(value)
    if values.ndim == 1 and pd.isna(values).any():
        raise MnarError("`rows` is undecided (NA) for some rows. Make it True or False on every row.")
    if values.ndim != 1 or pd.api.types.infer_dtype(values) != "boolean":
        raise MnarError('`rows` must give True or False for each row, as `lambda d: d.arm == "drug"` does.')
    return values.astype(bool)


def _finite(value: Any, name: str) -> float:
    if isinstance(value, bool | np.bool_) or not is_finite(value):
        raise _wrong(name, "a finite number", value)
    return float(value)


def _pattern_mixture(given: PatternMixture) -> PatternMixture:
    strategy = _choice(given.strategy, "strategy", STRATEGIES)
    reference = given.reference
    if reference is not None and not (isinstance(reference, tuple | list) and len(reference) == 2):
        raise _wrong("reference", 'a column and a level, such as ("arm", "placebo")', reference)
    used = [strategy] if given.events is None else strategies_of(given.events, strategy)
    if reference is None and (needing := [each for each in used if each in NEED_REFERENCE]):
        raise MnarError(
            f'The strategy {needing[0]!r} needs a `reference`: a column and a level, such as ("arm", "placebo"). '
            "Give both or neither."
        )
    if reference is not None and strategy == "mar" and "strategy" not in (given.events or ()):
        raise MnarError(
            'A `reference`, such as ("arm", "placebo"), goes with a `strategy` of "jump", "copy" or '
            '"increments". Give both or neither.'
        )
    _choice(given.gaps, "gaps", ("after", "all"))
    shift: float | dict[str, dict[Any, float]]
    if isinstance(given.shift, Mapping):
        if len(given.shift) != 1 or not all(isinstance(by, Mapping) and by for by in given.shift.values()):
            raise MnarError('`shift` must be a number, or name one column: {"arm": {"drug": 2}}.')
        shift = {
            column: {level: _finite(size, "shift") for level, size in by_level.items()}
            for column, by_level in given.shift.items()
        }
    else:
        shift = _finite(given.shift, "shift")
    reference = None if reference is None else (reference[0], reference[1])
    return replace(given, shift=shift, reference=reference, cumulative=flag(given.cumulative, "cumulative"))


def _impute(value: Any, name: str) -> tuple[Impute, ...]:
    entries = [Impute(entry) if isinstance(entry, str) else entry for entry in _listed(value)]
    for entry in entries:
        if not isinstance(entry, Impute):
            raise _wrong(name, "a formula, an Impute, or a list of them", entry)
        _text(entry.formula, "Impute.formula")
    return tuple(
        replace(
            entry, extra_data=_optional_frame(entry.extra_data, "extra_data"), bounds=_bounds(entry.bounds)
        )
        for entry in entries
    )


def _auxiliary(value: Any, name: str) -> tuple[str | Impute, ...]:
    entries = _listed(value)
    for entry in entries:
        if not isinstance(entry, str | Impute) or (isinstance(entry, str) and not entry.strip()):
            raise _wrong(name, "a column's name, a formula, an Impute, or a list of them", entry)
    return tuple(str(entry) if isinstance(entry, str) else _impute(entry, name)[0] for entry in entries)


def _design(value: Any, name: str) -> Design | None:
    if value is None:
        return None
    if not isinstance(value, Design):
        raise _wrong(name, 'a Design, such as Design("weight", strata="stratum", psu="cluster")', value)
    for field, column in vars(value).items():
        if not isinstance(column, str) and (column is not None or field == "weights"):
            raise _wrong(f"Design.{field}", "the name of a column", column)
    return value


def _bounds(value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    ends = _listed(value)
    if len(ends) != 2 or not all(end is None or isinstance(end, Real) for end in ends):
        raise _wrong("bounds", "the least and the greatest value, such as (0, 5) or (0, None)", value)
    low, high = (
        float(open_end if end is None else end) for end, open_end in zip(ends, (-np.inf, np.inf), strict=True)
    )
    if not low < high:
        raise MnarError(
            f"`bounds` must give the least value and then a greater one, not {low:g} and {high:g}."
        )
    return low, high


def _waves(value: Any, name: str) -> tuple[Any, ...] | None:
    if value is None:
        return None
    if isinstance(value, str | set | Mapping) or not isinstance(value, Iterable):
        raise _wrong(name, "a list of the scheduled waves, in order", value)
    return tuple(value)


def _mapping(value: Any, name: str) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise _wrong(name, "a dict", value)
    for key in value or {}:
        if not isinstance(key, str):
            raise MnarError(f"The keys of `{name}` must be text, which {key!r} is not.")
    return value or {}


def _priors(value: Any, name: str, prefix: str = "") -> dict[str, PriorEntry]:
    entries: dict[str, PriorEntry] = {}
    for short, entry in _mapping(value, name).items():
        key = prefix + short
        if isinstance(entry, GivenPrior | ElicitedPrior):
            entries[key] = entry
        elif isinstance(entry, Mapping):  # Bambi's {"sigma": {"Intercept": ...}}
            entries |= _priors(entry, name, f"{key}_")
        elif isinstance(entry, bambi.Prior):
            entries[key] = read_prior(entry, key)
        elif isinstance(entry, list | tuple | np.ndarray) and np.ndim(entry) == 1:
            entries[key] = tuple(_finite(number, f"priors[{key!r}]") for number in entry)
        elif isinstance(entry, Real):
            entries[key] = _finite(entry, f"priors[{key!r}]")
        elif entry is not None:
            raise _wrong(f"priors[{key!r}]", "a bambi.Prior, or a number that fixes it", entry)
    return entries


_READERS: dict[str, Any] = {
    "data": as_frame,
    "family": _text,
    "missingness": _missingness,
    "impute": _impute,
    "auxiliary": _auxiliary,
    "id": _optional_text,
    "time": _optional_text,
    "waves": _waves,
    "entry": lambda value, name: None if value is None else _choice(value, name, ("start", "first_seen")),
    "priors": _priors,
    "link": _link,
    "until": _optional_text,
    "categorical": lambda value, name: tuple(_text(column, name) for column in _listed(value)),
    "varying": lambda value, name: tuple(_text(column, name) for column in _listed(value)),
    "fill": lambda value, name: dict(_mapping(value, name)),
    "extra_data": _optional_frame,
    "design": _design,
}
