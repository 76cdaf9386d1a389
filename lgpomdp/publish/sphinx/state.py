"""The executed chapters of one build, stored on its Sphinx application.

The build environment is not used, because Sphinx pickles it and the notebooks are large.
"""

from dataclasses import dataclass
from functools import cached_property

from nbformat import NotebookNode
from sphinx.application import Sphinx

from ..results import PUBLISHED_PATH, ChapterResults, read_book_results

STATE_ATTRIBUTE = "lgpomdp_build_state"


@dataclass
class BuildState:
    """The executed notebooks and their results, by chapter."""

    notebooks: dict[str, NotebookNode]
    results: dict[str, ChapterResults]

    @cached_property
    def _published_results(self) -> dict[str, ChapterResults]:
        return read_book_results(PUBLISHED_PATH)

    def get_results(self, chapter: str) -> ChapterResults:
        """The results of this build, or the published ones for a chapter that a rerun omits."""
        return self.results.get(chapter) or self._published_results[chapter]


def set_build_state(app: Sphinx, state: BuildState) -> None:
    setattr(app, STATE_ATTRIBUTE, state)


def get_build_state(app: Sphinx) -> BuildState:
    return getattr(app, STATE_ATTRIBUTE)
