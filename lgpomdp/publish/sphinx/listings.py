"""Source listings of the library's modules, and the links to them from chapters and the API."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging
from sphinx.util.docutils import ReferenceRole

from ..sources import PACKAGE

logger = logging.getLogger(__name__)


class SourceLocation(NamedTuple):
    """A module's dotted path within the package, and a name that it defines, which may be empty."""

    module: str
    name: str


def _get_module_path(module: str) -> Path:
    path = PACKAGE.joinpath(*module.split("."))
    init_path = path / "__init__.py"
    return init_path if init_path.is_file() else path.with_suffix(".py")


def _find_definitions(module: str) -> dict[str, int]:
    """The first line number of each function, class and method in ``module``."""
    analyzer = ModuleAnalyzer.for_file(str(_get_module_path(module)), module)
    analyzer.find_tags()
    return {name: first_line for name, (_, first_line, _) in analyzer.tags.items()}


def resolve_target(target: str) -> SourceLocation | None:
    """Split a dotted ``target`` such as ``linear.model.Model``. Returns None if it is undefined."""
    parts = target.split(".")
    for split_index in range(1, len(parts) + 1):
        module = ".".join(parts[:split_index])
        name = ".".join(parts[split_index:])
        if _get_module_path(module).is_file() and (not name or name in _find_definitions(module)):
            return SourceLocation(module, name)
    return None


def _get_page_name(module: str) -> str:
    return f"_modules/lgpomdp/{module.replace('.', '/')}"


def _get_linked_modules(app: Sphinx) -> set[str]:
    """The modules that need a listing. They are in the environment, for incremental builds."""
    return vars(app.env).setdefault("lgpomdp_linked_modules", set())


def _register_link(app: Sphinx, location: SourceLocation) -> str | None:
    """Request the listing of ``location``, and return its relative URL."""
    if app.builder.name != "html":  # the single-page builder for the PDF writes no listings
        return None
    _get_linked_modules(app).add(location.module)
    return f"{_get_page_name(location.module)}.html#{location.name}".removesuffix("#")


class SourceRole(ReferenceRole):
    """``{source}`linear.model.Model```: a link to the listing of a module or of a name in it."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        text = nodes.Text(self.title) if self.has_explicit_title else nodes.literal("", self.title)
        location = resolve_target(self.target)
        if location is None:
            logger.warning(f"The library has no {self.target}", location=self.get_location())
        elif url := _register_link(self.env.app, location):
            return [nodes.reference("", "", text, refuri=url, internal=True)], []
        return [text], []


def _render_listings(app: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
    highlighter = app.builder.highlighter  # type: ignore[attr-defined]
    for module in sorted(filter(resolve_target, _get_linked_modules(app))):
        path = _get_module_path(module)
        title = path.relative_to(PACKAGE.parent).as_posix()
        listing = highlighter.highlight_block(path.read_text(), "python", linespans="line")
        for name, line_number in _find_definitions(module).items():
            listing = listing.replace(f'id="line-{line_number}"', f'id="{name}"')
        body = f'<h1>{title}</h1>\n<div class="listing">{listing}</div>'
        yield _get_page_name(module), {"title": title, "body": body}, "page.html"


def register_listings(app: Sphinx) -> None:
    def resolve_api_link(domain: str, signature: dict[str, str]) -> str | None:
        """The URL of a documented object's definition, which may be outside its public module."""
        public_module = importlib.import_module(signature["module"] or "lgpomdp")
        qualified_name = signature["fullname"]
        definition = getattr(public_module, qualified_name.partition(".")[0], None)
        module = getattr(definition, "__module__", public_module.__name__)
        location = resolve_target(f"{module.removeprefix('lgpomdp.')}.{qualified_name}")
        return None if location is None else _register_link(app, location)

    app.setup_extension("sphinx.ext.linkcode")
    app.config.linkcode_resolve = resolve_api_link
    app.add_role("source", SourceRole())
    app.connect("html-collect-pages", _render_listings)
