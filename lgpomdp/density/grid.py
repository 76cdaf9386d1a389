"""A grid of cell midpoints, on which integrals over the state become sums."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._typing import FloatArray

MIN_CELL_COUNT = 32
# In cell widths. The midpoint rule integrates a Gaussian with this standard deviation to 1e-4,
# for any mean.
MIN_RESOLVED_STD = 0.7


def compute_normal_pdf(
    x: FloatArray, mean: FloatArray | float, std: FloatArray | float
) -> FloatArray:
    """The Gaussian density at ``x``. The arguments broadcast."""
    with np.errstate(over="ignore"):
        return np.exp(-0.5 * ((x - mean) / std) ** 2) / (std * math.sqrt(2 * math.pi))


class Grid(NamedTuple):
    """``cell_count`` equal cells between ``low`` and ``high``."""

    low: float
    high: float
    cell_count: int

    @property
    def cell_width(self) -> float:
        return (self.high - self.low) / self.cell_count

    @property
    def points(self) -> Float[np.ndarray, " cells"]:
        """The midpoint of each cell."""
        return self.low + self.cell_width * (np.arange(self.cell_count) + 0.5)

    @property
    def resolution(self) -> float:
        """The standard deviation of the narrowest Gaussian that the grid integrates accurately."""
        return MIN_RESOLVED_STD * self.cell_width

    def compute_index[Value: (float, FloatArray)](self, x: Value) -> Value:
        """The fractional cell index of ``x``, which is zero at the first midpoint."""
        return (x - self.low) / self.cell_width - 0.5

    def refine(self) -> Grid:
        """The grid with the next cell count of 32, 48, 64, 96, 128, ... Each compiles once."""
        if self.cell_count % 3 == 0:
            return self._replace(cell_count=self.cell_count * 4 // 3)
        return self._replace(cell_count=self.cell_count * 3 // 2)

    def refine_to_width(self, max_cell_width: float, max_cell_count: int) -> Grid:
        """Refine until the cells are at most ``max_cell_width`` wide, or ``max_cell_count``."""
        grid = self
        while grid.cell_width > max_cell_width and grid.cell_count < max_cell_count:
            grid = grid.refine()
        return grid

    def discretise_gaussian(self, mean: float, std: float) -> Float[np.ndarray, " cells"]:
        """Each cell's probability under a Gaussian that is truncated to the grid."""
        exponent = -0.5 * ((self.points - mean) / max(std, self.resolution)) ** 2
        weights = np.exp(exponent - exponent.max())
        return weights / weights.sum()


STANDARD_GRID = Grid(-1.0, 1.0, MIN_CELL_COUNT)  # the coarsest grid on the standardised window
