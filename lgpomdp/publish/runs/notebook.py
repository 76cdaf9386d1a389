"""Collect the results of an executed notebook."""

from collections.abc import Iterator
from typing import NamedTuple

from nbformat import NotebookNode

from .. import sources
from ..results import ChapterResults
from .parameters import read_parameters


class GluedOutput(NamedTuple):
    """A cell output that a function of `page` created."""

    cell_index: int
    name: str
    output: NotebookNode


def find_glued_outputs(notebook: NotebookNode) -> Iterator[GluedOutput]:
    """Yield the outputs that have ``lgpomdp`` metadata, in cell order."""
    for cell_index, cell in enumerate(notebook.cells):
        for output in cell.get("outputs", []):
            if "lgpomdp" in output.get("metadata", {}):
                yield GluedOutput(cell_index, output.metadata.scrapbook.name, output)


def collect_results(chapter: str, notebook: NotebookNode) -> ChapterResults:
    """Collect the parameters, numbers and verdicts of an executed ``notebook``."""
    overrides = dict(notebook.metadata.get("papermill", {}).get("parameters", {}))
    defaults = {name: parameter.default for name, parameter in read_parameters(chapter).items()}
    results = ChapterResults(
        chapter=chapter,
        parameters=defaults | overrides,
        changed=overrides,
        absent_data=sources.list_missing_datasets(chapter),
        numbers={},
        claims={},
    )
    for _, _, output in find_glued_outputs(notebook):
        results["numbers"].update(output.metadata.lgpomdp.get("numbers", {}))
        results["claims"].update(output.metadata.lgpomdp.get("claims", {}))
    return results
