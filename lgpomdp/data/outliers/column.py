"""The statistics of one output that the fault detectors share."""

from functools import cached_property

import numpy as np
lazy from jaxtyping import Float

from ..._typing import BoolArray, FloatArray, IndexArray
from ..regression import fit_input_response

JUMP_FACTOR = 4  # a jump exceeds the noise limit by this factor
NOISE_QUANTILE = 0.99  # of the ordinary increments; it is the noise limit
MAX_ORDINARY_INCREMENT = 8  # relative to the median increment
MAX_REMAINDER = 0.25  # fraction of a jump that may remain once it is reversed or explained
CONTEXT_LENGTH = 20  # values on each side of a candidate
MIN_INCREMENT_COUNT = 3
SMALL_SAMPLE_INFLATION = 10  # the noise limit is multiplied by 1 + this / count
MIN_RELATIVE_NOISE_LIMIT = 1e-9  # of the median increment; smaller residuals are rounding errors
REGRESSION_SCALE_QUANTILE = 0.25
INPUT_LEVEL_TOLERANCE = 0.05  # relative to the input's range
MIN_DELAY_COUNT = 3
DELAY_TOLERANCE = 2  # steps
MIN_CONSISTENT_DELAY_FRACTION = 0.8
# An input's level, as a classifier of the steps at which the output has a given value:
MIN_RECALL = 0.8
MIN_PRECISION = 0.5
MAX_FALSE_POSITIVE_RATE = 0.4


def find_runs(values: FloatArray | BoolArray) -> tuple[IndexArray, IndexArray]:
    """Return the start and the length of each run of equal values."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return starts, np.append(starts[1:], len(values)) - starts


def is_out_of_range(values: FloatArray, reference: FloatArray) -> BoolArray:
    """Return whether each value is outside the range of ``reference`` by more than its width."""
    low = reference.min()
    high = reference.max()
    return np.maximum(low - values, values - high) > high - low


def _estimate_dead_time(u: FloatArray, entries: IndexArray, tolerance: float) -> int:
    """Return the delay from a change of ``u`` to the next of ``entries`` if consistent, else 0."""
    if len(entries) < MIN_DELAY_COUNT:
        return 0
    changes = np.append(0, 1 + np.flatnonzero(np.abs(np.diff(u)) > tolerance))
    delays = entries - changes[np.searchsorted(changes, entries, side="right") - 1]
    median_delay = np.median(delays)
    is_near_median = np.abs(delays - median_delay) <= DELAY_TOLERANCE
    return int(median_delay) if is_near_median.mean() > MIN_CONSISTENT_DELAY_FRACTION else 0


class OutputColumn:
    """The observed values of one output. Masks and indices refer to them, not to the steps.

    :ivar rows: The step of each value, with the sequences concatenated.
    :ivar sequence_starts: For each value, the first step of its sequence.
    :ivar is_pair: For each increment, whether both of its values are in one sequence.
    :ivar increments: The absolute differences between consecutive values.
    :ivar is_change: For each increment, whether it is nonzero and within one sequence.
    """

    def __init__(
        self, y: Float[np.ndarray, " steps"], u: Float[np.ndarray, "steps p"], positions: IndexArray
    ) -> None:
        self._y = y
        self._u = u
        self._positions = positions
        self.rows = np.flatnonzero(~np.isnan(y))
        self.values = y[self.rows]
        self.sequence_starts = self.rows - positions[self.rows]
        self.is_pair = self.sequence_starts[1:] == self.sequence_starts[:-1]
        self.increments = np.abs(self.values[1:] - self.values[:-1])
        self.is_change = self.is_pair & (self.increments > 0)

    @cached_property
    def inputs(self) -> FloatArray:
        return self._u[self.rows]

    @cached_property
    def residuals(self) -> FloatArray:
        """The values minus their response to the inputs."""
        changes = self.increments[self.is_change]
        scale = float(np.quantile(changes, REGRESSION_SCALE_QUANTILE, method="nearest"))
        return self.values - fit_input_response(self._y, self._u, self._positions, scale)[self.rows]

    @cached_property
    def residual_increments(self) -> FloatArray:
        return np.abs(np.diff(self.residuals))

    def may_have_jumps(self) -> bool:
        """Return False if counts alone show that no increment is a jump, which avoids sorting."""
        sizes = self.increments[self.is_change]
        max_size = sizes.max()
        are_all_ordinary = 2 * np.count_nonzero(MAX_ORDINARY_INCREMENT * sizes >= max_size) > len(
            sizes
        )
        # At most this many increments rank at or above the noise quantile.
        tail_count = (1 - NOISE_QUANTILE) * len(sizes) + 2
        return not (
            are_all_ordinary and np.count_nonzero(JUMP_FACTOR * sizes >= max_size) >= tail_count
        )

    def compute_noise_limit(
        self, increments: FloatArray, is_candidate: BoolArray | None = None
    ) -> float:
        """Return `NOISE_QUANTILE` of the ordinary ``increments``, inflated for a small sample."""
        is_used = self.is_change
        if is_candidate is not None:
            is_used = is_used & ~is_candidate[1:] & ~is_candidate[:-1]
        sizes = increments[is_used]
        if len(sizes) < MIN_INCREMENT_COUNT:
            return np.inf
        ordinary = sizes[sizes <= MAX_ORDINARY_INCREMENT * np.median(sizes)]
        limit = float(np.quantile(ordinary, NOISE_QUANTILE, method="nearest"))
        if limit < MIN_RELATIVE_NOISE_LIMIT * self.increments.max():  # else the floor has no effect
            floor = MIN_RELATIVE_NOISE_LIMIT * float(np.median(self.increments[is_used]))
            limit = max(limit, floor)
        return limit * (1 + SMALL_SAMPLE_INFLATION / len(sizes))

    def is_explained_by_input_level(self, is_value: BoolArray) -> bool:
        """Return whether ``is_value`` mostly coincides with one level of some delayed input."""
        entries = 1 + np.flatnonzero(is_value[1:] & ~is_value[:-1])
        for u in self.inputs.T:
            tolerance = INPUT_LEVEL_TOLERANCE * np.ptp(u)
            for delay in {0, _estimate_dead_time(u, entries, tolerance)}:
                delayed = u[(np.arange(len(u)) - delay).clip(0)]
                is_level = np.abs(delayed - np.median(delayed[is_value])) <= tolerance
                if (
                    is_level[is_value].mean() > MIN_RECALL
                    and is_value[is_level].mean() > MIN_PRECISION
                    and is_level[~is_value].sum() < MAX_FALSE_POSITIVE_RATE * (~is_value).sum()
                ):
                    return True
        return False
