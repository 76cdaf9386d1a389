"""Initial systems for standardised data, by canonical variate analysis (CVA) and ARX regression.

``has_feedthrough`` marks the inputs whose column of ``D`` is estimated.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from ..._numerics.linalg import symmetrise
from ..._typing import BoolArray, FloatArray
from ...data.sequences import Sequences
from ...kalman.system import System
from .windows import MAX_REGRESSION_WINDOWS, WindowMoments, find_window_starts, interpolate_gaps

MIN_WINDOWS_PER_REGRESSOR = 8
MIN_WINDOW_FRACTION = 1 / 4  # of the steps, at which a window must be able to start
INPUT_RIDGE = 1e-3  # the variance added to standardised inputs
WHITENING_RIDGE = 1e-11
SIGNIFICANCE_MARGIN = 1.3  # on the largest squared canonical correlation of independent data
CVA_RELATIVE_RIDGE = 1e-2  # on the diagonal of W
CVA_RIDGE = 1e-12  # added to W and V
ARX_RIDGE = 1e-14  # added to the residual covariance
# V, and W for the lagged states, as a fraction of the ARX residual covariance. A covariance root
# that is exactly zero has no gradient.
ARX_NOISE_FRACTION = 1e-4
ADDED_STATE_LOADING = 1e-2  # the std of an added state's entries of C, over the innovation std
ADDED_POLE_RANGE = (0.6, -0.3)


def find_max_horizon(data: Sequences, requested: int) -> int:
    """The most steps of past and future, up to ``requested``, that the data are long enough for."""
    column_count = data.y.values.shape[1] + data.u.values.shape[1]
    for horizon in range(requested, 1, -1):
        min_count = max(
            MIN_WINDOWS_PER_REGRESSOR * horizon * column_count,
            MIN_WINDOW_FRACTION * len(data.y.values),
        )
        if len(find_window_starts(data, 2 * horizon)) >= min_count:
            return horizon
    return 1


def build_cva_windows(data: Sequences, horizon: int) -> WindowMoments:
    """Windows of past and future, with `INPUT_RIDGE` added to the inputs' variance.

    If the inputs are smooth, the future ones nearly determine the past ones, and the variates would
    otherwise fit noise with very large weights on the difference.
    """
    windows = WindowMoments(data, 2 * horizon, MAX_REGRESSION_WINDOWS)
    inputs = windows.select_u(0, 2 * horizon)
    windows.moments += INPUT_RIDGE * inputs.T @ inputs
    return windows


class CanonicalVariates(NamedTuple):
    """The combinations of the past that best predict the future (Larimore's CVA).

    :ivar weights: A row for each variate, on ``(y, u)`` over ``horizon`` steps.
    """

    correlations: Float[np.ndarray, " variates"]
    weights: Float[np.ndarray, "variates past"]
    horizon: int


def _compute_whitener(covariance: FloatArray) -> FloatArray:
    values, vectors = np.linalg.eigh(covariance)
    return (vectors / np.sqrt(values.clip(0) + WHITENING_RIDGE)).T


def compute_canonical_variates(windows: WindowMoments, horizon: int) -> CanonicalVariates:
    past = windows.select_steps(0, horizon)
    variables = np.vstack([past, windows.select_y(horizon, 2 * horizon)])
    future_inputs = windows.select_u(horizon, 2 * horizon)
    residuals = windows.regress(variables, future_inputs, windows.constant).residuals
    covariance = windows.compute_moments(residuals)
    split = len(past)
    past_whitener = _compute_whitener(covariance[:split, :split])
    future_whitener = _compute_whitener(covariance[split:, split:])
    cross_correlation = future_whitener @ covariance[split:, :split] @ past_whitener.T
    _, correlations, directions = np.linalg.svd(cross_correlation, full_matrices=False)
    return CanonicalVariates(correlations, directions @ past_whitener, horizon)


def count_significant_variates(windows: WindowMoments, variates: CanonicalVariates) -> int:
    """Count the correlations above the largest that an independent past and future would give."""
    past_size = variates.weights.shape[1]
    future_size = variates.horizon * windows.q
    null_ratio = (np.sqrt(past_size) + np.sqrt(future_size)) ** 2 / max(
        1, windows.count - past_size
    )
    threshold = SIGNIFICANCE_MARGIN * null_ratio / (1 + null_ratio)
    return int((variates.correlations**2 > threshold).sum())


def _build_feedthrough_matrix(
    coefficients: FloatArray, has_feedthrough: BoolArray
) -> Float[np.ndarray, "q p+1"]:
    """``D``, from the coefficients of the inputs with feedthrough and of the constant."""
    D = np.zeros((len(coefficients), len(has_feedthrough) + 1))
    D[:, np.append(has_feedthrough, True)] = coefficients
    return D


def estimate_cva_system(
    windows: WindowMoments, variates: CanonicalVariates, order: int, has_feedthrough: BoolArray
) -> System:
    """Take the leading variates as the state, and regress the next state and the outputs on it."""
    horizon = variates.horizon
    weights = variates.weights[:order]
    n = len(weights)
    state = weights @ windows.select_steps(0, horizon)
    next_state = weights @ windows.select_steps(1, horizon + 1)
    u = windows.select_u(horizon)
    AB, w = windows.regress(next_state, state, u, windows.constant)
    CD, v = windows.regress(windows.select_y(horizon), state, u[has_feedthrough], windows.constant)
    W, V, Sigma0 = (symmetrise(windows.compute_moments(variable)) for variable in (w, v, state))
    W += CVA_RELATIVE_RIDGE * np.diag(np.diag(W)) + CVA_RIDGE * np.eye(n)
    V += CVA_RIDGE * np.eye(len(V))
    D = _build_feedthrough_matrix(CD[:, n:], has_feedthrough)
    return add_states(System(AB[:, :n], AB[:, n:], CD[:, :n], D, W, V, np.zeros(n), Sigma0), order)


def _downsample(data: Sequences, block_size: int) -> Sequences:
    """The means of consecutive blocks of steps."""
    is_block_start = (data.y.positions % block_size == 0) & (data.y.remaining_steps >= block_size)
    rows = np.flatnonzero(is_block_start)[:, None] + np.arange(block_size)
    lengths = data.y.lengths // block_size
    lengths = lengths[lengths > 0]
    return Sequences(
        replace(data.y, values=interpolate_gaps(data)[rows].mean(1), lengths=lengths),
        replace(data.u, values=data.u.values[rows].mean(1), lengths=lengths),
    )


def estimate_downsampled_system(
    data: Sequences, order: int, has_feedthrough: BoolArray, block_size: int, horizon: int
) -> System:
    """A CVA estimate from the means of ``block_size`` steps, converted to single steps.

    Modes that barely change within one horizon are indistinguishable in it, and need a longer one.
    """
    downsampled = _downsample(data, block_size)
    horizon = find_max_horizon(downsampled, horizon)
    windows = build_cva_windows(downsampled, horizon)
    variates = compute_canonical_variates(windows, horizon)
    system = estimate_cva_system(windows, variates, order, has_feedthrough)
    poles, modes = np.linalg.eig(system.A)
    poles = np.where(poles.imag == 0, np.abs(poles), poles).astype(complex) ** (1 / block_size)
    A = ((modes * poles) @ np.linalg.pinv(modes)).real
    power_sum = np.sum([np.linalg.matrix_power(A, power) for power in range(block_size)], axis=0)
    return system._replace(
        A=A,
        B=np.linalg.lstsq(power_sum, system.B)[0],
        D=system.D * np.append(np.zeros(len(has_feedthrough)), 1.0),
        W=system.W / block_size,
        V=system.V * block_size,
    )


def estimate_arx_system(windows: WindowMoments, order: int, has_feedthrough: BoolArray) -> System:
    """The least-squares ARX model with ``windows.span - 1`` lags, in observer canonical form."""
    lag_count = windows.span - 1
    q = windows.q
    p = windows.p
    n = lag_count * q
    past = windows.select_steps(0, lag_count)
    direct_inputs = windows.select_u(lag_count)[has_feedthrough]
    coefficients, residuals = windows.regress(
        windows.select_y(lag_count), past, direct_inputs, windows.constant
    )
    by_lag = coefficients[:, : len(past)].reshape(q, lag_count, q + p)[:, ::-1].swapaxes(0, 1)
    y_coefficients, u_coefficients = np.split(by_lag.reshape(n, q + p), [q], axis=1)
    A = np.hstack([y_coefficients, np.eye(n, n - q)])
    D = _build_feedthrough_matrix(coefficients[:, len(past) :], has_feedthrough)
    B = np.column_stack([u_coefficients + y_coefficients @ D[:, :-1], np.zeros(n)])
    B[:q, -1] = D[:, -1]
    D[:, -1] = 0.0
    residual_covariance = symmetrise(windows.compute_moments(residuals)) + ARX_RIDGE * np.eye(q)
    V = ARX_NOISE_FRACTION * residual_covariance
    W = block_diag(residual_covariance, np.kron(np.eye(lag_count - 1), V))
    return add_states(System(A, B, np.eye(q, n), D, W, V, np.zeros(n), np.eye(n)), order)


def replace_weakest_mode(system: System, pole: float) -> System:
    """Replace the last state, the weakest in balanced coordinates, by a weak one at ``pole``."""
    A, B, C, D, W, V, x0, Sigma0 = system
    reduced = System(A[:-1, :-1], B[:-1], C[:, :-1], D, W[:-1, :-1], V, x0[:-1], Sigma0[:-1, :-1])
    result = add_states(reduced, len(A))
    result.A[-1, -1] = pole
    return result


def add_states(system: System, order: int) -> System:
    """Extend a system to ``order`` by weakly observable states, with nearly the same likelihood."""
    added_count = order - len(system.A)
    if added_count == 0:
        return system
    innovation_stds = np.sqrt(np.diag(system.V + system.C @ system.W @ system.C.T))
    draws = np.random.default_rng(0).normal(size=(len(system.C), added_count))
    return system._replace(
        A=block_diag(system.A, np.diag(np.linspace(*ADDED_POLE_RANGE, added_count))),
        B=np.pad(system.B, ((0, added_count), (0, 0))),
        C=np.hstack([system.C, ADDED_STATE_LOADING * innovation_stds[:, None] * draws]),
        W=block_diag(system.W, np.eye(added_count)),
        x0=np.pad(system.x0, (0, added_count)),
        Sigma0=block_diag(system.Sigma0, np.eye(added_count)),
    )
