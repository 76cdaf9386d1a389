"""The poster's objective in the weights v: f(vᵀφ) + (η/2) ∫ (m(y) − 1)² dy."""

import functools

import numpy as np
from jaxtyping import Float

from ..._typing import IndexArray
from ..estimate import compute_background_weight
from ..grid import STANDARD_GRID
from ..likelihood import Likelihood
from ..mixture import Mixture
from ..series import ObservationSeries
from .dictionary import Dictionary
from .newton import NewtonResult, Weights, run_bounded_newton

DEFAULT_TOLERANCE = 1e-6  # nats a transition
MIN_PROBABILITY = 1e-12  # added to K, so that the objective is finite for any weights
MAX_CELL_COUNT = 64
MAX_RELATIVE_CELL_WIDTH = 1.4  # relative to obs_std or the narrowest atom, whichever is smaller


class PenalisedProblem:
    """Data and a dictionary on one grid."""

    def __init__(
        self, series: ObservationSeries, bounds: tuple[float, float], dictionary: Dictionary
    ) -> None:
        self.bounds = bounds
        self.dictionary = dictionary = dictionary.repeat_for_actions(series.action_count)
        min_std = min(series.obs_std, dictionary.x_factors[:, 1].min())
        self.grid = STANDARD_GRID.refine_to_width(MAX_RELATIVE_CELL_WIDTH * min_std, MAX_CELL_COUNT)
        self.likelihood = Likelihood(series, self.grid)
        # The factors on the grid, as rows. Those in x are probabilities of cells.
        self.y_values, x_densities = dictionary.evaluate_factors(self.grid.points)
        self.x_values = x_densities * self.grid.cell_width
        self.x_masses = dictionary.compute_masses(bounds)

    def evaluate(self, atoms: IndexArray, eta: float, weights: Weights) -> PenalisedEvaluation:
        """The objective with ``weights`` on the dictionary's atoms of index ``atoms``."""
        return PenalisedEvaluation(self, atoms, eta, weights)

    def optimise_weights(
        self, atoms: IndexArray, eta: float, weights: Weights, tolerance: float = DEFAULT_TOLERANCE
    ) -> NewtonResult:
        """Solve the poster's restricted master problem: the optimal weights of ``atoms``."""
        return run_bounded_newton(functools.partial(self.evaluate, atoms, eta), weights, tolerance)


class PenalisedEvaluation:
    """The objective at one vector of weights. Its derivatives are computed on demand."""

    def __init__(
        self, problem: PenalisedProblem, atoms: IndexArray, eta: float, weights: Weights
    ) -> None:
        self.problem = problem
        self.atoms = atoms
        self.eta = eta
        self.weights = weights
        self.transition_count = problem.likelihood.transition_count
        # η times the quadrature weight. The penalty is a mean over the actions.
        self.cell_penalty = eta * problem.grid.cell_width / problem.dictionary.action_count

        y_indices, x_indices = problem.dictionary.unravel_atoms(atoms)
        self.p = problem.y_values[y_indices]  # on the grid, atom i is p[i] q[i]ᵀ
        self.q = problem.x_values[x_indices]
        self.atom_masses = self.p * problem.x_masses[x_indices, None]
        self.mass = weights @ self.atom_masses
        K = (weights * self.p.T) @ self.q + MIN_PROBABILITY
        self.log_likelihood = problem.likelihood.evaluate(K)
        penalty = self.cell_penalty * float(((self.mass - 1) ** 2).sum()) / 2
        self.value = penalty - self.log_likelihood.value / self.transition_count

    @functools.cached_property
    def dictionary_gradient(self) -> Float[np.ndarray, " dictionary"]:
        """The derivative with respect to the weight of every atom of the dictionary."""
        problem = self.problem
        data_term = problem.y_values @ self.log_likelihood.gradient @ problem.x_values.T
        penalty_term = np.outer(problem.y_values @ (self.mass - 1), problem.x_masses)
        return (self.cell_penalty * penalty_term - data_term / self.transition_count).ravel()

    @property
    def gradient(self) -> Weights:
        return self.dictionary_gradient[self.atoms]

    def compute_hessian(self, indices: IndexArray) -> Float[np.ndarray, "indices indices"]:
        """The Hessian with respect to ``weights[indices]``."""
        data_term = self.log_likelihood.compute_hessian(self.p[indices], self.q[indices])
        masses = self.atom_masses[indices]
        return self.cell_penalty * masses @ masses.T - data_term / self.transition_count

    def build_mixture(self, action: int = 0) -> Mixture:
        """The density of ``action``, divided by its mass."""
        problem = self.problem
        background_weight = compute_background_weight(problem.likelihood.series)
        weights = self.weights * (problem.dictionary.get_actions(self.atoms) == action)
        return problem.dictionary.build_mixture(
            self.atoms, weights, problem.bounds, background_weight
        )
