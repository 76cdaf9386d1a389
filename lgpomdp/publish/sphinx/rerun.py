"""Execute one chapter with parameter overrides, and render it as a standalone site."""

import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import nbformat

from ..._storage.staging import stage_directory
from .. import sources
from ..claims import format_rerun_command
from ..results import ParameterValues
from ..runs.execution import execute_chapter
from .build import run_sphinx

BIBLIOGRAPHY_DIRECTIVE = "```{bibliography}\n```"
PAGE_LINK_PATTERN = re.compile(r"\[([^\[\]]*)\]\([\w-]+\.md(#[\w-]+)?\)")


def _make_standalone(notebook: nbformat.NotebookNode, command: str) -> None:
    """Add a note with ``command`` and a bibliography, and replace links to other pages by text."""
    title, _, body = notebook.cells[0].source.strip().partition("\n")
    note = f"```{{note}}\nThis page is the result of `{command}`.\n```"
    notebook.cells[0].source = f"{title}\n\n{note}\n{body}"
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = PAGE_LINK_PATTERN.sub(r"\1", cell.source)
    if any("{cite" in cell.source for cell in notebook.cells):
        notebook.cells.append(nbformat.v4.new_markdown_cell(BIBLIOGRAPHY_DIRECTIVE))


def _render_notebook(chapter: str, notebook: nbformat.NotebookNode, destination: Path) -> None:
    """Build a temporary project with ``notebook`` as its only page, into ``destination``."""
    with tempfile.TemporaryDirectory() as temporary:
        project_directory = Path(temporary)
        book_directory = project_directory / "book"
        shutil.copytree(sources.BOOK, book_directory, ignore=shutil.ignore_patterns("*.md"))
        nbformat.write(notebook, book_directory / f"{chapter}.ipynb")
        (project_directory / "_toc.yml").write_text(f"format: jb-book\nroot: {chapter}\n")
        site_directory = project_directory / "_build" / "html"  # MyST-NB also writes to its parent
        run_sphinx(
            project_directory,
            site_directory,
            quiet=True,
            nb_execution_mode="off",
            nb_output_stderr="show",
            html_use_index=False,
            suppress_warnings=["myst.domains", "ref.doc", "ref.ref"],  # references to other pages
        )
        shutil.copy(site_directory / "_sources" / f"{chapter}.ipynb", site_directory)
        shutil.copytree(site_directory, destination, copy_function=shutil.move, dirs_exist_ok=True)


def rerun_chapter(
    chapter: str,
    overrides: ParameterValues,
    output_directory: Path,
    *,
    report_status: Callable[[str], None],
) -> Path:
    """Write a chapter's notebook, page and results, and return the page's path.

    A failure leaves ``output_directory`` unchanged.

    :param report_status: Called before each code cell, and before the page is rendered.
    """
    with stage_directory(output_directory, f"rerun {chapter}") as staging_directory:
        notebook = execute_chapter(chapter, overrides, report_status=report_status)
        report_status("Rendering the page")
        _make_standalone(notebook, format_rerun_command(chapter, overrides))
        _render_notebook(chapter, notebook, staging_directory)
    return output_directory / f"{chapter}.html"
