"""One fault rule for fitting and predicting, on arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import lgpomdp as lg
from lgpomdp.data.outliers.column import JUMP_FACTOR, OutputColumn
from lgpomdp.data.outliers.screening import screen_data
from lgpomdp.data.sequences import read_sequences
from lgpomdp.systems.random import make_random_problem

STEPS = np.arange(2000)
U = np.repeat(np.random.default_rng(0).uniform(size=100), 20)
PLANT = lg.Model(A=0.9, B=0.1, C=1, W=0.01**2, V=0.02**2, output_offset=20)
Y = lg.simulate(PLANT, U, seed=1).y[:, 0]
NOISE = np.random.default_rng(2).normal(size=2000)


def screen_output(y, u=None):
    return screen_data(read_sequences(y, u))[0].y.values[:, 0]


@pytest.fixture(scope="module")
def result():
    return lg.fit(Y, U, 1)


@settings(max_examples=60)
@given(
    value=st.sampled_from([0.0, -1.0, 19.0, 85.0, -127.0, 1234.5]),
    rate=st.sampled_from([0.001, 0.02, 0.3]),
    length=st.sampled_from([1, 4, 30]),
    seed=st.integers(0, 999),
)
def test_exactly_the_rows_of_any_sentinel_are_masked(value, rate, length, seed):
    starts = np.random.default_rng(seed).random(2000) < rate / length
    is_faulty = (np.convolve(starts, np.ones(length))[:2000] > 0) & (abs(STEPS - 1000) < 980)
    assert_array_equal(np.isnan(screen_output(np.where(is_faulty, value, Y), U)), is_faulty)


@settings(max_examples=60)
@given(st.integers(0, 9999))
def test_data_from_a_linear_model_have_no_faults(seed):
    data = make_random_problem(seed).data
    assert screen_data(read_sequences(data.y, data.u))[1] == []


@pytest.mark.parametrize("delay", [0, 1, 15, 40])
@pytest.mark.parametrize("period", [200, 1500])
@pytest.mark.parametrize("pole", [0.0, 0.8])
def test_a_pumps_zeros_are_kept(delay, period, pole):
    pump = 1.0 * (STEPS % period < 0.6 * period)
    is_on = lfilter(np.eye(delay + 1)[-1], 1, pump)
    flow = is_on * (lfilter([50 * (1 - pole)], [1, -pole], is_on) + 0.5 * NOISE)
    assert not np.isnan(screen_output(flow, pump))[delay:].any()


@pytest.mark.parametrize("rate", [0.001, 0.05])
def test_a_high_pass_response_is_kept_and_a_spike_in_it_is_not(rate):
    u = 2.0 * (-1) ** np.cumsum((np.random.default_rng(3).random(2000) < rate) & (STEPS < 1800))
    y = lfilter([1, -1], [1, -0.005], u - u[0]) + 0.01 * NOISE
    y[1900] = 4.0
    assert np.flatnonzero(np.isnan(screen_output(y, u))).tolist() == [1900]


@pytest.mark.parametrize(
    ("value", "rows"), [(32767, [510, 1210]), (-7, STEPS[5::9]), (1e6, [1999])]
)
def test_a_distant_input_without_a_response_is_an_error(result, value, rows):
    u = U.copy()
    u[rows] = value
    with pytest.raises(lg.DataError, match=f"step {rows[0]}, column 0"):
        lg.fit(Y, u, 1)
    with pytest.raises(lg.DataError, match=f"step {rows[0]}, column 0"):
        result.forecast(Y, u, future_u=np.ones(3))


@pytest.mark.parametrize("value", [-9999.0, 0.0])
@pytest.mark.parametrize("first_row", [0, 1985])
def test_every_method_masks_what_fit_masks(result, value, first_row):
    is_faulty = np.isin(STEPS, [500, 1997])
    u = U[first_row:]
    logged, masked = (
        np.where(is_faulty, fill_value, Y)[first_row:] for fill_value in (value, np.nan)
    )
    for method in (
        lambda y: result.predict(y, u).mean,
        lambda y: result.forecast(y, u, future_u=np.ones(3)).mean,
        lambda y: result.free_run(u, y=y, warmup=len(y) - 1).mean,
        lambda y: result.score(y, u).rmse,
        lambda y: result.state_table(y, u, smooth=True),
        lambda y: result.check(y, u).table().statistic,
    ):
        assert_allclose(method(logged), method(masked))
    assert result.predict(logged, u).warnings[0].code == "masked_values"
    assert lg.score(result.model_for(), logged, u, keep_faults=True).rmse > 0.5


@pytest.mark.parametrize("first_row", [0, 200])
def test_a_stuck_sensor_fails_the_check(result, first_row):
    assert result.check(Y, U).passed
    assert not result.check(np.where(first_row < STEPS, Y[first_row], Y), U).passed


@pytest.mark.parametrize(("period", "lower_bound"), [(360, -180), (360, 0), (2 * np.pi, -np.pi)])
def test_a_wrapped_angle_is_unwrapped(period, lower_bound):
    angle = period * (np.cumsum(U - 0.4) / 30 + 0.002 * NOISE + 0.1)
    assert_allclose(
        screen_output((angle - lower_bound) % period + lower_bound, U), angle, atol=1e-9
    )


def test_short_white_noise_is_not_unwrapped():
    y = 1.2 * np.random.default_rng(0).normal(size=(1000, 12))
    codes = {warning.code for row in y for warning in screen_data(read_sequences(row))[1]}
    assert lg.WarningCode.UNWRAPPED_ANGLE not in codes


def test_a_long_burst_of_outliers_is_masked():
    is_faulty = abs(STEPS - 515) < 15
    assert_array_equal(
        np.isnan(screen_output(np.where(is_faulty, 100 + 10 * NOISE, Y), U)), is_faulty
    )


def test_a_sentinel_in_the_input_of_a_step_test_is_an_error():
    u = 50.0 * (STEPS[:300] >= 5)
    y = lfilter([0, 0.02], [1, -0.98], u) + 0.1 * NOISE[:300]
    u[100] = 32767
    with pytest.raises(lg.DataError, match="32767 at sequence 0, step 100"):
        screen_output(y, u)


def test_a_density_keeps_a_rare_regime_and_masks_a_sentinel():
    states = lfilter([0.1], [1, -0.8], NOISE) + 5 * (abs(STEPS % 1000 - 500) < 12)
    z = states + 0.05 * np.random.default_rng(4).normal(size=2000)
    z[7::10] = -1.5
    density = lg.fit_density(z, 0.05, (-2, 8))
    grid = np.linspace(-2, 8, 2001)
    after_regime = density.pdf(grid, 5.0)
    after_baseline = density.pdf(grid, 0.0)
    assert after_regime[grid > 2.5].sum() / after_regime.sum() == pytest.approx(0.96, abs=0.05)
    assert after_baseline[grid < -1].sum() / after_baseline.sum() < 0.005
    assert density.log_likelihood(z) == density.log_likelihood(np.where(z == -1.5, np.nan, z))


@pytest.mark.parametrize("length", [5, 30, 300])
def test_the_counting_shortcut_never_misses_a_jump(length):
    rng = np.random.default_rng(length)
    outcomes = set()
    for degrees_of_freedom in np.geomspace(0.5, 20, 300):
        y = rng.standard_t(degrees_of_freedom, length).cumsum()
        column = OutputColumn(y, np.zeros((length, 0)), np.arange(length))
        limit = JUMP_FACTOR * column.compute_noise_limit(column.increments)
        outcomes.add((column.may_have_jumps(), bool(column.increments.max() > limit)))
    assert outcomes == {(False, False), (True, False), (True, True)}
