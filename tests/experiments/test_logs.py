"""The fits and scores of the chapter on real logs."""

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.signal
from statsmodels.tsa.ardl import ARDL

import lgpomdp as lg
from lgpomdp.experiments import logs
from lgpomdp.systems import datasets, heater, race_car


def requires_dataset(name):
    return pytest.mark.skipif(not datasets.is_available(name), reason=f"needs the {name} data")


def test_lateral_acceleration_is_tyre_force_over_mass():
    mass, a, b, _, front, rear = race_car.PUBLISHED_PARAMETERS.values()
    v = 0.3
    omega = 0.2
    angle = 0.05
    speed = 25.0
    force = front * (angle - (v + a * omega) / speed) - rear * (v - b * omega) / speed
    car = race_car.build_single_track_matrices(**race_car.PUBLISHED_PARAMETERS, speed=speed)
    np.testing.assert_allclose(car["C"] @ [v, omega] + car["D"] @ [angle, 0], [omega, force / mass])


def test_windows_are_within_the_speed_range_ordered_and_despiked():
    times = np.arange(2000.0)
    log = dict.fromkeys(["vy", "yawRate", "ayCG"], times)
    log |= {"vx": np.where(abs(times - 1000) < 200, 40.0, 25.0), "delta": times.copy()}
    log["delta"][52] = 1e6
    train, test = race_car.split_log(log, 20, 30, 20)
    assert train.lateral_speed.max() < 800 < 1200 < test.lateral_speed.min()
    assert train.u.max() < 810
    np.testing.assert_allclose(test.u[0] - test.y[0], [[0, 2.5]] * 20)


def test_car_baselines_are_zero_and_the_last_value():
    ramps = np.tile(np.arange(10.0)[:, None] * [0.1, 1], (4, 1, 1))
    scores = logs.score_car_fits({}, race_car.Windows(ramps, ramps, np.full((4, 10), -2.0), 25.0))
    assert [error.value for error in scores.loc["No model"]] == pytest.approx([2, 0.1])


def simulate_windows(speeds, seed):
    """Return windows of the linear single-track car, their prior, and each one's model."""
    parameters = race_car.PUBLISHED_PARAMETERS | {"speed": lg.Parameter(speeds)}
    prior = lg.PhysicalPrior(
        race_car.build_single_track_matrices, parameters, time="continuous", dt=0.05
    )
    rng = np.random.default_rng(seed)
    u = rng.normal(0, 0.02, (len(speeds), 60, 2))
    noise = {"W": 1e-5 * np.eye(2), "V": np.diag([1e-4, 1e-2]), "Sigma0": 1e-3 * np.eye(2)}
    models = [prior.model({"speed": speed}, **noise) for speed in speeds]
    runs = [lg.simulate(model, inputs, seed=rng) for model, inputs in zip(models, u, strict=True)]
    y = np.array([run.y for run in runs])
    lateral_speed = np.array([run.x[:, 0] for run in runs])
    return race_car.Windows(y, u, lateral_speed, np.mean(speeds)), prior, models


def test_car_scores_of_a_fit_match_the_true_filter():
    train, prior, (model, *_) = simulate_windows([25.0] * 20, seed=0)
    test, *_ = simulate_windows([25.0] * 40, seed=1)
    result = lg.fit(train.y, train.u, prior=prior.replace({"speed": (22.0, 5.0)}))
    P = np.array([[0.0, 2.0], [1.0, 1.0]])
    transformed = lg.Result(
        result.model_for().transformed(np.linalg.inv(P)), "simreg", True, 0, P=P
    )
    scores = logs.score_car_fits({"fit": [result], "transformed": [transformed]}, test)
    lateral_errors = lg.kalman_filter(model, test.y, test.u).means[..., 0] - test.lateral_speed
    yaw_rate_errors = (lg.predict(model, test.y, test.u).mean - test.y)[:, 1:, 0]
    expected = [np.sqrt(np.mean(errors**2)) for errors in (lateral_errors, yaw_rate_errors)]
    actual = scores.map(lambda interval: interval.value)
    assert actual.loc["fit"].tolist() == pytest.approx(expected, rel=0.1)
    assert actual.loc["transformed"].tolist() == pytest.approx(actual.loc["fit"].tolist())
    assert (actual.loc["fit"] < actual.loc["No model"] / 2).all()


def test_given_or_estimated_speeds_beat_the_average():
    train, prior, _ = simulate_windows([15.0, 25.0, 35.0, 50.0], seed=0)
    speeds = [17.0, 20.0, 45.0, 55.0]
    test, *_ = simulate_windows(speeds, seed=1)
    result = lg.fit(train.y, train.u, prior=prior)
    estimated = result.adapt_models(test.y, test.u).parameters["speed"]
    assert estimated == pytest.approx(speeds, rel=0.1)

    def compute_error(speed):
        states = result.state_table(test.y, test.u, parameters={"speed": speed})
        return logs.compute_rmse(states.iloc[:, 0].to_numpy(), test.lateral_speed.ravel())

    assert max(compute_error(speeds), compute_error(estimated)) < compute_error(train.speed) / 2


def test_yearly_scores_of_an_autoregression():
    noise = np.random.default_rng(0).normal(size=600)
    series = pd.Series(scipy.signal.lfilter([1], [1, -0.6], noise), pd.RangeIndex(1400, 2000))
    scores = logs.score_yearly_fit(series, 1799, lg.fit(series.loc[:1799], order=1))
    expected = np.sqrt(np.mean(noise[400:] ** 2))
    assert scores[["This fit", "Autoregression"]].tolist() == pytest.approx(
        [expected] * 2, rel=0.02
    )
    assert scores["Last year's value"] == pytest.approx(np.sqrt((series.diff()[400:] ** 2).mean()))


def test_heater_forecast_matches_an_ode_solver():
    U_a, U_b, C_H, C_S = heater.PUBLISHED_PARAMETERS.values()

    def compute_derivative(T, _):
        return (U_a * (21 - T[0]) + U_b * (T[1] - T[0]) + 1.6) / C_H, U_b * (T[0] - T[1]) / C_S

    parameters = heater.PUBLISHED_PARAMETERS | {"room": 21, "start": lg.Parameter([0.0])}
    prior = lg.PhysicalPrior(heater.build_two_state_matrices, parameters, time="continuous", dt=1.0)
    y = scipy.integrate.odeint(compute_derivative, [25, 25], np.arange(200.0))[:, 1:]
    run = heater.Run("", y, np.full((200, 1), 50.0))
    np.testing.assert_allclose(logs.forecast_heater(prior, None, run), y, atol=1e-4)


def test_arx_agrees_with_statsmodels_and_with_its_recursion():
    y, u = np.random.default_rng(0).normal(5, 1, (2, 200, 1))
    run = heater.Run("", y, u)
    arx = logs.fit_arx([run], 2, relative=False)
    constant, *weights = ARDL(y[:, 0], 2, u, 2, causal=True).fit().params
    np.testing.assert_allclose(arx.weights, [*weights, constant])
    outputs = [run.initial_temperature] * 2
    inputs = [0, 0, *u[:, 0]]
    for t in range(200):
        outputs.append(
            np.dot(weights, [outputs[-1], outputs[-2], inputs[t + 1], inputs[t]]) + constant
        )
    np.testing.assert_allclose(arx.forecast(run)[:, 0], outputs[2:])


@requires_dataset("revs")
def test_matrix_prior_recovers_the_lateral_speed():
    train, test = race_car.split_log(race_car.load_log(), 20, 30, 60)
    parameters = race_car.PUBLISHED_PARAMETERS | {"speed": train.speed}
    model = lg.PhysicalPrior(
        race_car.build_single_track_matrices, parameters, time="continuous", dt=0.05
    ).model()
    means = {name: getattr(model, name) for name in "ABCD"}
    stds = {f"{name}_std": 0.2 * abs(mean) for name, mean in means.items()}
    stds["C_std"][0] = 0
    result = lg.fit(train.y, train.u, prior=lg.Prior(**means, **stds))
    assert logs.compute_rmse(logs.estimate_lateral_speed(result, test), test.lateral_speed) <= 0.30


@requires_dataset("tclab")
def test_heater_runs_match_numpy_loadtxt():
    for run, path in zip(heater.load_runs(), datasets.get_files("tclab"), strict=True):
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        np.testing.assert_array_equal(np.hstack([run.y, run.u]), table[:, [1, 3]])
