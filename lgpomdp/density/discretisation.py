"""A density as a finite hidden Markov model, with the part of it that the logs cover."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..errors import InputError, check_count
from .filtering import MAX_CELL_COUNT, MIN_GRID_EXTENT
from .grid import STANDARD_GRID, Grid

MIN_DEFAULT_CELL_COUNT = 64
MAX_BELIEF_ENTRIES = 2**26  # steps × cells: half a gigabyte
# A state is covered under an action if the logs have so many expected transitions from within this
# distance of it, in standard units.
MIN_COVERING_COUNT = 1.0
COVERAGE_RADIUS = 1 / 16


class GridModel(NamedTuple):
    """A scalar state on equally spaced cells, observed with Gaussian noise.

    :ivar states: The midpoint of each cell.
    :ivar transitions: The probabilities ``[action, from, to]``. Each row sums to one.
    :ivar initial_belief: The first state's distribution, before it is observed.
    :ivar obs_std: The standard deviation of the observation noise, which is at least 0.7 cells.
    :ivar is_covered: Whether the logs have a transition from near each cell under each action.
    """

    states: Float[np.ndarray, " cells"]
    transitions: Float[np.ndarray, "actions cells cells"]
    initial_belief: Float[np.ndarray, " cells"]
    obs_std: float
    is_covered: Bool[np.ndarray, "actions cells"]


def build_model_grid(
    bounds: tuple[float, float], fit_cell_count: int, cell_count: int | None
) -> Grid:
    """The window and a margin within ``bounds``, in standard units."""
    low, high = np.clip([-MIN_GRID_EXTENT, MIN_GRID_EXTENT], *bounds).tolist()
    if cell_count is None:
        grid = Grid(low, high, MIN_DEFAULT_CELL_COUNT)
        return grid.refine_to_width(2 / fit_cell_count, MAX_CELL_COUNT)
    if check_count("cell_count", cell_count, 2) > MAX_CELL_COUNT:
        raise InputError(f"cell_count must be at most {MAX_CELL_COUNT}, not {cell_count}.")
    return Grid(low, high, int(cell_count))


def find_covered_cells(
    grid: Grid, visit_counts: Float[np.ndarray, "actions fit_cells"] | None, action_count: int
) -> Bool[np.ndarray, "actions cells"]:
    """Mark the cells of ``grid`` that the logs cover: without ``visit_counts``, the window."""
    if visit_counts is None:
        return np.tile(np.abs(grid.points) <= 1, (action_count, 1))
    fit_points = STANDARD_GRID._replace(cell_count=visit_counts.shape[1]).points
    is_near = np.abs(fit_points[:, None] - grid.points) <= COVERAGE_RADIUS
    return visit_counts @ is_near >= MIN_COVERING_COUNT
