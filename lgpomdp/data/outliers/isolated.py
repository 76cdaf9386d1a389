"""Find outliers of a scalar signal from its values alone, without their order in time."""

import numpy as np

from ..._typing import BoolArray, FloatArray

MAX_NOISE_STDS = 5.0  # observation noise does not exceed this many standard deviations
MIN_REGIME_SIZE = 5  # distinct neighbouring values that form a regime, and are not outliers
MIN_VALUE_COUNT = 10  # below it, the range of the ordinary values cannot be estimated
TRIM_DIVISOR = 50  # the trimmed range omits 1 / TRIM_DIVISOR of the values at each end
MIN_DISTANCE_IN_RANGES = 3  # from the trimmed range to an isolated value


def find_out_of_bounds_values(
    values: FloatArray, bounds: tuple[float, float], margin: float
) -> BoolArray:
    """Mark the values that lie more than ``margin`` outside ``bounds``. NaN is not marked."""
    return (values < bounds[0] - margin) | (values > bounds[1] + margin)


def find_isolated_values(values: FloatArray, noise_std: float) -> BoolArray:
    """Mark the values that lie several times the trimmed range outside it. NaN is not marked.

    A distant value with `MIN_REGIME_SIZE` distinct values in its neighbourhood belongs to a rare
    regime, and is not marked. ``noise_std`` is the standard deviation of the observation noise.
    """
    observed = np.sort(values[~np.isnan(values)])
    if len(observed) < MIN_VALUE_COUNT:
        return np.zeros(len(values), dtype=bool)
    trim_count = max(1, len(observed) // TRIM_DIVISOR)
    low = float(observed[trim_count])
    high = float(observed[-1 - trim_count])
    margin = MIN_DISTANCE_IN_RANGES * (high - low) + MAX_NOISE_STDS * noise_std
    is_isolated = find_out_of_bounds_values(values, (low, high), margin)
    candidates = values[is_isolated]
    levels = np.unique(candidates)
    start = np.searchsorted(levels, candidates - margin / 2)
    end = np.searchsorted(levels, candidates + margin / 2)
    is_isolated[is_isolated] = end - start < MIN_REGIME_SIZE
    return is_isolated
