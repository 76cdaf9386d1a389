"""The covariance of a nonlinear fit's parameters, for each objective."""

from typing import cast

import numpy as np
from jaxtyping import Float

from ...kalman.system import System
from ...nonlinear.filtering import concatenate_chunks
from ..optimisation.posterior import Posterior
from ..optimisation.uncertainty import LaplaceApproximation
from .likelihood import NonlinearEvaluation

# The process noise is inflated until the log-likelihood has fallen by this many nats. For a
# variance whose estimate is zero, that is its posterior mean.
INFLATION_LOSS = 1.0
MAX_LOSS_RATIO = 1.5  # by which the actual loss may differ from that
MAX_INFLATION_TRIALS = 8
MAX_INFLATION_STEP = 10.0  # the factor on the added variance between two trials
MAX_INFLATION = 100.0  # the added variance, over the squared state scales


def inflate_process_noise(posterior: Posterior, state_scales: Float[np.ndarray, " n"]) -> Posterior:
    """Add as much noise to every state as the data cannot exclude.

    The most likely ``W`` is often singular, and then the information at the optimum overstates how
    well the parameters are known.
    """
    parameterisation = posterior.parameterisation
    if not any(free.name == "W" for free in parameterisation.covariances):
        return posterior
    system = posterior.free_system
    added = np.diag(state_scales**2)
    direction = np.zeros(parameterisation.dimensions.total)
    direction[parameterisation.dimensions.slices.W] = added.ravel()
    slope = information = 0.0
    for evaluation in posterior.evaluations:
        slope += max(-evaluation.compute_gradient() @ direction, 0.0)
        information += evaluation.compute_information(direction[:, None]).item()
    # The first trial is the root of the quadratic model. It is tried before it is trusted.
    rate = (slope + np.sqrt(slope**2 + 2 * information * INFLATION_LOSS)) / (2 * INFLATION_LOSS)
    variance = 1 / np.fmax(rate, 1 / MAX_INFLATION)
    inflated = posterior
    for _ in range(MAX_INFLATION_TRIALS):
        noise = system._replace(W=system.W + variance * added)
        point = parameterisation.build_point(posterior.coefficients, noise)
        trial = Posterior(parameterisation, point)
        ratio = (posterior.value - trial.value) / INFLATION_LOSS
        if ratio < MAX_LOSS_RATIO:
            inflated = trial
            if ratio > 1 / MAX_LOSS_RATIO or variance >= MAX_INFLATION:
                break
        variance /= np.clip(ratio, 1 / MAX_INFLATION_STEP, MAX_INFLATION_STEP) ** 0.75
    return inflated


def _compute_score_covariance(
    evaluation: NonlinearEvaluation, noise: System
) -> Float[np.ndarray, "K K"]:
    """The covariance of the free run's gradient, if the data have the ``W`` and ``V`` of ``noise``.

    The gradient is linear in the noises and initial errors. An adjoint recursion gives the weights.
    """
    n = len(noise.W)
    chunks = evaluation.likelihood.chunks
    pieces = [
        (dynamics.first[..., :n], part.whitened_outputs, record.C, record.L, record.whitener)
        for (dynamics, part), record in zip(
            evaluation.iterate_sensitivities(), evaluation.records, strict=True
        )
    ]
    A, whitened_outputs, C, L, whitener = concatenate_chunks(pieces, chunks)
    is_first = evaluation.likelihood.data.y.positions == 0
    A[np.roll(is_first, -1)] = 0.0  # no error propagates from the end of a sequence
    innovation_weights = whitener.mT @ whitened_outputs
    transitions = (A - A @ L @ C).mT
    state_weights = C.mT @ innovation_weights
    for row in reversed(range(len(A) - 1)):
        state_weights[row] += transitions[row] @ state_weights[row + 1]
    output_weights = innovation_weights - (A @ L).mT @ np.roll(state_weights, -1, axis=0)
    terms = (
        (state_weights[is_first], evaluation.system.Sigma0),
        (state_weights[~is_first], noise.W),
        (output_weights, noise.V),
    )
    parts = [np.einsum("tik,tij->kj", weights, matrix @ weights) for weights, matrix in terms]
    return np.array(parts).sum(0)


def compute_sandwich_covariance(
    simulation: Posterior, noise: System
) -> Float[np.ndarray, "named named"]:
    """The covariance of the z-scores that minimise the free run's error, which is correlated."""
    parameterisation = simulation.parameterisation
    middle = np.diag(parameterisation.prior_precision)
    for group, evaluation in zip(parameterisation.groups, simulation.evaluations, strict=True):
        evaluation = cast(NonlinearEvaluation, evaluation)
        indices = group.named_indices
        jacobian = group.compute_jacobian(simulation.point[indices], parameterisation.dimensions)
        coordinates = evaluation.likelihood.free.pseudoinverse @ jacobian
        score_covariance = _compute_score_covariance(evaluation, noise)
        middle[np.ix_(indices, indices)] += coordinates.T @ score_covariance @ coordinates
    inverse_curvature = LaplaceApproximation(simulation).coefficient_covariance
    return inverse_curvature @ middle @ inverse_curvature
