"""Compare an execution of the book with the published results."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from ...errors import InputError, check_choice
from .. import provenance, sources
from ..results import (
    PUBLISHED_PATH,
    ChapterResults,
    read_book_results,
    read_run_results,
    write_results,
)
lazy from .execution import execute_chapters
lazy from .notebook import collect_results


class Status(StrEnum):
    """The outcome of one comparison. The values are the summary's column headings."""

    AGREES = "agree"
    DIFFERS = "differ"
    NOT_COMPARED = "not compared"
    NO_DATA = "not checked: no data"


class RecordedValue(NamedTuple):
    """A parameter, number or verdict. A ``tolerance`` of None excludes it from comparison."""

    value: object
    tolerance: float | None = 0


class Comparison(NamedTuple):
    """The published and actual value of one result. Either is None if that side lacks it."""

    chapter: str
    name: str
    status: Status
    published: RecordedValue | None
    actual: RecordedValue | None


def _index_values(results: ChapterResults | None) -> dict[tuple[str, str], RecordedValue]:
    """The values to compare, by section and name."""
    if results is None:
        return {}
    values = {}
    for name, value in results["parameters"].items():
        values["parameters", name] = RecordedValue(value)
    for name, entry in results["numbers"].items():
        values["numbers", name] = RecordedValue(entry["value"], entry.get("tolerance", 0))
    for name, claim in results["claims"].items():
        values["claims", name] = RecordedValue(claim["verdict"])
    return values


def _compare_values(published: RecordedValue, actual: RecordedValue) -> Status:
    """Only the published tolerance applies, so that a change cannot widen its own."""
    if published.tolerance is None and published.value is not None:
        return Status.NOT_COMPARED
    if isinstance(published.value, int | float) and isinstance(actual.value, int | float):
        is_equal = abs(actual.value - published.value) <= (published.tolerance or 0)
    else:
        is_equal = actual.value == published.value
    return Status.AGREES if is_equal else Status.DIFFERS


def _needs_missing_data(name: str, results: ChapterResults) -> bool:
    """Whether the result ``name`` has the prefix of a data set that the run lacked."""
    return name.startswith(tuple(f"{dataset}_" for dataset in results["absent_data"]))


def compare_results(
    chapter: str, published: ChapterResults | None, actual: ChapterResults | None
) -> Iterator[Comparison]:
    """Compare each parameter, number and verdict that is in ``published`` or ``actual``."""
    published_values = _index_values(published)
    actual_values = _index_values(actual)
    for section, name in published_values | actual_values:
        published_value = published_values.get((section, name))
        actual_value = actual_values.get((section, name))
        if published_value is not None and actual_value is not None:
            status = _compare_values(published_value, actual_value)
        elif actual_value is None and actual is not None and _needs_missing_data(name, actual):
            status = Status.NO_DATA
        else:
            status = Status.DIFFERS
        yield Comparison(chapter, name, status, published_value, actual_value)


def _format_value(recorded: RecordedValue | None) -> str:
    if recorded is None:
        return "(none)"
    return f"{recorded.value:.6g}" if isinstance(recorded.value, float) else str(recorded.value)


def _print_tables(comparisons: Sequence[Comparison], chapters: Sequence[str]) -> None:
    console = Console(markup=False, highlight=False)
    counts = Counter((comparison.chapter, comparison.status) for comparison in comparisons)
    summary = Table("chapter", *Status, caption="Timings and free text are not compared.")
    for chapter in chapters:
        summary.add_row(chapter, *(str(counts[chapter, status]) for status in Status))
    console.print(summary)

    differences = Table(title="Differences")
    for heading in ("chapter", "name", "published", "actual", "tolerance"):
        differences.add_column(heading, overflow="fold")
    for chapter, name, status, published, actual in comparisons:
        if status is Status.DIFFERS:
            tolerance = published.tolerance if published and published.tolerance else 0
            differences.add_row(
                chapter, name, _format_value(published), _format_value(actual), f"{tolerance:.2g}"
            )
    if differences.row_count:
        console.print(differences)


def print_verdicts(results_path: Path) -> None:
    """Print each verdict in one run's results file beside the published verdict."""
    actual = read_run_results(results_path)
    chapters = read_book_results(PUBLISHED_PATH) if PUBLISHED_PATH.exists() else {}
    published_values = _index_values(chapters.get(actual["chapter"]))
    actual_values = _index_values(actual)
    table = Table("claim", "this run", "published")
    for key in actual_values | published_values:
        section, name = key
        if section == "claims":
            table.add_row(
                name,
                _format_value(actual_values.get(key)),
                _format_value(published_values.get(key)),
            )
    console = Console(markup=False, highlight=False)
    console.print(table if table.row_count else f"{actual['chapter']} has no claims.")


def _compute_results(chapters: Sequence[str]) -> dict[str, ChapterResults]:
    print(f"Executing {', '.join(chapters)}", flush=True)
    results = {}
    for chapter, notebook, seconds in execute_chapters(chapters):
        print(f"Executed {chapter} in {seconds:.0f} s", flush=True)
        results[chapter] = collect_results(chapter, notebook)
    return results


def _update_published_results(
    published: Mapping[str, ChapterResults], actual: Mapping[str, ChapterResults]
) -> None:
    """Chapters that are not in ``actual``, and sections that lacked data, keep their values."""
    updated = dict(published)
    for chapter, results in actual.items():
        old_entries = published[chapter]["numbers"] if chapter in published else {}
        retained_entries = {
            name: entry for name, entry in old_entries.items() if _needs_missing_data(name, results)
        }
        entries = results["numbers"] | retained_entries
        updated[chapter] = results | {"numbers": entries, "absent_data": []}
    chapters = {name: updated[name] for name in sources.list_chapters() if name in updated}
    # There is no "commit" key, because a file cannot contain the hash of its own commit.
    write_results(PUBLISHED_PATH, {"versions": provenance.get_versions(), "chapters": chapters})
    print(f"Wrote {PUBLISHED_PATH}")


def verify_chapters(
    chapters: Sequence[str], site_directory: Path | None = None, *, should_update: bool = False
) -> bool:
    """Print the comparison with the published results.

    :param chapters: The chapters to compare; all if empty.
    :param site_directory: A built book whose results are compared, in place of an execution.
    :param should_update: Whether to rewrite the published results afterwards.
    :returns: Whether no result differs, or the published results were rewritten.
    """
    all_chapters = sources.list_chapters()
    for chapter in chapters:
        check_choice("A chapter", chapter, all_chapters)
    is_first_update = should_update and not PUBLISHED_PATH.exists()
    published = {} if is_first_update else read_book_results(PUBLISHED_PATH)
    if site_directory is None:
        actual = _compute_results(chapters or all_chapters)
    else:
        actual = read_book_results(site_directory / "results.json")
        if not actual:
            raise InputError(f"--built {site_directory} is a rerun of one chapter, not a book.")
    chapters = chapters or sorted({*all_chapters, *published})
    comparisons = [
        comparison
        for chapter in chapters
        for comparison in compare_results(chapter, published.get(chapter), actual.get(chapter))
    ]
    _print_tables(comparisons, chapters)
    if should_update:
        selected_results = {name: actual[name] for name in chapters if name in actual}
        _update_published_results(published, selected_results)
        return True
    counts = Counter(comparison.status for comparison in comparisons)
    if counts[Status.DIFFERS]:
        print(f"{counts[Status.DIFFERS]} difference(s) from the published record.")
    elif counts[Status.NO_DATA]:
        print(
            f"Verified, except {counts[Status.NO_DATA]} result(s) that need `lgpomdp data fetch`."
        )
    else:
        print("Verified.")
    return not counts[Status.DIFFERS]
