"""Draft a model for every missing value that is not a response of the model of interest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mnarformula.errors import MnarError, warn
from mnarformula.spec.absorbing import absorbing_code
from mnarformula.spec.automatic import AutomaticModels
from mnarformula.spec.candidates import nonlinear_variables
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.resolved import Roles
from mnarformula.spec.statements import Imputation, Statements

# The fewest observed values from which a first-wave or a transition model is made.
_FEWEST = 3


class CovariateModels:
    """Drafts the covariate models that the other sub-models, and then these themselves, call for."""

    def __init__(
        self, model_frame: ModelFrame, statements: Statements, roles: Roles, others: Sequence[Draft]
    ) -> None:
        self.model_frame = model_frame
        self.statements = statements
        self.roles = roles
        self.interest = others[0]
        self.drafts = list(others)
        self.given = {imputation.name: imputation for imputation in statements.imputations}
        variables = model_frame.panel.variables
        self.automatic = AutomaticModels(model_frame, statements, self.interest)
        fixed = {model_frame.ledger.id, model_frame.ledger.time, *statements.groups}
        for name in fixed.intersection(self.given):
            raise MnarError(f"{name!r} is an id, a time or a group, and those are never imputed.")
        self.order = self._ordered(
            [
                name
                for name in roles.before_response
                if name in self.given or (name not in fixed and np.isnan(variables[name].values).any())
            ]
        )

    def draft(self) -> list[Draft]:
        """Return the covariate models, each after those that it reads."""
        model_frame, response = self.model_frame, self.interest.response
        # Complete cases can still have gaps that no lag reaches, and those need no model.
        named = self.given if self.statements.definition.is_complete_cases else self.order
        wanted = {name: self._gaps(name) & model_frame.own for name in self.order if name in named}
        for name, gaps in wanted.items():
            if name in self.given or gaps.any():
                self._start(name)
        before = np.setdiff1d(np.flatnonzero(model_frame.own), self.interest.rows, assume_unique=True)
        if self.interest.trials is None and (~self._gaps(response)[before]).sum() >= _FEWEST:
            wanted[response] = self._gaps(response) & model_frame.own
        while self._cover(wanted):
            pass
        rank = {name: place for place, name in enumerate([*self.order, response])}
        found = [draft for draft in self.drafts if draft.role == "covariate"]
        return sorted(found, key=lambda draft: (rank[draft.response], draft.name == draft.response))

    def _gaps(self, name: str) -> np.ndarray:
        return np.isnan(self.model_frame.panel.variables[name].by_row)

    def _ordered(self, names: list[str]) -> list[str]:
        """Put the coarsest variables first, and each after those that the user's formula for it reads."""
        variables, own = self.model_frame.panel.variables, self.model_frame.own
        order: list[str] = []

        def visit(name: str, path: list[str]) -> None:
            if name in path:
                cycle = " -> ".join([*path[path.index(name) :], name])
                raise MnarError(
                    f"The models form a cycle, each predicted from the next: {cycle}. Remove one of these "
                    "terms; the variables stay correlated through the rest, and the response informs every "
                    "imputation through the model of interest."
                )
            if name == self.interest.response:
                raise MnarError(
                    f"The `impute` formula for {path[-1]!r} reads the response {name!r}, which closes a "
                    f"cycle: {path[-1]} -> {name} -> {path[-1]}. Remove it: the response informs every "
                    "imputation through the model of interest."
                )
            if name not in order:
                for parent in self._parents(name):
                    if parent in names or parent == self.interest.response:
                        visit(parent, [*path, name])
                order.append(name)

        # What comes first can pass its squares and splines on to the models of the rest.
        nonlinear = nonlinear_variables(self.statements.interest)
        resolved = {name: place for place, name in enumerate(self.automatic.resolved)}

        def priority(name: str) -> tuple[int, ...]:
            if resolved:
                return (resolved.get(name, len(resolved)),)
            slots = np.count_nonzero(np.bincount(variables[name].slot[own]))
            return (
                name in self.roles.outside,
                bool(self._gaps(name)[own].any()),
                int(slots),
                name not in nonlinear,
            )

        for name in sorted(names, key=priority):
            visit(name, [])
        return order

    def _parents(self, name: str) -> list[str]:
        """List what the user's formula for `name` reads within the same wave."""
        if name not in self.given:
            return []
        earlier = ("lag", "first") if self._changes(name) else ()
        uses = self.given[name].formula.uses
        return [use.name for use, calls in uses if not any(call.function in earlier for call in calls)]

    def _changes(self, name: str) -> bool:
        return (
            self.model_frame.ledger.time is not None
            and self.model_frame.panel.variables[name].varies_by == "row"
        )

    def _cover(self, wanted: dict[str, np.ndarray]) -> bool:
        """Extend or add models for the gaps that are `wanted` or read; say whether there were any."""
        panel = self.model_frame.panel
        needed = {name: [panel.variables[name].slot[mask]] for name, mask in wanted.items()}
        for draft in self.drafts:
            for ref in draft.refs | (
                {panel.preceding(draft.response)} if draft.absorbing is not None else set()
            ):
                if np.isnan(panel.variables[ref.name].values).any():
                    needed.setdefault(ref.name, []).append(panel.slots_of(ref, draft.rows))
        progress = False
        for name, reads in needed.items():
            variable = panel.variables[name]
            uncovered = np.zeros(variable.values.size, dtype=bool)
            for slots in reads:
                uncovered[slots] = True
            uncovered &= np.isnan(variable.values)
            models = [draft for draft in self.drafts if draft.response == name]
            for draft in models:
                taken = uncovered[variable.slot[draft.spare]]
                if taken.any():
                    draft.rows, draft.spare = np.union1d(draft.rows, draft.spare[taken]), draft.spare[~taken]
                    progress = True
                uncovered[variable.slot[draft.rows]] = False
            if uncovered.any():
                self._add_model(name, models, uncovered[variable.slot])
                progress = True
        return progress

    def _add_model(self, name: str, models: Sequence[Draft], gaps: np.ndarray) -> None:
        model_frame, trials = self.model_frame, self.interest.trials
        where = model_frame.names(np.arange(gaps.size)).first(gaps)
        if name == self.interest.response and trials is not None and np.isnan(trials[gaps]).any():
            raise MnarError(
                f"The number of trials is missing in {where} whose successes have to be imputed. Fill it in, "
                "and write the left side as p(successes, trials)."
            )
        if len(models) > 1 or name not in (*self.order, self.interest.response):
            raise MnarError(f"{name!r} is missing in {where}, where it cannot be imputed. Fill it in there.")
        if not models:
            self._start(name)
            return
        (later,) = models
        rest = model_frame.leading_rows(name)
        rest[later.rows] = rest[later.spare] = False
        if later.trials is not None:
            rest &= ~np.isnan(later.trials)
        self.drafts.append(self._automatic(name, f"{name}_first", rest, False, later))

    def _start(self, name: str) -> None:
        """Draft a variable's main model: the transition, if it changes over time."""
        model_frame = self.model_frame
        if name in self.given:
            self.drafts.append(self._written(self.given[name]))
            return
        leading, gaps = model_frame.leading_rows(name), self._gaps(name)
        later = model_frame.panel.previous >= 0
        transition = self._changes(name) and (model_frame.own & later & ~gaps).sum() >= _FEWEST
        # A covariate that was not asked at the first wave has nothing to start from.
        if (model_frame.own & ~later & gaps).any() and (model_frame.own & ~later & ~gaps).sum() < _FEWEST:
            transition = False
        self.drafts.append(
            self._automatic(name, name, leading & later if transition else leading, transition)
        )

    def _automatic(
        self, name: str, prefix: str, possible: np.ndarray, transition: bool, like: Draft | None = None
    ) -> Draft:
        """Draft a model for the `possible` rows, on the same scale as the model `like` if there is one."""
        model_frame = self.model_frame
        rows = np.flatnonzero(possible & model_frame.own)
        if self._gaps(name)[rows].all():
            remedy = "Use `fill`, or leave out the first wave." if like else "Give `impute` a formula for it."
            raise MnarError(
                f"{name!r} is never observed on the rows where it needs a model of its own. {remedy}"
            )
        place = self.order.index(name) if name in self.order else len(self.order)
        excluded = {*self.order[place:], model_frame.ledger.id}
        predictors = [other for other in self.roles.may_predict(name) if other not in excluded]
        draft = self.automatic.draft(name, prefix, "covariate", rows, predictors, transition, like)
        return replace(draft, spare=np.flatnonzero(possible & ~model_frame.own))

    def _written(self, imputation: Imputation) -> Draft:
        model_frame, name, given, formula = (
            self.model_frame,
            imputation.name,
            imputation.given,
            imputation.formula,
        )
        absorbing = None if given.absorbing is None else absorbing_code(model_frame, name, given.absorbing)
        if (
            not model_frame.ledger.observed[name].all()
            and not self._gaps(name).any()
            and name in self.statements.definition.fill
        ):
            warn(
                f"`fill` closes every gap in {name!r}, so {formula.text!r} imputes nothing, and takes the "
                "filled values for data. Use one or the other."
            )
        possible = model_frame.leading_rows(name)
        if self._changes(name):
            panel = model_frame.panel
            if absorbing is None:
                possible &= (panel.previous >= 0) | ~model_frame.own
            else:
                possible &= panel.rows_of(panel.preceding(name), np.arange(possible.size)) >= 0
        extra = (
            (model_frame.ledger.external_source == self._study(imputation))
            & ~self._gaps(name)
            & ~model_frame.own
        )
        covered = model_frame.own | extra
        defined = np.flatnonzero(possible)
        design = model_frame.bind(formula, rows := defined[covered[defined]])
        if self._changes(name):
            defined = model_frame.reachable(design.refs, defined)
            if (fewer := defined[covered[defined]]).size < rows.size:
                design = model_frame.bind(formula, rows := fewer)
        if self._gaps(name)[rows].all() or (given.extra_data is not None and not extra[rows].any()):
            source = "`extra_data`" if given.extra_data is not None else "the data"
            raise MnarError(
                f"{name!r} is never observed on the rows of {source} that {formula.text!r} covers. For a "
                "covariate that changes over time, those are the waves after a person's first."
            )

        design = model_frame.at_level_of(design, name)
        draft = self.automatic.written(imputation, "covariate", rows, design, absorbing)
        return replace(draft, spare=defined[~covered[defined]])

    def _study(self, imputation: Imputation) -> int:
        """Find the place of an imputation's `extra_data` among the other studies; -1 if it has none."""
        if imputation.given.extra_data is None:
            return -1
        with_data = [each for each in self.statements.imputations if each.given.extra_data is not None]
        return with_data.index(imputation) + (self.statements.definition.extra_data is not None)
