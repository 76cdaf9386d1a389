"""The report's figures, as data URIs. Column names appear only in the HTML captions."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import plots
from .._typing import BoolArray, FloatArray, IndexArray
from ..evaluation.marginals import DEFAULT_LEVEL, Marginals, get_normal_quantile
from ..tables import Log
from .filtering import FilteredLog

MAX_BIN_COUNT = 1000  # a longer signal is drawn as the extremes of each bin
MAX_RESIDUAL_MARKERS = 5000
MAX_OUTLIER_MARKERS = 1000
OUTLIER_THRESHOLD = 4.0  # standard deviations
MAX_DETAIL_STEPS = 400
MAX_MARKED_SEQUENCES = 30  # with more, the boundaries between sequences are not drawn
MAX_AXIS_EXTENSION = 3  # beyond the data on each side, as a multiple of their range
AXIS_MARGIN = 0.15  # as a fraction of the data's range
BAND_OPACITY = 0.2
POLE_ERROR_BAR_STDS = 2

_ALL_ROWS = slice(None)
_STYLE = plots.STYLE | {"font.size": 12, "legend.fontsize": 11, "lines.linewidth": 1.2}


class Panel(NamedTuple):
    """One comparison of the data with a prediction, over some ``rows`` of the log."""

    title: str
    prediction: Marginals
    rows: slice = _ALL_ROWS


def _encode_figure(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def _compute_envelope(
    x: FloatArray, lower: FloatArray, upper: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the start, minimum and maximum of each bin, so that downsampling keeps spikes."""
    starts = np.arange(0, len(x), -(-len(x) // MAX_BIN_COUNT))
    return x[starts], np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts)


def _downsample_signal(x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
    x, minima, maxima = _compute_envelope(x, y, y)
    return np.repeat(x, 2), np.column_stack([minima, maxima]).ravel()


def _select_residual_rows(residuals: FloatArray) -> IndexArray:
    """Return evenly spaced rows, which show the distribution, and those of the largest outliers."""
    observed = np.flatnonzero(~np.isnan(residuals))
    outliers = np.flatnonzero(np.abs(residuals) > OUTLIER_THRESHOLD)
    outliers = outliers[np.argsort(-np.abs(residuals[outliers]))[:MAX_OUTLIER_MARKERS]]
    return np.union1d(observed[:: 1 + len(observed) // MAX_RESIDUAL_MARKERS], outliers)


def _plot_comparison(axes: Axes, x: FloatArray, y: FloatArray, prediction: Marginals) -> None:
    """Plot data and a prediction. The data bound the axis limits, since a free run may diverge."""
    band = prediction.compute_band()
    axes.plot(*_downsample_signal(x, y), ".", color=plots.GREY, markersize=4, label="data")
    axes.plot(*_downsample_signal(x, prediction.mean), color=plots.RED, label="model")
    axes.fill_between(
        *_compute_envelope(x, *band),
        color=plots.RED,
        alpha=BAND_OPACITY,
        linewidth=0,
        label="95% band",
    )
    is_missing = np.isnan(y)
    observed = y[~is_missing]
    if len(observed) and (data_range := np.ptp(observed)):
        values = np.concatenate([observed, prediction.mean, *(limit[is_missing] for limit in band)])
        extension = MAX_AXIS_EXTENSION * data_range
        values = values.clip(observed.min() - extension, observed.max() + extension)
        margin = AXIS_MARGIN * data_range
        axes.set_ylim(np.nanmin(values) - margin, np.nanmax(values) + margin)


def _plot_residuals(axes: Axes, x: FloatArray, residuals: FloatArray) -> None:
    rows = _select_residual_rows(residuals)
    axes.plot(x[rows], residuals[rows], ".", color=plots.BLUE, markersize=2)
    quantile = get_normal_quantile(DEFAULT_LEVEL)
    axes.axhspan(-quantile, quantile, color=plots.RED, alpha=BAND_OPACITY, linewidth=0)


def _get_time_axis(log: Log) -> tuple[FloatArray, str]:
    """Return the horizontal coordinate of each step, and the axis label."""
    if len(log.data.y.lengths) > 1:
        return np.arange(len(log.places), dtype=float), "step, with the sequences end to end"
    label = "seconds" if "date" in log.places else "time" if log.dt else "step"
    return log.places.time.to_numpy(), label


def select_detail_rows(log: Log, is_selected: BoolArray) -> slice:
    """Return the first selected rows of the sequence that has the most of them."""
    counts = np.add.reduceat(is_selected, log.data.y.starts, dtype=int)
    start = log.data.y.starts[counts.argmax()]
    start += is_selected[start:].argmax()
    return slice(start, start + min(counts.max(), MAX_DETAIL_STEPS))


@mpl.rc_context(_STYLE)
def render_output_figure(filtered: FilteredLog, output_index: int, panels: Sequence[Panel]) -> str:
    """Draw ``panels`` for one output, and below them its standardised one-step errors."""
    outputs = filtered.log.data.y
    x, x_label = _get_time_axis(filtered.log)
    y = outputs.values[:, output_index]
    figure, axes_grid = plots.make_panels(len(panels) + 1, squeeze=False)
    *panel_axes, residual_axes = axes_grid[:, 0]
    full_length_axes = [residual_axes]
    for axes, panel in zip(panel_axes, panels, strict=True):
        mean, std = (
            np.where(filtered.is_warmup, np.nan, moment[:, output_index])[panel.rows]
            for moment in panel.prediction
        )
        _plot_comparison(axes, x[panel.rows], y[panel.rows], Marginals(mean, std))
        axes.set_title(panel.title)
        if panel.rows == _ALL_ROWS:
            full_length_axes.append(axes)
    one_step = filtered.one_step
    residuals = (y - one_step.mean[:, output_index]) / one_step.std[:, output_index]
    _plot_residuals(residual_axes, x, residuals)
    residual_axes.set(title="One-step errors, in standard deviations", xlabel=x_label)
    if len(outputs.lengths) <= MAX_MARKED_SEQUENCES:
        for axes in full_length_axes:
            for start in outputs.starts[1:]:
                axes.axvline(x[start], color=plots.GREY, linewidth=0.6)
    plots.add_legend(figure)
    return _encode_figure(figure)


@mpl.rc_context(_STYLE)
def render_pole_figure(poles: pd.DataFrame) -> str:
    """Draw `Result.pole_table` with error bars, and the unit circle."""
    figure = Figure(figsize=(3.6, 3.4), layout="constrained")
    axes = figure.subplots()
    angles = np.linspace(0, 2 * np.pi, 200)
    axes.plot(np.cos(angles), np.sin(angles), color=plots.GREY)
    axes.errorbar(
        poles["real"],
        poles["imaginary"],
        xerr=POLE_ERROR_BAR_STDS * poles["real std"],
        yerr=POLE_ERROR_BAR_STDS * poles["imaginary std"],
        fmt="x",
        markersize=8,
        color=plots.RED,
    )
    limits = np.array([-1.15, 1.15]) * max(1.0, poles["modulus"].max())
    axes.set(aspect="equal", xlim=limits, ylim=limits, xlabel="real", ylabel="imaginary")
    return _encode_figure(figure)
