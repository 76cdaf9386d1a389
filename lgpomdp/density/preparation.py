"""Validate training data, mask their outliers, and standardise them."""

import math
from typing import NamedTuple

import numpy as np

from .._typing import BoolArray, FloatArray
from ..data.outliers.isolated import (
    MAX_NOISE_STDS,
    find_isolated_values,
    find_out_of_bounds_values,
)
from ..data.sequences import Sequences, Signal
from ..errors import DataError
from ..verdict import CodedWarning, WarningCode
from .frame import Frame, compute_window
from .observations import get_actions, mark_first_steps, mask_sentinels
from .series import ObservationSeries

MAX_STEP_COUNT = 2_000_000
MAX_OUT_OF_BOUNDS_FRACTION = 0.05  # up to it such values are outliers; above it `bounds` is wrong
# Warn if over this fraction of the observations, plus one, lie so many obs_std outside `bounds`.
BOUNDS_WARNING_FRACTION = 0.005
BOUNDS_WARNING_STDS = 3
MEDIAN_ABSOLUTE_NORMAL = 0.6745  # the median of |ε| for a standard normal ε
INITIAL_NOISE_FRACTION = 0.5  # of its upper bound, at which an unknown obs_std starts


class TrainingData(NamedTuple):
    """Observations in the standard units of ``frame``, with the warnings about them."""

    frame: Frame
    series: ObservationSeries
    warnings: list[CodedWarning]


def _find_outliers(signal: Signal, obs_std: float, bounds: tuple[float, float]) -> BoolArray:
    """Mark values that no state within ``bounds`` explains, and isolated values.

    One grid cannot resolve both an isolated value and the other values.
    """
    z = signal.values[:, 0]
    is_outside = find_out_of_bounds_values(z, bounds, MAX_NOISE_STDS * obs_std)
    outside_count = int(is_outside.sum())
    observed_count = int((~np.isnan(z)).sum())
    min_allowed_count = 1 if observed_count > 2 else 0
    if outside_count > max(MAX_OUT_OF_BOUNDS_FRACTION * observed_count, min_allowed_count):
        raise DataError(
            f"bounds=({bounds[0]:g}, {bounds[1]:g}) does not contain the data: {outside_count} of "
            f"{observed_count} observations lie more than {MAX_NOISE_STDS:g} obs_std outside, the "
            f"first at {signal.describe_row(int(is_outside.argmax()))}. z ranges from "
            f"{np.nanmin(z):g} to {np.nanmax(z):g}."
        )
    return is_outside | find_isolated_values(np.where(is_outside, np.nan, z), obs_std)


def _compute_noise_bound(signal: Signal) -> float:
    """A robust upper bound on ``obs_std``, from the spread of z and of its increments."""
    z = signal.values[:, 0]
    increments = np.diff(z)[signal.positions[1:] > 0] / math.sqrt(2)
    spreads = []
    for deviations in (z - np.nanmedian(z), increments):
        magnitudes = np.abs(deviations[np.isfinite(deviations)])
        if magnitudes.any():
            spreads.append(np.median(magnitudes) or magnitudes.mean())
    if not spreads:
        raise DataError("z is constant, so obs_std cannot be estimated. Pass its value.")
    return float(min(spreads)) / MEDIAN_ABSOLUTE_NORMAL


def _validate_transitions(signal: Signal, values: FloatArray) -> None:
    if np.add.reduceat(~np.isnan(values), signal.starts, dtype=int).max() < 2:
        raise DataError("z contains no transition: no sequence has two observed values.")


def _count_actions(series: ObservationSeries) -> int:
    """One more than the highest action. Each action up to it must precede some step."""
    action_count = int(series.step_actions.max()) + 1
    counts = np.bincount(series.step_actions[:-1][~series.is_first[1:]], minlength=action_count)
    if not counts.all():
        raise DataError(
            f"Action {counts.argmin()} is never taken in actions, unless at the last step of a "
            "sequence, so its density cannot be learned. Number the logged actions from 0 "
            f"without gaps; the highest is {action_count - 1}."
        )
    return action_count


def check_arguments_against_data(
    z: FloatArray, obs_std: float, bounds: tuple[float, float]
) -> list[CodedWarning]:
    """Warn if ``z`` contradicts ``obs_std`` or ``bounds``. All three are in standard units."""
    warnings = []
    observed = z[~np.isnan(z)]
    count = int(find_out_of_bounds_values(observed, bounds, BOUNDS_WARNING_STDS * obs_std).sum())
    if count > 1 + BOUNDS_WARNING_FRACTION * len(observed):
        text = (
            f"{count} observations lie more than {BOUNDS_WARNING_STDS} obs_std outside bounds, "
            "which may be too narrow."
        )
        warnings.append(
            CodedWarning(text, WarningCode.PRIOR_CONFLICT, argument="bounds", count=count)
        )
    if (observed / max(obs_std, 1.0)).std() <= min(obs_std, 1.0):
        text = (
            "The standard deviation of z does not exceed obs_std, so z carries little information "
            "about the dynamics."
        )
        warnings.append(CodedWarning(text, WarningCode.WEAK_EXCITATION, argument="obs_std"))
    return warnings


def _describe_masked_values(signal: Signal, is_masked: BoolArray) -> CodedWarning:
    count = int(is_masked.sum())
    text = (
        f"{count} value(s) of z are sentinel values, or lie far outside bounds or far from all "
        "other values. They were treated as missing. The first is at "
        f"{signal.describe_row(int(is_masked.argmax()))}."
    )
    return CodedWarning(text, WarningCode.MASKED_VALUES, count=count)


def prepare_training_data(
    data: Sequences, obs_std: float | None, bounds: tuple[float, float]
) -> TrainingData:
    """Replace the sentinel values and outliers of ``data`` by NaN, and standardise it.

    If ``obs_std`` is None, the series holds an initial estimate.
    """
    signal = data.y
    if len(signal.values) > MAX_STEP_COUNT:
        raise DataError(f"z has {len(signal.values):,} steps, but the limit is {MAX_STEP_COUNT:,}.")
    screened = mask_sentinels(signal)
    _validate_transitions(signal, screened.values[:, 0])
    noise_bound = obs_std or _compute_noise_bound(screened)
    obs_std = obs_std or INITIAL_NOISE_FRACTION * noise_bound
    is_sentinel = np.isnan(screened.values[:, 0]) & ~np.isnan(signal.values[:, 0])
    is_masked = is_sentinel | _find_outliers(screened, noise_bound, bounds)
    values = np.where(is_masked, np.nan, signal.values[:, 0])
    _validate_transitions(signal, values)

    frame = Frame(bounds, compute_window(values, obs_std, bounds))
    series = ObservationSeries(
        z=frame.standardise_values(values),
        is_first=mark_first_steps(signal),
        obs_std=frame.standardise_std(obs_std),
        initial=(0.0, 1.0),
        actions=get_actions(data),
    )
    series = series._replace(action_count=_count_actions(series)).estimate_initial_state()
    # With actions, a gap in a time index needs an assumption about the actions within it.
    warnings = list(data.warnings) if data.u.values.size else []
    if is_masked.any():
        warnings.append(_describe_masked_values(signal, is_masked))
    return TrainingData(frame, series, warnings)
