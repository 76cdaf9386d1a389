"""Convert text to correctly rounded floats, given the decimal mark."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

from .._typing import BoolArray, FloatArray
from .blocks import get_bytes, get_offsets
from .header import BOOLEAN_VALUES, MISSING_TEXTS


class _Marks(NamedTuple):
    decimal: str
    thousands: str


_STYLES = {"point": _Marks(".", ","), "comma": _Marks(",", ".")}
_GROUP_SEPARATORS = " \u00a0\u2009\u202f'’"  # thousands marks in both styles
_GROUPED_NUMBER = {
    style: re.compile(
        rf"[-+]?[1-9]\d{{0,2}}(?:[{thousands}{_GROUP_SEPARATORS}]\d{{3}})+(?:[{decimal}]\d*)?"
    )
    for style, (decimal, thousands) in _STYLES.items()
}
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_IS_SPECIAL_BYTE = bytes(byte not in b"0123456789.eE+-" for byte in range(256))


def parse_number(text: str, style: str) -> float | None:
    """The value of ``text`` with a decimal ``style``: NaN if missing, and None if invalid."""
    decimal, thousands = _STYLES[style]
    text = text.replace("−", "-")
    if _GROUPED_NUMBER[style].fullmatch(text):
        text = re.sub(f"[{thousands}{_GROUP_SEPARATORS}]", "", text)
    if thousands in text or "_" in text:  # float accepts underscores
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        keyword = text.casefold()
        return math.nan if keyword in MISSING_TEXTS else BOOLEAN_VALUES.get(keyword)


def find_valid_styles(text: str) -> list[str]:
    """The decimal styles in which ``text`` is a number or a missing value."""
    return [style for style in _STYLES if parse_number(text, style) is not None]


def detect_style(texts: Iterable[str]) -> str | None:
    """The decimal style of the first text that is valid in only one."""
    marked = (text for text in texts if "." in text or "," in text)
    return next((styles[0] for styles in map(find_valid_styles, marked) if len(styles) == 1), None)


def _cast_to_float(texts: pa.StringArray, data: bytes, is_selected: BoolArray) -> FloatArray:
    """Cast the selected ``texts``, with their bytes replaced by ``data``. The others give NaN."""
    pool = pa.system_memory_pool()
    selected = pa.StringArray.from_buffers(
        len(texts),
        pa.py_buffer(get_offsets(texts)),
        pa.py_buffer(data),
        pa.py_buffer(np.packbits(is_selected, bitorder="little")),
    )
    values = pyarrow.compute.cast(selected, pa.float64(), memory_pool=pool)
    return np.where(is_selected, np.frombuffer(values.buffers()[1], count=len(texts)), np.nan)


def parse_column(texts: pa.StringArray, style: str) -> tuple[FloatArray, int | None]:
    """The values of ``texts``, which are incomplete if the index of an invalid text follows.

    Arrow converts the plain decimal numbers. `parse_number` converts each distinct other text.
    """
    offsets = get_offsets(texts)
    data = get_bytes(texts)
    if style == "comma":
        data = data.translate(_SWAP_MARKS)
    is_plain = offsets[1:] > offsets[:-1]
    is_special = np.zeros(len(texts), bool)
    if b"\1" in (flags := data.translate(_IS_SPECIAL_BYTE)):
        positions = np.flatnonzero(np.frombuffer(flags, bool))
        is_special[np.searchsorted(offsets, positions, "right") - 1] = True
    try:
        values = _cast_to_float(texts, data, is_plain & ~is_special)
    except pa.ArrowInvalid:  # such as "1.2.3", which is located below
        values = np.empty(len(texts))
        is_special[:] = True
    if not len(rows := np.flatnonzero(is_special)):
        return values, None
    pool = pa.system_memory_pool()
    special_texts = pyarrow.compute.take(texts, rows, memory_pool=pool)
    encoded = pyarrow.compute.dictionary_encode(special_texts, memory_pool=pool)
    codes = encoded.indices.to_numpy()
    distinct_values = []
    for code, text in enumerate(encoded.dictionary.to_pylist()):  # in order of first occurrence
        if (value := parse_number(text, style)) is None:
            return values, int(rows[np.argmax(codes == code)])
        distinct_values.append(value)
    values[rows] = np.array(distinct_values)[codes]
    return values, None
