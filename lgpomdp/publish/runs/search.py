"""``lgpomdp search``: repeat the search over the paper's unstated training settings."""

import functools
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from ..._storage.output_directory import check_output_directory
from ..._storage.staging import stage_directory
from ...errors import InputError
from ...experiments.search import rounds
from ...experiments.search.runs import has_gpu
from ...experiments.search.settings import CHECKPOINT_COUNT
from ...experiments.search.tasks import evaluate_with_cache
from .. import provenance
from .cluster import open_executor

GPU_TASK_SIZE = 256  # settings, whose runs are trained at once
MAX_SETTING_COUNT = 20_000  # in the first round


def write_search(
    output_directory: Path,
    *,
    setting_count: int,
    epoch_count: int,
    scheduler_address: str | None,
    task_size: int | None,
) -> None:
    """Run the rounds, skipping the settings that ``output_directory`` holds, and write the table.

    :param setting_count: The size of the first round. The later rounds are scaled with it.
    """
    if epoch_count % CHECKPOINT_COUNT:
        raise InputError(f"--epochs must be a multiple of {CHECKPOINT_COUNT}, not {epoch_count}.")
    if setting_count > MAX_SETTING_COUNT:
        raise InputError(
            f"--settings is {setting_count:,}, over the limit of {MAX_SETTING_COUNT:,}."
        )
    file_names = (rounds.SETTINGS_FILE, rounds.RUNS_FILE)
    check_output_directory(output_directory, file_names, command="search")
    sizes = tuple(size * setting_count // rounds.ROUND_SIZES[0] for size in rounds.ROUND_SIZES)
    # The directory's name hashes all that determines a run, so a saved one is never stale.
    key = provenance.hash_values(provenance.hash_library(), provenance.get_versions(), epoch_count)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # One task at a time is enough locally, since a task uses every core.
    with open_executor(scheduler_address, 1) as executor, Progress(*columns) as progress:
        bar = progress.add_task("Settings of this round")
        evaluate = functools.partial(
            evaluate_with_cache,
            directory=output_directory / "runs" / f"search-{key}",
            executor=executor,
            task_size=task_size or (GPU_TASK_SIZE if has_gpu() else 1),
            epoch_count=epoch_count,
            report_progress=lambda count, total: progress.update(bar, completed=count, total=total),
        )
        table = rounds.run_search(evaluate, sizes)
    with stage_directory(output_directory, "search") as staging_directory:
        rounds.write_table(table, staging_directory)
    print(f"Wrote {len(table.settings):,} setting(s) and their runs to {output_directory}")
