"""The model's graph, drawn by Matplotlib so that no Graphviz program is needed. Lengths are in inches."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Patch, Rectangle
from matplotlib.textpath import text_to_path

from mnarformula.display.plots.style import GREY, INK, literal, new_figure, offscreen, to_svg
from mnarformula.display.text.dag import CONSTANT, INCOMPLETE, LOGICAL, RANDOM, Box, to_dot
from mnarformula.errors import MnarError
from mnarformula.files import as_path

_FONT, _LINE, _NODE, _GUTTER, _LANE, _MARGIN = 9.0, 0.16, 0.42, 0.36, 0.14, 0.16
_MOST_NAMES = 24
_DASHED: dict[str, Any] = {"color": LOGICAL, "linestyle": (0, (4, 2)), "linewidth": 1.1}
_SOLID: dict[str, Any] = {"color": INK, "linewidth": 1.1}


@dataclass(frozen=True, repr=False)
class Diagram:
    """A model's directed acyclic graph, as `Model.graph` gives it. It displays itself in a notebook."""

    boxes: tuple[Box, ...]

    @property
    def source(self) -> str:
        """The graph in Graphviz's DOT language."""
        return to_dot(self.boxes)

    def plot(self) -> Figure:
        """Draw the graph in a new Matplotlib figure, whose size follows from the model."""
        return _draw(self.boxes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph to a file.

        Parameters
        ----------
        path : str or path
            Ends in ``.dot`` or ``.gv`` for the source, or in an image type such as ``.svg`` or ``.pdf``.
        """
        target = as_path(path)
        try:
            if target.suffix.lower() in (".dot", ".gv"):
                target.write_text(self.source, encoding="utf-8")
            else:
                with offscreen():
                    self.plot().savefig(target, dpi=200)
        except (OSError, ValueError) as error:
            raise MnarError(f"The graph cannot be saved as {str(path)!r}: {error}") from error

    def __repr__(self) -> str:
        return self.source

    def _repr_svg_(self) -> str:
        with offscreen():
            return to_svg(self.plot())

    def _repr_png_(self) -> bytes:
        # Notebooks that are not trusted show no SVG.
        buffer = io.BytesIO()
        with offscreen():
            self.plot().savefig(buffer, format="png", dpi=96)
        return buffer.getvalue()


@dataclass(frozen=True)
class _Label:
    """A node's text, and the size of the shape around it."""

    text: str
    width: float
    height: float


@dataclass(frozen=True)
class _Rows:
    """The heights that all the boxes share; responses lie at 0."""

    bottom: float
    auxiliary: float
    plate_bottom: float
    predictor: float
    inputs: float
    plate_top: float
    parameters: float
    top: float


def _label(*names: str, prefix: str = "") -> _Label:
    if len(names) > _MOST_NAMES:
        names = (*names[: _MOST_NAMES - 1], f"and {len(names) - _MOST_NAMES + 1} more")
    lines = [prefix] * bool(prefix) + textwrap.wrap(", ".join(names), 18, break_on_hyphens=False)
    width = max((_width(line) for line in lines), default=0.0)
    return _Label(literal("\n".join(lines)), max(_NODE, width + 0.26), _NODE + _LINE * max(len(lines) - 1, 0))


def _width(text: str) -> float:
    if not text.isascii():  # Measuring would warn of glyphs that only the viewer's fonts hold.
        return sum(0.125 if ord(character) > 0x2E7F else 0.075 for character in text)
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=_FONT), False)[0] / 72


def _rows(boxes: Sequence[Box]) -> _Rows:
    half = max(_label(*box.responses).height for box in boxes) / 2
    tallest = max(
        max(_label(*box.covariates).height, _label(*box.factors, prefix="effects of").height) for box in boxes
    )
    plate_bottom = -half - 0.3
    auxiliary = plate_bottom - (0.32 if any(box.auxiliary for box in boxes) else -0.2)
    predictor = half + 0.62
    inputs = predictor + 0.42
    plate_top = inputs + tallest + 0.12
    return _Rows(
        auxiliary - 0.33,
        auxiliary,
        plate_bottom,
        predictor,
        inputs,
        plate_top,
        plate_top + 0.34,
        plate_top + 0.95,
    )


def _draw(boxes: Sequence[Box]) -> Figure:
    rows = _rows(boxes)
    figure = new_figure(1, 1)
    figure.set_layout_engine("none")
    ax = figure.add_axes((0, 0, 1, 1))
    ax.set_axis_off()
    lefts, nodes = [0.0], []
    for box in boxes:
        drawn, right = _draw_box(ax, box, lefts[-1], rows)
        nodes.append(drawn)
        lefts.append(right + _GUTTER)
    bottom = _join_boxes(ax, boxes, nodes, lefts, rows)
    span = lefts[-1] - _GUTTER
    width = max(span + 0.2, 5.6)
    ax.set_xlim((span - width) / 2, (span + width) / 2)
    ax.set_ylim(bottom - 0.6, rows.top + 0.1)
    figure.set_size_inches(width, rows.top - bottom + 0.7)
    _key(ax)
    return figure


def _draw_box(ax: Axes, box: Box, left: float, rows: _Rows) -> tuple[dict[str, FancyBboxPatch], float]:
    """Draw a box from its left edge; give its nodes and its right edge."""
    response, auxiliary = _label(*box.responses), _label(box.auxiliary)
    covariates, effects = _label(*box.covariates), _label(*box.factors, prefix="effects of")
    before = max(covariates.width * bool(box.covariates), auxiliary.width * bool(box.auxiliary)) + 0.18
    before = max(before, response.width / 2, 0.75) + 0.12
    after = max((effects.width + 0.18) * bool(box.factors), response.width / 2, 0.95) + 0.12
    spare = max(_width(box.title) * 1.16 - before - after, 0) / 2
    x = left + _MARGIN + spare + before
    right = x + after + spare + _MARGIN

    corner, size = (left, rows.bottom), (right - left, rows.top - rows.bottom)
    ax.add_patch(
        FancyBboxPatch(corner, *size, "round,pad=0,rounding_size=0.12", fc="#F7F7F7", ec=GREY, zorder=0)
    )
    ax.text(
        (left + right) / 2, rows.top - 0.2, box.title, ha="center", va="center", size=_FONT, weight="bold"
    )
    corner, size = (
        (left + _MARGIN, rows.plate_bottom),
        (size[0] - 2 * _MARGIN, rows.plate_top - rows.plate_bottom),
    )
    ax.add_patch(Rectangle(corner, *size, fc="white", ec=GREY, lw=0.7, zorder=0))
    ax.text(right - _MARGIN - 0.05, rows.plate_bottom + 0.05, box.plate, ha="right", va="bottom", size=7)

    nodes = {
        "predictor": _node(ax, _label(box.predictor), x, rows.predictor),
        "response": _node(ax, response, x, 0, INCOMPLETE if box.incomplete else RANDOM),
    }
    _arrow(ax, _node(ax, _label(box.coefficients), x, rows.parameters), nodes["predictor"], _DASHED)
    _arrow(ax, nodes["predictor"], nodes["response"], _SOLID)
    if box.auxiliary:
        _arrow(
            ax, _node(ax, auxiliary, x - 0.3 - auxiliary.width / 2, rows.auxiliary), nodes["response"], _SOLID
        )
    if box.covariates:
        where = x - 0.18 - covariates.width / 2, rows.inputs + covariates.height / 2
        _arrow(ax, _node(ax, covariates, *where, CONSTANT), nodes["predictor"], _DASHED)
    if box.factors:
        centre = x + 0.18 + effects.width / 2
        nodes["effects"] = _node(ax, effects, centre, rows.inputs + effects.height / 2)
        _arrow(ax, _node(ax, _label("ς"), centre, rows.parameters), nodes["effects"], _SOLID)
        _arrow(ax, nodes["effects"], nodes["predictor"], _DASHED)
    return nodes, right


def _join_boxes(
    ax: Axes,
    boxes: Sequence[Box],
    nodes: Sequence[dict[str, FancyBboxPatch]],
    lefts: list[float],
    rows: _Rows,
) -> float:
    """Draw the arrows between boxes, passing beneath any box in the way; give the lowest height used."""
    interest = next(place for place, box in enumerate(boxes) if box.role == "interest")
    lanes: dict[tuple[int, str], float] = {}
    for place, box in enumerate(boxes):
        target = nodes[place]["predictor"]
        sources = [(parent, "response") for parent in box.parents] + [
            (interest, "effects")
        ] * box.shares_effects
        gutter, routed = lefts[place] - _GUTTER / 2, []
        for parent, kind in sources:
            source = nodes[parent][kind]
            x, y = _centre(source)
            if parent == place:
                _arrow(ax, source, target, _DASHED, connectionstyle="arc3,rad=0.9")
                ax.text(x + 0.46, rows.predictor * 0.62, "earlier\nwave", size=7, va="center")
            elif parent == place - 1:
                _arrow(ax, source, target, _DASHED)
            else:
                lane = lanes.setdefault((parent, kind), rows.bottom - _LANE * (len(lanes) + 1))
                down = x if kind == "response" else lefts[parent + 1] - _GUTTER - _MARGIN / 2
                ax.plot([x, down, down, gutter], [y, y, lane, lane], zorder=1, **_DASHED)
                routed.append(lane)
        if routed:
            ax.plot([gutter, gutter], [min(routed), rows.predictor], zorder=1, **_DASHED)
            _arrow(ax, (gutter, rows.predictor), target, _DASHED)
    return min([rows.bottom, *lanes.values()])


def _node(ax: Axes, label: _Label, x: float, y: float, colour: str = RANDOM) -> FancyBboxPatch:
    def outline(inset: float) -> FancyBboxPatch:
        width, height = label.width - 2 * inset, label.height - 2 * inset
        shape = "square,pad=0" if colour == CONSTANT else f"round,pad=0,rounding_size={_NODE / 2 - inset}"
        patch = FancyBboxPatch(
            (x - width / 2, y - height / 2), width, height, shape, fc=colour, ec=INK, zorder=3
        )
        ax.add_patch(patch)
        return patch

    outer = outline(0)
    if colour == INCOMPLETE:
        outline(0.035)
    ax.text(x, y, label.text, ha="center", va="center", size=_FONT, zorder=4)
    return outer


def _centre(node: FancyBboxPatch) -> tuple[float, float]:
    return node.get_x() + node.get_width() / 2, node.get_y() + node.get_height() / 2


def _arrow(
    ax: Axes,
    start: FancyBboxPatch | tuple[float, float],
    end: FancyBboxPatch,
    line: dict[str, Any],
    **path: Any,
) -> None:
    path |= {"posA": start if isinstance(start, tuple) else _centre(start), "posB": _centre(end)}
    path |= {"patchA": None if isinstance(start, tuple) else start, "patchB": end, "shrinkA": 0, "zorder": 2}
    # The head is drawn apart from the shaft, since dashes would break its outline.
    ax.add_patch(FancyArrowPatch(arrowstyle="-", shrinkB=5, **line, **path))
    ax.add_patch(FancyArrowPatch(arrowstyle="-|>", mutation_scale=15, lw=0, fc=line["color"], **path))


def _key(ax: Axes) -> None:
    def ring(colour: str, size: float, shape: str = "o") -> Line2D:
        return Line2D([], [], linestyle="", marker=shape, markersize=size, mfc=colour, mec=INK)

    entries: dict[str, Any] = {
        "random variable": ring(RANDOM, 11),
        "has missing values": (ring(INCOMPLETE, 11), ring(INCOMPLETE, 7.5)),
        "known covariates": ring(CONSTANT, 10, "s"),
        " ": Patch(visible=False),
        "stochastic dependence": Line2D([], [], **_SOLID),
        "logical dependence": Line2D([], [], **_DASHED),
    }
    ax.legend(
        entries.values(), entries, loc="lower center", ncols=3, frameon=False, fontsize=8, labelspacing=0.8
    )
