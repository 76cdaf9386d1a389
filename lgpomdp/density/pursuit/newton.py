"""The 0-bounded Newton method: minimise a smooth function of non-negative weights."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import scipy.optimize
from jaxtyping import Float

from ..._typing import IndexArray

MIN_EIGENVALUE = 1e-8  # of the Hessian, after scaling it to a unit diagonal
MIN_RELATIVE_DIAGONAL = 1e-12  # in that scaling, relative to the largest diagonal entry
ARMIJO_FRACTION = 1e-4  # of the predicted decrease, that a step must achieve
MAX_LINE_SEARCH_STEPS = 40
NNLS_ITERATIONS_PER_WEIGHT = 100

type Weights = Float[np.ndarray, " atoms"]


class Evaluation(Protocol):
    """An objective at one vector of weights."""

    value: float

    @property
    def gradient(self) -> Weights: ...

    def compute_hessian(self, indices: IndexArray) -> Float[np.ndarray, "indices indices"]: ...


class NewtonResult(NamedTuple):
    weights: Weights
    values: list[float]  # the objective at the initial point and after each step
    converged: bool


class QuadraticModel(NamedTuple):
    """The convex model ½ ‖R u − target‖² of an objective, up to a constant."""

    R: Float[np.ndarray, "atoms atoms"]
    target: Weights

    @classmethod
    def from_derivatives(
        cls, weights: Weights, gradient: Weights, hessian: Float[np.ndarray, "atoms atoms"]
    ) -> QuadraticModel:
        """Scale ``hessian`` to a unit diagonal, and replace each eigenvalue by its magnitude."""
        diagonal = np.abs(np.diag(hessian))
        diagonal = np.maximum(diagonal, MIN_RELATIVE_DIAGONAL * diagonal.max())
        scale = np.sqrt(diagonal + np.finfo(float).tiny)
        eigenvalues, eigenvectors = np.linalg.eigh(hessian / np.outer(scale, scale))
        singular_values = np.sqrt(np.maximum(np.abs(eigenvalues), MIN_EIGENVALUE))
        R = singular_values[:, None] * eigenvectors.T * scale
        return cls(R, R @ weights - eigenvectors.T @ (gradient / scale) / singular_values)

    def find_minimum(self, support: IndexArray | slice = slice(None)) -> Weights:
        """The optimal non-negative weights that are zero outside ``support``."""
        columns = self.R[:, support]
        norms = np.linalg.norm(columns, axis=0)
        max_iterations = NNLS_ITERATIONS_PER_WEIGHT * len(norms)
        scaled_weights, _ = scipy.optimize.nnls(
            columns / norms, self.target, maxiter=max_iterations
        )
        weights = np.zeros(self.R.shape[1])
        weights[support] = scaled_weights / norms
        return weights


def run_bounded_newton(
    objective: Callable[[Weights], Evaluation],
    weights: Weights,
    tolerance: float,
    max_iterations: int = 100,
) -> NewtonResult:
    """Search the line to the model's minimum, until the predicted decrease is below tolerance."""
    current = objective(weights)
    values = [current.value]
    for _ in range(max_iterations):
        # A zero weight with a non-negative gradient is fixed for this step, and needs no Hessian.
        free = np.flatnonzero((weights > 0) | (current.gradient < 0))
        if len(free) == 0:
            return NewtonResult(weights, values, converged=True)
        model = QuadraticModel.from_derivatives(
            weights[free], current.gradient[free], current.compute_hessian(free)
        )
        step = np.zeros_like(weights)
        step[free] = model.find_minimum() - weights[free]
        predicted_decrease = -float(current.gradient @ step)
        if predicted_decrease < tolerance:
            return NewtonResult(weights, values, converged=True)
        for step_size in 0.5 ** np.arange(MAX_LINE_SEARCH_STEPS):
            trial_weights = np.maximum(weights + step_size * step, 0.0)
            trial = objective(trial_weights)
            if trial.value <= current.value - ARMIJO_FRACTION * step_size * predicted_decrease:
                break
        else:
            break
        weights = trial_weights
        current = trial
        values.append(current.value)
    return NewtonResult(weights, values, converged=False)
