"""`solve_pomdp` and `plan_policy`: validate the arguments, solve, and collect the warnings."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._typing import FloatArray
from ..data.sequences import as_floats
from ..density import Density, GridModel
from ..errors import InputError, ModelError, check_count, check_positive
from ..verdict import CodedWarning, WarningCode
from .beliefs import condition_beliefs, simulate_beliefs
from .policy import Policy
from .problem import (
    MAX_REWARD,
    Problem,
    Start,
    read_array,
    read_problem,
    validate_discount,
    validate_probabilities,
    validate_sizes,
)
from .progress import ProgressPrinter
from .sensors import DiscreteSensor, GaussianSensor, Sensor
from .solver import INITIAL_BELIEF_COUNT, SolverOptions, solve_problem

DEFAULT_TOLERANCE = 1e-3
DEFAULT_MAX_BELIEFS = 1024
DEFAULT_OPTIONS = SolverOptions(DEFAULT_TOLERANCE, DEFAULT_MAX_BELIEFS, seed=0)
MAX_BELIEF_COUNT = 8192
COVERAGE_RUN_COUNT = 128
MAX_UNCOVERED_FRACTION = 0.05  # above it, the policy has a warning
UNCOVERED_QUANTILES = (0.05, 0.95)  # of the uncovered states, which the warning reports

type Reward = Callable[[FloatArray, int], ArrayLike]


def _read_options(
    tolerance: float, max_beliefs: int, seed: int, progress: bool | None
) -> SolverOptions:
    if check_count("max_beliefs", max_beliefs, INITIAL_BELIEF_COUNT) > MAX_BELIEF_COUNT:
        raise InputError(f"max_beliefs must be at most {MAX_BELIEF_COUNT}, not {max_beliefs}.")
    tolerance = check_positive("tolerance", tolerance)
    seed = check_count("seed", seed, 0)
    return SolverOptions(tolerance, int(max_beliefs), seed, ProgressPrinter(progress))


def _build_policy(
    problem: Problem, start: Start, sensor: Sensor, initial: FloatArray, options: SolverOptions
) -> Policy:
    solution = solve_problem(problem, start, options)
    warnings = []
    if not solution.converged:
        text = (
            f"The solver did not converge within max_beliefs={options.max_beliefs}: its last round "
            "gained more than the tolerance. The bounds still hold."
        )
        warnings.append(CodedWarning(text, WarningCode.NOT_CONVERGED, argument="max_beliefs"))
    return Policy(
        lower_bound=solution.lower_bound,
        upper_bound=solution.upper_bound,
        discount=float(problem.discount),
        converged=solution.converged,
        warnings=warnings,
        belief_count=solution.belief_count,
        uncovered_fraction=None,
        vectors=solution.vectors,
        transitions=problem.transitions,
        sensor=sensor,
        initial_belief=initial,
    )


def solve_pomdp(
    transitions: ArrayLike,
    observations: ArrayLike,
    rewards: ArrayLike,
    discount: float = 0.95,
    initial_belief: ArrayLike | None = None,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    max_beliefs: int = DEFAULT_MAX_BELIEFS,
    seed: int = 0,
    progress: bool | None = None,
) -> Policy:
    """Maximise the discounted reward of a finite POMDP, by point-based value iteration.

    The limits are 2,048 states, 64 actions, 1,024 observations, 2¹⁹ for the product of the three,
    and 2³² for (actions × states)² × observations.

    :param transitions: ``transitions[a, s, t]`` is the probability that action a leads from state s
        to state t.
    :param observations: ``observations[a, t, z]`` is the probability of then observing z.
    :param rewards: ``rewards[a, s]`` is the reward for taking a in s.
    :param discount: The factor on a reward for each step of delay, strictly between 0 and 1.
    :param initial_belief: The distribution of the first state. By default uniform.
    :param tolerance: The solver doubles its sampled beliefs until their mean value rises by less
        than this fraction of the distance between its first two bounds: the value of the best
        constant action, and the fast informed bound.
    :param max_beliefs: The limit on the sampled beliefs, from 64 to 8,192.
    :param seed: The seed with which they are sampled.
    :param progress: Whether to write the bounds to standard error, at most once a second. By
        default only on a terminal, after two seconds.
    :returns: The policy, with a lower and an upper bound on the value of ``initial_belief``.
    :raises InputError: If the shapes disagree or exceed a limit, a row is not a distribution, a
        reward is not finite, or an option is out of range.
    """
    options = _read_options(tolerance, max_beliefs, seed, progress)
    problem = read_problem(transitions, observations, rewards, discount)
    state_count = problem.rewards.shape[1]
    if initial_belief is None:
        initial_belief = np.full(state_count, 1 / state_count)
    belief = read_array("initial_belief", initial_belief, states=state_count)
    belief = validate_probabilities("initial_belief", belief)
    start = Start(belief[None], np.ones(1))
    return _build_policy(problem, start, DiscreteSensor(problem.observations), belief, options)


def _tabulate_rewards(reward: Reward, model: GridModel) -> Float[np.ndarray, "actions states"]:
    if not callable(reward):
        raise InputError(
            f"reward must be a function reward(x, action), not {type(reward).__name__}."
        )
    states = model.states
    rewards = np.empty(model.transitions.shape[:2])
    for action, row in enumerate(rewards):
        name = f"reward(x, {action})"
        try:
            output = reward(states.copy(), action)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"{name} raised {error!r}. It must take an array x of states and an integer action."
            ) from error
        if output is None:
            raise ModelError(f"{name} returned None, but must return the reward of each state.")
        values = as_floats(output, name, ModelError)
        if values.shape not in ((), states.shape):
            raise ModelError(f"{name} has shape {values.shape}, but x has {states.shape}.")
        row[:] = values
        if (is_invalid := ~(np.abs(row) <= MAX_REWARD)).any():
            raise ModelError(
                f"{name} is {row[is_invalid][0]:g} at x={states[is_invalid][0]:g}, but must be "
                f"finite and at most {MAX_REWARD:g} in magnitude."
            )
    return rewards


def build_grid_problem(model: GridModel, reward: Reward, discount: float) -> tuple[Problem, Start]:
    """The POMDP with binned observations, which starts after the first of them."""
    discount = validate_discount(discount)
    bins = GaussianSensor(model.states, model.obs_std).compute_bin_probabilities()
    validate_sizes(len(model.transitions), *bins.shape)
    observations = np.tile(bins, (len(model.transitions), 1, 1))
    problem = Problem(model.transitions, observations, _tabulate_rewards(reward, model), discount)
    beliefs = condition_beliefs(model.initial_belief[None], bins.T)
    return problem, Start(beliefs, model.initial_belief @ bins)


def _check_coverage(
    policy: Policy, problem: Problem, start: Start, model: GridModel, seed: int
) -> Policy:
    """Simulate the policy in its model, and measure how often it leaves what the logs cover."""
    rng = np.random.default_rng(seed)
    initial = start.draw_beliefs(COVERAGE_RUN_COUNT, rng)
    steps = simulate_beliefs(
        problem, initial, lambda _, beliefs: policy.vectors.select_actions(beliefs), rng
    )
    indicators = np.eye(len(model.transitions))
    occupancy = np.zeros(model.is_covered.shape)
    for step, (beliefs, actions) in enumerate(steps):
        occupancy += problem.discount**step * indicators[actions].T @ beliefs
    uncovered = occupancy * ~model.is_covered / occupancy.sum()
    fraction = min(float(uncovered.sum()), 1.0)
    if fraction <= MAX_UNCOVERED_FRACTION:
        return replace(policy, uncovered_fraction=fraction)
    action = int(uncovered.sum(1).argmax())
    low, high = np.quantile(
        model.states, UNCOVERED_QUANTILES, weights=uncovered[action], method="inverted_cdf"
    ).tolist()
    text = (
        f"The policy spends {fraction:.0%} of its discounted steps in states that the logs never "
        f"covered under the action that it takes, mostly action {action} between x={low:.3g} and "
        f"x={high:.3g}. The density is an extrapolation there; log more data in that range."
    )
    warning = CodedWarning(
        text, WarningCode.WEAK_EXCITATION, fraction=fraction, action=action, low=low, high=high
    )
    return replace(policy, uncovered_fraction=fraction, warnings=[*policy.warnings, warning])


def plan_on_grid(
    model: GridModel, reward: Reward, discount: float, options: SolverOptions = DEFAULT_OPTIONS
) -> Policy:
    """`plan_policy` for any model on a grid."""
    problem, start = build_grid_problem(model, reward, discount)
    sensor = GaussianSensor(model.states, model.obs_std)
    policy = _build_policy(problem, start, sensor, model.initial_belief, options)
    if model.is_covered.all():
        return replace(policy, uncovered_fraction=0.0)
    return _check_coverage(policy, problem, start, model, options.seed)


def plan_policy(
    density: Density,
    reward: Reward,
    discount: float = 0.95,
    *,
    cell_count: int | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    max_beliefs: int = DEFAULT_MAX_BELIEFS,
    seed: int = 0,
    progress: bool | None = None,
) -> Policy:
    """Plan a policy for a learned density, with the solver of `solve_pomdp`.

    The state is discretised by `Density.discretise`. The solver rounds observations to at most 64
    bins, each about 0.75 ``obs_std`` wide, but the policy filters the exact ones. Each action
    follows an observation, the first one included.

    :param density: The result of `fit_density`, usually with ``actions``.
    :param reward: ``reward(x, action)`` returns the reward for taking the integer ``action`` in
        each state of the array ``x``, or one number for all.
    :param discount: The factor on a reward for each step of delay, strictly between 0 and 1.
    :param cell_count: The number of cells, as for `Density.discretise`. Raise it if ``reward``
        varies within a cell.
    :param tolerance: As for `solve_pomdp`.
    :param max_beliefs: As for `solve_pomdp`.
    :param seed: As for `solve_pomdp`.
    :param progress: As for `solve_pomdp`.
    :returns: The policy, with bounds on the value of the density's first state. It has a warning if
        the density did not converge, or if over 5% of its steps lie outside what the logs cover.
    :raises InputError: If a reward is not finite, the model exceeds the limits of `solve_pomdp`, or
        an option is out of range.
    """
    if not isinstance(density, Density):
        raise InputError(
            f"density must be the result of fit_density, not {type(density).__name__}. For arrays, "
            "call solve_pomdp."
        )
    options = _read_options(tolerance, max_beliefs, seed, progress)
    policy = plan_on_grid(density.discretise(cell_count), reward, discount, options)
    if density.converged:
        return policy
    text = "The fit of the density did not converge, so the policy may be planned on a poor model."
    warning = CodedWarning(text, WarningCode.NOT_CONVERGED, argument="density")
    return replace(policy, warnings=[warning, *policy.warnings])
