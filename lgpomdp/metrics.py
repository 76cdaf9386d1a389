"""Errors of a learned model against the true one, and confidence intervals over seeds."""

from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike
lazy from jaxtyping import Float

from ._typing import FloatArray

LOWER_PROBABILITY = 0.025
UPPER_PROBABILITY = 0.975


class Interval(NamedTuple):
    """An estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        if not np.isfinite([self.low, self.high]).all():
            return f"{self.value:{spec}} (too few seeds for an interval)"
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def compute_mean_interval(values: ArrayLike) -> Interval:
    """Return the mean with Student's t interval. For paired runs, pass their differences."""
    values = np.asarray(values, dtype=float)
    mean = float(values.mean())
    if values.size < 2:
        return Interval(mean, -np.inf, np.inf)
    quantile = scipy.special.stdtrit(values.size - 1, UPPER_PROBABILITY)
    half_width = float(quantile * values.std(ddof=1) / np.sqrt(values.size))
    return Interval(mean, mean - half_width, mean + half_width)


def compute_geometric_interval(values: ArrayLike) -> Interval:
    """Return the geometric mean with its t interval. For paired runs, pass their ratios."""
    with np.errstate(over="ignore"):
        return Interval(*np.exp(compute_mean_interval(np.log(np.asarray(values)))).tolist())


def compute_median_interval(values: ArrayLike) -> Interval:
    """The median, between the order statistics that cover it with a probability of 95% or more."""
    ordered = np.sort(np.asarray(values, dtype=float))
    count = len(ordered)
    rank = int(
        np.count_nonzero(scipy.special.bdtr(np.arange(count), count, 0.5) <= LOWER_PROBABILITY)
    )
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (-np.inf, np.inf)
    return Interval(float(np.median(ordered)), float(low), float(high))


def compute_proportion_interval(events: ArrayLike) -> Interval:
    """Return the fraction of true ``events``, with the exact (Clopper-Pearson) interval."""
    count = np.size(events)
    success_count = int(np.asarray(events).sum())
    failure_count = count - success_count
    low = 0.0
    high = 1.0
    if success_count:
        low = scipy.special.betaincinv(success_count, failure_count + 1, LOWER_PROBABILITY)
    if failure_count:
        high = scipy.special.betaincinv(success_count + 1, failure_count, UPPER_PROBABILITY)
    return Interval(success_count / count, float(low), float(high))


def _flatten_steps(states: FloatArray) -> FloatArray:
    return states.reshape(-1, states.shape[-1])


def compute_nrmse(
    estimate: Float[np.ndarray, "*steps n"], truth: Float[np.ndarray, "*steps n"]
) -> Float[np.ndarray, " n"]:
    """Return each state's root mean square error, divided by its standard deviation."""
    return np.sqrt((_flatten_steps(estimate - truth) ** 2).mean(0)) / _flatten_steps(truth).std(0)


def fit_linear_map(
    estimate: Float[np.ndarray, "*steps m"], truth: Float[np.ndarray, "*steps n"]
) -> Float[np.ndarray, "n m"]:
    """Return the least-squares matrix ``M`` for ``truth ≈ M estimate``."""
    return np.linalg.lstsq(_flatten_steps(estimate), _flatten_steps(truth))[0].T
