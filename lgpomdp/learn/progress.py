"""A progress line for long fits."""

import math
import sys
import time
from typing import Self

INITIAL_DELAY_SECONDS = 2.0
UPDATE_INTERVAL_SECONDS = 0.2
LINE_WIDTH = 78


class ProgressLine:
    """A context that writes one line to standard error, and clears it on exit.

    :param enabled: If None, progress is shown only on a terminal, after an initial delay.
    """

    def __init__(self, enabled: bool | None) -> None:
        self._start_time = time.monotonic()
        self._next_update_time = math.inf
        if enabled:
            self._next_update_time = self._start_time
        elif enabled is None and sys.stderr is not None and sys.stderr.isatty():
            self._next_update_time = self._start_time + INITIAL_DELAY_SECONDS
        self._iteration_count = 0
        self._has_written = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_written:
            print(f"\r{'':<{LINE_WIDTH}}\r", end="", file=sys.stderr, flush=True)

    def report_status(self, text: str) -> None:
        """Show ``text`` without the initial delay, before work that cannot report progress."""
        if self._next_update_time < math.inf:
            self._next_update_time = time.monotonic() + UPDATE_INTERVAL_SECONDS
            self._has_written = True
            print(f"\r{text:<{LINE_WIDTH}}", end="", file=sys.stderr, flush=True)

    def report_iteration(self, order: int, predicted_improvement: float) -> None:
        self._iteration_count += 1
        if (now := time.monotonic()) >= self._next_update_time:
            self.report_status(
                f"Fitting for {now - self._start_time:.0f} s. Order {order}, iteration "
                f"{self._iteration_count}: predicted improvement {predicted_improvement:.3g}"
            )
