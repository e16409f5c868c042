"""The one look of all figures: teal for truth, grey for feedback, shading for the gap."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from cycler import cycler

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


def house_style() -> AbstractContextManager[None]:
    """Draw inside this. Running a study enters it, so a study's own code need not."""
    return matplotlib.rc_context(_STYLE)
