"""The two observation models of a policy: symbols from a table, and a state plus Gaussian noise."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from ..errors import DataError
from .beliefs import Actions
from .problem import Observations

BIN_WIDTH = 0.75  # in obs_std; rounding to it adds 5% to the noise's variance
MIN_BIN_COUNT = 8
MAX_BIN_COUNT = 64
BIN_COUNT_MULTIPLE = 4  # so that similar models share their compiled programs
MAX_DISTANCE = 1e6  # of an observation from the grid, in obs_std

type Likelihoods = Float[np.ndarray, "runs states"]


class DiscreteSensor(NamedTuple):
    """The probability ``observations[a, s, z]`` of z after the action a has led to the state s."""

    observations: Observations

    def compute_likelihoods(self, z: Float[np.ndarray, " runs"], actions: Actions) -> Likelihoods:
        """One in every state where ``z`` is NaN, or where no action has been taken yet."""
        count = self.observations.shape[2]
        is_observed = ~np.isnan(z) & (actions >= 0)
        if (is_invalid := is_observed & ((z < 0) | (z >= count) | (z != np.rint(z)))).any():
            run = is_invalid.argmax()
            raise DataError(f"z[{run}] is {z[run]:g}, not NaN or an integer from 0 to {count - 1}.")
        likelihoods = self.observations[actions, :, np.where(is_observed, z, 0).astype(int)]
        likelihoods[~is_observed] = 1.0
        if (is_impossible := ~likelihoods.any(1)).any():
            run = is_impossible.argmax()
            raise DataError(
                f"z[{run}] is {z[run]:g}, which has probability zero in every state after action "
                f"{actions[run]}."
            )
        return likelihoods


class GaussianSensor(NamedTuple):
    """An observation is one of the equally spaced ``states``, plus noise of ``obs_std``."""

    states: Float[np.ndarray, " states"]
    obs_std: float

    def compute_likelihoods(self, z: Float[np.ndarray, " runs"], actions: Actions) -> Likelihoods:
        """Relative to the largest of each row, and one in every state where ``z`` is NaN."""
        margin = MAX_DISTANCE * self.obs_std
        z = z.clip(self.states[0] - margin, self.states[-1] + margin)
        squares = np.nan_to_num(((z[:, None] - self.states) / self.obs_std) ** 2)
        return np.exp((squares.min(1, keepdims=True) - squares) / 2)

    def compute_bin_probabilities(self) -> Float[np.ndarray, "states bins"]:
        """Round the observation to equal bins across the states. The outer two are unbounded."""
        low = self.states[0]
        high = self.states[-1]
        count = math.ceil((high - low) / (BIN_WIDTH * self.obs_std) / BIN_COUNT_MULTIPLE)
        count = min(max(count * BIN_COUNT_MULTIPLE, MIN_BIN_COUNT), MAX_BIN_COUNT)
        edges = np.linspace(low, high, count + 1)[1:-1]
        cdf = ndtr((edges - self.states[:, None]) / self.obs_std)
        return np.diff(cdf, prepend=0.0, append=1.0)


type Sensor = DiscreteSensor | GaussianSensor
