import numpy as np
import pytest
import scipy.signal
from oracles import build_joint_gaussian, make_random_model

import lgpomdp as lg


def test_samples_have_the_joint_gaussian_moments():
    rng = np.random.default_rng(0)
    model = make_random_model(rng)
    u = rng.normal(size=(4, 2))
    _, mean, _, _, covariance = build_joint_gaussian(model, u)
    y = lg.simulate(model, np.tile(u, (40_000, 1, 1)), seed=1).y.reshape(40_000, -1)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (y - mean).T)
    np.testing.assert_allclose(whitened.mean(1), 0, atol=0.02)
    np.testing.assert_allclose(np.cov(whitened), np.eye(8), atol=0.03)


def test_the_mean_response_agrees_with_scipy():
    rng = np.random.default_rng(1)
    model = make_random_model(rng).replace(state_offset=None, output_offset=None)
    inputs = [rng.normal(size=(length, 2)) for length in (2, 5000, 30, 700)]
    trajectories = lg.simulate(model, inputs, noise=False)
    for u, x, y in zip(inputs, trajectories.x, trajectories.y, strict=True):
        _, outputs, states = scipy.signal.dlsim(
            (model.A, model.B, model.C, model.D, 1), u, x0=model.x0
        )
        np.testing.assert_allclose(x, states, atol=1e-10)
        np.testing.assert_allclose(y, outputs, atol=1e-10)


@pytest.mark.parametrize("order", [1, 40, 130])
def test_sequences_of_any_length_restart_at_any_order(order):
    rng = np.random.default_rng(order)
    model = make_random_model(rng, order)
    inputs = [rng.normal(size=(length, 2)) for length in [1, *rng.integers(1, 14, 30), 1]]
    for u, x in zip(inputs, lg.simulate(model, inputs, noise=False).x, strict=True):
        np.testing.assert_allclose(
            x, [model.x0, *(x @ model.A.T + u @ model.B.T + model.state_offset)[:-1]], 1e-9
        )
    np.testing.assert_array_equal(lg.simulate(model, inputs[0], noise=False).x, [model.x0])


def test_an_unexcited_unstable_mode_stays_zero():
    model = lg.Model(A=np.diag([3, 0.5]), C=[1, 1], W=np.diag([0, 1]), V=1, Sigma0=np.zeros((2, 2)))
    assert not lg.simulate(model, steps=5000, seed=0).x[:, 0].any()


def test_a_seed_is_reproducible_and_steps_set_the_shape():
    model = lg.Model(A=0.5, C=1, W=1, V=1)
    first, second = (lg.simulate(model, steps=7, sequences=3, seed=4).y for _ in range(2))
    assert first.shape == (3, 7, 1)
    np.testing.assert_array_equal(first, second)


def test_overflow_and_missing_inputs_raise():
    with pytest.raises(lg.ModelError, match="overflows at sequence 0"):
        lg.simulate(lg.Model(A=2, C=1, W=1, V=1, Sigma0=1), steps=2000, seed=0)
    with pytest.raises(lg.DataError, match="u was not given"):
        lg.simulate(lg.vehicle_model(), steps=10)
