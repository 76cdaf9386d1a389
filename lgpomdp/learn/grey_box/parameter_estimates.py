"""The estimates of the parameters that have a prior, with their covariance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..estimates import Estimate
from ..optimisation.uncertainty import LaplaceApproximation
from .base import GreyBoxProblem
from .problem import MapProblem, view_matrices


class CoefficientEstimate(NamedTuple):
    """An `Estimate`, and its relation to a coefficient of the optimum.

    :ivar prior_z_score: Its distance from the prior's mean, in the prior's stds.
    :ivar coefficient_index: The coefficient's index in a point.
    :ivar derivative: Of the estimate's value with respect to that coefficient.
    """

    estimate: Estimate
    prior_z_score: float
    coefficient_index: int
    derivative: float


def estimate_named_parameters(
    problem: GreyBoxProblem, laplace: LaplaceApproximation
) -> Iterator[CoefficientEstimate]:
    for index, (name, sequence) in enumerate(problem.named_parameters):
        parameter = problem.parameters[name]
        z_score = laplace.posterior.point[index]
        value, derivative = parameter.at(z_score, sequence)
        estimate = Estimate(
            name=name,
            value=float(value),
            std=float(derivative * laplace.coefficient_stds[index]),
            prior_mean=parameter.centre(sequence),
            prior_std=parameter.std,
            pinned=bool(laplace.is_pinned[index]),
            sequence=sequence,
        )
        yield CoefficientEstimate(estimate, z_score, index, derivative)


def _estimate_entries(
    problem: MapProblem, laplace: LaplaceApproximation
) -> Iterator[CoefficientEstimate]:
    parameterisation = laplace.posterior.parameterisation
    flat_indices = view_matrices(problem.dimensions, np.arange(problem.dimensions.total))
    for name, stds in problem.stds.items():
        for entry in map(tuple, np.argwhere(stds).tolist()):
            entry_index = np.searchsorted(parameterisation.free_indices, flat_indices[name][entry])
            index = parameterisation.named_count + int(entry_index)
            prior_mean = float(problem.means[name][entry])
            prior_std = float(stds[entry])
            deviation = float(laplace.posterior.point[index])
            estimate = Estimate(
                name=f"{name}{list(entry)}",
                value=prior_mean + deviation,
                std=float(laplace.coefficient_stds[index]),
                prior_mean=prior_mean,
                prior_std=prior_std if prior_std < np.inf else None,
                pinned=bool(laplace.is_pinned[index]),
            )
            yield CoefficientEstimate(estimate, deviation / prior_std, index, 1.0)


def collect_estimates(
    problem: MapProblem, laplace: LaplaceApproximation
) -> list[CoefficientEstimate]:
    return [*estimate_named_parameters(problem, laplace), *_estimate_entries(problem, laplace)]


def compute_estimate_covariance(
    estimates: list[CoefficientEstimate], laplace: LaplaceApproximation
) -> Float[np.ndarray, "k k"]:
    """The covariance of the estimates' values, by the delta method."""
    indices = np.array([estimate.coefficient_index for estimate in estimates], dtype=int)
    derivatives = np.array([estimate.derivative for estimate in estimates])
    covariance = laplace.coefficient_covariance[np.ix_(indices, indices)]
    return covariance * np.outer(derivatives, derivatives)
