import numpy as np
from numpy.testing import assert_allclose
from oracles import make_random_model

import lgpomdp as lg
from lgpomdp.experiments import transforms


def test_realisation_has_the_same_response_in_other_coordinates():
    model = make_random_model(np.random.default_rng(0)).replace(x0=None, state_offset=None)
    realisation = transforms.realise_impulse_response(model)
    u = np.random.default_rng(1).normal(size=(30, 2))
    expected = lg.simulate(model, u, noise=False).y
    assert_allclose(lg.simulate(realisation, u, noise=False).y, expected)
    assert transforms.compute_transform_error(model, realisation, np.eye(3)) > 0.1
