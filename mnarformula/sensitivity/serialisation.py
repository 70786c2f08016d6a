"""Nested Python values as JSON and a few flat arrays, so that checkpoints and saved files need no pickle."""

import dataclasses
import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.engine.posterior import DesignErrors, Posterior
from mnarformula.errors import MnarError
from mnarformula.formula.transforms import Range
from mnarformula.results.estimands import (
    Analysis,
    AverageMedian,
    Combination,
    Contrast,
    Mean,
    Median,
    Quantile,
)
from mnarformula.results.pooling import Analysed
from mnarformula.spec.definition import (
    CovariateModel,
    Design,
    ElicitedPrior,
    GivenPrior,
    Impute,
    Missingness,
    PatternMixture,
)
from mnarformula.spec.resolved import Priors, Reading, Resolved, Roles
from mnarformula.spec.types import CovariancePrior, Distribution

_RESOLVED = (Resolved, Reading, Roles, Priors, Distribution, CovariancePrior)
_QUANTITIES = (Analysis, AverageMedian, Combination, Contrast, Mean, Median, Quantile)
# The only classes that a file can ask for.
_RECORDS = {
    record.__name__: record
    for record in (
        Posterior,
        Design,
        DesignErrors,
        Analysed,
        *_QUANTITIES,
        GivenPrior,
        Impute,
        Missingness,
        PatternMixture,
        CovariateModel,
        Range,
        *_RESOLVED,
    )
}

# For each kind of value: its type, how to take it apart and how to put it together. Subclasses come first.
_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (tuple, lambda v: v, lambda *parts: parts),
    "list": (list, lambda v: v, lambda *parts: list(parts)),
    "elicited": (ElicitedPrior, lambda v: (v.labels, v.mean, v.covariance), ElicitedPrior),
    "dict": (Mapping, lambda v: (list(v), list(v.values())), lambda k, v: dict(zip(k, v, strict=True))),
    "na": (type(pd.NA), lambda v: (), lambda: pd.NA),
    "nat": (type(pd.NaT), lambda v: (), lambda: pd.NaT),
    "timestamp": (
        pd.Timestamp,
        lambda v: (v.isoformat(), v.unit, getattr(v.tz, "key", None)),
        lambda text, unit, zone: (pd.Timestamp(text, tz=zone) if zone else pd.Timestamp(text)).as_unit(unit),
    ),
    "datetime": (datetime.datetime, lambda v: (v.isoformat(),), datetime.datetime.fromisoformat),
    "date": (datetime.date, lambda v: (v.isoformat(),), datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: (v.isoformat(),), datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda v: (pd.Timedelta(v).isoformat(),), pd.Timedelta),
    "period": (pd.Period, lambda v: (v.ordinal, v.freqstr), lambda n, freq: pd.Period(ordinal=n, freq=freq)),
    "interval": (pd.Interval, lambda v: (v.left, v.right, v.closed), pd.Interval),
    "decimal": (decimal.Decimal, lambda v: (str(v),), decimal.Decimal),
    "uuid": (uuid.UUID, lambda v: (str(v),), uuid.UUID),
    "bytes": (bytes, lambda v: (v.hex(),), bytes.fromhex),
}


def pack(value: Any) -> dict[str, np.ndarray]:
    """Flatten `value` to ``structure``, the bytes of a JSON text, and ``buffer``, those of its arrays."""
    buffer = bytearray()

    def encode(part: Any) -> Any:
        if isinstance(part, np.datetime64 | np.timedelta64):
            part = pd.Index([part])[0]
        elif isinstance(part, np.generic):
            part = part.item()
        if part is None or isinstance(part, bool | int | float | str):
            return part
        if isinstance(part, np.ndarray) and part.dtype != object:
            buffer.extend(bytes(-len(buffer) % 16))
            start = len(buffer)
            buffer.extend(part.tobytes())
            return ["array", part.dtype.str, part.shape, start]
        if type(part) in _RECORDS.values():
            fields = {field.name: encode(getattr(part, field.name)) for field in dataclasses.fields(part)}
            return ["record", type(part).__name__, fields]
        if isinstance(part, np.ndarray | pd.Index | range):
            part = list(part)
        for kind, (of_type, take_apart, _) in _KINDS.items():
            if isinstance(part, of_type):
                return [kind, *map(encode, take_apart(part))]
        raise MnarError(
            f"A value of type {type(part).__name__}, {part!r}, cannot be saved. Convert the column or index "
            "that holds it to text or numbers."
        )

    structure = json.dumps(encode(value), separators=(",", ":")).encode()
    return {"structure": np.frombuffer(structure, np.uint8), "buffer": np.frombuffer(buffer, np.uint8)}


def unpack(arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `pack`."""

    def decode(part: Any) -> Any:
        if not isinstance(part, list):
            return part
        kind, *contents = part
        if kind == "array":
            dtype, shape, start = contents
            return np.frombuffer(arrays["buffer"], dtype, int(np.prod(shape)), start).reshape(shape).copy()
        if kind == "record":
            name, fields = contents
            return _RECORDS[name](**{field: decode(content) for field, content in fields.items()})
        return _KINDS[kind][2](*map(decode, contents))

    return decode(json.loads(arrays["structure"].tobytes()))
