"""Figures and tables in the pages: their links, their files, and the interactive charts."""

import base64
import html
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

from ..runs.notebook import find_glued_outputs
from .state import get_build_state
lazy from ..charts import bundle_runtime

logger = logging.getLogger(__name__)

BEFORE_NUMBERING_PRIORITY = 100  # Sphinx numbers figures at the default priority of 500
RUNTIME_FILE = "vega.js"


def _add_links(figure: nodes.figure, cell: nodes.container, name: str) -> None:
    """Link the image to its file, and the caption to the figure's code cell and data."""
    cell.next_node(nodes.literal_block)["ids"].append(f"code-{name}")
    links = nodes.inline(classes=["figure-links"])
    links += [nodes.reference(text="Full size", refuri=f"data/{name}.png"), nodes.Text(" · ")]
    links += [nodes.reference(text="Code", refid=f"code-{name}"), nodes.Text(" · ")]
    links += nodes.reference(text="Data (CSV)", refuri=f"data/{name}.csv")
    figure.next_node(nodes.caption).extend([nodes.Text(" "), links])
    image = figure.next_node(nodes.image)
    link = nodes.reference(refuri=f"data/{name}.png", classes=["figure-image"])
    image.parent.replace(image, link)
    link += image


def _add_chart(figure: nodes.figure, specification: str) -> None:
    """Insert the element in which ``charts.js`` draws. It then hides the image."""
    element = f'<div class="chart" data-specification="{html.escape(specification)}"></div>'
    figure.insert(0, nodes.raw("", element, format="html"))


def _unwrap_table(figure: nodes.figure) -> None:
    """Replace the figure node around a glued table, which would be numbered as a figure."""
    table, caption = figure.children
    heading = nodes.paragraph("", "", *caption.children, classes=["table-caption"])
    figure.replace_self(nodes.container("", heading, table, classes=["results-table"]))


def _transform_figures(app: Sphinx, doctree: nodes.document) -> None:
    chapter = app.env.docname
    notebook = get_build_state(app).notebooks.get(chapter)
    if notebook is None:
        return
    cells = {node.get("cell_index"): node for node in doctree.findall(nodes.container)}
    figures = {name: node for node in doctree.findall(nodes.figure) for name in node["names"]}
    for cell_index, glue_name, output in find_glued_outputs(notebook):
        name = f"{chapter}-{glue_name}"
        entry = output.metadata.lgpomdp
        if "figure_data" not in entry and "table" not in entry:
            continue
        if name.lower() not in figures:
            logger.warning(f"No glue:figure has the :name: {name}", location=chapter)
        elif "table" in entry:
            _unwrap_table(figures[name.lower()])
        else:
            _add_links(figures[name.lower()], cells[cell_index], name)
            if "chart" in entry:
                _add_chart(figures[name.lower()], entry.chart)


def _has_chart(app: Sphinx, page_name: str) -> bool:
    """The single-page builder makes the PDF, which shows only the images."""
    notebook = get_build_state(app).notebooks.get(page_name)
    if notebook is None or app.builder.name != "html":
        return False
    return any("chart" in output.metadata.lgpomdp for *_, output in find_glued_outputs(notebook))


def _add_scripts(app: Sphinx, page_name: str, *_: object) -> None:
    if _has_chart(app, page_name):
        app.add_js_file(RUNTIME_FILE, loading_method="defer")
        app.add_js_file("charts.js", loading_method="defer")


def _write_files(app: Sphinx, error: Exception | None) -> None:
    """Write each figure's CSV and PNG file, and the charts' runtime."""
    if error:
        return
    notebooks = get_build_state(app).notebooks
    data_directory = Path(app.outdir, "data")
    data_directory.mkdir(exist_ok=True)
    for chapter, notebook in notebooks.items():
        for _, name, output in find_glued_outputs(notebook):
            if "figure_data" in output.metadata.lgpomdp:
                csv = output.metadata.lgpomdp.figure_data
                (data_directory / f"{chapter}-{name}.csv").write_text(csv)
                image = base64.b64decode(output.data["image/png"])
                (data_directory / f"{chapter}-{name}.png").write_bytes(image)
    if any(_has_chart(app, chapter) for chapter in notebooks):
        Path(app.outdir, "_static", RUNTIME_FILE).write_text(bundle_runtime())


def register_figures(app: Sphinx) -> None:
    app.connect("doctree-read", _transform_figures, priority=BEFORE_NUMBERING_PRIORITY)
    app.connect("html-page-context", _add_scripts)
    app.connect("build-finished", _write_files)
