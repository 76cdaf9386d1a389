"""The lower bound: the maximum of alpha vectors, each the value in every state of some plan.

A backup at each belief gives the nodes of a finite-state controller. Evaluating that controller
costs far less than a backup, and does the work of many.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.compilation import jit_with_cache
from .._typing import PyTree
from .arrays import find_row_maxima, iterate_to_fixed_point, map_over_blocks, pad_to_power_of_two
from .beliefs import Actions
from .problem import Beliefs, Problem

# Added to a predicted belief, so that an impossible observation also gets a sensible successor.
TIE_BREAKING_PROBABILITY = 1e-9


class AlphaVectors(NamedTuple):
    """Each plan's value in each state, and its first action."""

    values: Float[np.ndarray, "vectors states"]
    actions: Int[np.ndarray, " vectors"]

    def compute_values(self, beliefs: Beliefs) -> Float[np.ndarray, " beliefs"]:
        """The value of the best plan in each belief."""
        return (beliefs @ self.values.T).max(1)

    def select_actions(self, beliefs: Beliefs) -> Actions:
        """The first action of the best plan in each belief."""
        return self.actions[(beliefs @ self.values.T).argmax(1)]


class Improvement(NamedTuple):
    """The result of one backup at every belief."""

    vectors: AlphaVectors  # the best in each belief, of the old and all new vectors
    # Acting greedily on these earns at least their value, since all successors are among them.
    controller: AlphaVectors
    is_evaluated: bool  # whether the controller's values are within the tolerance


def compute_blind_vectors(problem: Problem) -> AlphaVectors:
    """The values of repeating each action forever."""
    matrices = np.eye(problem.rewards.shape[1]) - problem.discount * problem.transitions
    values = np.linalg.solve(matrices, problem.rewards[..., None])[..., 0]
    return AlphaVectors(values, np.arange(len(values)))


def _look_ahead(
    problem: Problem, actions: Int[Array, " nodes"], future: Float[Array, "nodes states"]
) -> Float[Array, "nodes states"]:
    """R[a] + γ T[a] future, for each node's action a."""
    expected = jnp.einsum("nt,ast->nas", future, problem.transitions)
    selected = jnp.take_along_axis(expected, actions[:, None, None], 1)[:, 0]
    return problem.rewards[actions] + problem.discount * selected


def _back_up(
    problem: Problem, values: Float[Array, "vectors states"], beliefs: Float[Array, "nodes states"]
) -> tuple[Float[Array, "nodes states"], Int[Array, " nodes"], Int[Array, "nodes observations"]]:
    """The best plan in each belief that continues with ``values``: its value, action, successors.

    The successors are selected in single precision. Any selection gives a valid plan.
    """
    predicted = jnp.einsum("ns,ast->nat", beliefs, problem.transitions)
    likelihoods = problem.observations.swapaxes(1, 2)
    joint = (predicted + TIE_BREAKING_PROBABILITY)[:, :, None] * likelihoods
    losses = values - values.max(0)
    losses /= jnp.maximum(-losses.min(), np.finfo(float).tiny)
    scores = joint.reshape(-1, values.shape[1]).astype(np.float32) @ losses.astype(np.float32).T
    successors = find_row_maxima(scores).reshape(joint.shape[:3])
    future = (likelihoods * values[successors]).sum(2)
    action_values = beliefs @ problem.rewards.T + problem.discount * (predicted * future).sum(2)
    actions = action_values.argmax(1)
    nodes = jnp.arange(len(beliefs))
    return (
        _look_ahead(problem, actions, future[nodes, actions]),
        actions,
        successors[nodes, actions],
    )


def _evaluate_controller(
    problem: Problem,
    values: Float[Array, "nodes states"],
    actions: Int[Array, " nodes"],
    successors: Int[Array, "nodes observations"],
    tolerance: Float[Array, ""],
    max_sweep_count: Int[Array, ""],
) -> tuple[Float[Array, "nodes states"], Float[Array, ""], Float[Array, ""]]:
    """Each node's value, by iteration from ``values``, with the limits of its error."""
    likelihoods = problem.observations.swapaxes(1, 2)

    def update_values(values: Array) -> Array:
        return _look_ahead(problem, actions, (likelihoods[actions] * values[successors]).sum(1))

    return iterate_to_fixed_point(
        update_values, values, problem.discount, tolerance, max_sweep_count
    )


back_up: Callable[..., PyTree] = jit_with_cache(_back_up)
evaluate_controller: Callable[..., PyTree] = jit_with_cache(_evaluate_controller)


def select_best_vectors(
    candidates: list[AlphaVectors], beliefs: Beliefs
) -> tuple[AlphaVectors, Int[np.ndarray, " vectors"]]:
    """The vectors that are best in some belief, each with the index of the first such belief."""
    values, actions = map(np.concatenate, zip(*candidates, strict=True))
    indices, witnesses = np.unique((beliefs @ values.T).argmax(1), return_index=True)
    return AlphaVectors(values[indices], actions[indices]), witnesses


def improve_vectors(
    problem: Problem,
    vectors: AlphaVectors,
    beliefs: Beliefs,
    tolerance: float,
    max_sweep_count: int,
) -> Improvement:
    """Back up ``vectors`` at each belief, link the new plans into a controller, and evaluate it."""
    vectors, witnesses = select_best_vectors([vectors], beliefs)
    padded_values = pad_to_power_of_two(vectors.values)
    values, actions, successors = map_over_blocks(back_up, problem, padded_values, beliefs)
    # Beliefs with the same plan share a node, and each old vector becomes its witness's node.
    plans = np.column_stack([actions, successors % len(witnesses)])
    keys = plans.view(np.dtype((np.void, plans[0].nbytes)))[:, 0]
    _, indices, nodes = np.unique(keys, return_index=True, return_inverse=True)
    backups = AlphaVectors(values[indices], actions[indices])
    arrays = map(pad_to_power_of_two, (*backups, nodes[witnesses[plans[indices, 1:]]]))
    limits = np.float64(tolerance), np.int64(max_sweep_count)
    node_values, low, high = map(np.asarray, evaluate_controller(problem, *arrays, *limits))
    controller = backups._replace(values=node_values[: len(indices)] + low)
    # Without a negative offset, these are the values of plans that end in the old vectors.
    truncated = backups._replace(values=node_values[: len(indices)] + max(low, 0.0))
    vectors, _ = select_best_vectors([vectors, backups, truncated], beliefs)
    return Improvement(vectors, controller, bool(high - low <= tolerance))
