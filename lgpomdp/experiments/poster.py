"""Experiments on the poster's method and on the normalised method."""

import functools
import itertools
import time
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import scipy.optimize
from jaxtyping import Float

from .._numerics.context import numerical_context
from .._typing import FloatArray, IndexArray
from ..density import Density, fit_density
from ..density.grid import Grid, compute_normal_pdf
from ..density.mixture import GATE, Mixture
from ..density.observations import read_steps
from ..density.preparation import prepare_training_data
from ..density.pursuit.dictionary import Dictionary
from ..density.pursuit.objective import PenalisedEvaluation, PenalisedProblem
from ..density.pursuit.search import iterate_rounds
from ..density.schema import Method
from ..density.transition import Transition
from ..linear.inference import log_likelihood
from ..linear.model import Model
from ..systems.scalar import BOUNDS, INITIAL_MOMENTS, OBS_STD, get_scalar_system
from .density_scoring import (
    SCORING_GRID,
    SEQUENCE_LENGTH,
    Pdf,
    Scorer,
    build_likelihood,
    build_transition_matrix,
    compute_mutual_information,
)

KALMAN_GRID_BOUNDS = (-4.0, 4.0)  # wide enough that truncation loses no mass
NORMALISED_WEIGHT_TOLERANCE = 1e-6


class DataSet:
    """One seed's training data from a system, and the test data that score a learned density."""

    def __init__(
        self, system_name: str, seed: int, obs_std: float = OBS_STD, sequences: int = 20
    ) -> None:
        self.system_name = system_name
        self.seed = seed
        self.obs_std = obs_std
        self.system = get_scalar_system(system_name)
        self.x, self.z = self.system.simulate(sequences, SEQUENCE_LENGTH, [seed, 0], obs_std)
        self.frame, self.series, _ = prepare_training_data(
            read_steps(self.z, None), obs_std, BOUNDS
        )

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.system, [self.seed, 1], self.obs_std)

    def fit_density(self, method: Method = "normalised", max_atoms: int | None = None) -> Density:
        """Fit a density to the training data."""
        return fit_density(self.z, self.obs_std, BOUNDS, method, max_atoms=max_atoms)

    def build_problem(self) -> PenalisedProblem:
        """The training data and the pursuit's dictionary, in standard units."""
        dictionary = Dictionary.build_overcomplete()
        return PenalisedProblem(self.series, self.frame.standard_bounds, dictionary)

    def restore_pdf(self, mixture: Mixture) -> Pdf:
        """Convert a mixture in standard units to a density in the system's units."""
        frame = self.frame

        def pdf(x: FloatArray, y: FloatArray) -> FloatArray:
            density = mixture.pdf(frame.standardise_values(x), frame.standardise_values(y))
            return density / frame.scale

        return pdf

    def get_atom_shapes(
        self, dictionary: Dictionary, atoms: Sequence[int] | IndexArray
    ) -> Float[np.ndarray, "atoms 4"]:
        """Each atom's centre and width in y, then in x, in the system's units."""
        y_indices, x_indices = dictionary.unravel_atoms(np.asarray(atoms, dtype=int))
        shapes = np.hstack([dictionary.y_factors[y_indices], dictionary.x_factors[x_indices]])
        return self.frame.scale * shapes + self.frame.centre * np.array([1, 0, 1, 0])

    def compute_training_score(self, pdf: Pdf) -> float:
        """The normalised density's log-likelihood on the training data, in nats a step."""
        likelihood = build_likelihood(self.z, self.obs_std)
        return float(likelihood.compute_log_terms(build_transition_matrix(pdf)).mean())

    def compute_dependence(self, pdf: Pdf) -> float:
        """The mutual information of successive states, as a fraction of the true value."""
        occupancy = np.histogram(self.x, SCORING_GRID.cell_count, BOUNDS)[0] / self.x.size
        true_information = compute_mutual_information(self.system.pdf, occupancy)
        return compute_mutual_information(pdf, occupancy) / true_information


def make_data_sets(
    system_names: Iterable[str], seeds: Iterable[int], obs_std: float
) -> list[DataSet]:
    """One data set for each seed, cycling through ``system_names``."""
    pairs = zip(itertools.cycle(system_names), seeds)
    return [DataSet(name, seed, obs_std) for name, seed in pairs]


def compute_kalman_errors(
    z: Float[np.ndarray, "sequences steps"], obs_std: float, cell_counts: Iterable[int]
) -> pd.Series:
    """The grid's error against the Kalman filter of the system "ar", in nats a step.

    The index is the cell width.
    """
    (component,) = get_scalar_system("ar").components
    slope = component.location(np.ones(()))
    std = component.scale(np.ones(()))
    initial_mean, initial_std = INITIAL_MOMENTS
    model = Model(A=slope, C=1, W=std**2, V=obs_std**2, x0=initial_mean, Sigma0=initial_std**2)
    exact_value = log_likelihood(model, z[..., None])
    errors = {}
    for cell_count in cell_counts:
        grid = Grid(*KALMAN_GRID_BOUNDS, cell_count)
        K = grid.cell_width * compute_normal_pdf(grid.points, slope * grid.points[:, None], std)
        value = build_likelihood(z, obs_std, grid).compute_log_terms(K).sum()
        errors[grid.cell_width] = abs(value - exact_value) / z.size
    return pd.Series(errors)


def compare_density_methods(
    data_sets: Iterable[DataSet], settings: Sequence[tuple[Method, int | None]]
) -> pd.DataFrame:
    """Fit each pair of ``method`` and ``max_atoms`` to each data set. One row for each fit."""
    rows = []
    for data in data_sets:
        for method, max_atoms in settings:
            start_time = time.process_time()
            density = data.fit_density(method, max_atoms)
            rows.append(
                {
                    "seconds": time.process_time() - start_time,
                    "system": data.system_name,
                    "seed": data.seed,
                    "method": method,
                    "max_atoms": max_atoms,
                    "atom_count": density.n_atoms,
                    "converged": density.converged,
                    "gap": data.scorer.compute_gap(density.pdf),
                    "training_score": data.compute_training_score(density.pdf),
                    "dependence": data.compute_dependence(density.pdf),
                    "density": density,
                }
            )
    return pd.DataFrame(rows)


def fit_normalised_weights(point: PenalisedEvaluation) -> Mixture:
    """Optimise the weights of the same atoms with no penalty, dividing the density by m(y)."""
    initial = point.build_mixture()
    problem = point.problem

    def scale_weights(log_factors: FloatArray) -> Mixture:
        coefficients = initial.coefficients.copy()
        coefficients[:, GATE, 0] += log_factors
        return initial._replace(coefficients=coefficients)

    def compute_loss(log_factors: FloatArray) -> tuple[float, FloatArray]:
        transition = Transition(scale_weights(log_factors), problem.grid)
        evaluation = problem.likelihood.evaluate(transition.K)
        gradient = transition.pull_back(evaluation.gradient).reshape(-1, 3, 3)[:, GATE, 0]
        return -evaluation.value, -gradient

    result = scipy.optimize.minimize(
        compute_loss,
        np.zeros(initial.atom_count),
        jac=True,
        method="L-BFGS-B",
        tol=NORMALISED_WEIGHT_TOLERANCE,
    )
    return scale_weights(result.x)


def _compute_flat_fraction(point: PenalisedEvaluation) -> float:
    """The fraction of the mass in atoms that are constant in the previous state."""
    dictionary = point.problem.dictionary
    masses = point.weights * point.atom_masses.sum(1)
    y_indices, _ = dictionary.unravel_atoms(point.atoms)
    is_flat = np.isinf(dictionary.y_factors[y_indices, 1])
    return float(masses[is_flat].sum() / masses.sum())


@numerical_context()
def measure_penalty_effect(data: DataSet, max_atoms: int, etas: Iterable[float]) -> pd.DataFrame:
    """Run the pursuit up to each final η, with one row for each (treatment ``"pursuit"``).

    Two more rows keep the atoms of the smallest η and refit only their weights: under the largest
    η (``"fixed_atoms"``), and under exact normalisation (``"normalised"``).
    """
    problem = data.build_problem()
    etas = sorted(etas)
    optima = [list(iterate_rounds(problem, max_atoms, eta))[-1].after for eta in etas]
    mild = optima[0]
    stiff_weights = problem.optimise_weights(mild.atoms, etas[-1], mild.weights).weights
    stiff = problem.evaluate(mild.atoms, etas[-1], stiff_weights)
    treatments = [
        *(("pursuit", point, point.build_mixture()) for point in optima),
        ("fixed_atoms", stiff, stiff.build_mixture()),
        ("normalised", mild, fit_normalised_weights(mild)),
    ]
    rows = []
    for treatment, point, mixture in treatments:
        pdf = data.restore_pdf(mixture)
        rows.append(
            {
                "system": data.system_name,
                "seed": data.seed,
                "treatment": treatment,
                "eta": point.eta,
                "dependence": data.compute_dependence(pdf),
                "gap": data.scorer.compute_gap(pdf),
                "objective": point.value,
                "flat_fraction": _compute_flat_fraction(point),
                "mass": point.mass,
                "pdf": pdf,
            }
        )
    return pd.DataFrame(rows)
