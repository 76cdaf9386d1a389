import warnings

import control
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import make_random_model

import lgpomdp as lg
from lgpomdp.linear.lyapunov import compute_stationary_covariance

SEEDS = st.integers(0, 2**32)


@given(SEEDS, st.integers(1, 8), st.integers(1, 3), st.floats(0.1, 1.3))
def test_agrees_with_python_control(seed, n, q, radius):
    model = make_random_model(np.random.default_rng(seed), n, 0, q, radius)
    steady_state = lg.solve_riccati(model)
    predictor_gain, Sigma, _ = control.dlqe(model.A, np.eye(n), model.C, model.W, model.V)
    np.testing.assert_allclose(steady_state.predicted_covariance, Sigma, atol=1e-8 * Sigma.max())
    np.testing.assert_allclose(model.A @ steady_state.L, predictor_gain, rtol=1e-7, atol=1e-8)


def test_the_steady_state_is_the_limit_of_the_filter():
    car = lg.vehicle_model()
    final_covariance = lg.kalman_filter(car, np.zeros((1500, 2)), np.zeros(1500)).covariances[-1]
    np.testing.assert_allclose(
        lg.solve_riccati(car).filtered_covariance, final_covariance, rtol=1e-8
    )


def test_the_vehicle_gain_is_equivariant_under_similarity_transforms():
    car = lg.vehicle_model()
    rng = np.random.default_rng(0)
    L = lg.solve_riccati(car).L
    for P in rng.normal(size=(100, 4, 4)):
        transformed_L = lg.solve_riccati(car.transformed(P)).L
        np.testing.assert_allclose(np.linalg.solve(P, transformed_L), L, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_random_walk_has_the_golden_ratio(unit):
    model = lg.Model(A=1, C=1, W=unit**2, V=unit**2, Sigma0=0)
    Sigma = lg.solve_riccati(model).predicted_covariance / unit**2
    assert Sigma == pytest.approx((1 + np.sqrt(5)) / 2, rel=1e-12)


def test_noise_free_outputs_and_noise_free_states():
    assert pytest.approx(0.5) == lg.solve_riccati(lg.Model(A=0.9, C=2, W=1, V=0)).L
    assert pytest.approx(0, abs=1e-12) == lg.solve_riccati(lg.Model(A=0.9, C=1, W=0, V=1)).L
    unstable = lg.Model(A=1.1, C=1, W=0, V=1, Sigma0=1)
    assert lg.solve_riccati(unstable).predicted_covariance == pytest.approx(0.21)


@pytest.mark.parametrize(
    "model",
    [
        lg.Model(A=np.diag([0.5, 1.2]), C=[1, 0], W=np.eye(2), V=1, Sigma0=np.eye(2)),
        lg.Model(A=1, C=1, W=0, V=1, Sigma0=1),
    ],
)
def test_a_model_without_a_stabilising_solution_raises(model):
    with pytest.raises(lg.ModelError, match="no stabilising solution"):
        lg.solve_riccati(model)


@pytest.mark.parametrize("V", [1e-12, 1e-16, 0])
def test_small_measurement_noise_with_a_nonminimum_phase_zero(V):
    A = np.array([[0, -0.3], [-0.05, -0.45]])
    C = np.array([[-1.9, -0.6]])
    W = [[1, -1], [-1, 1]]
    steady_state = lg.solve_riccati(lg.Model(A=A, C=C, W=W, V=V))
    expected = scipy.linalg.solve_discrete_are(A.T, C.T, W, V)
    assert_allclose(steady_state.predicted_covariance, expected, rtol=1e-6)


@pytest.mark.parametrize("order", [1, 4, 9, 10, 15])
def test_the_lyapunov_solution_agrees_with_scipy(order):
    model = make_random_model(np.random.default_rng(order), order)
    expected = scipy.linalg.solve_discrete_lyapunov(model.A, model.W)
    assert_allclose(compute_stationary_covariance(model.A, model.W), expected, atol=1e-10)


@pytest.mark.filterwarnings("error")
def test_an_ill_conditioned_problem_neither_warns_nor_changes_the_warning_filters(monkeypatch):
    """A triple integrator with little process noise has closed-loop poles very near one."""
    A = np.eye(3) + np.eye(3, k=1)
    model = lg.Model(A=A, C=[1, 0, 0], W=np.diag([0, 0, 1e-30]), V=1, Sigma0=np.eye(3))
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        L = lg.solve_riccati(model).L
    assert_allclose(L.ravel(), [2e-5, 2e-10, 1e-15], rtol=1e-3)  # a Butterworth pattern
