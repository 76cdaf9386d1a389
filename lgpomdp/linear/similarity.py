"""Theorem 1: the similarity transform between two models of the same observations."""

import numpy as np
import scipy.linalg
from jaxtyping import Float

from .._typing import FloatArray
from ..errors import NoTransformError, check_positive
from .model import Model
from .validation import is_singular

DYNAMICS_NAMES = ("C", "A", "B", "D")
NOISE_AND_OFFSET_NAMES = ("V", "W", "x0", "Sigma0", "state_offset", "output_offset")
RANK_TOLERANCE = 1e-12
MAX_NORM_TO_RADIUS_RATIO = 10
MIN_RELATIVE_RADIUS = 1e-4
# The axis to reduce, so that each input or output is compared in its own units.
SCALE_AXES = {"B": 0, "C": 1, "D": 0}


def build_observability_matrix(
    A: Float[np.ndarray, "n n"], C: Float[np.ndarray, "q n"], block_count: int | None = None
) -> Float[np.ndarray, "rows n"]:
    """Stack ``C, C A, C A², ...`` (eq. 18). ``block_count`` defaults to n."""
    blocks = [C]
    for _ in range((block_count or len(A)) - 1):
        blocks.append(blocks[-1] @ A)
    return np.concatenate(blocks)


def build_transform_from_rows(model: Model, other: Model) -> Float[np.ndarray, "n n"]:
    """Build ``P`` as the proof does (eq. 19), from the first n independent rows.

    It does not verify the result, and can be far less accurate than `find_transform`.
    """
    observability = build_observability_matrix(model.A, model.C)
    row_indices: list[int] = []
    for index in range(len(observability)):
        if np.linalg.matrix_rank(observability[[*row_indices, index]]) > len(row_indices):
            row_indices.append(index)
    if len(row_indices) < model.order:
        raise NoTransformError("The first model is not observable.")
    other_observability = build_observability_matrix(other.A, other.C)
    return np.linalg.solve(observability[row_indices], other_observability[row_indices])


def _compute_nonzero_norms(matrix: FloatArray, axis: int) -> FloatArray:
    """Return the norms along ``axis``, with one in place of zero."""
    norms = np.linalg.norm(matrix, axis=axis)
    return np.where(norms > 0, norms, 1.0)


def _build_shifted_observability(model: Model, reference: Model) -> Float[np.ndarray, "rows n"]:
    """Eq. 18 for ``(A - centre) / radius``: powers of an ``A`` near I are almost collinear."""
    identity = np.eye(reference.order)
    centre = np.trace(reference.A) / reference.order
    norm = np.linalg.norm(scipy.linalg.matrix_balance(reference.A - centre * identity)[0], 2)
    radius = max(
        np.abs(reference.poles - centre).max(),
        norm / MAX_NORM_TO_RADIUS_RATIO,
        MIN_RELATIVE_RADIUS * abs(centre),
    )
    return build_observability_matrix((model.A - centre * identity) / (radius or 1.0), model.C)


def _solve_transform(
    model: Model, other: Model
) -> tuple[Float[np.ndarray, "n n"], Float[np.ndarray, " n"]]:
    """Solve eq. 17 by least squares. Also return the observability matrix's column norms."""
    observability = _build_shifted_observability(model, model)
    other_observability = _build_shifted_observability(other, model)
    normalised = observability / _compute_nonzero_norms(observability, 0)
    row_norms = _compute_nonzero_norms(normalised.reshape(model.order, model.n_outputs, -1), 2)
    weights = np.tile(1 / row_norms.max(0), model.order)[:, None]
    observability = weights * observability
    other_observability = weights * other_observability
    for ordinal, matrix in (("first", observability), ("second", other_observability)):
        rank = np.linalg.matrix_rank(matrix / _compute_nonzero_norms(matrix, 0), tol=RANK_TOLERANCE)
        if rank < model.order:
            raise NoTransformError(
                f"The {ordinal} model is not observable: its observability matrix has rank {rank} "
                f"for {model.order} states, so the outputs do not determine a transform."
            )
    state_scales = _compute_nonzero_norms(observability, 0)
    scaled_transform = np.linalg.lstsq(observability / state_scales, other_observability)[0]
    return scaled_transform / state_scales[:, None], state_scales


def _compute_relative_error(name: str, array: FloatArray, other_array: FloatArray) -> float:
    """Return the largest relative difference, with each output or input in its own units."""
    scale = np.maximum(np.abs(array), np.abs(other_array))
    if name == "V":
        scale = np.sqrt(np.outer(np.diag(scale), np.diag(scale)))
    elif name != "output_offset":
        scale = scale.max(SCALE_AXES.get(name), keepdims=True, initial=0)
    return float((np.abs(array - other_array) / np.where(scale > 0, scale, 1.0)).max(initial=0))


def find_transform(
    model: Model, other: Model, *, dynamics_only: bool = False, tolerance: float = 1e-6
) -> Float[np.ndarray, "n n"]:
    """Find the ``P`` for which ``other.transformed(P)`` equals ``model`` (Theorem 1).

    So ``model.A = P other.A P⁻¹``, ``model.B = P other.B``, ``model.C = other.C P⁻¹``, and so on
    for the noise covariances, the initial state and the offsets.

    :param model: An observable model, in the target coordinates.
    :param other: An observable model, in the source coordinates.
    :param dynamics_only: Whether only ``A``, ``B``, ``C`` and ``D`` must match.
    :param tolerance: The largest relative difference allowed in each array.
    :returns: The matrix ``P``.
    :raises NoTransformError: If there is no such ``P``. The message states the cause.
    """
    check_positive("tolerance", tolerance)
    for noun, name in (("states", "order"), ("inputs", "n_inputs"), ("outputs", "n_outputs")):
        if getattr(model, name) != getattr(other, name):
            raise NoTransformError(
                f"No transform exists: the models have {getattr(model, name)} and "
                f"{getattr(other, name)} {noun}, and their dimensions must be the same."
            )
    P, state_scales = _solve_transform(model, other)
    if is_singular(P):
        raise NoTransformError("No transform exists: the models' A and C are not similar.")
    scaled_model = model.transformed(np.diag(state_scales))
    scaled_other = other.transformed(state_scales[:, None] * P)
    for name in DYNAMICS_NAMES if dynamics_only else DYNAMICS_NAMES + NOISE_AND_OFFSET_NAMES:
        error = _compute_relative_error(
            name, getattr(scaled_model, name), getattr(scaled_other, name)
        )
        if error > tolerance:
            hint = (
                "" if name in DYNAMICS_NAMES else " Their dynamics are similar: see dynamics_only."
            )
            raise NoTransformError(
                f"No transform exists: in the coordinates that best match their outputs, the "
                f"models' {name} differ by {error:.2g} (relative; tolerance={tolerance:g}).{hint}"
            )
    return P
