"""Spikes: segments that begin and end with a jump that the inputs do not explain."""

import numpy as np

from ..._typing import BoolArray
from .column import (
    CONTEXT_LENGTH,
    JUMP_FACTOR,
    MAX_REMAINDER,
    OutputColumn,
    find_runs,
    is_out_of_range,
)

MAX_SPIKE_LENGTH = 10
MIN_BASELINE_DISTANCE_RATIO = 3  # a spike's distance from the local median, over its neighbour's
MIN_LONG_SPIKE_DISTANCE = 20  # relative to the range between BULK_QUANTILES
BULK_QUANTILES = (0.1, 0.9)
MAX_BOUNDARY_SPIKE_FRACTION = 0.25  # spikes per sequence; more are part of the plant's response


def _mark_interior_spikes(column: OutputColumn, is_jump: BoolArray, is_fault: BoolArray) -> None:
    """Mark jumps that a second jump reverses. A system's own transients decay gradually."""
    residuals = column.residuals
    sizes = column.residual_increments
    entries = np.flatnonzero(is_jump)
    context = np.arange(-CONTEXT_LENGTH, CONTEXT_LENGTH + MAX_SPIKE_LENGTH)
    for length in range(1, MAX_SPIKE_LENGTH + 1):
        before = entries[entries + length < len(is_jump)]
        after = before + length + 1
        height = np.minimum(sizes[before], sizes[after - 1])
        is_spike = np.abs(residuals[after] - residuals[before]) < MAX_REMAINDER * height
        is_spike &= is_jump[after - 1]
        is_spike &= column.sequence_starts[before] == column.sequence_starts[after]
        # An oscillation has equally large increments outside the candidate segment.
        is_spike &= sizes.take([before - 1, after], mode="clip").min(0) < MAX_REMAINDER * height
        before = before[is_spike]
        height = height[is_spike]
        # The valid values between two spikes also pass these tests, but are near the baseline.
        baseline = np.median(residuals.take(before[:, None] + context, mode="clip"), axis=1)
        max_distance = np.abs(residuals[before + 1] - baseline) / MIN_BASELINE_DISTANCE_RATIO
        starts_at_baseline = np.abs(residuals[before] - baseline) < max_distance
        before = before[starts_at_baseline]
        height = height[starts_at_baseline]
        interior = before[:, None] + np.arange(1, length + 1)
        is_displaced = np.abs(residuals[interior] - residuals[before, None]) > height[:, None] / 2
        is_fault[interior[is_displaced]] = True


def _mark_boundary_spikes(column: OutputColumn, is_jump: BoolArray, is_fault: BoolArray) -> None:
    """At either end of a sequence only one jump is visible, so a spike must be out of range too."""
    sizes = column.residual_increments
    ends = np.append(np.flatnonzero(~column.is_pair) + 1, len(column.values))
    starts = np.append(0, ends)
    jumps = np.flatnonzero(is_jump)
    sequences = np.searchsorted(ends, jumps, side="right")
    is_near_start = jumps + 1 - starts[sequences] <= MAX_SPIKE_LENGTH
    is_near_end = ends[sequences] - jumps - 1 <= MAX_SPIKE_LENGTH
    candidates = []
    for i in np.flatnonzero(is_near_start | is_near_end):
        jump = jumps[i]
        start = starts[sequences[i]]
        end = ends[sequences[i]]
        # The shorter side is the candidate. The adjacent increment on the other must be small.
        is_prefix = jump + 1 - start < end - jump - 1
        neighbour = jump + 1 if is_prefix else jump - 1
        if start <= neighbour < end - 1 and sizes[neighbour] < MAX_REMAINDER**2 * sizes[jump]:
            candidates.append(slice(start, jump + 1) if is_prefix else slice(jump + 1, end))
    is_reference = ~is_fault
    for candidate in candidates:
        is_reference[candidate] = False
    max_candidate_count = max(2, MAX_BOUNDARY_SPIKE_FRACTION * len(ends))
    if not candidates or not is_reference.any() or len(candidates) > max_candidate_count:
        return
    is_distant = is_out_of_range(column.values, column.values[is_reference])
    for candidate in candidates:
        is_fault[candidate] |= is_distant[candidate].all()


def _mark_long_spikes(column: OutputColumn, is_jump: BoolArray, is_fault: BoolArray) -> None:
    """Mark segments of any length that are far out of range, and begin and end with a jump."""
    low, high = np.quantile(column.residuals, BULK_QUANTILES, method="nearest")
    width = max(high - low, np.ptp(np.quantile(column.values, BULK_QUANTILES, method="nearest")))
    distances = np.maximum(low - column.residuals, column.residuals - high)
    starts, lengths = find_runs(distances > MIN_LONG_SPIKE_DISTANCE * width)
    for start, end in zip(starts[1:-1], (starts + lengths)[1:-1], strict=True):
        is_isolated = distances[[start - 1, end]].max() < width < distances[start]
        is_fault[start:end] |= is_isolated and is_jump[start - 1] and is_jump[end - 1]


def find_spikes(column: OutputColumn) -> BoolArray | None:
    """Mark the values that belong to a spike."""
    if not column.may_have_jumps():
        return None
    is_jump = column.is_pair & (
        column.increments > JUMP_FACTOR * column.compute_noise_limit(column.increments)
    )
    if not is_jump.any():
        return None
    sizes = column.residual_increments
    is_jump &= sizes > JUMP_FACTOR * column.compute_noise_limit(sizes)
    is_jump &= sizes > MAX_REMAINDER * column.increments
    if not is_jump.any():
        return None
    is_fault = np.zeros(len(column.values), dtype=bool)
    _mark_interior_spikes(column, is_jump, is_fault)
    _mark_long_spikes(column, is_jump, is_fault)
    if column.inputs.size:  # the first outputs also respond to inputs from before the log
        is_early = column.rows - column.sequence_starts < MAX_SPIKE_LENGTH
        is_fault &= ~is_early | is_out_of_range(column.values, column.values[~is_fault])
    _mark_boundary_spikes(column, is_jump, is_fault)
    return is_fault
