"""Imputed values against observed ones, and each sub-model's replicates against the completed data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mnarformula.display.plots.scales import bin_edges
from mnarformula.display.plots.style import (
    BLUE,
    GREY,
    INK,
    PALE,
    figure_legend,
    legend,
    literal,
    one_panel,
    panels,
)
from mnarformula.display.responses import EVENTS, kind_of, success
from mnarformula.engine.summary import INTERVAL
from mnarformula.errors import MnarError
from mnarformula.results.evaluate import Rows, own_rows
from mnarformula.results.forward import draw_rows
from mnarformula.results.impute import Gaps, draw_gaps, level_names
from mnarformula.results.latent_draws import random_stream, spaced_draws, states
from mnarformula.results.protocols import FitLike
from mnarformula.spec.types import Spec, SubModel
from mnarformula.wording import listing

_DRAWS, _BINS, _TENTHS = 200, 20, 10
_BARS: dict[str, Any] = {"facecolor": PALE, "edgecolor": GREY, "linewidth": 0.6}
_POINTS: dict[str, Any] = {"color": BLUE, "marker": "o", "markersize": 3.5, "linewidth": 1.2}

type Drawing = Callable[[Axes], dict[str, Any]]


@dataclass(frozen=True, eq=False)
class _Bins:
    """The bins of a histogram; with `names`, one for each level."""

    edges: np.ndarray
    names: Sequence[Any] | None = None

    @classmethod
    def of(cls, spec: Spec, submodel: SubModel, *samples: np.ndarray) -> _Bins:
        if (names := level_names(spec, submodel)) is not None:
            codes = np.array(sorted(names))
            return cls(np.r_[-np.inf, (codes[1:] + codes[:-1]) / 2, np.inf], [names[code] for code in codes])
        ends = np.array([np.quantile(values, [0.01, 0.99]) for values in samples if values.size])
        return cls(bin_edges(ends.min(), ends.max(), _BINS, samples[0]))

    def shares(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Give the share of each line of `values` that falls in each bin."""
        weights = np.ones(values.shape[-1]) if weights is None else weights
        return (
            np.array([np.histogram(line, self.edges, weights=weights)[0] for line in values]) / weights.sum()
        )

    def draw(self, ax: Axes, bars: np.ndarray, draws: np.ndarray, label: str) -> None:
        if self.names is None:
            x, width = (self.edges[1:] + self.edges[:-1]) / 2, self.edges[1] - self.edges[0]
        else:
            x, width = np.arange(len(self.names)), 0.7
            names = [literal(name, 14) for name in self.names]
            ax.set_xticks(x, names, rotation=90 if sum(map(len, names)) > 36 else 0)
        ax.bar(x, bars, width, **_BARS)
        ax.vlines(x, *np.quantile(draws, INTERVAL, axis=0), color=BLUE, linewidth=1.2)
        ax.plot(x, draws.mean(axis=0), linestyle="-" if self.names is None else "", **_POINTS)
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        ax.set_xlabel(literal(label, 36))
        ax.set_ylabel("share of values")


def _arrange(drawings: Sequence[Drawing], ax: Axes | None, argument: str) -> Axes | Figure:
    if len(drawings) == 1:
        ax = one_panel(ax, 7.6, 4.0)
        legend(ax, drawings[0](ax))
        return ax
    if ax is not None:
        raise MnarError(f"This plot has {len(drawings)} panels. To draw on ax=, name one {argument}.")
    figure, axes = panels(len(drawings), columns=3 if len(drawings) < 10 else 4, width=3.3, height=2.8)
    entries: dict[str, Any] = {}
    for drawing, each in zip(drawings, axes, strict=True):
        entries |= drawing(each)
    figure_legend(figure, entries)
    return figure


def plot_imputed(
    fit: FitLike, columns: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Axes | Figure:
    """Draw, in a panel a variable, the distribution of its imputed values over that of its observed ones."""
    found = draw_gaps(fit.model.built, fit.posterior, columns, 2 * _DRAWS)
    if not found:
        raise MnarError("Nothing is imputed there, so there is nothing to set against the observed values.")
    return _arrange([_imputed_panel(fit.model.spec, gaps) for gaps in found], ax, "column")


def _imputed_panel(spec: Spec, gaps: Gaps) -> Drawing:
    panel, variable = spec.panel, spec.panel.variables[gaps.name]
    seen, imputed = gaps.sides(panel)
    observed = variable.by_row[seen]
    # Values drift over time and gaps gather late, so the observed are weighted to the waves of the imputed.
    wave = (panel.wave + 1) * (variable.varies_by == "row")
    wanted, held = (np.bincount(wave[among], minlength=wave.max() + 1) for among in (imputed, seen))
    weights = (wanted / np.maximum(held, 1))[wave[seen]]
    draws = gaps.draws.reshape(-1, len(gaps.slots))
    bins = _Bins.of(spec, gaps.submodel, observed, draws)

    def draw(ax: Axes) -> dict[str, Any]:
        bars = bins.shares(observed[None], weights if weights.any() else None)[0]
        bins.draw(ax, bars, bins.shares(draws), gaps.name)
        ax.set_title(f"{len(gaps.slots):,} imputed, {len(observed):,} observed", size="small")
        return {
            "observed, at the same waves" if len(panel.waves) > 1 else "observed": Patch(**_BARS),
            "imputed, with 95% interval": Line2D([], [], **_POINTS),
        }

    return draw


def plot_check(fit: FitLike, submodel: str | None = None, ax: Axes | None = None) -> Axes | Figure:
    """Draw, in a panel a sub-model, the completed data against what the sub-model would replicate."""
    spec, posterior = fit.model.spec, fit.posterior
    known = {each.name or each.response: each for each in spec.interest_first if len(own_rows(spec, each))}
    if submodel not in (None, *known):
        raise MnarError(f"`submodel` must be one of {listing(known, 12)}, not {submodel!r}.")
    checks = [_Check(spec, each) for name, each in known.items() if submodel in (None, name)]
    rng = random_stream(posterior.seed, "plotted replicates")
    for state in states(spec, posterior, spaced_draws(posterior, _DRAWS), "plotted data"):
        for check in checks:
            check.add(Rows(spec, state, own_rows(spec, check.submodel)), rng)
    return _arrange([check.draw for check in checks], ax, "submodel")


class _Check:
    """Gathers, draw by draw, one sub-model's histograms; or for a binary regression, its calibration."""

    def __init__(self, spec: Spec, submodel: SubModel) -> None:
        self.spec, self.submodel = spec, submodel
        self.binary = kind_of(submodel) == "binary" and bool(submodel.predictors[0].refs)
        values = spec.panel.variables[submodel.response].values
        self.bins = _Bins.of(spec, submodel, values[~np.isnan(values)])
        self.parts: list[np.ndarray] = []

    def add(self, view: Rows, rng: np.random.Generator) -> None:
        submodel = self.submodel
        eta = view.eta(submodel)
        both = view.response(submodel), draw_rows(view, submodel, rng, eta=eta)
        if not self.binary:
            self.parts.append(np.stack([self.bins.shares(values) for values in both]))
            return
        chance, free = submodel.family.mean(eta, {}), ~view.absorbed(submodel)
        size = chance.shape[1]
        count = int(np.clip(size // 20, 1, _TENTHS))
        # Ties are split at random, or data sorted by their outcome would seem to fit badly.
        shuffled = np.random.default_rng(0).permutation(size)
        order = shuffled[np.argsort(chance[:, shuffled], axis=1, kind="stable")]
        starts = np.arange(count) * size // count
        totals = [
            np.add.reduceat(np.take_along_axis(values * free, order, axis=1), starts, axis=1)
            for values in (*map(submodel.to_line, both), chance, np.ones_like(chance))
        ]
        self.parts.append(np.stack(totals[:3]) / np.maximum(totals[3], 1))

    def draw(self, ax: Axes) -> dict[str, Any]:
        submodel, found = self.submodel, np.concatenate(self.parts, axis=1)
        kind = {
            "interest": "model of interest",
            "covariate": "covariate model",
            "auxiliary": "auxiliary model",
            "missingness": "missingness",
        }
        ax.set_title(
            literal(": ".join(filter(None, (kind[submodel.role], submodel.name))), 36), size="medium"
        )
        replicated = {"replicated, with 95% interval": Line2D([], [], **_POINTS)}
        if not self.binary:
            name = submodel.name if submodel.role == "missingness" else submodel.response
            self.bins.draw(ax, found[0].mean(axis=0), found[1], name)
            return {"completed data": Patch(**_BARS)} | replicated
        data, copies, fitted = found[0].mean(axis=0), found[1], found[2].mean(axis=0)
        ax.vlines(fitted, *np.quantile(copies, INTERVAL, axis=0), color=BLUE, linewidth=1.2)
        ax.plot(fitted, copies.mean(axis=0), **_POINTS)
        points = ax.plot(fitted, data, "s", mfc="none", mec=INK, markersize=6.5)[0]
        event = EVENTS.get(str(submodel.event)) or f"{submodel.response} = {success(self.spec, submodel)}"
        ax.set_xlabel("fitted probability" + (f", in {len(fitted)} equal groups" if len(fitted) > 1 else ""))
        ax.set_ylabel(literal(f"rate of {event}", 30))
        ax.locator_params(axis="x", nbins=5)
        return replicated | {"rate in the completed data": points}
