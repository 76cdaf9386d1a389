import numpy as np
import pytest
from numpy.testing import assert_allclose

import lgpomdp as lg
from lgpomdp.experiments import anchoring
from lgpomdp.systems import paper

PRIOR = anchoring.make_informed_prior(lg.vehicle_benchmark(0, sequences=2, steps=2))


def test_unidentified_directions_count_transforms_that_preserve_known_entries():
    uninformative_prior = anchoring.replace_prior(PRIOR, A_std=1, B_std=1, C_std=1)
    assert anchoring.count_unidentified_directions(uninformative_prior) == 16
    assert (
        anchoring.count_unidentified_directions(
            anchoring.replace_prior(uninformative_prior, C_std=0)
        )
        == 8
    )  # two rows of P
    assert (
        anchoring.count_unidentified_directions(
            anchoring.replace_prior(uninformative_prior, A_std=0)
        )
        == 4
    )  # polynomials in A
    assert anchoring.count_unidentified_directions(PRIOR) == 0


def test_rescaled_prior_is_similar_to_the_original():
    scales = [1, 1, 3.6, 1]
    P = lg.find_transform(
        anchoring.rescale_prior(PRIOR, scales).model(), PRIOR.model(), dynamics_only=True
    )
    assert_allclose(P, np.diag(scales), atol=1e-8)


def test_only_the_prior_without_structure_has_an_identifiability_warning():
    benchmark = lg.vehicle_benchmark(1)
    informed_prior = anchoring.make_informed_prior(benchmark)
    unstructured_prior = anchoring.replace_prior(
        informed_prior, A_std=0.015, B_std=0.1 * np.abs(benchmark.model.B).max()
    )
    results = [
        lg.fit(benchmark.train.y, benchmark.train.u, prior=prior)
        for prior in (informed_prior, unstructured_prior)
    ]
    assert list(map(anchoring.has_identifiability_warning, results)) == [False, True]


def test_the_prior_model_gives_the_heading_plotted_in_figure_4a():
    model = paper.make_paper_model()
    prior_model = model.replace(A=paper.make_paper_prior(model.A, paper.FIGURE_BIAS_SCALE))
    heading = anchoring.estimate_panel_signal(prior_model, "4a")
    plotted_values = [-0.46532, -0.36797, -0.28926]  # at steps 1, 200 and 299
    assert_allclose(heading[[0, 199, 298]], plotted_values, atol=1e-5)


def test_P_changes_the_yaw_rate_measures_and_not_the_heading_measures():
    model = paper.make_paper_model()
    transform = np.random.default_rng(0).normal(size=(4, 4))
    expected = anchoring.measure_panels(model)
    measures = anchoring.measure_panels(model.transformed(transform), np.linalg.inv(transform) / 2)
    assert measures["4b", "mse"] == pytest.approx(expected["4b", "mse"], rel=1e-5)
    assert measures["5a", "scale"] == pytest.approx(0.5, abs=0.01)
    assert measures["5a", "relative_error"] == pytest.approx(0.5, abs=0.01)
