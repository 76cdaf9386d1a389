"""Time an Adam step of `fit_simreg` against the release at commit 17bfad4, side by side.

The release comes from the Git history. It needs an older JAX, so ``RELEASE_PYTHON`` must name an
interpreter that has its dependencies::

    uv venv --python 3.14 /tmp/release
    git show 17bfad4:requirements.txt | uv pip install --python /tmp/release --requirement -
    RELEASE_PYTHON=/tmp/release/bin/python make benchmarks PARTS=adam

A step's time is the difference between a long and a short fit, divided by the additional steps.
So it includes the periodic checkpoints, but not the fixed cost of a fit. Times are CPU times.
"""

import io
import itertools
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import Row, save_results

from lgpomdp.systems.paper import make_paper_benchmark

ROOT = Path(__file__).resolve().parents[1]
RELEASE_COMMIT = "17bfad4"
STEP_COUNTS = (100, 3100)
REPEAT_COUNT = 7

type Worker = subprocess.Popen[str]


class Shape(NamedTuple):
    """The size of a batch. The field names are keys of results/adam.json."""

    sequences: int
    steps: int


SHAPES = (Shape(24, 50), Shape(32, 50), Shape(8, 100))


def extract_release(directory: Path) -> None:
    command = ["git", "archive", RELEASE_COMMIT, "lgpomdp"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if archive.returncode:
        sys.exit(f"Git cannot read commit {RELEASE_COMMIT}. Use a clone with the full history.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as file:
        file.extractall(directory)


def get_jax_version(python: str) -> str:
    try:
        command = [python, "-c", "import jax; print(jax.__version__)"]
        return subprocess.check_output(command, text=True).strip()
    except OSError, subprocess.CalledProcessError:
        sys.exit(f"RELEASE_PYTHON={python!r} is not an interpreter with JAX.\n\n{__doc__}")


def start_worker(python: str, package_root: Path, data_path: Path) -> Worker:
    variables = {"PYTHONPATH": str(package_root), "XDG_CACHE_HOME": str(data_path.parent)}
    return subprocess.Popen(
        [python, "-P", Path(__file__).with_name("adam_worker.py"), data_path],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure_fit(worker: Worker, shape: Shape, step_count: int) -> float:
    print(shape.steps, shape.sequences, step_count, file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        sys.exit(f"{worker.args[0]} failed to run fit_simreg.\n\n{__doc__}")
    return float(line)


def compare_shape(workers: dict[str, Worker], shape: Shape) -> Row:
    """Minima over alternating calls, which excludes the first call's compilation."""
    times = {key: [] for key in itertools.product(STEP_COUNTS, workers)}
    for _ in range(REPEAT_COUNT):
        for (step_count, side), seconds in times.items():
            seconds.append(measure_fit(workers[side], shape, step_count))
    short, long = STEP_COUNTS
    return shape._asdict() | {
        side: (min(times[long, side]) - min(times[short, side])) / (long - short)
        for side in workers
    }


def main() -> None:
    release_python = os.environ.get("RELEASE_PYTHON", "")
    release = {"commit": RELEASE_COMMIT, "jax": get_jax_version(release_python)}
    benchmark = make_paper_benchmark(steps=max(shape.steps for shape in SHAPES))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        extract_release(directory / "release")
        data_path = directory / "data.npz"
        np.savez(data_path, y=benchmark.train.y, u=benchmark.train.u, A0=benchmark.A0)
        with (
            start_worker(sys.executable, ROOT, data_path) as our_worker,
            start_worker(release_python, directory / "release", data_path) as release_worker,
        ):
            workers = {"ours": our_worker, "release": release_worker}
            rows = [compare_shape(workers, shape) for shape in SHAPES]
    save_results("adam", {"release": release, "repeats": REPEAT_COUNT, "rows": rows})


if __name__ == "__main__":
    main()
