import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal
from oracles import make_random_model

import lgpomdp as lg


def test_to_params_is_the_inverse_of_the_constructor_and_returns_copies():
    model = make_random_model(np.random.default_rng(0))
    params = model.to_params()
    assert len(params) == 10
    assert lg.Model(**params) == model
    params["A"][0, 0] += 1
    assert lg.Model(**params) != model


def test_jax_arrays_become_float64_numpy_arrays():
    model = make_random_model(np.random.default_rng(0), p=0)
    params = {name: jnp.asarray(value, jnp.float32) for name, value in model.to_params().items()}
    for name, value in lg.Model(**params).to_params().items():
        assert (type(value), value.dtype) == (np.ndarray, np.float64)
        assert_array_equal(value, params[name])
