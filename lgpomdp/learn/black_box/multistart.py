"""The unrestricted fit of one order, from several initial points."""

import numpy as np

from ..._numerics.linalg import compute_spectral_radius
from ...kalman.system import System, flatten_system
from ..initialisation import subspace
from ..initialisation.preparation import prepare_initial_point
from ..initialisation.windows import WindowMoments, find_window_starts
from ..optimisation.balancing import balance_states
from ..optimisation.fisher_scoring import FisherScoring, run_multistart, run_warm_start
from ..optimisation.parameterisation import Parameterisation
from ..optimisation.posterior import Posterior
from .problem import BlackBoxProblem

MIN_ARX_WINDOWS_PER_REGRESSOR = 2
MIN_DECAY_RATE = 1e-9  # bounds the time constant of an integrator or an unstable mode

# The block size for downsampling leaves at least these numbers of blocks.
MIN_BLOCKS_PER_TIME_CONSTANT = 5
MIN_BLOCKS_PER_SEQUENCE = 40  # in the longest sequence
MIN_BLOCK_COUNT = 150
MIN_BLOCK_SIZE = 3
BLOCK_SIZE_RATIO = 5  # between consecutive initial points
MIN_TIME_CONSTANTS_PER_SEQUENCE = 10  # bounds the time constant of a replaced mode


def _build_initial_point(
    parameterisation: Parameterisation, system: System, *, shrink: bool = False
) -> Posterior:
    entries = flatten_system(system)[parameterisation.free_indices]
    return prepare_initial_point(parameterisation, entries, system, shrink=shrink)


def _build_cva_points(problem: BlackBoxProblem, order: int) -> list[Posterior]:
    parameterisation = problem.build_parameterisation(order, problem.stages[0])
    return [
        _build_initial_point(parameterisation, system, shrink=True)
        for system in problem.estimate_cva_systems(order)
    ]


def find_best_cva_point(problem: BlackBoxProblem, order: int) -> Posterior:
    """The most likely of the CVA initial points, in standardised units."""
    return max(_build_cva_points(problem, order), key=lambda point: point.value)


def _estimate_arx_system(problem: BlackBoxProblem, order: int) -> System | None:
    """With the most lags that ``order`` and the amount of data allow, or None if that is zero."""
    for lag_count in range(order // problem.q, 0, -1):
        min_window_count = MIN_ARX_WINDOWS_PER_REGRESSOR * lag_count * (problem.p + problem.q)
        if len(find_window_starts(problem.data, lag_count + 1)) >= min_window_count:
            windows = WindowMoments(problem.data, lag_count + 1)
            return subspace.estimate_arx_system(windows, order, problem.has_feedthrough)
    return None


def _to_initial_system(fitted: Posterior) -> System:
    """A fitted system, with a diffuse ``Sigma0`` that covers the range of its states."""
    state_moments = fitted.evaluations[0].compute_state_moments()[:-1, :-1]
    return fitted.system._replace(Sigma0=fitted.system.Sigma0 + state_moments)


def _search_slow_modes(problem: BlackBoxProblem, best: FisherScoring) -> FisherScoring:
    """Try further initial points if a mode's time constant is long compared with the horizon.

    Several slow modes are easily estimated as one, and the redundant state then fits noise.
    """
    order = best.iterate.parameterisation.dimensions.n
    time_constant = 1 / max(1 - compute_spectral_radius(best.iterate.system.A), MIN_DECAY_RATE)
    block_size = int(
        min(
            time_constant / MIN_BLOCKS_PER_TIME_CONSTANT,
            problem.max_length / MIN_BLOCKS_PER_SEQUENCE,
            len(problem.data.y.values) / MIN_BLOCK_COUNT,
        )
    )
    if block_size < MIN_BLOCK_SIZE or order == 1:
        return best
    parameterisation = problem.build_parameterisation(order, problem.stages[0])
    while block_size >= MIN_BLOCK_SIZE:
        system = subspace.estimate_downsampled_system(
            problem.data, order, problem.has_feedthrough, block_size, problem.horizon
        )
        initial = _build_initial_point(parameterisation, system, shrink=True)
        best, _ = best.run_alternative_start(initial)
        block_size //= BLOCK_SIZE_RATIO
    pole = np.exp(-2 / min(time_constant, problem.max_length / MIN_TIME_CONSTANTS_PER_SEQUENCE))
    system = subspace.replace_weakest_mode(_to_initial_system(balance_states(best.iterate)), pole)
    return best.run_alternative_start(_build_initial_point(parameterisation, system))[0]


def fit_order(
    problem: BlackBoxProblem,
    order: int,
    lower_order_fit: Posterior | None = None,
    target_value: float = -np.inf,
) -> FisherScoring:
    """Maximise the likelihood at ``order``.

    :param lower_order_fit: Gives one more initial point.
    :param target_value: The fit stops early if it is not predicted to reach this log-likelihood.
    """
    options = problem.options
    baselines = []  # systems that the fit must be at least as likely as
    if arx_system := _estimate_arx_system(problem, order):
        baselines.append(arx_system)
    if lower_order_fit:
        baselines.append(subspace.add_states(_to_initial_system(lower_order_fit), order))

    first_stage, *later_stages = problem.stages
    parameterisation = problem.build_parameterisation(order, first_stage)
    baseline_points = (_build_initial_point(parameterisation, system) for system in baselines)
    best = run_multistart(
        [*_build_cva_points(problem, order), *baseline_points],
        options,
        balance_states,
        target_value=-np.inf if later_stages else target_value,
    )
    best = _search_slow_modes(problem, best)

    for data in later_stages:
        parameterisation = problem.build_parameterisation(order, data)
        system = _to_initial_system(best.iterate)
        if data is problem.data:
            systems = [system, *baselines]
            points = (_build_initial_point(parameterisation, system) for system in systems)
            initial = max(points, key=lambda point: point.value)
            best = FisherScoring(initial, options, balance_states, target_value).optimise()
        else:
            initial = _build_initial_point(parameterisation, system)
            best = run_warm_start(initial, options, balance_states)
    return best
