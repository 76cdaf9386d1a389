"""Accuracy and speed of the loop from logs to a policy, beside Baum-Welch and two other planners.

``python decisions.py SECTION ...`` measures those sections again, and keeps the others.
"""

import functools
import itertools
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
from common import (
    RESULTS_DIRECTORY,
    Row,
    get_peak_megabytes,
    measure_cpu_time,
    measure_interleaved,
    run_child_script,
    save_results,
    select_names,
)
lazy from planning_peers import TreeSearch, iterate_numpy_backups

import lgpomdp as lg
from lgpomdp._numerics.context import numerical_context
from lgpomdp.experiments import decisions
from lgpomdp.experiments.decision_baselines import fit_baum_welch
from lgpomdp.metrics import compute_geometric_interval, compute_mean_interval
from lgpomdp.planning.beliefs import compute_horizon, simulate_beliefs
from lgpomdp.planning.lower_bound import compute_blind_vectors
from lgpomdp.planning.plan import DEFAULT_OPTIONS, build_grid_problem
from lgpomdp.planning.problem import Problem, Start, read_problem
from lgpomdp.planning.progress import Progress
from lgpomdp.planning.solver import solve_problem
from lgpomdp.systems.decisions import BENCHMARK_TASKS, DISCOUNT, TASKS
from lgpomdp.systems.pomdps import make_tiger
from lgpomdp.systems.scalar import BOUNDS

SEEDS = range(300, 310)
# The NumPy solver's size after Baum-Welch.
PIPELINE_BELIEF_COUNT = 150
PIPELINE_BACKUP_COUNT = 60
BAUM_WELCH_SETTINGS = {
    "tuned": {},
    "smoothed": {"cell_count": 60, "iteration_count": 20, "smoothing": 0.5},
}
# Alone, it gets the fastest of these sizes. Each side is timed until it closes all but a fraction
# of the distance from the best constant action to our lower bound.
SOLVER_BELIEF_COUNTS = (32, 64, 128, 256, 512)
SOLVER_SHORTFALL = 1e-4
MAX_BACKUP_COUNT = 300
REPEAT_COUNT = 5
# The tree search gets the best of these settings on separate episodes.
SIMULATION_COUNT = 500
DEPTHS = (3, 6, 12)
EXPLORATION_FACTORS = (0.5, 2.0)  # times the range of the rewards
TUNING_EPISODE_COUNT = 10
EPISODE_COUNT = 100
SEQUENCE_COUNTS = (40, 400, 4000)

type Selector = Callable[[np.ndarray], np.ndarray]


def measure_accuracy(name: str) -> Row:
    """Medians over the seeds. The slow pursuit runs only on the three benchmark tasks."""
    methods = [item for item in decisions.METHODS if name in BENCHMARK_TASKS or item != "pursuit"]
    data_sets = [decisions.DecisionData(name, seed) for seed in SEEDS]
    fits = decisions.compare_decision_methods(data_sets, methods)
    fits["noise_error"] = (fits.obs_std / TASKS[name].obs_std - 1).abs()
    groups = fits.groupby("method", sort=False)
    table = groups[["gap", "regret", "noise_error", "seconds"]].median()
    table[["worst_gap", "worst_regret"]] = groups[["gap", "regret"]].max()
    table["converged"] = groups.converged.sum()
    return table.to_dict("index")


def fit_and_plan(data: decisions.DecisionData) -> lg.Policy:
    density = lg.fit_density(data.logs.z, None, BOUNDS, actions=data.logs.actions)
    return lg.plan_policy(density, data.task.reward, DISCOUNT)


def run_numpy_solver(problem: Problem, start: Start, belief_count: int, backup_count: int) -> None:
    next(
        itertools.islice(
            iterate_numpy_backups(problem, start, belief_count), backup_count - 1, None
        )
    )


def fit_and_plan_with_peers(data: decisions.DecisionData, settings: dict[str, float]) -> None:
    model = fit_baum_welch(data.logs.z, data.logs.actions, **settings)
    problem, start = build_grid_problem(model, data.task.reward, DISCOUNT)
    run_numpy_solver(problem, start, PIPELINE_BELIEF_COUNT, PIPELINE_BACKUP_COUNT)


def measure_pipeline(name: str) -> Row:
    """Warm CPU seconds of a fit and a plan, on paired seeds."""
    calls = {"ours": fit_and_plan} | {
        label: functools.partial(fit_and_plan_with_peers, settings=settings)
        for label, settings in BAUM_WELCH_SETTINGS.items()
    }
    times: dict[str, list[float]] = {label: [] for label in calls}
    for seed in SEEDS:
        data = decisions.DecisionData(name, seed)
        for label, call in calls.items():
            seconds = [measure_cpu_time(functools.partial(call, data))[1] for _ in range(2)]
            times[label].append(seconds[-1])
    row: Row = {label: {"seconds": float(np.median(values))} for label, values in times.items()}
    for label in BAUM_WELCH_SETTINGS:
        ratios = np.divide(times["ours"], times[label])
        row[label]["our_time_over_its"] = compute_geometric_interval(ratios)._asdict()
    return row


def build_problem(name: str) -> tuple[Problem, Start]:
    """Tiger, or the true model of a task."""
    if name == "tiger":
        *arrays, initial_belief = make_tiger()
        return read_problem(*arrays), Start(initial_belief[None], np.ones(1))
    model = decisions.discretise_task(TASKS[name], decisions.TRUE_PLANNING_GRID)
    return build_grid_problem(model, TASKS[name].reward, DISCOUNT)


def measure_time_to_bound(problem: Problem, start: Start, target: float) -> float:
    """The CPU seconds after which our solver's lower bound first reaches ``target``."""
    times = []

    def record_time(progress: Progress) -> None:
        if progress.lower_bound >= target:
            times.append(time.process_time())

    start_time = time.process_time()
    solve_problem(problem, start, DEFAULT_OPTIONS._replace(report_progress=record_time))
    return times[0] - start_time


def measure_solver(name: str) -> Row:
    """Both solvers' time to the same lower bound, and our whole solve with its upper bound."""
    problem, start = build_problem(name)
    solve = functools.partial(solve_problem, problem, start, DEFAULT_OPTIONS)
    bound = solve().lower_bound
    blind = start.probabilities @ compute_blind_vectors(problem).compute_values(start.beliefs)
    target = bound - SOLVER_SHORTFALL * (bound - blind)
    trials = []
    for belief_count in SOLVER_BELIEF_COUNTS:
        start_time = time.process_time()
        bounds = itertools.islice(
            iterate_numpy_backups(problem, start, belief_count), MAX_BACKUP_COUNT
        )
        backup_count = next((i for i, value in enumerate(bounds, 1) if value >= target), None)
        if backup_count:
            trials.append((time.process_time() - start_time, belief_count, backup_count))
    _, *size = min(trials, default=(0, SOLVER_BELIEF_COUNTS[-1], MAX_BACKUP_COUNT))
    peer = functools.partial(run_numpy_solver, problem, start, *size)
    times = measure_interleaved(solve, peer, REPEAT_COUNT, measure_cpu_time)
    to_bound = [measure_time_to_bound(problem, start, target) for _ in range(REPEAT_COUNT)]
    return times | {
        "ours_to_bound": float(np.median(to_bound)),
        "bound": bound,
        "beliefs": size[0],
        "backups": size[1],
        "reached": bool(trials),
    }


def simulate_returns(
    problem: Problem, start: Start, select_actions: Selector, episode_count: int, seed: int
) -> np.ndarray:
    """Each episode's discounted sum of the reward that its belief expects."""
    rng = np.random.default_rng(seed)
    random.seed(seed)
    initial = start.draw_beliefs(episode_count, rng)
    steps = simulate_beliefs(problem, initial, lambda _, beliefs: select_actions(beliefs), rng)
    return sum(
        problem.discount**step * (beliefs * problem.rewards[actions]).sum(1)
        for step, (beliefs, actions) in enumerate(steps)
    )


def measure_online_planner(name: str) -> Row:
    """Total CPU seconds for the same episodes. Ours include the solve."""
    problem, start = build_problem(name)

    def run_peer(episode_count: int, seed: int, settings: tuple[int, float]) -> np.ndarray:
        search = TreeSearch(problem, SIMULATION_COUNT, *settings)
        return simulate_returns(problem, start, search.select_actions, episode_count, seed)

    def run_ours() -> np.ndarray:
        vectors = solve_problem(problem, start, DEFAULT_OPTIONS).vectors
        return simulate_returns(problem, start, vectors.select_actions, EPISODE_COUNT, 1)

    settings = max(
        itertools.product(DEPTHS, EXPLORATION_FACTORS),
        key=lambda settings: run_peer(TUNING_EPISODE_COUNT, 0, settings).mean(),
    )
    run_ours()
    our_returns, our_seconds = measure_cpu_time(run_ours)
    peer_returns, peer_seconds = measure_cpu_time(lambda: run_peer(EPISODE_COUNT, 1, settings))
    return {
        "ours": {"return": our_returns.mean(), "seconds": our_seconds},
        "peer": {"return": peer_returns.mean(), "seconds": peer_seconds},
        "difference": compute_mean_interval(our_returns - peer_returns)._asdict(),
        "depth": settings[0],
        "exploration": settings[1],
    }


def measure_child(sequence_count: int) -> Row:
    """The warm time and the peak memory of this process, for a fit and a plan of harvest."""
    data = decisions.DecisionData("harvest", SEEDS[0], sequence_count)
    fit_and_plan(data)
    seconds = measure_cpu_time(lambda: fit_and_plan(data))[1]
    return {"seconds": seconds, "megabytes": get_peak_megabytes()}


def measure_growth(sequence_count: int) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        return run_child_script(__file__, "--child", sequence_count, cache_directory=cache)


SECTIONS = {
    "accuracy": (measure_accuracy, TASKS),
    "pipeline": (measure_pipeline, BENCHMARK_TASKS),
    "solver": (measure_solver, ["tiger", *BENCHMARK_TASKS]),
    "online": (measure_online_planner, ["tiger", "balance"]),
    "growth": (measure_growth, SEQUENCE_COUNTS),
}


def main(requested: list[str]) -> None:
    path = RESULTS_DIRECTORY / "decisions.json"
    sections = json.loads(path.read_text())["sections"] if path.exists() else {}
    settings = {
        "seed_count": len(SEEDS),
        "pipeline_beliefs": PIPELINE_BELIEF_COUNT,
        "pipeline_backups": PIPELINE_BACKUP_COUNT,
        "smoothed_cells": BAUM_WELCH_SETTINGS["smoothed"]["cell_count"],
        "shortfall": SOLVER_SHORTFALL,
        "simulations": SIMULATION_COUNT,
        "episodes": EPISODE_COUNT,
        "episode_steps": compute_horizon(DISCOUNT),
    }
    for section in select_names(requested, SECTIONS):
        measure, cases = SECTIONS[section]
        with numerical_context():
            sections[section] = {str(case): measure(case) for case in cases}
        save_results("decisions", {"settings": settings, "sections": sections}, "pomdp-py")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure_child(int(sys.argv[2]))))
    else:
        main(sys.argv[1:])
