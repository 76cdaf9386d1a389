"""The methods of `Density`, and its saved format."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import lgpomdp as lg
from lgpomdp.experiments.poster import DataSet
from lgpomdp.verdict import WarningCode

Z = DataSet("well", 0, sequences=6).z
POINTS = np.linspace(-3, 3, 25)
VERSION_1_PATH = Path(__file__).with_name("density-v1.json")
VERSION_2_PATH = Path(__file__).with_name("density-v2.json")


def test_pdf_broadcasts_and_is_zero_outside_the_bounds():
    density = lg.fit_density(Z, 0.2, (-3, 3))
    assert density.pdf(0.9, 1.0) == pytest.approx(density.pdf([[0.9]], [0.0, 1.0])[0, 1])
    assert density.pdf([-np.inf, -3.01, 3.01], 1e300).tolist() == [0, 0, 0]
    previous_states = np.linspace(-2, 2, 1001)  # spans several blocks
    expected = [density.pdf(POINTS, y) for y in previous_states[::100]]
    np.testing.assert_allclose(density.pdf(POINTS, previous_states[:, None])[::100], expected)
    assert density.pdf([], 0.0).shape == (0,)
    assert np.isscalar(density.pdf(0.9, 1.0))
    with pytest.raises(lg.InputError, match="y contains NaN"):
        density.pdf(0.0, [0.0, np.nan])
    with pytest.raises(lg.InputError, match="do not broadcast"):
        density.pdf([0.0, 1.0], [0.0, 1.0, 2.0])


@pytest.mark.parametrize("obs_std", [0.2, 1e-4])
def test_filter_and_log_likelihood_match_the_kalman_filter(obs_std):
    model = lg.Model(A=0.8, C=1, W=0.09, V=obs_std**2, Sigma0=0.25)
    density = DataSet("ar", 0, obs_std, sequences=100).fit_density()
    z = DataSet("ar", 1, obs_std).z
    z[:, 30:34] = np.nan
    beliefs = density.filter(z)
    expected = lg.kalman_filter(model, z[..., None])
    stds = np.sqrt(expected.covariances[..., 0, 0])
    assert np.abs((beliefs.means - expected.means[..., 0]) / stds).mean() < 0.03
    assert np.abs(beliefs.stds / stds - 1).mean() < 0.03
    assert density.log_likelihood(z) == pytest.approx(expected.log_likelihood, abs=0.005 * z.size)


def test_filter_keeps_the_layout_and_tracks_data_beyond_the_training_range():
    beliefs = lg.fit_density(Z, 0.2, (-9, 9)).filter([Z[0, :5], np.full(3, 5.0)])
    assert [len(means) for means in beliefs.means] == [5, 3]
    assert beliefs.means[1][-1] == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("z", [[50.0, 50.0, 0.0], [1e300, 0.0, 1e300], [0.0, 900.0, -900.0]])
def test_filter_is_finite_for_extreme_observations(z):
    density = lg.fit_density(Z, 0.2, (-1e3, 1e3))
    beliefs = density.filter(z)
    assert np.isfinite([*beliefs.means, *beliefs.stds, beliefs.log_likelihood]).all()
    assert density.log_likelihood(z) == pytest.approx(beliefs.log_likelihood)


def test_fit_to_simulated_data_recovers_the_density():
    data = DataSet("tent", 0)
    states, z = data.fit_density().simulate(40, 100, seed=1)
    assert (z - states).std() == pytest.approx(0.2, rel=0.05)
    assert data.scorer.compute_gap(lg.fit_density(z, 0.2, (-3, 3)).pdf) < 0.015


def test_plot_has_the_next_state_on_the_vertical_axis():
    density = DataSet("tent", 0).fit_density()
    (image,) = density.plot(Figure().subplots()).images
    states = np.linspace(*density.frame.window, len(image.get_array()))
    column = image.get_array()[:, abs(states - 1).argmin()]
    assert states[column.argmax()] == pytest.approx(-0.2, abs=0.15)


@pytest.mark.parametrize(
    ("method", "max_atoms"), [("normalised", None), ("pursuit", 6), ("dense", 36)]
)
def test_save_and_load_round_trip_exactly(method, max_atoms, tmp_path):
    z = Z.copy()
    z[2, 40] = 50.0
    density = lg.fit_density(z, 0.2, (-3, 3), method, max_atoms=max_atoms)
    density.save(tmp_path / "density.json")
    loaded = lg.load(tmp_path / "density.json")
    expected = density.pdf(POINTS, POINTS[:, None])
    np.testing.assert_array_equal(loaded.pdf(POINTS, POINTS[:, None]), expected)
    assert loaded.log_likelihood(Z) == density.log_likelihood(Z)
    assert repr(loaded) == repr(density)
    assert loaded.warnings == density.warnings
    assert {warning.code for warning in loaded.warnings} == {WarningCode.UNKNOWN}


def test_version_1_file_gives_the_recorded_density():
    density = lg.load(VERSION_1_PATH)
    expected = [1.684200825223, 1.356595750008, 1.464946850829]
    assert density.pdf([-1.0, 0.2, 1.1], [-0.9, 0.0, 1.0]) == pytest.approx(expected, rel=1e-9)


def test_version_1_file_migrates_to_version_2_without_loss(tmp_path):
    density = lg.load(VERSION_1_PATH)
    assert (density.n_actions, density.obs_std_error, density.visit_counts) == (1, None, None)
    model = density.discretise()
    low, high = density.frame.window
    np.testing.assert_array_equal(model.is_covered[0], (low < model.states) & (model.states < high))
    density.save(tmp_path / "density.json")
    expected = json.loads(VERSION_1_PATH.read_text())
    expected["actions"] = [{"atoms": expected.pop("atoms"), "visit_counts": None}]
    expected |= {"version": 2, "obs_std_error": None}
    assert json.loads((tmp_path / "density.json").read_text()) == expected


def test_version_2_file_gives_the_recorded_density_and_is_saved_unchanged(tmp_path):
    density = lg.load(VERSION_2_PATH)
    assert density.pdf([-0.9, -2.0], -1.0, action=[0, 1]) == pytest.approx(
        [1.51166241646, 1.469546965684], rel=1e-9
    )
    density.save(tmp_path / "density.json")
    assert (tmp_path / "density.json").read_text() == VERSION_2_PATH.read_text()


def test_visit_counts_of_the_wrong_length_raise(tmp_path):
    content = json.loads(VERSION_2_PATH.read_text())
    content["actions"][1]["visit_counts"].pop()
    (tmp_path / "invalid.json").write_text(json.dumps(content))
    with pytest.raises(lg.FileFormatError, match="visit_counts must have cells=32 entries"):
        lg.load(tmp_path / "invalid.json")


@pytest.mark.parametrize(
    "overrides", [{"atoms": []}, {"window": [1, -1]}, {"background": 2}, {"version": 3}]
)
def test_invalid_file_raises(overrides, tmp_path):
    path = tmp_path / "invalid.json"
    path.write_text(json.dumps(json.loads(VERSION_1_PATH.read_text()) | overrides))
    with pytest.raises(lg.FileFormatError):
        lg.load(path)
