"""Draft the models of the auxiliary variables, which come after the response."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.families.lookup import covariate_family
from mnarformula.formula.expressions import Read
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.refs import Ref
from mnarformula.formula.terms import Term
from mnarformula.spec.automatic import AutomaticModels
from mnarformula.spec.auxiliary_scale import predictive_scale
from mnarformula.spec.columns import dependencies, evaluate, observed_on
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.groups import effect_labels
from mnarformula.spec.other_waves import at_each_wave, at_neighbour, one_column, over_waves
from mnarformula.spec.resolved import Roles
from mnarformula.spec.roles import shared_groups
from mnarformula.spec.statements import Imputation, Statements
from mnarformula.wording import listing

# With more waves than this, the responses are summarised rather than given a coefficient each.
_MOST_WAVES = 8
# A model of its own for the first wave, or for the later ones, needs this many observed values.
_FEWEST = 10


def draft_auxiliaries(
    model_frame: ModelFrame, statements: Statements, roles: Roles, interest: Draft
) -> list[Draft]:
    """Regress each auxiliary on the response, the covariates and the auxiliaries before it."""
    models = _AuxiliaryModels(model_frame, statements, interest)
    written = {each.name: each for each in statements.imputations}
    predictors, drafts = [interest.response, *roles.before_response], []
    for name in _in_order(model_frame, roles.auxiliaries, written):
        drafts += (
            models.written(written[name], predictors) if name in written else models.open(name, predictors)
        )
        predictors.append(name)
    return drafts


def _in_order(model_frame: ModelFrame, names: Sequence[str], written: dict[str, Imputation]) -> list[str]:
    """Keep the given order, except that a written formula waits for what it reads at the same wave."""

    def needs(name: str) -> set[str]:
        return {
            read.name
            for read, calls in (written[name].formula.uses if name in written else ())
            if all(call.function != "lag" for call in calls)
            or model_frame.panel.variables[read.name].varies_by != "row"
        }

    waiting, order = list(names), []
    while waiting:
        ready = next((name for name in waiting if needs(name).isdisjoint(waiting)), None)
        if ready is None:
            raise MnarError(
                f"The `auxiliary` formulas for {listing(waiting)} form a cycle. Each may read the response, the "
                "covariates and the auxiliary variables that do not read it."
            )
        waiting.remove(ready)
        order.append(ready)
    return order


class _AuxiliaryModels:
    """Adds to a covariate's kind of model the responses that lie on other rows.

    Leaving one out would assume that the auxiliary says nothing of it, and so could not help to impute it.
    """

    def __init__(self, model_frame: ModelFrame, statements: Statements, interest: Draft) -> None:
        self.model_frame, self.interest, self.priors = model_frame, interest, statements.definition.priors
        self.automatic = AutomaticModels(model_frame, statements, interest)
        self.waves = model_frame.panel.waves if model_frame.ledger.time is not None else ()

    def open(self, name: str, predictors: Sequence[str]) -> list[Draft]:
        """Draft an automatic model; for a variable that changes, one for the first wave and one for the rest."""
        panel, rows = self.model_frame.panel, self._rows(name)
        later, seen = panel.previous[rows] >= 0, ~np.isnan(self.model_frame.values(name, rows))
        if panel.variables[name].varies_by != "row" or min(seen[later].sum(), seen[~later].sum()) < _FEWEST:
            return [self._automatic(name, rows, predictors)]
        transition = self._automatic(name, rows[later], predictors, transition=True)
        return [self._automatic(name, rows[~later], predictors, like=transition), transition]

    def written(self, imputation: Imputation, predictors: Sequence[str]) -> list[Draft]:
        """Draft the user's formula, and an automatic model for the first waves if it has a lag."""
        model_frame, name, every = self.model_frame, imputation.name, self._rows(imputation.name)
        design, rows = model_frame.bind(imputation.formula, every), every
        if model_frame.panel.variables[name].varies_by == "row":
            rows = model_frame.reachable(design.refs, every)
            design = model_frame.bind(imputation.formula, rows)
        elif self._by_waves(name):
            means = self._imputed_means(design.terms, name)
            plain = tuple(term for term in design.terms if not self._has_no_mean(term, name))
            design = model_frame.at_level_of(replace(design, terms=plain), name)
            design = replace(design, terms=(*design.terms, *means))
        else:
            design = model_frame.at_level_of(design, name)
        draft = self.automatic.written(imputation, "auxiliary", rows, design)
        if rows.size == every.size:
            return [draft]
        return [self._automatic(name, np.setdiff1d(every, rows), predictors, like=draft), draft]

    def _rows(self, name: str) -> np.ndarray:
        return np.flatnonzero(self.model_frame.leading_rows(name) & self.model_frame.own)

    def _by_waves(self, name: str) -> bool:
        return len(self.waves) > 1 and self.model_frame.panel.variables[name].varies_by == "person"

    def _has_no_mean(self, term: Term, name: str) -> bool:
        """Whether a term varies within the variable's rows and has gaps, so that its mean must be imputed."""
        variables = self.model_frame.panel.variables
        varies = any(self.model_frame.varies_within(ref, name) for ref in term.refs)
        return varies and any(np.isnan(variables[ref.name].values).any() for ref in term.refs)

    def _imputed_means(self, terms: Sequence[Term], name: str) -> list[Term]:
        with_gaps = (term for term in terms if self._has_no_mean(term, name))
        return [each for term in with_gaps for each in over_waves(term, len(self.waves), "mean")]

    def _automatic(
        self,
        name: str,
        rows: np.ndarray,
        predictors: Sequence[str],
        transition: bool = False,
        like: Draft | None = None,
    ) -> Draft:
        model_frame, response = self.model_frame, self.interest.response
        if np.isnan(model_frame.values(name, rows)).all():
            raise MnarError(
                f"{name!r} is never observed at the first wave, so its formula cannot have a lag."
            )
        same_row = not model_frame.varies_within(Ref(response), name)
        term = self._response()
        # The response enters on its own model's scale, which the covariates' kind of model does not know.
        as_it_is = same_row and term.name == self._term(name_node(response).text).name
        read = [
            each for each in predictors if (as_it_is or each != response) and each != model_frame.ledger.id
        ]
        prefix = name if like is None else f"{name}_first"
        draft = self.automatic.draft(name, prefix, "auxiliary", rows, read, transition, like)
        if same_row and like is None and (normal := self._on_predictive_scale(draft)):
            draft = self.automatic.draft(name, prefix, "auxiliary", rows, read, transition, normal)
            assert draft.resolved is not None
            draft = replace(draft, resolved=replace(draft.resolved, range=normal.transform.range))
        if same_row and not as_it_is:
            draft = self._adding(draft, [term])
        if self._by_waves(name):
            changing = [each for each in read if model_frame.varies_within(Ref(each), name)]
            means = self._imputed_means([self._term(name_node(each).text) for each in changing], name)
            return self._adding(draft, [*self._every_response(), *means])
        if not same_row:
            return self._adding(draft, self._effects(name))
        if len(self.waves) < 2 or model_frame.panel.variables[name].varies_by != "row":
            return draft
        if like is not None:
            return self._adding(draft, self._every_response())
        steps = ["lag", "lead"] if transition else ["lead"]
        neighbours = [each for step in steps for each in at_neighbour(term, step)]
        return self._adding(draft, [*neighbours, *over_waves(term, len(self.waves), "mean")])

    def _on_predictive_scale(self, draft: Draft) -> Draft | None:
        """Give a continuous variable normal errors, unless it is heaped, or its model is settled already."""
        model_frame, name, held = self.model_frame, draft.response, draft.transform.range
        has_priors = any(key.startswith(f"{name}_") for key in self.priors)
        if name in self.automatic.resolved or has_priors or not draft.family.continuous or any(held.censored):
            return None
        lookup, size = observed_on(model_frame.panel, draft.rows), draft.rows.size
        others = [term for term in draft.design.terms[1:] if Ref(self.interest.response) not in term.refs]
        least = float(np.nanmin(model_frame.panel.variables[name].values))
        responses, matrix = evaluate([self._response()], lookup, size), evaluate(others, lookup, size)
        left = predictive_scale(name_node(name).text, lookup(Ref(name)), least, responses, matrix)
        if left is None:
            return None
        if least >= 0 or name in self.automatic.floors:
            held = replace(held, low=least)
        transform = replace(model_frame.bind_left(parse(f"{left} ~ 1"), draft.rows), range=held)
        return replace(draft, family=covariate_family("gaussian"), transform=transform)

    def _term(self, text: str) -> Term:
        rows = np.flatnonzero(self.model_frame.own)
        return self.model_frame.bind(parse(text), rows, as_held=True).terms[-1]

    def _response(self) -> Term:
        """Give the response on the scale of its own linear predictor."""
        family, transform = self.interest.family, self.interest.transform
        text = name_node(self.interest.response).text
        if family.support == "count":
            return self._term(f"log1p({text})")
        text = transform.text if family.continuous and not transform.is_identity else text
        return self._term(f"log({text})" if family.logged else text)

    def _every_response(self) -> list[Term]:
        term, count = self._response(), len(self.waves)
        if count <= _MOST_WAVES:
            return at_each_wave(term, self.waves)
        return [*over_waves(term, count, "mean"), *over_waves(term, count, "trend")]

    def _effects(self, name: str) -> list[Term]:
        groups = shared_groups(self.model_frame, self.interest, name)
        labels = [label for group in groups for label in effect_labels(group)]
        return [one_column(f"ranef({label})", Read(Ref(label, effect=True))) for label in labels]

    def _adding(self, draft: Draft, terms: list[Term]) -> Draft:
        """Add those one-column `terms` that the others do not determine, as they can with few waves."""
        if not any(ref.effect for term in terms for ref in term.refs):
            seen = draft.rows[~np.isnan(self.model_frame.values(draft.response, draft.rows))]
            lookup = observed_on(self.model_frame.panel, seen)
            matrix = evaluate([*draft.design.terms[1:], *terms], lookup, seen.size)
            idle = dependencies(matrix, constant=True)
            terms = [term for at, term in enumerate(terms, matrix.shape[1] - len(terms)) if at not in idle]
        mean, separator, sigma = draft.formula.partition("; sigma ~ ")
        left, right = mean.split(" ~ ", 1)
        right = " + ".join([*(term.name for term in terms), *([] if right == "1" and terms else [right])])
        design = replace(draft.design, terms=(*draft.design.terms, *terms))
        return replace(draft, formula=f"{left} ~ {right}{separator}{sigma}", design=design)
