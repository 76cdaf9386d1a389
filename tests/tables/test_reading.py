"""A text file gives the values that were written, or an error that names the cause."""

import csv
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lgpomdp.errors import InputError, format_for_command_line
from lgpomdp.tables import MAX_STEPS, Reading, read_log

CLEAN = "Time,T °C,Q\n0,20.5,1\n1,21.25,2\n2,1022.5,3\n3,-3,4\n"
Y = [20.5, 21.25, 1022.5, -3]
U = [1, 2, 3, 4]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def write_and_read(tmp_path):
    def write_and_read(content, outputs=("T °C",), inputs=("Q",), time="Time", **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log([path], Reading(outputs, inputs, time, **options))

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", " ,")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", ",\n", "\n,,\n", "\n \n")),
        CLEAN.replace(",", "   ").replace("T °C", '"T °C"'),
        CLEAN.upper(),
        CLEAN.replace("-", "−"),
        CLEAN.replace("1022.5", '"1,022.5"'),
        CLEAN.replace("Q\n", "Q\ns,°C,%\n"),
        CLEAN.replace("Q\n", "Q,note\n").replace(",2\n", ',2,"two\nlines"\n'),
        GERMAN,
        GERMAN.replace("1022", "1.022"),
        GERMAN.replace("1022", "1\u00a0022"),
        "# " + CLEAN,
        "sep=;\n" + GERMAN,
        "T °C and Q over Time\n\n" + CLEAN,
        'Rig 7, "north\nExported:,2024-01-31\n,,\n' + CLEAN,
    ],
)
def test_dialects_of_one_table(write_and_read, content):
    log = write_and_read(content)
    assert (log.data.y.values.ravel().tolist(), log.data.u.values.ravel().tolist()) == (Y, U)
    assert log.dt == 1


@settings(max_examples=60)
@given(
    names=st.lists(
        st.text("abcXé ,;()%<=", min_size=1, max_size=6).map(lambda s: f"n{s}m"),
        min_size=1,
        max_size=4,
        unique_by=lambda s: "".join(s.split()),
    ),
    separator=st.sampled_from(",;\t|"),
    has_decimal_comma=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "A title, of sorts\n", "Date;2024-01-31\n\n"]),
    seed=st.integers(0, 99),
)
def test_round_trip_from_the_csv_module(
    tmp_path_factory, names, separator, has_decimal_comma, quoting, title, seed
):
    values = np.random.default_rng(seed).normal(0, 100, (12, len(names))).round(2)
    text = io.StringIO()
    rows = [[str(v).replace(".", "," if has_decimal_comma else ".") for v in row] for row in values]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([names, *rows])
    path = tmp_path_factory.mktemp("csv") / "log.csv"
    path.write_bytes((title + text.getvalue()).encode())
    log = read_log([path], Reading(tuple(names), keep_faults=True))
    np.testing.assert_array_equal(log.data.y.values, values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("Q", "P"), r"no column 'Q'.* row 1, has 'Time', 'T °C', 'P'"),
        ("Title\n\na,b,c\n1,2,3\n", r"no column 'T °C'.* row 3, has 'a', 'b', 'c'"),
        ("Title\n\n" + CLEAN.replace("21.25", "hot"), r"log.csv, row 5, column 'T °C': 'hot'"),
        (CLEAN.replace("21.25", "inf"), r"row 3, .*infinite"),
        (CLEAN.replace("21.25", "2_1"), r"row 3, .*not a number"),
        (CLEAN.replace("21.25", "21,25"), r"row 3: .*decimal comma"),
        (CLEAN.replace("21.25,", ""), r"row 3: .*has 2 cell"),
        (CLEAN.replace("21.25", '"21.25'), r"row 3: a quotation mark"),
        (CLEAN.replace(",2\n", ",\n"), r"row 3, column 'Q': an input is missing"),
        (CLEAN.replace("\n2,", "\n0.5,"), r"log.csv, row 4, .*backwards"),
        (CLEAN.replace("\n2,", "\n1,"), r"row 4, .*repeated"),
        (CLEAN.replace("\n2,", "\n,"), r"row 4, .*time is missing"),
        (CLEAN + CLEAN, r"row 6, .*not a number"),
        (CLEAN + "Total,1,2\n", r"row 6: 'Total'"),
        (GERMAN.replace("1022,5", "1022.5"), r"row 4, .*decimal comma"),
        ("Time;T °C;Q\n0;1,234;1\n1;2,345;2\n", r"row 2, .*'1,234' is ambiguous.*decimal="),
        ("Time;T °C;Q\n0;987;1\n1;2.345;2\n", r"row 3, .*'2.345' is ambiguous"),
        ("Time,T °C,Q,Q\n0,1,2,3\n", r"duplicate, of columns 3 and 4"),
        ("Time,T °C,Q\n", "no data"),
        ("Time,T °C,Q,a;b\n0,1,2,3\n1,\0x,2,3\n", r"row 3, .*not a number"),
        ("", "is empty"),
        (b"PK\x03\x04" + bytes(40), "not text"),
    ],
)
def test_error_names_the_cause_and_location(write_and_read, content, message):
    with pytest.raises(InputError, match=message):
        write_and_read(content)


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis"])
def test_a_named_encoding(write_and_read, encoding):
    content = CLEAN.replace("Q", "Ток").encode(encoding)
    assert write_and_read(content, inputs="Ток", encoding=encoding).u[0]["Ток"].tolist() == U
    with pytest.raises(InputError, match="encoding="):
        write_and_read(content, inputs="Ток")


@pytest.mark.parametrize("encoding", ["utf-16", "base64", "latin-0815"])
def test_wrong_encoding_raises(write_and_read, encoding):
    with pytest.raises(InputError, match=r"encoding|no column"):
        write_and_read(CLEAN, encoding=encoding)


@pytest.mark.parametrize(
    ("method", "expected"), [("hold", [2, 2, 2, 8]), ("interpolate", [2, 4, 6, 8])]
)
def test_an_input_that_is_logged_less_often(write_and_read, method, expected):
    log = write_and_read("Time,T °C,Q\n0,5,\n1,6,2\n2,7,\n3,8,\n4,9,8\n", missing_inputs=method)
    assert (log.y[0]["T °C"].tolist(), log.u[0].Q.tolist()) == ([6, 7, 8, 9], expected)
    assert log.y[0].index.get_level_values("row").tolist() == [3, 4, 5, 6]
    assert "1 row(s) before the first" in log.notes[0]


@pytest.mark.parametrize(("decimal", "value"), [("point", 1234), ("comma", 1.234)])
def test_the_decimal_mark_can_be_given(write_and_read, decimal, value):
    assert write_and_read("Time;T °C;Q\n0;1,234;1\n", decimal=decimal).data.y.values.item() == value


@pytest.mark.parametrize("content", ["y\n1.250\n2.500\n", "y\n1,25\n2,5\n"])
def test_one_column(write_and_read, content):
    assert write_and_read(content, ("y",), (), None).data.y.values.ravel().tolist() == [1.25, 2.5]


def test_case_matters_only_between_otherwise_equal_names(write_and_read):
    log = write_and_read("t,T\n0,5\n2,6\n", ("T",), (), "t")
    assert (log.dt, log.data.y.values.ravel().tolist()) == (2, [5, 6])
    with pytest.raises(InputError, match="named twice"):
        write_and_read(CLEAN, ("q",))


@pytest.mark.parametrize("content", ["y\n1\n\n3\n", 'y\n1\n""\n3\n', "x,y\n0,1\n,\n0,3\n"])
def test_empty_row_without_a_time_column_is_ambiguous(write_and_read, content):
    with pytest.raises(InputError, match=r"row 3 is empty.*empty_rows="):
        write_and_read(content, ("y",), (), None)
    for empty_rows, expected in (("skip", [1, 3]), ("missing", [1, np.nan, 3])):
        log = write_and_read(content + "\n", ("y",), (), None, empty_rows=empty_rows)
        np.testing.assert_array_equal(log.data.y.values.ravel(), expected)


def test_a_blank_line_between_wider_rows_is_spacing(write_and_read):
    log = write_and_read("x,y\n0,1\n\n0,NA\n0,3\n", ("y",), (), None)
    np.testing.assert_array_equal(log.data.y.values.ravel(), [1, np.nan, 3])
    assert "row 3" in log.notes[-1]


def format_dated_table(texts):
    return "Time;y\n" + "".join(f"{text};{i}\n" for i, text in enumerate(texts))


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %H:%M",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d %b %Y %H:%M",
        "%B %d, %Y %I:%M %p",
        "%Y%m%d%H%M",
        "%d.%m.%Y, %H:%M:%S.%f",
    ],
)
@pytest.mark.parametrize("rows", [30, 900])
def test_dates_keep_their_gap_across_the_end_of_a_month(write_and_read, pattern, rows):
    timestamps = pd.date_range("2024-01-31 09:00", periods=rows, freq="h").delete(20)
    log = write_and_read(format_dated_table(timestamps.strftime(pattern)), ("y",), ())
    assert log.dt == 3600
    assert np.flatnonzero(np.isnan(log.data.y.values)).tolist() == [20]


@pytest.mark.parametrize(
    ("texts", "step"),
    [
        (["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00", "2024-03-31T04:00+02:00"], 3600),
        (["01/02/2024 10:00:00", "01/02/2024 10:00:00.5", "01/02/2024 10:00:01"], 0.5),
        (["31/01/2024 23:00", "01/02/2024", "01/02/2024 01:00"], 3600),
        (["9:59:59", "10:00:00", "10:00:01"], 1),
        (["20240130", "20240131", "20240201"], 86400),
    ],
)
def test_steps_between_dates(write_and_read, texts, step):
    log = write_and_read(format_dated_table(texts), ("y",), ())
    assert (log.dt, len(log.places)) == (step, 3)


def test_many_dates_of_uneven_length(write_and_read):
    timestamps = pd.date_range("2024-09-28", periods=900, freq="37min")
    texts = [f"{m.day}.{m.month}.{m.year} {m.hour}:{m:%M}" for m in timestamps]
    log = write_and_read(format_dated_table(texts), ("y",), ())
    assert (log.places.time.tolist(), log.places.date.tolist()) == (
        [*range(0, 900 * 2220, 2220)],
        texts,
    )
    texts[500] = "31.9.2024 10:00"
    with pytest.raises(InputError, match=r"row 502, .*'31.9.2024 10:00' cannot be read"):
        write_and_read(format_dated_table(texts), ("y",), ())


def test_ambiguous_day_and_month_raise(write_and_read):
    content = format_dated_table(f"0{day}/03/2024" for day in range(1, 9))
    with pytest.raises(InputError, match=r"row 3, .*ambiguous.*dates="):
        write_and_read(content, ("y",), ())
    assert write_and_read(content, ("y",), (), dates="day-first").dt == 86400
    monthly = write_and_read(content, ("y",), (), dates="month-first")
    assert (round(monthly.dt / 86400), len(monthly.places)) == (30, 8)


def test_row_limit_is_checked_before_parsing(write_and_read):
    with pytest.raises(InputError, match="limit is 2,000,000"):
        write_and_read(b"not even a header\n" + b"x\n" * (MAX_STEPS + 2000))


def test_step_limit_is_checked_before_gaps_are_filled(write_and_read):
    content = "Time,y\n" + "".join(f"{100 * i},1\n" for i in range(MAX_STEPS // 99))
    with pytest.raises(InputError, match="samples that they skip"):
        write_and_read(content, ("y",), (), step=1.0)


def test_errors_and_notes_name_options_on_the_command_line(write_and_read):
    with pytest.raises(InputError, match="omit time= and pass step=") as caught:
        write_and_read(CLEAN.replace("\n2,", "\n1,"))
    assert format_for_command_line(caught.value).endswith("omit --time and pass --step.")
    log = pickle.loads(pickle.dumps(write_and_read(CLEAN, time=None)))
    (note,) = log.notes
    assert note.code == "reading"
    assert note.startswith("Without time=,")
    assert format_for_command_line(note).startswith("Without --time,")
