"""From a definition to the joint model's `Spec`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.build import build_panel
from mnarformula.data.frames import is_blank, require_columns
from mnarformula.data.ledger import Ledger
from mnarformula.errors import MnarError
from mnarformula.families.base import Family
from mnarformula.families.lookup import get_family
from mnarformula.formula.binding import Constants
from mnarformula.formula.refs import Ref
from mnarformula.spec.absorbing import absorbing_code, settle
from mnarformula.spec.assemble import Assembler
from mnarformula.spec.auxiliaries import draft_auxiliaries
from mnarformula.spec.checks import check_response
from mnarformula.spec.covariates import CovariateModels
from mnarformula.spec.definition import CovariateModel, Definition, PatternMixture
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.imputed_terms import check_imputed_terms
from mnarformula.spec.interest import draft_interest
from mnarformula.spec.missingness import draft_missingness
from mnarformula.spec.pattern_mixture import check_mixture, lay_out_events, register_shifts
from mnarformula.spec.priors import ParameterTable
from mnarformula.spec.resolved import Priors, Reading, Resolved, Roles
from mnarformula.spec.roles import assign_roles
from mnarformula.spec.statements import Statements, read_statements
from mnarformula.spec.survey import with_survey
from mnarformula.spec.types import BY_WAVE, Spec


@dataclass(frozen=True)
class Inherited:
    """What comes from a parent model, and so is dropped, not refused, if it no longer applies."""

    priors: Collection[str] = ()
    impute: bool = False
    fill: bool = False


@dataclass(frozen=True, eq=False)
class Built:
    """A joint model, with the account of how it came from the user's arguments.

    Attributes
    ----------
    definition : Definition
        Without entries that no longer apply, and with each `Missingness.rows` as an array.
    columns : tuple of str
        The columns of the data that the model uses.
    constants : mapping
        The transform constants of the model of interest, as `Definition.constants` takes them.
    settled : mapping of str to ndarray
        For each covariate with an absorbing level, the missing slots whose value that level decides.
    roles : Roles
        Which variables are auxiliaries, and which are assumed unrelated to the response.
    covariate_models : mapping of str to CovariateModel
        What was chosen for them and for the covariates, as `Definition.covariate_models` takes it.
    """

    spec: Spec
    ledger: Ledger
    definition: Definition
    columns: tuple[str, ...]
    constants: Mapping[str, Constants]
    reading: Reading
    settled: Mapping[str, np.ndarray] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)
    covariate_models: Mapping[str, CovariateModel] = field(default_factory=dict)

    @property
    def resolved(self) -> Resolved:
        """What was decided beyond the arguments and the covariate models, as `Definition.resolved` takes it."""
        return Resolved(
            tuple(self.spec.position), self.reading, self.roles, self.constants, Priors.of(self.spec)
        )

    @property
    def pattern_mixture(self) -> PatternMixture | None:
        """The pattern-mixture assumption, if there is one; `spec` is then the MAR model."""
        return self.definition.pattern_mixture

    @property
    def deltas(self) -> list[str]:
        """The labels of the spec's deltas, or of the pattern mixture's shifts."""
        return list(self.spec.deltas if self.pattern_mixture is None else self.pattern_mixture.shifts)


def build(definition: Definition, inherited: Inherited | None = None) -> Built:
    """Check a definition against its data, and work out every sub-model and prior."""
    inherited = inherited or Inherited()
    statements = read_statements(definition, inherited.impute)
    family = get_family(definition.family, definition.link)
    in_use = {*statements.predictors, *statements.groups, *statements.main.left_names[1:]}
    fill = {name: rule for name, rule in definition.fill.items() if name in in_use or not inherited.fill}
    model_frame, settled = read_data(statements, family, fill)
    columns = tuple(name for name in definition.data.columns if name in model_frame.panel.variables)
    mixture = definition.pattern_mixture
    events = None if mixture is None else lay_out_events(model_frame, mixture)

    interest = draft_interest(model_frame, statements, family)
    check_response(model_frame, interest, statements.lower_bounds.get(interest.response))
    missingness, masks = draft_missingness(model_frame, statements.selections)
    _refuse_filled_deltas(model_frame, missingness, fill)
    roles = definition.resolved.roles or assign_roles(model_frame, statements, interest, missingness)
    variables = model_frame.panel.variables
    if codes := [
        name for name in roles.auxiliaries if name in statements.as_factor and not variables[name].levels
    ]:
        # Complete numbers under C() were left as numbers, but an auxiliary is modelled, so it needs its levels.
        return build(replace(definition, categorical=(*definition.categorical, *codes)), inherited)
    auxiliaries = draft_auxiliaries(model_frame, statements, roles, interest)
    covariates = CovariateModels(
        model_frame, statements, roles, [interest, *auxiliaries, *missingness]
    ).draft()
    for draft in (*covariates, *auxiliaries):
        check_response(model_frame, draft, statements.lower_bounds.get(draft.response))
    check_imputed_terms(model_frame, [*covariates, interest, *auxiliaries, *missingness])
    if mixture is not None and events is not None:
        check_mixture(model_frame, mixture, events, interest, _shift_only_column(statements))

    register = ParameterTable(definition.priors, inherited.priors)
    assembler = Assembler(model_frame, register, definition.resolved.labels)
    main = assembler.submodel(interest, definition.residuals, definition.residuals_by)
    after = [assembler.submodel(draft) for draft in (*auxiliaries, *missingness)]
    before = [assembler.submodel(draft) for draft in covariates]
    shifts = () if mixture is None else register_shifts(register, mixture)
    if mixture is not None:
        priors = {label: register.parameters[register.position[label]].prior for label in shifts}
        mixture = mixture.with_shifts(
            {label: size for label, size in priors.items() if isinstance(size, float)}
        )
    if outdated := register.outdated():
        kept = {key: entry for key, entry in definition.priors.items() if key not in outdated}
        return build(
            replace(definition, priors=kept), replace(inherited, priors={*inherited.priors} - {*outdated})
        )
    applied = replace(
        definition,
        priors=register.applied(),
        fill=fill,
        impute=tuple(
            each.given for each in statements.imputations if each.name not in statements.auxiliaries
        ),
        missingness=mixture
        or tuple(replace(given, rows=mask) for given, mask in zip(definition.selection, masks, strict=True)),
    )
    spec = Spec(
        model_frame.panel,
        (*before, main, *after),
        tuple(register.parameters),
        tuple(assembler.deltas),
        register.joint_priors(),
        events=events,
        shifts=shifts,
    )
    spec, ledger = with_survey(definition.resolved.priors.put_into(spec), model_frame.ledger, definition)
    constants = dict(zip(("mean", "sigma"), (design.constants for design in interest.designs), strict=False))
    constants["response"] = interest.transform.constants
    chosen = {draft.name: draft.resolved for draft in (*covariates, *auxiliaries) if draft.resolved}
    return Built(spec, ledger, applied, columns, constants, model_frame.reading, settled, roles, chosen)


def read_data(
    statements: Statements, family: Family, fill: Mapping[str, str]
) -> tuple[ModelFrame, dict[str, np.ndarray]]:
    """Make the panel; give also the missing slots whose values an absorbing level decides."""
    model_frame = _model_frame(statements, family, fill)
    settled = {
        each.name: settle(
            model_frame, each.name, absorbing_code(model_frame, each.name, each.given.absorbing)
        )
        for each in statements.imputations
        if each.given.absorbing is not None
    }
    return model_frame, settled


def _default_reading(statements: Statements, family: Family) -> Reading:
    by_wave = _has_parameters_by_wave(statements)
    # A lag in the model of interest is one wave long, so it needs values at a declared wave that has no rows.
    looks_back = any(call.function == "lag" for _, calls in statements.main.uses for call in calls)
    return Reading(
        keeps_unused_answers=family.ordinal,
        skips_empty_waves=by_wave,
        adds_empty_waves=looks_back and not by_wave,
        counts_empty_waves=True,
        absorbs_between_waves=True,
        shift_covariate=None,
    )


def _model_frame(statements: Statements, family: Family, fill: Mapping[str, str]) -> ModelFrame:
    definition, frame = statements.definition, statements.definition.data
    require_columns(frame, statements.predictors)
    factors = [*definition.categorical]
    factors += [name for name in statements.as_factor if not pd.api.types.is_numeric_dtype(frame[name])]
    if family.needs_factor or statements.main.success is not None:
        factors.append(statements.response)
    mixture = definition.pattern_mixture
    named = [] if mixture is None else [mixture.reference and mixture.reference[0]]
    if mixture is not None and not mixture.shifts_by_event:
        named.insert(0, mixture.shift_column)
    covariates = [*statements.predictors, *statements.main.left_names[1:], *filter(None, named)]
    reasons = [each.reason for each in statements.selections if each.reason is not None]
    for column in {statements.response, *covariates}.intersection(reasons):
        raise MnarError(
            f"{column!r} holds the reasons for missing responses, so no formula can also read it."
        )
    reading = definition.resolved.reading or _default_reading(statements, family)
    require_columns(frame, [*definition.varying, *filter(None, named)])
    if (shift := _shift_only_column(statements)) is not None and shift != reading.shift_covariate:
        if (is_blank(frame[shift]) & ~is_blank(frame[statements.response])).any():
            covariates.remove(shift)  # It is blank for some who answered, so it holds reasons.
            reasons.append(shift)
        else:
            reading = replace(reading, shift_covariate=shift)
    studies = _other_studies(statements)
    absorbing = [each.name for each in statements.imputations if each.given.absorbing is not None]

    def make(coded: Sequence[str] = (), waves: Sequence[Any] | None = definition.waves) -> ModelFrame:
        panel, ledger = build_panel(
            frame,
            response=statements.response,
            covariates=covariates,
            groups=statements.groups,
            id=definition.id,
            time=definition.time,
            waves=waves,
            entry=definition.entry,
            until=definition.until,
            categorical=[*factors, *coded],
            fill=fill,
            changing=[*absorbing, *definition.varying],
            first_only=statements.first_only,
            carried=reasons,
            scales=[statements.response] if reading.keeps_unused_answers else [],
            at_risk=bool(statements.selections),
            skip_empty_waves=reading.skips_empty_waves,
            external=studies,
        )
        panel = replace(panel, absorbs_between_waves=reading.absorbs_between_waves)
        return ModelFrame(frame, panel, ledger, reading, coded)

    model_frame = make()
    # Numbers under C() can be compared as they are, but can only be imputed, or labelled True, as a factor.
    coded = [
        name
        for name in statements.as_factor
        if (variable := model_frame.panel.variables[name]).levels is None
        and (np.isnan(variable.values).any() or pd.api.types.is_bool_dtype(frame[name]))
    ]
    declared = model_frame.ledger.declared_waves
    if reading.adds_empty_waves and len(declared) > len(model_frame.panel.waves):
        return make(coded, declared)
    return make(coded) if coded else model_frame


def _has_parameters_by_wave(statements: Statements) -> bool:
    """Whether the model of interest could say nothing about a wave at which nobody has a row."""
    definition, time = statements.definition, statements.definition.time
    if time not in definition.data.columns:
        return False
    is_factor = time in definition.categorical or not pd.api.types.is_numeric_dtype(definition.data[time])
    return definition.residuals in BY_WAVE or any(
        time in (formula.names if is_factor else formula.as_factor) for formula in statements.interest
    )


def _shift_only_column(statements: Statements) -> str | None:
    """Find the column by which a pattern mixture shifts, if nothing else in the model reads it."""
    definition, mixture = statements.definition, statements.definition.pattern_mixture
    if mixture is None or mixture.shifts_by_event:
        return None
    read: set[str | None] = {
        *statements.predictors,
        *statements.groups,
        *statements.main.left_names,
        *definition.fill,
    }
    read |= {
        *statements.auxiliaries,
        definition.id,
        definition.time,
        mixture.reference and mixture.reference[0],
    }
    return None if mixture.shift_column in read else mixture.shift_column


def _other_studies(statements: Statements) -> list[pd.DataFrame]:
    """List the frames of `extra_data`: that of the model of interest, and then those of `impute`."""
    sources = [(statements.definition.extra_data, statements.interest)]
    sources += [(each.given.extra_data, (each.formula,)) for each in statements.imputations]
    studies = []
    for study, formulas in sources:
        if study is not None:
            names = [name for each in formulas for name in (*each.names, *each.group_names)]
            required = [*formulas[0].left_names, *names]
            require_columns(
                study, [name for name in required if name in statements.definition.data], "`extra_data`"
            )
            studies.append(study)
    return studies


def _refuse_filled_deltas(
    model_frame: ModelFrame, missingness: Sequence[Draft], fill: Collection[str]
) -> None:
    filled = [name for name in fill if model_frame.panel.variables[name].varies_by == "row"]
    for draft in missingness:
        if any(draft.subject == name and Ref(name) in draft.refs for name in filled):
            raise MnarError(
                f"{draft.formula!r} depends on the unseen values of {draft.subject!r}, but `fill` puts known "
                f"values in their place. Take {draft.subject!r} out of `fill`, so that it is imputed."
            )
