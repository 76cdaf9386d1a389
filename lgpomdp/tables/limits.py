"""Limits on the size of a log, checked before memory is allocated for it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import DataError
from .options import Reading

MAX_STEPS = 2_000_000
MAX_VALUES = 20_000_000  # steps times requested columns
MAX_BYTES = 2**30
NON_SAMPLE_LINE_ALLOWANCE = 1000  # per file, for titles and headers
SCAN_BLOCK_BYTES = 2**18


def compute_step_limit(reading: Reading) -> int:
    return min(MAX_STEPS, MAX_VALUES // len(reading.columns))


def check_step_count(subject: str, step_count: int, reading: Reading) -> None:
    """Raise if ``step_count`` exceeds the limit. ``subject`` starts the message."""
    if step_count > (limit := compute_step_limit(reading)):
        raise DataError(
            f"{subject} would make {step_count:,} steps or more, and the limit is {limit:,} for "
            f"{len(reading.columns)} column(s). Use a subset, or average neighbouring rows."
        )


def check_file_sizes(paths: Sequence[Path]) -> int:
    """Return the total size of ``paths``, if they are regular files within `MAX_BYTES`."""
    for path in paths:
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise DataError(f"{path} {problem}.")
    if (size := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
        raise DataError(f"The files contain {size:,} bytes, and the limit is {MAX_BYTES:,}.")
    return size


def check_line_count(text_paths: Sequence[Path], reading: Reading) -> None:
    """Count lines without parsing them, so that an oversized log fails quickly."""
    line_count = 0
    for path in text_paths:
        line_count -= NON_SAMPLE_LINE_ALLOWANCE
        with path.open("rb") as file:
            while block := file.read(SCAN_BLOCK_BYTES):
                terminator = ord("\n" if b"\n" in block else "\r")
                line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == terminator))
                check_step_count(f"The rows up to those of {path}", line_count, reading)
