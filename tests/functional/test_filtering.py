"""The differentiable filter, against a dense Gaussian and finite differences."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import (
    make_random_covariance,
    make_random_model,
    run_dense_filter,
    run_statsmodels_smoother,
)

import lgpomdp as lg
from lgpomdp import functional


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def simulate_case(seed, shape=(8,), missing_fraction=0.3):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng)
    u = rng.normal(size=(*shape, 2))
    y = lg.simulate(model, u, seed=rng).y
    return model, np.where(rng.random(y.shape) < missing_fraction, np.nan, y), u


def compute_dense_log_likelihood(params, y, u):
    """The joint Gaussian in JAX, so that its derivatives share no code with the filter's."""
    steps = len(y)
    A, C = params["A"], params["C"]
    W, V, Sigma0 = ((params[name] + params[name].T) / 2 for name in ("W", "V", "Sigma0"))
    powers = [jnp.linalg.matrix_power(A, k) for k in range(steps)]
    response = jnp.kron(jnp.eye(steps), C) @ jnp.block(
        [[powers[t - s] if s <= t else 0 * A for s in range(steps)] for t in range(steps)]
    )
    drive = jnp.append(params["x0"], u[:-1] @ params["B"].T + params["state_offset"])
    mean = response @ drive + (u @ params["D"].T + params["output_offset"]).ravel()
    noise = jax.scipy.linalg.block_diag(Sigma0, *[W] * (steps - 1))
    covariance = response @ noise @ response.T + jnp.kron(jnp.eye(steps), V)
    rows = np.flatnonzero(~np.isnan(y))
    return jax.scipy.stats.multivariate_normal.logpdf(
        y.ravel()[rows], mean[rows], covariance[np.ix_(rows, rows)]
    )


def assert_trees_close(actual, expected, tolerance=1e-8):
    actual, expected = (np.concatenate(jax.tree.leaves(x), axis=None) for x in (actual, expected))
    assert np.isfinite(actual).all()
    assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


@given(st.integers(0, 10**6))
def test_filter_equals_the_dense_gaussian(seed):
    with jax.enable_x64(True):
        model, y, u = simulate_case(seed)
        log_likelihood, means, covariances = run_dense_filter(model, y, u)
        result = functional.run_kalman_filter(model.to_params(), y, u)
        assert_trees_close(result, (means, covariances, log_likelihood))


def test_steady_state_ends_at_a_missing_value():
    model, y, u = simulate_case(0, (600,), missing_fraction=0.005)
    expected = run_statsmodels_smoother(model, y, u)
    result = jax.jit(functional.run_kalman_filter)(model.to_params(), y, u)
    assert_allclose(result.log_likelihood, expected.llf_obs.sum(), rtol=1e-11)
    assert_allclose(result.means, expected.filtered_state.T, atol=1e-9)


def test_gradient_and_hessian_are_exact_for_singular_covariances():
    model, y, u = simulate_case(1, (5,))
    rng = np.random.default_rng(2)
    for transform in (jax.grad, jax.hessian):
        compute_expected = jax.jit(transform(lambda at: compute_dense_log_likelihood(at, y, u)))
        compute_actual = jax.jit(transform(functional.compute_log_likelihood))
        for ranks in [(3, 3), (1, 0), (0, 1)]:
            W, Sigma0 = (make_random_covariance(rng, 3, rank) for rank in ranks)
            params = model.replace(W=W, Sigma0=Sigma0).to_params()
            assert_trees_close(compute_actual(params, y, u), compute_expected(params))


def test_filtered_states_are_differentiable_in_parameters_and_data():
    model, y, u = simulate_case(3)
    rng = np.random.default_rng(4)
    point = model.to_params(), y, u
    direction = jax.tree.map(lambda array: rng.normal(size=array.shape), point)

    def evaluate(step):
        moved = jax.tree.map(lambda a, b: a + step * b, point, direction)
        return functional.run_kalman_filter(*moved)

    expected = jax.tree.map(lambda a, b: (a - b) / 2e-6, evaluate(1e-6), evaluate(-1e-6))
    assert_trees_close(jax.jacfwd(evaluate)(0.0), expected, 1e-6)


@pytest.mark.parametrize("has_same_missing", [True, False])
@pytest.mark.parametrize("sequence_count", [3, 20])
def test_padded_batch_equals_its_sequences(has_same_missing, sequence_count):
    model, y, u = simulate_case(5, (sequence_count, 8), 0 if has_same_missing else 0.3)
    y[:, 2, 0] = np.nan
    lengths = 8 - np.arange(sequence_count) % 5
    u[np.arange(8) >= lengths[:, None]] = np.nan
    params = model.to_params()
    sequences = [(y[i, :length], u[i, :length]) for i, length in enumerate(lengths)]
    result = functional.run_kalman_filter(params, y, u, lengths=lengths)
    for i, length in enumerate(lengths):
        _, means, covariances = run_dense_filter(model, *sequences[i])
        assert_allclose(result.means[i, :length], means, atol=1e-9)
        assert_allclose(result.covariances[i, :length], covariances, atol=1e-9)
        assert not result.means[i, length:].any()

    def compute_total(at):
        return functional.compute_log_likelihood(at, y, u, lengths=lengths)

    value, gradient = jax.jit(jax.value_and_grad(compute_total))(params)
    ragged = [list(arrays) for arrays in zip(*sequences, strict=True)]
    assert_allclose(value, lg.log_likelihood(model, *ragged), rtol=1e-11)
    for name in ("A", "W", "D"):
        step = 1e-6 * np.ones_like(params[name])
        upper, lower = (model.replace(**{name: params[name] + h}) for h in (step, -step))
        difference = lg.log_likelihood(upper, *ragged) - lg.log_likelihood(lower, *ragged)
        assert_allclose(gradient[name].sum(), difference / 2e-6, rtol=1e-5)


def test_vmap_over_models_and_data():
    cases = [simulate_case(seed) for seed in range(3)]
    arguments = [(model.to_params(), y, u) for model, y, u in cases]
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *arguments)
    values = jax.vmap(functional.compute_log_likelihood)(*stacked)
    assert_allclose(values, [run_dense_filter(*case)[0] for case in cases], rtol=1e-10)


@pytest.mark.parametrize("has_x64", [False, True])
def test_float32_stays_float32_under_strict_settings(has_x64):
    model, y, u = simulate_case(6, (4, 50))
    arguments = jax.tree.map(np.float32, (model.to_params(), y, u))
    with jax.enable_x64(has_x64), jax.numpy_rank_promotion("raise"):
        value, gradient = jax.value_and_grad(functional.compute_log_likelihood)(*arguments)
    assert value.dtype == gradient["W"].dtype == np.float32
    assert_allclose(value, lg.log_likelihood(model, y, u), rtol=1e-4)
    assert np.isfinite(gradient["W"]).all()


def test_absent_arrays_are_zero():
    model = lg.Model(A=0.5, C=1, W=1, V=2)
    params = {name: model.to_params()[name] for name in ("A", "C", "W", "V", "Sigma0")}
    y = np.array([1.0, np.nan, -2.0])
    assert_allclose(functional.compute_log_likelihood(params, y), lg.log_likelihood(model, y))


def test_invalid_values_give_nan():
    model, y, u = simulate_case(7, (3, 8))
    params = model.to_params()
    assert np.isnan(functional.compute_log_likelihood(params, y, u, same_missing=True))
    assert np.isnan(functional.compute_log_likelihood(params | {"W": -model.W}, y[0], u[0]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": lg.Model(A=0.5, C=1, W=1, V=1)}, r"model.to_params\(\), not Model"),
        ({"params": {"Q": np.eye(3)}}, r"params has \['Q'\]"),
        ({"params": {"A": np.eye(3)}}, r"params lacks \['C', 'W', 'V', 'Sigma0'\]"),
        ({"W": np.eye(2)}, r"params\['W'\] has shape \(2, 2\), but must have \(3, 3\)"),
        ({"y": np.zeros((8, 3))}, "y has 3 column"),
        ({"y": [np.zeros((8, 2)), np.zeros((7, 2))]}, "pass lengths"),
        ({"u": None}, r"u must have shape \(8, 2\), but it was not given"),
        ({"lengths": [1, 2]}, "lengths must be integers of shape"),
    ],
)
def test_invalid_arguments_are_named(changes, message):
    model, y, u = simulate_case(8)
    params = model.to_params()
    arguments = {"params": params, "y": y, "u": u}
    (params if changes.keys() <= params.keys() else arguments).update(changes)
    with pytest.raises(lg.InputError, match=message):
        functional.compute_log_likelihood(**arguments)


def test_the_result_is_on_the_device_of_the_arguments():
    code = """
import jax, lgpomdp as lg
jax.config.update("jax_num_cpu_devices", 2)
device = jax.devices("cpu")[1]
arguments = jax.device_put((lg.Model(A=0.5, C=1, W=1, V=1).to_params(), jax.numpy.ones(3)), device)
assert lg.functional.compute_log_likelihood(*arguments).devices() == {device}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_accelerator_branch_equals_the_cpu_branch(monkeypatch):
    def run_default(*arguments, cpu, default):
        calls.append(default)
        return default(*arguments)

    calls = []
    monkeypatch.setattr(jax.lax, "platform_dependent", run_default)
    model, y, u = simulate_case(9, (2, 7))
    value = functional.compute_log_likelihood(model.to_params(), y, u, same_missing=False)
    assert calls
    assert_allclose(value, lg.log_likelihood(model, y, u), rtol=1e-11)
