"""The Gram matrix and its custom derivative, against JAX's derivatives of an einsum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lgpomdp._numerics.linalg import compute_gram_matrix


@pytest.mark.parametrize("transform", [lambda function: function, jax.jacrev, jax.hessian])
def test_gram_matrix_equals_the_einsum(transform):
    blocks = np.random.default_rng(0).normal(size=(3, 2, 4))
    with jax.enable_x64(True):
        actual = jax.jit(transform(compute_gram_matrix))(blocks)
        expected = jax.jit(transform(lambda x: jnp.einsum("tin,tjn->ij", x, x)))(blocks)
    assert_allclose(actual, expected, atol=1e-13)
