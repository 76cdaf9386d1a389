"""The layout of the rows below a header: where the samples start, and which widths are valid."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from ..errors import DataError
from .header import (
    Header,
    check_wide_format,
    find_columns,
    find_header,
    is_value,
    match_name,
    split_lines,
)
from .options import Reading
from .text import read_first_lines, seek_line

MAX_METADATA_ROWS = 10  # of units or channel names, between the header and the first sample
PREVIEW_ROW_COUNT = 20
MAX_QUOTED_LENGTH = 60  # characters of the file in a message

# The number of a row's last line, counted from one, and the row's cells.
type Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Body:
    """The rows of one file, from its first sample."""

    path: Path
    reading: Reading
    header: Header
    column_indices: list[int]  # in the header, of each of reading.columns
    skipped_line_count: int  # above the first sample

    @cached_property
    def width(self) -> int:
        """The number of columns up to the last named one."""
        return max(i + 1 for i, name in enumerate(self.header.names) if name)

    def select_cells(self, cells: list[str]) -> list[str]:
        """The requested cells of a row, stripped. Those beyond its end are empty."""
        return [cells[i].strip() if i < len(cells) else "" for i in self.column_indices]

    def check_width(self, line: int, cells: list[str]) -> None:
        """Raise for a row with extra cells, or with too few, which would shift the others.

        A row may omit trailing cells only if most rows do.
        """
        if "".join(cells[len(self.header.names) :]).strip():
            cause = "Does a cell contain the separator, as with a decimal comma?"
        elif len(cells) < min(self.width, self.header.modal_width):
            cause = "Is the row truncated, or not part of the table?"
        else:
            return
        text = self.header.separator.join(cells)[:MAX_QUOTED_LENGTH]
        raise DataError(
            f"{self.path}, row {line}: {text!r} has {len(cells)} cell(s), but the header has "
            f"{self.width}. {cause}"
        )


def read_records(path: Path, lines: Iterable[str], separator: str, offset: int) -> Iterator[Record]:
    """Split ``lines``, which follow the first ``offset`` lines of the file, and validate quotes."""
    reader = split_lines(lines, separator, strict=True)
    line = offset
    try:
        for cells in reader:
            line = offset + reader.line_num
            yield line, cells
    except csv.Error as cause:
        raise DataError(
            f"{path}, row {line + 1}: a quotation mark is misplaced ({cause})."
        ) from None


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _is_metadata(cells: list[str], column_indices: list[int]) -> bool:
    """Whether a row above the first sample contains units, channel names or similar text."""
    texts = [cells[i].strip() for i in (0, *column_indices) if i < len(cells)]
    return any(texts) and not any(text and is_value(text) for text in texts)


def find_body(path: Path, file: TextIO, reading: Reading) -> Body:
    """Find the header, the requested columns and the first sample."""
    header = find_header(path, read_first_lines(path, file), reading.columns)
    if absent := [name for name in reading.columns if not match_name(header.names, name)]:
        check_wide_format(path, seek_line(file, 0), absent)
    column_indices = find_columns(path, header, reading.columns)
    skipped_line_count = header.line
    metadata_count = 0
    lines = seek_line(file, header.line)
    for line, cells in read_records(path, lines, header.separator, header.line):
        if not is_blank(cells):
            if metadata_count == MAX_METADATA_ROWS or not _is_metadata(cells, column_indices):
                return Body(path, reading, header, column_indices, skipped_line_count)
            metadata_count += 1
        skipped_line_count = line
    raise DataError(f"{path} has no data below its header, in row {header.line}.")


def preview_rows(body: Body, file: TextIO) -> list[list[str]]:
    """The requested cells of the first rows that have any."""
    lines = seek_line(file, body.skipped_line_count)
    records = read_records(body.path, lines, body.header.separator, body.skipped_line_count)
    rows = (body.select_cells(cells) for _, cells in records)
    return list(itertools.islice(filter(any, rows), PREVIEW_ROW_COUNT))
