"""Subspace pursuit under an increasing penalty."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._typing import IndexArray
from .dictionary import ATOM_WIDTHS
from .newton import QuadraticModel, Weights
from .objective import PenalisedEvaluation, PenalisedProblem

MAX_COHERENCE = 0.8  # the largest cosine between two candidates of one round
MIN_IMPROVEMENT = 2e-4  # nats a transition, below which a swap is rejected
MAX_ROUNDS = 80
SEARCH_TOLERANCE = 1e-4  # of Newton's method, while the atoms or the penalty may still change
INITIAL_ETA = 10.0
ETA_GROWTH = 2.0
PSEUDOINVERSE_TOLERANCE = 1e-10
MIN_RELATIVE_SCHUR_COMPLEMENT = 1e-6  # relative to the atom's own curvature


def build_eta_schedule(eta: float) -> list[float]:
    """Penalty weights that increase geometrically to ``eta``."""
    increase_count = max(0, math.ceil(math.log(eta / INITIAL_ETA, ETA_GROWTH)))
    return np.geomspace(eta, min(eta, INITIAL_ETA), increase_count + 1)[::-1].tolist()


def predict_gains(point: PenalisedEvaluation) -> Float[np.ndarray, " dictionary"]:
    """The predicted decrease from adding each atom, if the active weights are reoptimised.

    The exact Hessian would take a pass over the data for every atom, so this uses its positive
    semidefinite term: the sum of the outer products of each step's scores.
    """
    problem = point.problem
    y_values = problem.y_values
    x_values = problem.x_values
    # The Hessian's diagonal, and its rows for the active atoms.
    diagonal = point.cell_penalty * np.outer((y_values**2).sum(1), problem.x_masses**2)
    weighted_gradients = np.zeros((len(point.atoms), *point.log_likelihood.K.shape))
    for alpha, u in point.log_likelihood.factors:
        diagonal += ((alpha @ y_values.T) ** 2).T @ (u @ x_values.T) ** 2 / point.transition_count
        scores = (alpha @ point.p.T) * (u @ point.q.T) / point.transition_count
        weighted_gradients += [(alpha.T * score) @ u for score in scores.T]
    rows = point.cell_penalty * (point.atom_masses @ y_values.T)[..., None] * problem.x_masses
    rows = (rows + y_values @ weighted_gradients @ x_values.T).reshape(len(point.atoms), -1)

    active_block = rows[:, point.atoms]
    scale = np.sqrt(np.diag(active_block))[:, None]
    inverse = np.linalg.pinv(
        active_block / scale / scale.T, hermitian=True, rtol=PSEUDOINVERSE_TOLERANCE
    )
    scaled_rows = rows / scale
    schur = diagonal.ravel() - (scaled_rows * (inverse @ scaled_rows)).sum(0)
    schur = np.maximum(schur, MIN_RELATIVE_SCHUR_COMPLEMENT * diagonal.ravel())
    gains = np.minimum(point.dictionary_gradient, 0.0) ** 2 / (2 * schur)
    gains[point.atoms] = 0.0
    return gains


def _compute_cosines(rows: Float[np.ndarray, "n cells"]) -> Float[np.ndarray, "n n"]:
    unit_rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return unit_rows @ unit_rows.T


def select_candidates(point: PenalisedEvaluation, max_count: int) -> IndexArray:
    """Up to ``max_count`` atoms by decreasing gain, whose cosines are within `MAX_COHERENCE`."""
    gains = predict_gains(point)
    y_cosines = _compute_cosines(point.problem.y_values)
    x_cosines = _compute_cosines(point.problem.x_values)
    candidates: list[int] = []
    while len(candidates) < max_count and gains.max() > 0:
        candidates.append(int(gains.argmax()))
        y_index, x_index = divmod(candidates[-1], len(x_cosines))
        gains[np.outer(y_cosines[y_index], x_cosines[x_index]).ravel() > MAX_COHERENCE] = 0.0
    return np.array(candidates, dtype=np.intp)


def prune_weights(model: QuadraticModel, max_atoms: int) -> Weights:
    """Minimise ``model``, then remove atoms by backward elimination until ``max_atoms`` remain."""
    weights = model.find_minimum(np.arange(len(model.target)))
    while len(support := np.flatnonzero(weights)) > max_atoms:
        inverse_diagonal = (np.linalg.inv(np.linalg.qr(model.R[:, support], mode="r")) ** 2).sum(1)
        removal_costs = weights[support] ** 2 / inverse_diagonal
        weights = model.find_minimum(np.delete(support, np.argmin(removal_costs)))
    return weights


def _refit_weights(
    problem: PenalisedProblem, atoms: IndexArray, eta: float, weights: Weights
) -> PenalisedEvaluation:
    """Optimise the weights to `SEARCH_TOLERANCE`, and drop the atoms whose weight is zero."""
    weights = problem.optimise_weights(atoms, eta, weights, SEARCH_TOLERANCE).weights
    return problem.evaluate(atoms[weights > 0], eta, weights[weights > 0])


def swap_atoms(
    point: PenalisedEvaluation, candidates: IndexArray, max_atoms: int
) -> PenalisedEvaluation:
    """Expand, solve and prune, halving the candidates until the exact objective decreases.

    Returns ``point`` itself if no swap decreases it by `MIN_IMPROVEMENT`.
    """
    problem = point.problem
    active_count = len(point.atoms)
    atoms = np.concatenate([point.atoms, candidates])
    expanded = problem.evaluate(atoms, point.eta, np.pad(point.weights, (0, len(candidates))))
    hessian = expanded.compute_hessian(np.arange(len(atoms)))
    candidate_count = len(candidates)
    while candidate_count:
        subset = slice(active_count + candidate_count)
        model = QuadraticModel.from_derivatives(
            expanded.weights[subset], expanded.gradient[subset], hessian[subset, subset]
        )
        weights = prune_weights(model, max_atoms)
        if weights[active_count:].any():
            is_kept = weights > 0
            trial = _refit_weights(problem, atoms[subset][is_kept], point.eta, weights[is_kept])
            if trial.value < point.value - MIN_IMPROVEMENT:
                return trial
        candidate_count //= 2
    return point


class Round(NamedTuple):
    """The objective before and after the swap of one round."""

    before: PenalisedEvaluation
    after: PenalisedEvaluation

    @property
    def has_swapped(self) -> bool:
        return self.after is not self.before


def _select_initial_atoms(problem: PenalisedProblem, max_atoms: int) -> IndexArray:
    """Each action's atoms that are constant in y and widest in x, from the centre outwards."""
    y_factors, x_factors, action_count = problem.dictionary
    widest = np.flatnonzero(x_factors[:, 1] == ATOM_WIDTHS[-1])
    x_indices = widest[np.argsort(np.abs(x_factors[widest, 0]), kind="stable")]
    y_indices = np.flatnonzero(np.isinf(y_factors[:, 1]))
    return (y_indices[:, None] * len(x_factors) + x_indices[: max_atoms // action_count]).ravel()


def iterate_rounds(problem: PenalisedProblem, max_atoms: int, eta: float) -> Iterator[Round]:
    """Pursue ``max_atoms`` atoms until no swap is accepted at the final penalty weight ``eta``."""
    schedule = build_eta_schedule(eta)
    atoms = _select_initial_atoms(problem, max_atoms)
    weights = np.full(len(atoms), problem.dictionary.action_count / len(atoms))
    point = _refit_weights(problem, atoms, schedule[0], weights)
    for round_index in range(MAX_ROUNDS):
        round_eta = schedule[min(round_index, len(schedule) - 1)]
        if round_eta != point.eta:
            point = _refit_weights(problem, point.atoms, round_eta, point.weights)
        result = Round(point, swap_atoms(point, select_candidates(point, max_atoms), max_atoms))
        yield result
        if not result.has_swapped and round_eta == schedule[-1]:
            return
        point = result.after
