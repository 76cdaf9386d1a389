"""Estimate the time step from timestamps with jitter and gaps, and count each interval's steps."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from .._typing import FloatArray
from ..errors import DataError, Message
from .rounded_times import count_ticks, has_rounding_pattern, is_rounded_grid, may_be_rounded
from .step_assignment import (
    MAX_PHASE_LOCKED_COUNT,
    MAX_SHORT_LOG_INTERVALS,
    MAX_UNAMBIGUOUS_RESIDUAL,
    MIN_GRID_INTERVALS,
    MIN_JITTER_RESIDUAL,
    StepAssignment,
    compute_log_odds,
    compute_mean_step,
    find_assignment,
    search_step,
    sum_with_neighbours,
)

TIME_COLUMN = -1  # the index of the time among the columns of a `TimeSource`
STEP_TOLERANCE = 0.02  # relative; the rate error of a clock
STEP_JITTER = 0.3  # steps; the error of a log's duration
MAX_STEADY_RATIO = 1.2  # of the longest interval to the shortest, below which each is one step
MAX_SINGLE_STEP_RATIO = 1.6  # of a single step to the lower quartile of the intervals
MAX_STEP_REFINEMENTS = 3
MAX_STEP_ROUNDING = 0.01  # relative
MIN_STEP_UNCERTAINTY = 1e-9  # relative; covers floating-point error
MAX_RMS_JITTER = 0.2  # steps; above it a late row cannot be distinguished from a gap
MAX_UNREPORTED_RESIDUAL = 0.2  # steps
MIN_LOG_ODDS = 9.0  # of an assignment, below which it is reported as ambiguous
MIN_SHORT_LOG_ODDS = 11.0  # the same for a short log, whose step is uncertain too
MIN_INTERVAL = 0.6  # steps; a shorter interval needs neighbours that compensate for it
MIN_THREE_INTERVAL_SUM = 2.25  # steps
DRIFT_WINDOW = 30  # rows
MAX_DRIFT = 0.1  # steps; the mean residual over DRIFT_WINDOW


class TimeSource(Protocol):
    """The origin of timestamps, for messages: a file's time column, or a pandas index."""

    @property
    def path(self) -> object:
        """What messages call this source."""

    @property
    def plural_noun(self) -> str:
        """What messages call several sources of this type."""

    @property
    def untimed_advice(self) -> str:
        """How the user makes rows count as consecutive samples."""

    @property
    def step_advice(self) -> str:
        """How the user specifies the true step."""

    def make_error(self, index: int, column: int, problem: str) -> DataError:
        """An error that locates row ``index``."""

    def format_value(self, index: int, column: int) -> str:
        """The text of the timestamp in row ``index``."""


def _make_interval_error(source: TimeSource, index: int | np.integer, problem: str) -> DataError:
    """An error at the row that ends interval ``index``."""
    return source.make_error(int(index) + 1, TIME_COLUMN, problem)


def compute_intervals(source: TimeSource, times: FloatArray) -> FloatArray:
    """The time from each row to the next. Raises unless ``times`` increase strictly."""
    if (is_missing := np.isnan(times)).any():
        problem = "the time is missing. Fill it in, or delete the row."
        raise source.make_error(int(is_missing.argmax()), TIME_COLUMN, problem)
    differences = np.diff(times)
    if not (is_invalid := differences <= 0).any():
        return differences
    index = int(is_invalid.argmax())
    time = source.format_value(index + 1, TIME_COLUMN)
    if differences[index] == 0:
        problem = Message(
            t"the time {time} is repeated. Delete the duplicate row, or pivot a long format, which "
            t"has a row for each signal. If the timestamps are coarser than the sampling, "
            t"{source.untimed_advice}."
        )
    else:
        problem = (
            f"time runs backwards, from {source.format_value(index, TIME_COLUMN)} to {time}. Sort "
            "the rows, or put each run in its own file. Pivot a long format, which has a row for "
            "each signal. If the log crosses midnight or a change of time zone, use full dates in "
            "UTC."
        )
    raise _make_interval_error(source, index, problem)


def _make_jitter_error(source: TimeSource, index: int | np.integer, step: float) -> DataError:
    problem = Message(
        t"the sampling is irregular: with a time step of {step:.6g}, timestamp jitter makes the "
        t"sample index of this row ambiguous. If no samples are missing, {source.untimed_advice}."
    )
    return _make_interval_error(source, index, problem)


def _describe_rounding(source: TimeSource, durations: FloatArray, ticks: FloatArray) -> Message:
    return Message(
        t"the time step is ambiguous: either it is {durations.min():.6g} and samples are skipped "
        t"in a pattern, or it is about {durations[ticks <= 2].mean():.6g} and the times are "
        t"rounded. If no samples are missing, {source.untimed_advice}. Otherwise, "
        t"{source.step_advice}."
    )


def _check_not_rounded(source: TimeSource, durations: FloatArray) -> None:
    """Raise for rounded timestamps, which are indistinguishable from regularly skipped samples."""
    if (ticks := count_ticks(durations)) is not None and has_rounding_pattern(ticks):
        description = _describe_rounding(source, durations, ticks)
        problem = Message(t"the sampling is irregular, and {description}")
        raise _make_interval_error(source, np.argmax(ticks == 2), problem)


def _round_step(step: float, durations: FloatArray, counts: FloatArray) -> float:
    """Round ``step`` to the fewest significant digits that the jitter allows."""
    is_short = counts <= MAX_PHASE_LOCKED_COUNT
    residuals = (durations - step * counts)[is_short]
    segment_count = 1 + np.count_nonzero(~is_short)
    duration_error = 3 * residuals.std() * np.sqrt(segment_count) + np.abs(residuals).max()
    uncertainty = duration_error / len(residuals) + MIN_STEP_UNCERTAINTY * step
    tolerance = min(uncertainty, MAX_STEP_ROUNDING * step)
    candidates = (float(f"{step:.{digits}e}") for digits in range(17))
    return next(candidate for candidate in candidates if abs(candidate - step) <= tolerance)


def _estimate_step(durations: FloatArray) -> tuple[float, int | None]:
    """The mean step, and the first interval that another step fits nearly as well, if any."""
    counts = np.ones(len(durations))
    if durations.max() < MAX_STEADY_RATIO * durations.min():
        return _round_step(compute_mean_step(durations, counts), durations, counts), None
    quartile = np.quantile(durations, 0.25, method="higher")
    step = float(np.median(durations[durations < MAX_SINGLE_STEP_RATIO * quartile]))
    factor, ambiguous_index = search_step(durations / step)
    step *= factor
    for _ in range(MAX_STEP_REFINEMENTS):
        counts = find_assignment(durations / step).counts
        previous_step = step
        step = compute_mean_step(durations, counts)
        if step == previous_step:
            break
    return _round_step(step, durations, counts), ambiguous_index


def steps_differ(step: float, other: float, row_count: float = np.inf) -> bool:
    """Whether two steps differ by more than a clock's error and the jitter over ``row_count``."""
    return abs(step / other - 1) > STEP_TOLERANCE + STEP_JITTER / row_count


def estimate_shared_step(clocks: Sequence[tuple[TimeSource, FloatArray]]) -> float | None:
    """The step that the intervals of all sources share, or None if none has an interval."""
    clocks = sorted((pair for pair in clocks if len(pair[1])), key=lambda pair: -len(pair[1]))
    if not clocks:
        return None
    for source, durations in clocks:
        _check_not_rounded(source, durations)
    estimates = [_estimate_step(durations) for _, durations in clocks]
    steps = [step for step, _ in estimates]
    ambiguous_indices = [index for _, index in estimates if index is not None]
    longest_source = clocks[0][0]
    if len(ambiguous_indices) == len(clocks):
        raise _make_jitter_error(longest_source, ambiguous_indices[0], steps[0])
    for (source, durations), step in zip(clocks, steps, strict=True):
        if steps_differ(step, steps[0], len(durations)):
            raise DataError(
                t"The time step differs between {source.plural_noun}: it is {steps[0]:.6g} in "
                t"{longest_source.path} and {step:.6g} in {source.path}. Fit them separately, or "
                t"{source.step_advice}."
            )
    if len(set(steps)) == 1:
        return steps[0]
    return _estimate_step(np.concatenate([durations for _, durations in clocks]))[0]


def _check_assignment(
    source: TimeSource, durations: FloatArray, step: float, assignment: StepAssignment
) -> None:
    """Raise if the rows do not follow ``step``, or if their sample indices are undecidable."""
    lengths = durations / step
    is_early = (lengths < MIN_INTERVAL) & (sum_with_neighbours(lengths) < MIN_THREE_INTERVAL_SUM)
    if is_early.any():
        index = is_early.argmax()
        problem = Message(
            t"the sampling is irregular: this row is {durations[index]:.6g} after the previous "
            t"one, but the time step is {step:.6g}. Resample the log, or {source.step_advice}."
        )
        raise _make_interval_error(source, index, problem)
    residuals = assignment.residuals
    if not assignment.is_on_grid:
        drift = np.convolve(residuals, np.ones(DRIFT_WINDOW) / DRIFT_WINDOW)[: len(residuals)]
        if (is_drifting := np.abs(drift) > MAX_DRIFT).any():
            raise _make_interval_error(
                source,
                is_drifting.argmax(),
                "the sampling is irregular: the rows before this one do not follow the time step "
                f"of {step:.6g}. Resample the log, or split it where the step changes.",
            )
    if len(durations) >= MIN_GRID_INTERVALS and assignment.rms_residual > MAX_RMS_JITTER:
        is_uncertain_gap = (assignment.counts > 1) & (np.abs(residuals) > MAX_UNAMBIGUOUS_RESIDUAL)
        if is_uncertain_gap.any():
            raise _make_jitter_error(source, is_uncertain_gap.argmax(), step)
    if assignment.ambiguous_index is not None:
        raise _make_jitter_error(source, assignment.ambiguous_index, step)


def _describe_jitter(source: TimeSource, step: float, assignment: StepAssignment) -> list[str]:
    residuals = np.abs(assignment.residuals)
    notes: list[str] = []
    if moved_count := np.count_nonzero(residuals > MAX_UNREPORTED_RESIDUAL):
        notes.append(
            f"{source.path}: {moved_count:,} row(s) were over {MAX_UNREPORTED_RESIDUAL} steps "
            "early or late, and were moved to the time grid."
        )
    min_log_odds = MIN_SHORT_LOG_ODDS if len(residuals) <= MAX_SHORT_LOG_INTERVALS else MIN_LOG_ODDS
    if residuals.max() > MIN_JITTER_RESIDUAL and compute_log_odds(assignment) < min_log_odds:
        note = Message(
            t"{source.path}: timestamp jitter (RMS {assignment.rms_residual:.2g} of the time step "
            t"{step:.6g}) makes some sample indices ambiguous, so a late row may have been read as "
            t"a gap, or the reverse. If no samples are missing, {source.untimed_advice}."
        )
        notes.append(note)
    return notes


def count_steps(
    source: TimeSource, durations: FloatArray, step: float, *, is_step_estimated: bool = False
) -> tuple[FloatArray, list[str]]:
    """The number of steps in each interval, and notes on moved rows and on any ambiguity."""
    lengths = durations / step
    if np.abs(lengths - 1).max(initial=0) < MAX_DRIFT:
        return np.ones(len(durations)), []
    ticks = count_ticks(durations)
    has_no_gap = abs(lengths.sum() - len(lengths)) < STEP_TOLERANCE * len(lengths) + 1
    if has_no_gap and ticks is not None and is_rounded_grid(ticks):
        return np.ones(len(durations)), []
    assignment = find_assignment(lengths)
    _check_assignment(source, durations, step, assignment)
    notes = _describe_jitter(source, step, assignment)
    if is_step_estimated and ticks is not None and may_be_rounded(ticks):
        notes.append(Message(t"{source.path}: {_describe_rounding(source, durations, ticks)}"))
    return assignment.counts, notes
