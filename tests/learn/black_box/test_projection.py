"""Many outputs, against the direct fit and the true model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import simulate_data

import lgpomdp as lg
from lgpomdp.learn.black_box import projection
from lgpomdp.systems.random import make_random_system


@pytest.mark.parametrize("V", ["full", "diagonal", "known"])
def test_projection_matches_direct_fit(V, monkeypatch):
    model = make_random_system(2, 1, 5, 6)
    model = model.replace(V=np.diag(np.diag(model.V)))
    y, u = simulate_data(model)
    options = {"order": 2, "V": model.V if V == "known" else V}
    direct = lg.fit(y, u, **options)
    monkeypatch.setattr(projection, "MAX_DIRECT_OUTPUTS", 2)
    projected = lg.fit(y, u, **options)
    assert projected.converged
    assert projected.log_likelihood == pytest.approx(direct.log_likelihood, abs=1)
    assert_allclose(projected.gain_stds, direct.gain_stds, rtol=0.4)
    assert projected.parameter_count == direct.parameter_count
    assert projected.dynamics_factor.shape[:2] == (7, 3)
    assert projected.history[-1, 1] == pytest.approx(projected.log_likelihood, abs=1e-3)


def test_unconverged_alternation_is_reported(monkeypatch):
    y, u = simulate_data(make_random_system(2, 1, 5, 6))
    monkeypatch.setattr(projection, "MAX_DIRECT_OUTPUTS", 2)
    result = lg.fit(y, u, order=2, max_iterations=1)
    assert not result.converged
    assert any("max_iterations (iteration 1, tolerance 0.5)" in text for text in result.warnings)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.03])
def test_fit_of_forty_outputs_is_as_likely_as_true_model(missing_fraction):
    model = make_random_system(2, 1, 40, 0)
    y, u = simulate_data(model)
    y[np.random.default_rng(1).random(y.shape) < missing_fraction] = np.nan
    y[100:110] = np.nan
    result = lg.fit(y, u, order=2)
    assert result.log_likelihood > lg.log_likelihood(model, y, u)
    assert_allclose(result.model.poles, model.poles, atol=0.05)
    assert any(warning.code == "imputed_values" for warning in result.warnings) == bool(
        missing_fraction
    )


@pytest.mark.parametrize(
    ("shape", "message"), [((500, 201), "at most 200"), ((50, 40), "too short")]
)
def test_too_many_outputs_raise(shape, message):
    with pytest.raises(lg.DataError, match=message):
        lg.fit(np.random.default_rng(0).normal(size=shape), order=2)
