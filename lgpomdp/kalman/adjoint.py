"""The log-likelihood's gradient, by one backward pass over what the filter recorded.

The pass is the disturbance smoother (Durbin and Koopman, Time Series Analysis by State Space
Methods, sections 4.5 and 7.3). It inverts no state covariance, so W, V and Sigma0 may be singular.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.compilation import jit_with_cache
from .._numerics.linalg import compute_covariance, multiply, multiply_transposed, transpose
from .._numerics.loops import index_tree, loop_over_segments
from .._typing import FloatArray, PyTree
from ..data.sequences import Sequences
from .batching import Chunk, Stream, pack_sequences
from .forward import FilterCarry, FilterOutputs, FilterStep, filter_chunk
from .step import Gain, GainCovariances, get_steady_state_tolerance
from .system import Dimensions, System, SystemVector

MAX_RECORDED_CHUNKS = 64  # of a stream; later ones are filtered again on demand, to bound memory
# Short chunks keep their records in the processor's cache.
NARROW_CHUNK_LENGTHS = {1: 1024, 16: 128}
WIDE_CHUNK_LENGTHS = NARROW_CHUNK_LENGTHS | {128: 128}


class RecordedGain(NamedTuple):
    """The fields of a `Gain` that the derivatives need."""

    L: Float[Array, "n q"]
    whitener: Float[Array, "q q"]
    root: Float[Array, "n n"]
    filtered_root: Float[Array, "n q+n"]


def _select_means(step: FilterStep) -> tuple[Array, Array]:
    return step.means.predicted, step.means.innovation


def _select_gain(_: System, gain: Gain) -> RecordedGain:
    return RecordedGain(gain.L, gain.whitener, gain.root, gain.filtered_root)


_record_chunk = functools.partial(
    filter_chunk, select_step=_select_means, select_segment=_select_gain
)


class AdjointCarry(NamedTuple):
    """The state that passes from one chunk to the one before."""

    r: Float[Array, "n width"]  # the gradient with respect to each predicted mean
    N: Float[Array, "n n"]  # its covariance, summed over the sequences
    gradient: Float[Array, " size"]  # with respect to the system's vector


def _propagate_covariance(
    system: System, gain: GainCovariances, N: Float[Array, "n n"], sequence_count: Array
) -> tuple[Float[Array, "n n"], tuple[Array, Array, Array, Array]]:
    """Return the previous step's N, and this step's covariance terms for A, C, W and V."""
    A = system.A
    C = system.C
    NA = multiply(N, A)
    ANA = multiply(transpose(A), NA)
    LANA = multiply(transpose(gain.L), ANA)
    V_term = sequence_count * gain.precision + multiply(LANA, gain.L)
    C_term = sequence_count * transpose(gain.L) - multiply(LANA, gain.filtered)
    previous = ANA + multiply(transpose(C), multiply(V_term, C) - 2 * LANA)
    return (previous + transpose(previous)) / 2, (multiply(NA, gain.filtered), C_term, N, V_term)


def _reverse_segment(
    system: System, outputs: FilterOutputs, chunk: Chunk, done_count: Array, carry: PyTree
) -> tuple[Array, PyTree]:
    """Reverse one step, or all that share its gain if N has converged too."""
    r, next_N, moments, covariance_terms, initial_terms = carry
    steps = chunk.steps
    last = jnp.asarray(chunk.count) - 1 - done_count
    start = index_tree(outputs.segment_start, last)
    gain = GainCovariances.from_gain(index_tree(outputs.per_segment, start))
    N, terms = _propagate_covariance(system, gain, next_N, index_tree(steps.u, last)[-1].sum())
    scale = jnp.sqrt(jnp.diagonal(N))
    is_steady = jnp.abs(N - next_N) <= get_steady_state_tolerance(N) * scale * scale[:, None]
    length = jnp.where(is_steady.all(), last + 1 - start, 1)

    def reverse_step(offset: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        r, moments = state
        predicted, innovation, u = index_tree((*outputs.per_step, steps.u), last - offset)
        propagated = multiply(transpose(system.A), r)
        smoothing_error = multiply(gain.precision, innovation) - multiply(
            transpose(gain.L), propagated
        )
        previous_r = propagated + multiply(transpose(system.C), smoothing_error)
        smoothed = predicted + multiply(gain.predicted, previous_r)
        signals = jnp.concatenate([r, smoothing_error, smoothed, u])
        return previous_r, moments + multiply_transposed(signals[: len(moments)], signals)

    r, moments = jax.lax.fori_loop(jnp.zeros_like(length), length, reverse_step, (r, moments))
    covariance_terms = jax.tree.map(lambda a, b: a + length * b, covariance_terms, terms)

    def finish_tile() -> PyTree:
        x0_term, Sigma0_term = initial_terms
        totals = x0_term + r.sum(1), Sigma0_term + compute_covariance(r) - N
        return jnp.zeros_like(r), jnp.zeros_like(N), totals

    is_first = index_tree(steps.is_first, last + 1 - length)
    r, N, initial_terms = jax.lax.cond(is_first, finish_tile, lambda: (r, N, initial_terms))
    return done_count + length, (r, N, moments, covariance_terms, initial_terms)


@functools.partial(jit_with_cache, static_argnames=("dimensions",))
def reverse_chunk(
    vector: SystemVector,
    carry: AdjointCarry,
    outputs: FilterOutputs,
    chunk: Chunk,
    dimensions: Dimensions,
) -> AdjointCarry:
    system = dimensions.split(vector)
    n, p, q = dimensions
    zero = jax.tree.map(jnp.zeros_like, system)
    moments = jnp.zeros((n + q, 2 * n + q + p + 1))
    r, N, moments, (A, C, W, V), (x0, Sigma0) = loop_over_segments(
        functools.partial(_reverse_segment, system, outputs, chunk),
        (carry.r, carry.N, moments, (zero.A, zero.C, zero.W, zero.V), (zero.x0, zero.Sigma0)),
        jnp.asarray(chunk.count),
    )
    noise, state, inputs = jnp.split(moments, [n + q, 2 * n + q], axis=1)
    gradient = System(
        A=state[:n] - A,
        B=inputs[:n],
        C=state[n:] - C,
        D=inputs[n:],
        W=(noise[:n, :n] - W) / 2,
        V=(noise[n:, n:] - V) / 2,
        x0=x0,
        Sigma0=Sigma0 / 2,
    )
    return AdjointCarry(r, N, carry.gradient + jnp.concatenate([a.ravel() for a in gradient]))


def pack_for_tape(data: Sequences, *, narrow: bool = False) -> list[Stream]:
    """Tangents multiply a chunk's size, so the information needs ``narrow`` chunks."""
    chunk_lengths = NARROW_CHUNK_LENGTHS if narrow else WIDE_CHUNK_LENGTHS
    streams = pack_sequences(data, chunk_lengths=chunk_lengths)
    return [stream._replace(chunks=jax.device_put(stream.chunks)) for stream in streams]


class ForwardTape:
    """The forward pass over one stream, recorded for its derivatives."""

    def __init__(self, vector: FloatArray, dimensions: Dimensions, stream: Stream) -> None:
        self.vector = vector
        self.dimensions = dimensions
        self.stream = stream
        self._carries: list[FilterCarry] = []
        self._outputs: list[FilterOutputs] = []
        self.final = FilterCarry.initialise(dimensions.n, stream.width)
        for chunk in stream.chunks:
            self._carries.append(self.final)
            if len(self._outputs) < MAX_RECORDED_CHUNKS:
                self.final, outputs = _record_chunk(vector, self.final, chunk, dimensions)
                self._outputs.append(
                    outputs.share_buffers(self._outputs[-1]) if self._outputs else outputs
                )
            else:
                self.final = filter_chunk(vector, self.final, chunk, dimensions)[0]

    def iterate_outputs(self, stride: int = 1) -> Iterator[tuple[FilterOutputs, Chunk]]:
        """Yield the chunks with their outputs, in the order of the slice ``[::stride]``."""
        for i, chunk in list(enumerate(self.stream.chunks))[::stride]:
            if i < len(self._outputs):
                yield self._outputs[i], chunk
            else:
                yield _record_chunk(self.vector, self._carries[i], chunk, self.dimensions)[1], chunk

    def compute_gradient(
        self, final_cotangent: Float[np.ndarray, "n n"] | None = None
    ) -> FloatArray:
        """The log-likelihood's gradient, plus ``final_cotangent`` pulled back.

        That is the gradient of some function with respect to the last predicted covariance.
        """
        n = self.dimensions.n
        N = np.zeros((n, n)) if final_cotangent is None else -2 * final_cotangent
        initial: PyTree = np.zeros((n, self.stream.width)), N, np.zeros_like(self.vector)
        carry = AdjointCarry(*initial)
        for outputs, chunk in self.iterate_outputs(-1):
            carry = reverse_chunk(self.vector, carry, outputs, chunk, self.dimensions)
        return np.array(carry.gradient)
