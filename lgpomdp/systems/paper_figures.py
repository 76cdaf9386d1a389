"""Read the curves of the paper's figures from the vector paths in its PDF."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
lazy import pypdf

from . import datasets

# Each embedded figure's file name, and for each of its axes the curves' names in drawing order.
FIGURE_CURVES = {
    "reconstruct_wo_prior.pdf": [["fig1a_true", "fig1a_mle"]],
    "estimate_wo_prior.pdf": [["fig1b_true", "fig1b_mle_1", "fig1b_mle_2"]],
    "ll.pdf": [["fig3a_mle", "fig3a_simreg"]],
    "ll_alpha.pdf": [[f"fig3b_a{weight}" for weight in (0.01, 0.1, 1, 10, 100)]],
} | {
    file_name: [[f"fig{panel}_{row}_true", f"fig{panel}_{row}_model"] for row in rows]
    for file_name, panel, rows in [
        ("reconstruct_compare_1.pdf", "4a", ["prior", "mle", "simreg"]),
        ("reconstruct_compare_2.pdf", "4b", ["prior", "mle", "simreg"]),
        ("estimate_compare_1.pdf", "5a", ["mle", "simreg"]),
        ("estimate_compare_2.pdf", "5b", ["mle", "simreg"]),
    ]
}
RECTANGLE_VERTEX_COUNT = 4
X_DECIMALS = 3  # rounding to this restores the exact times and epochs

type Vertices = Float[np.ndarray, "vertex 2"]


@dataclass
class Axes:
    """The paths of one Matplotlib axes, in PDF points."""

    # For the x and the y axis, the position and the label's value of each tick.
    ticks: tuple[list[list[float]], list[list[float]]] = field(default_factory=lambda: ([], []))
    curves: list[Vertices] = field(default_factory=list)
    bands: list[Vertices] = field(default_factory=list)

    def convert_path(self, vertices: Vertices) -> pd.Series:
        """Map ``vertices`` to data units, by the least-squares line through each axis's ticks."""
        x, y = (
            np.polyval(np.polyfit(ticks[:, 0], ticks[:, 1], 1), coordinates)
            for ticks, coordinates in zip(map(np.array, self.ticks), vertices.T, strict=True)
        )
        return pd.Series(y, index=pd.Index(np.round(np.asarray(x), X_DECIMALS) + 0.0, name="x"))


def parse_axes(content: pypdf.generic.ContentStream) -> list[Axes]:
    """Collect the ticks, curves and shaded bands of a figure that Matplotlib wrote."""
    all_axes: list[Axes] = []
    path: list[list[float]] = []
    tick: list[float] = []
    for operands, operator in content.operations:
        match operator:
            case b"m":  # move to
                path = [operands]
            case b"l":  # line to
                path.append(operands)
            case b"f" if len(path) == RECTANGLE_VERTEX_COUNT:  # fill: a background
                all_axes.append(Axes())
            case b"f":
                all_axes[-1].bands.append(np.array(path, float))
            case b"S" if len(path) > 2:  # stroke; a spine, grid line or legend key has 2 vertices
                all_axes[-1].curves.append(np.array(path, float))
            case b"B" if len(path) == 2:  # fill and stroke: a tick, which is vertical on the x axis
                axis_index = int(path[0][0] != path[1][0])
                tick = [float(path[0][axis_index])]
                all_axes[-1].ticks[axis_index].append(tick)
            case b"Tj" if len(tick) == 1:  # show text: the first after a tick is its label
                tick.append(float(operands[0]))
            case b"Do" if operands[0].endswith("minus"):  # the minus sign is a separate glyph
                tick[1] = -tick[1]
    return [axes for axes in all_axes if axes.curves]


def _read_named_axes() -> list[tuple[list[str], Axes]]:
    """Each axes of `FIGURE_CURVES`, after the names of its curves."""
    reader = pypdf.PdfReader(datasets.get_files("paper")[0])
    figures = {}
    pending: list[Any] = list(reader.pages)  # pypdf does not type the entries of a dictionary
    while pending:
        form = pending.pop()
        if file_name := form.get("/PTEX.FileName"):
            figures[file_name.removeprefix("./")] = form
        elif "/XObject" in form["/Resources"]:
            pending += [child.get_object() for child in form["/Resources"]["/XObject"].values()]
    return [
        named_axes
        for file_name, names in FIGURE_CURVES.items()
        for named_axes in zip(
            names, parse_axes(pypdf.generic.ContentStream(figures[file_name], reader)), strict=True
        )
    ]


def read_curves() -> dict[str, pd.Series]:
    """Read the curves of Figures 1, 3, 4 and 5. Needs the data set ``paper``.

    Matplotlib omits vertices where a curve is nearly straight, so compare at the stored ones.
    It also cuts Figure 3's curves where they leave the page, at a log-likelihood of −155.

    :returns: For each name in `FIGURE_CURVES`, the plotted values, indexed by the time in
        seconds or by the epoch.
    """
    return {
        name: axes.convert_path(vertices).groupby("x").first().rename(name)  # the last is repeated
        for names, axes in _read_named_axes()
        for name, vertices in zip(names, axes.curves, strict=True)
    }


def read_bands() -> dict[str, pd.DataFrame]:
    """Read Figure 3's confidence bands, which are stored uncut and for every epoch.

    The middle of a band is its curve, so this also gives the curves below −155.

    :returns: For each of that figure's curves, the columns ``low`` and ``high`` by epoch.
    """
    return {
        name: axes.convert_path(vertices).groupby("x").agg(low="min", high="max")
        for names, axes in _read_named_axes()
        if axes.bands
        for name, vertices in zip(names, axes.bands, strict=True)
    }
