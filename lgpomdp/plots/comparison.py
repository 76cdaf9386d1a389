"""The figures of a comparison of methods.

They are independent of pyplot and ``rcParams``, and draw every label as plain text.
"""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from ..metrics import Interval
from . import BLACK, COLOURS, GREY, MARGIN_HEIGHT, PAGE_WIDTH
from .response import NotebookFigure

SIGNAL_PANEL_HEIGHT = 1.4  # inches
SCORE_PANEL_MARGIN = 0.7
SCORE_ROW_HEIGHT = 0.4
SEED_OFFSET = 0.25  # of the points for single seeds from their interval, in rows
LABEL_WIDTH = 16  # characters per line
TITLE_WIDTH = 70
LEGEND_COLUMN_COUNT = 3
LINE_STYLES = ("-", "--", "-.", ":")  # the next one is used when the colours run out


class PairedScores(NamedTuple):
    """One method's differences from the baseline, or ratios to it, and their interval."""

    values: Float[np.ndarray, " pairs"]
    interval: Interval


class ScorePanel(NamedTuple):
    label: str
    is_ratio: bool
    rows: Mapping[str, PairedScores]  # by method


class SignalPanel(NamedTuple):
    label: str
    truth: Float[np.ndarray, " T"]
    estimates: Mapping[str, Float[np.ndarray, " T"]]  # by method
    observations: Float[np.ndarray, " T"] | None = None


def _make_rows(
    row_count: int, row_height: float, *, sharex: bool
) -> tuple[NotebookFigure, list[Axes]]:
    size = (PAGE_WIDTH, MARGIN_HEIGHT + row_height * row_count)
    figure = NotebookFigure(figsize=size, layout="constrained", facecolor="white")
    rows = list(figure.subplots(row_count, sharex=sharex, squeeze=False)[:, 0])
    for axes in rows:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, rows


def _get_colour(methods: Sequence[str], method: str) -> str:
    return COLOURS[methods.index(method) % len(COLOURS)]


def _set_title(figure: Figure, title: str) -> None:
    figure.suptitle(
        textwrap.fill(title, TITLE_WIDTH), size="medium", parse_math=False, usetex=False
    )


def plot_paired_scores(panels: Sequence[ScorePanel], methods: Sequence[str], title: str) -> Figure:
    """Plot each seed's paired score under the interval. ``methods`` determines the colours."""
    height = SCORE_PANEL_MARGIN + SCORE_ROW_HEIGHT * len(panels[0].rows)
    figure, rows = _make_rows(len(panels), height, sharex=False)
    for axes, panel in zip(rows, panels, strict=True):
        axes.axvline(1 if panel.is_ratio else 0, color=BLACK, linewidth=0.8)
        for row, (method, (values, interval)) in enumerate(panel.rows.items()):
            colour = _get_colour(methods, method)
            positions = np.full(len(values), row + SEED_OFFSET)
            axes.plot(values, positions, "|", color=colour, label=f"{method}, seeds")
            axes.plot(interval.value, row, "o", color=colour, label=method)
            axes.plot(interval[1:], [row, row], color=colour, label=f"{method}, interval")
        if panel.is_ratio:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(_PlainLogFormatter())
        names = [textwrap.fill(method, LABEL_WIDTH) for method in panel.rows]
        axes.set_yticks(range(len(names)), names, parse_math=False, usetex=False)
        axes.set_ylim(len(names) - SEED_OFFSET, -2 * SEED_OFFSET)
        axes.set_title(panel.label, loc="left", size="medium", parse_math=False, usetex=False)
    _set_title(figure, title)
    figure.table = pd.DataFrame(
        [
            (panel.label, method, value, *interval)
            for panel in panels
            for method, (values, interval) in panel.rows.items()
            for value in values
        ],
        columns=["score", "method", "one of the seeds", "mean", "interval low", "interval high"],
    )
    return figure


class _PlainLogFormatter(LogFormatter):
    """Labels the ticks that `LogFormatter` labels, as 0.6 in place of 6e−01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def plot_signals(panels: Sequence[SignalPanel], methods: Sequence[str], title: str) -> Figure:
    """Plot one sequence, with a row for each panel. ``methods`` determines the colours."""
    figure, rows = _make_rows(len(panels), SIGNAL_PANEL_HEIGHT, sharex=True)
    references: dict[str, Line2D] = {}
    estimates: dict[str, Line2D] = {}
    for axes, panel in zip(rows, panels, strict=True):
        (references["true"],) = axes.plot(panel.truth, color=BLACK, linewidth=2.2, label="true")
        if panel.observations is not None:
            (references["observed"],) = axes.plot(
                panel.observations, ".", color=GREY, zorder=1, label="observed"
            )
        for method, values in panel.estimates.items():
            (estimates[method],) = axes.plot(
                values,
                color=_get_colour(methods, method),
                linestyle=LINE_STYLES[methods.index(method) // len(COLOURS) % len(LINE_STYLES)],
                linewidth=1.2,
                label=method,
            )
        axes.set_ylabel(textwrap.fill(panel.label, LABEL_WIDTH), parse_math=False, usetex=False)
    rows[-1].set_xlabel("step")
    figure.align_ylabels(rows)
    legend = figure.legend(
        [*references.values(), *estimates.values()],
        [*references, *estimates],
        loc="outside lower center",
        ncols=LEGEND_COLUMN_COUNT,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    _set_title(figure, title)
    tables = [
        pd.DataFrame({"true": panel.truth, "observed": panel.observations, **panel.estimates})
        for panel in panels
    ]
    figure.table = pd.concat(tables, keys=[p.label for p in panels], names=["signal", "step"])
    return figure
