"""Read the requested columns of one file as numbers and times."""

from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from .._typing import FloatArray
from ..data.clock import TIME_COLUMN
from ..errors import Argument, DataError, Message
from .blocks import get_bytes, read_blocks
from .body import Body, find_body, preview_rows
from .cells import CellLocator, quote_text
from .dates import TextArray, are_compact_dates, is_compact_date, parse_dates
from .header import format_encoding_advice
from .numbers import detect_style, find_valid_styles, parse_column
from .options import Reading
from .text import open_text


class Table(NamedTuple):
    """The samples of one file."""

    locator: CellLocator
    values: FloatArray  # (samples, outputs + inputs), NaN where missing
    times: FloatArray | None
    dates: TextArray | None  # the time column's text, if it contains dates
    notes: list[str]


class _Columns(NamedTuple):
    """The requested columns, parsed with one decimal style."""

    lines: NDArray[np.int64]
    values: FloatArray  # (samples, numeric columns)
    dates: TextArray | None
    blank_rows: dict[int, int]
    has_ambiguous_mark: bool  # one that may have the other meaning, if style is "point"


class _InvalidCell(NamedTuple):
    """The first cell that is not a number in ``style``."""

    line: int
    column: int
    style: str


def _parse_columns(
    body: Body, file: TextIO, style: str, has_dates: bool
) -> _Columns | _InvalidCell:
    lines = []
    values = []
    dates = []
    blank_rows: dict[int, int] = {}
    invalid_cells = []
    # A point may be a thousands mark only between semicolons, which go with a decimal comma.
    ambiguous_marks = b",." if body.header.separator == ";" else b","
    has_ambiguous_mark = False
    for block in read_blocks(body, file):
        numeric_columns = block.columns[:TIME_COLUMN] if has_dates else block.columns
        block_values = np.empty((len(numeric_columns), len(block.lines)))
        for column, texts in enumerate(numeric_columns):
            block_values[column], index = parse_column(texts, style)
            if index is not None:
                invalid_cells.append(_InvalidCell(block.lines[index], column, style))
            data = get_bytes(texts)
            has_ambiguous_mark |= any(mark in data for mark in ambiguous_marks)
        if invalid_cells:
            return min(invalid_cells)
        lines.append(block.lines)
        values.append(block_values)
        blank_rows |= block.blank_rows
        if has_dates:
            dates.append(block.columns[TIME_COLUMN].to_numpy(zero_copy_only=False))
    return _Columns(
        np.concatenate(lines),
        np.concatenate(values, axis=1).T,
        np.concatenate(dates) if has_dates else None,
        blank_rows,
        has_ambiguous_mark,
    )


def _has_dates(body: Body, file: TextIO, first_row: list[str] | None) -> bool:
    """Whether the time column contains dates. Integers are dates only if all of them are."""
    if body.reading.time is None:
        return False
    if first_row is None:
        raise DataError(f"{body.path} has no values in the columns {list(body.reading.columns)}.")
    if not is_compact_date(first_row[TIME_COLUMN]):
        return not find_valid_styles(first_row[TIME_COLUMN])
    columns = (block.columns[TIME_COLUMN] for block in read_blocks(body, file))
    return are_compact_dates(np.concatenate([c.to_numpy(zero_copy_only=False) for c in columns]))


def _make_invalid_cell_error(body: Body, cell: _InvalidCell) -> DataError:
    locator = CellLocator(body, np.array([cell.line]))
    text = locator.read_text(0, cell.column)
    advice = ". Leave a missing value empty."
    if find_valid_styles(text):
        advice = f" with a decimal {cell.style}, which the rest of the file is read with."
    problem = t"{quote_text(text)} is not a number{advice}{format_encoding_advice(text)}"
    return locator.make_error(0, cell.column, problem)


def _parse_body(body: Body, file: TextIO) -> _Columns:
    """Parse the file in the one decimal style that is valid for all of it.

    It is parsed twice only if the first rows do not determine the style, and a later one may.
    """
    first_rows = preview_rows(body, file)
    has_dates = _has_dates(body, file, first_rows[0] if first_rows else None)
    numeric = slice(TIME_COLUMN if has_dates else None)
    first_texts = (text for row in first_rows for text in row[numeric])
    style = body.reading.decimal or detect_style(first_texts)
    first = _parse_columns(body, file, style or "point", has_dates)
    attempts = [first]
    if style is None and (isinstance(first, _InvalidCell) or first.has_ambiguous_mark):
        attempts.append(_parse_columns(body, file, "comma", has_dates))
    valid = [attempt for attempt in attempts if isinstance(attempt, _Columns)]
    if not valid:
        furthest = max(attempt for attempt in attempts if isinstance(attempt, _InvalidCell))
        raise _make_invalid_cell_error(body, furthest)
    columns = valid[0]
    locator = CellLocator(body, columns.lines)
    if (is_infinite := np.isinf(columns.values)).any():
        index, column = np.argwhere(is_infinite)[0]
        problem = f"{locator.format_value(index, column)} is infinite. Leave a missing value empty."
        raise locator.make_error(index, column, problem)
    if len(valid) > 1 and (is_ambiguous := np.abs(columns.values - valid[1].values) > 0).any():
        index, column = np.argwhere(is_ambiguous)[0]
        raise locator.make_error(
            index,
            column,
            t"{locator.format_value(index, column)} "
            t"is ambiguous: it has either a decimal mark or a "
            t"thousands mark. Pass {Argument('decimal', 'point')} or "
            t"{Argument('decimal', 'comma')}.",
        )
    return columns


def _resolve_blank_rows(body: Body, columns: _Columns) -> tuple[_Columns, list[str]]:
    """Insert or skip the blank rows between samples. Also return a note on any assumption."""
    last_line = int(columns.lines[-1])
    lines = [line for line in columns.blank_rows if line < last_line]
    if not lines or body.reading.empty_rows == "skip":
        return columns, []
    if body.reading.empty_rows == "missing":
        indices = np.searchsorted(columns.lines, lines)
        values = np.insert(columns.values, indices, np.nan, axis=0)
        return columns._replace(lines=np.insert(columns.lines, indices, lines), values=values), []
    as_missing = Argument("empty_rows", "missing")
    width = body.width
    for line in lines:
        if columns.blank_rows[line] >= width:
            raise DataError(
                t"{body.path}, row {line} is empty, and without a time column it may be a missing "
                t"sample or only spacing. Pass {Argument('time')}, {as_missing} or "
                t"{Argument('empty_rows', 'skip')}."
            )
    note = Message(
        t"{body.path}: blank lines, the first at row {lines[0]}, were skipped as spacing. If they "
        t"are missing samples, pass {as_missing}."
    )
    return columns, [note]


def read_table(path: Path, reading: Reading) -> Table:
    """Read one file, or raise a `DataError` that names the row and column of the problem."""
    with open_text(path, reading) as file:
        body = find_body(path, file, reading)
        columns = _parse_body(body, file)
    columns, notes = _resolve_blank_rows(body, columns)
    locator = CellLocator(body, columns.lines)
    if columns.dates is not None:
        times = parse_dates(locator, columns.dates, reading.dates)
        return Table(locator, columns.values, times, columns.dates, notes)
    if reading.time is None:
        return Table(locator, columns.values, None, None, notes)
    times = columns.values[:, TIME_COLUMN]
    return Table(locator, columns.values[:, :TIME_COLUMN], times, None, notes)
