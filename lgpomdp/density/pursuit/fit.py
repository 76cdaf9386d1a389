"""The two penalised methods: the poster's pursuit, and its dense baseline."""

import math
from collections import deque

import numpy as np

from ...verdict import CodedWarning, WarningCode
from ..estimate import MixtureEstimate
from ..mixture import LOG_STD, Mixture
from ..series import ObservationSeries
from .dictionary import Dictionary
from .objective import PenalisedEvaluation, PenalisedProblem
from .search import iterate_rounds

EM_ITERATIONS = 15  # that initialise the dense weights
MIN_EM_FACTOR = 1e-12  # keeps every weight positive
MIN_INCREMENT_STD = 1e-300  # keeps its logarithm finite


def _check_atom_widths(
    series: ObservationSeries, mixtures: tuple[Mixture, ...]
) -> list[CodedWarning]:
    """Warn if the increments of the observations are narrower than the narrowest atom."""
    increments = np.diff(series.z)[~series.is_first[1:]]
    increments = increments[~np.isnan(increments)]
    min_log_std = min(mixture.coefficients[:, LOG_STD, 0].min() for mixture in mixtures)
    if len(increments) == 0 or np.log(increments.std() + MIN_INCREMENT_STD) > min_log_std:
        return []
    text = (
        "The standard deviation of the increments of z is below the width of this method's "
        "narrowest atom, so the density is too broad. method='normalised' fits the widths."
    )
    return [CodedWarning(text, WarningCode.PRIOR_CONFLICT, argument="method")]


def _build_estimate(
    point: PenalisedEvaluation, search_warnings: list[CodedWarning]
) -> MixtureEstimate:
    """Optimise the weights to the final tolerance, and normalise the density."""
    problem = point.problem
    result = problem.optimise_weights(point.atoms, point.eta, point.weights)
    point = problem.evaluate(point.atoms, point.eta, result.weights)
    mixtures = tuple(map(point.build_mixture, range(problem.dictionary.action_count)))
    warnings = _check_atom_widths(problem.likelihood.series, mixtures) + search_warnings
    if not result.converged:
        iteration_count = len(result.values) - 1
        text = f"The 0-bounded Newton method did not converge in {iteration_count} iteration(s)."
        warnings.append(CodedWarning(text, WarningCode.NOT_CONVERGED, iterations=iteration_count))
    converged = result.converged and not search_warnings
    counts = point.log_likelihood.K * point.log_likelihood.gradient
    return MixtureEstimate(mixtures, counts.sum(1).reshape(len(mixtures), -1), converged, warnings)


def fit_pursuit(
    series: ObservationSeries, bounds: tuple[float, float], max_atoms: int, eta: float
) -> MixtureEstimate:
    """Select at most ``max_atoms`` atoms from the overcomplete dictionary."""
    problem = PenalisedProblem(series, bounds, Dictionary.build_overcomplete())
    rounds = enumerate(iterate_rounds(problem, max_atoms, eta), 1)
    round_count, last_round = deque(rounds, maxlen=1).pop()  # a round holds steps × cells arrays
    warnings = []
    if last_round.has_swapped:
        text = f"The pursuit did not converge: round {round_count}, its last, still swapped atoms."
        warnings.append(CodedWarning(text, WarningCode.NOT_CONVERGED, rounds=round_count))
    return _build_estimate(last_round.after, warnings)


def fit_dense(
    series: ObservationSeries, bounds: tuple[float, float], max_atoms: int, eta: float
) -> MixtureEstimate:
    """Fit the weights of a fixed square grid for each action, of at most ``max_atoms`` in total."""
    side_length = math.isqrt(max_atoms // series.action_count)
    problem = PenalisedProblem(series, bounds, Dictionary.build_dense(side_length))
    atoms = np.arange(problem.dictionary.atom_count)
    weights = np.ones((series.action_count * side_length, side_length))
    mean_overlap = problem.y_values.sum(0).mean()
    # From uniform weights, the first Newton steps would need the Hessian of all atoms. A few
    # multiplicative (EM) updates cost one gradient each, and end near the optimum.
    for _ in range(EM_ITERATIONS):
        weights /= weights.sum(1, keepdims=True) * mean_overlap
        gradient = problem.evaluate(atoms, 0.0, weights.ravel()).gradient
        weights *= MIN_EM_FACTOR - gradient.reshape(weights.shape)
    weights /= weights.sum(1, keepdims=True) * mean_overlap
    return _build_estimate(problem.evaluate(atoms, eta, weights.ravel()), [])
