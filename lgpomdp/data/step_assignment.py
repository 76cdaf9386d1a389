"""Assign a whole number of steps to each interval between rows, by maximum likelihood.

Two timing models are considered. A logger may sleep between rows, so that its timing errors
accumulate, or sample on a fixed grid with jittered timestamps. All intervals in this module are in
units of an assumed step.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from jaxtyping import Float

from .._typing import FloatArray

MAX_PHASE_LOCKED_COUNT = 3  # steps; after a longer interval the clock may resume out of phase
MAX_UNAMBIGUOUS_RESIDUAL = 0.3  # steps; if no residual is larger, rounding is accepted
MIN_JITTER_RESIDUAL = 0.1  # steps; a smaller residual is no evidence of jitter
MAX_LATE_ROW_RESIDUALS = 2  # one late row changes two intervals
MIN_GRID_INTERVALS = 12  # needed to detect a grid
PHASE_HALF_WINDOW = 60  # rows on each side from which a grid's phase is estimated
MAX_PHASE_INTERVAL = 10  # steps; a longer interval ends that window
MIN_PHASE_COHERENCE = 0.15  # mean resultant length of the phases of rows on a grid
MAX_SHORT_LOG_INTERVALS = 150
MIN_LIKELIHOOD_RATIO = 100  # in a short log, of the best assignment to the second best
MAX_COMPARED_INTERVALS = 1800
ROUNDING_BIASES = (0.0, -0.12, 0.12)  # steps; they generate the alternatives to a marginal rounding
LATE_THRESHOLDS = (0.5, 0.75)
ACCUMULATING_FRACTIONS = np.array([[1e-4], [1e-2], [0.2], [1.0]])  # of the timing error's variance
MIN_TIMING_VARIANCE = 1e-6
SEARCH_RESIDUAL = 0.25  # steps
MAX_UNSEARCHED_FRACTION = 0.02  # of residuals above that, before other steps are tried
SEARCH_RATES = np.linspace(0.7, 1.4, 351)  # samples per assumed step
SEARCH_INITIAL_STEPS = (0.85, 1.0, 1.25)
MIN_SINGLE_STEP_FRACTION = 0.2  # of the intervals, since a small enough step fits any times


class StepAssignment(NamedTuple):
    """A number of steps for each interval."""

    counts: FloatArray
    residuals: FloatArray  # of the times if is_on_grid, and otherwise of the intervals
    is_on_grid: bool = False
    ambiguous_index: int | None = None  # the first interval where a close alternative differs

    @property
    def rms_residual(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))


def sum_with_neighbours(values: FloatArray) -> FloatArray:
    """The sum of each value and its two neighbours, which are 1 beyond the ends."""
    padded = np.concatenate([[1.0], values, [1.0]])
    return padded[:-2] + values + padded[2:]


def _round_intervals(
    intervals: FloatArray, bias: float = 0.0, late_threshold: float = LATE_THRESHOLDS[0]
) -> StepAssignment:
    """Round each interval plus ``bias``.

    A long interval loses a step if it and its neighbours were rounded up by over
    ``late_threshold`` in total, since its row is then late and follows no gap.
    """
    counts = np.maximum(np.rint(intervals + bias), 1)
    if counts.max(initial=1) == 1:
        return StepAssignment(counts, intervals - 1)
    counts -= (counts > 1) & (sum_with_neighbours(counts - intervals + 1) - 3 > late_threshold)
    residuals = np.where(counts <= MAX_PHASE_LOCKED_COUNT, intervals - counts, 0.0)
    return StepAssignment(counts, residuals)


def _round_to_grid(intervals: FloatArray, biases: tuple[float, ...]) -> Iterator[StepAssignment]:
    """Round each time to the grid of the rows around it, if every row has such a grid."""
    times = np.append(0, np.cumsum(np.minimum(intervals, MAX_PHASE_INTERVAL)))
    rows = np.arange(len(times))
    breaks = np.flatnonzero(intervals > MAX_PHASE_INTERVAL) + 1
    bounds = np.concatenate([[0], breaks, [len(times)]])
    segments = np.searchsorted(breaks, rows, "right")
    phasor_sums = np.append(0, np.cumsum(np.exp(2j * np.pi * times)))
    starts = np.maximum(rows - PHASE_HALF_WINDOW, bounds[segments])
    ends = np.minimum(rows + PHASE_HALF_WINDOW + 1, bounds[segments + 1])
    mean_phasors = (phasor_sums[ends] - phasor_sums[starts]) / (ends - starts)
    if np.abs(mean_phasors).min() < MIN_PHASE_COHERENCE:
        return
    times -= np.unwrap(np.angle(mean_phasors)) / (2 * np.pi)
    for bias in biases:
        steps = np.rint(times + bias)
        counts = np.where(intervals > MAX_PHASE_INTERVAL, np.rint(intervals), np.diff(steps))
        for own, adjacent in ((counts[1:], counts[:-1]), (counts[:-1], counts[1:])):
            is_collision = (own == 0) & (adjacent > 1)  # two rows on a step, beside an empty step
            own += is_collision
            adjacent -= is_collision
        if counts.min() >= 1:
            yield StepAssignment(counts, (times - steps)[1:], is_on_grid=True)


def _list_assignments(intervals: FloatArray) -> list[StepAssignment]:
    biases = ROUNDING_BIASES if len(intervals) <= MAX_SHORT_LOG_INTERVALS else (0.0,)
    rounded = [
        _round_intervals(intervals, bias, threshold)
        for bias in biases
        for threshold in LATE_THRESHOLDS
    ]
    return [*_round_to_grid(intervals, biases), *rounded]


def _compute_negative_log_likelihoods(
    intervals: Float[np.ndarray, " n"], counts: Float[np.ndarray, "assignments n"]
) -> Float[np.ndarray, " assignments"]:
    """The value for each row of ``counts``, minimised over the step and the timing model.

    Samples are dropped independently, and timing errors are Gaussian. For any fraction of them
    that accumulates, the discrete sine transform decorrelates the errors of the intervals.
    """
    n = len(intervals)
    rows = np.vstack([intervals, counts])
    spectra = np.fft.rfft(np.insert(rows, 0, 0, axis=1), 2 * n + 2).imag[:, 1:-1]
    observed = spectra[0]
    assigned = spectra[1:]
    jitter_spectrum = 2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1))
    weights = 1 / (ACCUMULATING_FRACTIONS + (1 - ACCUMULATING_FRACTIONS) * jitter_spectrum)
    explained = (assigned * observed @ weights.T) ** 2 / (assigned**2 @ weights.T)
    variances = np.maximum((observed**2 @ weights.T - explained) / n**2, MIN_TIMING_VARIANCE)
    timing_terms = n * np.log(variances) - np.log(weights).sum(1)
    step_counts = rows[1:].sum(1)
    dropped_counts = step_counts - n
    return (
        timing_terms.min(1) / 2
        - n * np.log(n / step_counts)
        - dropped_counts * np.log(np.maximum(dropped_counts, 1) / step_counts)
    )


def _select_most_likely(intervals: FloatArray, assignments: list[StepAssignment]) -> StepAssignment:
    """Compare ``assignments`` around their first difference. A tie goes to the smaller residual."""
    is_compared = intervals <= MAX_PHASE_INTERVAL
    assignments = sorted(assignments, key=lambda assignment: -assignment.rms_residual)
    by_counts = {assignment.counts[is_compared].tobytes(): assignment for assignment in assignments}
    candidates = list(by_counts.values())
    if len(candidates) == 1:
        return candidates[0]
    counts = np.array([candidate.counts[is_compared] for candidate in candidates])
    start = max(np.ptp(counts, axis=0).nonzero()[0][0] - MAX_COMPARED_INTERVALS // 2, 0)
    window = slice(start, start + MAX_COMPARED_INTERVALS)
    costs = _compute_negative_log_likelihoods(intervals[is_compared][window], counts[:, window])
    order = np.lexsort(np.array([[candidate.rms_residual for candidate in candidates], costs]))
    best = candidates[order[0]]
    second = candidates[order[1]]
    if (
        len(intervals) <= MAX_SHORT_LOG_INTERVALS
        and costs[order[1]] - costs[order[0]] < np.log(MIN_LIKELIHOOD_RATIO)
        and np.abs(best.residuals).max() > MAX_UNAMBIGUOUS_RESIDUAL
    ):
        return best._replace(ambiguous_index=int((best.counts != second.counts).argmax()))
    return best


def find_assignment(intervals: FloatArray) -> StepAssignment:
    """The most likely assignment, if the assumed step is the true one."""
    rounded = _round_intervals(intervals)
    residuals = np.abs(rounded.residuals)
    if residuals.max(initial=0) <= MAX_UNAMBIGUOUS_RESIDUAL:
        return rounded
    if len(intervals) >= MIN_GRID_INTERVALS:
        return _select_most_likely(intervals, _list_assignments(intervals))
    # With too few intervals to compare assignments, only a single late row is unambiguous.
    if np.count_nonzero(residuals > MIN_JITTER_RESIDUAL) > MAX_LATE_ROW_RESIDUALS:
        return rounded._replace(ambiguous_index=int(residuals.argmax()))
    return rounded


def compute_log_odds(assignment: StepAssignment) -> float:
    """The log-odds of ``assignment`` against the most likely move of one row by one step.

    The residuals are Gaussian with an unknown variance, and one degree of freedom goes to the step.
    """
    counts = assignment.counts
    residuals = assignment.residuals
    is_gap = counts > 1
    # On a grid a row can move only to an empty step. Otherwise it adds or removes a dropped sample.
    can_move_later = np.append(is_gap[1:], True) if assignment.is_on_grid else True
    drop_log_odds = 0.0 if assignment.is_on_grid else np.log((len(counts) + 1) / (is_gap.sum() + 1))
    sum_of_squares = max(residuals @ residuals, MIN_TIMING_VARIANCE)
    log_odds = np.inf
    for sign, is_movable in ((1, can_move_later), (-1, is_gap)):
        if np.any(is_movable):
            residual = (sign * residuals).max(where=is_movable, initial=-np.inf)
            increase = max(1 - 2 * residual, 0)  # of sum_of_squares
            timing_term = (len(counts) - 1) / 2 * np.log1p(increase / sum_of_squares)
            log_odds = min(log_odds, timing_term + sign * drop_log_odds)
    return float(log_odds)


def compute_mean_step(intervals: FloatArray, counts: FloatArray) -> float:
    """The time per step, over the intervals of at most `MAX_PHASE_LOCKED_COUNT` steps."""
    is_short = counts <= MAX_PHASE_LOCKED_COUNT
    return float(intervals[is_short].sum() / counts[is_short].sum())


def _list_candidate_steps(intervals: FloatArray) -> Iterator[float]:
    """The two steps near 1 with the highest phase coherence, then some for accumulating errors."""
    window_length = min(PHASE_HALF_WINDOW, len(intervals))
    used_count = len(intervals) // window_length * window_length
    times = np.cumsum(intervals[:used_count]).reshape(-1, window_length)
    coherence = np.abs(np.exp(2j * np.pi * SEARCH_RATES[:, None, None] * times).mean(2)).mean(1)
    is_peak = (coherence[1:-1] > coherence[:-2]) & (coherence[1:-1] >= coherence[2:])
    peaks = 1 + np.flatnonzero(is_peak)
    yield from 1 / SEARCH_RATES[peaks[np.argsort(-coherence[peaks])[:2]]]
    for step in SEARCH_INITIAL_STEPS:
        for _ in range(2):
            step = compute_mean_step(intervals, _round_intervals(intervals / step).counts)
        yield step


def search_step(intervals: FloatArray) -> tuple[float, int | None]:
    """The step of the most likely assignment of the first rows, and its ``ambiguous_index``."""
    # The window includes the first interval that rounds to a single step.
    start = max(int(np.argmax(intervals < 1.5)) - MAX_SHORT_LOG_INTERVALS, 0)
    intervals = intervals[start : start + MAX_COMPARED_INTERVALS]
    if len(intervals) < MIN_GRID_INTERVALS:
        return 1.0, None
    residuals = np.abs(_round_intervals(intervals).residuals)
    if np.mean(residuals > SEARCH_RESIDUAL) <= MAX_UNSEARCHED_FRACTION:
        return 1.0, None
    assignments = [
        assignment
        for step in set(_list_candidate_steps(intervals))
        for assignment in _list_assignments(intervals / step)
    ]
    plausible = [a for a in assignments if np.mean(a.counts == 1) >= MIN_SINGLE_STEP_FRACTION]
    best = _select_most_likely(intervals, plausible or assignments)
    ambiguous_index = None if best.ambiguous_index is None else start + best.ambiguous_index
    return compute_mean_step(intervals, best.counts), ambiguous_index
