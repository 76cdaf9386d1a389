import numpy as np
import pytest

import lgpomdp as lg
from lgpomdp.experiments import landscapes
from lgpomdp.experiments.landscapes import ANGLE_GRID, compute_oscillator_terms


def test_oscillator_penalty_is_zero_at_the_prior_angle_and_its_negative():
    loss, penalty = compute_oscillator_terms(0, 0.6, ANGLE_GRID[420], is_impulse=True)
    assert penalty[[180, 420]] == pytest.approx([0, 0], abs=1e-9)
    assert penalty[300] > 1
    assert abs(ANGLE_GRID[loss.argmin()]) == pytest.approx(0.6, abs=0.02)


def test_tabulated_polynomial_equals_the_symbolic_one():
    case = landscapes.draw_scalar_case(np.random.default_rng(0), 6)
    table = landscapes.tabulate_polynomials(case).query("T == 6")
    errors = np.polyval(np.array(case.build_polynomial().all_coeffs(), float), table.A)
    variance = lg.solve_riccati(case.model).innovation_covariance.item()
    expected = (errors.min() - errors) / (2 * variance)
    np.testing.assert_allclose(table.iloc[:, 2], expected, rtol=0.05, atol=0.05)
