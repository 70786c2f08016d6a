"""Put the user's words for variables in place of column names and parameter labels."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text

from mnarformula.display.markup import Table
from mnarformula.display.plots.style import literal
from mnarformula.display.responses import EVENTS
from mnarformula.errors import MnarError
from mnarformula.formula.parser.parse import history_parts, parse
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing

_SEGMENT = re.compile(r"pw\(([^,]+),[^)]*\)\[(<|>=)([^\]]+)\]")
_SIDES = {"<": "below", ">=": "from"}
_HISTORY = {"observed": "{} seen", "missing": "{} missing", "present": "answered"}
# A name that is also an ordinary word is replaced in a sentence only after one of these.
_ANNOUNCED = ("estimate of ", "that gives ", "Gaps in ", "“")
_TICK_WIDTH = 36


class Labels:
    """The words for some models' variables and parameters. Without any from the user, nothing is replaced."""

    def __init__(
        self, given: Mapping[str, Any] | None, specs: Iterable[Spec], quantities: Collection[str]
    ) -> None:
        if given is not None and not (
            isinstance(given, Mapping)
            and all(isinstance(text, str) for pair in given.items() for text in pair)
        ):
            raise MnarError('`labels` must map names to text, as in {"hpay": "Hourly pay (£)"}.')
        self.given: dict[str, str] = {}
        self.words: dict[str, str] = {}
        if not (own := {name: text for name, text in (given or {}).items() if text.strip()}):
            return
        known = set(quantities)
        for spec in specs:
            known |= {*spec.panel.variables, *spec.position}
            variables = {name: own[name] for name in own if name in spec.panel.variables}
            for submodel in spec.submodels:
                self.words |= _parameter_words(spec, submodel, variables)
        if known.isdisjoint(own):
            raise MnarError(
                f"`labels` names {listing(own)}, but no variable, parameter or quantity of the study."
            )
        self.given = {name: text for name, text in own.items() if name in known}
        self.words |= self.given
        self.words |= {name: self.phrase(name) for name in quantities}

    def phrase(self, text: str) -> str:
        """Reword a heading, a cell or an axis label. A formula stays as it was typed."""
        return text if "~" in text else _replaced(text, self.words)

    def prose(self, text: str) -> str:
        """Reword sentences."""
        distinct = {name: word for name, word in self.words.items() if not name.isalpha()}
        announced = {lead + name: lead + word for lead in _ANNOUNCED for name, word in self.words.items()}
        return _replaced(text, distinct | announced)

    def table(self, table: Table) -> Table:
        """Reword a table's rows, and the headings that begin with a name."""
        rows = tuple(
            tuple(cell if cell.look else replace(cell, text=self.phrase(cell.text)) for cell in row)
            for row in table.rows
        )
        columns = (
            self.phrase(each) if ": " in each or each in self.words else each for each in table.columns
        )
        return Table(tuple(columns), rows)

    def figure(self, figure: Figure) -> Figure:
        """Reword a figure's text in place."""
        if not self.words:
            return figure
        ticks = set()
        for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
            ticks |= {*axis.get_ticklabels()}
            before = [each.get_text() for each in axis.get_ticklabels()]
            if (after := [self._drawn(each, _TICK_WIDTH) for each in before]) != before:
                axis.set_ticks(axis.get_ticklocs(), after)
        for each in figure.findobj(Text):
            if each not in ticks:
                each.set_text(self._drawn(each.get_text(), 48))
        return figure

    def _drawn(self, text: str, width: int) -> str:
        plain = text.replace(r"\$", "$")
        reworded, unwrapped = self.phrase(plain), self.phrase(plain.replace("\n", " "))
        if reworded.replace("\n", " ") != unwrapped:  # A name was broken over two lines.
            reworded = unwrapped
        return text if reworded == plain else literal(reworded, width)


def _replaced(text: str, words: Mapping[str, str]) -> str:
    """Replace whole names in one pass, the longest first."""
    if not (found := sorted((name for name in words if name in text), key=len, reverse=True)):
        return text
    return re.sub(rf"(?<!\w)(?:{'|'.join(map(re.escape, found))})(?!\w)", lambda match: words[match[0]], text)


def _parameter_words(spec: Spec, submodel: SubModel, variables: Mapping[str, str]) -> dict[str, str]:
    words, heading = dict(variables), ""
    if submodel.role == "missingness":
        formula, response = parse(submodel.formula), spec.interest.response
        said = words.get(response, response)
        specials = {"level": f"previous {said}", "change": f"change in {said}"}
        words |= {name: specials[name] for name in formula.specials}
        for name in formula.history:
            event, column = history_parts(name, response)
            words[f"lag({name})"] = (
                _HISTORY[event].format(words.get(column, column)) + " at the previous wave"
            )
        event = "missing, by reason" if submodel.event == "reason" else EVENTS[str(submodel.event)]
        # Its name tells it from the other missingness models.
        heading = event.capitalize() + (f" ({submodel.name})" if spec.missingness[1:] else "") + ": "
    elif submodel.name:
        heading = f"Model of {words.get(submodel.response, submodel.response)}"
        heading += " at the first wave: " if submodel.name.endswith("_first") else ": "
    found = {}
    for place in submodel.parameters:
        label = spec.parameters[place].label
        term = label.removeprefix(f"{submodel.name}_") if submodel.name else label
        term = _SEGMENT.sub(lambda match: f"{match[1]} ({_SIDES[match[2]]} {match[3]})", term)
        term = re.sub(r"(?<=\w)\[([^\]]*)\]", r" = \1", term.replace(":", " × "))
        found[label] = heading + _replaced(term, words)
    return found
