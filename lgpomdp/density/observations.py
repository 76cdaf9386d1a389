"""Read the caller's scalar observations and actions, for fitting and for filtering."""

from dataclasses import replace

import numpy as np

from .._typing import BoolArray, FloatArray, IndexArray, SignalLike
from ..data.indexes import align_inputs, align_to_grid
from ..data.outliers.outputs import FaultKind, find_output_faults
from ..data.sequences import Sequences, Signal, as_floats, read_signal
from ..errors import DataError

MAX_ACTION_COUNT = 16


def _is_list_of_rows(z: object) -> bool:
    """Whether ``z`` is a list of plain lists of numbers, each of which is then a sequence."""
    return isinstance(z, list | tuple) and all(
        isinstance(row, list | tuple) and not (row and hasattr(row[0], "__len__")) for row in z
    )


def _read_scalars(values: SignalLike, name: str, subject: str) -> Signal:
    """Read ``(N, T)``, ``(T,)`` or a list of sequences. A single column is a single sequence."""
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if len(shape) == 2 and shape[1] != 1:
        values = as_floats(values, name)[..., None]
    signal = read_signal(values, name, column_count=1 if _is_list_of_rows(values) else None)
    if signal.values.shape[1] != 1:
        raise DataError(
            f"{name} has {signal.values.shape[1]} values at each step, but the {subject} must be a "
            "scalar. Pass an array (sequences, steps), or a list of one-dimensional sequences."
        )
    return signal


def find_invalid_actions(actions: FloatArray, action_count: int) -> BoolArray:
    """Mark the values that are not integers from 0 to ``action_count - 1``."""
    return ~((actions >= 0) & (actions < action_count) & (actions == np.rint(actions)))


def _read_actions(actions: SignalLike, z: Signal, action_count: int) -> Signal:
    signal = _read_scalars(actions, "actions", "action")
    if len(signal.lengths) != len(z.lengths):
        raise DataError(
            f"z has {len(z.lengths)} sequence(s), but actions has {len(signal.lengths)}."
        )
    if (is_mismatched := signal.lengths != z.lengths).any():
        index = is_mismatched.argmax()
        raise DataError(
            f"Sequence {index} has {z.lengths[index]} steps in z, but {signal.lengths[index]} in "
            "actions. actions[t] is taken after z[t], so both have the same length."
        )
    if (is_invalid := find_invalid_actions(signal.values[:, 0], action_count)).any():
        row = is_invalid.argmax()
        raise DataError(
            f"actions is {signal.values[row, 0]:g} at {signal.describe_row(row)}, but must be an "
            f"integer from 0 to {action_count - 1}."
        )
    return signal


def read_steps(
    z: SignalLike, actions: SignalLike | None, action_count: int = MAX_ACTION_COUNT
) -> Sequences:
    """Read ``z`` as the outputs and ``actions``, each below ``action_count``, as the inputs."""
    signal = _read_scalars(z, "z", "state")
    infinite_rows = np.flatnonzero(np.isinf(signal.values))
    if len(infinite_rows):
        raise DataError(
            f"z is infinite at {signal.describe_row(infinite_rows[0])}. Use NaN for a missing "
            "value."
        )
    if (actions := align_inputs(z, actions)) is None:
        inputs = replace(signal, values=signal.values[:, :0], names=())
    else:
        inputs = _read_actions(actions, signal, action_count)
    return align_to_grid(Sequences(signal, inputs), "z")


def get_actions(data: Sequences) -> IndexArray | int:
    """The action after each step, or the constant 0 if ``data`` has none."""
    return np.rint(data.u.values[:, 0]).astype(np.intp) if data.u.values.size else 0


def mask_sentinels(signal: Signal) -> Signal:
    """Replace sentinel values by NaN. Spikes are kept, since a density can model jumps."""
    z = signal.values[:, 0].copy()
    no_inputs = signal.values[:, :0]
    for _, rows in find_output_faults(z, no_inputs, signal.positions, [FaultKind.SENTINEL]):
        z[rows] = np.nan
    return replace(signal, values=z[:, None])


def mark_first_steps(signal: Signal) -> BoolArray:
    """A mask that is true at the first step of each sequence."""
    is_first = np.zeros(len(signal.values), dtype=bool)
    is_first[signal.starts] = True
    return is_first
