"""Detect timestamps that are rounded to over half of the step.

Their intervals are one or two ticks of the timestamps' resolution, as are those of an exact clock
that skips samples. Rounding spaces the rarer of the two evenly, and random skipping does not.
"""

from typing import NamedTuple

import numpy as np

from .._typing import FloatArray

MIN_DOUBLE_RATIO = 1.9  # of the longest interval to the shortest
TICK_TOLERANCE = 0.01
MIN_DOUBLE_FRACTION = 0.05  # of the intervals; fewer are skipped samples, however regular
MIN_INTERVAL_COUNT = 20
MIN_COUNT_PER_LENGTH = 6  # of each of the two interval lengths
LINE_TOLERANCE = 0.05  # ticks
LINE_FIT_ERROR = 20  # ticks times rows
MIN_EXPECTED_PAIRS = 8  # of adjacent rarer intervals under random skipping, to reject it
MAX_PAIR_RATIO = 0.3  # of the observed pairs to those expected
MIN_SUSPECT_DOUBLE_FRACTION = 0.2
MIN_SUSPECT_DOUBLE_COUNT = 2
MIN_RANDOM_RATIO = 0.7  # of an observed count to that expected under random skipping


class _PairCounts(NamedTuple):
    """How often the rarer interval length occurs twice in succession."""

    observed: int
    expected: float  # if samples are skipped independently


def count_ticks(intervals: FloatArray) -> FloatArray | None:
    """Each interval in units of the shortest, if all are integers and enough of them are 2."""
    if not len(intervals) or intervals.max() < MIN_DOUBLE_RATIO * intervals.min():
        return None
    ratios = intervals / intervals.min()
    ticks = np.rint(ratios)
    is_integral = np.abs(ratios - ticks).max() < TICK_TOLERANCE
    return ticks if is_integral and np.mean(ticks == 2) >= MIN_DOUBLE_FRACTION else None


def _count_pairs(ticks: FloatArray) -> _PairCounts:
    is_rarer = min(ticks == 1, ticks == 2, key=np.count_nonzero)
    observed = int(np.count_nonzero(is_rarer[1:] & is_rarer[:-1]))
    return _PairCounts(observed, is_rarer.mean() ** 2 * len(ticks))


def is_rounded_grid(ticks: FloatArray) -> bool:
    """Whether one line passes within half a tick of every time, so that no sample is skipped."""
    if len(ticks) < MIN_INTERVAL_COUNT or ticks.max() > 2:
        return False
    if min(np.count_nonzero(ticks == 1), np.count_nonzero(ticks == 2)) < MIN_COUNT_PER_LENGTH:
        return False
    times = np.append(0, np.cumsum(ticks))
    rows = np.arange(len(times))
    deviation = np.ptp(times - np.polyfit(rows, times, 1)[0] * rows)
    return bool(deviation < 1 + LINE_FIT_ERROR / len(rows) + LINE_TOLERANCE)


def has_rounding_pattern(ticks: FloatArray) -> bool:
    """Whether ``ticks`` are too regular for randomly skipped samples."""
    pairs = _count_pairs(ticks)
    if pairs.expected > MIN_EXPECTED_PAIRS and pairs.observed < MAX_PAIR_RATIO * pairs.expected:
        return True
    return is_rounded_grid(ticks)


def may_be_rounded(ticks: FloatArray) -> bool:
    """Whether doubles are frequent, and random skipping is not clearly their cause.

    Under random skipping the lengths are geometric and independent. Rounding gives fewer pairs,
    and fewer intervals of over two ticks.
    """
    double_count = np.count_nonzero(ticks == 2)
    if double_count < max(MIN_SUSPECT_DOUBLE_COUNT, MIN_SUSPECT_DOUBLE_FRACTION * len(ticks)):
        return False
    pairs = _count_pairs(ticks)
    expected_long_count = np.mean(ticks > 1) ** 2 * len(ticks)
    return bool(
        pairs.expected <= MIN_EXPECTED_PAIRS
        or pairs.observed < MIN_RANDOM_RATIO * pairs.expected
        or np.count_nonzero(ticks > 2) < MIN_RANDOM_RATIO * expected_long_count
    )
