"""The forward pass over packed data, for the likelihood and the filter."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.compilation import jit_with_cache
from .._numerics.linalg import multiply
from .._numerics.loops import allocate_buffers, index_tree, loop_over_segments, update_tree
from .._typing import FloatArray, PyTree
from .batching import Chunk, Stream
from .step import CovarianceFactors, Gain, Means, has_converged, update_gain, update_means
from .system import Dimensions, System, SystemVector, flatten_system


class FilterCarry(NamedTuple):
    """The state that passes from one chunk to the next."""

    mean: Float[Array, "n width"]
    root: Float[Array, "n n"]
    log_likelihood: Float[Array, ""]

    @staticmethod
    def initialise(n: int, width: int) -> FilterCarry:
        zeros: PyTree = np.zeros((n, width)), np.zeros((n, n)), np.float64(0)
        return FilterCarry(*zeros)


class FilterStep(NamedTuple):
    """Everything that one step computed."""

    system: System
    gain: Gain
    u: Float[Array, "p+1 width"]
    means: Means
    whitened: Float[Array, "q width"]  # the innovations, standard normal under the model


class FilterOutputs(NamedTuple):
    """What a pass recorded of a chunk. Step i has row ``segment_start[i]`` of ``per_segment``."""

    per_step: PyTree
    per_segment: PyTree
    segment_start: Int[Array, " steps"]

    def share_buffers(self, previous: FilterOutputs) -> FilterOutputs:
        """Reuse the previous chunk's ``per_segment`` if it begins with this chunk's only segment.

        A filter in its steady state then holds one set of buffers, however long the data are.
        """
        pairs = zip(self.per_segment, previous.per_segment, strict=True)
        if np.asarray(self.segment_start).any() or any(
            np.asarray(a)[0].tobytes() != np.asarray(b)[0].tobytes() for a, b in pairs
        ):
            return self
        return self._replace(per_segment=previous.per_segment)


type StepSelector = Callable[[FilterStep], PyTree]
type SegmentSelector = Callable[[System, Gain], PyTree]


def _select_nothing(*_: object) -> tuple[()]:
    return ()


@functools.partial(
    jit_with_cache, static_argnames=("dimensions", "select_step", "select_segment", "for_smoother")
)
def filter_chunk(
    vector: SystemVector,
    initial: FilterCarry,
    chunk: Chunk,
    dimensions: Dimensions,
    select_step: StepSelector = _select_nothing,
    select_segment: SegmentSelector = _select_nothing,
    for_smoother: bool = False,
) -> tuple[FilterCarry, FilterOutputs]:
    """Filter one chunk, and record what ``select_step`` and ``select_segment`` return."""
    system = dimensions.split(vector)
    factors = CovarianceFactors.from_system(system)
    steps = chunk.steps
    # Both are jitted so that `eval_shape` and the loop share one trace.
    compute_gain = jax.jit(
        functools.partial(update_gain, system, factors, for_smoother=for_smoother)
    )

    @jax.jit
    def filter_step(gain: Gain, mean: Array, start: Array, i: Array) -> tuple[Array, Array, PyTree]:
        y, u = index_tree((steps.y, steps.u), i)
        means = update_means(system, gain.L, mean * u[-1], y, u)
        whitened = multiply(gain.whitener, means.innovation)
        deviance = (whitened**2).sum(0) + gain.log_scale * u[-1]
        selected = select_step(FilterStep(system, gain, u, means, whitened))
        return means.next_predicted, deviance, (selected, start)

    def filter_segment(start: Array, carry: PyTree) -> tuple[Array, PyTree]:
        root, per_segment, (mean, deviance, per_step) = carry
        is_first, observed, next_change = index_tree(
            (steps.is_first, steps.observed, steps.next_change), start
        )
        gain = compute_gain(jnp.where(is_first, factors.Sigma0, root), observed)
        is_steady = has_converged(gain.next_root, gain.root)
        stop = jnp.where(is_steady, next_change, start + 1)

        def advance(i: Array, state: PyTree) -> PyTree:
            mean, deviance, per_step = state
            mean, increment, selected = filter_step(gain, mean, start, i)
            return mean, deviance + increment, update_tree(per_step, selected, i)

        mean = jnp.where(is_first, system.x0[:, None], mean)
        state = jax.lax.fori_loop(start, stop, advance, (mean, deviance, per_step))
        root = jnp.where(is_steady, gain.root, gain.next_root)
        return stop, (root, update_tree(per_segment, select_segment(system, gain), start), state)

    count = jnp.asarray(chunk.count)
    gain = jax.eval_shape(compute_gain, initial.root, steps.observed[0])
    _, deviance, selected = jax.eval_shape(filter_step, gain, initial.mean, count, count)
    per_segment, per_step = allocate_buffers(
        len(steps.y), (jax.eval_shape(select_segment, system, gain), selected)
    )
    carry = initial.root, per_segment, (initial.mean, jnp.zeros_like(deviance), per_step)
    root, per_segment, (mean, deviance, (per_step, starts)) = loop_over_segments(
        filter_segment, carry, count
    )
    final = FilterCarry(mean, root, initial.log_likelihood - deviance.sum() / 2)
    return final, FilterOutputs(per_step, per_segment, starts)


def filter_stream(
    system: System,
    stream: Stream,
    select_step: StepSelector = _select_nothing,
    select_segment: SegmentSelector = _select_nothing,
    *,
    for_smoother: bool = False,
) -> Iterator[tuple[FilterCarry, FilterOutputs]]:
    """Yield the result of `filter_chunk` for each chunk."""
    vector = flatten_system(system)
    dimensions = Dimensions.from_system(system)
    carry = FilterCarry.initialise(dimensions.n, stream.width)
    for chunk in stream.chunks:
        carry, outputs = filter_chunk(
            vector, carry, chunk, dimensions, select_step, select_segment, for_smoother
        )
        yield carry, outputs


def compute_total_log_likelihood(system: System, streams: list[Stream]) -> float:
    """The exact log-likelihood (eq. 10 and 11). It is not finite if the filter overflows."""
    finals = (list(filter_stream(system, stream))[-1][0] for stream in streams)
    return sum(float(final.log_likelihood) for final in finals)


class OutputBuffer:
    """Scatters the chunks' outputs into arrays with one row for each step of the data."""

    def __init__(self, streams: list[Stream]) -> None:
        # Padding is written to one extra row at the end.
        self._row_count = 2 + max(int(stream.rows.max()) for stream in streams)
        self._per_step: list[FloatArray] = []
        self._per_segment: list[list[FloatArray]] = []  # by chunk, with one row for each segment
        self._segment_indices = np.empty(self._row_count, dtype=int)
        self._segment_count = 0

    def store(self, stream: Stream, chunk_index: int, outputs: FilterOutputs) -> None:
        """``outputs.per_step`` holds arrays of shape ``(steps, size, width)``."""
        chunk = stream.chunks[chunk_index]
        offset = chunk_index * len(chunk.steps.y)
        count = int(chunk.count)
        rows = stream.rows[offset : offset + count]
        if not self._per_step:
            self._per_step = [np.empty((self._row_count, v.shape[1])) for v in outputs.per_step]
        for buffer, array in zip(self._per_step, outputs.per_step, strict=True):
            for column, values in zip(buffer.T, np.asarray(array).swapaxes(0, 1), strict=True):
                column[rows] = values[:count]
        starts = np.asarray(outputs.segment_start)[:count]
        is_new = np.append(True, starts[1:] != starts[:-1])
        self._segment_indices[rows] = self._segment_count - 1 + np.cumsum(is_new)[:, None]
        self._per_segment.append(
            [np.asarray(array).take(starts[is_new], axis=0) for array in outputs.per_segment]
        )
        self._segment_count += int(is_new.sum())

    def build_arrays(self) -> list[FloatArray]:
        """The per-step arrays, and then the per-segment ones."""
        per_segment = map(np.concatenate, zip(*self._per_segment, strict=True))
        return [
            *(buffer[:-1] for buffer in self._per_step),
            *(array.take(self._segment_indices[:-1], axis=0) for array in per_segment),
        ]


def collect_outputs(
    system: System,
    streams: list[Stream],
    max_count: int | None = None,
    *,
    select_step: StepSelector,
    select_segment: SegmentSelector,
) -> tuple[float, list[FloatArray]]:
    """Return the log-likelihood, and the first ``max_count`` arrays of each selector by row."""
    buffer = OutputBuffer(streams)
    log_likelihood = 0.0
    for stream in streams:
        results = filter_stream(system, stream, select_step, select_segment)
        for index, (carry, (per_step, per_segment, starts)) in enumerate(results):  # noqa: B007
            outputs = FilterOutputs(per_step[:max_count], per_segment[:max_count], starts)
            buffer.store(stream, index, outputs)
        log_likelihood += float(carry.log_likelihood)
    return log_likelihood, buffer.build_arrays()
