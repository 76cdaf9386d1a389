"""Turn an initial system into an initial point, by tuning its initial state and covariances."""

import numpy as np

from ..._numerics.linalg import symmetrise
from ..._typing import FloatArray
from ...data.sequences import Sequences
from ...kalman.system import Dimensions, System
from ..optimisation.parameterisation import Parameterisation
from ..optimisation.posterior import Posterior

MIN_DISTINCT_FIRST_STEPS = 10  # to estimate Sigma0, and at least 2 (n + p + q)
MIN_FIRST_OUTPUT_SINGULAR_VALUE = 1e-7
SIGMA0_RIDGE = 1e-3  # as a multiple of W
SHRINK_FACTOR = 8
MAX_SHRINK_STEPS = 6
MIN_SHRINK_IMPROVEMENT = 1  # nats


def needs_burn_in(data: Sequences, dimensions: Dimensions) -> bool:
    """Whether the sequences' first steps are too few, or too similar, to estimate ``Sigma0``."""
    starts = data.y.starts
    first_steps = np.hstack([data.y.values[starts], data.u.values[starts]])
    first_steps = np.unique(first_steps[np.isfinite(first_steps).all(1)], axis=0)
    if len(first_steps) < max(MIN_DISTINCT_FIRST_STEPS, 2 * sum(dimensions)):
        return True
    first_steps -= first_steps.mean(0)
    first_steps /= np.abs(first_steps).max(0).clip(1e-300)
    y, u = np.split(first_steps, [dimensions.q], axis=1)
    residuals = y - u @ np.linalg.lstsq(u, y)[0]
    return bool(np.linalg.svd(residuals, compute_uv=False)[-1] < MIN_FIRST_OUTPUT_SINGULAR_VALUE)


def _update_initial_state(
    parameterisation: Parameterisation, coefficients: FloatArray, system: System
) -> tuple[FloatArray, System]:
    """One EM step for ``x0`` and ``Sigma0``, from the diffuse ``Sigma0`` of ``system``."""
    has_free_Sigma0 = any(free.name == "Sigma0" for free in parameterisation.covariances)
    if not (has_free_Sigma0 or len(parameterisation.free_indices)):
        return coefficients, system
    dimensions = parameterisation.dimensions
    diffuse = system.Sigma0
    point = parameterisation.build_point(coefficients, system)
    shared_term = parameterisation.compute_shared_term(point)
    shared_term[dimensions.slices.Sigma0] = diffuse.ravel()
    score = np.zeros(dimensions.total)
    for group in parameterisation.groups:
        vector = group.build_system(point[group.named_indices]) + shared_term
        score += group.likelihood.evaluate(vector, dimensions).compute_gradient()
    if not np.isfinite(score).all():
        return coefficients, system
    sequence_count = sum(len(group.likelihood.data.y.lengths) for group in parameterisation.groups)
    mean_score = dimensions.split(score / sequence_count)

    free_indices = parameterisation.free_indices
    unconstrained_step = np.zeros(dimensions.total)
    unconstrained_step[dimensions.slices.x0] = diffuse @ mean_score.x0
    step = np.zeros(dimensions.total)
    step[free_indices] = unconstrained_step[free_indices]
    coefficients = coefficients.copy()
    coefficients[parameterisation.entry_slice] += step[free_indices]
    x0_step = step[dimensions.slices.x0]
    Sigma0 = diffuse + 2 * diffuse @ mean_score.Sigma0 @ diffuse - np.outer(x0_step, x0_step)
    return coefficients, system._replace(Sigma0=symmetrise(Sigma0) + SIGMA0_RIDGE * system.W)


def prepare_initial_point(
    parameterisation: Parameterisation, coefficients: FloatArray, system: System, *, shrink: bool
) -> Posterior:
    """Build an initial point from ``coefficients`` and the covariances of ``system``.

    :param system: Only its ``W``, ``V`` and ``Sigma0`` are read. ``Sigma0`` should be diffuse.
    :param shrink: Whether to divide ``W`` and ``Sigma0`` by `SHRINK_FACTOR` while that improves the
        value. Regressions overestimate both, and Fisher scoring only halves them per iteration.
    """
    coefficients, system = _update_initial_state(parameterisation, coefficients, system)
    best = Posterior(parameterisation, parameterisation.build_point(coefficients, system))
    if not shrink:
        return best
    for name in (free.name for free in parameterisation.covariances if free.name != "V"):
        for _ in range(MAX_SHRINK_STEPS):
            shrunk = system._replace(**{name: getattr(system, name) / SHRINK_FACTOR})
            trial = Posterior(parameterisation, parameterisation.build_point(coefficients, shrunk))
            if not trial.value > best.value + MIN_SHRINK_IMPROVEMENT:
                break
            system = shrunk
            best = trial
    return best
