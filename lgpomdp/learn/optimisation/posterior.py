"""The log posterior at a point of a `Parameterisation`, with its gradient and curvature."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._typing import FloatArray, IndexArray
from ...kalman.system import System, flatten_system
from .damped import Curvature
from .parameterisation import Parameterisation
from .stability import StabilityBarrier

# An escape step is proposed for a variance that is predicted to grow by this factor, and thereby
# to improve the log-likelihood by this many nats.
MIN_ESCAPE_GROWTH = 100
MIN_ESCAPE_IMPROVEMENT = 0.05


class LocalCoordinates(NamedTuple):
    """Coordinates on a whole point: its coefficients, and then each root's `RootChart`.

    :ivar basis: Each coordinate's change in the point.
    :ivar directions: Its change in the flat system, divided by ``direction_scales``. It is zero
        for a named parameter.
    :ivar extra_curvature: That of the Gaussian prior and of squaring the roots.
    :ivar diagonal_indices: For each coordinate (i, j) of a root, the index of coordinate (i, i).
    """

    basis: Float[np.ndarray, "parameters k"]
    directions: Float[np.ndarray, "flat k"]
    direction_scales: Float[np.ndarray, " k"]
    extra_curvature: Float[np.ndarray, "k k"]
    diagonal_indices: IndexArray


class Quadratic(NamedTuple):
    """The approximate negative Hessian of the log posterior, in local coordinates.

    :ivar basis: Each coordinate's change in the point. The columns are orthonormal.
    :ivar scale: Each coordinate's natural step length, or zero if nothing depends on it.
    :ivar escape_step: A change in the point that moves a variance away from zero.
    """

    basis: Float[np.ndarray, "parameters k"]
    matrix: Float[np.ndarray, "k k"]
    scale: Float[np.ndarray, " k"]
    escape_step: Float[np.ndarray, " parameters"] | None

    def to_curvature(self) -> Curvature:
        """Rescale the coordinates, so that the damping matrix is the identity."""
        matrix = self.matrix * np.outer(self.scale, self.scale)
        return Curvature(matrix, basis=self.basis * self.scale, escape_step=self.escape_step)


class Posterior:
    """The log posterior at one point. ``value`` is minus infinity where the filter diverges."""

    def __init__(self, parameterisation: Parameterisation, point: FloatArray) -> None:
        self.parameterisation = parameterisation
        self.point = point
        shared_term = parameterisation.compute_shared_term(point)
        self.evaluations = [
            group.likelihood.evaluate(
                group.build_system(point[group.named_indices]) + shared_term,
                parameterisation.dimensions,
            )
            for group in parameterisation.groups
        ]
        self.log_likelihood = sum(evaluation.value for evaluation in self.evaluations)
        self.coefficients = point[: parameterisation.coefficient_count]
        value = self.log_likelihood - parameterisation.prior_precision @ self.coefficients**2 / 2
        self._sparsity_precision = np.zeros(len(point))
        if parameterisation.sparsity_prior:
            log_density, self._sparsity_precision = parameterisation.sparsity_prior.evaluate(point)
            value += log_density
        self._barriers: list[StabilityBarrier] = []
        if radius := parameterisation.max_radius:
            self._barriers = [
                StabilityBarrier(evaluation.system.A, radius) for evaluation in self.evaluations
            ]
            value += sum(barrier.value for barrier in self._barriers)
        self.value = float(value) if np.isfinite(value) else -np.inf

    @staticmethod
    def from_system(parameterisation: Parameterisation, system: System) -> Posterior:
        """For a parameterisation without named parameters. Only free entries are read."""
        entries = flatten_system(system)[parameterisation.free_indices]
        return Posterior(parameterisation, parameterisation.build_point(entries, system))

    def move(self, step: FloatArray) -> Posterior:
        return Posterior(self.parameterisation, self.point + step)

    @property
    def system(self) -> System:
        """The system of the first group of sequences, as the filter evaluated it."""
        return self.evaluations[0].system

    @property
    def free_system(self) -> System:
        """The free entries and covariances alone, without the noise floor and the burn-in."""
        vector = self.parameterisation.compute_shared_term(self.point)
        return self.parameterisation.dimensions.split(vector)

    @cached_property
    def _jacobians(self) -> list[FloatArray]:
        dimensions = self.parameterisation.dimensions
        return [
            group.compute_jacobian(self.point[group.named_indices], dimensions)
            for group in self.parameterisation.groups
        ]

    @cached_property
    def _group_scores(self) -> list[FloatArray]:
        scores = [evaluation.compute_gradient() for evaluation in self.evaluations]
        for score, barrier in zip(scores, self._barriers, strict=False):
            score[self.parameterisation.dimensions.slices.A] += barrier.compute_gradient()
        return scores

    @cached_property
    def _score(self) -> Float[np.ndarray, " flat"]:
        """The gradient of the log-likelihood and the barriers with respect to the shared term."""
        return np.sum(self._group_scores, axis=0)

    @cached_property
    def gradient(self) -> Float[np.ndarray, " parameters"]:
        parameterisation = self.parameterisation
        coefficient_gradient = -parameterisation.prior_precision * self.coefficients
        entry_gradient = self._score[parameterisation.free_indices]
        coefficient_gradient[parameterisation.entry_slice] += entry_gradient
        for group, jacobian, score in zip(
            parameterisation.groups, self._jacobians, self._group_scores, strict=True
        ):
            coefficient_gradient[group.named_indices] += score @ jacobian
        parts = [coefficient_gradient]
        for covariance, system_slice, root in parameterisation.split_roots(self.point):
            scale = np.outer(covariance.scale, covariance.scale)
            parts.append(
                np.ravel(2 * (self._score[system_slice].reshape(root.shape) * scale) @ root)
            )
        return np.concatenate(parts) - self._sparsity_precision * self.point

    @property
    def curvature(self) -> Curvature:
        return self.exact_quadratic.to_curvature()

    @cached_property
    def exact_quadratic(self) -> Quadratic:
        return self.build_quadratic(exact=True)

    def build_quadratic(self, *, exact: bool) -> Quadratic:
        """The Fisher information, plus the curvature of the priors, the roots and the barriers.

        :param exact: Whether the information is computed from all the data, or from a sample.
        """
        parameterisation = self.parameterisation
        coordinates = self._build_coordinates()
        basis = coordinates.basis
        shared_directions = coordinates.directions[:, parameterisation.named_count :]
        information = self._compute_information(shared_directions, exact=exact)
        scales = np.outer(coordinates.direction_scales, coordinates.direction_scales)
        matrix = information * scales + coordinates.extra_curvature
        if self._barriers:
            matrix += self._compute_barrier_curvature(coordinates.directions)
        if parameterisation.sparsity_prior:
            matrix += (basis.T * self._sparsity_precision) @ basis

        # A root near zero has no information, but may move until its square is one standard error.
        variance_information = np.diag(information)[coordinates.diagonal_indices]
        diagonal = np.diag(matrix).copy()
        diagonal[parameterisation.coefficient_count :] += np.sqrt(variance_information)
        scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
        escape_step = self._find_escape_step(coordinates, variance_information)
        return Quadratic(basis, matrix, scale, escape_step)

    def _find_escape_step(
        self, coordinates: LocalCoordinates, variance_information: FloatArray
    ) -> FloatArray | None:
        """A root near zero has no gradient, even if a larger variance would be more likely."""
        if self.parameterisation.sparsity_prior:
            return None
        indices = coordinates.diagonal_indices
        variance_gradient = self._score @ coordinates.directions[:, indices]
        information = np.where(variance_information > 0, variance_information, np.inf)
        increase = 2 * variance_gradient / information
        is_near_zero = increase > MIN_ESCAPE_GROWTH * coordinates.direction_scales[indices] ** 2
        improvements = np.where(is_near_zero, variance_gradient * increase / 4, 0.0)
        if not improvements.max(initial=0) > MIN_ESCAPE_IMPROVEMENT:
            return None
        best_index = improvements.argmax()
        return coordinates.basis[:, indices[best_index]] * np.sqrt(increase[best_index])

    def _build_coordinates(self) -> LocalCoordinates:
        parameterisation = self.parameterisation
        coefficient_count = parameterisation.coefficient_count
        count = parameterisation.parameter_count
        basis = np.zeros((len(self.point), count))
        basis[:coefficient_count, :coefficient_count] = np.eye(coefficient_count)
        directions = np.zeros((parameterisation.dimensions.total, count))
        entry_columns = np.arange(parameterisation.named_count, coefficient_count)
        directions[parameterisation.free_indices, entry_columns] = 1.0
        direction_scales = np.ones(count)
        curvature = np.zeros((count, count))
        curvature[:coefficient_count, :coefficient_count] = np.diag(
            parameterisation.prior_precision
        )
        diagonal_indices = np.arange(count)
        row = column = coefficient_count
        for covariance, system_slice, root in parameterisation.split_roots(self.point):
            chart = covariance.build_chart(root)
            columns = slice(column, column + covariance.parameter_count)
            basis[row : row + root.size, columns] = chart.basis
            directions[system_slice, columns] = chart.directions
            direction_scales[columns] = chart.singular_values
            gradient = self._score[system_slice].reshape(root.shape)
            curvature[columns, columns] = chart.compute_curvature(gradient)
            chart_diagonal = np.flatnonzero(chart.rows == chart.columns)
            diagonal_indices[columns] = column + chart_diagonal[chart.rows]
            row += root.size
            column = columns.stop
        return LocalCoordinates(
            basis, directions, direction_scales, curvature, diagonal_indices[coefficient_count:]
        )

    def _compute_information(self, shared_directions: FloatArray, *, exact: bool) -> FloatArray:
        """Along the named parameters, and then along ``shared_directions``."""
        named_count = self.parameterisation.named_count
        shared_indices = named_count + np.arange(shared_directions.shape[1])
        total = np.zeros((named_count + len(shared_indices),) * 2)
        for group, jacobian, evaluation in zip(
            self.parameterisation.groups, self._jacobians, self.evaluations, strict=True
        ):
            indices = np.concatenate([group.named_indices, shared_indices])
            directions = np.hstack([jacobian, shared_directions])
            information = evaluation.compute_information(directions, exact=exact)
            total[indices[:, None], indices] += information
        return total

    def _compute_barrier_curvature(self, directions: FloatArray) -> FloatArray:
        """In the local coordinates, whose change in the flat system is ``directions``."""
        A_slice = self.parameterisation.dimensions.slices.A
        total = np.zeros((directions.shape[1],) * 2)
        for group, jacobian, barrier in zip(
            self.parameterisation.groups, self._jacobians, self._barriers, strict=True
        ):
            A_directions = directions[A_slice].copy()
            A_directions[:, group.named_indices] = jacobian[A_slice]
            total += A_directions.T @ barrier.compute_curvature() @ A_directions
        return total
