"""Square-root factors of the covariance of ``[[A, B], [C, D]]``, without the offset columns.

``factor[:, :, i]`` is the change in that matrix for the i-th of r independent standard normal
variables. The variance of any smooth function of the matrix follows by the delta method.
"""

import numpy as np
from jaxtyping import Float

from ...kalman.system import System

RESOLVENT_RTOL = 1e-15  # of the pseudoinverse of I - A, which an integrator makes singular
EIGENVECTOR_RTOL = 1e-14  # of the pseudoinverse of the eigenvectors, singular at a repeated pole


def compute_resolvent(A: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """The pseudoinverse of ``I - A``."""
    return np.linalg.pinv(np.eye(len(A)) - A, rtol=RESOLVENT_RTOL)


def compute_gain_stds(
    system: System, factor: Float[np.ndarray, "n+q n+p r"]
) -> Float[np.ndarray, "q p"]:
    """The standard errors of the DC gains."""
    n = len(system.A)
    resolvent = compute_resolvent(system.A)
    steady_states = resolvent @ system.B[:, :-1]
    changes = np.einsum("ijr,jp->ipr", factor[:, :n], steady_states) + factor[:, n:]
    return np.linalg.norm(np.tensordot(system.C @ resolvent, changes[:n], 1) + changes[n:], axis=2)


def compute_pole_stds(
    A: Float[np.ndarray, "n n"], factor: Float[np.ndarray, "n+q n+p r"]
) -> Float[np.ndarray, "n 3"]:
    """The standard errors of each pole's real part, imaginary part and modulus, slowest first.

    Near a repeated pole they are large, and the linearisation is inaccurate.
    """
    n = len(A)
    poles, right_vectors = np.linalg.eig(A)
    left_vectors = np.linalg.pinv(right_vectors, rtol=EIGENVECTOR_RTOL)
    changes = np.einsum("ij,jkr,ki->ir", left_vectors, factor[:n, :n], right_vectors)
    slowest_first = np.lexsort((-poles.imag, -np.abs(poles)))
    changes = changes[slowest_first]
    poles = poles[slowest_first]
    radial_changes = (changes * np.exp(-1j * np.angle(poles))[:, None]).real
    imaginary_changes = changes.imag * (poles.imag != 0)[:, None]
    return np.linalg.norm([changes.real, imaginary_changes, radial_changes], axis=2).T


def remove_similarity_directions(
    system: System, factor: Float[np.ndarray, "n+q n+p r"]
) -> Float[np.ndarray, "n+q n+p r"]:
    """Project out the n² directions ``[[XA - AX, XB], [-CX, 0]]`` of a change of coordinates.

    Without a prior their variance is unbounded, and they change no input-output property.
    """
    n = len(system.A)
    identity = np.eye(n)
    directions = np.zeros((*factor.shape[:2], n, n))
    directions[:n] = np.einsum("ik,lj->ijkl", identity, np.hstack([system.A, system.B[:, :-1]]))
    directions[:, :n] -= np.einsum("ik,lj->ijkl", np.vstack([system.A, system.C]), identity)
    basis = np.linalg.qr(directions.reshape(-1, n * n))[0]
    rows = factor.reshape(len(basis), factor.shape[2])
    for _ in range(2):  # the second pass removes the rounding error of the first
        rows = rows - basis @ (basis.T @ rows)
    return rows.reshape(factor.shape)


def compress_factor(
    factor: Float[np.ndarray, "n+q n+p r"], *, normalise_entries: bool = False
) -> Float[np.ndarray, "n+q n+p rank"]:
    """A factor of the same covariance, with as many variables as its numerical rank.

    :param normalise_entries: Whether to measure each entry in its own std when finding the rank,
        as entries in different units require.
    """
    if not (factor.size and np.isfinite(factor).all()):
        return factor
    rows = factor.reshape(-1, factor.shape[2])
    norms = np.linalg.norm(rows, axis=1)
    nonzero_rows = rows[norms > 0]
    if normalise_entries:
        nonzero_rows = nonzero_rows / norms[norms > 0, None]
    _, singular_values, right_vectors = np.linalg.svd(nonzero_rows, full_matrices=False)
    threshold = singular_values.max(initial=0) * max(rows.shape) * np.finfo(float).eps
    return factor @ right_vectors[singular_values > threshold].T
