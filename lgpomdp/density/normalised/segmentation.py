"""The initial mixture: an optimal piecewise quadratic regression on the previous state.

Greedy splitting from one atom can end in a local optimum for a map with several extrema. This
search over the breakpoints is exhaustive.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._typing import FloatArray
from ..grid import Grid
from ..likelihood import GridMatrix
from ..mixture import GATE, LOG_STD, MEAN, Coefficients, build_quadratic_basis

MIN_SEGMENT_CELLS = 3
GATE_SLOPE = 20.0  # of the log-odds between neighbouring segments
REGRESSION_RIDGE = 1e-4
PRIOR_VARIANCE = 0.1  # of one pseudo-observation, so that an empty segment's variance is not zero
PENALTY_GROWTH = 1.5  # the factor on the penalty while there are too many segments
BROAD_ATOM_WEIGHT = 0.03


class _Regressions(NamedTuple):
    """A quadratic regression for each range of cells ``start:end``."""

    transition_count: Float[np.ndarray, "start end"]
    quadratic: Float[np.ndarray, "start end 3"]
    variance: Float[np.ndarray, "start end"]


def _sum_ranges(rows: FloatArray) -> FloatArray:
    """The sum of ``rows[start:end]`` for every ``start`` and ``end``."""
    cumulative = np.concatenate([np.zeros_like(rows[:1]), rows.cumsum(0)])
    index = np.arange(len(cumulative))
    return cumulative[np.maximum.outer(index, index)] - cumulative[:, None]


def _fit_regressions(counts: GridMatrix, grid: Grid) -> _Regressions:
    x = grid.points
    basis = build_quadratic_basis(x).T
    gram = _sum_ranges(counts.sum(1)[:, None, None] * basis[:, :, None] * basis[:, None])
    cross_products = _sum_ranges((counts @ x)[:, None] * basis)
    total_squares = _sum_ranges(counts @ x**2)
    quadratic = np.linalg.solve(gram + REGRESSION_RIDGE * np.eye(3), cross_products[..., None])
    quadratic = quadratic[..., 0]
    transition_count = gram[..., 0, 0]
    residual_squares = (total_squares - (quadratic * cross_products).sum(-1)).clip(0)
    variance = (residual_squares + PRIOR_VARIANCE) / (transition_count + 1) + grid.resolution**2
    return _Regressions(transition_count, quadratic, variance)


def _find_breakpoints(cost: Float[np.ndarray, "start end"]) -> list[int]:
    """The path of minimum cost from the first index to the last, by dynamic programming."""
    path_costs = np.full(len(cost), np.inf)
    path_costs[0] = 0.0
    paths = {0: [0]}
    for end in range(MIN_SEGMENT_CELLS, len(cost)):
        candidates = (path_costs + cost[:, end])[: end - MIN_SEGMENT_CELLS + 1]
        path_costs[end] = candidates.min()
        paths[end] = [*paths[int(candidates.argmin())], end]
    return paths[len(cost) - 1]


def fit_segments(counts: GridMatrix, grid: Grid, penalty: float, max_atoms: int) -> Coefficients:
    """Fit one atom to each of at most ``max_atoms`` segments, at ``penalty`` nats a segment."""
    regressions = _fit_regressions(counts, grid)
    cost = regressions.transition_count * np.log(regressions.variance) / 2
    while len(breakpoints := np.array(_find_breakpoints(cost + penalty))) - 1 > max_atoms:
        penalty *= PENALTY_GROWTH
    segments = (breakpoints[:-1], breakpoints[1:])
    coefficients = np.zeros((len(breakpoints) - 1, 3, 3))
    coefficients[:, MEAN] = regressions.quadratic[segments]
    coefficients[:, LOG_STD, 0] = np.log(regressions.variance[segments]) / 2
    borders = grid.low + grid.cell_width * breakpoints[1:-1]
    coefficients[1:, GATE, :2] = GATE_SLOPE * np.cumsum([-borders, np.ones_like(borders)], 1).T
    coefficients[:, GATE] -= coefficients[:, GATE].mean(0)
    return coefficients


def fit_shared_segments(
    counts: Float[np.ndarray, "actions cells cells"], grid: Grid, penalty: float, max_atoms: int
) -> Float[np.ndarray, "actions atoms 3 3"]:
    """Fit the same atoms to all actions, apart from one shift of the next state for each action."""
    x = grid.points
    visit_counts = counts.sum(2) + REGRESSION_RIDGE
    # Least squares for E[x | y, a] = f(y) + shift[a], with f eliminated.
    fractions = visit_counts / visit_counts.sum(0)
    sums = counts @ x
    gram = np.diag(visit_counts.sum(1)) - visit_counts @ fractions.T
    gram += REGRESSION_RIDGE * np.eye(len(gram))
    shifts = np.linalg.solve(gram, sums.sum(1) - fractions @ sums.sum(0))
    distances = np.abs((x - shifts[:, None]).clip(x[0], x[-1])[..., None] - x) / grid.cell_width
    pooled_counts = (counts @ (1 - distances).clip(0)).sum(0)  # moved by linear interpolation
    shared = fit_segments(pooled_counts, grid, penalty, max_atoms)
    coefficients = np.tile(shared, (len(counts), 1, 1, 1))
    coefficients[:, :, MEAN, 0] += shifts[:, None]
    return coefficients


def append_broad_atom(coefficients: Coefficients, counts: GridMatrix, grid: Grid) -> Coefficients:
    """Add an atom with the moments of all next states, and a small weight after every state.

    It absorbs rare jumps, which would otherwise distort the segments' atoms into a local optimum.
    """
    x = grid.points
    basis = build_quadratic_basis(x)
    visit_counts = counts.sum(1) + REGRESSION_RIDGE
    total_gate = np.logaddexp.reduce(coefficients[:, GATE] @ basis)
    next_counts = counts.sum(0) + REGRESSION_RIDGE
    mean = np.average(x, weights=next_counts)
    variance = np.average((x - mean) ** 2, weights=next_counts) + grid.resolution**2
    atom = np.zeros((1, 3, 3))
    atom[0, GATE] = np.polynomial.polynomial.polyfit(x, total_gate, 2, w=np.sqrt(visit_counts))
    atom[0, :, 0] += np.log(BROAD_ATOM_WEIGHT), mean, np.log(variance) / 2
    return np.concatenate([coefficients, atom])
