"""Warnings for a model that is less accurate than a baseline, or whose bands are too narrow."""

from collections.abc import Iterator, Sequence

from ..verdict import CodedWarning, WarningCode
from .scoring import ErrorTable, Evaluation

MAX_LAST_VALUE_RATIO = 1.05  # one-step RMSE over the RMSE of repeating the last value
MAX_FREE_RUN_RATIO = 1.5  # free-run RMSE over the output's standard deviation
MIN_ONE_STEP_COVERAGE = 0.85
MIN_FREE_RUN_COVERAGE = 0.5
MIN_VALIDATION_STEPS = 50


def compare_with_baselines(
    errors: ErrorTable, names: Sequence[str], subset: str, *, with_free_run: bool = True
) -> Iterator[CodedWarning]:
    """Warn where a baseline is more accurate. ``subset`` names the steps, such as "held-out"."""
    for i, name in enumerate(names):
        if errors.one_step[i] > MAX_LAST_VALUE_RATIO * errors.last_value[i]:
            yield CodedWarning(
                f"On the {subset} steps, repeating the last {name!r} is more accurate than the "
                f"model: its RMSE is {errors.last_value[i]:.3g}, against {errors.one_step[i]:.3g}.",
                WarningCode.WORSE_THAN_LAST_VALUE,
                output=name,
            )
        if with_free_run and errors.free_run[i] > MAX_FREE_RUN_RATIO * errors.output_std[i]:
            yield CodedWarning(
                f"On the {subset} steps, the free run of {name!r} has an RMSE of "
                f"{errors.free_run[i]:.3g}, more than its std of {errors.output_std[i]:.3g}. Do "
                "not use the model for long horizons.",
                WarningCode.FREE_RUN_ERROR,
                output=name,
            )


def check_coverage(errors: ErrorTable, names: Sequence[str], subset: str) -> Iterator[CodedWarning]:
    """Warn where too few values lie in a 95% band."""
    for i, name in enumerate(names):
        if (coverage := errors.one_step_coverage[i]) < MIN_ONE_STEP_COVERAGE:
            band = "one step ahead: the system may have changed, or the model is overfitted"
        elif (coverage := errors.free_run_coverage[i]) < MIN_FREE_RUN_COVERAGE:
            band = "of the free run: that band is too narrow for long horizons"
        else:
            continue
        yield CodedWarning(
            f"Only {coverage:.0%} of the {subset} values of {name!r} lie in the 95% band {band}.",
            WarningCode.LOW_COVERAGE,
            output=name,
            coverage=float(coverage),
        )


def check_evaluation(evaluation: Evaluation, subset: str) -> list[CodedWarning]:
    """Run both checks on steps that the model was not fitted to, if there are enough."""
    score = evaluation.score
    if score.steps < MIN_VALIDATION_STEPS:
        text = (
            f"Only {score.steps} {subset} steps were scored, too few to check the model (the "
            f"minimum is {MIN_VALIDATION_STEPS})."
        )
        return [CodedWarning(text, WarningCode.NOT_VALIDATED)]
    return [
        *compare_with_baselines(evaluation.errors, score.outputs, subset),
        *check_coverage(evaluation.errors, score.outputs, subset),
    ]
