"""Plots of transition densities and of their atoms."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Ellipse
from matplotlib.ticker import LogLocator, NullFormatter
lazy import matplotlib.pyplot as plt
lazy import pandas as pd
lazy from jaxtyping import Float

from .._typing import FloatArray
from . import make_panels

type Pdf = Callable[[FloatArray, FloatArray], FloatArray]  # of the next and the previous state

PIXEL_COUNT = 80  # along each axis
COLOUR_EXPONENT = 0.5  # below one, so that the tails are visible
COLOUR_LIMIT_FACTOR = 1.25  # a shared colour scale ends at this multiple of the first maximum
MAX_LABELLED_RATIO = 1e4  # of a logarithmic axis's limits; a wider axis keeps its default ticks
PREVIOUS_STATE_LABEL = "previous state"
NEXT_STATE_LABEL = "next state"
DENSITY_PREFIX = "density: "


def tabulate_densities(pdfs: Mapping[str, Pdf], limits: tuple[float, float]) -> pd.DataFrame:
    """Evaluate each density at the pixels' centres, in a column that is named by its key."""
    edges = np.linspace(*limits, PIXEL_COUNT + 1)
    points = (edges[1:] + edges[:-1]) / 2
    index = pd.MultiIndex.from_product([points] * 2, names=[NEXT_STATE_LABEL, PREVIOUS_STATE_LABEL])
    columns = {title: pdf(points[:, None], points[None, :]).ravel() for title, pdf in pdfs.items()}
    return pd.DataFrame(columns, index).rename(columns=lambda title: f"{DENSITY_PREFIX}{title}")


def _draw_heat_map(axes: Axes, column: pd.Series, max_density: float | None = None) -> AxesImage:
    points = column.index.unique(NEXT_STATE_LABEL)
    half_width = (points[1] - points[0]) / 2
    limits = (points[0] - half_width, points[-1] + half_width)
    values = column.to_numpy().reshape(PIXEL_COUNT, PIXEL_COUNT)
    norm = PowerNorm(COLOUR_EXPONENT, vmin=0, vmax=max_density)
    return axes.imshow(values, origin="lower", extent=(*limits, *limits), norm=norm, aspect="auto")


def plot_density(pdf: Pdf, limits: tuple[float, float], axes: Axes | None = None) -> Axes:
    """Draw one density as a heat map, in a new pyplot figure unless ``axes`` is given."""
    if axes is None:
        _, axes = plt.subplots(layout="constrained")
    image = _draw_heat_map(axes, tabulate_densities({"": pdf}, limits).iloc[:, 0])
    axes.figure.colorbar(image, ax=axes, label="density")
    axes.set(xlabel=PREVIOUS_STATE_LABEL, ylabel=NEXT_STATE_LABEL)
    return axes


def plot_densities(table: pd.DataFrame, column_count: int = 3) -> Figure:
    """Draw a panel for each column of `tabulate_densities`. The first sets the colour scale."""
    panel_count = len(table.columns)
    row_count = math.ceil(panel_count / column_count)
    height = 0.6 + row_count * 6 / column_count
    figure, axes = make_panels(
        row_count, column_count, height=height, sharex=True, sharey=True, squeeze=False
    )
    max_density = COLOUR_LIMIT_FACTOR * float(table.iloc[:, 0].max())
    for panel, (name, column) in zip(axes.flat, table.items(), strict=False):
        image = _draw_heat_map(panel, column, max_density)
        panel.set_title(str(name).removeprefix(DENSITY_PREFIX))
    for panel in axes.flat[panel_count:]:
        panel.remove()
    figure.colorbar(image, ax=axes.flat[:panel_count], label="density", extend="max", aspect=30)
    label_state_axes(figure)
    return figure


def label_state_axes(figure: Figure) -> None:
    """Add one pair of axis labels for all panels."""
    figure.supxlabel(PREVIOUS_STATE_LABEL, fontsize="medium")
    figure.supylabel(NEXT_STATE_LABEL, fontsize="medium")


def draw_atoms(axes: Axes, shapes: Float[np.ndarray, "atoms 4"], label: str, **style: Any) -> None:
    """Outline atoms at one standard deviation.

    A row of ``shapes`` is the centre and width in y, then the centre and width in x.
    """
    axes.plot([], [], label=label, **style)
    for y, y_width, x, x_width in shapes:
        if np.isinf(y_width):
            axes.axhspan(x - x_width, x + x_width, fill=False, **style)
        else:
            axes.add_patch(Ellipse((y, x), 2 * y_width, 2 * x_width, fill=False, **style))


def format_log_ticks(*axes: Axis) -> None:
    """Label logarithmic axes at 1, 2 and 5 of each decade, if they span at most four decades."""
    for axis in axes:
        low, high = axis.get_view_interval()
        if high > MAX_LABELLED_RATIO * low:
            continue
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
