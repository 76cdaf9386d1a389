"""The extended filter against the Kalman filter, SciPy's integrator and a particle filter."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lgpomdp as lg
from lgpomdp.experiments.particle_filter import estimate_log_likelihood
from lgpomdp.nonlinear.filtering import CHUNK_LENGTH
from lgpomdp.systems.nonlinear import make_problem


def build_linear_pair(seed):
    """A random linear model, and the same as a nonlinear one whose parameters are its entries."""
    rng = np.random.default_rng(seed)
    shapes = {"A": (2, 2), "B": (2, 1), "C": (2, 2), "D": (2, 1)}
    matrices = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    matrices["A"] *= 0.9 / np.abs(np.linalg.eigvals(matrices["A"])).max()
    values = {f"{k}{i}": v for k, matrix in matrices.items() for i, v in enumerate(matrix.flat)}

    def make_function(left, right):
        def evaluate(x, u, p):
            first, second = (
                jnp.array([v for k, v in p.items() if k[0] == name]).reshape(shapes[name])
                for name in (left, right)
            )
            return first @ x + second @ u

        return evaluate

    W_root = rng.normal(size=(2, 1))  # singular
    noise = {"W": W_root @ W_root.T, "V": np.array([[0.5, 0.2], [0.2, 0.3]])}
    functions = make_function("A", "B"), make_function("C", "D")
    prior = lg.NonlinearPrior(*functions, values, x0=[1, -1], x0_std=[2, 0], time="discrete")
    linear = lg.Model(**matrices, **noise, x0=[1, -1], Sigma0=np.diag([4.0, 0.0]))
    return linear, prior.model(n_inputs=1, **noise)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 2 * CHUNK_LENGTH), min_size=1, max_size=3))
def test_linear_model_gives_the_kalman_filter_and_smoother(seed, lengths):
    linear, nonlinear = build_linear_pair(seed)
    rng = np.random.default_rng(seed)
    u = [rng.normal(size=(length, 1)) for length in lengths]
    run = lg.simulate(linear, u, seed=seed)
    assert_allclose(np.vstack(lg.simulate(nonlinear, u, seed=seed).y), np.vstack(run.y), atol=1e-8)
    y = [np.where(rng.random(y.shape) < 0.2, np.nan, y) for y in run.y]
    for function in (lg.kalman_filter, lg.kalman_smoother):
        actual = function(nonlinear, y, u)
        expected = function(linear, y, u)
        assert actual.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-9)
        for name in ("means", "covariances"):
            moments = (np.concatenate(getattr(one, name)) for one in (actual, expected))
            assert_allclose(*moments, atol=1e-7)
    actual, expected = (lg.predict(model, y, u).table() for model in (nonlinear, linear))
    assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("method", ["hold", "linear", "cubic"])
def test_integration_matches_scipy(method):
    u = np.random.default_rng(0).normal(size=30)
    steps = np.arange(30)
    interpolate = {
        "hold": lambda t, step: u[step],
        "linear": lambda t, step: np.interp(t, steps, u),
        "cubic": lambda t, step: scipy.interpolate.CubicSpline(steps, u)(t),
    }[method]
    expected = [np.array([2.5, 0.0])]
    for step in steps[:-1]:
        solution = scipy.integrate.solve_ivp(
            lambda t, x, step=step: [x[1], -9 * np.sin(x[0]) + interpolate(t / 0.1, step)],
            (0.1 * step, 0.1 * (step + 1)),
            expected[-1],
            rtol=1e-11,
            atol=1e-12,
        )
        expected.append(solution.y[:, -1])
    prior = lg.NonlinearPrior(
        lambda x, u, p: jnp.array([x[1], -9 * jnp.sin(x[0]) + u[0]]),
        lambda x, u, p: x[0],
        {},
        x0=[2.5, 0],
        time="continuous",
        dt=0.1,
        input_interpolation=method,
    )
    assert_allclose(lg.simulate(prior.model(n_inputs=1), u, noise=False).x, expected, atol=1e-6)


def test_likelihood_matches_a_particle_filter():
    problem = make_problem("pendulum", seed=0, step_count=60)
    y, u = problem.train.y, problem.train.u
    expected = estimate_log_likelihood(problem.truth, y, u, particle_count=20_000, seed=0)
    assert lg.log_likelihood(problem.truth, y, u) == pytest.approx(expected, abs=0.3)


def test_particle_filter_matches_the_kalman_filter():
    linear, nonlinear = build_linear_pair(1)
    run = lg.simulate(linear, np.ones(20), seed=0)
    actual = estimate_log_likelihood(nonlinear, run.y, run.u, particle_count=20_000, seed=0)
    assert actual == pytest.approx(lg.log_likelihood(linear, run.y, run.u), abs=0.3)


def test_linearisation_at_the_upright_pendulum_is_the_matrix_exponential():
    model = make_problem("pendulum", seed=0, step_count=10).truth
    linear = model.linearise([np.pi, 0], [0])
    expected = scipy.linalg.expm(0.05 * np.array([[0, 1, 0], [9.81, -0.1, 1], [0, 0, 0]]))
    assert_allclose(np.hstack([linear.A, linear.B]), expected[:2], atol=1e-8)
    assert_allclose(linear.A @ [np.pi, 0] + linear.state_offset, [np.pi, 0], atol=1e-10)
    assert lg.closed_loop(linear, lg.design_lqg(linear, np.eye(2), 1.0)).stable
    assert_allclose(lg.to_control(linear, 0.05).A, linear.A)
    with pytest.raises(lg.ModelError, match="linearise"):
        lg.design_lqg(model, np.eye(2), 1.0)


def test_changed_global_variable_gives_a_new_model():
    gain = [0.5]
    prior = lg.NonlinearPrior(
        lambda x, u, p: gain[0] * x, lambda x, u, p: x, {}, x0=[1], time="discrete"
    )
    first = prior.model()
    gain[0] = 0.5 + 1e-12
    second = prior.model()
    assert lg.simulate(first, steps=2, noise=False).x[1] == 0.5
    assert lg.simulate(second, steps=2, noise=False).x[1] == gain[0]
    assert first != second
    assert second == prior.model()


def test_root_at_zero_has_a_finite_filter():
    prior = lg.NonlinearPrior(
        lambda x, u, p: 0.5 * x + jnp.sqrt(u) - 0.1 * jnp.sqrt(jnp.maximum(x - 100, 0)),
        lambda x, u, p: x,
        {},
        x0=[0],
        time="discrete",
    )
    assert np.isfinite(lg.log_likelihood(prior.model(n_inputs=1), np.ones(5), np.zeros(5)))


def test_constant_input_at_a_singularity_keeps_the_state_derivative():
    prior = lg.NonlinearPrior(
        lambda x, u, p: 0.5 * x + jnp.sqrt(u), lambda x, u, p: x, {}, x0=[0], time="discrete"
    )
    expected = lg.log_likelihood(lg.Model(A=0.5, C=1, W=1, V=1, Sigma0=1), np.ones(5))
    actual = lg.log_likelihood(prior.model(n_inputs=1), np.ones(5), np.zeros(5))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("function", [lg.log_likelihood, lg.kalman_smoother, lg.predict])
@pytest.mark.parametrize("role", ["dynamics", "output"])
def test_nan_names_the_function_and_the_step(function, role):
    def take_root(x, u, p):
        return 0.5 * x + jnp.sqrt(u)

    def halve(x, u, p):
        return 0.5 * x

    functions = (take_root, halve) if role == "dynamics" else (halve, take_root)
    model = lg.NonlinearPrior(*functions, {}, x0=[0], time="discrete").model(n_inputs=1)
    u = [np.ones(100), np.where(np.arange(400) == 300, -1.0, 1.0)]
    y = [np.sin(np.arange(len(sequence))) for sequence in u]
    message = f"The {role} function 'take_root' .* sequence 1, step 300"
    with pytest.raises(lg.ModelError, match=message):
        function(model, y, u)
    with pytest.raises(lg.ModelError, match=message):
        lg.simulate(model, u, seed=0)
