"""Known input delays: the shift of the data, the delay states, and ``fit(delays=...)``."""

from dataclasses import replace

import control
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_model
from plants import OSCILLATOR, simulate_data

import lgpomdp as lg
from lgpomdp.data.sequences import read_sequences
from lgpomdp.learn.delays import embed_delays, validate_delays
from lgpomdp.linear.delays import add_delay_states, shift_inputs

DELAYS = (2, 0, 3)


def stack_dynamics(model):
    return np.block([[model.A, model.B], [model.C, model.D]])


def simulate_delayed_data(delay):
    """Outputs that respond to the returned inputs ``delay`` steps later than in `OSCILLATOR`."""
    y, u = simulate_data(steps=1000 + delay)
    return y[:-delay], u[delay:]


def test_inputs_are_shifted_within_each_sequence():
    u = np.random.default_rng(0).normal(size=(2, 20, 3))
    shifted = shift_inputs(read_sequences(np.zeros((2, 20, 1)), u), DELAYS)
    expected = np.stack([u[:, 1:-2, 0], u[:, 3:, 1], u[:, :-3, 2]], axis=-1)
    assert_array_equal(shifted.u.values.reshape(u.shape)[:, 3:], expected)
    assert_array_equal(np.isnan(shifted.y.values).reshape(2, 20), [np.arange(20) < 3] * 2)


def test_delay_states_multiply_the_transfer_function_by_a_power_of_z():
    rng = np.random.default_rng(0)
    model = make_random_model(rng, p=3)
    delayed = add_delay_states(model, DELAYS, rng.normal(size=(40, 3)))
    for z in np.exp(1j * np.array([0.1, 1.0, 2.5])):
        actual, undelayed = (control.ss(m.A, m.B, m.C, m.D, True)(z) for m in (delayed, model))
        assert_allclose(actual, undelayed * z ** -np.array(DELAYS))


def test_the_delayed_model_of_recorded_inputs_equals_the_model_of_shifted_inputs():
    rng = np.random.default_rng(0)
    model = make_random_model(rng, p=3)
    u = rng.normal(size=(40, 3))
    shifted_u = shift_inputs(read_sequences(np.zeros((40, 2)), u), DELAYS).u.values
    delayed = embed_delays(lg.Result(model, "given", True, 0.0), DELAYS, u).model
    delayed = delayed.replace(x0=[*model.x0, *np.repeat(u[0], DELAYS)])
    expected = lg.simulate(model, shifted_u, noise=False)
    assert_allclose(lg.simulate(delayed, u, noise=False).y, expected.y)


def test_the_dynamics_factor_is_embedded_like_a_change_of_the_model():
    rng = np.random.default_rng(0)
    model, *perturbed_models = (make_random_model(rng, p=3) for _ in range(3))
    u = rng.normal(size=(40, 3))
    changes = [stack_dynamics(other) - stack_dynamics(model) for other in perturbed_models]
    result = replace(lg.Result(model, "given", True, 0.0), dynamics_factor=np.dstack(changes))
    delayed = embed_delays(result, DELAYS, u)
    for index, other in enumerate(perturbed_models):
        actual = stack_dynamics(delayed.model) + delayed.dynamics_factor[..., index]
        assert_allclose(actual, stack_dynamics(add_delay_states(other, DELAYS, u)))


@pytest.mark.parametrize(
    ("delays", "expected"),
    [
        (None, ()),
        ((), ()),
        (2, (2, 2)),
        (np.int64(2), (2, 2)),
        ([1, 0], (1, 0)),
        (np.array([1, 0]), (1, 0)),
        ({"flow": 4}, (0, 4)),
        (pd.Series({"flow": 4, "power": 1}), (1, 4)),
    ],
)
def test_delays_are_an_integer_a_sequence_or_a_mapping(delays, expected):
    assert validate_delays(delays, ("power", "flow")) == expected


@pytest.mark.parametrize(
    ("delays", "message"),
    [
        (-1, "delays must be a whole number of at least 0, not -1"),
        (True, "not True"),
        ([1.5], "not 1.5"),
        (1.5, "delays must be a whole number of steps"),
        ("2", "not '2'"),
        ([1, 2], "one for each of 1 input"),
        ({"power": 1}, r"delays names 'power', but the inputs are \['u0'\]"),
        (31, "at most 30 steps"),
        (20, "the longest sequence has 20 steps"),
    ],
)
def test_invalid_delays_raise_an_error_that_names_no_option(delays, message):
    with pytest.raises(lg.InputError, match=message) as error:
        lg.fit(*simulate_data(steps=20), delays=delays)
    assert "--" not in str(error.value)


def test_delays_require_inputs():
    with pytest.raises(lg.InputError, match="no inputs"):
        lg.fit(simulate_data(steps=20)[0], delays=1)


def test_a_fit_with_delays_recovers_the_plant_and_can_be_saved(tmp_path):
    y, u = simulate_delayed_data(6)
    result = lg.fit(y, pd.DataFrame(u, columns=["valve"]), 2, delays={"valve": 6})
    assert result.verdict == "sound"
    assert result.states[2:] == tuple(f"valve[t-{lag}]" for lag in range(1, 7))
    assert_allclose(np.sort(result.model.poles[:2]), np.sort(OSCILLATOR.poles), atol=0.01)
    expected = lg.score(OSCILLATOR, y[6:], u[:-6]).rmse
    assert_allclose(result.score(y, u).rmse, expected, rtol=0.02)
    result.save(tmp_path / "model.json")
    assert lg.load(tmp_path / "model.json").delays == (6,)


def test_faults_are_screened_at_the_rows_that_were_passed():
    y, u = simulate_delayed_data(6)
    y[500] = -9999
    result = lg.fit(y, u, 2, delays=6)
    assert [warning.code for warning in result.warnings] == ["masked_values"]
    assert not result.keep_faults
    u[100] = -9999
    with pytest.raises(lg.DataError, match="step 100"):
        lg.fit(y, u, 2, delays=6)
