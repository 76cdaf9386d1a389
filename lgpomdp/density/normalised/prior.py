"""The Gaussian prior on the coefficients of a group of actions that have the same atoms."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..mixture import Mixture

# A weak prior on each atom's coefficients. It makes the optimum unique where the data do not
# identify it, as for the mean of an atom whose gate is near zero.
PRIOR_STD = np.array([[30.0, 30.0, 30.0], [20.0, 20.0, 20.0], [3.0, 1.0, 1.0]])
PRIOR_MEAN = np.array([[0.0, 0.0, 0.0], [0.0, 0.0, 0.0], [-2.0, 0.0, 0.0]])
# A prior on each atom's deviation from the average atom. Observation noise makes a narrow atom's
# width weakly identified, and it would otherwise collapse.
POOLING_STD = np.array([[np.inf] * 3, [np.inf] * 3, [0.5, 0.5, 0.5]])
# A prior on each action's deviation from the average action, in multiples of the group's spread.
# The constant of the mean is exempt: an action may shift all atoms, and each by somewhat more.
DEVIATION_STD = np.array([[10.0, 10.0, 10.0], [np.inf, 1.0, 1.0], [3.0, 3.0, 3.0]])
SHIFT_STD = np.array([[np.inf] * 3, [1.0, np.inf, np.inf], [np.inf] * 3])
SHIFT_POOLING_STD = 0.1 * SHIFT_STD

type CoefficientVector = Float[np.ndarray, " coefficients"]
type CoefficientMatrix = Float[np.ndarray, "coefficients coefficients"]


class LogPrior(NamedTuple):
    """The log prior up to a constant, and its derivatives in the flattened coefficients."""

    value: float
    gradient: CoefficientVector
    precision: CoefficientMatrix


def _build_atom_precision(
    atom_count: int, std: Float[np.ndarray, "3 3"], pooling_std: Float[np.ndarray, "3 3"]
) -> CoefficientMatrix:
    identity = np.eye(atom_count)
    pooling = np.kron(identity - 1 / atom_count, np.diag(pooling_std.ravel() ** -2))
    return np.kron(identity, np.diag(std.ravel() ** -2)) + pooling


@functools.lru_cache(maxsize=64)
def _build_precision(atom_count: int, action_count: int, spread: float | None) -> CoefficientMatrix:
    average = _build_atom_precision(atom_count, PRIOR_STD, POOLING_STD)
    if spread is None:
        return average
    deviation_std = np.minimum(spread * DEVIATION_STD, SHIFT_STD)
    deviation = _build_atom_precision(atom_count, deviation_std, SHIFT_POOLING_STD)
    averaging = np.full((action_count, action_count), 1 / action_count)
    centring = np.eye(action_count) - averaging
    return np.kron(averaging / action_count, average) + np.kron(centring, deviation)


def evaluate_log_prior(mixtures: Sequence[Mixture], spread: float | None) -> LogPrior:
    """The prior of one group. ``spread`` scales its actions' differences, or is None if alone."""
    deviation = (np.array([mixture.coefficients for mixture in mixtures]) - PRIOR_MEAN).ravel()
    precision = _build_precision(mixtures[0].atom_count, len(mixtures), spread)
    gradient = -precision @ deviation
    return LogPrior(float(deviation @ gradient) / 2, gradient, precision)


def list_groups(action_count: int, spread: float | None) -> list[slice]:
    """One group of all actions if they have a ``spread``, and otherwise a group for each."""
    if spread is None:
        return [slice(action, action + 1) for action in range(action_count)]
    return [slice(0, action_count)]
