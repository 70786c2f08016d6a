"""A model as plain text."""

from textwrap import fill

from mnarformula.display.responses import family_in_full
from mnarformula.spec.assumptions import (
    coverage,
    mechanism,
    prior_lines,
    row_counts,
    title,
    variable_assumptions,
)
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec, SubModel

_WIDTH = 100
_HEADLINES = {
    "MAR": "Assumption: missing at random (MAR)",
    "MNAR": "Assumption: missing not at random (MNAR)",
    "complete": "Complete data",
}


def printout(built: Built) -> str:
    """Write out the row counts, every sub-model with its priors, and what is assumed of the gaps."""
    spec, ledger = built.spec, built.ledger
    counts = {name: f"{count:,}" for name, count in row_counts(built).items()}
    sections = [["Data", *_table(list(counts.items()), 2), *map(_sentence, ledger.notes)]]
    if completion := completions(built):
        sections.append(["Covariates", *_table(completion, 2)])
    sections += [_submodel(spec, each) for each in spec.interest_first]

    assumed = mechanism(spec, built.pattern_mixture)
    listed = [f"  Deltas: {', '.join(built.deltas)}"] if built.deltas else []
    sections.append(
        [_HEADLINES[assumed.kind], *map(_sentence, (*assumed.reasons, *variable_assumptions(built))), *listed]
    )
    return "\n\n".join("\n".join(section) for section in sections)


def completions(built: Built) -> list[tuple[str, str]]:
    """Say how each covariate is treated, unless it is used just as it was given."""
    found = {name: how for name, how in built.ledger.completion.items() if how != "complete"}
    for name, slots in built.settled.items():
        if slots.size:
            found[name] += f", of which the absorbing level settles {slots.size:,}"
    return list(found.items())


def _submodel(spec: Spec, submodel: SubModel) -> list[str]:
    family = family_in_full(spec, submodel)
    facts = [("formula", submodel.formula), ("family", family), ("rows", coverage(spec, submodel))]
    return [title(submodel), *_table(facts, 2), "  priors", *_table(prior_lines(spec, submodel), 4)]


def _table(rows: list[tuple[str, str]], indent: int) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return [f"{' ' * indent}{name:<{width}}  {text}" for name, text in rows]


def _sentence(text: str) -> str:
    return fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ")
