"""Timing, child processes and results files."""

import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

RESULTS_DIRECTORY = Path(__file__).with_name("results")
# `measure_warm_time` stops at whichever of these it reaches first.
WARM_TOTAL_SECONDS = 0.1
MAX_WARM_CALLS = 200

# A JSON object in a results file.
type Row = dict[str, Any]


def measure_wall_time[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of ``function()`` and its elapsed seconds."""
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def measure_cpu_time[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of ``function()`` and its CPU seconds, which other load barely affects."""
    start_time = time.process_time()
    return function(), time.process_time() - start_time


def measure_warm_time(function: Callable[[], object]) -> float:
    """Return the median CPU seconds of repeated calls."""
    times = [measure_cpu_time(function)[1]]
    while sum(times) < WARM_TOTAL_SECONDS and len(times) < MAX_WARM_CALLS:
        times.append(measure_cpu_time(function)[1])
    return statistics.median(times)


def measure_interleaved(
    ours: Callable[[], object],
    peer: Callable[[], object],
    repeat_count: int,
    measure_time: Callable[[Callable[[], object]], tuple[object, float]] = measure_wall_time,
) -> dict[str, float]:
    """Return each side's median seconds over alternating calls, after one warm-up call each."""
    ours()
    peer()
    our_times = []
    peer_times = []
    for _ in range(repeat_count):
        our_times.append(measure_time(ours)[1])
        peer_times.append(measure_time(peer)[1])
    return {"ours": statistics.median(our_times), "peer": statistics.median(peer_times)}


def run_child_script(script: str, *arguments: object, cache_directory: str) -> Row:
    """Run ``script`` with the given compilation cache, and parse the JSON that it prints."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": cache_directory,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "BENCHMARK_START_TIME": repr(time.time()),
    }
    command = [sys.executable, script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=environment))


def get_seconds_since_launch() -> float:
    """Return the seconds since `run_child_script` started this process."""
    return time.time() - float(os.environ["BENCHMARK_START_TIME"])


def run_python(
    arguments: Sequence[object], directory: Path, **variables: str
) -> tuple[dict[str, float], str]:
    """Run Python in ``directory``, which also holds its caches, with the environment ``variables``.

    :returns: The resource usage with the exit code, and the output. ``megabytes`` is the peak of
        the largest process. Its lower bound is the caller's memory, so keep the caller small.
    """
    environment = os.environ | {"XDG_CACHE_HOME": str(directory / "cache")} | variables
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    with subprocess.Popen(
        command, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    return {
        "seconds": time.perf_counter() - start_time,
        "processor_seconds": usage.ru_utime + usage.ru_stime,
        "megabytes": usage.ru_maxrss / 1024,
        "exit_code": os.waitstatus_to_exitcode(status),
    }, output


def select_names(requested: Sequence[str], names: Iterable[str]) -> list[str]:
    """Return the ``requested`` names, or all if it is empty. "fit" also selects "fit, Prior"."""
    prefixes = {name: name.split(",")[0] for name in names}
    if unknown := set(requested) - set(prefixes.values()):
        choices = ", ".join(dict.fromkeys(prefixes.values()))
        sys.exit(f"Unknown row {unknown.pop()!r}. The rows are {choices}.")
    return [name for name, prefix in prefixes.items() if not requested or prefix in requested]


def merge_saved_rows(part: str, rows: Sequence[Row], names: Iterable[str]) -> list[Row]:
    """Merge ``rows`` with the saved rows of ``part`` that they do not replace, in name order."""
    path = RESULTS_DIRECTORY / f"{part}.json"
    measured_names = {row["name"] for row in rows}
    saved_rows = json.loads(path.read_text())["rows"] if path.exists() else []
    all_rows = [*rows, *(row for row in saved_rows if row["name"] not in measured_names)]
    return [row for name in names for row in all_rows if row["name"] == name]


def get_peak_megabytes() -> float:
    """Return this process's peak resident memory. getrusage would include its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def save_results(part: str, results: Mapping[str, object], *packages: str) -> None:
    """Write the results file of ``part``, with the CPU model and the versions of ``packages``."""
    cpu_names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu_name = cpu_names[0] if cpu_names else platform.machine()
    metadata = {
        "machine": f"{cpu_name}, {len(os.sched_getaffinity(0))} core(s)",
        "versions": {package: version(package) for package in ("jax", "numpy", "scipy", *packages)},
    }
    text = json.dumps({**metadata, **results}, indent=1)
    # Put each innermost object on one line, and round floats to six significant digits.
    text = re.sub(r"\{[^{}\[\]]*\}", lambda row: " ".join(row[0].split()), text)
    text = re.sub(r"-?\d+\.\d{7,}(e-?\d+)?", lambda number: f"{float(number[0]):.6g}", text)
    (RESULTS_DIRECTORY / f"{part}.json").write_text(text + "\n")
