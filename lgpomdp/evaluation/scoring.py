"""Errors of one-step and free-run predictions, and of two baselines."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
lazy import pandas as pd

from .._typing import FloatArray, IndexArray, SignalLike
from ..data.sequences import Sequences, Signal
from ..errors import DataError, check_count
from ..verdict import CodedWarning
from .conditioning import (
    ScreenedPrediction,
    get_default_warmup,
    mask_outputs,
    predict_unless_overflow,
    screen_and_predict,
)
from .marginals import DEFAULT_LEVEL, Marginals, get_normal_quantile
from .one_step import ModelOrModels, StateSpaceModel, predict_one_step, read_model_data


@dataclass(frozen=True)
class Score:
    """How well a model predicts data after the warm-up. Each array has one entry per output.

    :ivar outputs: The names of the outputs.
    :ivar steps: The number of scored steps.
    :ivar log_likelihood: The log-likelihood of the scored steps, given the earlier steps.
    :ivar rmse: The root mean square error (RMSE) of the one-step predictions.
    :ivar coverage: The fraction of the values inside the 95% band of the one-step predictions.
    :ivar free_run_rmse: The RMSE of the predictions from the inputs alone. It is infinite if the
        free run overflows.
    :ivar free_run_fit: ``1 - free_run_rmse / output_std``: one for exact predictions, and zero for
        predictions as accurate as the output's mean.
    :ivar free_run_coverage: The fraction of the values inside the 95% band of the free run. It is
        zero if the free run overflows.
    :ivar warnings: Reports of the values that were treated as missing.
    :ivar last_value_rmse: The RMSE of repeating the last observed value: the baseline for ``rmse``.
    :ivar output_std: The standard deviation of the scored values: the baseline for
        ``free_run_rmse``.
    """

    outputs: tuple[str, ...]
    steps: int
    log_likelihood: float
    rmse: FloatArray
    coverage: FloatArray
    free_run_rmse: FloatArray
    free_run_fit: FloatArray
    free_run_coverage: FloatArray
    warnings: tuple[CodedWarning, ...] = ()
    last_value_rmse: FloatArray = field(kw_only=True)
    output_std: FloatArray = field(kw_only=True)

    def table(self) -> pd.DataFrame:
        """Tabulate the model's errors and coverages.

        :returns: A pandas table with one row per output.
        """
        columns = ("rmse", "coverage", "free_run_rmse", "free_run_fit", "free_run_coverage")
        index = pd.Index(self.outputs, name="output")
        return pd.DataFrame({column: getattr(self, column) for column in columns}, index=index)


class ErrorTable(NamedTuple):
    """RMS errors, and the fractions of the values inside the 95% bands, for each output."""

    one_step: Float[np.ndarray, " q"]
    last_value: Float[np.ndarray, " q"]
    one_step_coverage: Float[np.ndarray, " q"]
    free_run: Float[np.ndarray, " q"]
    output_std: Float[np.ndarray, " q"]
    free_run_coverage: Float[np.ndarray, " q"]


class Evaluation(NamedTuple):
    """A score, with the errors, the steps and the free run that it was computed from."""

    score: Score
    errors: ErrorTable
    is_scored: Bool[np.ndarray, " steps"]
    free_run: Marginals | None  # None if it overflows


def _count_true(mask: Bool[np.ndarray, "q steps"]) -> IndexArray:
    """Count by row, which is several times faster than a sum along an axis."""
    return np.array([np.count_nonzero(row) for row in mask])


def _compute_rms(deviations: Float[np.ndarray, "q steps"]) -> Float[np.ndarray, " q"]:
    """Return the root mean square of each row, ignoring NaN. Overwrites ``deviations``."""
    counts = deviations.shape[1] - _count_true(np.isnan(deviations))
    squares = np.square(deviations, out=deviations)
    return np.sqrt(np.fmax(squares, 0.0, out=squares).sum(1) / counts)  # fmax maps NaN to zero


def _compute_rmse_and_coverage(
    y: Float[np.ndarray, "q steps"], counts: IndexArray, prediction: Marginals
) -> tuple[Float[np.ndarray, " q"], Float[np.ndarray, " q"]]:
    errors = np.subtract(y, prediction.mean.T, order="C")
    half_widths = get_normal_quantile(DEFAULT_LEVEL) * prediction.std.T
    coverage = _count_true(np.abs(errors, out=errors) <= half_widths) / counts
    return _compute_rms(errors), coverage


def _get_last_values(signal: Signal) -> Float[np.ndarray, "q steps"]:
    """Return the last observed value before each step, or NaN if its sequence has none."""
    last_values = np.empty(signal.values.shape[::-1])
    last_values[:, 1:] = signal.values[:-1].T
    last_values[:, signal.starts] = np.nan
    for row in last_values:
        is_known = ~np.isnan(row)
        is_known[signal.starts] = True  # so that no value is carried into the next sequence
        if not is_known.all():
            row[:] = row[np.maximum.accumulate(np.where(is_known, np.arange(len(row)), 0))]
    return last_values


@np.errstate(over="ignore", invalid="ignore")
def compute_errors(
    signal: Signal,
    is_scored: Bool[np.ndarray, " steps"],
    one_step: Marginals,
    free_run: Marginals | None,
) -> ErrorTable:
    """Compute the errors at the steps ``is_scored``. ``free_run`` is None if it overflowed."""
    y = np.array(signal.values.T, order="C")  # so that each sum runs over contiguous memory
    np.copyto(y, np.nan, where=~is_scored)
    is_observed = ~np.isnan(y)
    counts = _count_true(is_observed)
    one_step_rmse, one_step_coverage = _compute_rmse_and_coverage(y, counts, one_step)
    if free_run is None:
        free_run_rmse = np.full(len(y), np.inf)
        free_run_coverage = np.full(len(y), np.nan)
    else:
        free_run_rmse, free_run_coverage = _compute_rmse_and_coverage(y, counts, free_run)
    last_values = _get_last_values(signal)
    last_value_rmse = _compute_rms(np.subtract(y, last_values, out=last_values))
    y -= (y.sum(1, where=is_observed) / counts)[:, None]
    output_std = _compute_rms(y)
    return ErrorTable(
        one_step_rmse,
        last_value_rmse,
        one_step_coverage,
        free_run_rmse,
        output_std,
        free_run_coverage,
    )


def _truncate_unobserved_steps(data: Sequences) -> Sequences:
    """Cut each sequence after its last observed output, which keeps its log-likelihood."""
    lengths = np.where(np.isnan(data.y.values).all(1), 1, data.y.positions + 1)
    return data.extract_segments(data.y.starts, np.maximum.reduceat(lengths, data.y.starts))


def evaluate_steps(
    model: ModelOrModels, prediction: ScreenedPrediction, is_scored: Bool[np.ndarray, " steps"]
) -> Evaluation:
    """Score the steps ``is_scored``. The free run is conditioned on the outputs of the others."""
    data = prediction.data
    unscored_data = mask_outputs(data, ~is_scored)
    if simulation := predict_unless_overflow(model, unscored_data):
        unscored_log_likelihood, free_run = simulation
    else:
        free_run = None
        unscored_log_likelihood, _ = predict_one_step(
            model, _truncate_unobserved_steps(unscored_data)
        )
    errors = compute_errors(data.y, is_scored, prediction.one_step, free_run)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        free_run_fit = 1 - errors.free_run / errors.output_std
    # Steps that were inserted for the gaps of a time index are not counted.
    is_counted = is_scored[data.y.source[1]] if data.y.source else is_scored
    model_score = Score(
        outputs=data.y.names,
        steps=int(is_counted.sum()),
        log_likelihood=prediction.log_likelihood - unscored_log_likelihood,
        rmse=errors.one_step,
        coverage=errors.one_step_coverage,
        free_run_rmse=errors.free_run,
        free_run_fit=free_run_fit,
        free_run_coverage=errors.free_run_coverage if free_run else np.zeros(len(data.y.names)),
        warnings=data.warnings,
        last_value_rmse=errors.last_value,
        output_std=errors.output_std,
    )
    return Evaluation(model_score, errors, is_scored, free_run)


def score_data(
    model: ModelOrModels, data: Sequences, *, warmup: int | None = None, keep_faults: bool = False
) -> Score:
    """`score` for validated data."""
    prediction = screen_and_predict(model, data, keep_faults=keep_faults)
    data = prediction.data
    warmup = get_default_warmup(model, data) if warmup is None else check_count("warmup", warmup, 0)
    is_scored = data.y.positions >= warmup
    for index, column in enumerate(data.y.values.T):
        if not (is_scored & np.isfinite(column)).any():
            raise DataError(
                f"Output {data.y.describe_column(index)} is never observed after {warmup} steps "
                "of warm-up."
            )
    return evaluate_steps(model, prediction, is_scored).score


def score(
    model: StateSpaceModel,
    y: SignalLike,
    u: SignalLike | None = None,
    *,
    warmup: int | None = None,
    keep_faults: bool = False,
) -> Score:
    """Score a model's one-step and free-run predictions, preferably on held-out data.

    :param model: A `Model`.
    :param y: The outputs, as for `log_likelihood`.
    :param u: The inputs, laid out like ``y``.
    :param warmup: The number of initial steps of each sequence that serve only to estimate the
        state. The default is the larger of ten and twice the order, but at most a quarter of the
        longest sequence.
    :param keep_faults: Whether to use every value as it is. By default, faults are treated as in
        `fit`.
    :returns: The errors of the model and of two baselines.
    :raises DataError: If the data do not match the model, or an output is never observed after
        the warm-up.
    """
    return score_data(model, read_model_data(model, y, u), warmup=warmup, keep_faults=keep_faults)
