"""`fit` with a `NonlinearPrior`."""

import math
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lgpomdp as lg
from lgpomdp._numerics.context import numerical_context
from lgpomdp.data.indexes import read_data
from lgpomdp.learn.nonlinear.problem import NonlinearProblem
from lgpomdp.learn.optimisation.posterior import Posterior
from lgpomdp.learn.options import FitOptions
from lgpomdp.learn.standardisation import standardise_data
from lgpomdp.systems.nonlinear import PLANTS, make_problem, observe_first_state, sample_inputs


def compute_z_scores(result, values):
    table = result.parameter_table()
    return np.array([(row.value - values[name]) / row["std"] for name, row in table.iterrows()])


def compute_cooling(x, u, p):
    return -p["loss"] * (x - p["room"]) - p["radiation"] * x**2 + u


def make_cooling_prior(**changes):
    parameters = {"loss": (0.15, 0.1), "radiation": (0.02, 0.02), "room": 1.0} | changes
    return lg.NonlinearPrior(
        compute_cooling, observe_first_state, parameters, x0=[1], x0_std=1, time="continuous", dt=1
    )


COOLING_VALUES = {"loss": 0.1, "radiation": 0.03, "room": 1.0}


def simulate_cooling(seed, step_count=300, **values):
    model = make_cooling_prior().model(COOLING_VALUES | values, n_inputs=1, W=0.003, V=0.01)
    rng = np.random.default_rng(seed)
    return lg.simulate(model, 1 + sample_inputs(rng, step_count, 0.5), seed=rng)


@pytest.fixture(scope="module")
def pendulum():
    problem = make_problem("pendulum", seed=0)
    return problem, lg.fit(problem.train.y, problem.train.u, prior=problem.prior)


def test_gradient_matches_finite_differences():
    """The outputs are nonlinear too, and the data are ragged and partly missing."""
    prior = lg.NonlinearPrior(
        PLANTS["pendulum"].derivative,
        lambda x, u, p: jnp.array([p["length"] * jnp.sin(x[0]), x[0] * x[1] + u[0]]),
        {"length": (1, 0.3), "damping": lg.Parameter(0.3, 0.1, per_sequence=True)},
        x0=[1, 0],
        x0_std=0.3,
        time="continuous",
        dt=0.1,
        input_interpolation="cubic",
    )
    rng = np.random.default_rng(0)
    u = [rng.normal(size=(length, 1)) for length in (300, 20)]
    y = lg.simulate(prior.model(n_inputs=1, W=0.001 * np.eye(2), V=0.01 * np.eye(2)), u, seed=0).y
    y = [np.where(rng.random(sequence.shape) < 0.1, np.nan, sequence) for sequence in y]
    with numerical_context():
        data = read_data(y, u)
        problem = NonlinearProblem(prior, standardise_data(data), FitOptions())
        point = np.concatenate([[0.2, -0.3, 0.4], np.tile([1, 0.2, -0.1, 0.8], 2)])
        posterior = Posterior(problem.build_parameterisation(data, 2), point)
        expected = [
            (posterior.move(step).value - posterior.move(-step).value) / 2e-6
            for step in 1e-6 * np.eye(len(point))
        ]
        assert_allclose(posterior.gradient, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", PLANTS)
def test_biased_prior_reaches_the_likelihood_of_the_truth(name):
    for seed in range(3):
        problem = make_problem(name, seed)
        y, u = problem.train.y, problem.train.u
        result = lg.fit(y, u, prior=problem.prior)
        assert result.converged
        assert result.log_likelihood > lg.log_likelihood(problem.truth, y, u)
        assert result.log_likelihood == pytest.approx(lg.log_likelihood(result.model, y, u))
        assert np.abs(compute_z_scores(result, problem.truth.parameters)).max() < 4


@pytest.mark.parametrize("options", [{}, {"W": [[0.002, 0], [0, 0.01]]}])
def test_linear_model_gives_the_fit_of_a_physical_prior(options):
    def build_matrices(k, c):
        arrays = {"A": [[0, 1], [-k, -c]], "B": [0, 1], "C": np.eye(2)}
        return arrays | {"x0": [0, 0], "Sigma0": np.eye(2)}

    parameters = {"k": (3, 1), "c": (0.7, 0.3)}
    linear = lg.PhysicalPrior(build_matrices, parameters, time="continuous", dt=0.2)
    nonlinear = lg.NonlinearPrior(
        lambda x, u, p: jnp.array([x[1], -p["k"] * x[0] - p["c"] * x[1] + u[0]]),
        lambda x, u, p: x,
        parameters,
        x0=[0, 0],
        x0_std=1,
        time="continuous",
        dt=0.2,
    )
    truth = linear.model({"k": 4, "c": 0.5}, W=np.diag([0.002, 0.01]), V=0.01 * np.eye(2))
    run = lg.simulate(truth, np.random.default_rng(0).normal(size=1000), seed=1)
    expected, actual = (lg.fit(run.y, run.u, prior=p, **options) for p in (linear, nonlinear))
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.05)
    values = expected.parameter_table()["value"]
    assert np.abs(compute_z_scores(actual, values)).max() < 0.15
    assert_allclose(actual.parameter_table()["std"], expected.parameter_table()["std"], rtol=0.1)
    assert actual.parameter_count == expected.parameter_count


def test_result_predicts_and_estimates_states(pendulum):
    problem, result = pendulum
    y, u, x = problem.test.y, problem.test.u, problem.test.x
    assert result.verdict == "sound"
    filtered, smoothed = (result.state_table(y, u, smooth=flag) for flag in (False, True))
    errors = [table["rate"] - x[:, 1] for table in (filtered, smoothed)]
    assert errors[1].std() < errors[0].std() < 0.1 * x[:, 1].std()
    assert 0.7 < (errors[1] / smoothed["rate std"]).std() < 1.4
    assert 0.9 < result.score(y, u).coverage.item() < 0.99
    assert not result.check(y, u).problems
    assert result.check(y, 3 * u).problems
    forecast = result.forecast(y[:400], u[:400], future_u=u[400:])
    assert_allclose(forecast.mean, result.free_run(u, y=y, warmup=400).mean[400:])
    assert np.abs((forecast.mean - y[400:]) / forecast.std).max() < 5
    assert "length" in result.summary()
    assert "length" in result._repr_html_()
    assert_allclose(np.diag(result.parameter_covariance()), result.parameter_table()["std"] ** 2)
    assert result.linearise([0, 0]).stable


@pytest.mark.parametrize(
    "method", ["pole_table", "gain_table", "plot_step", "plot_bode", "to_control", "to_continuous"]
)
def test_linear_quantities_ask_for_a_linearisation(pendulum, method):
    with pytest.raises(lg.ModelError, match=r"linearise\(x, u\)"):
        getattr(pendulum[1], method)()


def test_fit_is_invariant_to_units():
    run = simulate_cooling(0)
    prior = make_cooling_prior()
    scaled_prior = lg.NonlinearPrior(
        lambda x, u, p: 1e-6 * compute_cooling(1e6 * x, u, p),
        lambda x, u, p: 1e10 * x,
        prior.parameters,
        x0=[1e-6],
        x0_std=1e-6,
        time="continuous",
        dt=1,
    )
    expected = lg.fit(run.y, run.u, prior=prior).parameter_table()
    actual = lg.fit(1e4 * run.y, run.u, prior=scaled_prior).parameter_table()
    assert_allclose(actual[["value", "std"]], expected[["value", "std"]], rtol=1e-4)


@pytest.mark.parametrize("objective", ["likelihood", "simulation"])
def test_per_sequence_parameters_with_ragged_and_missing_data(objective, tmp_path):
    rooms = [0.0, 1.0, 2.5]
    runs = [simulate_cooling(i, 150 + 100 * i, room=room) for i, room in enumerate(rooms)]
    y = [run.y.copy() for run in runs]
    y[1][40:60] = np.nan
    prior = make_cooling_prior(room=lg.Parameter(1, 2, positive=False, per_sequence=True))
    result = lg.fit(y, [run.u for run in runs], prior=prior, objective=objective, holdout=0.2)
    values = COOLING_VALUES | {f"room[{i}]": room for i, room in enumerate(rooms)}
    assert result.converged
    assert np.abs(compute_z_scores(result, values)).max() < 3.5
    assert result.holdout_score.rmse < result.holdout_score.last_value_rmse
    result.save(tmp_path / "model.json")
    loaded = lg.load(tmp_path / "model.json", prior=prior)
    assert loaded.models == result.models
    new = simulate_cooling(9, room=-1.0)
    assert loaded.adapt_models(new.y, new.u).parameters["room"] < min(rooms) - 0.3
    scores = [loaded.score(new.y, new.u, parameters={"room": room}) for room in (-1, 2)]
    assert scores[0].free_run_rmse < scores[1].free_run_rmse / 2


def test_simulation_has_the_smaller_free_run_error_for_an_imperfect_model():
    run = simulate_cooling(0)
    prior = make_cooling_prior(radiation=0.0, room=(1, 2))
    results = [lg.fit(run.y, run.u, prior=prior, objective=o) for o in ("likelihood", "simulation")]
    assert (
        results[1].score(run.y, run.u).free_run_rmse < results[0].score(run.y, run.u).free_run_rmse
    )
    assert results[1].log_likelihood < results[0].log_likelihood


def test_simulation_standard_errors_allow_for_correlated_residuals():
    runs = [simulate_cooling(seed) for seed in range(30)]
    prior = make_cooling_prior()
    results = [lg.fit(run.y, run.u, prior=prior, objective="simulation") for run in runs]
    z_scores = np.array([compute_z_scores(result, COOLING_VALUES) for result in results])
    assert 0.65 < np.sqrt(np.mean(z_scores**2)) < 1.35


def test_long_data_that_begin_at_rest_are_fitted_whole():
    truth = make_cooling_prior().model(COOLING_VALUES, n_inputs=1, W=0.003, V=0.01)
    u = np.concatenate(
        [np.zeros((4000, 1)), 1 + sample_inputs(np.random.default_rng(0), 3000, 0.5)]
    )
    run = lg.simulate(truth, u, seed=0)
    result = lg.fit(run.y, run.u, prior=make_cooling_prior())
    assert result.converged
    assert result.log_likelihood > lg.log_likelihood(truth, run.y, run.u)


def make_stiff_prior(rate):
    return lg.NonlinearPrior(
        lambda x, u, p: jnp.array([-p["loss"] * x[0] + x[1], rate * (jnp.tanh(u[0]) - x[1])]),
        observe_first_state,
        {"loss": (0.15, 0.1)},
        x0=[0, 0],
        time="continuous",
        dt=1,
    )


def test_stiff_model_gets_more_substeps():
    prior = make_stiff_prior(60)
    truth = prior.model({"loss": 0.1}, n_inputs=1, W=1e-3 * np.eye(2), V=0.01, substep_count=128)
    run = lg.simulate(truth, np.random.default_rng(0).normal(size=200), seed=0)
    result = lg.fit(run.y, run.u, prior=prior)
    assert result.converged
    assert result.model.substep_count > 60 / 2.8  # the stability limit of the Runge-Kutta method
    assert abs(compute_z_scores(result, {"loss": 0.1}).item()) < 3
    with pytest.raises(lg.ModelError, match=r"dynamics function .* step \d+.* too stiff"):
        lg.fit(run.y, run.u, prior=make_stiff_prior(1e5))


def test_iteration_limit_is_not_convergence(pendulum):
    problem, _ = pendulum
    result = lg.fit(problem.train.y, problem.train.u, prior=problem.prior, max_iterations=1)
    assert not result.converged
    assert result.verdict == "doubtful"
    assert np.isfinite(result.parameter_table()[["value", "std"]]).all(axis=None)


def test_redundant_parameters_are_reported():
    run = simulate_cooling(0)
    prior = lg.NonlinearPrior(
        lambda x, u, p: compute_cooling(x, u, p | {"loss": p["a"] * p["b"]}),
        observe_first_state,
        {"a": (0.3, 0.2), "b": (0.3, 0.2), "radiation": 0.03, "room": 1},
        states=["temperature"],
        time="continuous",
    )
    result = lg.fit(run.y, run.u, prior=prior, dt=1)
    assert "unidentified_parameter" in [warning.code for warning in result.warnings]


def test_known_model_needs_no_free_parameter():
    run = simulate_cooling(0)
    prior = make_cooling_prior(**COOLING_VALUES)
    result = lg.fit(run.y, run.u, prior=prior, W=0.003, V=0.01)
    truth = prior.model(n_inputs=1, W=0.003, V=0.01)
    assert result.converged
    assert result.log_likelihood == pytest.approx(lg.log_likelihood(truth, run.y, run.u), abs=0.1)
    assert lg.fit(run.y, run.u, prior=prior, objective="simulation").converged


def test_progress_starts_before_the_first_iteration(pendulum, capsys):
    problem, _ = pendulum
    lg.fit(problem.train.y, problem.train.u, prior=problem.prior, progress=True)
    assert capsys.readouterr().err.startswith("\rCompiling")


def branch(x, u, p):
    return x if x[0] > 0 else -x


@pytest.mark.parametrize(
    ("dynamics", "outputs", "message"),
    [
        (lambda x, u, p: x[:1], observe_first_state, r"dynamics function .* shape \(1,\)"),
        (lambda x, u, p: -x, lambda x, u, p: x, "output function .* 2 output.* have 1"),
        (lambda x, u, p: -x, lambda x, u, p: x[:, None], r"output function .* shape \(2, 1\)"),
        (branch, observe_first_state, "cannot trace the dynamics function 'branch'.*jnp.where"),
        (lambda x, u, p: np.sin(x), observe_first_state, "cannot trace the dynamics"),
        (lambda x, u, p: -x, lambda x, u, p: math.sin(x[0]), "cannot trace the output"),
        (lambda x, u, p: -x + u[1], observe_first_state, "dynamics .* 1 input.*IndexError"),
        (lambda x, u, p: -x, lambda x, u, p: x[2], "output .* 2 state.*IndexError"),
        (lambda x, u, p: -p["b"] * x, observe_first_state, "reads the parameter 'b'"),
        (lambda x, u: -x, observe_first_state, r"dynamics .* \(x, u, p\)"),
        (lambda x, u, p: None, observe_first_state, "dynamics function"),
        (lambda x, u, p: jnp.log(-1 - x**2), observe_first_state, "dynamics .* step 0"),
        (lambda x, u, p: -x, lambda x, u, p: jnp.log(-1 - x[0] ** 2), "output .* step 0"),
    ],
)
def test_bad_function_is_named(dynamics, outputs, message):
    run = simulate_cooling(0, 50)
    prior = lg.NonlinearPrior(dynamics, outputs, {"a": (1, 1)}, x0=[0, 0], time="discrete")
    with pytest.raises(lg.ModelError, match=message):
        lg.fit(run.y, run.u, prior=prior)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "free run"}, "objective must be one of"),
        ({"stable": True}, "only to a linear model"),
        ({"delays": 2}, "shift the input"),
        ({"order": 3}, "prior has 1 states"),
        ({"dt": 2}, "made for a step of 1"),
        ({"prior": None, "objective": "simulation"}, "needs a nonlinear prior"),
    ],
)
def test_bad_option_is_rejected(options, message):
    run = simulate_cooling(0, 50)
    with pytest.raises(lg.InputError, match=message):
        lg.fit(run.y, run.u, **{"prior": make_cooling_prior()} | options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"states": ["a", "b"], "x0": [0, 0, 0]}, "x0 has shape"),
        ({"x0": [0], "x0_std": -1}, "x0_std must be zero or positive"),
        ({}, "number of states is unknown"),
        ({"x0": np.zeros(21)}, "1 to 20 states"),
        ({"x0": [0], "input_interpolation": "cubic"}, "needs continuous time"),
    ],
)
def test_bad_prior_is_rejected(arguments, message):
    with pytest.raises(lg.ModelError, match=message):
        lg.NonlinearPrior(compute_cooling, observe_first_state, {}, time="discrete", **arguments)


def test_saved_result_needs_its_own_functions(pendulum, tmp_path):
    problem, result = pendulum
    path = tmp_path / "model.json"
    result.save(path)
    loaded = lg.load(path, prior=problem.prior)
    assert loaded.model == result.model
    assert loaded.summary() == result.summary()
    with pytest.raises(lg.ModelError, match=r"load\(path, prior=prior\)"):
        lg.load(path)
    other = problem.prior.replace()
    other.dynamics = lambda x, u, p: 1.001 * problem.prior.dynamics(x, u, p)
    with pytest.raises(lg.ModelError, match="not those that the result was fitted with"):
        lg.load(path, prior=other)
    with pytest.raises(lg.ModelError, match="holds a nonlinear result"):
        lg.load(path, prior=lg.Prior(A=1, A_std=0, C=1))


def test_result_can_be_sent_to_another_process(pendulum):
    problem, result = pendulum
    restored = pickle.loads(pickle.dumps(result))
    assert restored.model == result.model
    data = problem.train.y, problem.train.u
    assert_allclose(restored.predict(*data).mean, result.predict(*data).mean)
