import numpy as np
import pytest
import sympy as sp
from oracles import run_dense_smoother

import lgpomdp as lg
from lgpomdp.experiments import landscapes
from lgpomdp.symbolic import likelihood

A = sp.Symbol("A")


def test_count_minima_of_known_polynomials():
    double_well = sp.Poly((A**2 - 2) ** 2, A)
    assert likelihood.count_minima(double_well, (1.414, 1.415)) == [0, 2]
    inflection = sp.Poly(sp.integrate(A**2 * (A - 2), A), A)
    assert likelihood.count_minima(inflection, (1, 2, np.inf)) == [0, 0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_exact_counts_agree_with_a_fine_grid(seed):
    polynomial = landscapes.draw_scalar_case(np.random.default_rng(seed), 6).build_polynomial()
    grid = np.sinh(np.linspace(-8, 8, 200_001))
    values = np.polyval(np.array(polynomial.all_coeffs(), dtype=float), grid)
    minimisers = grid[landscapes.find_local_minima(values)]
    assert polynomial.degree() == 12
    limits = (0.5, 1, np.inf)
    expected = [np.sum(np.abs(minimisers) < limit) for limit in limits]
    assert likelihood.count_minima(polynomial, limits) == expected


def test_polynomial_equals_the_squared_error_of_a_fixed_gain_filter():
    y, u = np.random.default_rng(0).normal(size=(2, 9)).round(3)
    mean = 0.0
    expected = 0.0
    for y_t, u_t in zip(y, u, strict=True):
        expected += (y_t - mean) ** 2
        mean = 0.7 * (mean + 0.125 * (y_t - mean)) + u_t
    polynomial = likelihood.build_squared_error_polynomial(0.125, y, u)
    assert float(polynomial(0.7)) == pytest.approx(expected)


def test_both_exact_likelihoods_agree_with_a_dense_gaussian():
    case = landscapes.draw_scalar_case(np.random.default_rng(0), 3)
    pole = landscapes.POLE_GRID[420]
    model = case.model.replace(A=pole, W=0.5, Sigma0=0.5)
    y = case.data.y
    u = case.data.u
    expected = run_dense_smoother(model, y, u)[0]
    symbols = (sp.symbols("y:4"), sp.symbols("u:4"))
    formula = likelihood.build_exact_log_likelihood(A, 1, sp.Rational(1, 2), 1, *symbols)
    assert sp.lambdify([A, *symbols], formula)(pole, y[:, 0], u[:, 0]) == pytest.approx(expected)
    assert case._replace(model=model).compute_log_likelihoods()[420] == pytest.approx(expected)
    assert lg.log_likelihood(model, y, u) == pytest.approx(expected)
