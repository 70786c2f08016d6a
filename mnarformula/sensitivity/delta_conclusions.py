"""What a study found about its free deltas, as sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mnarformula.results.alternative_models import models_of
from mnarformula.results.alternatives import Alternative
from mnarformula.results.compare import label_scales, scale_of
from mnarformula.sensitivity.conclusions import narrowest_style, quoted, written
from mnarformula.sensitivity.mar_fits import BASE
from mnarformula.spec.types import Spec
from mnarformula.wording import join_with_and


def about_alternatives(alternatives: Mapping[str, Sequence[Alternative]]) -> list[str]:
    """Give in full the first model's doubts about each variable, and name the other models that share them."""
    doubted: dict[str, dict[str, Alternative]] = {}
    for name, found in alternatives.items():
        for alternative in found:
            if alternative.warns:
                doubted.setdefault(alternative.variable, {})[name] = alternative
    paragraphs = []
    for by_model in doubted.values():
        first, *others = by_model
        text = f"In “{first}”: {by_model[first]}"
        if others:
            text += f" There is such an alternative to {quoted(others)} too."
        paragraphs.append(text)
    return paragraphs


def about_deltas(table: pd.DataFrame, specs: Mapping[str, Spec]) -> list[str]:
    """Say how far each of the base model's free deltas moves with the error distribution, each caveat once."""
    own = table[table["model"] == BASE]
    if own["failed"].any():
        return ["The base model failed its checks, so nothing is concluded about its deltas."]
    scales = {name: label_scales(spec) for name, spec in specs.items()}
    alone, moving, steady, omitted, confounded = [], [], [], [], False
    for label in own["delta"]:
        base = specs[BASE]
        variable = str(
            next(each.subject for each in base.missingness if base.position[label] in each.parameters)
        )
        others = [
            name
            for name in table["model"].unique()
            if _errors(specs[name], variable) != _errors(base, variable)
        ]
        alike = [name for name in (BASE, *others) if scales[name].get(label) == scales[BASE][label]]
        rows = table[(table["delta"] == label) & table["model"].isin(alike) & ~table["failed"]]
        omitted += [name for name in others if name not in set(rows["model"])]
        if len(rows) < 2:
            alone.append(label)
            continue
        estimates = zip(written(rows, narrowest_style(rows)), rows["model"], strict=True)
        listed = f"The delta {label} is {'; '.join(f'{text} under “{name}”' for text, name in estimates)}."
        sides = set((rows["lower"] > 0).astype(int) - (rows["upper"] < 0))
        if len(sides) > 1:
            moving.append(listed)
            confounded |= any(_terms(specs[name]) != _terms(base) for name in rows["model"])
        else:
            steady.append(f"{listed} All these intervals {'hold' if sides == {0} else 'exclude'} 0.")
    paragraphs = []
    if alone:
        paragraphs.append(
            f"What is estimated for {join_with_and(alone)} rests on the assumed distribution of the incomplete "
            "variable, and no variant here shows how much. It is not evidence about why values are missing."
        )
    if steady:
        paragraphs.append(
            f"{' '.join(steady)} But each interval rests on an assumed error distribution, and one that was "
            "not tried could move it."
        )
    if moving:
        cause = "which of these models is assumed" if confounded else "the error distribution"
        paragraphs.append(
            f"{' '.join(moving)} Whether {'each' if len(moving) > 1 else 'it'} lies above 0, below 0 or "
            f"neither depends on {cause}, which cannot be checked for the values that are missing. So no "
            "estimate here is evidence about why they are missing."
        )
    if omitted:
        paragraphs[-1] += (
            f" This leaves out {quoted(list(dict.fromkeys(omitted)))}, where the fit failed its checks or a "
            "delta is not comparable."
        )
    return paragraphs


def _errors(spec: Spec, variable: str) -> list[tuple[Any, ...]]:
    """Identify what a model assumes about the shape of a variable's distribution."""
    return [
        (
            each.family.name,
            scale_of(each),
            [
                parameter.prior
                for places in each.auxiliary.values()
                if (parameter := spec.parameters[places[0]]).fixed
            ],
        )
        for each in models_of(spec, variable)
    ]


def _terms(spec: Spec) -> list[tuple[Any, ...]]:
    """Identify what else a model assumes: each sub-model's rows, terms and residuals, and the deltas' priors."""
    parts = [
        (
            each.name,
            each.rows.size,
            [term.name for predictor in each.all_predictors for term in predictor.all_terms],
            each.residuals and (each.residuals.kind, each.residuals.by),
        )
        for each in spec.submodels
    ]
    return [*parts, tuple(spec.parameter(label).prior for label in spec.deltas)]
