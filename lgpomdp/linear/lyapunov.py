"""The discrete Lyapunov equation, by SciPy's two methods but without its warnings.

``scipy.linalg.solve_discrete_lyapunov`` warns for poles near the unit circle, which Newton's method
for the Riccati equation visits as a matter of course. A warning filter would affect other threads.
"""

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.linalg.lapack import dgesv, dtrsyl

from .._numerics.linalg import symmetrise, transform_covariance

MIN_BILINEAR_ORDER = 10  # the Kronecker method takes O(n⁶) operations


def _solve_linear_system(
    matrix: Float[np.ndarray, "m m"], right_side: Float[np.ndarray, " m"]
) -> Float[np.ndarray, " m"]:
    *_, solution, status = dgesv(matrix, right_side)
    if status:
        raise np.linalg.LinAlgError("The Lyapunov equation is singular.")
    return solution


def _solve_by_kronecker_product(
    A: Float[np.ndarray, "n n"], W: Float[np.ndarray, "n n"]
) -> Float[np.ndarray, "n n"]:
    return _solve_linear_system(np.eye(A.size) - np.kron(A, A), W.ravel()).reshape(W.shape)


def _solve_by_bilinear_transform(
    A: Float[np.ndarray, "n n"], W: Float[np.ndarray, "n n"]
) -> Float[np.ndarray, "n n"]:
    """Convert to a continuous Lyapunov equation, and solve that by Bartels and Stewart's method."""
    identity = np.eye(len(A))
    inverse = np.linalg.inv(A.T + identity)
    continuous_A = np.dot(A.T - identity, inverse).T
    continuous_W = 2 * np.dot(np.dot(np.linalg.inv(A + identity), W), inverse)
    T, U = scipy.linalg.schur(continuous_A)
    solution, scale, _ = dtrsyl(T, T, U.T.dot((-continuous_W).dot(U)), tranb="T")
    return U.dot(solution / scale).dot(U.T)


def compute_stationary_covariance(
    A: Float[np.ndarray, "n n"], W: Float[np.ndarray, "n n"]
) -> Float[np.ndarray, "n n"]:
    """Solve ``Sigma = A Sigma Aᵀ + W`` for a stable ``A``."""
    # Without balancing and the Schur form, ill-conditioned coordinates lose most digits.
    balanced, (scale, _) = scipy.linalg.matrix_balance(A, permute=False, separate=True)
    T, U = scipy.linalg.schur(balanced)
    is_small = len(A) < MIN_BILINEAR_ORDER
    solve = _solve_by_kronecker_product if is_small else _solve_by_bilinear_transform
    solution = solve(T, U.T @ (W / np.outer(scale, scale)) @ U)
    return transform_covariance(scale[:, None] * U, symmetrise(solution))
