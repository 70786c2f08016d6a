"""A study as one HTML file that needs no network and no script, and holds no row of the data."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mnarformula.data.patterns import tally_panel
from mnarformula.display import notebook, tables
from mnarformula.display.markup import Cell, Table, estimate, figure, render
from mnarformula.display.page import Piece, filled
from mnarformula.display.plots import paths
from mnarformula.display.plots.diagram import Diagram
from mnarformula.display.plots.distributions import plot_check, plot_imputed
from mnarformula.display.plots.grid_plots import cell_fits, cell_key, cell_name, has_surface, plot_grid
from mnarformula.display.plots.patterns import plot_patterns
from mnarformula.display.plots.study_plots import (
    response_contrasts,
    study_contour,
    study_effect,
    study_forest,
    study_response,
)
from mnarformula.display.plots.style import offscreen, to_data_uri
from mnarformula.display.report.labels import Labels
from mnarformula.display.report.methods import SOURCE, methods_paragraph, versions
from mnarformula.display.report.trial import estimand_section
from mnarformula.display.responses import has_units
from mnarformula.display.text.dag import boxes_of
from mnarformula.display.text.equations import sections_of
from mnarformula.display.text.printout import design_facts
from mnarformula.errors import MnarError, MnarWarning
from mnarformula.files import as_path
from mnarformula.results.conditional_means import is_linear
from mnarformula.results.nonresponse import by_response, missing_information
from mnarformula.results.quantities import is_intercept, no_effect
from mnarformula.sensitivity.arguments import name_of_zero
from mnarformula.sensitivity.conclusions import narrower_intervals
from mnarformula.sensitivity.implied import delta_models
from mnarformula.sensitivity.mar_fits import BASE, MAR
from mnarformula.sensitivity.protocols import GridLike, StudyLike
from mnarformula.sensitivity.reference_based import is_reference_based
from mnarformula.wording import counted

# With no `quantities`, a study tracks every coefficient. All are tabulated, but only this many are drawn.
_MOST_DRAWN, _MOST_ROWS = 6, 10
_MODEL, _METHODS = "The base model", "A methods paragraph to adapt"
# Estimates that differ by fewer SDs than this would be drawn as a flat line, or as contours of noise.
_FLAT = 0.25
_CAVEAT = (
    "The observed data cannot establish why values are missing. A delta, which measures the departure from "
    "missingness at random (MAR), is learnt only through assumptions: the error distribution, the functional "
    "forms, and the covariates left out of each formula. Report the range, with the assumptions behind it."
)


def write_report(
    study: StudyLike, path: str | PathLike[str], title: str | None, labels: Mapping[str, str] | None
) -> Path:
    """Write the report; see `Study.report`."""
    target = as_path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise MnarError(f"Cannot write the report to {str(path)!r}: name a file in a folder that exists.")
    words, checks = _labels(study, labels), _quietly(tables.checks, study.fits[study.reference])
    sections: dict[str, Callable[[StudyLike], Iterable[Piece]]] = {
        "Results": partial(_results, checks=checks),
        "The estimand": estimand_section,
        "What is missing": _data,
        _MODEL: _model,
        "Sensitivity to the assumptions": _assumptions,
        "Sensitivity to the deltas": _parameters,
        "Checks of fit": partial(_checks, checks=checks),
        "Computation": _computation,
        _METHODS: lambda study: [Piece("text", methods_paragraph(study))],
    }

    def finished(heading: str) -> list[Piece]:
        # The formulas, and what is said beside them, keep the names that they were written in.
        own = _labels(study, None) if heading in (_MODEL, _METHODS) else words
        pieces = [_finished(piece, own) for piece in sections[heading](study)]
        if heading == _MODEL:
            pieces.insert(
                0,
                Piece(
                    "table", Table.of(("name", "label"), words.given.items()), "The names in the formulas."
                ),
            )
        return filled(pieces)

    with offscreen():
        written = {heading: pieces for heading in sections if (pieces := _quietly(finished, heading))}
    html = render(
        "report.html",
        title=title or f"Sensitivity analysis for missing {words.phrase(study.model.spec.interest.response)}",
        formula=study.model.spec.interest.formula,
        date=date.today().isoformat(),
        sections=written,
        source=SOURCE,
    )
    try:
        target.write_text(html, encoding="utf-8")
    except OSError as error:
        raise MnarError(f"Cannot write the report to {str(path)!r}: {error}") from error
    return target


def report_tables(study: StudyLike, labels: Mapping[str, str] | None) -> dict[str, Table]:
    """Give the tables that a paper would print; see `Study.tables`."""
    words, fit = _labels(study, labels), study.fits[study.reference]
    makers: dict[str, Callable[[], Table]] = {
        "estimates": partial(tables.by_model, study),
        "ranges": partial(tables.ranges, study),
        "against MAR": partial(tables.against_mar, study),
        "parameters": partial(tables.comparison, study, list(study.fits), study.reference),
        "design": partial(Table.of, (), design_facts(study.model.built)),
        "respondents": partial(_respondents, study),
        "missing information": partial(_missing_information, study),
        "checks": partial(tables.checks, fit),
    }
    if study.grid is not None and not study.grid.failed.all():
        makers["extremes"] = partial(tables.extremes, study.extremes(), study.grid.deltas)
    return {name: words.table(table) for name, make in makers.items() if (table := _quietly(make)).rows}


def _labels(study: StudyLike, given: Mapping[str, str] | None) -> Labels:
    return Labels(given, [model.spec for model in study.models.values()], study.quantities)


def _quietly[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call without warnings, since the report states every failed check itself."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MnarWarning)
        return function(*arguments)


def _finished(piece: Piece, words: Labels) -> Piece:
    """Reword a piece, and turn a figure into an image."""
    content = piece.content
    if piece.kind == "figure":
        content = to_data_uri(words.figure(content))
    elif piece.kind == "table":
        content = words.table(content)
    elif piece.kind != "equations":
        content = words.prose(content)
    return replace(piece, content=content, caption=words.prose(piece.caption))


def _figure(draw: Callable[[], Any], caption: str) -> Piece:
    """Draw a figure, or say why this study has none."""
    try:
        return Piece("figure", draw().figure, caption)
    except MnarError as error:
        return Piece("note", f"Not drawn: {caption.split('. ')[0].rstrip('.')}. {error}")


def _drawn(study: StudyLike) -> list[str]:
    return sorted(study.quantities, key=is_intercept)[:_MOST_DRAWN]


def _cells(study: StudyLike) -> str:
    """Name the cells that count towards the range."""
    return "the cells chosen as plausible" if study.cells_chosen else "the grid"


def _results(study: StudyLike, checks: Table) -> Iterator[Piece]:
    notes = notebook.notes(study)
    yield from (note for note in notes if note.kind == "alert")
    if missed := [f"{row[1]} for “{row[0]}”" for row in checks.rows if "marked" in row[-1].look]:
        shown = "; ".join(missed[:_MOST_ROWS]) + ("; and others" if missed[_MOST_ROWS:] else "")
        yield Piece(
            "alert",
            f"The {study.reference} model fails {len(missed)} of {len(checks.rows)} predictive checks: {shown}. "
            "Its imputations rest on its fit; see “Checks of fit”.",
        )
    yield from (Piece("text", sentence) for sentence in study.conclusions()[: len(study.quantities)])
    yield from (note for note in notes if note.kind != "alert")
    yield Piece("table", tables.definitions(study), "What is estimated.")
    yield Piece("table", tables.pooled(study), "The analyses of the completed data, pooled by Rubin's rules.")
    if study.grid is not None:
        yield from notebook.failed_cells(study.grid)
    yield Piece("table", tables.ranges(study), f"The range of results over {notebook.range_text(study)}.")
    yield Piece("note", _CAVEAT)
    caption = "Each quantity under each model that gives it."
    if any(mar not in (None, name) for name, mar in study.mar_rows.items()):
        caption += (
            " An open marker is the model below it, fitted under MAR."
            if BASE in study.fits
            else " Open markers assume MAR."
        )
    if study.grid is not None:
        caption += f" The last rows are the extremes of {_cells(study)}, with {cell_key(study.grid)}."
    if len(study.quantities) > _MOST_DRAWN:
        caption += f" The figures show {_MOST_DRAWN} of the {len(study.quantities)} quantities."
    yield _figure(partial(study_forest, study, _drawn(study)), caption)
    interest = study.model.spec.interest
    if has_units(interest) and not all(is_linear(fit.model.spec.interest) for fit in study.fits.values()):
        for name in _drawn(study):
            if name in response_contrasts(study):
                caption = f"The effect “{name}” in the response's own units. Lines are posterior means."
                yield _figure(partial(study_effect, study, name), caption)


def _data(study: StudyLike) -> Iterator[Piece]:
    model = study.model
    yield Piece("table", tables.counts(model), "People and rows.")
    caption = (
        "The survey design. Estimates are weighted, and their intervals are design-based. Counts, and the "
        "figures and tables that set imputed values beside observed ones, describe the unweighted sample."
    )
    yield Piece("table", Table.of((), design_facts(model.built)), caption)
    yield from (Piece("note", note) for note in model.ledger.notes)
    tally = tally_panel(model.spec.panel, model.ledger)
    rows = [
        (name, row["observed"], row["missing"], figure(row["share_missing"], ".1%"))
        for name, row in tally.by_variable().iterrows()
    ]
    caption = "The incomplete variables" + (f", by [{tally.time}]." if tally.time else ".")
    yield Piece("table", Table.of(("variable", "observed", "missing", "share missing"), rows), caption)
    if len(tally.cells) > 1:
        yield _figure(partial(plot_patterns, tally), "The commonest patterns of missingness.")
    caption = "Respondents against non-respondents: the means and shares of their observed values"
    caption += " at their first wave. A respondent misses no wave." if model.ledger.time else "."
    yield Piece("table", _respondents(study), caption)
    caption = (
        f"Rubin's fraction of missing information under the {study.reference} model, for the matching regression "
        "on the completed data. It is the share of an estimate's variance that comes of the gaps."
    )
    yield Piece("table", _missing_information(study), caption)
    yield Piece(
        "table", tables.completion(model), "Covariates that are carried between rows, filled or imputed."
    )
    if paths.has_paths(model.spec):
        caption = (
            f"The response by drop-out pattern, continued by the {study.reference} model's imputations. A point that "
            f"would stand for fewer than {tables.FEWEST} people is left out."
        )
        fit = study.fits[study.reference]
        yield _figure(
            partial(paths.plot_profiles, fit.model.built, fit.posterior, None, min_people=tables.FEWEST),
            caption,
        )


def _respondents(study: StudyLike) -> Table:
    rows = []
    for row in by_response(study.model.built).query(f"fewest >= {tables.FEWEST}").to_dict("records"):
        sides = (
            figure(row[side], ".1%" if row["level"] else None) for side in ("respondents", "non_respondents")
        )
        name = f"{row['variable']} = {row['level']}" if row["level"] else row["variable"]
        rows.append((name, *sides, figure(row["standardised"], ".2f")))
    return Table.of(("variable", "respondents", "non-respondents", "difference in SDs"), rows)


def _missing_information(study: StudyLike) -> Table:
    fit, quantities = study.fits[study.reference], {name: study.quantities[name] for name in _drawn(study)}
    fractions = missing_information(fit.model.built, fit.posterior, quantities)
    # A few hundred imputations give a fraction to within about 0.02.
    rows = [(name, Cell(f"{round(20 * each) / 20:.0%}", "number")) for name, each in fractions.items()]
    return Table.of(("quantity", "missing information, to the nearest 5%"), rows)


def _model(study: StudyLike) -> Iterator[Piece]:
    model = study.model
    yield Piece("text", notebook.assumption(model))
    yield Piece("table", notebook.submodels(model), "The sub-models.")
    caption = "The base model as a directed acyclic graph."
    if model.pattern_mixture is not None:
        caption += (
            " The pattern-mixture assumption is applied to the imputations afterwards, and is not drawn."
        )
    yield _figure(Diagram(boxes_of(model.spec)).plot, caption)
    for section in sections_of(model.spec, model.pattern_mixture):
        yield Piece("heading", section.title)
        yield Piece("equations", section.lines)
        if section.priors:
            yield Piece("equations", section.priors, "Priors")


def _assumptions(study: StudyLike) -> Iterator[Piece]:
    yield Piece("table", tables.differences(study), "The models.")
    yield Piece("table", tables.by_model(study), f"The quantities: {notebook.intervals_text(study)}.")
    caption = (
        "What moves each estimate. The change of estimator is a model's MAR estimate minus the base model's. "
        "The effect of the missing data is its estimate as stated minus its own under MAR."
    )
    yield Piece("table", tables.against_mar(study), caption)
    yield from _comparisons(study)
    yield Piece("table", tables.deltas(study), "The estimated deltas.")
    yield from (Piece("text", sentence) for sentence in study.conclusions()[len(study.quantities) :])
    yield Piece("table", tables.implied(study.fits, "model"), "The deltas in plain words.")
    if study.truth is not None:
        caption = (
            f"Imputations against {counted(int(study.truth.notna().sum()), 'response')} recovered later "
            "and not used in fitting. Lower scores are better. A p-value near 0 or 1 signals a conflict."
        )
        yield Piece("table", tables.validation(study), caption)


def _comparisons(study: StudyLike) -> Iterator[Piece]:
    """Set the parameters side by side: first the models as stated, and then the variants under MAR."""
    mar_rows, repeats = study.mar_rows, study.repeats
    companions = [mar for name, mar in mar_rows.items() if mar not in (name, MAR) and mar in study.fits]
    caption = (
        f"The parameters: posterior means and 95% intervals. A mean in bold differs from the {study.reference} "
        "model's by more than 10% and more than 0.02. Nothing is marked under another transform or link."
    )
    stated = [name for name in study.fits if name not in companions]
    yield Piece("table", tables.comparison(study, stated, study.reference), caption)
    if distinct := [str(name) for name in companions if name not in repeats]:
        origin = str(mar_rows[BASE])
        caption = "The same under MAR, where bold marks a difference from the first column."
        yield Piece("table", tables.comparison(study, [origin, *distinct], origin), caption)


def _parameters(study: StudyLike) -> Iterator[Piece]:
    grid = study.grid
    if grid is None or study.plausible is None:
        return
    caption = f"The grid's {counted(len(grid), 'cell')}. A cell's δ lists its deltas in this order."
    yield Piece("table", tables.grid_values(grid), caption)
    if study.cells_chosen:
        caption = f"The values taken in the {counted(len(study.plausible), 'cell')} chosen as plausible."
        yield Piece("table", tables.grid_values(study.plausible), caption)
    if study.model.definition.selection and name_of_zero(study.model, grid.deltas) != "MAR":
        yield Piece(
            "note", "Deltas of 0 are not quite MAR here: another missingness term holds an unseen value."
        )
    if grid.failed.all():
        yield from notebook.failed_cells(grid)
        return
    for submodel in delta_models(study.model.spec):
        under = "under the base model and " if BASE in study.fits else ""
        caption = (
            f"The chance of responding by the formula for “{submodel.name}”, {under}at the edges of "
            f"{_cells(study)}."
        )
        yield _figure(partial(study_response, study, submodel=submodel.name), caption)
    if not study.plausible.failed.all():
        edges = tables.implied(cell_fits(study.plausible), "cell")
        yield Piece("table", edges, f"What the edges of {_cells(study)} imply.")
    caption = "The extremes of the whole grid, among the cells that passed their checks."
    if BASE in study.fits:
        caption += " A delta that the base model estimates is shown at its mean."
    yield Piece("table", tables.extremes(study.extremes(), grid.deltas), caption)
    surface, summary = has_surface(grid), grid.summary()
    borrowing = [name for name, fit in study.fits.items() if is_reference_based(fit.model.built)]
    narrower = narrower_intervals(study.summary(), borrowing, study.quantities)
    for name in (name for name in _drawn(study) if name not in narrower):
        cells = summary[(summary["quantity"] == name) & ~summary["failed"]]
        spans = [cells[column].max() - cells[column].min() for column in ("mean", "lower", "upper")]
        # The ends of an interval have twice the Monte Carlo error of a mean.
        flat = max(spans[0], *(0.5 * span for span in spans[1:])) < _FLAT * cells["sd"].mean()
        if flat:
            yield Piece(
                "text", f"The estimate of “{name}” moves by less than {_FLAT} of its SD over the grid."
            )
        else:
            yield _figure(
                partial(plot_grid, grid, name, x=None, at=None, null=None, ax=None),
                f"The estimate of “{name}” in every cell.",
            )
        if surface and not flat:
            yield _figure(partial(study_contour, study, name), f"Contours of the estimate of “{name}”.")
        if (null := no_effect(study.quantities[name])) is not None:
            yield _tipping(grid, name, null)
    if study.truth is not None and surface:
        caption = (
            "The mean squared error (MSE) of the imputations of the recovered responses. Lower is better."
        )
        yield _figure(partial(study_contour, study, "mse"), caption)


def _tipping(grid: GridLike, name: str, null: float) -> Piece:
    summary = grid.summary()
    passed = summary[(summary["quantity"] == name) & ~summary["failed"]]
    points = grid.tipping_point(name, null)
    holds = (passed["lower"] <= null) & (null <= passed["upper"])
    if holds.all() or (points.empty and not holds.any()):
        verb = "holds" if holds.all() else "excludes"
        return Piece(
            "text", f"The 95% interval of “{name}” {verb} {null:g} in every cell that passed its checks."
        )
    if points.empty:
        # Cells that were listed one by one need not lie on a line along which to interpolate.
        return Piece(
            "text",
            f"The 95% interval of “{name}” holds {null:g} in {holds.sum():,} of the {len(holds):,} cells that "
            "passed their checks. No line of cells crosses a tipping point, so none can be located.",
        )
    rows = [
        (
            row["conclusion"],
            row["along"],
            *(round(row[label], 12) for label in grid.deltas),
            figure(row["mcse"], ".2g"),
        )
        for row in points.head(_MOST_ROWS).to_dict("records")
    ]
    caption = (
        f"Tipping points of “{name}”, where its 95% interval meets {null:g}, nearest to deltas of 0 first"
    )
    caption += f" ({_MOST_ROWS} of {len(points)})." if len(points) > _MOST_ROWS else "."
    return Piece(
        "table",
        Table.of(("the result", "moving outwards in", *grid.deltas, "Monte Carlo error"), rows),
        caption,
    )


def _checks(study: StudyLike, checks: Table) -> Iterator[Piece]:
    fit = study.fits[study.reference]
    yield Piece(
        "note",
        f"These checks are of the {study.reference} model. Passing them does not make its assumptions true.",
    )
    yield from (Piece("text", str(alternative)) for alternative in fit.alternatives if not alternative.warns)
    yield _figure(partial(plot_check, fit), "Each sub-model's replicates against the completed data.")
    caption = "Posterior predictive checks. A p-value in bold is below 0.025 or above 0.975."
    yield Piece("table", checks, caption)
    yield _figure(
        partial(plot_imputed, fit),
        "Imputed against observed values. They may rightly differ, even under MAR.",
    )
    caption = f"Imputed against observed values, wherever there are at least {tables.FEWEST} of each."
    yield Piece("table", tables.imputed(fit), caption)


def _computation(study: StudyLike) -> Iterator[Piece]:
    models = study.diagnose().drop(index=list(study.repeats))
    yield Piece(
        "table", tables.diagnostics(models, list(models.index), "model"), "Diagnostics of the fitted models."
    )
    if study.grid is not None:
        table = study.grid.diagnose()
        worst = table.sort_values(["failed", "ess_bulk"], ascending=[False, True])
        worst = worst.head(max(3, int(table["failed"].sum())))
        caption = (
            f"Diagnostics of the grid: {(~table['failed']).sum():,} of {len(table):,} cells passed. Shown "
            "are any that failed, and otherwise those with the least ESS."
        )
        names = [cell_name(study.grid, row) for _, row in worst.iterrows()]
        yield Piece("table", tables.diagnostics(worst, names, "cell"), caption)
    caption = f"Monte Carlo errors under the {study.reference} model: how much another seed would change each figure."
    yield Piece("table", tables.monte_carlo_errors(study), caption)
    rows = [
        (label, estimate(row), row["information"])
        for label, row in study.fits[study.reference].diagnose().deltas.iterrows()
    ]
    caption = "How much of each of the base model's deltas comes from its prior."
    yield Piece("table", Table.of(("delta", tables.ESTIMATE, "source"), rows), caption)
    yield Piece(
        "table", Table.of((), {"seed": str(study.seed), **versions()}.items()), "The seed and the versions."
    )
