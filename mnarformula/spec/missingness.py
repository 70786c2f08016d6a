"""Draft the missingness models: their indicators, and exactly which rows are at risk."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mnarformula.data.panel import Variable
from mnarformula.data.restore import completed_index, completed_positions, panel_frame
from mnarformula.errors import MnarError
from mnarformula.families.lookup import get_family
from mnarformula.formula.refs import Ref
from mnarformula.formula.response import Transform
from mnarformula.formula.terms import Term
from mnarformula.spec.arguments import as_mask
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.history import add_history
from mnarformula.spec.statements import Selection


def draft_missingness(
    model_frame: ModelFrame, selections: Sequence[Selection]
) -> tuple[list[Draft], list[np.ndarray | None]]:
    """Draft each formula, and give its `rows` as an array over the data's rows and then the added ones."""
    words = dict.fromkeys(name for selection in selections for name in selection.formula.history)
    add_history(model_frame, [name for name in words if name not in model_frame.panel.variables])
    masks = [_chosen_rows(model_frame, selection) for selection in selections]
    seen = model_frame.ledger.observed[model_frame.ledger.response]
    last = model_frame.panel.highest(model_frame.panel.wave, seen)[model_frame.panel.person]
    drafts = []
    for selection, mask in zip(selections, masks, strict=True):
        lost, open_rows = _losses(model_frame, selection, last)
        eligible = open_rows
        if model_frame.panel.variables[selection.subject].varies_by == "row":
            eligible = model_frame.own & (model_frame.panel.wave >= 0)
            for other, covered in zip(selections, masks, strict=True):
                open_rows &= ~(covered & _explained_by(model_frame, other, selection, last))
            first = open_rows & (model_frame.panel.previous < 0)
            if model_frame.ledger.time is not None and not lost[first].any():
                open_rows &= ~first
                eligible &= model_frame.panel.previous >= 0
        drafts.append(_draft(model_frame, selection, lost, np.flatnonzero(open_rows & mask), eligible & mask))
    _refuse_overlap(drafts)
    given = [
        None if selection.given.rows is None else _in_data_order(model_frame, mask)
        for selection, mask in zip(selections, masks, strict=True)
    ]
    return drafts, given


def is_delta(model_frame: ModelFrame, draft: Draft, term: Term) -> bool:
    """Whether a term holds the value whose absence `draft` describes, or a group effect."""
    if draft.subject is None:
        return False
    shared = model_frame.panel.variables[draft.subject].varies_by != "row"
    return any(
        ref.effect or (ref.name == draft.subject and (shared or ref == Ref(ref.name))) for ref in term.refs
    )


def _losses(model_frame: ModelFrame, selection: Selection, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows on which the loss happens, and those on which it could."""
    panel, subject = model_frame.panel, selection.subject
    variable = panel.variables[subject]
    if variable.varies_by != "row":
        return np.isnan(variable.by_row), model_frame.own & model_frame.leading_rows(subject)
    scheduled = model_frame.own & (panel.wave >= 0)
    if selection.event == "dropout":
        # A late entrant who is never observed leaves at their own first wave.
        leaving = np.maximum(last + 1, panel.wave[panel.first])
        return panel.wave == leaving, scheduled & (panel.wave <= leaving)
    if selection.event == "present":
        return ~model_frame.ledger.present, scheduled
    return ~model_frame.ledger.observed[subject], scheduled


def _explained_by(
    model_frame: ModelFrame, other: Selection, selection: Selection, last: np.ndarray
) -> np.ndarray:
    """Mark the rows whose indicator in `selection` follows from the coarser event in `other`."""
    wave = model_frame.panel.wave
    if other.event == "dropout" and selection.event != "dropout":
        # At the last observed wave the response is there by definition, but a covariate need not be.
        return wave >= last if selection.subject == other.subject else wave > last
    if other.event == "present" and selection.event not in ("dropout", "present"):
        return ~model_frame.ledger.present
    return np.zeros(wave.size, dtype=bool)


def _draft(
    model_frame: ModelFrame, selection: Selection, lost: np.ndarray, rows: np.ndarray, eligible: np.ndarray
) -> Draft:
    panel, formula, subject = model_frame.panel, selection.formula, selection.subject
    response = model_frame.ledger.response
    _require_both_outcomes(model_frame, selection, lost, rows)
    design = model_frame.bind(formula, rows, response)
    possible = np.flatnonzero(eligible)
    if panel.variables[subject].varies_by == "row":
        possible = model_frame.reachable(design.refs, possible)
        if Ref(subject, first=True) in design.refs:
            possible = possible[panel.previous[possible] >= 0]
        if (fewer := np.intersect1d(rows, possible, assume_unique=True)).size < rows.size:
            rows = fewer
            _require_both_outcomes(model_frame, selection, lost, rows)
            design = model_frame.bind(formula, rows, response)
    design = model_frame.at_level_of(design, subject)

    values, levels = np.full(lost.size, np.nan), None
    if selection.reason is None:
        values[rows] = lost[rows] if selection.event in ("missing", "dropout") else ~lost[rows]
        family = get_family("bernoulli", selection.given.link)
    else:
        values[rows], levels = _reasons(model_frame, selection.reason, lost, rows)
        family = get_family("categorical")
    # Rows that are not at risk have no indicator; a 0 there keeps them from being taken for gaps.
    indicator = model_frame.derive(
        selection.name, Variable(np.nan_to_num(values), np.arange(lost.size), levels)
    )
    return Draft(
        name=selection.name,
        role="missingness",
        formula=formula.text,
        response=indicator,
        transform=Transform(indicator),
        family=family,
        rows=rows,
        design=design,
        subject=subject,
        event=selection.event,
        eligible=possible,
    )


def _require_both_outcomes(
    model_frame: ModelFrame, selection: Selection, lost: np.ndarray, rows: np.ndarray
) -> None:
    subject, text = selection.subject, selection.formula.text
    if model_frame.ledger.observed[subject][model_frame.own].all():
        raise MnarError(
            f"Nothing is missing in {subject!r}, so {text!r} has nothing to describe. Missing values must be "
            "NaN, or absent rows in a panel (pass id= and time=). Otherwise leave this formula out."
        )
    if not rows.size:
        raise MnarError(
            f"No row is at risk under {text!r}. Check its `rows`; a formula that looks back skips the first "
            "wave."
        )
    none, every = {
        "dropout": ("Nobody drops out", "Everybody drops out at once"),
        "present": ("No wave is wholly unanswered", "No wave is answered"),
    }.get(selection.event, (f"Nothing is missing in {subject!r}", f"Every value of {subject!r} is missing"))
    if not lost[rows].any() or lost[rows].all():
        raise MnarError(
            f"{every if lost[rows].any() else none} on the {rows.size:,} rows at risk under {text!r}, so it "
            "has nothing to describe. Leave this formula out, or change its left side or its `rows`."
        )


def _reasons(
    model_frame: ModelFrame, column: str, lost: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, tuple]:
    """Code each row at risk as 0 if observed, and otherwise by its reason."""
    stated, gone = model_frame.values(column, rows), lost[rows]
    known = model_frame.panel.variables[column].levels
    if (unexplained := gone & np.isnan(stated)).any():
        raise MnarError(
            f"{column!r} gives no reason for {model_frame.names(rows).first(unexplained)} whose response is "
            "missing. Give them one, such as 'unknown'; or model absent waves with a `present` formula "
            "beside this one."
        )
    used, codes = np.unique(stated[gone], return_inverse=True)
    reasons = used.tolist() if known is None else [known[int(code)] for code in used]
    if "observed" in reasons:
        raise MnarError(
            f"{column!r} says 'observed' on rows whose response is missing. Give the reason there."
        )
    values = np.zeros(rows.size)
    values[gone] = codes + 1
    return values, ("observed", *reasons)


def _refuse_overlap(drafts: Sequence[Draft]) -> None:
    for one, other in combinations(drafts, 2):
        kinds = {draft.event if draft.event in ("dropout", "present") else "item" for draft in (one, other)}
        if (
            one.subject == other.subject
            and len(kinds) == 1
            and (both := np.intersect1d(one.rows, other.rows)).size
        ):
            raise MnarError(
                f"{one.formula!r} and {other.formula!r} both describe {both.size:,} of the same rows, which "
                "would count them twice. Give each its own rows with Missingness(..., rows=...)."
            )


def _in_data_order(model_frame: ModelFrame, mask: np.ndarray) -> np.ndarray:
    ordered = np.zeros(len(model_frame.frame) + model_frame.ledger.rows_added, dtype=bool)
    ordered[completed_positions(model_frame.panel, model_frame.ledger)[model_frame.own]] = mask[
        model_frame.own
    ]
    return ordered


def _chosen_rows(model_frame: ModelFrame, selection: Selection) -> np.ndarray:
    rows, mask = selection.given.rows, model_frame.own.copy()
    if rows is None:
        return mask
    text, index = selection.formula.text, completed_index(model_frame.frame, model_frame.ledger)
    places = completed_positions(model_frame.panel, model_frame.ledger)[model_frame.own]
    if not callable(rows):
        mask[model_frame.own] = _matched(rows, index, text)[places]
        return mask
    frame = panel_frame(model_frame.frame, model_frame.panel, model_frame.ledger)[model_frame.own]
    frame = frame.set_axis(index[places] if index.is_unique else places)
    try:
        returned = rows(frame)
    except Exception as error:
        raise MnarError(f"The `rows` function of {text!r} failed: {error!r}") from error
    mask[model_frame.own] = _matched(returned, frame.index, text)
    return mask


def _matched(given: Any, index: pd.Index, text: str) -> np.ndarray:
    """Read a mask over `index`: by label if it is a Series with those labels, and otherwise by position."""
    mask = as_mask(given)
    if mask.size != len(index):
        raise MnarError(
            f"The `rows` of {text!r} has {mask.size:,} entries for {len(index):,} rows, added rows included. "
            'Give a function of the frame that it is handed, such as `lambda d: d.arm == "drug"`.'
        )
    if isinstance(given, pd.Series) and index.is_unique and given.index.is_unique:
        places = given.index.get_indexer(index)
        return mask[places] if (places >= 0).all() else mask
    return mask
