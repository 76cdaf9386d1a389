"""The MLE and SimReg objectives along one parameter, and their local optima."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import sympy as sp
from jaxtyping import Float

from .._numerics.compilation import jit_with_cache
from .._numerics.context import numerical_context
from .._typing import FloatArray, IndexArray
from ..data.sequences import read_sequences
from ..learn.simreg.objective import Problem, compute_objective
from ..learn.simreg.parameters import Parameters, initialise_parameters
from ..linear.inference import kalman_filter
from ..linear.model import Model
from ..linear.riccati import solve_riccati
from ..linear.simulation import Trajectories, simulate
from ..symbolic import likelihood
from ..systems.benchmark import Benchmark

POLE_GRID = np.linspace(-3, 3, 601)
ANGLE_GRID = np.linspace(-np.pi / 2, np.pi / 2, 601)
MIN_W = 1e-3
OSCILLATOR_POLE_MODULUS = 0.99
OSCILLATOR_PROCESS_VARIANCE = 1e-4
OSCILLATOR_STEP_COUNT = 100
IMPULSE_AMPLITUDE = 3
# The bound on |A| for each suffix of a column of `count_maxima`.
_POLE_LIMITS = {"": np.inf, "_stable": 1}

_compute_objectives = jit_with_cache(
    jax.vmap(compute_objective, (Parameters(0, *[None] * 7), None))
)


@numerical_context()
def _compute_terms(
    A_values: Float[np.ndarray, "k n n"],
    model: Model,
    data: Trajectories,
    A0: Float[np.ndarray, "n n"],
    P: Float[np.ndarray, "n n"],
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
    """Return the log-likelihood and the penalty of eq. 36, for each of ``A_values`` as A."""
    sequences = read_sequences(data.y, data.u)
    parameters, structure = initialise_parameters(
        sequences, A0, model, np.random.default_rng(0), initial={"P": P}, at_rest=True
    )
    parameters = parameters._replace(A=A_values)
    problem = Problem.from_sequences(sequences, structure, A0, 1.0)
    objectives, log_likelihoods = map(np.asarray, _compute_objectives(parameters, problem))
    return log_likelihoods, objectives + log_likelihoods


def find_local_minima(values: Float[np.ndarray, " k"]) -> IndexArray:
    """Return the indices of the values that are less than both neighbours."""
    return 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] < values[2:]))


class ScalarCase(NamedTuple):
    """A scalar system with ``B = C = V = 1``, and a simulation of it with a white input."""

    model: Model
    data: Trajectories

    def build_polynomial(self) -> sp.Poly:
        """Return the squared innovations in A, with the true model's steady-state gain."""
        gain = solve_riccati(self.model).L[0, 0]
        return likelihood.build_squared_error_polynomial(gain, self.data.y[:, 0], self.data.u[:, 0])

    def compute_log_likelihoods(self) -> Float[np.ndarray, " k"]:
        """Return the exact log-likelihood at each A in `POLE_GRID`."""
        identity = np.eye(1)
        A_values = POLE_GRID[:, None, None]
        return _compute_terms(A_values, self.model, self.data, identity, identity)[0]


def draw_scalar_case(rng: np.random.Generator, T: int) -> ScalarCase:
    """Draw A uniformly on (−1, 1) and W log-uniformly on (`MIN_W`, 1), and simulate T + 1 steps."""
    W = 10 ** rng.uniform(np.log10(MIN_W), 0)
    model = Model(A=rng.uniform(-1, 1), B=1, C=1, W=W, V=1, Sigma0=W)
    return ScalarCase(model, simulate(model, rng.standard_normal(T + 1), seed=rng))


def tabulate_polynomials(case: ScalarCase) -> pd.DataFrame:
    """Evaluate the polynomial of each leading part of the data on `POLE_GRID`, less its peak."""
    steady_state = solve_riccati(case.model)
    gain, variance = steady_state.L.item(), steady_state.innovation_covariance.item()
    means = np.zeros_like(POLE_GRID)
    values = np.zeros_like(POLE_GRID)
    tables = []
    for T, (y, u) in enumerate(zip(case.data.y[:, 0], case.data.u[:, 0], strict=True)):
        values = values - (y - means) ** 2 / (2 * variance)
        means = POLE_GRID * (means + gain * (y - means)) + u
        is_maximum = np.isin(np.arange(len(values)), find_local_minima(-values))
        columns = {"polynomial less its peak (nats)": values - values.max()}
        columns["local maximum"] = is_maximum.astype(int)
        tables.append(pd.DataFrame({"T": T, "A": POLE_GRID} | columns))
    return pd.concat(tables[1:])


def count_maxima(lengths: Sequence[int], dataset_count: int, seed: int) -> pd.DataFrame:
    """Count the local maxima in A of the polynomial and the exact likelihood, on random cases."""
    rows = []
    for T in lengths:
        for index in range(dataset_count):
            case = draw_scalar_case(np.random.default_rng([seed, index]), T)
            polynomial = case.build_polynomial()
            maximisers = POLE_GRID[find_local_minima(-case.compute_log_likelihoods())]
            row = {"T": T, "case": case, "degree": polynomial.degree()}
            counts = likelihood.count_minima(polynomial, list(_POLE_LIMITS.values()))
            for (suffix, limit), count in zip(_POLE_LIMITS.items(), counts, strict=True):
                row[f"polynomial{suffix}"] = count
                row[f"exact{suffix}"] = np.sum(np.abs(maximisers) < limit)
            rows.append(row)
    return pd.DataFrame(rows)


def _build_oscillator_dynamics(angle: float | FloatArray) -> Float[np.ndarray, "... 2 2"]:
    """Return a damped rotation by ``angle``. Those of opposite angles are similar."""
    cos = np.cos(angle)
    sin = np.sin(angle)
    rotation = np.moveaxis(np.array([[cos, -sin], [sin, cos]]), (0, 1), (-2, -1))
    return OSCILLATOR_POLE_MODULUS * rotation


def compute_oscillator_terms(
    seed: int, angle: float, prior_angle: float, *, is_impulse: bool
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
    """Return the negative log-likelihood and the penalty at each angle in `ANGLE_GRID`.

    The penalty is the smaller of those for the identity and for a reflection as P. The input is
    an impulse if ``is_impulse``, and white noise otherwise.
    """
    rng = np.random.default_rng(seed)
    W = OSCILLATOR_PROCESS_VARIANCE * np.eye(2)
    model = Model(A=_build_oscillator_dynamics(angle), B=[1, 0], C=[1, 0], W=W, V=1, Sigma0=W)
    if is_impulse:
        u = np.zeros(OSCILLATOR_STEP_COUNT)
        u[0] = IMPULSE_AMPLITUDE
    else:
        u = rng.standard_normal(OSCILLATOR_STEP_COUNT)
    data = simulate(model, u, seed=rng)
    A_values = _build_oscillator_dynamics(ANGLE_GRID)
    A0 = _build_oscillator_dynamics(prior_angle)
    log_likelihoods, identity_penalties = _compute_terms(A_values, model, data, A0, np.eye(2))
    _, reflection_penalties = _compute_terms(A_values, model, data, A0, np.diag([1.0, -1.0]))
    return -log_likelihoods, np.minimum(identity_penalties, reflection_penalties)


def compute_true_penalty(benchmark: Benchmark) -> float:
    """Return the true model's mean penalty per step, at ``P = I`` and ``α = 1``."""
    means = kalman_filter(benchmark.model, benchmark.train.y, benchmark.train.u).means
    return float(((means @ (benchmark.model.A - benchmark.A0).T) ** 2).sum(-1).mean())
