"""A bootstrap particle filter: a slow likelihood that needs no linearisation."""

import functools

import jax
import numpy as np
import scipy.special
import scipy.stats
from jaxtyping import Array, Float

from .._numerics.compilation import jit_with_cache
from .._numerics.context import numerical_context
from .._typing import FloatArray
from ..linear.inference import read_model_data
from ..nonlinear.equations import Equations
from ..nonlinear.integration import Coefficients, advance_state, interpolate_inputs
from ..nonlinear.model import NonlinearModel


@functools.partial(jit_with_cache, static_argnames="equations")
def _evaluate_particles(
    coefficients: Coefficients,
    particles: Float[np.ndarray, "particles n"],
    terms: Float[Array, "terms p"],
    equations: Equations,
) -> tuple[Array, Array]:
    def evaluate(x: Array) -> tuple[Array, Array]:
        outputs = equations.outputs.evaluate(x, terms[0], jax.numpy.asarray(coefficients.values))
        return outputs, advance_state(equations, coefficients, x, terms)

    return jax.vmap(evaluate)(jax.numpy.asarray(particles))


@numerical_context()
def estimate_log_likelihood(
    model: NonlinearModel, y: FloatArray, u: FloatArray | None, *, particle_count: int, seed: int
) -> float:
    """Estimate the log-likelihood of one fully observed sequence, with systematic resampling."""
    data = read_model_data(model, y, u)
    rng = np.random.default_rng(seed)
    output_noise = scipy.stats.multivariate_normal(np.zeros(model.n_outputs), model.V)
    particles = rng.multivariate_normal(model.x0, model.Sigma0, particle_count)
    inputs = interpolate_inputs(data.u, model.equations.input_interpolation)
    total = 0.0
    for observation, terms in zip(data.y.values, inputs, strict=True):
        evaluation = _evaluate_particles(model.coefficients, particles, terms, model.equations)
        outputs, next_means = map(np.asarray, evaluation)
        log_weights = output_noise.logpdf(observation - outputs)
        total += scipy.special.logsumexp(log_weights) - np.log(particle_count)
        quantiles = (np.arange(particle_count) + rng.random()) / particle_count
        ancestors = np.searchsorted(scipy.special.softmax(log_weights).cumsum()[:-1], quantiles)
        noise = rng.multivariate_normal(np.zeros(model.order), model.W, particle_count)
        particles = next_means[ancestors] + noise
    return float(total)
