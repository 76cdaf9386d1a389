"""The summary of a result, as plain text and as HTML."""

import functools
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import jinja2

from ..linear.model import Model
from ..verdict import CodedWarning, Verdict
from .result_fields import AnyResultFields
from .tabulation import (
    compute_gain_columns,
    compute_pole_columns,
    get_fitted_order,
    get_parameter_columns,
    get_state_errors,
)

MAX_TABLE_ROWS = 40
LINE_WIDTH = 88
MAX_SIGNIFICANT_DIGITS = 10
# Outside this range of exponents of the last digit, numbers are written in general format.
MIN_FIXED_POINT_EXPONENT = -9
MAX_FIXED_POINT_EXPONENT = 6


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def describe_verdict(result: AnyResultFields) -> str:
    """Return the verdict and its reason."""
    match result.verdict:
        case Verdict.DOUBTFUL:
            count = sum(warning.verdict is Verdict.DOUBTFUL for warning in result.warnings)
            return f"Verdict: doubtful. {count} warning(s) report a failed check."
        case Verdict.UNCHECKED:
            return "Verdict: unchecked. Some checks did not run, so the model may still be wrong."
    return "Verdict: sound. The model passed every check."


def describe_order(result: AnyResultFields) -> str:
    """Return the fitted order, and separately the number of delay states."""
    text = f"order {get_fitted_order(result)}"
    total_delay = sum(result.delays)
    return f"{text} plus {total_delay} delay state(s)" if total_delay else text


def group_warnings(warnings: Sequence[CodedWarning]) -> dict[str, list[CodedWarning]]:
    """Group by title: the warnings that affect the verdict, and then the notes that do not."""
    groups = {
        "Warnings": [warning for warning in warnings if warning.verdict is not Verdict.SOUND],
        "Notes": [warning for warning in warnings if warning.verdict is Verdict.SOUND],
    }
    return {title: group for title, group in groups.items() if group}


def format_list(texts: Sequence[str]) -> list[str]:
    """Wrap each text as an item of a bulleted list."""
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )
    return [wrapper.fill(text) for text in texts]


def _format_estimate(value: float, std: float) -> str:
    if std == math.inf:
        return f"{value:.5g} ± ∞"
    if not std > 0:
        return f"{value:.5g}"
    last_exponent = max(
        math.floor(math.log10(std)) - 1,
        math.floor(math.log10(abs(value) or std)) - (MAX_SIGNIFICANT_DIGITS - 1),
    )
    if not MIN_FIXED_POINT_EXPONENT <= last_exponent <= MAX_FIXED_POINT_EXPONENT:
        return f"{value:.4g} ± {std:.2g}"
    decimal_count = max(-last_exponent, 0)
    return " ± ".join(f"{round(x, -last_exponent):.{decimal_count}f}" for x in (value, std))


def format_with_std(values: ArrayLike, stds: ArrayLike) -> list[str]:
    """Format each as ``value ± std``, rounded to the second significant digit of the std."""
    return list(map(_format_estimate, np.ravel(values), np.ravel(stds), strict=True))


def _format_cell(value: str | float) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    return f"{value:.4g}" if math.isfinite(value) else "-"


def _build_table(title: str, columns: Mapping[str, Iterable[str | float]]) -> TextTable:
    rows = [list(map(_format_cell, row)) for row in zip(*columns.values(), strict=True)]
    if len(rows) > MAX_TABLE_ROWS:
        padding = [""] * (len(columns) - 1)
        rows[MAX_TABLE_ROWS:] = [[f"{len(rows) - MAX_TABLE_ROWS} more", *padding]]
    return TextTable(title, list(columns), rows)


def _build_linear_tables(result: AnyResultFields) -> Iterator[TextTable]:
    order = get_fitted_order(result)
    poles = {name: column[:order] for name, column in compute_pole_columns(result).items()}
    yield _build_table(
        f"Poles (times in {'steps' if result.dt is None else 'the unit of dt'})",
        {
            "real": format_with_std(poles["real"], poles["real std"]),
            "imaginary": format_with_std(poles["imaginary"], poles["imaginary std"]),
            "modulus": format_with_std(poles["modulus"], poles["modulus std"]),
            "time constant": poles["time constant"],
            "period": poles["period"],
        },
    )
    gains = compute_gain_columns(result)
    if len(gains["output"]):
        yield _build_table(
            "Steady gains (the steady-state change in an output per unit of an input)",
            {
                "output": gains["output"],
                "input": gains["input"],
                "gain": format_with_std(gains["gain"], gains["std"]),
            },
        )


def _build_tables(result: AnyResultFields) -> Iterator[TextTable]:
    if isinstance(result.model, Model):
        yield from _build_linear_tables(result)
    if result.estimates:
        parameters = get_parameter_columns(result)
        yield _build_table(
            "Parameters",
            {
                "name": parameters["parameter"],
                "estimate": format_with_std(parameters["value"], parameters["std"]),
                "prior": format_with_std(parameters["prior mean"], parameters["prior std"]),
                "pinned by data": parameters["pinned"],
            },
        )
    if state_errors := get_state_errors(result):
        yield _build_table(
            "States",
            {
                "name": [name for name, _ in state_errors],
                "uncertainty over spread": [f"{error:.2g}" for _, error in state_errors],
            },
        )
    if result.order_scores is not None:
        orders, log_likelihoods, criteria = result.order_scores.T
        yield _build_table(
            "Orders",
            {
                "order": orders,
                "log-likelihood": [f"{value:.1f}" for value in log_likelihoods],
                "criterion above best": criteria - criteria.min(),
            },
        )
    if score := result.holdout_score:
        yield _build_table(
            f"Hold-out RMSE on {score.steps:,} steps",
            {
                "output": score.outputs,
                "one step": score.rmse,
                "last value": score.last_value_rmse,
                "free run": score.free_run_rmse,
                "output std": score.output_std,
            },
        )


def _describe_fit(result: AnyResultFields) -> Iterator[str]:
    """Yield the lines between the verdict and the tables."""
    status = "converged" if result.converged else "did NOT converge"
    yield f"Model of {describe_order(result)} ({result.method}): {status}"
    yield f"Outputs: {', '.join(result.outputs)}. Inputs: {', '.join(result.inputs) or 'none'}."
    if any(result.delays):
        yield f"Input delays in steps: {', '.join(map(str, result.delays))}"
    line = f"Log-likelihood {result.log_likelihood:.2f}"
    if result.steps:
        line += f" on {result.steps:,} steps"
    if result.dt:
        line += f", dt = {result.dt:g}"
    yield line
    if result.aic is not None:
        bic_text = "" if result.bic is None else f", BIC {result.bic:.2f}"
        yield f"AIC {result.aic:.2f}{bic_text}, for {result.parameter_count} free parameter(s)"
    if tests := result.residual_tests:
        yield f"Residual tests: {sum(not test.failed for test in tests)} of {len(tests)} passed"


def render_text(result: AnyResultFields) -> str:
    """Return the summary as plain text."""
    lines = [describe_verdict(result), *_describe_fit(result)]
    for table in _build_tables(result):
        rows = [table.header, *table.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", table.title]
        lines += ["  " + "  ".join(map(str.rjust, row, widths, strict=True)) for row in rows]
    for title, group in group_warnings(result.warnings).items():
        lines += ["", title, *format_list(group)]
    return "\n".join(lines)


@functools.cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("summary.html.jinja")


def render_html(result: AnyResultFields) -> str:
    """Return the summary as an HTML fragment, in which names and warnings are escaped."""
    return _load_template().render(
        verdict=describe_verdict(result),
        lines=_describe_fit(result),
        tables=_build_tables(result),
        warning_groups=group_warnings(result.warnings),
    )
