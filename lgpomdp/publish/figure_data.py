"""The tables that a figure is drawn from, as the text of its CSV file."""

from collections.abc import Mapping

import pandas as pd

from ..metrics import Interval

type Table = pd.DataFrame | pd.Series
type FigureData = Table | Mapping[str, Table]

PART_COLUMN = "part"
FLOAT_FORMAT = "%.6g"


def _flatten_table(table: Table) -> pd.DataFrame:
    """Turn a named index into columns, and each column of `Interval` into three."""
    frame = pd.DataFrame(table).reset_index(drop=not any(table.index.names))
    columns: dict[object, tuple[object, ...]] = {}
    for name, values in frame.items():
        if len(values) and all(isinstance(value, Interval) for value in values):
            names = (name, f"{name}, 95% low", f"{name}, 95% high")
            columns |= dict(zip(names, zip(*values, strict=True), strict=True))
        else:
            columns[name] = tuple(values)
    return pd.DataFrame(columns)


def format_csv(data: FigureData) -> str:
    """Format a table, or stack several with their keys in a first column."""
    if isinstance(data, Mapping):
        parts = {key: _flatten_table(table) for key, table in data.items()}
        frame = pd.concat(parts, names=[PART_COLUMN]).reset_index(PART_COLUMN)
    else:
        frame = _flatten_table(data)
    return frame.to_csv(index=False, float_format=FLOAT_FORMAT, lineterminator="\n")
