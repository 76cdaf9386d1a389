"""Parameter counts and covariances, against statsmodels, closed forms and repeated simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import OSCILLATOR, simulate_data
from statsmodels.tsa.arima.model import ARIMA

import lgpomdp as lg
from lgpomdp.data.sequences import read_sequences
from lgpomdp.learn.black_box.problem import Restriction, count_identifiable_parameters
from lgpomdp.learn.options import CovarianceConstraint
from lgpomdp.systems.random import make_random_system

PRIOR = lg.Prior(A=OSCILLATOR.A, B=OSCILLATOR.B, C=OSCILLATOR.C, A_std=0.1 * np.eye(2), B_std=0)


def stack_dynamics(model):
    return np.block([[model.A, model.B], [model.C, model.D]])


def compute_transfer_function(dynamics, order, z):
    (A, B), (C, D) = (np.hsplit(rows, [order]) for rows in np.vsplit(dynamics, [order]))
    return C @ np.linalg.solve(z * np.eye(order) - A, B) + D


def compute_response_stds(result, z):
    """The stds of the real transfer function at ``z``, by complex-step differentiation."""
    dynamics = stack_dynamics(result.model)
    changes = [
        compute_transfer_function(dynamics + 1e-20j * change, result.model.order, z).imag / 1e-20
        for change in np.moveaxis(result.dynamics_factor, 2, 0)
    ]
    return np.linalg.norm(changes, axis=0)


@pytest.mark.parametrize("options", [{"order": 2}, {"prior": PRIOR}])
def test_dynamics_factor_reproduces_gain_and_pole_stds(options):
    y, u = simulate_data(OSCILLATOR)
    result = lg.fit(y, u, **options)
    assert_allclose(compute_response_stds(result, 1.0), result.gain_stds, rtol=1e-8)
    # The real part of a complex pair is half the trace.
    real_part_std = np.linalg.norm(np.trace(result.dynamics_factor[:2, :2])) / 2
    assert real_part_std == pytest.approx(result.pole_stds[0, 0], rel=1e-6)


def test_dynamics_factor_has_rank_of_transfer_function_and_small_entries():
    result = lg.fit(*simulate_data(OSCILLATOR), order=2)
    assert result.dynamics_factor.shape == (3, 3, 4)  # two poles, one zero and a gain
    assert np.abs(result.dynamics_factor).max() < 0.05 * np.abs(stack_dynamics(result.model)).max()
    assert not result.dynamics_factor[2, 2].any()  # D is fixed
    assert result.estimate_covariance is None
    assert result.prior is None


def test_response_stds_match_empirical_errors():
    model = OSCILLATOR.replace(C=[30, 0], V=40.0)
    points = (-1.0, 0.5, 2.0)
    z_scores = []
    for seed in range(40):
        y, u = simulate_data(model, 500, seed=seed)
        result = lg.fit(y, 5 * u, order=2, feedthrough=False)
        for z in points:
            expected = compute_transfer_function(stack_dynamics(model), 2, z) / 5
            actual = compute_transfer_function(stack_dynamics(result.model), 2, z)
            z_scores.append((actual - expected) / compute_response_stds(result, z))
    rms = np.sqrt(np.mean(np.reshape(z_scores, (-1, len(points))) ** 2, axis=0))
    assert_allclose(rms, 1, atol=0.3)


def test_count_and_std_match_statsmodels_arma():
    y, _ = simulate_data(lg.Model(A=0.8, C=1, W=1, V=1), 2000)
    expected = ARIMA(y, order=(1, 0, 1)).fit(cov_type="oim")
    result = lg.fit(y, order=1)
    assert result.parameter_count == len(expected.params) + 1  # x0 is estimated too
    assert result.observation_count == expected.nobs
    assert np.linalg.norm(result.dynamics_factor[0, 0]) == pytest.approx(expected.bse[1], rel=0.05)


@pytest.mark.parametrize(("n", "p", "q"), [(2, 1, 1), (3, 1, 2), (1, 2, 3), (2, 0, 2)])
@pytest.mark.parametrize("is_diagonal", [False, True])
def test_parameter_count_is_rank_of_moment_jacobian(n, p, q, is_diagonal):
    model = make_random_system(n, p, q, 0)
    rng = np.random.default_rng(0)
    u = rng.normal(size=(40, p))
    shapes = [(n, n), (n, p + 1), (q, n), (q, p + 1), (n, n), (q, q), (n,)]
    sizes = [int(np.prod(shape)) for shape in shapes]

    def compute_moments(vector):
        """The outputs' mean, and their stationary autocovariances."""
        parts = np.split(vector, np.cumsum(sizes)[:-1])
        A, B, C, D, W, V, state = map(np.reshape, parts, shapes, strict=True)
        moments = []
        for inputs in np.column_stack([u, np.ones(len(u))]):
            moments.append(C @ state + D @ inputs)
            state = A @ state + B @ inputs
        Sigma = np.linalg.solve(np.eye(n * n) - np.kron(A, A), (W + W.T).ravel()).reshape(n, n)
        moments.append(C @ Sigma @ C.T + (np.diag(np.diag(V)) if is_diagonal else V + V.T))
        moments += [C @ np.linalg.matrix_power(A, lag) @ Sigma @ C.T for lag in range(1, 9)]
        return np.concatenate(moments, axis=None)

    point = np.concatenate([model.A.ravel(), rng.normal(size=sum(sizes[1:]))])
    jacobian = [compute_moments(point + step).imag for step in 1e-20j * np.eye(len(point))]
    data = read_sequences(rng.normal(size=(40, q)), u if p else None)
    V = CovarianceConstraint(is_diagonal=is_diagonal)
    count = count_identifiable_parameters(data, n, V, Restriction(np.ones(p, dtype=bool)))
    assert count == np.linalg.matrix_rank(jacobian, rtol=1e-11)


def test_estimate_covariance_matches_bayesian_regression():
    """With a noise-free sensor and known noise, the posterior of A and B is Gaussian."""
    u = 2 + np.random.default_rng(0).normal(size=(60, 1))
    y = lg.simulate(lg.Model(A=0.6, B=1, C=1, W=1, V=0), u, seed=1).y
    prior = lg.Prior(A=0.3, A_std=0.1, B=1, B_std=0.5, C=1, x0=0, Sigma0=1, output_offset=0)
    result = lg.fit(y, u, prior=prior, W=1, V=0)
    regressors = np.hstack([y[:-1], u[:-1]])
    expected = np.linalg.inv(np.diag([100.0, 4.0]) + regressors.T @ regressors)
    assert_allclose(result.estimate_covariance, expected, rtol=1e-6)
    assert_allclose(result.dynamics_factor[0] @ result.dynamics_factor[0].T, expected, rtol=1e-6)
    assert result.parameter_count == 2


def test_estimate_covariance_is_in_units_of_physical_parameters():
    prior = lg.PhysicalPrior(
        lambda a, b: {"A": a / 10, "B": 3 * b, "C": 1},
        {"a": (6, 2), "b": (0.5, 0.2)},
        time="discrete",
    )
    result = lg.fit(*simulate_data(lg.Model(A=0.7, B=1, C=1, W=0.1, V=0.1)), prior=prior)
    variances = [estimate.std**2 for estimate in result.estimates]
    assert_allclose(np.diag(result.estimate_covariance), variances)
    factor = result.dynamics_factor[0] * [[10], [1 / 3]]
    assert_allclose(result.estimate_covariance, factor @ factor.T, rtol=1e-6)
    assert result.parameter_count == 5  # a, b, x0, W and V
    assert result.prior is None


def test_prior_without_uncertain_entries_gives_empty_covariances(tmp_path):
    prior = lg.Prior(A=OSCILLATOR.A, B=OSCILLATOR.B, C=OSCILLATOR.C, A_std=0, B_std=0)
    lg.fit(*simulate_data(OSCILLATOR), prior=prior).save(tmp_path / "model.json")
    result = lg.load(tmp_path / "model.json")
    assert result.estimate_covariance.size == 0
    assert result.dynamics_factor.shape == (3, 3, 0)
    assert not result.gain_stds.any()
