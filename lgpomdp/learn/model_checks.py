"""Checks of a fitted model against its training data."""

from collections.abc import Iterator

import numpy as np
import scipy.special
from jaxtyping import Float

from ..data.sequences import Sequences
from ..evaluation.marginals import Marginals
from ..linear.model import Model
from ..verdict import CodedWarning, WarningCode

MAX_GAIN_ERROR = 0.1  # a DC gain's std, relative to the output's response
OUTLIER_STDS = 8
LINEARITY_P_VALUE = 1e-4
MIN_NONLINEAR_EFFECT = 0.002  # as a fraction of the residuals' variance
MAX_LINEARITY_ROWS = 50_000
MAX_LINEARITY_OUTPUTS = 10  # above which each output is regressed on its own prediction only
MIN_SCORE_VARIANCE = 1e-8  # of a direction that counts as a degree of freedom
MAX_INTEGRATOR_DECAY = 0.5  # |1 - pole| times the longest sequence's length, for a pole near one
POLE_CONFIDENCE_STDS = 3


def find_outliers(residuals: Float[np.ndarray, "T q"], data: Sequences) -> Iterator[CodedWarning]:
    magnitudes = np.nan_to_num(np.abs(residuals))
    if count := int(np.count_nonzero(magnitudes > OUTLIER_STDS)):
        row, column = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
        yield CodedWarning(
            f"{count} value(s) lie more than {OUTLIER_STDS} stds from their prediction, the worst "
            f"at {data.y.describe_row(row)}, {data.y.describe_column(column)}. Outliers bias a "
            "Gaussian fit: if they are sensor faults, mark them as missing.",
            WarningCode.OUTLIERS,
            count=count,
        )


def _compute_reset_statistic(
    residuals: Float[np.ndarray, " rows"], signals: Float[np.ndarray, "rows k"]
) -> tuple[float, int]:
    """Ramsey's RESET statistic and its degrees of freedom, robust to heteroscedasticity."""
    signals = signals[:, np.ptp(signals, axis=0) > 0]
    signals = (signals - signals.mean(0)) / signals.std(0)
    linear = np.column_stack([np.ones(len(signals)), signals])
    targets = np.column_stack([residuals, signals**2, signals**2 * signals])
    targets -= linear @ np.linalg.lstsq(linear.T @ linear, linear.T @ targets)[0]
    scores = targets[:, :1] * targets[:, 1:]
    variances, directions = np.linalg.eigh(scores.T @ scores)
    is_used = variances > MIN_SCORE_VARIANCE * len(scores)
    statistic = ((scores.sum(0) @ directions[:, is_used]) ** 2 / variances[is_used]).sum()
    return float(statistic), int(is_used.sum())


def find_nonlinearity(
    residuals: Float[np.ndarray, "T q"], one_step: Marginals, data: Sequences, *, is_linear: bool
) -> Iterator[CodedWarning]:
    """Test whether squares and cubes of the predictions and last inputs explain the residuals."""
    candidate_rows = np.flatnonzero(data.y.positions > 0)
    candidate_rows = candidate_rows[:: 1 + len(candidate_rows) // MAX_LINEARITY_ROWS]
    output_count = len(data.y.names)
    cause = "system is not linear" if is_linear else "system departs from the equations"
    for index, name in enumerate(data.y.names):
        rows = candidate_rows[~np.isnan(residuals[candidate_rows, index])]
        if len(rows) < 2:
            continue
        columns = slice(None) if output_count <= MAX_LINEARITY_OUTPUTS else slice(index, index + 1)
        signals = np.hstack([one_step.mean[rows, columns], data.u.values[rows - 1]])
        statistic, degrees_of_freedom = _compute_reset_statistic(residuals[rows, index], signals)
        is_large = statistic - degrees_of_freedom > MIN_NONLINEAR_EFFECT * len(rows)
        p_value = scipy.special.chdtrc(degrees_of_freedom, statistic)
        if is_large and p_value < LINEARITY_P_VALUE / output_count:
            yield CodedWarning(
                f"The residuals of {name!r} depend on the level of the outputs or inputs, so the "
                f"{cause} over this range. The estimates describe its average behaviour, and may "
                "be biased by many standard errors.",
                WarningCode.NONLINEAR,
                output=name,
            )


def _has_dc_gain(model: Model, pole_stds: Float[np.ndarray, "n 3"], max_length: int) -> bool:
    """False for a model that is unstable, or that clearly has an integrator."""
    is_near_one = np.abs(1 - model.poles) * max_length < MAX_INTEGRATOR_DECAY
    is_precise = POLE_CONFIDENCE_STDS * pole_stds[is_near_one, 0] * max_length < 1
    has_integrator = is_near_one.sum() > 1 or is_precise.any()
    return not (has_integrator or (np.abs(model.poles[~is_near_one]) >= 1).any())


def find_uncertain_gains(
    model: Model,
    gain_stds: Float[np.ndarray, "q p"],
    pole_stds: Float[np.ndarray, "n 3"],
    free_run: Marginals | None,
    data: Sequences,
) -> Iterator[CodedWarning]:
    """Warn of the least certain DC gain, if its relative error exceeds `MAX_GAIN_ERROR`."""
    if not model.n_inputs or not _has_dc_gain(model, pole_stds, int(data.y.lengths.max())):
        return
    input_ranges = np.ptp(data.u.values, axis=0)
    responses = np.abs(model.dc_gain * input_ranges).max(1)
    if free_run:  # a high-pass plant responds although its DC gain is zero
        responses = np.maximum(responses, np.ptp(free_run.mean, axis=0) / 2)
    errors = gain_stds * input_ranges / responses[:, None]
    if errors.max() > MAX_GAIN_ERROR:
        row, column = np.unravel_index(errors.argmax(), errors.shape)
        yield CodedWarning(
            f"The DC gain from {data.u.names[column]!r} to {data.y.names[row]!r} is uncertain: "
            f"{model.dc_gain[row, column]:.3g} ± {gain_stds[row, column]:.2g}. Record for longer, "
            "and hold the input at each level until the output reaches steady state.",
            WarningCode.UNCERTAIN_GAIN,
            output=data.y.names[row],
            input=data.u.names[column],
        )
