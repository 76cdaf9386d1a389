"""A command replaces only the files that it owns, and never loses another file."""

import hashlib
import json

import pytest

from lgpomdp import InputError
from lgpomdp._storage.output_directory import check_output_directory
from lgpomdp._storage.staging import stage_directory


def write_outputs(directory, command, **texts):
    with stage_directory(directory, command) as staging_directory:
        for stem, text in texts.items():
            (staging_directory / f"{stem}.txt").write_text(text)


def run_fixed_command(directory, **texts):
    """Check and write as a command with fixed file names, such as ``lgpomdp fit``, does."""
    check_output_directory(directory, [f"{stem}.txt" for stem in texts])
    write_outputs(directory, None, **texts)


def write_user_files(directory, **texts):
    for stem, text in texts.items():
        (directory / f"{stem}.txt").write_text(text)


def read_texts(directory):
    return {path.stem: path.read_text() for path in directory.glob("*.txt") if path.is_file()}


def test_a_command_replaces_all_of_its_previous_output(tmp_path):
    write_outputs(tmp_path, "book", a="1", b="1")
    write_outputs(tmp_path, "pdf", c="1")
    write_outputs(tmp_path, "book", a="2")
    assert read_texts(tmp_path) == {"a": "2", "c": "1"}


def test_files_of_a_user_or_another_command_are_renamed(tmp_path, capsys):
    write_user_files(tmp_path, a="user")
    write_outputs(tmp_path, "one", a="1", b="1", c="1")
    assert "a.txt to a.kept-1.txt" in capsys.readouterr().out
    write_user_files(tmp_path, b="edited b", c="edited c")
    write_outputs(tmp_path, "one", a="2", b="2")
    write_outputs(tmp_path, "other", a="3", b="2")
    preserved = {"a.kept-1": "user", "a.kept-2": "2", "b.kept-1": "edited b", "c": "edited c"}
    assert read_texts(tmp_path) == {"a": "3", "b": "2"} | preserved


def test_a_conflicting_directory_prevents_every_move_rename_and_deletion(tmp_path):
    write_outputs(tmp_path, "book", a="1", obsolete="1", z="1")
    write_user_files(tmp_path, a="edited")
    (tmp_path / "m.txt").mkdir()
    with pytest.raises(InputError, match=r"m\.txt: it is a directory"):
        write_outputs(tmp_path, "book", a="2", m="2", z="2")
    assert read_texts(tmp_path) == {"a": "edited", "obsolete": "1", "z": "1"}


def test_commands_with_fixed_file_names_share_a_directory(tmp_path):
    for text in "12":
        run_fixed_command(tmp_path, model=text, report=text)
        run_fixed_command(tmp_path, predictions=text)
    assert read_texts(tmp_path) == {"model": "2", "report": "2", "predictions": "2"}


@pytest.mark.parametrize("has_previous_run", [False, True])
def test_a_new_or_edited_user_file_is_rejected_before_the_command_starts(
    tmp_path, has_previous_run
):
    if has_previous_run:
        run_fixed_command(tmp_path, model="1", report="1")
    write_user_files(tmp_path, report="user")
    with pytest.raises(InputError, match=r"report\.txt was not written by lgpomdp"):
        check_output_directory(tmp_path, ["model.txt", "report.txt"])


def test_a_file_created_while_the_command_runs_is_renamed(tmp_path):
    check_output_directory(tmp_path, ["model.txt"])
    with stage_directory(tmp_path) as staging_directory:
        write_user_files(tmp_path, model="user")
        (staging_directory / "model.txt").write_text("1")
    assert read_texts(tmp_path) == {"model": "1", "model.kept-1": "user"}


def test_output_without_a_manifest_is_renamed_once(tmp_path):
    write_user_files(tmp_path, model="0.3.0", report="0.3.0")
    run_fixed_command(tmp_path, model="1", report="1")
    run_fixed_command(tmp_path, model="2", report="2")
    preserved = {"model.kept-1": "0.3.0", "report.kept-1": "0.3.0"}
    assert read_texts(tmp_path) == {"model": "2", "report": "2"} | preserved


def test_a_version_1_manifest_is_read_and_keeps_its_format(tmp_path):
    def build_manifest(content):
        files = {"a.txt": ["book", hashlib.sha256(content).hexdigest()]}
        return {"format": "lgpomdp.folder", "version": 1, "files": files}

    manifest_path = tmp_path / ".lgpomdp/files.json"
    manifest_path.parent.mkdir()
    manifest_path.write_text(json.dumps(build_manifest(b"1")))
    write_user_files(tmp_path, a="1")
    write_outputs(tmp_path, "book", a="2")
    assert read_texts(tmp_path) == {"a": "2"}
    assert json.loads(manifest_path.read_text()) == build_manifest(b"2")


def test_a_damaged_manifest_is_reported_before_the_command_starts(tmp_path):
    (tmp_path / ".lgpomdp").mkdir()
    (tmp_path / ".lgpomdp/files.json").write_text("{")
    with pytest.raises(InputError, match=r"files\.json is damaged"), stage_directory(tmp_path):
        pytest.fail("The block must not run.")


def test_an_input_a_directory_or_a_file_as_parent_is_rejected(tmp_path):
    run_fixed_command(tmp_path, states="1")
    with pytest.raises(InputError, match="one of the files to read"):
        check_output_directory(tmp_path, ["states.txt"], [tmp_path / "states.txt"])
    (tmp_path / "model.txt").mkdir()
    with pytest.raises(InputError, match="is a directory"):
        check_output_directory(tmp_path, ["model.txt"])
    with pytest.raises(InputError, match="with write permission"):
        check_output_directory(tmp_path / "states.txt/out")
