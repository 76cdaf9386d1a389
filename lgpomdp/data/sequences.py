"""Convert users' arrays to validated sequences, and restore their layout in results."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .._typing import BoolArray, FloatArray, IndexArray, SignalArray, SignalLike
from ..errors import DataError
from ..verdict import CodedWarning

if TYPE_CHECKING:
    import pandas as pd

Layout = Literal["single", "batch", "list"]
# A dataclass evaluates its annotations, which would import pandas. An alias defers that.
type PandasIndex = pd.Index


class SignalSource(NamedTuple):
    """The user's signal, from which a time index produced a reordered or gap-filled one."""

    signal: Signal
    steps: IndexArray  # for each of its rows, the row of the derived signal


@dataclass(frozen=True)
class Signal:
    """Sequences of one signal, concatenated along the time axis."""

    values: FloatArray  # (total steps, columns)
    lengths: IndexArray
    layout: Layout
    names: tuple[str, ...]
    indexes: tuple[PandasIndex | None, ...]  # one for each sequence
    source: SignalSource | None = None

    @property
    def starts(self) -> IndexArray:
        """The first row of each sequence."""
        return self.lengths.cumsum() - self.lengths

    @property
    def positions(self) -> IndexArray:
        """Each row's step within its sequence."""
        return np.arange(len(self.values)) - self.starts.repeat(self.lengths)

    @property
    def remaining_steps(self) -> IndexArray:
        """The number of steps from each row to the end of its sequence, that row included."""
        return np.repeat(self.lengths, self.lengths) - self.positions

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split an array with one row for each step into sequences."""
        bounds = itertools.pairwise([0, *self.lengths.cumsum().tolist()])
        return [rows[start:end] for start, end in bounds]

    def restore_layout(self, rows: np.ndarray) -> SignalArray:
        """Give an array with one row for each step the layout in which this signal was passed."""
        if self.source:
            return self.source.signal.restore_layout(rows[self.source.steps])
        if self.layout == "batch":
            return rows.reshape(len(self.lengths), self.lengths[0], *rows.shape[1:])
        return rows if self.layout == "single" else self.split(rows)

    def describe_row(self, row: int | np.integer) -> str:
        """Locate a row of ``values`` in the user's data: by its MultiIndex, if that is named."""
        if self.source:
            return self.source.signal.describe_row(np.abs(self.source.steps - row).argmin())
        sequence = int(np.searchsorted(self.starts, row, side="right")) - 1
        step = row - self.starts[sequence]
        index = self.indexes[sequence]
        if index is not None and index.nlevels > 1 and all(index.names):
            levels = zip(index.names, index[step], strict=True)
            return ", ".join(f"{name} {label}" for name, label in levels)
        if index is not None and index.dtype.kind in "mM":
            return f"sequence {sequence}, step {step} ({index[step]})"
        return f"sequence {sequence}, step {step}"

    def describe_column(self, index: int | np.integer) -> str:
        return f"column {index} ({self.names[index]!r})"


@dataclass(frozen=True)
class Sequences:
    """Outputs, where NaN means not observed, with finite inputs of the same lengths."""

    y: Signal
    u: Signal
    dt: float | None = None  # the sampling interval of a time index, in seconds for dates
    warnings: tuple[
        CodedWarning, ...
    ] = ()  # assumptions made in aligning the rows to the time grid

    def with_values(self, y: FloatArray, u: FloatArray) -> Sequences:
        """Return a copy with other values of the same shapes."""
        return replace(self, y=replace(self.y, values=y), u=replace(self.u, values=u))

    def extract_segments(self, starts: IndexArray, lengths: IndexArray) -> Sequences:
        """Return the row ranges given by ``starts`` and ``lengths`` as separate sequences."""
        rows = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        y, u = (
            Signal(signal.values[rows], lengths, "list", signal.names, (None,) * len(lengths))
            for signal in (self.y, self.u)
        )
        return Sequences(y, u)

    def select(self, indices: Sequence[int] | np.ndarray) -> Sequences:
        """Return the sequences that have these ``indices``."""
        return self.extract_segments(self.y.starts[indices], self.y.lengths[indices])


def is_pandas(value: object) -> bool:
    """Return whether ``value`` is a pandas object, without importing pandas."""
    return hasattr(value, "isna")


def as_floats(value: Any, name: str, error_type: type[ValueError] = DataError) -> FloatArray:
    """Convert to a float64 array. Masked entries and pandas' missing values become NaN."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    try:
        if is_pandas(value):
            kinds = {dtype.kind for dtype in (value.dtypes if value.ndim == 2 else [value.dtype])}
        else:
            kinds = {np.asarray(value).dtype.kind}
        if kinds & set("cmM"):
            raise TypeError("it holds complex numbers, dates or durations")
        if is_pandas(value):
            return value.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.ma.isMaskedArray(value):
            return np.ma.filled(value.astype(np.float64), np.nan)
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as cause:
        raise error_type(f"{name} must be an array of real numbers: {cause}") from None


def _is_list_of_sequences(value: object, column_count: int | None) -> bool:
    """Nested lists of one shape are read as an array, unless ``column_count`` rules that out."""
    if not isinstance(value, list | tuple) or not value or not hasattr(value[0], "__len__"):
        return False
    if not all(hasattr(item, "__len__") for item in value) or len(set(map(len, value))) > 1:
        return True
    if np.ndim(value[0]) == 1 and column_count is not None:
        return column_count == 1 and len(value[0]) != 1
    return not isinstance(value[0], list | tuple)


def _get_column_names(sequence: object) -> tuple[str, ...] | None:
    if hasattr(sequence, "columns"):
        return tuple(map(str, sequence.columns))
    name = getattr(sequence, "name", None)
    return None if name is None else (str(name),)


def _concatenate_sequences(sequences: Sequence[object], symbol: str) -> FloatArray:
    arrays = [as_floats(value, f"Sequence {i} of {symbol}") for i, value in enumerate(sequences)]
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    first_names = _get_column_names(sequences[0])
    row_shape = arrays[0].shape[1:2]
    for i, array in enumerate(arrays):
        if array.shape[1:] != row_shape or not row_shape:
            raise DataError(
                f"Sequence {i} of {symbol} has shape {array.shape}; each must be (steps, columns), "
                "with the same number of columns."
            )
        if not (first_names and hasattr(sequences[i], "columns")):
            continue
        if (names := _get_column_names(sequences[i])) != first_names:
            raise DataError(
                f"Sequence {i} of {symbol} has the columns {names}, but sequence 0 has "
                f"{first_names}. Give the same columns in the same order."
            )
    return np.concatenate(arrays)


def read_signal(value: Any, symbol: str, column_count: int | None = None) -> Signal:
    """Read one sequence ``(T, k)`` or ``(T,)``, a batch ``(N, T, k)``, or a list of sequences."""
    layout: Layout
    if _is_list_of_sequences(value, column_count):
        layout = "list"
        sequences = list(value)
        values = _concatenate_sequences(sequences, symbol)
        lengths = np.array([len(sequence) for sequence in sequences])
    else:
        array = as_floats(value, symbol)
        if not 1 <= array.ndim <= 3:
            raise DataError(
                f"{symbol} has shape {array.shape}; it must be (steps,), (steps, columns), "
                "(sequences, steps, columns) or a list of sequences."
            )
        layout = "batch" if array.ndim == 3 else "single"
        batch = array if array.ndim == 3 else (array if array.ndim == 2 else array[:, None])[None]
        values = batch.reshape(batch.shape[0] * batch.shape[1], batch.shape[2])
        lengths = np.full(len(batch), batch.shape[1])
        sequences = [value] * len(batch)
    if len(values) == 0:
        raise DataError(f"{symbol} is empty.")
    if lengths.min() == 0:
        raise DataError(f"Sequence {lengths.argmin()} of {symbol} is empty.")
    if column_count is not None and values.shape[1] != column_count:
        noun = "output" if symbol == "y" else "input"
        raise DataError(
            f"{symbol} has {values.shape[1]} column(s), but the model has {column_count} "
            f"{noun}(s). One sequence has shape (steps, {column_count}), a batch (sequences, "
            f"steps, {column_count})."
        )
    names = _get_column_names(sequences[0]) or tuple(f"{symbol}{i}" for i in range(values.shape[1]))
    indexes = tuple(sequence.index if is_pandas(sequence) else None for sequence in sequences)
    return Signal(values, lengths, layout, names, indexes)


def _validate_values(signal: Signal, symbol: str, is_invalid: BoolArray, advice: str) -> None:
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        value = signal.values[row, column]
        raise DataError(
            f"{symbol} is {'NaN' if np.isnan(value) else 'infinite'} at "
            f"{signal.describe_row(row)}, {signal.describe_column(column)}. {advice}"
        )


def read_inputs(u: SignalLike, column_count: int | None = None) -> Signal:
    """Read inputs, which must be finite at every step."""
    signal = read_signal(u, "u", column_count)
    _validate_values(
        signal, "u", ~np.isfinite(signal.values), "Inputs must be finite at every step."
    )
    return signal


def read_sequences(
    y: SignalLike,
    u: SignalLike | None = None,
    *,
    outputs: int | None = None,
    inputs: int | None = None,
) -> Sequences:
    """Validate ``y`` and ``u`` against each other and any given ``outputs``, ``inputs`` counts."""
    y_signal = read_signal(y, "y", outputs)
    if y_signal.values.shape[1] == 0:
        raise DataError("y has no columns.")
    _validate_values(y_signal, "y", np.isinf(y_signal.values), "Use NaN for a missing value.")
    if u is None:
        if inputs:
            raise DataError(f"The model has {inputs} input(s), but u was not given.")
        return Sequences(y_signal, replace(y_signal, values=y_signal.values[:, :0], names=()))
    sequence_count = len(y_signal.lengths)
    batch_shape = (sequence_count, y_signal.lengths[0])
    if y_signal.layout == "batch" and getattr(u, "shape", None) == batch_shape:
        u = as_floats(u, "u")[..., None]
    u_signal = read_inputs(u, inputs)
    if len(u_signal.lengths) != sequence_count:
        raise DataError(f"y has {sequence_count} sequence(s), but u has {len(u_signal.lengths)}.")
    is_mismatched = u_signal.lengths != y_signal.lengths
    if is_mismatched.any():
        i = is_mismatched.argmax()
        raise DataError(
            f"Sequence {i} has {y_signal.lengths[i]} steps in y, but {u_signal.lengths[i]} in u."
        )
    return Sequences(y_signal, u_signal)
