"""Hold-out validation: fit again without the end of the data, and score that fit there."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from .._typing import IndexArray
from ..data.sequences import Sequences, Signal
from ..errors import DataError, InputError, Message
from ..evaluation.baselines import check_evaluation
from ..evaluation.conditioning import find_warmup_steps, screen_and_predict
from ..evaluation.scoring import Evaluation, evaluate_steps
from ..linear.model import Model
from ..verdict import CodedWarning, WarningCode
from .result import Result

MAX_HOLDOUT_FRACTION = 0.9
MAX_TRAINING_STEPS = 100_000  # approximate; bounds the cost of the second fit on long data
MIN_SEGMENT_LENGTH = 1000  # no sequence is shortened below this to meet MAX_TRAINING_STEPS
MIN_OBSERVED_STEPS = 5  # held-out steps with an observed output, for a score


class Holdout(NamedTuple):
    """The fit without the held-out steps, and its evaluation on them."""

    result: Result
    evaluation: Evaluation


def validate_holdout(fraction: object) -> float:
    """Return ``fraction`` if it is a number from 0 to `MAX_HOLDOUT_FRACTION`."""
    if isinstance(fraction, Real) and not isinstance(fraction, bool):
        number = float(fraction)
        if 0 <= number <= MAX_HOLDOUT_FRACTION:
            return number
    raise InputError(
        t"{Message('holdout', '--holdout')} must be a fraction from 0 to {MAX_HOLDOUT_FRACTION}, "
        t"not {fraction!r}."
    )


def find_run_starts(signal: Signal) -> IndexArray:
    """Return the first row of each sequence as it was passed, before gaps split any of them."""
    if not signal.source:
        return signal.starts
    source, steps = signal.source
    return np.minimum.reduceat(steps, source.starts)


def select_models(result: Result, sequences: Iterable[int | None]) -> Model | list[Model]:
    """Return the models of these training sequences, or one model if no parameter varies."""
    if not result.models:
        return result.model_for()
    return [result.model_for(sequence) for sequence in sequences]


def _find_training_steps(
    run_starts: IndexArray, step_count: int, fraction: float
) -> Bool[np.ndarray, " steps"]:
    run_lengths = np.diff(run_starts, append=step_count)
    positions = np.arange(step_count) - run_starts.repeat(run_lengths)
    return positions < (1 - fraction) * run_lengths.repeat(run_lengths)


def _limit_lengths(lengths: IndexArray, *, keep_every_sequence: bool) -> IndexArray:
    """Shorten long sequences, then drop some, until about `MAX_TRAINING_STEPS` remain."""
    proportional_lengths = lengths * MAX_TRAINING_STEPS // lengths.sum()
    lengths = np.minimum(lengths, np.maximum(proportional_lengths, MIN_SEGMENT_LENGTH))
    if not keep_every_sequence:
        stride = max(1, int(lengths.sum()) // MAX_TRAINING_STEPS)
        lengths[lengths > 0] *= np.arange(np.count_nonzero(lengths)) % stride == 0
    return lengths


def evaluate_holdout(
    data: Sequences,
    fraction: float,
    refit: Callable[[Sequences], Result],
    *,
    run_starts: IndexArray,
    keep_every_sequence: bool,
) -> Holdout:
    """Fit without the last ``fraction`` of each run, and score that fit on those steps.

    :param data: Screened data.
    :param refit: Fits a model to the training steps.
    :param run_starts: The first row of each run: a file, or a sequence as it was passed. Gaps may
        have split a run into several sequences of ``data``.
    :param keep_every_sequence: Whether each sequence has parameters of its own, so that none may
        be dropped to shorten the training data.
    :raises InputError: If the fit fails, or too few steps remain for a score.
    """
    is_training = _find_training_steps(run_starts, len(data.y.values), fraction)
    available_lengths = np.add.reduceat(is_training, data.y.starts, dtype=np.intp)
    lengths = _limit_lengths(available_lengths, keep_every_sequence=keep_every_sequence)
    starts = data.y.starts + available_lengths - lengths
    is_used = lengths > 0
    result = refit(data.extract_segments(starts[is_used], lengths[is_used]))

    training_indexes = np.where(is_used, np.cumsum(is_used) - 1, np.array(None))
    models = select_models(result, training_indexes)
    is_scored = ~is_training & ~find_warmup_steps(models, data)
    observed_count = np.count_nonzero(np.isfinite(data.y.values[is_scored]).any(1))
    if observed_count < MIN_OBSERVED_STEPS:
        raise DataError(
            f"Only {observed_count} observed step(s) are left to score (the minimum is "
            f"{MIN_OBSERVED_STEPS})."
        )
    prediction = screen_and_predict(models, data, keep_faults=True)
    return Holdout(result, evaluate_steps(models, prediction, is_scored))


def describe_holdout_failure(fraction: float, cause: InputError) -> CodedWarning:
    """Return the warning for an error that `evaluate_holdout` raised."""
    run = Message("sequence", "file")
    text = t"There are no held-out scores. Without the last {fraction:.0%} of each {run}: {cause}"
    return CodedWarning(Message(text), WarningCode.NOT_VALIDATED)


def check_holdout(holdout: Holdout) -> list[CodedWarning]:
    """Return the warnings on the held-out errors, and on the convergence of the second fit."""
    warnings = check_evaluation(holdout.evaluation, "held-out")
    if not holdout.result.converged:
        text = "The fit without the held-out steps did not converge."
        warnings.append(CodedWarning(text, WarningCode.NOT_CONVERGED))
    return warnings
