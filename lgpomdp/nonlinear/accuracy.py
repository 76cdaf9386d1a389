"""The number of Runge-Kutta substeps, chosen from the integration error's effect on the filter."""

import math
from typing import NamedTuple

import numpy as np

from .._typing import FloatArray
from ..data.sequences import Sequences
from ..errors import ModelError
from .filtering import FilterRecord
from .inference import collect_outputs
from .integration import INTEGRATION_ORDER
from .model import MAX_SUBSTEP_COUNT, NonlinearModel

# The error is the sum of the squared changes in the whitened innovations and their log scales when
# the substeps are halved. Its square root bounds the shift of an estimate, in standard errors.
MAX_TOTAL_ERROR = 0.05
# If a function is not smooth, the error falls too slowly for that bound. It is then enough that
# the error for each observation is below this.
MAX_MEAN_ERROR = 3e-3
MIN_CONVERGENCE_ORDER = 2  # of the integration, for a function that counts as smooth
# The growth of the number of substeps between two error estimates.
MIN_GROWTH_FACTOR = 1.25
MAX_GROWTH_FACTOR = 4
MAX_SELECTED_COUNT = MAX_SUBSTEP_COUNT // 2  # the error estimate needs twice as many


class SubstepChoice(NamedTuple):
    substep_count: int
    is_accurate: bool


def _select_innovation(record: FilterRecord) -> FloatArray:
    """The whitened innovation, and the log of its scale, which unstable integration inflates."""
    whitened = np.asarray(record.whitened)
    log_scale = -np.asarray(record.log_likelihood) - (whitened**2).sum(1) / 2
    return np.column_stack([whitened, np.sqrt(2) * log_scale])


def _compute_innovations(model: NonlinearModel, data: Sequences, substep_count: int) -> FloatArray:
    return collect_outputs(model.replace(substep_count=substep_count), data, _select_innovation)[1]


def select_substep_count(
    model: NonlinearModel, data: Sequences, *, strict: bool, max_count: int = MAX_SELECTED_COUNT
) -> SubstepChoice:
    """Increase the model's number of substeps until its integration error is negligible.

    :param strict: Whether to bound the total error, and not only the error for each observation.
    :param max_count: The most substeps to select, unless the filter fails with so few.
    :raises ModelError: If the filter fails with every number of substeps.
    """
    count = model.substep_count
    if model.equations.time == "discrete":
        _compute_innovations(model, data, count)
        return SubstepChoice(count, is_accurate=True)
    observation_count = int(np.count_nonzero(~np.isnan(data.y.values)))
    loose_tolerance = max(MAX_MEAN_ERROR * observation_count, MAX_TOTAL_ERROR)
    tolerance = MAX_TOTAL_ERROR if strict else loose_tolerance
    previous_count = count
    previous_error = math.inf
    while True:
        try:
            fine = _compute_innovations(model, data, 2 * count)
            error = float(np.sum((fine - _compute_innovations(model, data, count)) ** 2))
        except ModelError:
            if count >= MAX_SELECTED_COUNT:
                raise
            error = math.inf
            max_count = max(max_count, min(MAX_GROWTH_FACTOR * count, MAX_SELECTED_COUNT))
        if error <= tolerance or count >= max_count:
            return SubstepChoice(count, is_accurate=error <= loose_tolerance)
        is_slow = error > previous_error * (previous_count / count) ** (2 * MIN_CONVERGENCE_ORDER)
        if is_slow and previous_error <= loose_tolerance:
            return SubstepChoice(previous_count, is_accurate=True)
        previous_count = count
        previous_error = error
        growth = min((error / tolerance) ** (1 / (2 * INTEGRATION_ORDER)), MAX_GROWTH_FACTOR)
        count = min(math.ceil(max(growth, MIN_GROWTH_FACTOR) * count), max_count)
