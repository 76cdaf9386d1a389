"""Responses against python-control, and standard errors against differences and Monte Carlo."""

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import make_random_model

import lgpomdp as lg
from lgpomdp.linear.response import (
    MAX_DEFAULT_STEP_COUNT,
    compute_frequency_response,
    compute_step_response,
)

FREQUENCIES = np.array([0.05, 0.4, 1.0, 2.5])


def make_model(A, B, C, D=None):
    n = len(np.atleast_2d(A))
    return lg.Model(A=A, B=B, C=C, D=D, W=np.eye(n), V=1, Sigma0=np.eye(n))


def perturb_dynamics(model, change):
    n = model.order
    matrix = np.block([[model.A, model.B], [model.C, model.D]]) + change
    return model.replace(A=matrix[:n, :n], B=matrix[:n, n:], C=matrix[n:, :n], D=matrix[n:, n:])


def compute_values(model):
    step = compute_step_response(model, steps=15)
    bode = compute_frequency_response(model, frequencies=FREQUENCIES)
    return np.concatenate([step.values, bode.magnitudes, bode.phases])


def compute_stds(model, factor):
    step = compute_step_response(model, factor, steps=15)
    bode = compute_frequency_response(model, factor, frequencies=FREQUENCIES)
    return np.concatenate([step.stds, bode.magnitude_stds, bode.phase_stds])


@given(st.integers(0, 2**32), st.sampled_from([0.5, 0.95, 1.1]))
def test_responses_agree_with_python_control(seed, radius):
    model = make_random_model(np.random.default_rng(seed), 4, 2, 3, radius)
    system = control.ss(model.A, model.B, model.C, model.D, 0.25)
    step = compute_step_response(model, dt=0.25, steps=30)
    expected = control.step_response(system, step.times).outputs
    assert_allclose(step.values, np.moveaxis(expected, -1, 0), atol=1e-9)
    bode = compute_frequency_response(model, dt=0.25)
    expected = np.moveaxis(system(np.exp(0.25j * bode.frequencies)), -1, 0)
    assert_allclose(bode.magnitudes * np.exp(1j * bode.phases), expected, rtol=1e-8)
    assert step.stds is bode.magnitude_stds is bode.phase_stds is None


@pytest.mark.parametrize("radius", [0.9, 1.1])
def test_stds_agree_with_central_differences(radius):
    rng = np.random.default_rng(0)
    model = make_random_model(rng, 3, 2, 4, radius)
    factor = rng.normal(size=(7, 5, 6))
    derivatives = [
        compute_values(perturb_dynamics(model, 1e-6 * direction)) / 2e-6
        - compute_values(perturb_dynamics(model, -1e-6 * direction)) / 2e-6
        for direction in np.moveaxis(factor, -1, 0)
    ]
    assert_allclose(compute_stds(model, factor), np.linalg.norm(derivatives, axis=0), rtol=1e-5)


def test_stds_agree_with_monte_carlo():
    rng = np.random.default_rng(1)
    model = make_random_model(rng, 2, 1, 2, 0.8)
    factor = 1e-3 * rng.normal(size=(4, 3, 5))
    samples = [
        compute_values(perturb_dynamics(model, factor @ rng.normal(size=5))) for _ in range(600)
    ]
    assert_allclose(compute_stds(model, factor), np.std(samples, axis=0), rtol=0.12)


def test_a_change_of_coordinates_has_no_standard_error():
    rng = np.random.default_rng(2)
    model = make_random_model(rng)
    E = rng.normal(size=(3, 3))
    direction = np.block([[E @ model.A - model.A @ E, E @ model.B], [-model.C @ E, 0 * model.D]])
    assert_allclose(compute_stds(model, direction[..., None]), 0, atol=1e-10)
    assert not compute_stds(model, np.zeros((5, 5, 0))).any()


def test_the_phase_of_a_delay_is_unwrapped_on_a_coarse_unsorted_grid():
    delay = make_model(np.eye(40, k=-1), np.eye(40)[0], np.eye(40)[-1])
    frequencies = np.array([3.0, 0.5, np.pi])
    phases = compute_frequency_response(delay, frequencies=frequencies).phases
    assert_allclose(phases.ravel(), -40 * frequencies)
    assert compute_step_response(delay).values[-1] == 1


@pytest.mark.parametrize("integrator_count", [1, 2, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_integrators_have_the_conventional_phase(integrator_count, sign):
    identity = np.eye(integrator_count)
    model = make_model(identity + np.eye(integrator_count, k=1), identity[-1], sign * identity[0])
    response = compute_frequency_response(model)
    expected = -integrator_count * (np.pi + response.frequencies) / 2 - np.pi * (sign < 0)
    assert_allclose(response.phases.ravel(), expected)
    assert 20 <= len(compute_step_response(model).times) < 30


@pytest.mark.parametrize("pole", [0.5, -0.99, 0.999])
def test_the_defaults_reach_the_dc_gain(pole):
    model = make_model(pole, 2, 3)
    assert_allclose(compute_step_response(model).values[-1], model.dc_gain, rtol=0.01)
    assert_allclose(compute_frequency_response(model).magnitudes[0], model.dc_gain, rtol=0.01)


def test_the_default_length_is_bounded():
    unstable = make_model(np.diag([1.5, 0.999]), [1, 1], [1, 1])
    assert 10 < compute_step_response(unstable).values.max() < 1000
    assert (
        len(compute_step_response(make_model(1 - 1e-5, 1, 1)).times) <= MAX_DEFAULT_STEP_COUNT + 1
    )


def test_a_pole_on_the_grid_and_a_zero_gain_give_nan():
    model = make_model([[0, 1], [-1, 0]], [[1, 0], [0, 0]], [1, 0])
    response = compute_frequency_response(model, np.ones((3, 4, 1)), frequencies=[1, np.pi / 2])
    assert np.isfinite(response.phase_stds[0, 0, 0])
    assert np.isnan(response.magnitudes[1]).all()
    assert response.magnitudes[0, 0, 1] == 0
    assert np.isnan(response.phases[0, 0, 1])


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (compute_step_response, {"steps": 0}, "steps must be"),
        (compute_step_response, {"steps": 5000}, "overflows at step 102. of steps=5000"),
        (compute_step_response, {"dt": -1}, "dt must be"),
        (compute_step_response, {"dynamics_factor": np.ones((2, 3, 1))}, r"shape \(2, 2, any\)"),
        (compute_frequency_response, {"frequencies": [1, 2], "dt": 2}, r"frequencies\[1\] is 2"),
        (compute_frequency_response, {"frequencies": [0]}, "must be positive"),
        (compute_frequency_response, {"frequencies": []}, "frequencies is empty"),
    ],
)
def test_invalid_arguments_raise(function, options, message):
    with pytest.raises(lg.InputError, match=message):
        function(make_model(2, 1, 1), **options)


@pytest.mark.parametrize("function", [compute_step_response, compute_frequency_response])
def test_a_model_without_inputs_raises(function):
    with pytest.raises(lg.ModelError, match="no inputs"):
        function(lg.Model(A=0.5, C=1, W=1, V=1))
