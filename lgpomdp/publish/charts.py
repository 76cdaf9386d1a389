"""Interactive figures: Altair charts over a table that is computed when the book is built."""

import io
import json
from collections.abc import Sequence

import altair as alt
import pandas as pd
import vl_convert

from ..plots import COLOURS

VEGA_LITE_VERSION = alt.VEGALITE_VERSION.rpartition(".")[0]
STATIC_SCALE = 2  # pixels of the image for each pixel of the chart
FONT_SIZE = 13
# charts.js replaces the width by that of the page.
CONFIG = {
    "view": {"continuousWidth": 560, "continuousHeight": 220, "stroke": None},
    "axis": {"labelFontSize": FONT_SIZE, "titleFontSize": FONT_SIZE, "titleFontWeight": "normal"},
    "legend": {"labelFontSize": FONT_SIZE, "titleFontSize": FONT_SIZE, "orient": "top"},
    "title": {"fontSize": FONT_SIZE, "anchor": "start"},
    "range": {"category": COLOURS},
}


def make_slider(label: str, values: Sequence[int], initial: int) -> alt.Parameter:
    """A parameter that a slider moves over the evenly spaced ``values``."""
    step = values[1] - values[0] if len(values) > 1 else 1
    slider = alt.binding_range(min=values[0], max=values[-1], step=step, name=f"{label} ")
    return alt.param(name=label.replace(" ", "_"), value=initial, bind=slider)


def render_chart(chart: alt.TopLevelMixin, csv: str) -> tuple[str, bytes]:
    """Return the Vega-Lite JSON of ``chart`` over ``csv``, and a PNG image of its initial state."""
    numeric_columns = pd.read_csv(io.StringIO(csv)).select_dtypes("number")
    data_format = {"type": "csv", "parse": dict.fromkeys(numeric_columns, "number")}
    data = alt.NamedData(name="table", format=data_format)
    specification = chart.properties(data=data).to_dict() | {
        "datasets": {"table": csv},
        "config": CONFIG,
    }
    text = json.dumps(specification)
    return text, vl_convert.vegalite_to_png(text, VEGA_LITE_VERSION, STATIC_SCALE)


def bundle_runtime() -> str:
    """The JavaScript that defines ``vegaEmbed``, in a scope that hides its short global names."""
    bundle = vl_convert.javascript_bundle(vl_version=VEGA_LITE_VERSION)  # type: ignore[call-arg]
    return f"(() => {{{bundle}}})();"
