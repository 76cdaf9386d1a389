"""The extended Kalman filter and smoother: the shared step, linearised at each estimate.

The sequences are concatenated and cut into chunks of one length, so that a kernel compiles once
for each model, whatever the data.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._numerics.compilation import jit_with_cache
from .._numerics.linalg import factor_covariance, multiply
from .._numerics.loops import scan_prefix
from .._typing import PyTree
from ..data.sequences import Sequences
from ..kalman.forward import FilterOutputs
from ..kalman.smoother import smooth_chunk
from ..kalman.step import predict, update
from .equations import Equations, Interpolation
from .integration import Coefficients, advance_state, interpolate_inputs

CHUNK_LENGTH = 512
# XLA compiles a loop whose body touches fewer bytes than this into one function. Otherwise it
# dispatches each operation, which takes longer than the arithmetic.
FUSED_LOOP_OPTIONS = {
    "xla_backend_extra_options": "xla_cpu_small_while_loop_byte_threshold=100000000"
}


class Steps(NamedTuple):
    y: Float[np.ndarray, "steps q"]  # zero where missing
    observed: Float[np.ndarray, "steps q"]
    terms: Float[np.ndarray, "steps terms p"]  # of the input polynomial
    is_first: Bool[np.ndarray, " steps"]


class Chunk(NamedTuple):
    steps: Steps
    count: np.int32  # type: ignore[assignment]  # of the steps that are not padding


class FilterRecord(NamedTuple):
    """One step of the filter, or each step of a chunk along a leading axis."""

    predicted: Float[Array, "*steps n"]
    filtered: Float[Array, "*steps n"]
    output_mean: Float[Array, "*steps q"]
    whitened: Float[Array, "*steps q"]  # the innovation
    log_likelihood: Float[Array, "*steps"]
    C: Float[Array, "*steps q n"]
    L: Float[Array, "*steps n q"]
    whitener: Float[Array, "*steps q q"]
    root: Float[Array, "*steps n n"]
    filtered_root: Float[Array, "*steps n q+n"]
    smoother_factors: PyTree  # None, unless it was recorded for the smoother


def split_chunks(rows: np.ndarray) -> list[np.ndarray]:
    """Split the first axis into chunks. Copies of the last row pad the last chunk."""
    chunk_count = -(-len(rows) // CHUNK_LENGTH)
    padded = rows.take(np.arange(chunk_count * CHUNK_LENGTH), axis=0, mode="clip")
    return list(padded.reshape(chunk_count, CHUNK_LENGTH, *rows.shape[1:]))


def pack_chunks(data: Sequences, input_interpolation: Interpolation) -> list[Chunk]:
    y = data.y.values
    is_observed = ~np.isnan(y)
    steps = Steps(
        np.where(is_observed, y, 0.0),
        is_observed.astype(float),
        interpolate_inputs(data.u, input_interpolation),
        data.y.positions == 0,
    )
    counts = np.diff([*range(0, len(y), CHUNK_LENGTH), len(y)]).astype(np.int32)
    pieces = zip(*map(split_chunks, steps), strict=True)
    return [Chunk(Steps(*piece), count) for piece, count in zip(pieces, counts, strict=True)]


def linearise_function(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """Return the value and the Jacobian, from one evaluation."""
    jacobian, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)
    return value, jacobian


@functools.partial(
    jit_with_cache,
    static_argnames=("equations", "for_smoother"),
    compiler_options=FUSED_LOOP_OPTIONS,
)
def _filter_chunk(
    coefficients: Coefficients,
    initial: tuple[Array, Array],
    chunk: Chunk,
    equations: Equations,
    for_smoother: bool,
) -> tuple[tuple[Array, Array], FilterRecord]:
    """``initial`` is the predicted mean and covariance root at the chunk's first step."""
    covariances = coefficients.W, coefficients.V, coefficients.Sigma0
    W_root, V_root, Sigma0_root = (factor_covariance(jnp.asarray(c)) for c in covariances)
    values = jnp.asarray(coefficients.values)

    def filter_step(carry: tuple[Array, Array], step: PyTree) -> tuple[PyTree, FilterRecord]:
        predicted = jnp.where(step.is_first, coefficients.x0, carry[0])
        root = jnp.where(step.is_first, Sigma0_root, carry[1])
        output_mean, C = linearise_function(
            lambda x: equations.outputs.evaluate(x, step.terms[0], values), predicted
        )
        updated = update(C, V_root, root, step.observed)
        innovation = (step.y - output_mean)[:, None]
        whitened = multiply(updated.whitener, innovation)[:, 0]
        filtered = predicted + multiply(updated.L, innovation)[:, 0]
        next_mean, A = linearise_function(
            lambda x: advance_state(equations, coefficients, x, step.terms), filtered
        )
        remainder = updated.remainder if for_smoother else None
        next_step = predict(A, W_root, updated.filtered_root, remainder)
        smoother_factors = updated.from_innovation, next_step.from_next, next_step.independent
        return (next_mean, next_step.root), FilterRecord(
            predicted=predicted,
            filtered=filtered,
            output_mean=output_mean,
            whitened=whitened,
            log_likelihood=-(updated.log_scale + (whitened**2).sum()) / 2,
            C=C,
            L=updated.L,
            whitener=updated.whitener,
            root=root,
            filtered_root=updated.filtered_root,
            smoother_factors=smoother_factors if for_smoother else None,
        )

    return scan_prefix(filter_step, initial, chunk.steps, jnp.asarray(chunk.count))


def run_filter(
    equations: Equations,
    coefficients: Coefficients,
    chunks: list[Chunk],
    *,
    for_smoother: bool = False,
) -> Iterator[FilterRecord]:
    """Yield the record of each chunk, with zeros in its padding."""
    carry: PyTree = np.zeros_like(coefficients.x0), np.zeros_like(coefficients.W)
    for chunk in chunks:
        carry, record = _filter_chunk(coefficients, carry, chunk, equations, for_smoother)
        yield record


def concatenate_chunks(pieces: PyTree, chunks: list[Chunk]) -> PyTree:
    """Join one tree of arrays for each chunk into a tree of NumPy arrays, without the padding."""
    step_count = sum(int(chunk.count) for chunk in chunks)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:step_count], *pieces)


def smooth_records(
    records: list[FilterRecord], chunks: list[Chunk]
) -> tuple[Float[np.ndarray, "steps n"], Float[np.ndarray, "steps n n"]]:
    """Run the linear smoother on the filter's linearisation. Return the means and covariances."""
    n = records[0].predicted.shape[1]
    z = np.zeros((n, 1)), np.eye(n)
    moments = []
    for record, chunk in zip(reversed(records), reversed(chunks), strict=True):
        from_innovation, from_next, independent = record.smoother_factors
        corrections = np.asarray(from_innovation) @ np.asarray(record.whitened)[..., None]
        outputs = FilterOutputs(
            (corrections, np.asarray(record.predicted)[..., None]),
            (record.root, from_next, independent),
            np.arange(CHUNK_LENGTH, dtype=np.int32),  # type: ignore[arg-type]
        )
        z, smoothed = smooth_chunk(z, outputs, chunk)
        moments.append((np.asarray(smoothed.per_step[0])[..., 0], smoothed.per_segment[0]))
    return concatenate_chunks(moments[::-1], chunks)
