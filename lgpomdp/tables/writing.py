"""Write a CSV file with a row for each step of a log."""

import csv
import io
import re
from collections.abc import Sequence
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
lazy from jaxtyping import Float

from .._typing import FloatArray
from ..data.frames import make_distinct
from .log import Log
from .options import replace_surrogates

SIGNIFICANT_DIGITS = 9
BLOCK_VALUE_COUNT = 2**15  # values that are formatted at once
MIN_BLOCK_ROWS = 500
_EXACT_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate ``text`` as a formula."""
    text = replace_surrogates(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def _format_name(name: str) -> str:
    """One cell of the header. A semicolon or tab is quoted, since a spreadsheet may split at it."""
    cell = io.StringIO()
    writer = csv.writer(
        cell, quoting=csv.QUOTE_ALL if set(name) & set(";\t") else csv.QUOTE_MINIMAL
    )
    writer.writerow([_escape_formula(name)])
    return cell.getvalue().removesuffix("\r\n")


def _round_significant(values: FloatArray) -> FloatArray:
    """Round to `SIGNIFICANT_DIGITS`, where the required power of ten is an exact float."""
    with np.errstate(all="ignore"):
        magnitudes = np.floor(np.log10(np.abs(values)))
        decimals = np.nan_to_num(SIGNIFICANT_DIGITS - 1 - magnitudes, neginf=0)
        scales = _EXACT_POWERS_OF_TEN[decimals.clip(0, len(_EXACT_POWERS_OF_TEN) - 1).astype(int)]
        is_exact = decimals < len(_EXACT_POWERS_OF_TEN)
        return np.where(is_exact, np.rint(values * scales) / scales, values)


def write_table(
    file: TextIO, log: Log, names: Sequence[str], values: Float[np.ndarray, "steps columns"]
) -> None:
    """Write the file, row and time of each step, and then ``values``. NaN is an empty cell."""
    origins = log.places
    time_names = [log.reading.time or ("time" if log.dt else "step")]
    if has_dates := "date" in origins:
        time_names.append("seconds")
    header = make_distinct(["file", "row", *time_names, *names])
    file.write(",".join(map(_format_name, header)) + "\n")

    paths = [_escape_formula(str(path)) for path in log.paths]
    # Arrow quotes either every text or none.
    needs_quotes = has_dates or re.search(r'[,";\t\r\n]', "".join(paths))
    quoting = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    path_array = pa.array(paths)
    dates = pa.array(origins.date, pa.string(), from_pandas=True) if has_dates else None
    file_indices, rows, times = (origins[name].to_numpy() for name in ("file", "row", "time"))
    block_length = max(BLOCK_VALUE_COUNT // len(header), MIN_BLOCK_ROWS)
    for start in range(0, len(origins), block_length):
        block = slice(start, start + block_length)
        columns = [
            pa.DictionaryArray.from_arrays(file_indices[block], path_array),
            pa.array(rows[block], mask=rows[block] == 0),
        ]
        if dates is not None:
            columns.append(dates[block])
        numbers = np.vstack([times[block], _round_significant(values[block]).T])
        columns += [pa.array(column, mask=~np.isfinite(column)) for column in numbers]
        text = io.BytesIO()
        pyarrow.csv.write_csv(
            pa.table(columns, [str(i) for i in range(len(columns))]),
            text,
            options,
            pa.system_memory_pool(),
        )
        file.write(text.getvalue().decode())
