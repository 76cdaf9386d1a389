"""Build the book with Jupyter Book."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout
lazy from jupyter_book.sphinx import build_sphinx
lazy from sphinx.util import console

from ..._storage.staging import stage_directory
from ...errors import InputError
from .. import provenance, sources


class BuildError(InputError):
    """Sphinx reported an error or a warning, which it has already printed."""


def run_sphinx(
    project_directory: Path,
    site_directory: Path,
    *,
    builder: str = "html",
    quiet: bool = False,
    **config_overrides: object,
) -> None:
    """Run the equivalent of ``jupyter-book build -W --keep-going --all``."""
    if not console.color_terminal():
        console.nocolor()
    default_overrides = {
        "external_toc_path": (project_directory / "_toc.yml").as_posix(),
        "latex_individualpages": False,
    }
    # Sphinx does not repeat the warnings of a cached doctree, so none is reused.
    with tempfile.TemporaryDirectory() as doctree_directory:
        exit_code = build_sphinx(
            project_directory,
            site_directory,
            path_config=sources.ROOT / "_config.yml",
            noconfig=True,
            confoverrides=default_overrides | config_overrides,
            doctreedir=doctree_directory,
            builder=builder,
            warningiserror=True,
            keep_going=True,
            quiet=quiet,
        )
    if exit_code != 0:
        raise BuildError("The Sphinx build failed; the cause is printed above.")


def get_build_directory() -> Path:
    """The directory that caches executed chapters and built pages between builds."""
    if sources.IS_CHECKOUT:
        return sources.ROOT / "_build"
    installation_id = hashlib.sha256(bytes(sources.ROOT)).hexdigest()[:12]
    return platformdirs.user_cache_path("lgpomdp") / "book" / installation_id


@contextmanager
def acquire_lock(path: Path) -> Iterator[None]:
    """Hold the file lock ``path``. Prints a message if another build must release it first."""
    lock = FileLock(path)
    try:
        acquired_lock = lock.acquire(timeout=0)
    except Timeout:
        print("Waiting for another build to finish.", flush=True)
        acquired_lock = lock.acquire()
    with acquired_lock:
        yield


@contextmanager
def open_site(builder: str = "html") -> Iterator[Path]:
    """Yield the locked directory of the built book, after rebuilding it if its sources changed."""
    site_directory = get_build_directory() / f"site-{builder}"
    hash_path = site_directory.with_suffix(".sources")
    with acquire_lock(site_directory.with_suffix(".lock")):
        sources_hash = provenance.hash_site_sources()
        built_hash = hash_path.read_text() if hash_path.is_file() else None
        if built_hash != sources_hash or not site_directory.is_dir():
            hash_path.unlink(missing_ok=True)
            shutil.rmtree(site_directory, ignore_errors=True)
            run_sphinx(sources.ROOT, site_directory, builder=builder)
            if provenance.hash_site_sources() == sources_hash:  # not edited during the build
                hash_path.write_text(sources_hash)
        yield site_directory


def build_book(output_directory: Path) -> Path:
    """Write the HTML book to ``output_directory``, and return the path of its index page."""
    with (
        stage_directory(output_directory, "book") as staging_directory,
        open_site() as site_directory,
    ):
        shutil.copytree(site_directory, staging_directory, dirs_exist_ok=True)
    return output_directory / "index.html"
