"""Render one self-contained HTML page about a model and a log."""

from collections.abc import Sequence
from importlib import metadata
from typing import Literal, NamedTuple

import jinja2
import numpy as np

from ..evaluation.diagnostics import ResidualTest, compute_effect_size
from ..evaluation.scoring import Score
from ..learn.result import Result
from ..learn.summary import describe_order, format_with_std, group_warnings
from ..learn.tabulation import get_fitted_order, get_state_errors
from ..tables import Log
from ..tables.options import replace_surrogates
from ..verdict import CodedWarning, Verdict
from .figures import Panel, render_output_figure, render_pole_figure
from .filtering import FilteredLog

MAX_OUTPUT_FIGURES = 12


class FileSummary(NamedTuple):
    name: str
    row_count: int
    step_count: int  # including the skipped samples
    sequence_count: int


def _format_number(value: float, spec: str = ".4g") -> str:
    return "–" if np.isnan(value) else format(value, spec).replace("-", "−").replace("inf", "∞")


def _format_estimate(value: float, std: float) -> str:
    return format_with_std([value], [std])[0].replace("-", "−")


def _summarise_files(log: Log) -> list[FileSummary]:
    rows_by_file = log.places.groupby("file").row
    sequence_counts = np.bincount(log.places.file.to_numpy()[log.data.y.starts])
    return [
        FileSummary(str(path), int(np.count_nonzero(rows)), len(rows), int(sequence_count))
        for path, (_, rows), sequence_count in zip(
            log.paths, rows_by_file, sequence_counts, strict=True
        )
    ]


def _describe_sequences(log: Log) -> list[str]:
    """Name the file of each sequence, and its first row if it is not the first of that file."""
    first_steps = log.places.iloc[log.data.y.starts]
    return [
        f"{log.paths[file]}, from row {row}" if is_continuation else str(log.paths[file])
        for file, row, is_continuation in zip(
            first_steps.file, first_steps.row, first_steps.file.duplicated(), strict=True
        )
    ]


def render_page(
    template: Literal["fit", "predict"],
    result: Result,
    filtered: FilteredLog,
    panels: Sequence[Panel],
    *,
    score: Score | None,
    tests: Sequence[ResidualTest],
    warnings: Sequence[CodedWarning],
    verdict: Verdict,
    headline: str,
    **variables: object,
) -> bytes:
    """Render ``template``, with its own ``variables``. Every value is HTML-escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = _format_number
    page = environment.get_template(f"{template}.html.jinja").render(
        result=result,
        order_text=describe_order(result),
        fitted_order=get_fitted_order(result),
        state_errors=get_state_errors(result),
        log=filtered.log,
        files=_summarise_files(filtered.log),
        sequence_names=_describe_sequences(filtered.log),
        verdict=verdict,
        headline=headline,
        warning_groups=group_warnings(warnings),
        score=score,
        tests=tests,
        figures=[
            (name, render_output_figure(filtered, index, panels))
            for index, name in enumerate(result.outputs[:MAX_OUTPUT_FIGURES])
        ],
        compute_effect_size=compute_effect_size,
        format_estimate=_format_estimate,
        is_finite=np.isfinite,
        render_pole_figure=render_pole_figure,
        version=metadata.version("lgpomdp"),
        **variables,
    )
    return replace_surrogates(page).encode()
