"""Find the values of an output that are not measurements.

A fault has a pattern that a linear system with noise does not produce: one exact value that is
entered and left by jumps, a jump that is soon reversed, or a constant run in a noisy signal. The
pattern only makes a value a candidate. It is a fault if the robust fit of `regression` leaves it
unexplained, so a fast response to an input, or the zero flow of a pump that is off, is kept.
"""

from collections.abc import Iterable, Iterator
from enum import Enum

import numpy as np
lazy from jaxtyping import Float

from ..._typing import IndexArray
from .column import OutputColumn
from .repeats import find_held_readings, find_stuck_runs
from .sentinels import find_recurring_sentinels, find_sentinels
from .spikes import find_spikes

MIN_VALUE_COUNT = 5


class FaultKind(Enum):
    """Each value completes the sentence "These values ..."."""

    SENTINEL = "are sentinel values (a logger's code for no reading)"
    REPEAT = "only repeat the last reading of a slower sensor"
    STUCK = "lie in segments where the sensor is stuck or saturated"
    SPIKE = "are spikes, far from their neighbours"


_DETECTORS = {
    FaultKind.REPEAT: find_held_readings,
    FaultKind.SENTINEL: find_recurring_sentinels,
    FaultKind.STUCK: find_stuck_runs,
    FaultKind.SPIKE: find_spikes,
}


def find_output_faults(
    y: Float[np.ndarray, " steps"],
    u: Float[np.ndarray, "steps p"],
    positions: IndexArray,
    kinds: Iterable[FaultKind] = tuple(_DETECTORS),
) -> Iterator[tuple[FaultKind, IndexArray]]:
    """Yield each kind of fault in the output ``y``, with its rows.

    ``positions`` is each row's step within its sequence.
    """
    y = y.copy()
    if len(rows := find_sentinels(y, is_output=True)):
        yield FaultKind.SENTINEL, rows
        y[rows] = np.nan
    column = OutputColumn(y, u, positions)
    for kind in kinds:
        if len(column.values) < MIN_VALUE_COUNT or not column.is_change.any():
            return
        if (is_fault := _DETECTORS[kind](column)) is not None and is_fault.any():
            yield kind, column.rows[is_fault]
            y[column.rows[is_fault]] = np.nan
            column = OutputColumn(y, u, positions)
