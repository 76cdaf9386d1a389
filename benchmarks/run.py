"""Regenerate the results files: ``python benchmarks/run.py [PART[=ROW,...] ...]``.

``functions=fit,predict chapters=index`` measures those rows again, and keeps the others.
Each part is a process pinned to its own core, so both sides of a time ratio get one core.
"""

import os
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# In order of decreasing duration.
PARTS = (
    "chapters",
    "functions",
    "defaults",
    "nonlinear",
    "speed",
    "decisions",
    "accuracy",
    "commands",
    "density",
    "functional",
    "adam",
)


def main(arguments: list[str]) -> None:
    if unknown := {argument.partition("=")[0] for argument in arguments} - set(PARTS):
        sys.exit(f"Unknown benchmark {unknown.pop()!r}. The benchmarks are {', '.join(PARTS)}.")
    idle_cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        idle_cores.put(core)

    def run_part(argument: str) -> None:
        part, *row_names = argument.replace("=", ",").split(",")
        script = Path(__file__).with_name(f"{part}.py")
        core = idle_cores.get()
        start_time = time.monotonic()
        try:
            os.sched_setaffinity(0, {core})  # applies to this thread, and the child inherits it
            subprocess.run([sys.executable, script, *row_names], check=True)
        finally:
            idle_cores.put(core)
        print(f"Finished {part} in {time.monotonic() - start_time:.0f} s", flush=True)

    with ThreadPoolExecutor(idle_cores.qsize()) as pool:
        list(pool.map(run_part, arguments or PARTS))


if __name__ == "__main__":
    main(sys.argv[1:])
