"""What the paper's learned models did, measured from the curves of its Figures 3, 4 and 5."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..systems.paper import FIGURE_STEP_COUNT, TIME_STEP

TRAINING_CURVES = {0.0: "fig3a_mle"} | {
    weight: f"fig3b_a{weight:g}" for weight in (0.01, 0.1, 1.0, 10.0, 100.0)
}
FINAL_EPOCHS = np.arange(900, 1000)
PLOTTED_TIMES = TIME_STEP * np.arange(1, FIGURE_STEP_COUNT)


def interpolate_curve(curve: pd.Series, x: Float[np.ndarray, " T"]) -> Float[np.ndarray, " T"]:
    """Evaluate the plotted line at ``x``, which need not be among its vertices."""
    return np.interp(x, curve.index, curve)


def compare_estimate(
    estimate: Float[np.ndarray, " T"], truth: Float[np.ndarray, " T"]
) -> dict[str, float]:
    """Compare an estimated signal with the true one.

    :returns: The ``mse``; the ``correlation``; the ``scale``, which is the least-squares factor in
        ``estimate ≈ scale truth``; and the ``relative_error``, the RMS error over the true RMS.
    """
    mse = np.mean((estimate - truth) ** 2)
    return {
        "mse": float(mse),
        "correlation": float(np.corrcoef(estimate, truth)[0, 1]),
        "scale": float(estimate @ truth / (truth @ truth)),
        "relative_error": float(np.sqrt(mse / np.mean(truth**2))),
    }


def measure_training_curves(curves: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Measure Figure 3 in the result of `read_curves`.

    :returns: For each weight, ``final_log_likelihood``, the mean over the last 100 epochs, and
        ``first_epoch``, at which the curve first exceeds the level of −155 where it is cut.
    """
    rows = {
        weight: {
            "final_log_likelihood": interpolate_curve(curves[name], FINAL_EPOCHS).mean(),
            "first_epoch": int(np.ceil(curves[name].index[0])),
        }
        for weight, name in TRAINING_CURVES.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("alpha")


def measure_estimates(curves: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Measure Figures 1a and 4 (heading) and 5 (yaw rate) in the result of `read_curves`.

    :returns: The values of `compare_estimate`, indexed by panel and model, as in ("4a", "mle").
    """
    pairs = {("1a", "mle"): ("fig1a_mle", "fig1a_true")}
    for name in curves:
        if name.endswith("_model"):
            panel, model, _ = name.removeprefix("fig").split("_")
            # Of a panel's true curves, the one in SimReg's row has the most vertices.
            pairs[panel, model] = (name, f"fig{panel}_simreg_true")
    rows = {
        key: compare_estimate(*(interpolate_curve(curves[name], PLOTTED_TIMES) for name in names))
        for key, names in pairs.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["panel", "model"])
