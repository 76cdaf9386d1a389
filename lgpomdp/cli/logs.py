"""The commands that read log files: ``fit`` and ``predict``."""

import csv
import functools
import io
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
lazy from ..learn.fit import FitArguments
lazy from ..learn.summary import format_list, group_warnings
lazy from ..report.fitting import fit_files
lazy from ..report.predicting import predict_file
lazy from ..report.terminal import format_score
lazy from ..tables import Reading

commands = typer.Typer()

MISFIT_EXIT_CODE = 3  # of predict --strict


def _make_option(metavar: str, description: str, *, minimum: int | None = None) -> object:
    return typer.Option(metavar=metavar, help=description, show_default=False, min=minimum)


Time = Annotated[str | None, _make_option("NAME", "The column of times or dates.")]
Step = Annotated[
    float | None, _make_option("NUMBER", "The time step, if not the usual one in --time.")
]
Decimal = Annotated[str | None, _make_option("point|comma", "The decimal mark, if ambiguous.")]
Dates = Annotated[
    str | None, _make_option("ORDER", "day-first, month-first or year-first, if ambiguous.")
]
EmptyRows = Annotated[
    str | None, _make_option("skip|missing", "How to read an empty row, without --time.")
]
MissingInputs = Annotated[
    str | None, _make_option("METHOD", "hold or interpolate an input where it is missing.")
]
KeepFaults = Annotated[
    bool, typer.Option("--keep-faults", help="Read sentinels, spikes and stuck values as they are.")
]
Encoding = Annotated[str | None, _make_option("NAME", "If not UTF-8, UTF-16 or Windows-1252.")]


def _parse_names(option_values: list[str] | None) -> tuple[str, ...]:
    """Split each value of a repeatable option as one CSV row."""
    lines = (" ".join(value.splitlines()) for value in option_values or [])
    return tuple(name.strip() for row in csv.reader(lines, skipinitialspace=True) for name in row)


def _parse_delays(text: str | None) -> int | list[int] | None:
    if text is None:
        return None
    try:
        delays = [int(entry) for entry in text.split(",")]
    except ValueError:
        raise InputError(f"--delay takes whole steps, separated by commas, not {text!r}.") from None
    return delays[0] if len(delays) == 1 else delays


def _make_reading(context: typer.Context, outputs: Sequence[str], inputs: Sequence[str]) -> Reading:
    """Take the other fields of a `Reading` from the command's options of the same names."""
    names = {field.name for field in fields(Reading)} - {"outputs", "inputs"}
    return Reading(outputs, inputs, **{name: context.params[name] for name in names})


def _print_to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@commands.command()
def fit(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One file for each run.")],
    outputs: Annotated[list[str], _make_option("NAMES", "The output columns, comma-separated.")],
    out: Annotated[Path, _make_option("DIR", "The output directory.")],
    inputs: Annotated[
        list[str] | None, _make_option("NAMES", "The input columns, comma-separated.")
    ] = None,
    time: Time = None,
    order: Annotated[
        int | None, _make_option("N", "The number of states; selected if omitted.", minimum=1)
    ] = None,
    prior: Annotated[
        Path | None, _make_option("FILE", "A prior in TOML, instead of --order.")
    ] = None,
    max_order: Annotated[int, _make_option("N", "The highest order to try (10).", minimum=1)] = 10,
    delay: Annotated[
        str | None, _make_option("STEPS", "A known input delay: one for all inputs, or one each.")
    ] = None,
    holdout: Annotated[
        float, _make_option("FRACTION", "The end of each file to score a second fit on (0.25).")
    ] = 0.25,
    feedthrough: Annotated[
        bool | None, typer.Option(help="Whether to estimate the direct feedthrough D.")
    ] = None,
    stable: Annotated[bool, typer.Option("--stable", help="Require a stable model.")] = False,
    objective: Annotated[
        str, _make_option("NAME", "For a nonlinear prior: likelihood (the default) or simulation.")
    ] = "likelihood",
    step: Step = None,
    decimal: Decimal = None,
    dates: Dates = None,
    empty_rows: EmptyRows = None,
    missing_inputs: MissingInputs = None,
    keep_faults: KeepFaults = False,
    encoding: Encoding = None,
) -> None:
    """Learn a model from CSV, .xlsx, .mat or Parquet files.

    Writes DIR/model.json, DIR/states.csv and DIR/report.html.
    """
    reading = _make_reading(context, _parse_names(outputs), _parse_names(inputs))
    arguments = FitArguments(
        order=order,
        max_order=max_order,
        feedthrough=feedthrough,
        stable=stable,
        delays=_parse_delays(delay),
        holdout=holdout,
        objective=objective,  # type: ignore[arg-type]  # FitArguments validates it
    )
    result = fit_files(
        files, reading, arguments, out, prior_path=prior, report_status=_print_to_stderr
    )
    print(replace(result, holdout_score=None).summary())  # the score follows in predict's format
    if result.holdout_score:
        print(f"\nHeld-out errors\n{format_score(result.holdout_score)}")
    print(f"\nWrote model.json, states.csv and report.html in {out}")


@commands.command()
def predict(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model.json of a fit.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Data with the same columns.")],
    out: Annotated[
        Path | None, _make_option("DIR", "The output directory, instead of standard output.")
    ] = None,
    steps: Annotated[
        int, _make_option("N", "The number of steps to forecast past the end.", minimum=0)
    ] = 0,
    level: Annotated[
        float, _make_option("FRACTION", "The probability of the table's bands (0.95).")
    ] = 0.95,
    strict: Annotated[
        bool,
        typer.Option("--strict", help=f"Exit with {MISFIT_EXIT_CODE} if the data no longer fit."),
    ] = False,
    time: Time = None,
    step: Step = None,
    decimal: Decimal = None,
    dates: Dates = None,
    empty_rows: EmptyRows = None,
    missing_inputs: MissingInputs = None,
    keep_faults: KeepFaults = False,
    encoding: Encoding = None,
) -> None:
    """Filter and forecast new data, and report whether they still fit the model.

    Rows whose outputs are empty are forecast from their inputs. With --out, writes
    DIR/predictions.csv and DIR/predictions.html.
    """
    if out is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the table is UTF-8 in every locale
    make_reading = functools.partial(_make_reading, context)
    assessment = predict_file(model, file, make_reading, out, steps=steps, level=level)
    print_message = print if out else _print_to_stderr  # without --out, stdout has the table
    print_message(assessment.headline)
    for title, warnings in group_warnings(assessment.warnings).items():
        print_message("\n".join([title, *format_list(warnings)]))
    if assessment.score:
        print_message(f"Errors\n{format_score(assessment.score)}")
    if out:
        print_message(f"Wrote predictions.csv and predictions.html in {out}")
    if strict and assessment.is_misfit:
        raise typer.Exit(MISFIT_EXIT_CODE)
