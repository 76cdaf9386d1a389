"""Find logged values of an input that were not applied to the plant."""

import numpy as np
lazy from jaxtyping import Float

from ..._typing import BoolArray, FloatArray, IndexArray
from ..regression import compute_log_likelihood_ratio
from .outputs import find_output_faults
from .sentinels import find_sentinels

MIN_LOG_LIKELIHOOD_RATIO = 10.0
MAX_PLAUSIBLE_DISTANCE = 1000  # in ranges; a more distant value is a fault unless outputs respond
LOWER_QUANTILE_DIVISOR = 10  # the majority's range starts at the first decile


def _find_distant_values(u: FloatArray) -> tuple[BoolArray, float]:
    """Mark a minority beyond a gap wider than the majority's range. Also return gap / range."""
    ordered = np.sort(u[~np.isnan(u)])
    is_distant = np.zeros(len(u), dtype=bool)
    distance = 0.0
    if not len(ordered):
        return is_distant, distance
    for sign, values in ((1, ordered), (-1, -ordered[::-1])):
        upper_half = values[len(values) // 2 :]
        gaps = np.diff(upper_half)
        ranges = upper_half[:-1] - values[len(values) // LOWER_QUANTILE_DIVISOR]
        # If the baseline of a step test is shorter than that decile, the range starts at it.
        ranges = np.where(ranges > 0, ranges, upper_half[:-1] - values[0])
        if len(splits := np.flatnonzero((gaps > ranges) & (ranges > 0))):
            split = splits[np.argmax(gaps[splits] / ranges[splits])]
            is_distant |= sign * u > upper_half[split]
            distance = max(distance, gaps[split] / ranges[split])
    return is_distant, distance


def _interpolate_gaps(u: FloatArray) -> FloatArray:
    steps = np.arange(len(u))
    is_known = ~np.isnan(u)
    return np.interp(steps, steps[is_known], u[is_known]) if is_known.any() else np.zeros(len(u))


def find_input_faults(
    y: Float[np.ndarray, "steps q"],
    u: Float[np.ndarray, "steps p"],
    positions: IndexArray,
    index: int,
) -> IndexArray:
    """Return the rows where input ``index`` is far from its other values and no output responds.

    ``u`` may hold NaN.
    """
    if len(rows := find_sentinels(u[:, index], is_output=False)):
        return rows
    is_distant, distance = _find_distant_values(u[:, index])
    if not is_distant.any():
        return np.arange(0)
    logged_u = np.column_stack([_interpolate_gaps(column) for column in u.T])
    repaired_u = logged_u.copy()
    repaired_u[:, index] = _interpolate_gaps(np.where(is_distant, np.nan, u[:, index]))
    log_ratios = []
    for output in y.T.copy():
        for _, faulty_rows in find_output_faults(output, logged_u, positions):
            output[faulty_rows] = np.nan
        log_ratios.append(compute_log_likelihood_ratio(output, logged_u, repaired_u, positions))
    has_response = min(log_ratios) < -MIN_LOG_LIKELIHOOD_RATIO
    is_implausible = max(log_ratios) > MIN_LOG_LIKELIHOOD_RATIO or distance > MAX_PLAUSIBLE_DISTANCE
    return np.flatnonzero(is_distant) if is_implausible and not has_response else np.arange(0)
