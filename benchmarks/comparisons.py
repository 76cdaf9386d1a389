"""For each job that has peers: the other libraries' calls, and the values that must agree.

A peer's objects are built, and its data bound, before timing starts. Our functions validate and
pack their arguments on every call.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import control
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import peers
import scipy.linalg
import scipy.signal
from cases import (
    FORECAST_STEPS,
    HMM_STATE_COUNT,
    HMM_STEPS,
    HMM_TOLERANCE,
    INPUT_NAMES,
    WARMUP_STEPS,
    Case,
    Signal,
)
from dynamax.linear_gaussian_ssm import inference
from hmmlearn.hmm import GaussianHMM
from numpy.typing import ArrayLike
from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV
from statsmodels.tsa.statespace.simulation_smoother import SimulationSmoother
from statsmodels.tsa.stattools import acovf, q_stat

import lgpomdp as lg

HMM_GRID_SIZES = (16, 24, 32, 48, 64, 96, 128)

type Arrays = Sequence[ArrayLike]


class Peer(NamedTuple):
    call: Callable[[], Any]
    convert: Callable[[Any], Arrays] = lambda result: result  # to the expected layout; not timed


class Comparison(NamedTuple):
    expected: Arrays | None  # our result; None if the peers fit another class of model
    peers: dict[str, Peer]
    tolerance: float = 1e-5  # relative to each array's largest entry


def _concatenate_sequences(case: Case, signal: Signal) -> np.ndarray:
    return np.concatenate(signal) if case.sequence_count > 1 else signal


def _get_state_moments(case: Case, estimates: lg.Estimates) -> Arrays:
    return [_concatenate_sequences(case, x) for x in (estimates.means, estimates.covariances)]


def _get_output_moments(case: Case, prediction: lg.Prediction) -> Arrays:
    return [_concatenate_sequences(case, x) for x in (prediction.mean, prediction.std)]


def _build_statsmodels(
    model: lg.Model, y: np.ndarray, u: np.ndarray, lengths: np.ndarray, **options: bool
) -> SimulationSmoother:
    """Bind concatenated sequences. A time-varying model resets the state where each one starts."""
    peer = SimulationSmoother(model.n_outputs, model.order, **options)
    peer.bind(np.ascontiguousarray(y))
    A = model.A
    W = model.W
    state_intercept = model.B @ u.T
    if len(lengths) > 1:
        A = np.repeat(A[..., None], len(y), 2)
        W = np.repeat(W[..., None], len(y), 2)
        last_indices = np.cumsum(lengths) - 1
        A[..., last_indices] = 0
        W[..., last_indices] = model.Sigma0[..., None]
        state_intercept[:, last_indices] = model.x0[:, None]
    peer["transition"] = A
    peer["state_cov"] = W
    peer["state_intercept"] = state_intercept
    peer["design"] = model.C
    peer["obs_cov"] = model.V
    peer["obs_intercept"] = model.D @ u.T
    peer["selection"] = np.eye(model.order)
    peer.initialize_known(model.x0.copy(), model.Sigma0.copy())
    return peer


def _bind_case(case: Case, y: np.ndarray | None = None, **options: bool) -> SimulationSmoother:
    if y is None:
        y = _concatenate_sequences(case, case.y)
    u = _concatenate_sequences(case, case.u)
    return _build_statsmodels(case.model, y, u, case.lengths, **options)


def _make_statsmodels_peers(
    case: Case, function: Callable[[SimulationSmoother], Arrays]
) -> dict[str, Peer]:
    """statsmodels has a multivariate and a univariate filter, and either can be the faster."""
    univariate = _bind_case(case, filter_univariate=True)
    return {
        "statsmodels": Peer(partial(function, _bind_case(case))),
        "statsmodels, univariate": Peer(partial(function, univariate)),
    }


def _make_dynamax_peers(
    case: Case, function: Callable[..., Arrays], *, is_causal: bool = True
) -> dict[str, Peer]:
    """dynamax supports no missing values. Padding to one length is valid only if ``is_causal``."""
    if case.shape.missing or (case.shape.ragged and not is_causal):
        return {}
    mask = np.arange(case.lengths.max()) < case.lengths[:, None]
    y = np.zeros((*mask.shape, case.model.n_outputs))
    u = np.zeros((*mask.shape, case.model.n_inputs))
    y[mask] = _concatenate_sequences(case, case.y)
    u[mask] = _concatenate_sequences(case, case.u)
    params = peers.build_dynamax_parameters(case.model.system)
    arguments = jax.device_put((params, y, peers.stack_lagged_inputs(u)))
    compiled = jax.jit(jax.vmap(function, (None, 0, 0)))

    def remove_padding(arrays: Sequence[jax.Array]) -> Arrays:
        return [np.asarray(x)[mask] if x.ndim > 1 else x.sum() for x in arrays]

    return {"dynamax": Peer(lambda: jax.block_until_ready(compiled(*arguments)), remove_padding)}


def compare_simulate(case: Case, ours: lg.Trajectories) -> Comparison:
    """The draws differ, so compare the fraction within one std of the true model's prediction."""
    model = case.model
    n = model.order
    q = model.n_outputs
    u = _concatenate_sequences(case, case.u)
    rng = np.random.default_rng(0)
    boundaries = np.cumsum(case.lengths)[:-1]
    initial_factor = np.linalg.cholesky(model.Sigma0)
    # dlsim is deterministic, so the noises are further inputs.
    augmented_B = np.hstack([model.B, np.linalg.cholesky(model.W), np.zeros((n, q))])
    augmented_D = np.hstack([model.D, np.zeros((q, n)), np.linalg.cholesky(model.V)])
    system = (model.A, augmented_B, model.C, augmented_D, 1)
    simulator = _bind_case(case).simulator(len(u))

    def run_dlsim() -> np.ndarray:
        inputs = np.split(np.hstack([u, rng.standard_normal((len(u), n + q))]), boundaries)
        outputs = [
            scipy.signal.dlsim(system, sequence, x0=initial_factor @ rng.standard_normal(n))[1]
            for sequence in inputs
        ]
        return np.concatenate(outputs)

    def run_statsmodels() -> np.ndarray:
        simulator.simulate(simulation_output=0, rng=rng)
        return simulator.generated_obs.T

    def run_dynamax(params: inference.ParamsLGSSM, y: jax.Array, u: jax.Array) -> Arrays:
        key = jax.random.fold_in(jax.random.key(0), (1e6 * jnp.abs(y[0, 0])).astype(jnp.uint32))
        return inference.lgssm_joint_sample(params, key, len(y), u)[::-1]

    def compute_coverage(y: np.ndarray) -> Arrays:
        prediction = lg.predict(model, np.split(y, boundaries), np.split(u, boundaries))
        errors = y - np.concatenate(prediction.mean)
        return [np.mean(np.abs(errors) < np.concatenate(prediction.std))]

    dynamax = _make_dynamax_peers(case, run_dynamax)["dynamax"]
    candidates = {
        "scipy.signal.dlsim": Peer(run_dlsim, compute_coverage),
        "statsmodels": Peer(run_statsmodels, compute_coverage),
        "dynamax": Peer(dynamax.call, lambda result: compute_coverage(dynamax.convert(result)[0])),
    }
    expected = compute_coverage(_concatenate_sequences(case, ours.y))
    return Comparison(expected, candidates, tolerance=3 / np.sqrt(len(u)))


def compare_log_likelihood(case: Case, ours: float) -> Comparison:
    def run_dynamax(*arguments: object) -> Arrays:
        return [inference.lgssm_filter(*arguments).marginal_loglik]

    candidates = _make_statsmodels_peers(case, lambda peer: [peer.loglike()])
    candidates |= _make_dynamax_peers(case, run_dynamax, is_causal=False)
    return Comparison([ours], candidates)


def compare_kalman_filter(case: Case, ours: lg.Estimates) -> Comparison:
    def run_statsmodels(peer: SimulationSmoother) -> Arrays:
        result = peer._filter()  # avoids the results object, which copies every array
        return [np.asarray(result.filtered_state).T, np.asarray(result.filtered_state_cov).T]

    def run_dynamax(*arguments: object) -> Arrays:
        result = inference.lgssm_filter(*arguments)
        return result.filtered_means, result.filtered_covariances

    candidates = _make_statsmodels_peers(case, run_statsmodels)
    candidates |= _make_dynamax_peers(case, run_dynamax)
    return Comparison(_get_state_moments(case, ours), candidates)


def compare_kalman_smoother(case: Case, ours: lg.Estimates) -> Comparison:
    def run_statsmodels(peer: SimulationSmoother) -> Arrays:
        peer._filter()
        result = peer._smooth(SMOOTHER_STATE | SMOOTHER_STATE_COV)
        return [np.asarray(result.smoothed_state).T, np.asarray(result.smoothed_state_cov).T]

    def run_dynamax(*arguments: object) -> Arrays:
        result = inference.lgssm_smoother(*arguments)
        return result.smoothed_means, result.smoothed_covariances

    candidates = _make_statsmodels_peers(case, run_statsmodels)
    candidates |= _make_dynamax_peers(case, run_dynamax, is_causal=False)
    return Comparison(_get_state_moments(case, ours), candidates)


def _predict_outputs(
    model: lg.Model, peer: SimulationSmoother, offsets: np.ndarray, rows: slice | np.ndarray
) -> Arrays:
    """Return the predicted means and stds of the outputs in ``rows``, observed or not."""
    result = peer._filter()
    mean = np.asarray(result.predicted_state).T[:-1][rows] @ model.C.T + offsets[rows]
    covariance = np.asarray(result.predicted_state_cov).T[:-1][rows]
    weights = (model.C[:, :, None] * model.C[:, None]).reshape(model.n_outputs, -1)
    return [mean, np.sqrt(covariance.reshape(len(mean), -1) @ weights.T + np.diag(model.V))]


def _bind_prediction(case: Case, y: np.ndarray | None = None) -> Callable[[], Arrays]:
    offsets = _concatenate_sequences(case, case.u) @ case.model.D.T
    return partial(_predict_outputs, case.model, _bind_case(case, y), offsets, slice(None))


def compare_predict(case: Case, ours: lg.Prediction) -> Comparison:
    def run_dynamax(params: inference.ParamsLGSSM, y: jax.Array, u: jax.Array) -> Arrays:
        result = inference.lgssm_filter(params, y, u)
        initial, dynamics, emissions = params
        A = dynamics.weights
        C = emissions.weights
        means = result.filtered_means[:-1] @ A.T + u[1:] @ dynamics.input_weights.T
        means = jnp.vstack([initial.mean, means])
        covariances = A @ result.filtered_covariances[:-1] @ A.T + dynamics.cov
        covariances = jnp.concatenate([initial.cov[None], covariances])
        variances = jnp.einsum("ij,tjk,ik->ti", C, covariances, C) + jnp.diag(emissions.cov)
        return means @ C.T + u @ emissions.input_weights.T, jnp.sqrt(variances)

    candidates = {"statsmodels": Peer(_bind_prediction(case))}
    candidates |= _make_dynamax_peers(case, run_dynamax)
    return Comparison(_get_output_moments(case, ours), candidates)


def compare_forecast(case: Case, ours: lg.Prediction) -> Comparison:
    lengths = case.lengths + FORECAST_STEPS
    is_future = np.concatenate([np.arange(length) >= length - FORECAST_STEPS for length in lengths])
    y = np.full((len(is_future), case.model.n_outputs), np.nan)
    u = np.zeros((len(is_future), case.model.n_inputs))
    y[~is_future] = _concatenate_sequences(case, case.y)
    u[~is_future] = _concatenate_sequences(case, case.u)
    u[is_future] = _concatenate_sequences(case, case.future_u)
    smoother = _build_statsmodels(case.model, y, u, lengths)
    peer = Peer(partial(_predict_outputs, case.model, smoother, u @ case.model.D.T, is_future))
    return Comparison(_get_output_moments(case, ours), {"statsmodels": peer})


def compare_free_run(case: Case, ours: lg.Prediction) -> Comparison:
    peer = Peer(_bind_prediction(case, np.nan * _concatenate_sequences(case, case.y)))
    return Comparison(_get_output_moments(case, ours), {"statsmodels": peer})


def compare_score(case: Case, ours: lg.Score) -> Comparison:
    y = _concatenate_sequences(case, case.y)
    is_scored = np.concatenate([np.arange(length) >= WARMUP_STEPS for length in case.lengths])
    predict_one_step = _bind_prediction(case)
    predict_free_run = _bind_prediction(case, np.where(is_scored[:, None], np.nan, y))

    def run_statsmodels() -> Arrays:
        return [
            np.sqrt(np.nanmean((y - predict()[0])[is_scored] ** 2, 0))
            for predict in (predict_one_step, predict_free_run)
        ]

    return Comparison([ours.rmse, ours.free_run_rmse], {"statsmodels": Peer(run_statsmodels)})


def compare_check_residuals(case: Case, ours: lg.Check) -> Comparison:
    """The peer tests only whiteness, on one complete sequence. acorr_ljungbox is far slower."""
    tests = [test for test in ours.tests if test.kind == "whiteness"]
    expected = [[test.statistic for test in tests]]
    if case.shape.missing or case.sequence_count > 1:
        return Comparison(expected, {})
    predict_one_step = _bind_prediction(case)

    def run_statsmodels() -> Arrays:
        mean, std = predict_one_step()
        statistics = []
        for residuals in ((case.y - mean) / std).T:
            autocovariances = acovf(residuals, fft=False, nlag=tests[0].degrees)
            statistics.append(q_stat(autocovariances[1:] / autocovariances[0], len(mean))[0][-1])
        return [statistics]

    return Comparison(expected, {"statsmodels": Peer(run_statsmodels)})


def compare_solve_riccati(case: Case, ours: lg.SteadyState) -> Comparison:
    model = case.model
    identity = np.eye(model.order)

    def run_control() -> Arrays:
        return [control.dlqe(model.A, identity, model.C, model.W, model.V)[1]]

    def run_scipy() -> Arrays:
        return [scipy.linalg.solve_discrete_are(model.A.T, model.C.T, model.W, model.V)]

    candidates = {"python-control": Peer(run_control), "SciPy": Peer(run_scipy)}
    return Comparison([ours.predicted_covariance], candidates)


def compare_design_lqg(case: Case, ours: lg.Controller) -> Comparison:
    model = case.model
    identity = np.eye(model.order)

    def run_control() -> Arrays:
        K = control.dlqr(model.A, model.B, case.Q, case.R)[0]
        return K, control.dlqe(model.A, identity, model.C, model.W, model.V)[0]

    return Comparison([ours.K, model.A @ ours.L], {"python-control": Peer(run_control)})


def compare_to_continuous(case: Case, ours: lg.ContinuousModel) -> Comparison:
    model = case.sampled_model
    n = model.order
    p = model.n_inputs
    augmented = np.block([[model.A, model.B], [np.zeros((p, n)), np.eye(p)]])
    peer = Peer(lambda: [scipy.linalg.logm(augmented).real[:n]])
    return Comparison([np.hstack([ours.A, ours.B])], {"scipy.linalg.logm": peer})


def compare_read_log(case: Case, ours: lg.Log) -> Comparison:
    """The peer only parses. It validates neither the timestamps nor the values."""
    peer = Peer(
        lambda: [pd.read_csv(path) for path in case.files],
        lambda tables: [pd.concat(tables)[list(INPUT_NAMES)].to_numpy()],
    )
    return Comparison([np.concatenate(ours.u)], {"pandas.read_csv": peer})


def compare_fit_density(case: Case, ours: lg.Density) -> Comparison:
    """hmmlearn supports no missing values."""
    if case.shape.missing:
        return Comparison(None, {})
    z = _concatenate_sequences(case, case.z)[:, None]

    def run_hmmlearn() -> GaussianHMM:
        return peers.make_hidden_markov_model(HMM_STATE_COUNT, "diag", HMM_STEPS).fit(
            z, case.lengths
        )

    return Comparison(None, {"hmmlearn": Peer(run_hmmlearn)})


def compare_density_likelihood(case: Case, ours: float) -> Comparison:
    """The peer evaluates the same density, on the coarsest grid that is within `HMM_TOLERANCE`."""
    for cell_count in HMM_GRID_SIZES:
        grid = np.linspace(case.z.min(), case.z.max(), cell_count)
        transitions = case.density.pdf(grid, grid[:, None])
        hmm = GaussianHMM(cell_count, implementation="scaling")
        hmm.startprob_ = np.full(cell_count, 1 / cell_count)
        hmm.transmat_ = transitions / transitions.sum(1, keepdims=True)
        hmm.means_ = grid[:, None]
        hmm.covars_ = np.full((cell_count, 1), case.density.obs_std**2)
        if abs(hmm.score(case.z[:, None]) / ours - 1) < HMM_TOLERANCE:
            break
    peer = Peer(lambda: [hmm.score(case.z[:, None])])
    return Comparison([ours], {"hmmlearn": peer}, HMM_TOLERANCE)
