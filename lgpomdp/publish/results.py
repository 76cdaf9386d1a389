"""The schema of a chapter's results, and the JSON files that store them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from pydantic import ConfigDict

from .._storage.documents import Document, read_document, write_document
from . import provenance, sources

PUBLISHED_PATH = sources.BOOK / "published.json"

type ParameterValue = float | str | list[float | str]
type ParameterValues = Mapping[str, ParameterValue]


class NumberEntry(TypedDict):
    """A published number or string. JSON has no infinity or NaN, so they are stored as None.

    A ``tolerance`` of None excludes the entry from verification. Without one, it must be equal.
    """

    text: str
    low: NotRequired[float | None]
    high: NotRequired[float | None]
    value: float | str | None
    tolerance: NotRequired[float | None]


class ClaimEntry(TypedDict):
    """The verdict on a claim, and the text that supports it."""

    verdict: str
    evidence: str
    reason: NotRequired[str]  # one line; the files of release 0.3.0 lack it


class ChapterResults(TypedDict):
    """The results of one run. ``changed`` has the parameters that were overridden."""

    chapter: str
    parameters: ParameterValues
    changed: ParameterValues
    absent_data: list[str]
    numbers: dict[str, NumberEntry]
    claims: dict[str, ClaimEntry]


class ResultsDocument(Document):
    """Either one run's `ChapterResults`, or those of each chapter under ``chapters``."""

    model_config = ConfigDict(extra="allow")

    format: str = "lgpomdp.results"
    version: int = 1


def add_provenance(content: Mapping[str, object]) -> dict[str, object]:
    """Return ``content`` with the commit and package versions needed to reproduce it."""
    return {"commit": provenance.get_commit(), "versions": provenance.get_versions(), **content}


def write_results(path: Path, content: Mapping[str, object]) -> None:
    """Write the results of one run, or ``{"chapters": ...}``, to ``path``."""
    write_document(path, ResultsDocument.model_validate(content))


def read_run_results(path: Path) -> ChapterResults:
    """Read the results file of one run."""
    return cast(ChapterResults, dict(read_document(path, ResultsDocument)))


def read_book_results(path: Path) -> dict[str, ChapterResults]:
    """Read a book's results, by chapter. The dict is empty if ``path`` holds a single run."""
    return dict(read_document(path, ResultsDocument)).get("chapters", {})


def read_published_results(chapter: str) -> ChapterResults:
    """Read the results of ``chapter`` from the committed record."""
    return read_book_results(PUBLISHED_PATH)[chapter]
