"""Repair data before a fit or a prediction: mask faulty outputs, and unwrap angles."""

import math
from collections.abc import Callable

import numpy as np

from ..._typing import FloatArray, IndexArray
from ...errors import Argument, DataError, Message
from ...verdict import CodedWarning, WarningCode
from ..sequences import Sequences
from .inputs import find_input_faults
from .outputs import FaultKind, find_output_faults

MAX_FAULT_FRACTION = 0.25  # of an output's values, above which its sensor is reported as faulty
ANGLE_PERIODS = (360.0, 2 * math.pi)
ANGLE_BOUND_TOLERANCE = 1e-3  # of a period, for rounding
MIN_ANGLE_RANGE = 0.75  # of a period
MAX_UNWRAPPED_INCREMENT = 0.4  # of a period
MAX_UNWRAPPED_INCREMENT_RATIO = 1.5  # relative to the largest increment that does not wrap
# Of the unwrapped increments, relative to that of the values. White noise has a ratio of two.
MAX_INCREMENT_VARIANCE = 0.5
_KEEP_FAULTS = Argument("keep_faults", True)


def _count_turns(y: FloatArray, positions: IndexArray) -> tuple[float, FloatArray] | None:
    """Return a wrapped angle's period and the turns to add at each step, or None for no angle."""
    low = np.fmin.reduce(y)
    high = np.fmax.reduce(y)
    for period in ANGLE_PERIODS:
        tolerance = ANGLE_BOUND_TOLERANCE * period
        lower_bound = -period / 2 if low < -tolerance else 0
        is_in_bounds = lower_bound - tolerance <= low and high <= lower_bound + period + tolerance
        if not (high - low > MIN_ANGLE_RANGE * period and is_in_bounds):
            continue
        rows = np.flatnonzero(~np.isnan(y))
        increments = np.where(np.diff(rows - positions[rows]) == 0, np.diff(y[rows]), 0.0)
        wraps = np.rint(increments / period)
        remainders = np.abs(increments - period * wraps)
        max_remainder = min(
            MAX_UNWRAPPED_INCREMENT_RATIO * remainders[wraps == 0].max(initial=0),
            MAX_UNWRAPPED_INCREMENT * period,
        )
        is_smooth = np.var(increments - period * wraps) < MAX_INCREMENT_VARIANCE * y[rows].var()
        if wraps.any() and remainders.max() <= max_remainder and is_smooth:
            turns = np.zeros(len(y))
            turns[rows[1:]] = -wraps
            cumulative_turns = turns.cumsum()
            return period, cumulative_turns - cumulative_turns[np.arange(len(y)) - positions]
    return None


def describe_faults(kind: FaultKind, name: str, count: int, first_fault: str) -> CodedWarning:
    """Warn of ``count`` faults in the column ``name``. ``first_fault`` is a value and its row."""
    code = WarningCode.REPEATED_READINGS if kind is FaultKind.REPEAT else WarningCode.MASKED_VALUES
    text = Message(
        t"{count:,} value(s) of {name!r}, the first {first_fault}, {kind.value}. They count as "
        t"missing. If they are valid, pass {_KEEP_FAULTS}."
    )
    return CodedWarning(text, code, column=name, count=count, kind=kind.name.lower())


def screen_outputs(
    data: Sequences, describe_row: Callable[[int], str] | None = None
) -> tuple[Sequences, list[CodedWarning]]:
    """Return the repaired data, and a warning for each repair."""
    describe_row = describe_row or data.y.describe_row
    y = data.y.values.copy()
    positions = data.y.positions
    warnings = []
    for name, column in zip(data.y.names, y.T, strict=True):
        fault_count = 0
        # In a wrapped angle, two opposite wraps would be detected as a spike.
        if _count_turns(column, positions) is None:
            for kind, rows in find_output_faults(column, data.u.values, positions):
                first_fault = f"{column[rows[0]]:.10g} at {describe_row(rows[0])}"
                warnings.append(describe_faults(kind, name, len(rows), first_fault))
                fault_count += 0 if kind is FaultKind.REPEAT else len(rows)
                column[rows] = np.nan
        if wrapping := _count_turns(column, positions):
            period, turns = wrapping
            column += period * turns
            text = (
                f"{name!r} wraps around with a period of {period:.4g}, first at "
                f"{describe_row(int(np.argmax(turns != 0)))}. It was unwrapped, and so are its "
                "predictions."
            )
            warnings.append(CodedWarning(text, WarningCode.UNWRAPPED_ANGLE, column=name))
        if fault_count:
            fraction = fault_count / (fault_count + np.count_nonzero(~np.isnan(column)))
            if fraction > MAX_FAULT_FRACTION:
                text = f"{fraction:.0%} of the values of {name!r} are faults. Check the sensor."
                warnings.append(CodedWarning(text, WarningCode.FAULTY_SENSOR, column=name))
    return (data.with_values(y, data.u.values) if warnings else data), warnings


def validate_inputs(data: Sequences) -> None:
    """Raise for a faulty input, since an imputed value would bias the model."""
    positions = data.u.positions
    for index in range(data.u.values.shape[1]):
        if len(rows := find_input_faults(data.y.values, data.u.values, positions, index)):
            raise DataError(
                t"u is {data.u.values[rows[0], index]:.10g} at {data.u.describe_row(rows[0])}, "
                t"{data.u.describe_column(index)}, which is far outside this input's range and "
                t"is probably a sentinel value. Replace it, or split the sequence there. If it is "
                t"valid, pass {_KEEP_FAULTS}."
            )


def screen_data(data: Sequences) -> tuple[Sequences, list[CodedWarning]]:
    """Validate the inputs and repair the outputs."""
    validate_inputs(data)
    return screen_outputs(data)
