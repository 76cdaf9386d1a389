"""Rows on a uniform time grid: which gaps are bridged, and how their steps are filled.

A skipped sample omits an input as well as an output, and the fit would treat an error in that
input as a large disturbance. So a gap is bridged only where the inputs are linear across it. After
any other gap a new sequence starts, which assumes nothing about the skipped steps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from jaxtyping import Bool, Float, Int

from .._typing import BoolArray, IndexArray

MAX_GAP_LENGTH = 100  # skipped steps in a bridged gap
MAX_SPAN = MAX_GAP_LENGTH + 2  # longer intervals are clipped to this, which is never bridged
CONTEXT_ROWS_PER_STEP = 8  # rows before or after a gap that must be linear, per skipped step
LINEARITY_TOLERANCE = 0.05  # relative to an input's standard deviation
MAX_BATCH_ROWS = 1_000_000


def _compute_linear_deviation(
    steps: Int[np.ndarray, " rows"],
    u: Float[np.ndarray, "rows p"],
    starts: Int[np.ndarray, " windows"],
    window_length: int,
) -> Float[np.ndarray, "windows p"]:
    """The largest deviation of each input from the chord across each window of rows."""
    window_length = min(window_length, len(steps))
    rows = starts.clip(0, len(steps) - window_length)[:, None] + np.arange(window_length)
    first = rows[:, :1]
    last = rows[:, -1:]
    fractions = (steps[rows] - steps[first]) / (steps[last] - steps[first])
    return np.abs(u[rows] - u[first] - fractions[..., None] * (u[last] - u[first])).max(1)


def _find_bridged_intervals(
    steps: Int[np.ndarray, " rows"], u: Float[np.ndarray, "rows p"]
) -> Bool[np.ndarray, " rows-1"]:
    """For each row but the last, whether the next row belongs to the same sequence."""
    gap_lengths = np.diff(steps) - 1
    is_bridged = gap_lengths <= MAX_GAP_LENGTH
    if not (u.shape[1] and gap_lengths.any()):
        return is_bridged
    tolerance = LINEARITY_TOLERANCE * u.std(0)
    for gap_length in np.unique(gap_lengths[is_bridged & (gap_lengths > 0)]):
        rows = np.flatnonzero(gap_lengths == gap_length)
        context = CONTEXT_ROWS_PER_STEP * int(gap_length)
        for batch in np.array_split(rows, 1 + len(rows) * context // MAX_BATCH_ROWS):
            before = _compute_linear_deviation(steps, u, batch - context, context + 2)
            after = _compute_linear_deviation(steps, u, batch, context + 2)
            is_bridged[batch] = (np.minimum(before, after) <= tolerance).all(1)
    return is_bridged


class Grid(NamedTuple):
    """The positions of rows on a uniform time grid."""

    steps: NDArray[np.int64]  # the step index of each row, with the sequences concatenated
    lengths: NDArray[np.int64]  # the step count of each sequence
    is_bridged: BoolArray  # for each interval between rows, whether it lies within one sequence


def assign_steps(step_counts: Float[np.ndarray, " rows-1"], u: Float[np.ndarray, "rows p"]) -> Grid:
    """Assign a step to each row of ``u``, given the number of steps from each row to the next."""
    spans = step_counts.clip(max=MAX_SPAN).astype(np.int64)
    is_bridged = _find_bridged_intervals(np.append(0, np.cumsum(spans)), u)
    steps = np.append(0, np.cumsum(np.where(is_bridged, spans, 1)))
    ends = np.append(steps[1:][~is_bridged], steps[-1] + 1)
    return Grid(steps, np.diff(ends, prepend=0), is_bridged)


def fill_grid(
    steps: IndexArray, y: Float[np.ndarray, "rows q"], u: Float[np.ndarray, "rows p"]
) -> tuple[Float[np.ndarray, "steps q"], Float[np.ndarray, "steps p"]]:
    """Move row ``i`` of ``y`` and ``u`` to row ``steps[i]``. The rows may be in any order.

    At a step that has no row, ``y`` is NaN and ``u`` is interpolated linearly.
    """
    all_steps = np.arange(steps.max() + 1)
    filled_y = np.full((len(all_steps), y.shape[1]), np.nan)
    filled_y[steps] = y
    filled_u = np.empty((len(all_steps), u.shape[1]))
    order = np.argsort(steps, kind="stable")
    for filled, column in zip(filled_u.T, u.T, strict=True):
        filled[:] = np.interp(all_steps, steps[order], column[order])
    return filled_y, filled_u
