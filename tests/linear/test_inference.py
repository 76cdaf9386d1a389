import os
import subprocess
import sys

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import (
    make_random_covariance,
    make_random_model,
    make_random_transform,
    run_dense_filter,
    run_dense_smoother,
    run_statsmodels_smoother,
)
from statsmodels.datasets import nile

import lgpomdp as lg
from lgpomdp._numerics.context import numerical_context
from lgpomdp.data.sequences import read_sequences
from lgpomdp.kalman.adjoint import ForwardTape, pack_for_tape
from lgpomdp.kalman.system import Dimensions, flatten_system

SEEDS = st.integers(0, 2**32 - 1)
TOLERANCES = {"rtol": 1e-8, "atol": 1e-8}


def make_random_data(rng, model, steps, missing_rate=0.0):
    y = 3 * rng.normal(size=(steps, model.n_outputs))
    y[rng.random(y.shape) < missing_rate] = np.nan
    return y, rng.normal(size=(steps, model.n_inputs))


def assert_matches(estimates, expected):
    assert_allclose(estimates.log_likelihood, expected[0], **TOLERANCES)
    assert_allclose(estimates.means, expected[1], **TOLERANCES)
    assert_allclose(estimates.covariances, expected[2], **TOLERANCES)


@given(SEEDS, st.sampled_from([(1, 0, 1), (3, 2, 2), (2, 1, 3)]), st.sampled_from([0, 0.3, 1]))
def test_agrees_with_a_dense_gaussian(seed, dimensions, missing_rate):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng, *dimensions, radius=rng.uniform(0.3, 1.2))
    y, u = make_random_data(rng, model, int(rng.integers(1, 12)), missing_rate)
    assert_allclose(
        lg.log_likelihood(model, y, u), run_dense_smoother(model, y, u)[0], **TOLERANCES
    )
    assert_matches(lg.kalman_filter(model, y, u), run_dense_filter(model, y, u))
    assert_matches(lg.kalman_smoother(model, y, u), run_dense_smoother(model, y, u))


@given(SEEDS, st.integers(0, 2), st.integers(0, 2))
def test_singular_state_covariances(seed, noise_rank, initial_rank):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng).replace(
        W=make_random_covariance(rng, 3, noise_rank),
        Sigma0=make_random_covariance(rng, 3, initial_rank),
    )
    y, u = make_random_data(rng, model, 10, 0.2)
    assert_matches(lg.kalman_smoother(model, y, u), run_dense_smoother(model, y, u))


def test_noise_free_outputs():
    rng = np.random.default_rng(0)
    model = make_random_model(rng).replace(V=np.zeros((2, 2)))
    y, u = make_random_data(rng, model, 10, 0.2)
    assert_matches(lg.kalman_smoother(model, y, u), run_dense_smoother(model, y, u))


@pytest.mark.parametrize("missing_rate", [0, 0.002, 0.3])
def test_agrees_with_statsmodels_across_chunks(missing_rate):
    rng = np.random.default_rng(1)
    model = make_random_model(rng)
    y, u = make_random_data(rng, model, 9000, missing_rate)
    reference = run_statsmodels_smoother(model, y, u)
    filtered = (reference.llf, reference.filtered_state.T, reference.filtered_state_cov.T)
    assert_matches(lg.kalman_filter(model, y, u), filtered)
    smoothed = (reference.llf, reference.smoothed_state.T, reference.smoothed_state_cov.T)
    assert_matches(lg.kalman_smoother(model, y, u), smoothed)


@pytest.mark.parametrize(
    "lengths", [[1, 7, 100], [30] * 20, [150] * 130, list(range(1, 300, 2)), [5000] + [3] * 40]
)
@pytest.mark.parametrize("function", [lg.kalman_filter, lg.kalman_smoother])
def test_a_list_of_sequences_equals_separate_calls(lengths, function):
    rng = np.random.default_rng(2)
    model = make_random_model(rng, radius=1.05)
    pairs = [make_random_data(rng, model, n, 0.2 * (i % 9 == 8)) for i, n in enumerate(lengths)]
    y, u = map(list, zip(*pairs, strict=True))
    joint = function(model, y, u)
    separate = [function(model, *pair) for pair in pairs]
    assert_allclose(joint.log_likelihood, sum(estimates.log_likelihood for estimates in separate))
    assert_allclose(lg.log_likelihood(model, y, u), joint.log_likelihood)
    for means, covariances, estimates in zip(joint.means, joint.covariances, separate, strict=True):
        assert_allclose(means, estimates.means, **TOLERANCES)
        assert_allclose(covariances, estimates.covariances, **TOLERANCES)


@given(SEEDS)
def test_a_similarity_transform_changes_only_the_states(seed):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng)
    P = 10.0 ** rng.uniform(-6, 6, (3, 1)) * make_random_transform(rng, 3)
    y, u = make_random_data(rng, model, 40, 0.2)
    for function in (lg.kalman_filter, lg.kalman_smoother):
        before = function(model, y, u)
        after = function(model.transformed(P), y, u)
        inverse = np.linalg.inv(P)
        expected = (
            after.log_likelihood,
            after.means @ inverse.T,
            inverse @ after.covariances @ inverse.T,
        )
        assert_matches(before, expected)


@given(SEEDS)
def test_rescaled_outputs_shift_the_likelihood_by_the_jacobian(seed):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng)
    scale = 10.0 ** rng.uniform(-9, 9, 2)
    y, u = make_random_data(rng, model, 30)
    rescaled = model.replace(
        C=scale[:, None] * model.C,
        D=scale[:, None] * model.D,
        V=np.outer(scale, scale) * model.V,
        output_offset=scale * model.output_offset,
    )
    expected = lg.log_likelihood(model, y, u) - 30 * np.log(scale).sum()
    assert_allclose(lg.log_likelihood(rescaled, y * scale, u), expected, **TOLERANCES)


def test_a_diffuse_initial_state_with_a_precise_sensor_matches_exact_arithmetic():
    model = lg.Model(
        A=[[1, 1], [0, 1]], C=[1, 0], W=1e-8 * np.eye(2), V=1e-8, Sigma0=1e8 * np.eye(2)
    )
    smoothed = lg.kalman_smoother(model, np.arange(6.0))
    with mpmath.workdps(60):  # the precision matrix of all twelve states, inverted
        step = mpmath.matrix([[-1, -1, 1, 0], [0, -1, 0, 1]])
        precision = mpmath.zeros(12)
        precision[:2, :2] = mpmath.eye(2) * mpmath.mpf("1e-8")
        for t in range(0, 12, 2):
            precision[t, t] += 10**8
            if t < 10:
                precision[t : t + 4, t : t + 4] += step.T * step * 10**8
        exact = np.diag(np.array((precision**-1).tolist(), dtype=float))
    assert_allclose(np.einsum("tii->ti", smoothed.covariances).ravel(), exact, rtol=1e-6)


def test_published_nile_likelihoods():
    flow = nile.load_pandas().data["volume"]
    level = lg.Model(A=1, C=1, V=15099, W=1469.1, Sigma0=1e7)
    assert lg.log_likelihood(level, flow) == pytest.approx(-641.585578, abs=1e-6)
    flow.iloc[[2, 9]] = np.nan
    level = lg.Model(A=1, C=1, V=15124.131, W=1385.066, x0=1120, Sigma0=100)
    assert lg.log_likelihood(level, flow) == pytest.approx(-625.167591, abs=1e-6)


def test_results_are_laid_out_like_y():
    rng = np.random.default_rng(3)
    model = make_random_model(rng)
    y, u = rng.normal(size=(2, 4, 5, 2))
    batch = lg.kalman_filter(model, y, u)
    assert batch.means.shape == (4, 5, 3)
    assert batch.covariances.shape == (4, 5, 3, 3)
    assert type(batch.means) is np.ndarray
    assert type(batch.log_likelihood) is float
    list_estimates = lg.kalman_filter(model, [pd.DataFrame(part) for part in y], list(u))
    assert isinstance(list_estimates.means, list)
    assert_allclose(list_estimates.means, batch.means)
    assert_allclose(lg.kalman_filter(model, y[1].tolist(), u[1]).means, batch.means[1])


def test_a_new_sequence_length_does_not_recompile(compilations):
    model = lg.Model(A=0.5, C=1, W=1, V=1)
    lg.log_likelihood(model, np.zeros(5000))
    compilations.clear()
    for steps in (3, 700, 20_000):
        lg.log_likelihood(model, np.zeros(steps))
    assert compilations == []


def test_a_singular_innovation_covariance_raises():
    with pytest.raises(lg.ModelError, match="singular at sequence 0, step 1"):
        lg.log_likelihood(lg.Model(A=0.5, C=1, W=0, V=0, Sigma0=1), [1.0, 0.5])


def test_overflow_raises():
    model = lg.Model(A=np.diag([0.5, 3]), C=[1, 0], W=np.eye(2), V=1, Sigma0=np.eye(2))
    with pytest.raises(lg.ModelError, match="overflows at sequence 0"):
        lg.kalman_filter(model, np.zeros(2000))


def test_a_call_caches_its_kernel_without_changing_settings_or_importing_book_tools(tmp_path):
    code = """
import sys, jax, scipy.linalg, threadpoolctl
before = dict(jax.config.values), threadpoolctl.threadpool_info()
import lgpomdp as lg
lg.log_likelihood(lg.Model(A=0.5, C=1, W=1, V=1), [1.0])
assert (dict(jax.config.values), threadpoolctl.threadpool_info()) == before
assert not {"sympy", "matplotlib", "sphinx"} & set(sys.modules)
"""
    environment = {"XDG_CACHE_HOME": str(tmp_path), "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)
    assert list(tmp_path.glob("lgpomdp/executables/filter_chunk-*"))


def test_steady_state_gains_are_stored_once_per_missing_value_pattern():
    model = lg.Model(A=0.5, C=[[1], [2]], W=1, V=np.eye(2))
    y = lg.simulate(model, steps=8192, seed=0).y
    y[4096:, 1] = np.nan
    with numerical_context():
        (stream,) = pack_for_tape(read_sequences(y))
        tape = ForwardTape(
            flatten_system(model.system), Dimensions.from_system(model.system), stream
        )
    assert (
        len({id(outputs.per_segment) for outputs, _ in tape.iterate_outputs()}) == 4
    )  # two transient chunks and two steady states


def test_the_smoother_is_accurate_after_a_covariance_underflows():
    """Without process noise the first state's posterior is that of a regression."""
    A = np.array([[0.9, 0.2], [-0.2, 0.7]])
    C = np.array([[1, 0], [0.3, 1]])
    V = np.diag([0.2, 0.1])
    model = lg.Model(A=A, C=C, W=np.zeros((2, 2)), V=V, Sigma0=np.eye(2))
    rows = [C @ np.linalg.matrix_power(A, t) for t in range(300)]
    expected = np.linalg.inv(np.eye(2) + sum(row.T @ np.linalg.solve(V, row) for row in rows))
    assert_allclose(lg.kalman_smoother(model, np.zeros((3000, 2))).covariances[0], expected)
