"""Sum and integrate a hand-written joint density over a full grid of everything that is missing."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import bambi as bmb
import numpy as np
import pandas as pd
from scipy import special, stats

import mnarformula as mf
from mnarformula.engine.likelihood.unknowns import Unknowns
from mnarformula.engine.posterior import Posterior

# Nodes on each continuous axis, by the number of such axes.
_NODES = {0: 0, 1: 2001, 2: 161, 3: 45}


@dataclass(frozen=True)
class Line:
    """A continuous value: the trapezium rule on a grid that widens towards its ends."""

    scale: str = "identity"
    centre: float = 0.0
    reach: float = 14.0
    core: float = 1.5

    def raw(self, line):
        return {"identity": lambda w: w, "log": np.exp, "logit": special.expit}[self.scale](line)

    def log_slope(self, raw):
        if self.scale == "identity":
            return 0 * raw
        return np.log(raw if self.scale == "log" else raw * (1 - raw))

    def rule(self, size):
        t, step = np.linspace(-1, 1, size, retstep=True)
        rate = np.arcsinh(self.reach / self.core)
        raw = self.raw(self.centre + self.core * np.sinh(rate * t))
        return raw, np.log(step * rate * self.core * np.cosh(rate * t)) + self.log_slope(raw)


@dataclass(frozen=True)
class Whole:
    """A count or a level's code: every value from 0 to below `size`."""

    size: int

    def log_slope(self, raw):
        return 0 * raw

    def rule(self, size):
        return np.arange(self.size * 1.0), np.zeros(self.size)


class Rows(dict):
    """Columns of some people's rows, each as grid points by rows."""

    __getattr__ = dict.__getitem__

    def lag(self, name):
        return np.roll(self[name], 1, axis=-1)


@dataclass(eq=False)
class Case:
    """A tiny model, and its density written out by hand.

    `joint(p, v)` gives each row's log density of the raw values, given the effects. `spaces` says where each
    incomplete column lies, and `by` which of them belong to a person or a cluster. `effects` lists blocks of
    correlated labels, such as ``("1|id", "x|id")``.
    """

    formula: str
    data: pd.DataFrame
    joint: Callable
    spaces: dict
    options: dict = field(default_factory=dict)
    effects: tuple = ()
    by: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    tolerance: float = 5e-3

    @cached_property
    def model(self):
        """The model, with priors that keep its posterior near `parameters`."""
        model = mf.Model(self.formula, self.data, **self.options)
        priors = {}
        for each in model.spec.parameters:
            value = self._value(each)
            if each.domain == "positive":
                priors[each.label] = bmb.Prior("LogNormal", mu=np.log(value), sigma=0.15)
            elif each.domain == "real":
                priors[each.label] = bmb.Prior("Normal", mu=value, sigma=0.2)
            elif each.prior is None:
                priors[each.term] = bmb.Prior("LKJCorr", eta=1)
        return model.update(priors=priors)

    def _value(self, parameter):
        label = parameter.label
        share = zlib.crc32(label.encode()) / 2**32
        if label in self.values:
            return self.values[label]
        if "threshold" in label:
            return 1.3 * int(label[-2]) - 0.7
        if label == "nu":
            return 5.0
        if parameter.domain == "real":
            return np.copysign(0.25 + abs(share - 0.5), share - 0.5)
        return 0.6 + 0.4 * share if parameter.domain == "positive" else 0.2 + 0.25 * share

    def parameters(self, nudge=0):
        values = pd.Series({each.label: self._value(each) for each in self.model.spec.parameters})
        return values * (1 + 0.12 * (nudge > 0) * np.random.default_rng(nudge).uniform(-1, 1, len(values)))

    @cached_property
    def frame(self):
        """The data as numbers, with what was seen, and an empty column for each effect."""
        frame = self.data.assign(row=np.arange(len(self.data)))
        frame["id"] = frame.get("id", frame.row)
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.codes.where(frame[name].notna())
        seen = {f"{name}_seen": frame[name].notna() for name in self.spaces}
        firsts = {f"first_of_{name}": ~frame[name].duplicated() for name in ("id", "g") if name in frame}
        effects = {label: np.nan for block in self.effects for label in block}
        return frame.assign(**seen, **firsts, **effects).astype(float)

    def key(self, name):
        return name.split("|")[1] if "|" in name else self.by.get(name, "row")

    def filled(self, state):
        """Put into the frame whatever the first draw of a `State` holds."""
        frame, variables = self.frame.copy(), self.model.spec.panel.variables
        for name, values in state.values.items():
            frame[name] = values[0, variables[name].slot]
        for label, values in state.effects.items():
            frame[label] = values[0, frame[self.key(label)].astype(int)]
        return frame

    def given(self, ids, values):
        """Put into the frame the values of some numbered unknowns."""
        unknowns = Unknowns(self.model.spec)
        drawn = np.full((1, unknowns.size), np.nan)
        drawn[0, ids] = values
        state = unknowns.state(None, drawn)
        for (
            submodel,
            cells,
        ) in unknowns.cells.items():  # A state is rounded, but the densities read exact values.
            if cells.ids.size:
                slots = self.model.spec.panel.variables[submodel.response].slot[cells.rows]
                state.values[submodel.response][:, slots] = submodel.to_raw(drawn[:, cells.ids])
        return self.filled(state)

    def effect_density(self, p, block, values):
        """Give the log density of one block's effects, which lie along the last axis."""
        correlation = np.eye(len(block))
        for i, j in zip(*np.tril_indices(len(block), -1), strict=True):
            correlation[i, j] = correlation[j, i] = p[f"corr({block[j]}, {block[i]})"]
        sd = np.array([p[f"{label}_sigma"] for label in block])
        return stats.multivariate_normal(cov=correlation * np.outer(sd, sd)).logpdf(values)

    def grids(self, p, frame):
        """For each set of rows that share unknowns: the rows, each unknown's grid, and the log weights."""
        spaces = {label: Line(reach=5.5) for block in self.effects for label in block} | self.spaces
        keys = {self.key(name) for name in spaces if frame[name].isna().any()}
        for _, rows in frame.groupby(min({"id"} | keys - {"row"}, key=lambda key: frame[key].nunique())):
            unknowns = [
                (name, level)
                for name in spaces
                for level in rows.loc[rows[name].isna(), self.key(name)].unique()
            ]
            size = _NODES[sum(isinstance(spaces[name], Line) for name, _ in unknowns)]
            rules = [spaces[name].rule(size) for name, _ in unknowns]
            points = [each.ravel() for each in np.meshgrid(*(r[0] for r in rules), indexing="ij")]
            weights = sum(each.ravel() for each in np.meshgrid(*(r[1] for r in rules), indexing="ij"))
            grid = dict(zip(unknowns, points, strict=True))
            v = Rows(zip(rows.columns, rows.to_numpy().T[:, None], strict=True))
            for (name, level), values in grid.items():
                v[name] = np.where(v[self.key(name)] == level, values[:, None], v[name])
            with np.errstate(all="ignore"):
                weights = weights + self.joint(p, v).sum(axis=-1)
            for block in self.effects:
                for level in (level for name, level in unknowns if name == block[0]):
                    values = np.column_stack([grid[label, level] for label in block])
                    weights = weights + self.effect_density(p, block, values)
            yield rows, grid, weights

    def log_likelihood(self, p, frame):
        """Give the log density of what `frame` holds, given its effects, for each set of rows."""
        return np.array([special.logsumexp(weights) for _, _, weights in self.grids(dict(p), frame)])

    def log_slopes(self, frame, names=None):
        """Give the log Jacobian from the line of each missing value that `frame` holds to its raw scale."""
        total = 0.0
        for name in self.spaces if names is None else self.spaces.keys() & names:
            own = frame[frame[name].notna() & (frame[f"{name}_seen"] == 0)].drop_duplicates(self.key(name))
            total += self.spaces[name].log_slope(own[name]).sum()
        return total


def posterior_at(parameters, node_ids=(), nodes=()):
    """Make a posterior of one draw."""
    values = np.array(parameters, float)
    return Posterior(
        values=values[None, None],
        nodes=np.array(nodes, float)[None, None],
        node_ids=np.array(node_ids, int),
        stats={},
        method="nuts",
        weights_ess=np.inf,
        pareto_k=np.nan,
        integration_error=0.0,
        modes=values[None],
        mode_masses=np.ones(1),
        problems=(),
        seed=0,
    )
