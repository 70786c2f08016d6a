"""The response over the waves: mean profiles by drop-out pattern, and people's observed and imputed paths."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mnarformula.display.plots.style import (
    BLUE,
    GREY,
    INK,
    VERMILION,
    figure_legend,
    legend,
    literal,
    one_panel,
    panels,
    series,
)
from mnarformula.display.responses import kind_of
from mnarformula.engine.posterior import Posterior
from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.formula.refs import Ref
from mnarformula.inputs import whole_number
from mnarformula.results.conditional_means import has_no_mean
from mnarformula.results.evaluate import Rows
from mnarformula.results.latent_draws import spaced_draws
from mnarformula.results.pattern_mixture import completed_states
from mnarformula.spec.build import Built
from mnarformula.spec.types import Spec
from mnarformula.wording import listing, wave_text

_MOST_PATTERNS, _MOST_GROUPS, _MOST_PEOPLE, _DRAWS = 6, 12, 48, 200


def has_paths(spec: Spec) -> bool:
    """Whether the response is a number, or can be averaged as one, at several waves."""
    return len(spec.panel.waves) > 1 and kind_of(spec.interest) != "nominal"


class _Waves:
    """The rows of the user's own people at the scheduled waves."""

    def __init__(self, built: Built) -> None:
        if not has_paths(built.spec):
            raise MnarError(
                "This plot needs a numeric, binary or ordered response at several waves of `time`."
            )
        self.built, panel = built, built.spec.panel
        self.response = built.spec.interest.response
        self.rows = np.flatnonzero((panel.wave >= 0) & ~panel.external)
        self.person, self.wave = panel.person[self.rows], panel.wave[self.rows]
        self.values = panel.variables[self.response].by_row[self.rows]
        self.seen = ~np.isnan(self.values)
        self.last = panel.highest(panel.wave, ~np.isnan(panel.variables[self.response].by_row))
        numeric = all(isinstance(wave, int | float | np.number) for wave in panel.waves)
        self.x = np.array(panel.waves if numeric else range(len(panel.waves)), dtype=float)
        self.names = [f"{wave:g}" if isinstance(wave, float) else wave_text(wave) for wave in panel.waves]

    def imputed(self, posterior: Posterior, people: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the completed responses, some draws at a time."""
        spec = self.built.spec
        rows = self.rows if people is None else self.rows[np.isin(self.person, people)]
        for state in completed_states(
            self.built, posterior, spaced_draws(posterior, _DRAWS), "paths", people
        ):
            yield Rows(spec, state, rows).response(spec.interest)

    def label(self, ax: Axes, most_ticks: int) -> None:
        step = -(-len(self.x) // most_ticks)
        names = [literal(name, 12) for name in self.names[::step]]
        ax.set_xticks(self.x[::step], names, rotation=45 if sum(map(len, names)) > 4 * most_ticks else 0)
        ax.set_xlabel(literal(self.built.ledger.time, 30))


def plot_profiles(
    built: Built,
    posterior: Posterior | None = None,
    by: str | None = None,
    *,
    min_people: int = 1,
    ax: Axes | None = None,
) -> Axes | Figure:
    """Draw each drop-out pattern's mean at each wave, continued by imputation if there is a posterior."""
    waves, min_people = _Waves(built), whole_number(min_people, "min_people")
    groups, patterns = _groups(waves, by), _patterns(waves, "" if by is None else " in all")
    if by is not None and ax is not None:
        raise MnarError("With `by` this plot has a panel for each group, so it cannot take ax=.")
    heavy = has_no_mean(built.spec.interest)
    centre: Callable[..., Any] = np.median if heavy else np.mean
    # For each group, pattern and wave: the observed rows up to drop-out, and everyone's rows after it.
    members = {
        (group, pattern, wave): found
        for group, inside in groups.items()
        for pattern, (lasts, _) in enumerate(patterns)
        for among in [inside & np.isin(waves.last[waves.person], lasts)]
        for wave in range(len(waves.x))
        if len(found := np.flatnonzero(among & (waves.wave == wave) & (waves.seen | (wave > lasts[-1]))))
        >= min_people
    }
    later = [key for key in members if key[2] > patterns[key[1]][0][-1]]
    drawn: dict[tuple[str, int, int], np.ndarray] = {}
    if posterior is not None and later:
        parts = [
            [centre(values[:, members[key]], axis=1) for key in later] for values in waves.imputed(posterior)
        ]
        drawn = dict(zip(later, np.concatenate(parts, axis=1), strict=True))

    figure, axes = (
        (None, [one_panel(ax, 7.6, 4.4)]) if by is None else panels(len(groups), height=3.4, share=True)
    )
    entries: dict[str, Any] = {}
    for each, group in zip(axes, groups, strict=True):
        for pattern, (lasts, name) in enumerate(patterns):
            seen = [wave for wave in range(lasts[-1] + 1) if (group, pattern, wave) in members]
            heights = [centre(waves.values[members[group, pattern, wave]]) for wave in seen]
            look: dict[str, Any] = series(pattern) | {"linestyle": "-", "markersize": 5.5}
            after = {
                wave: drawn[key] for wave in range(len(waves.x)) if (key := (group, pattern, wave)) in drawn
            }
            if seen or after:
                entries[name] = each.plot(waves.x[seen], heights, **look)[0]
            nudge = 0.012 * np.ptp(waves.x) * pattern
            start = [*zip(waves.x[seen[-1:]], heights[-1:], strict=True)]
            _continue(each, start, waves.x + nudge, after, look, centre)
        waves.label(each, 12 if by is None else 7)
        each.set_title(literal(group, 30), size="medium")
    if drawn:
        entries["imputed, with 95% interval"] = Line2D([], [], color=GREY, ls=":", marker="o", mfc="white")
    label = literal(_average_label(built.spec, heavy), 40)
    if figure is None:
        axes[0].set_ylabel(label)
        legend(axes[0], entries)
        return axes[0]
    figure.supylabel(label, size="medium")
    figure_legend(figure, entries)
    return figure


def _continue(
    ax: Axes,
    start: list[tuple[float, float]],
    x: np.ndarray,
    after: dict[int, np.ndarray],
    look: dict[str, Any],
    centre: Callable[..., Any],
) -> None:
    if after:
        points = [*start, *((x[wave], float(centre(draws))) for wave, draws in after.items())]
        hollow: dict[str, Any] = {"linestyle": ":", "mfc": "white", "markevery": slice(len(start), None)}
        ax.plot(*zip(*points, strict=True), **look | hollow)
        interval = np.quantile(list(after.values()), INTERVAL, axis=1)
        ax.vlines(x[list(after)], *interval, color=look["color"], linewidth=0.8, zorder=1)


def _average_label(spec: Spec, heavy: bool) -> str:
    name = spec.interest.response
    levels = spec.panel.variables[name].levels
    if not levels:
        return f"{'median' if heavy else 'mean'} {name}"
    return f"share with {name} = {levels[1]}" if len(levels) == 2 else f"mean level of {name}, counted from 0"


def _patterns(waves: _Waves, counted: str) -> list[tuple[np.ndarray, str]]:
    """Give each pattern's last observed waves and its name, completers first; neighbours are pooled."""
    lasts, final = waves.last[np.unique(waves.person)], len(waves.x) - 1
    early = np.unique(lasts[(lasts >= 0) & (lasts < final)])
    runs = np.array_split(early, min(len(early), _MOST_PATTERNS - 1))[::-1] if len(early) else []
    found = []
    for run in (np.array([final]), *runs, np.array([-1])):
        when = " to ".join(dict.fromkeys(waves.names[wave] for wave in run[[0, -1]]))
        name = {final: "completers", -1: "never seen"}.get(
            run[0], f"last seen at {waves.built.ledger.time} {when}"
        )
        if count := np.isin(lasts, run).sum():
            found.append((run, f"{name} (n = {count:,}{counted})"))
    return found


def _groups(waves: _Waves, by: str | None) -> dict[str, np.ndarray]:
    """Split the rows by each person's first value of a variable."""
    if by is None:
        return {"": np.ones(len(waves.rows), dtype=bool)}
    panel = waves.built.spec.panel
    if not isinstance(by, str) or by not in waves.built.ledger.completion:
        known = listing(waves.built.ledger.completion, 12)
        raise MnarError(f"`by` must be one of the model's covariates ({known}), not {by!r}.")
    values, levels = panel.read(Ref(by, first=True), waves.rows), panel.variables[by].levels
    codes = np.unique(values[~np.isnan(values)])
    if len(codes) > _MOST_GROUPS:
        raise MnarError(f"{by!r} takes {len(codes):,} values, but `by` allows {_MOST_GROUPS}.")
    groups = {
        f"{by} = {levels[int(code)] if levels else format(code, 'g')}": values == code for code in codes
    }
    return groups | ({f"{by} missing": np.isnan(values)} if np.isnan(values).any() else {})


def plot_paths(
    built: Built, posterior: Posterior, people: int | Sequence[Any] = 12, *, ax: Axes | None = None
) -> Axes | Figure:
    """Draw, in a panel a person, the observed responses and the medians and intervals of the imputed ones."""
    waves = _Waves(built)
    chosen, panel = _people(waves, people), built.spec.panel
    if len(chosen) > 1 and ax is not None:
        raise MnarError("This plot has a panel for each person, so ax= needs a list of one person.")
    kept = np.isin(waves.person, chosen)
    draws = np.concatenate(list(waves.imputed(posterior, np.sort(chosen))))
    lower, median, upper = np.quantile(draws, [INTERVAL[0], 0.5, INTERVAL[1]], axis=0, method="inverted_cdf")
    # A binary value's median and interval are all 0s and 1s; its chance says more.
    if binary := kind_of(built.spec.interest) == "binary":
        lower = median = upper = draws.mean(axis=0)
    figure, axes = (
        (None, [one_panel(ax, 7.6, 4.2)])
        if len(chosen) == 1
        else panels(len(chosen), width=2.2, height=1.9, columns=4, share=True)
    )
    entries: dict[str, Any] = {}
    for each, person in zip(axes, chosen, strict=True):
        own = waves.person[kept] == person
        x, seen = waves.x[waves.wave[kept][own]], waves.seen[kept][own]
        each.plot(x, median[own], color=VERMILION, linestyle=":", linewidth=1.2)
        each.vlines(x[~seen], lower[own][~seen], upper[own][~seen], color=VERMILION, linewidth=1)
        entries["observed"] = each.plot(x, np.where(seen, median[own], np.nan), "o-", color=BLUE, ms=4.5)[0]
        imputed = each.plot(x[~seen], median[own][~seen], "D", mfc="white", mec=VERMILION, ms=4.5)[0]
        entries["imputed: " + ("mean" if binary else "median and 95% interval")] = imputed
        each.set_title(literal(f"{built.ledger.id} {panel.people[person]}", 24), size="small", color=INK)
        waves.label(each, 12 if figure is None else 5)
        if levels := panel.variables[waves.response].levels:
            each.set_yticks(range(len(levels)), [literal(level, 16) for level in levels])
    if figure is None:
        axes[0].set_ylabel(literal(waves.response, 40))
        legend(axes[0], entries)
        return axes[0]
    for each in axes:
        each.set_xlabel("")
    figure.supxlabel(literal(built.ledger.time), size="medium")
    figure.supylabel(literal(waves.response, 40), size="medium")
    figure_legend(figure, entries)
    return figure


def _people(waves: _Waves, people: Any) -> np.ndarray:
    """Find people by their ids, or pick some with gaps, from the latest drop-out to the earliest."""
    if isinstance(people, str) or not np.ndim(people):
        count = whole_number(people, "people", most=_MOST_PEOPLE)
        pool = np.unique(waves.person[~waves.seen])
        if not len(pool):
            raise MnarError("No response is missing, so nobody has an imputed path.")
        pool = pool[waves.last[pool] >= 0] if (waves.last[pool] >= 0).any() else pool
        pool = pool[np.argsort(-waves.last[pool], kind="stable")]
        return pool[np.linspace(0, len(pool) - 1, min(count, len(pool))).astype(int)]
    ids = pd.unique(pd.Series(list(people), dtype=object))
    if not 0 < len(ids) <= _MOST_PEOPLE:
        raise MnarError(f"`people` must list from 1 to {_MOST_PEOPLE} ids.")
    own = np.unique(waves.person)
    found = pd.Index(waves.built.spec.panel.people[own]).get_indexer(pd.Index(list(ids)))
    if (found < 0).any():
        raise MnarError(f"Nobody in the data has the id {listing(ids[found < 0])}.")
    return own[found]
