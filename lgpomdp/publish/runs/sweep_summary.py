"""The table and the plot of a sweep."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd

from ... import plots
from ...metrics import Interval
from ..results import ChapterResults, NumberEntry, ParameterValues

MAX_DEFAULT_PANELS = 6
MAX_ROUNDING_ERROR = 1e-9  # smaller results are plotted last
LEGEND_COLUMN_COUNT = 3
PLOT_DPI = 150


class SweepRun(NamedTuple):
    """A finished run, which has either ``results`` or an ``error`` message."""

    name: str
    overrides: ParameterValues
    results: ChapterResults | None = None
    error: str = ""


def list_numeric_names(entries: Mapping[str, NumberEntry]) -> list[str]:
    """The names of the ``entries`` whose value is a finite number."""
    return [name for name, entry in entries.items() if isinstance(entry["value"], int | float)]


def _build_row(run: SweepRun) -> dict[str, object]:
    status = "failed" if run.error else "done"
    row: dict[str, object] = {**run.overrides, "status": status, "error": run.error}
    row["run"] = run.name
    if run.results is None:
        return row
    for identifier, claim in run.results["claims"].items():
        row[f"claim {identifier}"] = claim["verdict"]
    for name, entry in run.results["numbers"].items():
        row.setdefault(name, entry["value"])
        if "low" in entry:
            row[f"{name} low"] = entry["low"]
            row[f"{name} high"] = entry["high"]
    return row


def build_sweep_table(runs: Sequence[SweepRun]) -> pd.DataFrame:
    """One row for each run: its overrides, status, verdicts, and numbers with their intervals."""
    return pd.DataFrame([_build_row(run) for run in runs])


def _select_plot_names(all_results: Sequence[ChapterResults]) -> list[str]:
    """Select results that vary between runs, preferring those that have an interval."""
    if not all_results:
        return []
    entries = all_results[0]["numbers"]

    def is_varying(name: str) -> bool:
        run_entries = (results["numbers"].get(name) for results in all_results)
        return len({entry["text"] if entry else None for entry in run_entries}) > 1

    def get_sort_key(name: str) -> tuple[bool, bool]:
        value = entries[name]["value"]
        is_negligible = isinstance(value, int | float) and abs(value) < MAX_ROUNDING_ERROR
        return "low" not in entries[name], is_negligible

    numeric_names = list_numeric_names(entries)
    varying_names = [
        name
        for name in numeric_names  # only the cells of a table have "/" in their names
        if "/" not in name and name not in all_results[0]["parameters"] and is_varying(name)
    ]
    return (sorted(varying_names, key=get_sort_key) or numeric_names)[:MAX_DEFAULT_PANELS]


def _get_interval(run: SweepRun, name: str) -> Interval:
    """The result ``name`` of ``run``, with NaN for a missing value or bound."""
    entry = run.results["numbers"].get(name) if run.results else None
    values = [entry.get(field) if entry else None for field in Interval._fields]
    return Interval(*np.array(values, dtype=float))


def plot_sweep(runs: Sequence[SweepRun], names: Sequence[str], path: Path) -> None:
    """Plot the results ``names`` against the first grid parameter, and save the figure.

    Each combination of the other grid parameters is one series.
    """
    x_name, *other_names = runs[0].overrides
    series_names = [
        name for name in other_names if len({str(run.overrides[name]) for run in runs}) > 1
    ]
    tick_labels = list(dict.fromkeys(str(run.overrides[x_name]) for run in runs))
    runs_by_label: dict[str, list[SweepRun]] = {}
    for run in runs:
        if run.results is not None:
            label = ", ".join(f"{name} = {run.overrides[name]}" for name in series_names)
            runs_by_label.setdefault(label, []).append(run)
    names = names or _select_plot_names([run.results for run in runs if run.results is not None])
    row_count = max(math.ceil(len(names) / 2), 1)
    column_count = 2 if len(names) > 1 else 1
    with mpl.rc_context(plots.STYLE):
        figure, axes = plots.make_panels(row_count, column_count, squeeze=False)
        for ax in axes.flat[len(names) :]:
            ax.set_axis_off()
        for ax, name in zip(axes.flat, names, strict=False):
            for label, series_runs in runs_by_label.items():
                x = [tick_labels.index(str(run.overrides[x_name])) for run in series_runs]
                intervals = [_get_interval(run, name) for run in series_runs]
                plots.plot_intervals(ax, x, intervals, label=label)
            ax.set_xticks(range(len(tick_labels)), tick_labels)
            ax.set(xlabel=x_name, title=name)
        if series_names and 0 < len(runs_by_label) <= len(plots.COLOURS):
            plots.add_legend(figure, LEGEND_COLUMN_COUNT)
        figure.savefig(path, dpi=PLOT_DPI)
