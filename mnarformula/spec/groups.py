"""Group effects: their groups, labels and parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mnarformula.errors import MnarError
from mnarformula.formula.terms import GroupTerm, Term, level_label
from mnarformula.spec import checks
from mnarformula.spec.columns import Columns, observed_on
from mnarformula.spec.defaults import Scale, group_covariance_default, group_sd_defaults
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.labels import indexed, label_pairs
from mnarformula.spec.priors import ParameterTable
from mnarformula.spec.types import Covariance, GroupEffects


def group_effects(
    model_frame: ModelFrame,
    register: ParameterTable,
    draft: Draft,
    groups: Sequence[GroupTerm],
    columns: Columns,
    scale: Scale,
    prefix: str,
    level: str | None,
) -> GroupEffects:
    """Add the parameters of the `groups` that share one factor, and whose `columns` are given.

    `level` is the response's level, if it has a predictor for each.
    """
    factor = ":".join(groups[0].factor)
    index, levels = _group_index(model_frame, draft, groups[0].factor)
    defaults = iter(group_sd_defaults(columns, scale))
    labels: list[str] = []
    blocks = []
    for group in groups:
        first, sd = len(labels), []
        for term in group.terms:
            name, suffixes = _name_and_suffixes(term, factor, prefix)
            labels += [indexed(name + suffix, level) for suffix in suffixes]
            found = [
                replace(next(defaults), label=indexed(f"{name}_sigma{suffix}", level), term=name)
                for suffix in suffixes
            ]
            sd += register.add(found, "" if prefix else "group_specific").tolist()
        if group.correlated:
            names = [label.removeprefix(prefix) for label in labels[first:]]
            pairs = [f"{prefix}corr({a}, {b})" for a, b in label_pairs(names, f"effects of {factor!r}")]
            block = Covariance(np.array(sd), *register.add_correlations(pairs, f"{prefix}corr({factor})"))
            if pairs:
                own = Columns.of(group.terms, model_frame.panel, draft.rows, {})
                lookup = observed_on(model_frame.panel, draft.rows)
                block = register.under_default(block, group_covariance_default(own, lookup, scale))
            blocks.append(block)
        else:
            blocks += [Covariance(np.array([each]), np.zeros(0, dtype=int)) for each in sd]
    return GroupEffects(factor, levels, index, columns.terms, tuple(labels), tuple(blocks), groups[0].factor)


def effect_labels(group: GroupTerm) -> list[str]:
    """Label the effects of a group term of the model of interest, as ``ranef`` names them."""
    named = (_name_and_suffixes(term, ":".join(group.factor), "") for term in group.terms)
    return [name + suffix for name, suffixes in named for suffix in suffixes]


def _name_and_suffixes(term: Term, factor: str, prefix: str) -> tuple[str, list[str]]:
    name = f"{prefix}{'1' if term.name == 'Intercept' else term.name}|{factor}"
    return name, [label.removeprefix(term.name) for label in term.labels]


def _group_index(model_frame: ModelFrame, draft: Draft, factor: tuple[str, ...]) -> tuple[np.ndarray, tuple]:
    variables = [model_frame.panel.variables[name] for name in factor]
    values = np.column_stack([variable.by_row for variable in variables])
    inside = model_frame.own.copy()
    inside[draft.rows] = True
    name = ":".join(factor)
    if np.isnan(values[inside]).any():
        raise MnarError(
            f"The group {name!r} is missing on rows of `extra_data` that {checks.where(draft)} needs."
        )
    key = np.zeros(inside.sum(), dtype=int)
    for column in values[inside].T:
        key = pd.factorize(key * key.size + pd.factorize(column, sort=True)[0], sort=True)[0]
    index = np.full(inside.size, -1)
    index[inside] = key
    examples = values[inside][np.unique(key, return_index=True)[1]]
    parts = [
        column.tolist()
        if variable.levels is None
        else [variable.levels[code] for code in column.astype(int).tolist()]
        for variable, column in zip(variables, examples.T, strict=True)
    ]
    sizes = np.bincount(index[draft.rows])
    if np.count_nonzero(sizes) < 2:
        raise MnarError(f"The group {name!r} has only one level in {checks.where(draft)}. Remove its term.")
    if sizes.max() == 1 and "sigma" in draft.family.auxiliary:
        raise MnarError(
            f"Each level of {name!r} has only one row in {checks.where(draft)}, so its effects cannot be "
            "told from the residuals. Remove its term."
        )
    if len(parts) == 1:
        return index, tuple(parts[0])
    return index, tuple(":".join(map(level_label, names)) for names in zip(*parts, strict=True))
