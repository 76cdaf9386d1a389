"""SimReg's objective (eq. 36), on the differentiable filter."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ... import functional
from ..._numerics.linalg import compute_gram_matrix, multiply
from ...data.sequences import Sequences
from .parameters import Parameters, Structure, build_params

# Maps the model's arrays, P and one filtered state to a scalar.
type Penalty = Callable[[Mapping[str, Array], Array, Array], Array]

SIZE_BITS = 4  # significant bits of a padded size, so that similar sizes share an executable


def _round_size(size: int) -> int:
    return size + -size % (1 << max(size.bit_length() - SIZE_BITS, 0))


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["y", "u", "lengths", "structure", "A0", "alpha", "state_gradient"],
    meta_fields=["same_missing", "penalty"],
)
@dataclass(frozen=True)
class Problem:
    """Sequences padded to one shape, with the prior, the penalty and its weight."""

    y: Float[np.ndarray, "N T q"]
    u: Float[np.ndarray, "N T p"]
    lengths: Int[np.ndarray, " N"]  # zero for a sequence that is padding
    structure: Structure
    A0: Float[np.ndarray, "n n"]
    alpha: np.float64
    state_gradient: np.float64  # one, or zero if the penalty takes the filtered states as constants
    same_missing: bool
    penalty: Penalty | None  # None for the paper's

    @staticmethod
    def from_sequences(
        data: Sequences,
        structure: Structure,
        A0: Float[np.ndarray, "n n"],
        alpha: float,
        penalty: Penalty | None = None,
        *,
        should_pad: bool = True,
    ) -> Problem:
        """With ``should_pad`` the sizes are rounded up, to `SIZE_BITS` significant bits."""
        round_size = _round_size if should_pad else int
        count = len(data.y.lengths)
        lengths = np.pad(data.y.lengths, (0, round_size(count) - count))
        is_active = np.arange(round_size(int(lengths.max()))) < lengths[:, None]
        y = np.zeros((*is_active.shape, data.y.values.shape[1]))
        y[is_active] = data.y.values
        u = np.zeros((*is_active.shape, data.u.values.shape[1]))
        u[is_active] = data.u.values
        is_missing = np.isnan(y)
        same_missing = bool((is_missing == is_missing.any(0) & is_active[..., None]).all())
        return Problem(
            y, u, lengths, structure, A0, np.float64(alpha), np.float64(1), same_missing, penalty
        )

    def select_sequences(self, indices: Int[Array, " batch"]) -> Problem:
        return replace(self, y=self.y[indices], u=self.u[indices], lengths=self.lengths[indices])


def _sum_penalty(parameters: Parameters, problem: Problem, means: Float[Array, "N T n"]) -> Array:
    def gate_gradient(array: Array) -> Array:
        return jnp.where(problem.state_gradient > 0, array, jax.lax.stop_gradient(array))

    if problem.penalty is None:  # padding has zero states, which add nothing
        A0 = jnp.asarray(problem.A0)
        mismatch = multiply(parameters.P, parameters.A) - multiply(A0, parameters.P)
        gram = gate_gradient(compute_gram_matrix(jnp.moveaxis(means, 0, -1)))
        return (multiply(mismatch, gram) * mismatch).sum()
    states = gate_gradient(means.reshape(-1, means.shape[-1]))
    is_active = (jnp.arange(means.shape[1]) < problem.lengths[:, None]).ravel()
    # A penalty need not be differentiable at zero, so padding repeats the first state.
    states = jnp.where(is_active[:, None], states, states[0])
    params = build_params(parameters, problem.structure)
    values = jax.vmap(functools.partial(problem.penalty, params, parameters.P))
    return jnp.where(is_active, values(states), 0.0).sum()


def compute_objective(parameters: Parameters, problem: Problem) -> tuple[Array, Array]:
    """Return eq. 36 summed over the sequences, and their log-likelihood."""
    result = functional.run_kalman_filter(
        build_params(parameters, problem.structure),
        problem.y,
        problem.u,
        lengths=problem.lengths,
        same_missing=problem.same_missing,
    )
    penalty = _sum_penalty(parameters, problem, result.means)
    return problem.alpha * penalty - result.log_likelihood, result.log_likelihood
