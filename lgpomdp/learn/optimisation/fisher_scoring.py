"""Damped Fisher scoring of a model's log posterior, and the multistart search.

The gradient is always exact. The Fisher information costs many gradients, and differs from the
true curvature along weakly identified directions, so each evaluation serves several BFGS steps.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..options import FitOptions
from .damped import DampedOptimiser, Status
from .damping_options import DampingOptions, SecantOptions
from .posterior import Posterior

# Returns the same model in better conditioned state coordinates.
type Reparameterise = Callable[[Posterior], Posterior]

TOLERANCE = 0.01  # on the predicted improvement, in nats
# On long data a pass is expensive and a fraction of a nat is immaterial, so the tolerance grows in
# proportion to the number of observations above this, up to a limit.
TOLERANCE_OBSERVATION_COUNT = 50_000
MAX_TOLERANCE_FACTOR = 30
STATIONARY_TOLERANCE = 10 * TOLERANCE  # a redundant state makes the information singular
SAME_OPTIMUM_TOLERANCE = 1.0  # nats within which two optima count as the same
REPARAMETERISATION_INTERVAL = 3  # iterations
SECANT = SecantOptions()
# If the information costs no more than the gradient, the BFGS steps begin only at this iteration.
# Scoring that is slower than that has an information that differs from the true curvature.
PLAIN_SCORING_ITERATIONS = 10

# The information is computed from all the data once the recent improvement falls short of the
# prediction from a sample by this factor.
MAX_PREDICTION_RATIO = 1000
MAX_RESTART_DAMPING = 1.0  # when a finished optimiser continues with the exact information

# Far from an optimum the predicted improvement saturates at a fraction of a nat per observation,
# so it is a usable bound only below this many nats per observation.
MAX_RELIABLE_IMPROVEMENT = 0.1
PREDICTED_IMPROVEMENT_FACTOR = 2  # on the prediction, to bound the remaining improvement
RECENT_IMPROVEMENT_FACTOR = 10  # on the improvement over RECENT_ITERATIONS, for the same bound
RECENT_ITERATIONS = 5
WARM_START_WINDOW = 2  # iterations that must improve by SAME_OPTIMUM_TOLERANCE to continue


class FisherScoring(DampedOptimiser[Posterior]):
    """Damped Fisher scoring from one initial point.

    :param target_value: It stops early if the log posterior is not predicted to reach this.
    :param history: The log-likelihoods of the earlier fits that led to ``initial``.
    :param verify_convergence: Whether a stop that is based on sampled information is tested again
        with the exact information.
    :ivar log_likelihoods: ``history``, then the initial value and that after each iteration.
    """

    def __init__(
        self,
        initial: Posterior,
        fit_options: FitOptions,
        reparameterise: Reparameterise | None = None,
        target_value: float = -np.inf,
        *,
        history: Sequence[float] = (),
        verify_convergence: bool = True,
    ) -> None:
        parameterisation = initial.parameterisation
        relative_size = parameterisation.observation_count / TOLERANCE_OBSERVATION_COUNT
        options = DampingOptions(
            tolerance=TOLERANCE * min(max(relative_size, 1), MAX_TOLERANCE_FACTOR),
            stationary_tolerance=STATIONARY_TOLERANCE,
            escape_threshold=SAME_OPTIMUM_TOLERANCE,
            escape_tolerance=TOLERANCE,
            secant=None if parameterisation.groups[0].likelihood.has_free_information else SECANT,
        )
        super().__init__(initial, options, target_value)
        self.log_likelihoods = [*history, initial.log_likelihood]
        self._fit_options = fit_options
        self._reparameterise = reparameterise
        self._verify_convergence = verify_convergence
        self._is_exact = not any(group.likelihood.is_sampled for group in parameterisation.groups)

    def run_iteration(self) -> None:
        if self._reparameterise and self.iteration_count % REPARAMETERISATION_INTERVAL == 0:
            self.iterate = self._reparameterise(self.iterate)
        if self.iteration_count == PLAIN_SCORING_ITERATIONS:
            self.options = replace(self.options, secant=SECANT)
        self._run_scoring_iteration()
        if self._verify_convergence and self.is_finished and not self._is_exact:
            self._is_exact = True
            self._status = Status.RUNNING
            self._damping = min(self._damping, MAX_RESTART_DAMPING)
            self._run_scoring_iteration()

    def _run_scoring_iteration(self) -> None:
        was_stalled = self.is_stalled
        if self._is_exact:
            self._iterate_with(self.iterate.curvature)
        else:
            self._iterate_with(self.iterate.build_quadratic(exact=False).to_curvature())
        if self.is_finished:
            return
        self.log_likelihoods.append(self.iterate.log_likelihood)
        improvement = self.get_recent_improvement(self.options.stall_window)
        if was_stalled or improvement < self.predicted_improvement / MAX_PREDICTION_RATIO:
            self._is_exact = True

    def report_progress(self) -> None:
        order = self.iterate.parameterisation.dimensions.n
        self._fit_options.progress_callback(order, self.predicted_improvement)

    def is_dominated(self, competing_value: float = -np.inf) -> bool:
        """Whether it is predicted to stay below ``competing_value`` or the target value."""
        required_value = max(
            competing_value + SAME_OPTIMUM_TOLERANCE / 2, self.target_value - SAME_OPTIMUM_TOLERANCE
        )
        deficit = required_value - self.iterate.value
        predicted = self.predicted_improvement
        observation_count = self.iterate.parameterisation.observation_count
        is_reliable = predicted < MAX_RELIABLE_IMPROVEMENT * observation_count
        if is_reliable and PREDICTED_IMPROVEMENT_FACTOR * predicted < deficit:
            return True
        return RECENT_IMPROVEMENT_FACTOR * self.get_recent_improvement(RECENT_ITERATIONS) < deficit

    def optimise(
        self, max_iterations: int | None = None, competing_value: float = -np.inf
    ) -> FisherScoring:
        """Run until a stopping rule applies, by default up to the fit's ``max_iterations``."""
        self.run(
            max_iterations or self._fit_options.max_iterations,
            self.report_progress,
            lambda: self.is_dominated(competing_value),
        )
        return self

    def run_alternative_start(self, initial: Posterior) -> tuple[FisherScoring, float]:
        """Optimise from ``initial`` until that is dominated by this optimum.

        :returns: The better optimiser, and the alternative's value minus this one's.
        """
        alternative = FisherScoring(
            initial, self._fit_options, self._reparameterise, self.target_value
        )
        alternative.optimise(competing_value=self.iterate.value)
        difference = alternative.iterate.value - self.iterate.value
        margin = SAME_OPTIMUM_TOLERANCE / 2 if self.converged else 0.0
        return alternative.optimise() if difference > margin else self, difference


def run_warm_start(
    initial: Posterior, options: FitOptions, reparameterise: Reparameterise | None = None
) -> FisherScoring:
    """Optimise roughly, with sampled information, to initialise a later optimiser."""
    optimiser = FisherScoring(initial, options, reparameterise, verify_convergence=False)
    while (
        not optimiser.is_finished
        and optimiser.iteration_count < options.max_iterations
        and optimiser.get_recent_improvement(WARM_START_WINDOW) > SAME_OPTIMUM_TOLERANCE
    ):
        optimiser.run_iteration()
        optimiser.report_progress()
    return optimiser


def run_multistart(
    initial_points: Iterable[Posterior],
    options: FitOptions,
    reparameterise: Reparameterise | None = None,
    *,
    min_confirmations: int = 1,
    target_value: float = -np.inf,
) -> FisherScoring:
    """Optimise from the best initial point, then from the others in order of their value.

    It stops once ``min_confirmations`` others have reached the best optimum. The result's value is
    at least that of every initial point.
    """
    first, *others = sorted(initial_points, key=lambda initial: -initial.value)
    best = FisherScoring(first, options, reparameterise, target_value).optimise()
    confirmation_count = 0
    for initial in others:
        best, difference = best.run_alternative_start(initial)
        if difference > SAME_OPTIMUM_TOLERANCE:
            confirmation_count = 0
        elif difference > -SAME_OPTIMUM_TOLERANCE:
            confirmation_count += 1
        if confirmation_count >= min_confirmations and (best.converged or best.is_dominated()):
            break
    return best
