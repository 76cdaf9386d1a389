"""Find the header row below any title lines, and the requested columns in it."""

import csv
import functools
import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

lazy import clevercsv

from ..errors import Argument, DataError, Message

if TYPE_CHECKING:
    from _csv import Reader

MAX_HEADER_LINES = 200  # the header must be among this many first lines
MAX_HEADER_CANDIDATES = 20
DIALECT_SAMPLE_LINES = 20
MIN_LONG_FORMAT_ROWS = 3
MAX_LISTED_NAMES = 200
MAX_LISTED_NAME_LENGTH = 80
MISSING_TEXTS = ("", "na", "n/a", "#n/a", "<na>", "null", "none")
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER_OR_DATE = re.compile(
    r"[-+−.,]*\d[-+−\d\s.,:/'’eETZ]*([AP]M)?|(\d+\W)?\w{3,9}\W+\d+\W.*\d:\d.*"
)


class Header(NamedTuple):
    line: int  # counted from one
    separator: str
    names: list[str]
    modal_width: int  # the most common cell count of the rows below


def split_lines(lines: Iterable[str], separator: str, *, strict: bool = False) -> Reader:
    """Split lines into cells. With ``strict``, a misplaced quotation mark raises `csv.Error`."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def is_value(cell: str) -> bool:
    """Whether ``cell`` is a number, date, Boolean or missing value, as a sample's cells are."""
    text = cell.strip()
    is_keyword = text.casefold() in (*MISSING_TEXTS, "nan", *BOOLEAN_VALUES)
    return is_keyword or bool(_NUMBER_OR_DATE.fullmatch(text))


def format_encoding_advice(file_text: str) -> str:
    """A sentence to append to a message that quotes ``file_text``, unless that is ASCII."""
    if file_text.isascii():
        return ""
    example = Argument("encoding", "cp1251")
    return Message(t" If these characters look wrong, name the file's encoding, as in {example}.")


@functools.lru_cache(1024)
def _normalise_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def match_name(names: Sequence[str], requested: str) -> list[int]:
    """The indices of the exact matches of ``requested``, or else of the case-insensitive ones."""
    names = list(map(_normalise_name, names))
    requested = _normalise_name(requested)
    exact = [i for i, name in enumerate(names) if name == requested]
    return exact or [i for i, name in enumerate(names) if name.casefold() == requested.casefold()]


def _detect_separator(line: str, next_lines: Sequence[str], requested: Sequence[str]) -> str:
    unquoted = re.sub(r'"[^"]*"', "x", line.strip("\r\n "))
    if len(requested) == 1 and match_name([unquoted], requested[0]):
        unquoted = ""
    candidates = [separator for separator in "\t;,|" if separator in unquoted]
    if not candidates:
        return " " if " " in unquoted else "\t"
    if len(candidates) == 1:
        return candidates[0]
    sample = "".join([line, *next_lines]).replace("\0", "")  # CleverCSV raises on NUL
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or candidates[0]


def _parse_header(lines: Sequence[str], index: int, requested: Sequence[str]) -> Header:
    line = lines[index]
    if not any(name.startswith("#") for name in requested):
        line = line.removeprefix("# ")  # as numpy.savetxt writes it
    next_lines = list(itertools.islice(filter(str.strip, lines[index + 1 :]), DIALECT_SAMPLE_LINES))
    separator = _detect_separator(line, next_lines, requested)
    names = [name.strip() for name in next(split_lines([line], separator))]
    # Lines with quotation marks are split separately, so that an unclosed one affects one line.
    groups = [[text] for text in next_lines] if '"' in "".join(next_lines) else [next_lines]
    widths = [len(row) for group in groups for row in split_lines(group, separator)]
    return Header(index + 1, separator, names, statistics.mode(widths or [len(names)]))


def _find_candidate_lines(lines: Sequence[str], requested: Sequence[str]) -> list[int]:
    """The lines with the most requested names, or else the last text lines above the numbers."""
    names = [_normalise_name(name).casefold() for name in requested]
    name_pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")
    joined = unicodedata.normalize("NFKC", "".join(lines)).casefold().replace('""', '"')
    last_offset = max(joined.rfind(name.split(" ")[0]) for name in names)  # no name occurs later
    texts = joined.split("\n")
    searched = texts[: joined.count("\n", 0, max(last_offset, 0)) + 1]
    name_counts = [len(set(name_pattern.findall(" ".join(text.split())))) for text in searched]
    if matching := [i for i, count in enumerate(name_counts) if count]:
        return sorted(matching, key=lambda i: -name_counts[i])[:MAX_HEADER_CANDIDATES]
    non_empty = [i for i, text in enumerate(texts) if re.search(r"\w", text)]
    numeric = [i for i in non_empty if re.match(r'[",;\s]*[-+.]?\d', texts[i])]
    textual = [i for i in non_empty if not numeric or i < numeric[0]]
    return textual[-MAX_HEADER_CANDIDATES:] or non_empty[:1]


def check_wide_format(path: Path, lines: Iterable[str], names: Sequence[str]) -> None:
    """Raise if one of ``names`` is a cell of many rows, as in a long-format table."""
    cell = re.compile(
        rf'(?:^|[,;|\t])"?({"|".join(map(re.escape, names))})"?[,;|\t]', re.IGNORECASE
    )
    matches = (match for line in lines if (match := cell.search(line)) and re.search(r"\d", line))
    first_matches = itertools.islice(matches, 2 * MIN_LONG_FORMAT_ROWS * len(names))
    for name, count in Counter(match[1] for match in first_matches).most_common():
        if count >= MIN_LONG_FORMAT_ROWS:
            raise DataError(
                f"{path} is in long format: {name!r} occurs in many rows, each with one reading. "
                "Pivot it to one column per signal, as pandas.DataFrame.pivot does."
            )


def _find_numbered_header(
    path: Path, lines: Sequence[str], numbers: Sequence[str]
) -> Header | None:
    """Name the columns 1, 2 and so on, unless a row above the samples has ``numbers`` as names."""
    rows = (_parse_header(lines, index, ()) for index, line in enumerate(lines) if line.strip())
    for row in rows:
        has_names = all(number in row.names for number in numbers)
        if not all(map(is_value, row.names)):
            if has_names and len(row.names) >= row.modal_width:
                return row
        elif any(row.names) and len(row.names) >= row.modal_width:
            break
    else:
        return None
    labels = [name for name in row.names if name]
    is_range = any(labels == list(map(str, range(start, start + len(labels)))) for start in (0, 1))
    if has_names and max(map(int, numbers)) > len(row.names):
        return row
    if has_names and is_range and len(labels) > 1:  # as pandas names an array's columns
        if not re.search(r"\d[.eE]\d", "".join(lines[row.line :])):
            raise DataError(
                f"{path}, row {row.line} may be a header or the first sample. Add a header row "
                "whose names are not numbers."
            )
        return row
    names = [str(number) for number in range(1, len(row.names) + 1)]
    return Header(row.line - 1, row.separator, names, row.modal_width)


def find_header(path: Path, lines: Sequence[str], requested: Sequence[str]) -> Header:
    """The line with the most requested names. Ties go to the line as wide as the data."""

    def score_header(header: Header) -> tuple[int, int, int]:
        match_count = sum(bool(match_name(header.names, name)) for name in requested)
        name_count = sum(map(bool, header.names))
        return match_count, -abs(name_count - header.modal_width), header.modal_width

    if names := [name for name in requested if not name.isdecimal()]:
        text = "".join(lines).casefold()
        repeated = [name for name in names if text.count(name.casefold()) >= MIN_LONG_FORMAT_ROWS]
        if repeated:
            check_wide_format(path, lines, repeated)
    elif header := _find_numbered_header(path, lines, requested):
        return header
    headers = [_parse_header(lines, i, requested) for i in _find_candidate_lines(lines, requested)]
    if not headers:
        raise DataError(f"{path} is empty.")
    return max(headers, key=score_header) if len(headers) > 1 else headers[0]


def _make_missing_column_error(path: Path, header: Header, requested: str) -> DataError:
    if header.names and all(map(is_value, header.names)):
        return DataError(
            f"{path} has no column {requested!r}: it has no header. Specify every column by its "
            f"number, from 1 to {len(header.names)}."
        )
    names = [repr(name[:MAX_LISTED_NAME_LENGTH]) for name in header.names if name]
    if len(names) > MAX_LISTED_NAMES:
        names[MAX_LISTED_NAMES:] = ["..."]
    listed = ", ".join(names)
    return DataError(
        t"{path} has no column {requested!r}. Its header, assumed to be row {header.line}, has "
        t"{listed}.{format_encoding_advice(listed)}"
    )


def find_columns(path: Path, header: Header, requested: Sequence[str]) -> list[int]:
    """The index in ``header`` of each requested name."""
    indices: list[int] = []
    for name in requested:
        matches = match_name(header.names, name)
        if not matches:
            raise _make_missing_column_error(path, header, name)
        if len(matches) > 1:
            raise DataError(
                f"{path}, row {header.line}: the name {name!r} is a duplicate, of columns "
                f"{matches[0] + 1} and {matches[1] + 1}. Rename one."
            )
        if matches[0] in indices:
            raise DataError(f"The column {name!r} is named twice. Give each column one role.")
        indices += matches
    return indices
