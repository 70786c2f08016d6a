"""Put a survey design on a joint model, whose likelihood must then be a product over people."""

from dataclasses import replace

import numpy as np

from mnarformula.data.ledger import Ledger
from mnarformula.data.survey import Survey, read_survey
from mnarformula.errors import MnarError
from mnarformula.spec.definition import Definition
from mnarformula.spec.types import Spec
from mnarformula.wording import counted


def with_survey(spec: Spec, ledger: Ledger, definition: Definition) -> tuple[Spec, Ledger]:
    """Add the definition's design, if it has one, and notes on what is unusual in it."""
    if (design := definition.design) is None:
        return spec, ledger
    survey = read_survey(definition.data, spec.panel, design.weights, design.strata, design.psu)
    _refuse_shared_unknowns(spec)
    return replace(spec, survey=survey), replace(ledger, notes=(*ledger.notes, *_notes(survey)))


def _refuse_shared_unknowns(spec: Spec) -> None:
    person = spec.panel.person

    def spans_people(index: np.ndarray, rows: np.ndarray) -> bool:
        return np.unique(index[rows] * person.size + person[rows]).size > np.unique(index[rows]).size

    for submodel in spec.interest_first:
        for group in submodel.groups:
            if spans_people(group.index, submodel.rows):
                raise MnarError(
                    f"The effects of {group.factor!r} in {submodel.formula!r} are shared by several people, "
                    "but a design weights each person apart. Leave that term out, and allow for the "
                    f"clustering with Design(..., psu={group.factor!r}). If these groups are the people, "
                    f"pass id={group.factor!r}."
                )
    for submodel in spec.submodels:
        variable = spec.panel.variables[submodel.response]
        if spans_people(variable.slot, np.flatnonzero(np.isnan(variable.by_row))):
            raise MnarError(
                f"Several people share a missing value of {submodel.response!r}, which has one value a "
                f"{variable.varies_by}, but a design weights each person apart. Fill it in, or list it in "
                "`varying`."
            )


def _notes(survey: Survey) -> list[str]:
    notes = []
    if unweighted := np.count_nonzero(survey.weights == 0):
        notes.append(
            f"The weight is 0 for {counted(int(unweighted), 'person', 'people')}, who can be imputed but count "
            "in no estimate."
        )
    if lonely := np.count_nonzero(survey.psus_by_stratum == 1):
        notes.append(
            f"There is only one PSU in {counted(int(lonely), 'stratum', 'strata')}. Such a PSU is compared with "
            "the whole sample, which errs towards wider intervals."
        )
    return notes


def refuse_design(spec: Spec, what: str, instead: str) -> None:
    """Raise an error if there is a design, for something that would ignore it."""
    if spec.survey is not None:
        raise MnarError(f"{what} cannot allow for a survey design. {instead}")
