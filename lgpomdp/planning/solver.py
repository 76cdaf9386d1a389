"""Point-based value iteration on a set of beliefs that doubles until the values stop changing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._numerics.context import numerical_context
from .arrays import MAX_SWEEP_COUNT
from .beliefs import Actions, compute_horizon, simulate_beliefs
from .lower_bound import AlphaVectors, compute_blind_vectors, improve_vectors
from .problem import Beliefs, Problem, Start
from .progress import Progress
from .upper_bound import compute_informed_bound, tighten_bound

INITIAL_BELIEF_COUNT = 64
MAX_BACKUP_COUNT = 100  # in one round
# Until the end of a round, a controller's evaluation has about so many multiplications.
EVALUATION_SIZE = 2**28
MIN_SWEEP_COUNT = 4
BELIEF_DECIMALS = 4  # beliefs that agree to so many decimals are duplicates
MIN_RUN_COUNT = 64
CANDIDATES_PER_BELIEF = 8  # simulated steps for each belief that is added
REPEAT_PROBABILITY = 0.7  # of a random action, during exploration
CONTINUED_FRACTION = 0.25  # of the runs, which begin at a sampled belief and so pass the horizon
MAX_MATCHING_SIZE = 2**33  # points × samples × actions × observations × states, of the upper bound
MIN_RELATIVE_RANGE = 1e-9  # of the values' magnitude, so that a tolerance exceeds rounding errors
# The fraction of the tolerance for one backup or one fixed-point iteration. A backup's gain may
# recur at every later step, so the fraction is also at most a multiple of 1 − discount.
STEP_TOLERANCE_FRACTION = 0.25
STEP_TOLERANCE_FACTOR = 5.0


class SolverOptions(NamedTuple):
    """The validated options of `solve_pomdp`."""

    tolerance: float
    max_beliefs: int
    seed: int
    report_progress: Callable[[Progress], object] | None = None  # called after each backup


class Solution(NamedTuple):
    """The vectors of a finite-state controller, with bounds on the value of the start."""

    vectors: AlphaVectors
    lower_bound: float
    upper_bound: float
    belief_count: int
    converged: bool


class _Solver:
    """The sampled beliefs, of which the first are those of the start, and the bounds at them."""

    def __init__(self, problem: Problem, start: Start, options: SolverOptions) -> None:
        self.problem = problem
        self.start = start
        self.options = options
        self.rng = np.random.default_rng(options.seed)
        self.beliefs = start.beliefs
        self.vectors = self.controller = compute_blind_vectors(problem)
        rewards = problem.rewards
        min_range = MIN_RELATIVE_RANGE * np.abs(rewards).max() / (1 - problem.discount)
        informed_tolerance = options.tolerance * max(np.ptp(rewards), min_range)
        self.informed_values = compute_informed_bound(problem, informed_tolerance)
        self.optimistic_vectors = AlphaVectors(self.informed_values.T, np.arange(len(rewards)))
        self.informed_bound = self.evaluate_start(self.optimistic_vectors)
        self.tolerance = options.tolerance * max(self.informed_bound - self.lower_bound, min_range)
        fraction = min(STEP_TOLERANCE_FRACTION, STEP_TOLERANCE_FACTOR * (1 - problem.discount))
        self.step_tolerance = fraction * self.tolerance

    def evaluate_start(self, vectors: AlphaVectors) -> float:
        return float(self.start.probabilities @ vectors.compute_values(self.start.beliefs))

    @property
    def lower_bound(self) -> float:
        return self.evaluate_start(self.controller)

    def _simulate_candidates(self, run_count: int) -> tuple[Beliefs, Float[np.ndarray, " beliefs"]]:
        """The beliefs of runs that explore for some steps, each with its log discount factor.

        A run follows the lower or the upper bound, apart from one interval of random actions.
        """
        problem = self.problem
        rng = self.rng
        horizon = compute_horizon(problem.discount)
        action_count = len(problem.rewards)
        first_steps = np.floor((horizon / 2) ** rng.random(run_count)) - 1
        last_steps = first_steps + (horizon / 2) ** rng.random(run_count) - 1
        is_optimistic = rng.random(run_count) < 0.5
        random_actions = rng.integers(action_count, size=run_count)

        def select_actions(step: int, beliefs: Beliefs) -> Actions:
            is_drawn = rng.random(run_count) > REPEAT_PROBABILITY
            random_actions[is_drawn] = rng.integers(action_count, size=is_drawn.sum())
            actions = self.optimistic_vectors.select_actions(beliefs)
            actions[~is_optimistic] = self.vectors.select_actions(beliefs[~is_optimistic])
            return np.where((first_steps <= step) & (step < last_steps), random_actions, actions)

        initial = self.start.draw_beliefs(run_count, rng)
        is_continued = rng.random(run_count) < CONTINUED_FRACTION
        initial[is_continued] = rng.choice(self.beliefs, is_continued.sum())
        steps = simulate_beliefs(problem, initial, select_actions, rng)
        candidates = np.concatenate([beliefs for beliefs, _ in steps])
        return candidates, np.repeat(np.log(problem.discount) * np.arange(horizon), run_count)

    def add_beliefs(self, count: int) -> None:
        """Add up to ``count`` distinct beliefs, drawn by their discounted frequency."""
        horizon = compute_horizon(self.problem.discount)
        run_count = max(MIN_RUN_COUNT, CANDIDATES_PER_BELIEF * count // horizon)
        candidates, log_weights = self._simulate_candidates(run_count)
        order = np.argsort(-log_weights - self.rng.gumbel(size=len(candidates)))
        beliefs = np.concatenate([self.beliefs, candidates[order]])
        hashes = (beliefs.round(BELIEF_DECIMALS) * self.rng.random(beliefs.shape[1])).sum(1)
        indices = np.sort(np.unique(hashes, return_index=True)[1])
        new_indices = indices[indices >= len(self.beliefs)][:count]
        self.beliefs = np.concatenate([self.beliefs, beliefs[new_indices]])

    def _back_up(self, max_sweep_count: int) -> bool:
        """Improve the vectors once. Return whether the new controller was fully evaluated."""
        self.vectors, controller, is_evaluated = improve_vectors(
            self.problem, self.vectors, self.beliefs, self.step_tolerance, max_sweep_count
        )
        self.controller = max(controller, self.controller, key=self.evaluate_start)
        if report_progress := self.options.report_progress:
            report_progress(Progress(len(self.beliefs), self.lower_bound, self.informed_bound))
        return is_evaluated

    def iterate_backups(self) -> bool:
        """Back up until the values settle. Return whether they gained at most the tolerance."""
        sweep_count = EVALUATION_SIZE // (len(self.beliefs) * self.problem.transitions.size)
        sweep_count = min(max(sweep_count, MIN_SWEEP_COUNT), MAX_SWEEP_COUNT)
        initial_value = value = self.vectors.compute_values(self.beliefs).mean()
        for _ in range(MAX_BACKUP_COUNT):
            is_evaluated = self._back_up(sweep_count)
            previous_value = value
            value = self.vectors.compute_values(self.beliefs).mean()
            if value - previous_value <= self.step_tolerance:
                break
        if not is_evaluated:
            self._back_up(MAX_SWEEP_COUNT)
        gain = self.vectors.compute_values(self.beliefs).mean() - initial_value
        return bool(gain <= self.tolerance)

    def compute_upper_bound(self) -> float:
        """Tighten the informed bound at the earlier half of the beliefs, within a limit on work."""
        state_count = self.beliefs.shape[1]
        start_count = len(self.start.beliefs)
        count = max(len(self.beliefs) // 2, INITIAL_BELIEF_COUNT)
        while (count + state_count) * count * self.problem.observations.size > MAX_MATCHING_SIZE:
            count //= 2
        beliefs = self.beliefs[: max(count, start_count)]
        values = tighten_bound(self.problem, self.informed_values, beliefs, self.step_tolerance)
        return float(self.start.probabilities @ values[:start_count])


@numerical_context()
def solve_problem(problem: Problem, start: Start, options: SolverOptions) -> Solution:
    """Double the beliefs until that gains less than the tolerance, or up to ``max_beliefs``."""
    solver = _Solver(problem, start, options)
    target_count = INITIAL_BELIEF_COUNT
    while True:
        solver.add_beliefs(max(min(target_count, options.max_beliefs) - len(solver.beliefs), 0))
        converged = solver.iterate_backups()
        if target_count >= options.max_beliefs or (
            converged and target_count > INITIAL_BELIEF_COUNT
        ):
            break
        target_count *= 2
    lower_bound = solver.lower_bound
    upper_bound = max(solver.compute_upper_bound(), lower_bound)  # they may cross by rounding
    return Solution(solver.controller, lower_bound, upper_bound, len(solver.beliefs), converged)
