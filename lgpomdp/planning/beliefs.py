"""The belief update, and the simulation of beliefs under a policy."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int

from .._typing import IndexArray
from .problem import Beliefs, Problem, Transitions

MIN_PREDICTED_PROBABILITY = 1e-200  # added, so that an unexpected observation restarts a belief
HORIZON_FACTOR = 2  # a simulation lasts so many times 1 / (1 − discount) steps
MIN_HORIZON = 10
MAX_HORIZON = 200

type Actions = Int[np.ndarray, " beliefs"]


def predict_beliefs(beliefs: Beliefs, actions: Actions, transitions: Transitions) -> Beliefs:
    """The distribution of each next state. A negative action leaves its belief unchanged."""
    predicted = beliefs.copy()
    for action, matrix in enumerate(transitions):
        mask = actions == action
        predicted[mask] = beliefs[mask] @ matrix
    return predicted


def condition_beliefs(
    beliefs: Beliefs, likelihoods: Float[np.ndarray, "beliefs states"]
) -> Beliefs:
    """Apply Bayes' rule. Each row of ``likelihoods`` must have a positive entry."""
    joint = (beliefs + MIN_PREDICTED_PROBABILITY) * (likelihoods / likelihoods.max(1)[:, None])
    return joint / joint.sum(1, keepdims=True)


def draw_indices(
    weights: Float[np.ndarray, "rows columns"], rng: np.random.Generator
) -> IndexArray:
    """Draw one column for each row, in proportion to its weights."""
    cumulative = weights.cumsum(1)
    return (cumulative > rng.random((len(weights), 1)) * cumulative[:, -1:]).argmax(1)


def compute_horizon(discount: float) -> int:
    """The number of steps of a simulation."""
    return min(max(math.ceil(HORIZON_FACTOR / (1 - discount)), MIN_HORIZON), MAX_HORIZON)


def simulate_beliefs(
    problem: Problem,
    beliefs: Beliefs,
    select_actions: Callable[[int, Beliefs], Actions],
    rng: np.random.Generator,
) -> Iterator[tuple[Beliefs, Actions]]:
    """Run from each of ``beliefs``. Yield each step's beliefs and their selected actions."""
    for step in range(compute_horizon(problem.discount)):
        actions = select_actions(step, beliefs)
        yield beliefs, actions
        predicted = predict_beliefs(beliefs, actions, problem.transitions)
        observations = draw_indices(
            problem.observations[actions, draw_indices(predicted, rng)], rng
        )
        beliefs = condition_beliefs(predicted, problem.observations[actions, :, observations])
