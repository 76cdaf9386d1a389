"""Continuous time and export, checked by simulating in SciPy and python-control."""

import control
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import make_random_covariance, make_random_model

import lgpomdp as lg
from lgpomdp.linear.continuous import discretise

SEEDS = st.integers(0, 2**32 - 1)


def make_sampled_model(rng):
    """Return a sampled continuous-time model with an integrator, which makes A − I singular."""
    A = rng.normal(size=(3, 3)) * [0, 1, 1]
    return make_random_model(rng).replace(A=scipy.linalg.expm(0.3 * A))


@given(SEEDS)
def test_every_export_simulates_to_the_same_outputs(seed):
    rng = np.random.default_rng(seed)
    model = make_sampled_model(rng)
    u = rng.normal(size=(12, 2))
    times = 0.5 * np.arange(12)
    result = lg.Result(model, "test", True, 0.0, dt=0.5)
    augmented_u = np.column_stack([u, np.ones(12)])
    x0 = model.x0
    sampled = control.c2d(result.to_control(continuous=True, offsets=True), 0.5)
    continuous = result.to_scipy(continuous=True, offsets=True)
    outputs = [
        scipy.signal.dlsim(result.to_scipy(offsets=True), augmented_u, times, x0)[1],
        scipy.signal.lsim(continuous, augmented_u, times, x0, interp=False)[1],
        control.forced_response(
            result.to_control(offsets=True), times, augmented_u.T, x0
        ).outputs.T,
        control.forced_response(sampled, times, augmented_u.T, x0).outputs.T,
    ]
    assert_allclose(outputs, [lg.simulate(model, u, noise=False).y] * 4, rtol=1e-7, atol=1e-7)


def test_without_offsets_the_export_maps_changes_to_changes():
    rng = np.random.default_rng(0)
    model = make_random_model(rng)
    u = rng.normal(size=(12, 2))
    change = lg.simulate(model, u, noise=False).y - lg.simulate(model, 0 * u, noise=False).y
    assert_allclose(scipy.signal.dlsim(lg.to_scipy(model), u)[1], change, atol=1e-10)


def test_names_and_dt_are_exported():
    model = lg.Model(A=0.5, B=1, C=1, W=1, V=1)
    system = lg.Result(model, "test", True, 0.0, outputs=("T.1",), inputs=("Q",), dt=2).to_control()
    assert (system.output_labels, system.input_labels, system.dt) == (["T_1"], ["Q"], 2)


@pytest.mark.parametrize("rate", [1.0, 300.0])
def test_noise_is_integrated_over_the_step(rate):
    A = np.array([[0, 1], [-2, -rate]])
    W = make_random_covariance(np.random.default_rng(0), 2)

    def compute_integrand(t):
        return scipy.linalg.expm(A * t) @ W @ scipy.linalg.expm(A * t).T

    expected = scipy.integrate.quad_vec(compute_integrand, 0, 3)[0]
    assert_allclose(discretise({"A": A, "W": W}, 3)["W"], expected, rtol=1e-7)


@pytest.mark.parametrize("pole", [0.0, -0.5])
def test_a_pole_without_a_continuous_counterpart_raises(pole):
    with pytest.raises(lg.ModelError, match="no counterpart"):
        lg.to_continuous(lg.Model(A=pole, C=1, W=1, V=1), 1)


def test_continuous_time_requires_dt():
    with pytest.raises(lg.InputError, match="give dt"):
        lg.Result(lg.Model(A=0.5, C=1, W=1, V=1), "test", True, 0.0).to_continuous()


def test_colliding_names_are_made_distinct():
    model = lg.Model(A=0.5, B=[[1, 2, 3]], C=1, W=1, V=1)
    system = lg.to_control(model, inputs=["a.b", "a_b", "one"], offsets=True)
    assert system.input_labels == ["a_b", "a_b_", "one", "one_"]


@pytest.mark.parametrize("order", [1, 2])
def test_a_model_without_inputs_keeps_its_poles(order):
    model = make_random_model(np.random.default_rng(0), order, 0, 1)
    assert_allclose(np.sort_complex(lg.to_control(model).poles()), np.sort_complex(model.poles))
