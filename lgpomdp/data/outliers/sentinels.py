"""Sentinel values: numbers that a logger writes in place of a missing reading."""

import re

import numpy as np

from ..._typing import BoolArray, FloatArray, IndexArray
from .column import JUMP_FACTOR, MAX_REMAINDER, OutputColumn, find_runs, is_out_of_range

SENTINEL_SEPARATION = 5  # minimum distance from all other values, relative to their range
MAX_CANDIDATE_COUNT = 5  # distinct values that are tested
MIN_OCCURRENCE_COUNT = 3
MIN_LEVEL_COUNT = 3
MIN_FREQUENCY_RATIO = 4  # a candidate's count, over the count of an adjacent level
MIN_JUMP_SIZE = 1e-3  # relative to the output's range
RANGE_QUANTILES = (0.01, 0.99)
MIN_JUMP_FRACTION = 0.6  # of a sentinel's entries and exits
_SENTINEL_PATTERN = re.compile(r"-999+(\.9+)?|.*e\+(3\d|\d{3})")
_FULL_SCALE_PATTERN = re.compile(r"[-9]99+(\.9+)?|-?327\.?6\.?[78]|655\.?3\.?5")


def find_sentinels(values: FloatArray, *, is_output: bool) -> IndexArray:
    """Return the rows that hold a conventional sentinel, such as -9999 or a float overflow.

    Other runs of nines and the 16-bit limits count only in an output that otherwise varies,
    since an actuator may be at full scale. An input whose only other levels are zero and the
    negated value has no sentinel, for the same reason.
    """
    extremes = {
        float(value): f"{value:.10g}" for value in (np.fmin.reduce(values), np.fmax.reduce(values))
    }
    unambiguous = [value for value, text in extremes.items() if _SENTINEL_PATTERN.fullmatch(text)]
    candidates = unambiguous + [
        value
        for value, text in extremes.items()
        if is_output and _FULL_SCALE_PATTERN.fullmatch(text)
    ]
    if not candidates:
        return np.arange(0)
    others = values[~(np.isin(values, candidates) | np.isnan(values))]
    if not len(others):
        return np.arange(0)
    if not is_output and any(np.isin(others, [0, -value]).all() for value in candidates):
        return np.arange(0)
    low = others.min()
    high = others.max()
    min_distance = SENTINEL_SEPARATION * (high - low)
    separated = [value for value in candidates if max(low - value, value - high) > min_distance]
    return np.flatnonzero(np.isin(values, separated if high > low else unambiguous))


def _list_candidates(values: FloatArray) -> FloatArray:
    """Return repeated values that are far more frequent than adjacent levels, or isolated."""
    ordered = np.sort(values)
    offset = MIN_OCCURRENCE_COUNT - 1
    if not (ordered[offset:] == ordered[:-offset]).any():
        return values[:0]
    starts, counts = find_runs(ordered)
    levels = ordered[starts]
    if len(levels) < MIN_LEVEL_COUNT:
        return values[:0]
    padded = np.pad(counts, 1, mode="reflect")
    is_candidate = counts > MIN_FREQUENCY_RATIO * np.minimum(padded[:-2], padded[2:])
    is_candidate[0] |= levels[1] - levels[0] > levels[-1] - levels[1]
    is_candidate[-1] |= levels[-1] - levels[-2] > levels[-2] - levels[0]
    indices = np.flatnonzero(is_candidate & (counts >= MIN_OCCURRENCE_COUNT))
    return levels[indices[np.argsort(-counts[indices], kind="stable")[:MAX_CANDIDATE_COUNT]]]


def find_recurring_sentinels(column: OutputColumn) -> BoolArray | None:
    """Mark any exact value that the output mostly enters and leaves by unexplained jumps."""
    candidates = _list_candidates(column.values)
    if not len(candidates):
        return None
    is_candidate = np.isin(column.values, candidates)
    if is_candidate.all():
        return None
    others = column.values[~is_candidate]
    low, high = np.quantile(others, RANGE_QUANTILES, method="nearest")
    # Without noise, steady-state increments are rounding errors, and any response would be a jump.
    noise_limit = max(
        column.compute_noise_limit(column.increments, is_candidate), MIN_JUMP_SIZE * (high - low)
    )
    is_fault = np.zeros(len(column.values), dtype=bool)
    for value in candidates:
        is_value = column.values == value
        edges = np.flatnonzero(column.is_pair & (is_value[1:] != is_value[:-1]))
        # Many small edges are sufficient evidence. One or two must exceed the full JUMP_FACTOR.
        factor = max(1.0, 2 * JUMP_FACTOR / max(len(edges), 2))
        is_jump = column.increments[edges] > factor * noise_limit
        if is_jump.sum() <= MIN_JUMP_FRACTION * len(edges):
            continue
        is_exit = is_value[edges[is_jump]]
        if is_exit.all() == is_exit.any() and not is_out_of_range(value, others):
            continue  # only exits or only entries: the idle level before or after an experiment
        is_jump &= column.residual_increments[edges] > MAX_REMAINDER * column.increments[edges]
        if is_jump.mean() > MIN_JUMP_FRACTION and not column.is_explained_by_input_level(is_value):
            is_fault |= is_value
    return is_fault
