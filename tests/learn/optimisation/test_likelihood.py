"""The gradient and the information, against finite differences of a dense Gaussian."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import build_joint_gaussian, make_random_model, run_dense_smoother

import lgpomdp as lg
from lgpomdp._numerics.context import numerical_context
from lgpomdp.data.sequences import read_sequences
from lgpomdp.kalman import adjoint
from lgpomdp.kalman.information import Workspace
from lgpomdp.kalman.system import Dimensions, flatten_system
from lgpomdp.learn.optimisation.likelihood import Evaluation, Likelihood

DIMENSIONS = Dimensions(4, 1, 2)


@pytest.fixture(autouse=True)
def _use_numerical_context():
    with numerical_context():
        yield


def draw_flat_systems(rng, count=1):
    return np.column_stack(
        [flatten_system(make_random_model(rng, *DIMENSIONS).system) for _ in range(count)]
    )


def build_model(vector):
    return lg.Model.from_system(DIMENSIONS.split(vector))


def evaluate_likelihood(vector, y, u, with_burn_in=False):
    likelihood = Likelihood(read_sequences(y, u), with_burn_in=with_burn_in, workspace=Workspace())
    return Evaluation(likelihood, vector, DIMENSIONS)


def compute_central_difference(function, vector, direction, step=1e-6):
    return (function(vector + step * direction) - function(vector - step * direction)) / (2 * step)


def make_ragged_data(rng, lengths, missing_fraction):
    y = [
        np.where(rng.random((n, 2)) < missing_fraction, np.nan, rng.normal(size=(n, 2)))
        for n in lengths
    ]
    return y, [rng.normal(size=(n, 1)) for n in lengths]


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.3]))
def test_gradient_matches_dense_gaussian(seed, missing_fraction):
    rng = np.random.default_rng(seed)
    vector, direction = draw_flat_systems(rng, 2).T
    y, u = make_ragged_data(rng, rng.integers(1, 9, 14), missing_fraction)

    def compute_dense_value(vector):
        return sum(
            run_dense_smoother(build_model(vector), *pair)[0] for pair in zip(y, u, strict=True)
        )

    evaluation = evaluate_likelihood(vector, y, u)
    assert_allclose(evaluation.value, compute_dense_value(vector))
    assert_allclose(
        evaluation.compute_gradient() @ direction,
        compute_central_difference(compute_dense_value, vector, direction),
        rtol=1e-5,
    )


@pytest.mark.parametrize("with_burn_in", [False, True])
@pytest.mark.parametrize("lengths", [[3500], range(150, 270)])
def test_gradient_is_correct_with_recomputed_chunks(lengths, with_burn_in, monkeypatch):
    monkeypatch.setattr(adjoint, "MAX_RECORDED_CHUNKS", 1)
    rng = np.random.default_rng(1)
    vector, direction = draw_flat_systems(rng, 2).T
    y, u = make_ragged_data(rng, lengths, 0.001)
    expected = compute_central_difference(
        lambda vector: evaluate_likelihood(vector, y, u, with_burn_in).value, vector, direction
    )
    assert_allclose(
        evaluate_likelihood(vector, y, u, with_burn_in).compute_gradient() @ direction,
        expected,
        rtol=1e-5,
    )


@pytest.mark.parametrize("with_burn_in", [False, True])
def test_mean_information_matches_dense_gaussian(with_burn_in):
    rng = np.random.default_rng(2)
    vector = draw_flat_systems(rng)[:, 0]
    directions = draw_flat_systems(rng, 35)
    u = rng.normal(size=(12, 1))
    y = lg.simulate(
        build_model(evaluate_likelihood(vector, u * [1, 1], u, with_burn_in).vector),
        [u] * 4000,
        seed=rng,
    ).y
    for part in y:
        part[3, 0] = part[7] = np.nan
    is_observed = ~np.isnan(y[0].ravel())

    def compute_moments(vector):
        _, mean, _, _, covariance = build_joint_gaussian(
            build_model(evaluate_likelihood(vector, y[0], u, with_burn_in).vector), u
        )
        return np.column_stack([mean[is_observed], covariance[np.ix_(is_observed, is_observed)]])

    precision = np.linalg.inv(compute_moments(vector)[:, 1:])
    changes = np.array(
        [
            compute_central_difference(compute_moments, vector, direction)
            for direction in directions.T
        ]
    )
    means = changes[..., 0]
    covariances = precision @ changes[..., 1:]
    expected = means @ precision @ means.T + np.einsum("aij,bji->ab", covariances, covariances) / 2
    actual = evaluate_likelihood(vector, y, [u] * len(y), with_burn_in).compute_information(
        directions
    ) / len(y)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert_allclose(actual / scale, expected / scale, atol=0.03)


def test_exact_and_sampled_information_match_hessian():
    rng = np.random.default_rng(3)
    vector, direction = draw_flat_systems(rng, 2).T
    u = rng.normal(size=(70_000, 1))
    y = lg.simulate(build_model(vector), u, seed=rng).y
    curvature = -compute_central_difference(
        lambda point: evaluate_likelihood(point, y, u).compute_gradient() @ direction,
        vector,
        direction,
    )
    evaluation = evaluate_likelihood(vector, y, u)
    exact, estimated = (
        evaluation.compute_information(direction[:, None], exact=e) for e in (True, False)
    )
    assert exact != estimated
    assert_allclose([exact.item(), estimated.item()], curvature, rtol=0.05)


@pytest.mark.parametrize("shape", [(1, 4000), (40, 100)])
def test_imputed_gaps_approximate_exact_information(shape):
    rng = np.random.default_rng(4)
    vector = draw_flat_systems(rng)[:, 0]
    directions = draw_flat_systems(rng, 40)
    u = rng.normal(size=(*shape, 1))
    y = lg.simulate(build_model(vector), u, seed=rng).y
    evaluation = evaluate_likelihood(vector, np.where(rng.random(y.shape) < 0.15, np.nan, y), u)
    exact, estimated = (evaluation.compute_information(directions, exact=e) for e in (True, False))
    assert 1e-3 < np.linalg.norm(estimated - exact) / np.linalg.norm(exact) < 0.2
    assert_allclose(estimated.diagonal(), exact.diagonal(), rtol=0.3)


def test_burn_in_covariance_matches_riccati_solution():
    rng = np.random.default_rng(4)
    model = make_random_model(rng, *DIMENSIONS).replace(Sigma0=np.zeros((4, 4)))
    evaluation = evaluate_likelihood(
        flatten_system(model.system), *make_ragged_data(rng, [5], 0), with_burn_in=True
    )
    assert_allclose(
        evaluation.system.Sigma0, lg.solve_riccati(model).predicted_covariance, atol=1e-6
    )
