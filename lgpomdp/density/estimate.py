"""The estimate that every method returns, in standard units."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..verdict import CodedWarning
from .mixture import Mixture
from .series import ObservationSeries

BACKGROUND_PSEUDOCOUNT = 0.1  # the weight of the background density, in observed transitions
MAX_BACKGROUND_WEIGHT = 0.01


class MixtureEstimate(NamedTuple):
    """Each action's fitted mixture, with the coverage of its grid and the status of the search."""

    mixtures: tuple[Mixture, ...]
    visit_counts: Float[np.ndarray, "actions cells"]  # the expected transitions from each cell
    converged: bool
    warnings: list[CodedWarning]


def compute_background_weight(series: ObservationSeries) -> float:
    """The probability assigned to transitions unlike any in ``series``."""
    transitions_per_action = series.transition_count / series.action_count
    return min(BACKGROUND_PSEUDOCOUNT / transitions_per_action, MAX_BACKGROUND_WEIGHT)
