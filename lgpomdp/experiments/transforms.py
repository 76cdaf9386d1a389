"""Numerical checks of Theorem 1, Corollary 2 and the bounds of eq. 33 and 34."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..linear.inference import kalman_filter
from ..linear.lqg import average_cost, design_lqg
from ..linear.model import Model
from ..linear.similarity import (
    build_observability_matrix,
    build_transform_from_rows,
    find_transform,
)
from ..systems.benchmark import Benchmark
from ..systems.random import draw_gaussian_system

MAX_ORDER = 6
MAX_OUTPUT_COUNT = 3
SPECTRAL_RADIUS = 0.95
# Large enough that `find_transform` never raises: the trials measure its error themselves.
TRANSFORM_TOLERANCE = 10


def realise_impulse_response(model: Model) -> Model:
    """Reconstruct A, B and C from the impulse response of ``model``, by the Ho-Kalman method."""
    n = model.order
    q = model.n_outputs
    block_count = 2 * n + 1
    markov_parameters = np.split(
        build_observability_matrix(model.A, model.C, 2 * block_count) @ model.B, 2 * block_count
    )
    hankel = np.block(
        [[markov_parameters[i + j] for j in range(block_count)] for i in range(block_count)]
    )
    left_vectors, singular_values, right_vectors = np.linalg.svd(hankel)
    observability = left_vectors[:, :n] * np.sqrt(singular_values[:n])
    controllability = np.sqrt(singular_values[:n, None]) * right_vectors[:n]
    A = np.linalg.lstsq(observability[:-q], observability[q:])[0]
    return model.replace(A=A, B=controllability[:, : model.n_inputs], C=observability[:q])


def compute_transform_error(model: Model, other: Model, P: Float[np.ndarray, "n n"]) -> float:
    """Return the largest relative error in the three equations of Theorem 1."""
    transformed = other.transformed(P)
    pairs = ((getattr(model, name), getattr(transformed, name)) for name in "ABC")
    return max(
        float(np.linalg.norm(expected - actual) / np.linalg.norm(expected))
        for expected, actual in pairs
    )


def run_theorem_trials(system_count: int, seed: int) -> pd.DataFrame:
    """Tabulate the error of two constructions of P, from a random system to its realisation."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(system_count):
        order = int(rng.integers(1, MAX_ORDER + 1))
        output_count = int(rng.integers(1, MAX_OUTPUT_COUNT + 1))
        model = draw_gaussian_system(rng, order, output_count, SPECTRAL_RADIUS)
        other = realise_impulse_response(model)
        transforms = (
            build_transform_from_rows(model, other),
            find_transform(model, other, dynamics_only=True, tolerance=TRANSFORM_TOLERANCE),
        )
        errors = [compute_transform_error(model, other, P) for P in transforms]
        rows.append((order, output_count, *errors))
    return pd.DataFrame(rows, columns=["order", "output_count", "row_selection", "least_squares"])


def run_corollary_trials(
    benchmark: Benchmark, R: float, trial_count: int, seed: int
) -> pd.DataFrame:
    """Tabulate the relative errors of a similar model's state estimates and LQG cost.

    Each trial draws a transform whose condition number is at most 10.
    """
    model = benchmark.model
    test = benchmark.test
    rng = np.random.default_rng(seed)
    Q = np.eye(model.order)
    means = kalman_filter(model, test.y, test.u).means
    optimal_cost = average_cost(model, design_lqg(model, Q, R), Q, R)
    rows = []
    for _ in range(trial_count):
        left, right = np.linalg.qr(rng.normal(size=(2, model.order, model.order)))[0]
        P = left * 10 ** rng.uniform(-0.5, 0.5, model.order) @ right
        other = model.transformed(np.linalg.inv(P))
        error = np.abs(kalman_filter(other, test.y, test.u).means @ P.T - means).max()
        cost = average_cost(model, design_lqg(other, P.T @ Q @ P, R), Q, R)
        rows.append((error / np.abs(means).max(), abs(cost / optimal_cost - 1)))
    return pd.DataFrame(rows, columns=["estimate", "cost"])


def _compute_norm(array: Float[np.ndarray, "..."]) -> float:
    """Return the spectral norm of a matrix, or the Euclidean norm of a vector."""
    return float(np.linalg.norm(array, 2))


def run_bound_trials(trial_count: int, seed: int) -> pd.DataFrame:
    """Tabulate the left side over the right side of eq. 33 and 34, on random 4 × 4 matrices."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(trial_count):
        A, P, bias, error = rng.normal(size=(4, 4, 4))
        bias = bias * 10 ** rng.uniform(-3, 0)
        error = error * 10 ** rng.uniform(-3, 0)
        x = rng.normal(size=4)
        P_inverse = np.linalg.inv(P)
        learned_A = P_inverse @ (A + bias) @ P + error
        distance = _compute_norm(learned_A - P_inverse @ A @ P)
        distance_bound = _compute_norm(error) + np.linalg.cond(P) * _compute_norm(bias)
        residual_norm = _compute_norm((P @ learned_A - (A + bias) @ P) @ x)
        residual_ratio = _compute_norm(error @ x) / _compute_norm(P_inverse) / residual_norm
        rows.append((distance / distance_bound, residual_ratio))
    return pd.DataFrame(rows, columns=["eq. 33", "eq. 34"])
