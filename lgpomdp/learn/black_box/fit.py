"""The fit without a prior: select the order, restrict the optimum, and restore the data's units."""

from collections.abc import Iterator

import numpy as np

from ...errors import Argument, Message
from ...verdict import CodedWarning, WarningCode
from .. import data_checks
from ..optimisation.dynamics_factor import (
    compress_factor,
    compute_pole_stds,
    remove_similarity_directions,
)
from ..optimisation.uncertainty import compute_wide_start
from ..outcome import Outcome
from .order_selection import OrderSelection, select_order
from .problem import BlackBoxProblem, count_identifiable_parameters
from .restricted_fit import RestrictedFit
from .restrictions import restrict_fit

RECOMMENDED_OBSERVATIONS_PER_PARAMETER = 5


def _collect_data_warnings(fit: RestrictedFit) -> Iterator[CodedWarning]:
    problem = fit.problem
    u = problem.data.u
    yield from data_checks.find_redundant_inputs(problem.data)
    if fit.restriction.rest_input is None:  # from rest, one step excites every mode
        yield from data_checks.find_weak_excitation(problem.data, fit.order)
    parameter_count = problem.count_parameters(fit.order)
    if problem.observation_count < RECOMMENDED_OBSERVATIONS_PER_PARAMETER * parameter_count:
        yield CodedWarning(
            f"There are only {problem.observation_count} observed values for {parameter_count} "
            "parameters, so the model may be overfitted.",
            WarningCode.FEW_OBSERVATIONS,
        )
    for index in problem.collinear_inputs:
        yield CodedWarning(
            f"Input {u.describe_column(index)} is exactly collinear with the outputs. If a "
            "controller sets it, the data identify only the closed loop, and the poles are not the "
            "plant's: add an independent excitation signal to the input.",
            WarningCode.CLOSED_LOOP_ONLY,
            input=u.names[index],
        )
    if problem.options.feedthrough is not None:
        return
    for index in np.flatnonzero(problem.has_feedback).tolist():
        text = Message(
            t"Input {u.describe_column(index)} responds to the outputs. Under feedback, "
            t"feedthrough cannot be distinguished from the controller, so its column of D is fixed "
            t"at zero. If the input does affect the outputs in the same step, pass "
            t"{Argument('feedthrough', True)}. If the controller reads sensors that are not among "
            t"the outputs, add them: without them the plant is not identifiable."
        )
        yield CodedWarning(text, WarningCode.FEEDBACK, input=u.names[index])


def _collect_restriction_warnings(
    fit: RestrictedFit, stability_loss: float
) -> Iterator[CodedWarning]:
    if fit.restriction.rest_input is not None:
        yield CodedWarning(
            "The data determine the DC gains only if the plant was at rest under the first input. "
            "They are consistent with that, so the fit assumes it. If it was not at rest, record a "
            "longer baseline.",
            WarningCode.ASSUMED_REST,
        )
    if drift_count := fit.restriction.drift_count:
        yield CodedWarning(
            f"The {drift_count} slowest state(s) have no significant response to the inputs, and "
            "were fitted as a drift. If the inputs do drive them, the DC gains omit their "
            "contribution: record for longer.",
            WarningCode.ASSUMED_DRIFT,
            state_count=drift_count,
        )
    if stability_loss > 0:
        text = Message(
            t"{Argument('stable', True)} was given, but the log-likelihood of an unstable model is "
            t"higher by {stability_loss:.3g}."
        )
        yield CodedWarning(text, WarningCode.STABILITY_CONFLICT, nats=stability_loss)


def build_outcome(fit: RestrictedFit, stability_loss: float, selection: OrderSelection) -> Outcome:
    """Convert the output of `restrict_fit` to the data's units, with its uncertainty."""
    problem = fit.problem
    factor = compress_factor(remove_similarity_directions(fit.system, fit.dynamics_factor))
    return Outcome(
        model=fit.model,
        termination=fit.optimiser.termination,
        log_likelihoods=fit.optimiser.log_likelihoods,
        log_likelihood_offset=problem.standardisation.log_jacobian,
        parameter_count=count_identifiable_parameters(
            problem.data, fit.order, problem.V, fit.restriction
        ),
        pole_stds=compute_pole_stds(fit.system.A, fit.dynamics_factor),
        dynamics_factor=problem.standardisation.restore_dynamics_factor(factor),
        wide_start=compute_wide_start(fit.posterior),
        warnings=(
            *selection.warnings,
            *_collect_data_warnings(fit),
            *_collect_restriction_warnings(fit, stability_loss),
        ),
        order_scores=selection.order_scores,
    )


def fit_black_box(problem: BlackBoxProblem) -> Outcome:
    selection = select_order(problem)
    fit, stability_loss = restrict_fit(RestrictedFit(problem, selection.optimiser))
    return build_outcome(fit, stability_loss, selection)
