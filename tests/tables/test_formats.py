"""Files from loggers, oscilloscopes and other programs are read with their exact values."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import lgpomdp as lg

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"t": np.arange(60), "u": RNG.integers(0, 2, 60), "y": RNG.normal(20, 1, 60).round(3)}
)
BODY = TABLE.to_csv(index=False, header=False)
DATED = TABLE.assign(t=pd.date_range("2024-01-01", periods=60, freq="s"))


def write_and_read(path, content=None, names="yut"):
    if content is not None:
        path.write_text(content)
    return lg.read_log(path, lg.Reading(*names))


def assert_equals_table(log):
    assert log.dt == 1
    assert_array_equal(np.hstack([log.u[0], log.y[0]]), TABLE[["u", "y"]])


@pytest.mark.parametrize(
    "content",
    [
        '"TOA5","Station"\nt,u,y\n"TS","W","Deg C"\n"","Smp","Avg"\n' + BODY,
        "t,u,y,Start,Increment\nSequence,Volt,Volt,-6e-3,1e-5\n" + BODY,
        "t,u,y\ns,1/s,10^3 m\n" + BODY,
        TABLE.assign(u=TABLE.u > 0).to_csv(index=False),
        TABLE.assign(u=np.where(TABLE.u, "ON", "OFF")).to_csv(index=False, sep=";", decimal=","),
        "t,u,y\n" + BODY + "\0" * 5000,
        "t,u,y\n" + BODY.replace("\n30,", "\n" + "\0" * 512 + "30,"),
    ],
)
def test_extra_rows_booleans_and_padding(tmp_path, content):
    assert_equals_table(write_and_read(tmp_path / "log.csv", content))


@pytest.mark.parametrize(
    "content",
    [BODY, "Run 3 of 2\n" + BODY, BODY.replace(",", "\t"), DATED.to_csv(index=False, header=False)],
)
def test_columns_are_numbered_without_a_header(tmp_path, content):
    assert_equals_table(write_and_read(tmp_path / "log.csv", content, "321"))


@pytest.mark.parametrize("header", ["0,1,2\n", "x-axis,1,2\nsecond,Volt,Volt\n"])
def test_a_header_of_numbers_is_still_a_header(tmp_path, header):
    assert_equals_table(
        write_and_read(tmp_path / "log.csv", header + BODY, ["2", "1", header.split(",")[0]])
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BODY, "has no header.* from 1 to 3"),
        (TABLE.melt("t").to_csv(index=False), "long format"),
        (
            pd.concat([TABLE] * 5).assign(a=1)[["t", "a", "u", "y"]].melt("t").to_csv(),
            "long format",
        ),
        (DATED.to_csv().replace("2024-01-01 00:00:59", "now"), "row 61.*'now' cannot be read"),
    ],
)
def test_unsupported_layout_raises(tmp_path, content, message):
    with pytest.raises(lg.DataError, match=message):
        write_and_read(tmp_path / "log.csv", content)


def test_nanosecond_timestamps(tmp_path):
    rows = [f"2024-01-01T00:00:00.{1500 * i:09},{y}\n" for i, y in enumerate(TABLE.y)]
    log = write_and_read(tmp_path / "log.csv", "t,y\n" + "".join(rows), ["y", (), "t"])
    assert (log.dt, len(log.y[0])) == (1.5e-6, 60)


def test_rounded_timestamps_need_the_step(tmp_path):
    path = tmp_path / "log.csv"
    TABLE.assign(t=(TABLE.t / 60).round(2)).to_csv(path)
    with pytest.raises(lg.DataError, match=r"about 0\.016.* rounded"):
        write_and_read(path)
    assert_array_equal(lg.read_log(path, lg.Reading("y", time="t", step=1 / 60)).y[0].y, TABLE.y)


def write_workbook(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"about": ["an oven"]}).to_excel(writer, sheet_name="Notes")
        DATED.to_excel(writer, sheet_name="Data", startrow=2, index=False)


@pytest.mark.parametrize(
    ("name", "write", "names"),
    [
        ("log.xlsx", write_workbook, "yut"),
        ("log.parquet", DATED.set_index("t").astype({"u": bool}).to_parquet, "Yut"),
        ("log.mat", lambda path: scipy.io.savemat(path, TABLE.to_dict("list")), "yut"),
        (
            "log.mat",
            lambda path: scipy.io.savemat(path, {"run": {"data": TABLE.to_numpy()}, "gain": 2}),
            [f"run.data_{i}" for i in "321"],
        ),
    ],
)
def test_binary_formats(tmp_path, name, write, names):
    write(path := tmp_path / name)
    assert_equals_table(write_and_read(path, names=names))
    with pytest.raises(lg.DataError, match="has no column 'absent'"):
        write_and_read(path, names=["absent"])
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(lg.DataError, match="cannot be read as"):
        write_and_read(path, names=names)
