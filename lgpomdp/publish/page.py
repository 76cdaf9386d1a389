"""The functions that a chapter calls to publish computed numbers, text, tables and figures.

Each call glues a value under a name, for ``{glue:text}`` or ``{glue:figure}`` to insert. It also
stores an entry in the output's metadata, from which ``results.json`` and ``published.json`` are
collected. The executed notebook is therefore a chapter's only output.
"""

import base64
import io
import math
import re
from collections.abc import Hashable, Mapping
from numbers import Integral, Real

import numpy as np
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
lazy import altair as alt
lazy import sympy

from ..errors import check_choice
from ..metrics import Interval
from ..plots.data import sample_drawn_series
from .claims import CLAIMS
from .figure_data import FigureData, format_csv
from .verdicts import MIN_SEED_COUNT, TOO_FEW_SEEDS, VERDICTS
lazy from .charts import render_chart
lazy from .results import NumberEntry

HIDDEN_MIME_PREFIX = "application/papermill.record/"  # MyST-NB does not display such an output
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
DEFAULT_SPEC = ".3g"
DEFAULT_RTOL = 1e-3
RESIDUAL_RTOL = 100
RESIDUAL_ATOL = 1e-11
MAX_FIXED_POINT_VALUE = 1e6
FIXED_POINT_EXPONENTS = range(-3, 4)
# An interval whose half-width exceeds this multiple of its estimate is not aligned, since common
# decimals would round the estimate to zero.
MAX_ALIGNED_WIDTH_RATIO = 5
FIGURE_DPI = 170


def _glue_output(
    name: str, data: dict[str, str], entry: Mapping[str, object], *, is_visible: bool = False
) -> None:
    """Display ``data``, which is keyed by MIME type, with ``entry`` in its metadata."""
    prefix = "" if is_visible else HIDDEN_MIME_PREFIX
    metadata = {"scrapbook": {"name": name, "mime_prefix": prefix}, "lgpomdp": entry}
    bundle = {prefix + mime_type: value for mime_type, value in data.items()}
    display(bundle, raw=True, metadata=metadata)


def _glue_text(name: str, text: str, entry: Mapping[str, object]) -> str:
    _glue_output(name, {"text/plain": repr(text)}, entry)  # MyST-NB parses a Python literal
    return text


def _format_aligned_interval(interval: Interval, digit_count: int) -> str:
    """Format an estimate and its bounds with the same decimals and a common exponent."""
    scale = max(abs(interval.value), (interval.high - interval.low) / 2)
    if not 0 < scale < math.inf or 0 < MAX_ALIGNED_WIDTH_RATIO * interval.value < scale:
        return format(interval, f".{digit_count}g")
    exponent = math.floor(math.log10(scale))
    if exponent in FIXED_POINT_EXPONENTS:
        return format(interval, f".{max(digit_count - 1 - exponent, 0)}f")
    mantissas = Interval(*(value / 10.0**exponent for value in interval))
    return f"{mantissas:.{digit_count - 1}f}e{exponent}"


def _format_exponent(match: re.Match[str]) -> str:
    return "\u00a0×\u00a010" + (match[1] + match[2]).translate(SUPERSCRIPTS)


def format_number(value: float | Interval, spec: str = DEFAULT_SPEC) -> str:
    """Format ``value`` by the format specification ``spec``, typeset as in −3.1 × 10⁻⁵."""
    if isinstance(value, Integral) and spec == DEFAULT_SPEC:
        spec = ",d"
    if isinstance(value, Real) and value == 0 and spec.endswith("e"):
        return "0"
    if spec.endswith("f") and np.max(np.abs(value)) >= MAX_FIXED_POINT_VALUE:
        spec = DEFAULT_SPEC
    if isinstance(value, Interval) and (match := re.fullmatch(r"\.(\d)([eg])", spec)):
        precision = int(match[1])
        text = _format_aligned_interval(value, precision + 1 if match[2] == "e" else precision)
    else:
        text = format(value, spec)
    text = re.sub(r"e\+?(-?)0*(\d+)", _format_exponent, text)
    return re.sub(r"\binf\b", "∞", text).replace("-", "−")


def _to_json_float(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _build_entry(
    value: float | Interval | str, spec: str, rtol: float | None, atol: float
) -> NumberEntry:
    if isinstance(value, str) or not isinstance(value, Interval | Real):
        return {"value": str(value), "text": str(value)}
    estimate = value.value if isinstance(value, Interval) else value
    is_integer = isinstance(estimate, Integral)
    if rtol is None:
        rtol = 0.0 if is_integer else DEFAULT_RTOL
    text = format_number(value, spec)
    json_value = int(estimate) if is_integer else _to_json_float(estimate)
    if not isinstance(value, Interval):
        tolerance = _to_json_float(atol + rtol * abs(estimate))
        return {"text": text, "value": json_value, "tolerance": tolerance}
    half_width = (value.high - value.low) / 2
    return {
        "text": text,
        "low": _to_json_float(value.low),
        "high": _to_json_float(value.high),
        "value": json_value,
        "tolerance": _to_json_float(max(atol, half_width) + rtol * abs(estimate)),
    }


def add_number(
    name: str,
    value: float | Interval,
    spec: str = DEFAULT_SPEC,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
) -> str:
    """Publish a number or an `Interval`, and return its text for use in a claim's evidence.

    ``lgpomdp verify`` accepts a difference of ``atol + rtol |value|``. By default an integer must
    be equal, a float within 0.1%, and an interval's estimate within half of its width. Increase
    the tolerance of a result that is sensitive to rounding, such as that of a long optimisation.
    """
    entry = _build_entry(value, spec, rtol, atol)
    return _glue_text(name, entry["text"], {"numbers": {name: entry}})


def add_settings(**values: float) -> None:
    """Publish parameters or library constants without rounding, each under its keyword."""
    for name, value in values.items():
        add_number(name, value, ",d" if isinstance(value, Integral) else ",g")


def add_residual(name: str, value: float) -> str:
    """Publish a rounding error, which may be 100 times as large on another processor."""
    return add_number(name, value, ".0e", rtol=RESIDUAL_RTOL, atol=RESIDUAL_ATOL)


def add_timing(name: str, value: float | Interval, spec: str = ".2g") -> str:
    """Publish a duration or a ratio of durations. It depends on the machine, so is not verified."""
    return add_number(name, value, spec, atol=math.inf)


def add_text(name: str, text: str, *, checked: bool = True) -> str:
    """Publish text that depends on the results. If ``checked``, verification requires equality.

    For text that contains numbers, pass ``checked=False`` and publish the numbers separately.
    """
    entry: NumberEntry = {"value": text, "text": text}
    if not checked:
        entry["tolerance"] = None
    return _glue_text(name, text, {"numbers": {name: entry}})


def _get_column_option[T](option: T | Mapping[str, T], column: Hashable, default: T) -> T:
    if isinstance(option, Mapping):
        return option.get(column, default)  # type: ignore[call-overload]
    return option


def add_table(
    name: str,
    frame: pd.DataFrame,
    spec: str | Mapping[str, str] = DEFAULT_SPEC,
    *,
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] = 0.0,
) -> None:
    """Publish a table of numbers, intervals and text.

    ``spec``, ``rtol`` and ``atol`` are as in `add_number`, and each may be a dict by column. Give
    a column of durations an infinite ``atol``.
    """
    entries = {}
    texts_by_column = {}
    for column in frame:
        column_spec = _get_column_option(spec, column, DEFAULT_SPEC)
        column_rtol = _get_column_option(rtol, column, None)
        column_atol = _get_column_option(atol, column, 0.0)
        column_entries = [
            _build_entry(value, column_spec, column_rtol, column_atol) for value in frame[column]
        ]
        texts_by_column[column] = [entry["text"] for entry in column_entries]
        for row, entry in zip(frame.index, column_entries, strict=True):
            row_label = ", ".join(map(str, row)) if isinstance(row, tuple) else row
            entries[f"{name}/{row_label}/{column}"] = entry
    table = pd.DataFrame(texts_by_column, frame.index).reset_index(drop=not any(frame.index.names))
    html = table.to_html(index=False, border=0, classes="table results", justify="left")
    data = {"text/html": html, "text/plain": table.to_string(index=False)}
    _glue_output(name, data, {"numbers": entries, "table": True}, is_visible=True)


def add_equation(name: str, expression: sympy.Basic, latex_prefix: str = "") -> None:
    """Publish a SymPy expression, preceded by ``latex_prefix``, for ``{glue:math}``."""
    latex = f"{latex_prefix} {sympy.latex(expression)}"
    data = {"text/latex": f"$${latex}$$", "text/plain": str(expression)}
    _glue_output(name, data, {}, is_visible=True)


def _glue_image(name: str, png: bytes, entry: Mapping[str, object]) -> None:
    data = {"image/png": base64.b64encode(png).decode(), "text/plain": name}
    _glue_output(name, data, entry, is_visible=True)


def add_figure(name: str, figure: Figure, data: FigureData) -> None:
    """Publish a figure, and the ``data`` that it was drawn from as a CSV file.

    ``data`` is a table, or a dict of tables by panel. Name its columns as the figure names them,
    with units. The site's tests compare it with a sample of what is drawn.
    """
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=FIGURE_DPI)
    entry = {"figure_data": format_csv(data), "drawn_series": sample_drawn_series(figure)}
    _glue_image(name, image.getvalue(), entry)


def add_chart(name: str, chart: alt.TopLevelMixin, data: FigureData) -> None:
    """Publish an interactive figure. ``chart`` has no data of its own, and is given ``data``.

    The PDF and the notebook show its initial state.
    """
    csv = format_csv(data)
    specification, png = render_chart(chart, csv)
    _glue_image(name, png, {"figure_data": csv, "chart": specification})


def add_claim(
    identifier: str, verdict: str, evidence: str, *, reason: str, seeds: int | None = None
) -> None:
    """Publish the verdict on a claim, for ``{claim}``. An experiment passes its seed count.

    ``reason`` is one line of the ``evidence``, for the first page.
    """
    check_choice("claim", identifier, CLAIMS)
    check_choice("verdict", verdict, VERDICTS)
    if seeds is not None and seeds < MIN_SEED_COUNT:
        verdict = TOO_FEW_SEEDS
    entry = {"verdict": verdict, "evidence": evidence, "reason": reason}
    _glue_text(f"claim-{identifier}", verdict, {"claims": {identifier: entry}})
