"""Convert workbooks, MATLAB files and Parquet files to CSV text, so that one parser reads all."""

import csv
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
lazy import pyarrow.parquet
lazy import scipy.io

from ..errors import DataError
from .header import MAX_HEADER_LINES, match_name
from .limits import MAX_STEPS


def _select_columns(names: Sequence[str], requested: Sequence[str]) -> list[str] | None:
    """The ``names`` that match those ``requested``, or None unless each of them has a match."""
    matches = [match_name(names, name) for name in requested]
    return [names[i] for i in sorted(set().union(*matches))] if all(matches) else None


def _convert_workbook(path: Path, requested: Sequence[str]) -> str:
    """Convert the one sheet that has the requested columns. Row numbers are preserved."""
    with pd.ExcelFile(path, engine="openpyxl") as workbook:
        read_cells = functools.partial(
            pd.read_excel, workbook, header=None, dtype=object, na_filter=False
        )
        names = workbook.sheet_names
        if len(names) > 1:
            heads = read_cells(names, nrows=MAX_HEADER_LINES)
            cells = {name: list(map(str, head.to_numpy().flat)) for name, head in heads.items()}
            matching = [name for name in names if _select_columns(cells[name], requested)]
            if len(matching) > 1:
                raise DataError(
                    f"{path} has these columns in the sheets {matching}. Save each sheet as a file."
                )
            names = matching or names
        return read_cells(names[0]).to_csv(header=False, index=False)


def _convert_parquet(path: Path, requested: Sequence[str]) -> str:
    with pyarrow.parquet.ParquetFile(path) as file:
        names = file.schema_arrow.names
        row_count = file.metadata.num_rows
        if (selected := _select_columns(names, requested)) is None:
            return _format_header(names)
        if row_count > MAX_STEPS:
            raise DataError(f"{path} has {row_count:,} rows, and the limit is {MAX_STEPS:,}.")
        return file.read(selected).to_pandas(ignore_metadata=True).to_csv(index=False)


def _list_vectors(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """Name a structure's fields ``name.field``, and a matrix's columns ``name_1`` and so on."""
    if isinstance(value, dict):
        for field, field_value in value.items():
            yield from _list_vectors(f"{name}.{field}" if name else field, field_value)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim in (1, 2):
        if value.ndim == 1:
            yield name, value
        else:
            columns = value.T if value.shape[0] >= value.shape[1] else value
            yield from ((f"{name}_{i}", column) for i, column in enumerate(columns, 1))


def _convert_matlab(path: Path, requested: Sequence[str]) -> str:
    try:
        vectors = dict(_list_vectors("", scipy.io.loadmat(path, simplify_cells=True)))
    except NotImplementedError:
        raise DataError(f"{path} is in MATLAB's format 7.3. Save it with -v7.") from None
    if (selected := _select_columns(list(vectors), requested)) is None:
        return _format_header(list(vectors))
    lengths = {name: len(vectors[name]) for name in selected}
    if len(set(lengths.values())) > 1 or max(lengths.values()) > MAX_STEPS:
        raise DataError(
            f"The variables of {path} have the lengths {lengths}. They must be equal, and at most "
            f"{MAX_STEPS:,}."
        )
    return pd.DataFrame({name: vectors[name] for name in selected}).to_csv(index=False)


def _format_header(names: Sequence[str]) -> str:
    """A header with no rows, from which `find_columns` reports the absent column."""
    text = io.StringIO()
    csv.writer(text).writerow(names)
    return text.getvalue()


CONVERTERS = {
    ".xlsx": _convert_workbook,
    ".xlsm": _convert_workbook,
    ".parquet": _convert_parquet,
    ".mat": _convert_matlab,
}


def convert_to_csv(path: Path, requested: Sequence[str]) -> str:
    """Convert a file whose suffix is in `CONVERTERS`. Only ``requested`` is sure to be included."""
    suffix = path.suffix.lower()
    try:
        return CONVERTERS[suffix](path, requested)
    except DataError, MemoryError:
        raise
    except Exception as cause:  # the libraries raise many types for a corrupt file
        raise DataError(f"{path} cannot be read as a {suffix} file: {cause}") from None
