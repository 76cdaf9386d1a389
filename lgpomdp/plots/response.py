"""Step and Bode plots with pointwise confidence bands.

The figures are independent of pyplot, and no function here changes ``rcParams``.
"""

import io
import textwrap
from collections.abc import Sequence
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
lazy import pandas as pd

from .._typing import FloatArray
from ..errors import InputError
from ..linear.model import Model
from ..linear.response import compute_frequency_response, compute_step_response
from ..linear.validation import validate_names
from . import BAND_OPACITY, BLUE, GREY, PAGE_WIDTH

MAX_DEFAULT_INPUT_COUNT = 4
MAX_DEFAULT_OUTPUT_COUNT = 6
PANEL_WIDTH = 3.0  # inches
STEP_PANEL_HEIGHT = 1.9
BODE_PANEL_HEIGHT = 1.5
MARGIN_HEIGHT = 1.2
LABEL_WIDTH = 20  # characters per line
MAX_MAGNITUDE_BAND_RATIO = 100.0  # the delta method does not hold for a wider band
MAX_PHASE_BAND_DEGREES = 180.0
PHASE_TICK_STEPS = (1, 1.8, 3.6, 4.5, 9, 10)  # for ticks at multiples of 45 degrees

type Selection = Sequence[str | int] | str | int | None


class NotebookFigure(Figure):
    """A figure that Jupyter displays even if pyplot has not registered its formatter.

    :ivar table: The plotted values, if the plotting function provides them.
    """

    table: pd.DataFrame | None = None

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


class _Channels(NamedTuple):
    """The inputs or the outputs that a figure shows."""

    indices: list[int]
    names: list[str]
    truncation_note: str | None


def _select_channels(
    parameter: str, names: Sequence[str] | None, count: int, selection: Selection, max_count: int
) -> _Channels:
    """Resolve ``selection``, or else take the first ``max_count`` of ``parameter``."""
    symbol = "u" if parameter == "inputs" else "y"
    names = validate_names(parameter, names, count) or [f"{symbol}{i}" for i in range(count)]
    if selection is None:
        note = f"first {max_count} of {count} {parameter}" if count > max_count else None
        return _Channels(list(range(min(count, max_count))), names[:max_count], note)
    indices = []
    for key in [selection] if isinstance(selection, str | int | np.integer) else selection:
        if isinstance(key, str) and key in names:
            indices.append(names.index(key))
        elif isinstance(key, Integral) and 0 <= int(key) < count:
            indices.append(int(key))
        else:
            raise InputError(
                f"selected_{parameter} contains {key!r}, which is neither one of {names} nor an "
                f"index from 0 to {count - 1}."
            )
    if not indices:
        raise InputError(f"selected_{parameter} is empty.")
    return _Channels(indices, [names[index] for index in indices], None)


def _compute_normal_quantile(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(scipy.special.ndtri((1 + level) / 2))


def _wrap_label(name: str) -> str:
    return textwrap.fill(name, LABEL_WIDTH)


def _make_grid(
    title: str,
    band_level: float | None,
    inputs: _Channels,
    outputs: _Channels,
    row_suffixes: Sequence[str],
    panel_height: float,
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its labelled axes, indexed by output, row suffix and input."""
    row_labels = [_wrap_label(name) + suffix for name in outputs.names for suffix in row_suffixes]
    width = max(PAGE_WIDTH, PANEL_WIDTH * len(inputs.names))
    height = MARGIN_HEIGHT + panel_height * len(row_labels)
    figure = NotebookFigure(figsize=(width, height), layout="constrained", facecolor="white")
    grid = figure.subplots(len(row_labels), len(inputs.names), sharex=True, squeeze=False)
    if band_level is not None:
        title += f" with {100 * band_level:g}% pointwise confidence band"
    notes = [note for note in (outputs.truncation_note, inputs.truncation_note) if note]
    if notes:
        title += f"\n({', '.join(notes)})"
    figure.suptitle(title, usetex=False)
    for axes, name in zip(grid[0], inputs.names, strict=True):
        axes.set_title(_wrap_label(f"From {name}"), size="medium", parse_math=False, usetex=False)
    for axes, label in zip(grid[:, 0], row_labels, strict=True):
        axes.set_ylabel(label, parse_math=False, usetex=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=GREY, alpha=BAND_OPACITY)
    figure.align_ylabels(grid[:, 0])
    return figure, grid.reshape(len(outputs.names), len(row_suffixes), -1)


def _plot_curve(axes: Axes, x: FloatArray, y: FloatArray) -> None:
    axes.plot(x, y, color=BLUE, marker="o" if len(x) == 1 else "", label="estimate")


def _fill_band(axes: Axes, x: FloatArray, low: FloatArray, high: FloatArray) -> None:
    axes.fill_between(x, low, high, color=BLUE, alpha=BAND_OPACITY, linewidth=0, label="band")


def plot_step_response(
    model: Model,
    dynamics_factor: ArrayLike | None = None,
    *,
    dt: float | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    steps: int | None = None,
    level: float = 0.95,
    selected_inputs: Selection = None,
    selected_outputs: Selection = None,
) -> Figure:
    """Plot the change in each output (rows) after a unit step in each input (columns).

    :param model: A model with at least one input.
    :param dynamics_factor: The change in ``[[A, B], [C, D]]`` for each of r standard normal
        variables, of shape ``(n + q, n + p, r)``. None draws no band.
    :param dt: The sampling interval. None measures time in steps.
    :param inputs: The names of all inputs. The default is ``u0``, ``u1`` and so on.
    :param outputs: The names of all outputs. The default is ``y0``, ``y1`` and so on.
    :param steps: The number of samples. None chooses it from the poles.
    :param level: The confidence level of the band.
    :param selected_inputs: Names or indices of the inputs to show. None shows the first four.
    :param selected_outputs: Names or indices of the outputs to show. None shows the first six.
    :returns: A Matplotlib figure, whose title states if inputs or outputs were left out.
    :raises ModelError: If the model has no inputs, or the response overflows.
    """
    quantile = _compute_normal_quantile(level)
    response = compute_step_response(model, dynamics_factor, dt=dt, steps=steps)
    columns = _select_channels(
        "inputs", inputs, model.n_inputs, selected_inputs, MAX_DEFAULT_INPUT_COUNT
    )
    rows = _select_channels(
        "outputs", outputs, model.n_outputs, selected_outputs, MAX_DEFAULT_OUTPUT_COUNT
    )
    band_level = None if response.stds is None else level
    figure, grid = _make_grid("Step response", band_level, columns, rows, [""], STEP_PANEL_HEIGHT)
    for row, output_index in enumerate(rows.indices):
        for axes, input_index in zip(grid[row, 0], columns.indices, strict=True):
            values = response.values[:, output_index, input_index]
            _plot_curve(axes, response.times, values)
            axes.axhline(0, color=GREY, linewidth=0.8, zorder=1)
            if response.stds is not None:
                half_width = quantile * response.stds[:, output_index, input_index]
                _fill_band(axes, response.times, values - half_width, values + half_width)
    for axes in grid[-1, -1]:
        axes.set_xlabel("Time (steps)" if dt is None else "Time")
    return figure


def plot_frequency_response(
    model: Model,
    dynamics_factor: ArrayLike | None = None,
    *,
    dt: float | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    frequencies: ArrayLike | None = None,
    level: float = 0.95,
    selected_inputs: Selection = None,
    selected_outputs: Selection = None,
) -> Figure:
    """Draw a Bode plot: a magnitude row and a phase row per output, and a column per input.

    The magnitude's band is symmetric on its logarithmic axis. Bands are cut off at a factor of 100
    in magnitude and at 180 degrees in phase, where the response is in effect undetermined.

    :param model: A model with at least one input.
    :param dynamics_factor: The change in ``[[A, B], [C, D]]`` for each of r standard normal
        variables, of shape ``(n + q, n + p, r)``. None draws no band.
    :param dt: The sampling interval. None measures time in steps.
    :param inputs: The names of all inputs. The default is ``u0``, ``u1`` and so on.
    :param outputs: The names of all outputs. The default is ``y0``, ``y1`` and so on.
    :param frequencies: Angular frequencies in ``(0, π / dt]``. None chooses them from the poles.
    :param level: The confidence level of the bands.
    :param selected_inputs: Names or indices of the inputs to show. None shows the first four.
    :param selected_outputs: Names or indices of the outputs to show. None shows the first six.
    :returns: A Matplotlib figure, whose title states if inputs or outputs were left out.
    :raises ModelError: If the model has no inputs.
    """
    quantile = _compute_normal_quantile(level)
    response = compute_frequency_response(model, dynamics_factor, dt=dt, frequencies=frequencies)
    columns = _select_channels(
        "inputs", inputs, model.n_inputs, selected_inputs, MAX_DEFAULT_INPUT_COUNT
    )
    rows = _select_channels(
        "outputs", outputs, model.n_outputs, selected_outputs, MAX_DEFAULT_OUTPUT_COUNT
    )
    band_level = None if response.phase_stds is None else level
    suffixes = ["\nmagnitude", "\nphase (degrees)"]
    figure, grid = _make_grid(
        "Frequency response", band_level, columns, rows, suffixes, BODE_PANEL_HEIGHT
    )
    order = np.argsort(response.frequencies)
    x = response.frequencies[order]
    grid[0, 0, 0].set_xscale("log")
    for row, output_index in enumerate(rows.indices):
        for column, input_index in enumerate(columns.indices):
            magnitude_axes, phase_axes = grid[row, :, column]
            entry = (order, output_index, input_index)
            magnitudes = response.magnitudes[entry]
            phases = np.degrees(response.phases[entry])
            _plot_curve(magnitude_axes, x, magnitudes)
            _plot_curve(phase_axes, x, phases)
            if not (magnitudes > 0).any():  # a logarithmic axis cannot show a zero gain
                phase_axes.set_yticks([])
                continue
            magnitude_axes.set_yscale("log")
            phase_axes.yaxis.set_major_locator(MaxNLocator(5, steps=PHASE_TICK_STEPS))
            if response.magnitude_stds is None or response.phase_stds is None:
                continue
            relative_stds = response.magnitude_stds[entry] / magnitudes
            ratio = np.exp(np.minimum(quantile * relative_stds, np.log(MAX_MAGNITUDE_BAND_RATIO)))
            _fill_band(magnitude_axes, x, magnitudes / ratio, magnitudes * ratio)
            half_width = np.degrees(quantile * response.phase_stds[entry])
            half_width = np.minimum(half_width, MAX_PHASE_BAND_DEGREES)
            _fill_band(phase_axes, x, phases - half_width, phases + half_width)
    for axes in grid[-1, -1]:
        axes.set_xlabel("Frequency (rad/step)" if dt is None else "Frequency (rad/time unit)")
    return figure
