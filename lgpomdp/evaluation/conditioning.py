"""Select the outputs that a prediction is conditioned on: fault screening and warm-up."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ..data.outliers.screening import screen_outputs, validate_inputs
from ..data.sequences import Sequences
from ..errors import ModelError
from .marginals import Marginals
from .one_step import ModelOrModels, predict_one_step

# Data whose standardised residuals are all below this contain no spike or sentinel value.
MAX_FAULT_FREE_RESIDUAL = 6.0
MAX_FREE_RUN_MAGNITUDE = 1e150  # the square of a larger mean or std may overflow
MIN_WARMUP_STEPS = 10
WARMUP_STEPS_PER_STATE = 2
WARMUP_LENGTH_DIVISOR = 4  # the warm-up is at most the longest sequence's length over this


class ScreenedPrediction(NamedTuple):
    """Data with their faults masked, and the log-likelihood and predictions of those data."""

    data: Sequences
    log_likelihood: float
    one_step: Marginals


def _may_have_faults(data: Sequences, one_step: Marginals) -> bool:
    """Whether an output has a large residual, or repeats its previous value exactly."""
    y = data.y.values
    is_outlier = np.abs(y - one_step.mean) > MAX_FAULT_FREE_RESIDUAL * one_step.std
    return bool(is_outlier.any() or (y[1:] == y[:-1]).any())


def _predict_unscreened(model: ModelOrModels, data: Sequences) -> ScreenedPrediction:
    log_likelihood, (one_step,) = predict_one_step(model, data)
    return ScreenedPrediction(data, log_likelihood, one_step)


def screen_and_predict(
    model: ModelOrModels, data: Sequences, *, keep_faults: bool, has_valid_inputs: bool = False
) -> ScreenedPrediction:
    """Screen ``data`` as `lgpomdp.fit` does, unless ``keep_faults``, and predict one step ahead.

    ``has_valid_inputs`` states that the caller has already called `validate_inputs`.
    """
    if keep_faults:
        return _predict_unscreened(model, data)
    prediction = None
    with suppress(ModelError):  # a sentinel value may cause the overflow
        prediction = _predict_unscreened(model, data)
    if prediction and not _may_have_faults(data, prediction.one_step):
        return prediction
    if not has_valid_inputs:
        validate_inputs(data)
    screened, warnings = screen_outputs(data)
    if prediction and not warnings:
        return prediction
    return _predict_unscreened(model, replace(screened, warnings=(*data.warnings, *warnings)))


def get_default_warmup(model: ModelOrModels, data: Sequences) -> int:
    """Return the number of initial steps that serve only to estimate the state."""
    order = model[0].order if isinstance(model, Sequence) else model.order
    max_warmup = int(data.y.lengths.max()) // WARMUP_LENGTH_DIVISOR
    return min(max(MIN_WARMUP_STEPS, WARMUP_STEPS_PER_STATE * order), max_warmup)


def find_warmup_steps(model: ModelOrModels, data: Sequences) -> Bool[np.ndarray, " steps"]:
    """Mark the default warm-up of each sequence, and at least its first step."""
    return data.y.positions < max(1, get_default_warmup(model, data))


def mask_outputs(data: Sequences, is_observed: Bool[np.ndarray, " steps"]) -> Sequences:
    """Replace the outputs by NaN at the steps where ``is_observed`` is false."""
    return data.with_values(np.where(is_observed[:, None], data.y.values, np.nan), data.u.values)


def predict_unless_overflow(
    model: ModelOrModels, data: Sequences
) -> tuple[float, Marginals] | None:
    """Return the log-likelihood and the predicted outputs, or None if they overflow."""
    try:
        log_likelihood, (outputs,) = predict_one_step(model, data)
    except ModelError:
        return None
    if any(np.abs(moment).max() >= MAX_FREE_RUN_MAGNITUDE for moment in outputs):
        return None
    return log_likelihood, outputs


def simulate_outputs(
    model: ModelOrModels, data: Sequences, is_observed: Bool[np.ndarray, " steps"]
) -> Marginals | None:
    """Predict from the inputs and the outputs at the steps ``is_observed``; None on overflow."""
    prediction = predict_unless_overflow(model, mask_outputs(data, is_observed))
    return None if prediction is None else prediction[1]
