"""The methods of a `Result` that take new data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from .._typing import SignalLike
from ..data import frames
from ..data.clock import steps_differ
from ..data.sequences import Sequences
from ..errors import DataError, InputError, check_count
from ..evaluation import forecasting
from ..evaluation.conditioning import get_default_warmup, mask_outputs, screen_and_predict
from ..evaluation.diagnostics import Check, check_data
from ..evaluation.forecasting import Prediction
from ..evaluation.one_step import ModelOrModels, predict_one_step
from ..evaluation.scoring import Score, score_data
from ..linear.inference import read_model_data, smooth_data
from ..linear.model import Model, StateSpaceModel
from ..verdict import CodedWarning
from .result_fields import ResultFields
from .sequence_models import (
    SequenceModels,
    build_sequence_models,
    validate_parameters_argument,
    widen_start,
)

type ParameterValues = Mapping[str, ArrayLike]


class ModelSelection(NamedTuple):
    model: ModelOrModels
    warnings: tuple[CodedWarning, ...] = ()


def _add_warnings[T: (Prediction, Score, Check)](value: T, warnings: tuple[CodedWarning, ...]) -> T:
    return replace(value, warnings=(*value.warnings, *warnings)) if warnings else value


def _smooth_states(model: ModelOrModels, data: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations of the smoothed states, with a row for each step."""
    if not isinstance(model, Sequence):
        _, means, covariances = smooth_data(model, data)
        return means, np.sqrt(np.einsum("tii->ti", covariances))
    moments = [_smooth_states(one_model, data.select([i])) for i, one_model in enumerate(model)]
    means, stds = np.concatenate(moments, axis=1)
    return means, stds


class Predictor[M: StateSpaceModel = Model](ResultFields[M]):
    """The methods of `Result` that take new data."""

    def model_for(self, sequence: int | None = None) -> M:
        """Return the model with ``wide_start`` as its ``Sigma0``, for data with any initial state.

        :param sequence: The index of a training sequence, if a parameter varied by sequence. By
            default such a parameter is at its average; see `adapt_models`.
        :returns: The model.
        """
        return widen_start(self, self._get_fitted_model(sequence))

    def adapt_models(
        self,
        y: SignalLike | Sequences,
        u: SignalLike | None = None,
        *,
        parameters: ParameterValues | None = None,
    ) -> SequenceModels:
        """Build a model for each new sequence, with its own values of per-sequence parameters.

        A value that is not given is estimated from the sequence by maximum a posteriori, with the
        shared parameters and the noise covariances fixed. If the fit had a mean for each sequence,
        the prior is the mean and spread of the training values. A result that was loaded without
        its prior selects the most likely of ``model`` and ``models`` instead.

        :param y: The outputs, as for `fit`, or the ``data`` of a `Log`, which are not screened.
        :param u: The inputs, laid out like ``y``.
        :param parameters: Known values by name: a number, or one value for each sequence.
        :returns: The models, their parameter values, and a warning that reports the estimates.
        :raises InputError: If ``parameters`` does not match the per-sequence parameters.
        """
        validate_parameters_argument(self, parameters)
        data = y if isinstance(y, Sequences) else self._screen_data(self._read_data(y, u))
        if not self.models:
            return SequenceModels((self.model_for(),) * len(data.y.lengths), {})
        return build_sequence_models(self, data, parameters)

    def _get_fitted_model(self, sequence: int | None) -> M:
        if sequence is None or not self.models:
            return self.model
        if check_count("sequence", sequence, 0) >= len(self.models):
            raise InputError(f"sequence is {sequence}, but the fit had {len(self.models)}.")
        return self.models[sequence]

    def _select_outputs(self, y: SignalLike | None) -> SignalLike:
        return frames.select_columns(y, self.outputs, "y")

    def _select_inputs(self, u: SignalLike | None) -> SignalLike | None:
        return frames.select_columns(u, self.inputs, "u")

    def _conform_data(self, data: Sequences) -> Sequences:
        """Validate the time step of ``data``, and give its columns the fit's names."""
        if (
            data.dt
            and self.index_step
            and steps_differ(data.dt, self.index_step, len(data.y.values))
        ):
            raise DataError(
                f"The index has a time step of {data.dt:g}, but the model was fitted at "
                f"{self.index_step:g}. If it only skips samples, reindex it to that step."
            )
        if (data.y.names, data.u.names) == (self.outputs, self.inputs):
            return data
        return replace(
            data, y=replace(data.y, names=self.outputs), u=replace(data.u, names=self.inputs)
        )

    def _read_data(self, y: SignalLike, u: SignalLike | None) -> Sequences:
        data = read_model_data(self.model, self._select_outputs(y), self._select_inputs(u))
        return self._conform_data(data)

    def _screen_data(self, data: Sequences) -> Sequences:
        if self.keep_faults:
            return data
        return screen_and_predict(self.model_for(), data, keep_faults=False).data

    def _select_models(
        self,
        data: Sequences,
        sequence: int | None,
        parameters: ParameterValues | None,
        *,
        warmup: int | None = None,
        has_wide_start: bool = True,
    ) -> ModelSelection:
        """Select the models for ``data``, from only its first ``warmup`` outputs if that is set."""
        validate_parameters_argument(self, parameters)
        if sequence is not None and parameters:
            raise InputError("Pass either sequence or parameters, not both.")
        if sequence is not None or not self.models:
            model = self._get_fitted_model(sequence)
            return ModelSelection(widen_start(self, model) if has_wide_start else model)
        if warmup != 0:
            data = self._screen_data(data)
        if warmup is not None:
            data = mask_outputs(data, data.y.positions < warmup)
        adapted = build_sequence_models(self, data, parameters, has_wide_start=has_wide_start)
        return ModelSelection(adapted.models, adapted.warnings)

    def predict(
        self,
        y: SignalLike,
        u: SignalLike | None = None,
        *,
        sequence: int | None = None,
        parameters: ParameterValues | None = None,
    ) -> Prediction:
        """Predict each ``y[t]`` from the outputs before it. The band widens across NaN.

        :param y: The outputs, as for `fit`.
        :param u: The inputs, laid out like ``y``.
        :param sequence: The index of the training sequence whose model to use.
        :param parameters: Known values of per-sequence parameters, as in `adapt_models`. The
            others are estimated from the whole sequence.
        :returns: The one-step predictions.
        """
        data = self._read_data(y, u)
        model, warnings = self._select_models(data, sequence, parameters)
        prediction = forecasting.predict_data(model, data, keep_faults=self.keep_faults)
        return _add_warnings(prediction, warnings)

    def forecast(
        self,
        y: SignalLike,
        u: SignalLike | None = None,
        *,
        steps: int | None = None,
        future_u: SignalLike | None = None,
        sequence: int | None = None,
        parameters: ParameterValues | None = None,
    ) -> Prediction:
        """Predict the outputs that follow each sequence.

        :param y: The past outputs, as for `fit`.
        :param u: The past inputs, laid out like ``y``.
        :param steps: The number of steps to forecast, for a model without inputs.
        :param future_u: The inputs of the steps to forecast.
        :param sequence: The index of the training sequence whose model to use.
        :param parameters: Known values of per-sequence parameters, as in `adapt_models`. The
            others are estimated from ``y``.
        :returns: The predictions for the future steps.
        """
        past = self._read_data(y, u)
        future = forecasting.read_future_data(
            self.model, past, steps=steps, future_u=self._select_inputs(future_u)
        )
        future = self._conform_data(future)
        model, warnings = self._select_models(past, sequence, parameters)
        prediction = forecasting.forecast_data(model, past, future, keep_faults=self.keep_faults)
        return _add_warnings(prediction, warnings)

    def free_run(
        self,
        u: SignalLike | None = None,
        *,
        steps: int | None = None,
        y: SignalLike | None = None,
        warmup: int = 0,
        sequence: int | None = None,
        parameters: ParameterValues | None = None,
    ) -> Prediction:
        """Predict the outputs from the inputs alone.

        :param u: The inputs: one sequence, a batch or a list of sequences.
        :param steps: The number of steps, for a model without inputs.
        :param y: Outputs from which to estimate the initial state. By default the initial state is
            distributed as in the training data.
        :param warmup: The number of initial steps of ``y`` that are observed.
        :param sequence: The index of the training sequence whose model to use.
        :param parameters: Known values of per-sequence parameters, as in `adapt_models`. The
            others are estimated from the warm-up, or averaged, with a warning, if there is none.
        :returns: The predictions.
        """
        data = forecasting.read_free_run_data(
            self.model,
            self._select_inputs(u),
            steps=steps,
            y=self._select_outputs(y),
            warmup=warmup,
        )
        data = self._conform_data(data)
        model, warnings = self._select_models(
            data, sequence, parameters, warmup=warmup, has_wide_start=y is not None
        )
        run = forecasting.free_run_data(model, data, warmup=warmup, keep_faults=self.keep_faults)
        return _add_warnings(run, warnings)

    def score(
        self,
        y: SignalLike,
        u: SignalLike | None = None,
        *,
        warmup: int | None = None,
        sequence: int | None = None,
        parameters: ParameterValues | None = None,
    ) -> Score:
        """Score the one-step and free-run predictions, preferably on held-out data.

        :param y: The outputs, as for `fit`.
        :param u: The inputs, laid out like ``y``.
        :param warmup: The number of initial steps that are not scored, as in `lgpomdp.score`.
        :param sequence: The index of the training sequence whose model to use.
        :param parameters: Known values of per-sequence parameters, as in `adapt_models`. The
            others are estimated from the whole sequence for the one-step scores, and from the
            warm-up alone for the free run.
        :returns: The scores.
        """
        data = self._read_data(y, u)
        model, warnings = self._select_models(data, sequence, parameters)
        score = score_data(model, data, warmup=warmup, keep_faults=self.keep_faults)
        if not warnings:  # nothing was estimated from the scored outputs
            return score
        warmup = get_default_warmup(model, data) if warmup is None else warmup
        model = self._select_models(data, sequence, parameters, warmup=warmup).model
        free_run_score = score_data(model, data, warmup=warmup, keep_faults=self.keep_faults)
        return replace(
            _add_warnings(score, warnings),
            free_run_rmse=free_run_score.free_run_rmse,
            free_run_fit=free_run_score.free_run_fit,
            free_run_coverage=free_run_score.free_run_coverage,
        )

    def check(
        self,
        y: SignalLike,
        u: SignalLike | None = None,
        *,
        sequence: int | None = None,
        parameters: ParameterValues | None = None,
    ) -> Check:
        """Test whether new data still fit: that their residuals are not far worse than in training.

        :param y: The outputs, as for `fit`.
        :param u: The inputs, laid out like ``y``.
        :param sequence: The index of the training sequence whose model to use.
        :param parameters: Known values of per-sequence parameters, as in `adapt_models`. The
            others are estimated, and an estimate that conflicts with its prior fails the check.
        :returns: The residual tests.
        """
        data = self._read_data(y, u)
        model, warnings = self._select_models(data, sequence, parameters)
        check = check_data(model, data, self.residual_tests, keep_faults=self.keep_faults)
        return _add_warnings(check, warnings)

    def state_table(
        self,
        y: SignalLike,
        u: SignalLike | None = None,
        *,
        smooth: bool = False,
        sequence: int | None = None,
        parameters: ParameterValues | None = None,
    ) -> pd.DataFrame:
        """Tabulate the estimated states and their standard deviations.

        :param y: The outputs, as for `fit`.
        :param u: The inputs, laid out like ``y``.
        :param smooth: Whether to condition on the whole sequence, rather than on ``y[0..t]``.
        :param sequence: The index of the training sequence whose model to use.
        :param parameters: Known values of per-sequence parameters, as in `adapt_models`. The
            others are estimated from the whole sequence, as ``attrs["warnings"]`` then reports.
        :returns: A pandas table that is indexed like ``y``.
        """
        data = self._read_data(y, u)
        model, warnings = self._select_models(data, sequence, parameters)
        if not self.keep_faults:
            data = screen_and_predict(model, data, keep_faults=False).data
        if smooth:
            means, stds = _smooth_states(model, data)
        else:
            _, (_, (means, stds)) = predict_one_step(model, data, states=True)
        table = frames.build_frame_with_stds(data.y, self.states, means, stds)
        if warnings:
            table.attrs["warnings"] = warnings
        return table
