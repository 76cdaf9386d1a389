"""Scalar observations and actions in the layout that the recursions use."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

THINNING_SEGMENT_LENGTH = 100
# For the first state's distribution, in standard units.
INITIAL_PSEUDOCOUNT = 2  # the weight of the pooled observations, counted in first observations
INITIAL_CLIP_LIMIT = 2.0
MAX_INITIAL_VARIANCE_RATIO = 10  # of the first observation's variance to the first state's


class ObservationSeries(NamedTuple):
    """Concatenated sequences of noisy observations."""

    z: Float[np.ndarray, " steps"]  # NaN where missing
    is_first: Bool[np.ndarray, " steps"]  # true at the first step of each sequence
    obs_std: float
    initial: tuple[float, float]  # mean and standard deviation of each sequence's first state
    actions: Int[np.ndarray, " steps"] | int = 0  # taken after each step; a scalar is constant
    action_count: int = 1

    @classmethod
    def from_batch(
        cls, z: Float[np.ndarray, "sequences steps"], obs_std: float, initial: tuple[float, float]
    ) -> ObservationSeries:
        """Concatenate the rows of ``z``."""
        return cls(z.ravel(), np.arange(z.size) % z.shape[1] == 0, obs_std, initial)

    @property
    def transition_count(self) -> int:
        return len(self.z) - int(self.is_first.sum())

    @property
    def step_actions(self) -> Int[np.ndarray, " steps"]:
        """The action after each step."""
        return np.broadcast_to(self.actions, self.z.shape)

    def thin_segments(self, factor: int) -> ObservationSeries:
        """Keep one segment in every ``factor``. Each starts a sequence, with a broad prior."""
        position = np.arange(len(self.z)) % (THINNING_SEGMENT_LENGTH * factor)
        is_kept = position < THINNING_SEGMENT_LENGTH
        is_first = self.is_first | (position == 0)
        return self._replace(
            z=self.z[is_kept],
            is_first=is_first[is_kept],
            initial=(0.0, 1.0),
            actions=self.step_actions[is_kept],
        )

    def estimate_initial_state(self) -> ObservationSeries:
        """Set ``initial`` from ``z`` and ``obs_std``, by moment matching with shrinkage."""
        z = self.z.clip(-INITIAL_CLIP_LIMIT, INITIAL_CLIP_LIMIT)
        first_values = z[self.is_first & ~np.isnan(z)]
        weight = len(first_values) + INITIAL_PSEUDOCOUNT
        mean = (first_values.sum() + INITIAL_PSEUDOCOUNT * np.nanmean(z)) / weight
        pooled_variance = np.nanmean((z - mean) ** 2)
        squares = ((first_values - mean) ** 2).sum() + INITIAL_PSEUDOCOUNT * pooled_variance
        variance = squares / weight
        state_variance = variance - min(self.obs_std, INITIAL_CLIP_LIMIT) ** 2
        std = math.sqrt(max(state_variance, variance / MAX_INITIAL_VARIANCE_RATIO))
        return self._replace(initial=(float(mean), std))
