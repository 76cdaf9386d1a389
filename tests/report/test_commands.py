"""What ``fit`` and ``predict`` share: errors, escaping, encodings and imports."""

import csv
import html.parser
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report.helpers import COLUMNS, read_all_files, run_command, write_oven_log

import lgpomdp as lg
from lgpomdp.errors import format_for_command_line
from lgpomdp.systems import oven
from lgpomdp.tables import Reading, read_log, write_table


class ParsedPage(html.parser.HTMLParser):
    """The tags, attributes and text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.text = ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit mon.csv --outputs heat --out out", "has 't', 'power', 'temp'"),
        (f"fit mon.csv none.csv {COLUMNS} --out out", "none.csv does not exist"),
        (f"fit mon.csv {COLUMNS} --order 31 --out out", "--order is 31, .* at most 30"),
        (f"fit mon.csv {COLUMNS} --max-order 31 --out out", "--max-order is 31"),
        (f"fit mon.csv {COLUMNS} --order 3 --prior oven.toml --out out", "Omit --order"),
        (f"fit mon.csv {COLUMNS} --no-feedthrough --prior oven.toml --out out", "--no-feedthrough"),
        (f"fit mon.csv {COLUMNS} --delay 1,2 --out out", "--delay .* one for each of 1"),
        (f"fit mon.csv {COLUMNS} --delay 1.5 --out out", "whole steps"),
        (f"fit mon.csv {COLUMNS} --delay -1 --out out", "--delay must be .* at least 0"),
        (f"fit mon.csv {COLUMNS} --delay 31 --out out", "--delay .* at most 30 steps"),
        (f"fit mon.csv {COLUMNS} --holdout 25 --out out", "--holdout"),
        (f"fit mon.csv {COLUMNS} --out mon.csv/sub", "not a directory"),
        ("fit mon.csv --outputs temp --time t --prior oven.toml --out out", "--inputs 0"),
        ("fit out/states.csv --outputs air --out out", "one of the files to read"),
        ("predict mon.csv mon.csv", "not JSON"),
        ("predict out/model.json wed.csv --level 95", "--level must be between"),
        ("predict out/model.json wed.csv --time t --steps 1000000000000", "limit"),
        ("data sample --seed 1 --out .", "other content"),
    ],
)
def test_an_input_error_changes_no_file(command_line, message):
    original_files = read_all_files()
    with pytest.raises(lg.InputError) as error:
        run_command(command_line)
    assert re.search(message, format_for_command_line(error.value))
    assert read_all_files() == original_files


def test_the_process_prints_an_error_with_the_name_of_the_option():
    command_line = f"fit mon.csv {COLUMNS} --max-order 31 --out out"
    process = subprocess.run(
        [sys.executable, "-m", "lgpomdp", *command_line.split()], capture_output=True, text=True
    )
    assert process.returncode == 1
    assert process.stderr == "Error: --max-order is 31, and fit takes at most 30 states.\n"


def test_names_are_escaped_in_html_and_csv():
    output_name = '<script>"$\\x$", 温</script>'
    input_name = "@{{ 7*7 }}"
    time_name = "=1+1"
    file_name = "+<b>;x.csv"
    columns = {"temp": output_name, "power": input_name, "t": time_name}
    write_oven_log("a.csv").rename(columns=columns).to_csv(file_name)
    quoted_output = '"' + output_name.replace('"', '""') + '"'
    options = ("--outputs", quoted_output, "--inputs", input_name, "--time", time_name)
    run_command("fit --order 2 --out a", file_name, *options)
    run_command("predict a/model.json --out a", file_name)
    for page in map(ParsedPage, ["a/report.html", "a/predictions.html"]):
        assert all(name in page.text for name in (output_name, input_name, file_name))
        assert not page.tags & {"script", "b", "link"}
        links = [value for name, value in page.attributes if name in ("src", "href")]
        assert links
        assert all(link.startswith("data:image/png") for link in links)
    for path in ("a/states.csv", "a/predictions.csv"):
        header, first_row, *_ = csv.reader(Path(path).read_text().splitlines())
        assert (header[2], first_row[0]) == (f"'{time_name}", f"'{file_name}")
    assert output_name in header


def test_non_ascii_names_are_preserved_in_an_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run_process(*arguments):
        command = [sys.executable, "-m", "lgpomdp", *arguments]
        return subprocess.check_output(command, env=environment)

    write_oven_log("a.csv").rename(columns={"temp": "T °C", "t": "tid ø"}).to_csv("ü.csv")
    options = ("--outputs", "T °C", "--inputs", "power", "--time", "tid ø")
    stdout = run_process("fit", "ü.csv", *options, "--order=2", "--holdout=0", "--out=a")
    assert b"T \\xb0C" in stdout
    assert "T °C" in ParsedPage("a/report.html").text
    table = pd.read_csv(io.BytesIO(run_process("predict", "a/model.json", "ü.csv")))
    assert list(table.columns[2:4]) == ["tid ø", "T °C"]
    assert table.file[0] == "ü.csv"


def test_tables_keep_nine_digits_at_any_magnitude():
    write_oven_log("a.csv", 1200)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1200, 2)) * 10.0 ** rng.integers(-300, 300, (1200, 2))
    values[:3] = [[0, np.nan], [np.nan, np.nan], [1 / 3, -2e-5 / 3]]
    file = io.StringIO()
    write_table(file, read_log("a.csv", Reading("temp")), ["a", "b"], values)
    assert file.getvalue().splitlines()[3] == "a.csv,4,2,0.333333333,-0.00000666666667"
    table = pd.read_csv(io.StringIO(file.getvalue()))
    np.testing.assert_allclose(table[["a", "b"]], values, rtol=5e-9)


def test_the_reported_dc_gain_is_the_thermal_resistance_of_the_walls():
    gain = re.search(r"temp\s+power\s+(\S+ ± \S+)", lg.load("out/model.json").summary())[1]
    value, std = map(float, gain.split("±"))
    assert abs(value - 1 / oven.TRUE_PARAMETERS["k_wall"]) < 3 * std < 0.02 * value
    assert gain in ParsedPage("out/report.html").text


def test_the_commands_import_no_dependency_of_the_book():
    code = (
        "import sys, lgpomdp.cli; print(*sys.modules); "
        "from lgpomdp.report import fitting, predicting; print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    startup_modules, command_modules = (set(line.split()) for line in output.splitlines())
    assert not {"numpy", "pandas", "jax"} & startup_modules
    assert not {"sympy", "statsmodels", "lgpomdp.publish", "IPython"} & command_modules
