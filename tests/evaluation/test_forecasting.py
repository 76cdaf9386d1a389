import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import build_joint_gaussian, make_random_model, run_dense_smoother
from plants import OSCILLATOR, simulate_data

import lgpomdp as lg
from lgpomdp.evaluation import conditioning, forecasting


def compute_dense_forecast(model, y, u, observed_count):
    """The mean and std of the outputs after the first ``observed_count``, conditioned on those."""
    _, mean, _, _, covariance = build_joint_gaussian(model, u)
    split = observed_count * model.n_outputs
    gain = np.linalg.solve(covariance[:split, :split], covariance[:split, split:]).T
    variance = np.diag(covariance[split:, split:] - gain @ covariance[:split, split:])
    mean = mean[split:] + gain @ (y[:observed_count].ravel() - mean[:split])
    return mean.reshape(-1, model.n_outputs), np.sqrt(variance).reshape(-1, model.n_outputs)


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1), st.integers(1, 8))
def test_predictions_match_a_dense_gaussian(seed, warmup):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng, 4, 1, 2, radius=rng.uniform(0.3, 1.2))
    y, u = simulate_data(model, 10, seed=seed)
    mean, std = compute_dense_forecast(model, y, u, warmup)
    forecast = lg.forecast(model, y[:warmup], u[:warmup], future_u=u[warmup:])
    assert_allclose([forecast.mean, forecast.std], [mean, std], atol=1e-8)
    free_run = lg.free_run(model, u, y=y, warmup=warmup)
    assert_allclose([free_run.mean[warmup:], free_run.std[warmup:]], [mean, std], atol=1e-8)
    one_step = lg.predict(model, y, u)
    assert_allclose([one_step.mean[warmup], one_step.std[warmup]], [mean[0], std[0]], atol=1e-8)
    unconditioned = lg.free_run(model, u)
    expected = compute_dense_forecast(model, y, u, 0)
    assert_allclose([unconditioned.mean, unconditioned.std], expected, atol=1e-8)

    score = lg.score(model, y, u, warmup=warmup)
    warmup_log_likelihood = run_dense_smoother(model, y[:warmup], u[:warmup])[0]
    expected_log_likelihood = run_dense_smoother(model, y, u)[0] - warmup_log_likelihood
    assert score.log_likelihood == pytest.approx(expected_log_likelihood)
    assert_allclose(score.free_run_rmse, np.sqrt(((y[warmup:] - mean) ** 2).mean(0)))


def test_bands_have_their_nominal_coverage():
    y, u = simulate_data(OSCILLATOR, 30, 400)
    lower, upper = lg.forecast(OSCILLATOR, y[:, :20], u[:, :20], future_u=u[:, 20:]).band(0.8)
    assert np.mean((lower < y[:, 20:]) & (y[:, 20:] < upper)) == pytest.approx(0.8, abs=0.03)
    score = lg.score(OSCILLATOR, y, u)
    assert_allclose([score.coverage, score.free_run_coverage], 0.95, atol=0.015)
    assert_allclose(score.rmse**2, lg.solve_riccati(OSCILLATOR).innovation_covariance[0], rtol=0.05)


def test_a_model_without_inputs_forecasts_each_sequence():
    model = lg.Model(A=0.5, C=1, W=1, V=0)
    flow = pd.Series([0.0, 1.0, 8.0], [1990, 1995, 2000], name="flow")
    forecast = lg.forecast(model, [flow, flow[:2]], steps=2)
    assert_allclose(forecast.mean, [[[4], [2]], [[0.5], [0.25]]])
    assert forecast.table()["flow"].index.tolist() == [(0, 2005), (0, 2010), (1, 2000), (1, 2005)]


def test_a_forecast_continues_a_calendar_index_that_has_no_freq():
    months = pd.DatetimeIndex(["2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30"])
    table = lg.forecast(lg.Model(A=0.5, C=1, W=1, V=1), pd.Series(1.0, months), steps=2).table()
    assert list(table.index) == list(pd.DatetimeIndex(["2024-05-31", "2024-06-30"]))


def test_a_forecast_validates_the_past_and_the_future_inputs_once_each(monkeypatch):
    validated_lengths = []
    for module in (conditioning, forecasting):
        monkeypatch.setattr(
            module, "validate_inputs", lambda data: validated_lengths.append(len(data.u.values))
        )
    y, u = simulate_data(steps=200)
    y[100] = -9999  # so that the outputs are screened
    forecast = lg.forecast(OSCILLATOR, y, u, future_u=u[:5])
    assert [warning.code for warning in forecast.warnings] == ["masked_values"]
    assert validated_lengths == [200, 5]


def test_invalid_arguments_raise_errors():
    y, u = simulate_data(steps=20)
    with pytest.raises(lg.DataError, match="future_u"):
        lg.forecast(OSCILLATOR, y, u, steps=3)
    with pytest.raises(lg.DataError, match="future_u has 2"):
        lg.forecast(OSCILLATOR, y, u, future_u=[u, u])
    with pytest.raises(lg.InputError, match="together"):
        lg.free_run(OSCILLATOR, u, y=y)
    with pytest.raises(lg.DataError, match="after 20 steps"):
        lg.score(OSCILLATOR, y, u, warmup=20)
    with pytest.raises(lg.InputError, match=r"^level"):
        lg.predict(OSCILLATOR, y, u).band(95)
