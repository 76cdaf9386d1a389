"""The estimator behind `fit`: validate, standardise, initialise, optimise and report."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._numerics.context import numerical_context
from ..data.outliers.screening import screen_data
from ..data.sequences import Sequences
from . import data_checks
from .black_box.fit import fit_black_box
from .black_box.problem import BlackBoxProblem
from .black_box.projection import fit_projected, needs_projection
from .black_box.projection_problem import ProjectionProblem
from .grey_box.fit import fit_grey_box
from .grey_box.problem import MapProblem
from .nonlinear.fit import fit_nonlinear
from .nonlinear.problem import NonlinearProblem
from .options import FitOptions, Objective
from .outcome import Outcome
from .priors import AnyPrior
from .priors.nonlinear import NonlinearPrior
from .priors.physical import ParameterPrior
from .progress import ProgressLine
from .result import Result
from .result_builder import TrainingData, build_result
from .standardisation import Standardisation, standardise_data

type Problem = MapProblem | NonlinearProblem | ProjectionProblem | BlackBoxProblem


def _validate_data(
    data: Sequences, *, has_prior: bool, keep_duplicates: bool, keep_faults: bool
) -> TrainingData:
    """Check the size, remove repeated sequences, and mask faults."""
    data_checks.validate_size(data, has_prior=has_prior)
    sequences = data
    copy_count = 1
    if not keep_duplicates:
        sequences, copy_count = data_checks.remove_duplicate_sequences(data)
    notes = list(data.warnings)
    if not keep_faults:
        sequences, screening_notes = screen_data(sequences)
        notes += screening_notes
    data_checks.validate_outputs_observed(sequences)
    return TrainingData(sequences, copy_count, tuple(notes), data.dt, keep_faults)


def _initialise_problem(
    standardisation: Standardisation, prior: AnyPrior | None, options: FitOptions
) -> Problem:
    """Select the method, and set up the regressions that give it scales and initial points."""
    if isinstance(prior, NonlinearPrior):
        return NonlinearProblem(prior, standardisation, options)
    if prior is not None:
        return MapProblem(prior, standardisation, options)
    if needs_projection(standardisation.original, options.order_limit):
        return ProjectionProblem(standardisation, options)
    return BlackBoxProblem(standardisation, options)


def _optimise_problem(problem: Problem) -> Outcome:
    match problem:
        case MapProblem():
            return fit_grey_box(problem)
        case NonlinearProblem():
            return fit_nonlinear(problem)
        case ProjectionProblem():
            return fit_projected(problem)
        case BlackBoxProblem():
            return fit_black_box(problem)


@numerical_context()
def estimate_model(
    data: Sequences,
    *,
    prior: AnyPrior | None,
    order: int | None,
    max_order: int,
    dt: float | None,
    V: str | ArrayLike,
    W: str | ArrayLike,
    feedthrough: bool | None,
    stable: bool,
    keep_faults: bool,
    max_iterations: int,
    objective: Objective,
    progress: bool | None,
) -> Result[Any]:
    """Fit a model to ``data``. The other arguments are those of `lgpomdp.fit`, validated."""
    named_prior = prior if isinstance(prior, ParameterPrior) else None
    varies_by_sequence = named_prior is not None and named_prior.varies
    with ProgressLine(progress) as progress_line, np.errstate(all="ignore"):
        options = FitOptions(
            order=order,
            max_order=max_order,
            W=W,
            V=V,
            feedthrough=feedthrough,
            stable=stable,
            max_iterations=max_iterations,
            objective=objective,
            progress_callback=progress_line.report_iteration,
            status_callback=progress_line.report_status,
        )
        training = _validate_data(
            data,
            has_prior=prior is not None,
            keep_duplicates=varies_by_sequence,
            keep_faults=keep_faults,
        )
        standardisation = standardise_data(training.sequences)
        data_checks.validate_training_data(standardisation)
        problem = _initialise_problem(standardisation, prior, options)
        outcome = _optimise_problem(problem)
        kept_prior = (
            named_prior if varies_by_sequence or isinstance(prior, NonlinearPrior) else None
        )
        return build_result(outcome, training, standardisation, dt=dt, prior=kept_prior)
