"""Results as pandas tables, with the user's own names and index."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from .._typing import FloatArray
from ..errors import DataError
from .sequences import Signal

MIN_FREQUENCY_INFERENCE_LENGTH = 3  # pandas infers no frequency from fewer dates


def build_frame(signal: Signal, rows: FloatArray, columns: Sequence[str]) -> pd.DataFrame:
    """Build a table with a row per step. Several sequences get an outer level, ``sequence``."""
    if signal.source:
        return build_frame(signal.source.signal, rows[signal.source.steps], columns)
    indexes = [
        pd.RangeIndex(length, name="step") if index is None else index
        for index, length in zip(signal.indexes, signal.lengths, strict=True)
    ]
    if signal.layout == "single":
        return pd.DataFrame(rows, index=indexes[0], columns=columns)
    concatenated = indexes[0].append(indexes[1:])
    levels = [concatenated.get_level_values(i) for i in range(concatenated.nlevels)]
    outer_level = pd.Index(np.repeat(np.arange(len(indexes)), signal.lengths), name="sequence")
    index = pd.MultiIndex.from_arrays([outer_level, *levels])
    return pd.DataFrame(rows, index=index, columns=columns)


def build_frame_with_stds(
    signal: Signal, names: Sequence[str], mean: FloatArray, std: FloatArray
) -> pd.DataFrame:
    """Build a table with a column for each name, followed by a column ``name std`` for each."""
    return build_frame(signal, np.hstack([mean, std]), [*names, *(f"{name} std" for name in names)])


def extend_index(index: pd.Index | None, length: int, steps: int) -> pd.Index:
    """Extrapolate a uniform index by ``steps`` labels. Any other index gives step numbers."""
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1] + 1, periods=steps, name=index.name)
    if (
        isinstance(index, pd.DatetimeIndex)
        and length >= MIN_FREQUENCY_INFERENCE_LENGTH
        and (frequency := pd.DatetimeIndex(index, freq="infer").freq)
    ):
        return pd.date_range(index[-1], periods=steps + 1, freq=frequency, name=index.name)[1:]
    if index is not None and length > 1 and index.dtype.kind in "iufmM":
        interval = (index[1:] - index[:-1]).sort_values()[(length - 1) // 2]
        return pd.Index([index[-1] + interval * (i + 1) for i in range(steps)], name=index.name)
    return pd.RangeIndex(length, length + steps, name="step")


def select_columns(value: Any, names: Sequence[str], symbol: str) -> Any:
    """Select the columns ``names`` of a table or a list of tables. Arrays are returned as is."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "columns"):
        return [select_columns(table, names, symbol) for table in value]
    has_default_names = list(names) == [f"{symbol}{i}" for i in range(len(names))]
    if not hasattr(value, "columns") or has_default_names:
        return value
    columns = list(map(str, value.columns))
    if columns == list(names):
        return value
    for name in names:
        if name not in columns:
            raise DataError(
                f"{symbol} has no column {name!r}, on which the model was fitted. It has {columns}."
            )
    return value.iloc[:, [columns.index(name) for name in names]]


def make_distinct(names: Iterable[str]) -> list[str]:
    """Append underscores to each name that duplicates an earlier one."""
    distinct_names: list[str] = []
    for name in names:
        while name in distinct_names:
            name += "_"
        distinct_names.append(name)
    return distinct_names
