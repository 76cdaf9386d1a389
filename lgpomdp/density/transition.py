"""A mixture as a transition matrix on a grid, with its derivatives in the coefficients."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from .grid import Grid
from .mixture import GATE, LOG_STD, MEAN, Mixture, build_quadratic_basis

# Limits that prevent overflow and subnormal numbers. The residuals are in standard deviations.
MAX_EDGE = 1e9
MAX_EDGE_RESIDUAL = 14
MAX_SQUARED_RESIDUAL = 200.0
# The mass outside the grid is the sum of the distribution function at the edges, with these signs.
EDGE_SIGNS = np.array([-1.0, 1.0, -1.0, 1.0])[:, None, None]


class _GridConstants(NamedTuple):
    """The arrays that do not depend on the coefficients."""

    points: Float[np.ndarray, " cells"]
    basis: Float[np.ndarray, "3 cells"]
    edges: Float[np.ndarray, "4 1 1"]  # lower bound, both ends of the grid, upper bound
    background: Float[np.ndarray, " cells"]


@functools.lru_cache(maxsize=8)
def _compute_grid_constants(
    grid: Grid, bounds: tuple[float, float], background_weight: float
) -> _GridConstants:
    points = grid.points
    empty_mixture = Mixture(np.empty((0, 3, 3)), bounds, grid.resolution, background_weight)
    edges = np.clip([bounds[0], grid.low, grid.high, bounds[1]], -MAX_EDGE, MAX_EDGE)
    background = grid.cell_width * empty_mixture.compute_background_pdf(points)
    basis = build_quadratic_basis(points.clip(-1, 1))
    return _GridConstants(points, basis, edges[:, None, None], background)


class Transition:
    """The transition matrix ``K`` of a mixture.

    The mass m(y) is a sum over the grid inside the window, so that quadrature error cannot create
    probability, plus the exact mass between the window and the bounds.
    """

    def __init__(self, mixture: Mixture, grid: Grid) -> None:
        constants = _compute_grid_constants(grid, mixture.bounds, mixture.background_weight)
        self.basis = constants.basis
        self.background = constants.background
        self.atoms = atoms = mixture.evaluate_atoms(self.basis)
        inverse_std = 1 / atoms.std

        # Axes: atom, previous state, next state.
        self._residuals = (constants.points - atoms.mean[..., None]) * inverse_std[..., None]
        self._squared_residuals = self._residuals**2
        peaks = atoms.weight * inverse_std * (grid.cell_width / math.sqrt(2 * math.pi))
        self.components = np.exp(-0.5 * np.minimum(self._squared_residuals, MAX_SQUARED_RESIDUAL))
        self.components *= peaks[..., None]
        self.component_sum = self.components.sum(0)

        edge_residuals = np.maximum(
            (constants.edges - atoms.mean) * inverse_std, -MAX_EDGE_RESIDUAL
        )
        self._edge_residuals = np.minimum(edge_residuals, MAX_EDGE_RESIDUAL)
        self._outside_mass = atoms.weight * (EDGE_SIGNS * ndtr(self._edge_residuals)).sum(0)
        self._mass = self.component_sum.sum(1) + self._outside_mass.sum(0)
        self._row_scale = (1 - mixture.background_weight) / self._mass
        self.K = self._row_scale[:, None] * self.component_sum + self.background

    @functools.cached_property
    def _chain_factors(self) -> Float[np.ndarray, "atoms 3 cells"]:
        """Factors from an atom's scores 1, r and r² − 1 to those of its three quadratics."""
        atoms = self.atoms
        factors = np.ones((len(atoms.std), 3, len(self.K)))
        factors[:, MEAN] = atoms.mean_derivative / atoms.std
        factors[:, LOG_STD] = atoms.log_std_derivative
        return factors

    @functools.cached_property
    def _jacobian(self) -> Float[np.ndarray, "cells cells quadratics"]:
        """The derivative of K[y, x] with respect to each quadratic's value at y."""
        jacobian = np.empty((*self._chain_factors.shape, len(self.K)))
        jacobian[:, GATE] = self.components
        np.multiply(self.components, self._residuals, out=jacobian[:, MEAN])
        np.multiply(self.components, self._squared_residuals - 1, out=jacobian[:, LOG_STD])
        edge_densities = self.atoms.weight * EDGE_SIGNS * np.exp(-0.5 * self._edge_residuals**2)
        edge_densities /= math.sqrt(2 * math.pi)
        mass_jacobian = jacobian.sum(3)
        mass_jacobian[:, GATE] += self._outside_mass
        mass_jacobian[:, MEAN] -= edge_densities.sum(0)
        mass_jacobian[:, LOG_STD] -= (edge_densities * self._edge_residuals).sum(0)
        jacobian -= (mass_jacobian / self._mass)[..., None] * self.component_sum
        jacobian *= (self._chain_factors * self._row_scale)[..., None]
        return jacobian.reshape(-1, *self.K.shape).transpose(1, 2, 0)

    def pull_back(
        self, gradients: Float[np.ndarray, "*batch cells cells"]
    ) -> Float[np.ndarray, "*batch coefficients"]:
        """Convert gradients with respect to K to gradients in the flattened coefficients."""
        cell_count = len(self.K)
        scores = gradients.reshape(-1, cell_count, cell_count).swapaxes(0, 1) @ self._jacobian
        return (scores.reshape(cell_count, -1).T @ self.basis.T).reshape(*gradients.shape[:-2], -1)

    @functools.cached_property
    def responsibilities(self) -> Float[np.ndarray, "atoms cells"]:
        """Each atom's fraction of the transitions from each cell."""
        return self.components.sum(2) / self.component_sum.sum(1)

    def compute_complete_information(
        self, visit_counts: Float[np.ndarray, " cells"]
    ) -> Float[np.ndarray, "coefficients coefficients"]:
        """An upper bound on the Fisher information if all states and atom labels were observed.

        It has one diagonal block for each quadratic, and measures a step by its effect on the
        atoms. ``visit_counts`` is the number of transitions from each cell.
        """
        weights = (visit_counts * self.responsibilities)[:, None] * self._chain_factors**2
        weights[:, GATE] *= 2 * (1 - self.responsibilities)  # gates matter where atoms overlap
        weights[:, LOG_STD] *= 2
        blocks = (weights.reshape(-1, 1, len(visit_counts)) * self.basis) @ self.basis.T
        return np.einsum("ij,iab->iajb", np.eye(len(blocks)), blocks).reshape(3 * len(blocks), -1)


def stack_transitions(mixtures: Iterable[Mixture], grid: Grid) -> Float[np.ndarray, "rows cells"]:
    """The actions' transition matrices, one below another, with atoms that the grid resolves."""
    resolved = (item._replace(min_std=max(item.min_std, grid.resolution)) for item in mixtures)
    return np.concatenate([Transition(mixture, grid).K for mixture in resolved])
