"""The symbolic log-likelihood: with a fixed Kalman gain (eq. 10-14), and exact."""

from collections.abc import Iterable, Sequence

import sympy as sp

DECIMALS = 3  # of the rounded data in `build_squared_error_polynomial`

type Operand = int | sp.Expr | sp.Poly | sp.Matrix


def predict_means(
    A: Operand,
    B: Operand,
    C: Operand,
    L: Operand,
    x0: Operand,
    y: Sequence[Operand],
    u: Sequence[Operand],
) -> list[Operand]:
    """Return the predicted state mean for each step of ``y``, with the fixed gain L (eq. 14)."""
    means = [x0]
    for y_t, u_t in zip(y[:-1], u, strict=False):
        means.append(A * (means[-1] + L * (y_t - C * means[-1])) + B * u_t)
    return means


def unroll_recursion(
    powers: Sequence[Operand],
    A: Operand,
    B: Operand,
    L: Operand,
    x0: Operand,
    y: Sequence[Operand],
    u: Sequence[Operand],
) -> Operand:
    """Return the last line of eq. 14 at ``t = len(powers) - 1``.

    ``powers[k]`` is the expression to use for the k-th power of ``A (I - L C)``.
    """
    t = len(powers) - 1
    input_terms = (powers[k] * (A * L * y[t - 1 - k] + B * u[t - 1 - k]) for k in range(t))
    return sum(input_terms, powers[t] * x0)


def build_exact_log_likelihood(
    A: Operand, B: Operand, W: Operand, V: Operand, y: Sequence[Operand], u: Sequence[Operand]
) -> sp.Expr:
    """Return the scalar log-likelihood with time-varying gains, for C = 1 and x[0] ~ N(0, W)."""
    mean = sp.S.Zero
    Sigma = W
    log_likelihood = sp.S.Zero
    for y_t, u_t in zip(y, u, strict=True):
        S = sp.factor(Sigma + V)
        log_likelihood -= (sp.log(2 * sp.pi * S) + sp.factor((y_t - mean) ** 2 / S)) / 2
        mean = A * (mean + Sigma / S * (y_t - mean)) + B * u_t
        Sigma = A**2 * Sigma * V / S + W
    return log_likelihood


def _round_to_rationals(values: Iterable[float]) -> list[sp.Rational]:
    """Round to `DECIMALS` decimals, so that roots can be counted in exact arithmetic."""
    return [sp.Rational(round(10**DECIMALS * float(value)), 10**DECIMALS) for value in values]


def build_squared_error_polynomial(L: float, y: Iterable[float], u: Iterable[float]) -> sp.Poly:
    """Return the sum of squared innovations as a polynomial in A, for B = C = 1 and x0 = 0."""
    A = sp.Poly(sp.Symbol("A"), domain="QQ")
    outputs = _round_to_rationals(y)
    # A gain that rounds to zero would lower the degree.
    gain = _round_to_rationals([L])[0] or sp.Rational(1, 10**DECIMALS)
    means = predict_means(A, 1, 1, gain, 0 * A, outputs, _round_to_rationals(u))
    polynomial = 0 * A
    for mean, y_t in zip(means, outputs, strict=True):
        # Integer coefficients multiply several times as fast as rational ones.
        denominator, integer_error = (mean - y_t).clear_denoms(convert=True)
        polynomial += (integer_error**2).to_field().quo_ground(denominator**2)
    return polynomial


def count_minima(polynomial: sp.Poly, limits: Sequence[float]) -> list[int]:
    """Count the real local minima in ``(-limit, limit)``, for each of ``limits``.

    ``polynomial`` must tend to +∞ in both directions. Its derivative then changes sign at the
    roots of odd multiplicity, in the order minimum, maximum, ..., minimum.
    """
    derivative = polynomial.diff()
    root_intervals = [
        interval for interval, multiplicity in derivative.intervals(fast=True) if multiplicity % 2
    ]

    def is_root_within(limit: float, low: sp.Rational, high: sp.Rational) -> bool:
        while low < -limit < high or low < limit < high:
            low, high = derivative.sqf_part().refine_root(low, high, steps=1)
        return bool(abs(low + high) / 2 < limit)

    return [
        sum(is_root_within(limit, *interval) for interval in root_intervals[::2])
        for limit in limits
    ]
