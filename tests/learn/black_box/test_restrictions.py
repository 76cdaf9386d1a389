"""The restrictions that the default fit selects, and its warnings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plants import OSCILLATOR, simulate_data
from scipy.signal import lfilter

import lgpomdp as lg
from lgpomdp._numerics.linalg import compute_spectral_radius
from lgpomdp.evaluation.baselines import check_coverage, compare_with_baselines
from lgpomdp.evaluation.scoring import ErrorTable
from lgpomdp.experiments.defaults import score_default_fit
from lgpomdp.learn.optimisation.stability import StabilityBarrier, reflect_poles
from lgpomdp.systems.plant_logs import KINDS

FIRST_ORDER_LAG = lg.Model(A=0.9, B=0.1, C=1, W=0.03**2, V=0.05**2)


def get_codes(result):
    return {warning.code for warning in result.warnings}


def simulate_closed_loop(seed, integral_gain=0.0, pole=0.9):
    rng = np.random.default_rng(seed)
    state = integral = 0.0
    rows = []
    for setpoint in 0.2 * np.repeat(rng.normal(size=20), 100):
        y = state + 0.05 * rng.normal()
        integral += integral_gain * (setpoint - y)
        rows.append((y, 2 * (setpoint - y) + integral))
        state = pole * state + 0.1 * rows[-1][1] + 0.1 * rng.normal()
    return np.transpose(rows)


@pytest.mark.parametrize("integral_gain", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_feedthrough_is_zero_under_feedback(seed, integral_gain):
    result = lg.fit(*simulate_closed_loop(seed, integral_gain), order=1)
    assert not result.model.D.any()
    assert "feedback" in get_codes(result)
    assert abs(result.model.dc_gain.item() - 1) < 3 * result.gain_stds.item() < 2


@pytest.mark.parametrize("feedthrough", [0.0, 1.0, -1.0])
@pytest.mark.parametrize("input_pole", [0.0, 0.9])
def test_feedthrough_is_estimated_only_if_nonzero(feedthrough, input_pole):
    u = lfilter([1], [1, -input_pole], np.random.default_rng(0).normal(size=1000))
    y = lg.simulate(OSCILLATOR.replace(D=feedthrough), u, seed=1).y
    assert lg.fit(y, u, order=2).model.D.item() == pytest.approx(feedthrough, rel=0.05, abs=0)


@pytest.mark.parametrize(("baseline_count", "pole"), [(1, 0.98), (2, 0.99), (1, 0.95)])
def test_step_test_with_short_baseline_gives_dc_gain(baseline_count, pole):
    u = 50.0 * (np.arange(400) >= baseline_count)
    y = 21 + lfilter([0, 0.8 * (1 - pole)], [1, -pole], u)
    result = lg.fit(y + 0.2 * np.random.default_rng(0).normal(size=400), u, order=1)
    assert result.model.dc_gain.item() == pytest.approx(0.8, rel=0.02)
    assert "assumed_rest" in get_codes(result)
    assert "weak_excitation" not in get_codes(result)


def test_drift_does_not_bias_dc_gain():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(size=30), 40)
    y = lfilter([0, 0.1], [1, -0.9], u) + np.linspace(0, 0.3, 1200) + 0.01 * rng.normal(size=1200)
    result = lg.fit(y, u, order=2)
    assert result.model.stable
    assert result.gain_table().gain.item() == pytest.approx(1, rel=0.02)


def test_redundant_states_do_not_diverge():
    y, u = simulate_data(FIRST_ORDER_LAG, 2000)
    for start in range(0, 1200, 100):
        result = lg.fit(y[start : start + 100], u[start : start + 100], 4)
        assert result.score(y, u).free_run_rmse.item() < 0.5


def test_stability_can_be_required():
    y, u = simulate_closed_loop(0, pole=1.1)
    free, stable = (lg.fit(y, u, order=1, stable=required) for required in (False, True))
    assert free.model.A.item() == pytest.approx(1.1, abs=0.04)
    assert "unstable" in get_codes(free)
    assert stable.model.stable
    assert "stability_conflict" in get_codes(stable)
    prior = lg.Prior(A=0.9, B=0.1, C=1, A_std=0.3, B_std=0.1)
    assert not lg.fit(y, u, prior=prior).model.stable
    assert lg.fit(y, u, prior=prior, stable=True).model.stable
    with pytest.raises(lg.ModelError, match="prior's mean is not stable"):
        lg.fit(y, u, prior=lg.Prior(A=1.1, B=0.1, C=1, A_std=0, B_std=0.1), stable=True)


@pytest.mark.parametrize(("input_count", "noise"), [(0, 0.1), (1, 0.01)])
def test_zero_initial_state_is_detected(input_count, noise):
    inputs = {"B": OSCILLATOR.B[:, :input_count], "D": None, "W": noise * np.eye(2)}
    y, u = simulate_data(OSCILLATOR.replace(Sigma0=np.zeros((2, 2)), **inputs), 25, 32)
    result = lg.fit(y, u, order=2)
    # A and C, B, the Kalman gain, V and the output offset.
    assert result.parameter_count == 2 + 2 * input_count + 2 + 1 + 1
    model = result.model
    assert not model.x0.any() and not model.Sigma0.any()
    assert_allclose(model.state_offset, 0, atol=1e-12)


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 5))
def test_barrier_matches_series_and_finite_differences(seed, order):
    rng = np.random.default_rng(seed)
    A = reflect_poles(rng.normal(size=(order, order)), 0.7)
    assert compute_spectral_radius(A) < 0.7
    change = rng.normal(size=A.shape)
    barrier = StabilityBarrier(A, 0.9)
    high, low = (StabilityBarrier(A + step * change, 0.9).value for step in (1e-6, -1e-6))
    assert barrier.compute_gradient() @ change.ravel() == pytest.approx((high - low) / 2e-6, 1e-5)
    derivatives = [np.trace(np.linalg.matrix_power(A / 0.9, k) @ change) / 0.9 for k in range(200)]
    expected = np.arange(1, 201) @ np.square(derivatives) / 2
    assert change.ravel() @ barrier.compute_curvature() @ change.ravel() == pytest.approx(expected)


def test_gain_stds_match_empirical_errors():
    model = OSCILLATOR.replace(C=[30, 0], V=40.0)
    results = [
        lg.fit(y, 5 * u, order=2) for y, u in (simulate_data(model, seed=i) for i in range(40))
    ]
    scores = [(r.model.dc_gain - model.dc_gain / 5) / r.gain_stds for r in results]
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("amplitude", "is_nonlinear"), [(0.3, False), (6.0, True)])
def test_large_pendulum_amplitude_warns_of_nonlinearity(amplitude, is_nonlinear):
    rng = np.random.default_rng(0)
    u = amplitude * np.repeat(rng.uniform(-1, 1, 100), 20) / 2
    angle = rate = 0.0
    y = np.zeros(len(u))
    for step, torque in enumerate(u):
        y[step] = angle + 0.01 * rng.normal()
        for _ in range(20):
            rate += 0.0025 * (torque - 9.8 * np.sin(angle) - 0.5 * rate)
            angle += 0.0025 * rate
    prior = lg.PhysicalPrior(
        lambda k, c: {"A": [[0, 1], [-k, -c]], "B": [0, 1], "C": [1, 0]},
        {"k": (9, 3), "c": (0.4, 0.3)},
        time="continuous",
    )
    result = lg.fit(y, u, prior=prior, dt=0.05)
    assert ("nonlinear" in get_codes(result)) == is_nonlinear
    assert (result.verdict == "doubtful") == is_nonlinear


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({}, None),
        ({"last_value": 0.9}, "worse_than_last_value"),
        ({"free_run": 30.0}, "free_run_error"),
        ({"one_step_coverage": 0.08}, "low_coverage"),
        ({"free_run_coverage": 0.08}, "low_coverage"),
    ],
)
def test_poor_score_gives_warning(change, code):
    scores = ErrorTable(1.0, 2.0, 0.95, 2.0, 10.0, 0.95)._replace(**change)
    errors = ErrorTable(*np.array(scores)[:, None])
    warnings = [
        *compare_with_baselines(errors, ["y"], "new"),
        *check_coverage(errors, ["y"], "new"),
    ]
    assert [warning.code for warning in warnings] == ([code] if code else [])


def test_untested_model_is_unchecked():
    assert lg.Result(FIRST_ORDER_LAG, "given", True, 0.0).verdict == "unchecked"


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"slow drift"}))
def test_default_fit_of_plant_log_is_accurate(kind):
    assert score_default_fit(kind, 0)["is_right"]
