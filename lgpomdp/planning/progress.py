"""The solver's state after each backup, and its display on standard error."""

import math
import sys
import time
from typing import NamedTuple

DELAY_SECONDS = 2.0
INTERVAL_SECONDS = 1.0


class Progress(NamedTuple):
    """The number of sampled beliefs, and the current bounds on the value of the start."""

    belief_count: int
    lower_bound: float
    informed_bound: float


class ProgressPrinter:
    """Prints at intervals. If ``is_enabled`` is None, only on a terminal and after a delay."""

    def __init__(self, is_enabled: bool | None) -> None:
        self.start_time = time.monotonic()
        self.next_time = self.start_time if is_enabled else math.inf
        if is_enabled is None and sys.stderr is not None and sys.stderr.isatty():
            self.next_time = self.start_time + DELAY_SECONDS

    def __call__(self, progress: Progress) -> None:
        if (now := time.monotonic()) < self.next_time:
            return
        self.next_time = now + INTERVAL_SECONDS
        print(
            f"Planning for {now - self.start_time:.0f} s. {progress.belief_count} beliefs: lower "
            f"bound {progress.lower_bound:.6g}, informed bound {progress.informed_bound:.6g}",
            file=sys.stderr,
        )
