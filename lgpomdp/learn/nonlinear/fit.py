"""The fit with a `NonlinearPrior`: the MAP estimate, its uncertainty and its warnings."""

from typing import NamedTuple

import numpy as np

from ...errors import Argument, ModelError
from ...linear.inference import compute_data_log_likelihood
from ...verdict import CodedWarning, WarningCode
from ..grey_box.checks import check_estimates
from ..grey_box.parameter_estimates import compute_estimate_covariance, estimate_named_parameters
from ..optimisation.damped import Termination
from ..optimisation.fisher_scoring import FisherScoring
from ..optimisation.posterior import Posterior
from ..optimisation.uncertainty import LaplaceApproximation, compute_wide_start
from ..outcome import GreyBoxDetails, Outcome
from .problem import NonlinearProblem
from .search import NonlinearSearch
from .uncertainty import compute_sandwich_covariance, inflate_process_noise

# In standard errors. A smaller step would measure the slope at a kink or a singularity.
STATE_PROBE_STEP = 0.2


class Optimum(NamedTuple):
    """The fitted point under the likelihood, and how the optimiser reached it."""

    posterior: Posterior
    laplace: LaplaceApproximation
    termination: Termination
    log_likelihoods: list[float]


def _require_finite(
    search: NonlinearSearch, problem: NonlinearProblem, optimiser: FisherScoring
) -> FisherScoring:
    """Raise, with the function and the step, if the filter fails at every point that was tried."""
    if np.isfinite(optimiser.iterate.value):
        return optimiser
    posterior = search.transfer_point(problem, problem.data, optimiser.iterate)
    text = t"The filter fails for every parameter value that was tried."
    if problem.options.objective == "simulation":
        text += t" If the free run is unstable, use {Argument('objective', 'likelihood')}."
    models = search.build_models(posterior)
    for group, model in zip(posterior.parameterisation.groups, models, strict=True):
        try:
            compute_data_log_likelihood(model, group.likelihood.data)
        except ModelError as cause:
            raise ModelError(text + t" {cause}") from None
    raise ModelError(text)


def _fit_likelihood(search: NonlinearSearch) -> Optimum:
    problem = search.problem
    best = _require_finite(search, problem, search.optimise(problem))
    laplace = LaplaceApproximation(inflate_process_noise(best.iterate, problem.state_scales))
    return Optimum(best.iterate, laplace, best.termination, best.log_likelihoods)


def _fit_simulation(search: NonlinearSearch) -> Optimum:
    """Fit the parameters without process noise, and then the noise with the parameters fixed."""
    problem = search.problem
    noise_free = problem.with_process_noise(np.zeros_like(problem.template.W))
    simulation = _require_finite(search, noise_free, search.optimise(noise_free))
    z_scores = simulation.iterate.coefficients
    fixed = problem.with_fixed_values(z_scores)
    noise = _require_finite(search, fixed, search.run_multistart(fixed, problem.data))
    posterior = search.build_posterior(problem, problem.data, z_scores, noise.iterate.free_system)
    laplace = LaplaceApproximation(posterior)
    inflated = inflate_process_noise(noise.iterate, problem.state_scales)
    laplace.replace_covariance(compute_sandwich_covariance(simulation.iterate, inflated.system))
    termination = noise.termination if simulation.converged else simulation.termination
    return Optimum(posterior, laplace, termination, noise.log_likelihoods)


def fit_nonlinear(problem: NonlinearProblem) -> Outcome:
    """Maximise the objective of ``problem.options``, and assess the estimates."""
    search = NonlinearSearch(problem)
    objective = problem.options.objective
    optimum = _fit_likelihood(search) if objective == "likelihood" else _fit_simulation(search)
    posterior = optimum.posterior
    estimates = list(estimate_named_parameters(problem, optimum.laplace))
    on_subset = problem.build_parameterisation(search.quick_subset, search.substep_count)
    state_errors = optimum.laplace.compute_state_errors(
        Posterior(on_subset, posterior.point), STATE_PROBE_STEP
    )
    warnings = list(check_estimates(problem, estimates, state_errors))
    if not search.is_accurate:
        text = (
            f"The integration is inaccurate even with {search.substep_count} Runge-Kutta substeps "
            "in each step, because the model is stiff or discontinuous. Replace its fastest state "
            "by that state's equilibrium, or smooth the discontinuity."
        )
        warnings.append(CodedWarning(text, WarningCode.INTEGRATION_ERROR))
    named, averaging = problem.build_averaging()
    vector = problem.build_system(named, None, averaging @ posterior.coefficients)
    vector += posterior.parameterisation.compute_shared_term(posterior.point)
    return Outcome(
        model=problem.build_model(vector, search.substep_count),
        objective=objective,
        termination=optimum.termination,
        is_accurate=search.is_accurate,
        log_likelihoods=optimum.log_likelihoods,
        log_likelihood_offset=0.0,
        parameter_count=posterior.parameterisation.parameter_count,
        # A wider margin would move the first linearisations far from the data.
        wide_start=compute_wide_start(posterior, factor=1),
        warnings=tuple(warnings),
        grey_box=GreyBoxDetails(
            estimates=tuple(entry.estimate for entry in estimates),
            estimate_covariance=compute_estimate_covariance(estimates, optimum.laplace),
            states=problem.states,
            state_errors=state_errors,
            models=tuple(search.build_models(posterior)) if problem.varies_by_sequence else (),
        ),
    )
