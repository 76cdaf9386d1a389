"""Split the body of a file into columns of text with Arrow's CSV parser, one block at a time.

Arrow skips and reports the rows of another width. Only those rows, and empty ones that may be
missing samples, are examined in Python. Arrow accepts misplaced quotation marks and does not count
the lines within a cell, so a block with either is examined in Python too.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
from numpy.typing import NDArray

from .._typing import BoolArray
from ..errors import DataError
from .body import Body, Record, is_blank, read_records
from .header import split_lines
from .text import seek_line

BLOCK_LENGTH = 2**19  # characters; bounds the text in memory, and fits in the processor's cache
_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)


class Block(NamedTuple):
    """Consecutive samples. With a time column, a row with no requested value is not a sample."""

    lines: NDArray[np.int64]  # the line number of each sample
    columns: list[pa.StringArray]  # the stripped cells of each requested column
    blank_rows: dict[int, int]  # without a time column, the cell count of each blank line


def get_offsets(texts: pa.StringArray) -> NDArray[np.int32]:
    """The start of each text in the bytes of `get_bytes`, and the end of the last."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def get_bytes(texts: pa.StringArray) -> bytes:
    """The concatenated UTF-8 bytes of ``texts``."""
    return bytes(memoryview(texts.buffers()[2] or b"")[: get_offsets(texts)[-1]])


def _find_non_empty_rows(columns: Iterable[pa.StringArray], row_count: int) -> BoolArray:
    has_text = np.zeros(row_count, bool)
    for offsets in map(get_offsets, columns):
        has_text |= offsets[1:] > offsets[:-1]
    return has_text


def _strip_texts(texts: pa.StringArray) -> pa.StringArray:
    data = get_bytes(texts)
    if b" " in data or b"\t" in data or not data.isascii():
        return pyarrow.compute.utf8_trim_whitespace(texts, memory_pool=pa.system_memory_pool())
    return texts


def _has_simple_quoting(data: bytes, separator: str) -> bool:
    """Whether every pair of quotation marks encloses a whole cell, on one line."""
    if b'"' not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    if (np.searchsorted(quotes, np.flatnonzero(codes == ord("\n"))) % 2).any():
        return False
    # The index -1 wraps around to the final newline.
    neighbours = codes[quotes[::2] - 1].tobytes() + codes[quotes[1::2] + 1].tobytes()
    return not neighbours.translate(None, f'{separator}\n"'.encode())


def _collapse_spaces(data: bytes) -> bytes:
    """Remove each space that starts a line or follows another space."""
    codes = np.frombuffer(b"\n" + data, np.uint8)
    is_space = codes == ord(" ")
    is_redundant = is_space[1:] & (is_space[:-1] | (codes[:-1] == ord("\n")))
    return codes[1:].compress(~is_redundant).tobytes() if is_redundant.any() else data


def _split_columns(
    data: bytes, separator: str, width: int, column_indices: list[int]
) -> tuple[list[pa.StringArray], list[int]]:
    """The stripped columns of the rows with ``width`` cells, and the indices of the other rows."""
    skipped_indices = []

    def skip_row(row: pyarrow.csv.InvalidRow) -> str:
        skipped_indices.append(row.number - 1)
        return "skip"

    # Arrow's default pool retains the memory that it frees.
    pool = pa.system_memory_pool()
    # Arrow's I/O thread releases the input, and would need the GIL for memory that Python owns.
    buffer = pa.allocate_buffer(len(data), memory_pool=pool)
    memoryview(buffer).cast("B")[:] = data
    names = [str(index) for index in range(width)]
    included = [names[index] for index in column_indices if index < width] or names
    # read_csv would start a thread for signal handling in every call.
    reader = pyarrow.csv.open_csv(
        pa.BufferReader(buffer),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator, ignore_empty_lines=False, invalid_row_handler=skip_row
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(included, pa.string()),
            include_columns=included,
        ),
        memory_pool=pool,
    )
    batches = list(reader)  # one, or none if every row was skipped
    row_count = sum(map(len, batches))
    columns = [
        _strip_texts(batches[0][names[index]])
        if row_count and index < width
        else pa.repeat("", row_count)
        for index in column_indices
    ]
    return columns, skipped_indices


def _convert_records(body: Body, records: Iterable[Record]) -> Block:
    """Validate and convert rows one at a time."""
    is_timed = body.reading.time is not None
    lines = []
    texts = []  # row-major, since a list per row would trigger the garbage collector
    blank_rows = {}
    for line, cells in records:
        if is_blank(cells):
            if not is_timed:
                blank_rows[line] = max(len(cells), 1)
            continue
        if len(cells) != body.width:
            body.check_width(line, cells)
        selected = body.select_cells(cells)
        if any(selected) or not is_timed:
            lines.append(line)
            texts += selected
    count = len(body.column_indices)
    pool = pa.system_memory_pool()
    columns = [pa.array(texts[i::count], pa.string(), memory_pool=pool) for i in range(count)]
    return Block(np.array(lines, np.int64), columns, blank_rows)


def _parse_block(body: Body, data: bytes, offset: int) -> tuple[Block, int]:
    """Parse lines that follow the first ``offset`` lines of the file. Also return their count."""
    header = body.header
    unnamed_indices = range(len(header.names), header.modal_width)
    columns, skipped_indices = _split_columns(
        data, header.separator, header.modal_width, [*body.column_indices, *unnamed_indices]
    )
    row_count = len(columns[0])
    line_count = row_count + len(skipped_indices)
    has_extra_cell = _find_non_empty_rows(columns[len(body.column_indices) :], row_count)
    columns = columns[: len(body.column_indices)]
    is_sample = _find_non_empty_rows(columns, row_count) & ~has_extra_cell
    lines = np.arange(offset + 1, offset + 1 + line_count)
    if not skipped_indices and is_sample.all():
        return Block(lines, columns, {}), line_count

    parsed_indices = np.delete(np.arange(line_count), skipped_indices)
    is_unresolved = ~is_sample if body.reading.time is None else has_extra_cell
    other_indices = sorted(skipped_indices + parsed_indices[is_unresolved].tolist())
    rows = np.flatnonzero(is_sample)
    sample_lines = lines[parsed_indices[rows]]
    blank_rows = {}
    if other_indices:
        texts = data.decode().split("\n")
        cells = split_lines((texts[index] for index in other_indices), header.separator)
        other = _convert_records(body, zip(lines[other_indices].tolist(), cells, strict=True))
        columns = [pa.concat_arrays(pair) for pair in zip(columns, other.columns, strict=True)]
        sample_lines = np.append(sample_lines, other.lines)
        order = np.argsort(sample_lines, kind="stable")
        sample_lines = sample_lines[order]
        rows = np.append(rows, row_count + np.arange(len(other.lines)))[order]
        blank_rows = other.blank_rows
    pool = pa.system_memory_pool()
    columns = [pyarrow.compute.take(texts, rows, memory_pool=pool) for texts in columns]
    return Block(sample_lines, columns, blank_rows), line_count


def _parse_quoted_block(body: Body, text: str, file: TextIO, offset: int) -> tuple[Block, int]:
    """As `_parse_block`, for any quoting. A cell that is open at the end continues in ``file``."""
    lines = [f"{line}\n" for line in text.split("\n")[:-1]]
    last_line = offset

    def read_block_records() -> Iterator[Record]:
        nonlocal last_line
        all_lines = itertools.chain(lines, iter(file.readline, ""))
        for last_line, cells in read_records(body.path, all_lines, body.header.separator, offset):
            yield last_line, cells
            if last_line >= offset + len(lines):
                return

    block = _convert_records(body, read_block_records())
    return block, last_line - offset


def _check_last_row(body: Body, text: str, offset: int) -> None:
    """Raise if the last non-blank row of ``text`` is a total or a mean."""
    separator = body.header.separator
    above, _, last = text.rstrip(f'{separator} \t\n"').rpartition("\n")
    label = last.lstrip(" ").partition(separator)[0].strip(' \t"')
    if _SUMMARY_LABEL.fullmatch(label):
        line = offset + text.count("\n", 0, len(above) + 1) + 1
        raise DataError(f"{body.path}, row {line}: {label!r} is not a sample. Delete the row.")


def read_blocks(body: Body, file: TextIO) -> Iterator[Block]:
    """Yield all samples of ``file``. Raises `DataError` for a malformed row."""
    separator = body.header.separator
    offset = body.skipped_line_count
    seek_line(file, offset)
    last_text = ""
    last_offset = offset
    text = file.read(BLOCK_LENGTH)
    while text:
        text += file.readline()
        if not text.endswith("\n"):
            text += "\n"
        data = text.encode(errors="replace")
        if separator == " ":
            data = _collapse_spaces(data)
        if _has_simple_quoting(data, separator):
            block, line_count = _parse_block(body, data, offset)
        else:
            block, line_count = _parse_quoted_block(body, text, file, offset)
        if len(block.lines):
            last_text = text
            last_offset = offset
        offset += line_count
        if not (text := file.read(BLOCK_LENGTH)):
            _check_last_row(body, last_text, last_offset)
        yield block
