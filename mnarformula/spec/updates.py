"""Make one model from another: with some arguments changed, or on its complete cases."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.frames import is_blank
from mnarformula.data.restore import completed_frame
from mnarformula.errors import MnarError, warn
from mnarformula.formula.expressions import Indicators
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.refs import Ref
from mnarformula.inputs import is_finite
from mnarformula.spec.arguments import as_fields
from mnarformula.spec.build import Built, Inherited
from mnarformula.spec.columns import observed_on
from mnarformula.spec.definition import Definition, GivenPrior, Impute, PriorEntry
from mnarformula.spec.priors import WILDCARDS, prior_keys
from mnarformula.spec.resolved import Resolved
from mnarformula.spec.statements import read_statements
from mnarformula.spec.types import BY_WAVE
from mnarformula.wording import listing, squeeze


def updated(built: Built, parent: Definition, changes: Mapping[str, Any]) -> tuple[Definition, Inherited]:
    """Apply `changes`, named as `Model`'s arguments, to the definition of `built`; say what is inherited."""
    fields = as_fields(changes)
    if parent.selection and not replace(parent, **fields).selection:
        # Gaps that are random given a variable are not so without it.
        fields.setdefault("auxiliary", with_auxiliaries(built, built.roles.unasked))
    kept = dict(parent.priors)
    if "missingness" in changes and built.spec.shifts:
        # A new assumption states its own shifts.
        kept = {key: entry for key, entry in kept.items() if squeeze(key).partition("[")[0] != "shift"}
        fields.setdefault("priors", kept)
    residuals = {(each.residuals, each.residuals_by) for each in (parent, replace(parent, **fields))}
    if len(residuals) > 1 and any(kind in BY_WAVE for kind, _ in residuals):
        # These keys stand for one number on one side, and for one a wave or pair of waves on the other.
        kept = {
            key: entry
            for key, entry in kept.items()
            if squeeze(key) != "rho" and not (squeeze(key) == "sigma" and _is_by_label(entry))
        }
        if "priors" not in changes:
            fields["priors"] = kept
    if "priors" in changes:
        # An entry of None, or None for them all, goes back to the default.
        replaced = set(map(squeeze, (*(changes["priors"] or {}), *fields["priors"])))
        kept = {key: entry for key, entry in kept.items() if squeeze(key) not in replaced}
        kept = {} if changes["priors"] is None else kept
        fields["priors"] = kept | fields["priors"]
    if fields.get("family", parent.family) != parent.family:
        fields.setdefault("link", None)
    if "data" in fields:
        fields["constants"] = {}
    saved = _still_resolved(built, replace(parent, **fields), changes)
    # New priors are for the labels that the model has now.
    fields["covariate_models"] = built.covariate_models if saved or changes.keys() <= {"priors"} else {}
    fields["resolved"] = saved or Resolved()
    return replace(parent, **fields), Inherited(set(kept), "impute" not in changes, "fill" not in changes)


def _still_resolved(built: Built, new: Definition, changes: Mapping[str, Any]) -> Resolved | None:
    """Keep what a saved model was built with, if only its priors or its assumption about the gaps change."""
    old, spec, roles = built.definition, built.spec, built.roles
    if not old.resolved.labels or changes.keys() - {"priors", "missingness"}:
        return None
    freed = [spec.position[label] for label in spec.shifts]
    if "missingness" in changes:
        if any(each.pattern_mixture and each.pattern_mixture.events for each in (old, new)):
            return None  # The events decide which responses the fit sees.
        if (old.selection or new.selection) and (roles.outside or roles.unasked):
            return None  # The missingness formulas decide these roles.
        if {*read_statements(old, True).predictors} != {*read_statements(new, True).predictors}:
            return None
        freed += [place for submodel in spec.missingness for place in submodel.parameters]
    entries = changes.get("priors", {})
    named = {squeeze(key): entry for key, entry in (entries or {}).items()}
    for submodel in spec.submodels:
        own = submodel.parameters
        reached = {
            place: named[key]
            for place in own
            for key in map(squeeze, prior_keys(spec.parameters[place]))
            if key in named
        }
        # Default priors are joint, so one that is asked for brings those of its whole sub-model.
        reset = any(entry is None and place not in spec.delta_places for place, entry in reached.items())
        wildcard = submodel.role == "interest" and not named.keys().isdisjoint(WILDCARDS)
        freed += own if entries is None or reset or wildcard else reached
    return _without_priors(old.resolved, {spec.parameters[place].label for place in freed})


def _without_priors(resolved: Resolved, labels: Collection[str]) -> Resolved:
    return replace(resolved, priors=resolved.priors.without(labels))


def with_auxiliaries(built: Built, names: Sequence[str]) -> tuple[str | Impute, ...]:
    """Give the `auxiliary` argument that lists some more of a model's variables, each read as it is now."""
    entries = []
    for name in names:
        text = name_node(name).text
        if name in built.ledger.first_wave_only:
            text = f"first({text})"
        is_factor = built.spec.panel.variables[name].levels is not None
        if is_factor and pd.api.types.is_numeric_dtype(built.definition.data[name]):
            text = f"C({text})"
        entries.append(text)
    return (*entries, *built.definition.auxiliary)


def _is_by_label(entry: PriorEntry) -> bool:
    values = entry.args.values() if isinstance(entry, GivenPrior) else [entry]
    return any(isinstance(value, tuple) for value in values)


def with_deltas(built: Built, values: Mapping[str, float]) -> Built:
    """Fix some deltas, or set some of a pattern mixture's shifts, leaving all else as it was built."""
    definition, mixture = built.definition, built.pattern_mixture
    labels = built.deltas
    if not set(values) <= set(labels) or not all(map(is_finite, values.values())):
        raise MnarError(f"Give finite numbers for some of the deltas {labels}, not {dict(values)}.")
    values = {label: float(value) for label, value in values.items()}
    if mixture is not None:
        definition = replace(definition, missingness=mixture.with_shifts(values))
        values = {label: value for label, value in values.items() if label in built.spec.shifts}
        if not values:
            return replace(built, definition=definition)
    kept = {
        key: entry for key, entry in definition.priors.items() if squeeze(key) not in map(squeeze, values)
    }
    definition = replace(
        definition, priors=kept | values, resolved=_without_priors(definition.resolved, values)
    )
    return replace(built, spec=built.spec.fixing(values), definition=definition)


def complete_rows(built: Built) -> np.ndarray:
    """Mark the panel's rows of the people who are complete in the model of interest, before `fill`."""
    person = built.spec.panel.person
    return np.bincount(person, ~_known_rows(built) | built.spec.panel.external)[person] == 0


def _listwise_rows(built: Built) -> np.ndarray:
    """Mark the complete rows, whatever else is missing for their people."""
    if any(ref.lag or ref.first for each in built.spec.interest.all_predictors for ref in each.refs):
        raise MnarError(
            "Deleting rows would delete values that lag() or first() reads. Put those in columns of their "
            "own, or leave out rows=True."
        )
    return _known_rows(built) & ~built.spec.panel.external


def usable_rows(built: Built) -> np.ndarray:
    """List the rows of the model of interest on which everything that it reads was observed."""
    rows = np.intersect1d(np.flatnonzero(_known_rows(built)), built.spec.interest.rows)
    if not rows.size:
        raise MnarError("No row is complete in the variables of the model of interest.")
    _warn_of_lost_references(built, rows)
    return rows


def _known_rows(built: Built) -> np.ndarray:
    panel, ledger, interest = built.spec.panel, built.ledger, built.spec.interest

    def known(name: str) -> np.ndarray:
        variable = panel.variables[name]
        # A value that belongs to a person, a wave or a cluster is known wherever it was carried.
        carried = variable.varies_by != "row" and name not in built.definition.fill
        return ~np.isnan(variable.by_row) if carried else ledger.observed[name]

    complete = known(interest.response).copy()
    refs = {ref for predictor in interest.all_predictors for ref in predictor.refs}
    refs |= {
        Ref(name) for group in interest.groups for name in group.columns if name in built.definition.fill
    }
    for ref in refs:
        complete[interest.rows] &= known(ref.name)[panel.rows_of(ref, interest.rows)]
    return complete


def complete_cases(built: Built, listwise: bool = False) -> tuple[Definition, Inherited]:
    """Define the model of interest alone, on the complete cases and with the same transform constants."""
    panel, ledger, parent = built.spec.panel, built.ledger, built.definition
    rows = np.flatnonzero(_listwise_rows(built) if listwise else complete_rows(built))
    if not rows.size:
        who = "Nobody is" if parent.id and not listwise else "No row is"
        raise MnarError(
            f"{who} complete in the variables of the model of interest, so there are no complete cases."
        )
    _warn_of_lost_references(built, rows)
    positions = np.sort(panel.source[rows])
    data = parent.data.iloc[positions].copy()
    carried = [
        name
        for name in built.columns
        if panel.variables[name].varies_by != "row" and not ledger.observed[name][rows].all()
    ]
    if carried:
        # The row that held a wave's or a cluster's value may be among those left out.
        whole = completed_frame(parent.data, panel, ledger, {})
        for name in carried:
            data[name] = whole[name].array[positions]
    for name in parent.design_columns:
        # It may be written only on a row that is left out.
        holders = (panel.source >= 0) & ~is_blank(parent.data[name])[panel.source]
        people = panel.person[rows[np.argsort(panel.source[rows])]]
        data[name] = parent.data[name].array[panel.highest(panel.source, holders)[people]]
    if parent.until is not None:
        # So may the end of follow-up, and without it the later waves would come back as absent ones.
        stated = parent.data[parent.until].mask(is_blank(parent.data[parent.until]))
        data[parent.until] = (
            stated.groupby(pd.factorize(parent.data[parent.id])[0]).transform("first").array[positions]
        )
    if listwise and parent.time is not None and built.spec.interest.residuals is None:
        # Without waves, the deleted rows do not come back as absent ones.
        if panel.variables[parent.time].levels is not None:
            data[parent.time] = pd.Categorical(
                data[parent.time], ledger.labels[parent.time], panel.variables[parent.time].ordered
            )
        parent = replace(parent, time=None, waves=None, entry=None, until=None)
    definition = replace(
        parent,
        data=data,
        missingness=(),
        impute=(),
        auxiliary=(),
        fill={},
        extra_data=None,
        constants=built.constants,
        # A column that varies for few of these people is no more of a slip than it was before.
        varying=tuple(
            name for name in built.columns if panel.variables[name].varies_by == "row" and name in parent.data
        ),
    )
    return replace(definition, covariate_models={}, resolved=Resolved()), Inherited(set(parent.priors))


def _warn_of_lost_references(built: Built, rows: np.ndarray) -> None:
    """Warn where the same label would stand for another contrast among the complete `rows`."""
    panel, interest = built.spec.panel, built.spec.interest
    rows = np.intersect1d(rows, interest.rows)
    lookup = observed_on(panel, rows)
    lost = [
        name
        for predictor in interest.all_predictors
        for term in predictor.all_terms
        for name, part in zip(term.part_names, term.parts, strict=True)
        if isinstance(part.expand, Indicators)
        and len(part.expand.values) < len(part.domain or ())
        and np.isin(values := np.unique(part.argument(lookup)), part.expand.values).all()
        and values.size > 1
    ]
    if interest.family.needs_factor and lookup(Ref(interest.response)).all():
        lost.append(interest.response)
    if lost and rows.size:
        warn(
            f"No complete case has the first level of {listing(dict.fromkeys(lost))}, so another is the "
            "reference, and those coefficients do not compare with the full model's. Choose a reference that "
            "the complete cases have."
        )
