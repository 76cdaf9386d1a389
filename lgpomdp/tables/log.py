"""Read files into one set of uniformly sampled sequences, with the origin of each step."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from .._typing import FloatArray, IndexArray, PathLike
from ..data.outliers.screening import screen_outputs
from ..data.sequences import Sequences, Signal
from ..errors import Argument, DataError, Message
from ..verdict import CodedWarning
from .formats import CONVERTERS
from .inputs import repair_inputs
from .limits import check_file_sizes, check_line_count, check_step_count, compute_step_limit
from .notes import collect_notes
from .options import Reading, replace_surrogates
from .table import read_table
from .time_grid import GriddedTable, apply_layout, compute_layouts

# Building an index of strings would take a twentieth of the time for a short file.
_ORIGIN_COLUMNS = pd.Index(["row", "time", "file"])
_DATED_ORIGIN_COLUMNS = pd.Index(["row", "time", "date", "file"])
_UNTIMED_NOTE = Message(
    t"Without {Argument('time')}, rows are assumed to be evenly spaced, and gaps are not detected."
)


@dataclass(frozen=True)
class Log:
    """Sequences read from files. A file gives one sequence, or several if gaps split it.

    :ivar data: The outputs and inputs of all sequences.
    :ivar places: A table with a row for each step: the index of its ``file``, its ``row`` in that
        file (zero for a skipped sample), its ``time``, and for dates the text of its ``date``.
    :ivar paths: The files that were read.
    :ivar reading: The options that they were read with.
    :ivar dt: The time step, or None if it is unknown.
    :ivar notes: Warnings about what was assumed or repaired.
    """

    data: Sequences
    places: pd.DataFrame
    paths: tuple[Path, ...]
    reading: Reading
    dt: float | None
    notes: tuple[CodedWarning, ...]

    @property
    def y(self) -> list[pd.DataFrame]:
        """The outputs, as `lgpomdp.fit` takes them: a table for each sequence."""
        return _split_into_frames(self.data.y, self.index)

    @property
    def u(self) -> list[pd.DataFrame] | None:
        """The inputs in the same layout as `y`, or None if there are none."""
        return _split_into_frames(self.data.u, self.index) if self.reading.inputs else None

    @property
    def index(self) -> pd.MultiIndex:
        """The file name and row of each step."""
        path_texts = pd.Index([replace_surrogates(str(path)) for path in self.paths])
        path_codes, distinct_paths = pd.factorize(path_texts)
        rows = self.places.row.to_numpy()
        return pd.MultiIndex(
            levels=[distinct_paths, range(rows.max() + 1)],
            codes=[path_codes[self.places.file], rows],
            names=["file", "row"],
        )

    def extended(self, steps: int) -> Log:
        """Append unobserved steps to the last sequence, with the inputs held constant.

        :param steps: The number of steps to append.
        :returns: A new log.
        :raises DataError: If it would exceed the size limit.
        """
        y = self.data.y
        u = self.data.u
        check_step_count("The log and its forecast", len(y.values) + steps, self.reading)
        lengths = np.append(y.lengths[:-1], y.lengths[-1] + steps)
        padded_y = np.pad(y.values, ((0, steps), (0, 0)), constant_values=np.nan)
        padded_u = np.vstack([u.values, u.values[[-1] * steps]])
        data = Sequences(
            replace(y, values=padded_y, lengths=lengths),
            replace(u, values=padded_u, lengths=lengths),
        )
        times = self.places.time.iloc[-1] + (self.dt or 1.0) * np.arange(1, steps + 1)
        appended = pd.DataFrame({"file": len(self.paths) - 1, "row": 0, "time": times})
        origins = pd.concat([self.places, appended], ignore_index=True)
        return replace(self, data=data, places=origins)


def _split_into_frames(signal: Signal, index: pd.Index | None = None) -> list[pd.DataFrame]:
    """Split ``signal`` into a table for each sequence. ``index`` labels the steps of all."""
    frame = pd.DataFrame(signal.values, index, pd.Index(signal.names), copy=False)
    bounds = zip(signal.starts, signal.lengths, strict=True)
    return [frame.iloc[start : start + length] for start, length in bounds]


def _concatenate_signal(
    parts: list[FloatArray], lengths: IndexArray, names: Sequence[str]
) -> Signal:
    values = np.concatenate(parts, out=np.empty((lengths.sum(), len(names))))  # row-major
    return Signal(values, lengths, "list", tuple(names), (None,) * len(lengths))


def _concatenate_origins(tables: list[GriddedTable]) -> pd.DataFrame:
    columns: list[np.ndarray] = [
        np.concatenate([table.lines for table in tables]),
        np.concatenate([table.times for table in tables]),
    ]
    if has_dates := any(table.dates is not None for table in tables):
        dates = [np.full(len(t.lines), np.nan) if t.dates is None else t.dates for t in tables]
        columns.append(np.concatenate(dates))
    columns.append(np.repeat(np.arange(len(tables)), [len(table.lines) for table in tables]))
    origins = pd.DataFrame(dict(enumerate(columns)), copy=False)
    origins.columns = (_DATED_ORIGIN_COLUMNS if has_dates else _ORIGIN_COLUMNS).copy()
    return origins


def _read_unscreened_log(paths: tuple[Path, ...], reading: Reading) -> tuple[Log, list[str]]:
    """The log with its outputs as they were written, and the notes on its files."""
    tables = []
    for path in paths:
        tables.append(table := read_table(path, reading))
        repair_inputs(table, reading)
    dt, layouts = compute_layouts(tables, reading)
    lengths = np.concatenate([layout.lengths for layout in layouts])
    check_step_count("The rows and the samples that they skip", int(lengths.sum()), reading)
    notes: list[str] = [_UNTIMED_NOTE] if reading.time is None else []
    gridded = []
    for table, layout in zip(tables, layouts, strict=True):
        notes += [*table.notes, *layout.notes]
        gridded.append(apply_layout(table, layout, len(reading.outputs), dt or 1.0))
    data = Sequences(
        _concatenate_signal([part.y for part in gridded], lengths, reading.outputs),
        _concatenate_signal([part.u for part in gridded], lengths, reading.inputs),
    )
    return Log(data, _concatenate_origins(gridded), paths, reading, dt, ()), notes


def read_log(paths: PathLike | Iterable[PathLike], reading: Reading) -> Log:
    """Read files as ``lgpomdp fit`` does.

    ::

        log = lg.read_log(["mon.csv", "tue.csv"], lg.Reading(["temp"], ["power"], time="t"))
        result = lg.fit(log.y, log.u, dt=log.dt)

    :param paths: One file, or one for each run: delimited text, ``.xlsx``, ``.xlsm``, ``.mat`` or
        ``.parquet``.
    :param reading: The columns to read, and the settings that resolve an ambiguous file.
    :returns: The samples on a uniform time grid, with notes on what was assumed or repaired.
    :raises DataError: If a file is malformed, ambiguous or too large. The message names the file,
        the row and the cause.
    """
    files = tuple(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not files:
        raise DataError("paths is empty. Pass at least one file.")
    if check_file_sizes(files) > compute_step_limit(reading):  # a line has at least one byte
        check_line_count([path for path in files if path.suffix.lower() not in CONVERTERS], reading)
    log, file_notes = _read_unscreened_log(files, reading)

    def describe_step(step: int) -> str:
        return f"{files[log.places.file[step]]}, row {log.places.row[step]}"

    if reading.keep_faults:
        return replace(log, notes=collect_notes([], file_notes))
    data, warnings = screen_outputs(log.data, describe_step)
    return replace(log, data=data, notes=collect_notes(warnings, file_notes))
