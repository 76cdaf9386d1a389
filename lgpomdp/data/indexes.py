"""Align rows to a uniform time grid by their pandas index, as a file's time column aligns them.

An index is a time index if it holds dates, durations, periods or numbers. Unnamed integers that do
not increase, as after ``concat`` or ``sort_values``, are only row labels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from .._typing import FloatArray, IndexArray, SignalLike
from ..errors import DataError
from ..verdict import CodedWarning, WarningCode
from .gaps import MAX_GAP_LENGTH, assign_steps, fill_grid
from .sequences import PandasIndex, Sequences, Signal, SignalSource, is_pandas, read_sequences
lazy from . import clock

MIN_UNIT_STEP_FRACTION = 0.6  # of the intervals, for unnamed integers to be read as times
FLOAT_INDEX_TOLERANCE = 1e-6  # relative to the mean interval


@dataclass(frozen=True)
class _IndexSource:
    """A sorted index, as the `clock.TimeSource` that error messages refer to."""

    path: str
    index: PandasIndex
    plural_noun: str = "sequences"
    untimed_advice: str = "pass arrays or call reset_index(drop=True)"
    step_advice: str = "reindex it to the true step"

    def make_error(
        self, index: int | np.integer, column: int | np.integer, problem: str
    ) -> DataError:
        return DataError(f"{self.path}, row {self.format_value(index, column)}: {problem}")

    def format_value(self, index: int | np.integer, column: int | np.integer) -> str:
        return str(self.index[index])


class _TimeAxis(NamedTuple):
    """The time index of one sequence."""

    source: _IndexSource
    sort_order: IndexArray
    intervals: FloatArray
    is_calendar: bool  # uniform in months, business days or local days, but not in seconds


def has_row_labels(index: pd.Index) -> bool:
    """Return whether ``index`` holds unnamed integers, as pandas' default index does."""
    return index.dtype.kind in "iu" and index.name is None


def is_time_index(index: pd.Index | None) -> bool:
    if index is None or index.nlevels > 1:
        return False
    if has_row_labels(index):
        return index.is_monotonic_increasing and index.is_unique
    return index.dtype.kind in "iufmM" or isinstance(index, pd.PeriodIndex)


def _is_default_index(index: pd.Index | None) -> bool:
    return index is None or (isinstance(index, pd.RangeIndex) and index.name is None)


def compute_times(
    index: pd.Index, origin: float | pd.Timestamp | pd.Timedelta | pd.Period
) -> FloatArray:
    """Return the time since ``origin``: in seconds for dates and durations, else in index units."""
    if isinstance(origin, pd.Period):
        return np.where(index.isna(), np.nan, 1.0 * (index.asi8 - origin.ordinal))
    if index.dtype.kind in "mM":
        return ((index - origin) / pd.Timedelta(seconds=1)).to_numpy()
    return (index - origin).to_numpy(dtype=float, na_value=np.nan)


def _align_tables(
    y: pd.DataFrame | pd.Series, u: pd.DataFrame | pd.Series, location: str
) -> pd.DataFrame | pd.Series:
    """Return the rows of ``u`` that have the labels of ``y``, unless they pair by position."""
    if y.index.equals(u.index) or not (y.index.is_unique and u.index.is_unique):
        return u
    rows = u.index.get_indexer(y.index) if y.index.nlevels == u.index.nlevels else np.array([-1])
    has_input = rows >= 0
    if len(y) == len(u) and has_input.all():
        return u.iloc[rows]
    if not all(is_time_index(index) and not has_row_labels(index) for index in (y.index, u.index)):
        return u
    if len(y) == len(u) > 1 and y.index.dtype.kind == u.index.dtype.kind == "f":
        tolerance = FLOAT_INDEX_TOLERANCE * np.ptp(y.index.to_numpy()) / len(y)
        if np.abs(y.index.to_numpy() - u.index.to_numpy()).max() < tolerance:
            return u
    label = u.index.difference(y.index)[0] if has_input.all() else y.index[has_input.argmin()]
    symbol = "y" if has_input.all() else "u"
    raise DataError(
        f"The indexes of y and u differ{location}: {symbol} has no row {label}. Align them first, "
        "as y.align(u, join='inner', axis=0) does, or give y NaN where it is not observed."
    )


def align_inputs(y: SignalLike, u: SignalLike | None) -> SignalLike | None:
    """Order the rows of each pandas object in ``u`` by the labels of its counterpart in ``y``."""
    if isinstance(y, list | tuple) and isinstance(u, list | tuple) and len(y) == len(u):
        return [
            _align_tables(outputs, inputs, f" in sequence {i}")
            if is_pandas(outputs) and is_pandas(inputs)
            else inputs
            for i, (outputs, inputs) in enumerate(zip(y, u, strict=True))
        ]
    return _align_tables(y, u, "") if is_pandas(y) and is_pandas(u) else u


def _read_time_axis(index: pd.Index, name: str) -> _TimeAxis:
    if index.hasnans:
        raise DataError(f"{name} has no time in row {index.isna().argmax()}, counted from 0.")
    sort_order = np.arange(len(index)) if index.is_monotonic_increasing else index.argsort()
    source = _IndexSource(name, index[sort_order])
    intervals = clock.compute_intervals(source, compute_times(source.index, source.index[0]))
    is_uniform = len(intervals) < 2 or intervals.min() == intervals.max()
    is_unit = intervals == 1
    if has_row_labels(index) and not is_uniform and is_unit.mean() < MIN_UNIT_STEP_FRACTION:
        raise source.make_error(
            1 + is_unit.argmin(),
            -1,
            f"only {is_unit.mean():.0%} of the row labels are consecutive, so they may not be "
            "times. If they are, give the index a name. If the rows are consecutive samples, call "
            "reset_index(drop=True).",
        )
    is_calendar = (
        not is_uniform
        and isinstance(index, pd.DatetimeIndex)
        and pd.DatetimeIndex(source.index, freq="infer").freq is not None
    )
    return _TimeAxis(source, sort_order, intervals, is_calendar)


def _select_time_index(y_index: pd.Index | None, u_index: pd.Index | None) -> pd.Index | None:
    """Prefer dates or named numbers to row labels."""
    if _is_default_index(y_index) and _is_default_index(u_index):
        return None
    indexes = [index for index in (y_index, u_index) if is_time_index(index)]
    return min(indexes, key=has_row_labels, default=None)


def _describe_gaps(axes: dict[int, _TimeAxis], step_counts: dict[int, FloatArray]) -> CodedWarning:
    sequence = next(i for i, counts in step_counts.items() if counts.max(initial=1) > 1)
    source = axes[sequence].source
    label = source.format_value(1 + (step_counts[sequence] > 1).argmax(), -1)
    missing_count = int(sum((counts - 1).sum() for counts in step_counts.values()))
    return CodedWarning(
        f"{source.path} has gaps, the first before row {label}: {missing_count:,} sample(s) in "
        "total are treated as missing. A new sequence starts after a gap in which an input "
        f"changes, or which is over {MAX_GAP_LENGTH} steps long.",
        WarningCode.READING,
        count=missing_count,
    )


def _move_rows_to_grid(
    data: Sequences, axes: dict[int, _TimeAxis], step_counts: dict[int, FloatArray]
) -> Sequences:
    """``step_counts`` holds, by sequence, the number of steps from each sorted row to the next."""
    steps = np.empty(len(data.y.values), dtype=np.intp)  # of each of the user's rows
    lengths: list[int] = []
    first_step = 0
    for i, (start, length) in enumerate(zip(data.y.starts, data.y.lengths, strict=True)):
        rows = start + (axes[i].sort_order if i in axes else np.arange(length))
        grid = assign_steps(step_counts.get(i, np.ones(length - 1)), data.u.values[rows])
        steps[rows] = first_step + grid.steps
        lengths += grid.lengths.tolist()
        first_step += int(grid.lengths.sum())
    y, u = fill_grid(steps, data.y.values, data.u.values)

    def build_signal(signal: Signal, values: FloatArray) -> Signal:
        indexes = (None,) * len(lengths)
        source = SignalSource(signal, steps)
        return Signal(values, np.array(lengths), "list", signal.names, indexes, source)

    return Sequences(build_signal(data.y, y), build_signal(data.u, u), data.dt)


def align_to_grid(data: Sequences, symbol: str = "y") -> Sequences:
    """Sort each sequence by its time index, and insert the steps that the index skips."""
    is_single = data.y.layout == "single"
    indexes = map(_select_time_index, data.y.indexes, data.u.indexes, strict=True)
    axes = {
        i: _read_time_axis(index, f"The index of {symbol}" + ("" if is_single else f"[{i}]"))
        for i, index in enumerate(indexes)
        if index is not None
    }
    numeric_axes = {i: axis for i, axis in axes.items() if not axis.is_calendar}
    sources = [(axis.source, axis.intervals) for axis in numeric_axes.values()]
    has_time_unit = not any(
        has_row_labels(source.index) or isinstance(source.index, pd.PeriodIndex)
        for source, _ in sources
    )
    if has_time_unit:
        step = clock.estimate_shared_step(sources)
    else:  # row labels and periods are integers, without jitter
        step = min(
            (float(intervals.min()) for _, intervals in sources if len(intervals)), default=1
        )
    step_counts = {}
    warnings = []
    for i, axis in numeric_axes.items():
        step_counts[i], notes = clock.count_steps(
            axis.source, axis.intervals, step or 1.0, is_step_estimated=has_time_unit
        )
        warnings += [CodedWarning(note, WarningCode.READING) for note in notes]
    data = replace(data, dt=step if has_time_unit else None, warnings=tuple(warnings))
    has_gaps = any(counts.max(initial=1) > 1 for counts in step_counts.values())
    if not has_gaps and all((np.diff(axis.sort_order) > 0).all() for axis in axes.values()):
        return data
    data = _move_rows_to_grid(data, axes, step_counts)
    if has_gaps:
        warnings.insert(0, _describe_gaps(axes, step_counts))
    return replace(data, warnings=tuple(warnings))


def read_data(
    y: SignalLike,
    u: SignalLike | None = None,
    *,
    outputs: int | None = None,
    inputs: int | None = None,
) -> Sequences:
    """Call `read_sequences`, and align the rows of pandas objects by their index."""
    data = read_sequences(y, align_inputs(y, u), outputs=outputs, inputs=inputs)
    if all(index is None for index in (*data.y.indexes, *data.u.indexes)):
        return data
    return align_to_grid(data)


def align_inputs_to_grid(u: Signal, symbol: str) -> Sequences:
    """Align inputs without outputs to the time grid. Raise if a gap would split a sequence."""
    data = Sequences(replace(u, values=u.values[:, :0], names=()), u)
    if all(index is None for index in u.indexes):
        return data
    data = align_to_grid(data, symbol)
    if data.u.source and len(data.u.lengths) > len(u.lengths):
        row = np.setdiff1d(data.u.starts, data.u.source.steps[u.starts])[0]
        raise DataError(
            f"{symbol} has a gap before {data.u.describe_row(row)}, which is over {MAX_GAP_LENGTH} "
            "steps long or in which an input changes. Fill in the missing rows."
        )
    return data
