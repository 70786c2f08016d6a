"""The terms, as formula text, that an automatic model must have, and those that it takes on evidence."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mnarformula.formula.parser.algebra import Product
from mnarformula.formula.parser.calls import variables
from mnarformula.formula.parser.parse import FACTOR_CALLS, Formula
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.parser.tree import Call, Name, Node
from mnarformula.spec.covariate_types import observed_values
from mnarformula.spec.drafts import ModelFrame

# A factor with more levels than this would swamp the model, so it gets group effects instead.
MOST_LEVELS = 50


@dataclass(frozen=True)
class Group:
    """Effects of `slope` (an intercept, if it is "1") that vary by the combinations of `factor`."""

    factor: tuple[str, ...]
    slope: str = "1"


@dataclass
class Candidates:
    """What a variable's automatic model may hold.

    Attributes
    ----------
    required, optional : list of str
        Terms that it always has, and terms that it has if the observed rows call for them.
    partners : list of str
        What the model of interest multiplies the variable by. Its spread may depend on these.
    groups : list of Group
    """

    required: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    partners: list[str] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)


def nonlinear_variables(formulas: Sequence[Formula]) -> set[str]:
    """Name the variables that enter through more than a plain term, and so are best modelled first."""
    plain = ("lag", "first", "center", "scale", *FACTOR_CALLS)
    uses = (use for formula in formulas for use in formula.uses)
    return {name.name for name, calls in uses if any(call.function not in plain for call in calls)}


class _Reader:
    """Picks out the parts of the model of interest's terms that one variable's model can read."""

    def __init__(
        self, model_frame: ModelFrame, formula: Formula, predictors: Collection[str], transition: bool
    ) -> None:
        self.variables, self.formula = model_frame.panel.variables, formula
        self.predictors, self.transition = predictors, transition

    def names(self, node: Node) -> set[str]:
        return {name.name for name, _ in variables(node, self.formula.source)}

    def can_read(self, node: Node) -> bool:
        for name, calls in variables(node, self.formula.source):
            lags = [call for call in calls if call.function == "lag"]
            # Whatever was measured at the previous wave comes earlier, even the response.
            earlier = self.transition and len(lags) == 1 and self.variables[name.name].varies_by == "row"
            if not (earlier and len(lags[0].children) == 1 if lags else name.name in self.predictors):
                return False
        return True

    def readable(self, product: Product) -> Product:
        return tuple(node for node in product if self.can_read(node))

    def crowded(self, node: Node) -> str | None:
        """Name the variable of which `node` makes a factor with too many levels, if it does."""
        is_call = isinstance(node, Call) and node.function in FACTOR_CALLS
        inner = node.children[0] if is_call else node
        if not isinstance(inner, Name):
            return None
        variable = self.variables[inner.name]
        count = np.unique(variable.values).size if is_call else len(variable.levels or ())
        return inner.name if count > MOST_LEVELS else None


def _text(product: Iterable[Node]) -> str:
    return ":".join(node.text for node in product)


def candidate_terms(
    model_frame: ModelFrame,
    formulas: Sequence[Formula],
    name: str,
    predictors: Sequence[str],
    scales: Mapping[str, str],
    transition: bool,
) -> Candidates:
    """List the terms for a model of `name` that is at least as rich as the model of interest's `formulas`.

    Parameters
    ----------
    predictors : sequence of str
        The variables that come before it.
    scales : mapping of str to str
        For the variables that have a model already, the scale of that model as formula text.
    transition : bool
        Whether every row of the model has a previous wave.
    """
    found = Candidates()
    named: set[str] = set()
    for formula in formulas:
        reader = _Reader(model_frame, formula, predictors, transition)
        slopes = [(group.factor, term) for group in formula.groups for term in group.terms]
        offsets = [(offset,) for offset in formula.offsets]
        for product in (*formula.terms, *offsets, *(term for _, term in slopes)):
            parts = reader.readable(product)
            # A call such as log(x / z) multiplies its variables too.
            mixed = (reader.names(node) for node in product if name in reader.names(node))
            found.partners += [
                name_node(each).text for names in mixed for each in predictors if each in names
            ]
            named.update(each for node in parts if "lag(" not in node.text for each in reader.names(node))
            if crowded := [each for each in map(reader.crowded, parts) if each]:
                found.groups += [Group((each,)) for each in crowded]
            elif product in offsets:
                found.required += [f"I({_text(node.children)})" for node in parts]
            elif parts:
                found.required.append(_text(parts))
                if any(name in reader.names(node) for node in product if node not in parts):
                    found.partners.append(_text(parts))
        for factor, term in slopes:
            found.groups.append(Group(factor))
            if term and reader.readable(term) == term:
                found.groups.append(Group(factor, _text(term)))

    for other in predictors:
        variable, text = model_frame.panel.variables[other], name_node(other).text
        if len(variable.levels or ()) > MOST_LEVELS:
            continue
        text = f"first({text})" if other in model_frame.ledger.first_wave_only else text
        (found.optional if other in named else found.required).append(text)
        if other != model_frame.ledger.response:
            found.optional += _curves(model_frame, other, text, scales)
        if transition and variable.varies_by == "row" and not np.isnan(variable.values).any():
            found.optional.append(f"lag({text})")
    return found


def _curves(model_frame: ModelFrame, name: str, text: str, scales: Mapping[str, str]) -> Iterator[str]:
    """Give other forms of a numeric predictor. A cube could send an imputed one too far."""
    variable = model_frame.panel.variables[name]
    seen = observed_values(variable)
    if variable.levels is not None or np.unique(seen).size < 3:
        return
    if seen.size < variable.values.size:
        scale = scales.get(name, text)
        yield from dict.fromkeys([scale, f"I(center({scale})^2)"])
        return
    yield f"I(center({text})^2)"
    yield f"I(center({text})^2) + I(center({text})^3)"
    if seen.min() > 0 and seen.mean() < 3 * seen.std():
        yield f"log({text})"
