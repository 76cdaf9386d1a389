"""The commit, package versions and content hashes on which results depend."""

import hashlib
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from . import addresses, revision, sources

RECORDED_PACKAGES = (
    "lgpomdp",
    "jax",
    "jaxlib",
    "matplotlib",
    "numpy",
    "optax",
    "pandas",
    "scipy",
    "statsmodels",
    "sympy",
    "jupyter-book",
    "papermill",
)
LIBRARY_PATTERNS = ("**/*.py", "**/*.jinja")
INPUT_PATTERNS = ("benchmarks/results/*.json", "book/search/*")
SITE_PATTERNS = ("book/**/*", "_*.yml", "CITATION.cff", "benchmarks/results/*")
HASH_LENGTH = 16  # hexadecimal digits


def get_versions() -> dict[str, str]:
    """The installed versions of Python and of `RECORDED_PACKAGES`."""
    package_versions = {name: metadata.version(name) for name in RECORDED_PACKAGES}
    return {"python": platform.python_version()} | package_versions


def get_commit() -> str:
    """The commit of this checkout, or the one that the installed wheel was built from."""
    return revision.read_commit(sources.ROOT)


def get_build_identity() -> tuple[str | None, ...]:
    """The commit and the public addresses, which the pages quote."""
    return get_commit(), addresses.get_site_url(), addresses.get_repository_url()


def hash_values(*values: object) -> str:
    """Hash the ``repr`` of ``values``."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:HASH_LENGTH]


def _find_files(root: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in root.glob(pattern) if path.is_file()]


def _hash_files(root: Path, paths: Iterable[Path]) -> str:
    """Hash the contents of ``paths``, and their paths relative to ``root``."""
    hashes = {
        path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).digest()
        for path in paths
    }
    return hash_values(*sorted(hashes.items()))


def hash_library() -> str:
    """Hash every module and template. A checkout and its wheel have the same hash."""
    paths = _find_files(sources.PACKAGE, LIBRARY_PATTERNS)
    library_paths = [path for path in paths if not path.is_relative_to(sources.BUNDLED_PROJECT)]
    return _hash_files(sources.PACKAGE, library_paths)


def hash_chapter_inputs(chapter: str) -> str | None:
    """Hash the stored measurements if ``chapter`` uses `sources.ROOT`, as it must to read them."""
    if not re.search(r"\bROOT\b", sources.read_chapter(chapter)):
        return None
    return _hash_files(sources.ROOT, _find_files(sources.ROOT, INPUT_PATTERNS))


def hash_chapter(chapter: str) -> str:
    """Hash the project files that determine a chapter's results, wherever they are installed."""
    return hash_values(hash_library(), hash_chapter_inputs(chapter), sources.read_chapter(chapter))


def hash_environment() -> str:
    """Hash all that a cell's output can depend on, except the chapter's code and inputs."""
    site_packages = Path(str(metadata.distribution("lgpomdp").locate_file("")))
    distributions = sorted(path.name for path in site_packages.glob("*.dist-info"))
    return hash_values(hash_library(), get_versions(), distributions)


def hash_site_sources() -> str:
    """Hash all that the built pages can depend on."""
    files_hash = _hash_files(sources.ROOT, _find_files(sources.ROOT, SITE_PATTERNS))
    missing_datasets = [sources.list_missing_datasets(name) for name in sources.list_chapters()]
    return hash_values(hash_environment(), get_build_identity(), files_hash, missing_datasets)
