"""Run the commands in the working directory, and write logs for them."""

from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import lgpomdp as lg
from lgpomdp.cli import app
from lgpomdp.systems import oven

COLUMNS = "--outputs temp --inputs power --time t"


def run_command(command_line, *arguments):
    return CliRunner().invoke(app, [*command_line.split(), *arguments], catch_exceptions=False)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_oven_log(path, row_count=400, leak=1.0):
    """Write and return an evenly sampled log, with the element's true temperature in ``truth``."""
    rng = np.random.default_rng(0)
    power = np.repeat(rng.uniform(0, 600, row_count // 20), 20)
    trajectory = lg.simulate(oven.build_true_model(leak), power, seed=rng)
    table = pd.DataFrame({"t": 5 * np.arange(row_count), "power": power})
    table = table.assign(temp=trajectory.y[:, 0], truth=trajectory.x[:, 0]).round(4)
    table.to_csv(path, index=False)
    return table
