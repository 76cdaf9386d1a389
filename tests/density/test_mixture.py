"""The normalised mixture: its mass, samples, transition matrix and derivatives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from lgpomdp.density.grid import Grid
from lgpomdp.density.likelihood import Likelihood
from lgpomdp.density.mixture import LOG_STD, Mixture
from lgpomdp.density.normalised.posterior import Posterior
from lgpomdp.density.series import ObservationSeries
from lgpomdp.density.transition import Transition

GRID = Grid(-1.0, 1.0, 32)
SEEDS = st.integers(0, 2**32)
BOUNDS = st.sampled_from([(-1.0, 1.0), (-1.2, 1.0), (-3.0, 4.0)])


def make_random_mixture(seed, bounds, scale=1.0):
    coefficients = scale * np.random.default_rng(seed).normal(size=(3, 3, 3))
    coefficients[:, LOG_STD, 0] -= 2
    return Mixture(coefficients, bounds, GRID.resolution, 0.01)


@given(SEEDS, BOUNDS, st.sampled_from([1.0, 1e3]), st.floats(-1e9, 1e9) | st.floats(-1, 1))
def test_any_mixture_integrates_to_one(seed, bounds, scale, y):
    x = np.linspace(*bounds, 4001)
    density = make_random_mixture(seed, bounds, scale).pdf(x, np.array(y))
    assert integrate.simpson(density, x=x) == pytest.approx(1, abs=1e-7)


@given(SEEDS, BOUNDS)
def test_samples_follow_the_density(seed, bounds):
    mixture = make_random_mixture(seed, bounds)._replace(background_weight=0.2)
    x = np.linspace(*bounds, 4001)
    cdf = integrate.cumulative_trapezoid(mixture.pdf(x, np.array(0.4)), x, initial=0)
    samples = mixture.sample(np.full(5000, 0.4), np.random.default_rng(seed))
    assert stats.kstest(samples, lambda value: np.interp(value, x, cdf)).pvalue > 1e-5


@given(SEEDS, BOUNDS)
def test_transition_matrix_matches_the_density_and_is_substochastic(seed, bounds):
    mixture = make_random_mixture(seed, bounds)
    grid = Grid(-1.0, 1.0, 512)
    expected = grid.cell_width * mixture.pdf(grid.points[None, :], grid.points[:, None])
    np.testing.assert_allclose(Transition(mixture, grid).K, expected, rtol=1e-3)
    assert Transition(mixture, GRID).K.sum(1).max() < 1 + 1e-5


@given(SEEDS, BOUNDS)
def test_gradient_matches_central_differences(seed, bounds):
    rng = np.random.default_rng(seed + 1)
    direction = rng.normal(size=27)
    step = 1e-7
    series = ObservationSeries.from_batch(rng.normal(0, 0.5, (3, 70)), 0.1, (0.0, 0.5))
    posterior = Posterior((make_random_mixture(seed, bounds),), Likelihood(series, GRID))
    upper = posterior.move(step * direction)
    lower = posterior.move(-step * direction)
    expected = (upper.value - lower.value) / (2 * step)
    assert posterior.gradient @ direction == pytest.approx(expected, rel=1e-5, abs=1e-4)
