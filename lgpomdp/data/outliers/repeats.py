"""Runs of one value: the held readings of a slower sensor, and a stuck or saturated sensor."""

import numpy as np

from ..._typing import BoolArray
from .column import CONTEXT_LENGTH, MAX_REMAINDER, OutputColumn, find_runs

MIN_HELD_RUN_COUNT = 30
RUN_LENGTH_QUANTILES = (0.1, 0.9)
MAX_HELD_INPUT_CHANGE_RATE = 0.6  # inputs that change at more of the steps are not held
MIN_STUCK_LENGTH = 10
MAX_REPEAT_RATE = 0.35  # above it, the sensor is too coarse for a constant run to be a fault
REPEAT_RATE_MARGIN = 0.1  # for the sampling error of the estimated rate
MAX_RUN_PROBABILITY = 1e-9  # of a stuck run, at the repeat rate around it
MAX_SETTLED_RESOLUTION_STEPS = 3
MIN_SETTLED_DECAY_RATIO = 50
MIN_CURVATURE_REVERSAL_RATE = 0.4  # the second difference of noise changes sign more often


def find_held_readings(column: OutputColumn) -> BoolArray | None:
    """Mark the repeats of a slower sensor's readings, whose runs are nearly all equally long.

    A static, noise-free plant under held inputs has such runs too, but changes with its inputs.
    """
    if np.count_nonzero(column.increments == 0) < MIN_HELD_RUN_COUNT:
        return None
    starts, lengths = find_runs(column.values)
    if len(lengths) < MIN_HELD_RUN_COUNT:
        return None
    min_length, max_length = np.quantile(lengths, RUN_LENGTH_QUANTILES, method="nearest")
    if not 2 <= min_length <= max_length <= min_length + 1:
        return None
    is_input_change = np.diff(column.inputs, axis=0, prepend=column.inputs[:1]).any(1)
    lags = range(min(starts[2], CONTEXT_LENGTH) + 1)
    has_held_inputs = is_input_change.mean() < MAX_HELD_INPUT_CHANGE_RATE
    if has_held_inputs and any(is_input_change[starts[2:] - lag].all() for lag in lags):
        return None
    return np.append(False, column.is_pair & (column.increments == 0))


def _has_noisy_context(column: OutputColumn, start: int, end: int, resolution: float) -> bool:
    """Return whether neither quantisation nor a noise-free steady state explains a run."""
    context_start = max(start - CONTEXT_LENGTH, 0)
    before = np.diff(column.values[context_start:start])
    after = np.diff(column.values[end : end + CONTEXT_LENGTH])
    differences = np.concatenate([before, after])
    repeat_rate = max(np.count_nonzero(before == 0), np.count_nonzero(after == 0)) / CONTEXT_LENGTH
    if len(differences) < CONTEXT_LENGTH - 1 or repeat_rate > MAX_REPEAT_RATE:
        return False
    if (repeat_rate + REPEAT_RATE_MARGIN) ** (end - start) > MAX_RUN_PROBABILITY:
        return False
    increments = column.increments[context_start:start]
    has_settled = start > 0 and increments[-2:].max() <= max(
        MAX_SETTLED_RESOLUTION_STEPS * resolution, increments.max() / MIN_SETTLED_DECAY_RATIO
    )
    if has_settled and not np.ptp(column.inputs[start : end - MIN_STUCK_LENGTH // 2], axis=0).any():
        return False
    is_reversal = np.diff(np.sign(np.diff(differences))) != 0
    return bool(is_reversal.mean() > MIN_CURVATURE_REVERSAL_RATE)


def find_stuck_runs(column: OutputColumn) -> BoolArray | None:
    """Mark constant runs in a noisy signal, unless the inputs switch the output to that value."""
    if np.count_nonzero(column.increments == 0) < MIN_STUCK_LENGTH - 1:
        return None
    starts, lengths = find_runs(column.values)
    is_long = lengths >= MIN_STUCK_LENGTH
    resolution = column.increments[column.is_change].min()
    is_fault = np.zeros(len(column.values), dtype=bool)
    is_idle_value: dict[float, bool] = {}
    for start, end in zip(starts[is_long], (starts + lengths)[is_long], strict=True):
        if not _has_noisy_context(column, start, end, resolution):
            continue
        if (value := column.values[start]) not in is_idle_value:
            is_idle_value[value] = column.is_explained_by_input_level(column.values == value)
        edges = [i for i in (start - 1, end - 1) if 0 <= i < len(column.increments)]
        is_driven = column.residual_increments[edges] < MAX_REMAINDER**2 * column.increments[edges]
        is_fault[start:end] = not (is_idle_value[value] or is_driven.all())
    return is_fault
