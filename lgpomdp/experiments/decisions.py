"""Score learned models of a decision task: by their likelihood, and by the policies they give."""

import functools
import time
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from .._typing import FloatArray, IndexArray
from ..density import Density, GridModel, fit_density
from ..density.grid import Grid
from ..density.likelihood import Likelihood
from ..density.series import ObservationSeries
from ..planning import Policy, plan_on_grid
from ..systems.decisions import DISCOUNT, DecisionTask, Episodes, get_decision_task
from ..systems.scalar import BOUNDS, INITIAL_MOMENTS
from .decision_baselines import fit_baum_welch, fit_linear_models
from .density_scoring import SCORING_GRID, SEQUENCE_LENGTH, build_transition_matrix

TRAINING_SEQUENCE_COUNT = 40
TEST_SEQUENCE_COUNT = 200
RUN_COUNT = 400  # of each policy
TRUE_PLANNING_GRID = Grid(*BOUNDS, 64)

METHODS: dict[str, Callable[[Episodes], Density | GridModel]] = {
    "linear": lambda logs: fit_linear_models(logs.z, logs.actions),
    "Baum-Welch": lambda logs: fit_baum_welch(logs.z, logs.actions),
    "pursuit": lambda logs: fit_density(logs.z, None, BOUNDS, "pursuit", actions=logs.actions),
    "normalised": lambda logs: fit_density(logs.z, None, BOUNDS, actions=logs.actions),
}


def discretise_task(task: DecisionTask, grid: Grid) -> GridModel:
    """The true model on ``grid``."""
    transitions = np.array([build_transition_matrix(item.pdf, grid) for item in task.systems])
    initial_belief = grid.discretise_gaussian(*INITIAL_MOMENTS)
    is_covered = np.ones(transitions.shape[:2], dtype=bool)
    return GridModel(grid.points, transitions, initial_belief, task.obs_std, is_covered)


def run_policy(
    task: DecisionTask, policy: Policy, run_count: int, step_count: int, seed: int | list[int]
) -> Episodes:
    """Control the true system with ``policy``."""
    state = policy.initialise_state(run_count)

    def select_actions(z: FloatArray) -> IndexArray:
        nonlocal state
        actions, state = policy.select_actions(state, z)
        return actions

    return task.run_episodes(select_actions, run_count, step_count, seed)


@functools.cache
def plan_true_policy(task_name: str) -> Policy:
    """The policy that is planned on the true model."""
    task = get_decision_task(task_name)
    return plan_on_grid(discretise_task(task, TRUE_PLANNING_GRID), task.reward, DISCOUNT)


class DecisionData:
    """One seed's logs of a task, with the test data and runs that score a learned model."""

    def __init__(self, task_name: str, seed: int, sequences: int = TRAINING_SEQUENCE_COUNT) -> None:
        self.task_name = task_name
        self.seed = seed
        self.task = get_decision_task(task_name)
        self.logs = self.task.simulate_logs(sequences, SEQUENCE_LENGTH, [seed, 0])

    @functools.cached_property
    def test_logs(self) -> Episodes:
        return self.task.simulate_logs(TEST_SEQUENCE_COUNT, SEQUENCE_LENGTH, [self.seed, 1])

    def _compute_score(self, model: GridModel) -> float:
        """The test data's log-likelihood a step, with the true distribution of the first state."""
        states = model.states
        margin = (states[1] - states[0]) / 2
        grid = Grid(states[0] - margin, states[-1] + margin, len(states))
        series = ObservationSeries.from_batch(self.test_logs.z, model.obs_std, INITIAL_MOMENTS)
        actions = self.test_logs.actions.ravel()
        series = series._replace(actions=actions, action_count=len(model.transitions))
        K = model.transitions.reshape(-1, len(states))
        return float(Likelihood(series, grid).compute_log_terms(K).mean())

    @functools.cached_property
    def true_score(self) -> float:
        return self._compute_score(discretise_task(self.task, SCORING_GRID))

    def compute_gap(self, model: Density | GridModel) -> float:
        """The true model's log-likelihood minus that of ``model``, in nats a step."""
        if isinstance(model, Density):
            model = model.discretise(SCORING_GRID.cell_count)
        return self.true_score - self._compute_score(model)

    def compute_mean_reward(self, policy: Policy) -> float:
        """The mean reward a step. All policies meet the same random numbers."""
        episodes = run_policy(self.task, policy, RUN_COUNT, SEQUENCE_LENGTH, [self.seed, 2])
        return float(episodes.rewards.mean())

    @functools.cached_property
    def logging_reward(self) -> float:
        logs = self.task.simulate_logs(RUN_COUNT, SEQUENCE_LENGTH, [self.seed, 2])
        return float(logs.rewards.mean())

    @functools.cached_property
    def true_reward(self) -> float:
        return self.compute_mean_reward(plan_true_policy(self.task_name))

    def compute_regret(self, policy: Policy) -> float:
        """The fraction that ``policy`` loses of the true policy's gain over the logging policy."""
        loss = self.true_reward - self.compute_mean_reward(policy)
        return loss / (self.true_reward - self.logging_reward)

    def plan_policy(self, model: Density | GridModel) -> Policy:
        """Plan for the task's reward, as `lgpomdp.plan_policy` does by default."""
        grid_model = model.discretise() if isinstance(model, Density) else model
        return plan_on_grid(grid_model, self.task.reward, DISCOUNT)


def compare_decision_methods(
    data_sets: Iterable[DecisionData], method_names: Iterable[str]
) -> pd.DataFrame:
    """Fit, plan and score each of the `METHODS` on each data set. One row for each fit."""
    method_names = list(method_names)
    rows = []
    for data in data_sets:
        for name in method_names:
            start_time = time.process_time()
            model = METHODS[name](data.logs)
            policy = data.plan_policy(model)
            rows.append(
                {
                    "seconds": time.process_time() - start_time,
                    "task": data.task_name,
                    "seed": data.seed,
                    "method": name,
                    "converged": isinstance(model, Density) and model.converged,
                    "gap": data.compute_gap(model),
                    "regret": data.compute_regret(policy),
                    "obs_std": model.obs_std,
                    "obs_std_error": getattr(model, "obs_std_error", None) or np.nan,
                    "lower_bound": policy.lower_bound,
                    "upper_bound": policy.upper_bound,
                }
            )
    return pd.DataFrame(rows)
