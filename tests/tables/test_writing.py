"""A written table reads back with nine significant digits, and with its text as text."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lgpomdp.tables import Reading, read_log, write_table


def format_table(log, names, values):
    file = io.StringIO()
    write_table(file, log, names, values)
    return file.getvalue()


def test_values_of_any_magnitude_round_trip(tmp_path):
    row_count = 20_000  # several blocks
    rng = np.random.default_rng(0)
    pd.DataFrame({"y": rng.normal(size=row_count)}).to_csv(tmp_path / "log.csv")
    log = read_log(tmp_path / "log.csv", Reading("y", step=1 / 3))
    values = rng.normal(size=(row_count, 2)) * 10.0 ** rng.integers(-300, 300, (row_count, 2))
    values[:2] = [[0, np.nan], [1 / 3, -2e5 / 3]]
    text = format_table(log, ["a", "b"], values)
    assert text.splitlines()[1].endswith("log.csv,2,0,0,")
    assert text.splitlines()[2].endswith(",0.333333333,-66666.6667")
    table = pd.read_csv(io.StringIO(text))
    assert_allclose(table[["a", "b"]], values, rtol=5e-9)
    assert_array_equal(table.time, log.places.time)


@pytest.mark.parametrize("text", ["null", "a],[b", 'a,"b"', "a;b", "温度", "=1+1", "@a"])
def test_names_are_written_as_text(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / text).write_text("y\n1\n")
    written = format_table(read_log(text, Reading("y")), [text], np.ones((1, 1)))
    expected = f"'{text}" if text[0] in "=@" else text
    assert list(csv.reader(io.StringIO(written))) == [
        ["file", "row", "step", expected],
        [expected, "2", "0", "1"],
    ]


def test_skipped_steps_have_no_row_or_date(tmp_path):
    dates = [f"Jan {day}, 2024" for day in (1, 2, 4, 5)]
    pd.DataFrame({"t": dates, "y": 1}).to_csv(tmp_path / "log.csv", index=False)
    log = read_log(tmp_path / "log.csv", Reading("y", time="t")).extended(1)
    rows = list(csv.DictReader(io.StringIO(format_table(log, ["a"], np.ones((6, 1))))))
    assert [row["t"] for row in rows] == [*dates[:2], "", *dates[2:], ""]
    assert [row["row"] for row in rows] == ["2", "3", "", "4", "5", ""]
    assert [float(row["seconds"]) for row in rows] == [86400 * day for day in range(6)]
