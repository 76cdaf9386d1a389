"""The saved format of a result, and its earlier versions."""

import json
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from plants import OSCILLATOR, simulate_data

import lgpomdp as lg


def get_sample_path(version):
    return Path(__file__).with_name(f"result-version-{version}.json")


def assert_fields_equal(actual, expected):
    for field in fields(expected):
        actual_value = getattr(actual, field.name)
        expected_value = getattr(expected, field.name)
        if is_dataclass(expected_value):
            assert_fields_equal(actual_value, expected_value)
        else:
            assert_equal(actual_value, expected_value, field.name)


def test_round_trip_is_exact(tmp_path):
    minimal = lg.Result(
        model=lg.Model(A=0.1, C=1 / 3, W=1e-300, V=1),
        method="simreg",
        converged=False,
        log_likelihood=-1.0,
        P=np.eye(1),
    )
    empty_arrays = replace(
        minimal,
        gain_stds=np.zeros((1, 0)),
        estimate_covariance=np.zeros((0, 0)),
        dynamics_factor=np.zeros((2, 1, 0)),
    )
    samples = [lg.load(get_sample_path(version)) for version in (1, 2, 3)]
    overflowed_score = replace(
        samples[2].holdout_score,
        free_run_rmse=np.array([np.inf]),
        free_run_fit=np.array([-np.inf]),
        last_value_rmse=np.array([np.nan]),
    )
    non_finite = replace(samples[2], holdout_score=overflowed_score, gain_stds=np.array([[np.inf]]))
    path = tmp_path / "model.json"
    for saved in (
        minimal,
        empty_arrays,
        non_finite,
        *samples,
        lg.fit(*simulate_data(), max_order=2),
    ):
        saved.save(path)
        json.loads(path.read_text(), parse_constant=pytest.fail)  # NaN and Infinity are not JSON
        assert_fields_equal(lg.load(path), saved)
        assert lg.load(path).summary() == saved.summary()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_saving_again_keeps_every_saved_value(version, tmp_path):
    lg.load(get_sample_path(version)).save(tmp_path / "model.json")
    expected = json.loads(get_sample_path(version).read_text()) | {"version": 4}
    actual = json.loads((tmp_path / "model.json").read_text())
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("version", "expected"), [(1, -313289.0559673752), (2, -2787.8350500763136)]
)
def test_earlier_versions_keep_their_likelihoods(version, expected):
    """The expected values are those of the release that wrote version 2."""
    result = lg.load(get_sample_path(version))
    u = np.cos(np.arange(50.0))
    log_likelihood = lg.log_likelihood(result.model_for(), np.sin(np.arange(50.0)), u)
    assert log_likelihood == pytest.approx(expected, rel=1e-12)
    assert (result.aic, result.dynamics_factor, result.holdout_score) == (None, None, None)


def test_version_1_keeps_names_and_estimates():
    result = lg.load(get_sample_path(1))
    assert (result.outputs, result.inputs, result.states) == (("T",), ("Q",), ("body",))
    assert result.dt == 2.0
    assert result.parameter_table().index.tolist() == ["tau", "gain", "room[0]", "room[1]"]
    tau = result.estimates[0].value
    assert_allclose([model.A.item() for model in (result.model, *result.models)], np.exp(-2 / tau))


def test_version_1_warning_keeps_its_text_and_is_not_sound(tmp_path):
    content = json.loads(get_sample_path(1).read_text())
    content["warnings"] = ["The fit did not converge."]
    (tmp_path / "model.json").write_text(json.dumps(content))
    result = lg.load(tmp_path / "model.json")
    assert (result.warnings, result.warnings[0].code) == (content["warnings"], "unknown")
    assert result.verdict == "unchecked"


def test_version_2_keeps_warning_codes_and_gains():
    result = lg.load(get_sample_path(2))
    (warning,) = result.warnings
    assert (warning.code, warning.fields["count"]) == ("masked_values", 1)
    assert (result.verdict, result.index_step, result.keep_faults) == ("sound", 60.0, False)
    assert result.gain_table()["std"].item() == result.gain_stds.item() > 0


def test_version_3_keeps_counts_covariances_delays_and_holdout_score():
    result = lg.load(get_sample_path(3))
    assert result.aic < result.bic
    assert_allclose(np.diag(result.parameter_covariance()), result.parameter_table()["std"] ** 2)
    assert (result.delays, result.dynamics_factor.shape[:2]) == ((1,), (3, 3))
    assert result.holdout_score.rmse < result.holdout_score.last_value_rmse


def test_version_4_keeps_nonlinear_formulas():
    """The sample is an oven, whose air loses heat through a wall and by radiation."""
    result = lg.load(get_sample_path(4))
    values = result.parameter_table().value
    air = 80.0
    loss = values.k_wall * (air - values.room)
    loss += 5.67e-8 * values.area * ((air + 273.15) ** 4 - (values.room + 273.15) ** 4)
    equilibrium = [air + loss / values.k_inner, air]
    model = result.linearise(equilibrium, [loss])
    assert_allclose(model.A @ equilibrium + model.B @ [loss] + model.state_offset, equilibrium)


def test_load_opens_a_density(tmp_path):
    z = np.random.default_rng(0).normal(size=(20, 30))
    density = lg.fit_density(z, obs_std=0.2, bounds=(-3, 3))
    density.save(tmp_path / "density.json")
    assert lg.load(tmp_path / "density.json").pdf(0.1, 0.2) == density.pdf(0.1, 0.2)
    with pytest.raises(lg.InputError, match="prior is only for a Result"):
        lg.load(tmp_path / "density.json", prior=lg.Prior(A=1, A_std=0, C=1))


def test_load_opens_a_controller(tmp_path):
    controller = lg.design_lqg(OSCILLATOR, np.eye(2), 1.0)
    controller.save(tmp_path / "controller.json")
    loaded = lg.load(tmp_path / "controller.json")
    assert lg.closed_loop(OSCILLATOR, loaded) == lg.closed_loop(OSCILLATOR, controller)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda d: json.dumps(d)[:200], "damaged or is not JSON"),
        (lambda d: d | {"version": 5}, "newer than version 4"),
        (lambda d: d | {"format": "other"}, "not a saved"),
        (lambda d: d | {"model": d["model"] | {"V": [[-1.0]]}}, "damaged: V must be"),
        (lambda d: d | {"model": d["model"] | {"A": [[1, 2], [3]]}}, "damaged: A must be"),
        (
            lambda d: d | {"models": [d["model"] | {"B": [[]], "D": [[]]}]},
            "damaged: each of models",
        ),
        (lambda d: d | {"outputs": ["a", "b"]}, "damaged: .* 2 names"),
        (lambda d: d | {"pole_stds": [[1.0]]}, "damaged: pole_stds has shape"),
        (lambda d: d | {"gain_stds": [[1.0, 2.0]]}, "damaged: gain_stds has shape"),
        (lambda d: d | {"log_likelihood": float("nan")}, "damaged: log_likelihood"),
        (lambda d: d | {"estimates": [{"name": "tau"}]}, "damaged: estimates.0.value"),
        (lambda d: d | {"estimate_covariance": [[1.0]]}, "damaged: estimate_covariance has shape"),
        (lambda d: d | {"dynamics_factor": [[[1.0], []]]}, "damaged: dynamics_factor must be"),
        (lambda d: d | {"delays": [1]}, "damaged: delays"),
    ],
)
def test_damaged_file_is_rejected(corrupt, message, tmp_path):
    content = corrupt(json.loads(get_sample_path(1).read_text()))
    path = tmp_path / "model.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(lg.FileFormatError, match=message):
        lg.load(path)
