"""Filter and score new observations under learned mixtures."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._typing import FloatArray, SignalArray
from ..data.outliers.isolated import find_isolated_values
from .frame import compute_window
from .grid import MIN_CELL_COUNT, Grid
from .likelihood import GridMatrix, Likelihood
from .mixture import Mixture
from .series import ObservationSeries
from .transition import stack_transitions

MAX_CELL_COUNT = 768
MIN_GRID_EXTENT = 1.5  # the window, and a margin for a state that drifts while it is not observed
# The filter's cell width is obs_std, clipped to these multiples of 1 / fit_cell_count. The fit's
# own cell width is 2 / fit_cell_count.
MIN_CELL_WIDTH_FACTOR = 0.5
MAX_CELL_WIDTH_FACTOR = 1.5
MAX_CORRECTION_DISTANCE = 3  # from the filtered mean to z, in units of the grid's resolution


class Beliefs(NamedTuple):
    """The distribution of each state, given the observations of its sequence up to that step.

    :ivar means: The mean of each state, in the layout of ``z``.
    :ivar stds: The standard deviation of each state, in the layout of ``z``.
    :ivar log_likelihood: The log-density of the observations, summed over all sequences.
    """

    means: SignalArray
    stds: SignalArray
    log_likelihood: float


class FilteredStates(NamedTuple):
    """Each step's filtered moments and log-likelihood term, in standard units."""

    means: Float[np.ndarray, " steps"]
    stds: Float[np.ndarray, " steps"]
    log_terms: Float[np.ndarray, " steps"]


def build_filter_grid(
    series: ObservationSeries, bounds: tuple[float, float], fit_cell_count: int
) -> Grid:
    """A grid that is finer than the fit's, and covers the fit's window and ``series``.

    If `MAX_CELL_COUNT` cells are too few, the grid omits isolated values. These are then explained
    by observation noise from its nearest edge.
    """
    cell_width = max(series.obs_std, MIN_CELL_WIDTH_FACTOR / fit_cell_count)
    cell_width = min(cell_width, MAX_CELL_WIDTH_FACTOR / fit_cell_count)
    extent = np.clip([-MIN_GRID_EXTENT, MIN_GRID_EXTENT], *bounds)

    def cover_values(z: FloatArray) -> Grid:
        low, high = compute_window(np.append(z, 0.0), series.obs_std, bounds)
        coarse_grid = Grid(min(low, extent[0]), max(high, extent[1]), MIN_CELL_COUNT)
        return coarse_grid.refine_to_width(cell_width, MAX_CELL_COUNT)

    grid = cover_values(series.z)
    if grid.cell_width <= cell_width:
        return grid
    return cover_values(series.z[~find_isolated_values(series.z, series.obs_std)])


def _discretise_model(
    mixtures: tuple[Mixture, ...], series: ObservationSeries, fit_cell_count: int
) -> tuple[Likelihood, GridMatrix]:
    grid = build_filter_grid(series, mixtures[0].bounds, fit_cell_count)
    return Likelihood(series, grid), stack_transitions(mixtures, grid)


def compute_log_terms(
    mixtures: tuple[Mixture, ...], series: ObservationSeries, fit_cell_count: int
) -> Float[np.ndarray, " steps"]:
    """Each step's term of the log-likelihood."""
    likelihood, K = _discretise_model(mixtures, series, fit_cell_count)
    return likelihood.compute_log_terms(K)


def filter_states(
    mixtures: tuple[Mixture, ...], series: ObservationSeries, fit_cell_count: int
) -> FilteredStates:
    """Run the grid filter on ``series``."""
    likelihood, K = _discretise_model(mixtures, series, fit_cell_count)
    grid = likelihood.grid
    c, index_means, index_variances = likelihood.run_filter(K, with_moments=True)
    means = grid.low + grid.cell_width * (index_means + 0.5)
    variances = grid.cell_width**2 * np.maximum(index_variances, 0.0)
    # An obs_std below the grid's resolution was increased to it. Near z, correct to first order.
    variance_ratio = (series.obs_std / likelihood.emission_std) ** 2
    is_near = np.abs(series.z - means) < MAX_CORRECTION_DISTANCE * grid.resolution
    means = np.where(is_near, series.z + variance_ratio * (means - series.z), means)
    stds = np.sqrt(np.where(is_near, variance_ratio, 1.0) * variances)
    means = means.clip(*mixtures[0].bounds)
    return FilteredStates(means, stds, likelihood.convert_normalisers(c))
