"""Sample states and outputs from a model."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.linalg.blas import dtbsv

from .._numerics.context import numerical_context
from .._numerics.linalg import compute_square_root
from .._typing import FloatArray, IndexArray, SignalArray, SignalLike
from ..data.indexes import align_inputs_to_grid
from ..data.sequences import Signal, read_inputs
from ..errors import DataError, ModelError, check_count
from .model import Model, StateSpaceModel

Seed = int | np.random.Generator | np.random.SeedSequence | None
MAX_BAND_ENTRIES = 2**15  # so that the banded matrix fits in the processor's cache


@dataclass(frozen=True)
class Trajectories:
    """Simulated sequences, with time on the second-last axis.

    :ivar x: The states.
    :ivar y: The outputs.
    :ivar u: The inputs.
    """

    x: SignalArray
    y: SignalArray
    u: SignalArray


def _propagate_states(
    A: Float[np.ndarray, "n n"], x: Float[np.ndarray, "steps n"], starts: IndexArray
) -> None:
    """Add ``A x[t-1]`` to each ``x[t]`` in place, except at ``starts``, by a banded solve."""
    n = len(A)
    block = np.zeros((n, 2 * n))
    for column in range(n):  # BLAS stores each column from its diagonal down
        block[column, n - column : 2 * n - column] = -A[:, column]
    is_last_step = np.zeros(len(x), dtype=bool)
    is_last_step[starts - 1] = True
    band = np.tile(block, (min(len(x), 2 + MAX_BAND_ENTRIES // block.size), 1, 1))
    for first_row in range(0, len(x) - 1, max(len(band) - 1, 1)):  # chunks overlap by one row
        chunk = x[first_row : first_row + len(band)]
        last_steps = np.flatnonzero(is_last_step[first_row : first_row + len(band)])
        band[last_steps] = 0
        matrix = band[: len(chunk)].reshape(-1, 2 * n).T
        chunk[:] = dtbsv(2 * n - 1, matrix, chunk.ravel(), lower=1, diag=1).reshape(-1, n)
        band[last_steps] = block


@functools.singledispatch
def compute_response(
    model: StateSpaceModel, inputs: Signal, noise: Float[np.ndarray, "steps n"]
) -> tuple[FloatArray, FloatArray]:
    """Return the states, and the outputs without their noise. ``noise`` may be overwritten.

    :param noise: What is added to each state. At a sequence's first step it is the whole state.
    """
    assert isinstance(model, Model)
    u = inputs.values
    starts = inputs.starts
    x = noise
    initial_states = x[starts]
    x[1:] += u[:-1] @ model.B.T + model.state_offset
    x[starts] = initial_states
    _propagate_states(model.A, x, starts)
    if not np.isfinite(x).all():
        row = int(np.isfinite(x).all(1).argmin())
        raise ModelError(f"The state overflows at {inputs.describe_row(row)}: A is unstable.")
    return x, x @ model.C.T + u @ model.D.T + model.output_offset


def read_simulation_inputs(
    model: StateSpaceModel, u: SignalLike | None, steps: int | None, sequences: int | None
) -> Signal:
    """Read ``u``, or make a signal without columns for a model that has no inputs."""
    if u is not None:
        if steps is not None or sequences is not None:
            raise DataError("Give either u or steps and sequences: u sets both.")
        return read_inputs(u, model.n_inputs)
    if model.n_inputs:
        raise DataError(f"The model has {model.n_inputs} input(s), but u was not given.")
    batch_shape = () if sequences is None else (check_count("sequences", sequences),)
    return read_inputs(np.zeros((*batch_shape, check_count("steps", steps), 0)))


@numerical_context()
def simulate(
    model: StateSpaceModel,
    u: SignalLike | None = None,
    *,
    steps: int | None = None,
    sequences: int | None = None,
    seed: Seed = None,
    noise: bool = True,
) -> Trajectories:
    """Simulate the model (eq. 1).

    :param model: A `Model` or a `NonlinearModel`.
    :param u: The inputs: one sequence, a batch or a list of sequences.
    :param steps: The sequence length, for a model without inputs.
    :param sequences: The batch size, for a model without inputs. None gives one sequence.
    :param seed: A seed or a generator for the noise and the initial state.
    :param noise: Whether to sample noise. If False, the result is the mean response from ``x0``.
    :returns: The states, outputs and inputs, laid out like ``u``.
    :raises ModelError: If the state overflows.
    """
    inputs = align_inputs_to_grid(read_simulation_inputs(model, u, steps, sequences), "u").u
    rng = np.random.default_rng(seed)
    u = inputs.values
    starts = inputs.starts

    def sample_noise(covariance: FloatArray, count: int) -> FloatArray:
        factor = noise * compute_square_root(covariance).T
        return rng.standard_normal((count, len(covariance))) @ factor

    state_noise = sample_noise(model.W, len(u))
    state_noise[starts] = model.x0 + sample_noise(model.Sigma0, len(starts))
    x, y = compute_response(model, inputs, state_noise)
    y += sample_noise(model.V, len(u))
    return Trajectories(
        inputs.restore_layout(x), inputs.restore_layout(y), inputs.restore_layout(u)
    )
