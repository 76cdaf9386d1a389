"""The differentiable Kalman filter, which is safe under ``jit``, ``vmap`` and any derivative.

Square roots have no derivative where a covariance is singular. So the covariance recursion has a
custom JVP rule that works on covariances, and JAX differentiates the means itself.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._numerics.linalg import compute_covariance, multiply
from .step import (
    CovarianceFactors,
    GainCovariances,
    differentiate_gain,
    has_converged,
    update_gain,
    update_means,
)
from .system import System

# For a loop body. Storing its intermediate values for each step is slower than recomputing them.
_recompute_in_reverse = functools.partial(jax.checkpoint, prevent_cse=False)


class GainSchedule(NamedTuple):
    """The covariance part of one step, or of every step along a leading axis."""

    gain: GainCovariances
    log_scale: Float[Array, "*T"]  # log det(2π S)


class GainCarry(NamedTuple):
    next_root: Float[Array, "n n"]
    is_steady: Bool[Array, ""]
    output: GainSchedule


def _is_factored(covariance: Float[Array, "n n"], root: Float[Array, "n n"]) -> Bool[Array, ""]:
    """False if ``covariance`` is indefinite beyond rounding error, or is not finite."""
    tolerance = jnp.finfo(covariance.dtype).eps ** 0.5 * jnp.abs(covariance).max()
    return (jnp.abs(compute_covariance(root) - covariance) <= tolerance).all()


@jax.custom_jvp
def compute_gain_schedule(system: System, observed: Float[Array, "T q"]) -> GainSchedule:
    """Run the covariance recursion. An indefinite covariance gives NaN."""
    factors = CovarianceFactors.from_system(system)
    covariances = system.W, system.V, system.Sigma0
    is_valid = jnp.stack(list(map(_is_factored, covariances, factors, strict=True)))
    initial_root = jnp.where(is_valid.all(), factors.Sigma0, jnp.nan)

    def compute_step(root: Array, mask: Array) -> GainCarry:
        gain = update_gain(system, factors, root, mask)
        output = GainSchedule(GainCovariances.from_gain(gain), gain.log_scale)
        return GainCarry(gain.next_root, has_converged(gain.next_root, root), output)

    def advance(carry: GainCarry, inputs: tuple[Array, Array]) -> tuple[GainCarry, GainSchedule]:
        mask, is_repeated = inputs
        carry = jax.lax.cond(
            carry.is_steady & is_repeated,
            lambda: carry,
            lambda: compute_step(carry.next_root, mask),
        )
        return carry, carry.output

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compute_step, initial_root, observed[0]))
    is_repeated = (observed == jnp.roll(observed, 1, axis=0)).all(1)
    return jax.lax.scan(advance, zeros._replace(next_root=initial_root), (observed, is_repeated))[1]


@compute_gain_schedule.defjvp
def _differentiate_gain_schedule(
    primals: tuple[System, Array], tangents: tuple[System, Array]
) -> tuple[GainSchedule, GainSchedule]:
    system, observed = primals
    tangent = tangents[0]
    # JAX traces this rule later, under the caller's settings. Higher derivatives use it again.
    with jax.numpy_rank_promotion("allow"):
        schedule = compute_gain_schedule(system, observed)

    @_recompute_in_reverse
    def advance(covariance: Array, gain: GainCovariances) -> tuple[Array, GainSchedule]:
        step = differentiate_gain(system, gain, tangent, covariance)
        precision = -multiply(gain.precision, step.S, gain.precision)
        return step.next_covariance, GainSchedule(
            GainCovariances(step.L, precision, covariance, step.filtered),
            (gain.precision * step.S).sum(),
        )

    return schedule, jax.lax.scan(advance, tangent.Sigma0, schedule.gain)[1]


class ScanOutputs(NamedTuple):
    log_likelihood: Float[Array, ""]
    means: Float[Array, "T n N"]  # filtered; no rows unless ``with_means``
    covariances: Float[Array, "T n n"]  # filtered


def filter_batch(
    system: System,
    y: Float[Array, "T q N"],
    u: Float[Array, "T p+1 N"],
    observed: Float[Array, "T q"],
    *,
    with_means: bool,
) -> ScanOutputs:
    """Filter sequences that share the mask ``observed``, and with it their covariances.

    ``y`` is zero where it is missing. The last row of ``u`` is one, and a step that is padding
    has zeros in all of ``y`` and ``u``.
    """
    gains, log_scales = compute_gain_schedule(system, observed)

    @_recompute_in_reverse
    def advance(
        carry: tuple[Array, Array], inputs: tuple[Array, Array, Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        predicted, squares = carry
        L, precision, y, u = inputs
        means = update_means(system, L, predicted * u[-1], y, u)
        squares += means.innovation * multiply(precision, means.innovation)
        filtered = means.filtered if with_means else means.filtered[:0]
        return (means.next_predicted, squares), filtered

    initial = jnp.repeat(system.x0[:, None], y.shape[2], axis=1), jnp.zeros_like(y[0])
    (_, squares), means = jax.lax.scan(advance, initial, (gains.L, gains.precision, y, u))
    log_likelihood = -(squares.sum() + (log_scales * u[:, -1].sum(1)).sum()) / 2
    return ScanOutputs(log_likelihood, means, gains.filtered)
