"""The paths of the book's sources, and the text of its chapters."""

import re
from pathlib import Path

from ..errors import InputError
from ..systems import datasets

PACKAGE = Path(__file__).parents[1]
# A wheel contains the checkout's book, configuration and benchmark results in this directory.
BUNDLED_PROJECT = PACKAGE / "_project"
IS_CHECKOUT = not BUNDLED_PROJECT.is_dir()
ROOT = PACKAGE.parent if IS_CHECKOUT else BUNDLED_PROJECT
BOOK = ROOT / "book"

DATA_SECTION_PATTERN = re.compile(r"^% needs (\w+)\n(.*?)^% end\n", re.MULTILINE | re.DOTALL)
MISSING_DATA_NOTE = (
    "```{{note}}\nThis section was not run, because it needs the `{}` data. Run "
    "`lgpomdp data fetch`, then build the book again.\n```\n"
)


def _read_executable_page(path: Path) -> str | None:
    """The text of ``path`` if it is a page of the book with notebook front matter."""
    text = path.read_text() if path.parent == BOOK and path.is_file() else ""
    return text if text.startswith("---\n") else None


def list_chapters() -> list[str]:
    """The sorted names of the pages that have code cells."""
    return [path.stem for path in sorted(BOOK.glob("*.md")) if _read_executable_page(path)]


def read_chapter(name: str) -> str:
    """The MyST source of the chapter ``name``."""
    if text := _read_executable_page(BOOK / f"{name}.md"):
        return text
    raise InputError(f"There is no chapter {name!r}. Choose from {', '.join(list_chapters())}.")


def list_missing_datasets(chapter: str) -> list[str]:
    """The data sets that ``chapter`` needs and that are not on this machine."""
    names = {name for name, _ in DATA_SECTION_PATTERN.findall(read_chapter(chapter))}
    return sorted(name for name in names if not datasets.is_available(name))


def replace_unavailable_sections(text: str) -> str:
    """Replace each section from ``% needs NAME`` to ``% end`` by a note if NAME is missing."""

    def replace_section(match: re.Match[str]) -> str:
        return match[0] if datasets.is_available(match[1]) else MISSING_DATA_NOTE.format(match[1])

    return DATA_SECTION_PATTERN.sub(replace_section, text)
