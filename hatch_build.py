"""Add the book's files to a distribution, and record the commit that it was built from."""

import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from pathspec import GitIgnoreSpec

BOOK_PATTERNS = ("book/**/*", "_config.yml", "_toc.yml", "CITATION.cff", "benchmarks/results/*")


class BookBuildHook(BuildHookInterface):
    def list_book_files(self) -> set[str]:
        """The book's files, relative to the root, without those that Git ignores."""
        root = Path(self.root)
        paths = (path for pattern in BOOK_PATTERNS for path in root.glob(pattern))
        names = {path.relative_to(root).as_posix() for path in paths if path.is_file()}
        if (root / ".git").exists():  # Git also reads nested, local and global ignore files
            command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
            return names & set(subprocess.check_output(command, cwd=root, text=True).split("\0"))
        ignore_spec = GitIgnoreSpec.from_lines(self.build_config.load_vcs_exclusion_patterns())
        return names - set(ignore_spec.match_files(names))

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.temporary_directory = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        root = Path(self.root)
        commit_path = Path(self.temporary_directory.name) / "COMMIT"
        read_commit = runpy.run_path(str(root / "lgpomdp/publish/revision.py"))["read_commit"]
        commit_path.write_text(read_commit(root))
        prefix = "" if self.target_name == "sdist" else "lgpomdp/_project/"
        sources = {"COMMIT": commit_path} | {name: root / name for name in self.list_book_files()}
        for name, path in sorted(sources.items()):
            build_data["force_include"][str(path)] = prefix + name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.temporary_directory.cleanup()
