"""The smoother, run backwards in the whitened state ``z`` of `step.CovarianceUpdate`.

In those coordinates it inverts no matrix, so every covariance may be singular.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._numerics.compilation import jit_with_cache
from .._numerics.linalg import compute_covariance, compute_partial_lq, multiply
from .._numerics.loops import allocate_buffers, index_tree, loop_over_segments, update_tree
from .._typing import FloatArray, PyTree
from .batching import Chunk, Stream
from .forward import FilterOutputs, FilterStep, OutputBuffer, filter_stream
from .step import Gain, has_converged
from .system import System


def _select_means(step: FilterStep) -> tuple[Array, Array]:
    return multiply(step.gain.from_innovation, step.whitened), step.means.predicted


def _select_factors(_: System, gain: Gain) -> tuple[Array, Array, Array]:
    return gain.root, gain.from_next, gain.independent


@jit_with_cache
def smooth_chunk(
    initial: PyTree, outputs: FilterOutputs, chunk: Chunk
) -> tuple[PyTree, FilterOutputs]:
    """``initial`` is the mean and the square root of ``z`` at the step after the chunk."""
    n = len(initial[1])
    count = jnp.asarray(chunk.count)

    def smooth_segment(done_count: Array, carry: PyTree) -> tuple[Array, PyTree]:
        (mean, next_z_root), covariances, per_step = carry
        last = count - 1 - done_count
        start = index_tree(outputs.segment_start, last)
        root, from_next, independent = index_tree(outputs.per_segment, start)
        rows = jnp.hstack([multiply(from_next, next_z_root), independent])
        z_root = compute_partial_lq(rows, n)[0]
        length = jnp.where(has_converged(z_root, next_z_root), last + 1 - start, 1)

        def smooth_step(offset: Array, state: PyTree) -> PyTree:
            correction, predicted = index_tree(outputs.per_step, last - offset)
            mean = correction + multiply(from_next, state[0])
            smoothed = predicted + multiply(root, mean)
            return mean, update_tree(state[1], (smoothed, last), last - offset)

        mean, per_step = jax.lax.fori_loop(
            jnp.zeros_like(length), length, smooth_step, (mean, per_step)
        )
        is_first = index_tree(chunk.steps.is_first, last + 1 - length)
        z = jnp.where(is_first, 0.0, mean), jnp.where(is_first, jnp.eye(n), z_root)
        covariances = update_tree(covariances, compute_covariance(multiply(root, z_root)), last)
        return done_count + length, (z, covariances, per_step)

    buffers = allocate_buffers(len(outputs.segment_start), (initial[1], (initial[0], count)))
    final, covariances, (means, starts) = loop_over_segments(
        smooth_segment, (initial, *buffers), count
    )
    return final, FilterOutputs([means], [covariances], starts)


def smooth_streams(system: System, streams: list[Stream]) -> tuple[float, list[FloatArray]]:
    """Return the log-likelihood, and the smoothed means and covariances by row."""
    buffer = OutputBuffer(streams)
    log_likelihood = 0.0
    n = len(system.A)
    for stream in streams:
        tape: list[FilterOutputs] = []
        results = filter_stream(system, stream, _select_means, _select_factors, for_smoother=True)
        for carry, outputs in results:  # noqa: B007
            tape.append(outputs.share_buffers(tape[-1]) if tape else outputs)
        log_likelihood += float(carry.log_likelihood)
        z = np.zeros((n, stream.width)), np.eye(n)
        for index in reversed(range(len(tape))):
            z, smoothed = smooth_chunk(z, tape.pop(), stream.chunks[index])
            buffer.store(stream, index, smoothed)
    return log_likelihood, buffer.build_arrays()
