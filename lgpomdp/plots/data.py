"""A sample of what a figure draws, against which its published data are tested."""

from typing import TypedDict

import numpy as np
from matplotlib.figure import Figure

SAMPLE_SIZE = 5


class DrawnSeries(TypedDict):
    """A line's label, which is empty if it has none, and some of its points."""

    label: str
    x: list[float]
    y: list[float]


def sample_drawn_series(figure: Figure) -> list[DrawnSeries]:
    """Sample the finite points of each line in data coordinates, which omits reference lines."""
    series = []
    for axes in figure.axes:
        for line in axes.lines:
            points = np.asarray(line.get_xydata())
            points = points[np.isfinite(points).all(1)]
            if line.get_transform() == axes.transData and len(points):
                x, y = points[:: max(1, len(points) // SAMPLE_SIZE)].T.tolist()
                label = str(line.get_label())
                series.append(DrawnSeries(label="" if label.startswith("_") else label, x=x, y=y))
    return series
