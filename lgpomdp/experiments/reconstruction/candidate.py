"""A candidate set-up, and the curves that it would have given."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...linear.model import Model
from ...linear.simulation import Trajectories
from .curves import PLOTTED_STATES, tabulate_runs
from .response import make_unit_steering
from .stream import Stream

C = np.eye(2, 4)  # eq. 38
INITIAL_OFFSETS = range(4)  # of the draws for the initial state


@dataclass(frozen=True)
class DrawLayout:
    """Which draws of a stream each run uses."""

    stream: Stream
    skipped_counts: dict[str, int]  # by panel
    offsets: list[int]  # of the process noise on (y, φ, v, ω), then the output noise on (y, φ)


@dataclass(frozen=True)
class Setup:
    """A plant, a prior, and the inputs and draws of each panel."""

    A: Float[np.ndarray, "4 4"]
    B: Float[np.ndarray, "4 1"]
    process_stds: Float[np.ndarray, " 4"]
    output_stds: Float[np.ndarray, " 2"]
    initial_stds: Float[np.ndarray, " 4"]
    bias: Float[np.ndarray, " 4"]  # the diagonal of A0 − A
    amplitudes: dict[str, float]  # of the steering, by panel
    period: float
    layout: DrawLayout

    def simulate_run(self, panel: str) -> Trajectories:
        """Simulate the run of ``panel``."""
        skipped_count = self.layout.skipped_counts[panel]
        offsets = [skipped_count + offset for offset in (*INITIAL_OFFSETS, *self.layout.offsets)]
        initial, process, output = np.split(self.layout.stream.select_draws(offsets), [4, 8], 1)
        u = self.amplitudes[panel] * make_unit_steering(panel, self.period)[:, None]
        forcing = u @ self.B.T + process * self.process_stds
        x = np.vstack([initial[0] * self.initial_stds, forcing[:-1]])
        for lag in 2 ** np.arange(len(x).bit_length()):  # x[t+1] = A x[t] + forcing[t], by doubling
            x[lag:] += x[:-lag] @ np.linalg.matrix_power(self.A, lag).T
        return Trajectories(x, x @ C.T + output * self.output_stds, u)

    def compute_curves(self, panels: Iterable[str] = PLOTTED_STATES) -> pd.DataFrame:
        """Compute the curves of ``panels``."""
        prior_model = Model(
            A=self.A + np.diag(self.bias),
            B=self.B,
            C=C,
            W=np.diag(self.process_stds**2),
            V=np.diag(self.output_stds**2),
            Sigma0=np.diag(self.initial_stds**2),
        )
        runs = {panel: self.simulate_run(panel) for panel in panels}
        return tabulate_runs(runs, prior_model)
