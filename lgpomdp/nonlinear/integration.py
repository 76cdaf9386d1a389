"""One step of the dynamics: the inputs between samples, and the Runge-Kutta integration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
lazy import scipy.interpolate

from .._typing import PyTree
from ..data.sequences import Signal
from .equations import Equations, Interpolation

POLYNOMIAL_DEGREES = {"hold": 0, "linear": 1, "cubic": 3}
INTEGRATION_ORDER = 4
# The classical Runge-Kutta method: each stage's time within a substep, and its weight.
STAGE_TIMES = (0.0, 0.5, 0.5, 1.0)
STAGE_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


class Coefficients(NamedTuple):
    """The numbers of a nonlinear model, as the kernels take them."""

    values: Float[np.ndarray, " parameters"]
    W: Float[np.ndarray, "n n"]
    V: Float[np.ndarray, "q q"]
    x0: Float[np.ndarray, " n"]
    Sigma0: Float[np.ndarray, "n n"]
    dt: Float[np.ndarray, ""]
    substep_count: Int[np.ndarray, ""]


def interpolate_inputs(u: Signal, method: Interpolation) -> Float[np.ndarray, "steps terms p"]:
    """The input from each step to the next, as a polynomial in the fraction of the step.

    Term i multiplies the fraction to the power i. A cubic is a spline through its sequence.
    """
    terms = np.zeros((len(u.values), POLYNOMIAL_DEGREES[method] + 1, u.values.shape[1]))
    terms[:, 0] = u.values
    if method == "hold" or not u.values.size:
        return terms
    for values, sequence_terms in zip(u.split(u.values), u.split(terms), strict=True):
        if method == "linear":
            sequence_terms[:-1, 1] = np.diff(values, axis=0)
        elif len(values) > 1:
            spline = scipy.interpolate.CubicSpline(np.arange(len(values)), values)
            sequence_terms[:-1] = spline.c[::-1].swapaxes(0, 1)
    return terms


def advance_state(
    equations: Equations,
    coefficients: Coefficients,
    x: Float[Array, " n"],
    terms: Float[Array, "terms p"],
) -> Float[Array, " n"]:
    """Return the next state without noise."""
    values = jnp.asarray(coefficients.values)
    if equations.time == "discrete":
        return equations.dynamics.evaluate(x, terms[0], values)
    substep_count = coefficients.substep_count
    step_size = coefficients.dt / substep_count
    stage_count = len(STAGE_TIMES)

    # One loop runs over all stages of all substeps, so that the user's function compiles once.
    def evaluate_stage(index: Array, carry: PyTree) -> PyTree:
        start, total, slope = carry
        substep, stage = jnp.divmod(index, stage_count)
        start = jnp.where(stage == 0, total, start)
        stage_time = jnp.array(STAGE_TIMES)[stage]
        u = terms[-1]
        for term in terms[-2::-1] if len(terms) > 1 else ():
            u = term + u * (substep + stage_time) / substep_count
        slope = equations.dynamics.evaluate(start + step_size * stage_time * slope, u, values)
        return start, total + step_size * jnp.array(STAGE_WEIGHTS)[stage] * slope, slope

    initial = x, x, jnp.zeros_like(x)
    return jax.lax.fori_loop(0, stage_count * substep_count, evaluate_stage, initial)[1]
