"""Time a nonlinear `fit` against dynamax's extended filter under SciPy's BFGS, and its scaling.

The imports are inside the functions, so that each child process loads only what its side needs.
"""

import json
import sys
import tempfile
import time

import numpy as np
from common import (
    Row,
    get_peak_megabytes,
    get_seconds_since_launch,
    measure_cpu_time,
    run_child_script,
    save_results,
)

SEEDS = range(2000, 2005)
STEP_COUNTS = (500, 5000)
SCALING_STEP_COUNTS = (10_000, 100_000)
NON_FINITE_LOSS = 1e10  # replaces a non-finite loss, so that the line search backtracks
PEER_NOISE_FRACTION = 0.03  # the peer's initial noise stds, over each signal's true std


def measure_our_fit(path: str) -> Row:
    import lgpomdp as lg
    from lgpomdp.systems.nonlinear import PLANTS, build_prior

    data = dict(np.load(path))
    plant = PLANTS[str(data["plant"])]
    prior = build_prior(plant, dict(zip(plant.values, data["means"].tolist(), strict=True)))
    result = lg.fit(data["y"], data["u"], prior=prior)
    return {
        "new_process": get_seconds_since_launch(),
        "warm": measure_cpu_time(lambda: lg.fit(data["y"], data["u"], prior=prior))[1],
        "log_likelihood": result.log_likelihood,
        "substep_count": result.model.substep_count,
    }


def measure_peer_fit(path: str, substep_count: str) -> Row:
    """The peer has the same prior, our number of substeps, a diagonal W and a single start.

    One run gives both times: the warm time excludes the imports and the first evaluation.
    """
    import jax
    import jax.numpy as jnp
    import scipy.optimize
    from dynamax.nonlinear_gaussian_ssm import ParamsNLGSSM, extended_kalman_filter

    start_time = time.time()
    from lgpomdp.systems.nonlinear import PLANTS, PRIOR_STD

    our_import_seconds = time.time() - start_time  # the peer needs only the plant's equations
    jax.config.update("jax_enable_x64", True)
    data = dict(np.load(path))
    plant = PLANTS[str(data["plant"])]
    parameter_count = len(plant.values)
    step_size = plant.dt / int(substep_count)
    log_std = np.sqrt(np.log1p(PRIOR_STD**2))

    def compute_terms(
        theta: jax.Array, y: jax.Array, u: jax.Array, means: jax.Array, scales: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        z_scores, log_stds = jnp.split(theta, [parameter_count])
        values = dict(zip(plant.values, means * jnp.exp(log_std * z_scores), strict=True))
        variances = (scales * jnp.exp(log_stds)) ** 2

        def advance(x: jax.Array, u: jax.Array) -> jax.Array:
            for _ in range(int(substep_count)):
                k1 = plant.derivative(x, u, values)
                k2 = plant.derivative(x + step_size / 2 * k1, u, values)
                k3 = plant.derivative(x + step_size / 2 * k2, u, values)
                k4 = plant.derivative(x + step_size * k3, u, values)
                x = x + step_size / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return x

        initial = jnp.array(plant.x0), jnp.diag(jnp.array(plant.x0_std) ** 2)
        noises = jnp.diag(variances[:-1]), jnp.diag(variances[-1:])
        params = ParamsNLGSSM(*initial, advance, noises[0], lambda x, u: x[:1], noises[1])
        shifted_u = jnp.roll(u, 1, axis=0)  # dynamax applies u[t] to x[t]
        log_likelihood = extended_kalman_filter(params, y, shifted_u, 1, []).marginal_loglik
        return (z_scores @ z_scores / 2 - log_likelihood) / len(y), log_likelihood

    differentiate = jax.jit(jax.value_and_grad(compute_terms, has_aux=True))
    arrays = [jnp.asarray(data[name]) for name in ("y", "u", "means", "scales")]
    history = []

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
        (loss, log_likelihood), gradient = differentiate(theta, *arrays)
        history.append((time.process_time(), np.nan_to_num(float(log_likelihood), nan=-np.inf)))
        if not np.isfinite(loss):
            return NON_FINITE_LOSS, np.zeros_like(theta)
        return float(loss), np.asarray(gradient)

    initial_point = np.zeros(parameter_count + len(data["scales"]))
    evaluate(initial_point)
    solution, seconds = measure_cpu_time(
        lambda: scipy.optimize.minimize(evaluate, initial_point, jac=True, method="BFGS")
    )
    new_process_seconds = get_seconds_since_launch() - our_import_seconds
    evaluate(solution.x)
    log_likelihood = history[-1][1]
    first_close_time = next(moment for moment, value in history if value > log_likelihood - 1)
    return {
        "new_process": new_process_seconds,
        "warm": seconds,
        "within_a_nat": first_close_time - history[0][0],
        "log_likelihood": log_likelihood,
        "evaluations": len(history) - 2,
    }


def measure_scaling(step_count: str) -> Row:
    """Fit two coupled pendulums: four states, ten parameters and two outputs."""
    import jax.numpy as jnp

    import lgpomdp as lg
    from lgpomdp.systems.nonlinear import sample_inputs

    def compute_derivative(x: jnp.ndarray, u: jnp.ndarray, p: Row) -> jnp.ndarray:
        coupling = p["spring"] * (x[2] - x[0]) + p["cubic"] * (x[2] - x[0]) ** 3
        first = p["gain"] * u[0] - p["g1"] * jnp.sin(x[0]) - p["d1"] * x[1] + coupling
        second = p["bias"] - p["g2"] * jnp.sin(x[2]) - p["d2"] * x[3] - p["ratio"] * coupling
        return jnp.array([x[1], first - p["drag"] * x[1] * jnp.abs(x[1]), x[3], second])

    values = {"g1": 9.0, "g2": 6.0, "d1": 0.3, "d2": 0.4, "spring": 2.0, "cubic": 0.5}
    values |= {"gain": 1.0, "bias": 0.5, "ratio": 1.5, "drag": 0.1}
    rng = np.random.default_rng(0)
    means = {name: value * rng.choice([0.7, 1.3]) for name, value in values.items()}
    prior = lg.NonlinearPrior(
        compute_derivative,
        lambda x, u, p: x[::2],
        {name: (mean, 0.4 * mean) for name, mean in means.items()},
        x0=np.zeros(4),
        x0_std=0.3,
        time="continuous",
        dt=0.05,
    )
    truth = prior.model(values, n_inputs=1, W=np.diag([1e-6, 1e-4] * 2), V=4e-4 * np.eye(2))
    run = lg.simulate(truth, sample_inputs(rng, int(step_count), 2.0), seed=rng)
    lg.fit(run.y[:300], run.u[:300], prior=prior)
    result, seconds = measure_cpu_time(lambda: lg.fit(run.y, run.u, prior=prior))
    return {
        "steps": int(step_count),
        "warm": seconds,
        "megabytes": get_peak_megabytes(),
        "converged": result.converged,
        "above_truth": result.log_likelihood - lg.log_likelihood(truth, run.y, run.u),
    }


def compare_fits(directory: str) -> list[Row]:
    from lgpomdp.systems.nonlinear import PLANTS, make_problem

    path = f"{directory}/data.npz"

    def run_sides() -> Row:
        ours = run_child_script(__file__, "ours", path, cache_directory=f"{directory}/cache")
        peer = run_child_script(
            __file__, "peer", path, ours["substep_count"], cache_directory=f"{directory}/cache"
        )
        return {"ours": ours, "peer": peer}

    rows = []
    for name in PLANTS:
        # Without damping, the predators and prey drift to extinction in a long run.
        for step_count in STEP_COUNTS[: 1 if name == "Lotka-Volterra" else None]:
            for seed in SEEDS:
                _, prior, run, _ = make_problem(name, seed, step_count)
                scales = PEER_NOISE_FRACTION * np.append(run.x.std(0), run.y.std())
                means = list(prior.get_means().values())
                np.savez(path, plant=name, y=run.y, u=run.u, means=means, scales=scales)
                row = {"plant": name, "steps": step_count, "seed": seed}
                if seed == SEEDS[0]:  # this fills the compilation cache for both sides
                    first_run = run_sides()
                    if step_count == STEP_COUNTS[0]:
                        row["empty_cache"] = {k: v["new_process"] for k, v in first_run.items()}
                rows.append(row | run_sides())
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        fits = compare_fits(directory)
        scaling = [
            run_child_script(__file__, "scaling", count, cache_directory=f"{directory}/cache")
            for count in SCALING_STEP_COUNTS
        ]
    save_results("nonlinear", {"fit": fits, "scaling": scaling}, "dynamax")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure = {"ours": measure_our_fit, "peer": measure_peer_fit, "scaling": measure_scaling}
        print(json.dumps(measure[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
