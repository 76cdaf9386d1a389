"""Assign the samples of each file to the steps of a uniform time grid."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._typing import BoolArray, FloatArray, IndexArray
from ..data import clock
from ..data.gaps import MAX_GAP_LENGTH, MAX_SPAN, assign_steps, fill_grid
from ..errors import DataError
from .dates import TextArray
from .inputs import find_samples
from .options import Reading
from .table import Table


class Layout(NamedTuple):
    """The positions of one file's rows on the time grid."""

    rows: IndexArray  # the indices of the rows that have all inputs
    steps: NDArray[np.int64]  # the step index of each of those
    lengths: NDArray[np.int64]  # the step count of each sequence
    notes: list[str]


class GriddedTable(NamedTuple):
    """One file's values, with a row for each step."""

    y: FloatArray
    u: FloatArray
    lines: NDArray[np.int64]  # zero at a skipped step
    times: FloatArray
    dates: TextArray | None


def _describe_gaps(
    table: Table, lines: NDArray[np.int64], spans: NDArray[np.int64], is_bridged: BoolArray
) -> Iterator[str]:
    """``spans`` and ``is_bridged`` describe the intervals that end at ``lines``."""
    path = table.locator.path
    has_inputs = bool(table.locator.body.reading.inputs)
    if len(bridged := np.flatnonzero(is_bridged & (spans > 1))):
        inputs = ", and their inputs, which are linear there, were interpolated"
        yield (
            f"{path} skips {(spans[bridged] - 1).sum():,} sample(s) in {len(bridged):,} gap(s), "
            f"the first before row {lines[bridged[0]]}. Their outputs count as missing"
            f"{inputs if has_inputs else ''}."
        )
    if len(breaks := np.flatnonzero(~is_bridged)):
        inputs = " or hide a change of input" if has_inputs else ""
        yield (
            f"{path} has {len(breaks):,} gap(s) that are over {MAX_GAP_LENGTH} steps long{inputs}, "
            f"the first before row {lines[breaks[0]]}. A new sequence starts after each, from an "
            "unknown state."
        )


def _compute_layout(
    table: Table, reading: Reading, step_counts: FloatArray, clock_notes: Sequence[str] = ()
) -> Layout:
    """``step_counts`` has the number of steps from each row to the next."""
    notes = list(clock_notes)
    u = table.values[:, len(reading.outputs) :]
    if step_counts.max(initial=1) == 1 and not np.isnan(u).any():
        rows = np.arange(len(u))
        return Layout(rows, rows, np.array([len(u)]), notes)
    path = table.locator.path
    if not len(rows := np.flatnonzero(~np.isnan(u).any(1))):
        raise DataError(f"{path} has no row with all inputs.")
    offsets = np.append(0, np.cumsum(step_counts.clip(max=MAX_SPAN).astype(np.int64)))
    spans = np.diff(offsets[rows])
    grid = assign_steps(spans.astype(float), u[rows])
    notes += _describe_gaps(table, table.locator.lines[rows[1:]], spans, grid.is_bridged)
    if rows[0] and (omitted_count := np.count_nonzero(find_samples(table, reading)[: rows[0]])):
        notes.append(f"{path}: {omitted_count:,} row(s) before the first inputs are omitted.")
    return Layout(rows, grid.steps, grid.lengths, notes)


def compute_layouts(tables: list[Table], reading: Reading) -> tuple[float | None, list[Layout]]:
    """The time step that all ``tables`` share, if it is known, and the layout of each."""
    if reading.time is None:
        return reading.step, [
            _compute_layout(table, reading, np.ones(len(table.values) - 1)) for table in tables
        ]
    clocks = [
        (table.locator, clock.compute_intervals(table.locator, table.times))
        for table in tables
        if table.times is not None
    ]
    dt = reading.step or clock.estimate_shared_step(clocks)
    layouts = []
    for table, (locator, durations) in zip(tables, clocks, strict=True):
        step_counts, notes = clock.count_steps(
            locator, durations, dt or 1.0, is_step_estimated=reading.step is None
        )
        layouts.append(_compute_layout(table, reading, step_counts, notes))
    return dt, layouts


def apply_layout(table: Table, layout: Layout, output_count: int, dt: float) -> GriddedTable:
    """Move the rows of ``table`` to their steps, and fill in the skipped steps."""
    y = table.values[:, :output_count]
    u = table.values[:, output_count:]
    times = np.arange(len(y)) * dt if table.times is None else table.times
    step_count = layout.steps[-1] + 1
    if step_count == len(layout.rows) == len(y):
        return GriddedTable(y, u, table.locator.lines, times, table.dates)
    lines = np.zeros(step_count, np.int64)
    lines[layout.steps] = table.locator.lines[layout.rows]
    times = np.interp(np.arange(step_count), layout.steps, times[layout.rows])
    dates = None
    if table.dates is not None:
        dates = np.full(step_count, np.nan, object)
        dates[layout.steps] = table.dates[layout.rows]
    y, u = fill_grid(layout.steps, y[layout.rows], u[layout.rows])
    return GriddedTable(y, u, lines, times, dates)
