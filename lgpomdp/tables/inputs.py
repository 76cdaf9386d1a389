"""Mask the faulty values of a file's inputs, and fill in the missing ones."""

import numpy as np

from .._typing import BoolArray
from ..data.outliers.inputs import find_input_faults
from ..data.outliers.outputs import FaultKind
from ..data.outliers.screening import describe_faults
from ..data.outliers.sentinels import find_sentinels
from ..errors import Argument, DataError, Message
from ..verdict import CodedWarning
from .cells import quote_text
from .options import Reading
from .table import Table


def find_samples(table: Table, reading: Reading) -> BoolArray:
    """Which rows have a value other than an output's sentinel. The others are skipped samples."""
    has_value = ~np.isnan(table.values)
    if not reading.keep_faults:
        for index in range(len(reading.outputs)):
            has_value[find_sentinels(table.values[:, index], is_output=True), index] = False
    return np.asarray(has_value.any(1))


def _mask_input_faults(table: Table, reading: Reading) -> list[CodedWarning]:
    """Set the faulty inputs of ``table`` to NaN, and return a warning for each affected input.

    The outputs are unchanged, so that `screen_outputs` counts all of their faults.
    """
    output_count = len(reading.outputs)
    y = table.values[:, :output_count]
    u = table.values[:, output_count:]
    warnings = []
    for index, name in enumerate(reading.inputs):
        if len(rows := find_input_faults(y, u, np.arange(len(u)), index)):
            location = f"{table.locator.path}, row {table.locator.lines[rows[0]]}"
            first = f"{u[rows[0], index]:.10g} at {location}"
            warnings.append(describe_faults(FaultKind.SENTINEL, name, len(rows), first))
            u[rows, index] = np.nan
    return warnings


def _make_missing_input_error(table: Table, row: int, column: int, is_masked: bool) -> DataError:
    text = table.locator.read_text(row, column)
    problem = f"an input is missing ({quote_text(text)})" if text else "an input is missing"
    advice = ""
    if is_masked:
        problem = f"a value far outside this input's range ({quote_text(text)}) counts as missing"
        advice = Message(t" If it is a true value, pass {Argument('keep_faults', True)}.")
    return table.locator.make_error(
        row,
        column,
        t"{problem}. If the input keeps its last value, pass {Argument('missing_inputs', 'hold')}. "
        t"If it varies smoothly, pass {Argument('missing_inputs', 'interpolate')}.{advice}",
    )


def repair_inputs(table: Table, reading: Reading) -> None:
    """Mask faulty inputs, and fill in each sample's inputs after their first value, in place."""
    output_count = len(reading.outputs)
    u = table.values[:, output_count:]
    was_missing = np.isnan(u)
    if not reading.keep_faults:
        table.notes.extend(_mask_input_faults(table, reading))
    if not np.isnan(u).any():
        return
    is_sample = find_samples(table, reading)
    times = np.arange(len(u)) if table.times is None else table.times
    for index, column in enumerate(u.T):
        observed = np.flatnonzero(~np.isnan(column))
        missing = np.flatnonzero(np.isnan(column) & is_sample)
        if not len(missing):
            continue
        if not (reading.missing_inputs and len(observed)):
            row = int(missing[0])
            is_masked = not was_missing[row, index]
            raise _make_missing_input_error(table, row, output_count + index, is_masked)
        missing = missing[missing > observed[0]]
        if reading.missing_inputs == "hold":
            column[missing] = column[observed[np.searchsorted(observed, missing) - 1]]
        else:
            column[missing] = np.interp(times[missing], times[observed], column[observed])
