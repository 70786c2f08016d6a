"""Several fits side by side, and their ranking where that is valid."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.errors import MnarError, warn
from mnarformula.results import loo
from mnarformula.results.evaluate import coefficient_terms, own_rows
from mnarformula.results.protocols import FitLike
from mnarformula.results.quantities import UNDER_MAR, moves_responses
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing

# Mason, Richardson, Plewis and Best call a difference non-negligible if it exceeds both.
RELATIVE_DIFFERENCE = 0.10
ABSOLUTE_DIFFERENCE = 0.02


def compare(
    fits: Mapping[str, FitLike],
    criterion: str | None = None,
    *,
    reference: str | None = None,
    part: str = "joint",
) -> pd.DataFrame:
    """Set several fits' parameters side by side, or rank the fits.

    Parameters
    ----------
    fits : dict of str to Fit
    criterion : {None, "loo", "dic"}
        With a criterion, the fits must have the same people and model the same variables.
    reference : str, optional
        The fit from which differences are marked: by default the one named ``"base"``, or else the first.
    part : {"joint", "response", "missingness"}
        The part of the likelihood that the criterion scores.

    Returns
    -------
    DataFrame
        Without a criterion, one row a label, and under each fit's name ``mean``, ``lower``, ``upper`` and
        ``differs``. That marks a mean more than 10% and more than 0.02 from the reference's. Nothing is
        marked across different transforms or links. A pattern mixture leaves the parameters as under MAR,
        which a ``note`` says. With a criterion, one row a fit, the best first.
    """
    if (
        not isinstance(fits, Mapping)
        or not fits
        or not all(hasattr(fit, "posterior") for fit in fits.values())
    ):
        raise MnarError('`compare` takes a dict of names to fits, such as {"base": fit, "normal": other}.')
    if criterion is None:
        if mixtures := [name for name, fit in fits.items() if moves_responses(fit.model.built)]:
            warn(
                f"The parameters of {listing(mixtures)} are those under MAR, and ignore the pattern mixture. "
                "To see its effect, compare each fit's estimate of a Contrast or a Mean."
            )
        return side_by_side(fits, reference)
    if not isinstance(criterion, str) or criterion not in ("loo", "dic"):
        raise MnarError(f'`criterion` must be None, "loo" or "dic", not {criterion!r}.')
    _check_comparable({name: fit.model.spec for name, fit in fits.items()}, part)
    return _rank_by_loo(fits, part) if criterion == "loo" else _rank_by_dic(fits, part)


def scale_of(submodel: SubModel) -> tuple[Any, ...]:
    """Identify the scale of a sub-model's coefficients; those on equal scales can be compared."""
    family, transform = submodel.family, submodel.transform
    if family.logged and transform.is_identity:
        transform = family.line
    return "log" if transform.is_log else transform, family.link.name


def label_scales(spec: Spec) -> dict[str, tuple[Any, ...]]:
    """Give each label the scale of its sub-model, and that of any group effect that it multiplies."""
    scales = {spec.parameters[j].label: scale_of(each) for each in spec.submodels for j in each.parameters}
    for submodel in spec.submodels:
        family = submodel.family
        skewed = family.support == "real" and family.link.name == "identity" and not family.elliptical
        for term, place in (pair for each in submodel.predictors for pair in coefficient_terms(each)):
            if any(ref.effect for ref in term.refs):
                scales[spec.parameters[place].label] += scale_of(spec.interest)
            elif skewed and not term.parts:
                # The intercept of skewed errors is a location, which is not their mean.
                scales[spec.parameters[place].label] += (family.name,)
    return scales


def side_by_side(fits: Mapping[str, FitLike], reference: str | None) -> pd.DataFrame:
    """Give `compare`'s table of parameters."""
    if reference is None:
        reference = next((name for name in fits if str(name).lower() == "base"), next(iter(fits)))
    if not isinstance(reference, Hashable) or reference not in fits:
        raise MnarError(f"`reference` must be one of {list(fits)}, not {reference!r}.")
    summaries = {name: fit.summary()[["mean", "lower", "upper"]] for name, fit in fits.items()}
    labels = list(dict.fromkeys(label for name in (reference, *fits) for label in summaries[name].index))
    anchor, anchor_spec = summaries[reference]["mean"].reindex(labels), fits[reference].model.spec
    anchor_scales = label_scales(anchor_spec)
    columns = {}
    for name, summary in summaries.items():
        spec, table = fits[name].model.spec, summary.reindex(labels)
        scales = label_scales(spec) if scale_of(spec.interest) == scale_of(anchor_spec.interest) else {}
        alike = [label in scales and scales[label] == anchor_scales.get(label) for label in labels]
        gap = (table["mean"] - anchor).abs()
        large = (gap > RELATIVE_DIFFERENCE * anchor.abs()) & (gap > ABSOLUTE_DIFFERENCE)
        columns[name] = table.assign(differs=large & np.array(alike))
        if moves_responses(fits[name].model.built):
            columns[name] = columns[name].assign(note=UNDER_MAR)
    return pd.concat(columns, axis=1, names=["model", None])


def _people(spec: Spec) -> pd.Index:
    return pd.Index(spec.panel.people[loo.own_people(spec)]).astype(str)


def _modelled(spec: Spec, part: str) -> dict[str, np.ndarray]:
    """Describe the data that a part of the likelihood scores, whatever their order, coding or transform."""
    covered, given = loo.roles_of(spec, part)
    found: dict[str, list[np.ndarray]] = defaultdict(list)
    for submodel in spec.submodels:
        if submodel.role not in set(covered) - set(given):
            continue
        rows = own_rows(spec, submodel)
        values = spec.panel.variables[submodel.response].by_row[rows]
        if submodel.role == "missingness":
            # The same event is 1 under `observed` and 0 under `missing`.
            kind = "the reason for missing" if len(submodel.predictors) > 1 else "the missingness of"
            found[f"{kind} {submodel.subject}"].append((values != submodel.responding) * 1.0)
        else:
            kind = "continuous" if submodel.family.continuous else "discrete"
            values = values[~np.isnan(values)]
            if submodel.family.support == "levels":
                values = np.unique(values, return_counts=True)[1]
            found[f"{submodel.response} ({kind})"].append(values)
    return {name: np.sort(np.concatenate(parts)) for name, parts in found.items()}


def _check_comparable(specs: Mapping[str, Spec], part: str) -> None:
    (first, anchor), *others = specs.items()
    people, modelled = _people(anchor).sort_values(), _modelled(anchor, part)
    for name, spec in others:
        if not _people(spec).sort_values().equals(people):
            raise MnarError(
                f"{first!r} and {name!r} were fitted to different people ({len(people):,} and "
                f"{len(_people(spec)):,}), so no criterion can rank them. Compare their estimates instead."
            )
        theirs = _modelled(spec, part)
        if theirs.keys() != modelled.keys():
            raise MnarError(
                f"{first!r} models {sorted(modelled)}, but {name!r} models {sorted(theirs)}, so no criterion "
                "can rank them. Give both the same incomplete covariates and kind of missingness formula."
            )
        for variable, values in modelled.items():
            if values.shape != theirs[variable].shape or not np.allclose(values, theirs[variable], 1e-9, 0):
                raise MnarError(
                    f"{first!r} and {name!r} score different rows or values of {variable}, so no criterion "
                    "can rank them."
                )
    priors = [{label: spec.parameter(label) for label in spec.deltas} for spec in specs.values()]
    if part == "response" and any(delta.prior != 0.0 for deltas in priors for delta in deltas.values()):
        raise MnarError(
            "Under MNAR the observed responses are a selected sample, so the response part alone cannot rank "
            'models. Use part="joint".'
        )
    settings = {
        frozenset((label, delta.prior) for label, delta in deltas.items() if delta.fixed) for deltas in priors
    }
    if len(settings) > 1:
        warn(
            "These fits fix their deltas differently. The data tell deltas apart only through the assumed "
            "error distribution and functional forms, so do not choose a delta by this ranking."
        )


def _rank_by_loo(fits: Mapping[str, FitLike], part: str) -> pd.DataFrame:
    scores = {name: loo.loo(fit.model.spec, fit.posterior, part) for name, fit in fits.items()}
    pointwise = {
        name: scores[name].elpd_i.to_numpy()[np.argsort(_people(fit.model.spec), kind="stable")]
        for name, fit in fits.items()
    }
    best = max(pointwise.values(), key=np.sum)
    table = pd.DataFrame(
        [
            {
                "elpd": score.elpd,
                "se": score.se,
                "p": score.p,
                "elpd_diff": (pointwise[name] - best).sum(),
                "dse": np.sqrt(len(best) * (pointwise[name] - best).var()),
                "warning": score.warning,
            }
            for name, score in scores.items()
        ],
        index=pd.Index(fits, name="model"),
    )
    return table.sort_values("elpd", ascending=False)


def _rank_by_dic(fits: Mapping[str, FitLike], part: str) -> pd.DataFrame:
    scores = [loo.dic(fit.model.spec, fit.posterior, part) for fit in fits.values()]
    table = pd.DataFrame(scores, index=pd.Index(fits, name="model")).sort_values("dic")
    return table.assign(dic_diff=table["dic"] - table["dic"].min())
