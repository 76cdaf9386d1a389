"""The forward recursion that every density method uses, and the two that differentiate it.

Sequences are concatenated and split into chunks of `CHUNK_LENGTH` steps, whose loops stop at
``step_count``. Data of a new length therefore cause no compilation.

K is the transition matrix, e_t the emission vector, α_t the filtered distribution, c_t its
normaliser and u_t the backward vector. With actions, K holds each action's square matrix below the
previous action's, so that a row of K is a pair of an action and a previous state.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.compilation import jit_with_cache
from .._numerics.loops import scan_prefix
from .._typing import PyTree

CHUNK_LENGTH = 2048
BAND_WIDTH = 32  # cells around an observation: the longest sum that XLA fuses with slicing K
ROW_BLOCK_SIZE = 8  # rows of a band of K in one fused sum


class Chunk(NamedTuple):
    """Each e_t as a Gaussian, in cell indices. At a first step it includes the state's prior."""

    nearest_cell: Int[np.ndarray, " steps"]  # to the Gaussian's mean
    mean_offset: Float[np.ndarray, " steps"]  # the mean minus nearest_cell
    precision: Float[np.ndarray, " steps"]  # zero where z is missing
    is_first: Bool[np.ndarray, " steps"]  # true at the first step of each sequence
    first_row: Int[np.ndarray, " steps"]  # in K, of the action that is taken after the step
    step_count: np.int32  # later steps are padding


class ForwardCarry(NamedTuple):
    """α_t on a band of cells, whose transitions begin at ``start_row`` of K."""

    alpha: Float[Array | np.ndarray, " width"]
    start_row: Int[Array, ""] | np.int64


class BackwardCarry(NamedTuple):
    """u_{t+1}, and whether step t is the last of its sequence."""

    u: Float[Array | np.ndarray, " cells"]
    is_last: Bool[Array, ""] | np.bool_


class Tape(NamedTuple):
    """The values of the forward and backward passes that the sensitivity recursion reads."""

    previous_alpha: Float[np.ndarray, "steps rows"]
    alpha: Float[np.ndarray, "steps cells"]
    e: Float[np.ndarray, "steps cells"]
    c: Float[np.ndarray, " steps"]
    u: Float[np.ndarray, "steps cells"]
    is_first: Bool[np.ndarray, " steps"]
    previous_first_row: Int[np.ndarray, " steps"]


def _compute_band_emissions(
    chunk: Chunk, start_cells: Int[np.ndarray, " steps"] | int, width: int
) -> Float[Array, "steps width"]:
    """Each e_t divided by its value at the nearest cell, so that no outlier makes it underflow."""
    offset = (chunk.nearest_cell - start_cells)[:, None] - jnp.arange(float(width))
    return jnp.exp(-chunk.precision[:, None] * offset * (offset / 2 + chunk.mean_offset[:, None]))


def _multiply_vector(
    vector: Float[Array, " width"], K: Float[Array, "width width"]
) -> Float[Array, " width"] | int:
    """``vector @ K``, in the form that compiles to the fastest code for its size."""
    if len(K) != BAND_WIDTH:
        return vector @ K
    blocks = (slice(row, row + ROW_BLOCK_SIZE) for row in range(0, BAND_WIDTH, ROW_BLOCK_SIZE))
    return sum((vector[rows, None] * K[rows]).sum(0) for rows in blocks)


def _select_block(
    K: Float[Array, "rows cells"], row: Array, column: Array | int, width: int
) -> Float[Array, "width width"]:
    return jax.lax.dynamic_slice(K, (row, column), (width, width), allow_negative_indices=False)


def _scan_forward(
    K: Float[Array, "rows cells"],
    carry: ForwardCarry,
    e: Float[Array, "steps width"],
    start_cells: Int[Array | np.ndarray, " steps"],
    chunk: Chunk,
) -> tuple[ForwardCarry, tuple[Array, Array, Array]]:
    """α_t = (α_{t−1} K[a_{t−1}]) ⊙ e_t / c_t, on the ``width`` cells from each start cell.

    Returns the last carry, and α_{t−1}, α_t and c_t at each step.
    """

    def step(carry: PyTree, inputs: PyTree) -> tuple[ForwardCarry, tuple[Array, Array, Array]]:
        e, start_cell, start_row, is_first = inputs
        band = _select_block(K, carry.start_row, start_cell, len(e))
        joint = jnp.where(is_first, 1.0, _multiply_vector(carry.alpha, band)) * e
        c = joint.sum()
        alpha = joint * (1 / c)
        return ForwardCarry(alpha, start_row), (carry.alpha, alpha, c)

    inputs = (e, start_cells, chunk.first_row + start_cells, chunk.is_first)
    return scan_prefix(step, carry, inputs, jnp.asarray(chunk.step_count))


def _compute_emissions(chunk: Chunk, cell_count: int) -> Float[Array, "steps cells"]:
    """Each e_t on the whole grid, which a fit caches between passes."""
    return _compute_band_emissions(chunk, 0, cell_count)


def _run_forward(
    K: Float[Array, "rows cells"], carry: ForwardCarry, e: Float[Array, "steps cells"], chunk: Chunk
) -> tuple[ForwardCarry, Float[Array, "steps cells"], Array]:
    """The forward pass on the whole grid. Returns the last carry, and each α_{t−1} and c_t."""
    carry, (previous_alpha, _, c) = _scan_forward(K, carry, e, jnp.zeros(CHUNK_LENGTH, int), chunk)
    return carry, previous_alpha, c


def _filter_chunk(
    K: Float[Array, "rows cells"], carry: ForwardCarry, chunk: Chunk, with_moments: bool
) -> tuple[ForwardCarry, list[Array]]:
    """The forward pass on a band around each observation, as wide as ``carry.alpha``.

    Returns the last carry, each c_t and, if ``with_moments``, each α_t's mean and variance.
    """
    width = len(carry.alpha)
    start_cells = chunk.nearest_cell + (chunk.mean_offset > 0) - width // 2
    start_cells = start_cells.clip(0, K.shape[1] - width)
    e = _compute_band_emissions(chunk, start_cells, width)
    carry, (_, alpha, c) = _scan_forward(K, carry, e, start_cells, chunk)
    if not with_moments:
        return carry, [c]
    indices = jnp.arange(float(width))
    mean = alpha @ indices
    return carry, [c, start_cells + mean, alpha @ indices**2 - mean**2]


def _run_backward(
    K_transposed: Float[Array, "rows cells"],
    carry: BackwardCarry,
    e: Float[Array, "steps cells"],
    c: Float[Array, " steps"],
    chunk: Chunk,
    alpha: Float[Array, "steps cells"] | None,
) -> tuple[BackwardCarry, Float[Array, "steps cells"], Float[Array, "steps 2"] | None]:
    """u_t = (e_t / c_t) ⊙ (K[a_t] u_{t+1}), and zero at the first step of a sequence.

    ``K_transposed`` stacks the transposes of the actions' matrices. Returns the carry for the
    preceding chunk, each u_t and, given each α_t, the first two smoothed moments of the cell index.
    """

    def step(carry: PyTree, inputs: tuple[Array, ...]) -> tuple[BackwardCarry, Array]:
        e, inverse_c, is_first, first_row = inputs
        block = _select_block(K_transposed, first_row, 0, len(e))
        beta = jnp.where(carry.is_last, 1.0, _multiply_vector(carry.u, block))
        u = e * inverse_c * beta
        return BackwardCarry(u, is_first), u if alpha is None else beta

    inverse_c = jnp.where(chunk.is_first | (c == 0), 0.0, 1 / c)
    inputs = (e, inverse_c, chunk.is_first, chunk.first_row)
    carry, outputs = scan_prefix(step, carry, inputs, jnp.asarray(chunk.step_count), reverse=True)
    if alpha is None:
        return carry, outputs, None
    indices = jnp.arange(float(e.shape[1]))
    moments = (alpha * outputs) @ jnp.stack([indices, indices**2], 1)
    return carry, e * inverse_c[:, None] * outputs, moments


def _run_sensitivity(
    K: Float[Array, "rows cells"],
    p: Float[Array, "directions rows"],
    q: Float[Array, "directions cells"],
    d: Float[Array, "directions cells"],
    tape: Tape,
    step_count: Int[Array, ""],
) -> tuple[Float[Array, "directions cells"], Float[Array, "steps directions cells"]]:
    """Propagate the derivative d_t of α_t along each p qᵀ. Returns the last d, and each d_{t−1}.

    Each step's own score is subtracted from d, which keeps d bounded on long sequences.
    """
    w = tape.e / tape.c[:, None]
    projections = tape.previous_alpha @ p.T
    scores = projections * (tape.u @ q.T)

    def step(d: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        projection, score, alpha, w, is_first, first_row = inputs
        block = _select_block(K, first_row, 0, len(w))
        next_d = (d @ block + projection[:, None] * q) * w - score[:, None] * alpha
        return jnp.where(is_first, 0.0, next_d), d

    inputs = (projections, scores, tape.alpha, w, tape.is_first, tape.previous_first_row)
    return scan_prefix(step, d, inputs, step_count)


# The compiled functions also accept NumPy arrays.
compute_emissions: Callable[..., Array] = jit_with_cache(
    _compute_emissions, static_argnames="cell_count"
)
run_forward: Callable[..., PyTree] = jit_with_cache(_run_forward)
filter_chunk: Callable[..., PyTree] = jit_with_cache(_filter_chunk, static_argnames="with_moments")
run_backward: Callable[..., PyTree] = jit_with_cache(_run_backward)
run_sensitivity: Callable[..., PyTree] = jit_with_cache(_run_sensitivity)
