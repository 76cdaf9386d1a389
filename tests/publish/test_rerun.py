"""The progress and the verdicts that a rerun prints."""

import nbformat
from projects import Project

from lgpomdp.publish.results import write_results
from lgpomdp.publish.runs import verification
from lgpomdp.publish.runs.execution import describe_code_cells


def make_results(verdicts):
    claims = {name: {"verdict": verdict, "evidence": ""} for name, verdict in verdicts.items()}
    return {"chapter": "model", "parameters": {}, "numbers": {}, "claims": claims}


def read_table_rows(output):
    lines = [line for line in output.splitlines() if line.startswith("│")]
    return [[cell.strip() for cell in line.strip("│").split("│")] for line in lines]


def test_a_cell_is_described_by_the_last_heading_outside_code_blocks():
    markdown = nbformat.v4.new_markdown_cell
    code = nbformat.v4.new_code_cell
    cells = [
        markdown("# Title\n\n## First"),
        code("# A comment"),
        markdown("```sh\n# A comment\n```"),
        code(),
        markdown("Text.\n\n### Second"),
        code(),
    ]
    assert describe_code_cells(nbformat.v4.new_notebook(cells=cells)) == {
        1: "Cell 1 of 3: First",
        3: "Cell 2 of 3: First",
        5: "Cell 3 of 3: Second",
    }


def test_each_verdict_is_beside_the_published_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(verification, "PUBLISHED_PATH", tmp_path / "published.json")
    published = make_results({"changed": "holds", "skipped": "inconclusive"})
    write_results(tmp_path / "published.json", {"chapters": {"model": published}})
    write_results(tmp_path / "run.json", make_results({"changed": "too few seeds", "new": "holds"}))
    verification.print_verdicts(tmp_path / "run.json")
    assert read_table_rows(capsys.readouterr().out) == [
        ["changed", "too few seeds", "holds"],
        ["new", "holds", "(none)"],
        ["skipped", "(none)", "inconclusive"],
    ]


def test_progress_reaches_a_pipe_while_a_cell_runs(tmp_path):
    project = Project.create(tmp_path / "project")
    resume_path = tmp_path / "resume"
    arguments = ("rerun", "similarity", "-p", "mode", "wait", "--out", "out")
    with project.start_command(*arguments, RESUME_FILE=str(resume_path)) as process:
        has_progress = any("Cell 3 of 4: Minimal" in line for line in process.stdout)
        resume_path.touch()
        output = process.stdout.read()
    assert has_progress
    assert process.returncode == 0, output
    assert "Rendering the page" in output
    assert read_table_rows(output) == [["theorem-1", "holds", "(none)"]]
