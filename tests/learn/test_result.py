"""The summary, tables, plots and predictions of a result."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from numpy.testing import assert_allclose
from plants import OSCILLATOR, simulate_data
from statsmodels.tsa.statespace.sarimax import SARIMAX

import lgpomdp as lg

OUTPUT_NAME = "<script>alert(1)</script> °C"


def simulate_table(seed=0, model=OSCILLATOR):
    y, u = simulate_data(model, seed=seed)
    times = pd.date_range("2024-01-01", periods=len(y), freq="min", name="when")
    return pd.DataFrame({"power": u[:, 0], OUTPUT_NAME: y[:, 0]}, times)


@pytest.fixture(scope="module")
def result():
    table = simulate_table()
    return lg.fit(table[[OUTPUT_NAME]], table["power"], order=2, dt=60)


@pytest.mark.parametrize(("std", "is_shown"), [(1e-5, True), (1e-3, False)])
def test_dc_gain_is_omitted_for_a_possible_integrator(std, is_shown):
    model = lg.Model(A=0.999, B=1, C=1, W=1, V=1)
    result = lg.Result(model, "given", True, 0.0, pole_stds=np.array([[std, 0, std]]))
    assert ("Steady gains" in result.summary()) == is_shown


def test_summary_shows_estimates_and_escapes_names(result):
    assert f"Outputs: {OUTPUT_NAME}. Inputs: power." in str(result)
    assert f"{result.model.poles[0].real:.4f} ± {result.pole_stds[0, 0]:.4f}" in str(result)
    html = replace(
        result, warnings=[OUTPUT_NAME], states=(OUTPUT_NAME, "b"), state_errors=np.ones(2)
    )._repr_html_()
    assert "<script>" not in html
    assert html.count("&lt;script&gt;") == 4


def test_summary_shows_information_criteria_and_holdout_score(result):
    table = simulate_table(seed=1)
    score = result.score(table, table)
    scored = replace(result, holdout_score=score)
    for text in (scored.summary(), scored._repr_html_()):
        assert f"AIC {result.aic:.2f}, BIC {result.bic:.2f}" in text
        assert "Hold-out RMSE on 990 steps" in text
        assert f"{score.free_run_rmse[0]:.4g}" in text
    assert "Hold-out" not in result.summary()


def test_pole_table_is_in_units_of_time(result):
    poles = result.pole_table()
    continuous_pole = np.log(OSCILLATOR.poles[0]) / 60
    assert_allclose(poles["time constant"], -1 / continuous_pole.real, rtol=0.05)
    assert_allclose(poles["period"], 2 * np.pi / continuous_pole.imag, rtol=0.05)


def test_tables_keep_names_and_index_and_select_columns_by_name(result):
    table = simulate_table(seed=1)
    predicted = result.predict(table, table).table()
    assert predicted.columns.tolist() == [OUTPUT_NAME, f"{OUTPUT_NAME} std"]
    assert predicted.index.equals(table.index)
    assert_allclose(predicted[[OUTPUT_NAME]], result.predict(*simulate_data(seed=1)).mean)
    states = result.state_table([table, table[:5]], [table, table[:5]], smooth=True)
    assert states.index.names == ["sequence", "when"]
    smoothed = lg.kalman_smoother(result.model_for(), table[[OUTPUT_NAME]], table["power"])
    assert_allclose(states.loc[0, ["x0", "x1"]], smoothed.means)
    assert_allclose(states.loc[0, "x1 std"] ** 2, smoothed.covariances[:, 1, 1])
    forecast = result.forecast(table[:-3], table[:-3], future_u=np.zeros(3)).table()
    assert forecast.index.equals(table.index[-3:])
    assert result.score(table, table).table().index.tolist() == [OUTPUT_NAME]
    with pytest.raises(lg.DataError, match="no column 'power'"):
        result.predict(table, table.rename(columns={"power": "watts"}))


def test_data_with_another_time_step_are_rejected(result):
    table = simulate_table(seed=1)
    for call in (
        lambda: result.predict(table[::2], table[::2]),
        lambda: result.free_run(table[::2]),
        lambda: result.forecast(table[:500], table[:500], future_u=table[500::2]),
    ):
        with pytest.raises(lg.DataError, match="time step of 120, but the model was fitted at 60"):
            call()


def test_new_data_may_have_any_initial_state(result):
    table = simulate_table(1, OSCILLATOR.replace(x0=[8, -8]))
    assert result.check(table, table).passed
    assert result.score(table, table).free_run_rmse < 0.4
    assert result.free_run(table, y=table, warmup=5).std[5:].max() < 0.4


def test_check_detects_a_changed_plant(result):
    table = simulate_table(1, OSCILLATOR.replace(B=1.2 * OSCILLATOR.B))
    failed_tests = [test for test in result.check(table, table).tests if test.failed]
    assert ("input", "power") in [(test.kind, test.input) for test in failed_tests]


def test_check_tolerates_the_model_error_of_the_training_data():
    underfitted = lg.fit(*simulate_data(), order=1)
    y, u = simulate_data(seed=1)
    assert not lg.check_residuals(underfitted.model, y, u).passed
    assert underfitted.check(y, u).passed


def test_information_criteria_and_covariance_match_statsmodels():
    """An AR(1) process with a stationary initial state, observed without noise."""

    def compute_autoregression(a, variance):
        arrays = {"A": a, "C": 1, "W": variance, "V": 0, "x0": 0, "output_offset": 0}
        return arrays | {"Sigma0": variance / (1 - a**2)}

    y = scipy.signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=1000))
    parameters = {"a": lg.Parameter(0.5, 3.0), "variance": lg.Parameter(1.1, 3.0)}
    result = lg.fit(y, prior=lg.PhysicalPrior(compute_autoregression, parameters, time="discrete"))
    expected = SARIMAX(y, order=(1, 0, 0)).fit(disp=False, cov_type="oim")
    assert (result.aic, result.bic) == pytest.approx((expected.aic, expected.bic), abs=0.05)
    covariance = result.parameter_covariance()
    assert covariance.index.tolist() == covariance.columns.tolist() == ["a", "variance"]
    assert_allclose(covariance, expected.cov_params(), rtol=0.03, atol=2e-5)


def test_missing_counts_and_covariance_are_reported():
    result = lg.Result(OSCILLATOR, "given", True, 0.0)
    assert (result.aic, result.bic) == (None, None)
    assert "AIC" not in result.summary()
    with pytest.raises(lg.InputError, match="no parameter covariance"):
        result.parameter_covariance()


def test_covariance_of_the_entries_propagates_to_the_gain_std(result):
    covariance = result.parameter_covariance()
    model = result.model
    left = model.C @ np.linalg.inv(np.eye(2) - model.A)
    right = np.linalg.solve(np.eye(2) - model.A, model.B)
    gradients = {"A": left.T @ right.T, "B": left.T, "C": right.T, "D": np.ones((1, 1))}
    gradient = pd.Series(
        {
            f"{name}[{i}, {j}]": value
            for name, matrix in gradients.items()
            for (i, j), value in np.ndenumerate(matrix)
        }
    )
    assert np.sqrt(gradient @ covariance @ gradient) == pytest.approx(result.gain_stds.item())


def get_band_height(axes):
    (band,) = axes.collections
    return np.ptp(band.get_paths()[0].vertices[:, 1])


def test_step_plot_matches_scipy_and_uses_the_names(result):
    (axes,) = result.plot_step(steps=30).axes
    times, (expected,) = scipy.signal.dstep(result.to_scipy(), n=30)
    assert_allclose(axes.lines[0].get_xydata(), np.column_stack([times, expected]), atol=1e-12)
    assert "power" in axes.get_title()
    (narrow_axes,) = result.plot_step(steps=30, level=0.5).axes
    assert get_band_height(narrow_axes) < get_band_height(axes)


def test_bode_plot_uses_the_time_step(result):
    frequencies = np.array([0.001, 0.01, 0.05])
    axes = result.plot_bode(frequencies).axes[0]
    expected = np.abs(result.to_control()(np.exp(60j * frequencies)))
    assert_allclose(axes.lines[0].get_xydata(), np.column_stack([frequencies, expected]))
    assert get_band_height(result.plot_bode(frequencies, 0.5).axes[0]) < get_band_height(axes)
