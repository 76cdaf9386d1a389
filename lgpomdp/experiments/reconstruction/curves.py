"""The seven curves that involve no learned model, as a table with one row for each step."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...linear.inference import kalman_filter
from ...linear.model import Model
from ...linear.simulation import Trajectories
from ...systems import paper

HEADING = 1
YAW_RATE = 3
PLOTTED_STATES = {"1a": HEADING, "4a": HEADING, "4b": HEADING, "5a": YAW_RATE, "5b": YAW_RATE}
PRIOR_PANELS = ("4a", "4b")
# Of a panel's true curves, the one in SimReg's row has the most vertices.
CURVE_NAMES = {
    "1a": "fig1a_true",
    "4a": "fig4a_simreg_true",
    "4b": "fig4b_simreg_true",
    "5a": "fig5a_simreg_true",
    "5b": "fig5b_simreg_true",
    "4a prior": "fig4a_prior_model",
    "4b prior": "fig4b_prior_model",
}
STEPS = np.arange(paper.FIGURE_STEP_COUNT)
# Values by step, read from Figures 4 and 5 of Yang, Chen and Li (2022), and rounded.
QUOTED_POINTS = {
    "4a": {1: -0.48852, 100: -0.49589, 299: -0.50368},
    "4a prior": {1: -0.46532, 200: -0.36797, 299: -0.28926},
    "5b": {1: 0.08741, 100: 0.06219, 299: 0.06316},
}
QUOTED_TOLERANCE = 5e-6  # half of the last decimal


def index_by_step(curve: pd.Series) -> pd.Series:
    """Index a curve of `read_curves` by step, with NaN where it has no vertex."""
    return curve.set_axis(np.rint(curve.index / paper.TIME_STEP).astype(int)).reindex(STEPS)


def tabulate_published_curves(curves: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Select the columns of `CURVE_NAMES` from the result of `read_curves`."""
    return pd.DataFrame({key: index_by_step(curves[name]) for key, name in CURVE_NAMES.items()})


def filter_heading(model: Model, run: Trajectories) -> Float[np.ndarray, " T"]:
    """Estimate the heading as Figure 4's "prior model" does, without the observation at step 0."""
    y = run.y.copy()
    y[0] = np.nan
    return kalman_filter(model, y, run.u).means[:, HEADING]


def tabulate_runs(runs: Mapping[str, Trajectories], prior_model: Model) -> pd.DataFrame:
    """Compute the curves of ``runs``, which are keyed by panel."""
    return pd.DataFrame(
        {panel: run.x[:, PLOTTED_STATES[panel]] for panel, run in runs.items()}
        | {
            f"{panel} prior": filter_heading(prior_model, run)
            for panel, run in runs.items()
            if panel in PRIOR_PANELS
        }
    )


def regenerate_curves(model: Model | None = None) -> pd.DataFrame:
    """Compute the seven curves for ``model``. The default is the paper's plant."""
    model = model or paper.make_paper_model()
    runs = {panel: paper.simulate_figure_run(panel, model) for panel in PLOTTED_STATES}
    A0 = paper.make_paper_prior(model.A, paper.FIGURE_BIAS_SCALE)
    return tabulate_runs(runs, model.replace(A=A0))


def compare_quoted_points(computed: pd.DataFrame) -> pd.Series:
    """Return ``computed`` minus each of `QUOTED_POINTS`, by curve and step."""
    return pd.Series(
        {
            (name, step): computed[name][step] - value
            for name, points in QUOTED_POINTS.items()
            for step, value in points.items()
        }
    )


def compute_residuals(computed: pd.DataFrame, published: pd.DataFrame) -> Float[np.ndarray, " n"]:
    """Return ``computed − published`` at the vertices of the columns of ``published``."""
    values = published.to_numpy()
    return (computed[published.columns].to_numpy() - values)[~np.isnan(values)]


def compute_rms(values: Float[np.ndarray, " n"] | pd.Series) -> float:
    """Return the root mean square of the ``values`` that are not NaN."""
    return float(np.sqrt(np.nanmean(np.square(values))))
