"""Both reports in a real browser, with the network blocked."""

import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from report.helpers import COLUMNS, run_command, write_oven_log
from report.test_nonlinear import PRIOR

import lgpomdp as lg
from lgpomdp.publish.sphinx.pdf import launch_browser

pytestmark = [pytest.mark.site, pytest.mark.xdist_group("reports")]
PHONE_WIDTH = 390
MIN_FIGURE_WIDTH = 672  # CSS pixels: a figure's 7 inches
REPORT_NAMES = ("report.html", "predictions.html")
# The arguments of fit, and the log for predict.
CASES = {
    "prior": (f"mon.csv tue.csv {COLUMNS} --prior oven.toml", "ajar.csv"),
    "delay": (f"mon.csv tue.csv {COLUMNS} --order 2 --delay 12", "wed.csv"),
    "nonlinear": (f"mon.csv tue.csv {COLUMNS} --prior formulas.toml", "wed.csv"),
    "outputs": (
        "three.csv --outputs temp,element_temperature,wall --inputs power --time t --max-order 3",
        "three.csv",
    ),
}


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    with chdir(directory):
        run_command("data sample --out .")
        Path("formulas.toml").write_text(PRIOR)
        table = write_oven_log("three.csv")
        noise = np.random.default_rng(1).normal(0, 0.3, (2, len(table)))
        table["element_temperature"] = table.truth + noise[0]
        table["wall"] = (table.temp + table.truth) / 2 + noise[1]
        table.to_csv("three.csv", index=False)
        for case, (arguments, log_name) in CASES.items():
            run_command(f"fit {arguments} --out {case}")
            run_command(f"predict {case}/model.json {log_name} --out {case}")
    return directory


@pytest.fixture(scope="module")
def browser(report_directory):
    with launch_browser() as launched_browser:
        yield launched_browser


@pytest.fixture
def open_report(browser, report_directory):
    """A function that opens a report. Console messages and other requests fail the test."""
    context = browser.new_context(offline=True)
    messages = []
    requests = []
    context.on("console", lambda message: messages.append(message.text))
    context.on("request", lambda request: requests.append(request.url))

    def open_file(case, name, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((report_directory / case / name).as_uri())
        return page

    yield open_file
    context.close()
    assert messages == []
    assert [url for url in requests if not url.endswith(REPORT_NAMES)] == []


def read_table(page, heading):
    return page.locator(f"h2:text-is('{heading}') ~ .wide").first.evaluate(
        "table => [...table.querySelectorAll('tr:has(td)')]"
        ".map(row => [...row.cells].map(cell => cell.textContent))"
    )


@pytest.mark.parametrize("width", [PHONE_WIDTH, 1280])
@pytest.mark.parametrize("name", REPORT_NAMES)
@pytest.mark.parametrize("case", CASES)
def test_every_column_is_visible_and_has_its_own_name(open_report, case, name, width):
    page = open_report(case, name, width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    tables = page.locator("table").all()
    assert tables
    for table in tables:
        headers = table.locator("th").all_inner_texts()
        assert len(set(headers)) == len(headers)
        assert table.evaluate("t => t.parentNode.scrollWidth <= t.parentNode.clientWidth"), headers
    assert page.eval_on_selector_all("img", "all => all.every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize("name", REPORT_NAMES)
def test_a_figure_opens_at_full_size_on_a_phone(open_report, name):
    page = open_report("outputs", name, PHONE_WIDTH)
    figure = page.locator("figure", has_text="wall")
    image = figure.locator("img")
    assert image.bounding_box()["width"] <= PHONE_WIDTH
    figure.get_by_text("Full size").click()
    assert image.bounding_box()["width"] >= MIN_FIGURE_WIDTH
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH


@pytest.mark.parametrize("name", REPORT_NAMES)
def test_delay_states_are_not_counted_in_the_order(open_report, name):
    text = open_report("delay", name).inner_text("main")
    assert re.findall(r"[Oo]rder (\d+)", text) == ["2"]
    assert "12 delay state(s)" in text


def test_the_poles_of_delay_states_are_not_listed(open_report):
    assert len(read_table(open_report("delay", "report.html"), "Poles")) == 2


@pytest.mark.parametrize("name", REPORT_NAMES)
@pytest.mark.parametrize("case", ["prior", "nonlinear"])
def test_the_states_match_the_terminal(open_report, report_directory, case, name):
    summary = lg.load(report_directory / case / "model.json").summary()
    _, *lines = summary.split("\nStates\n")[1].split("\n\n")[0].splitlines()
    rows = read_table(open_report(case, name), "States")
    assert [row[0] for row in rows] == ["element", "air"]
    assert [[cell.replace("−", "-") for cell in row] for row in rows] == list(map(str.split, lines))


def test_a_large_effect_is_the_ratio_in_the_warning(open_report):
    page = open_report("prior", "predictions.html")
    ratio = re.search(r"are ([\d.]+) times as large", page.inner_text(".box"))[1]
    size_effect, *other_effects = (row[-1] for row in read_table(page, "Residual tests"))
    assert size_effect == f"RMS {ratio} × predicted"
    assert [0 <= float(re.search(r"[\d.]+", text)[0]) <= 1 for text in other_effects] == [True] * 3
