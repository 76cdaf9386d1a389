import numpy as np
import pytest
from plants import OSCILLATOR

import lgpomdp as lg
from lgpomdp.systems.vehicle import draw_steering


def test_steady_cornering_has_the_textbook_yaw_gain():
    car = lg.Car(speed=22.0, mass=1800.0)
    wheelbase = car.front_arm + car.rear_arm
    balance = car.front_arm / car.rear_stiffness - car.rear_arm / car.front_stiffness
    understeer = car.mass / wheelbase**2 * balance
    trajectory = lg.simulate(lg.vehicle_model(car), np.full(300, 0.01), noise=False)
    assert trajectory.x[-1, 3] == pytest.approx(
        0.01 * car.speed / wheelbase / (1 + understeer * car.speed**2)
    )


def test_steering_has_the_stated_kernel():
    angles = draw_steering(np.random.default_rng(0), 4000, 21)[..., 0] / 0.01
    length_scales = np.linspace(5, 20, 200)
    lags = np.array([0, 5, 10, 20])
    kernel = np.exp(-(lags[:, None] ** 2) / (2 * length_scales**2)).mean(1)
    np.testing.assert_allclose((angles[:, :1] * angles[:, lags]).mean(0), kernel, atol=0.06)


def test_deviation_sets_the_prior_bias_and_does_not_change_the_data():
    default = lg.vehicle_benchmark(3, sequences=4, deviation=0.0049)
    more_biased = lg.vehicle_benchmark(3, sequences=4, deviation=0.02)
    A = default.model.A
    bias = default.A0 - A
    assert np.linalg.norm(bias, 2) == pytest.approx(0.0049 * np.linalg.norm(A, 2))
    assert np.count_nonzero(bias) == np.count_nonzero(np.diag(bias)) == 4
    np.testing.assert_array_equal(default.train.y, more_biased.train.y)
    assert not np.allclose(default.train.u, default.test.u)


def test_scores_are_invariant_under_a_known_transform():
    benchmark = lg.vehicle_benchmark(0)
    P = np.random.default_rng(0).normal(size=(4, 4))
    true_score = benchmark.score(benchmark.model)
    similar_score = benchmark.score(benchmark.model.transformed(np.linalg.inv(P)), P)
    assert similar_score == pytest.approx(true_score, rel=1e-6, abs=1e-9)
    assert true_score["log_likelihood"] == pytest.approx(3.70, abs=0.03)


@pytest.mark.parametrize("order", [1, 3])
def test_model_of_another_order_has_output_scores_only(order):
    benchmark = lg.vehicle_benchmark(0, sequences=2)
    ones = np.ones((order, 1))
    zero_output_model = lg.Model(
        A=np.eye(order) / 2, B=ones, C=np.zeros((2, order)), W=ones @ ones.T, V=np.eye(2)
    )
    score = benchmark.score(zero_output_model)
    assert score["mse"] == pytest.approx(np.mean(benchmark.test.x[..., :2] ** 2))
    assert np.isnan([score["speed_nrmse"], score["yaw_nrmse"], score["nrmse"]]).all()


def test_dt_that_destabilises_a_stable_car_raises():
    slow_car = lg.Car(speed=5.0)
    lateral_A = slow_car.continuous()[0][2:, 2:]
    spectral_radii = [
        np.abs(np.linalg.eigvals(np.eye(2) + dt * lateral_A)).max() for dt in (0.081, 0.082)
    ]
    assert spectral_radii[0] < 1 < spectral_radii[1]
    lg.vehicle_model(slow_car, dt=0.081)
    with pytest.raises(lg.InputError, match=r"well below 0\.081"):
        lg.vehicle_model(slow_car, dt=0.082)


def test_car_that_is_unstable_in_continuous_time_is_accepted():
    oversteering_model = lg.vehicle_model(lg.Car(rear_stiffness=-30_000.0, speed=30.0))
    assert np.abs(oversteering_model.poles).max() > 1.1


def test_positive_stiffness_raises_with_its_name_and_value():
    with pytest.raises(lg.InputError, match=r"rear_stiffness=94000\.0 must be negative"):
        lg.Car(rear_stiffness=94_000.0)


def test_released_score_names_are_those_of_the_last_two_states():
    benchmark = lg.make_paper_benchmark(0, sequences=3)
    test = benchmark.test
    means = lg.kalman_filter(benchmark.model, test.y, test.u).means
    expected = np.sqrt(np.mean((means - test.x) ** 2, (0, 1))) / test.x.std((0, 1))
    score = benchmark.score(benchmark.model)
    assert [score["speed_nrmse"], score["yaw_nrmse"]] == pytest.approx(expected[2:])
    assert score["nrmse"] == pytest.approx(expected[2:].mean())
    assert score["nrmse[heading (rad)]"] == pytest.approx(expected[1])


@pytest.mark.parametrize(
    ("make_benchmark", "expected"),
    [
        (lg.vehicle_benchmark, [0.096403693089, -0.086231477343, 0.18721072205, -1.9166466632]),
        (lg.make_paper_benchmark, [0.60318956877, -0.22919654314, -0.42816809244, 2.1363572836]),
    ],
)
def test_data_of_a_seed_do_not_change(make_benchmark, expected):
    benchmark = make_benchmark(7, sequences=3, steps=20)
    arrays = (benchmark.train.y, benchmark.test.y, benchmark.A0, benchmark.B_error)
    assert [array.flat[-1] for array in arrays] == pytest.approx(expected, rel=1e-9)


def test_model_with_two_states_is_scored():
    benchmark = lg.vehicle_benchmark(0, model=OSCILLATOR, sequences=2)
    score = benchmark.score(OSCILLATOR)
    assert score["nrmse"] == score["nrmse[x1]"] > 0
    assert "yaw_nrmse" not in score


def test_model_with_two_inputs_raises():
    with pytest.raises(lg.ModelError, match=r"2 inputs.*Use make_benchmark"):
        lg.vehicle_benchmark(0, model=OSCILLATOR.replace(B=np.eye(2), D=None))
