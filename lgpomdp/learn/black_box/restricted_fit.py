"""An optimum of a fit without a prior, which can be refitted under another restriction."""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from ...kalman.system import System
from ...linear.model import Model
from ..optimisation.balancing import balance_states
from ..optimisation.dynamics_factor import compute_gain_stds, compute_resolvent
from ..optimisation.fisher_scoring import FisherScoring
from ..optimisation.posterior import Posterior
from ..optimisation.uncertainty import LaplaceApproximation
from .problem import BlackBoxProblem, Restriction

TRIAL_ITERATIONS = 25  # within which a restricted fit must pass its test


class RestrictedFit:
    """An optimum under a `Restriction`, by default that of the unrestricted fit.

    :ivar system: In standardised units, without the noise floor and the burn-in covariance.
    """

    def __init__(
        self,
        problem: BlackBoxProblem,
        optimiser: FisherScoring,
        restriction: Restriction | None = None,
    ) -> None:
        self.problem = problem
        self.optimiser = optimiser
        self.restriction = restriction or Restriction(problem.has_feedthrough)
        self.posterior = optimiser.iterate
        self.log_likelihood = self.posterior.log_likelihood
        self.system = self.posterior.free_system

    @property
    def order(self) -> int:
        return len(self.system.A)

    @cached_property
    def model(self) -> Model:
        """The fitted model in the data's units."""
        return self.problem.restore_model(self.posterior.system, self.restriction)

    @cached_property
    def dynamics_factor(self) -> Float[np.ndarray, "n+q n+p r"]:
        """In standardised units, including the directions of a change of coordinates."""
        return LaplaceApproximation(self.posterior).compute_dynamics_factor()

    @cached_property
    def gain_error(self) -> float:
        """The largest std of a DC gain, relative to its output's largest gain or to its std."""
        system = self.system
        gains = (system.C @ compute_resolvent(system.A) @ system.B + system.D)[:, :-1]
        stds = compute_gain_stds(system, self.dynamics_factor)
        input_ranges = np.ptp(self.problem.data.u.values, axis=0)
        responses = np.abs(gains * input_ranges).max(1, initial=0, keepdims=True).clip(1)
        return float((stds * input_ranges / responses).max(initial=0))

    def refit(
        self, restriction: Restriction, systems: list[System], max_loss: float
    ) -> RestrictedFit | None:
        """Optimise under ``restriction``, from the best of ``systems``.

        :returns: None if the log-likelihood falls by more than ``max_loss``.
        """
        problem = self.problem
        parameterisation = problem.build_parameterisation(self.order, problem.data, restriction)
        initial = max(
            (Posterior.from_system(parameterisation, system) for system in systems),
            key=lambda posterior: posterior.value,
        )
        if not np.isfinite(initial.value):
            return None
        min_log_likelihood = self.log_likelihood - max_loss
        # The objective includes the barrier, so the target allows for twice its initial value.
        barrier_value = min(initial.value - initial.log_likelihood, 0.0)
        optimiser = FisherScoring(
            initial,
            problem.options,
            None if restriction.drift_count else balance_states,
            min_log_likelihood + 2 * barrier_value,
            history=self.optimiser.log_likelihoods,
        )
        max_iterations = problem.options.max_iterations
        for iteration_limit in (min(TRIAL_ITERATIONS, max_iterations), max_iterations):
            if optimiser.optimise(iteration_limit).iterate.log_likelihood < min_log_likelihood:
                return None
        return RestrictedFit(problem, optimiser, restriction)
