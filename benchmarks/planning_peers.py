"""Two other planners: plain point-based value iteration in NumPy, and pomdp-py's tree search."""

import random
from bisect import bisect
from collections.abc import Iterator

import numpy as np
import pomdp_py

from lgpomdp.planning.beliefs import simulate_beliefs
from lgpomdp.planning.lower_bound import compute_blind_vectors
from lgpomdp.planning.problem import Problem, Start

SAMPLING_RUN_COUNT = 16


def iterate_numpy_backups(problem: Problem, start: Start, belief_count: int) -> Iterator[float]:
    """Yield the lower bound after each backup, at beliefs that random actions reach.

    It starts from the values of the constant policies, and drops duplicate vectors.
    """
    T, observations, R, discount = problem
    likelihoods = np.ascontiguousarray(observations.swapaxes(1, 2))
    rng = np.random.default_rng(0)
    initial = start.draw_beliefs(SAMPLING_RUN_COUNT, rng)
    steps = simulate_beliefs(problem, initial, lambda _, b: rng.integers(len(T), size=len(b)), rng)
    samples = np.unique(np.concatenate([beliefs for beliefs, _ in steps]), axis=0)
    beliefs = np.concatenate([start.beliefs, rng.permutation(samples)])[:belief_count]
    rows = np.arange(len(beliefs))
    joint = (beliefs @ T)[:, :, None] * likelihoods[:, None]  # action, belief, observation, state
    vectors = compute_blind_vectors(problem).values
    while True:
        best = (joint.reshape(-1, T.shape[1]) @ vectors.T).argmax(1).reshape(joint.shape[:3])
        future = np.einsum("abzs,azs->abs", vectors[best], likelihoods)
        candidates = R[:, None] + discount * future @ T.swapaxes(1, 2)
        vectors = candidates[np.einsum("abs,bs->ab", candidates, beliefs).argmax(0), rows]
        vectors = vectors[np.unique((beliefs @ vectors.T).argmax(1))]
        yield float(start.probabilities @ (start.beliefs @ vectors.T).max(1))


class _Index:
    """An integer, as pomdp-py's hashable states, actions and observations."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __hash__(self) -> int:
        return self.index

    def __eq__(self, other: object) -> bool:
        return self is other


class _State(_Index, pomdp_py.State):
    pass


class _Action(_Index, pomdp_py.Action):
    pass


class _Observation(_Index, pomdp_py.Observation):
    pass


class _Simulator(pomdp_py.BlackboxModel):
    def __init__(self, problem: Problem) -> None:
        _, state_count, observation_count = problem.observations.shape
        self.states = list(map(_State, range(state_count)))
        self.observations = list(map(_Observation, range(observation_count)))
        self.transition_cdfs = problem.transitions.cumsum(2)[..., :-1].tolist()
        self.observation_cdfs = problem.observations.cumsum(2)[..., :-1].tolist()
        self.rewards = problem.rewards.tolist()

    def sample(self, state: _State, action: _Action) -> tuple[_State, _Observation, float, int]:
        index = bisect(self.transition_cdfs[action.index][state.index], random.random())
        z = bisect(self.observation_cdfs[action.index][index], random.random())
        return self.states[index], self.observations[z], self.rewards[action.index][state.index], 1


class _ConstantRollout(pomdp_py.RolloutPolicy):
    """Repeats the best constant action, which beats random rollouts."""

    def __init__(self, problem: Problem) -> None:
        self.actions = list(map(_Action, range(len(problem.rewards))))
        self.best_action = self.actions[compute_blind_vectors(problem).values.mean(1).argmax()]

    def rollout(self, state: _State, history: object = None) -> _Action:
        return self.best_action

    def get_all_actions(self, state: object = None, history: object = None) -> list[_Action]:
        return self.actions


class TreeSearch:
    """pomdp-py's POUCT. It is given the exact belief, so it has no error from particles."""

    def __init__(
        self, problem: Problem, simulation_count: int, depth: int, exploration: float
    ) -> None:
        self.simulator = _Simulator(problem)
        self.rollout = _ConstantRollout(problem)
        self.planner = pomdp_py.POUCT(
            max_depth=depth,
            discount_factor=float(problem.discount),
            num_sims=simulation_count,
            exploration_const=exploration * np.ptp(problem.rewards),
            rollout_policy=self.rollout,
        )

    def select_actions(self, beliefs: np.ndarray) -> np.ndarray:
        actions = []
        for belief in beliefs.tolist():
            histogram = pomdp_py.Histogram(dict(zip(self.simulator.states, belief, strict=True)))
            agent = pomdp_py.Agent(histogram, self.rollout, blackbox_model=self.simulator)
            actions.append(self.planner.plan(agent).index)
        return np.array(actions)
