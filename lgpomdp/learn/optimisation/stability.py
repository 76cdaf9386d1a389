"""A log barrier that keeps every pole of ``A`` inside a circle.

With ``a = A / radius`` it is ``log det(I − a ⊗ a) = Σ log(1 − λᵢ λⱼ) = −Σₖ tr(aᵏ)² / k``.
It depends only on the poles and is smooth where they coincide. The last form is a sum of squares,
which gives a positive semidefinite Gauss-Newton curvature.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
from jaxtyping import Float

STABLE_RADIUS = 1 - 1e-9
# The log growth over the longest sequence below which an unstable pole counts as an integrator.
MAX_INTEGRATOR_GROWTH = 0.25
BARRIER_WEIGHT = 0.25  # about the log-likelihood lost to each active constraint, in nats
MIN_POLE_MARGIN = 1e-5  # between a reflected pole and the circle, relative to the radius


class StabilityBarrier:
    """The barrier at one matrix. ``value`` is minus infinity outside the circle."""

    def __init__(self, A: Float[np.ndarray, "n n"], radius: float) -> None:
        self._scaled = A / radius
        self._radius = radius
        self.value = -np.inf
        if np.isfinite(A).all() and np.abs(poles := np.linalg.eigvals(self._scaled)).max() < 1:
            self.value = BARRIER_WEIGHT * float(np.log(np.abs(1 - np.outer(poles, poles))).sum())

    @cached_property
    def _series(self) -> Float[np.ndarray, "n*n n*n"]:
        """``Σₖ aᵏ ⊗ aᵏ``."""
        identity = np.eye(self._scaled.size)
        return np.linalg.inv(identity - np.kron(self._scaled, self._scaled))

    def compute_gradient(self) -> Float[np.ndarray, " n*n"]:
        """With respect to the flattened ``A``."""
        series = self._series.reshape(self._scaled.shape * 2)
        gradient = np.einsum("jkil,lk->ij", series, self._scaled)
        return -2 * BARRIER_WEIGHT / self._radius * gradient.ravel()

    def compute_curvature(self) -> Float[np.ndarray, "n*n n*n"]:
        """``2 Σₖ k gₖ gₖᵀ``, where ``gₖ`` is the flattened transpose of ``aᵏ⁻¹``."""
        squared = (self._series @ self._series).reshape(self._scaled.shape * 2)
        curvature = np.einsum("jlik->ijkl", squared).reshape(self._series.shape)
        return 2 * BARRIER_WEIGHT / self._radius**2 * curvature


def reflect_poles(A: Float[np.ndarray, "n n"], radius: float) -> Float[np.ndarray, "n n"]:
    """Reflect the poles outside the circle of ``radius`` into it, and keep the others."""
    T, U = scipy.linalg.schur(A)
    start = 0
    while start < len(T):
        size = 2 if start + 1 < len(T) and T[start + 1, start] else 1
        block = T[start : start + size, start : start + size]
        relative_modulus = np.abs(np.linalg.eigvals(block)).max() / radius
        if relative_modulus > 1 - MIN_POLE_MARGIN:
            block *= min(1 / relative_modulus, 1 - MIN_POLE_MARGIN) / relative_modulus
        start += size
    return U @ T @ U.T
