import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import run_dense_filter

import lgpomdp as lg
from lgpomdp._numerics.context import numerical_context
from lgpomdp.data.sequences import read_sequences
from lgpomdp.learn.simreg.objective import Problem, compute_objective
from lgpomdp.learn.simreg.parameters import Parameters, Structure, build_model

W = np.diag([0.1, 0.2])
TRUTH = lg.Model(A=[[0.8, 0.3], [-0.2, 0.7]], B=[0, 1], C=np.eye(2), W=W, V=W, Sigma0=W)
A0 = TRUTH.A + np.diag([0.05, -0.05])
DATA = lg.simulate(TRUTH, np.random.default_rng(0).normal(size=(20, 30, 1)), seed=1)


@pytest.fixture(scope="module", params=["shared gaps", "own gaps"])
def case(request):
    rng = np.random.default_rng(2)
    shapes = [(2, 2), (2, 1), (2, 2), (2,), (2,), (2, 2), (2,), (2,)]
    parameters = Parameters(*(0.5 * rng.normal(size=shape) for shape in shapes))
    y, u = ([rng.normal(size=(T, k)) for T in (17, 3, 9)] for k in (2, 1))
    for sequence in y if request.param == "shared gaps" else y[:1]:
        sequence[1, 0] = np.nan
    correlated = np.array([[1, 0.5], [0.5, 1]])
    structure = Structure(np.eye(2), correlated, correlated, np.float64(0), Parameters(*np.ones(8)))
    return parameters, y, u, Problem.from_sequences(read_sequences(y, u), structure, A0, 0.7)


@numerical_context()
def test_the_objective_is_equation_36(case):
    parameters, y, u, problem = case
    model, P, expected = build_model(parameters, problem.structure), parameters.P, 0.0
    for pair in zip(y, u, strict=True):
        likelihood, means, _ = run_dense_filter(model, *pair)
        expected += (
            0.7 * sum(np.sum((P @ model.A @ x - A0 @ P @ x) ** 2) for x in means) - likelihood
        )
    assert float(jax.jit(compute_objective)(parameters, problem)[0]) == pytest.approx(
        expected, rel=1e-10
    )


@numerical_context()
def test_the_gradient_agrees_with_finite_differences(case):
    parameters, _, _, problem = case
    value_and_grad = jax.jit(jax.value_and_grad(lambda at: compute_objective(at, problem)[0]))
    for name, gradient in value_and_grad(parameters)[1]._asdict().items():
        value = getattr(parameters, name)
        for index in np.ndindex(value.shape):
            step = np.zeros_like(value)
            step[index] = 1e-6
            upper, lower = (
                value_and_grad(parameters._replace(**{name: value + h}))[0] for h in (step, -step)
            )
            assert gradient[index] == pytest.approx(float(upper - lower) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("start", ["prior", "random"])
def test_adam_learns_the_system(start):
    result = lg.fit_simreg(DATA.y, DATA.u, A0=A0, start=start)
    assert result.log_likelihood == pytest.approx(lg.log_likelihood(result.model, DATA.y, DATA.u))
    assert result.log_likelihood > lg.log_likelihood(TRUTH, DATA.y, DATA.u) - 3
    np.testing.assert_allclose(result.model.poles, TRUTH.poles, atol=0.05)
    assert result.P.shape == (2, 2)


def test_convergence_is_reported_only_at_an_optimum():
    short = lg.fit_simreg(DATA.y, DATA.u, A0=A0, alpha=0, steps=150)
    assert not short.converged
    assert short.warnings[0].code is lg.WarningCode.NOT_CONVERGED
    assert short.history[-1, 0] == 150
    full = lg.fit_simreg(DATA.y, DATA.u, A0=A0, alpha=0, optimiser="bfgs")
    assert (full.converged, full.warnings) == (True, [])
    assert full.log_likelihood > lg.log_likelihood(TRUTH, DATA.y, DATA.u)


def test_a_seed_repeats_and_mle_ignores_the_prior():
    options = {"alpha": 0, "start": "random", "steps": 200}
    first, second = (lg.fit_simreg(DATA.y, DATA.u, A0=A, **options) for A in (A0, -A0))
    assert first.model == second.model
    assert first.model != lg.fit_simreg(DATA.y, DATA.u, A0=A0, seed=1, **options).model
    np.testing.assert_array_equal(first.P, np.eye(2))


def test_an_excessive_learning_rate_gives_a_finite_model():
    result = lg.fit_simreg(DATA.y, DATA.u, A0=A0, learning_rate=1e3, steps=300)
    assert np.isfinite(result.log_likelihood)
    assert not result.converged


def test_a_result_is_saved_and_loaded(tmp_path):
    result = lg.fit_simreg(DATA.y, DATA.u, A0=A0, steps=100)
    result.save(tmp_path / "model.json")
    loaded = lg.load(tmp_path / "model.json")
    assert loaded.model == result.model
    np.testing.assert_array_equal(loaded.P, result.P)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": -1}, "alpha must be zero or a positive"),
        ({"start": "truth"}, "start must be one of 'prior', 'random'"),
        ({"A0": np.ones((2, 3))}, "A0 has shape"),
        ({"optimiser": optax.adam}, "or an optax optimiser such as"),
        ({"penalty": lambda params, P, x: x}, "must return a scalar"),
        ({"penalty": lambda params, P, x: float(x[0])}, "that JAX can trace"),
        ({"initial": {"Q": np.eye(2)}}, "A key of initial must be one of 'A'"),
        ({"fixed": {"B": np.eye(3)}}, r"fixed\['B'\] has shape"),
        ({"fixed": {"V": -np.eye(2)}}, "positive semidefinite"),
        ({"initial": {"A": A0}, "fixed": {"A": A0}}, "both initial and fixed"),
        ({"fixed": {"x0": [0, 0]}, "at_rest": True}, "leave them out"),
        ({"steps": 0}, "steps must be"),
        ({"y": np.ones_like(DATA.y)}, "column 0 .* never changes"),
        ({"y": np.arange(30_000.0), "u": None}, "at most 20,000 steps"),
    ],
)
def test_invalid_arguments_are_named(change, message):
    with pytest.raises(lg.InputError, match=message):
        lg.fit_simreg(**{"y": DATA.y, "u": DATA.u, "A0": A0} | change)


def test_rounding_error_does_not_grow_into_another_model():
    """What another processor does to the last bits, on a problem where Adam is chaotic."""
    benchmark = lg.vehicle_benchmark(0, sequences=20, steps=30)
    y, u = benchmark.train.y, benchmark.train.u
    options = {"A0": benchmark.A0, "learning_rate": 0.01, "steps": 3000}
    first, second = (lg.fit_simreg(y * scale, u, **options) for scale in (1, 1 + 4e-16))
    assert first.model == second.model


def test_the_default_penalty_and_optimiser_can_be_passed_explicitly():
    def compute_penalty(params, P, x):
        return jnp.sum((P @ params["A"] @ x - A0 @ P @ x) ** 2)

    y, u = ([part[: 30 - i] for i, part in enumerate(signal)] for signal in (DATA.y, DATA.u))
    expected = lg.fit_simreg(y, u, A0=A0, steps=200, learning_rate=0.01)
    actual = lg.fit_simreg(
        y, u, A0=A0, steps=200, optimiser=optax.adam(0.01), penalty=compute_penalty
    )
    np.testing.assert_allclose(actual.model.A, expected.model.A, atol=1e-6)
    np.testing.assert_allclose(actual.P, expected.P, atol=1e-6)


def test_a_penalty_fixes_the_coordinates_under_an_optimiser_with_a_line_search():
    def compute_penalty(params, P, x):
        return jnp.sum((params["C"] - 2 * jnp.eye(2)) ** 2)

    result = lg.fit_simreg(
        DATA.y,
        DATA.u,
        A0=A0,
        penalty=compute_penalty,
        alpha=100,
        optimiser=optax.lbfgs(),
        batch_size=len(DATA.y),
        steps=300,
    )
    np.testing.assert_allclose(result.model.C, 2 * np.eye(2), atol=0.01)
    assert result.log_likelihood > lg.log_likelihood(TRUTH, DATA.y, DATA.u)


def test_the_initial_law_is_learned_if_sequences_do_not_start_at_rest():
    model = TRUTH.replace(x0=[3, 0], Sigma0=np.diag([16, 4]))
    data = lg.simulate(model, DATA.u, seed=2)
    result = lg.fit_simreg(data.y, data.u, A0=A0, alpha=0, optimiser="bfgs")
    assert result.log_likelihood > lg.log_likelihood(model, data.y, data.u)
    np.testing.assert_allclose(result.model.C @ result.model.x0, data.y[:, 0].mean(0), atol=0.3)
    at_rest = lg.fit_simreg(data.y, data.u, A0=A0, steps=100, at_rest=True).model
    np.testing.assert_array_equal(at_rest.Sigma0, at_rest.W)


@pytest.mark.parametrize("optimiser", ["bfgs", optax.adamw(0.01, weight_decay=0.1)])
def test_fixed_matrices_keep_their_exact_values(optimiser):
    fixed = {"C": np.eye(2) / 3, "V": np.array([[0.1, 0.05], [0.05, 0.2]]), "P": np.pi * np.eye(2)}
    result = lg.fit_simreg(DATA.y, DATA.u, A0=A0, fixed=fixed, optimiser=optimiser, steps=200)
    for actual, expected in zip(
        (result.model.C, result.model.V, result.P), fixed.values(), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
    assert result.history[-1, 1] > result.history[0, 1]


def test_training_starts_from_the_given_matrices():
    names = ("A", "B", "C", "W", "V", "x0", "Sigma0")
    initial = {name: getattr(TRUTH, name) for name in names}
    result = lg.fit_simreg(DATA.y, DATA.u, A0=A0, start="random", initial=initial, steps=100)
    assert result.history[0, 1] == pytest.approx(lg.log_likelihood(TRUTH, DATA.y, DATA.u))
