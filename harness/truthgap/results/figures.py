"""Figures in the one look of `base/style.py`, and the diagrams that several results share."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy import stats

from truthgap.base.style import FEEDBACK, GAP, INK, NULL, SERIES, TRUTH, house_style
from truthgap.results.layout import arrange, cut, legend, literal, log_scale, name_columns, name_rows, panels
from truthgap.stats import ANY, Range, mean_band

# So that a drawing imports from one place.
__all__ = ["SERIES", "house_style", "legend", "literal", "log_scale", "name_columns", "name_rows", "panels"]

# --- Finished figures, and the marks that they share.


@dataclass(frozen=True)
class Pictures:
    """A figure as a page shows it: a picture a panel."""

    uris: list[str]
    columns: int | None  # None for a figure in one piece, as earlier releases stored them

    @property
    def size(self) -> int:
        return sum(map(len, self.uris))


@dataclass(frozen=True)
class Figure:
    """A finished figure, as it is stored, shown and exported."""

    caption: str
    svg: str
    pdf: bytes

    @cached_property
    def pictures(self) -> Pictures:
        """For a page. As an image, a figure can neither run a script nor clash with another's identifiers."""
        rows = cut(self.svg)
        svgs = [panel for row in rows for panel in row] or [self.svg]
        uris = [f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}" for svg in svgs]
        return Pictures(uris, max(map(len, rows), default=None))

    @classmethod
    def of(cls, axes: Axes | list[Axes], caption: str) -> Self:
        """Finish the drawing that `panels` began."""
        drawing = (axes[0] if isinstance(axes, list) else axes).get_figure(root=True)
        assert drawing is not None
        svg, pdf = io.StringIO(), io.BytesIO()
        arrange(drawing)
        drawing.savefig(svg, format="svg", metadata={"Date": None})
        drawing.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return cls(caption, svg.getvalue(), pdf.getvalue())


def band(
    ax: Axes,
    x: ArrayLike,
    samples: ArrayLike,
    color: str,
    label: str | None = None,
    *,
    within: Range = ANY,
    **line: Any,
) -> None:
    """The mean of `samples` (units, len(x)) with its 95% interval, which ends `within` the measure's range."""
    mean, low, high = mean_band(samples, within=within)
    ax.plot(x, mean, color=color, label=label, **line)
    ax.fill_between(np.asarray(x), low, high, color=color, alpha=0.18, linewidth=0)


def mean_with_bar(ax: Axes, x: ArrayLike, samples: ArrayLike, color: str, *, within: Range = ANY, **marks: Any) -> None:
    """As `band`, for separate values of x."""
    mean, low, high = mean_band(samples, within=within)
    ax.errorbar(x, mean, np.nan_to_num([mean - low, high - mean]).clip(min=0).reshape(2, -1), color=color, **marks)


def shade_gap(ax: Axes, x: ArrayLike, feedback: ArrayLike, truth: ArrayLike) -> None:
    """Shade where feedback is followed more than the truth."""
    upper, lower = np.asarray(feedback), np.asarray(truth)
    where = list(upper > lower)
    ax.fill_between(np.asarray(x), lower, upper, where, True, color=GAP, alpha=0.3, linewidth=0, label="gap")


def zero_line(ax: Axes, *, vertical: bool = False) -> None:
    (ax.axvline if vertical else ax.axhline)(0, color=NULL, linewidth=0.8, zorder=0)


def scatter_with_fit(
    ax: Axes,
    x: ArrayLike,
    y: ArrayLike,
    color: str,
    label: str | None = None,
    *,
    within: Range = ANY,
    independent: bool = True,
) -> None:
    """Points and their least-squares line, with its 95% interval if they are `independent`."""
    points = np.array([x, y], dtype=float)
    xs, ys = points[:, np.isfinite(points).all(axis=0)]
    ax.scatter(xs, ys, s=14, color=color, alpha=0.6, linewidths=0, label=label, rasterized=len(xs) > 2000)
    if len(xs) < 3 or np.ptp(xs) == 0:
        return
    fit = stats.linregress(xs, ys)
    grid = np.linspace(xs.min(), xs.max(), 40)
    line = fit.intercept + fit.slope * grid
    half = stats.t.ppf(0.975, len(xs) - 2) * fit.stderr * np.sqrt(xs.var() + (grid - xs.mean()) ** 2)
    ax.plot(grid, line.clip(*within), color=color)
    if not independent:
        return
    ax.fill_between(
        grid, (line - half).clip(*within), (line + half).clip(*within), color=color, alpha=0.18, linewidth=0
    )


# --- The critical-difference diagram of a ranking.

_BAR_SPACING = 0.045  # as a share of the plot's width
_MAX_ROOM_FOR_BARS = 0.55


def critical_difference(
    ranks: pd.Series, ties: Sequence[tuple[int, int]], caption: str, colors: Mapping[str, str] | None = None
) -> Figure:
    """A row a name, and beside them a bar for each group of `ties`, as a `Ranking` has them.

    `colors` sets some names apart.
    """
    (ax,) = panels()
    name_rows(ax, ranks.index)
    for row, (label, (name, value)) in enumerate(zip(ax.get_yticklabels(), ranks.items(), strict=True)):
        color = (colors or {}).get(str(name))
        label.set_color(color or INK)
        ax.plot(value, row, "o", color=color or FEEDBACK, markersize=6 if color else 4, clip_on=False)
        # On the side of the point that has more room.
        is_late = value > (1 + len(ranks)) / 2
        beside: dict[str, Any] = {"ha": "right" if is_late else "left", "va": "center", "color": FEEDBACK, "size": 8}
        ax.annotate(f"{value:.1f}", (value, row), (-5 if is_late else 5, 0), textcoords="offset points", **beside)
    ax.set(xlim=(1 - 0.06 * len(ranks), 1.03 * len(ranks)), xlabel="mean rank (1 is best)")
    ticks = MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]).tick_values(1, len(ranks))
    ax.set_xticks([1, *(tick for tick in ticks if 1 < tick <= len(ranks))])
    ax.grid(axis="y", color=NULL, alpha=0.25)

    lanes = _lanes(ties)
    spacing = min(_BAR_SPACING, _MAX_ROOM_FOR_BARS / (1 + max(lanes, default=0)))
    for (first, last), lane in zip(ties, lanes, strict=True):
        bar: dict[str, Any] = {"color": TRUTH, "linewidth": 45 * spacing, "solid_capstyle": "butt", "clip_on": False}
        ax.plot([1.06 + lane * spacing] * 2, [first - 0.3, last + 0.3], transform=ax.get_yaxis_transform(), **bar)
    return Figure.of(ax, caption)


def _lanes(spans: Sequence[tuple[int, int]]) -> list[int]:
    """For each span, the first lane in which it touches no earlier one."""
    ends: dict[int, int] = {}
    lanes = []
    for first, last in spans:
        lanes.append(next(lane for lane in count() if ends.get(lane, -1) < first))
        ends[lanes[-1]] = last
    return lanes
