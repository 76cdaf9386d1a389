"""Second moments of short windows of the data, from which every initial regression is solved."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._typing import FloatArray, IndexArray
from ...data.sequences import Sequences

MAX_REGRESSION_WINDOWS = 6000  # enough for an initial estimate or a test
MIN_WINDOWS_PER_VARIABLE = 10  # windows with gaps are excluded if this many others remain
RIDGE = 1e-12  # the variance added to standardised data, for inputs that are smooth or collinear
WINDOW_BATCH_SIZE = 4096
# Interpolation separates consecutive sequences by this multiple of their length, so that a gap at
# either end takes its own sequence's nearest value.
SEQUENCE_SEPARATION = 1e3


def interpolate_gaps(data: Sequences) -> Float[np.ndarray, "T q"]:
    """The outputs, with missing values interpolated linearly."""
    values = data.y.values.copy()
    times = np.arange(len(values)) + SEQUENCE_SEPARATION * np.repeat(data.y.starts, data.y.lengths)
    for column, is_missing in zip(values.T, np.isnan(data.y.values).T, strict=True):
        if is_missing.any() and not is_missing.all():
            column[is_missing] = np.interp(
                times[is_missing], times[~is_missing], column[~is_missing]
            )
    return np.nan_to_num(values)


def find_window_starts(data: Sequences, span: int) -> IndexArray:
    """The rows at which ``span`` steps of one sequence begin."""
    return np.flatnonzero(data.y.remaining_steps >= span)


class Regression(NamedTuple):
    """Least-squares coefficients, and the residuals as variables of a `WindowMoments`."""

    coefficients: Float[np.ndarray, "targets regressors"]
    residuals: Float[np.ndarray, "targets size"]


class WindowMoments:
    """The second moments of ``(y[t], u[t], ..., y[t+span-1], u[t+span-1], 1)``.

    A variable is a row of weights on that vector. Windows with gaps are excluded if enough others
    remain, and interpolated otherwise.

    :param max_count: If there are more windows, a random subset of this size is used.
    :param observed_step: A step of the window at which the outputs are never interpolated.
    :ivar constant: The variable that is always one.
    """

    def __init__(
        self,
        data: Sequences,
        span: int,
        max_count: int | None = None,
        observed_step: int | None = None,
    ) -> None:
        self.q = data.y.values.shape[1]
        self.p = data.u.values.shape[1]
        self.span = span
        self._size = span * (self.q + self.p) + 1
        self._rows = np.hstack([interpolate_gaps(data), data.u.values])
        self._starts = self._select_starts(data, max_count, observed_step)
        self.count = len(self._starts)
        self.moments = RIDGE * np.eye(self._size)
        for block in self._iterate_blocks():
            self.moments += block.T @ block / self.count
        self._identity = np.eye(self._size)
        self.constant = self._identity[-1:]

    def _select_starts(
        self, data: Sequences, max_count: int | None, observed_step: int | None
    ) -> IndexArray:
        starts = find_window_starts(data, self.span)
        has_gap = np.isnan(data.y.values).any(1)
        if observed_step is not None:
            starts = starts[~has_gap[starts + observed_step]]
        gap_counts = np.concatenate([[0], np.cumsum(has_gap)])
        complete_starts = starts[gap_counts[starts + self.span] == gap_counts[starts]]
        if len(complete_starts) >= min(len(starts), MIN_WINDOWS_PER_VARIABLE * self._size):
            starts = complete_starts
        if max_count is not None and len(starts) > max_count:
            subset = np.random.default_rng(0).choice(len(starts), max_count, replace=False)
            starts = starts[np.sort(subset)]
        return starts

    def _iterate_blocks(self) -> Iterator[Float[np.ndarray, "windows size"]]:
        for first in range(0, self.count, WINDOW_BATCH_SIZE):
            view = np.lib.stride_tricks.sliding_window_view(self._rows.ravel(), self._size - 1)
            starts = self._starts[first : first + WINDOW_BATCH_SIZE]
            block = np.ones((len(starts), self._size))
            block[:, :-1] = view[starts * self._rows.shape[1]]
            yield block

    def evaluate(self, variables: Float[np.ndarray, "k size"]) -> Float[np.ndarray, "windows k"]:
        """The values of ``variables`` in each window."""
        return np.concatenate([block @ variables.T for block in self._iterate_blocks()])

    def _select(self, start: int, stop: int | None, columns: slice) -> FloatArray:
        steps = self._identity[:-1].reshape(self.span, self.q + self.p, self._size)
        return steps[start : start + 1 if stop is None else stop, columns].reshape(-1, self._size)

    def select_y(self, start: int, stop: int | None = None) -> Float[np.ndarray, "k size"]:
        """The outputs at step ``start``, or at the steps from ``start`` to before ``stop``."""
        return self._select(start, stop, slice(self.q))

    def select_u(self, start: int, stop: int | None = None) -> Float[np.ndarray, "k size"]:
        """The inputs at step ``start``, or at the steps from ``start`` to before ``stop``."""
        return self._select(start, stop, slice(self.q, None))

    def select_steps(self, start: int, stop: int) -> Float[np.ndarray, "k size"]:
        """The outputs and inputs at the steps from ``start`` to before ``stop``."""
        return self._select(start, stop, slice(None))

    def compute_moments(self, left: FloatArray, right: FloatArray | None = None) -> FloatArray:
        """The mean products of the variables ``left`` with ``right``, or with themselves."""
        return left @ self.moments @ (left if right is None else right).T

    def regress(self, targets: FloatArray, *regressors: FloatArray) -> Regression:
        stacked = np.vstack(regressors)
        gram = self.compute_moments(stacked)
        gram += np.diag(RIDGE * np.diag(gram) + 1e-30)
        coefficients = np.linalg.solve(gram, self.compute_moments(stacked, targets)).T
        return Regression(coefficients, targets - coefficients @ stacked)
