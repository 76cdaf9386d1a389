"""The free parameters of a fit, and the prior on them.

A point is one vector: the named parameters, the free entries of the system, and a square root of
each free covariance. A root keeps a covariance positive semidefinite and lets it become singular,
as it often is at the optimum. The named parameters and free entries are the coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._numerics.linalg import compute_square_root
from ..._typing import FloatArray, IndexArray
from ...kalman.system import Dimensions, System
from .likelihood import SystemLikelihood

FINITE_DIFFERENCE_STEP = 1e-5  # named parameters are of order one
# Smaller entries of a root count as zero. Their squares would underflow, and leave an indefinite
# covariance.
MIN_ROOT_ENTRY = 1e-40


class RootChart(NamedTuple):
    """Local coordinates on a covariance's root ``R = U diag(s) Vᵀ``: ``uᵢ vⱼᵀ`` for i ≥ j.

    :ivar basis: Each coordinate's change in the flattened root.
    :ivar directions: Its change in the flattened covariance, divided by ``singular_values``.
    :ivar singular_values: Its ``sⱼ``.
    :ivar left_vectors: ``U``, in the covariance's units.
    :ivar rows: Its ``i``.
    :ivar columns: Its ``j``.
    """

    basis: Float[np.ndarray, "size*size k"]
    directions: Float[np.ndarray, "size*size k"]
    singular_values: Float[np.ndarray, " k"]
    left_vectors: Float[np.ndarray, "size size"]
    rows: IndexArray
    columns: IndexArray

    def compute_curvature(
        self, gradient: Float[np.ndarray, "size size"]
    ) -> Float[np.ndarray, "k k"]:
        """The positive part of the curvature that squaring the root adds.

        :param gradient: With respect to the covariance. It is not finite if the filter diverged.
        """
        rotated = -2 * self.left_vectors.T @ gradient @ self.left_vectors
        values, vectors = np.linalg.eigh(np.where(np.isfinite(rotated).all(), rotated, 0.0))
        positive_part = (vectors * values.clip(0)) @ vectors.T
        is_same_column = self.columns[:, None] == self.columns
        return positive_part[self.rows[:, None], self.rows] * is_same_column


@dataclass(frozen=True)
class FreeCovariance:
    """The field ``name`` of a system, parameterised as ``diag(scale) R Rᵀ diag(scale)``."""

    name: str
    scale: Float[np.ndarray, " size"]
    is_diagonal: bool = False

    def compute_root(self, covariance: FloatArray) -> Float[np.ndarray, "size size"]:
        scaled = covariance / np.outer(self.scale, self.scale)
        return compute_square_root(np.diag(np.diag(scaled)) if self.is_diagonal else scaled)

    def compute_covariance(self, root: FloatArray) -> Float[np.ndarray, "size size"]:
        scaled = self.scale[:, None] * np.where(np.abs(root) < MIN_ROOT_ENTRY, 0.0, root)
        return scaled @ scaled.T

    @cached_property
    def _index_pairs(self) -> tuple[IndexArray, IndexArray]:
        size = len(self.scale)
        return (np.arange(size), np.arange(size)) if self.is_diagonal else np.tril_indices(size)

    @property
    def parameter_count(self) -> int:
        return len(self._index_pairs[0])

    def build_chart(self, root: FloatArray) -> RootChart:
        rows, columns = self._index_pairs
        if self.is_diagonal:
            U = Vt = np.eye(len(root))
            singular_values = np.diag(root)
        else:
            U, singular_values, Vt = np.linalg.svd(root)
        left_vectors = self.scale[:, None] * U
        outer_products = left_vectors[:, None, rows] * left_vectors[None, :, columns]
        return RootChart(
            basis=(U[:, None, rows] * Vt.T[None, :, columns]).reshape(-1, len(rows)),
            directions=(outer_products + outer_products.swapaxes(0, 1)).reshape(-1, len(rows)),
            singular_values=singular_values[columns],
            left_vectors=left_vectors,
            rows=rows,
            columns=columns,
        )


class CovarianceRoot(NamedTuple):
    """A free covariance, its slice of the flat system, and its root's part of a point."""

    covariance: FreeCovariance
    system_slice: slice
    root: np.ndarray


class SequenceGroup(NamedTuple):
    """Sequences that share a system.

    :ivar build_system: Maps the group's named parameters to the flat system, without the free
        entries and covariances.
    :ivar named_indices: The indices of those parameters in a point.
    """

    likelihood: SystemLikelihood
    build_system: Callable[[FloatArray], FloatArray]
    named_indices: IndexArray = np.arange(0)

    def compute_jacobian(
        self, values: Float[np.ndarray, " named"], dimensions: Dimensions
    ) -> Float[np.ndarray, "flat named"]:
        """The Jacobian of `build_system`, by central differences."""
        steps = FINITE_DIFFERENCE_STEP * np.eye(len(values))
        columns = [
            self.build_system(values + step) - self.build_system(values - step) for step in steps
        ]
        return np.reshape(columns, (len(values), dimensions.total)).T / (2 * FINITE_DIFFERENCE_STEP)


class SparseBlock(NamedTuple):
    """Indices in a point, and the norm below which their values are effectively zero."""

    indices: IndexArray
    min_norm: float


class SparsityPrior(NamedTuple):
    """A scale-free prior, of density ``r ** -exponent`` in the norm ``r`` of each block.

    A block that the data barely support shrinks to zero, and the others hardly change.
    """

    blocks: list[SparseBlock]
    exponent: float = 2.5  # a mean above about three standard errors then stays nonzero

    def evaluate(self, point: FloatArray) -> tuple[float, FloatArray]:
        """The log density, and the diagonal precision of the Gaussian with the same gradient."""
        log_density = 0.0
        precision = np.zeros(len(point))
        for indices, min_norm in self.blocks:
            squared_norm = float(point[indices] @ point[indices]) + min_norm**2
            log_density -= self.exponent / 2 * np.log(squared_norm)
            precision[indices] = self.exponent / squared_norm
        return log_density, precision


@dataclass(frozen=True)
class Parameterisation:
    """The parameters of a fit, with a zero-mean Gaussian prior on the coefficients.

    :ivar free_indices: The indices in the flat system to which the free entries are added.
    :ivar prior_precision: Of each coefficient. It is zero where there is no prior.
    :ivar max_radius: The bound on the poles' moduli, which a barrier enforces.
    """

    dimensions: Dimensions
    groups: list[SequenceGroup]
    free_indices: IndexArray
    covariances: list[FreeCovariance]
    prior_precision: Float[np.ndarray, " coefficients"]
    sparsity_prior: SparsityPrior | None = None
    max_radius: float | None = None

    @property
    def coefficient_count(self) -> int:
        return len(self.prior_precision)

    @property
    def named_count(self) -> int:
        return self.coefficient_count - len(self.free_indices)

    @property
    def entry_slice(self) -> slice:
        """The free entries' part of a point."""
        return slice(self.named_count, self.coefficient_count)

    @property
    def parameter_count(self) -> int:
        """The number of coefficients and of distinct entries in the free covariances."""
        return self.coefficient_count + sum(free.parameter_count for free in self.covariances)

    @property
    def observation_count(self) -> int:
        return sum(group.likelihood.observation_count for group in self.groups)

    def split_roots(self, point: FloatArray | IndexArray) -> list[CovarianceRoot]:
        """View the roots in a point. For ``arange(len(point))`` this gives their indices."""
        start = self.coefficient_count
        roots = []
        for covariance in self.covariances:
            size = len(covariance.scale)
            root = point[start : start + size**2].reshape(size, size)
            system_slice = getattr(self.dimensions.slices, covariance.name)
            roots.append(CovarianceRoot(covariance, system_slice, root))
            start += size**2
        return roots

    def build_point(self, coefficients: FloatArray, system: System) -> FloatArray:
        """The point with ``coefficients`` and the covariances of ``system``."""
        roots = [free.compute_root(getattr(system, free.name)).ravel() for free in self.covariances]
        return np.concatenate([coefficients, *roots])

    def compute_shared_term(self, point: FloatArray) -> Float[np.ndarray, " flat"]:
        """The free entries and covariances, which are added to every group's flat system."""
        vector = np.zeros(self.dimensions.total)
        vector[self.free_indices] = point[self.entry_slice]
        for covariance, system_slice, root in self.split_roots(point):
            vector[system_slice] = covariance.compute_covariance(root).ravel()
        return vector
