import dataclasses

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import make_random_model, make_random_transform

import lgpomdp as lg

Q = np.eye(3)
R = np.eye(2)


def make_plant(seed, radius=1.1):
    return make_random_model(np.random.default_rng(seed), radius=radius).replace(D=None)


@given(st.integers(0, 2**32))
def test_the_gain_agrees_with_python_control(seed):
    plant = make_plant(seed)
    K = control.dlqr(plant.A, plant.B, Q, R)[0]
    np.testing.assert_allclose(lg.design_lqg(plant, Q, R).K, K, atol=1e-8)


@given(st.integers(0, 2**32))
def test_a_similar_model_costs_the_same_and_other_gains_cost_more(seed):
    plant = make_plant(seed)
    rng = np.random.default_rng(seed)
    optimal = lg.design_lqg(plant, Q, R)
    P = make_random_transform(rng, 3)
    cost = lg.average_cost(plant, optimal, Q, R)
    similar = lg.design_lqg(plant.transformed(np.linalg.inv(P)), P.T @ Q @ P, R)
    assert lg.average_cost(plant, similar, Q, R) == pytest.approx(cost, rel=1e-7)
    for name in ("K", "L"):
        gain = getattr(optimal, name)
        perturbed = dataclasses.replace(
            optimal, **{name: gain + 0.01 * rng.normal(size=gain.shape)}
        )
        assert lg.average_cost(plant, perturbed, Q, R) > cost


@pytest.mark.parametrize("has_feedthrough", [False, True])
def test_the_exact_cost_agrees_with_a_simulated_loop(has_feedthrough):
    rng = np.random.default_rng(3)
    plant = make_random_model(rng) if has_feedthrough else make_plant(3, 0.9)
    controller = lg.design_lqg(plant, Q, R)
    x = plant.x0
    predicted = plant.x0
    total = 0.0
    w, v = (rng.multivariate_normal(np.zeros(len(S)), S, 20_000) for S in (plant.W, plant.V))
    for w_t, v_t in zip(w, v, strict=True):
        y = plant.C @ x + plant.output_offset + v_t
        u, predicted = controller.step(predicted, y + plant.D @ controller.step(predicted, y)[0])
        total += x @ x + u @ u
        x = plant.A @ x + plant.B @ u + plant.state_offset + w_t
    assert total / len(w) == pytest.approx(lg.average_cost(plant, controller, Q, R), rel=0.04)


def test_a_setpoint_is_held():
    plant = make_plant(5)
    loop = lg.closed_loop(plant, lg.design_lqg(plant, Q, R, setpoint=[3, -1]))
    np.testing.assert_allclose(lg.simulate(loop, steps=500, noise=False).y[-1, :2], [3, -1])


def test_an_unstable_loop_has_infinite_cost_and_an_uncontrollable_plant_raises():
    plant = lg.Model(A=1.5, B=1, C=1, W=1, V=1, Sigma0=1)
    assert lg.average_cost(plant, lg.design_lqg(plant.replace(B=-1), 1, 1), 1, 1) == np.inf
    with pytest.raises(lg.ModelError, match="not stabilisable"):
        lg.design_lqg(plant.replace(B=0), 1, 1)
    with pytest.raises(lg.ModelError, match="no inputs"):
        lg.design_lqg(lg.Model(A=0.5, C=1, W=1, V=1), 1, 1)


def test_nan_in_the_setpoint_leaves_an_output_free():
    plant = lg.Model(A=[[0.9, 0], [0.2, 0.8]], B=[1, 0], C=np.eye(2), W=np.eye(2), V=np.eye(2))
    with pytest.raises(lg.ModelError, match="Put NaN in the setpoint"):
        lg.design_lqg(plant, np.eye(2), 1, setpoint=[1, 5])
    controller = lg.design_lqg(plant, np.eye(2), 1, setpoint=[np.nan, 5])
    np.testing.assert_allclose([*controller.x_rest, *controller.u_rest], [5, 5, 0.5])


@pytest.mark.parametrize("has_feedthrough", [False, True])
@pytest.mark.parametrize("setpoint", [[3, -1], [np.nan, -1]])
def test_integral_action_holds_the_setpoint_under_model_error(has_feedthrough, setpoint):
    model = make_random_model(np.random.default_rng(5)) if has_feedthrough else make_plant(5)
    plant = model.replace(B=1.05 * model.B, state_offset=model.state_offset + 1)

    def compute_steady_state_error(**options):
        loop = lg.closed_loop(plant, lg.design_lqg(model, Q, R, setpoint=setpoint, **options))
        return np.nanmax(abs(lg.simulate(loop, steps=2000, noise=False).y[-1, :2] - setpoint))

    assert compute_steady_state_error(integral=20) < 1e-8 < 0.05 < compute_steady_state_error()


@pytest.mark.parametrize("y", [[1.0, np.nan], [np.nan, np.nan]])
def test_a_missing_output_is_filtered_as_the_kalman_filter_does(y):
    plant = make_plant(1)
    plant = plant.replace(Sigma0=lg.solve_riccati(plant).predicted_covariance)
    controller = lg.design_lqg(plant, Q, R)
    filtered = lg.kalman_filter(plant, np.array([y]), np.zeros((1, 2))).means[0]
    expected = controller.u_rest - controller.K @ (filtered - controller.x_rest)
    np.testing.assert_allclose(controller.step(plant.x0, y)[0], expected)


def test_input_limits_cause_no_integrator_windup():
    plant = lg.Model(A=0.95, B=0.05, C=1, W=1e-4, V=1e-2)
    controller = lg.design_lqg(plant, 1, 1e-3, setpoint=9, integral=10)
    x = 0.0
    outputs = []
    state = controller.start(0, 0)
    for _ in range(200):
        u, state = controller.step(state, x, limits=(0, 10))
        assert 0 <= u[0] <= 10
        outputs.append(x := 0.95 * x + 0.05 * u[0])
    assert (max(outputs), outputs[-1]) == pytest.approx((9, 9), abs=1e-3)


def test_start_at_the_setpoint_is_bumpless():
    model = lg.Model(A=0.9, B=0.1, C=1, W=0.1, V=1, output_offset=900)
    controller = lg.design_lqg(model, 1, 0.1, setpoint=950, integral=30)
    assert controller.step(controller.start(950, 62), 950)[0] == pytest.approx(62)
