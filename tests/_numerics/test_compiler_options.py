"""The ``compiler_options`` of `jit_with_cache`."""

import jax
import numpy as np

from lgpomdp._numerics.compilation import SHORT_LOOP_OPTIONS, jit_with_cache


def double(x):
    return 2 * x


def test_an_unknown_option_is_ignored():
    assert jit_with_cache(double, compiler_options={"xla_unknown_option": 1})(np.int32(3)) == 6


def test_xla_accepts_the_options_for_short_loops():
    assert jax.jit(double, compiler_options=SHORT_LOOP_OPTIONS)(3) == 6
