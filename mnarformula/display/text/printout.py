"""A model as plain text."""

from textwrap import fill

import numpy as np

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
# Two screens. A longer account is cut down.
_MOST_LINES = 90
_HEADLINES = {
    "MAR": "Assumption: missing at random (MAR)",
    "MNAR": "Assumption: missing not at random (MNAR)",
    "complete": "Complete data",
}


def printout(built: Built) -> str:
    """Give the whole account if it is short; else without the automatic models' details, and then without priors."""
    for automatic, priors in ((True, True), (False, True), (False, False)):
        if (text := account(built, automatic, priors)).count("\n") < _MOST_LINES:
            break
    return text if automatic else f"{text}\n\nprint(model.describe()) shows every sub-model and prior."


def account(built: Built, automatic: bool = True, priors: bool = True) -> str:
    """Write out the row counts, the design, the sub-models, and what is assumed of the gaps."""
    spec, ledger = built.spec, built.ledger
    counts = {name: f"{count:,}" for name, count in row_counts(built).items()}
    sections = [["Data", *_table(list(counts.items()), 2), *map(_sentence, ledger.notes)]]
    if design := design_facts(built):
        sections.append(["Survey design", *_table(design, 2)])
    if completion := completions(built):
        sections.append(["Covariates", *_table(completion, 2)])
    in_full = [each for each in spec.interest_first if automatic or not each.automatic]
    sections += [_submodel(spec, each, priors) for each in in_full]
    if others := [each for each in spec.submodels if each not in in_full]:
        families = [(each.name, f"{each.family.name}, {len(each.parameters)} parameters") for each in others]
        sections.append(["Automatic models", *_table(families, 2)])

    assumed = mechanism(spec, built.pattern_mixture)
    listed = [f"  Deltas: {', '.join(built.deltas)}"] if built.deltas else []
    sections.append(
        [_HEADLINES[assumed.kind], *map(_sentence, (*assumed.reasons, *variable_assumptions(built))), *listed]
    )
    return "\n\n".join("\n".join(section) for section in sections)


def design_facts(built: Built) -> list[tuple[str, str]]:
    """Describe the survey design, if there is one."""
    design, survey = built.definition.design, built.spec.survey
    if design is None or survey is None:
        return []
    weights = survey.weights[survey.psu >= 0]
    effective = weights.sum() ** 2 / np.square(weights).sum()
    return [
        ("weights", f"{design.weights}; {weights.size:,} people, worth {effective:,.0f} of equal weight"),
        ("strata", f"{design.strata}; {survey.psus_by_stratum.size:,}" if design.strata else "none"),
        ("PSUs", f"{design.psu or 'each person'}; {survey.stratum.size:,}"),
        ("degrees of freedom", f"{survey.df:,}"),
    ]


def completions(built: Built) -> list[tuple[str, str]]:
    """Say how each covariate is treated, unless it is used just as it was given."""
    found = {name: how for name, how in built.ledger.completion.items() if how != "complete"}
    for name, slots in built.settled.items():
        if slots.size:
            found[name] += f", of which the absorbing level settles {slots.size:,}"
    return list(found.items())


def _submodel(spec: Spec, submodel: SubModel, priors: bool) -> list[str]:
    family = family_in_full(spec, submodel)
    facts = [("formula", submodel.formula), ("family", family), ("rows", coverage(spec, submodel))]
    listed = ["  priors", *_table(prior_lines(spec, submodel), 4)] if priors else []
    return [title(submodel), *_table(facts, 2), *listed]


def _table(rows: list[tuple[str, str]], indent: int) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return [f"{' ' * indent}{name:<{width}}  {text}" for name, text in rows]


def _sentence(text: str) -> str:
    return fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ")
