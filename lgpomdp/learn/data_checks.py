"""Errors and warnings about training data that do not depend on the fitted model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from ..data.sequences import Sequences, Signal
from ..errors import DataError
from ..verdict import CodedWarning, WarningCode
from .initialisation.windows import WindowMoments, find_window_starts
from .standardisation import Standardisation

MAX_VALUES = 30_000_000  # steps times columns
MAX_OUTPUTS = 200
MAX_PRIOR_OUTPUTS = 30
MIN_COLUMN_STD = 1e-100
MAX_COLUMN_STD = 1e100
MAX_DEPENDENCE_RMS = 1e-7  # of a unit combination of standardised columns that counts as zero
MIN_DEPENDENCE_WEIGHT = 1e-4  # of a column that takes part in that combination
MAX_RANK_GAP_RATIO = 1e-5  # of consecutive eigenvalues, below which the smaller counts as zero
MIN_EIGENVALUE = 1e-12  # of the covariance of a standardised input's lags


def _describe_columns(signal: Signal, columns: Iterable[int]) -> str:
    return " and ".join(signal.describe_column(column) for column in columns)


def _find_dependent_columns(values: Float[np.ndarray, "rows columns"]) -> list[int]:
    """The standardised columns in an exact affine relation, if there is one."""
    values = values[np.isfinite(values).all(1)]
    row_count, column_count = values.shape
    if column_count < 2 or row_count < 2 * column_count + 2:
        return []
    triangle = np.linalg.qr(values - values.mean(0), mode="r")
    _, singular_values, right_vectors = np.linalg.svd(triangle)
    if singular_values[-1] < MAX_DEPENDENCE_RMS * math.sqrt(row_count):
        return np.flatnonzero(np.abs(right_vectors[-1]) > MIN_DEPENDENCE_WEIGHT).tolist()
    return []


def validate_size(data: Sequences, *, has_prior: bool) -> None:
    max_outputs = MAX_PRIOR_OUTPUTS if has_prior else MAX_OUTPUTS
    if (output_count := len(data.y.names)) > max_outputs:
        raise DataError(
            f"y has {output_count:,} outputs, and fit takes at most {MAX_OUTPUTS} without a prior "
            f"and {MAX_PRIOR_OUTPUTS} with one. One sequence has shape (steps, outputs)."
        )
    if (value_count := data.y.values.size + data.u.values.size) > MAX_VALUES:
        raise DataError(
            f"y and u hold {value_count:,} values, and fit takes at most {MAX_VALUES:,} (steps "
            "times columns). Fit a subset, or downsample by averaging."
        )


def validate_outputs_observed(data: Sequences) -> None:
    is_unobserved = np.isnan(data.y.values).all(0)
    if is_unobserved.any():
        column = data.y.describe_column(is_unobserved.argmax())
        raise DataError(f"Output {column} is never observed. Remove it from the outputs.")


def _validate_stds(kind: str, signal: Signal, stds: Float[np.ndarray, " columns"]) -> None:
    is_out_of_range = (stds > MAX_COLUMN_STD) | (stds > 0) & (stds < MIN_COLUMN_STD)
    if is_out_of_range.any():
        index = is_out_of_range.argmax()
        raise DataError(
            f"{kind} {signal.describe_column(index)} has std {stds[index]:.1e}, outside the range "
            f"{MIN_COLUMN_STD:g} to {MAX_COLUMN_STD:g}. Rescale it."
        )


def validate_training_data(standardisation: Standardisation) -> None:
    """Require representable scales, and outputs that are neither constant nor collinear."""
    y = standardisation.original.y
    _validate_stds("Output", y, standardisation.y.std)
    is_constant = standardisation.y.std == 0
    if is_constant.any():
        index = is_constant.argmax()
        raise DataError(
            f"Output {y.describe_column(index)} never changes (it is constant at "
            f"{standardisation.y.mean[index]:g}), so it has no dynamics to estimate. Remove it "
            "from the outputs."
        )
    _validate_stds("Input", standardisation.original.u, standardisation.u.std)
    if columns := _find_dependent_columns(standardisation.standardised.y.values):
        raise DataError(
            f"Outputs {_describe_columns(y, columns)} are exactly collinear. Remove one of them."
        )


def remove_duplicate_sequences(data: Sequences) -> tuple[Sequences, int]:
    """If the whole data set is repeated, return one copy. Also return the number of copies."""
    pairs = zip(data.y.split(data.y.values), data.u.split(data.u.values), strict=True)
    keys = [y.tobytes() + u.tobytes() for y, u in pairs]
    remaining_counts = Counter(keys)
    copy_count = math.gcd(*remaining_counts.values())
    if copy_count == 1:
        return data, 1
    indices = []
    for index, key in enumerate(keys):
        if remaining_counts[key] > 0:
            remaining_counts[key] -= copy_count
            indices.append(index)
    return data.select(indices), copy_count


def find_redundant_inputs(standardised: Sequences) -> Iterator[CodedWarning]:
    """Warn of constant and collinear inputs."""
    u = standardised.u
    is_varying = u.values.any(0)
    for index in np.flatnonzero(~is_varying):
        yield CodedWarning(
            f"Input {u.describe_column(index)} is constant, so its effect cannot be distinguished "
            "from an offset. Its columns of B and D are zero.",
            WarningCode.CONSTANT_INPUT,
            input=u.names[index],
        )
    if dependent := _find_dependent_columns(u.values[:, is_varying]):
        columns = _describe_columns(u, np.flatnonzero(is_varying)[dependent].tolist())
        yield CodedWarning(
            f"Inputs {columns} are collinear, so only their joint effect is identifiable. The "
            "model is unreliable where they vary independently.",
            WarningCode.COLLINEAR_INPUTS,
        )


def find_weak_excitation(standardised: Sequences, order: int) -> Iterator[CodedWarning]:
    """Warn of inputs that are not persistently exciting for ``order`` states.

    The lags of a sum of k sinusoids span only 2k dimensions, however many are stacked.
    """
    u = standardised.u
    span = max(order + 1, 3)
    if len(find_window_starts(standardised, span)) <= 2 * span:
        return
    windows = WindowMoments(standardised.with_values(standardised.y.values[:, :0], u.values), span)
    lags = windows.regress(windows.select_u(0, span), windows.constant).residuals
    for index in np.flatnonzero(u.values.any(0)).tolist():
        covariance = windows.compute_moments(lags[index :: windows.p])
        eigenvalues = np.linalg.eigvalsh(covariance)[::-1].clip(MIN_EIGENVALUE)
        is_negligible = eigenvalues[2:] < MAX_RANK_GAP_RATIO * eigenvalues[1:-1]
        if is_negligible.any():
            rank = 2 + int(is_negligible.argmax())
            yield CodedWarning(
                f"Input {u.describe_column(index)} cannot excite a model of order {order}: it is a "
                f"sum of at most {math.ceil(rank / 2)} sinusoid(s). The response at other "
                "frequencies is not identifiable. Record a broadband input, such as random steps.",
                WarningCode.WEAK_EXCITATION,
                input=u.names[index],
            )


def find_collinear_inputs(standardised: Sequences) -> list[int]:
    """The inputs that are in an exact affine relation with the outputs of the same step."""
    y = standardised.y.values
    u = standardised.u.values
    independent: list[int] = []
    for index in np.flatnonzero(u.any(0)).tolist():
        if not _find_dependent_columns(u[:, [*independent, index]]):
            independent.append(index)
    columns = _find_dependent_columns(np.hstack([y, u[:, independent]]))
    return [independent[column - y.shape[1]] for column in columns if column >= y.shape[1]]
