"""The outlier rules that use only a signal's values."""

import numpy as np
import pytest

from lgpomdp.data.outliers.isolated import find_isolated_values, find_out_of_bounds_values


def simulate_values(*extra_values):
    return np.append(np.random.default_rng(0).normal(size=500), extra_values)


@pytest.mark.parametrize(("scale", "shift"), [(1.0, 0.0), (1e-6, 0.0), (-3.0, 1e4)])
def test_isolated_values_are_marked_in_any_units(scale, shift):
    values = scale * simulate_values(40.0, np.nan, -90.0) + shift
    assert np.flatnonzero(find_isolated_values(values, 0.1 * abs(scale))).tolist() == [500, 502]


def test_distinct_neighbouring_values_are_a_regime_but_a_repeated_value_is_not():
    assert not find_isolated_values(simulate_values(*np.linspace(40, 41, 5)), 0.1).any()
    assert find_isolated_values(simulate_values(*np.linspace(40, 41, 4)), 0.1).sum() == 4
    assert find_isolated_values(simulate_values(*np.full(5, 40.0)), 0.1).sum() == 5


def test_value_that_noise_explains_is_not_marked():
    assert not find_isolated_values(simulate_values(40.0), noise_std=10.0).any()


def test_nothing_is_marked_among_fewer_than_ten_values():
    assert not find_isolated_values(simulate_values(40.0)[-9:], 0.1).any()
    assert find_isolated_values(simulate_values(40.0)[-10:], 0.1)[-1]


def test_out_of_bounds_values_exclude_the_margin_and_nan():
    values = np.array([-1.6, -1.5, np.nan, 2.5, 2.6])
    assert np.flatnonzero(find_out_of_bounds_values(values, (-1, 2), 0.5)).tolist() == [0, 4]
