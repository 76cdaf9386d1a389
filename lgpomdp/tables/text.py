"""Open a file of any supported format and encoding as text."""

import functools
import io
import itertools
import re
import string
from pathlib import Path
from typing import BinaryIO, TextIO

lazy import chardet

from ..errors import DataError
from .formats import CONVERTERS, convert_to_csv
from .header import MAX_HEADER_LINES
from .limits import SCAN_BLOCK_BYTES
from .options import Reading

MAX_LINE_LENGTH = 100_000  # characters, checked in the first MAX_HEADER_LINES lines
ENCODING_SAMPLE_BYTES = 100_000
# A table has too few letters to distinguish more encodings: "°C" would be detected as Thai.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_PRINTABLE_ASCII = string.printable.encode()


def _detect_encoding(path: Path, sample: bytes) -> str:
    if not sample.translate(None, _PRINTABLE_ASCII):  # which saves the import of chardet
        return "utf-8"
    sample = re.sub(rb"\0\0\0\0+", b"", sample)  # NUL padding would be detected as binary data
    encoding = chardet.detect(sample, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError(
            f"{path} is not text, and its name does not end in {', '.join(CONVERTERS)}. Save it in "
            "one of these formats."
        )
    return "utf-8" if encoding == "ascii" else encoding


def _has_nul_padding(file: BinaryIO) -> bool:
    blocks = iter(functools.partial(file.read, SCAN_BLOCK_BYTES), b"")
    return any(b"\0" in block and b"\0\0" in block for block in blocks)  # one byte scans faster


def open_text(path: Path, reading: Reading) -> TextIO:
    """Open ``path`` as seekable CSV text with ``\\n`` line endings.

    An undecodable byte is replaced, and causes an error only in a requested name or cell.
    """
    if path.suffix.lower() in CONVERTERS:
        return io.StringIO(convert_to_csv(path, reading.columns), newline=None)
    with path.open("rb") as raw_file:
        encoding = reading.encoding or _detect_encoding(path, raw_file.read(ENCODING_SAMPLE_BYTES))
        raw_file.seek(0)
        has_padding = _has_nul_padding(raw_file)
    file = path.open(encoding=encoding, errors="replace")
    if not has_padding:
        return file
    # A logger that preallocates space or loses power leaves NULs, which terminate a line.
    with file:
        try:
            return io.StringIO(re.sub(r"\n?\0{2,}\n?", "\n", file.read()))
        except UnicodeError:
            raise DataError(f"{path} is not in the encoding {file.encoding}.") from None


def seek_line(file: TextIO, line_count: int) -> TextIO:
    """Position ``file`` after its first ``line_count`` lines, and return it."""
    file.seek(0)
    for _ in range(line_count):
        file.readline()
    return file


def read_first_lines(path: Path, file: TextIO) -> list[str]:
    """Read the lines among which the header is searched for."""
    all_lines = iter(functools.partial(file.readline, MAX_LINE_LENGTH), "")
    try:
        lines = list(itertools.islice(all_lines, MAX_HEADER_LINES))
    except UnicodeError as cause:
        raise DataError(f"{path} is not in the encoding {file.encoding}: {cause}.") from None
    if MAX_LINE_LENGTH in map(len, lines):
        raise DataError(
            f"{path} has a row of over {MAX_LINE_LENGTH:,} characters. Write one sample per row."
        )
    return lines
