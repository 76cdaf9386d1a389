"""The fit without a prior, including degenerate data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import make_random_model
from plants import OSCILLATOR, has_warning, simulate_data
from statsmodels.datasets import nile, sunspots
from statsmodels.tsa.arima.model import ARIMA

import lgpomdp as lg
from lgpomdp.learn import data_checks
from lgpomdp.systems.random import make_random_problem, make_random_system

seeds = st.integers(0, 2**32 - 1)
Y, U = simulate_data()


@pytest.fixture(scope="module")
def baseline_result():
    return lg.fit(Y, U, order=2)


def assert_recovers(result, model, y, u, atol=0.02):
    assert result.converged
    assert result.log_likelihood >= lg.log_likelihood(model, y, u)
    assert_allclose(result.log_likelihood, lg.log_likelihood(result.model, y, u), rtol=1e-9)
    assert_allclose(result.model.poles, model.poles, atol=atol)


def test_fit_recovers_model_without_warnings(baseline_result):
    assert_recovers(baseline_result, OSCILLATOR, Y, U)
    assert baseline_result.warnings == []
    assert baseline_result.verdict == "sound"
    assert baseline_result.history[0, 1] < baseline_result.history[-1, 1]


def test_history_is_shifted_by_log_jacobian_of_standardisation():
    """The history comes from standardised data, and the log-likelihood from the original data."""
    y = 1000 * Y + 5
    y[100:200] = np.nan
    result = lg.fit(y, U, order=2)
    assert result.history[-1, 1] == pytest.approx(lg.log_likelihood(result.model, y, U), abs=1e-3)
    assert result.observation_count == 900


@pytest.mark.parametrize("seed", [0, 1])
def test_vehicle_log_likelihood_gap_is_small(seed):
    benchmark = lg.vehicle_benchmark(seed)
    result = lg.fit(benchmark.train.y, benchmark.train.u, order=4)
    assert result.converged
    assert benchmark.score(result.model)["gap"] <= 0.004


@settings(max_examples=12)
@given(seeds, st.sampled_from([(2, 1, 1), (4, 1, 2)]), st.sampled_from([(800, None), (25, 32)]))
def test_random_system_fit_is_as_likely_as_true_model(seed, dimensions, shape):
    model = make_random_system(*dimensions, seed)
    y, u = simulate_data(model, *shape, seed=seed)
    result = lg.fit(y, u, order=model.order)
    assert result.log_likelihood >= lg.log_likelihood(model, y, u)
    for covariance in (result.model.W, result.model.V, result.model.Sigma0):
        assert (covariance == covariance.T).all()
        assert np.linalg.eigvalsh(covariance)[0] >= -1e-14 * covariance.max()


@pytest.mark.parametrize("seed", [17, 120, 132])
def test_fit_finds_modes_slower_than_cva_horizon(seed):
    """For these seeds, every CVA estimate at the original sampling rate misses a mode."""
    rng = np.random.default_rng([7, seed])
    model = make_random_model(rng, 4, 1, 2)
    model = model.replace(A=scipy.linalg.expm((model.A - np.eye(4)) / 50), W=model.W / 1000)
    u = rng.normal(size=(1, 1000, 1))
    y = lg.simulate(model, u, seed=rng).y
    result = lg.fit(y, u, order=4)
    assert result.log_likelihood >= lg.log_likelihood(model, y, u)


def compute_arx_log_likelihood(y, u, lags):
    """That of the least-squares ARX model, conditional on the first outputs."""
    past = [x[lags - k : len(y) - k] for k in range(1, lags + 1) for x in (y, u)]
    regressors = np.hstack([*past, np.ones((len(y) - lags, 1))])
    errors = y[lags:] - regressors @ np.linalg.lstsq(regressors, y[lags:])[0]
    return (
        -len(errors) / 2 * np.linalg.slogdet(2 * np.pi * np.e * errors.T @ errors / len(errors))[1]
    )


@settings(max_examples=8)
@given(seeds)
def test_fit_of_nonlinear_data_is_as_likely_as_arx_model(seed):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.normal(size=(60, 1)), 10, axis=0)
    driven = scipy.signal.lfilter([0, 1], [1, -rng.uniform(0.5, 0.99)], np.tanh(2 * u), axis=0)
    y = np.round(driven + 0.05 * np.cumsum(rng.standard_t(3, size=u.shape), axis=0), 1)
    result = lg.fit(y, u, order=2)
    conditional = result.log_likelihood - lg.log_likelihood(result.model, y[:2], u[:2])
    assert conditional >= compute_arx_log_likelihood(y, u, 2) - 0.01


def test_fit_is_as_likely_as_statsmodels_arma():
    flow = nile.load_pandas().data["volume"]
    spots = sunspots.load_pandas().data["SUNACTIVITY"]
    assert lg.fit(flow, order=1).log_likelihood >= ARIMA(flow, order=(1, 0, 1)).fit().llf
    assert lg.fit(spots, order=2).log_likelihood >= ARIMA(spots, order=(2, 0, 1)).fit().llf


def test_order_selection_finds_true_order():
    result = lg.fit(Y, U)
    assert result.model.order == 2
    assert result.order_scores[:, 0].tolist() == [1, 2, 3, 4]
    assert (np.diff(result.order_scores[:, 1]) > -0.05).all()
    assert lg.fit(*simulate_data(lg.Model(A=0.7, B=1, C=1, W=0.1, V=0.1))).model.order == 1
    assert has_warning(lg.fit(Y, U, max_order=1), "Increase max_order=")


def test_order_selection_spans_input_delay():
    """Orders 2 to 4 do not improve on order 1."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=1500)
    result = lg.fit(np.roll(u, 5) + 0.3 * rng.normal(size=1500), u, max_order=6)
    assert result.model.order == 5
    assert result.converged


@pytest.mark.parametrize(
    ("rows", "sentinels"),
    [
        ([0], -9999),
        ([999], -9999),
        ([50, 300], [-9999, 999]),
        (range(100, 140), -9999),
        (range(7, 1000, 31), -9999),
    ],
)
def test_output_sentinel_is_treated_as_missing(rows, sentinels):
    faulty = Y.copy()
    faulty[rows, 0] = sentinels
    gapped = Y.copy()
    gapped[rows, 0] = np.nan
    result = lg.fit(faulty, U, order=2)
    assert result.model == lg.fit(gapped, U, order=2).model
    assert sum(warning.fields["count"] for warning in result.warnings) == len(rows)
    assert has_warning(result, f"-9999 at sequence 0, step {rows[0]}")


@pytest.mark.parametrize("rows", [slice(None, None, 3), slice(-150, None)])
def test_frequent_sentinel_is_treated_as_missing(rows):
    faulty = 100 * Y
    faulty[rows, 0] = -9999
    gapped = 100 * Y
    gapped[rows, 0] = np.nan
    assert lg.fit(faulty, U, order=2).model == lg.fit(gapped, U, order=2).model


def test_input_sentinel_raises_unless_keep_faults():
    u = U.copy()
    u[70] = -9999
    y = lg.simulate(OSCILLATOR, u, seed=0).y
    with pytest.raises(lg.DataError, match="u is -9999 at sequence 0, step 70, column 0"):
        lg.fit(y, u, order=2)
    result = lg.fit(y, u, order=2, keep_faults=True)
    assert result.log_likelihood >= lg.log_likelihood(OSCILLATOR, y, u)


@pytest.mark.parametrize("other_level", [0, 999])
def test_binary_input_with_level_minus_999_is_not_sentinel(other_level):
    u = np.where(U > 0, other_level, -999)
    y = lg.simulate(OSCILLATOR, u, seed=0).y
    assert lg.fit(y, u, order=2).log_likelihood >= lg.log_likelihood(OSCILLATOR, y, u)


def test_output_constant_except_for_sentinels_raises():
    with pytest.raises(lg.DataError, match="column 0"):
        lg.fit(np.where(U > 1, -9999, 20), U, order=1)


def test_initial_point_with_overflowing_gradient_is_dropped():
    model = lg.Model(
        A=[[0.9, 0.2], [-0.2, 0.7]],
        B=[1, 0.5],
        C=[[1, 0], [0.3, 1]],
        W=0.1 * np.eye(2),
        V=[[0.2, 0.05], [0.05, 0.1]],
    )
    u = np.random.default_rng(5).normal(size=(400, 1))
    y = lg.simulate(model, u, seed=1).y
    y[0, 0] = -9999
    result = lg.fit(y, u, keep_faults=True)
    assert result.log_likelihood >= lg.log_likelihood(model, y, u)
    assert not has_warning(result, "count as missing")


def test_unstable_redundant_state_does_not_imply_feedback():
    """This fit's weakest pole lies outside the unit circle, and the true D is large."""
    problem = make_random_problem(1083)
    y = problem.data.y
    u = problem.data.u
    assert lg.fit(y, u, order=5).log_likelihood >= lg.log_likelihood(problem.model, y, u)


def test_rare_large_response_is_not_masked():
    u = np.zeros((1000, 1))
    u[[200, 700]] = 1e4
    model = lg.Model(A=0.1, B=1, C=1, W=0.1, V=0.1)
    y = lg.simulate(model, u, seed=0).y
    assert_recovers(lg.fit(y, u, order=1), model, y, u)
    shocked = lg.simulate(model.replace(A=0.8), u, seed=0).y  # by an input that was not logged
    result = lg.fit(shocked, order=1)
    assert result.log_likelihood == pytest.approx(lg.log_likelihood(result.model, shocked))


def test_excessive_order_warns_and_generalises(baseline_result):
    result = lg.fit(Y, U, order=6)
    assert result.log_likelihood >= baseline_result.log_likelihood
    assert has_warning(result, "Order 6 may be too high: only 2")
    y, u = simulate_data(seed=1)
    assert lg.log_likelihood(result.model, y, u) > lg.log_likelihood(OSCILLATOR, y, u) - 150


@pytest.mark.parametrize("shape", [(1000, 1), (25, 32)])
def test_duplicated_sequences_give_same_model(shape):
    y, u = simulate_data(OSCILLATOR, *shape)
    once = lg.fit(y, u, order=2)
    twice = lg.fit([*y, *y], [*u, *u], order=2)
    assert twice.model == once.model
    assert twice.log_likelihood == 2 * once.log_likelihood
    assert has_warning(twice, "given 2 times")


def test_fit_accepts_ragged_lengths():
    y = np.split(Y[:108], [1, 8])
    u = np.split(U[:108], [1, 8])
    result = lg.fit(y, u, order=2)
    terms = [lg.log_likelihood(result.model, *pair) for pair in zip(y, u, strict=True)]
    assert result.log_likelihood == pytest.approx(sum(terms))
    assert_allclose(result.model.poles, OSCILLATOR.poles, atol=0.05)


@settings(max_examples=5)
@given(st.floats(-8, 8), st.floats(-8, 8))
def test_fit_is_invariant_to_units_and_offsets(baseline_result, y_power, u_power):
    result = lg.fit((Y + 1000) * 10**y_power, (U - 50) * 10**u_power, order=2)
    assert_allclose(result.model.poles, baseline_result.model.poles, atol=1e-6)
    jacobian = len(Y) * y_power * np.log(10)
    assert result.log_likelihood == pytest.approx(
        baseline_result.log_likelihood - jacobian, abs=1e-3
    )


@pytest.mark.parametrize(
    "gaps", [np.random.default_rng(0).random(1000) < 0.5, slice(400), slice(1, None, 2)]
)
def test_fit_recovers_model_with_missing_outputs(gaps):
    y = Y.copy()
    y[gaps] = np.nan
    result = lg.fit(y, U, order=2)
    assert_recovers(result, OSCILLATOR, y, U)
    assert result.warnings == []


def test_fit_accepts_outputs_never_observed_together():
    model = make_random_system(4, 1, 2, 3)
    y, u = simulate_data(model)
    y[::2, 0] = y[1::2, 1] = np.nan
    assert lg.fit(y, u, order=4).log_likelihood >= lg.log_likelihood(model, y, u)


def test_fit_recovers_initial_state_far_from_equilibrium():
    model = OSCILLATOR.replace(x0=[1e5, -3e4])
    y, u = simulate_data(model)
    result = lg.fit(y, u, order=2)
    assert_recovers(result, model, y, u, atol=1e-4)
    assert lg.predict(result.model, y, u).mean[0, 0] == pytest.approx(1e5, abs=1)


@pytest.mark.parametrize("shape", [(300, 3), (8, 32)])
def test_fit_recovers_model_with_large_initial_covariance(shape):
    model = OSCILLATOR.replace(Sigma0=1e4 * np.eye(2))
    y, u = simulate_data(model, *shape)
    assert_recovers(lg.fit(y, u, order=2), model, y, u, atol=0.005)


def test_identical_first_outputs_do_not_collapse_noise():
    y, u = simulate_data(OSCILLATOR.replace(Sigma0=np.zeros((2, 2))), 25, 32)
    y[:, 0] = 0.0
    result = lg.fit(y, u, order=2)
    assert lg.predict(result.model, y, u).std.min() > 0.15


def test_fit_recovers_model_when_few_sequences_are_excited():
    rng = np.random.default_rng(0)
    u = np.zeros((200, 50, 1))
    u[:2] = rng.normal(size=(2, 50, 1))
    y = lg.simulate(OSCILLATOR, u, seed=rng).y
    assert_recovers(lg.fit(y, u, order=2), OSCILLATOR, y, u)


@pytest.mark.parametrize("steps", [70_000, 170_000])
def test_fit_recovers_model_from_long_sequence_with_late_excitation(steps):
    u = np.random.default_rng(0).normal(size=(steps, 1))
    u[:-10_000] = 0.0
    y = lg.simulate(OSCILLATOR, u, seed=1).y
    assert_recovers(lg.fit(y, u, order=2), OSCILLATOR, y, u, atol=0.003)


@pytest.mark.parametrize("noise", [{"V": 0}, {"W": np.zeros((2, 2))}])
def test_fit_recovers_model_with_zero_covariance(noise):
    model = OSCILLATOR.replace(**noise)
    y, u = simulate_data(model)
    assert_recovers(lg.fit(y, u, order=2), model, y, u)


def test_noise_free_data_give_exact_poles_and_warning():
    result = lg.fit(lg.simulate(OSCILLATOR, U, noise=False).y, U, order=2)
    assert_allclose(result.model.poles, OSCILLATOR.poles, atol=1e-9)
    assert has_warning(result, "predicted almost exactly")


def simulate_closed_loop(dither, steps=4000):
    rng = np.random.default_rng(0)
    x = 0.0
    rows = []
    for v, r, w in rng.normal(size=(steps, 3)) * [0.3, dither, 0.2]:
        rows.append((x + v, -0.6 * (x + v) + r))
        x = 1.1 * x + rows[-1][1] + w
    return np.transpose(rows)


@pytest.mark.parametrize("dither", [0.3, 2.0])
def test_fit_recovers_unstable_plant_in_closed_loop(dither):
    result = lg.fit(*simulate_closed_loop(dither), order=1)
    assert result.model.A[0, 0] == pytest.approx(1.1, abs=0.03)
    assert not result.model.D.any()
    assert has_warning(result, "responds to the outputs")
    assert has_warning(result, "unstable")


@pytest.mark.parametrize(("dither", "steps"), [(0.3, 200), (5.0, 300)])
def test_weak_feedback_gives_no_feedthrough(dither, steps):
    y, u = simulate_closed_loop(dither, steps)
    assert lg.fit(y, u, order=1).model == lg.fit(y, u, order=1, feedthrough=False).model


def test_unstable_open_loop_model_keeps_feedthrough():
    y, u = simulate_data(lg.Model(A=1.03, B=1, C=1, D=2, W=0.01, V=0.01, Sigma0=1), 300)
    assert lg.fit(y, u, order=1).model.D[0, 0] == pytest.approx(2, abs=0.05)


def test_feedback_without_excitation_warns():
    assert has_warning(lg.fit(*simulate_closed_loop(0.0), order=1), "only the closed loop")


def test_feedthrough_option_overrides_detection():
    y, u = simulate_data(OSCILLATOR.replace(D=2.0))
    assert lg.fit(y, u, order=2).model.D[0, 0] == pytest.approx(2, abs=0.03)
    assert not lg.fit(y, u, order=2, feedthrough=False).model.D.any()
    assert lg.fit(*simulate_closed_loop(0.3), order=1, feedthrough=True).model.D.any()


def test_known_or_diagonal_output_noise_is_respected():
    model = make_random_system(4, 1, 2, 0)
    y, u = simulate_data(model)
    known = lg.fit(y, u, order=4, V=model.V)
    assert (known.model.V == model.V).all()
    assert known.log_likelihood >= lg.log_likelihood(model, y, u)
    assert lg.fit(y, u, order=4, V="diagonal").model.V[0, 1] == 0


@pytest.mark.parametrize("decimals", [3, 15])
def test_single_sinusoid_warns_of_weak_excitation(decimals):
    u = np.sin(0.3 * np.arange(1000)).round(decimals)
    assert has_warning(lg.fit(lg.simulate(OSCILLATOR, u, seed=0).y, u, order=2), "cannot excite")


@pytest.mark.parametrize(
    ("second", "expected_text"), [(0 * U + 5, "constant"), (2 * U + 1, "collinear")]
)
def test_redundant_input_warns_and_leaves_likelihood_unchanged(
    baseline_result, second, expected_text
):
    result = lg.fit(Y, np.hstack([U, second]), order=2)
    assert result.log_likelihood == pytest.approx(baseline_result.log_likelihood, abs=0.05)
    assert np.abs(result.model.C @ result.model.B).max() < 2
    assert has_warning(result, expected_text)


def test_failed_checks_give_warnings():
    spiked = Y.copy()
    spiked[500] += 20
    assert has_warning(
        lg.fit(spiked, U, order=2, keep_faults=True), "the worst at sequence 0, step 500"
    )
    assert has_warning(lg.fit(Y, U, order=1), "not white")
    assert has_warning(lg.fit(Y[:30], U[:30], order=2), "only 30 observed values")
    benchmark = lg.vehicle_benchmark(0)
    truncated = lg.fit(benchmark.train.y, benchmark.train.u, order=4, max_iterations=2)
    assert not truncated.converged
    assert has_warning(
        truncated, "did not converge: it reached max_iterations (iteration 2, predicted"
    )


def with_invalid_value(array, value):
    array = np.stack([array, array + 1])
    array[1, 7, 0] = value
    return array


@pytest.mark.parametrize(
    ("y", "u", "options", "message"),
    [
        (pd.DataFrame({"a": Y[:, 0], "stuck": 0.1}), U, {}, "'stuck'.* never changes"),
        (np.hstack([Y, np.nan * Y]), U, {}, "column 1 .* never observed"),
        (np.hstack([Y, 1.8 * Y + 32]), U, {}, "exactly collinear"),
        (
            with_invalid_value(Y, 0),
            with_invalid_value(U, np.nan),
            {},
            "NaN at sequence 1, step 7, column 0",
        ),
        (
            with_invalid_value(Y, 0),
            with_invalid_value(U, np.inf),
            {},
            "infinite at sequence 1, step 7, column 0",
        ),
        (Y * 1e200, U, {}, "Rescale"),
        (Y[:5], U[:5], {"order": 2}, "too short"),
        (Y[:, None], U[:, None], {}, "one step"),
        (Y.reshape(-1, 2, 1), U.reshape(-1, 2, 1), {"order": 2}, "at most 1 state"),
        (Y, U, {"order": 0}, "whole number"),
        (Y, U, {"order": 31}, "at most 30"),
        (Y, U, {"dt": -1}, "dt must be"),
        (Y, U, {"V": "round"}, "'full', 'diagonal'"),
        (Y, U, {"V": -1.0}, "semidefinite"),
        (Y, U, {"W": "diagonal"}, "only with a prior"),
    ],
)
def test_invalid_argument_raises(y, u, options, message):
    with pytest.raises(lg.InputError, match=message):
        lg.fit(y, u, **options)


def test_too_many_values_raise(monkeypatch):
    monkeypatch.setattr(data_checks, "MAX_VALUES", 1999)
    with pytest.raises(lg.DataError, match="2,000 values"):
        lg.fit(Y, U, order=2)


def test_progress_is_written_only_if_enabled(capsys):
    lg.fit(Y, U, order=2)
    assert capsys.readouterr() == ("", "")
    lg.fit(Y, U, order=2, progress=True)
    assert "Order 2, iteration 1" in capsys.readouterr().err


def test_other_sequence_length_does_not_recompile(baseline_result, compilations):
    for steps in (700, 2345):
        lg.fit(*simulate_data(steps=steps), order=2)
    assert compilations == []


def test_fit_imports_no_slow_module_and_keeps_jax_config():
    code = """
import sys, jax, numpy
before = dict(jax.config.values)
import lgpomdp as lg
print(lg.fit(numpy.random.default_rng(0).normal(size=200).cumsum(), order=1))
assert dict(jax.config.values) == before
assert not {"sympy", "matplotlib", "pandas", "pydantic"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
