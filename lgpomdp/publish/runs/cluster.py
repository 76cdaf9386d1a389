"""Execute the runs of a sweep on threads or on Dask. Workers need no shared file system."""

import logging
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import contextmanager
from pathlib import Path

import nbformat
from rich.progress import MofNCompleteColumn, Progress
lazy from distributed import Client

from ...errors import InputError
from .. import provenance, sources
from ..results import ParameterValues, add_provenance, write_results
from .execution import execute_chapter
from .export import export_notebook
from .kernels import KernelPool
from .notebook import collect_results

CONNECT_TIMEOUT = 15  # seconds


class WorkerMismatchError(InputError):
    """A worker's code or data differs from that of the client that started the sweep."""


def _check_chapter_hash(chapter: str, expected_hash: str) -> None:
    if provenance.hash_chapter(chapter) != expected_hash:
        raise WorkerMismatchError(
            "The worker's lgpomdp differs from the one that started the sweep. Install the same "
            "version on every worker, and do not edit it during the sweep."
        )


def execute_run(
    chapter: str,
    overrides: ParameterValues,
    expected_hash: str,
    client_missing_datasets: Collection[str],
    pool: KernelPool | None = None,
) -> tuple[dict[str, object], str]:
    """Execute one run on a worker, and return its results and its serialised notebook."""
    _check_chapter_hash(chapter, expected_hash)
    missing_datasets = set(sources.list_missing_datasets(chapter)) - set(client_missing_datasets)
    if missing_datasets:
        raise WorkerMismatchError(
            f"The worker lacks the {', '.join(sorted(missing_datasets))} data. "
            "On the worker, run: lgpomdp data fetch"
        )
    notebook = execute_chapter(chapter, overrides, pool=pool)
    _check_chapter_hash(chapter, expected_hash)
    results = collect_results(chapter, notebook)
    return add_provenance(results), nbformat.writes(export_notebook(notebook, results))


@contextmanager
def open_executor(scheduler_address: str | None, worker_count: int) -> Iterator[Executor]:
    """Connect to a Dask scheduler, or start ``worker_count`` threads if there is no address.

    No local Dask cluster is started, because it would run code for any user of the machine.
    """
    if scheduler_address is None:
        with KernelPool(worker_count) as pool:
            yield pool
        return
    try:
        client = Client(scheduler_address, timeout=CONNECT_TIMEOUT)
    except (OSError, ValueError) as cause:
        raise InputError(f"Cannot connect to --scheduler {scheduler_address}: {cause}") from None
    # If the scheduler is lost, the client's threads log tracebacks until the command exits.
    # `execute_runs` reports that failure, like every other, for each run.
    logging.disable(logging.ERROR)
    with client:
        if not client.nthreads():
            print("The scheduler has no workers yet. Waiting for one.", flush=True)
        yield client.get_executor(pure=False)


def execute_runs(
    executor: Executor, chapter: str, runs: Mapping[Path, ParameterValues], expected_hash: str
) -> dict[Path, str]:
    """Save each run when it finishes, and return the error messages of the failed runs.

    :param runs: The overrides of each run, by the path of its results file.
    """
    missing_datasets = sources.list_missing_datasets(chapter)
    pool = executor if isinstance(executor, KernelPool) else None
    paths = {}
    for path, overrides in runs.items():
        arguments = (chapter, overrides, expected_hash, missing_datasets, pool)
        paths[executor.submit(execute_run, *arguments)] = path
    errors = {}
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        for future in progress.track(as_completed(paths), len(paths), description=chapter):
            path = paths.pop(future)
            try:
                results, notebook_text = future.result()
            except CancelledError:  # Dask's executor cancels its futures without a message
                errors[path] = (
                    "The Dask scheduler cancelled the run, or the connection to it was lost. "
                    "Repeat the command to resume."
                )
            except Exception as error:  # no failure of one run may stop the others
                errors[path] = f"{type(error).__name__}: {error}"
            else:
                path.with_suffix(".ipynb").write_text(notebook_text)
                write_results(path, results)  # last, because this file marks the run as done
            progress.console.out(f"{runs[path]}: {errors.get(path, 'done')}", highlight=False)
    return errors
