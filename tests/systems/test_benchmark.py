import numpy as np
import pytest
import scipy.signal
from plants import OSCILLATOR

import lgpomdp as lg


def make_cart_pole(scales=(1, 1, 1, 1), force_scale=1):
    """The state is (position, speed, angle, angular rate), each multiplied by its scale."""
    A = np.array([[0, 1, 0, 0], [0, 0, -0.98, 0], [0, 0, 0, 1], [0, 0, 21.6, 0]])
    B = np.array([[0], [1], [0], [-2]]) / force_scale
    C = np.eye(4)[[0, 2]]
    A, B, *_ = scipy.signal.cont2discrete((A, B, C, np.zeros((2, 1))), 0.1)
    identity = np.eye(4)
    model = lg.Model(A=A, B=B, C=C, W=1e-5 * identity, V=1e-4 * np.eye(2), Sigma0=1e-3 * identity)
    return model.transformed(np.diag(scales))


CART_POLE = make_cart_pole()
AFFINE_OSCILLATOR = OSCILLATOR.replace(D=2.0, state_offset=[0.5, -1], output_offset=30.0)
UNSTABLE_AFFINE_OSCILLATOR = AFFINE_OSCILLATOR.replace(A=1.4 * OSCILLATOR.A)


def test_scores_include_feedthrough_and_offsets():
    benchmark = lg.make_benchmark(AFFINE_OSCILLATOR, 0, states=["position", "speed"])
    covariance = lg.solve_riccati(AFFINE_OSCILLATOR).filtered_covariance
    expected_nrmse = np.sqrt(covariance[1, 1]) / benchmark.test.x[..., 1].std()
    score = benchmark.score(AFFINE_OSCILLATOR)
    assert score["gap"] == pytest.approx(0, abs=1e-12)
    assert score["mse"] == pytest.approx(covariance[0, 0], rel=0.05)
    assert score["nrmse"] == score["nrmse[speed]"] == pytest.approx(expected_nrmse, rel=0.05)


def test_best_map_undoes_a_shift_of_the_state():
    model = AFFINE_OSCILLATOR
    shift = np.array([4.0, -7.0])
    shifted_model = model.replace(
        x0=model.x0 + shift,
        state_offset=model.state_offset + shift - model.A @ shift,
        output_offset=model.output_offset - model.C @ shift,
    )
    benchmark = lg.make_benchmark(model, 0, sequences=20)
    score = benchmark.score(shifted_model)
    assert score["nrmse"] > 1
    assert score["best_nrmse"] == pytest.approx(benchmark.score(model)["nrmse"], rel=0.02)


@pytest.mark.parametrize(
    ("C", "expected"),
    [([[0, 3, 0]], [0, 2]), ([[1, 1e-6, 0]], [0, 1, 2]), ([[1, 1, 0], [1, -1, 0]], [2])],
)
def test_hidden_states_are_those_that_the_outputs_do_not_determine(C, expected):
    model = lg.Model(A=np.eye(3) / 2, C=C, W=np.eye(3), V=np.eye(len(C)))
    assert lg.make_benchmark(model, sequences=1).hidden_states == expected


def test_scalar_plant_without_inputs_or_hidden_states_is_scored():
    model = lg.Model(A=0.9, C=1, W=1, V=1)
    benchmark = lg.make_benchmark(model, 0)
    variance = lg.solve_riccati(model).filtered_covariance.item()
    assert benchmark.train.u.shape == (100, 100, 0)
    expected = np.sqrt(variance / model.Sigma0.item())
    assert benchmark.score(model)["nrmse"] == pytest.approx(expected, rel=0.1)


def test_constant_state_is_left_out_of_the_mean():
    W = np.diag([1.0, 0.0])
    model = lg.Model(A=np.diag([0.5, 1]), B=[1, 0], C=[1, 0], W=W, V=1, x0=[0, 0.1], Sigma0=W)
    score = lg.make_benchmark(model, sequences=3).score(model)
    assert np.isnan(score["nrmse[x1]"])
    assert score["nrmse"] == score["nrmse[x0]"] < 1


def test_input_options_set_each_inputs_std_and_correlation():
    model = OSCILLATOR.replace(B=np.eye(2), D=None)
    options = {"sequences": 2000, "steps": 4, "input_std": [2, 0.1]}
    for length_scale, expected_correlation in [(None, 0), (3, np.exp(-0.5))]:
        u = lg.make_benchmark(model, input_length_scale=length_scale, **options).train.u
        assert u.std((0, 1)) == pytest.approx([2, 0.1], rel=0.05)
        correlations = np.corrcoef([u[:, 0, 0], u[:, 3, 0], u[:, 0, 1]])[0, 1:]
        assert correlations == pytest.approx([expected_correlation, 0], abs=0.07)


def test_repeated_integrators_stay_in_open_loop_in_any_coordinates():
    P = np.random.default_rng(0).normal(size=(3, 3))
    A = np.eye(3) + np.eye(3, k=1)
    model = lg.Model(A=A, B=[0, 0, 1], C=[1, 0, 0], W=np.eye(3), V=1, Sigma0=np.eye(3))
    benchmark = lg.make_benchmark(
        model.transformed(P), sequences=1, draw_inputs=lambda rng, N, T: np.ones((N, T, 1))
    )
    assert (benchmark.train.u == 1).all()


@pytest.mark.parametrize("make_benchmark", [lg.make_benchmark, lg.vehicle_benchmark])
def test_cart_pole_stays_bounded_and_a_wrong_model_scores_badly(make_benchmark):
    benchmark = make_benchmark(model=CART_POLE, seed=0, sequences=10)
    assert np.abs(benchmark.test.x).max() < 20
    true_score = benchmark.score(CART_POLE)
    wrong_score = benchmark.score(CART_POLE.replace(A=0.9 * CART_POLE.A))
    assert wrong_score["gap"] > 0.1
    assert wrong_score["nrmse"] > 1.5 * true_score["nrmse"]


@pytest.mark.parametrize("model", [CART_POLE, UNSTABLE_AFFINE_OSCILLATOR])
def test_closed_loop_data_satisfy_the_plants_equations(model):
    x, y, u = vars(lg.make_benchmark(model, 0).train).values()
    w = x[:, 1:] - x[:, :-1] @ model.A.T - u[:, :-1] @ model.B.T - model.state_offset
    v = y - x @ model.C.T - u @ model.D.T - model.output_offset
    for noise, covariance in [(w, model.W), (v, model.V)]:
        assert np.mean(noise**2, (0, 1)) == pytest.approx(np.diag(covariance), rel=0.05)
    assert np.abs(np.corrcoef(u.ravel(), v[..., 0].ravel())[0, 1]) < 0.03


def test_default_controller_does_not_depend_on_units():
    scales = np.array([1e3, 1e-2, 57.3, 1])
    expected = lg.make_benchmark(CART_POLE, sequences=2).controller.K
    rescaled = lg.make_benchmark(make_cart_pole(scales, 1e3), sequences=2, input_std=1e3)
    np.testing.assert_allclose(rescaled.controller.K * scales / 1e3, expected, rtol=1e-6)


def test_input_is_the_given_controllers_action_plus_the_excitation():
    model = UNSTABLE_AFFINE_OSCILLATOR
    controller = lg.design_lqg(model, np.eye(2), 1, setpoint=[35.0])
    options = {"sequences": 1, "steps": 30, "controller": controller}
    run = lg.make_benchmark(model, input_std=0, **options).train
    predicted = model.x0
    for y, u in zip(run.y[0], run.u[0], strict=True):
        expected, predicted = controller.step(predicted, y)
        assert u == pytest.approx(expected)
    excited_run = lg.make_benchmark(
        model, draw_inputs=lambda rng, N, T: np.full((N, T, 1), 0.25), **options
    ).train
    assert excited_run.u[0, 0] - run.u[0, 0] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"B": None}, "has no inputs"),
        ({"B": [0, 1]}, "not stabilisable"),
        ({"C": [0, 1]}, "not detectable"),
    ],
)
def test_plant_that_cannot_be_stabilised_raises_with_the_cause(changes, cause):
    arrays = {"A": np.diag([1.2, 0.5]), "B": [1, 1], "C": [1, 1], "W": np.eye(2), "V": 1}
    with pytest.raises(lg.ModelError, match=rf"unstable.*modulus 1\.2.*{cause}"):
        lg.make_benchmark(lg.Model(**arrays | changes, Sigma0=np.eye(2)))


def test_controller_that_does_not_stabilise_the_plant_raises():
    controller = lg.design_lqg(CART_POLE.replace(B=-CART_POLE.B), np.eye(4), 1)
    with pytest.raises(lg.ModelError, match="does not stabilise"):
        lg.make_benchmark(CART_POLE, controller=controller)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": ["position"]}, "states must have 2"),
        ({"states": ["a", "a"]}, "states must be distinct"),
        ({"input_std": [1, 2]}, "input_std has shape"),
        ({"A0": np.eye(3)}, "A0 has shape"),
        ({"input_std": -1}, "input_std must not be negative"),
        ({"input_length_scale": (5, 2)}, "input_length_scale must be"),
        ({"draw_inputs": np.ones((100, 100, 1))}, "must be a function"),
        ({"draw_inputs": lambda rng, N, T: np.ones((N, T))}, r"shape \(100, 100, 1\)"),
        ({"draw_inputs": lambda rng, N, T: 0, "input_std": 1}, "replaces input_std"),
        ({"controller": np.ones((1, 2))}, "must be a Controller"),
        ({"controller": lg.design_lqg(CART_POLE, np.eye(4), 1)}, "was designed for"),
    ],
)
def test_invalid_option_raises_with_its_name(options, message):
    with pytest.raises(lg.InputError, match=message):
        lg.make_benchmark(OSCILLATOR, **options)
