import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import make_random_model, make_random_transform

import lgpomdp as lg
from lgpomdp.linear.similarity import build_transform_from_rows


@given(st.integers(0, 2**32), st.integers(1, 8), st.integers(0, 2), st.integers(1, 3))
def test_recovers_the_transform(seed, n, p, q):
    rng = np.random.default_rng(seed)
    other = make_random_model(rng, n, p, q)
    P = make_random_transform(rng, n)
    model = other.transformed(P)
    np.testing.assert_allclose(model.A @ P, P @ other.A, atol=1e-10)
    np.testing.assert_allclose(model.W, P @ other.W @ P.T, atol=1e-10)
    np.testing.assert_allclose(lg.find_transform(model, other), P, atol=1e-7)
    np.testing.assert_allclose(build_transform_from_rows(model, other), P, atol=1e-5)


def test_recovers_a_badly_scaled_transform_of_the_vehicle():
    car = lg.vehicle_model()
    P = np.diag([1e-6, 1e3, 1.0, 1e5])
    estimated_P = lg.find_transform(car.transformed(P), car)
    np.testing.assert_allclose(np.linalg.solve(P, estimated_P), np.eye(4), atol=1e-7)


@pytest.mark.parametrize("name", ["A", "B", "C", "D", "W", "V", "x0", "Sigma0", "output_offset"])
def test_a_difference_in_any_array_raises(name):
    rng = np.random.default_rng(0)
    model = make_random_model(rng)
    changed = np.array(getattr(model, name))
    changed.flat[0] += 0.01
    other = model.replace(**{name: changed}).transformed(make_random_transform(rng, 3))
    with pytest.raises(lg.NoTransformError, match="No transform exists"):
        lg.find_transform(model, other)


def test_dynamics_only_ignores_the_noise_covariances():
    model = make_random_model(np.random.default_rng(0))
    P = lg.find_transform(model, model.replace(V=2 * model.V), dynamics_only=True)
    np.testing.assert_allclose(P, np.eye(3), atol=1e-10)


def test_the_error_names_the_cause():
    unobservable = lg.Model(A=np.diag([0.8, 0.5]), C=[1, 0], W=np.eye(2), V=1)
    with pytest.raises(lg.NoTransformError, match="second model is not observable"):
        lg.find_transform(unobservable.replace(C=[1, 1]), unobservable)
    with pytest.raises(lg.NoTransformError, match="1 and 2 states"):
        lg.find_transform(lg.Model(A=0.8, C=1, W=1, V=1), unobservable)
    with pytest.raises(lg.ModelError, match="P is singular"):
        unobservable.transformed(np.ones((2, 2)))
