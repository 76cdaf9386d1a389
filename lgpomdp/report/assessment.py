"""Decide whether a new log still fits a saved model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..evaluation.baselines import check_evaluation
from ..evaluation.conditioning import ScreenedPrediction
from ..evaluation.diagnostics import ResidualTest, run_residual_tests
from ..evaluation.marginals import Marginals
from ..evaluation.one_step import ModelOrModels
from ..evaluation.scoring import Score, evaluate_steps
from ..verdict import CodedWarning, Verdict, WarningCode, compute_verdict
from .filtering import FilteredLog

MIN_OBSERVED_STEPS = 10  # after the warm-up, for a verdict
MAX_RELATIVE_SIMULATION_ERROR = 0.25  # free-run RMSE over the output's standard deviation
MIN_SIMULATION_COVERAGE = 0.25  # fraction of the values inside the 95% band of the free run

_HEADLINES = {
    Verdict.SOUND: "The data still fit the model.",
    Verdict.DOUBTFUL: "The data fit the model only in part.",
    Verdict.UNCHECKED: "Too few outputs were observed to tell whether the data fit.",
}


class Assessment(NamedTuple):
    """The checks of a model on a new log."""

    is_misfit: bool
    warnings: list[CodedWarning]
    score: Score | None  # None if too few steps were observed
    tests: tuple[ResidualTest, ...]
    free_run: Marginals | None  # None if it overflows

    @property
    def verdict(self) -> Verdict:
        return compute_verdict(self.warnings, was_tested=self.score is not None)

    @property
    def headline(self) -> str:
        return "The data no longer fit the model." if self.is_misfit else _HEADLINES[self.verdict]


def _is_misfit(tests: Sequence[ResidualTest], score: Score) -> bool:
    """Whether a variance test failed, or another test of an output with an inaccurate free run.

    Real runs always differ slightly, so a failed test alone is not sufficient.
    """
    is_accurate = score.free_run_rmse <= MAX_RELATIVE_SIMULATION_ERROR * score.output_std
    is_accurate &= score.free_run_coverage >= MIN_SIMULATION_COVERAGE
    return any(
        test.failed and (test.kind == "size" or not is_accurate[score.outputs.index(test.output)])
        for test in tests
    )


def _find_stuck_sensors(notes: Sequence[CodedWarning]) -> list[CodedWarning]:
    """Warn of each stuck segment. It is masked, so no residual test can detect it."""
    return [
        CodedWarning(
            f"The sensor of {note.fields['column']!r} was stuck for {note.fields['count']:,} "
            "step(s), on which the model could not be checked.",
            WarningCode.STUCK_SENSOR,
            **note.fields,
        )
        for note in notes
        if note.fields.get("kind") == "stuck"
    ]


def assess_log(
    model: ModelOrModels, filtered: FilteredLog, training_tests: Sequence[ResidualTest]
) -> Assessment:
    """Score the observed steps after the warm-up, and test the residuals."""
    log = filtered.log
    y = log.data.y.values
    is_scored = ~filtered.is_warmup & np.isfinite(y).any(1)
    prediction = ScreenedPrediction(log.data, filtered.log_likelihood, filtered.one_step)
    evaluation = evaluate_steps(model, prediction, is_scored)
    has_faulty_sensor = any(note.code is WarningCode.FAULTY_SENSOR for note in log.notes)
    warnings = _find_stuck_sensors(log.notes)
    if evaluation.score.steps < MIN_OBSERVED_STEPS:
        return Assessment(has_faulty_sensor, warnings, None, (), evaluation.free_run)
    residuals = (y - filtered.one_step.mean) / filtered.one_step.std
    check = run_residual_tests(residuals, log.data, training_tests)
    return Assessment(
        is_misfit=has_faulty_sensor or _is_misfit(check.tests, evaluation.score),
        warnings=[*warnings, *check.problems, *check_evaluation(evaluation, "new")],
        score=evaluation.score,
        tests=check.tests,
        free_run=evaluation.free_run,
    )
