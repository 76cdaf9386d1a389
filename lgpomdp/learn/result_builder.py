"""Evaluate an `Outcome` on its training data, collect the warnings, and build the `Result`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..data.sequences import Sequences
from ..errors import Argument, Message
from ..evaluation.baselines import compare_with_baselines
from ..evaluation.conditioning import get_default_warmup, simulate_outputs
from ..evaluation.diagnostics import run_residual_tests
from ..evaluation.marginals import Marginals
from ..evaluation.one_step import predict_one_step
from ..evaluation.scoring import compute_errors
from ..linear.model import Model
from ..verdict import CodedWarning, WarningCode
from . import model_checks
from .optimisation.dynamics_factor import compute_gain_stds
from .optimisation.stability import MAX_INTEGRATOR_GROWTH
from .options import NOISE_FLOOR
from .outcome import Outcome
from .priors.physical import ParameterPrior
from .result import Result
from .standardisation import Standardisation

# An output is predicted exactly if its innovation std is below this fraction of its std.
EXACT_OUTPUT_RTOL = 30 * NOISE_FLOOR


class TrainingData(NamedTuple):
    """Validated data.

    :ivar copy_count: How many copies of ``sequences`` the caller passed.
    :ivar notes: Warnings from reading and screening the data.
    :ivar index_step: The step of their time index, if they had one.
    :ivar keep_faults: Whether screening was skipped.
    """

    sequences: Sequences
    copy_count: int
    notes: tuple[CodedWarning, ...]
    index_step: float | None
    keep_faults: bool


def _predict_training_data(outcome: Outcome, data: Sequences) -> tuple[float, Marginals]:
    """The log-likelihood and one-step predictions, by each sequence's own model if it has one."""
    if outcome.grey_box and outcome.grey_box.models:
        passes = [
            predict_one_step(model, data.select([index]))
            for index, model in enumerate(outcome.grey_box.models)
        ]
    else:
        passes = [predict_one_step(outcome.model, data)]
    predictions = Marginals(*np.concatenate([marginals[0] for _, marginals in passes], axis=1))
    return sum(log_likelihood for log_likelihood, _ in passes), predictions


def _collect_warnings(
    outcome: Outcome, exact_outputs: list[str], max_length: int
) -> Iterator[CodedWarning]:
    if not outcome.termination.converged:
        yield CodedWarning(
            f"The optimiser did not converge: {outcome.termination.describe()}. A more likely "
            "model may exist, and the standard errors are unreliable.",
            WarningCode.NOT_CONVERGED,
        )
    for column in exact_outputs:
        yield CodedWarning(
            f"Output {column} is predicted almost exactly, as if it had no noise or were computed "
            "from the inputs. The log-likelihood and the standard errors are then unreliable.",
            WarningCode.EXACT_OUTPUT,
        )
    yield from outcome.warnings
    if not isinstance(outcome.model, Model):
        return
    moduli = np.abs(outcome.model.poles)
    lower_bounds = moduli
    # A fit without a prior has already tested each unstable pole against a stable one.
    if outcome.grey_box and outcome.pole_stds is not None:
        lower_bounds = moduli - model_checks.POLE_CONFIDENCE_STDS * outcome.pole_stds[:, 2]
    if (lower_bounds > np.exp(MAX_INTEGRATOR_GROWTH / max_length)).any():
        yield CodedWarning(
            Message(
                t"The model is unstable (a pole has modulus {moduli[0]:.4g}), so its free run "
                t"diverges. That is correct for a plant stabilised by feedback, or for exponential "
                t"growth. If the plant is stable, pass {Argument('stable', True)}."
            ),
            WarningCode.UNSTABLE,
            modulus=float(moduli[0]),
        )


def _run_model_checks(
    outcome: Outcome,
    data: Sequences,
    one_step: Marginals,
    residuals: Float[np.ndarray, "T q"],
    gain_stds: Float[np.ndarray, "q p"] | None,
) -> Iterator[CodedWarning]:
    model = outcome.model
    is_linear = isinstance(model, Model)
    yield from model_checks.find_outliers(residuals, data)
    yield from model_checks.find_nonlinearity(residuals, one_step, data, is_linear=is_linear)
    is_warmup = data.y.positions < max(1, get_default_warmup(model, data))
    # A free run is uninformative for a model that has no input, is unstable or varies by sequence.
    varies_by_sequence = outcome.grey_box and outcome.grey_box.models
    is_stable = model.stable if isinstance(model, Model) else outcome.objective == "simulation"
    has_free_run = bool(model.n_inputs and is_stable and not varies_by_sequence)
    free_run = simulate_outputs(model, data, is_warmup) if has_free_run else None
    errors = compute_errors(data.y, ~is_warmup, one_step, free_run)
    yield from compare_with_baselines(errors, data.y.names, "training", with_free_run=has_free_run)
    if not outcome.grey_box and isinstance(model, Model):
        assert gain_stds is not None and outcome.pole_stds is not None
        yield from model_checks.find_uncertain_gains(
            model, gain_stds, outcome.pole_stds, free_run, data
        )


def _build_history(
    outcome: Outcome, log_likelihood: float, copy_count: int
) -> Float[np.ndarray, "iterations 2"]:
    """Rows of (iteration, log-likelihood). Without an exact offset they end at the final value."""
    offset = outcome.log_likelihood_offset
    if offset is None:
        offset = log_likelihood - outcome.log_likelihoods[-1]
    values = copy_count * (np.array(outcome.log_likelihoods) + offset)
    return np.column_stack([np.arange(len(values)), values])


def build_result(
    outcome: Outcome,
    training: TrainingData,
    standardisation: Standardisation,
    *,
    dt: float | None,
    prior: ParameterPrior | None,
) -> Result[Any]:
    """Test the residuals, and report. ``prior`` is given if the result needs its functions."""
    data = training.sequences
    copy_count = training.copy_count
    log_likelihood, one_step = _predict_training_data(outcome, data)
    residuals = (data.y.values - one_step.mean) / one_step.std
    residual_check = run_residual_tests(residuals, data)
    gain_stds = None
    method = f"nonlinear, by {outcome.objective}"
    if isinstance(outcome.model, Model) and outcome.dynamics_factor is not None:
        gain_stds = compute_gain_stds(outcome.model.system, outcome.dynamics_factor)
        method = "anchored" if outcome.grey_box else "maximum likelihood"

    is_exact = one_step.std.min(0) < EXACT_OUTPUT_RTOL * standardisation.y.std
    exact_outputs = [data.y.describe_column(index) for index in np.flatnonzero(is_exact)]
    warnings = list(training.notes)
    warnings += _collect_warnings(outcome, exact_outputs, int(data.y.lengths.max()))
    if not exact_outputs:
        warnings += residual_check.problems
        warnings += _run_model_checks(outcome, data, one_step, residuals, gain_stds)
    if copy_count > 1:
        text = (
            f"Every sequence was given {copy_count} times. The duplicates add no information, so "
            "the fit ignored them."
        )
        warnings.append(CodedWarning(text, WarningCode.DUPLICATE_SEQUENCES, count=copy_count))

    result = Result(
        model=outcome.model,
        method=method,
        converged=outcome.termination.converged and outcome.is_accurate,
        log_likelihood=copy_count * log_likelihood,
        warnings=warnings,
        history=_build_history(outcome, log_likelihood, copy_count),
        outputs=data.y.names,
        inputs=data.u.names,
        dt=dt or training.index_step,
        index_step=training.index_step,
        keep_faults=training.keep_faults,
        steps=copy_count * len(data.y.values),
        observation_count=copy_count * int(np.isfinite(data.y.values).sum()),
        parameter_count=outcome.parameter_count,
        pole_stds=outcome.pole_stds,
        gain_stds=gain_stds,
        dynamics_factor=outcome.dynamics_factor,
        order_scores=outcome.order_scores,
        residual_tests=residual_check.tests,
        wide_start=outcome.wide_start,
    )
    if (details := outcome.grey_box) is None:
        return result
    return replace(
        result,
        states=details.states,
        estimates=details.estimates,
        estimate_covariance=details.estimate_covariance,
        state_errors=details.state_errors,
        models=details.models,
        prior=prior,
    )
