"""Saving a controller, and exporting it to python-control."""

import json
from pathlib import Path

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import make_random_model

import lgpomdp as lg
from lgpomdp._storage.documents import read_document
from lgpomdp.linear.serialisation import ControllerDocument

SAMPLE_PATH = Path(__file__).with_name("controller-v1.json")


def load_controller(path):
    return read_document(path, ControllerDocument).restore()


@pytest.fixture(params=[False, True], ids=["strictly proper", "feedthrough"])
def model(request):
    model = make_random_model(np.random.default_rng(5), 3, 3, 2)
    return model if request.param else model.replace(D=None)


@pytest.fixture(params=[None, 20], ids=["proportional", "integral"])
def controller(request, model):
    return lg.design_lqg(model, np.eye(3), np.eye(3), setpoint=[3, -1], integral=request.param)


def test_the_exported_system_reproduces_step(controller):
    outputs = np.random.default_rng(0).normal(size=(15, 2))
    state = controller.model.x0
    expected = []
    for y in outputs:
        u, state = controller.step(state, y)
        expected.append(u)
    response = control.forced_response(
        controller.to_control(0.5, offsets=True),
        0.5 * np.arange(15),
        np.vstack([outputs.T, np.ones(15)]),
        controller.model.x0,
    )
    assert_allclose(response.outputs.T, expected, atol=1e-10)


def test_interconnection_by_name_reproduces_closed_loop(model, controller):
    plant = model.replace(B=1.05 * model.B, state_offset=model.state_offset + 1)
    inputs = ["Q.1", "Q2", "Q3"]
    outputs = ["T1", "T2"]
    systems = [
        lg.to_control(plant, 2, offsets=True, inputs=inputs, outputs=outputs),
        controller.to_control(2, offsets=True, plant_inputs=inputs, plant_outputs=outputs),
    ]
    loop = control.interconnect(systems, inputs="one", outputs=[*outputs, "Q_1", "Q2", "Q3"])
    initial_state = np.concatenate([plant.x0, controller.model.x0])
    response = control.forced_response(loop, 2 * np.arange(60), np.ones(60), initial_state)
    expected = lg.simulate(lg.closed_loop(plant, controller), steps=60, noise=False).y[:, :5]
    assert_allclose(response.outputs.T, expected, atol=1e-6)


def test_positive_feedback_without_offsets_has_the_closed_loop_poles(model, controller):
    system = controller.to_control()
    assert (system.input_labels, system.dt) == (["y[0]", "y[1]"], True)
    poles = control.feedback(lg.to_control(model), system, 1).poles()
    expected = np.poly(lg.closed_loop(model, controller).poles)
    assert_allclose(np.poly([*poles, 0, 0]), expected, atol=1e-10)  # measurement noise adds zeros


def test_a_wrong_number_of_names_raises():
    with pytest.raises(lg.InputError, match="plant_outputs must have 1 name"):
        load_controller(SAMPLE_PATH).to_control(plant_outputs=["a", "b"])


def test_a_saved_controller_is_restored_exactly(controller, tmp_path):
    controller.save(tmp_path / "controller.json")
    restored = load_controller(tmp_path / "controller.json")
    assert restored == controller
    assert restored != load_controller(SAMPLE_PATH)
    for y in ([1.0, 2.0], [np.nan, 2.0]):
        actual = np.concatenate(restored.step(restored.model.x0, y))
        assert_allclose(actual, np.concatenate(controller.step(controller.model.x0, y)), rtol=1e-12)


def test_format_version_1_opens_and_is_written_unchanged(tmp_path):
    controller = load_controller(SAMPLE_PATH)
    assert controller.step(controller.start(950, 62), 950)[0] == pytest.approx(62)
    controller.save(tmp_path / "copy.json")
    assert json.loads((tmp_path / "copy.json").read_text()) == json.loads(SAMPLE_PATH.read_text())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": [[1.0]]}, r"K has shape \(1, 1\)"),
        ({"S": [[-1.0]]}, "S must be a positive semidefinite"),
        ({"L": None}, "L: "),
        ({"version": 2}, "version 2"),
    ],
)
def test_a_corrupt_file_raises(change, message, tmp_path):
    path = tmp_path / "controller.json"
    path.write_text(json.dumps(json.loads(SAMPLE_PATH.read_text()) | change))
    with pytest.raises(lg.InputError, match=message):
        load_controller(path)
