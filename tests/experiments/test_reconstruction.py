"""The inference recovers whichever set-up drew the curves."""

import numpy as np
import pandas as pd
import pytest

from lgpomdp.errors import InputError
from lgpomdp.experiments.reconstruction import curves, physical, prior, response, stream
from lgpomdp.systems import datasets, paper_figures
from lgpomdp.systems.vehicle import Car, vehicle_model

CAR = Car(1300.0, 1900.0, 1.2, 1.6, -105_000.0, -92_000.0, 17.0)
PROCESS_STDS = np.array([0.002, 0.0015, 0.02, 0.008])
OUTPUT_STDS = np.array([0.3, 0.04])
INITIAL_STDS = np.array([4.0, 0.3, 0, 0])
BIAS_SCALE = 0.015
AMPLITUDES = {"1a": 0.02, "4a": 0.012, "4b": 0.003, "5a": 0.04, "5b": 0.015}
PERIOD = 80
SEED = 3


def simulate_curves():
    """Curves that differ from the paper's in every value, the generator and the draws' order."""
    model = vehicle_model(CAR)
    A, B, C = model.A, model.B[:, 0], model.C
    factors = 2 * np.random.default_rng(SEED).random(4) - 1
    A0 = A + np.diag(BIAS_SCALE * factors * np.abs(A - np.diag(np.diag(A))).sum(1))
    columns = {}
    for panel, amplitude in AMPLITUDES.items():
        rng = np.random.default_rng(SEED)
        rng.standard_normal(7 if panel.startswith("4") else 0)
        x = INITIAL_STDS * rng.standard_normal(4)
        mean, covariance = np.zeros(4), np.diag(INITIAL_STDS**2)
        rows = []
        for t in range(300):
            process_noise = PROCESS_STDS * rng.standard_normal(4)
            y = C @ x + OUTPUT_STDS * rng.standard_normal(2)
            if t > 0:
                S = C @ covariance @ C.T + np.diag(OUTPUT_STDS**2)
                gain = covariance @ C.T @ np.linalg.inv(S)
                mean, covariance = mean + gain @ (y - C @ mean), covariance - gain @ S @ gain.T
            rows.append((x[3 if panel.startswith("5") else 1], mean[1]))
            u = amplitude * (np.sin(2 * np.pi * t / PERIOD) if panel.endswith("a") else 1)
            x = A @ x + B * u + process_noise
            mean = A0 @ mean + B * u
            covariance = A0 @ covariance @ A0.T + np.diag(PROCESS_STDS**2)
        columns[panel], columns[f"{panel} prior"] = np.transpose(rows)
    table = pd.DataFrame(columns)[list(curves.CURVE_NAMES)].round(8)
    table.loc[[0, *range(20, 300, 17)]] = np.nan
    return table


def infer_values(published):
    dynamics = response.fit_response(published["5a"] - published["5b"])
    noise = stream.isolate_noise(published["5b"], dynamics)
    best_stream = stream.Stream(*stream.search_streams(noise, 5).idxmax())
    lateral = stream.interpret_coefficients(stream.regress_noise(noise, best_stream), best_stream)
    headings = stream.regress_headings(published, dynamics, best_stream, lateral)
    setup = prior.fit_prior(published, dynamics, best_stream, lateral, headings).setup
    values = physical.convert_setup(setup, physical.estimate_speeds(setup)["y"])
    return setup, values, physical.refine_values(published, values, setup.layout)


def test_another_setup_is_recovered():
    published = simulate_curves()
    setup, values, estimates = infer_values(published)
    assert setup.layout.stream == ("default_rng", SEED, 6)
    assert setup.layout.offsets == [4, 5, 6, 7, 8, 9]
    assert setup.layout.skipped_counts == {"1a": 0, "4a": 7, "4b": 7, "5a": 0, "5b": 0}
    expected = np.array(
        [
            *(17, 1.2, 1.6, 1900 / 1300, -105_000 / 1300, -92_000 / 1300),
            *(*PROCESS_STDS, *OUTPUT_STDS, *INITIAL_STDS),
            *(BIAS_SCALE, *AMPLITUDES.values(), PERIOD),
        ]
    )
    np.testing.assert_allclose(values, expected, rtol=1e-2)
    np.testing.assert_allclose(physical.estimate_speeds(setup), 17, rtol=1e-2)
    np.testing.assert_array_less(np.abs(estimates.value - expected), estimates.bound)
    np.testing.assert_array_less(estimates.bound, 1e-2 * np.abs(expected) + 1e-5)
    misses = physical.measure_near_misses(published, estimates.value, setup.layout, 0.01)
    assert misses.min() > 10 * physical.compute_worst_rms(published, estimates.value, setup.layout)


@pytest.mark.skipif(not datasets.is_available("paper"), reason="needs the paper")
def test_the_published_curves_give_the_plant_of_the_library():
    setup, _, estimates = infer_values(
        curves.tabulate_published_curves(paper_figures.read_curves())
    )
    assert setup.layout.stream == ("RandomState", 0, 6)
    errors = (estimates.value - physical.get_library_values()).abs()
    np.testing.assert_array_less(errors, estimates.bound)


def test_a_search_needs_a_seed():
    with pytest.raises(InputError, match="seed_count"):
        stream.search_streams(pd.Series([1.0, 2.0]), 0)
