"""Every public function and method as a call to time. Its arguments name attributes of a `Case`."""

import inspect
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cases import WARMUP_STEPS
lazy import jax

import lgpomdp as lg
from lgpomdp.linear.model import PARAMETER_NAMES

SMALL = ("small",)
MODEL_SHAPES = ("small", "order 12", "10 outputs")
LENGTH_SHAPES = ("usual", "long")
COMPLETE_SHAPES = ("small", *LENGTH_SHAPES, "order 12", "10 outputs", "ragged")
DATA_SHAPES = (*COMPLETE_SHAPES, "missing")
WORST_CASE_SHAPE = "order 12, missing"  # a large covariance that never reaches a steady state
BATCH_SHAPES = ("batch", "large batch")
SCALAR_SHAPES = ("small", *LENGTH_SHAPES, "ragged", "missing")
FUNCTIONAL_SHAPES = ("small", *LENGTH_SHAPES, "order 12", "missing", *BATCH_SHAPES)


class Job(NamedTuple):
    shapes: tuple[str, ...]
    call: Callable[..., object]
    comparison: str | None = None  # "fit", or the suffix of a function in comparisons.py


def _make_density_fit(method: str) -> Callable[..., lg.Density]:
    return lambda z: lg.fit_density(z, 0.2, (-4, 4), method)


def _run_functional(function: Callable[..., object], *arguments: object) -> object:
    """Run in float64, like the other jobs, and wait for JAX's asynchronous result."""
    with jax.enable_x64(True):
        return jax.block_until_ready(function(*arguments))


# A suffix after a comma distinguishes several jobs for one function.
JOBS = {
    "simulate": Job(COMPLETE_SHAPES, lambda model, u: lg.simulate(model, u, seed=0), "simulate"),
    "log_likelihood": Job(
        (*DATA_SHAPES, "long, missing", WORST_CASE_SHAPE), lg.log_likelihood, "log_likelihood"
    ),
    "kalman_filter": Job(DATA_SHAPES, lg.kalman_filter, "kalman_filter"),
    "kalman_smoother": Job(DATA_SHAPES, lg.kalman_smoother, "kalman_smoother"),
    "functional.compute_log_likelihood": Job(
        FUNCTIONAL_SHAPES,
        lambda params, y, u: _run_functional(lg.functional.compute_log_likelihood, params, y, u),
    ),
    "functional.run_kalman_filter": Job(
        FUNCTIONAL_SHAPES,
        lambda params, y, u: _run_functional(lg.functional.run_kalman_filter, params, y, u),
    ),
    "predict": Job(DATA_SHAPES, lg.predict, "predict"),
    "forecast": Job(
        DATA_SHAPES,
        lambda model, y, u, future_u: lg.forecast(model, y, u, future_u=future_u),
        "forecast",
    ),
    "free_run": Job(COMPLETE_SHAPES, lambda model, u: lg.free_run(model, u), "free_run"),
    "score": Job(
        DATA_SHAPES, lambda model, y, u: lg.score(model, y, u, warmup=WARMUP_STEPS), "score"
    ),
    "check_residuals": Job(DATA_SHAPES, lg.check_residuals, "check_residuals"),
    "fit": Job(
        (*DATA_SHAPES, "million", WORST_CASE_SHAPE, *BATCH_SHAPES),
        lambda model, y, u: lg.fit(y, u, model.order),
        "fit",
    ),
    "fit, many outputs": Job(("100 outputs",), lambda model, y, u: lg.fit(y, u, model.order)),
    "fit, order chosen": Job(SMALL, lambda y, u: lg.fit(y, u)),
    "fit, delays": Job(
        ("small", "usual"), lambda model, y, u: lg.fit(y, u, model.order, delays=[2, 3])
    ),
    "fit, holdout": Job(
        ("small", "usual"), lambda model, y, u: lg.fit(y, u, model.order, holdout=0.25)
    ),
    "fit, Prior": Job(LENGTH_SHAPES, lambda y, u, prior: lg.fit(y, u, prior=prior)),
    "fit, PhysicalPrior": Job(
        ("small", "ragged"), lambda y, u, physical_prior: lg.fit(y, u, prior=physical_prior)
    ),
    "fit_simreg": Job(BATCH_SHAPES, lambda model, y, u: lg.fit_simreg(y, u, A0=0.95 * model.A)),
    "fit_density": Job(SCALAR_SHAPES, _make_density_fit("normalised"), "fit_density"),
    "fit_density, pursuit": Job(("small", "usual"), _make_density_fit("pursuit")),
    "fit_density, dense": Job(("small", "usual"), _make_density_fit("dense")),
    "Model": Job(
        MODEL_SHAPES,
        lambda model: lg.Model(**{name: getattr(model, name) for name in PARAMETER_NAMES}),
    ),
    "Model.poles": Job(MODEL_SHAPES, lambda model: model.poles),
    "Model.replace": Job(MODEL_SHAPES, lambda model: model.replace(V=2 * model.V)),
    "Model.to_params": Job(MODEL_SHAPES, lambda model: model.to_params()),
    "Model.transformed": Job(MODEL_SHAPES, lambda model, P: model.transformed(P)),
    "solve_riccati": Job(MODEL_SHAPES, lg.solve_riccati, "solve_riccati"),
    "find_transform": Job(
        MODEL_SHAPES, lambda model, similar_model: lg.find_transform(model, similar_model)
    ),
    "design_lqg": Job(MODEL_SHAPES, lambda model, Q, R: lg.design_lqg(model, Q, R), "design_lqg"),
    "Controller.step": Job(
        MODEL_SHAPES, lambda controller, model: controller.step(model.x0, model.output_offset)
    ),
    "Controller.start": Job(
        MODEL_SHAPES, lambda controller, model: controller.start(model.output_offset, [1, 1])
    ),
    "Controller.to_control": Job(SMALL, lambda controller: controller.to_control()),
    "Controller.save": Job(("small", "order 12"), lambda controller, path: controller.save(path)),
    "closed_loop": Job(MODEL_SHAPES, lambda model, controller: lg.closed_loop(model, controller)),
    "average_cost": Job(
        MODEL_SHAPES, lambda model, controller, Q, R: lg.average_cost(model, controller, Q, R)
    ),
    "to_continuous": Job(
        MODEL_SHAPES, lambda sampled_model: lg.to_continuous(sampled_model, 1.0), "to_continuous"
    ),
    "to_control": Job(SMALL, lambda model: lg.to_control(model)),
    "to_scipy": Job(SMALL, lambda model: lg.to_scipy(model)),
    "Prior": Job(MODEL_SHAPES, lambda prior_arguments: lg.Prior(**prior_arguments)),
    "Prior.model": Job(SMALL, lambda prior: prior.model()),
    "Parameter": Job(SMALL, lambda: lg.Parameter(1.0, 0.1)),
    "Parameter.centre": Job(
        SMALL, lambda physical_prior: physical_prior.parameters["gain"].centre(None)
    ),
    "Parameter.at": Job(
        SMALL, lambda physical_prior: physical_prior.parameters["gain"].at(1.0, None)
    ),
    "PhysicalPrior": Job(
        SMALL,
        lambda physical_prior: lg.PhysicalPrior(
            physical_prior.function, physical_prior.parameters, time="discrete"
        ),
    ),
    "PhysicalPrior.matrices": Job(
        SMALL, lambda physical_prior: physical_prior.matrices({"decay": 1, "gain": 1})
    ),
    "PhysicalPrior.model": Job(SMALL, lambda physical_prior: physical_prior.model()),
    "PhysicalPrior.replace": Job(
        SMALL, lambda physical_prior: physical_prior.replace({"gain": 1.0})
    ),
    "PhysicalPrior.fixed_at": Job(
        SMALL, lambda physical_prior, result: physical_prior.fixed_at(result)
    ),
    "fit, NonlinearPrior": Job(
        ("small", *LENGTH_SHAPES),
        lambda pendulum: lg.fit(pendulum.train.y, pendulum.train.u, prior=pendulum.prior),
    ),
    "kalman_smoother, NonlinearModel": Job(
        ("small", *LENGTH_SHAPES),
        lambda pendulum: lg.kalman_smoother(pendulum.truth, pendulum.train.y, pendulum.train.u),
    ),
    "NonlinearPrior.model": Job(SMALL, lambda pendulum: pendulum.prior.model(n_inputs=1)),
    "NonlinearPrior.replace": Job(SMALL, lambda pendulum: pendulum.prior.replace({"length": 1.0})),
    "NonlinearPrior.fixed_at": Job(
        SMALL, lambda pendulum, pendulum_result: pendulum.prior.fixed_at(pendulum_result)
    ),
    "NonlinearModel.replace": Job(SMALL, lambda pendulum: pendulum.truth.replace(V=0.1)),
    "NonlinearModel.linearise": Job(SMALL, lambda pendulum: pendulum.truth.linearise([0, 0])),
    "Result.linearise": Job(SMALL, lambda pendulum_result: pendulum_result.linearise([0, 0])),
    "load_prior": Job(("small", "order 12"), lambda prior_path: lg.load_prior(prior_path)),
    "Result.predict": Job(LENGTH_SHAPES, lambda result, y, u: result.predict(y, u)),
    "Result.forecast": Job(
        LENGTH_SHAPES, lambda result, y, u, future_u: result.forecast(y, u, future_u=future_u)
    ),
    "Result.free_run": Job(LENGTH_SHAPES, lambda result, u: result.free_run(u)),
    "Result.score": Job(LENGTH_SHAPES, lambda result, y, u: result.score(y, u)),
    "Result.check": Job(LENGTH_SHAPES, lambda result, y, u: result.check(y, u)),
    "Result.state_table": Job(
        (*LENGTH_SHAPES, "ragged"), lambda result, y, u: result.state_table(y, u)
    ),
    "Result.summary": Job(SMALL, lambda result: result.summary()),
    "Result.pole_table": Job(SMALL, lambda result: result.pole_table()),
    "Result.gain_table": Job(SMALL, lambda result: result.gain_table()),
    "Result.parameter_table": Job(SMALL, lambda result: result.parameter_table()),
    "Result.parameter_covariance": Job(SMALL, lambda result: result.parameter_covariance()),
    "Result.plot_step": Job(("small", "order 12"), lambda result: result.plot_step()),
    "Result.plot_bode": Job(("small", "order 12"), lambda result: result.plot_bode()),
    "Result.adapt_models": Job(
        ("small", "usual", "batch"),
        lambda per_sequence_result, y, u: per_sequence_result.adapt_models(y, u),
    ),
    "Result.model_for": Job(SMALL, lambda result: result.model_for()),
    "Result.to_continuous": Job(SMALL, lambda sampled_result: sampled_result.to_continuous()),
    "Result.to_control": Job(SMALL, lambda result: result.to_control()),
    "Result.to_scipy": Job(SMALL, lambda result: result.to_scipy()),
    "Result.save": Job(("small", "order 12"), lambda result, path: result.save(path)),
    "load": Job(("small", "order 12"), lambda result_path: lg.load(result_path)),
    "read_log": Job(DATA_SHAPES, lambda files, reading: lg.read_log(files, reading), "read_log"),
    "Log.extended": Job(LENGTH_SHAPES, lambda log: log.extended(50)),
    "Prediction.band": Job((*LENGTH_SHAPES, "ragged"), lambda prediction: prediction.band()),
    "Prediction.table": Job((*LENGTH_SHAPES, "ragged"), lambda prediction: prediction.table()),
    "Score.table": Job(SMALL, lambda scores: scores.table()),
    "Check.table": Job(SMALL, lambda check: check.table()),
    "Density.pdf": Job(LENGTH_SHAPES, lambda density, z: density.pdf(z[1:], z[:-1])),
    "Density.sample": Job(LENGTH_SHAPES, lambda density, z: density.sample(z, 0)),
    "Density.simulate": Job(
        ("small", "usual", *BATCH_SHAPES),
        lambda density, sequence_count, step_count: density.simulate(sequence_count, step_count, 0),
    ),
    "Density.filter": Job(SCALAR_SHAPES, lambda density, z: density.filter(z)),
    "Density.log_likelihood": Job(
        LENGTH_SHAPES, lambda density, z: density.log_likelihood(z), "density_likelihood"
    ),
    "Density.discretise": Job(SMALL, lambda controlled_density: controlled_density.discretise()),
    "Density.compute_beliefs": Job(LENGTH_SHAPES, lambda density, z: density.compute_beliefs(z)),
    "Density.plot": Job(SMALL, lambda density: density.plot()),
    "Density.save": Job(SMALL, lambda density, path: density.save(path)),
    "plan_policy": Job(
        SMALL, lambda controlled_density, reward: lg.plan_policy(controlled_density, reward)
    ),
    "solve_pomdp": Job(SMALL, lambda tiger: lg.solve_pomdp(*tiger)),
    "Policy.initialise_state": Job(
        BATCH_SHAPES, lambda policy, sequence_count: policy.initialise_state(sequence_count)
    ),
    "Policy.select_actions": Job(
        BATCH_SHAPES, lambda policy, policy_state, z: policy.select_actions(policy_state, z[:, 1])
    ),
    "Policy.plot": Job(SMALL, lambda policy: policy.plot()),
    "Policy.save": Job(SMALL, lambda policy, path: policy.save(path)),
    "Car": Job(SMALL, lambda: lg.Car()),
    "Car.continuous": Job(SMALL, lambda: lg.Car().continuous()),
    "vehicle_model": Job(SMALL, lambda: lg.vehicle_model()),
    "make_paper_benchmark": Job(SMALL, lambda: lg.make_paper_benchmark(0)),
    "vehicle_benchmark": Job(
        BATCH_SHAPES,
        lambda sequence_count, step_count: lg.vehicle_benchmark(
            sequences=sequence_count, steps=step_count
        ),
    ),
    "make_benchmark": Job(
        BATCH_SHAPES,
        lambda model, sequence_count, step_count: lg.make_benchmark(
            model, sequences=sequence_count, steps=step_count
        ),
    ),
    "make_benchmark, unstable": Job(
        BATCH_SHAPES,
        lambda model, sequence_count, step_count: lg.make_benchmark(
            model.replace(A=1.2 * model.A / abs(model.poles[0])),
            sequences=sequence_count,
            steps=step_count,
        ),
    ),
    "Benchmark.rough_B": Job(SMALL, lambda benchmark: benchmark.rough_B(0.1)),
    "Benchmark.score": Job(BATCH_SHAPES, lambda benchmark, model: benchmark.score(model)),
    "compare_methods": Job(
        ("batch",), lambda make_benchmark, methods: lg.compare_methods(make_benchmark, methods)
    ),
    "Comparison.compute_intervals": Job(SMALL, lambda comparison: comparison.compute_intervals()),
    "Comparison.plot_scores": Job(SMALL, lambda comparison: comparison.plot_scores()),
    "Comparison.plot_reconstruction": Job(
        SMALL, lambda comparison: comparison.plot_reconstruction()
    ),
    "Comparison.plot_states": Job(SMALL, lambda comparison: comparison.plot_states()),
}


def _list_callables(name: str, member: object) -> Iterator[str]:
    """Yield a function's name, a module's functions, or a class's documented public methods."""
    if inspect.ismodule(member):
        for attribute in member.__all__:
            yield from _list_callables(f"{name}.{attribute}", getattr(member, attribute))
    elif inspect.isclass(member):
        for attribute, method in inspect.getmembers_static(member, inspect.isfunction):
            is_ours = method.__module__.startswith("lgpomdp.")
            if is_ours and method.__doc__ and not attribute.startswith("_"):
                yield f"{name}.{attribute}"
    else:
        yield name


def find_missing_rows() -> list[str]:
    """Return the public functions, and documented methods of public classes, without a job."""
    names = [entry for name in lg.__all__ for entry in _list_callables(name, getattr(lg, name))]
    return [name for name in names if name not in JOBS]
