"""Score a learned density against a known system."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy.special
from jaxtyping import Float

from .._typing import FloatArray
from ..density.grid import Grid
from ..density.likelihood import GridMatrix, Likelihood
from ..density.series import ObservationSeries
from ..systems.scalar import BOUNDS, INITIAL_MOMENTS, OBS_STD, ScalarSystem

SCORING_GRID = Grid(*BOUNDS, 150)
SEQUENCE_LENGTH = 100
MIN_MARGINAL_PROBABILITY = 1e-300  # keeps the mutual information finite

type Pdf = Callable[[FloatArray, FloatArray], FloatArray]  # of the next and the previous state


def build_transition_matrix(pdf: Pdf, grid: Grid = SCORING_GRID) -> GridMatrix:
    """``K[y, x] = h ρ(x|y)`` with normalised rows, so that excess mass cannot raise a score."""
    K = pdf(grid.points[None, :], grid.points[:, None])
    return K / K.sum(1, keepdims=True)


def build_likelihood(
    z: Float[np.ndarray, "sequences steps"], obs_std: float, grid: Grid = SCORING_GRID
) -> Likelihood:
    """The likelihood of a system's observations, with the true distribution of the first state."""
    return Likelihood(ObservationSeries.from_batch(z, obs_std, INITIAL_MOMENTS), grid)


def compute_mutual_information(pdf: Pdf, occupancy: Float[np.ndarray, " cells"]) -> float:
    """The mutual information of successive states, in nats.

    ``occupancy`` is the previous state's distribution over the cells of `SCORING_GRID`.
    """
    K = build_transition_matrix(pdf)
    marginal = occupancy @ K + MIN_MARGINAL_PROBABILITY
    return float(occupancy @ scipy.special.rel_entr(K, marginal).sum(1))


class Scorer:
    """Test sequences of a system, on which learned densities are compared with the true one."""

    def __init__(
        self,
        system: ScalarSystem,
        seed: int | Sequence[int],
        obs_std: float = OBS_STD,
        sequences: int = 200,
    ) -> None:
        self.system = system
        self.x, self.z = system.simulate(sequences, SEQUENCE_LENGTH, seed, obs_std)
        self._likelihood = build_likelihood(self.z, obs_std)

    def compute_score(self, pdf: Pdf) -> float:
        """The log-likelihood in nats a step."""
        return float(self._likelihood.compute_log_terms(build_transition_matrix(pdf)).mean())

    @functools.cached_property
    def true_score(self) -> float:
        return self.compute_score(self.system.pdf)

    def compute_gap(self, pdf: Pdf) -> float:
        """The true density's score minus the score of ``pdf``."""
        return self.true_score - self.compute_score(pdf)
