"""The gradient and Fisher information of the extended filter's log-likelihood, in forward mode.

The model's first and second derivatives are evaluated at all recorded estimates at once. What
remains is a linear recursion for the tangents of the mean and covariance, the same for every model.
"""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.compilation import jit_with_cache
from .._numerics.linalg import dot, multiply, transpose
from .._numerics.loops import scan_prefix
from .._typing import PyTree
from ..kalman.step import GainCovariances, differentiate_prediction, differentiate_update
from .equations import Equations
from .filtering import FUSED_LOOP_OPTIONS, Chunk, FilterRecord, linearise_function
from .integration import Coefficients, advance_state

MAX_QUADRATIC_TERM = 10.0  # over the state's standard deviation

type States = Float[Array, "steps n"] | Float[np.ndarray, "steps n"]


class Directions(NamedTuple):
    """K directions in which to differentiate. The first k change one free parameter each."""

    values: Float[np.ndarray, "parameters k"]
    W: Float[np.ndarray, "n n K"]
    V: Float[np.ndarray, "q q K"]


class Derivatives(NamedTuple):
    """Of a function with m entries, with respect to the state and then the k free parameters."""

    first: Float[Array, "*steps m n+k"]
    second: Float[Array, "*steps m n n+k"]  # of the Jacobian with respect to the state

    def propagate(self, mean_tangent: Float[Array, "n K"]) -> tuple[Array, Array]:
        """Return the tangents of the function's value and of its Jacobian."""
        n, direction_count = mean_tangent.shape
        seeds = jnp.eye(self.first.shape[1] - n, direction_count)
        tangent = jnp.concatenate([mean_tangent, seeds])
        value = (self.first[..., None] * tangent).sum(1)
        return value, (self.second[..., None] * tangent).sum(2)

    def drop_singular_terms(
        self, stds: Float[Array, "steps n"], scales: Float[Array, "steps m"]
    ) -> Derivatives:
        """Zero the second derivatives of an entry whose quadratic term far exceeds its scale.

        That happens next to a singularity, such as that of a root at zero. The derivative then
        holds only in a tiny interval, and would dominate the gradient and the information.
        """
        curvatures = jnp.abs(self.second[..., : stds.shape[1]])
        terms = (curvatures * stds[:, None, :, None] * stds[:, None, None]).sum((2, 3))
        is_singular = terms > MAX_QUADRATIC_TERM * scales
        return self._replace(second=jnp.where(is_singular[..., None, None], 0.0, self.second))


@functools.partial(jit_with_cache, static_argnames="equations")
def compute_derivatives(
    coefficients: Coefficients,
    value_directions: Float[np.ndarray, "parameters k"],
    states: tuple[States, States],
    terms: Float[np.ndarray, "steps terms p"],
    equations: Equations,
) -> tuple[Derivatives, Derivatives]:
    """Those of the outputs at the predicted states, and of the dynamics at the filtered states."""
    n = equations.sizes.state_count

    def compute_output(x: Array, terms: Array, values: Array) -> Array:
        return equations.outputs.evaluate(x, terms[0], values)

    def compute_next_state(x: Array, terms: Array, values: Array) -> Array:
        return advance_state(
            equations, coefficients._replace(values=cast(np.ndarray, values)), x, terms
        )

    def differentiate(function: PyTree, x: PyTree, terms: PyTree) -> Derivatives:
        def linearise(change: Array) -> tuple[Array, Array]:
            values = coefficients.values + (value_directions * change[n:]).sum(1)
            return linearise_function(lambda x: function(x, terms, values), x + change[:n])

        first, second = jax.jacfwd(linearise)(jnp.zeros(n + value_directions.shape[1]))
        return Derivatives(first, jnp.where(jnp.isfinite(second), second, 0.0))

    outputs = jax.vmap(functools.partial(differentiate, compute_output))(states[0], terms)
    dynamics = jax.vmap(functools.partial(differentiate, compute_next_state))(states[1], terms)
    return outputs, dynamics


class ChunkSensitivities(NamedTuple):
    gradient: Float[Array, " K"]
    information: Float[Array, "K K"]
    whitened_outputs: Float[Array, "steps q K"]  # the tangents of the predicted outputs


@functools.partial(jit_with_cache, compiler_options=FUSED_LOOP_OPTIONS)
def propagate_tangents(
    directions: Directions,
    initial: tuple[Float[Array, "n K"], Float[Array, "n n K"]],
    record: FilterRecord,
    derivatives: tuple[Derivatives, Derivatives],
    chunk: Chunk,
) -> tuple[tuple[Array, Array], ChunkSensitivities]:
    """``initial`` holds the tangents of the predicted mean and covariance at the first step."""
    n, direction_count = initial[0].shape
    W_tangent = jnp.asarray(directions.W)
    V_tangent = jnp.asarray(directions.V)

    def advance(carry: tuple[Array, Array], inputs: PyTree) -> tuple[PyTree, PyTree]:
        is_first, record, (outputs, dynamics) = inputs
        mean = jnp.where(is_first, 0.0, carry[0])
        covariance = jnp.where(is_first, 0.0, carry[1])
        gain = GainCovariances(*(part[..., None] for part in GainCovariances.from_gain(record)))
        output, C = outputs.propagate(mean)
        updated = differentiate_update(record.C[..., None], gain, C, V_tangent, covariance)
        # The inverse of S times the innovation.
        weights = multiply(transpose(record.whitener), record.whitened[:, None])
        filtered = (
            mean - multiply(record.L, output) + (updated.gain_numerator * weights[None]).sum(1)
        )
        next_mean, A = dynamics.propagate(filtered)
        next_covariance = differentiate_prediction(
            dynamics.first[:, :n, None], gain, A, W_tangent, updated.filtered
        )
        whitener = record.whitener[..., None]
        whitened_S = multiply(whitener, updated.S, transpose(whitener))
        whitened_output = multiply(record.whitener, output)
        return (next_mean, next_covariance), (whitened_output, whitened_S)

    filtered_stds = jnp.linalg.norm(record.filtered_root, axis=2)
    dynamics = derivatives[1].drop_singular_terms(
        filtered_stds, jnp.linalg.norm(record.root, axis=2)
    )
    inputs = chunk.steps.is_first, record, (derivatives[0], dynamics)
    final, (outputs, S) = scan_prefix(advance, initial, inputs, jnp.asarray(chunk.count))
    whitened = record.whitened
    excess = whitened[:, :, None] * whitened[:, None] - jnp.eye(whitened.shape[1])
    rows = jnp.concatenate(
        [outputs.reshape(-1, direction_count), S.reshape(-1, direction_count) / np.sqrt(2)]
    )
    residuals = jnp.concatenate([whitened.ravel(), excess.ravel() / np.sqrt(2)])
    return final, ChunkSensitivities(dot(residuals, rows), dot(rows.T, rows), outputs)
