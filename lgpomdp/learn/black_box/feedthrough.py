"""Tests of which inputs may affect the outputs of the same step, on standardised data.

An input that a controller computes from ``y[t]`` contains that output's innovation. A free column
of ``D`` would then estimate the controller's inverse, and bias the poles and the gains.
"""

import itertools

import numpy as np
import scipy.special
from jaxtyping import Float

from ..._typing import FloatArray
from ...data.sequences import Sequences
from ..initialisation.windows import MAX_REGRESSION_WINDOWS, WindowMoments

FEEDTHROUGH_P_VALUE = 0.01
FEEDBACK_P_VALUE = 1e-5  # of Sims's test, which alone then establishes feedback
SUSPECTED_FEEDBACK_P_VALUE = 1e-3  # of Sims's test, which then needs further evidence
SIMS_LEAD_COUNT = 2
MIN_LEAD_VARIANCE = 1e-6  # below which the past determines an input
MAX_LAG_COUNT = 10
MIN_DEGREES_OF_FREEDOM = 10  # of a regression's residuals
MIN_HELD_FRACTION = 0.5  # of the steps where the outputs change, in which a held input does not
MAX_RELAY_JUMP = 4.0  # innovation stds by which an output can appear to jump when a relay switches
SIGNIFICANT_Z_SCORE = 2.0
MAX_WHITE_Z_SCORE = 3  # of the lag-one autocorrelation of a white input
CONTROLLER_LAG_COUNT = 3  # a PID controller has two, and a piecewise constant setpoint adds one
CONTROLLER_LAG_CANDIDATES = (0, 1, 2, 4)
MAX_SPARSITY_RATIO = 0.5
# Thresholds on the BIC advantage of a controller, in units of the penalty for one parameter.
CLEAR_BIC_ADVANTAGE = 1.0
TIED_BIC_ADVANTAGE = -0.5


def _compute_residual_log_det(
    windows: WindowMoments, targets: FloatArray, *regressors: FloatArray
) -> float:
    """The log determinant of the covariance of a regression's residuals."""
    residuals = windows.regress(targets, *regressors).residuals
    return float(np.linalg.slogdet(windows.compute_moments(residuals))[1])


def compute_sims_p_values(data: Sequences, lag_count: int) -> Float[np.ndarray, " p"]:
    """Sims's test, for each input, of the hypothesis that it does not respond to the outputs.

    Without feedback, an output's innovation is uncorrelated with all later inputs.
    """
    span = lag_count + 1 + SIMS_LEAD_COUNT
    windows = WindowMoments(data, span, MAX_REGRESSION_WINDOWS, observed_step=lag_count)
    past = windows.select_steps(0, lag_count)
    degrees_of_freedom = windows.count - len(past) - (1 + SIMS_LEAD_COUNT) * windows.p - 1
    p_values = np.ones(windows.p)
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        return p_values
    regressors = past, windows.select_u(lag_count), windows.constant
    innovations = windows.regress(windows.select_y(lag_count), *regressors).residuals
    leads = windows.regress(windows.select_u(lag_count + 1, span), *regressors).residuals
    null_log_det = np.linalg.slogdet(windows.compute_moments(innovations))[1]
    for index in range(windows.p):
        input_leads = leads[index :: windows.p]
        if np.diag(windows.compute_moments(input_leads)).max() < MIN_LEAD_VARIANCE:
            continue
        log_det = _compute_residual_log_det(windows, innovations, input_leads)
        statistic = max(0.0, degrees_of_freedom * (null_log_det - log_det))
        p_values[index] = scipy.special.chdtrc(SIMS_LEAD_COUNT * windows.q, statistic)
    return p_values


class FeedthroughTests:
    """Tests of each input, on an ARX model of the outputs."""

    def __init__(self, data: Sequences, lag_count: int) -> None:
        self._data = data
        self._sims_p_values = compute_sims_p_values(data, lag_count)
        self._lag_count = lag_count = min(lag_count, MAX_LAG_COUNT)
        self._windows = windows = WindowMoments(
            data, lag_count + 1, MAX_REGRESSION_WINDOWS, observed_step=lag_count
        )
        self._past = np.vstack([windows.select_steps(0, lag_count), windows.constant])
        self._y = windows.select_y(lag_count)
        self._u = windows.select_u(lag_count)
        self._degrees_of_freedom = windows.count - len(self._past) - windows.p

    def is_significant(self, index: int) -> bool:
        """Whether input ``index`` improves the prediction of the outputs of the same step."""
        if self._degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
            return False
        other_inputs = np.delete(self._u, index, axis=0)
        null_log_det = _compute_residual_log_det(self._windows, self._y, self._past, other_inputs)
        log_det = _compute_residual_log_det(self._windows, self._y, self._past, self._u)
        statistic = max(0.0, self._degrees_of_freedom * (null_log_det - log_det))
        return bool(scipy.special.chdtrc(self._windows.q, statistic) < FEEDTHROUGH_P_VALUE)

    def responds_to_outputs(self, index: int) -> bool:
        """Whether Sims's test alone establishes feedback to input ``index``."""
        return bool(self._sims_p_values[index] < FEEDBACK_P_VALUE)

    def is_explained_by_feedback(self, index: int) -> bool:
        """Whether a controller accounts for the correlation of ``u[t, index]`` with ``y[t]``.

        The correlation alone has no direction. A controller is preferred if its feedback is
        negative and its BIC is as good, or if its equation holds almost exactly at most steps.
        """
        if self._degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
            return False
        loop_z_score = self._compute_loop_z_score(index)
        if loop_z_score > SIGNIFICANT_Z_SCORE:
            return False
        advantage = self._compute_controller_advantage(index)
        is_suspected = self._sims_p_values[index] < SUSPECTED_FEEDBACK_P_VALUE
        if self._is_held(index):  # only a relay or a slow controller transmits so little noise
            has_evidence = is_suspected or advantage > CLEAR_BIC_ADVANTAGE
            return has_evidence and loop_z_score < 0 and self._compute_jump(index) < MAX_RELAY_JUMP
        if self._has_controller_equation(index):
            return True
        # An exogenous white input ties with a controller that cancels the plant's dynamics.
        min_advantage = CLEAR_BIC_ADVANTAGE if self._is_white(index) else TIED_BIC_ADVANTAGE
        return advantage > min_advantage and (is_suspected or loop_z_score < -SIGNIFICANT_Z_SCORE)

    def _select_input_lags(self, index: int, start: int, stop: int) -> FloatArray:
        return self._windows.select_u(start, stop)[index :: self._windows.p]

    def _is_white(self, index: int) -> bool:
        windows = self._windows
        pair = self._select_input_lags(index, self._lag_count - 1, self._lag_count + 1)
        covariance = windows.compute_moments(windows.regress(pair, windows.constant).residuals)
        threshold = MAX_WHITE_Z_SCORE**2 * covariance[0, 0] ** 2
        return bool(covariance[0, 1] ** 2 * windows.count < threshold)

    def _has_controller_equation(self, index: int) -> bool:
        """Whether the outputs determine the input, except at rare setpoint changes."""
        windows = self._windows
        first_step = max(self._lag_count - CONTROLLER_LAG_COUNT, 0)
        u = self._u[[index]]
        u_lags = self._select_input_lags(index, first_step, self._lag_count)
        outputs = windows.select_y(first_step, self._lag_count + 1)
        residuals = [
            windows.regress(u, u_lags, windows.constant, outputs).residuals,
            windows.regress(u, u_lags, windows.constant).residuals,
        ]
        magnitudes = np.abs(windows.evaluate(np.vstack(residuals)))
        # The median over the RMS is 0.67 for Gaussian residuals, and less for sparse ones.
        ratios = np.median(magnitudes, axis=0) / np.sqrt(np.mean(magnitudes**2, axis=0))
        controlled_ratio, exogenous_ratio = ratios
        return bool(controlled_ratio < MAX_SPARSITY_RATIO * exogenous_ratio)

    def _is_held(self, index: int) -> bool:
        y_changes = (np.abs(np.diff(self._data.y.values, axis=0)) > 0).any(1)
        u_is_unchanged = np.diff(self._data.u.values[:, index]) == 0
        return bool((u_is_unchanged & y_changes).sum() > MIN_HELD_FRACTION * y_changes.sum())

    def _compute_controller_advantage(self, index: int) -> float:
        """The BIC of an exogenous input with feedthrough, minus that of a controlled one without.

        It is in units of the penalty for one parameter.
        """
        windows = self._windows
        step = self._lag_count
        u = self._u[[index]]
        scale = self._degrees_of_freedom / np.log(windows.count)
        lag_counts = sorted({min(count, step) for count in (*CONTROLLER_LAG_CANDIDATES, step)})

        def compute_bic(u_lag_count: int, y_step_count: int) -> float:
            u_lags = self._select_input_lags(index, step - u_lag_count, step)
            outputs = windows.select_y(step + 1 - y_step_count, step + 1)
            regressors = np.vstack([u_lags, outputs, windows.constant])
            return scale * _compute_residual_log_det(windows, u, regressors) + len(regressors)

        null_log_det = _compute_residual_log_det(windows, self._y, self._past)
        log_det = _compute_residual_log_det(windows, self._y, self._past, u)
        exogenous_bic = min(compute_bic(count, 0) for count in lag_counts)
        exogenous_bic += windows.q - scale * (null_log_det - log_det)
        controlled_bic = min(
            compute_bic(u_lag_count, y_lag_count + 1)
            for u_lag_count, y_lag_count in itertools.product(lag_counts, lag_counts)
        )
        return exogenous_bic - controlled_bic

    def _compute_loop_z_score(self, index: int) -> float:
        """The z-score of the loop gain through that controller and a plant without feedthrough."""
        windows = self._windows
        controller = windows.regress(self._u[[index]], self._y, self._past)
        controller_gains = controller.coefficients[0, : windows.q]
        coefficients, residual = windows.regress(controller_gains[None] @ self._y, self._past)
        lag_selector = np.zeros(len(self._past))
        lag_selector[windows.q + index : -1 : windows.q + windows.p] = 1.0
        gram = windows.compute_moments(self._past)
        leverage = lag_selector @ np.linalg.lstsq(gram, lag_selector)[0]
        variance = leverage * windows.compute_moments(residual).item() / self._degrees_of_freedom
        return float(coefficients[0] @ lag_selector / np.sqrt(max(variance, 1e-300)))

    def _compute_jump(self, index: int) -> float:
        """The outputs' largest jump at a median change of the input, in innovation stds."""
        changes = np.abs(np.diff(self._data.u.values[:, index]))
        coefficients, residuals = self._windows.regress(self._y, self._u[[index]], self._past)
        jumps = coefficients[:, 0] * np.median(changes[changes > 0])
        innovation_stds = np.sqrt(np.diag(self._windows.compute_moments(residuals)))
        return float(np.abs(jumps / innovation_stds).max())
