"""Time the value and gradient of `functional.compute_log_likelihood` against dynamax's filter.

Both sides are ``jax.jit(jax.value_and_grad(...))`` in float64, with respect to all ten parameter
arrays, and receive the data as arguments that are already on the device. Times are CPU times.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import peers
from common import Row, measure_cpu_time, measure_interleaved, save_results
from dynamax.linear_gaussian_ssm.inference import ParamsLGSSM, lgssm_filter
from jaxtyping import Array, Float

import lgpomdp as lg
from lgpomdp import functional
from lgpomdp.systems.random import make_random_system

SEED = 1000
INPUT_COUNT = 2
REPEAT_COUNT = 7
COVARIANCE_NAMES = ("W", "V", "Sigma0")

type Params = dict[str, Array]


class Shape(NamedTuple):
    """The size of a problem. The field names are keys of results/functional.json."""

    order: int
    outputs: int
    sequences: int
    steps: int
    missing: float = 0.0  # the fraction of output values


SHAPES = (
    Shape(2, 1, 1, 10_000),
    Shape(4, 2, 1, 10_000),
    Shape(12, 3, 1, 10_000),
    Shape(2, 1, 100, 100),
    Shape(4, 2, 100, 100),
    Shape(12, 3, 100, 100),
    Shape(4, 2, 1, 10_000, missing=0.1),
)


def build_dynamax_parameters(params: Params) -> ParamsLGSSM:
    B = jnp.column_stack([params["B"], params["state_offset"]])
    D = jnp.column_stack([params["D"], params["output_offset"]])
    return peers.build_dynamax_parameters(
        (params["A"], B, params["C"], D, params["W"], params["V"], params["x0"], params["Sigma0"])
    )


def compute_dynamax_log_likelihood(
    params: Params, y: Float[Array, "*N T q"], lagged_u: Float[Array, "*N T 2*p"]
) -> Float[Array, ""]:
    """Filter one sequence directly, or a batch with `jax.vmap`."""
    dynamax_params = build_dynamax_parameters(params)

    def filter_sequence(y: Array, u: Array) -> Array:
        return lgssm_filter(dynamax_params, y, u).marginal_loglik

    if y.ndim == 2:
        return filter_sequence(y, lagged_u)
    return jax.vmap(filter_sequence)(y, lagged_u).sum()


def compute_masked_log_likelihood(
    params: Params, y: Float[Array, "T q"], lagged_u: Float[Array, "T 2*p"]
) -> Float[Array, ""]:
    """Emulate missing values in dynamax with time-varying emissions. This is not timed.

    A missing output becomes an independent standard normal that is observed to be zero. Its
    constant log-density is then removed.
    """
    dynamax_params = build_dynamax_parameters(params)
    emissions = dynamax_params.emissions
    is_missing = jnp.isnan(y)
    is_missing_row = is_missing[:, :, None]
    is_missing_entry = is_missing_row | is_missing[:, None, :]
    masked_emissions = emissions._replace(
        weights=jnp.where(is_missing_row, 0, emissions.weights),
        input_weights=jnp.where(is_missing_row, 0, emissions.input_weights),
        bias=jnp.where(is_missing, 0, emissions.bias),
        cov=jnp.where(is_missing_entry, jnp.eye(y.shape[1]), emissions.cov),
    )
    masked_params = dynamax_params._replace(emissions=masked_emissions)
    posterior = lgssm_filter(masked_params, jnp.where(is_missing, 0, y), lagged_u)
    return posterior.marginal_loglik + is_missing.sum() * jnp.log(2 * jnp.pi) / 2


def compute_gradient_difference(actual: Params, expected: Params) -> float:
    """Return the largest difference in any array, relative to that array's largest entry.

    Only the symmetric part of the gradient is defined for a covariance matrix.
    """
    differences = []
    for name, reference in expected.items():
        error = actual[name] - reference
        if name in COVARIANCE_NAMES:
            error = (error + error.T) / 2
        differences.append(np.abs(error).max() / np.abs(reference).max())
    return float(np.max(differences))


def compare_shape(shape: Shape) -> Row:
    """dynamax supports no missing values, so it is always timed on the complete outputs."""
    rng = np.random.default_rng(SEED)
    model = make_random_system(shape.order, INPUT_COUNT, shape.outputs, rng)
    u = rng.normal(size=(shape.sequences, shape.steps, INPUT_COUNT))
    complete_y = lg.simulate(model, u, seed=rng).y
    y = np.where(rng.random(complete_y.shape) < shape.missing, np.nan, complete_y)
    signals = (y, u, complete_y, peers.stack_lagged_inputs(u))
    if shape.sequences == 1:
        signals = tuple(batch[0] for batch in signals)
    y, u, complete_y, lagged_u = jax.device_put(signals)
    params = jax.device_put(model.to_params())
    ours = jax.jit(jax.value_and_grad(functional.compute_log_likelihood))
    peer = jax.jit(jax.value_and_grad(compute_dynamax_log_likelihood))
    times = measure_interleaved(
        lambda: jax.block_until_ready(ours(params, y, u)),
        lambda: jax.block_until_ready(peer(params, complete_y, lagged_u)),
        REPEAT_COUNT,
        measure_cpu_time,
    )
    reference = peer
    if shape.missing:
        reference = jax.jit(jax.value_and_grad(compute_masked_log_likelihood))
    value, gradient = ours(params, y, u)
    expected_value, expected_gradient = reference(params, y, lagged_u)
    return {
        **shape._asdict(),
        **times,
        "value_difference": abs(float(value / expected_value) - 1),
        "gradient_difference": compute_gradient_difference(gradient, expected_gradient),
    }


def main() -> None:
    rows = [compare_shape(shape) for shape in SHAPES]
    save_results(
        "functional", {"inputs": INPUT_COUNT, "repeats": REPEAT_COUNT, "rows": rows}, "dynamax"
    )


if __name__ == "__main__":
    main()
