"""The scalar systems, and the scores that compare a density with them."""

import inspect
import re

import numpy as np
import pytest
from scipy import integrate, stats

import lgpomdp as lg
from lgpomdp.experiments.density_scoring import SCORING_GRID, Scorer, compute_mutual_information
from lgpomdp.publish.sources import read_chapter
from lgpomdp.systems import scalar
from lgpomdp.systems.scalar import BOUNDS, SYSTEMS, get_scalar_system


@pytest.mark.parametrize("name", SYSTEMS)
def test_simulated_transitions_follow_the_density(name):
    system = SYSTEMS[name]
    x = np.linspace(*BOUNDS, 1201)
    states, z = system.simulate(100, 20, seed=0)
    previous_states = states[:, :-1].ravel()
    next_states = states[:, 1:].ravel()
    cdfs = integrate.cumulative_trapezoid(system.pdf(x, previous_states[:, None]), x, initial=0)
    quantiles = [np.interp(value, x, cdf) for value, cdf in zip(next_states, cdfs, strict=True)]
    np.testing.assert_allclose(cdfs[:, -1], 1, atol=1e-4)
    assert stats.kstest(quantiles, "uniform").pvalue > 1e-3
    assert (z - states).std() == pytest.approx(0.2, rel=0.05)


def test_gap_matches_the_kalman_filter_and_ignores_excess_mass():
    scorer = Scorer(SYSTEMS["ar"], seed=0, sequences=20)

    def compute_kalman_score(a):
        model = lg.Model(A=a, C=1, W=0.09, V=0.04, Sigma0=0.25)
        return lg.log_likelihood(model, scorer.z[..., None]) / scorer.z.size

    gap = scorer.compute_gap(lambda x, y: (2 + y**2) * stats.norm.pdf(x, 0.5 * y, 0.3))
    assert gap == pytest.approx(compute_kalman_score(0.8) - compute_kalman_score(0.5), abs=1e-7)


def test_mutual_information_matches_the_gaussian_formula():
    occupancy = SCORING_GRID.discretise_gaussian(0.0, 0.5)
    information = compute_mutual_information(SYSTEMS["ar"].pdf, occupancy)
    assert information == pytest.approx(-np.log(0.6), abs=1e-5)


def test_error_for_an_unknown_name_lists_the_valid_names():
    with pytest.raises(lg.InputError, match="'ar', 'well'"):
        get_scalar_system("car")


@pytest.mark.parametrize("name", SYSTEMS)
def test_formula_in_the_book_has_the_coefficients_of_the_code(name):
    chapters = read_chapter("density") + read_chapter("normalised")
    (formula,) = re.findall(rf"^\| {name} \| (.*?) \|", chapters, re.M)
    (code,) = re.findall(
        rf'^    "{name}": (.*?)^(?:    "|}})', inspect.getsource(scalar), re.M | re.S
    )
    book_coefficients = set(re.findall(r"\d+\.\d+", formula))
    assert book_coefficients
    assert book_coefficients <= set(re.findall(r"\d+\.\d+", code))
