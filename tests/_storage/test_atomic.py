"""An atomic write replaces a file's content, and preserves its links and permissions."""

import subprocess
import sys

import pytest

from lgpomdp._storage.atomic import write_atomically
from lgpomdp._storage.documents import Document, read_document, write_document

KILLED_WRITER_SCRIPT = """
import os, pathlib
from lgpomdp._storage.atomic import write_atomically
with write_atomically(pathlib.Path()):
    os._exit(0)
"""


class ExampleDocument(Document):
    format: str = "lgpomdp.example"
    version: int = 1
    value: float = 0.1


def test_a_symbolic_link_and_its_target_mode_are_preserved(tmp_path):
    target = tmp_path / "models/model.json"
    target.parent.mkdir()
    target.touch(0o600)
    link = tmp_path / "latest.json"
    link.symlink_to(target)
    write_document(link, ExampleDocument())
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert read_document(target, ExampleDocument) == ExampleDocument()


def test_a_stale_temporary_directory_is_removed_and_an_active_one_is_not(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob(".writing-*"))) == 1
    with write_atomically(tmp_path) as staging_directory:
        (staging_directory / "table.csv").touch()
        write_document(tmp_path / "model.json", ExampleDocument())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "table.csv"]


def test_a_failed_write_removes_the_directories_that_it_created(tmp_path):
    with pytest.raises(OSError, match="No space"), write_atomically(tmp_path / "a/b") as staging:
        (staging / "table.csv").touch()
        raise OSError("No space left on device")
    assert list(tmp_path.iterdir()) == []
