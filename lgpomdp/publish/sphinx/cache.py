"""The cache of executed chapters, in the format that MyST-NB reads."""

import shutil
from collections.abc import Callable
from pathlib import Path

from jupyter_cache import get_cache
from jupyter_cache.base import CacheBundleIn
from nbformat import NotebookNode

from .. import provenance, sources
from ..runs.execution import ChapterError, execute_chapters, read_notebook


def _list_code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def check_same_code(chapter: str, notebook: NotebookNode, executed_notebook: NotebookNode) -> None:
    """Raise `ChapterError` unless the two notebooks have the same code cells."""
    current_code = [cell.source for cell in _list_code_cells(notebook)]
    executed_code = [cell.source for cell in _list_code_cells(executed_notebook)]
    if current_code != executed_code:
        raise ChapterError(
            f"The code in {chapter} is not the code that was executed. If you edited it during "
            f"the build, build again. If this book is not {sources.BOOK}, run `pip install -e .` "
            "in its project directory."
        )


def _check_no_stderr(chapter: str, executed_notebook: NotebookNode) -> None:
    """Output on stderr fails a build, so a cached copy would fail every later build too."""
    for cell in executed_notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                raise ChapterError(
                    f"Code cell {cell.execution_count} of {chapter} wrote to stderr: {output.text}"
                )


def _merge_outputs(chapter: str, executed_notebook: NotebookNode) -> NotebookNode:
    """Copy only the outputs into the source notebook.

    The cache key includes the notebook's metadata, which papermill modifies.
    """
    notebook = read_notebook(chapter)
    check_same_code(chapter, notebook, executed_notebook)
    notebook.metadata.language_info = executed_notebook.metadata.language_info
    cell_pairs = zip(_list_code_cells(notebook), _list_code_cells(executed_notebook), strict=True)
    for cell, executed_cell in cell_pairs:
        cell.update(outputs=executed_cell.outputs, execution_count=executed_cell.execution_count)
    return notebook


def update_cache(cache_directory: Path, log: Callable[[str], None]) -> dict[str, NotebookNode]:
    """Execute the chapters that are not cached, and return every chapter's executed notebook.

    :param cache_directory: Its name is `provenance.hash_environment`. Its sibling directories are
        stale caches, and are deleted.
    """
    cache = get_cache(cache_directory)
    for stale_directory in set(cache_directory.parent.glob("*/")) - {cache_directory}:
        shutil.rmtree(stale_directory)
    chapters = sources.list_chapters()
    input_hashes = {chapter: provenance.hash_chapter_inputs(chapter) for chapter in chapters}

    def load_notebook(chapter: str) -> NotebookNode | None:
        try:
            key, notebook = cache.merge_match_into_notebook(read_notebook(chapter))
        except KeyError:
            return None
        is_current = cache.get_cache_record(key).data.get("inputs") == input_hashes[chapter]
        return notebook if is_current else None

    notebooks = {chapter: notebook for chapter in chapters if (notebook := load_notebook(chapter))}
    pending_chapters = [chapter for chapter in chapters if chapter not in notebooks]
    if pending_chapters:
        log(f"Executing {', '.join(pending_chapters)}")
    for chapter, executed_notebook, seconds in execute_chapters(pending_chapters):
        if (
            provenance.hash_environment() != cache_directory.name
            or provenance.hash_chapter_inputs(chapter) != input_hashes[chapter]
        ):
            raise ChapterError(f"The library or its data changed while {chapter} ran. Build again.")
        _check_no_stderr(chapter, executed_notebook)
        notebooks[chapter] = _merge_outputs(chapter, executed_notebook)
        record_data = {"execution_seconds": seconds, "inputs": input_hashes[chapter]}
        bundle = CacheBundleIn(notebooks[chapter], chapter, data=record_data)
        cache.cache_notebook_bundle(bundle, check_validity=False, overwrite=True)
        log(f"Executed {chapter} in {seconds:.0f} s")
    return {chapter: notebooks[chapter] for chapter in chapters}
