"""The public functions, which choose between shared and separate covariance recursions."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ..kalman.scan import filter_batch
from ..kalman.system import System
from .arguments import Batch, Params, convert_arguments


class FilterResult(NamedTuple):
    """The filtered state at each step, given ``y[0..t]``. Steps that are padding hold zeros.

    :ivar means: ``(T, n)``, or ``(N, T, n)`` for a batch.
    :ivar covariances: ``(T, n, n)``, or ``(N, T, n, n)`` for a batch.
    :ivar log_likelihood: A scalar: the sum over all sequences.
    """

    means: Float[Array, "*N T n"]
    covariances: Float[Array, "*N T n n"]
    log_likelihood: Float[Array, ""]


type Filter = Callable[[System, Batch, bool], FilterResult]


def _filter_jointly(system: System, batch: Batch, with_states: bool) -> FilterResult:
    """One covariance recursion, for sequences whose values are missing at the same steps."""
    observed = batch.is_observed.any(2).astype(batch.y.dtype)
    outputs = filter_batch(system, batch.y, batch.u, observed, with_means=with_states)
    covariances = outputs.covariances if with_states else outputs.covariances[..., :0]
    means, is_active = (jnp.moveaxis(array, 2, 0) for array in (outputs.means, batch.is_active))
    covariances = jnp.where(is_active[..., None], covariances[None], 0)
    return FilterResult(means, covariances, outputs.log_likelihood)


def _filter_separately(system: System, batch: Batch, with_states: bool) -> FilterResult:
    @jax.checkpoint  # so that a gradient stores the covariances of one sequence at a time
    def filter_sequence(sequence: Batch) -> FilterResult:
        return _filter_jointly(system, sequence, with_states)

    sequences = Batch(*(jnp.moveaxis(array, 2, 0)[..., None] for array in batch))
    means, covariances, log_likelihoods = jax.lax.platform_dependent(
        sequences,
        cpu=functools.partial(jax.lax.map, filter_sequence),
        default=jax.vmap(filter_sequence),
    )
    return FilterResult(means[:, 0], covariances[:, 0], log_likelihoods.sum())


def _dispatch_filter[Value](
    apply: Callable[[Filter], Value], batch: Batch, same_missing: bool | None
) -> Value:
    """Call ``apply`` on the filter that suits the missing values of ``batch``."""
    if batch.y.shape[2] == 1:
        return apply(_filter_jointly)
    if same_missing is False:
        return apply(_filter_separately)
    is_missing = batch.is_active & ~batch.is_observed
    is_shared = ~(batch.is_observed.any(2) & is_missing.any(2)).any()

    def filter_if_shared(system: System, batch: Batch, with_states: bool) -> FilterResult:
        Sigma0 = jnp.where(is_shared, system.Sigma0, jnp.nan)  # NaN propagates to every output
        return _filter_jointly(system._replace(Sigma0=Sigma0), batch, with_states)

    if same_missing:
        return apply(filter_if_shared)
    return jax.lax.cond(
        is_shared, lambda: apply(_filter_jointly), lambda: apply(_filter_separately)
    )


@jax.jit(static_argnames="same_missing")
def _estimate_states(system: System, batch: Batch, same_missing: bool | None) -> FilterResult:
    return _dispatch_filter(lambda run: run(system, batch, True), batch, same_missing)


@jax.jit(static_argnames="same_missing")
def _sum_log_likelihood(system: System, batch: Batch, same_missing: bool | None) -> Array:
    """The gradient is taken inside the branch, so that no intermediate value is copied out."""

    def evaluate(run: Filter, arguments: tuple[System, Array, Array], masks: Batch) -> Array:
        system, y, u = arguments
        return run(system, masks._replace(y=y, u=u), False).log_likelihood

    @jax.custom_jvp
    def compute_value(system: System, batch: Batch) -> Array:
        arguments = system, batch.y, batch.u
        return _dispatch_filter(lambda run: evaluate(run, arguments, batch), batch, same_missing)

    @compute_value.defjvp
    def differentiate(
        primals: tuple[System, Batch], tangents: tuple[System, Batch]
    ) -> tuple[Array, Array]:
        system, batch = primals
        arguments = system, batch.y, batch.u
        with jax.numpy_rank_promotion("allow"):
            value, gradient = _dispatch_filter(
                lambda run: jax.value_and_grad(evaluate, 1)(run, arguments, batch),
                batch,
                same_missing,
            )
        tangent = tangents[0], tangents[1].y, tangents[1].u
        products = jax.tree.map(lambda a, b: (a * b).sum(), gradient, tangent)
        return value, jax.tree.reduce(jnp.add, products)

    return compute_value(system, batch)


def compute_log_likelihood(
    params: Params,
    y: ArrayLike,
    u: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    same_missing: bool | None = None,
) -> Float[Array, ""]:
    """The exact log-likelihood, summed over the sequences, constants included.

    Derivatives are finite where ``W``, ``V`` or ``Sigma0`` is singular, as long as the outputs
    have a density. Only the symmetric part of a covariance is read. Values cannot be checked
    under tracing, so an indefinite covariance, or NaN in ``u``, gives NaN and not an error.

    :param params: The arrays of a `lgpomdp.Model` by name, as `lgpomdp.Model.to_params` returns
        them. ``B``, ``D``, ``x0`` and the offsets are zero if absent.
    :param y: The outputs, ``(T, q)`` or ``(N, T, q)``. NaN means not observed.
    :type y: jax.typing.ArrayLike
    :param u: The inputs, ``(T, p)`` or ``(N, T, p)``.
    :type u: jax.typing.ArrayLike | None
    :param lengths: The number of steps in each sequence. Later steps are padding, and are ignored.
    :type lengths: jax.typing.ArrayLike | None
    :param same_missing: Whether all sequences lack the same values, so that they can share one
        covariance recursion. By default both cases are compiled, and the data select one. A
        Python Boolean halves the compilation; True gives NaN for data that contradict it.
    :returns: A scalar, in the common floating dtype of the arguments and at least float32.
    :raises lgpomdp.InputError: If a key or a shape is wrong.
    """
    with jax.numpy_rank_promotion("allow"):
        system, batch, _ = convert_arguments(params, y, u, lengths)
        return _sum_log_likelihood(system, batch, same_missing)


def run_kalman_filter(
    params: Params,
    y: ArrayLike,
    u: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    same_missing: bool | None = None,
) -> FilterResult:
    """Estimate each ``x[t]`` from ``y[0..t]``. Every output is differentiable.

    :param params: As for `compute_log_likelihood`.
    :param y: The outputs, ``(T, q)`` or ``(N, T, q)``. NaN means not observed.
    :type y: jax.typing.ArrayLike
    :param u: The inputs, ``(T, p)`` or ``(N, T, p)``.
    :type u: jax.typing.ArrayLike | None
    :param lengths: The number of steps in each sequence.
    :type lengths: jax.typing.ArrayLike | None
    :param same_missing: As for `compute_log_likelihood`.
    :returns: The filtered means and covariances, and the log-likelihood.
    :raises lgpomdp.InputError: If a key or a shape is wrong.
    """
    with jax.numpy_rank_promotion("allow"):
        system, batch, shape = convert_arguments(params, y, u, lengths)
        result = _estimate_states(system, batch, same_missing)
    if len(shape) == 1:
        return result._replace(means=result.means[0], covariances=result.covariances[0])
    return result
