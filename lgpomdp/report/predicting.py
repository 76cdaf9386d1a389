"""``lgpomdp predict``: filter and forecast a new log, and report whether it fits the model."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from .._storage.output_directory import check_output_directory
from .._storage.staging import stage_directory
from ..data.clock import steps_differ
from ..errors import DataError
from ..evaluation.marginals import DEFAULT_LEVEL, Marginals, get_normal_quantile
from ..evaluation.one_step import ModelOrModels
from ..learn.result import Result
from ..loading import load_result
from ..tables import Log, Reading, read_log, write_table
from ..verdict import CodedWarning, WarningCode
from .assessment import Assessment, assess_log
from .filtering import FilteredLog, filter_log, get_state_columns
from .limits import validate_order
from .terminal import convert_warnings
lazy from .figures import Panel
lazy from .page import render_page

OUTPUT_FILES = ("predictions.csv", "predictions.html")


def _read_matching_log(result: Result, path: Path, reading: Reading) -> Log:
    """Read a log with the fit's defaults, and validate its time step against the model's."""
    reading = replace(reading, keep_faults=reading.keep_faults or result.keep_faults)
    if reading.time is None and reading.step is None:
        reading = replace(reading, time=result.time)
    log = read_log([path], reading)
    if log.dt and result.dt and steps_differ(log.dt, result.dt, len(log.places)):
        raise DataError(
            f"{path} has a time step of {log.dt:g}, but the model was fitted at {result.dt:g}. "
            f"If the unit is the same and the file only skips samples, pass --step {result.dt:g}."
        )
    notes = log.notes
    if log.dt and not result.dt:
        text = f"The model has no time step, so this file's {log.dt:g} cannot be checked."
        notes += (CodedWarning(text, WarningCode.READING),)
    return replace(log, dt=log.dt or result.dt, notes=notes)


def _build_table(
    result: Result, filtered: FilteredLog, free_run: Marginals | None, level: float
) -> tuple[list[str], Float[np.ndarray, "steps columns"]]:
    """Return the column names and the values of ``predictions.csv``."""
    predictions = {"predicted": filtered.one_step}
    if free_run:
        predictions["free run"] = free_run
    arrays_by_suffix = {"": filtered.log.data.y.values}
    for label, prediction in predictions.items():
        lower, upper = prediction.compute_band(level)
        arrays_by_suffix[f" {label}"] = prediction.mean
        arrays_by_suffix[f" {label} low"] = lower
        arrays_by_suffix[f" {label} high"] = upper
    names = []
    columns = []
    for index, output in enumerate(result.outputs):
        for suffix, array in arrays_by_suffix.items():
            names.append(output + suffix)
            columns.append(array[:, index])
    return names + get_state_columns(result), np.column_stack([*columns, *filtered.states])


def _render_report(
    result: Result, filtered: FilteredLog, assessment: Assessment, model_path: Path
) -> bytes:
    panels = [Panel("One step ahead, and forecast where there are no data", filtered.one_step)]
    if assessment.free_run and result.inputs:
        panels.append(Panel("Free run, from the inputs alone", assessment.free_run))
    return render_page(
        "predict",
        result,
        filtered,
        panels,
        score=assessment.score,
        tests=assessment.tests,
        warnings=assessment.warnings,
        verdict=assessment.verdict,
        headline=assessment.headline,
        model_path=str(model_path),
    )


def predict_file(
    model_path: Path,
    log_path: Path,
    make_reading: Callable[[Sequence[str], Sequence[str]], Reading],
    output_directory: Path | None,
    *,
    steps: int = 0,
    level: float = DEFAULT_LEVEL,
) -> Assessment:
    """Write `OUTPUT_FILES`, or without ``output_directory`` only the table, to standard output.

    :param make_reading: Builds the `Reading` from the model's output names and input names.
    :param steps: The number of steps to forecast past the end of the log.
    :param level: The probability of the table's bands.
    """
    get_normal_quantile(level)  # validates the level before any file is read
    if output_directory:
        check_output_directory(output_directory, OUTPUT_FILES, [model_path, log_path])
    result = load_result(model_path)
    log = _read_matching_log(result, log_path, make_reading(result.outputs, result.inputs))
    notes = list(log.notes)
    if steps:
        log = log.extended(steps)
        if result.inputs:
            text = f"The last {steps:,} step(s) assume that the inputs keep their last values."
            notes.append(CodedWarning(text, WarningCode.PREDICTION_SETTING))
    validate_order(result.model.order, len(log.places))
    models: ModelOrModels = result.model_for()
    if result.models:
        sequence_models = result.adapt_models(log.data)
        models = sequence_models.models
        notes += sequence_models.warnings

    filtered = filter_log(models, log)
    assessment = assess_log(models, filtered, result.residual_tests)
    assessment = assessment._replace(warnings=convert_warnings([*assessment.warnings, *notes]))
    names, values = _build_table(result, filtered, assessment.free_run, level)
    if output_directory is None:
        write_table(sys.stdout, log, names, values)
        return assessment
    report = _render_report(result, filtered, assessment, model_path)
    with stage_directory(output_directory) as staging_directory:
        table_path, report_path = (staging_directory / name for name in OUTPUT_FILES)
        with table_path.open("w", encoding="utf-8", newline="") as file:
            write_table(file, log, names, values)
        report_path.write_bytes(report)
    return assessment
