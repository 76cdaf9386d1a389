"""Known input delays: shift the inputs of data, or add the equivalent states to a model.

An input with a delay of ``d`` steps adds a shift register of ``d`` states, which hold ``u[t-1]``
to ``u[t-d]``. The registers follow the model's own states, in the order of the inputs.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from jaxtyping import Float

from ..data.sequences import Sequences
from .model import Model


def shift_inputs(data: Sequences, delays: Sequence[int]) -> Sequences:
    """Delay each input, and mask the first outputs, which depend on inputs before the data.

    The first value of each input is repeated to fill the start of each sequence.
    """
    if not any(delays):
        return data
    positions = data.y.positions
    u = data.u.values.copy()
    for column, delay in zip(u.T, delays, strict=True):
        column[:] = column[np.arange(len(u)) - positions.clip(max=delay)]
    is_masked = positions < max(delays)
    return data.with_values(np.where(is_masked[:, None], np.nan, data.y.values), u)


def embed_dynamics(
    dynamics: Float[np.ndarray, "n+q n+p ..."], delays: Sequence[int]
) -> Float[np.ndarray, "n+d+q n+d+p ..."]:
    """Move the entries of ``[[A, B], [C, D]]`` to their positions in the model with delay states.

    The column of a delayed input becomes that of the last state of its register. All other new
    entries are zero, so this also embeds a perturbation of the matrix.
    """
    row_count, column_count, *batch_shape = dynamics.shape
    order = column_count - len(delays)
    total_delay = sum(delays)
    rows = np.r_[:order, order + total_delay : row_count + total_delay]
    input_columns = np.where(
        np.greater(delays, 0),
        order + np.cumsum(delays) - 1,
        order + total_delay + np.arange(len(delays)),
    )
    embedded = np.zeros((row_count + total_delay, column_count + total_delay, *batch_shape))
    embedded[np.ix_(rows, np.r_[:order, input_columns])] = dynamics
    return embedded


def extend_covariance(
    covariance: Float[np.ndarray, "n n"], delays: Sequence[int], u: Float[np.ndarray, "steps p"]
) -> Float[np.ndarray, "n+d n+d"]:
    """Append independent delay states that have the variances of the inputs ``u``."""
    return scipy.linalg.block_diag(covariance, np.diag(np.repeat(u.var(0), delays)))


def add_delay_states(model: Model, delays: Sequence[int], u: Float[np.ndarray, "steps p"]) -> Model:
    """Return the model of undelayed inputs that is equivalent to ``model`` of delayed inputs.

    The delay states start with the means and variances of the inputs ``u``.
    """
    total_delay = sum(delays)
    order = model.order + total_delay
    dynamics = embed_dynamics(np.block([[model.A, model.B], [model.C, model.D]]), delays)
    state = model.order
    for input_index, delay in enumerate(delays):
        source = order + input_index
        for _ in range(delay):
            dynamics[state, source] = 1.0
            source = state
            state += 1
    return model.replace(
        A=dynamics[:order, :order],
        B=dynamics[:order, order:],
        C=dynamics[order:, :order],
        D=dynamics[order:, order:],
        W=np.pad(model.W, (0, total_delay)),
        x0=np.append(model.x0, np.repeat(u.mean(0), delays)),
        Sigma0=extend_covariance(model.Sigma0, delays, u),
        state_offset=np.pad(model.state_offset, (0, total_delay)),
    )
