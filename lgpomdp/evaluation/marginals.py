"""Gaussian marginals of a signal, and their central intervals."""

from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from ..errors import InputError, Message

DEFAULT_LEVEL = 0.95


class Marginals(NamedTuple):
    """The mean and standard deviation of each output or state at each step."""

    mean: Float[np.ndarray, "steps columns"]
    std: Float[np.ndarray, "steps columns"]

    def compute_band(
        self, level: float = DEFAULT_LEVEL
    ) -> tuple[Float[np.ndarray, "steps columns"], Float[np.ndarray, "steps columns"]]:
        """Return the lower and upper limits of the central interval with probability ``level``."""
        half_width = get_normal_quantile(level) * self.std
        return self.mean - half_width, self.mean + half_width


def get_normal_quantile(level: float) -> float:
    """Return the half-width, in standard deviations, of the interval with probability ``level``."""
    if not 0 < level < 1:
        raise InputError(t"{Message('level', '--level')} must be between 0 and 1, not {level!r}.")
    return float(scipy.special.ndtri((1 + level) / 2))
