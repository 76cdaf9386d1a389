"""The recursions, against enumeration, the Kalman filter, finite differences and identities."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm

import lgpomdp as lg
from lgpomdp.density.grid import Grid
from lgpomdp.density.likelihood import Likelihood
from lgpomdp.density.recursion import BAND_WIDTH, CHUNK_LENGTH
from lgpomdp.density.series import ObservationSeries

GRID = Grid(-1.0, 1.0, 32)
SEEDS = st.integers(0, 2**32)
ACTION_COUNTS = st.sampled_from([1, 3])
# Some totals exceed one chunk, and one length starts a sequence exactly at a chunk boundary.
LENGTHS = st.lists(
    st.sampled_from([1, 2, 7, 300, CHUNK_LENGTH, CHUNK_LENGTH + 76]), min_size=1, max_size=3
)


def make_random_problem(rng, lengths, action_count=1):
    """A likelihood with missing values, and an unnormalised transition matrix."""
    is_first = np.concatenate([np.arange(length) == 0 for length in [*lengths, 3]])
    z = np.where(rng.random(len(is_first)) < 0.2, np.nan, rng.normal(0, 0.5, len(is_first)))
    actions = rng.integers(action_count, size=len(z))
    series = ObservationSeries(z, is_first, 0.2, (0.1, 0.4), actions, action_count)
    return Likelihood(series, GRID), rng.random((32 * action_count, 32)) / 16


def filter_in_log_space(series, grid, K):
    """Each step's log-likelihood term, and each state's mean and variance in cell indices."""
    rows = []
    indices = np.arange(grid.cell_count)
    log_initial = norm.logpdf(grid.points, *series.initial)
    matrices = K.reshape(-1, grid.cell_count, grid.cell_count)
    for z, is_first, action in zip(series.z, series.is_first, series.step_actions, strict=True):
        if is_first:
            log_prior = log_initial - logsumexp(log_initial)
        log_joint = log_prior + np.nan_to_num(norm.logpdf(z, grid.points, series.obs_std))
        log_term = logsumexp(log_joint)
        alpha = np.exp(log_joint - log_term)
        mean = alpha @ indices
        rows.append((log_term, mean, alpha @ (indices - mean) ** 2))
        log_prior = np.log(alpha @ matrices[action])
    return np.transpose(rows)


def test_value_equals_the_sum_over_all_paths():
    grid = Grid(-1.0, 1.0, 4)
    z = np.array([[0.3, np.nan, -0.8, 1.4], [np.nan, 0.1, 0.2, -0.5]])
    K = np.random.default_rng(0).random((4, 4))
    x = grid.points
    initial = norm.pdf(x, 0.2, 0.6) / norm.pdf(x, 0.2, 0.6).sum()
    paths = np.array(list(itertools.product(range(4), repeat=4)))
    prior = initial[paths[:, 0]] * K[paths[:, :-1], paths[:, 1:]].prod(1)
    expected = sum(np.log(prior @ np.nanprod(norm.pdf(row, x[paths], 0.5), axis=1)) for row in z)
    value = Likelihood(ObservationSeries.from_batch(z, 0.5, (0.2, 0.6)), grid).evaluate(K).value
    assert value == pytest.approx(expected, abs=1e-12)


@given(SEEDS, st.floats(-0.8, 0.8), st.floats(0.15, 0.5))
def test_value_equals_the_kalman_likelihood(seed, a, obs_std):
    model = lg.Model(A=a, C=1, W=0.3**2, V=obs_std**2, x0=0.2, Sigma0=0.25)
    rng = np.random.default_rng(seed)
    z = np.where(rng.random((2, 700)) < 0.1, np.nan, rng.normal(0, 0.4, (2, 700)))
    grid = Grid(-4.0, 4.0, 128)
    K = grid.cell_width * norm.pdf(grid.points, a * grid.points[:, None], 0.3)
    value = Likelihood(ObservationSeries.from_batch(z, obs_std, (0.2, 0.5)), grid).evaluate(K).value
    assert value == pytest.approx(lg.log_likelihood(model, z[..., None]), abs=1e-8)


def test_value_with_actions_equals_the_sum_over_all_paths():
    grid = Grid(-1.0, 1.0, 4)
    z = np.array([[0.3, np.nan, -0.8, 1.4], [0.6, 0.1, 0.2, -0.5]])
    actions = np.array([[2, 0, 1, 1], [0, 0, 2, 1]])
    K = np.random.default_rng(0).random((3, 4, 4))
    x = grid.points
    initial = norm.pdf(x, 0.2, 0.6) / norm.pdf(x, 0.2, 0.6).sum()
    paths = np.array(list(itertools.product(range(4), repeat=4)))
    expected = 0.0
    for row, row_actions in zip(z, actions, strict=True):
        prior = initial[paths[:, 0]] * K[row_actions[:-1], paths[:, :-1], paths[:, 1:]].prod(1)
        expected += np.log(prior @ np.nanprod(norm.pdf(row, x[paths], 0.5), axis=1))
    series = ObservationSeries.from_batch(z, 0.5, (0.2, 0.6))
    likelihood = Likelihood(series._replace(actions=actions.ravel(), action_count=3), grid)
    assert likelihood.evaluate(K.reshape(12, 4)).value == pytest.approx(expected, abs=1e-12)


@given(SEEDS, LENGTHS, ACTION_COUNTS)
def test_noise_gradient_matches_a_central_difference(seed, lengths, action_count):
    likelihood, K = make_random_problem(np.random.default_rng(seed), lengths, action_count)
    step = 1e-5
    upper, lower = (
        Likelihood(likelihood.series._replace(obs_std=0.2 * np.exp(size)), GRID).evaluate(K).value
        for size in (step, -step)
    )
    evaluation = likelihood.evaluate(K, with_noise=True)
    expected = (upper - lower) / (2 * step)
    assert evaluation.noise_gradient == pytest.approx(expected, rel=1e-5, abs=1e-5)
    segment_sum = sum(batch.log_obs_std.sum() for batch in evaluation.iterate_segment_gradients())
    assert segment_sum == pytest.approx(evaluation.noise_gradient)
    np.testing.assert_allclose(evaluation.gradient, likelihood.evaluate(K).gradient, rtol=1e-12)


@given(SEEDS, LENGTHS, ACTION_COUNTS)
def test_derivatives_match_central_differences(seed, lengths, action_count):
    rng = np.random.default_rng(seed)
    likelihood, K = make_random_problem(rng, lengths, action_count)
    p = rng.normal(size=(30, len(K))) / 8  # more directions than DIRECTION_BLOCK_SIZE
    q = rng.normal(size=(30, 32)) / 8
    weights = rng.normal(size=30) / 30
    step = 1e-5
    direction = (weights * p.T) @ q
    centre, upper, lower = (likelihood.evaluate(K + size * direction) for size in (0, step, -step))
    expected = (upper.value - lower.value) / (2 * step)
    assert np.vdot(centre.gradient, direction) == pytest.approx(expected, rel=1e-5, abs=1e-6)
    expected = np.einsum("ay,yx,ax->a", p, upper.gradient - lower.gradient, q) / (2 * step)
    actual = centre.compute_hessian(p, q) @ weights
    np.testing.assert_allclose(actual, expected, atol=1e-6 * abs(expected).max())


@given(SEEDS, LENGTHS, st.floats(0.1, 10))
def test_scaling_identities_hold(seed, lengths, factor):
    likelihood, K = make_random_problem(np.random.default_rng(seed), lengths)
    evaluation = likelihood.evaluate(K)
    count = likelihood.transition_count
    expected = evaluation.value + count * np.log(factor)
    assert likelihood.evaluate(factor * K).value == pytest.approx(expected, abs=1e-8)
    assert np.vdot(evaluation.gradient, K) == pytest.approx(count)
    hessian = evaluation.compute_hessian(np.eye(32), K)  # K is the sum of these directions
    np.testing.assert_allclose(hessian.sum(1), -(evaluation.gradient * K).sum(1), atol=1e-9 * count)


@given(SEEDS, LENGTHS, ACTION_COUNTS)
def test_segment_gradients_sum_to_the_gradient(seed, lengths, action_count):
    likelihood, K = make_random_problem(np.random.default_rng(seed), lengths, action_count)
    batches = likelihood.evaluate(K).iterate_segment_gradients()
    gradients = np.concatenate([batch.K for batch in batches])
    np.testing.assert_allclose(gradients.sum(0), likelihood.evaluate(K).gradient, rtol=1e-9)


@pytest.mark.parametrize(
    ("obs_std", "min_probability", "missing_count", "expected_width"),
    [
        (0.02, 1e-7, 0, BAND_WIDTH),
        (0.033, 1e-7, 0, BAND_WIDTH),
        (0.05, 1e-7, 0, 96),
        (0.02, 1e-7, 9, 96),
        (0.033, 1e-60, 0, 96),
    ],
)
def test_band_is_used_only_if_it_is_accurate(
    obs_std, min_probability, missing_count, expected_width
):
    """The process noise is small, so the filtered state stays far from each outlier in z."""
    rng = np.random.default_rng(0)
    grid = Grid(-1.0, 1.0, 96)
    z = rng.normal(0.2, obs_std, (3, 800))
    z[:, ::10] = rng.uniform(-1.3, 1.3, (3, 80))
    z[0, 50 : 50 + missing_count] = np.nan
    K = grid.cell_width * norm.pdf(grid.points, grid.points[:, None], 0.015) + min_probability
    series = ObservationSeries.from_batch(z, obs_std, (0.2, 0.02))
    likelihood = Likelihood(series, grid)
    log_terms, *moments = filter_in_log_space(series, grid, K)
    assert likelihood.select_band_width(K) == expected_width
    np.testing.assert_allclose(likelihood.compute_log_terms(K), log_terms, atol=1e-6)
    np.testing.assert_allclose(likelihood.evaluate(K).log_terms, log_terms, atol=1e-6)
    np.testing.assert_allclose(likelihood.run_filter(K, with_moments=True)[1:], moments, atol=1e-4)


def test_band_selects_the_matrix_of_each_action():
    rng = np.random.default_rng(0)
    grid = Grid(-1.0, 1.0, 96)
    z = rng.normal(0.2, 0.05, (3, 800))
    means = np.concatenate([0.5 * grid.points + shift for shift in (0.0, 0.2)])
    K = grid.cell_width * norm.pdf(grid.points, means[:, None], 0.05) + 1e-7
    series = ObservationSeries.from_batch(z, 0.02, (0.2, 0.02))
    series = series._replace(actions=rng.integers(2, size=z.size), action_count=2)
    likelihood = Likelihood(series, grid)
    assert likelihood.select_band_width(K) == BAND_WIDTH
    expected = filter_in_log_space(series, grid, K)[0]
    np.testing.assert_allclose(likelihood.compute_log_terms(K), expected, atol=1e-6)


def test_first_value_far_from_the_prior_has_its_gaussian_log_density():
    series = ObservationSeries.from_batch(np.array([[0.9]]), 0.01, (-0.9, 0.01))
    value = Likelihood(series, Grid(-1.0, 1.0, 384)).evaluate(np.eye(384)).value
    assert value == pytest.approx(norm.logpdf(0.9, -0.9, np.hypot(0.01, 0.01)), abs=1e-6)


def test_distant_outlier_has_the_log_density_of_gaussian_noise():
    series = ObservationSeries.from_batch(np.array([[0.0, 1e4]]), 0.2, (0.0, 0.5))
    log_terms = Likelihood(series, GRID).compute_log_terms(np.full((32, 32), 1 / 32))
    expected = norm.logpdf(1e4, GRID.points[-1], 0.2) - np.log(32)
    assert log_terms[1] == pytest.approx(expected, abs=1e-5)


def test_new_lengths_cause_no_compilation(compilations):
    def compute_hessian(lengths):
        likelihood, K = make_random_problem(np.random.default_rng(0), lengths)
        likelihood.evaluate(K).compute_hessian(K[: len(lengths)], K[: len(lengths)])

    compute_hessian([2000])
    compilations.clear()
    compute_hessian([5, 9, 3000])
    compute_hessian([4])
    assert compilations == []
