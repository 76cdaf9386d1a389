"""Time `fit` and the log-likelihood against their peers, on the same data in the same run.

The imports are inside the functions, so that each child process loads only its own side.
"""

import json
import sys
import tempfile

import numpy as np
from common import (
    Row,
    get_seconds_since_launch,
    measure_interleaved,
    measure_wall_time,
    run_child_script,
    save_results,
)

SEEDS = range(1000, 1010)
ORDER = 4
WARM_FIT_COUNT = 3
GRADIENT_REPEAT_COUNT = 9


def measure_our_fit(path: str) -> Row:
    import lgpomdp as lg

    data = dict(np.load(path))

    def run_fit() -> lg.Result:
        return lg.fit(data["y"], data["u"], order=ORDER)

    result = run_fit()
    return {
        "new_process": get_seconds_since_launch(),
        "warm": np.median([measure_wall_time(run_fit)[1] for _ in range(WARM_FIT_COUNT)]),
        "log_likelihood": result.log_likelihood,
        "held_out": lg.log_likelihood(result.model, data["test_y"], data["test_u"]),
    }


def measure_peer_fit(path: str, max_iterations: str = "") -> Row:
    """One run gives both times: the warm time excludes the imports and the first evaluation."""
    import peers

    data = dict(np.load(path))
    problem = (data["initial_point"], data["y"], data["u"], ORDER)
    peers.fit_with_bfgs(*problem, max_iterations=0)
    result = peers.fit_with_bfgs(*problem, int(max_iterations) if max_iterations else None)
    times_within_one_nat = (
        seconds for seconds, value in result.history if value > result.log_likelihood - 1
    )
    arrays = (data[name] for name in ("y", "u", "test_y", "test_u"))
    return {
        "new_process": get_seconds_since_launch(),
        "warm": result.seconds,
        "within_a_nat": next(times_within_one_nat),
        "log_likelihood": result.log_likelihood,
        "held_out": peers.score_held_out(result.theta, ORDER, *arrays),
        "evaluations": len(result.history),
    }


def compare_fits() -> Row:
    import peers

    import lgpomdp as lg

    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/data.npz"

        def run_side(side: str, *arguments: object) -> Row:
            cache_directory = f"{directory}/cache"
            return run_child_script(
                __file__, side, path, *arguments, cache_directory=cache_directory
            )

        for seed in SEEDS:
            benchmark = lg.vehicle_benchmark(seed)
            train = benchmark.train
            test = benchmark.test
            np.savez(
                path,
                y=train.y,
                u=train.u,
                test_y=test.y,
                test_u=test.u,
                initial_point=peers.compute_initial_point(train.y, train.u, ORDER),
            )
            if seed == SEEDS[0]:  # fill the compilation cache for both sides
                empty_cache_seconds = run_side("ours")["new_process"]
                run_side("peer", 1)
            row = {side: run_side(side) for side in ("ours", "peer")}
            true_train_value = lg.log_likelihood(benchmark.model, train.y, train.u)
            true_test_value = lg.log_likelihood(benchmark.model, test.y, test.u)
            for scores in row.values():
                scores["held_out_loss"] = true_test_value - scores.pop("held_out")
                scores["above_truth"] = scores.pop("log_likelihood") - true_train_value
            rows.append({"seed": seed} | row)
    return {"fit": rows, "empty_cache_seconds": empty_cache_seconds}


def compare_gradients(
    sizes: tuple[int, int, int], sequence_count: int, step_count: int
) -> list[Row]:
    """Time the adjoint that `fit` uses, for ``sizes = (order, inputs, outputs)``.

    Both sides prepare their data before timing starts, as inside an optimiser.
    """
    import peers

    import lgpomdp as lg
    from lgpomdp._numerics.context import numerical_context
    from lgpomdp.data.sequences import read_sequences
    from lgpomdp.kalman.adjoint import ForwardTape, pack_for_tape
    from lgpomdp.kalman.system import Dimensions, flatten_system
    from lgpomdp.systems.random import make_random_system

    dimensions = Dimensions(*sizes)

    def compare_seed(seed: int) -> Row:
        model = make_random_system(*sizes, seed)
        u = np.random.default_rng(seed).normal(size=(sequence_count, step_count, model.n_inputs))
        data = lg.simulate(model, u, seed=seed)
        (stream,) = pack_for_tape(read_sequences(data.y, data.u))
        run_peer = peers.bind_dynamax_gradient(model.system, data.y, data.u)

        def run_ours() -> tuple[float, np.ndarray]:
            tape = ForwardTape(flatten_system(model.system), dimensions, stream)
            return float(tape.final.log_likelihood), tape.compute_gradient()

        our_A_gradient = dimensions.split(run_ours()[1]).A
        peer_A_gradient = np.asarray(run_peer()[1][0])
        difference = np.abs(our_A_gradient - peer_A_gradient).max() / np.abs(peer_A_gradient).max()
        times = measure_interleaved(run_ours, run_peer, GRADIENT_REPEAT_COUNT)
        return times | {"difference": difference}

    with numerical_context():
        return [compare_seed(seed) for seed in SEEDS]


def compare_long_likelihoods(order: int, output_count: int, step_count: int) -> list[Row]:
    """Time the public `log_likelihood`, including its validation and packing."""
    import peers

    import lgpomdp as lg
    from lgpomdp.systems.random import make_random_system

    def compare_seed(seed: int) -> Row:
        model = make_random_system(order, 0, output_count, seed)
        y = lg.simulate(model, steps=step_count, seed=seed).y
        run_peer = peers.bind_statsmodels_log_likelihood(model, y)
        values = {}
        times = measure_interleaved(
            lambda: values.update(ours=lg.log_likelihood(model, y)),
            lambda: values.update(peer=run_peer()),
            repeat_count=1,
        )
        return times | {"difference": abs(values["ours"] / values["peer"] - 1)}

    return [compare_seed(seed) for seed in SEEDS]


def main() -> None:
    results = compare_fits()
    results["gradient"] = {
        "order 4, 2 outputs, 100 × 100 steps": compare_gradients((4, 1, 2), 100, 100),
        "order 12, 3 outputs, 40 × 250 steps": compare_gradients((12, 2, 3), 40, 250),
        "order 3, 10 outputs, 1 × 2,000 steps": compare_gradients((3, 3, 10), 1, 2000),
    }
    results["likelihood"] = {
        "order 4, 2 outputs, 1,000,000 steps": compare_long_likelihoods(4, 2, 1_000_000),
        "order 12, 3 outputs, 100,000 steps": compare_long_likelihoods(12, 3, 100_000),
        "order 1, 1 output, 100,000 steps": compare_long_likelihoods(1, 1, 100_000),
    }
    save_results("speed", results, "dynamax", "statsmodels")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_fit = {"ours": measure_our_fit, "peer": measure_peer_fit}[sys.argv[1]]
        print(json.dumps(measure_fit(*sys.argv[2:])))
    else:
        main()
