"""Measure a trained model as the paper's figures can be measured."""

import functools

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...errors import ModelError
from ...linear.inference import kalman_filter, log_likelihood
from ...linear.model import Model
from ...linear.simulation import Trajectories, simulate
from ...systems.benchmark import Benchmark
from ...systems.paper import FIGURE_STEP_COUNT, make_paper_model, simulate_figure_run
from ...systems.vehicle import STEERING_STD
from ..published import EARLY_LOG_LIKELIHOODS, EPOCH_COUNT, FINAL_EPOCH_COUNT, ONSET_LOG_LIKELIHOOD
from ..readings import compare_estimate

HEADING = 1
YAW_RATE = 3
CURVE_MEASURES = ("likelihood", "epoch_10", "epoch_100", "onset", "jitter")
MODEL_MEASURES = ("gap", "mse", "correlation", "scale", "error", "white_correlation")
WHITE_PANEL = "white"


@functools.cache
def get_run(panel: str) -> Trajectories:
    """The run of one of the paper's panels, or for `WHITE_PANEL` one under white steering."""
    if panel != WHITE_PANEL:
        return simulate_figure_run(panel)
    rng = np.random.default_rng(0)
    u = STEERING_STD * rng.standard_normal((FIGURE_STEP_COUNT, 1))
    return simulate(make_paper_model(), u, seed=rng)


def filter_run(model: Model, panel: str) -> Float[np.ndarray, "T-1 n"]:
    """The filtered states from step 1. Like the paper's filter, it skips the first observation."""
    run = get_run(panel)
    y = np.vstack([np.full(model.n_outputs, np.nan), run.y[1:]])
    return kalman_filter(model, y, run.u).means[1:]


def measure_curve(curve: pd.Series) -> dict[str, float]:
    """Measure the mean log-likelihood of a training sequence, indexed by epoch.

    :returns: ``likelihood``, the mean over the last tenth; ``epoch_10`` and ``epoch_100``;
        ``onset``, the first epoch above the level at which Figure 3 is clipped, or NaN; and
        ``jitter``, the median absolute change between checkpoints in the second half.
    """
    final_count = len(curve) * FINAL_EPOCH_COUNT // EPOCH_COUNT
    values = curve.to_numpy()
    with np.errstate(all="ignore"):
        return {
            "likelihood": values[-final_count:].mean(),
            **{f"epoch_{epoch}": curve.get(epoch, np.nan) for epoch in EARLY_LOG_LIKELIHOODS},
            "onset": float(curve.index[values > ONSET_LOG_LIKELIHOOD].min()),
            "jitter": np.median(np.abs(np.diff(values[len(values) // 2 :]))),
        }


def measure_model(
    model: Model, P: Float[np.ndarray, "n n"], benchmark: Benchmark
) -> dict[str, float]:
    """Return `MODEL_MEASURES`, which are NaN if the filter overflows.

    ``gap`` is on the test sequences, in nats a step. ``mse`` is the heading's on Figure 4a's run.
    ``correlation``, ``scale`` and ``error`` compare ``P x̂`` with the yaw rate on Figure 5a's run,
    and ``white_correlation`` does so under white steering.
    """
    test = benchmark.test
    try:
        gap = log_likelihood(benchmark.model, test.y, test.u) - log_likelihood(
            model, test.y, test.u
        )
        heading = filter_run(model, "4a") @ model.C[HEADING]
        estimate = filter_run(model, "5a") @ P[YAW_RATE]
        white_estimate = filter_run(model, WHITE_PANEL) @ P[YAW_RATE]
    except ModelError:
        return dict.fromkeys(MODEL_MEASURES, np.nan)
    with np.errstate(all="ignore"):
        yaw_rate = compare_estimate(estimate, get_run("5a").x[1:, YAW_RATE])
        white_yaw_rate = compare_estimate(white_estimate, get_run(WHITE_PANEL).x[1:, YAW_RATE])
        return {
            "gap": gap / test.u.size,
            "mse": compare_estimate(heading, get_run("4a").x[1:, HEADING])["mse"],
            "correlation": yaw_rate["correlation"],
            "scale": yaw_rate["scale"],
            "error": yaw_rate["relative_error"],
            "white_correlation": white_yaw_rate["correlation"],
        }
