"""Array operations that both bounds use, in forms that compile to few and fast programs."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .problem import Beliefs, Problem

MIN_PADDED_LENGTH = 32
MAX_BLOCK_SIZE = 32  # beliefs in one compiled call
MAX_BLOCK_SUCCESSOR_COUNT = 4096  # of those beliefs, over all actions and observations
MAX_SWEEP_COUNT = 2000

type SweepState = tuple[Array, Array, Array, Array]  # the count, the values and both offsets


def pad_to_power_of_two(array: np.ndarray) -> np.ndarray:
    """Repeat the rows cyclically, so that few distinct shapes need compiling."""
    length = max(1 << (len(array) - 1).bit_length(), MIN_PADDED_LENGTH)
    return np.resize(array, (length, *array.shape[1:]))


def map_over_blocks(
    function: Callable[..., tuple[Array, ...]],
    problem: Problem,
    table: np.ndarray,
    beliefs: Beliefs,
) -> tuple[np.ndarray, ...]:
    """Call ``function(problem, table, block)`` on equal blocks of ``beliefs``. Join the outputs."""
    action_count, state_count, observation_count = problem.observations.shape
    size = MAX_BLOCK_SUCCESSOR_COUNT // (action_count * observation_count)
    size = min(max(size, 1), MAX_BLOCK_SIZE)
    blocks = np.resize(beliefs, (math.ceil(len(beliefs) / size), size, state_count))
    outputs = [function(problem, table, block) for block in blocks]
    return tuple(np.concatenate(column)[: len(beliefs)] for column in zip(*outputs, strict=True))


def find_row_maxima(scores: Float[Array, "rows columns"]) -> Int[Array, " rows"]:
    """``scores.argmax(1)`` as two plain reductions, which XLA vectorises."""
    columns = jnp.arange(scores.shape[1], dtype=scores.dtype)
    return jnp.where(scores == scores.max(1, keepdims=True), columns, 0).max(1).astype(int)


def iterate_to_fixed_point(
    operator: Callable[[Array], Array],
    values: Array,
    discount: Array | np.float64,
    tolerance: Array,
    max_sweep_count: Array | int = MAX_SWEEP_COUNT,
) -> tuple[Array, Array, Array]:
    """Iterate a Bellman ``operator``. Its fixed point minus the result lies between two offsets.

    The operator is monotone, and adding c to its argument adds ``discount`` × c to its result. So
    the smallest and largest change of a sweep bound the sum of all later changes (MacQueen's rule).
    That holds after any sweep, and the iteration ends when the offsets are within ``tolerance``.
    """

    def sweep(state: SweepState) -> SweepState:
        count, values, _, _ = state
        next_values = operator(values)
        remainder = (next_values - values) * (discount / (1 - discount))
        return count + 1, next_values, remainder.min(), remainder.max()

    def is_running(state: SweepState) -> Array:
        count, _, low, high = state
        return (count < max_sweep_count) & (high - low > tolerance)

    initial = (jnp.zeros((), int), values, jnp.array(-np.inf), jnp.array(np.inf))
    return jax.lax.while_loop(is_running, sweep, initial)[1:]
