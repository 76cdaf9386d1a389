"""How far the runs of a setting lie from the paper's readings."""

import numpy as np
import pandas as pd

from .. import published
from ..published import FIGURE_WEIGHT, WEIGHTS

# The difference that counts as one unit of distance. They were fixed before the search ran.
LEVEL_TOLERANCE = 15.0  # nats a sequence: wide, since the sequences' length is not known
GAIN_TOLERANCE = 5.0  # nats a sequence, over MLE
EARLY_TOLERANCE = np.log(3.0)
ONSET_TOLERANCE = np.log(1.5)
MSE_TOLERANCE = np.log(2.0)
CORRELATION_TOLERANCE = 0.1
SCALE_TOLERANCE = 0.2
MAX_RESIDUAL = 5.0  # units; also the residual of a run that diverged
GROUP_TITLES = {
    "total": "all readings",
    "mle": "MLE alone",
    "figure_3": "Figure 3",
    "table_1": "Table 1",
    "figure_5": "Figure 5",
}


def summarise_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Reduce the seeds of each ``setting`` as the paper does, to columns (measure, weight).

    The likelihood and the MSE are means. A mean curve passes the clipping level about when its
    slowest run does. Figure 5 shows one run, for which the median stands.
    """
    groups = runs.groupby(["setting", "alpha"], sort=False)
    columns = {
        "likelihood": groups.likelihood.mean(skipna=False),
        "epoch_10": groups.epoch_10.mean(skipna=False),
        "epoch_100": groups.epoch_100.mean(skipna=False),
        "mse": groups.mse.mean(skipna=False),
        "onset": groups.onset.max(skipna=False),
        "correlation": groups.correlation.median(),
        "scale": groups.scale.median(),
    }
    return pd.DataFrame(columns).unstack("alpha")


def _compute_rms(residuals: pd.DataFrame) -> pd.Series:
    return (residuals.abs().clip(upper=MAX_RESIDUAL).fillna(MAX_RESIDUAL) ** 2).mean(axis=1) ** 0.5


def compute_distances(runs: pd.DataFrame) -> pd.DataFrame:
    """For each setting, the RMS residual of each group of readings, and of the groups together.

    ``mle`` uses only MLE's training curve and MSE, so it cannot select for a gain.
    """
    summary = summarise_runs(runs)
    likelihood = summary.likelihood - pd.Series(published.FINAL_LOG_LIKELIHOODS)
    level = likelihood[[0]] / LEVEL_TOLERANCE
    gain = likelihood[list(WEIGHTS[1:])].sub(likelihood[0], axis=0) / GAIN_TOLERANCE
    early = [
        np.log((summary[f"epoch_{epoch}"][0] / value).where(lambda ratio: ratio > 0))
        / EARLY_TOLERANCE
        for epoch, value in published.EARLY_LOG_LIKELIHOODS.items()
    ]
    onset = np.log(summary.onset / pd.Series(published.ONSET_EPOCHS)) / ONSET_TOLERANCE
    mse = np.log(summary.mse / pd.Series(published.PRINTED_MSE)) / MSE_TOLERANCE
    correlation = summary.correlation[FIGURE_WEIGHT] - published.YAW_RATE_CORRELATION
    scale = summary.scale[FIGURE_WEIGHT] - published.YAW_RATE_SCALE
    groups = {
        "mle": [level, *early, onset[[0]], mse[[0]]],
        "figure_3": [gain, onset[list(WEIGHTS[1:])]],
        "table_1": [mse[list(WEIGHTS[1:])]],
        "figure_5": [correlation / CORRELATION_TOLERANCE, scale / SCALE_TOLERANCE],
    }
    distances = pd.DataFrame(
        {name: _compute_rms(pd.concat(parts, axis=1)) for name, parts in groups.items()}
    )
    return distances.assign(total=_compute_rms(distances)).sort_values("total", kind="stable")
