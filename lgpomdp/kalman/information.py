"""Fisher's information along chosen directions, by propagating tangents through the filter.

With innovations e of covariance S it is the sum over steps of
``deᵀ S⁻¹ de + tr(S⁻¹ dS S⁻¹ dS) / 2``. A kernel emits the whitened ``de`` and ``dS`` for a block
of directions, which lie on the last axis, and BLAS forms their Gram matrix.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.compilation import jit_with_cache
from .._numerics.linalg import multiply, transpose
from .._numerics.loops import index_tree, loop_over_segments, update_tree
from .._typing import FloatArray, PyTree
from .adjoint import ForwardTape, RecordedGain
from .batching import Chunk
from .forward import FilterOutputs
from .step import CovarianceTangent, GainCovariances, differentiate_gain
from .system import Dimensions, System, SystemVector

BLOCK_SIZE = 32  # directions in one call, so that their number causes no compilation
TANGENT_TOLERANCE = 1e-6  # the relative change below which the gain and its tangents are reused


class TangentCarry(NamedTuple):
    mean: Float[Array, "n width block"]
    covariance: Float[Array, "n n block"]


class TangentOutputs(NamedTuple):
    """The whitened tangents of one chunk. Step i has row ``segment_start[i]`` of ``S``."""

    innovation: Float[Array, "steps q width block"]
    segment_start: Int[Array, " steps"]
    S: Float[Array, "steps triangle block"]  # the upper triangle


def _differentiate_covariances(
    system: System, tangent: System, gain: RecordedGain, covariance: Float[Array, "n n block"]
) -> CovarianceTangent:
    """`differentiate_gain` for a block, with the upper triangle of the whitened ``S``."""
    system, gain = jax.tree.map(lambda array: array[..., None], (system, gain))
    result = differentiate_gain(system, GainCovariances.from_gain(gain), tangent, covariance)
    S = multiply(gain.whitener, result.S, transpose(gain.whitener))
    return result._replace(S=jnp.concatenate([S[i, i:] for i in range(len(S))]))


def _differentiate_means(
    system: System,
    tangent: System,
    gain: RecordedGain,
    L_tangent: Float[Array, "n q block"],
    mean: Float[Array, "n width block"],
    signals: tuple[Array, Array, Array],
) -> tuple[Float[Array, "n width block"], Float[Array, "q width block"]]:
    """The tangents of the next mean and of the whitened innovation, as in `update_means`."""

    def multiply_left(matrix: Array, tangents: Array) -> Array:
        return multiply(matrix[..., None], tangents)

    def multiply_right(tangents: Array, columns: Array) -> Array:
        return multiply(tangents, columns[..., None])

    predicted, innovation, u = signals
    mean *= u[-1][:, None]
    output = (
        multiply_left(system.C, mean)
        + multiply_right(tangent.C, predicted)
        + multiply_right(tangent.D, u)
    )
    mean += multiply_right(L_tangent, innovation) - multiply_left(gain.L, output)
    filtered = predicted + multiply(gain.L, innovation)
    next_mean = (
        multiply_left(system.A, mean)
        + multiply_right(tangent.A, filtered)
        + multiply_right(tangent.B, u)
    )
    return next_mean, multiply_left(gain.whitener, output)


@functools.partial(jit_with_cache, static_argnames=("dimensions",), donate_argnames=("buffers",))
def differentiate_chunk(
    vector: SystemVector,
    directions: SystemVector,
    initial: TangentCarry,
    outputs: FilterOutputs,
    chunk: Chunk,
    buffers: TangentOutputs,
    dimensions: Dimensions,
) -> tuple[TangentCarry, TangentOutputs]:
    """Propagate one block of ``directions`` through a chunk, overwriting ``buffers``."""
    system = dimensions.split(vector)
    tangent = dimensions.split(directions)
    steps = chunk.steps

    def differentiate_segment(start: Array, carry: PyTree) -> tuple[Array, PyTree]:
        (mean, covariance), peak, buffers = carry
        is_first, next_change, gain_index = index_tree(
            (steps.is_first, steps.next_change, outputs.segment_start), start
        )
        gain = index_tree(outputs.per_segment, gain_index)
        covariance = jnp.where(is_first, tangent.Sigma0, covariance)
        result = _differentiate_covariances(system, tangent, gain, covariance)
        peak = jnp.maximum(peak, jnp.abs(result.next_covariance).max((0, 1)))
        last_index = index_tree(outputs.segment_start, next_change - 1)
        last_L = index_tree(outputs.per_segment.L, last_index)
        is_steady = (jnp.abs(result.next_covariance - covariance) <= TANGENT_TOLERANCE * peak).all()
        is_steady &= jnp.abs(gain.L - last_L).max() <= TANGENT_TOLERANCE * jnp.abs(last_L).max()
        stop = jnp.where(is_steady, next_change, start + 1)

        def differentiate_step(i: Array, state: PyTree) -> PyTree:
            signals = index_tree((*outputs.per_step, steps.u), i)
            mean, whitened = _differentiate_means(
                system, tangent, gain, result.L, state[0], signals
            )
            return mean, update_tree(state[1], (whitened, start), i)

        mean = jnp.where(is_first, tangent.x0[:, None], mean)
        mean, (innovation, starts) = jax.lax.fori_loop(
            start, stop, differentiate_step, (mean, (buffers.innovation, buffers.segment_start))
        )
        buffers = TangentOutputs(innovation, starts, update_tree(buffers.S, result.S, start))
        return stop, (TangentCarry(mean, result.next_covariance), peak, buffers)

    final, _, buffers = loop_over_segments(
        differentiate_segment, (initial, jnp.zeros(BLOCK_SIZE), buffers), jnp.asarray(chunk.count)
    )
    return final, buffers


class Workspace:
    """Buffers for the kernel to overwrite. Allocation would cost more than the arithmetic."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[int, int, int], list[TangentOutputs]] = {}

    def get_buffers(self, count: int, steps: int, q: int, width: int) -> list[TangentOutputs]:
        """At least ``count`` buffers, in a list whose donated entries the caller replaces."""
        buffers = self._buffers.setdefault((steps, q, width), [])
        while len(buffers) < count:
            zeros = (
                np.zeros((steps, q, width, BLOCK_SIZE)),
                np.zeros(steps, np.int32),
                np.zeros((steps, q * (q + 1) // 2, BLOCK_SIZE)),
            )
            buffers.append(TangentOutputs(*jax.device_put(zeros)))
        return buffers


def _compute_gram(outputs: list[TangentOutputs], chunk: Chunk, q: int) -> FloatArray:
    """The lower triangle for one chunk. A reused ``dS`` is weighted by its number of steps."""
    count = int(chunk.count)
    starts = np.unique([np.asarray(block.segment_start)[:count] for block in outputs])
    step_counts = np.add.reduceat(np.asarray(chunk.steps.u)[:count, -1].sum(1), starts)
    triangle_weights = np.concatenate([[0.5] + [1.0] * (q - 1 - i) for i in range(q)])
    S = np.concatenate(
        [np.asarray(block.S)[np.asarray(block.segment_start)[starts]] for block in outputs], axis=-1
    )
    S = (S * np.sqrt(np.outer(step_counts, triangle_weights))[..., None]).reshape(-1, S.shape[-1])
    gram = S.T @ S
    blocks = gram.reshape(len(outputs), BLOCK_SIZE, len(outputs), BLOCK_SIZE)
    whitened = [np.asarray(block.innovation)[:count].reshape(-1, BLOCK_SIZE) for block in outputs]
    for i, j in zip(*np.tril_indices(len(outputs)), strict=True):
        blocks[i, :, j] += whitened[i].T @ whitened[j]
    return gram


def compute_information(
    tape: ForwardTape,
    directions: Float[np.ndarray, "size k"],
    workspace: Workspace,
    stride: int = 1,
) -> tuple[Float[np.ndarray, "k k"], Float[np.ndarray, "n n k"]]:
    """The information along the columns of ``directions``, and the last covariance's tangents.

    With ``stride > 1`` it is an estimate: each chunk read is weighted for those that are skipped.
    """
    n, _, q = tape.dimensions
    count = directions.shape[1]
    width = tape.stream.width
    if count == 0:
        return np.zeros((0, 0)), np.zeros((n, n, 0))
    padded = np.zeros((len(directions), count + -count % BLOCK_SIZE))
    padded[:, :count] = directions
    blocks = [padded[:, i : i + BLOCK_SIZE].copy() for i in range(0, count, BLOCK_SIZE)]
    zeros: PyTree = np.zeros((n, width, BLOCK_SIZE)), np.zeros((n, n, BLOCK_SIZE))
    carries = [TangentCarry(*zeros)] * len(blocks)
    total = np.zeros((padded.shape[1],) * 2)
    later_chunk_count = len(tape.stream.chunks) - 1
    for index, (outputs, chunk) in enumerate(tape.iterate_outputs(stride)):
        buffers = workspace.get_buffers(len(blocks), len(chunk.steps.y), q, width)
        for i, block in enumerate(blocks):
            carries[i], buffers[i] = differentiate_chunk(
                tape.vector, block, carries[i], outputs, chunk, buffers[i], tape.dimensions
            )
        weight = later_chunk_count / (later_chunk_count // stride) if index else 1.0
        total += weight * _compute_gram(buffers[: len(blocks)], chunk, q)
    lower = np.tril(total[:count, :count])
    covariances = np.concatenate([carry.covariance for carry in carries], axis=-1)
    return lower + np.tril(lower, -1).T, covariances[..., :count]
