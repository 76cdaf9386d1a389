"""The regressions against which outliers are tested. They need no fitted model, and no JAX."""

import numpy as np
lazy from jaxtyping import Float

from .._typing import FloatArray, IndexArray

MIN_INPUT_LAGS = 2
MAX_INPUT_LAGS = 30
MAX_OUTPUT_LAGS = 10
MAX_REGRESSOR_COUNT = 120
ROWS_PER_REGRESSOR = 5
MAX_ROW_COUNT = 4000
REWEIGHTING_COUNT = 12
MIN_RELATIVE_SQUARED_ERROR = 1e-20
UNDERFLOW_FLOOR = 1e-300  # keeps divisors and arguments of logarithms positive


def _count_lags(row_count: int, input_count: int) -> int:
    regressor_count = min(row_count // ROWS_PER_REGRESSOR, MAX_REGRESSOR_COUNT)
    return int(np.clip(regressor_count // input_count, MIN_INPUT_LAGS, MAX_INPUT_LAGS))


def _stack_lags(
    values: FloatArray, rows: IndexArray, positions: IndexArray, lags: IndexArray
) -> FloatArray:
    """Return ``values`` at each of ``lags`` before ``rows``, clamped to the sequence's start."""
    lagged_rows = rows[:, None] - np.minimum(lags, positions[rows, None])
    return values[lagged_rows].reshape(len(rows), -1)


def _select_rows(priorities: FloatArray) -> IndexArray:
    """Return at most `MAX_ROW_COUNT` indices: half of them evenly spaced, and half by priority."""
    if len(priorities) <= MAX_ROW_COUNT:
        return np.arange(len(priorities))
    half_count = MAX_ROW_COUNT // 2
    evenly_spaced = np.linspace(0, len(priorities) - 1, half_count).astype(int)
    return np.union1d(evenly_spaced, np.argpartition(-priorities, half_count)[:half_count])


def _compute_rolling_maximum(values: FloatArray, window_length: int) -> FloatArray:
    padded = np.pad(values, (window_length - 1, 0))
    return np.lib.stride_tricks.sliding_window_view(padded, window_length).max(1)


def fit_input_response(
    y: Float[np.ndarray, " steps"],
    u: Float[np.ndarray, "steps p"],
    positions: IndexArray,
    noise_scale: float,
) -> Float[np.ndarray, " steps"]:
    """Return the part of one output that its recent inputs explain, at every step.

    A finite impulse response is fitted to the output's increments by least absolute deviations,
    so a minority of outliers does not affect it. ``noise_scale`` is a typical increment; smaller
    residuals all get the same weight.
    """
    u = u[:, np.ptp(u, axis=0) > 0]
    rows = np.flatnonzero(~np.isnan(y))
    is_pair = np.diff(rows - positions[rows]) == 0
    later = rows[1:][is_pair]
    earlier = rows[:-1][is_pair]
    if not (u.size and len(later)):
        return np.zeros(len(y))
    u = (u - np.median(u, axis=0)) / np.ptp(u, axis=0)
    lags = np.arange(_count_lags(len(later), u.shape[1]))
    input_changes = np.abs(np.diff(u, axis=0, prepend=u[:1])).max(1)
    selected = _select_rows(_compute_rolling_maximum(input_changes, len(lags))[later])
    later = later[selected]
    earlier = earlier[selected]
    regressors = _stack_lags(u, later, positions, lags) - _stack_lags(u, earlier, positions, lags)
    integral = u.cumsum(0)  # approximates the slow part of the response, beyond the last lag
    regressors = np.hstack([regressors, integral[later] - integral[earlier]])
    increments = (y[later] - y[earlier]) / noise_scale
    coefficients = np.zeros(regressors.shape[1])
    for _ in range(REWEIGHTING_COUNT):
        weighted = regressors.T / np.abs(increments - regressors @ coefficients).clip(1)
        coefficients = np.linalg.lstsq(weighted @ regressors, weighted @ increments)[0]
    *impulse_response, integral_gain = coefficients.reshape(len(lags) + 1, -1)
    response = integral @ integral_gain
    steps = np.arange(len(y))
    for lag, gain in enumerate(impulse_response):
        response += (u @ gain)[steps - np.minimum(lag, positions)]
    return noise_scale * response


def compute_log_likelihood_ratio(
    y: Float[np.ndarray, " steps"],
    logged_u: Float[np.ndarray, "steps p"],
    repaired_u: Float[np.ndarray, "steps p"],
    positions: IndexArray,
) -> float:
    """Return the log-likelihood of an ARX model of ``y`` with ``repaired_u``, less ``logged_u``."""
    rows = np.flatnonzero(~np.isnan(y))
    input_lags = np.arange(_count_lags(len(rows), logged_u.shape[1]))
    output_lags = 1 + np.arange(min(len(input_lags), MAX_OUTPUT_LAGS))
    if len(rows) < 2 * (len(output_lags) + len(input_lags) * logged_u.shape[1]):
        return 0.0
    interpolated_y = np.interp(np.arange(len(y)), rows, y[rows])
    is_repaired = (logged_u != repaired_u).any(1)
    priorities = _compute_rolling_maximum(is_repaired.astype(float), len(input_lags))
    rows = rows[_select_rows(priorities[rows])]
    rows = rows[positions[rows] > 0]
    past_outputs = _stack_lags(interpolated_y, rows, positions, output_lags)
    targets = y[rows] - y[rows].mean()

    def compute_log_error(u: FloatArray) -> float:
        regressors = np.hstack([past_outputs, _stack_lags(u, rows, positions, input_lags)])
        regressors -= regressors.mean(0)
        regressors /= np.abs(regressors).max(0).clip(UNDERFLOW_FLOOR)
        errors = targets - regressors @ np.linalg.lstsq(regressors, targets)[0]
        squared_error = errors @ errors + MIN_RELATIVE_SQUARED_ERROR * (targets @ targets)
        return float(np.log(squared_error + UNDERFLOW_FLOOR))

    return len(rows) / 2 * (compute_log_error(logged_u) - compute_log_error(repaired_u))
