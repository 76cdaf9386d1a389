"""Append future inputs to the data that they continue."""

import numpy as np
lazy import pandas as pd

from .._typing import FloatArray, IndexArray
from ..errors import DataError
from .frames import MIN_FREQUENCY_INFERENCE_LENGTH, extend_index
from .indexes import compute_times, has_row_labels, is_time_index
from .sequences import Sequences, Signal

MAX_START_MISMATCH = 0.5  # steps by which future inputs may start early or late
MAX_RATE_MISMATCH = 0.02  # relative difference between the future and past sampling intervals


def _find_last_sequences(past: Signal) -> IndexArray:
    """For each of the user's sequences, find the last of those into which its gaps split it."""
    if not past.source:
        return np.arange(len(past.lengths))
    last_rows = np.maximum.reduceat(past.source.steps, past.source.signal.starts)
    return np.searchsorted(past.starts, last_rows, "right") - 1


def append_future(past: Sequences, future: Sequences) -> tuple[Sequences, IndexArray]:
    """Extend each of the user's sequences by ``future``. Also return the appended rows' indices."""
    last_sequences = _find_last_sequences(past.y)
    ends = (past.y.starts + past.y.lengths)[last_sequences].repeat(future.y.lengths)
    lengths = past.y.lengths.copy()
    lengths[last_sequences] += future.y.lengths

    def append_values(signal: Signal, values: FloatArray) -> Signal:
        extended = np.insert(signal.values, ends, values, axis=0)
        return Signal(extended, lengths, "list", signal.names, (None,) * len(lengths))

    y = append_values(past.y, future.y.values)
    u = append_values(past.u, future.u.values)
    return Sequences(y, u), ends + np.arange(len(ends))


def _validate_continuation(past: pd.Index, future: pd.Index, expected: pd.Index) -> None:
    for actual_label, expected_label in ((future.min(), expected[0]), (future.max(), expected[-1])):
        labels = pd.Index([expected[0], actual_label, expected_label])
        step, actual_time, expected_time = compute_times(labels, past[-1])
        tolerance = MAX_START_MISMATCH * step + MAX_RATE_MISMATCH * (expected_time - step)
        if abs(actual_time - expected_time) > tolerance:
            raise DataError(
                f"future_u has the row {actual_label} where {expected_label} is expected, since y "
                f"ends at {past[-1]}. It must continue y at the same step. To forecast across a "
                "gap, include the inputs in the gap."
            )


def continue_index(
    past: pd.Index | None, future: pd.Index | None, step_count: int
) -> pd.Index | None:
    """Return a forecast's index. Raise if ``future`` holds times that do not continue ``past``."""
    if past is None:
        return future
    past = past.sort_values() if is_time_index(past) else past
    expected = extend_index(past, len(past), step_count)
    if future is None:
        return expected
    if (
        is_time_index(past)
        and is_time_index(future)
        and past.dtype.kind == future.dtype.kind
        and len(past) >= MIN_FREQUENCY_INFERENCE_LENGTH
        and not has_row_labels(future)
    ):
        _validate_continuation(past, future, expected)
    return future
