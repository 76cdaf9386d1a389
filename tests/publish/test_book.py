"""Building, rerunning and verifying, on a minimal book."""

import json
import re

import nbclient
import nbformat
import pandas as pd
import pytest
from filelock import FileLock
from projects import FRONT_MATTER, LIBRARY_MODULE_PATH, TIMEOUT, Project

pytestmark = pytest.mark.xdist_group("book")
JUPYTER_BOOK = ("-c", "from jupyter_book.cli.main import main; main()")
LIBRARY_BUG = (LIBRARY_MODULE_PATH, "NOISE_VARIANCE = 1200", "NOISE_VARIANCE = 2400")


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("built"))
    project.run_command("book", "--out", "site")
    project.run_command("verify", "--built", "site", "--update")
    return project


@pytest.fixture
def project(built_project, tmp_path):
    return built_project.copy_to(tmp_path / "project")


def read_page(project, directory="site"):
    return (project.root / directory / "similarity.html").read_text()


def test_a_page_contains_its_numbers_claim_and_downloads(built_project):
    html = read_page(built_project)
    site = built_project.root / "site"
    assert ">1,600.0<" in html
    assert 'id="claim-theorem-1"' in html
    assert "Verdict: holds" in html
    assert 'href="#code-similarity-line"' in html
    assert 'id="code-similarity-line"' in html
    assert list(pd.read_csv(site / "data/similarity-line.csv")["values"]) == [0.5, 1600]
    assert "similarity.html#claim-theorem-1" in (site / "index.html").read_text()


@pytest.mark.parametrize(
    ("page_name", "module", "function"),
    [
        ("similarity", "_numerics.example", "compute_variance"),
        ("similarity", "_storage.documents", "write_document"),
        ("similarity", "cli", "main"),
        ("index", "linear.riccati", "solve_riccati"),
    ],
)
def test_a_chapter_and_the_reference_link_to_the_code(built_project, page_name, module, function):
    site = built_project.root / "site"
    listing = f"_modules/lgpomdp/{module.replace('.', '/')}.html"
    assert f'href="{listing}#{function}"' in (site / f"{page_name}.html").read_text()
    line = re.search(f'id="{function}">(.*)', (site / listing).read_text())[1]
    assert re.sub("<.*?>", "", line).startswith(f"def {function}(")


def test_the_downloaded_notebook_is_plain_markdown_and_executes(built_project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(built_project.root))
    notebook = nbformat.read(built_project.root / "site/_sources/similarity.ipynb", 4)
    nbformat.validate(notebook)
    prose = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert "The variance is 1,600.0." in prose
    assert "{glue" not in prose
    outputs = nbclient.execute(notebook).cells[2].outputs
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_a_library_edit_invalidates_the_cache_and_a_prose_edit_does_not(project):
    project.replace_text("book/similarity.md", "The variance is", "That variance is")
    assert "Executing" not in project.run_command("book", "--out", "site")
    assert "That variance is" in read_page(project)
    project.replace_text(*LIBRARY_BUG)
    assert "Executing similarity" in project.run_command("book", "--out", "site")
    assert ">3,200.0<" in read_page(project)
    assert "3200" in project.run_command("verify", "--built", "site", exit_code=1)


def test_new_timings_execute_only_the_chapter_that_reads_them(project):
    timings_path = project.root / "benchmarks/results/speed.json"
    timings_path.parent.mkdir(parents=True)
    project.replace_text("_toc.yml", "file: similarity", "file: similarity, file: timed")
    cell = "from lgpomdp.publish.sources import ROOT\nprint((ROOT / {!r}).read_text())"
    cell = cell.format("benchmarks/results/speed.json")
    (project.root / "book/timed.md").write_text(
        f"{FRONT_MATTER}# T\n```{{code-cell}}\n{cell}\n```\n"
    )
    for seconds in ("12.25", "34.75"):
        timings_path.write_text(seconds)
        assert "Executing timed\n" in project.run_command("book", "--out", "site")
        assert seconds in (project.root / "site/timed.html").read_text()


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("pole = 0.5", "pole = 1.5", "pole must be stable"),
        ("`variance`.", "`varaince`.", "varaince"),
        ("write_document`", "write_docmuent`", "has no _storage.documents.write_docmuent"),
    ],
)
def test_a_failing_cell_or_a_warning_fails_the_build_and_keeps_the_site(
    project, old_text, new_text, message
):
    original_html = read_page(project)
    project.replace_text("book/similarity.md", old_text, new_text)
    assert message in project.run_command("book", "--out", "site", exit_code=1)
    assert read_page(project) == original_html


def test_a_rerun_applies_its_overrides_and_a_failed_one_keeps_the_output(project):
    output = project.run_command("rerun", "similarity", "-p", "pole", "0.8", "--out", "out")
    assert "unknown parameter" not in output
    html = read_page(project, "out")
    results = json.loads((project.root / "out/results.json").read_bytes())
    assert results["parameters"] == {"pole": 0.8, "mode": "run", "seed": 0}
    assert results["numbers"]["variance"]["value"] == pytest.approx(1200 / 0.36)
    assert ">3,333.3<" in html
    assert "Verdict: not reproduced" in html
    assert "See the start." in html
    directories = {path.name for path in (project.root / "out").glob("[a-z]*/")}
    assert directories == {"data"}
    assert "3,333.3" in (project.root / "out/similarity.ipynb").read_text()

    assert '<span class="pre">0.8</span></code>.' in html  # the command, without --out

    output = project.run_command(
        "rerun", "similarity", "-p", "pole", "1.5", "--out", "out", exit_code=1
    )
    assert "pole must be stable" in output
    assert "Traceback" not in output
    assert read_page(project, "out") == html


def test_verify_passes_and_reports_missing_data_as_not_checked(built_project):
    output = built_project.run_command("verify", NO_DATA="1")
    row = next(line for line in output.splitlines() if "│ similarity" in line)
    assert row.replace("│", " ").split() == ["similarity", "5", "0", "0", "1"]
    assert "Verified, except 1 result(s)" in output


def test_verify_detects_a_bug_in_the_library(project):
    project.replace_text(*LIBRARY_BUG)
    output = project.run_command("verify", exit_code=1)
    assert "2 difference(s)" in output
    assert "not reproduced" in output


def test_an_unchanged_book_is_only_copied_and_a_changed_one_keeps_no_old_files(project):
    (project.root / "site/CNAME").write_text("example.org")
    project.run_command("book", "--out", "site")
    assert project.run_command("book", "--out", "copy").splitlines() == ["Wrote copy/index.html"]
    assert read_page(project, "copy") == read_page(project)
    for old_text in ('figure("line', "figure} line", "similarity-line"):
        project.replace_text("book/similarity.md", old_text, old_text.replace("line", "curve"))
    project.run_command("book", "--out", "site")
    assert {path.stem for path in (project.root / "site/data").iterdir()} == {"similarity-curve"}
    assert (project.root / "site/CNAME").read_text() == "example.org"


def test_a_build_waits_for_another_that_holds_the_cache_lock(project):
    with FileLock(project.root / "_build/executed.lock"):
        build = project.start_command("build", ".", program=JUPYTER_BOOK)
        assert any("Waiting for another build" in line for line in build.stdout)
        assert not (project.root / "_build/html/index.html").exists()
    assert "build succeeded" in build.communicate(timeout=TIMEOUT)[0]


@pytest.mark.parametrize(
    ("edited_path", "message"),
    [
        (LIBRARY_MODULE_PATH, "library or its data changed"),
        ("book/similarity.md", "not the code"),
    ],
)
def test_an_edit_during_a_build_is_not_cached(project, edited_path, message):
    appended_text = "```{code-cell}\\n1\\n```\\n" if edited_path.endswith("md") else "# edited"
    line = f"_ = open({str(project.root / edited_path)!r}, 'a').write('{appended_text}'); del _"
    project.replace_text("book/similarity.md", "import time\n", f"import time\n{line}\n")
    assert message in project.run_command("book", "--out", "site", exit_code=1)


def test_chapters_run_on_the_library_that_was_called(project, tmp_path):
    """Only the working directory has the library, and the kernelspec names another Python."""
    kernelspec_directory = tmp_path / "jupyter/kernels/python3"
    kernelspec_directory.mkdir(parents=True)
    (kernelspec_directory / "kernel.json").write_text(
        '{"argv": ["no-such-python"], "language": "python"}'
    )
    project.replace_text(*LIBRARY_BUG)
    environment = {"PYTHONPATH": "", "JUPYTER_PATH": str(tmp_path / "jupyter")}
    assert "3200" in project.run_command("verify", exit_code=1, **environment)


def test_a_killed_chapter_gives_an_error_and_no_output_directory(project):
    project.replace_text("book/similarity.md", "import time\n", "os._exit(1)\n")
    output = project.run_command("rerun", "similarity", "--out", "runs/new", exit_code=1)
    assert "was killed" in output
    assert "Traceback" not in output
    assert not (project.root / "runs").exists()


def test_output_on_stderr_fails_only_the_build_that_produced_it(project):
    line = "import sys; sys.stderr.write(os.environ.get('MESSAGE', ''))\n"
    project.replace_text("book/similarity.md", "import time\n", line)
    assert "disk is full" in project.run_command(
        "book", "--out", "site", exit_code=1, MESSAGE="disk is full"
    )
    assert "Executing similarity" in project.run_command("book", "--out", "site")


def test_a_cell_is_stopped_at_the_configured_timeout(project):
    project.replace_text("_config.yml", "timeout: 3600", "timeout: 2")
    project.replace_text("book/similarity.md", "import time\n", "import time; time.sleep(120)\n")
    output = project.run_command("rerun", "similarity", "--out", "out", exit_code=1)
    assert "exceeded the timeout of 2 s" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("browser", ["false", "no-such-browser"])
def test_a_browser_that_does_not_launch_is_named(project, browser):
    output = project.run_command("pdf", "--out", "out", exit_code=1, LGPOMDP_BROWSER=browser)
    assert f"\n  {browser}: " in output
    assert "Traceback" not in output
