"""χ² statistics of standardised residuals: their variance, their mean and their correlations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..data.sequences import Sequences

MAX_RESIDUAL_LAG = 20
MAX_INPUT_LAG = 10
MIN_OBSERVATIONS_PER_LAG = 4
MIN_PAIRS_PER_LAG = 10
RANK_TOLERANCE = 1e-10  # relative to the largest eigenvalue of the lagged inputs' Gram matrix
MAX_RESIDUAL_MAGNITUDE = 1e100  # residuals are clipped to this, so that their squares are finite
MIN_INPUT_SCALE = 1e-300  # avoids a division by zero for a constant input


class ResidualStatistic(NamedTuple):
    """A statistic that is χ²-distributed under the true model. See `ResidualTest` for ``kind``."""

    kind: str
    output: str
    input: str | None
    value: float
    degrees_of_freedom: int
    observation_count: float


def _pad_sequences(
    data: Sequences, values: Float[np.ndarray, "steps columns"], padding: int
) -> Float[np.ndarray, "columns padded_steps"]:
    """Transpose ``values``, with zeros before each sequence so that no lag reaches another one."""
    sequence_count = len(data.y.lengths)
    offsets = padding * np.arange(1, sequence_count + 1).repeat(data.y.lengths)
    padded = np.zeros((values.shape[1], len(values) + padding * sequence_count))
    padded[:, np.arange(len(values)) + offsets] = values.T
    return padded


def _sum_lagged_products(
    later: Float[np.ndarray, " steps"], earlier: Float[np.ndarray, " steps"], max_lag: int
) -> Float[np.ndarray, " lags"]:
    """Return the sums of ``later[t] * earlier[t - k]`` for k from one to ``max_lag``."""
    return np.correlate(earlier, later[max_lag:])[-2::-1]


def _compute_ljung_box(
    residuals: Float[np.ndarray, " steps"],
    mask: Float[np.ndarray, " steps"],
    observation_count: float,
    max_lag: int,
) -> tuple[float, int]:
    """Return the Ljung-Box statistic of the steps where ``mask`` is one, and its lag count."""
    max_lag = min(max_lag, int(observation_count) // MIN_OBSERVATIONS_PER_LAG)
    sums = _sum_lagged_products(residuals, residuals, max_lag)
    pair_counts = _sum_lagged_products(mask, mask, max_lag)
    is_used = pair_counts >= MIN_PAIRS_PER_LAG
    statistic = (1 + 2 / observation_count) * (sums[is_used] ** 2 / pair_counts[is_used]).sum()
    return float(statistic), int(is_used.sum())


def _compute_whitening_matrix(
    mask: Float[np.ndarray, " steps"], u: Float[np.ndarray, " steps"], max_lag: int
) -> Float[np.ndarray, "lags rank"]:
    """Return the combinations of an input's lags that are orthonormal where ``mask`` is one."""
    lagged = np.array([u[max_lag - lag : -lag] for lag in range(1, max_lag + 1)])
    lagged *= mask[max_lag:]
    eigenvalues, eigenvectors = np.linalg.eigh(lagged @ lagged.T)
    is_used = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]
    return eigenvectors[:, is_used] / np.sqrt(eigenvalues[is_used])


def compute_residual_statistics(
    residuals: Float[np.ndarray, "steps q"], data: Sequences
) -> Iterator[ResidualStatistic]:
    """Yield three statistics for each output, and one more for each pair of output and input."""
    max_lag = min(MAX_RESIDUAL_LAG, int(data.y.lengths.max()))
    max_input_lag = min(max_lag, MAX_INPUT_LAG)
    u = np.subtract(data.u.values, data.u.values[0], order="F")
    inputs = _pad_sequences(data, (u - u.mean(0)) / np.abs(u).max(0).clip(MIN_INPUT_SCALE), max_lag)
    is_observed = ~np.isnan(residuals)
    residuals = np.where(is_observed, residuals, 0.0)
    residuals = residuals.clip(-MAX_RESIDUAL_MAGNITUDE, MAX_RESIDUAL_MAGNITUDE)
    rows = _pad_sequences(data, residuals, max_lag)
    masks = _pad_sequences(data, is_observed.astype(float), max_lag)
    whitening_by_mask: dict[bytes, list[Float[np.ndarray, "lags rank"]]] = {}
    for output, row, mask in zip(data.y.names, rows, masks, strict=True):
        count = mask.sum()
        sum_of_squares = row @ row
        if count < 2 or sum_of_squares == 0:
            continue
        yield ResidualStatistic("size", output, None, sum_of_squares, int(count), count)
        yield ResidualStatistic("bias", output, None, row.sum() ** 2 / sum_of_squares, 1, count)
        normalised = (row - row.sum() / count) * mask
        normalised /= np.sqrt(normalised @ normalised / count) or 1.0
        statistic, lag_count = _compute_ljung_box(normalised, mask, count, max_lag)
        yield ResidualStatistic("whiteness", output, None, statistic, lag_count, count)
        mask_key = (mask > 0).tobytes()
        if mask_key not in whitening_by_mask:
            whitening_by_mask[mask_key] = [
                _compute_whitening_matrix(mask, signal, max_input_lag) for signal in inputs
            ]
        for name, signal, whitening in zip(
            data.u.names, inputs, whitening_by_mask[mask_key], strict=True
        ):
            scores = _sum_lagged_products(normalised, signal, max_input_lag) @ whitening
            yield ResidualStatistic("input", output, name, scores @ scores, len(scores), count)
