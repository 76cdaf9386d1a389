"""The style of every figure, and plotting functions that several figures share."""

from collections.abc import Iterable
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike

from ..metrics import Interval

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, RED, GREEN, PURPLE, ORANGE, SKY = COLOURS
BLACK = "#111111"  # for true values
GREY = "#8A8A8A"  # for data
BAND_OPACITY = 0.2
PAGE_WIDTH = 7  # inches
ROW_HEIGHT = 2.3
MARGIN_HEIGHT = 0.9

STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.facecolor": "white",  # so that a figure stays legible on a dark page
    "font.size": 11,
    "image.cmap": "viridis",
    "legend.frameon": False,
    "legend.fontsize": 10,
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
}


def use_style() -> None:
    """Apply the book's style to all later figures. ``matplotlib.rc_context(STYLE)`` is local."""
    mpl.rcParams.update(STYLE)


def make_panels(
    row_count: int = 1, column_count: int = 1, *, height: float | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Return a figure as wide as the page, and its axes as ``Figure.subplots`` returns them."""
    height = height or MARGIN_HEIGHT + ROW_HEIGHT * row_count
    figure = Figure(figsize=(PAGE_WIDTH, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, **options)


def add_legend(
    figure: Figure, column_count: int = 4, location: Literal["upper", "lower"] = "upper"
) -> None:
    """Add one legend outside all panels, with one entry for each distinct label."""
    handles_by_label: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside upper center" if location == "upper" else "outside lower center",
        ncols=column_count,
    )


def plot_band(axes: Axes, x: ArrayLike, estimates: Iterable[Interval], **style: Any) -> None:
    """Plot estimates as a line, with their confidence intervals as a band."""
    value, low, high = np.array(list(estimates)).reshape(-1, 3).T
    (line,) = axes.plot(x, value, **style)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=BAND_OPACITY, linewidth=0)


def plot_intervals(axes: Axes, x: ArrayLike, estimates: Iterable[Interval], **style: Any) -> None:
    """Plot estimates as points, with their confidence intervals as error bars."""
    value, low, high = np.array(list(estimates)).T
    errors = np.where(np.isfinite(high - low), [value - low, high - value], np.nan)
    style = {"marker": "o", "capsize": 3, **style}
    axes.errorbar(x, value, errors, **style)


def get_series_colour(position: float) -> tuple[float, float, float, float]:
    """Return the RGBA colour of one of several ordered series, by its ``position`` in [0, 1]."""
    return mpl.colormaps["viridis"](position)
