"""Adapters for the peer libraries, each configured for its best known performance."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
from dynamax.linear_gaussian_ssm.inference import ParamsLGSSM, lgssm_filter, make_lgssm_params
from jaxtyping import Array, ArrayLike, Float
lazy from hmmlearn.hmm import GaussianHMM
lazy from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

lazy import lgpomdp as lg

jax.config.update("jax_enable_x64", True)

NON_FINITE_LOSS = 1e10  # replaces a non-finite loss, so that the line search backtracks

# (A, B, C, D, W, V, x0, Sigma0), with the offsets as the last columns of B and D, as in `System`.
type SystemArrays = tuple[ArrayLike, ...]
type Outputs = Float[ArrayLike, "N T q"]
type Inputs = Float[ArrayLike, "N T p"]
type ParameterVector = Float[ArrayLike, " k"]


def stack_lagged_inputs(u: Inputs) -> Float[Array, "N T 2*p"]:
    """Concatenate ``u[t-1]`` and ``u[t]``, because dynamax applies ``u[t]`` to ``x[t]``."""
    return jnp.concatenate([jnp.roll(u, 1, axis=1), u], axis=2)


def build_dynamax_parameters(system: SystemArrays) -> ParamsLGSSM:
    """Convert ``system`` for the inputs of `stack_lagged_inputs`."""
    A, B, C, D, W, V, x0, Sigma0 = system
    stacked_B = jnp.hstack([B[:, :-1], 0 * B[:, :-1]])
    stacked_D = jnp.hstack([0 * D[:, :-1], D[:, :-1]])
    return make_lgssm_params(x0, Sigma0, A, W, C, V, B[:, -1], stacked_B, D[:, -1], stacked_D)


def compute_dynamax_log_likelihood(system: SystemArrays, y: Outputs, u: Inputs) -> Float[Array, ""]:
    """Return the total log-likelihood of a batch."""
    params = build_dynamax_parameters(system)
    filter_batch = jax.vmap(lambda y, u: lgssm_filter(params, y, u).marginal_loglik)
    return filter_batch(y, stack_lagged_inputs(u)).sum()


def _unflatten_system(theta: ParameterVector, n: int, p: int, q: int) -> SystemArrays:
    """Invert `_flatten_system`. The covariances are parameterised by log standard deviations.

    W and Sigma0 are diagonal, which is no restriction in free coordinates. V is diagonal too,
    unless ``theta`` ends with the entries of a unit lower triangular factor.
    """
    shapes = [(n, n), (n, p + 1), (q, n), (q, p + 1), (n,), (q,), (n,), (n,)]
    *parts, lower_entries = jnp.split(theta, np.cumsum([np.prod(shape) for shape in shapes]))
    A, B, C, D, log_w, log_v, x0, log_sigma0 = (
        part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)
    )
    W, V, Sigma0 = (jnp.diag(jnp.exp(2 * log_std)) for log_std in (log_w, log_v, log_sigma0))
    if len(lower_entries):
        lower = jnp.eye(q).at[np.tril_indices(q, -1)].set(lower_entries)
        V = lower @ V @ lower.T
    return A, B, C, D, W, V, x0, Sigma0


def _flatten_system(
    system: SystemArrays, state_moments: Float[np.ndarray, "n n"], full_V: bool
) -> ParameterVector:
    """Flatten ``system`` in coordinates with diagonal W and Sigma0, and unit mean square states."""
    A, B, C, D, W, V, x0, Sigma0 = system
    P = scipy.linalg.eigh(Sigma0, W)[1].T
    P /= np.sqrt(np.diag(P @ state_moments @ P.T))[:, None]
    P_inverse = np.linalg.inv(P)
    lower_entries = []
    if full_V:
        factor = np.linalg.cholesky(V)
        V = np.diag(np.diag(factor) ** 2)
        lower_entries = (factor / np.diag(factor))[np.tril_indices(len(V), -1)]
    log_w, log_v, log_sigma0 = (
        np.log(np.diag(covariance)) / 2 for covariance in (P @ W @ P.T, V, P @ Sigma0 @ P.T)
    )
    matrices = (P @ A @ P_inverse, P @ B, C @ P_inverse, D)
    parts = (*matrices, log_w, log_v, P @ x0, log_sigma0, lower_entries)
    return np.concatenate([np.ravel(part) for part in parts])


def _compute_loss(theta: ParameterVector, y: Outputs, u: Inputs, order: int) -> Float[Array, ""]:
    """Return the negative log-likelihood per step."""
    A, B, C, D, W, V, x0, Sigma0 = _unflatten_system(theta, order, u.shape[2], y.shape[2])
    if len(y) == 1:  # with one sequence, a free Sigma0 makes the likelihood unbounded
        Sigma0 = W
    log_likelihood = compute_dynamax_log_likelihood((A, B, C, D, W, V, x0, Sigma0), y, u)
    return -log_likelihood / (y.shape[0] * y.shape[1])


_compute_loss_and_gradient = jax.jit(jax.value_and_grad(_compute_loss), static_argnums=3)


def compute_initial_point(
    y: Outputs, u: Inputs, order: int, full_V: bool = False
) -> ParameterVector:
    """Return the best of `fit`'s subspace estimates. The peer's time does not include this."""
    from lgpomdp._numerics.context import numerical_context
    from lgpomdp.data.sequences import read_sequences
    from lgpomdp.learn.black_box.multistart import find_best_cva_point
    from lgpomdp.learn.black_box.problem import BlackBoxProblem
    from lgpomdp.learn.options import FitOptions
    from lgpomdp.learn.standardisation import standardise_data

    with numerical_context():
        options = FitOptions(order=order, feedthrough=True)
        problem = BlackBoxProblem(standardise_data(read_sequences(y, u)), options)
        best = find_best_cva_point(problem, order).evaluations[0]
        return _flatten_system(best.system, best.compute_state_moments()[:-1, :-1], full_V)


class PeerFit(NamedTuple):
    seconds: float
    log_likelihood: float
    history: list[tuple[float, float]]  # the elapsed time and log-likelihood of each evaluation
    theta: ParameterVector


def _standardise_batch(batch: np.ndarray, reference: np.ndarray) -> Array:
    return jnp.asarray((batch - reference.mean((0, 1))) / reference.std((0, 1)))


def fit_with_bfgs(
    initial_point: ParameterVector,
    y: Outputs,
    u: Inputs,
    order: int,
    max_iterations: int | None = None,
    timeout: float = np.inf,
) -> PeerFit:
    """Maximise dynamax's log-likelihood with SciPy's BFGS, in float64 on standardised data.

    It stops at convergence, after ``max_iterations``, or after ``timeout`` CPU seconds.
    """
    deadline = time.process_time() + timeout
    start_time = time.perf_counter()
    history = []
    step_count = y.shape[0] * y.shape[1]
    log_scale = np.log(y.std((0, 1))).sum()
    y = _standardise_batch(y, y)
    u = _standardise_batch(u, u)

    def to_log_likelihood(loss: float) -> float:
        return float(-step_count * (loss + log_scale))

    def evaluate_objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = map(np.asarray, _compute_loss_and_gradient(theta, y, u, order))
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            return NON_FINITE_LOSS, np.zeros_like(theta)
        history.append((time.perf_counter() - start_time, to_log_likelihood(loss)))
        return float(loss), gradient

    def check_deadline(_: np.ndarray) -> None:
        if time.process_time() > deadline:
            raise StopIteration

    optimum = scipy.optimize.minimize(
        evaluate_objective,
        initial_point,
        jac=True,
        method="BFGS",
        callback=check_deadline,
        options={"maxiter": max_iterations},
    )
    seconds = time.perf_counter() - start_time
    return PeerFit(seconds, to_log_likelihood(optimum.fun), history, optimum.x)


def score_held_out(
    theta: ParameterVector, order: int, y: Outputs, u: Inputs, test_y: Outputs, test_u: Inputs
) -> float:
    """Return the log-likelihood of the test data, for a `fit_with_bfgs` to ``y`` and ``u``."""
    loss = _compute_loss(theta, _standardise_batch(test_y, y), _standardise_batch(test_u, u), order)
    step_count = test_y.shape[0] * test_y.shape[1]
    return -step_count * (float(loss) + float(np.log(y.std((0, 1))).sum()))


_compute_value_and_gradient = jax.jit(jax.value_and_grad(compute_dynamax_log_likelihood))


def bind_dynamax_gradient(
    system: SystemArrays, y: Outputs, u: Inputs
) -> Callable[[], tuple[Array, SystemArrays]]:
    """Return a call that computes the value and gradient, with its arguments on the device."""
    arguments = jax.device_put((tuple(system), y, u))
    return lambda: jax.block_until_ready(_compute_value_and_gradient(*arguments))


def bind_statsmodels_log_likelihood(
    model: lg.Model, y: Float[np.ndarray, "T q"]
) -> Callable[[], float]:
    """Return a call with ``y`` bound. Without inputs, the peer can use its steady-state gain."""
    peer = KalmanFilter(model.n_outputs, model.order)
    peer.bind(np.ascontiguousarray(y))
    peer["transition"] = model.A
    peer["design"] = model.C
    peer["obs_cov"] = model.V
    peer["selection"] = np.eye(model.order)
    peer["state_cov"] = model.W
    peer.initialize_known(model.x0.copy(), model.Sigma0.copy())
    return peer.loglike


def make_hidden_markov_model(
    state_count: int, covariance_type: str, max_iterations: int
) -> GaussianHMM:
    """Return an hmmlearn model. Its "scaling" implementation is several times the faster one.

    Without the weak priors, a state with no assigned data makes the fit NaN.
    """
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    return GaussianHMM(
        state_count,
        covariance_type,
        n_iter=max_iterations,
        implementation="scaling",
        random_state=0,
        means_weight=1e-3,
        transmat_prior=1.03,
        startprob_prior=1.001,
    )
