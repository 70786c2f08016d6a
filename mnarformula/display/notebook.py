"""What a model, a fit, a grid and a study show of themselves: a heading and some pieces. Nothing is drawn."""

from __future__ import annotations

from mnarformula.display import tables
from mnarformula.display.markup import Table
from mnarformula.display.naming import SAMPLERS, fixed_values
from mnarformula.display.page import Display, Piece
from mnarformula.display.plots import grid_plots
from mnarformula.display.plots.cells import FAILED
from mnarformula.display.responses import family_in_full
from mnarformula.display.text.printout import design_facts
from mnarformula.results.estimands import Analysis
from mnarformula.results.predictive_checks import unexplained_runs
from mnarformula.results.protocols import FitLike, ModelLike
from mnarformula.sensitivity.arguments import name_of_zero
from mnarformula.sensitivity.conclusions import quoted
from mnarformula.sensitivity.mar_fits import FREE_DELTA
from mnarformula.sensitivity.protocols import GridLike, StudyLike
from mnarformula.sensitivity.tables import extremes
from mnarformula.spec.assumptions import coverage, mechanism, prior_lines, title, variable_assumptions
from mnarformula.wording import counted

_ASSUMPTIONS = {
    "MAR": "Assumes missing at random (MAR).",
    "MNAR": "Assumes missing not at random (MNAR).",
    "complete": "The data are complete.",
}


def assumption(model: ModelLike) -> str:
    """Say what a model assumes about its gaps and why, and about the variables outside the model of interest."""
    found = mechanism(model.spec, model.pattern_mixture)
    return " ".join((_ASSUMPTIONS[found.kind], *found.reasons, *variable_assumptions(model.built)))


def submodels(model: ModelLike) -> Table:
    """List the sub-models, that of interest first."""
    spec = model.spec
    rows = [
        (title(each), each.formula, family_in_full(spec, each), coverage(spec, each))
        for each in spec.interest_first
    ]
    return Table.of(("sub-model", "formula", "family", "rows"), rows)


def of_model(model: ModelLike) -> Display:
    """Show the sub-models, the assumption, the counts and the priors."""
    priors = [line for each in model.spec.submodels for line in prior_lines(model.spec, each)]
    return f"Model: {model.spec.interest.formula}", [
        Piece("text", assumption(model)),
        *([Piece("text", f"Deltas: {'; '.join(model.deltas)}")] if model.deltas else []),
        Piece("table", submodels(model)),
        Piece("table", tables.counts(model)),
        Piece("table", Table.of((), design_facts(model.built)), "Survey design"),
        *(Piece("note", note) for note in model.ledger.notes),
        Piece("table", tables.completion(model)),
        Piece("table", Table.of(("parameter", "prior"), priors), "Priors", folded=True),
    ]


def of_fit(fit: FitLike) -> Display:
    """Show any failed check, what was assumed, and the estimates."""
    posterior, spec = fit.posterior, fit.model.spec
    fixed, runs = fixed_values(spec), unexplained_runs(fit.model.built, posterior)
    chains, draws, _ = posterior.values.shape
    sampling = f"{chains} x {draws:,} draws by {SAMPLERS[posterior.method]}, seed {posterior.seed}."
    if not posterior.problems:
        doubted = runs or any(alternative.warns for alternative in fit.alternatives)
        sampling += " The computation passed its checks." if doubted else " Every check passed."
    return f"Fit: {spec.interest.formula}", [
        *(Piece("alert", problem) for problem in (*posterior.problems, *runs)),
        *(
            Piece("alert" if alternative.warns else "note", str(alternative))
            for alternative in fit.alternatives
            if not alternative.fits_worse
        ),
        Piece("text", f"Family: {family_in_full(spec, spec.interest)}."),
        Piece("text", assumption(fit.model)),
        *([Piece("text", f"Fixed: {'; '.join(fixed)}.")] if fixed else []),
        Piece("table", tables.parameters(fit)),
        Piece("note", sampling),
    ]


def failed_cells(grid: GridLike) -> list[Piece]:
    """Warn of the cells that failed their checks, if any did."""
    failed = int(grid.failed.sum())
    text = f"{failed:,} of {len(grid):,} cells failed their checks, and count towards no range or extreme."
    return [Piece("alert", text)] if failed else []


def of_grid(grid: GridLike) -> Display:
    """Show the deltas' values and each quantity's extremes."""
    summary = grid.summary()
    ends = extremes(summary[~summary["failed"]], grid.deltas, name_of_zero(grid.model, grid.deltas))
    plot = "plot_contour" if grid_plots.has_surface(grid) else "plot"
    return f"Grid of {counted(len(grid), 'cell')}: {grid.model.spec.interest.formula}", [
        *failed_cells(grid),
        Piece("table", tables.grid_values(grid)),
        Piece("table", tables.extremes(ends, grid.deltas)),
        Piece("note", f"Seed {grid.seed}. See summary(), implied(), diagnose() and {plot}()."),
    ]


def of_study(study: StudyLike) -> Display:
    """Show the quantities under each model, and their range."""
    size = counted(len(study.fits) - len(study.repeats), "model")
    size += "" if study.grid is None else f" and {counted(len(study.grid), 'cell')}"
    intervals = intervals_text(study)
    return f"Study of {size}: {study.model.spec.interest.formula}", [
        *notes(study),
        *([] if study.grid is None else failed_cells(study.grid)),
        Piece("table", tables.by_model(study), intervals[0].upper() + intervals[1:]),
        Piece("table", tables.ranges(study), f"Range over {range_text(study)}"),
        Piece("note", f"Seed {study.seed}. See conclusions(), against_mar(), plot() and report(path)."),
    ]


def intervals_text(study: StudyLike) -> str:
    """Say what kind of estimates and intervals a study's quantities have."""
    pooled = [isinstance(quantity, Analysis) for quantity in study.quantities.values()]
    if all(pooled):
        return "estimates and 95% intervals by Rubin's rules"
    return "posterior means and 95% intervals" + (
        ", except where Rubin's rules are named" if any(pooled) else ""
    )


def range_text(study: StudyLike) -> str:
    """Say which fits the range of results covers."""
    text = "the models, the complete cases aside"
    if study.grid is not None and study.plausible is not None:
        cells = f"the grid's {counted(len(study.grid), 'cell')}"
        text += (
            f", and {len(study.plausible):,} of {cells}, chosen as plausible"
            if study.cells_chosen
            else f", and {cells}"
        )
    outcomes = (*study.outcomes.values(), *(() if study.plausible is None else study.plausible.outcomes))
    return text + (
        "; fits that failed their checks do not count" if any(each.problems for each in outcomes) else ""
    )


def notes(study: StudyLike) -> list[Piece]:
    """Show a study's notes. Only a fit that failed, or a doubt about the base model, is cause for alarm."""
    pieces = [
        Piece("alert", f"In the base model: {alternative}")
        for alternative in study.fits[study.reference].alternatives
        if alternative.warns
    ]
    fit = study.fits[study.reference]
    pieces += [Piece("alert", runs) for runs in unexplained_runs(fit.model.built, fit.posterior)]
    pieces += [Piece("alert" if FAILED in note else "note", note) for note in study.notes]
    if free := [name for name, why in study.left_out.items() if why == FREE_DELTA]:
        pieces.append(Piece("note", f"As asked, no model with a free delta was fitted: {quoted(free)}."))
    return pieces
