"""Locate parsed values in their file, for error messages."""

from dataclasses import dataclass
from pathlib import Path
from string.templatelib import Template
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ..errors import Argument, DataError, Message
from .blocks import read_blocks
from .body import MAX_QUOTED_LENGTH, Body
from .text import open_text


def quote_text(text: str) -> str:
    """Truncate ``text`` and put it in quotation marks."""
    return repr(text[:MAX_QUOTED_LENGTH])


@dataclass(frozen=True)
class CellLocator:
    """Maps a sample index and an index into ``reading.columns`` to a cell. A `TimeSource`."""

    body: Body
    lines: NDArray[np.int64]  # the line number of each sample
    plural_noun = "files"
    untimed_advice = Message(t"omit {Argument('time')} and pass {Argument('step')}")
    step_advice = Message(t"pass the true step as {Argument('step')}")

    @property
    def path(self) -> Path:
        return self.body.path

    def read_text(self, index: SupportsIndex, column: SupportsIndex) -> str:
        """Read a cell again, since keeping every cell's text would dominate time and memory."""
        line = self.lines[int(index)]
        with open_text(self.path, self.body.reading) as file:
            for block in read_blocks(self.body, file):
                if len(rows := np.flatnonzero(block.lines == line)):
                    return str(block.columns[column][rows[0]].as_py())
        return ""

    def format_value(self, index: SupportsIndex, column: SupportsIndex) -> str:
        """The text of a cell, for a message."""
        return quote_text(self.read_text(index, column))

    def make_error(
        self, index: SupportsIndex, column: SupportsIndex, problem: str | Template
    ) -> DataError:
        """An error that names the file, row and column before ``problem``."""
        name = self.body.reading.columns[column]
        return DataError(t"{self.path}, row {self.lines[int(index)]}, column {name!r}: {problem}")
