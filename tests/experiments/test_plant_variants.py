import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lgpomdp as lg
from lgpomdp.experiments.plant_variants import make_variant_benchmark, scale_output_noise
from lgpomdp.systems.paper import make_paper_model


def test_the_default_variant_is_the_paper_benchmark():
    variant = make_variant_benchmark(3, make_paper_model())
    expected = lg.make_paper_benchmark(3)
    assert_allclose(variant.A0, expected.A0, rtol=1e-14)
    assert_array_equal(variant.B_error, expected.B_error)
    assert_array_equal(variant.train.y, expected.train.y)
    assert_array_equal(variant.test.y, expected.test.y)


def test_a_variant_has_the_requested_noise_and_deviation():
    model = scale_output_noise(make_paper_model(), 3)
    variant = make_variant_benchmark(0, model, deviation=0.02)
    noise = variant.train.y - variant.train.x[..., :2]
    assert_allclose(noise.std((0, 1)), [0.6, 0.15], rtol=0.03)
    deviation = np.linalg.norm(variant.A0 - model.A, 2) / np.linalg.norm(model.A, 2)
    assert deviation == pytest.approx(0.02, rel=0.01)
