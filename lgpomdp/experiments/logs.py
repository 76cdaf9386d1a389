"""Fits to real logs, scored on held-out data."""

import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.signal
from jaxtyping import Float
lazy import statsmodels.datasets
lazy from statsmodels.tsa.ar_model import ar_select_order

from .._typing import FloatArray
from ..evaluation.forecasting import free_run
from ..learn.priors.physical import PhysicalPrior
from ..learn.result import Result
from ..learn.simreg.fit import fit_simreg
from ..linear.inference import kalman_filter
from ..linear.model import Model
from ..metrics import Interval, compute_mean_interval
from ..systems.heater import Run
from ..systems.race_car import Windows

MAX_ARX_LAGS = 30
MAX_AR_LAGS = 12


def compute_rmse(estimate: FloatArray, truth: FloatArray | float) -> float:
    """Return the root mean square error, ignoring NaN."""
    return float(np.sqrt(np.nanmean((estimate - truth) ** 2)))


def estimate_lateral_speed(result: Result, windows: Windows) -> Float[np.ndarray, "N T"]:
    """Return the first filtered state of each window, after SimReg's ``P`` if there is one."""
    states = kalman_filter(result.model_for(), windows.y, windows.u).means
    return states[..., 0] if result.P is None else states @ result.P[0]


def fit_simreg_seeds(train: Windows, start: Model, alpha: float, seeds: range) -> list[Result]:
    """Run the paper's method once for each seed, from ``start``, whose ``A`` is also its prior."""
    return [
        fit_simreg(train.y, train.u, A0=start.A, alpha=alpha, start=start, seed=seed)
        for seed in seeds
    ]


def _compute_rmse_interval(mean_squares: Float[np.ndarray, " N"]) -> Interval:
    return Interval(*np.sqrt(np.clip(compute_mean_interval(mean_squares), 0, None)).tolist())


def compute_window_errors(results: Sequence[Result], test: Windows) -> Float[np.ndarray, " N"]:
    """Return each window's mean squared error in the lateral speed, pooled over ``results``."""
    errors = [estimate_lateral_speed(result, test) - test.lateral_speed for result in results]
    return np.square(errors).mean((0, 2))


def score_car_fits(fits: Mapping[str, Sequence[Result]], test: Windows) -> pd.DataFrame:
    """Tabulate RMSEs with intervals over the windows, pooling each method's fits.

    The first row is the baseline without a model: a lateral speed of zero, and the last yaw rate.
    """
    mean_squares = {
        "No model": ((test.lateral_speed**2).mean(1), (np.diff(test.y[..., 0]) ** 2).mean(1))
    }
    for name, results in fits.items():
        residuals = np.array([result.predict(test.y, test.u).mean - test.y for result in results])
        yaw_rate_errors = (residuals[:, :, 1:, 0] ** 2).mean((0, 2))
        mean_squares[name] = (compute_window_errors(results, test), yaw_rate_errors)
    rows = [list(map(_compute_rmse_interval, pair)) for pair in mean_squares.values()]
    columns = ["Lateral speed (m/s)", "Next yaw rate (rad/s)"]
    return pd.DataFrame(rows, pd.Index(mean_squares, name="Method"), columns)


def forecast_heater(
    prior: PhysicalPrior, result: Result | None, run: Run
) -> Float[np.ndarray, "T 1"]:
    """Forecast the temperature from the power and the first reading, by ``result`` or ``prior``.

    Each per-sequence parameter is set to the first reading.
    """
    values = {estimate.name: estimate.value for estimate in (result.estimates if result else ())}
    for name, parameter in prior.parameters.items():
        if parameter.per_sequence:
            values[name] = run.initial_temperature
    return free_run(prior.model(values), run.u).mean


class ArxModel(NamedTuple):
    """The output as a linear function of the previous outputs and inputs, and a constant."""

    weights: Float[np.ndarray, " 2*lags+1"]
    is_relative: bool  # whether the output is measured from the first reading

    def forecast(self, run: Run) -> Float[np.ndarray, "T 1"]:
        """Forecast from the inputs alone, with all earlier outputs equal to the first reading."""
        output_weights, input_weights = np.split(self.weights[:-1], 2)
        offset = run.initial_temperature if self.is_relative else 0.0
        denominator = np.append(1, -output_weights)
        forcing = scipy.signal.lfilter(np.append(0, input_weights), 1, run.u[:, 0])
        forcing += self.weights[-1]
        earlier_outputs = np.full(len(output_weights), run.initial_temperature - offset)
        initial_state = scipy.signal.lfiltic(1, denominator, earlier_outputs)
        return offset + scipy.signal.lfilter(1, denominator, forcing, zi=initial_state)[0][:, None]


def fit_arx(runs: Sequence[Run], lag_count: int, *, relative: bool) -> ArxModel:
    """Fit by least squares; if ``relative``, to the outputs minus each run's first reading."""
    blocks = []
    for run in runs:
        y, u = (
            np.lib.stride_tricks.sliding_window_view(signal[:, 0], lag_count + 1)[:, ::-1]
            for signal in (run.y - run.initial_temperature if relative else run.y, run.u)
        )
        blocks.append(np.column_stack([y, u[:, 1:], np.ones(len(y))]))
    table = np.concatenate(blocks)
    table = table[np.isfinite(table).all(1)]
    return ArxModel(np.linalg.lstsq(table[:, 1:], table[:, 0])[0], relative)


def select_arx(runs: Sequence[Run], *, relative: bool) -> ArxModel:
    """Fit with the number of lags that minimises the forecast error on the training runs."""
    models = (fit_arx(runs, count, relative=relative) for count in range(1, MAX_ARX_LAGS + 1))
    return min(
        models, key=lambda arx: sum(compute_rmse(arx.forecast(run), run.y) ** 2 for run in runs)
    )


def score_heater_forecasts(
    forecasts: Mapping[str, Sequence[FloatArray]], runs: Sequence[Run]
) -> pd.DataFrame:
    """Tabulate each method's RMSE on each run, and on all together."""
    errors = {
        name: [compute_rmse(mean, run.y) for mean, run in zip(means, runs, strict=True)]
        for name, means in forecasts.items()
    }
    table = pd.DataFrame(errors, index=[run.name for run in runs]).T
    return table.assign(both=np.sqrt((table**2).mean(axis=1))).rename_axis("Method")


def load_yearly_series(name: str) -> pd.Series:
    """Load ``"nile"`` or ``"sunspots"``, which ship with statsmodels."""
    table = getattr(statsmodels.datasets, name).load_pandas().data
    years = pd.Index(table.iloc[:, 0].astype(int), name="year")
    return pd.Series(table.iloc[:, 1].to_numpy(), index=years, name=name)


def score_yearly_fit(series: pd.Series, last_year: int, result: Result) -> pd.Series:
    """Return one-step RMSEs after ``last_year``, for ``result`` and three baselines."""
    values = series.to_numpy()
    train_count = int((series.index <= last_year).sum())
    autoregression = ar_select_order(values[:train_count], maxlag=MAX_AR_LAGS, ic="aic").model.fit()
    predictions = {
        "This fit": result.predict(values).mean[train_count:, 0],
        "Autoregression": autoregression.apply(values).predict(train_count, len(values) - 1),
        "Last year's value": values[train_count - 1 : -1],
        "The training mean": values[:train_count].mean(),
    }
    return pd.Series(
        {name: compute_rmse(mean, values[train_count:]) for name, mean in predictions.items()}
    )


def run_command(line: str) -> None:
    """Run an ``lgpomdp`` command line and print its output.

    Unlike a notebook's ``!``, this uses the notebook's own Python, and raises if the command fails.
    """
    process = subprocess.run(
        [sys.executable, "-m", *shlex.split(line)], capture_output=True, text=True
    )
    if process.returncode:
        raise RuntimeError(f"{line} failed: {process.stderr}")
    print(process.stdout, end="")
