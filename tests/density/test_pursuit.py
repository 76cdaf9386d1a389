"""The 0-bounded Newton method against its optimality conditions, and the pursuit built on it."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lgpomdp as lg
from lgpomdp.density.pursuit import search
from lgpomdp.density.pursuit.dictionary import Dictionary
from lgpomdp.density.pursuit.newton import QuadraticModel, run_bounded_newton
from lgpomdp.density.pursuit.objective import PenalisedProblem
from lgpomdp.experiments.poster import DataSet, measure_penalty_effect
from lgpomdp.verdict import WarningCode

TENT = DataSet("tent", 3, sequences=8)


def assert_optimal(weights, gradient, tolerance):
    assert weights.min() >= 0
    assert gradient.min() > -tolerance
    assert np.abs(gradient[weights > 0]).max(initial=0) < tolerance


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_newton_meets_the_optimality_conditions_of_a_nonconvex_objective(seed, n):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, n))
    b = rng.normal(size=n)

    def evaluate_quartic(v):
        hessian = np.diag(3 * v**2) + A + A.T
        return SimpleNamespace(
            value=(v**4).sum() / 4 + v @ A @ v + b @ v,
            gradient=v**3 + (A + A.T) @ v + b,
            compute_hessian=lambda indices: hessian[np.ix_(indices, indices)],
        )

    result = run_bounded_newton(evaluate_quartic, rng.random(n), 1e-11, max_iterations=500)
    assert result.converged
    assert (np.diff(result.values) < 0).all()
    assert_optimal(result.weights, evaluate_quartic(result.weights).gradient, 1e-4)


def test_newton_does_not_converge_on_an_unbounded_objective():
    def evaluate_negative_log(v):
        return SimpleNamespace(
            value=-np.log(v[0]), gradient=-1 / v, compute_hessian=lambda _: np.diag(v**-2.0)
        )

    result = run_bounded_newton(evaluate_negative_log, np.ones(1), 1e-9, max_iterations=20)
    assert not result.converged


def test_penalised_derivatives_match_central_differences():
    problem = TENT.build_problem()
    rng = np.random.default_rng(0)
    atoms = rng.choice(problem.dictionary.atom_count, 40, replace=False)
    weights = rng.random(40) + 0.1
    direction = rng.normal(size=40)
    step = 1e-6
    centre, upper, lower = (
        problem.evaluate(atoms, 30.0, weights + size * direction) for size in (0, step, -step)
    )
    assert centre.gradient @ direction == pytest.approx((upper.value - lower.value) / (2 * step))
    actual = centre.compute_hessian(np.arange(40)) @ direction
    np.testing.assert_allclose(actual, (upper.gradient - lower.gradient) / (2 * step), atol=1e-6)


@pytest.mark.parametrize("eta", [1.0, 1e4])
def test_optimised_weights_are_optimal_and_have_excess_mass(eta):
    problem = PenalisedProblem(TENT.series, TENT.frame.standard_bounds, Dictionary.build_dense(8))
    result = problem.optimise_weights(np.arange(64), eta, np.full(64, 0.1), tolerance=1e-11)
    point = problem.evaluate(np.arange(64), eta, result.weights)
    assert result.converged
    assert_optimal(result.weights, point.gradient, 1e-4)
    # Scaling all weights is a feasible direction, along which f has derivative −1.
    penalty_derivative = eta * problem.grid.cell_width * point.mass @ (point.mass - 1)
    assert penalty_derivative == pytest.approx(1, abs=1e-3)


def test_mixture_is_the_weighted_sum_divided_by_its_mass():
    point = list(search.iterate_rounds(TENT.build_problem(), 6, 10.0))[-1].after
    grid = point.problem.grid
    expected = (point.weights * point.p.T) @ point.q / grid.cell_width / point.mass[:, None]
    mixture = point.build_mixture()._replace(background_weight=0.0)
    actual = mixture.pdf(grid.points[None, :], grid.points[:, None])
    np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_predicted_gain_matches_the_dense_quadratic_model():
    point = next(search.iterate_rounds(TENT.build_problem(), 6, 10.0)).after
    gains = search.predict_gains(point)
    atoms = np.append(point.atoms, gains.argmax())
    expanded = point.problem.evaluate(atoms, 10, np.append(point.weights, 0))
    factors = expanded.log_likelihood.factors
    scores = np.vstack([(alpha @ expanded.p.T) * (u @ expanded.q.T) for alpha, u in factors])
    hessian = scores.T @ scores / expanded.transition_count
    hessian += expanded.cell_penalty * expanded.atom_masses @ expanded.atom_masses.T
    expected = expanded.gradient[-1] ** 2 * np.linalg.inv(hessian)[-1, -1] / 2
    assert gains.max() == pytest.approx(expected)


def test_pruning_recovers_the_support_of_a_sparse_target():
    R = np.random.default_rng(0).normal(size=(30, 30))
    true_weights = np.full(30, 0.01)
    true_weights[[3, 11, 20]] = 1.0
    weights = search.prune_weights(QuadraticModel(R, R @ true_weights), 3)
    assert np.flatnonzero(weights).tolist() == [3, 11, 20]


def test_rounds_increase_eta_and_no_swap_increases_the_objective():
    rounds = list(search.iterate_rounds(TENT.build_problem(), 10, 200.0))
    etas = [after.eta for _, after in rounds]
    assert etas == sorted(etas)
    assert (etas[0], etas[-1]) == pytest.approx((10, 200))
    assert all(after.value <= before.value and len(after.atoms) <= 10 for before, after in rounds)


def test_round_limit_is_reported_as_not_converged(monkeypatch):
    monkeypatch.setattr(search, "MAX_ROUNDS", 2)
    density = TENT.fit_density("pursuit")
    assert not density.converged
    assert density.warnings[0].code is WarningCode.NOT_CONVERGED
    assert density.warnings[0].fields == {"rounds": 2}


def test_atoms_wider_than_the_increments_give_a_warning():
    walk = np.random.default_rng(0).normal(size=4000).cumsum()
    density = lg.fit_density(walk, 0.5, (-1e3, 1e3), "dense", max_atoms=36)
    assert density.warnings[0].code is WarningCode.PRIOR_CONFLICT
    assert density.warnings[0].fields == {"argument": "method"}


def test_stiff_penalty_reduces_the_dependence():
    effect = measure_penalty_effect(TENT, 10, [10, 1e5])
    mild, stiff, fixed_atoms, normalised = effect.itertuples()
    assert stiff.dependence < mild.dependence / 2
    assert stiff.objective < fixed_atoms.objective
    assert normalised.gap < stiff.gap / 2
