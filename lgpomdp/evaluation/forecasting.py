"""One-step predictions, free runs and forecasts of the outputs, with their uncertainty.

Each is the one-step prediction for data in which some outputs are masked. The bands include the
noise and the uncertainty of the state, but not that of the model's parameters.
"""

from dataclasses import dataclass, field, replace

import numpy as np
lazy import pandas as pd

from .._typing import FloatArray, SignalArray, SignalLike
from ..data import frames
from ..data.continuation import append_future, continue_index
from ..data.indexes import align_inputs_to_grid
from ..data.outliers.screening import validate_inputs
from ..data.sequences import Sequences, Signal
from ..errors import DataError, InputError, check_count
from ..verdict import CodedWarning
from .conditioning import mask_outputs, screen_and_predict
from .marginals import DEFAULT_LEVEL, Marginals
from .one_step import (
    ModelOrModels,
    StateSpaceModel,
    predict_one_step,
    read_model_data,
    read_simulation_inputs,
)


@dataclass(frozen=True)
class Prediction:
    """The mean and standard deviation of each output at each step.

    :ivar mean: The means, laid out like the data.
    :ivar std: The standard deviations, laid out like the data.
    :ivar warnings: Reports of the values that were treated as missing, and of the gaps in a time
        index.
    """

    mean: SignalArray
    std: SignalArray
    # The means with their layout, and the standard deviations, both with one row per step.
    _rows: tuple[Signal, FloatArray] = field(repr=False)
    warnings: tuple[CodedWarning, ...] = ()

    def band(self, level: float = DEFAULT_LEVEL) -> tuple[SignalArray, SignalArray]:
        """Compute the central interval of each output.

        :param level: The probability that an output lies in its interval.
        :returns: The lower and upper limits, laid out like ``mean``.
        :raises InputError: If ``level`` is not between 0 and 1.
        """
        signal, std = self._rows
        lower, upper = Marginals(signal.values, std).compute_band(level)
        return signal.restore_layout(lower), signal.restore_layout(upper)

    def table(self) -> pd.DataFrame:
        """Tabulate the means and standard deviations.

        :returns: A pandas table with the columns ``name`` and ``name std`` for each output.
        """
        signal, std = self._rows
        return frames.build_frame_with_stds(signal, signal.names, signal.values, std)


def _build_prediction(
    layout: Signal, outputs: Marginals, warnings: tuple[CodedWarning, ...]
) -> Prediction:
    rows = (replace(layout, values=outputs.mean), outputs.std)
    return Prediction(
        layout.restore_layout(outputs.mean), layout.restore_layout(outputs.std), rows, warnings
    )


def _get_source(signal: Signal) -> Signal:
    """Return the signal as the caller passed it, before its rows were aligned to a time grid."""
    return signal.source[0] if signal.source else signal


def _add_unobserved_outputs(model: StateSpaceModel, inputs: Signal, argument: str) -> Sequences:
    data = align_inputs_to_grid(inputs, argument)
    names = tuple(f"y{i}" for i in range(model.n_outputs))
    values = np.full((len(data.u.values), model.n_outputs), np.nan)
    return replace(data, y=replace(data.u, values=values, names=names))


def predict_data(model: ModelOrModels, data: Sequences, *, keep_faults: bool = False) -> Prediction:
    """`predict` for validated data."""
    data, _, one_step = screen_and_predict(model, data, keep_faults=keep_faults)
    return _build_prediction(data.y, one_step, data.warnings)


def predict(
    model: StateSpaceModel, y: SignalLike, u: SignalLike | None = None, *, keep_faults: bool = False
) -> Prediction:
    """Predict each ``y[t]`` from the outputs before it. The band widens across missing values.

    :param model: A `Model`.
    :param y: The outputs, as for `log_likelihood`.
    :param u: The inputs, laid out like ``y``.
    :param keep_faults: Whether to use every value as it is. By default, faults are treated as in
        `fit`.
    :returns: The one-step predictions, laid out like ``y``.
    :raises DataError: If the data do not match the model.
    :raises ModelError: If the prediction overflows.
    """
    return predict_data(model, read_model_data(model, y, u), keep_faults=keep_faults)


def read_free_run_data(
    model: StateSpaceModel,
    u: SignalLike | None,
    *,
    steps: int | None,
    y: SignalLike | None,
    warmup: int,
) -> Sequences:
    """Validate the arguments of `free_run`. Without ``y``, the outputs are NaN."""
    if (y is None) != (check_count("warmup", warmup, 0) == 0):
        raise InputError("Pass y and a warmup of at least one step together, or neither.")
    if y is None:
        return _add_unobserved_outputs(model, read_simulation_inputs(model, u, steps, None), "u")
    return read_model_data(model, y, u)


def free_run_data(
    model: ModelOrModels, data: Sequences, *, warmup: int = 0, keep_faults: bool = False
) -> Prediction:
    """`free_run` for the data that `read_free_run_data` returns."""
    if warmup:
        if not keep_faults:  # the later values are needed to detect faults in the warm-up
            data = screen_and_predict(model, data, keep_faults=False).data
        data = mask_outputs(data, data.y.positions < warmup)
    return predict_data(model, data, keep_faults=True)


def free_run(
    model: StateSpaceModel,
    u: SignalLike | None = None,
    *,
    steps: int | None = None,
    y: SignalLike | None = None,
    warmup: int = 0,
    keep_faults: bool = False,
) -> Prediction:
    """Predict the outputs from the inputs alone, starting from the model's ``x0``.

    :param model: A `Model`.
    :param u: The inputs: one sequence, a batch or a list of sequences.
    :param steps: The number of steps, for a model without inputs.
    :param y: Outputs from which to estimate the initial state. The first ``warmup`` steps of each
        sequence are observed, and the others serve only to detect faults.
    :param warmup: The number of observed steps. It must be positive if and only if ``y`` is given.
    :param keep_faults: Whether to use every value of ``y`` as it is. By default, faults are
        treated as in `fit`.
    :returns: The predictions, laid out like the data.
    :raises InputError: If the data do not match the model, or only one of ``y`` and ``warmup`` is
        given.
    :raises ModelError: If the prediction overflows.
    """
    data = read_free_run_data(model, u, steps=steps, y=y, warmup=warmup)
    return free_run_data(model, data, warmup=warmup, keep_faults=keep_faults)


def read_future_data(
    model: StateSpaceModel, past: Sequences, *, steps: int | None, future_u: SignalLike | None
) -> Sequences:
    """Validate ``steps`` and ``future_u`` of `forecast`. The outputs of the result are NaN."""
    if model.n_inputs and future_u is None:
        raise DataError(
            f"The model has {model.n_inputs} input(s): pass their future values as future_u."
        )
    past_outputs = _get_source(past.y)
    sequence_count = len(past_outputs.lengths)
    is_batch = future_u is None and past_outputs.layout != "single"
    inputs = read_simulation_inputs(model, future_u, steps, sequence_count if is_batch else None)
    if len(inputs.lengths) != sequence_count:
        raise DataError(
            f"y has {sequence_count} sequence(s), but future_u has {len(inputs.lengths)}."
        )
    return _add_unobserved_outputs(model, inputs, "future_u")


def forecast_data(
    model: ModelOrModels, past: Sequences, future: Sequences, *, keep_faults: bool = False
) -> Prediction:
    """`forecast` for validated data, and the ``future`` that `read_future_data` returns."""
    past_outputs = _get_source(past.y)
    future_inputs = _get_source(future.u)
    indexes = map(
        continue_index, past_outputs.indexes, future_inputs.indexes, future.y.lengths, strict=True
    )
    layout = replace(
        future_inputs,
        names=past.y.names,
        indexes=tuple(indexes),
        layout="list" if past_outputs.layout == "list" else future_inputs.layout,
    )
    if not keep_faults:
        validate_inputs(past)  # the last inputs affect the forecast, but no observed residual
        validate_inputs(future)
        past = screen_and_predict(model, past, keep_faults=False, has_valid_inputs=True).data
    data, rows = append_future(past, future)
    if future.y.source:
        rows = rows[future.y.source[1]]
    _, (outputs,) = predict_one_step(model, data)
    future_outputs = Marginals(outputs.mean.take(rows, axis=0), outputs.std.take(rows, axis=0))
    return _build_prediction(layout, future_outputs, past.warnings)


def forecast(
    model: StateSpaceModel,
    y: SignalLike,
    u: SignalLike | None = None,
    *,
    steps: int | None = None,
    future_u: SignalLike | None = None,
    keep_faults: bool = False,
) -> Prediction:
    """Predict the outputs that follow each sequence.

    :param model: A `Model`.
    :param y: The past outputs, as for `log_likelihood`.
    :param u: The past inputs, laid out like ``y``.
    :param steps: The number of steps to forecast, for a model without inputs.
    :param future_u: The inputs of the steps to forecast, with one sequence for each of ``y``.
    :param keep_faults: Whether to use every value as it is. By default, faults are treated as in
        `fit`.
    :returns: The predictions for the future steps only.
    :raises DataError: If the data do not match the model, or ``future_u`` does not continue ``y``.
    :raises ModelError: If the prediction overflows.
    """
    past = read_model_data(model, y, u)
    future = read_future_data(model, past, steps=steps, future_u=future_u)
    return forecast_data(model, past, future, keep_faults=keep_faults)
