"""The groups of non-responders, such as a trial's arms, for which a model makes different assumptions."""

from collections.abc import Sequence

import numpy as np

from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import level_label
from mnarformula.results.evaluate import coefficient_terms, has_gaps
from mnarformula.spec.definition import PatternMixture
from mnarformula.spec.types import Spec, SubModel

# A factor's value on each row, and each row's description.
type Split = tuple[np.ndarray, list[str]]


def groups_by_delta(spec: Spec, submodel: SubModel, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Divide `rows` by reason, and by the known factors and indicators that multiply a delta, in their order."""
    parts = {
        name: part
        for predictor in submodel.predictors
        for term, place in coefficient_terms(predictor)
        if place in spec.delta_places
        for name, part in zip(term.part_names, term.parts, strict=True)
    }
    splits = []
    if submodel.event == "reason":
        reasons = spec.panel.variables[submodel.response]
        codes, names = reasons.by_row[rows], reasons.levels or ()
        splits.append((codes, [f"reason = {level_label(names[int(code)])}" for code in codes]))
    for name, part in parts.items():
        refs = sorted(part.argument.refs)
        if not refs or any(ref.effect for ref in refs) or has_gaps(spec, refs, rows).any():
            continue
        values = np.asarray(part.argument(lambda ref: spec.panel.read(ref, rows)), dtype=float)
        if part.domain is None and not np.isin(values, (0, 1)).all():
            continue
        plain = len(refs) == 1 and refs[0] == Ref(refs[0].name)
        if plain and len(np.unique(spec.panel.read(refs[0], rows))) == len(np.unique(values)):
            splits.append((values, _by_column(spec, refs[0].name, rows)[1]))
        else:
            splits.append((values, [f"{name} = {value:g}" for value in values]))
    return _groups(rows, splits)


def groups_by_shift(spec: Spec, mixture: PatternMixture, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Divide `rows` by the columns of a pattern mixture's shifts and of its reference."""
    names = [mixture.shift_column, None if mixture.reference is None else mixture.reference[0]]
    return _groups(rows, [_by_column(spec, name, rows) for name in dict.fromkeys(names) if name is not None])


def _by_column(spec: Spec, name: str, rows: np.ndarray) -> Split:
    values, levels = spec.panel.read(Ref(name), rows), spec.panel.variables[name].levels
    shown = (value if levels is None or np.isnan(value) else levels[int(value)] for value in values.tolist())
    return np.nan_to_num(values, nan=np.inf), [f"{name} = {level_label(each)}" for each in shown]


def _groups(rows: np.ndarray, splits: Sequence[Split]) -> dict[str, np.ndarray]:
    if not splits or not rows.size:
        return {"": rows}
    keys = np.column_stack([values for values, _ in splits])
    _, firsts, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return {
        " and ".join(dict.fromkeys(texts[first] for _, texts in splits)): rows[group.ravel() == number]
        for number, first in enumerate(firsts)
    }
