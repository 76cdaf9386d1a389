"""Execute a chapter over a parameter grid, skipping the runs that are already saved."""

from collections.abc import Sequence
from pathlib import Path

from ..._storage.output_directory import check_output_directory
from ..._storage.staging import stage_directory
from ...errors import InputError, check_choice
from .. import provenance, sources
from ..results import PUBLISHED_PATH, ParameterValues, read_book_results, read_run_results
from .sweep_summary import SweepRun, build_sweep_table, list_numeric_names, plot_sweep
lazy from .cluster import execute_runs, open_executor


class SweepError(InputError):
    """Some runs of a sweep failed. The others are saved."""


def run_sweep(
    chapter: str,
    grid: Sequence[ParameterValues],
    output_directory: Path,
    *,
    scheduler_address: str | None = None,
    worker_count: int = 2,
    plot_names: Sequence[str] = (),
) -> None:
    """Execute the runs that ``output_directory`` lacks, then write the table and plot of all.

    :param grid: The overrides of each run.
    :param plot_names: The numeric results to plot. By default, some that vary between runs.
    :raises SweepError: After writing the table, if any run failed.
    """
    if plot_names:
        numeric_names = list_numeric_names(read_book_results(PUBLISHED_PATH)[chapter]["numbers"])
        for name in plot_names:
            check_choice("--plot", name, numeric_names)
    check_output_directory(output_directory)
    runs_directory = output_directory / "runs"
    runs_directory.mkdir(parents=True, exist_ok=True)

    # A run's file name hashes all that determines its results, so a saved run is never stale.
    chapter_hash = provenance.hash_chapter(chapter)
    context_hash = provenance.hash_values(
        chapter_hash, sources.list_missing_datasets(chapter), provenance.get_versions()
    )
    runs = {}
    for overrides in grid:
        run_hash = provenance.hash_values(context_hash, sorted(overrides.items()))
        runs[runs_directory / f"{chapter}-{run_hash}.json"] = overrides
    pending_runs = {path: overrides for path, overrides in runs.items() if not path.exists()}
    print(f"{len(runs)} run(s), {len(runs) - len(pending_runs)} already done.", flush=True)
    errors = {}
    if pending_runs:
        with open_executor(scheduler_address, worker_count) as executor:
            errors = execute_runs(executor, chapter, pending_runs, chapter_hash)

    finished_runs = [
        SweepRun(path.stem, overrides, error=errors[path])
        if path in errors
        else SweepRun(path.stem, overrides, read_run_results(path))
        for path, overrides in runs.items()
    ]
    with stage_directory(output_directory, f"sweep {chapter}") as staging_directory:
        build_sweep_table(finished_runs).to_csv(staging_directory / "sweep.csv", index=False)
        plot_sweep(finished_runs, plot_names, staging_directory / "sweep.png")
    print(f"Wrote {output_directory / 'sweep.csv'} and {output_directory / 'sweep.png'}")
    if errors:
        raise SweepError(
            f"{len(errors)} of {len(runs)} run(s) failed. See the error column of sweep.csv."
        )
