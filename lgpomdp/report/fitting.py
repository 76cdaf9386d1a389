"""``lgpomdp fit``: from log files to a saved model, its states and a report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._storage.output_directory import check_output_directory
from .._storage.staging import stage_directory
from ..data.sequences import Sequences
from ..errors import ModelError
from ..evaluation.conditioning import simulate_outputs
from ..evaluation.one_step import ModelOrModels
from ..learn.delays import validate_delays
from ..learn.fit import FitArguments, fit_data
from ..learn.holdout import Holdout, select_models
from ..learn.priors import AnyPrior
from ..learn.priors.file import load_prior
from ..learn.priors.nonlinear import NonlinearPrior
from ..learn.result import Result
from ..learn.summary import describe_verdict
from ..linear.model import Model
from ..tables import Log, Reading, read_log, write_table
from ..verdict import CodedWarning, WarningCode
from .figures import Panel, select_detail_rows
from .filtering import FilteredLog, filter_log, get_state_columns
from .limits import get_max_order, validate_order
from .page import render_page
from .terminal import convert_warnings

OUTPUT_FILES = ("model.json", "states.csv", "report.html")


def _load_matching_prior(path: Path, log: Log) -> AnyPrior:
    prior = load_prior(path, log.dt)
    if isinstance(prior, NonlinearPrior):  # the fit compares its formulas with the columns
        return prior
    model = prior.model()
    output_count = len(log.reading.outputs)
    input_count = len(log.reading.inputs)
    if (model.n_outputs, model.n_inputs) != (output_count, input_count):
        raise ModelError(
            f"The prior {path} has {model.n_outputs} output(s), the rows of C, and "
            f"{model.n_inputs} input(s), the columns of B. But --outputs names {output_count} and "
            f"--inputs {input_count}."
        )
    return prior


def _limit_order(arguments: FitArguments, total_delay: int, step_count: int) -> FitArguments:
    """Validate a given order against the length of the log, and limit an order to be selected."""
    min_order = len(arguments.prior.states) if arguments.prior else arguments.order or 1
    validate_order(min_order + total_delay, step_count)
    max_order = min(arguments.max_order, get_max_order(step_count) - total_delay)
    return replace(arguments, max_order=max_order)


def _label_rows(log: Log) -> Sequences:
    """Return the log's data, indexed so that messages name the file and the row."""
    index = log.index
    data = log.data
    indexes = tuple(
        index[start : start + length]
        for start, length in zip(data.y.starts, data.y.lengths, strict=True)
    )
    return Sequences(replace(data.y, indexes=indexes), replace(data.u, indexes=indexes))


def _render_report(
    result: Result,
    models: ModelOrModels,
    filtered: FilteredLog,
    holdout: Holdout | None,
    holdout_fraction: float,
) -> bytes:
    log = filtered.log
    free_run = simulate_outputs(models, log.data, filtered.is_warmup) if result.inputs else None
    if free_run:
        panels = [Panel("Free run, from the inputs alone", free_run)]
    else:
        panels = [Panel("One step ahead", filtered.one_step)]
    if holdout and (holdout_run := holdout.evaluation.free_run):
        rows = select_detail_rows(log, holdout.evaluation.is_scored)
        panels.append(Panel("Free run into held-out steps", holdout_run, rows))
    return render_page(
        "fit",
        result,
        filtered,
        panels,
        score=result.holdout_score,
        tests=result.residual_tests,
        warnings=result.warnings,
        verdict=result.verdict,
        headline=describe_verdict(result),
        is_linear=isinstance(result.model, Model),
        holdout=holdout,
        holdout_fraction=holdout_fraction,
    )


def fit_files(
    paths: Sequence[Path],
    reading: Reading,
    arguments: FitArguments,
    output_directory: Path,
    *,
    prior_path: Path | None,
    report_status: Callable[[str], None],
) -> Result:
    """Fit a model to all the data, and write either all of `OUTPUT_FILES` or none.

    ``arguments.holdout`` applies to each file. The prior and the time step come from the files.
    """
    input_paths = [*paths, prior_path] if prior_path else paths
    check_output_directory(output_directory, OUTPUT_FILES, input_paths)
    total_delay = sum(validate_delays(arguments.delays, reading.inputs))
    log = read_log(paths, reading)
    step_count = len(log.places)
    prior = _load_matching_prior(prior_path, log) if prior_path else None
    # read_log has screened the data, and the report shows the screened values.
    arguments = replace(arguments, prior=prior, dt=log.dt, keep_faults=True)
    arguments = _limit_order(arguments, total_delay, step_count)

    report_status(f"Fitting {step_count:,} steps.")
    result, holdout = fit_data(
        _label_rows(log),
        arguments,
        run_starts=np.flatnonzero(np.diff(log.places.file.to_numpy(), prepend=-1)),
        before_holdout=lambda: report_status(
            f"Fitting again without the last {arguments.holdout:.0%} of each file, to score it "
            "there."
        ),
    )
    warnings = list(result.warnings)
    if not arguments.holdout:
        text = "With --holdout 0, the model was not checked on data that it was not fitted to."
        warnings.append(CodedWarning(text, WarningCode.NOT_VALIDATED))
    warnings = convert_warnings([*warnings, *log.notes])
    result = replace(result, time=reading.time, warnings=warnings, keep_faults=reading.keep_faults)

    report_status("Writing the states and the report.")
    models = select_models(result, range(len(log.data.y.lengths)))
    filtered = filter_log(models, log)
    report = _render_report(result, models, filtered, holdout, arguments.holdout)
    with stage_directory(output_directory) as staging_directory:
        model_path, states_path, report_path = (staging_directory / name for name in OUTPUT_FILES)
        result.save(model_path)
        with states_path.open("w", encoding="utf-8", newline="") as file:
            write_table(file, log, get_state_columns(result), np.hstack(filtered.states))
        report_path.write_bytes(report)
    return result
