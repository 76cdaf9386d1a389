"""The one-step prediction: the only module of this package that depends on the model's kind.

The other modules use a model through `predict_one_step`, the two readers that are exported here,
and its ``order``, ``n_inputs`` and ``n_outputs``.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .._numerics.context import numerical_context
from .._numerics.linalg import multiply
from ..data.sequences import Sequences
from ..errors import ModelError
from ..kalman.batching import pack_sequences
from ..kalman.forward import FilterStep, collect_outputs
from ..kalman.step import Gain
from ..kalman.system import System
from ..linear.inference import check_log_likelihood, read_model_data
from ..linear.model import Model, StateSpaceModel
from ..linear.simulation import read_simulation_inputs
from ..nonlinear import inference as nonlinear_inference
from ..nonlinear.filtering import FilterRecord
from ..nonlinear.model import NonlinearModel
from .marginals import Marginals

__all__ = [
    "ModelOrModels",
    "StateSpaceModel",
    "compute_marginals",
    "predict_one_step",
    "read_model_data",
    "read_simulation_inputs",
]

# One model for all sequences, or one for each sequence of the data.
type ModelOrModels = StateSpaceModel | Sequence[StateSpaceModel]


def _select_means(step: FilterStep) -> tuple[jax.Array, jax.Array]:
    output_mean = multiply(step.system.C, step.means.predicted) + multiply(step.system.D, step.u)
    return output_mean, step.means.filtered


def _select_stds(system: System, gain: Gain) -> tuple[jax.Array, jax.Array]:
    output_variance = (multiply(system.C, gain.root) ** 2).sum(1) + jnp.diagonal(system.V)
    return jnp.sqrt(output_variance), jnp.sqrt((gain.filtered_root**2).sum(1))


def compute_marginals(
    system: System, data: Sequences, *, states: bool = False
) -> tuple[float, list[Marginals]]:
    """Return the log-likelihood, and the marginals of the predicted outputs.

    If ``states`` is true, the marginals of the filtered states follow those of the outputs.
    """
    signal_count = 2 if states else 1
    log_likelihood, arrays = collect_outputs(
        system,
        pack_sequences(data),
        signal_count,
        select_step=_select_means,
        select_segment=_select_stds,
    )
    return log_likelihood, [Marginals(*arrays[i::signal_count]) for i in range(signal_count)]


@functools.singledispatch
def _predict_with_model(
    model: StateSpaceModel, data: Sequences, *, states: bool
) -> tuple[float, list[Marginals]]:
    assert isinstance(model, Model)
    log_likelihood, marginals = compute_marginals(model.system, data, states=states)
    mean, std = marginals[0]
    if not (np.isfinite(mean).all() and np.isfinite(std).all()):
        row = int((np.isfinite(mean) & np.isfinite(std)).all(1).argmin())
        raise ModelError(
            f"The prediction overflows at {data.y.describe_row(row)}: the model is unstable."
        )
    return check_log_likelihood(log_likelihood, model, data), marginals


@_predict_with_model.register
def _predict_with_nonlinear_model(
    model: NonlinearModel, data: Sequences, *, states: bool
) -> tuple[float, list[Marginals]]:
    def select_marginals(record: FilterRecord) -> list[Marginals]:
        output_root = np.asarray(record.C) @ np.asarray(record.root)
        output_std = np.sqrt((output_root**2).sum(2) + np.diagonal(model.V))
        state_std = np.linalg.norm(np.asarray(record.filtered_root), axis=2)
        outputs = Marginals(np.asarray(record.output_mean), output_std)
        return [outputs, Marginals(np.asarray(record.filtered), state_std)] if states else [outputs]

    return nonlinear_inference.collect_outputs(model, data, select_marginals)


@numerical_context()
def predict_one_step(
    model: ModelOrModels, data: Sequences, *, states: bool = False
) -> tuple[float, list[Marginals]]:
    """Return what `compute_marginals` does, for one model or for one model per sequence.

    :raises ModelError: If the filter overflows. The message names the step.
    """
    if not isinstance(model, Sequence):
        return _predict_with_model(model, data, states=states)
    predictions = [
        _predict_with_model(sequence_model, data.select([index]), states=states)
        for index, sequence_model in zip(range(len(data.y.lengths)), model, strict=True)
    ]
    log_likelihoods, marginals = zip(*predictions, strict=True)
    return sum(log_likelihoods), [
        Marginals(*np.concatenate(signal, axis=1)) for signal in zip(*marginals, strict=True)
    ]
