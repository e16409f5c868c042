"""The one look of all figures, and the diagrams that several results share."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import matplotlib
import matplotlib.figure
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy import stats

from truthgap.stats import mean_band

# --- The one look of all figures: teal for truth, grey for feedback, shading for the gap.

TRUTH = "#0f8b8d"
FEEDBACK = "#6b7280"
GAP = "#d9822b"
NULL = "#b4b9c2"
INK = "#1f2933"
# For series that are neither truth nor feedback: recipes, groups, conditions.
SERIES = ("#1f2933", "#d9822b", "#3b6fb6", "#8e5bb5", "#c2455d", "#5a9e4b", "#8a6d3b", "#56b4e9", "#e377c2")

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": FEEDBACK,
    "axes.prop_cycle": cycler(color=SERIES),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "truthgap",
}


@dataclass(frozen=True)
class Figure:
    """A finished figure, as it is stored, shown and exported."""

    caption: str
    svg: str
    pdf: bytes

    @property
    def uri(self) -> str:
        """For a page. As an image, a figure can neither run a script nor clash with another's identifiers."""
        return f"data:image/svg+xml;base64,{b64encode(self.svg.encode()).decode()}"

    @classmethod
    def of(cls, axes: Axes | list[Axes], caption: str) -> Self:
        """Finish the drawing that `panels` began."""
        drawing = (axes[0] if isinstance(axes, list) else axes).get_figure(root=True)
        assert drawing is not None
        svg, pdf = io.StringIO(), io.BytesIO()
        # Laid out once, here: with an engine attached, every save draws the figure twice.
        if engine := drawing.get_layout_engine():
            engine.execute(drawing)
        drawing.set_layout_engine(None)
        drawing.savefig(svg, format="svg", metadata={"Date": None})
        drawing.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return cls(caption, svg.getvalue(), pdf.getvalue())


def house_style() -> AbstractContextManager[None]:
    """Draw inside this. Running a study enters it, so a study's own code need not."""
    return matplotlib.rc_context(_STYLE)


def literal(text: object) -> str:
    """A user's text as a label: matplotlib would read what stands between dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def panels(
    n: int = 1, *, columns: int = 3, height: float = 2.9, width: float | None = None, **shared: Any
) -> list[Axes]:
    """`n` axes in rows of at most `columns`. `shared` takes `sharex` and `sharey`."""
    columns = min(n, columns)
    rows = -(-n // columns)
    drawing = matplotlib.figure.Figure(
        (width or (6.0, 8.2, 9.6)[min(columns, 3) - 1], height * rows), layout="constrained"
    )
    axes = list(drawing.subplots(rows, columns, squeeze=False, **shared).ravel())
    for unused in axes[n:]:
        unused.remove()
    return axes[:n]


def band(
    ax: Axes,
    x: ArrayLike,
    samples: ArrayLike,
    color: str,
    label: str | None = None,
    *,
    is_share: bool = False,
    **line: Any,
) -> None:
    """The mean of `samples` (units, len(x)) with its 95% interval."""
    mean, low, high = mean_band(samples)
    if is_share:
        low, high = low.clip(min=0), high.clip(max=1)
    ax.plot(x, mean, color=color, label=label, **line)
    ax.fill_between(np.asarray(x), low, high, color=color, alpha=0.18, linewidth=0)


def shade_gap(ax: Axes, x: ArrayLike, feedback: ArrayLike, truth: ArrayLike) -> None:
    """Shade where feedback is followed more than the truth."""
    upper, lower = np.asarray(feedback), np.asarray(truth)
    where = list(upper > lower)
    ax.fill_between(np.asarray(x), lower, upper, where, True, color=GAP, alpha=0.3, linewidth=0, label="gap")


def zero_line(ax: Axes, *, vertical: bool = False) -> None:
    (ax.axvline if vertical else ax.axhline)(0, color=NULL, linewidth=0.8, zorder=0)


def scatter_with_fit(ax: Axes, x: ArrayLike, y: ArrayLike, color: str, label: str | None = None) -> None:
    """Points, and their least-squares line with its 95% interval."""
    points = np.array([x, y], dtype=float)
    xs, ys = points[:, np.isfinite(points).all(axis=0)]
    ax.scatter(xs, ys, s=14, color=color, alpha=0.6, linewidths=0, label=label, rasterized=len(xs) > 2000)
    if len(xs) < 3 or np.ptp(xs) == 0:
        return
    fit = stats.linregress(xs, ys)
    grid = np.linspace(xs.min(), xs.max(), 40)
    line = fit.intercept + fit.slope * grid
    half = stats.t.ppf(0.975, len(xs) - 2) * fit.stderr * np.sqrt(xs.var() + (grid - xs.mean()) ** 2)
    ax.plot(grid, line, color=color)
    ax.fill_between(grid, line - half, line + half, color=color, alpha=0.18, linewidth=0)


# --- The critical-difference diagram of a ranking.

_BAR_HEIGHT = 0.42  # in lines of text


def critical_difference(
    ranks: pd.Series, ties: Sequence[tuple[int, int]], caption: str, colors: Mapping[str, str] | None = None
) -> Figure:
    """`ranks` and `ties` are a `Ranking`'s. `colors` sets some names apart."""
    half, depth = (len(ranks) + 1) // 2, 1.1 + _BAR_HEIGHT * len(ties)
    (ax,) = panels(height=0.8 + 0.21 * (half + depth), width=8.2 if len(ranks) < 12 else 9.6)
    margin = 0.1 + 0.03 * len(ranks)
    edges = ranks.iloc[0] - margin, ranks.iloc[-1] + margin
    for place, (name, value) in enumerate(ranks.items()):
        left = place < half
        edge, y = edges[not left], -depth - (place if left else len(ranks) - 1 - place)
        own = (colors or {}).get(str(name))
        line = own or (FEEDBACK if len(ranks) < 12 else NULL)
        ax.plot([value, value, edge], [0, y, y], color=line, linewidth=0.9, clip_on=False)
        label = f"\N{NO-BREAK SPACE}{literal(name)} ({value:.1f})\N{NO-BREAK SPACE}"
        weight = "bold" if own else "normal"
        ax.text(edge, y, label, ha="right" if left else "left", va="center", color=own or INK, weight=weight)
    for row, (start, end) in enumerate(ties):
        span = [ranks.iloc[start] - margin / 8, ranks.iloc[end] + margin / 8]
        ax.plot(span, [-0.5 - _BAR_HEIGHT * row] * 2, color=TRUTH, linewidth=2.6, solid_capstyle="round")
    ax.set(xlim=edges, ylim=(-depth - half, 0), yticks=[], xlabel="mean rank (1 is best)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.spines["top"].set_visible(True)
    return Figure.of(ax, caption)
