"""Convert a column of dates or times of day to seconds since its first value."""

import functools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._typing import FloatArray
from ..data.clock import TIME_COLUMN
from ..errors import Argument
from .cells import CellLocator
from .header import format_encoding_advice

type TextArray = NDArray[np.object_]
type TimestampArray = NDArray[np.datetime64]

_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by length
_AMBIGUOUS_FORMATS = {
    "day-first": ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y", "%d.%m.%Y", "%d.%m.%y"),
    "month-first": ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"),
    "year-first": ("%y/%m/%d", "%y-%m-%d"),
}
_MONTH_NAME_FORMATS = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%b %Y")
_UNAMBIGUOUS_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%m/%Y"),
    *_MONTH_NAME_FORMATS,
    *(pattern.replace("%b", "%B") for pattern in _MONTH_NAME_FORMATS),
)
_ISO_TIME_FORMATS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M")
_TIME_FORMATS = (*_ISO_TIME_FORMATS, "%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p", "%H:%M:%S,%f")
_TIME_SUFFIXES = ("", *(joint + time for joint in (" ", ", ") for time in _TIME_FORMATS))
PRECISION_SAMPLE_SIZE = 200  # texts that are searched for nanoseconds
MIN_GROUPED_TEXTS = 200  # above this count it is faster to parse each day once


@functools.lru_cache(1024)
def _extract_punctuation(text: str) -> str:
    return re.sub(r"[%\w\s]", "", text)


def _parse_with_format(texts: TextArray | list[str], pattern: str) -> TimestampArray:
    texts = np.asarray(texts, dtype=object)
    texts = np.where((texts == "now") | (texts == "today"), "", texts)  # pandas accepts both
    timestamps = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True, cache=False)
    return timestamps.tz_localize(None).to_numpy()


def _parse_grouped_by_day(texts: list[str], pattern: str) -> TimestampArray:
    """Parse each day once and rewrite it in ISO 8601, which pandas parses twenty times as fast.

    A text gives NaT unless its time of day starts at the same offset as that of the first.
    """
    offset = texts[0].rfind(" ") + 1
    time_pattern = pattern[pattern.index("%H") :]
    days = list({text[:offset] for text in texts})
    day_pattern = pattern.replace(time_pattern, "|%H")
    midnights = _parse_with_format([f"{day}|0" for day in days], day_pattern)
    iso_days = dict(zip(days, np.datetime_as_string(midnights, "D").tolist(), strict=True))
    iso_texts = [f"{iso_days[text[:offset]]} {text[offset:]}" for text in texts]
    return _parse_with_format(iso_texts, f"%Y-%m-%d {time_pattern}")


def _find_format(text: str, patterns: list[str]) -> str | None:
    punctuation = _extract_punctuation(text)
    for pattern in patterns:
        is_candidate = pattern == "ISO8601" or _extract_punctuation(pattern) == punctuation
        if is_candidate and not np.isnat(_parse_with_format([text], pattern)[0]):
            return pattern
    return None


def _parse_timestamps(texts: TextArray, patterns: list[str]) -> TimestampArray:
    """Parse each text with any of ``patterns``, since some programs omit zero seconds."""
    # Nanoseconds span only 584 years, so they are used only where the texts have them.
    sample = texts[:PRECISION_SAMPLE_SIZE]
    has_nanoseconds = any(re.search(r":\d\d[.,]\d{7}", text) for text in sample)
    timestamps = np.full(len(texts), np.datetime64("NaT", "ns" if has_nanoseconds else "us"))
    unparsed = np.arange(len(texts))
    while len(unparsed) and (pattern := _find_format(texts[unparsed[0]], patterns)):
        if len(unparsed) > MIN_GROUPED_TEXTS and pattern.endswith(_ISO_TIME_FORMATS):
            timestamps[unparsed] = _parse_grouped_by_day(texts[unparsed].tolist(), pattern)
            unparsed = unparsed[np.isnat(timestamps[unparsed])]
        if len(unparsed):
            timestamps[unparsed] = _parse_with_format(texts[unparsed], pattern)
            unparsed = unparsed[np.isnat(timestamps[unparsed])]
    return timestamps


def _add_time_suffixes(patterns: Iterable[str]) -> list[str]:
    return [pattern + suffix for pattern in patterns for suffix in _TIME_SUFFIXES]


def _list_format_groups(first_text: str, order: str | None) -> Iterator[list[str]]:
    """Yield the formats of each interpretation that ``first_text`` and ``order`` allow."""
    if first_text.isdigit():
        yield [_COMPACT_FORMATS[len(first_text)]]
    elif re.match(r"\d+:", first_text):
        yield [*_TIME_FORMATS, "%M:%S.%f"]
    elif re.match(r"\d\d?[-/.]\d\d?[-/.]\d", first_text):
        for name, patterns in _AMBIGUOUS_FORMATS.items():
            if order in (None, name):
                yield _add_time_suffixes(patterns)
    else:
        yield ["ISO8601", *_add_time_suffixes(_UNAMBIGUOUS_FORMATS)]


def is_compact_date(text: str) -> bool:
    """Whether ``text`` is an integer that is also a valid date, such as 20240131."""
    has_form = len(text) in _COMPACT_FORMATS and re.fullmatch(r"(19|20)\d+", text)
    return bool(has_form) and are_compact_dates(np.array([text], object))


def are_compact_dates(texts: TextArray) -> bool:
    """Whether all ``texts`` are valid dates in the compact format of the first."""
    length = len(texts[0])
    if set(map(len, texts)) != {length}:
        return False
    return not np.isnat(_parse_with_format(texts, _COMPACT_FORMATS[length])).any()


def parse_dates(locator: CellLocator, texts: TextArray, order: str | None) -> FloatArray:
    """The seconds since ``texts[0]``. Raises if they depend on the order of day and month."""
    candidates = [_parse_timestamps(texts, group) for group in _list_format_groups(texts[0], order)]
    valid = [
        (timestamps - timestamps[0]) / np.timedelta64(1, "s")
        for timestamps in candidates
        if not np.isnat(timestamps).any()
    ]
    if not valid:
        index = max(int(np.isnat(timestamps).argmax()) for timestamps in candidates)
        raise locator.make_error(
            index,
            TIME_COLUMN,
            t"{locator.format_value(index, TIME_COLUMN)} "
            t"cannot be read as a time. Write every time as "
            t"a number, or every one as a date such as 2024-01-31 13:45:00."
            t"{format_encoding_advice(texts[index])}",
        )
    increasing = [seconds for seconds in valid if (np.diff(seconds) >= 0).all()] or valid[:1]
    if len(conflicts := np.flatnonzero(np.ptp(increasing, axis=0))):
        raise locator.make_error(
            conflicts[0],
            TIME_COLUMN,
            t"the date {locator.format_value(conflicts[0], TIME_COLUMN)} "
            t"is ambiguous, and the order of "
            t"day and month changes the time step. Pass {Argument('dates', 'day-first')}, "
            t"month-first or year-first.",
        )
    return increasing[0]
