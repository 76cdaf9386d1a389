"""The commands that execute the book."""

import importlib.util
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
lazy from ..publish.runs.parameters import describe_parameters, parse_grid, parse_overrides
lazy from ..publish.runs.search import write_search
lazy from ..publish.runs.sweep import run_sweep
lazy from ..publish.runs.verification import print_verdicts, verify_chapters
lazy from ..publish.sphinx.build import build_book
lazy from ..publish.sphinx.pdf import build_pdf
lazy from ..publish.sphinx.rerun import rerun_chapter

commands = typer.Typer()

BOOK_EXTRA_MODULES = (
    "jupyter_book",
    "papermill",
    "sympy",
    "statsmodels",
    "distributed",
    "playwright",
    "pypdf",
)
# Click then passes -p and -g through as arguments, for `_parse_arguments`.
PASS_UNKNOWN_OPTIONS = {"ignore_unknown_options": True}
OutputDirectory = Annotated[
    Path, typer.Option("--out", metavar="DIR", file_okay=False, help="The output directory.")
]
SchedulerAddress = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="The address of a Dask scheduler."),
]


def _require_book_extra() -> None:
    if not all(map(importlib.util.find_spec, BOOK_EXTRA_MODULES)):
        raise InputError(
            "This command needs the 'book' extra, lgpomdp[book]. In a copy of the project, run: "
            'pip install ".[book]"'
        )


def _parse_arguments(
    arguments: list[str], *flags: str
) -> tuple[str, dict[str, list[tuple[str, str]]]]:
    """Return the chapter, and the ``(NAME, VALUE)`` pairs of each of ``flags``.

    Typer does not support a repeatable option with two values.
    """
    remaining = list(arguments)
    positional = []
    pairs_by_flag: dict[str, list[tuple[str, str]]] = {flag: [] for flag in flags}
    while remaining:
        argument = remaining.pop(0)
        if argument in pairs_by_flag and len(remaining) >= 2:
            pairs_by_flag[argument].append((remaining.pop(0), remaining.pop(0)))
        else:
            positional.append(argument)
    if len(positional) != 1:
        usage = " or ".join(f"{flag} NAME VALUE" for flag in flags)
        raise InputError(
            f"Expected one chapter and any number of {usage}, not: {' '.join(arguments)}"
        )
    return positional[0], pairs_by_flag


@commands.command("book")
def run_book_command(output_directory: OutputDirectory) -> None:
    """Execute every chapter and build the book, at DIR/index.html."""
    _require_book_extra()
    print(f"Wrote {build_book(output_directory)}")


@commands.command("pdf")
def run_pdf_command(output_directory: OutputDirectory) -> None:
    """Build the book as DIR/lgpomdp.pdf. Requires Chromium, Chrome or Edge."""
    _require_book_extra()
    print(f"Wrote {build_pdf(output_directory)}")


@commands.command("parameters")
def run_parameters_command(chapter: str) -> None:
    """List a chapter's parameters, with their defaults and allowed values."""
    print(describe_parameters(chapter))


@commands.command("rerun", context_settings=PASS_UNKNOWN_OPTIONS)
def run_rerun_command(
    arguments: Annotated[list[str], typer.Argument(metavar="CHAPTER [-p NAME VALUE]...")],
    output_directory: OutputDirectory,
) -> None:
    """Execute one chapter with the -p parameter values.

    Writes DIR/CHAPTER.html, DIR/CHAPTER.ipynb and DIR/results.json. Prints its progress to
    standard error, and then each claim's verdict beside the published one.
    """
    start_time = time.monotonic()

    def report_status(text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - start_time), 60)
        print(f"[{minutes}:{seconds:02}] {text}", file=sys.stderr, flush=True)

    _require_book_extra()
    chapter, pairs_by_flag = _parse_arguments(arguments, "-p")
    overrides = parse_overrides(chapter, pairs_by_flag["-p"])
    report_status(f"Starting {chapter}")
    page_path = rerun_chapter(chapter, overrides, output_directory, report_status=report_status)
    print_verdicts(output_directory / "results.json")
    print(f"Wrote {page_path}")


@commands.command("sweep", context_settings=PASS_UNKNOWN_OPTIONS)
def run_sweep_command(
    arguments: Annotated[
        list[str], typer.Argument(metavar="CHAPTER [-g NAME V1,V2,...]... [-p NAME VALUE]...")
    ],
    output_directory: OutputDirectory,
    scheduler_address: SchedulerAddress = None,
    worker_count: Annotated[
        int,
        typer.Option("--workers", min=1, help="The number of concurrent runs without --scheduler."),
    ] = 2,
    plot_names: Annotated[
        list[str] | None,
        typer.Option("--plot", metavar="NAME", help="A result to plot. May be repeated."),
    ] = None,
) -> None:
    """Execute one chapter for every combination of the -g values.

    Writes DIR/sweep.csv and DIR/sweep.png. Repeat the command to resume an interrupted sweep.
    """
    _require_book_extra()
    chapter, pairs_by_flag = _parse_arguments(arguments, "-g", "-p")
    run_sweep(
        chapter,
        parse_grid(chapter, pairs_by_flag["-g"], pairs_by_flag["-p"]),
        output_directory,
        scheduler_address=scheduler_address,
        worker_count=worker_count,
        plot_names=plot_names or [],
    )


@commands.command("search")
def run_search_command(
    output_directory: OutputDirectory,
    setting_count: Annotated[
        int, typer.Option("--settings", min=1, help="The number of settings in the first round.")
    ] = 512,
    epoch_count: Annotated[
        int, typer.Option("--epochs", min=100, max=10_000, help="The length of each training.")
    ] = 1000,
    scheduler_address: SchedulerAddress = None,
    task_size: Annotated[
        int | None,
        typer.Option(
            min=1, help="The settings in one task. Default: 256 if JAX has a GPU here, else 1."
        ),
    ] = None,
) -> None:
    """Search the training settings that the paper does not state.

    Writes DIR/settings.csv and DIR/runs.csv. Repeat the command to resume an interrupted search.
    """
    _require_book_extra()
    write_search(
        output_directory,
        setting_count=setting_count,
        epoch_count=epoch_count,
        scheduler_address=scheduler_address,
        task_size=task_size,
    )


@commands.command("verify")
def run_verify_command(
    chapters: Annotated[
        list[str] | None, typer.Argument(help="The chapters to verify. Default: all.")
    ] = None,
    site_directory: Annotated[
        Path | None,
        typer.Option("--built", metavar="DIR", help="Verify this built book without executing."),
    ] = None,
    should_update: Annotated[
        bool, typer.Option("--update", help="Rewrite book/published.json after the comparison.")
    ] = False,
) -> None:
    """Re-execute the book, and compare its numbers and verdicts with the published ones."""
    _require_book_extra()
    if not verify_chapters(chapters or [], site_directory, should_update=should_update):
        raise typer.Exit(1)
