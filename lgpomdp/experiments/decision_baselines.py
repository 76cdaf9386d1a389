"""Two standard models with actions and unknown noise, against which `fit_density` is compared."""

import math

import numpy as np
import scipy.ndimage
from jaxtyping import Float, Int

from .._numerics.context import numerical_context
from ..density import Density, GridModel
from ..density.estimate import compute_background_weight
from ..density.grid import STANDARD_GRID, Grid
from ..density.likelihood import Likelihood, normalise_rows
from ..density.mixture import Mixture
from ..density.normalised.posterior import Posterior, maximise_posterior
from ..density.normalised.search import (
    FINAL_TOLERANCE,
    MAX_FINAL_ITERATIONS,
    MAX_FINAL_NOISE_DAMPING,
)
from ..density.observations import read_steps
from ..density.preparation import INITIAL_NOISE_FRACTION, prepare_training_data
from ..learn.optimisation.damped import Curvature
from ..systems.scalar import BOUNDS

# A linear atom has only the constant and slope of its mean, and the constant of its log σ.
IS_LINEAR_COEFFICIENT = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 0]], dtype=bool)
INITIAL_LINEAR_ATOM = np.array([[0.0, 0.0, 0.0], [0.0, 0.5, 0.0], [-1.5, 0.0, 0.0]])
# Baum-Welch's settings with the lowest mean gap over the three tasks, on a seed of its own. A high
# initial noise level and early stopping smooth the matrices better than a filter does.
BAUM_WELCH_CELL_COUNT = 32
BAUM_WELCH_ITERATION_COUNT = 15
BAUM_WELCH_SMOOTHING = 0.0  # the standard deviation of the filter on the counts, in cells
BAUM_WELCH_NOISE_FACTOR = 2.0
BAUM_WELCH_PSEUDOCOUNT = 1e-4

type Batch = Float[np.ndarray, "sequences steps"]
type ActionBatch = Int[np.ndarray, "sequences steps"]


class _LinearPosterior(Posterior):
    """One atom for each action, of which only the linear coefficients are free."""

    @property
    def curvature(self) -> Curvature:
        full = super().curvature
        assert full.damping_matrix is not None
        is_free = np.append(np.tile(IS_LINEAR_COEFFICIENT.ravel(), len(self.mixtures)), True)
        indices = np.flatnonzero(is_free[: len(full.matrix)])
        block = np.ix_(indices, indices)
        basis = np.eye(len(is_free))[:, indices]
        return Curvature(full.matrix[block], full.damping_matrix[block], basis)


@numerical_context()
def fit_linear_models(z: Batch, actions: ActionBatch) -> Density:
    """Fit x = a + b y + N(0, σ²) for each action, and the observation noise."""
    frame, series, warnings = prepare_training_data(read_steps(z, actions), None, BOUNDS)
    grid = STANDARD_GRID.refine()
    weight = compute_background_weight(series)
    mixture = Mixture(INITIAL_LINEAR_ATOM[None], frame.standard_bounds, grid.resolution, weight)
    initial = _LinearPosterior(
        (mixture,) * series.action_count, Likelihood(series, grid), with_noise=True
    )
    posterior, termination = maximise_posterior(
        initial, FINAL_TOLERANCE, MAX_FINAL_ITERATIONS, initial_damping=MAX_FINAL_NOISE_DAMPING
    )
    return Density(
        method="normalised",
        converged=termination.converged,
        warnings=warnings,
        obs_std=frame.scale * posterior.obs_std,
        obs_std_error=None,
        frame=frame,
        mixtures=posterior.mixtures,
        initial=series.initial,
        cells=grid.cell_count,
        visit_counts=posterior.transition_counts.sum(2),
    )


@numerical_context()
def fit_baum_welch(
    z: Batch,
    actions: ActionBatch,
    cell_count: int = BAUM_WELCH_CELL_COUNT,
    iteration_count: int = BAUM_WELCH_ITERATION_COUNT,
    smoothing: float = BAUM_WELCH_SMOOTHING,
    noise_factor: float = BAUM_WELCH_NOISE_FACTOR,
) -> GridModel:
    """EM on free transition matrices and the noise level, with optional smoothing of the counts.

    It starts from uniform matrices, and ``noise_factor`` times an upper bound on the noise level.
    """
    frame, series, _ = prepare_training_data(read_steps(z, actions), None, BOUNDS)
    series = series._replace(obs_std=series.obs_std * noise_factor / INITIAL_NOISE_FRACTION)
    grid = Grid(*frame.standard_bounds, cell_count)
    transitions = np.full((series.action_count, cell_count, cell_count), 1 / cell_count)
    observed_count = np.count_nonzero(~np.isnan(series.z))
    for _ in range(iteration_count):
        likelihood = Likelihood(series, grid)
        evaluation = likelihood.evaluate(transitions.reshape(-1, cell_count), with_noise=True)
        counts = transitions * evaluation.gradient.reshape(transitions.shape)
        counts = scipy.ndimage.gaussian_filter(counts, smoothing, axes=(1, 2))
        transitions = normalise_rows(counts + BAUM_WELCH_PSEUDOCOUNT)
        factor = math.sqrt(1 + evaluation.noise_gradient / observed_count)
        series = series._replace(obs_std=factor * likelihood.emission_std)
    return GridModel(
        states=frame.restore_values(grid.points),
        transitions=transitions,
        initial_belief=grid.discretise_gaussian(*series.estimate_initial_state().initial),
        obs_std=frame.scale * series.obs_std,
        is_covered=np.ones(transitions.shape[:2], dtype=bool),
    )
