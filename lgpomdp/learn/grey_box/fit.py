"""The fit with a prior: the MAP estimate, in the prior's coordinates and the data's units."""

from dataclasses import replace

import numpy as np

from ...errors import Argument, ModelError
from ...linear.model import Model
from ...verdict import CodedWarning, WarningCode
from ..optimisation.dynamics_factor import compress_factor, compute_pole_stds
from ..optimisation.fisher_scoring import FisherScoring
from ..optimisation.posterior import Posterior
from ..optimisation.uncertainty import LaplaceApproximation, compute_wide_start
from ..outcome import GreyBoxDetails, Outcome
from .checks import check_estimates
from .multistart import MapSearch
from .parameter_estimates import collect_estimates, compute_estimate_covariance
from .problem import MapProblem
from .pruning import INCLUSION_PENALTY, prune_states


def _predict_offset_improvement(problem: MapProblem, posterior: Posterior) -> float:
    """The score test: the improvement from freeing the output offsets, to second order."""
    previous = posterior.parameterisation
    extended = problem.build_parameterisation(problem.data, with_offsets=True)
    named = posterior.point[: previous.named_count]
    entries = previous.compute_shared_term(posterior.point)[extended.free_indices]
    roots = posterior.point[previous.coefficient_count :]
    initial = Posterior(extended, np.concatenate([named, entries, roots]))
    optimiser = FisherScoring(initial, problem.options)
    optimiser.run_iteration()
    return optimiser.predicted_improvement


def _fit_output_offsets(search: MapSearch, without_offsets: FisherScoring) -> FisherScoring | None:
    """The fit with free output offsets, if the prior omits them and they are significant."""
    problem = search.problem
    if "output_offset" in problem.means:
        return None
    penalty = INCLUSION_PENALTY + problem.dimensions.q * np.log(len(problem.data.y.values)) / 2
    # If the outputs are far from zero, the fit without offsets may be too poor for a score test.
    y = problem.standardisation.y
    is_test_valid = without_offsets.converged and not (np.abs(y.mean) > y.std).any()
    if is_test_valid and _predict_offset_improvement(problem, without_offsets.iterate) < penalty:
        return None
    with_offsets = search.optimise(with_offsets=True)
    is_significant = with_offsets.iterate.value > without_offsets.iterate.value + penalty
    return with_offsets if is_significant else None


def _build_outcome(
    problem: MapProblem, optimiser: FisherScoring, notes: list[CodedWarning]
) -> Outcome:
    posterior = optimiser.iterate
    # The parameters' errors include the uncertainty of what was pruned. The states' errors do not.
    unpruned = replace(posterior.parameterisation, sparsity_prior=None)
    laplace = LaplaceApproximation(Posterior(unpruned, posterior.point))
    state_errors = LaplaceApproximation(posterior).compute_state_errors()
    estimates = collect_estimates(problem, laplace)
    vector, jacobian = problem.compute_average_system(posterior)
    system = problem.dimensions.split(vector)
    factor = laplace.compute_dynamics_factor(jacobian)
    evaluations = posterior.evaluations if problem.varies_by_sequence else []
    return Outcome(
        model=Model.from_system(system),
        termination=optimiser.termination,
        log_likelihoods=optimiser.log_likelihoods,
        log_likelihood_offset=0.0,
        parameter_count=unpruned.parameter_count,
        pole_stds=compute_pole_stds(system.A, factor),
        dynamics_factor=compress_factor(factor, normalise_entries=True),
        wide_start=compute_wide_start(posterior),
        warnings=(*notes, *check_estimates(problem, estimates, state_errors)),
        grey_box=GreyBoxDetails(
            estimates=tuple(entry.estimate for entry in estimates),
            estimate_covariance=compute_estimate_covariance(estimates, laplace),
            states=problem.prior.states,
            state_errors=state_errors,
            models=tuple(Model.from_system(evaluation.system) for evaluation in evaluations),
        ),
    )


def fit_grey_box(problem: MapProblem) -> Outcome:
    """Maximise the log posterior, add output offsets if significant, and prune the states."""
    search = MapSearch(problem)
    best = search.optimise(with_offsets=False)
    if not np.isfinite(best.iterate.value):
        if problem.options.stable and not problem.prior.model().stable:
            raise ModelError(
                t"{Argument('stable', True)} was given, but the prior's mean is not stable."
            )
        raise ModelError(
            "The Kalman filter diverges at the prior's mean: an unstable state is unobservable, or "
            "the known covariances give an output zero innovation variance."
        )
    notes = []
    if with_offsets := _fit_output_offsets(search, best):
        best = with_offsets
        offsets = ", ".join(f"{offset:.4g}" for offset in best.iterate.system.D[:, -1])
        text = (
            f"The data require output offsets ({offsets}), which the prior does not specify. They "
            "were estimated, so the states are measured from that level. If the states themselves "
            "have a nonzero level, give the prior a state_offset; for a sensor bias, give it an "
            "output_offset."
        )
        notes.append(CodedWarning(text, WarningCode.OUTPUT_OFFSET))
    if best.converged:
        best = prune_states(problem, best)
    return _build_outcome(problem, best, notes)
