"""Inference and simulation for a `NonlinearModel`, registered with the linear model's functions."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.compilation import jit_with_cache
from .._numerics.context import numerical_context
from .._numerics.loops import scan_prefix
from .._typing import FloatArray, PyTree
from ..data.sequences import Sequences, Signal
from ..errors import ModelError
from ..linear import inference, simulation
from .equations import Equations
from .filtering import (
    FUSED_LOOP_OPTIONS,
    Chunk,
    FilterRecord,
    concatenate_chunks,
    pack_chunks,
    run_filter,
    smooth_records,
    split_chunks,
)
from .integration import Coefficients, advance_state
from .model import NonlinearModel

# A state above this magnitude has diverged, whichever function first overflows.
MAX_STATE_MAGNITUDE = 1e30


def _format_state(x: Float[np.ndarray, " n"]) -> str:
    return f"x = [{', '.join(f'{value:.4g}' for value in x)}]"


def _describe_dynamics_failure(model: NonlinearModel, location: str, x: FloatArray) -> str:
    text = (
        f"{model.equations.dynamics.label} gives NaN or overflows in the step from {location}, "
        f"where {_format_state(x)}. Either the state left the function's domain, which a "
        "lower bound on the argument of a root or logarithm prevents, or the model diverges"
    )
    if model.equations.time == "discrete":
        return f"{text}."
    return f"{text}, or it is too stiff for {model.substep_count} Runge-Kutta substep(s)."


def _describe_output_failure(model: NonlinearModel, location: str, x: FloatArray) -> str:
    return f"{model.equations.outputs.label} is not finite at {location}, where {_format_state(x)}."


def _describe_filter_failure(model: NonlinearModel, data: Sequences, record: FilterRecord) -> str:
    """Name the function and the step at which the log-likelihood first is not finite."""
    row = int(np.isfinite(np.asarray(record.log_likelihood).cumsum()).argmin())
    predicted = np.asarray(record.predicted[row])
    magnitude = max(
        np.abs(np.nan_to_num(a, nan=np.inf)).max() for a in (predicted, record.root[row])
    )
    if magnitude > MAX_STATE_MAGNITUDE and data.y.positions[row]:
        filtered = np.asarray(record.filtered[row - 1])
        return _describe_dynamics_failure(model, data.y.describe_row(row - 1), filtered)
    location = data.y.describe_row(row)
    if not np.isfinite(np.asarray(record.output_mean[row])).all():
        return _describe_output_failure(model, location, predicted)
    if record.log_likelihood[row] == np.inf:
        return (
            f"The innovation covariance is singular at {location}, so the outputs have no density. "
            "Make V positive definite."
        )
    return f"The filter overflows at {location}: the data are too far from the model."


@numerical_context()
def collect_outputs(
    model: NonlinearModel, data: Sequences, select: Callable[[FilterRecord], PyTree]
) -> tuple[float, PyTree]:
    """Return the log-likelihood, and the arrays that ``select`` takes from each chunk's record.

    :raises ModelError: If the log-likelihood is not finite. The message names the step.
    """
    chunks = pack_chunks(data, model.equations.input_interpolation)
    total = 0.0
    pieces: list[PyTree] = []
    with np.errstate(all="ignore"):
        for record in run_filter(model.equations, model.coefficients, chunks):
            total += float(np.asarray(record.log_likelihood).sum())
            if not np.isfinite(total):
                records = run_filter(model.equations, model.coefficients, chunks[: len(pieces) + 1])
                steps = concatenate_chunks(records, chunks)
                raise ModelError(_describe_filter_failure(model, data, steps))
            pieces.append(select(record))
    return total, concatenate_chunks(pieces, chunks)


@inference.compute_data_log_likelihood.register
def _compute_data_log_likelihood(model: NonlinearModel, data: Sequences) -> float:
    return collect_outputs(model, data, lambda _: ())[0]


@inference.filter_data.register
def _filter_data(model: NonlinearModel, data: Sequences) -> inference.StateMoments:
    total, (means, roots) = collect_outputs(
        model, data, lambda record: (record.filtered, record.filtered_root)
    )
    return total, means, roots @ roots.mT


@inference.smooth_data.register(NonlinearModel)
@numerical_context()
def _smooth_data(model: NonlinearModel, data: Sequences) -> inference.StateMoments:
    chunks = pack_chunks(data, model.equations.input_interpolation)
    records = list(run_filter(model.equations, model.coefficients, chunks, for_smoother=True))
    total = sum(float(np.asarray(record.log_likelihood).sum()) for record in records)
    if not np.isfinite(total):
        raise ModelError(_describe_filter_failure(model, data, concatenate_chunks(records, chunks)))
    return total, *smooth_records(records, chunks)


@functools.partial(jit_with_cache, static_argnames="equations", compiler_options=FUSED_LOOP_OPTIONS)
def _simulate_chunk(
    coefficients: Coefficients,
    initial: Float[Array, " n"],
    chunk: Chunk,
    noise: Float[np.ndarray, "steps n"],
    equations: Equations,
) -> tuple[Array, tuple[Array, Array]]:
    def advance(mean: Array, inputs: PyTree) -> tuple[Array, tuple[Array, Array]]:
        step, noise = inputs
        x = jnp.where(step.is_first, 0.0, mean) + noise
        y = equations.outputs.evaluate(x, step.terms[0], jnp.asarray(coefficients.values))
        return advance_state(equations, coefficients, x, step.terms), (x, y)

    return scan_prefix(advance, initial, (chunk.steps, noise), jnp.asarray(chunk.count))


@simulation.compute_response.register
def _compute_response(
    model: NonlinearModel, inputs: Signal, noise: Float[np.ndarray, "steps n"]
) -> tuple[FloatArray, FloatArray]:
    chunks = pack_chunks(Sequences(inputs, inputs), model.equations.input_interpolation)
    mean: PyTree = np.zeros(model.order)
    pieces = []
    for chunk, chunk_noise in zip(chunks, split_chunks(noise), strict=True):
        mean, piece = _simulate_chunk(model.coefficients, mean, chunk, chunk_noise, model.equations)
        pieces.append(piece)
    x, y = concatenate_chunks(pieces, chunks)
    is_valid = np.isfinite(x).all(1) & np.isfinite(y).all(1)
    if is_valid.all():
        return x, y
    row = int(is_valid.argmin())
    if np.isfinite(x[row]).all():
        raise ModelError(_describe_output_failure(model, inputs.describe_row(row), x[row]))
    raise ModelError(_describe_dynamics_failure(model, inputs.describe_row(row - 1), x[row - 1]))
