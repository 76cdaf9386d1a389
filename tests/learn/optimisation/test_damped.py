"""The damped optimiser on least-squares problems, against SciPy and closed forms."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.optimize

from lgpomdp.errors import InputError
from lgpomdp.learn.optimisation.damped import Curvature, DampedOptimiser, Status
from lgpomdp.learn.optimisation.damping_options import (
    DampingOptions,
    DampingSchedule,
    SecantOptions,
)

TIMES = np.linspace(0, 4, 30)
OBSERVED = 2 * np.exp(-0.7 * TIMES) + 0.05 * np.random.default_rng(0).normal(size=30)
INITIAL_POINT = np.array([0.1, 5.0])
OPTIONS = DampingOptions(tolerance=1e-13)


def compute_residuals(point):
    return point[0] * np.exp(-point[1] * TIMES) - OBSERVED


@dataclass(frozen=True)
class ExponentialFit:
    point: np.ndarray

    @property
    def value(self):
        with np.errstate(over="ignore"):
            return -float((compute_residuals(self.point) ** 2).sum()) / 2

    @property
    def jacobian(self):
        decay = np.exp(-self.point[1] * TIMES)
        return np.column_stack([decay, -self.point[0] * TIMES * decay])

    @property
    def gradient(self):
        return -compute_residuals(self.point) @ self.jacobian

    @property
    def curvature(self):
        return Curvature(self.jacobian.T @ self.jacobian)

    def move(self, step):
        return replace(self, point=self.point + step)


@pytest.mark.parametrize(
    "changes",
    [{}, {"secant": SecantOptions()}, {"convergence_damping": None, "retry_rejected_steps": False}],
)
def test_optimum_matches_scipy(changes):
    optimiser = DampedOptimiser(ExponentialFit(INITIAL_POINT), replace(OPTIONS, **changes))
    termination = optimiser.run(200)
    expected = scipy.optimize.least_squares(compute_residuals, [1, 1], ftol=1e-14).x
    assert termination.status is Status.CONVERGED
    assert termination.evaluation_count >= termination.iteration_count > 0
    assert (np.diff(optimiser.values) >= 0).all()
    np.testing.assert_allclose(optimiser.iterate.point, expected, rtol=1e-5)


def test_step_uses_damping_matrix_and_basis():
    damping_matrix = np.array([[3.0, 1.0], [1.0, 2.0]])
    basis = np.array([[2.0, 0.0], [1.0, 0.5]])

    class Transformed(ExponentialFit):
        @property
        def curvature(self):
            return Curvature(basis.T @ super().curvature.matrix @ basis, damping_matrix, basis)

    initial = Transformed(np.array([1.8, 0.6]))
    optimiser = DampedOptimiser(initial, replace(OPTIONS, initial_damping=5.0))
    optimiser.run(1)
    damped = initial.curvature.matrix + 5 * damping_matrix
    expected = initial.point + basis @ np.linalg.solve(damped, initial.gradient @ basis)
    np.testing.assert_allclose(optimiser.iterate.point, expected)


def test_resumed_run_equals_single_run():
    single = DampedOptimiser(ExponentialFit(INITIAL_POINT), OPTIONS)
    resumed = DampedOptimiser(ExponentialFit(INITIAL_POINT), OPTIONS)
    termination = resumed.run(2)
    assert (termination.status, termination.iteration_count) == (Status.ITERATION_LIMIT, 2)
    assert resumed.run(200) == single.run(200)
    assert resumed.values == single.values


def test_wrong_gradient_gives_no_improvement():
    class WrongGradient(ExponentialFit):
        @property
        def gradient(self):
            return -super().gradient

    termination = DampedOptimiser(WrongGradient(np.array([1.8, 0.6])), DampingOptions()).run(10)
    assert termination.status is Status.NO_IMPROVEMENT
    assert termination.describe() == (
        "no damped step increased the objective (iteration 0, predicted improvement "
        f"{termination.predicted_improvement:.2g}, tolerance 0.01)"
    )


def test_unreachable_target_stops_early():
    options = replace(OPTIONS, early_stop_factor=5.0)
    optimiser = DampedOptimiser(ExponentialFit(np.array([1.8, 0.6])), options, target_value=10.0)
    termination = optimiser.run(200)
    assert (termination.status, termination.evaluation_count) == (Status.TARGET_UNREACHABLE, 0)


def test_non_finite_initial_value_is_reported():
    termination = DampedOptimiser(ExponentialFit(np.array([np.nan, 1.0])), OPTIONS).run(10)
    assert termination.status is Status.NOT_FINITE


def test_escape_step_leaves_saddle_point():
    class WithEscape(ExponentialFit):
        @property
        def gradient(self):
            return super().gradient if self.point.any() else np.zeros(2)

        @property
        def curvature(self):
            return super().curvature._replace(escape_step=np.array([0.5, 0.5]))

    optimiser = DampedOptimiser(WithEscape(np.zeros(2)), OPTIONS)
    assert optimiser.run(200).converged
    np.testing.assert_allclose(optimiser.iterate.point, [2, 0.7], atol=0.1)


@pytest.mark.parametrize(
    "changes",
    [
        {"tolerance": -1.0},
        {"tolerance": np.nan},
        {"initial_damping": 0.0},
        {"rejection_factor": 1.0},
        {"min_damping": 1e10},
        {"max_damping": np.inf},
    ],
)
def test_invalid_option_is_named(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        DampingOptions(**changes)


@pytest.mark.parametrize(
    ("thresholds", "factors"), [((0.5,), (1.0,)), ((0.2, 0.5), (1, 2, 3)), ((0.5,), (0.0, 1.0))]
)
def test_invalid_schedule_raises(thresholds, factors):
    with pytest.raises(InputError):
        DampingSchedule(thresholds, factors)
