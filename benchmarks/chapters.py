"""Time each chapter with empty caches, then two builds each of the book and its PDF.

Everything runs in a copy of the project, so a new results file does not invalidate its cache.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from common import merge_saved_rows, run_python, save_results, select_names

from lgpomdp.publish import sources

ROOT = Path(__file__).resolve().parents[1]
BUILD_ROW_NAMES = ("book, pages", "book, unchanged", "pdf, pages", "pdf, unchanged")
# Executes and caches the chapters in sys.argv, as a build does.
EXECUTE_SCRIPT = """
import sys
from lgpomdp.publish import provenance, sources
from lgpomdp.publish.sphinx import build, cache

sources.list_chapters = lambda: sys.argv[1:]
cache.update_cache(build.get_build_directory() / "executed" / provenance.hash_environment(), print)
"""


def main(requested_chapters: list[str]) -> None:
    chapters = sources.list_chapters()
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        project_copy = Path(temporary) / "project"
        shutil.copytree(ROOT, project_copy, ignore=shutil.ignore_patterns(".*", "_build"))

        def measure_command(name: str, *arguments: str) -> str:
            working_directory = Path(tempfile.mkdtemp(dir=temporary))
            usage, output = run_python(
                list(arguments), working_directory, PYTHONPATH=str(project_copy)
            )
            if usage.pop("exit_code"):
                sys.exit(f"{name} failed:\n{output}")
            rows.append({"name": name} | usage)
            print(f"{name}: {usage['seconds']:.0f} s", flush=True)
            all_rows = merge_saved_rows("chapters", rows, [*chapters, *BUILD_ROW_NAMES])
            save_results("chapters", {"rows": all_rows})
            return output

        for chapter in select_names(requested_chapters, chapters):
            measure_command(chapter, "-c", EXECUTE_SCRIPT, chapter)
        if requested_chapters:
            return
        for name in BUILD_ROW_NAMES:
            command = name.split(",")[0]
            if "Executing " in measure_command(name, "-m", "lgpomdp", command, "--out", "out"):
                sys.exit(f"The build {name!r} executed chapters that were already timed.")


if __name__ == "__main__":
    main(sys.argv[1:])
