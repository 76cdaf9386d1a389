"""Per-sequence parameters for new data: given, estimated, or selected without the prior."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_equal
from plants import simulate_data

import lgpomdp as lg
from lgpomdp.learn import sequence_parameters

TRAINING_ROOMS = [15.0, 21.0, 24.0]
STEP_COUNT = 200


def compute_cooling(tau, gain, room):
    return {"A": -1 / tau, "B": gain / tau, "C": 1, "state_offset": room / tau, "output_offset": 0}


ROOM = lg.Parameter(20, 5, positive=False, per_sequence=True)
PRIOR = lg.PhysicalPrior(
    compute_cooling, {"tau": (8, 4), "gain": (3, 2), "room": ROOM}, time="continuous"
)


def simulate_rooms(rooms, seed, gain=2.0):
    a = np.exp(-1 / 10)
    plant = lg.Model(A=a, B=gain * (1 - a), C=1, W=1e-3, V=0.01)
    sequences = [
        simulate_data(
            plant.replace(state_offset=room * (1 - a), x0=room), STEP_COUNT, seed=seed + i
        )
        for i, room in enumerate(rooms)
    ]
    y, u = zip(*sequences, strict=True)
    return np.array(y), np.array(u)


def get_warning(outcome):
    (warning,) = outcome.warnings
    assert warning.code == "sequence_parameters"
    return warning


@pytest.fixture(scope="module")
def result():
    return lg.fit(*simulate_rooms(TRAINING_ROOMS, seed=0), prior=PRIOR, dt=1)


@pytest.fixture
def saved_path(result, tmp_path):
    result.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def compute_dense_map_estimate(result, y, u, *, gain=None, room):
    """Return the posterior mean of (gain, room), for priors given as (mean, std).

    The outputs are linear in both, so this is Gaussian conditioning. By default the gain is fixed.
    """
    model = result.model_for()
    a = model.A.item()
    powers = a ** np.arange(len(y))
    propagator = scipy.linalg.toeplitz(np.append(0, powers[:-1]), np.zeros(len(y)))
    covariance = model.Sigma0.item() * np.outer(powers, powers) + model.V.item() * np.eye(len(y))
    covariance += model.W.item() * propagator @ propagator.T
    design = np.column_stack([(1 - a) * propagator @ u[:, 0], 1 - powers])
    means, stds = np.transpose([gain or (model.B.item() / (1 - a), 0), room])
    cross_covariance = (design * stds**2).T
    residual = y[:, 0] - model.x0 * powers - design @ means
    covariance += design @ cross_covariance
    return means + cross_covariance @ np.linalg.solve(covariance, residual)


@pytest.mark.parametrize("length", [3, STEP_COUNT])
def test_estimate_matches_a_dense_gaussian(result, length):
    y, u = (signal[:, :length] for signal in simulate_rooms([12.0, 27.0], seed=10))
    adapted = result.adapt_models(y, u)
    expected = [
        compute_dense_map_estimate(result, *pair, room=(20, 5))[1]
        for pair in zip(y, u, strict=True)
    ]
    assert_allclose(adapted.parameters["room"], expected, atol=1e-3)
    assert get_warning(adapted).fields == {
        "method": "estimated",
        "values": {"room": adapted.parameters["room"].tolist()},
    }


def test_known_training_values_give_the_prior_of_a_new_sequence():
    prior = PRIOR.replace({"room": lg.Parameter([-3.0, 0.0, 6.0])})
    result = lg.fit(*simulate_rooms([-3.0, 0.0, 6.0], seed=0), prior=prior, dt=1)
    y, u = (signal[0, :3] for signal in simulate_rooms([9.0], seed=10))
    _, expected = compute_dense_map_estimate(result, y, u, room=(1, np.std([-3, 0, 6], ddof=1)))
    assert_allclose(result.adapt_models(y, u).parameters["room"], expected, atol=1e-3)


def test_two_parameters_are_estimated_together_or_one_is_given():
    prior = PRIOR.replace({"gain": lg.Parameter(2, 1, positive=False, per_sequence=True)})
    result = lg.fit(*simulate_rooms(TRAINING_ROOMS, seed=0), prior=prior, dt=1)
    (y,), (u,) = simulate_rooms([12.0], seed=10, gain=4.0)
    values = result.adapt_models(y, u).parameters
    expected = compute_dense_map_estimate(result, y, u, gain=(2, 1), room=(20, 5))
    assert_allclose(np.concatenate([values["gain"], values["room"]]), expected, atol=1e-3)
    adapted = result.adapt_models(y, u, parameters={"room": 12})
    gain, _ = compute_dense_map_estimate(result, y, u, gain=(2, 1), room=(12, 0))
    assert get_warning(adapted).fields["values"] == {"gain": [pytest.approx(gain, abs=1e-3)]}


def test_training_values_reproduce_the_training_models(result):
    y, u = simulate_rooms(TRAINING_ROOMS, seed=10)
    parameters = {"room": [estimate.value for estimate in result.estimates[2:]]}
    prediction = result.predict(y, u, parameters=parameters)
    states = result.state_table(y, u, smooth=True, parameters=parameters)
    forecast = result.forecast(y, u, future_u=u[:, :5], parameters=parameters)
    free_run = result.free_run(u, y=y, warmup=4, parameters=parameters)
    assert prediction.warnings == forecast.warnings == free_run.warnings == ()
    for i in range(3):
        assert_allclose(prediction.mean[i], result.predict(y[i], u[i], sequence=i).mean)
        assert_allclose(states.loc[i], result.state_table(y[i], u[i], smooth=True, sequence=i))
        expected = result.forecast(y[i], u[i], future_u=u[i, :5], sequence=i)
        assert_allclose(forecast.mean[i], expected.mean)
        expected = result.free_run(u[i], y=y[i], warmup=4, sequence=i)
        assert_allclose(free_run.std[i], expected.std)


def test_methods_estimate_by_default_and_report_it(result):
    y, u = simulate_rooms([12.0, 27.0], seed=10)
    check = result.check(y, u)
    assert check.passed
    assert not result.check(y, u, parameters={"room": 20}).passed
    forecast = result.forecast(y[:, :150], u[:, :150], future_u=u[:, 150:])
    assert_allclose(forecast.mean, y[:, 150:], atol=0.5)
    for outcome in (check, forecast, result.predict(y, u), result.score(y, u)):
        assert_allclose(get_warning(outcome).fields["values"]["room"], [12, 27], atol=0.1)
    assert result.state_table(y, u).attrs["warnings"] == check.warnings


def test_free_run_uses_only_the_warmup(result):
    y, u = simulate_rooms([12.0], seed=10)
    result = replace(result, keep_faults=True)
    run = result.free_run(u, y=y, warmup=20)
    y[:, 20:] += 3
    assert_equal(result.free_run(u, y=y, warmup=20).mean, run.mean)
    expected = np.sqrt(np.mean((run.mean - y)[:, 20:] ** 2))
    assert result.score(y, u, warmup=20).free_run_rmse == pytest.approx([expected])


def test_free_run_without_outputs_reports_the_average(result):
    u = np.zeros((STEP_COUNT, 1))
    run = result.free_run(u)
    assert get_warning(run).fields["method"] == "averaged"
    assert run.mean[-1] == pytest.approx(np.mean(TRAINING_ROOMS), abs=0.1)
    assert_allclose(run.std[0], lg.free_run(result.model, u).std[0])
    assert result.free_run(u, parameters={"room": 5}).mean[-1] == pytest.approx(5)


def test_segments_of_one_sequence_share_its_value(result):
    y, u = simulate_rooms([12.0, 27.0], seed=10)
    index = pd.RangeIndex(STEP_COUNT, name="time")
    y, u = ([pd.DataFrame(rows, index) for rows in signal] for signal in (y, u))
    y[0] = y[0].drop(range(60, 120))
    u[0] = u[0].drop(range(60, 120))
    given = result.adapt_models(y, u, parameters={"room": [12, 27]})
    assert given.parameters["room"].tolist() == [12, 12, 27]
    first, second, third = result.adapt_models(y, u).parameters["room"]
    assert first == second
    assert_allclose([first, third], [12, 27], atol=0.1)
    assert [len(mean) for mean in result.predict(y, u).mean] == [140, 200]


def test_a_sentinel_value_does_not_bias_the_estimate(result):
    y, u = simulate_rooms([12.0], seed=10)
    y[0, 50] = -9999
    assert_allclose(result.adapt_models(y, u).parameters["room"], 12, atol=0.1)


def test_an_estimate_far_outside_the_prior_fails_the_check(result):
    check = result.check(*simulate_rooms([45.0], seed=10))
    assert "prior_conflict" in [problem.code for problem in check.problems]


def test_an_estimate_that_does_not_converge_is_reported(result, monkeypatch):
    monkeypatch.setattr(sequence_parameters, "MAX_EVALUATIONS_PER_PARAMETER", 3)
    warnings = result.adapt_models(*simulate_rooms([12.0], seed=10)).warnings
    assert "not_converged" in [warning.code for warning in warnings]


def test_delayed_inputs_keep_their_delay(tmp_path):
    y, u = simulate_rooms(TRAINING_ROOMS, seed=0)
    prior = PRIOR.replace({"gain": lg.Parameter(2, 1, per_sequence=True)})
    result = lg.fit(y[:, :-2], u[:, 2:], prior=prior, dt=1, delays=2)
    values = result.parameter_table()["value"]
    parameters = {"gain": values["gain[1]"], "room": values["room[1]"]}
    (model,) = result.adapt_models(y[1], u[1], parameters=parameters).models
    for name, expected in result.model_for(1).to_params().items():
        assert_allclose(getattr(model, name), expected, err_msg=name)
    result.save(tmp_path / "model.json")
    assert lg.load(tmp_path / "model.json", prior=prior).prior.function is compute_cooling


def test_a_result_loaded_with_its_prior_predicts_the_same(result, saved_path):
    y, u = simulate_rooms([12.0], seed=10)
    assert_equal(lg.load(saved_path, prior=PRIOR).predict(y, u).mean, result.predict(y, u).mean)


def test_a_result_loaded_without_its_prior_selects_the_most_likely_model(saved_path):
    loaded = lg.load(saved_path)
    y, u = simulate_rooms([24.2, 14.0, 19.8], seed=10)
    prediction = loaded.predict(y, u)
    assert get_warning(prediction).fields == {"method": "selected", "sequences": [2, 0, None]}
    assert_allclose(prediction.mean[0], loaded.predict(y[0], u[0], sequence=2).mean)
    assert get_warning(loaded.free_run(u)).fields["sequences"] == [None] * 3
    with pytest.raises(lg.InputError, match=r"load\(path, prior=prior\)"):
        loaded.predict(y, u, parameters={"room": 20})


@pytest.mark.parametrize(
    "prior",
    [
        lg.Prior(A=1, A_std=0, C=1),
        PRIOR.replace({"room": 20}),
        PRIOR.replace({"room": lg.Parameter([1, 2])}),
        lg.PhysicalPrior(compute_cooling, PRIOR.parameters, time="discrete"),
    ],
)
def test_load_rejects_another_prior(saved_path, prior):
    with pytest.raises(lg.ModelError, match="prior is not the one"):
        lg.load(saved_path, prior=prior)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"tau": 3}}, r"not among the per-sequence parameters \['room'\]"),
        ({"parameters": {"room": [1, 2, 3]}}, "each of the 2 sequence"),
        ({"parameters": {"room": np.nan}}, "must be finite"),
        ({"parameters": {"room": "warm"}}, "real numbers"),
        ({"parameters": [20, 21]}, "must be a dict"),
        ({"parameters": {"room": 20}, "sequence": 0}, "not both"),
        ({"sequence": 3}, "the fit had 3"),
    ],
)
def test_invalid_arguments_are_rejected(result, options, message):
    with pytest.raises(lg.InputError, match=message):
        result.predict(*simulate_rooms([12.0, 27.0], seed=10), **options)


def test_parameters_need_a_per_sequence_fit(result):
    shared = replace(result, models=(), prior=None)
    y, u = simulate_rooms([12.0], seed=10)
    assert shared.adapt_models(y, u).models == (shared.model_for(),)
    with pytest.raises(lg.InputError, match="no per-sequence parameter"):
        shared.predict(y, u, parameters={"room": 20})
