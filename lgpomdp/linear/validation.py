"""Convert arguments to arrays and names of the expected size, or raise an error that says why."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._numerics.linalg import symmetrise
from .._typing import FloatArray
from ..data.sequences import as_floats
from ..errors import InputError, ModelError

RELATIVE_VARIANCE_FLOOR = 1e-6  # of a covariance's largest entry
SYMMETRY_TOLERANCE = 1e-8
EIGENVALUE_TOLERANCE = 1e-10


def as_shape(name: str, value: ArrayLike, *shape: int | None) -> FloatArray:
    """Copy ``value`` into a finite array of ``shape``, where None matches any size.

    A scalar is accepted as a 1 × 1 matrix, and a vector as a matrix with one row or one column.
    """
    array = as_floats(value, name, ModelError)
    if array.ndim >= len(shape):
        candidates = [array]
    elif len(shape) == 2:
        candidates = [array.reshape(-1, 1), array.reshape(1, -1)]
    else:
        candidates = [array[None]]
    for candidate in candidates:
        if candidate.ndim == len(shape) and all(
            expected in (None, size) for expected, size in zip(shape, candidate.shape, strict=True)
        ):
            break
    else:
        expected_shape = ", ".join("any" if size is None else str(size) for size in shape)
        raise ModelError(f"{name} has shape {array.shape}, but must have shape ({expected_shape}).")
    is_finite = np.isfinite(candidate)
    if not is_finite.all():
        index = np.argwhere(~is_finite)[0]
        raise ModelError(f"{name}{index.tolist()} is {candidate[tuple(index)]}; it must be finite.")
    return candidate.copy()


def as_partial_vector(name: str, value: ArrayLike, size: int) -> Float[np.ndarray, " size"]:
    """Copy ``value`` into a vector of ``size`` entries, each finite or NaN."""
    array = as_floats(value, name, ModelError)
    is_missing = np.isnan(array)
    vector = as_shape(name, np.where(is_missing, 0.0, array), size)
    return np.where(is_missing, np.nan, vector)


def as_square(name: str, value: ArrayLike) -> Float[np.ndarray, "n n"]:
    """Copy ``value`` into a finite, non-empty square matrix."""
    matrix = as_shape(name, value, None, None)
    if matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ModelError(f"{name} has shape {np.shape(value)}, but must be square and not empty.")
    return matrix


def as_covariance(name: str, value: ArrayLike, size: int) -> Float[np.ndarray, "size size"]:
    """Check symmetry and definiteness in each variable's own units, allowing for rounding."""
    matrix = as_shape(name, value, size, size)
    if not matrix.any():
        return matrix
    scale = np.sqrt(np.abs(np.diag(matrix)) + RELATIVE_VARIANCE_FLOOR * np.abs(matrix).max())
    scaled = matrix / np.outer(scale, scale)
    is_asymmetric = np.abs(scaled - scaled.T) > SYMMETRY_TOLERANCE
    if is_asymmetric.any():
        i, j = np.argwhere(is_asymmetric)[0]
        raise ModelError(
            f"{name} must be symmetric, but {name}[{i}, {j}] is {matrix[i, j]:g} and "
            f"{name}[{j}, {i}] is {matrix[j, i]:g}."
        )
    if np.linalg.eigvalsh(scaled)[0] < -EIGENVALUE_TOLERANCE:
        raise ModelError(
            f"{name} must be a positive semidefinite covariance, but it is indefinite or negative: "
            f"it has the eigenvalue {np.linalg.eigvalsh(matrix)[0]:.3g}."
        )
    return symmetrise(matrix)


def validate_names(parameter: str, names: Iterable[str] | None, count: int) -> list[str]:
    """Return ``count`` names as a list, or an empty list if none were given."""
    if names is None:
        return []
    if isinstance(names, str):
        names = [names]
    labels = [str(name) for name in names]
    if labels and len(labels) != count:
        raise InputError(f"{parameter} must have {count} name(s), not {len(labels)}: {labels}.")
    return labels


def is_singular(matrix: Float[np.ndarray, "n n"]) -> bool:
    """Return whether a square matrix is singular after its rows and columns are equilibrated."""
    for axis in (0, 1):
        scale = np.abs(matrix).max(axis, keepdims=True)
        matrix = matrix / np.where(scale > 0, scale, 1.0)
    return bool(np.linalg.matrix_rank(matrix) < len(matrix))
