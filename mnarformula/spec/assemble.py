"""Give each draft its parameters, and so make it a sub-model."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.families.discrete import threshold_starts
from mnarformula.families.flexible import TwoPart
from mnarformula.families.lookup import get_family
from mnarformula.formula.aliases import Aliases
from mnarformula.formula.terms import Design, GroupTerm, Term, level_label
from mnarformula.limits import MAX_PARAMETERS
from mnarformula.spec import checks
from mnarformula.spec.columns import Columns, evaluate, moments, observed_on
from mnarformula.spec.defaults import (
    Scale,
    coefficient_defaults,
    group_sd_defaults,
    log_sigma_scale,
    response_scale,
    threshold_prior,
)
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.empty_cells import without_empty_cells
from mnarformula.spec.groups import group_effects
from mnarformula.spec.labels import indexed
from mnarformula.spec.missingness import is_delta
from mnarformula.spec.priors import ParameterTable
from mnarformula.spec.residuals import correlated_residuals
from mnarformula.spec.types import (
    BY_WAVE,
    Distribution,
    GroupEffects,
    Parameter,
    Predictor,
    PriorCorrelation,
    SubModel,
)
from mnarformula.wording import listing

_UNCORRELATED = 1e-9  # a correlation that is only rounding error


class Assembler:
    """Turns drafts into sub-models; the model of interest comes first, since others may read its effects."""

    def __init__(
        self, model_frame: ModelFrame, register: ParameterTable, saved: Collection[str] = ()
    ) -> None:
        self._saved = set(saved)  # the labels of a saved model
        self.model_frame = model_frame
        self.register = register
        self.deltas: list[str] = []
        self._effects: dict[str, float] = {}  # a rough SD for each group effect of the model of interest

    def submodel(self, draft: Draft, residuals: str = "independent", by: str | None = None) -> SubModel:
        """Add a draft's parameters."""
        model_frame, family = self.model_frame, draft.family
        self._check_effects(draft)
        draft = replace(draft, name=self._free_name(draft))
        prefix = f"{draft.name}_" if draft.name else ""
        informative = self._informative_rows(draft)
        y = draft.transform.forward(model_frame.values(draft.response, informative))
        w = family.line.forward(y)
        design = draft.design
        if family.ordinal:  # The thresholds do the intercept's work.
            design = replace(design, terms=tuple(term for term in design.terms if term.name != "Intercept"))
        shares = y if draft.trials is None else y / np.maximum(draft.trials[informative], 1)
        predictors, columns, joint = self._predictors(draft, design, prefix, self._scales(draft, shares))

        auxiliary, log_sigma, correlated = {}, None, None
        for name, default in family.auxiliary_defaults(w).items():
            prior = Distribution(default.distribution, default.arguments)
            parameter = Parameter(prefix + name, prefix + name, prior, default.domain, default.start)
            if name == "sigma" and residuals != "independent":
                correlated = correlated_residuals(
                    model_frame, self.register, draft, columns, residuals, by, parameter
                )
            if name == "sigma" and draft.sigma is not None:
                scale = log_sigma_scale(default.start, self._mean_offset(draft.sigma, draft.rows))
                (log_sigma,), _, own = self._predictors(draft, draft.sigma, f"{prefix}sigma_", {None: scale})
                joint += own
            elif name != "sigma" or residuals not in BY_WAVE:
                auxiliary[name] = self.register.add([parameter])
        if residuals != "independent" and correlated is None:
            raise MnarError(
                f"The {family.name} family cannot have {residuals} residuals. Use a term such as (1|id)."
            )
        if correlated is not None:
            checks.check_correlations(model_frame, draft, correlated, self.register.parameters)
        if family.ordinal:
            auxiliary["threshold"] = self._thresholds(draft, prefix, w)
        scale_is_free = not any(self.register.parameters[each].fixed for each in auxiliary.get("sigma", []))
        if "sigma" in family.auxiliary and family.link.name == "identity" and scale_is_free:
            checks.check_residual_variation(model_frame, draft, columns)
        return SubModel(
            name=draft.name,
            role=draft.role,
            formula=draft.formula,
            response=draft.response,
            transform=draft.transform,
            family=family,
            rows=draft.rows,
            predictors=predictors,
            auxiliary=auxiliary,
            log_sigma=log_sigma,
            trials=draft.trials,
            absorbing=draft.absorbing,
            residuals=correlated,
            subject=draft.subject,
            event=draft.event,
            automatic=draft.automatic,
            eligible=draft.eligible,
            prior_correlations=joint,
        )

    def _free_name(self, draft: Draft) -> str:
        """Keep a covariate model's labels apart from those of columns such as ``bmi_age``."""
        labels = [*(label for term in draft.design.terms for label in term.labels), *draft.family.auxiliary]
        clash = any(f"{draft.name}_{label}" in self.register.position for label in labels)
        return f"{draft.name}_model" if clash and draft.role in ("covariate", "auxiliary") else draft.name

    def _informative_rows(self, draft: Draft) -> np.ndarray:
        """Find the rows whose observed response says something about the parameters."""
        rows = draft.rows[~np.isnan(self.model_frame.values(draft.response, draft.rows))]
        if draft.absorbing is not None:
            before = self.model_frame.panel.read(self.model_frame.panel.preceding(draft.response), rows)
            free = rows[before != draft.absorbing]
            return free if free.size else rows
        return rows

    def _check_effects(self, draft: Draft) -> None:
        for ref in draft.design.refs:
            if ref.effect and ref.name not in self._effects:
                known = f"It has {listing(self._effects, 12)}." if self._effects else "It has no group terms."
                raise MnarError(
                    f"The model of interest has no group effect {ref.name!r} for ranef() to read. {known}"
                )

    def _scales(self, draft: Draft, y: np.ndarray) -> dict[str | None, Scale]:
        """Scale each predictor of the mean, under its level of the response or under None."""
        family, offset = draft.family, self._mean_offset(draft.design, draft.rows)
        if isinstance(family, TwoPart):
            heap, grouped = family.in_heap(y), bool(draft.design.groups)
            return {
                None: response_scale(family, y[heap == 0], offset, False, grouped),
                "heap": response_scale(get_family("bernoulli"), heap, offset, False, grouped),
            }
        beyond_first = (y > 0) * 1.0 if family.support == "levels" else y
        scale = response_scale(
            family, beyond_first, offset, draft.role == "interest", bool(draft.design.groups)
        )
        if not family.nominal:
            return {None: scale}
        levels = self.model_frame.panel.variables[draft.response].levels or ()
        counts = np.bincount(y.astype(int), minlength=len(levels)) + 0.5
        return {
            level_label(level): replace(
                scale,
                location=float(np.log(count / counts[0])) - (offset or 0.0),
                prior_mean=-(offset or 0.0),
            )
            for level, count in zip(levels[1:], counts[1:], strict=True)
        }

    def _mean_offset(self, design: Design, rows: np.ndarray) -> float | None:
        if not design.offsets:
            return None
        return float(
            moments(evaluate(design.offsets, observed_on(self.model_frame.panel, rows), rows.size))[0].sum()
        )

    def _predictors(
        self, draft: Draft, design: Design, prefix: str, scales: dict[str | None, Scale]
    ) -> tuple[tuple[Predictor, ...], Columns, tuple[PriorCorrelation, ...]]:
        """Make one predictor for each of `scales`; give also their columns, and their priors' correlations."""
        register, interest = self.register, draft.role == "interest"
        design, aliases = self._estimable(draft, design, prefix, list(scales))
        columns = Columns.of(design.terms, self.model_frame.panel, draft.rows, self._effects)
        if len(register.parameters) + len(columns.labels) * len(scales) > MAX_PARAMETERS:
            raise MnarError(
                f"With {checks.where(draft)} the model has more than {MAX_PARAMETERS:,} parameters. Merge "
                "the levels of large factors, or give `impute` shorter formulas."
            )
        deltas = np.array(
            [is_delta(self.model_frame, draft, term) for term in design.terms for _ in term.labels],
            dtype=bool,
        )
        lookup = observed_on(self.model_frame.panel, draft.rows)
        defaults = {}
        for level, scale in scales.items():  # Their priors differ only in location.
            defaults[level], correlation = coefficient_defaults(
                columns, lookup, deltas, scale, draft.family.ordinal
            )
        numbers = np.zeros((len(columns.labels), len(scales)), dtype=int)
        names = [term.name for term in design.terms for _ in term.labels]
        for name, run in groupby(range(len(names)), names.__getitem__):
            places = list(run)
            term = [
                replace(found[place], label=prefix + indexed(found[place].label, level), term=prefix + name)
                for place in places
                for level, found in defaults.items()
            ]
            wildcard = "common" if not prefix and name != "Intercept" else ""
            numbers[places] = register.add(term, wildcard, centre_given=interest).reshape(len(places), -1)
        self.deltas += [register.parameters[number].label for number in numbers[deltas].ravel()]
        if not draft.automatic:
            informed = np.isin(numbers, list(register.informed)).all(axis=1)
            checks.check_columns(self.model_frame, draft, columns, informed, draft.family.ordinal)

        by_factor: dict[tuple[str, ...], list[GroupTerm]] = {}
        for group in design.groups:
            by_factor.setdefault(group.factor, []).append(group)
        centres = np.where(columns.intercept, 0.0, columns.mean)
        predictors = tuple(
            Predictor(
                design.terms,
                numbers[:, place].copy(),
                centres,
                tuple(self._group(draft, groups, prefix, level, scale) for groups in by_factor.values()),
                design.offsets,
                aliases,
            )
            for place, (level, scale) in enumerate(scales.items())
        )
        return (
            predictors,
            columns,
            self._prior_correlations(numbers[~deltas], correlation[~deltas][:, ~deltas]),
        )

    def _prior_correlations(self, numbers: np.ndarray, matrix: np.ndarray) -> tuple[PriorCorrelation, ...]:
        """Tie together those of the coefficients `numbers` (columns, predictors) that kept their defaults."""
        # A categorical response's levels are alike, so their differences from the reference correlate by 1/2.
        matrix = np.kron(matrix, (1 + np.eye(numbers.shape[1])) / 2)
        kept = ~np.isin(numbers.ravel(), list(self.register.chosen))
        kept &= (np.abs(matrix[:, kept]) > _UNCORRELATED).sum(axis=1) > 1
        return (PriorCorrelation(numbers.ravel()[kept], matrix[np.ix_(kept, kept)]),) if kept.any() else ()

    def _estimable(
        self, draft: Draft, design: Design, prefix: str, levels: list[str | None]
    ) -> tuple[Design, Aliases]:
        """Leave out the columns that no row can have, except deltas, saved ones and those given a prior."""
        if draft.automatic:
            return design, Aliases()

        def stays(term: Term, label: str) -> bool:
            keys = [prefix + term.name, *(prefix + indexed(label, level) for level in levels)]
            wanted = any(map(self.register.is_given, keys)) or not self._saved.isdisjoint(keys[1:])
            return wanted or is_delta(self.model_frame, draft, term)

        return without_empty_cells(self.model_frame, draft, design, stays)

    def _group(
        self, draft: Draft, groups: Sequence[GroupTerm], prefix: str, level: str | None, scale: Scale
    ) -> GroupEffects:
        terms = [term for group in groups for term in group.terms]
        columns = Columns.of(terms, self.model_frame.panel, draft.rows, self._effects)
        effects = group_effects(self.model_frame, self.register, draft, groups, columns, scale, prefix, level)
        if draft.role == "interest":
            rough = [default.start for default in group_sd_defaults(columns, scale)]
            self._effects |= dict(zip(effects.labels, rough, strict=True))
        return effects

    def _thresholds(self, draft: Draft, prefix: str, w: np.ndarray) -> np.ndarray:
        variable = self.model_frame.panel.variables[draft.response]
        levels = len(variable.levels or (draft.resolved.values if draft.resolved else ()))
        term = [
            Parameter(
                f"{prefix}threshold[{place}]",
                f"{prefix}threshold",
                threshold_prior(bool(draft.design.groups)),
                start=float(start),
                centred=True,
            )
            for place, start in enumerate(threshold_starts(draft.family, w, levels))
        ]
        numbers = self.register.add(term)
        fixed = [
            self.register.parameters[number].prior
            for number in numbers
            if self.register.parameters[number].fixed
        ]
        if fixed and (len(fixed) < len(term) or (np.diff(np.array(fixed)) <= 0).any()):
            raise MnarError(f"To fix {prefix}threshold, give all {len(term)} of them, in increasing order.")
        return numbers
