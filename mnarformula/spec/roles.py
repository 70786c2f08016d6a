"""Decide which variables come before the response in the joint model, and which come after it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mnarformula.errors import MnarError
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.missingness import is_delta
from mnarformula.spec.statements import Statements


@dataclass(frozen=True)
class Roles:
    """What each variable other than the response is to the joint model.

    Attributes
    ----------
    covariates : tuple of str
        Those of the model of interest, what their `impute` formulas read, and the wave.
    outside : tuple of str
        The others that come before the response. None enters the automatic model of one of `covariates`.
    auxiliaries : tuple of str
        Those that come after the response.
    unasked : tuple of str
        Those of `auxiliaries` that `auxiliary` does not list.
    exclusions : tuple of str
        Those of `outside` that a missingness formula with deltas reads.
    unrelated : tuple of str
        All that come before the response but are not in the model of interest, and so are assumed unrelated
        to the response given its covariates.
    """

    covariates: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()
    auxiliaries: tuple[str, ...] = ()
    unasked: tuple[str, ...] = ()
    exclusions: tuple[str, ...] = ()
    unrelated: tuple[str, ...] = ()

    @property
    def before_response(self) -> tuple[str, ...]:
        """The variables that get a covariate model if they have gaps."""
        return (*self.covariates, *self.outside)

    def may_predict(self, name: str) -> tuple[str, ...]:
        """List what the automatic model of a variable before the response may read, order permitting."""
        return self.before_response if name in self.outside else self.covariates


def assign_roles(
    model_frame: ModelFrame, statements: Statements, interest: Draft, missingness: Sequence[Draft]
) -> Roles:
    """Give each variable its role, from the formulas that name it."""
    ledger, variables = model_frame.ledger, model_frame.panel.variables
    asked = statements.auxiliaries
    of_interest = {name for each in statements.interest for name in (*each.names, *each.group_names)}
    of_interest.update(statements.main.left_names)
    layout = {ledger.id, ledger.time, *statements.groups}
    layout |= {name for name in statements.predictors if variables[name].varies_by == "wave"}
    for name in asked:
        if name in of_interest:
            raise MnarError(
                f"{name!r} is in the model of interest, so it cannot be an auxiliary variable too. It informs "
                "every imputation already; take it out of `auxiliary`."
            )
        if name in layout:
            raise MnarError(
                f"{name!r} is an id, a group, or the same for everyone at a wave, so it cannot be an auxiliary "
                "variable. To let it predict the response, put it in the model of interest."
            )

    imputed = {each.name: each for each in statements.imputations if each.name not in asked}
    for imputation in imputed.values():
        for name in set(asked).intersection(imputation.formula.names):
            raise MnarError(
                f"The `impute` formula for {imputation.name!r} reads the auxiliary variable {name!r}, which "
                f"closes a cycle. Remove it from that formula: as an auxiliary it informs {imputation.name!r} "
                "anyway."
            )

    def with_imputation_inputs(names: Iterable[str | None]) -> set[str | None]:
        found = set(names)
        while more := {n for name in imputed if name in found for n in imputed[name].formula.names} - found:
            found |= more
        return found

    beside_deltas: set[str] = set()
    without_deltas: set[str] = set()
    for selection, draft in zip(statements.selections, missingness, strict=True):
        has_delta = any(is_delta(model_frame, draft, term) for term in draft.design.terms)
        read = set(statements.columns_of(selection.formula)) - {selection.subject}
        (beside_deltas if has_delta else without_deltas).update(read)

    covariates = with_imputation_inputs(of_interest | layout)
    if statements.definition.defaults_version == 1:
        covariates.update(name for name in statements.predictors if name not in asked)
    outside = with_imputation_inputs((beside_deltas - without_deltas).difference(asked) | imputed.keys())
    outside -= covariates
    before = covariates | outside
    after = [*(name for name in statements.predictors if name not in before and name not in asked), *asked]

    def in_order(names: set[str] | set[str | None]) -> tuple[str, ...]:
        return tuple(name for name in statements.predictors if name in names)

    return Roles(
        covariates=in_order(covariates),
        outside=in_order(outside),
        auxiliaries=tuple(after),
        unasked=tuple(name for name in after if name not in asked),
        exclusions=in_order(outside & beside_deltas),
        unrelated=in_order(before - of_interest - layout),
    )
