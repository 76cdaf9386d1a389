"""Compare fit_density with hmmlearn and with Baum-Welch on a grid, on paired seeds.

Each peer's settings are tuned for each system by the gap on separate seeds. That uses the true
density, and so favours the peer. The seconds are those of one fit, without the tuning.
The tuning ignores time, and hmmlearn is several times slower with tied variances than without, so
read its converged and its early-stopped rows together.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from common import measure_cpu_time, save_results
from peers import make_hidden_markov_model
lazy from hmmlearn.hmm import GaussianHMM

from lgpomdp._numerics.context import numerical_context
from lgpomdp.density.grid import Grid
from lgpomdp.experiments.density_scoring import build_likelihood
from lgpomdp.experiments.poster import DataSet
from lgpomdp.metrics import compute_geometric_interval
from lgpomdp.systems.scalar import BENCHMARK_SYSTEMS, BOUNDS, OBS_STD, SYSTEMS

SEEDS = range(100, 110)
TUNING_SEEDS = range(200, 202)
HMM_STATE_COUNTS = (6, 8, 12, 16, 24)
HMM_COVARIANCE_TYPES = ("diag", "tied")
HMM_MAX_ITERATIONS = {"hmmlearn": 300, "hmmlearn_stopped_early": 30}  # its tolerance also applies
BAUM_WELCH_CELL_COUNTS = (32, 64)
BAUM_WELCH_ITERATION_COUNTS = (10, 20, 40, 80)
BAUM_WELCH_PSEUDOCOUNT = 1e-4

type Measurements = dict[str, float]


def measure_fit_density(data: DataSet) -> Measurements:
    density, seconds = measure_cpu_time(data.fit_density)
    gap = data.scorer.compute_gap(density.pdf)
    return {"gap": gap, "seconds": seconds, "atoms": density.n_atoms}


def use_scalar_emissions(model: GaussianHMM) -> None:
    """Replace hmmlearn's slow emission formula for tied variances. Only for untimed calls."""

    def compute_log_density(z: np.ndarray) -> np.ndarray:
        variance = model._covars_.ravel()
        return -((z - model.means_.T) ** 2 / variance + np.log(2 * np.pi * variance)) / 2

    model._compute_log_likelihood = compute_log_density


def concatenate_sequences(z: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The rows of ``z`` as hmmlearn's column of samples and list of lengths."""
    return z.reshape(-1, 1), [z.shape[1]] * len(z)


def measure_hmmlearn(
    max_iterations: int,
    state_count: int,
    covariance_type: str,
    data: DataSet,
    *,
    is_tuning: bool = False,
) -> Measurements:
    model = make_hidden_markov_model(state_count, covariance_type, max_iterations)
    if is_tuning:
        use_scalar_emissions(model)
    with numerical_context():
        _, seconds = measure_cpu_time(lambda: model.fit(*concatenate_sequences(data.z)))
    use_scalar_emissions(model)
    # The other methods are scored with the true distribution of the first state, so this one
    # learns it from the test data.
    model.startprob_ = np.full(state_count, 1 / state_count)
    model.set_params(params="s", init_params="", n_iter=5)
    model.fit(*concatenate_sequences(data.scorer.z[:, :4]))
    score = model.score(*concatenate_sequences(data.scorer.z)) / data.scorer.z.size
    return {"gap": data.scorer.true_score - score, "seconds": seconds}


def measure_baum_welch(cell_count: int, iteration_count: int, data: DataSet) -> Measurements:
    """An unconstrained transition matrix, with the known noise and this library's recursion."""
    grid = Grid(*BOUNDS, cell_count)

    def estimate_counts() -> np.ndarray:
        counts = build_likelihood(data.z, OBS_STD, grid).run_baum_welch(iteration_count)
        return counts + BAUM_WELCH_PSEUDOCOUNT

    with numerical_context():
        counts, seconds = measure_cpu_time(estimate_counts)
    K = counts / counts.sum(1, keepdims=True)
    score = build_likelihood(data.scorer.z, OBS_STD, grid).compute_log_terms(K).mean()
    return {"gap": data.scorer.true_score - score, "seconds": seconds}


def tune_settings(
    measure: Callable[..., Measurements], data_sets: list[DataSet], *choices: Sequence[int | str]
) -> tuple[int | str, ...]:
    """The combination of ``choices`` with the smallest median gap."""

    def compute_median_gap(settings: tuple[int | str, ...]) -> float:
        return np.median([measure(*settings, data)["gap"] for data in data_sets])

    return min(itertools.product(*choices), key=compute_median_gap)


def compare_on_system(system_name: str) -> dict[str, dict[str, Any]]:
    """Each method's medians over paired seeds. The methods' runs are interleaved."""
    methods = {"normalised": measure_fit_density}
    settings = {}
    if system_name in BENCHMARK_SYSTEMS:
        tuning_data = [DataSet(system_name, seed) for seed in TUNING_SEEDS]
        cell_count, iteration_count = tune_settings(
            measure_baum_welch, tuning_data, BAUM_WELCH_CELL_COUNTS, BAUM_WELCH_ITERATION_COUNTS
        )
        methods["baum_welch"] = partial(measure_baum_welch, cell_count, iteration_count)
        settings["baum_welch"] = {"cells": cell_count, "steps": iteration_count}
        for name, max_iterations in HMM_MAX_ITERATIONS.items():
            measure = partial(measure_hmmlearn, max_iterations)
            state_count, covariance_type = tune_settings(
                partial(measure, is_tuning=True),
                tuning_data,
                HMM_STATE_COUNTS,
                HMM_COVARIANCE_TYPES,
            )
            methods[name] = partial(measure, state_count, covariance_type)
            settings[name] = {
                "states": state_count,
                "variances": covariance_type,
                "most_steps": max_iterations,
            }
    data_sets = [DataSet(system_name, seed) for seed in SEEDS]
    data_sets[0].fit_density()  # compiles before the timed runs
    runs = [{name: measure(data) for name, measure in methods.items()} for data in data_sets]
    summary = {
        name: {key: float(np.median([run[name][key] for run in runs])) for key in runs[0][name]}
        | {"worst_gap": max(run[name]["gap"] for run in runs)}
        | settings.get(name, {})
        for name in methods
    }
    for name in HMM_MAX_ITERATIONS.keys() & methods.keys():
        time_ratios = [run["normalised"]["seconds"] / run[name]["seconds"] for run in runs]
        summary[name]["our_gap_over_its"] = summary["normalised"]["gap"] / summary[name]["gap"]
        summary[name]["our_time_over_its"] = compute_geometric_interval(time_ratios)._asdict()
    return summary


def main() -> None:
    systems = {name: compare_on_system(name) for name in SYSTEMS}
    save_results("density", {"seeds": list(SEEDS), "systems": systems}, "hmmlearn")


if __name__ == "__main__":
    main()
