"""Levenberg-Marquardt maximisation of any objective that has a gradient and a curvature.

A step solves ``(curvature + damping * damping_matrix) step = gradient``. It is accepted if it
increases the value, and its gain ratio (actual over predicted improvement) updates the damping.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dposv

from ..._typing import FloatArray
from .damping_options import DampingOptions, SecantOptions


class Curvature(NamedTuple):
    """The quadratic term of a local model of the objective.

    :ivar matrix: A positive semidefinite approximation of the negative Hessian.
    :ivar damping_matrix: The positive definite matrix that the damping multiplies. None means the
        identity.
    :ivar basis: Each local coordinate's change in the parameters. The two matrices are in these
        coordinates. None means the parameters themselves.
    :ivar escape_step: A change in the parameters that may leave a saddle point.
    """

    matrix: Float[np.ndarray, "k k"]
    damping_matrix: Float[np.ndarray, "k k"] | None = None
    basis: Float[np.ndarray, "parameters k"] | None = None
    escape_step: Float[np.ndarray, " parameters"] | None = None


class Iterate(Protocol):
    """An objective at one point. At a rejected point only ``value`` is read."""

    @property
    def value(self) -> float:
        """The objective to maximise, or minus infinity where it is undefined."""

    @property
    def gradient(self) -> Float[np.ndarray, " parameters"]: ...

    @property
    def curvature(self) -> Curvature: ...

    def move(self, step: Float[np.ndarray, " parameters"]) -> Self:
        """Return the objective at this point plus ``step``."""


class Status(enum.Enum):
    """Why the optimiser stopped. Each value is a clause for a message."""

    RUNNING = "it was stopped before any stopping rule applied"
    CONVERGED = "the predicted improvement is below the tolerance"
    NO_IMPROVEMENT = "no damped step increased the objective"
    NOT_FINITE = "the objective is not finite at the initial point"
    ITERATION_LIMIT = "it reached max_iterations"
    TARGET_UNREACHABLE = "the objective was not predicted to reach its target value"


@dataclass(frozen=True)
class Termination:
    """The status of an optimiser, with its statistics.

    :ivar evaluation_count: The number of points evaluated after the initial one.
    :ivar predicted_improvement: At the last convergence test, or infinity if there is none.
    :ivar damping: The damping of the next step, from which a later run can resume.
    """

    status: Status
    iteration_count: int
    evaluation_count: int
    predicted_improvement: float
    tolerance: float
    damping: float

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    def describe(self) -> str:
        """The status and statistics, as a clause."""
        statistics = [f"iteration {self.iteration_count}"]
        if self.predicted_improvement < np.inf:
            statistics.append(f"predicted improvement {self.predicted_improvement:.2g}")
        statistics.append(f"tolerance {self.tolerance:.2g}")
        return f"{self.status.value} ({', '.join(statistics)})"


def _update_bfgs(
    matrix: FloatArray, step: FloatArray, gradient_decrease: FloatArray, min_ratio: float
) -> FloatArray:
    """Make ``matrix @ step`` equal ``gradient_decrease``, unless the objective is flat there."""
    modelled = matrix @ step
    if not gradient_decrease @ step > min_ratio * (modelled @ step) > 0:
        return matrix
    return (
        matrix
        + np.outer(gradient_decrease, gradient_decrease / (gradient_decrease @ step))
        - np.outer(modelled, modelled / (modelled @ step))
    )


def _predict_improvement(curvature: Curvature, gradient: FloatArray, step: FloatArray) -> float:
    return float(step @ gradient - step @ curvature.matrix @ step / 2)


class DampedOptimiser[T: Iterate]:
    """Maximises an objective from one initial point. A run that hit a limit can be resumed.

    :ivar iterate: The objective at the best point so far.
    :ivar values: The objective initially and after each iteration.
    :ivar predicted_improvement: At the last convergence test.
    """

    def __init__(self, initial: T, options: DampingOptions, target_value: float = -np.inf) -> None:
        self.iterate = initial
        self.options = options
        self.target_value = target_value
        self.values = [initial.value]
        self.predicted_improvement = np.inf
        self._damping = options.initial_damping
        self._evaluation_count = 0
        self._status = Status.RUNNING if np.isfinite(initial.value) else Status.NOT_FINITE

    @property
    def iteration_count(self) -> int:
        return len(self.values) - 1

    @property
    def converged(self) -> bool:
        return self._status is Status.CONVERGED

    @property
    def is_finished(self) -> bool:
        """Whether further iterations would change nothing."""
        return self._status in (Status.CONVERGED, Status.NO_IMPROVEMENT, Status.NOT_FINITE)

    @property
    def is_stalled(self) -> bool:
        window = self.options.stall_window
        return self.get_recent_improvement(window) < window * self.options.tolerance / 2

    @property
    def termination(self) -> Termination:
        return Termination(
            self._status,
            self.iteration_count,
            self._evaluation_count,
            self.predicted_improvement,
            float(self.options.tolerance),
            self._damping,
        )

    def get_recent_improvement(self, iteration_count: int) -> float:
        """The improvement over the last iterations, or infinity if there have been too few."""
        if self.iteration_count < iteration_count:
            return np.inf
        return self.values[-1] - self.values[-1 - iteration_count]

    def run(
        self,
        max_iterations: int,
        callback: Callable[[], None] | None = None,
        is_dominated: Callable[[], bool] | None = None,
    ) -> Termination:
        """Iterate until a stopping rule applies.

        :param max_iterations: The limit on ``iteration_count``, which includes earlier runs.
        :param callback: Called after each iteration.
        :param is_dominated: The caller's own early-stopping rule, tested before each iteration.
        """
        if not self.is_finished:
            self._status = Status.RUNNING
        while self._status is Status.RUNNING:
            if self.iteration_count >= max_iterations:
                self._status = Status.ITERATION_LIMIT
            elif is_dominated and is_dominated():
                self._status = Status.TARGET_UNREACHABLE
            else:
                self.run_iteration()
                if callback:
                    callback()
        return self.termination

    def run_iteration(self) -> None:
        """Test for convergence, and otherwise take a step."""
        self._iterate_with(self.iterate.curvature)

    def _iterate_with(self, curvature: Curvature) -> None:
        options = self.options
        gradient = self._get_local_gradient(curvature)
        step = None
        if options.convergence_damping is None:
            step = self._solve(curvature, self._damping, gradient)
            self.predicted_improvement = _predict_improvement(curvature, gradient, step)
        else:
            newton_step = self._solve(curvature, options.convergence_damping, gradient)
            self.predicted_improvement = float(gradient @ newton_step) / 2

        if self._try_escape_step(curvature.escape_step):
            self.values.append(self.iterate.value)
        elif self.predicted_improvement < options.tolerance or (
            self.is_stalled and self._is_stationary(curvature, gradient)
        ):
            self._status = Status.CONVERGED
        elif self._is_target_unreachable():
            self._status = Status.TARGET_UNREACHABLE
        elif self._take_steps(curvature, gradient, step):
            self.values.append(self.iterate.value)
        elif self._is_stationary(curvature, gradient):
            self._status = Status.CONVERGED
        else:
            self._status = Status.NO_IMPROVEMENT

    def _get_local_gradient(self, curvature: Curvature) -> FloatArray:
        gradient = self.iterate.gradient
        return gradient if curvature.basis is None else gradient @ curvature.basis

    def _solve(self, curvature: Curvature, damping: float, gradient: FloatArray) -> FloatArray:
        """The damped Newton step, or NaN. More damping offsets rounding in a singular curvature."""
        damping_matrix = curvature.damping_matrix
        if damping_matrix is None:
            damping_matrix = np.eye(len(gradient))
        while len(gradient) and damping < self.options.max_solve_damping:
            _, step, error_code = dposv(curvature.matrix + damping * damping_matrix, gradient)
            if not error_code:
                return step
            damping = max(damping, np.finfo(float).tiny) * self.options.solve_retry_factor
        return np.full_like(gradient, np.nan)

    def _is_stationary(self, curvature: Curvature, gradient: FloatArray) -> bool:
        if not self.options.stationary_tolerance:
            return False
        step = self._solve(curvature, self.options.stationary_damping, gradient)
        return bool(gradient @ step / 2 < self.options.stationary_tolerance)

    def _is_target_unreachable(self) -> bool:
        if (factor := self.options.early_stop_factor) is None:
            return False
        return self.iterate.value + factor * self.predicted_improvement < self.target_value

    def _evaluate(self, step: FloatArray) -> T:
        self._evaluation_count += 1
        return self.iterate.move(step)

    def _try_escape_step(self, step: FloatArray | None) -> bool:
        """Return whether the step was accepted."""
        if step is None or not self.predicted_improvement < self.options.escape_threshold:
            return False
        trial = self._evaluate(step)
        if not trial.value > self.iterate.value + self.options.escape_tolerance:
            return False
        self.iterate = trial
        self.predicted_improvement = np.inf
        return True

    def _try_step(self, curvature: Curvature, gradient: FloatArray, step: FloatArray) -> float:
        """Return the gain ratio, and accept the step if that is positive."""
        predicted = _predict_improvement(curvature, gradient, step)
        if not 0 < predicted < np.inf:
            return -1.0
        trial = self._evaluate(step if curvature.basis is None else curvature.basis @ step)
        gain_ratio = (trial.value - self.iterate.value) / predicted
        if gain_ratio > 0:
            self.iterate = trial
        return gain_ratio

    def _take_steps(
        self, curvature: Curvature, gradient: FloatArray, step: FloatArray | None
    ) -> bool:
        """Take one iteration's steps. Return False if the damping passed ``max_damping``."""
        options = self.options
        if step is None:
            step = self._solve(curvature, self._damping, gradient)
        while not (gain_ratio := self._try_step(curvature, gradient, step)) > 0:
            self._damping *= options.rejection_factor
            if self._damping > options.max_damping:
                return False
            if not options.retry_rejected_steps:
                return True
            step = self._solve(curvature, self._damping, gradient)
        self._damping *= options.schedule.get_factor(gain_ratio)
        if options.secant:
            # The damping that an outdated curvature needs is only an upper bound for the next one.
            secant_damping = self._take_secant_steps(options.secant, curvature, gradient, step)
            self._damping = min(self._damping, secant_damping)
        self._damping = max(self._damping, options.min_damping)
        return True

    def _take_secant_steps(
        self, secant: SecantOptions, curvature: Curvature, gradient: FloatArray, step: FloatArray
    ) -> float:
        """Follow the accepted ``step`` with BFGS steps, and return their final damping."""
        damping = max(self._damping, secant.min_damping)
        tolerance = self.options.tolerance / secant.tolerance_divisor
        rejection_count = 0
        was_accepted = True
        for _ in range(secant.step_count + len(gradient) // secant.parameters_per_step):
            if step @ gradient < tolerance or rejection_count > secant.max_rejections:
                break
            if was_accepted:
                previous_gradient = gradient
                gradient = self._get_local_gradient(curvature)
                decrease = previous_gradient - gradient
                matrix = _update_bfgs(curvature.matrix, step, decrease, secant.min_curvature_ratio)
                curvature = curvature._replace(matrix=matrix)
            step = self._solve(curvature, damping, gradient)
            gain_ratio = self._try_step(curvature, gradient, step)
            was_accepted = gain_ratio > 0
            if not was_accepted:
                rejection_count += 1
            damping *= secant.schedule.get_factor(gain_ratio)
        return damping
