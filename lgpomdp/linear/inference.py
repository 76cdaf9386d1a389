"""The log-likelihood, filter and smoother, with validation of the model and the data.

The functions that take validated data dispatch on the model's type. `nonlinear` registers its own.
"""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from .._numerics.context import numerical_context
from .._numerics.linalg import compute_covariance
from .._typing import PyTree, SignalArray, SignalLike
from ..data.indexes import read_data
from ..data.sequences import Sequences
from ..errors import ModelError
from ..kalman import forward
from ..kalman.batching import pack_sequences
from ..kalman.smoother import smooth_streams
from ..kalman.step import Gain
from ..kalman.system import System
from .model import Model, StateSpaceModel, validate_model

MAX_WHITENED_INNOVATION = 1e150  # the square of a larger value may overflow

# The log-likelihood, and the means and covariances of the states at all steps.
type StateMoments = tuple[float, Float[np.ndarray, "steps n"], Float[np.ndarray, "steps n n"]]


@dataclass(frozen=True)
class Estimates:
    """Gaussian state estimates, laid out like ``y``.

    A batch adds a leading axis to the shapes below, and a list of sequences gives lists.

    :ivar means: The state means, ``(T, n)`` for one sequence.
    :ivar covariances: The state covariances, ``(T, n, n)`` for one sequence.
    :ivar log_likelihood: The log-likelihood of all sequences.
    """

    means: SignalArray
    covariances: SignalArray
    log_likelihood: float


def read_model_data(model: StateSpaceModel, y: SignalLike, u: SignalLike | None) -> Sequences:
    """Validate data against a model's dimensions."""
    if type(model) not in filter_data.registry:
        validate_model(model)
    return read_data(y, u, outputs=model.n_outputs, inputs=model.n_inputs)


def _select_whitened_innovation(step: forward.FilterStep) -> PyTree:
    return [step.whitened]


def _select_log_scale(_: System, gain: Gain) -> PyTree:
    return [gain.log_scale]


def _select_filtered_mean(step: forward.FilterStep) -> PyTree:
    return [step.means.filtered]


def _select_filtered_covariance(_: System, gain: Gain) -> PyTree:
    return [compute_covariance(gain.filtered_root)]


def check_log_likelihood(total: float, model: Model, data: Sequences) -> float:
    """Return ``total`` if it is finite. Otherwise raise an error with the step and the cause."""
    if np.isfinite(total):
        return total
    _, (whitened, log_scale) = forward.collect_outputs(
        model.system,
        pack_sequences(data),
        select_step=_select_whitened_innovation,
        select_segment=_select_log_scale,
    )
    is_valid = np.isfinite(log_scale) & (np.abs(whitened) < MAX_WHITENED_INNOVATION).all(1)
    row = int(is_valid.argmin())
    if log_scale[row] == -np.inf and (model.stable or np.linalg.eigvalsh(model.V)[0] <= 0):
        raise ModelError(
            f"The innovation covariance is singular at {data.y.describe_row(row)}, so the outputs "
            "have no density. Make V positive definite."
        )
    raise ModelError(
        f"The filter overflows at {data.y.describe_row(row)}: the data are too far from the model, "
        "or an unstable state is unobserved for too many steps."
    )


@functools.singledispatch
@numerical_context()
def compute_data_log_likelihood(model: StateSpaceModel, data: Sequences) -> float:
    assert isinstance(model, Model)
    total = forward.compute_total_log_likelihood(model.system, pack_sequences(data))
    return check_log_likelihood(total, model, data)


def log_likelihood(model: StateSpaceModel, y: SignalLike, u: SignalLike | None = None) -> float:
    """Compute the exact log-likelihood, constants included (eq. 10 and 11).

    :param model: A `Model`, or a `NonlinearModel` for the extended filter's approximation.
    :param y: One sequence ``(T, q)`` or ``(T,)``, a batch ``(N, T, q)``, or a list of sequences of
        different lengths. NaN means not observed, entry by entry.
    :param u: The inputs, laid out like ``y``.
    :returns: The sum over all sequences.
    :raises DataError: If the data do not match the model's dimensions, or are invalid.
    :raises ModelError: If the innovation covariance is singular, or the filter overflows.
    """
    return compute_data_log_likelihood(model, read_model_data(model, y, u))


@functools.singledispatch
@numerical_context()
def filter_data(model: StateSpaceModel, data: Sequences) -> StateMoments:
    assert isinstance(model, Model)
    total, (means, covariances) = forward.collect_outputs(
        model.system,
        pack_sequences(data),
        select_step=_select_filtered_mean,
        select_segment=_select_filtered_covariance,
    )
    return check_log_likelihood(total, model, data), means, covariances


def kalman_filter(model: StateSpaceModel, y: SignalLike, u: SignalLike | None = None) -> Estimates:
    """Estimate each ``x[t]`` from ``y[0..t]`` (eq. 3-7).

    :param model: A `Model`, or a `NonlinearModel` for the extended filter's approximation.
    :param y: The outputs, as for `log_likelihood`.
    :param u: The inputs, laid out like ``y``.
    :returns: The filtered means and covariances, and the log-likelihood.
    """
    data = read_model_data(model, y, u)
    total, means, covariances = filter_data(model, data)
    return Estimates(data.y.restore_layout(means), data.y.restore_layout(covariances), total)


@functools.singledispatch
@numerical_context()
def smooth_data(model: StateSpaceModel, data: Sequences) -> StateMoments:
    assert isinstance(model, Model)
    total, (means, covariances) = smooth_streams(
        model.system, pack_sequences(data, same_length=True)
    )
    return check_log_likelihood(total, model, data), means, covariances


def kalman_smoother(
    model: StateSpaceModel, y: SignalLike, u: SignalLike | None = None
) -> Estimates:
    """Estimate each ``x[t]`` from all outputs of its sequence.

    :param model: A `Model`, or a `NonlinearModel` for the extended filter's approximation.
    :param y: The outputs, as for `log_likelihood`.
    :param u: The inputs, laid out like ``y``.
    :returns: The smoothed means and covariances, and the log-likelihood.
    """
    data = read_model_data(model, y, u)
    total, means, covariances = smooth_data(model, data)
    return Estimates(data.y.restore_layout(means), data.y.restore_layout(covariances), total)
