"""Evaluate settings on an executor, saving each so that an interrupted search resumes."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path

import pandas as pd

from ..._storage.atomic import write_atomically
from .rounds import FLOAT_FORMAT, MEASURES, SEEDS
from .runs import has_gpu, train_settings
from .settings import SCHEDULES, Setting


def evaluate_settings(settings: Sequence[Setting], epoch_count: int) -> list[str]:
    """On a worker, and on its GPU if JAX has one: the runs of each setting, as CSV."""
    runs = train_settings(settings, SEEDS, epoch_count=epoch_count, use_gpu=has_gpu())
    tables = dict(list(runs.groupby("setting", sort=False)))
    columns = ["seed", "alpha", *MEASURES]
    return [tables[key][columns].to_csv(index=False, float_format=FLOAT_FORMAT) for key in settings]


def evaluate_with_cache(
    settings: Sequence[Setting],
    *,
    directory: Path,
    executor: Executor,
    task_size: int,
    epoch_count: int,
    report_progress: Callable[[int, int], None],
) -> list[pd.DataFrame]:
    """Evaluate the settings that ``directory`` lacks, in tasks of up to ``task_size``.

    :param report_progress: Takes the numbers of finished settings and of all.
    """
    paths = {key: directory / f"{'_'.join(key).replace('/', '-')}.csv" for key in settings}
    pending = [setting for setting in settings if not paths[setting].exists()]
    tasks = {
        executor.submit(evaluate_settings, task, epoch_count): task
        for schedule in SCHEDULES
        for task in itertools.batched(
            (setting for setting in pending if setting.schedule == schedule),
            task_size,
            strict=False,
        )
    }
    finished_count = len(settings) - len(pending)
    try:
        report_progress(finished_count, len(settings))
        for future in as_completed(tasks):
            with write_atomically(directory) as staging_directory:
                for setting, text in zip(tasks[future], future.result(), strict=True):
                    (staging_directory / paths[setting].name).write_text(text)
            finished_count += len(tasks[future])
            report_progress(finished_count, len(settings))
    finally:
        for future in tasks:
            future.cancel()
    return [pd.read_csv(path) for path in paths.values()]
