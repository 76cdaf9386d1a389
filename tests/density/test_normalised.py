"""The normalised method: its curvature, optimum, initialisation, model selection and grid."""

import numpy as np
import pytest
from scipy import optimize, stats

import lgpomdp as lg
from lgpomdp.density.grid import Grid, compute_normal_pdf
from lgpomdp.density.likelihood import Likelihood
from lgpomdp.density.mixture import MEAN
from lgpomdp.density.normalised import search
from lgpomdp.density.normalised.posterior import Posterior
from lgpomdp.density.normalised.segmentation import fit_segments
from lgpomdp.experiments.poster import DataSet
from lgpomdp.systems.scalar import Component, ScalarSystem
from lgpomdp.verdict import WarningCode

GRID = Grid(-1.0, 1.0, 32)


def compute_default_gap(data):
    return data.scorer.compute_gap(data.fit_density().pdf)


def test_curvature_approximates_the_hessian_under_large_observation_noise():
    data = DataSet("ar", 0, obs_std=0.6, sequences=100)
    posterior = Posterior(data.fit_density().mixtures, Likelihood(data.series, GRID))
    step = 1e-6
    changes = [posterior.gradient - posterior.move(step * unit).gradient for unit in np.eye(9)]
    assert np.diag(posterior.curvature.matrix) == pytest.approx(np.diag(changes) / step, rel=0.5)


@pytest.mark.parametrize(("system", "obs_std"), [("ar", 0.8), ("well", 0.5), ("bimodal", 0.2)])
def test_bfgs_improves_a_converged_fit_by_under_one_nat(system, obs_std):
    data = DataSet(system, 0, obs_std)
    density = data.fit_density()
    optimum = Posterior(density.mixtures, Likelihood(data.series, Grid(-1.0, 1.0, density.cells)))

    def compute_loss(step):
        posterior = optimum.move(step)
        return -posterior.value, -posterior.gradient

    initial = np.zeros(density.mixture.coefficients.size)
    result = optimize.minimize(
        compute_loss, initial, jac=True, method="BFGS", options={"gtol": 0.01}
    )
    assert density.converged
    assert -result.fun - optimum.value < 1


def test_segmentation_recovers_a_piecewise_linear_map():
    x = GRID.points
    counts = 5 * compute_normal_pdf(x, np.where(x < 0.25, 0.5 * x + 0.4, -0.5)[:, None], 0.1)
    coefficients = fit_segments(counts, GRID, penalty=16, max_atoms=8)
    np.testing.assert_allclose(coefficients[:, MEAN], [[0.4, 0.5, 0], [-0.5, 0, 0]], atol=0.01)
    assert len(fit_segments(counts, GRID, penalty=16, max_atoms=1)) == 1


@pytest.mark.parametrize(("system", "expected"), [("ar", 1), ("bimodal", 2), ("switching", 2)])
def test_true_atom_count_is_selected(system, expected):
    assert DataSet(system, 0).fit_density().n_atoms == expected


def test_two_crossing_lines_give_two_atoms():
    """The segmentation gives more atoms, and no removal of a single one is accepted."""
    rising = Component(lambda y: 0.8 * y + 0.2, lambda y: 0.25, probability=0.6)
    falling = Component(lambda y: -0.8 * y - 0.5, lambda y: 0.2, probability=0.4)
    _, z = ScalarSystem(rising, falling).simulate(20, 100, [70, 7])
    assert lg.fit_density(z, 0.2, (-3, 3)).n_atoms == 2


def test_ten_times_the_data_reduces_the_gap():
    gap = compute_default_gap(DataSet("skew", 0, sequences=200))
    assert gap < 0.6 * compute_default_gap(DataSet("skew", 0))


def test_initialisation_on_thinned_data_is_equally_accurate(monkeypatch):
    data = DataSet("tent", 0, sequences=100)
    reference_gap = compute_default_gap(data)
    monkeypatch.setattr(search, "THINNING_THRESHOLD", 1000)
    assert compute_default_gap(data) < reference_gap + 1e-3


def test_iteration_limit_is_reported_as_not_converged(monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCH_ITERATIONS", 1)
    monkeypatch.setattr(search, "MAX_FINAL_ITERATIONS", 1)
    density = DataSet("tent", 0).fit_density(max_atoms=2)
    assert not density.converged
    assert density.warnings[0].code is WarningCode.NOT_CONVERGED
    assert density.warnings[0].fields == {"iterations": 1}


def test_round_limit_is_reported_as_not_converged(monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCH_ROUNDS", 1)
    density = DataSet("bimodal", 0).fit_density()
    assert not density.converged
    assert density.warnings[0].code is WarningCode.NOT_CONVERGED
    assert density.warnings[0].fields == {"rounds": 1}


def test_two_distant_modes_are_separated():
    rng = np.random.default_rng(0)
    z = rng.choice([0.1, 0.9], (40, 100)) + 0.04 * rng.normal(size=(40, 100))
    density = lg.fit_density(z, 0.02, (0, 1))
    assert density.pdf([0.1, 0.9], 0.1) == pytest.approx(0.5 * stats.norm.pdf(0, 0, 0.035), rel=0.2)


@pytest.mark.parametrize(
    ("seed", "rate", "obs_std"), [*((seed, 0.02, 0.03) for seed in (1, 2, 3, 15)), (19, 0.01, 0.05)]
)
def test_rate_of_rare_jumps_is_recovered(seed, rate, obs_std):
    rng = np.random.default_rng(seed)
    is_jump = rng.random(2000) < rate
    levels = np.cumprod(np.where(is_jump, -1, 1))
    density = lg.fit_density(levels + 2**0.5 * obs_std * rng.normal(size=2000), obs_std, (-2, 2))
    states = np.tile(levels, 50) + obs_std * rng.normal(size=100_000)
    assert density.converged
    assert (density.sample(states, 0) * states < 0).mean() == pytest.approx(is_jump.mean(), rel=0.2)


def test_grid_is_refined_for_small_process_noise():
    rng = np.random.default_rng(0)
    walk = rng.normal(size=(5, 100)).cumsum(1) + np.linspace(-15, 15, 5)[:, None]
    density = lg.fit_density(walk, 1e-3, (-1e3, 1e3))
    assert density.converged
    assert stats.iqr(density.sample(np.zeros(5000), 0), scale="normal") == pytest.approx(1, rel=0.1)


def test_unresolved_density_is_reported_as_not_converged(monkeypatch):
    monkeypatch.setattr(search, "MAX_COARSE_CELL_COUNT", 32)
    monkeypatch.setattr(search, "MAX_CELL_COUNT", 48)
    density = lg.fit_density(0.9 ** np.arange(30), 1e-6, (0, 1))
    assert not density.converged
    assert density.warnings[0].code is WarningCode.NOT_CONVERGED
    assert density.warnings[0].fields == {"cells": 48}
