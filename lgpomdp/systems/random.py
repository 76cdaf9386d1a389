"""Random systems for checking theorems, and random problems for testing `fit`."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from jaxtyping import Float

from .._numerics.linalg import compute_spectral_radius
from ..errors import check_count
from ..linear.model import Model
from ..linear.simulation import Seed, Trajectories, simulate

POLE_MODULUS_RANGE = (0.2, 0.98)


def _draw_stable_dynamics(rng: np.random.Generator, order: int) -> Float[np.ndarray, "n n"]:
    """Draw an A with real poles and complex conjugate pairs, in a random orthonormal basis."""
    blocks: list[Float[np.ndarray, "k k"]] = []
    while remaining_count := order - sum(map(len, blocks)):
        modulus = rng.uniform(*POLE_MODULUS_RANGE)
        angle = rng.uniform(0, np.pi)
        cos = np.cos(angle)
        sin = np.sin(angle)
        is_complex_pair = remaining_count > 1 and rng.random() < 0.5
        # A real pole is positive with probability 2/3.
        block = [[cos, sin], [-sin, cos]] if is_complex_pair else [[np.sign(cos + 0.5)]]
        blocks.append(modulus * np.array(block))
    basis = np.linalg.qr(rng.normal(size=(order, order)))[0]
    return basis @ scipy.linalg.block_diag(*blocks) @ basis.T


def _draw_scaled_covariance(rng: np.random.Generator, size: int) -> Float[np.ndarray, "n n"]:
    """Draw a Wishart matrix with a log-uniform scale."""
    factor = 10 ** rng.uniform(-1.5, 0) * rng.normal(size=(size, size + 1))
    return factor @ factor.T / (size + 1)


def _draw_unit_covariance(rng: np.random.Generator, size: int) -> Float[np.ndarray, "n n"]:
    """Draw a Wishart matrix whose mean is the identity."""
    factor = rng.normal(size=(size, size + 2))
    return factor @ factor.T / (size + 2)


def make_random_system(order: int, inputs: int, outputs: int, seed: Seed = None) -> Model:
    """Draw a stable model with a stationary initial state. D is zero with probability 1/2."""
    n = check_count("order", order)
    q = check_count("outputs", outputs)
    p = check_count("inputs", inputs, 0)
    rng = np.random.default_rng(seed)
    return Model(
        A=_draw_stable_dynamics(rng, n),
        B=rng.normal(size=(n, p)),
        C=rng.normal(size=(q, n)),
        D=rng.normal(size=(q, p)) * rng.integers(2),
        W=_draw_scaled_covariance(rng, n),
        V=_draw_scaled_covariance(rng, q),
    )


def draw_gaussian_system(
    rng: np.random.Generator, order: int, output_count: int, spectral_radius: float
) -> Model:
    """Draw a single-input model with Gaussian matrices, and scale A to ``spectral_radius``."""
    A = rng.normal(size=(order, order))
    return Model(
        A=A * spectral_radius / compute_spectral_radius(A),
        B=rng.normal(size=(order, 1)),
        C=rng.normal(size=(output_count, order)),
        W=_draw_unit_covariance(rng, order),
        V=_draw_unit_covariance(rng, output_count),
        Sigma0=_draw_unit_covariance(rng, order),
    )


@dataclass(frozen=True)
class RandomProblem:
    """A true model and data simulated from it."""

    model: Model
    data: Trajectories


def make_random_problem(seed: int) -> RandomProblem:
    """Draw a model with 1-8 states, 0-3 inputs and 1-3 outputs, and simulate it.

    The data are one long sequence or many short ones. The inputs are white noise or AR(1).
    """
    rng = np.random.default_rng(check_count("seed", seed, 0))
    n, p, q = (int(size) for size in rng.integers([1, 0, 1], [9, 4, 4]))
    model = make_random_system(n, p, q, rng)
    is_single = rng.random() < 0.5
    shape = (1, rng.integers(500, 3000)) if is_single else rng.integers([30, 15], [100, 60])
    u = rng.normal(size=(*shape, p))
    autocorrelation = rng.choice([0.0, 0.9])
    for t in range(1, u.shape[1]):
        u[:, t] = autocorrelation * u[:, t - 1] + np.sqrt(1 - autocorrelation**2) * u[:, t]
    return RandomProblem(model, simulate(model, u[0] if is_single else u, seed=rng))
