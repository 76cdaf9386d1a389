"""The filter's steady state: the discrete algebraic Riccati equation (eq. 8 and 9)."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.linalg.lapack import dgesv

from .._numerics.linalg import compute_spectral_radius, symmetrise, transform_covariance
from ..errors import ModelError
from .lyapunov import compute_stationary_covariance
from .model import Model

MAX_DOUBLING_COUNT = 18  # a closed loop that decays more slowly is left to Newton's method
DOUBLING_TOLERANCE = 1e-16  # on the squared Frobenius norm of the doubled transition matrix
RESIDUAL_TOLERANCE = 1e-13  # relative to the diagonal of the solution
MAX_NEWTON_ITERATIONS = 200
NEWTON_STABILITY_MARGIN = 1e-9
MIN_RELATIVE_DECREASE = 1e-12


@dataclass(frozen=True)
class SteadyState:
    """The limit of the Kalman filter.

    :ivar predicted_covariance: The state covariance before the observation (Σ in eq. 8).
    :ivar filtered_covariance: The state covariance after the observation.
    :ivar innovation_covariance: The covariance of the one-step prediction errors.
    :ivar L: The Kalman gain (eq. 9).
    """

    predicted_covariance: Float[np.ndarray, "n n"]
    filtered_covariance: Float[np.ndarray, "n n"]
    innovation_covariance: Float[np.ndarray, "q q"]
    L: Float[np.ndarray, "n q"]


def _solve_by_doubling(
    A: Float[np.ndarray, "n n"],
    B: Float[np.ndarray, "n p"],
    Q: Float[np.ndarray, "n n"],
    R: Float[np.ndarray, "p p"],
) -> Float[np.ndarray, "n n"] | None:
    """The structure-preserving doubling algorithm: iteration k gives the cost of 2ᵏ steps.

    It is fast, but fails for a singular R or an unstable mode without cost, and may lose digits.
    So it returns None unless the closed loop is stable and the residual is at rounding level.
    """
    n = len(A)
    identity = np.eye(n)
    transition = A
    G = B @ np.linalg.solve(R, B.T)
    X = Q
    for _ in range(MAX_DOUBLING_COUNT):
        solution = dgesv(identity + G.dot(X), np.concatenate([transition, G], 1))[2]
        product = transition.dot(solution)
        X = X + transition.T.dot(X).dot(solution[:, :n])
        G = G + product[:, n:].dot(transition.T)
        transition = product[:, :n]
        if np.vdot(transition, transition) < DOUBLING_TOLERANCE:
            X = symmetrise(X)
            K = np.linalg.solve(R + B.T @ X @ B, B.T @ X @ A)
            closed_loop = A - B @ K
            scale = np.sqrt(X.diagonal())
            residual = closed_loop.T @ X @ closed_loop + K.T @ R @ K + Q - X
            is_accurate = (np.abs(residual) <= RESIDUAL_TOLERANCE * scale * scale[:, None]).all()
            return X if is_accurate and compute_spectral_radius(closed_loop) < 1 else None
    return None


def _solve_by_newton(
    A: Float[np.ndarray, "n n"],
    B: Float[np.ndarray, "n p"],
    Q: Float[np.ndarray, "n n"],
    R: Float[np.ndarray, "p p"],
) -> Float[np.ndarray, "n n"] | None:
    """Solve the Lyapunov equation of ``A - B K`` for ``X``, then set ``K = (R + BᵀXB)⁻¹ BᵀXA``.

    This is Hewer's iteration. SciPy's solver often fails if poles lie near the unit circle and Q
    is small, as for the transformed vehicle. So it only supplies the initial gain, for unit costs.
    """
    column_norms = np.linalg.norm(B, axis=0)
    initial_R = np.diag(np.where(column_norms > 0, column_norms, 1.0) ** 2)
    X = scipy.linalg.solve_discrete_are(A, B, np.eye(len(A)), initial_R)
    K = np.linalg.solve(initial_R + B.T @ X @ B, B.T @ X @ A)
    min_diagonal = np.full(len(A), np.inf)
    for _ in range(MAX_NEWTON_ITERATIONS):
        if compute_spectral_radius(A - B @ K) > 1 - NEWTON_STABILITY_MARGIN:
            return None
        X = compute_stationary_covariance((A - B @ K).T, Q + K.T @ R @ K)
        K = np.linalg.solve(R + B.T @ X @ B, B.T @ X @ A)
        # The diagonal of X decreases monotonically until rounding errors dominate.
        if not (np.diag(X) < min_diagonal * (1 - MIN_RELATIVE_DECREASE)).any():
            break
        min_diagonal = np.minimum(min_diagonal, np.diag(X))
    return X


def solve_stabilising_riccati(
    A: Float[np.ndarray, "n n"],
    B: Float[np.ndarray, "n p"],
    Q: Float[np.ndarray, "n n"],
    R: Float[np.ndarray, "p p"],
    cause: str,
) -> Float[np.ndarray, "n n"]:
    """Solve the regulator's Riccati equation, or raise a `ModelError` that states ``cause``."""
    # A method that diverges overflows, and then fails its own checks or raises LinAlgError.
    with np.errstate(all="ignore"):
        for solve in (_solve_by_doubling, _solve_by_newton):
            with suppress(ValueError):
                if (X := solve(A, B, Q, R)) is not None:
                    return X
    raise ModelError(f"The Riccati equation has no stabilising solution: {cause}.")


def solve_riccati(model: Model) -> SteadyState:
    """Compute the covariances and the gain to which the Kalman filter converges.

    :param model: The model. Only ``A``, ``C``, ``W`` and ``V`` are used.
    :returns: The steady-state covariances and Kalman gain.
    :raises ModelError: If the Riccati equation has no stabilising solution.
    """
    cause = (
        "(A, C) is not detectable, a mode on the unit circle has no process noise in W, or the "
        "innovation covariance is singular"
    )
    C = model.C
    V = model.V
    Sigma = solve_stabilising_riccati(model.A.T, C.T, model.W, V, cause)
    S = symmetrise(C @ Sigma @ C.T + V)
    L = np.linalg.solve(S, C @ Sigma).T
    filtered = transform_covariance(np.eye(model.order) - L @ C, Sigma) + transform_covariance(L, V)
    return SteadyState(Sigma, filtered, S, L)
