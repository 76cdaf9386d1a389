"""The affine map from the caller's units to standard units, in which the states span [−1, 1]."""

from typing import NamedTuple

import numpy as np

from .._typing import FloatArray

MAX_STANDARD_STD = 1e50  # its square must not overflow
# The window exceeds the range of the data by these multiples of obs_std and of that range.
MARGIN_IN_STDS = 2
MARGIN_IN_RANGES = 0.02
MIN_RELATIVE_MARGIN = 1e-9  # of the data's magnitude, so that the margin survives rounding


class Frame(NamedTuple):
    """The bounds of the state, and the window within them that maps to [−1, 1]."""

    bounds: tuple[float, float]
    window: tuple[float, float]

    @property
    def scale(self) -> float:
        """The length of one standard unit, which is half the window."""
        return self.window[1] / 2 - self.window[0] / 2

    @property
    def centre(self) -> float:
        return self.window[0] + self.scale

    @property
    def standard_bounds(self) -> tuple[float, float]:
        low, high = self.standardise_values(np.array(self.bounds)).tolist()
        return min(low, -1.0), max(high, 1.0)

    def standardise_values(self, values: FloatArray) -> FloatArray:
        """Convert from the caller's units to standard units."""
        scale = self.scale
        with np.errstate(over="ignore"):
            return (values - (self.window[0] + scale)) / scale

    def restore_values(self, values: FloatArray) -> FloatArray:
        """Convert from standard units to the caller's units."""
        return self.centre + self.scale * values

    def standardise_std(self, std: float) -> float:
        """Convert a standard deviation to standard units, up to `MAX_STANDARD_STD`."""
        return min(std / self.scale, MAX_STANDARD_STD)


def compute_window(
    z: FloatArray, obs_std: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """The interval within ``bounds`` that contains the states of the observations ``z``."""
    low, high = np.clip([np.nanmin(z), np.nanmax(z)], *bounds).tolist()
    margin = max(
        MARGIN_IN_STDS * obs_std + MARGIN_IN_RANGES * (high - low),
        MIN_RELATIVE_MARGIN * max(abs(low), abs(high)),
    )
    return max(low - margin, bounds[0]), min(high + margin, bounds[1])
