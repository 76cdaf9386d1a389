"""The extended filter's log-likelihood as a function of a flat system, for the shared optimiser."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float

from ..._typing import FloatArray, IndexArray, PyTree
from ...data.sequences import Sequences
from ...kalman.system import Dimensions, System
from ...nonlinear.filtering import concatenate_chunks, pack_chunks, run_filter
from ...nonlinear.model import NonlinearModel
from ...nonlinear.sensitivities import (
    ChunkSensitivities,
    Derivatives,
    Directions,
    compute_derivatives,
    propagate_tangents,
)
from ..optimisation.likelihood import SystemEvaluation, SystemLikelihood


class NonlinearDimensions(Dimensions):
    """The flat system has empty ``A``, ``B``, ``C`` and ``D``, and then the parameter values."""

    parameter_count: int

    @classmethod
    def from_model(cls, model: NonlinearModel) -> Self:
        dimensions = cls(model.order, model.n_inputs, model.n_outputs)
        dimensions.parameter_count = len(model.parameters)
        return dimensions

    @property
    def shapes(self) -> System:
        return super().shapes._replace(A=(0,), B=(0,), C=(0,), D=(0,))

    @property
    def value_slice(self) -> slice:
        return slice(super().total, self.total)

    @property
    def total(self) -> int:
        return super().total + self.parameter_count


class FreeEntries:
    """The entries of the flat system that derivatives are taken in.

    :param value_indices: Of the parameters that are free.
    :param covariances: For each free covariance's name, whether it is diagonal.
    :ivar basis: A column for each free value, and for each distinct entry of a free covariance.
    """

    def __init__(
        self,
        dimensions: NonlinearDimensions,
        value_indices: IndexArray,
        covariances: dict[str, bool],
    ) -> None:
        flat_indices = np.arange(dimensions.total)
        pairs = [(index, index) for index in flat_indices[dimensions.value_slice][value_indices]]
        for name, is_diagonal in covariances.items():
            indices = getattr(dimensions.split(flat_indices), name)
            pairs += [
                (indices[i, j], indices[j, i])
                for i, j in zip(*np.tril_indices(len(indices)), strict=True)
                if i == j or not is_diagonal
            ]
        # The kernels need at least one column.
        self.basis = np.zeros((dimensions.total, max(len(pairs), 1)))
        for column, pair in enumerate(pairs):
            self.basis[list(pair), column] = 1.0
        self.pseudoinverse = (self.basis / self.basis.sum(0).clip(1)).T
        tangents = dimensions.split(self.basis)
        values = self.basis[dimensions.value_slice, : len(value_indices)]
        self.directions = Directions(values, tangents.W, tangents.V)


class NonlinearLikelihood(SystemLikelihood):
    """Data packed for repeated evaluation. ``template`` gives the equations and the substeps."""

    has_free_information = True

    def __init__(self, data: Sequences, template: NonlinearModel, free: FreeEntries) -> None:
        super().__init__(data)
        self.template = template
        self.free = free
        self.chunks = pack_chunks(data, template.equations.input_interpolation)

    def evaluate(self, vector: FloatArray, dimensions: Dimensions) -> NonlinearEvaluation:
        return NonlinearEvaluation(self, vector, dimensions)


class NonlinearEvaluation(SystemEvaluation):
    """The log-likelihood at one flat system. The derivatives reuse the filter's records."""

    def __init__(
        self, likelihood: NonlinearLikelihood, vector: FloatArray, dimensions: Dimensions
    ) -> None:
        self.likelihood = likelihood
        self.vector = vector
        self.system = dimensions.split(vector)
        template = likelihood.template
        self.coefficients = template.coefficients._replace(
            values=vector[len(vector) - len(template.parameters) :],
            W=self.system.W,
            V=self.system.V,
            x0=self.system.x0,
            Sigma0=self.system.Sigma0,
        )
        self.records = list(run_filter(template.equations, self.coefficients, likelihood.chunks))
        self.value = float(np.sum([record.log_likelihood for record in self.records]))

    def get_residuals(self) -> Float[np.ndarray, "steps q"]:
        """The whitened innovations, with NaN where an output is missing."""
        likelihood = self.likelihood
        whitened = concatenate_chunks(
            [record.whitened for record in self.records], likelihood.chunks
        )
        return np.where(np.isnan(likelihood.data.y.values), np.nan, whitened)

    def iterate_sensitivities(self) -> Iterator[tuple[Derivatives, ChunkSensitivities]]:
        """For each chunk, the derivatives of the dynamics and the sensitivities of the filter."""
        likelihood = self.likelihood
        directions = likelihood.free.directions
        tangents: PyTree = np.zeros(directions.W.shape[1:]), np.zeros(directions.W.shape)
        for record, chunk in zip(self.records, likelihood.chunks, strict=True):
            derivatives = compute_derivatives(
                self.coefficients,
                directions.values,
                (record.predicted, record.filtered),
                chunk.steps.terms,
                likelihood.template.equations,
            )
            tangents, sensitivities = propagate_tangents(
                directions, tangents, record, derivatives, chunk
            )
            yield derivatives[1], sensitivities

    @cached_property
    def _gradient_and_information(self) -> list[FloatArray]:
        terms = [(part.gradient, part.information) for _, part in self.iterate_sensitivities()]
        return [np.sum(parts, axis=0) for parts in zip(*terms, strict=True)]

    def compute_gradient(self) -> Float[np.ndarray, " flat"]:
        return self._gradient_and_information[0] @ self.likelihood.free.pseudoinverse

    def compute_information(
        self, directions: Float[np.ndarray, "flat k"], *, exact: bool = True
    ) -> Float[np.ndarray, "k k"]:
        """The information of each step given the earlier outputs, summed over the steps."""
        coordinates = self.likelihood.free.pseudoinverse @ directions
        return coordinates.T @ self._gradient_and_information[1] @ coordinates

    def iterate_states(self, *, filtered: bool = False) -> Iterator[Float[np.ndarray, "n+1 steps"]]:
        for record, chunk in zip(self.records, self.likelihood.chunks, strict=True):
            means = np.asarray(record.filtered if filtered else record.predicted)[: chunk.count]
            yield np.vstack([means.T, np.ones(len(means))])
