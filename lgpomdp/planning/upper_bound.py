"""The upper bound: the fast informed bound, tightened at sampled beliefs.

It bounds each action's value Q(b, a) at a set of points: the beliefs that are certain of a state,
and the sampled ones. Q is convex in b. So if a successor belief is c times a sampled one plus a
non-negative rest, then Q there is at most the same combination of the bounds at the points.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.compilation import jit_with_cache
from .._typing import PyTree
from .arrays import find_row_maxima, iterate_to_fixed_point, map_over_blocks, pad_to_power_of_two
from .problem import Beliefs, Problem

# A sampled belief's smaller probabilities are set to zero, since each one limits c.
MIN_PROBABILITY = 1e-9
MIN_SINGLE_PROBABILITY = 1e-30

type Fractions = Float[Array, "points actions observations"]
type Indices = Int[Array, "points actions observations"]


def _match_successors(
    problem: Problem, samples: Float[Array, "samples states"], points: Float[Array, "points states"]
) -> tuple[Indices, Fractions]:
    """For each unnormalised successor of ``points``, the sample with the largest c, and that c."""
    predicted = jnp.einsum("ps,ast->pat", points, problem.transitions)
    joint = predicted[:, :, None] * problem.observations.swapaxes(1, 2)
    rows = joint.reshape(-1, joint.shape[-1])
    inverse = 1 / samples
    single_rows = jnp.maximum(rows, MIN_SINGLE_PROBABILITY).astype(np.float32)
    indices = find_row_maxima((single_rows[:, None] * inverse.astype(np.float32)).min(2))
    fractions = jnp.where(samples[indices] > 0, rows * inverse[indices], np.inf).min(1)
    return indices.reshape(joint.shape[:3]), fractions.reshape(joint.shape[:3])


def _iterate_bound(
    problem: Problem,
    values: Float[Array, "points actions"],
    samples: Float[Array, "samples states"],
    matches: tuple[Indices, Fractions] | None,
    tolerance: Float[Array, ""],
) -> Float[Array, "points actions"]:
    """Iterate from ``values``, whose rows are the states and then the samples."""
    action_count, state_count, observation_count = problem.observations.shape
    points = jnp.concatenate([jnp.eye(state_count), samples])
    predicted = points @ problem.transitions
    rewards = points @ problem.rewards.T

    def update_values(values: Array) -> Array:
        state_values = values[:state_count]
        weighted = problem.observations[:, :, None] * state_values[:, :, None]
        next_values = predicted @ weighted.reshape(action_count, state_count, -1)
        next_values = next_values.reshape(action_count, -1, action_count, observation_count)
        if matches is not None:
            indices, fractions = (array.swapaxes(0, 1) for array in matches)
            savings = jnp.minimum(values[state_count:] - samples @ state_values, 0.0)
            next_values += fractions[:, :, None] * savings[indices].swapaxes(2, 3)
        return rewards + problem.discount * next_values.max(2).sum(2).T

    values, _, high = iterate_to_fixed_point(update_values, values, problem.discount, tolerance)
    return values + high


match_successors: Callable[..., PyTree] = jit_with_cache(_match_successors)
iterate_bound: Callable[..., Array] = jit_with_cache(_iterate_bound)


def compute_informed_bound(
    problem: Problem, tolerance: float
) -> Float[np.ndarray, "states actions"]:
    """Each action's value if every decision could also use the state before the last one."""
    no_samples = np.zeros((0, problem.rewards.shape[1]))
    values = iterate_bound(problem, problem.rewards.T, no_samples, None, np.float64(tolerance))
    return np.asarray(values)


def tighten_bound(
    problem: Problem,
    informed_values: Float[np.ndarray, "states actions"],
    beliefs: Beliefs,
    tolerance: float,
) -> Float[np.ndarray, " beliefs"]:
    """An upper bound on the optimal value of each of ``beliefs``."""
    state_count = beliefs.shape[1]
    kept = np.where(beliefs < MIN_PROBABILITY, 0.0, beliefs)
    masses = kept.sum(1, keepdims=True)
    samples = pad_to_power_of_two(kept / masses)
    points = np.concatenate([np.eye(state_count), samples])
    matches = map_over_blocks(match_successors, problem, samples, points)
    initial = points @ informed_values
    values = iterate_bound(problem, initial, samples, matches, np.float64(tolerance))
    sample_values = np.minimum(values, initial)[state_count:][: len(beliefs)]
    return (masses * sample_values + (beliefs - kept) @ informed_values).max(1)
