"""Refuse a sub-model that its data cannot support."""

from collections.abc import Sequence

import numpy as np

from mnarformula.errors import MnarError, warn
from mnarformula.formula.refs import Ref
from mnarformula.spec.columns import Columns, dependencies, moments
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.types import Parameter, Residuals
from mnarformula.wording import counted, listing, show


def where(draft: Draft) -> str:
    """Name a sub-model in a message."""
    return f"the automatic model of {draft.response!r}" if draft.automatic else repr(draft.formula)


def check_response(model_frame: ModelFrame, draft: Draft, bound: float | None) -> None:
    """Check that the family suits the response, and that imputations stay above `bound`."""
    name, family = draft.response, draft.family
    variable = model_frame.panel.variables[name]
    if variable.levels is None and family.needs_factor and not (draft.resolved and draft.resolved.values):
        raise MnarError(f"The {family.name} family needs a factor. List {name!r} in `categorical`.")
    if variable.levels is not None and (
        family.support != "levels" or (family.binary and len(variable.levels) > 2)
    ):
        suited = (
            "'bernoulli'"
            if len(variable.levels) <= 2
            else "'categorical', or 'cumulative' if they are ordered"
        )
        raise MnarError(
            f"{name!r} is a factor with the levels {listing(variable.levels)}, which the {family.name} "
            f"family cannot describe. Use the family {suited}; or if it should hold numbers, convert it."
        )
    if draft.role == "interest" and not family.continuous and not draft.transform.is_identity:
        raise MnarError(f"The {family.name} family cannot take a transformed response. Write {name!r} alone.")
    raw = model_frame.values(name, draft.rows)
    y = draft.transform.forward(raw)
    family.check(y, name)
    if draft.role == "interest" or variable.levels is not None:
        seen = (
            raw[~np.isnan(raw)] if draft.role == "interest" else variable.values[~np.isnan(variable.values)]
        )
        if np.ptp(seen) == 0 and draft.trials is None:
            only = f"{seen[0]:g}" if variable.levels is None else repr(variable.levels[int(seen[0])])
            raise MnarError(f"Every observed value of {name!r} is {only}, so there is nothing to model.")

    if bound is not None and variable.levels is None and np.isnan(raw).any():
        discrete = not family.continuous
        ends = np.array([0.0, 1.0]) if discrete else family.line.inverse(np.array([-1e30, 1e30]))
        with np.errstate(all="ignore"):
            lowest = draft.transform.inverse(ends).min()
        if lowest < bound or (discrete and lowest == bound and np.nanmin(raw) > bound):
            raise MnarError(
                f"A formula takes a log or a root of {name!r}, but {where(draft)} with the {family.name} "
                f"family could impute values of {bound:g} or less. Model it on the log scale, or with the "
                "lognormal or gamma family."
            )


def check_columns(
    model_frame: ModelFrame, draft: Draft, columns: Columns, informed: np.ndarray, thresholds: bool
) -> None:
    """Refuse a coefficient that the data cannot tell from others, unless a user's prior `informed` it."""
    seen = ~np.isnan(model_frame.values(draft.response, draft.rows))
    constant = thresholds or bool((columns.intercept & ~informed).any())
    places = np.flatnonzero(~informed & ~columns.intercept)
    matrix = columns.matrix[seen][:, places]
    gaps = np.isnan(matrix).any(axis=0)
    for column, others in dependencies(matrix, constant).items():
        # A missingness term may be constant where it is observed, and differ where it is not.
        if draft.role == "missingness" and gaps[column] and not others:
            continue
        if _reads_unchosen_level(model_frame, columns, places[column]):
            continue
        label, partners = columns.labels[places[column]], [columns.labels[places[other]] for other in others]
        _refuse_unseen_level(model_frame, draft, columns, places[[column, *others]], seen)
        involved = columns.matrix[:, places[[*others, column]]]
        rows = "the rows at risk" if draft.role == "missingness" else "its rows"
        if not seen.all() and len(others) not in dependencies(involved, constant):
            rows = f"the rows where {draft.response!r} is observed"
        fault = f"is a linear combination of {listing(partners, 8)}" if partners else "is constant"
        scarce = ""
        if seen.sum() <= places.size:
            scarce = f" There are only {seen.sum():,} observed values for {places.size:,} columns."
        raise MnarError(
            f"In {where(draft)}, the column {label!r} {fault} on {rows}, so its coefficient cannot be "
            f"estimated.{scarce} Remove {'one of these terms' if partners else 'it'}, or give it a prior of "
            "your own."
        )


def _reads_unchosen_level(model_frame: ModelFrame, columns: Columns, place: int) -> bool:
    """Whether a column reads a response whose scale has an answer that only imputations can have."""
    name = model_frame.ledger.response
    response = model_frame.panel.variables[name]
    term = next(term for term, span in zip(columns.terms, columns.spans, strict=True) if place in span)
    if response.levels is None or all(ref.name != name for ref in term.refs):
        return False
    return not np.isin(range(len(response.levels)), response.values).all()


def _refuse_unseen_level(
    model_frame: ModelFrame, draft: Draft, columns: Columns, places: np.ndarray, seen: np.ndarray
) -> None:
    terms = [
        term for term, span in zip(columns.terms, columns.spans, strict=True) if np.isin(span, places).any()
    ]
    for ref in sorted({ref for term in terms for ref in term.refs if not ref.effect}):
        levels = model_frame.panel.variables[ref.name].levels
        values = model_frame.panel.read(ref, draft.rows)
        unseen = np.setdiff1d(values[~np.isnan(values)], values[seen])
        if levels is not None and unseen.size:
            raise MnarError(
                f"{ref.name!r} has the level {listing(levels[int(code)] for code in unseen)} only where "
                f"{draft.response!r} is missing, so {where(draft)} cannot estimate its effect. Merge it with "
                "another level, or give the term a prior of your own."
            )


def check_residual_variation(model_frame: ModelFrame, draft: Draft, columns: Columns) -> None:
    """Refuse a continuous response that its predictors give exactly, since its scale would shrink to 0."""
    y = draft.family.line.forward(
        draft.transform.forward(model_frame.panel.read(Ref(draft.response), draft.rows))
    )
    seen = ~np.isnan(y)
    matrix = np.column_stack([columns.matrix[seen][:, ~columns.intercept], y[seen]])
    last = matrix.shape[1] - 1
    others = dependencies(matrix, bool(columns.intercept.any())).get(last)
    if others is None or (seen.sum() <= len(others) + 2 and moments(y[:, None])[1][0] > 0):
        return
    labels = np.array(columns.labels)[~columns.intercept][others].tolist()
    fault = f"follows exactly from {listing(labels, 8)}" if labels else "is constant"
    name, remedy = draft.response, "Remove the term that restates it."
    if draft.role == "covariate":
        by_rule = f", or pass fill={{{name!r}: 'shift'}} or 'carry'" if model_frame.ledger.time else ""
        remedy = f"Work out its missing values in the data{by_rule}."
    raise MnarError(
        f"Wherever it is observed in {where(draft)}, {name!r} {fault}, so there is no error to model. "
        f"{remedy}"
    )


def check_correlations(
    model_frame: ModelFrame, draft: Draft, residuals: Residuals, parameters: Sequence[Parameter]
) -> None:
    """Warn of a free correlation between residuals on which no person's observed responses bear."""
    rows = draft.rows[~np.isnan(model_frame.values(draft.response, draft.rows))]
    for arm, covariance in enumerate(residuals.covariances):
        own = rows[residuals.arm_of_row[rows] == arm]
        _check_correlations(model_frame, draft, residuals.kind, covariance.correlation, own, parameters)


def _check_correlations(
    model_frame: ModelFrame,
    draft: Draft,
    kind: str,
    numbers: np.ndarray,
    rows: np.ndarray,
    parameters: Sequence[Parameter],
) -> None:
    panel = model_frame.panel
    free = np.array([not parameters[number].fixed for number in numbers], dtype=bool)
    if kind in ("ar1", "cs"):
        if not free.any() or np.bincount(panel.person[rows]).max() > 1:
            return
        fault, remedy = "twice, so the correlation of residuals", "Use independent residuals, or fix 'rho'."
    else:
        seen = np.zeros((len(panel.people), len(panel.waves)))
        seen[panel.person[rows], panel.wave[rows]] = 1
        later, earlier = np.tril_indices(len(panel.waves), -1)
        apart = np.flatnonzero(free & ~np.isin(numbers, numbers[(seen.T @ seen)[later, earlier] > 0]))
        if not apart.size:
            return
        pairs = [f"{show(panel.waves[earlier[pair]])} and {show(panel.waves[later[pair]])}" for pair in apart]
        more = f" (or {counted(len(pairs) - 6, 'more pair')})" if len(pairs) > 6 else ""
        labels = listing((parameters[number].label for number in numbers[apart]), 6)
        fault = f"at both {model_frame.ledger.time} {', or both '.join(pairs[:6])}{more}, so {labels}"
        remedy = "Imputations across such a pair depend on it. Merge the waves, or use ar1 or cs residuals."
    message = f"Nobody has {draft.response!r} observed {fault} can only come from the prior. {remedy}"
    model_frame.note(message)
    warn(message)
