"""Convergence of the Kalman filter's covariance to its steady state."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..linear.inference import kalman_filter
from ..linear.model import Model
from ..linear.riccati import solve_riccati
from ..systems.random import draw_gaussian_system

MAX_ORDER = 6
SPECTRAL_RADIUS_RANGE = (0.3, 1.3)


def compute_steady_state_distance(model: Model, step_count: int) -> Float[np.ndarray, " T"]:
    """Return the relative Frobenius distance of each filtered covariance from its limit."""
    y = np.zeros((step_count, model.n_outputs))
    u = np.zeros((step_count, model.n_inputs))
    limit = solve_riccati(model).filtered_covariance
    errors = kalman_filter(model, y, u).covariances - limit
    return np.linalg.norm(errors, axis=(1, 2)) / np.linalg.norm(limit)


def run_riccati_trials(system_count: int, seed: int, step_count: int = 3000) -> pd.DataFrame:
    """Tabulate the distance after ``step_count`` steps, for random stable and unstable systems."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(system_count):
        order = int(rng.integers(1, MAX_ORDER + 1))
        spectral_radius = rng.uniform(*SPECTRAL_RADIUS_RANGE)
        model = draw_gaussian_system(rng, order, output_count=2, spectral_radius=spectral_radius)
        rows.append((order, not model.stable, compute_steady_state_distance(model, step_count)[-1]))
    return pd.DataFrame(rows, columns=["order", "is_unstable", "distance"])
