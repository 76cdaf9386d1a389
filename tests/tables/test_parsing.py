"""The parser returns the written values and line numbers, or locates the malformed cell."""

import csv
import io
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lgpomdp.errors import DataError
from lgpomdp.tables import Reading, blocks
from lgpomdp.tables.table import read_table

READING = Reading(("y", "z"), time="t")
ROW_COUNT = 40


@dataclass
class Dialect:
    separator: str
    quoting: int
    terminator: str
    decimal_mark: str
    missing_text: str
    names: list[str]
    has_units: bool
    has_dates: bool
    comment: str


DIALECTS = st.builds(
    Dialect,
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    terminator=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    decimal_mark=st.sampled_from(".,"),
    missing_text=st.sampled_from(["", "NA", "null", "nan"]),
    names=st.permutations(["t", "y", "z", "comment"]),
    has_units=st.booleans(),
    has_dates=st.booleans(),
    comment=st.sampled_from(["ok", '5" pipe, v1.2; hot', "two\nlines"]),
)


def format_rows(values, dialect):
    """The cells of each sample."""
    columns = {
        name: [
            dialect.missing_text if np.isnan(v) else repr(v).replace(".", dialect.decimal_mark)
            for v in column.tolist()
        ]
        for name, column in zip("yz", values.T, strict=True)
    }
    dates = pd.date_range("2024-01-31 23:59:50", periods=len(values), freq="s")
    columns["t"] = dates.strftime("%d.%m.%Y %H:%M:%S") if dialect.has_dates else range(len(values))
    columns["comment"] = np.resize(["ok", "", "", "", "", dialect.comment], len(values))
    return [list(row) for row in zip(*(columns[name] for name in dialect.names), strict=True)]


def format_file(rows, dialect):
    """The text of a file, and the last line of each of ``rows`` in it."""
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=dialect.separator, quoting=dialect.quoting, lineterminator="\r\n"
    )
    writer.writerow(dialect.names)
    if dialect.has_units:
        writer.writerow(["s", "K", "m", "V"])
    lines = []
    for row in rows:
        writer.writerow(row)
        written = text.getvalue().removesuffix("\r\n").replace("\r\n", dialect.terminator)
        lines.append(len(written.splitlines()))
    return text.getvalue().replace("\r\n", dialect.terminator), lines


def write_and_read(directory, text, reading=READING):
    """Read in blocks of a few rows, so that block boundaries are tested."""
    (directory / "log.csv").write_bytes(text.encode())
    with mock.patch.object(blocks, "BLOCK_LENGTH", 200):
        return read_table(directory / "log.csv", reading)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(dialect=DIALECTS, seed=st.integers(0, 999))
def test_values_and_line_numbers_are_exact(tmp_path_factory, dialect, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(ROW_COUNT, 2)) * 10.0 ** rng.integers(-300, 300, (ROW_COUNT, 2))
    values[rng.random(values.shape) < 0.1] = np.nan
    text, lines = format_file(format_rows(values, dialect), dialect)
    table = write_and_read(tmp_path_factory.getbasetemp(), text)
    assert_array_equal(table.values, values)
    assert_array_equal(table.times, np.arange(ROW_COUNT))
    assert table.locator.lines.tolist() == lines


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    dialect=DIALECTS,
    defect=st.sampled_from(["inf", "1_0", "#", "0x1", "1 2", "1e", "-", "1-2", "short", "long"]),
    index=st.integers(1, ROW_COUNT - 1),
)
def test_a_defect_is_located(tmp_path_factory, dialect, defect, index):
    rows = format_rows(np.random.default_rng(0).normal(0, 50, (ROW_COUNT, 2)).round(2), dialect)
    if defect == "short":
        del rows[index][dialect.names.index("z")]
        message = ": .* has 3 cell"
    elif defect == "long":
        rows[index].append("7")
        message = ": .* has 5 cell"
    else:
        rows[index][dialect.names.index("z")] = defect
        message = f", column 'z': '{defect}' is (not a number|infinite)"
    text, lines = format_file(rows, dialect)
    with pytest.raises(DataError, match=rf"log.csv, row {lines[index]}{message}"):
        write_and_read(tmp_path_factory.getbasetemp(), text)


@pytest.mark.parametrize(
    ("last_rows", "message"),
    [
        ('60,"1"2,3\n', "row 62: a quotation mark"),
        ('60,"1,2\n61,1,2\n', "row 62: a quotation mark"),
        ("60,1,2\nTotal,1,2\n\n,,\n", "row 63: 'Total' is not a sample"),
        ("60,1.2.3,2\n", "row 62, column 'y': '1.2.3' is not a number"),
    ],
)
def test_a_defect_after_the_first_block_is_located(tmp_path, last_rows, message):
    text = "t,y,z\n" + "".join(f"{t},1.5,2\n" for t in range(60)) + last_rows
    with pytest.raises(DataError, match=message):
        write_and_read(tmp_path, text, Reading(("y", "z")))


def test_floats_are_correctly_rounded(tmp_path):
    texts = ["9007199254740993", "2.2250738585072011e-308", "5e-324", "1.7976931348623157e308"]
    texts += ["1.00000000000000011102230246251565404236316680908203126", "+.5", "5.", "1E-400"]
    table = write_and_read(tmp_path, "\n".join(["y", *texts]), Reading("y"))
    assert table.values.ravel().tolist() == [float(text) for text in texts]


@pytest.mark.parametrize(
    ("late_text", "expected"), [("1,5", 1.5), ("1.5", 1.5), ("1.234,5", 1234.5)]
)
def test_decimal_mark_is_detected_in_a_late_row(tmp_path, late_text, expected):
    text = "t;y;z\n" + "".join(f"{t};1;2\n" for t in range(60)) + f"60;{late_text};2\n"
    assert write_and_read(tmp_path, text).values[:, 0].tolist() == [*np.ones(60), expected]


def test_rows_of_other_valid_widths_keep_their_order(tmp_path):
    suffixes = ["", "", "", ",9", "", ",9,,"]
    text = "t,y,z\n" + "".join(f"{t},{t}.5{suffixes[t % 6]}\n" for t in range(60))
    table = write_and_read(tmp_path, text)
    assert_array_equal(table.values[:, 0], np.arange(60) + 0.5)
    assert_array_equal(table.values[:, 1], np.resize([np.nan, np.nan, np.nan, 9, np.nan, 9], 60))


def test_a_block_may_contain_no_sample(tmp_path):
    text = "t,y,z\n0,1,2\n" + " \n" * 300 + "\n" * 500 + "1,3,4\n" + ",,\n" * 200
    table = write_and_read(tmp_path, text)
    assert table.values.tolist() == [[1, 2], [3, 4]]
    assert table.locator.lines.tolist() == [2, 803]


def test_space_aligned_columns(tmp_path):
    text = "t y z\n" + "".join(f"{t:5}{t**3:9}{-t:5}{' ' * (t % 7 == 0)}\n" for t in range(60))
    assert write_and_read(tmp_path, text).values.tolist() == [[t**3, -t] for t in range(60)]
