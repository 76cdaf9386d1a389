"""The paper's plant, prior and plotted runs, as inferred from its figures.

The paper prints none of these values, and its authors have not confirmed them. The chapter
``reconstruction`` derives them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..errors import check_choice, check_positive
from ..linear.model import Model
from ..linear.simulation import Trajectories
from .benchmark import Benchmark, make_benchmark
from .vehicle import Car, draw_steering, label_as_vehicle, vehicle_model

PAPER_CAR = Car(
    mass=1412.0,
    inertia=1536.7,
    front_arm=1.06,
    rear_arm=1.85,
    front_stiffness=-128_916.0,
    rear_stiffness=-85_944.0,
    speed=20.0,
)
TIME_STEP = 0.1  # s
# In the order of the state (y, φ, v, ω), and of the outputs (y, φ).
PROCESS_NOISE_STDS = (0.001, 0.001, 0.01, 0.01)
OUTPUT_NOISE_STDS = (0.2, 0.05)
INITIAL_STDS = (5.0, 0.5, 0.0, 0.0)
# The scale of the prior's bias: for SimReg's training, and for Figure 4's "prior model".
TRAINING_BIAS_SCALE = 0.03
FIGURE_BIAS_SCALE = 0.01
# For each state, its index among the process noise draws, which have the order (v, ω, y, φ).
DRAW_INDICES = [2, 3, 0, 1]
FIGURE_STEP_COUNT = 300
SINUSOID_PERIOD = 100  # steps
# The figures do not determine the size of the training set. Figure 3 suggests 45 to 60 steps.
DEFAULT_SEQUENCE_COUNT = 320
DEFAULT_STEP_COUNT = 50


class FigureRun(NamedTuple):
    """The input and the random stream of one panel."""

    amplitude: float  # of the steering angle, in rad
    is_sinusoid: bool  # or else a constant
    skipped_draw_count: int


FIGURE_RUNS = {
    "1a": FigureRun(0.01, True, 0),
    "4a": FigureRun(0.01, True, 4),
    "4b": FigureRun(0.002, False, 4),
    "5a": FigureRun(0.05, True, 0),
    "5b": FigureRun(0.01, False, 0),
}


def make_paper_model(car: Car = PAPER_CAR) -> Model:
    """Return the paper's plant, or its noises and initial law on another ``car``."""
    return vehicle_model(car, dt=TIME_STEP).replace(
        W=np.diag(PROCESS_NOISE_STDS) ** 2,
        V=np.diag(OUTPUT_NOISE_STDS) ** 2,
        Sigma0=np.diag(INITIAL_STDS) ** 2,
    )


def make_paper_prior(
    A: Float[np.ndarray, "4 4"], scale: float = TRAINING_BIAS_SCALE
) -> Float[np.ndarray, "4 4"]:
    """Add ``scale Uᵢ Σⱼ≠ᵢ |Aᵢⱼ|`` to each diagonal entry, with U uniform on (−1, 1)."""
    uniform = 2 * np.random.RandomState(0).rand(4) - 1
    off_diagonal_sums = np.abs(A - np.diag(np.diag(A))).sum(1)
    return A + np.diag(scale * uniform * off_diagonal_sums)


def simulate_figure_run(panel: str, model: Model | None = None) -> Trajectories:
    """Regenerate the run of a panel of `FIGURE_RUNS`, which the paper plots from step 1.

    ``model`` must have diagonal covariances. The default is the paper's plant.
    """
    run = FIGURE_RUNS[check_choice("panel", panel, FIGURE_RUNS)]
    model = model or make_paper_model()
    stream = np.random.RandomState(0)
    initial_draws = stream.randn(run.skipped_draw_count + 4)[-4:]
    output_draws, process_draws = np.split(stream.randn(FIGURE_STEP_COUNT, 6), [2], axis=1)
    phase = 2 * np.pi * np.arange(FIGURE_STEP_COUNT) / SINUSOID_PERIOD
    u = run.amplitude * (np.sin(phase) if run.is_sinusoid else np.ones_like(phase))[:, None]
    forcing = u @ model.B.T + process_draws[:, DRAW_INDICES] * np.sqrt(np.diag(model.W))
    x = np.empty((FIGURE_STEP_COUNT, 4))
    x[0] = initial_draws * np.sqrt(np.diag(model.Sigma0))
    for t in range(1, FIGURE_STEP_COUNT):
        x[t] = model.A @ x[t - 1] + forcing[t - 1]
    return Trajectories(x, x @ model.C.T + output_draws * np.sqrt(np.diag(model.V)), u)


def make_paper_benchmark(
    seed: int = 0,
    *,
    sequences: int = DEFAULT_SEQUENCE_COUNT,
    steps: int = DEFAULT_STEP_COUNT,
    bias_scale: float = TRAINING_BIAS_SCALE,
) -> Benchmark:
    """Draw training and test data from the paper's plant, as inferred from its figures.

    :param seed: Determines the data. The prior is the paper's own, for every seed.
    :param sequences: The number of training sequences, and of test sequences.
    :param steps: The length of each sequence.
    :param bias_scale: The size of the prior's bias. The default gives the printed deviation rate,
        ``‖A0 − A‖₂ / ‖A‖₂ = 0.0049``.
    :returns: The true ``model``, the prior ``A0``, and the data ``train`` and ``test``.
    """
    model = make_paper_model()
    A0 = make_paper_prior(model.A, check_positive("bias_scale", bias_scale, or_zero=True))
    benchmark = make_benchmark(
        model, seed, sequences=sequences, steps=steps, A0=A0, draw_inputs=draw_steering
    )
    return label_as_vehicle(benchmark)
