"""The paper's plant and figures, against values quoted from the paper."""

import dataclasses

import numpy as np
import pytest

from lgpomdp.errors import InputError
from lgpomdp.experiments import readings
from lgpomdp.experiments.reconstruction import curves
from lgpomdp.systems import datasets, paper, paper_figures

requires_pdf = pytest.mark.skipif(not datasets.is_available("paper"), reason="needs the paper")


def test_the_plant_meets_the_quoted_points():
    errors = curves.compare_quoted_points(curves.regenerate_curves())
    assert errors.abs().max() <= curves.QUOTED_TOLERANCE


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(paper.PAPER_CAR)])
def test_a_car_that_differs_by_one_percent_misses_the_quoted_points(name):
    car = dataclasses.replace(paper.PAPER_CAR, **{name: 1.01 * getattr(paper.PAPER_CAR, name)})
    errors = curves.compare_quoted_points(curves.regenerate_curves(paper.make_paper_model(car)))
    assert errors.abs().max() > 10 * curves.QUOTED_TOLERANCE


def test_the_prior_has_the_printed_deviation_rate():
    benchmark = paper.make_paper_benchmark(sequences=1, steps=2)
    bias = benchmark.A0 - benchmark.model.A
    assert np.count_nonzero(bias) == np.count_nonzero(np.diag(bias)) == 4
    assert round(np.linalg.norm(bias, 2) / np.linalg.norm(benchmark.model.A, 2), 4) == 0.0049


def test_an_unknown_panel_is_an_error():
    with pytest.raises(InputError, match="one of '1a'"):
        paper.simulate_figure_run("2a")


def test_reading_a_missing_pdf_names_the_command(tmp_path, monkeypatch):
    monkeypatch.delenv("LGPOMDP_DATA", raising=False)
    monkeypatch.setattr(datasets, "_get_cache_directory", lambda name: tmp_path)
    with pytest.raises(InputError, match="lgpomdp data fetch"):
        paper_figures.read_curves()


def test_a_path_is_scaled_by_its_ticks():
    generic = pytest.importorskip("pypdf.generic")
    stream = generic.DecodedStreamObject()
    stream.set_data(b"""
        10 10 m 110 10 l 110 60 l 10 60 l h f
        10 10 m 10 7 l B BT (0) Tj ET 110 10 m 110 7 l B BT (5) Tj ET BT (time) Tj ET
        10 20 m 7 20 l B BT (0.5) Tj ET /F1-minus Do 10 40 m 7 40 l B BT (1.5) Tj ET
        10 20 m 110 20 l S
        30 20 m 50 35 l 90 60 l S
    """)
    (axes,) = paper_figures.parse_axes(generic.ContentStream(stream, None))
    (vertices,) = axes.curves
    assert axes.convert_path(vertices).to_dict() == pytest.approx({1: -0.5, 2: 1, 4: 3.5})


@pytest.fixture(scope="module")
def published_curves():
    return paper_figures.read_curves()


@requires_pdf
def test_the_plant_regenerates_every_published_true_curve(published_curves):
    regenerated = curves.regenerate_curves()
    columns = {name: name[3:5] for name in published_curves if name.endswith("_true")}
    columns |= {
        "fig1b_true": "5b",
        "fig4a_prior_model": "4a prior",
        "fig4b_prior_model": "4b prior",
    }
    assert len(columns) == 14
    for name, column in columns.items():
        error = curves.index_by_step(published_curves[name]) - regenerated[column]
        assert curves.compute_rms(error) < (5e-6 if name == "fig1b_true" else 5e-7), name


@requires_pdf
def test_each_band_is_centred_on_its_curve(published_curves):
    bands = paper_figures.read_bands()
    assert len(bands) == 7
    for name, band in bands.items():
        np.testing.assert_array_equal(band.index, np.arange(1000))
        curve = published_curves[name].iloc[1:]  # the first vertex is where the curve is cut
        np.testing.assert_allclose(band.mean(axis=1)[curve.index], curve, atol=1e-4)


@requires_pdf
def test_the_readings_match_an_independent_extraction(published_curves):
    training = readings.measure_training_curves(published_curves)
    expected = [49.8, 52.5, 54.6, 60.9, 61.5, 52.3]
    np.testing.assert_allclose(training.final_log_likelihood, expected, atol=0.05)
    np.testing.assert_allclose(training.first_epoch[[10, 100]], [260, 310], atol=1)
    estimates = readings.measure_estimates(published_curves)
    np.testing.assert_allclose(estimates.mse["4a"][["mle", "simreg"]], [13.5e-4, 0.42e-4], 0.02)
    np.testing.assert_allclose(estimates.loc["5a", "simreg"].iloc[1:], [0.997, 0.62, 0.38], 0.01)


def test_a_scaled_estimate_has_perfect_correlation():
    truth = np.array([1.0, -1.0, 3.0, -3.0])
    assert readings.compare_estimate(0.6 * truth, truth) == pytest.approx(
        {"mse": 0.8, "correlation": 1, "scale": 0.6, "relative_error": 0.4}
    )
