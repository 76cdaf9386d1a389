"""One step of the Kalman filter (eq. 3-7), and its derivative. Every filter uses it.

The covariance part of a step, `update` and `predict`, depends only on which outputs were observed.
So it runs once for all sequences with the same missing values, and their means are the columns of
one matrix. Covariances are carried as square roots, which keeps them positive semidefinite and
accurate when their scales differ by sixteen orders of magnitude.
"""

import math
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._numerics.linalg import (
    compute_covariance,
    compute_partial_lq,
    factor_covariance,
    invert_lower,
    multiply,
    transpose,
)
from .system import System

LOG_TWO_PI = math.log(2 * math.pi)
# A recursion is in its steady state once a step changes it by a relative eps ** this exponent,
# which is rounding error: 1e-13 in float64.
STEADY_STATE_EXPONENT = 0.8305


def get_steady_state_tolerance(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps) ** STEADY_STATE_EXPONENT


def has_converged(root: Float[Array, "n n"], previous_root: Float[Array, "n n"]) -> Bool[Array, ""]:
    """Whether two successive triangular square roots differ only by rounding error."""
    tolerance = get_steady_state_tolerance(root) * jnp.diagonal(root)[:, None]
    return (jnp.abs(root - previous_root) <= tolerance).all()


class CovarianceFactors(NamedTuple):
    """Square roots of a system's covariances."""

    W: Float[Array, "n n"]
    V: Float[Array, "q q"]
    Sigma0: Float[Array, "n n"]

    @staticmethod
    def from_system(system: System) -> CovarianceFactors:
        return CovarianceFactors(*map(factor_covariance, (system.W, system.V, system.Sigma0)))


class CovarianceUpdate(NamedTuple):
    """The measurement update. An output that was not observed has zeros in it.

    With the predicted state written as ``mean + root z``, and ``z`` standard normal,
    ``z = from_innovation ε + remainder ξ``: ε is the whitened innovation, and ξ independent of it.
    """

    L: Float[Array, "n q"]  # the Kalman gain, eq. 7
    whitener: Float[Array, "q q"]  # the inverse square root of the innovation covariance S
    log_scale: Float[Array, ""]  # log det(2π S)
    filtered_root: Float[Array, "n q+n"]  # eq. 6
    from_innovation: Float[Array, "n q"]
    remainder: Float[Array, "n q+n"]


def update(
    C: Float[Array, "q n"],
    V_root: Float[Array, "q q"],
    root: Float[Array, "n n"],
    observed: Float[Array, " q"],
) -> CovarianceUpdate:
    """Condition the covariance ``root rootᵀ`` on the outputs where ``observed`` is one."""
    q, n = C.shape
    outputs = jnp.concatenate([V_root, multiply(C, root)], axis=1) * observed[:, None]
    states = jnp.eye(n, q + n, q, dtype=root.dtype)
    lower, remainder = compute_partial_lq(jnp.concatenate([outputs, states]), q)
    whitener = invert_lower(lower[:q])
    log_scales = 2 * jnp.log(jnp.diagonal(lower)) + LOG_TWO_PI
    return CovarianceUpdate(
        L=multiply(root, lower[q:], whitener),
        whitener=whitener,
        log_scale=jnp.where(observed > 0, log_scales, 0.0).sum(),
        filtered_root=multiply(root, remainder[q:]),
        from_innovation=lower[q:],
        remainder=remainder[q:],
    )


class CovariancePrediction(NamedTuple):
    """The time update. For the smoother, ``remainder ξ = from_next z' + independent ξ'``.

    Here ``z'`` is the next step's ``z``, and ξ' is independent of all data.
    """

    root: Float[Array, "n n"]  # eq. 4
    from_next: Float[Array, "rows n"]
    independent: Float[Array, "rows q+2*n"]


def predict(
    A: Float[Array, "n n"],
    W_root: Float[Array, "n n"],
    filtered_root: Float[Array, "n q+n"],
    remainder: Float[Array, "rows q+n"] | None = None,
) -> CovariancePrediction:
    """Propagate the filtered covariance by one step. Only the smoother passes ``remainder``."""
    n = len(A)
    rows = jnp.concatenate([multiply(A, filtered_root), W_root], axis=1)
    if remainder is not None:
        rows = jnp.concatenate([rows, jnp.pad(remainder, ((0, 0), (0, n)))])
    lower, independent = compute_partial_lq(rows, n)
    return CovariancePrediction(lower[:n], lower[n:], independent[n:])


class Gain(NamedTuple):
    """The fields of `CovarianceUpdate` and `CovariancePrediction` for one step."""

    L: Float[Array, "n q"]
    whitener: Float[Array, "q q"]
    log_scale: Float[Array, ""]
    root: Float[Array, "n n"]  # of the predicted covariance
    filtered_root: Float[Array, "n q+n"]
    next_root: Float[Array, "n n"]
    from_innovation: Float[Array, "n q"]
    from_next: Float[Array, "rows n"]  # n rows for the smoother, and otherwise none
    independent: Float[Array, "rows q+2*n"]


def update_gain(
    system: System,
    factors: CovarianceFactors,
    root: Float[Array, "n n"],
    observed: Float[Array, " q"],
    *,
    for_smoother: bool = False,
) -> Gain:
    """`update` and then `predict`, with the matrices of a time-invariant system."""
    updated = update(system.C, factors.V, root, observed)
    remainder = updated.remainder if for_smoother else None
    predicted = predict(system.A, factors.W, updated.filtered_root, remainder)
    return Gain(
        L=updated.L,
        whitener=updated.whitener,
        log_scale=updated.log_scale,
        root=root,
        filtered_root=updated.filtered_root,
        next_root=predicted.root,
        from_innovation=updated.from_innovation,
        from_next=predicted.from_next,
        independent=predicted.independent,
    )


class Means(NamedTuple):
    """The data-dependent part of a step, with one column for each sequence."""

    predicted: Float[Array, "n width"]
    innovation: Float[Array, "q width"]
    filtered: Float[Array, "n width"]  # eq. 5
    next_predicted: Float[Array, "n width"]  # eq. 3


def update_means(
    system: System,
    L: Float[Array, "n q"],
    predicted: Float[Array, "n width"],
    y: Float[Array, "q width"],
    u: Float[Array, "p+1 width"],
) -> Means:
    """Update and predict. The last row of ``u`` drives the offsets."""
    innovation = y - multiply(system.C, predicted) - multiply(system.D, u)
    filtered = predicted + multiply(L, innovation)
    next_predicted = multiply(system.A, filtered) + multiply(system.B, u)
    return Means(predicted, innovation, filtered, next_predicted)


class GainRoots(Protocol):
    """The fields of a `Gain` that its derivatives need."""

    @property
    def L(self) -> Array: ...
    @property
    def whitener(self) -> Array: ...
    @property
    def root(self) -> Array: ...
    @property
    def filtered_root(self) -> Array: ...


class GainCovariances(NamedTuple):
    """A gain with covariances in place of square roots: differentiable even where singular."""

    L: Float[Array, "n q *batch"]
    precision: Float[Array, "q q *batch"]  # of the innovation
    predicted: Float[Array, "n n *batch"]
    filtered: Float[Array, "n n *batch"]

    @staticmethod
    def from_gain(gain: GainRoots) -> GainCovariances:
        roots = transpose(gain.whitener), gain.root, gain.filtered_root
        return GainCovariances(gain.L, *map(compute_covariance, roots))


class CovarianceTangent(NamedTuple):
    """First-order changes in the covariance part of a step."""

    L: Float[Array, "n q *batch"]
    S: Float[Array, "q q *batch"]  # the innovation covariance
    filtered: Float[Array, "n n *batch"]
    next_covariance: Float[Array, "n n *batch"]


class UpdateTangent(NamedTuple):
    """First-order changes in the measurement update."""

    gain_numerator: Float[Array, "n q *batch"]  # the change in L, times S
    S: Float[Array, "q q *batch"]
    filtered: Float[Array, "n n *batch"]


def differentiate_update(
    C: Float[Array, "q n *batch"],
    gain: GainCovariances,
    C_tangent: Float[Array, "q n *batch"],
    V_tangent: Float[Array, "q q *batch"],
    covariance_tangent: Float[Array, "n n *batch"],
) -> UpdateTangent:
    """Propagate tangents of ``C``, ``V`` and the predicted covariance through `update`.

    The optimal gain makes the filtered covariance stationary, so the tangent of ``L`` does not
    enter the covariances.
    """
    L = gain.L
    from_C = multiply(C_tangent, gain.predicted)
    cross = from_C + multiply(C, covariance_tangent)  # the tangent of C Σ
    S = multiply(cross, transpose(C)) + multiply(C, transpose(from_C)) + V_tangent
    L_cross = multiply(L, cross)
    L_S = multiply(L, S)
    filtered = covariance_tangent - L_cross - transpose(L_cross) + multiply(L_S, transpose(L))
    return UpdateTangent(transpose(cross) - L_S, S, filtered)


def differentiate_prediction(
    A: Float[Array, "n n *batch"],
    gain: GainCovariances,
    A_tangent: Float[Array, "n n *batch"],
    W_tangent: Float[Array, "n n *batch"],
    filtered_tangent: Float[Array, "n n *batch"],
) -> Float[Array, "n n *batch"]:
    """Propagate tangents of ``A``, ``W`` and the filtered covariance through `predict`."""
    from_A = multiply(A_tangent, multiply(gain.filtered, transpose(A)))
    predicted = multiply(A, filtered_tangent, transpose(A)) + 2 * from_A + W_tangent
    return (predicted + transpose(predicted)) / 2


def differentiate_gain(
    system: System,
    gain: GainCovariances,
    tangent: System,
    covariance_tangent: Float[Array, "n n *batch"],
) -> CovarianceTangent:
    """Propagate tangents of the system and of the predicted covariance through `update_gain`.

    The result is linear in the tangents, so JAX can transpose it.
    """
    updated = differentiate_update(system.C, gain, tangent.C, tangent.V, covariance_tangent)
    predicted = differentiate_prediction(system.A, gain, tangent.A, tangent.W, updated.filtered)
    return CovarianceTangent(
        L=multiply(updated.gain_numerator, gain.precision),
        S=updated.S,
        filtered=updated.filtered,
        next_covariance=predicted,
    )
