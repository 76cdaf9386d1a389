"""Execute chapters with papermill."""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import NamedTuple

import papermill
import yaml
from myst_nb.core.read import read_myst_markdown_notebook
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from ...errors import InputError
from .. import sources
from ..results import ParameterValues
from .kernels import KernelPool, make_kernel_manager_class

MAX_CONCURRENT_CHAPTERS = 4
ANSI_COLOUR_PATTERN = re.compile(r"\x1b\[[\d;]*m")
FENCED_BLOCK_PATTERN = re.compile(r"^(`{3,}).*?^\1$", re.MULTILINE | re.DOTALL)
HEADING_PATTERN = re.compile(r"^#+ +(.+)", re.MULTILINE)


class ChapterError(InputError):
    """The execution of a chapter failed."""


class Execution(NamedTuple):
    """An executed chapter, and its wall-clock duration."""

    chapter: str
    notebook: NotebookNode
    seconds: float


def read_notebook(chapter: str) -> NotebookNode:
    """Parse ``chapter`` into a notebook, without the sections whose data is missing."""
    text = sources.replace_unavailable_sections(sources.read_chapter(chapter))
    return read_myst_markdown_notebook(text)


def _read_cell_timeout() -> int:
    """The timeout of one cell in seconds, from ``_config.yml``, which papermill does not read."""
    return yaml.safe_load((sources.ROOT / "_config.yml").read_text())["execute"]["timeout"]


def describe_code_cells(notebook: NotebookNode) -> dict[int, str]:
    """Map the index of each code cell to its number and the heading of its section."""
    cell_count = sum(cell.cell_type == "code" for cell in notebook.cells)
    descriptions: dict[int, str] = {}
    heading = "Setup"
    for index, cell in enumerate(notebook.cells):
        if cell.cell_type == "code":
            descriptions[index] = f"Cell {len(descriptions) + 1} of {cell_count}: {heading}"
        elif headings := HEADING_PATTERN.findall(FENCED_BLOCK_PATTERN.sub("", cell.source)):
            heading = headings[-1]
    return descriptions


def execute_chapter(
    chapter: str,
    overrides: ParameterValues,
    *,
    pool: KernelPool | None = None,
    report_status: Callable[[str], None] | None = None,
) -> NotebookNode:
    """Execute ``chapter`` in an empty working directory, and return the executed notebook.

    :param overrides: Validated parameter values that replace the defaults.
    :param pool: The pool that kills the kernel if another task fails or is interrupted.
    :param report_status: Called before each code cell with its number and section.
    :raises ChapterError: If a cell raises or times out, or the kernel dies.
    """
    timeout = _read_cell_timeout()
    notebook = read_notebook(chapter)
    if overrides:
        # Given the parameters, execute_notebook would parse the cell again and warn that valid
        # names are unknown.
        notebook = parameterize_notebook(load_notebook_node(notebook), dict(overrides))
    descriptions = describe_code_cells(notebook)

    def report_cell(cell: NotebookNode, cell_index: int) -> None:
        if report_status is not None:
            report_status(descriptions[cell_index])

    with tempfile.TemporaryDirectory() as working_directory:
        try:
            return papermill.execute_notebook(
                notebook,
                None,
                kernel_manager_class=make_kernel_manager_class(pool),
                progress_bar=False,
                on_cell_execute=report_cell,
                execution_timeout=timeout,
                shutdown_kernel="immediate",
                resources={"metadata": {"path": working_directory}},
            )
        except CellTimeoutError:
            raise ChapterError(
                f"A cell of {chapter} exceeded the timeout of {timeout} s, which is "
                f"execute.timeout in {sources.ROOT / '_config.yml'}."
            ) from None
        except DeadKernelError:
            raise ChapterError(
                f"The kernel that executed {chapter} was killed. It may have run out of memory."
            ) from None
        except papermill.PapermillExecutionError as cause:
            error = ChapterError(
                f"Code cell {cause.exec_count} of {chapter} failed: {cause.ename}: {cause.evalue}"
            )
            error.add_note(ANSI_COLOUR_PATTERN.sub("", "\n".join(cause.traceback)))
            raise error from None


def _time_chapter(chapter: str, pool: KernelPool) -> Execution:
    start_time = time.perf_counter()
    notebook = execute_chapter(chapter, {}, pool=pool)
    return Execution(chapter, notebook, time.perf_counter() - start_time)


def execute_chapters(chapters: Sequence[str]) -> Iterator[Execution]:
    """Execute ``chapters`` concurrently with their defaults, and yield each when it finishes."""
    with KernelPool(min(os.process_cpu_count() or 1, MAX_CONCURRENT_CHAPTERS)) as pool:
        futures = [pool.submit(_time_chapter, chapter, pool) for chapter in chapters]
        for future in as_completed(futures):
            yield future.result()
