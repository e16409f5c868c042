"""Figures as panels of one width, which a phone shows at full size.

A panel holds all that it needs: its labels wrap to its width, and it grows to make room for them and for its legend.
For a paper the panels stand in a grid. For a page, `cut` makes each a picture of its own, so that they can wrap.
Lengths are in inches.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from xml.dom.minidom import Element, parseString
from xml.parsers.expat import ExpatError

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.gridspec import SubplotSpec
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

PANEL_WIDTH = 3.4  # 326 px: one fits on a phone, three on a page, and one in a journal's column
MAX_COLUMNS = 3
_POINTS = 72
_PAD = 0.07
_PLOT_WIDTH = 2.6  # beside the usual axis of numbers
_ROW_NAME_WIDTH = 1.55
_LINE_HEIGHT = 0.155

# --- Begin a drawing, and label it.


def panels(n: int = 1, *, columns: int = MAX_COLUMNS, height: float = 2.0, sharey: bool = False) -> list[Axes]:
    """`n` axes, in rows of at most `columns` where there is room. `height` is that of each plot without its labels."""
    columns = 2 if n == 4 else min(n, columns, MAX_COLUMNS)
    # Until it is arranged the drawing is one inch square, so that positions in it are in inches.
    drawing = matplotlib.figure.Figure((1, 1))
    drawing.set_layout_engine("none")  # whatever the user's matplotlibrc says
    grid = drawing.add_gridspec(-(-n // columns), columns)
    axes: list[Axes] = []
    for place in range(n):
        axes.append(drawing.add_subplot(grid[place], sharey=axes[0] if sharey and axes else None))
        axes[-1].set_position((0, 0, _PLOT_WIDTH, height))
    return axes


def literal(text: object) -> str:
    """A user's text as a label: matplotlib would read what stands between dollar signs as mathematics."""
    return re.sub(r"[\x00-\x09\x0b-\x1f]", " ", str(text)).replace("$", r"\$")  # SVG cannot hold control characters


def legend(ax: Axes, handles: Sequence[Any] | None = None, labels: Sequence[str] | None = None) -> None:
    """Under the panel, where it covers no data, in as many columns as fit. By default, of what was given a label."""
    if handles is None or labels is None:
        handles, labels = ax.get_legend_handles_labels()
    if not labels:
        return
    font = FontProperties(size=matplotlib.rcParams["legend.fontsize"])
    room, mark = PANEL_WIDTH - 2 * _PAD, 3.5 * font.get_size_in_points() / _POINTS
    labels = [_wrapped(label, room - mark, font) for label in labels]
    widths = np.array([mark + _width(label, font) for label in labels])
    fitting = (n for n in range(len(labels), 1, -1) if sum(map(max, np.array_split(widths, n))) <= room)
    spacing: dict[str, Any] = {"handlelength": 2, "handletextpad": 0.5, "columnspacing": 1, "labelspacing": 0.3}
    ax.legend(handles, labels, ncols=next(fitting, 1), borderpad=0, borderaxespad=0, **spacing)


def name_rows(ax: Axes, names: Iterable[object], *, spacing: float = 0.19) -> None:
    """Put the names at y = 0, 1, ... from the top, and make the plot as high as they need."""
    labels = [_wrapped(literal(name), _ROW_NAME_WIDTH, FontProperties()) for name in names]
    # A row is as high as its name, so the scale bends where one has several lines.
    heights = [max(spacing, _LINE_HEIGHT * (label.count("\n") + 1.2)) for label in labels]
    edges, depths = np.arange(-1, len(labels) + 2) - 0.5, np.cumsum([0, spacing, *heights, spacing])
    if max(heights) > spacing:
        ax.set_yscale(
            "function", functions=(partial(np.interp, xp=edges, fp=depths), partial(np.interp, xp=depths, fp=edges))
        )
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.set_position((0, 0, _PLOT_WIDTH, max(0.7, sum(heights))))


def name_columns(ax: Axes, names: Iterable[object]) -> None:
    """Put the names at x = 0, 1, ... They are turned upright if a word would not fit between its neighbours."""
    labels, font = [literal(name) for name in names], FontProperties()
    room = 0.92 * _PLOT_WIDTH / max(len(labels), 1)
    is_upright = len(labels) > 3 and any(_width(word, font) > room for label in labels for word in label.split())
    wrapped = [_wrapped(label, _PLOT_WIDTH if is_upright else room, font) for label in labels]
    ax.set_xticks(range(len(labels)), wrapped, rotation=90 * is_upright)


def log_scale(ax: Axes) -> None:
    """Of the x axis, once its data is drawn. Plain numbers, since exponents would be too small to read."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high > 5 * low:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 200 * low else (1,), numticks=7))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def _width(text: str, font: FontProperties) -> float:
    lines, weight = text.replace(r"\$", "$").split("\n"), font.get_weight()
    return max(sum(_advance(sign, weight) for sign in line) for line in lines) * font.get_size_in_points() / _POINTS


@cache
def _advance(sign: str, weight: Any) -> float:
    """The width of a sign, as a share of the font's size."""
    if sign >= "\u2e80":  # the font lacks East Asian scripts, which a browser takes from another
        return 1
    font = FontProperties(size=100, weight=weight)
    with_it, without = (
        text_to_path.get_text_width_height_descent(text, font, False)[0] for text in (f"|{sign}|", "||")
    )
    return (with_it - without) / 100


def _wrapped(text: str, room: float, font: FontProperties) -> str:
    """Broken at spaces, after an underscore or a dash, or if need be anywhere. Nothing is left out."""
    if _width(text, font) <= room:
        return text
    pieces = []
    for word in re.findall(r"[^ _/-]*[ _/-]+|[^ _/-]+", " ".join(text.split())):
        pieces += [word] if _width(word.rstrip(), font) <= room else re.findall(r"\\\$|.", word)
    lines = [""]
    for piece in pieces:
        if lines[-1] and _width((lines[-1] + piece).rstrip(), font) > room:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


# --- Arrange the panels of a finished drawing.


@dataclass(frozen=True)
class _Margins:
    """What a panel's labels take around its plot."""

    left: float
    right: float
    top: float
    bottom: float
    legend: float


def arrange(drawing: matplotlib.figure.Figure) -> None:
    """Give each panel the room that its labels need, and name it by its box, which `cut` reads from the SVG."""
    rows: dict[int, list[tuple[Axes, SubplotSpec, _Margins]]] = {}
    for ax in drawing.axes:
        cell = ax.get_subplotspec()
        assert cell is not None
        rows.setdefault(cell.rowspan.start, []).append((ax, cell, _fit(ax)))

    boxes, y = [], 0.0  # from the top
    for row in rows.values():
        top = max(margins.top for _, _, margins in row)
        for ax, cell, margins in row:
            plot = ax.get_position(original=True).height
            height = 2 * _PAD + top + plot + margins.bottom + margins.legend
            boxes.append((ax, margins, PANEL_WIDTH * cell.colspan.start, y, height, plot))
        y += max(height for *_, height, _ in boxes[-len(row) :])

    whole_width, whole_height = PANEL_WIDTH * max(map(len, rows.values())), y
    drawing.set_size_inches(whole_width, whole_height)
    for ax, margins, x, y, height, plot in boxes:
        floor = whole_height - y - height + _PAD
        inches = x + _PAD + margins.left, floor + margins.legend + margins.bottom, _plot_width(margins), plot
        left, bottom, across, up = np.divide(inches, [whole_width, whole_height] * 2)
        ax.set_position((left, bottom, across, up))
        if key := ax.get_legend():
            key.set_loc("lower center")
            key.set_bbox_to_anchor((x + PANEL_WIDTH / 2, floor), drawing.dpi_scale_trans)
        ax.set_gid("panel_" + "_".join(f"{length * _POINTS:.1f}" for length in (x, y, PANEL_WIDTH, height)))


def _fit(ax: Axes) -> _Margins:
    """Narrow the plot until its labels fit beside it, and wrap its title and the names of its axes."""
    height = ax.get_position(original=True).height
    if key := ax.get_legend():
        key.set_in_layout(False)
    _wrap_label(ax.yaxis.label, height + 0.1)
    margins = _measure(ax)
    ax.set_position((0, 0, _plot_width(margins), height))
    _thin_ticks(ax, _plot_width(margins))
    title_font = FontProperties(size=matplotlib.rcParams["axes.titlesize"], weight="bold")
    if title := ax.get_title("left"):
        ax.set_title(_wrapped(title, _plot_width(margins) + margins.right - _PAD, title_font), loc="left")
    _wrap_label(ax.xaxis.label, _plot_width(margins) + 2 * min(margins.left, margins.right))
    return _measure(ax)  # again, since a narrower plot has other ticks


def _thin_ticks(ax: Axes, room: float) -> None:
    """matplotlib spaces the x axis's numbers as if each had three digits."""
    locator, labels = ax.xaxis.get_major_locator(), ax.get_xticklabels()
    if isinstance(locator, MaxNLocator) and labels:
        n_fitting = int(room / (max(_width(label.get_text(), FontProperties()) for label in labels) + _PAD))
        if len(labels) - 1 > n_fitting:
            locator.set_params(nbins=max(2, n_fitting - 1))


def _wrap_label(label: Text, room: float) -> None:
    label.set_text(_wrapped(label.get_text(), room, label.get_fontproperties()))


def _measure(ax: Axes) -> _Margins:
    whole, plot, dpi = ax.get_tightbbox(for_layout_only=True), ax.bbox, ax.figure.dpi
    assert whole is not None
    key = ax.get_legend()
    sides = plot.x0 - whole.x0, whole.x1 - plot.x1, whole.y1 - plot.y1, plot.y0 - whole.y0
    left, right, top, bottom = (max(side, 0) / dpi for side in sides)
    return _Margins(left, right, top, bottom, key.get_window_extent().height / dpi + _PAD if key else 0)


def _plot_width(margins: _Margins) -> float:
    return max(0.5, PANEL_WIDTH - 2 * _PAD - margins.left - margins.right)


# --- Cut an arranged drawing into its panels.

_PANEL = re.compile(r"panel_([\d.]+)_([\d.]+)_([\d.]+)_([\d.]+)")
_REFERENCE = re.compile(r'(?:href="|url\()#([^")]+)')


def cut(svg: str) -> list[list[str]]:
    """The SVG of each panel, row by row. Empty if the drawing has no panels, as those that earlier releases stored."""
    try:
        document = parseString(svg)
    except ExpatError:
        return []
    # A marker is defined in the first panel that has it, and used by all.
    styles, shared = "", {}
    for block in document.getElementsByTagName("defs"):
        for definition in (node for node in block.childNodes if isinstance(node, Element)):
            if definition.tagName == "style":
                styles += definition.toxml()
            else:
                shared[definition.getAttribute("id")] = definition.toxml()
        assert block.parentNode is not None
        block.parentNode.removeChild(block)

    rows: dict[str, list[str]] = {}
    for group in document.getElementsByTagName("g"):
        if box := _PANEL.fullmatch(group.getAttribute("id")):
            content, (x, y, width, height) = group.toxml(), box.groups()
            used = "".join(shared.get(name, "") for name in dict.fromkeys(_REFERENCE.findall(content)))
            picture = (
                '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
                f'width="{width}pt" height="{height}pt" viewBox="{x} {y} {width} {height}">'
                f"<defs>{styles}{used}</defs>{content}</svg>"
            )
            rows.setdefault(y, []).append(re.sub(r">\s*\n\s*<", "><", picture))
    return list(rows.values())
