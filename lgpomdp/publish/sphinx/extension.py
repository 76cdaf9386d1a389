"""The Sphinx extension that executes the chapters and writes their downloadable files."""

from contextlib import ExitStack
from pathlib import Path

import nbformat
from myst_nb.core.read import read_myst_markdown_notebook
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

from .. import addresses, provenance, sources
from ..results import add_provenance, write_results
from ..runs.export import export_notebook
from ..runs.notebook import collect_results
from .build import acquire_lock
from .cache import check_same_code, update_cache
from .directives import register_directives
from .field_types import register_field_types
from .figures import register_figures
from .glossary import register_glossary
from .listings import register_listings
from .search import register_search
from .state import BuildState, get_build_state, set_build_state

logger = logging.getLogger(__name__)

# Sphinx calls handlers in ascending priority, and the default is 500.
EARLY_PRIORITY = 100
LATE_PRIORITY = 900


def _is_rerun(config: Config) -> bool:
    """Whether the project is one chapter that is already executed."""
    return config.nb_execution_mode == "off"


def _configure_site(app: Sphinx, config: Config) -> None:
    # Pages are then at the site's root, and Sphinx does not scan the rest of a checkout.
    app.srcdir = app.srcdir / "book"
    config.version = provenance.get_versions()["lgpomdp"]
    config.release = config.version
    footer = f"lgpomdp {config.version}, commit {provenance.get_commit()}. MIT licence."
    config.html_theme_options["extra_footer"] = footer
    config.html_baseurl = addresses.get_site_url() or ""
    if repository_url := addresses.get_repository_url():
        config.html_theme_options.update(repository_url=repository_url, use_repository_button=True)


def _configure_cache(app: Sphinx, config: Config) -> None:
    """Lock the execution cache until the build finishes, and key it by the environment.

    MyST-NB's key covers only a chapter's code, so an edit to the library would not invalidate it.
    """
    if _is_rerun(config):
        return
    cache_root = Path(app.outdir).parent / "executed"
    lock_stack = ExitStack()
    lock_stack.enter_context(acquire_lock(cache_root.with_suffix(".lock")))
    app.connect("build-finished", lambda *_: lock_stack.close(), priority=LATE_PRIORITY)
    config.nb_execution_cache_path = str(cache_root / provenance.hash_environment())


def _load_chapters(app: Sphinx) -> None:
    """Execute all chapters before any page is read, so that a page can quote others' verdicts."""
    if _is_rerun(app.config):
        notebooks = {path.stem: nbformat.read(path, 4) for path in app.srcdir.glob("*.ipynb")}
    else:
        notebooks = update_cache(Path(app.config.nb_execution_cache_path), logger.info)
    results = {name: collect_results(name, notebook) for name, notebook in notebooks.items()}
    set_build_state(app, BuildState(notebooks, results))


def _find_outdated_pages(app: Sphinx, env: BuildEnvironment, *_: object) -> set[str]:
    """Mark all pages as outdated if the results, the commit or the environment changed."""
    current_hash = provenance.hash_values(
        get_build_state(app).results,
        provenance.get_build_identity(),
        app.config.nb_execution_cache_path,
    )
    previous_hash = vars(env).get("lgpomdp_results_hash")
    vars(env)["lgpomdp_results_hash"] = current_hash
    return set() if previous_hash == current_hash else env.found_docs


def _prepare_source(app: Sphinx, page_name: str, source: list[str]) -> None:
    """Remove sections without data, and check that the remaining code is the executed code.

    MyST-NB would execute different code itself, and its outputs would contradict the verdicts.
    """
    source[0] = sources.replace_unavailable_sections(source[0])
    notebooks = get_build_state(app).notebooks
    if page_name in notebooks and not _is_rerun(app.config):
        check_same_code(page_name, read_myst_markdown_notebook(source[0]), notebooks[page_name])


def _add_notebook_link(
    app: Sphinx, page_name: str, template: str, context: dict[str, object], doctree: object
) -> None:
    if page_name in get_build_state(app).notebooks:
        context["ipynb_source"] = f"{page_name}.ipynb"


def _write_downloads(app: Sphinx, error: Exception | None) -> None:
    """Write the notebooks and ``results.json``."""
    if error:
        return
    state = get_build_state(app)
    notebook_directory = Path(app.outdir, "_sources")
    notebook_directory.mkdir(exist_ok=True)
    for chapter, notebook in state.notebooks.items():
        exported_notebook = export_notebook(notebook, state.results[chapter], state.get_results)
        nbformat.write(exported_notebook, notebook_directory / f"{chapter}.ipynb")
    if _is_rerun(app.config):
        content = add_provenance(state.results[app.config.root_doc])
    else:
        content = add_provenance({"chapters": state.results})
    write_results(Path(app.outdir, "results.json"), content)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", _configure_site, priority=EARLY_PRIORITY)
    app.connect("config-inited", _configure_cache, priority=EARLY_PRIORITY)
    app.connect("builder-inited", _load_chapters)
    app.connect("env-get-outdated", _find_outdated_pages)
    app.connect("source-read", _prepare_source)
    app.connect("html-page-context", _add_notebook_link, priority=EARLY_PRIORITY)
    app.connect("build-finished", _write_downloads)
    register_directives(app)
    register_field_types(app)
    register_figures(app)
    register_glossary(app)
    register_listings(app)
    register_search(app)
    return {"parallel_read_safe": False}
