"""SimReg's penalty for a learned nonlinear map, tried on the pendulum."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.optimize
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from .._numerics.compilation import jit_with_cache
from .._numerics.context import numerical_context
from .._numerics.linalg import multiply
from .._typing import FloatArray, PyTree
from ..kalman.step import predict, update
from ..learn.fit import fit
from ..linear.inference import kalman_filter, log_likelihood
from ..linear.simulation import Trajectories
from ..metrics import compute_nrmse
from ..nonlinear.equations import Equations
from ..nonlinear.filtering import FUSED_LOOP_OPTIONS, linearise_function
from ..nonlinear.integration import Coefficients, advance_state
from ..systems.nonlinear import SyntheticProblem, make_problem

HIDDEN_UNIT_COUNT = 6
MAX_ITERATIONS = 300
REGRESSION_POINT_COUNT = 500  # at which the initial network is fitted to the prior's map
STATE_RANGE = (3.0, 6.0)  # of those points, on either side of zero
INITIAL_NOISE_STD = 0.05
TRANSFORM_STD = 0.5  # of the entries that a random change of coordinates adds to the identity
STARTS = ("physical", "transformed")


class Network(NamedTuple):
    """``x' = linear [x, u, 1] + outer tanh(inner x + bias)`` and ``y = C x``, with noise."""

    linear: Float[Array, "n n+p+1"]
    outer: Float[Array, "n hidden"]
    inner: Float[Array, "hidden n"]
    bias: Float[Array, " hidden"]
    C: Float[Array, "1 n"]
    W_root: Float[Array, "n n"]
    log_output_std: Float[Array, "1 1"]
    P: Float[Array, "n n"]

    def advance(self, x: Float[Array, " n"], u: Float[Array, " p"]) -> Float[Array, " n"]:
        hidden = jnp.tanh((self.inner * x).sum(1) + self.bias)
        regressors = jnp.concatenate([x, u, jnp.ones(1)])
        return (self.linear * regressors).sum(1) + (self.outer * hidden).sum(1)


class Observations(NamedTuple):
    y: Float[np.ndarray, "T 1"]
    u: Float[np.ndarray, "T p"]
    x0: Float[np.ndarray, " n"]  # in the network's coordinates
    Sigma0_root: Float[np.ndarray, "n n"]


def _filter_network(network: Network, data: Observations) -> tuple[Array, Float[Array, "T n"]]:
    """The extended filter's log-likelihood and filtered states, differentiable in reverse."""
    V_root = jnp.exp(network.log_output_std)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def filter_step(carry: PyTree, inputs: PyTree) -> PyTree:
        (predicted, root), (y, u) = carry, inputs
        updated = update(network.C, V_root, root, jnp.ones(1))
        innovation = y[:, None] - multiply(network.C, predicted[:, None])
        filtered = predicted + multiply(updated.L, innovation)[:, 0]
        next_mean, A = linearise_function(lambda x: network.advance(x, u), filtered)
        next_root = predict(A, network.W_root, updated.filtered_root).root
        loss = updated.log_scale + (multiply(updated.whitener, innovation) ** 2).sum()
        return (next_mean, next_root), (-loss / 2, filtered)

    _, (terms, states) = jax.lax.scan(filter_step, (data.x0, data.Sigma0_root), (data.y, data.u))
    return terms.sum(), states


def _apply_prior(
    coefficients: Coefficients, x: Float[Array, "T n"], u: Float[Array, "T p"], equations: Equations
) -> Float[Array, "T n"]:
    """The prior's map, by one Runge-Kutta step. Reverse mode needs a constant number of them."""
    dynamics = replace(equations.dynamics, evaluate=equations.dynamics.unguarded)
    equations = replace(equations, dynamics=dynamics)
    coefficients = coefficients._replace(substep_count=np.array(1))
    return jax.vmap(functools.partial(advance_state, equations, coefficients))(x, u[:, None])


_apply_prior_compiled = jit_with_cache(_apply_prior, static_argnames="equations")
_filter_network_compiled = jit_with_cache(_filter_network, compiler_options=FUSED_LOOP_OPTIONS)


@functools.partial(jit_with_cache, static_argnames="equations", compiler_options=FUSED_LOOP_OPTIONS)
def _compute_loss_and_gradient(
    vector: FloatArray,
    template: Network,
    data: Observations,
    alpha: FloatArray,
    prior: Coefficients,
    equations: Equations,
) -> tuple[Array, Array]:
    def compute_loss(vector: Array) -> Array:
        network = ravel_pytree(template)[1](vector)
        value, states = _filter_network(network, data)
        u = jnp.asarray(data.u)
        learned = jax.vmap(network.advance)(states, u) @ network.P.T
        residuals = learned - _apply_prior(prior, states @ network.P.T, u, equations)
        return (alpha * (residuals**2).sum() - value) / len(states)

    return jax.value_and_grad(compute_loss)(vector)


def _initialise_network(problem: SyntheticProblem, Q: FloatArray, seed: int) -> Network:
    """Regress the network on the prior's map, in the coordinates ``Q x``. ``P`` is the identity."""
    rng = np.random.default_rng(seed)
    prior = problem.prior.model(n_inputs=1)
    x = rng.uniform(-1, 1, (REGRESSION_POINT_COUNT, 2)) * STATE_RANGE
    u = rng.normal(size=(REGRESSION_POINT_COUNT, 1))
    points = jax.device_put((x, u))
    targets = np.asarray(
        _apply_prior_compiled(prior.coefficients, points[0], points[1], prior.equations)
    )
    inner = rng.normal(size=(HIDDEN_UNIT_COUNT, 2)) / STATE_RANGE
    bias = rng.normal(size=HIDDEN_UNIT_COUNT)
    regressors = np.hstack([x @ Q.T, u, np.ones_like(u), np.tanh(x @ inner.T + bias)])
    linear, outer = np.split(np.linalg.lstsq(regressors, targets @ Q.T)[0].T, [4], axis=1)
    inverse = np.linalg.inv(Q)
    noise = INITIAL_NOISE_STD * Q, np.log([[INITIAL_NOISE_STD]])
    arrays = linear, outer, inner @ inverse, bias, inverse[:1], *noise, np.eye(2)
    return Network(*jax.device_put(arrays))


@numerical_context()
def train_network(
    problem: SyntheticProblem, alpha: float, start: str, seed: int
) -> tuple[float, Float[np.ndarray, "T n"]]:
    """Minimise the objective by BFGS. Return the test log-likelihood and the estimates ``P x̂``."""
    Q = np.eye(2)
    if start == "transformed":
        Q += TRANSFORM_STD * np.random.default_rng([seed, 1]).normal(size=(2, 2))
    template = _initialise_network(problem, Q, seed)
    initial, unravel = ravel_pytree(template)
    prior = problem.prior.model(n_inputs=1)

    def observe(run: Trajectories) -> Observations:
        return Observations(run.y, run.u, Q @ prior.x0, Q @ np.sqrt(prior.Sigma0))

    arguments = template, observe(problem.train), np.array(alpha, float), prior.coefficients

    def evaluate(vector: FloatArray) -> tuple[float, FloatArray]:
        loss, gradient = _compute_loss_and_gradient(vector, *arguments, prior.equations)
        return float(np.nan_to_num(float(loss), nan=np.inf)), np.asarray(gradient)

    options = {"maxiter": MAX_ITERATIONS}
    solution = scipy.optimize.minimize(evaluate, initial, jac=True, method="BFGS", options=options)
    network = unravel(solution.x)
    value, states = _filter_network_compiled(network, observe(problem.test))
    return float(value), np.asarray(states) @ np.asarray(network.P).T


def compare_on_pendulum(weights: Iterable[float], seeds: range) -> pd.DataFrame:
    """Score the network at each weight and start, and `fit` with the same prior, on test data.

    :returns: A row for each run: the true model's log-likelihood minus the run's, in nats a step,
        and the NRMSE of the hidden angular rate. `fit` has no ``alpha``.
    """
    rows = []
    for seed in seeds:
        problem = make_problem("pendulum", seed)
        train, test = problem.train, problem.test
        fitted = kalman_filter(fit(train.y, train.u, prior=problem.prior).model, test.y, test.u)
        runs = {(np.nan, "physical"): (fitted.log_likelihood, fitted.means)}
        for alpha in weights:
            runs |= {(alpha, start): train_network(problem, alpha, start, seed) for start in STARTS}
        true_value = log_likelihood(problem.truth, test.y, test.u)
        for (alpha, start), (value, states) in runs.items():
            gap = (true_value - value) / len(states)
            rows.append((seed, alpha, start, gap, compute_nrmse(states, test.x)[1]))
    return pd.DataFrame(rows, columns=["seed", "alpha", "start", "gap", "nrmse"])
