"""The search: a random sample of the settings, and then rounds near the closest ones so far."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..published import RUN_COUNT
from .matching import compute_distances
from .measures import CURVE_MEASURES, MODEL_MEASURES
from .settings import Setting, draw_settings

ROUND_SIZES = (512, 128, 128, 128, 128)
PARENT_COUNT = 24
SEEDS = tuple(range(RUN_COUNT))
SEED_BLOCK_SIZE = 1000
MEASURES = (*CURVE_MEASURES, *MODEL_MEASURES)
FLOAT_FORMAT = "%.4g"
SETTINGS_FILE = "settings.csv"
RUNS_FILE = "runs.csv"


class SearchTable(NamedTuple):
    """``settings`` has the ``round`` and the factors. ``runs.setting`` refers to its index."""

    settings: pd.DataFrame
    runs: pd.DataFrame

    def get_setting(self, index: int) -> Setting:
        return Setting(*self.settings.loc[index, list(Setting._fields)])


def list_fresh_seeds(seed: int, count: int) -> range:
    """Seeds that the search did not use. Two values of a chapter's ``seed`` share none."""
    first_seed = SEED_BLOCK_SIZE * seed + len(SEEDS)
    return range(first_seed, first_seed + count)


def run_search(
    evaluate: Callable[[list[Setting]], list[pd.DataFrame]],
    round_sizes: tuple[int, ...] = ROUND_SIZES,
) -> SearchTable:
    """``evaluate`` returns the runs of each setting, with ``seed``, ``alpha`` and `MEASURES`."""
    rng = np.random.default_rng(0)
    settings: list[Setting] = []
    parents: list[Setting] = []
    tables: list[pd.DataFrame] = []
    for size in round_sizes:
        new_settings = draw_settings(size, rng, parents, set(settings))
        settings += new_settings
        tables += evaluate(new_settings)
        runs = pd.concat(tables, keys=range(len(tables)), names=["setting", None])
        runs = runs.reset_index("setting").reset_index(drop=True)
        parents = [settings[index] for index in compute_distances(runs).index[:PARENT_COUNT]]
    table = pd.DataFrame(settings).rename_axis("setting")
    table.insert(0, "round", np.repeat(np.arange(len(round_sizes)), round_sizes))
    return SearchTable(table, runs)


def write_table(table: SearchTable, directory: Path) -> None:
    table.settings.to_csv(directory / SETTINGS_FILE)
    table.runs.to_csv(directory / RUNS_FILE, index=False, float_format=FLOAT_FORMAT)


def read_table(directory: Path) -> SearchTable:
    dtypes = dict.fromkeys(Setting._fields, str)
    settings = pd.read_csv(directory / SETTINGS_FILE, index_col="setting", dtype=dtypes)
    return SearchTable(settings, pd.read_csv(directory / RUNS_FILE))
