"""Parse a definition's formulas, and work out which columns they need and in what role."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from mnarformula.data.frames import require_columns
from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import MISSINGNESS_SIDES, Formula, parse
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.parser.tree import Call, Name
from mnarformula.spec.definition import Definition, Impute, Missingness


@dataclass(frozen=True, eq=False)
class Selection:
    """A missingness formula.

    Attributes
    ----------
    event : str
        One of `MISSINGNESS_SIDES`.
    subject : str
        The variable whose absence it describes.
    reason : str or None
        The column that holds the reasons.
    name : str
        The prefix of its labels.
    """

    given: Missingness
    formula: Formula
    event: str
    subject: str
    reason: str | None
    name: str


@dataclass(frozen=True, eq=False)
class Imputation:
    """The user's formula for the covariate or auxiliary variable `name`."""

    given: Impute
    formula: Formula
    name: str


@dataclass(frozen=True, eq=False)
class Statements:
    """All of a model's formulas.

    Attributes
    ----------
    imputations : tuple of Imputation
        The formulas of `impute` that apply, and those of `auxiliary`.
    auxiliaries : tuple of str
        The variables that `auxiliary` lists, with or without a formula.
    mentions : tuple of Formula
        Its entries that are no formula, each as a right side, so that ``first(w)`` and ``C(w)`` work.
    """

    definition: Definition
    main: Formula
    sigma: Formula | None
    selections: tuple[Selection, ...]
    imputations: tuple[Imputation, ...]
    auxiliaries: tuple[str, ...] = ()
    mentions: tuple[Formula, ...] = ()

    @property
    def response(self) -> str:
        """The response's column."""
        return self.main.left_names[0]

    @property
    def interest(self) -> tuple[Formula, ...]:
        """The formulas of the model of interest."""
        return (self.main,) if self.sigma is None else (self.main, self.sigma)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """Every formula, those of the model of interest first."""
        return (
            *self.interest,
            *(each.formula for each in self.selections),
            *(each.formula for each in self.imputations),
            *self.mentions,
        )

    def columns_of(self, formula: Formula) -> list[str]:
        """List the columns on a formula's right side, outside grouping factors."""
        looks_back = any(formula is selection.formula for selection in self.selections)
        columns = self.definition.data.columns
        return [
            name
            for name in formula.names
            if (name not in formula.specials or (not looks_back and name in columns))
            and not (looks_back and name in self.history)
        ]

    @cached_property
    def history(self) -> list[str]:
        """The missingness formulas' words for response history. A column of the same name comes first."""
        names = _unique(name for selection in self.selections for name in selection.formula.history)
        return [name for name in names if name not in self.definition.data.columns]

    @cached_property
    def predictors(self) -> list[str]:
        """Every variable but the response, those of the model of interest first."""
        names = [name for formula in self.formulas for name in self.columns_of(formula)]
        names += [*(selection.subject for selection in self.selections), *self.auxiliaries]
        return [name for name in _unique(names) if name != self.response]

    @property
    def groups(self) -> list[str]:
        """The grouping columns."""
        return _unique(name for formula in self.formulas for name in formula.group_names)

    @property
    def first_only(self) -> list[str]:
        """The covariates of which only the first wave's value is used."""
        elsewhere = {
            name for formula in self.formulas for name in formula.names if name not in formula.first_only
        }
        elsewhere |= {
            imputation.name for imputation in self.imputations if imputation.given.absorbing is not None
        }
        return [name for formula in self.formulas for name in formula.first_only if name not in elsewhere]

    @property
    def as_factor(self) -> list[str]:
        """The covariates that some formula wraps in ``C()``."""
        wrapped = {name for formula in self.formulas for name in formula.as_factor}
        return [name for name in self.predictors if name in wrapped]

    def study_of(self, imputation: Imputation) -> int:
        """Find the place of an imputation's `extra_data` among the other studies; -1 if it has none."""
        if imputation.given.extra_data is None:
            return -1
        with_data = [each for each in self.imputations if each.given.extra_data is not None]
        return with_data.index(imputation) + (self.definition.extra_data is not None)

    @cached_property
    def lower_bounds(self) -> dict[str, float]:
        """What each variable must stay above, because a formula takes its log or root."""
        bounds: dict[str, float] = {}
        for formula in self.formulas:
            columns = self.columns_of(formula)
            for written, bound in formula.lower_bounds.items():
                name = self.response if written == "level" and written not in columns else written
                bounds[name] = max(bound, bounds.get(name, bound))
        return bounds


def read_statements(definition: Definition, inherited_impute: bool) -> Statements:
    """Parse the formulas. Inherited `impute` entries that no longer apply are left out."""
    main = parse(definition.formula)
    if not main.left_names:
        raise MnarError(
            f"The formula needs a response before a ~, as in 'y ~ {main.text.split('~')[-1].strip()}'."
        )
    response = main.left_names[0]
    require_columns(definition.data, main.left_names)
    sigma = None if definition.sigma_formula is None else parse(definition.sigma_formula)
    if sigma is not None and sigma.left != Name("sigma"):
        raise MnarError(f"A second formula must have sigma on its left, which {sigma.text!r} has not.")
    selections = tuple(_selection(given, definition, response) for given in definition.selection)
    names = [selection.name for selection in selections]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise MnarError(
            f"Two missingness formulas would both label their coefficients {twice!r}. Tell them apart with "
            "Missingness(..., name=...), and give each its own `rows`."
        )

    # An imputation formula applies if its covariate is in use, perhaps only by another such formula.
    auxiliaries, written, mentions = _auxiliaries(definition, response)
    waiting = [_imputation(given) for given in definition.impute]
    if not inherited_impute and (both := [each.name for each in waiting if each.name in auxiliaries]):
        raise MnarError(
            f"{both[0]!r} is an auxiliary variable, so give its formula in `auxiliary`, not `impute`."
        )
    waiting = [each for each in waiting if each.name not in auxiliaries]
    applying: list[Imputation] = []
    while True:
        found = Statements(definition, main, sigma, selections, (*applying, *written), auxiliaries, mentions)
        reached = [each for each in waiting if each.name in found.predictors]
        if len(reached) == len(applying):
            break
        applying = reached
    for imputation in waiting:
        if sum(other.name == imputation.name for other in waiting) > 1:
            raise MnarError(f"`impute` has two formulas for {imputation.name!r}. Keep one.")
        if imputation not in applying and not inherited_impute:
            _refuse_idle(imputation, found)
    _require_panel(found)
    return found


def _selection(given: Missingness, definition: Definition, response: str) -> Selection:
    formula = parse(given.formula)
    left = formula.left
    if isinstance(left, Name) and not left.quoted and left.name in MISSINGNESS_SIDES[:-1]:
        event, argument = left.name, response
        if event in definition.data.columns:
            raise formula.error(
                event,
                f"{event!r} is ambiguous: it is a column of the data, and here it would also mean an "
                f"indicator worked out from the gaps in {response!r}. Write "
                f"{event}({name_node(response).text}) for that indicator, or rename the column.",
            )
    elif isinstance(left, Call) and left.function in MISSINGNESS_SIDES:
        event, argument = left.function, formula.left_names[0]
        require_columns(definition.data, [argument])
    else:
        raise MnarError(
            "A missingness formula starts with observed, missing, dropout, present, observed(x), missing(x) "
            f"or reason(column), as in 'observed ~ {name_node(response).text}'. This one is {formula.text!r}."
        )
    if formula.success is not None:
        raise MnarError(f"The left side of {formula.text!r} cannot name a level.")
    if event in ("dropout", "present") and argument != response:
        raise MnarError(
            f"{left.text} is not possible: {event} is about the response. Use missing(x) for a covariate."
        )
    if event == "dropout" and definition.time is None:
        raise MnarError("`dropout` needs to know each person's waves. Pass id= and time= to the model.")
    if event == "reason":
        if given.link != "logit":
            raise MnarError(
                f"{left.text} is a multinomial logit model, so it cannot take the link {given.link!r}."
            )
        return Selection(given, formula, event, response, argument, given.name or left.label)
    return Selection(given, formula, event, argument, None, given.name or left.label)


def _auxiliaries(
    definition: Definition, response: str
) -> tuple[tuple[str, ...], list[Imputation], tuple[Formula, ...]]:
    """Read `auxiliary` as its variables, the formulas among its entries, and the other entries."""
    names: list[str] = []
    written, mentions = [], []
    for entry in definition.auxiliary:
        is_column = isinstance(entry, str) and entry in definition.data.columns
        if isinstance(entry, Impute) or ("~" in entry and not is_column):
            written.append(_imputation(entry if isinstance(entry, Impute) else Impute(entry), "auxiliary"))
            names.append(written[-1].name)
            continue
        if "(" not in entry and "+" not in entry and "`" not in entry:
            require_columns(definition.data, [entry])
        mentions.append(parse(name_node(entry).text if is_column else entry))
        if mentions[-1].groups or not mentions[-1].names:
            raise MnarError(
                f"`auxiliary` takes a column's name or a formula with a ~, and {entry!r} is neither."
            )
        names += mentions[-1].names
    for name in names:
        if name == response:
            raise MnarError(f"{name!r} is the response, so it cannot be an auxiliary variable too.")
        if names.count(name) > 1:
            raise MnarError(f"`auxiliary` lists {name!r} twice. Keep one.")
    return tuple(names), written, tuple(mentions)


def _imputation(given: Impute, argument: str = "impute") -> Imputation:
    formula = parse(given.formula)
    if len(formula.left_names) != 1 or formula.success is not None:
        raise MnarError(
            f"An `{argument}` formula has one variable on its left, as in 'x ~ z'. This one is {formula.text!r}."
        )
    return Imputation(given, formula, formula.left_names[0])


def _refuse_idle(imputation: Imputation, statements: Statements) -> None:
    name = imputation.name
    require_columns(statements.definition.data, [name])
    if name == statements.response:
        raise MnarError(f"`impute` is for covariates. The response {name!r} is imputed by the main formula.")
    raise MnarError(
        f"`impute` has a formula for {name!r}, but no other formula uses it as a covariate. To let it inform "
        "the imputations, list it in `auxiliary`."
    )


def _require_panel(statements: Statements) -> None:
    if statements.definition.time is not None:
        return
    for formula in statements.formulas:
        specials = [name for name in formula.specials if name not in statements.definition.data.columns]
        backward = [
            name.name
            for name, calls in formula.uses
            if any(call.function in ("lag", "first") for call in calls)
        ]
        if any(formula is selection.formula for selection in statements.selections):
            backward += specials
        if backward:
            raise formula.error(
                backward[0],
                "This looks at another wave, so the model needs to know each person's waves. "
                "Pass id= and time=, naming the columns that hold them.",
            )


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
