"""The Laplace approximation of the posterior, from the curvature at the optimum."""

from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
from jaxtyping import Bool, Float

from ..._numerics.linalg import compute_square_root, symmetrise
from ..._typing import FloatArray
from .posterior import Posterior

# Added to the scaled curvature. That is zero along a change of coordinates, which leaves the poles
# and the gains unchanged.
CURVATURE_RIDGE = 1e-9
MAX_PINNED_VARIANCE_RATIO = 1 / 16  # posterior over prior variance
PROBE_COUNT = 16  # random directions that estimate the states' errors, if there are many parameters
PROBE_STEP = 1e-5
MAX_STATE_BLOCKS = 16  # of each group's filtered states, from which their errors are estimated
MAX_RELATIVE_STATE_VARIANCE = 1e12
WIDE_START_FACTOR = 9  # on the second moment of the states about x0


class LaplaceApproximation:
    """A point is distributed as ``posterior.point + factor @ z``, where z is standard normal.

    :param exact: Whether the information is computed from all the data, or from a sample.
    """

    def __init__(self, posterior: Posterior, *, exact: bool = True) -> None:
        parameterisation = posterior.parameterisation
        if parameterisation.max_radius:  # the barrier carries no information about the poles
            posterior = Posterior(replace(parameterisation, max_radius=None), posterior.point)
        self.posterior = posterior
        quadratic = posterior.exact_quadratic if exact else posterior.build_quadratic(exact=False)
        values, vectors = np.linalg.eigh(np.nan_to_num(quadratic.to_curvature().matrix))
        basis = quadratic.basis * quadratic.scale
        self.factor = basis @ vectors / np.sqrt(values.clip(0) + CURVATURE_RIDGE)

    @cached_property
    def coefficient_covariance(self) -> Float[np.ndarray, "coefficients coefficients"]:
        rows = self.factor[: self.posterior.parameterisation.coefficient_count]
        return rows @ rows.T

    @cached_property
    def coefficient_stds(self) -> Float[np.ndarray, " coefficients"]:
        return np.sqrt(np.diag(self.coefficient_covariance))

    @cached_property
    def is_pinned(self) -> Bool[np.ndarray, " coefficients"]:
        """Whether the data, more than the prior, determine each coefficient.

        The variance is the sum of a term due to the prior, ``Σ Λ Σ``, and a term due to the data.
        A coefficient is pinned if the second is the larger, or if its variance is far below the
        prior's.
        """
        precision = self.posterior.parameterisation.prior_precision
        variances = self.coefficient_stds**2
        prior_term = self.coefficient_covariance**2 @ precision
        return (prior_term < variances / 2) | (variances * precision < MAX_PINNED_VARIANCE_RATIO)

    def replace_covariance(self, covariance: Float[np.ndarray, "k k"]) -> None:
        """Give the coefficients another estimator's covariance, and treat the roots as known."""
        self.is_pinned = self.is_pinned  # depends on the curvature, so it is computed beforehand
        self.coefficient_covariance = covariance
        self.coefficient_stds = np.sqrt(np.diag(covariance))
        self.factor = np.zeros((len(self.factor), len(covariance)))
        if len(covariance):
            self.factor[: len(covariance)] = compute_square_root(covariance)

    def compute_dynamics_factor(
        self, jacobian: Float[np.ndarray, "flat named"] | None = None
    ) -> Float[np.ndarray, "n+q n+p r"]:
        """The change in ``[[A, B], [C, D]]`` for each entry of z.

        :param jacobian: Of the flat system with respect to the named parameters, if there are any.
        """
        parameterisation = self.posterior.parameterisation
        flat_changes = np.zeros((parameterisation.dimensions.total, self.factor.shape[1]))
        flat_changes[parameterisation.free_indices] = self.factor[parameterisation.entry_slice]
        if jacobian is not None:
            flat_changes += jacobian @ self.factor[: parameterisation.named_count]
        changes = parameterisation.dimensions.split(flat_changes)
        return np.vstack(
            [np.hstack([changes.A, changes.B[:, :-1]]), np.hstack([changes.C, changes.D[:, :-1]])]
        )

    def compute_state_errors(
        self, posterior: Posterior | None = None, step: float = PROBE_STEP
    ) -> Float[np.ndarray, " n"]:
        """The std of each filtered state due to the parameters, over its std in time.

        :param posterior: The same point on a subset of the data, whose states are then used.
        :param step: Of the finite differences, in standard errors.
        """
        posterior = posterior or self.posterior
        variable_count = self.factor.shape[1]
        probes = np.eye(variable_count)
        if variable_count > 2 * PROBE_COUNT:
            probes = np.random.default_rng(0).normal(size=(PROBE_COUNT, variable_count))
            probes /= np.sqrt(PROBE_COUNT)

        # The std of an unidentified covariance root can be many times the root. The states
        # saturate well before that, so each change is limited to the root's norm, or to one, which
        # is the level of the output noise.
        factor = self.factor.copy()
        for _, _, indices in posterior.parameterisation.split_roots(
            np.arange(len(posterior.point))
        ):
            max_norm = max(1.0, float(np.linalg.norm(posterior.point[indices])))
            factor /= np.maximum(np.linalg.norm(factor[indices.ravel()], axis=0) / max_norm, 1.0)

        states = _collect_filtered_states(posterior)
        is_real_step = states[-1] > 0
        error_variances = np.zeros(len(states) - 1)
        for probe in probes:
            changes = _collect_filtered_states(posterior.move(step * factor @ probe)) - states
            error_variances += (changes[:-1, is_real_step] ** 2).mean(1) / step**2
        ratios = error_variances / (states[:-1, is_real_step].var(1) + 1e-300)
        ratios = np.nan_to_num(ratios, nan=MAX_RELATIVE_STATE_VARIANCE)
        return np.sqrt(ratios.clip(0, MAX_RELATIVE_STATE_VARIANCE))


def _collect_filtered_states(posterior: Posterior) -> FloatArray:
    blocks = [
        block
        for evaluation in posterior.evaluations
        for block in islice(evaluation.iterate_states(filtered=True), MAX_STATE_BLOCKS)
    ]
    return np.hstack(blocks)


def compute_wide_start(
    posterior: Posterior, factor: float = WIDE_START_FACTOR
) -> Float[np.ndarray, "n n"]:
    """A covariance about ``x0`` that covers every state of the training data, with a margin."""
    moments = []
    for evaluation in posterior.evaluations:
        system = evaluation.system
        centring = np.column_stack([np.eye(len(system.x0)), -system.x0])
        moments.append(system.Sigma0 + centring @ evaluation.compute_state_moments() @ centring.T)
    return factor * symmetrise(np.mean(moments, axis=0))
