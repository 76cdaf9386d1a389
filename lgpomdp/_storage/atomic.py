"""Atomic file writes: a destination has either its old content or all of its new content."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ..errors import InputError

TEMPORARY_PREFIX = ".writing-"
LOCK_NAME = "lock"
STAGING_NAME = "files"


def resolve_destinations(staging_directory: Path, directory: Path) -> dict[Path, Path]:
    """Map each staged file to its destination in ``directory``, following symbolic links.

    Creates the destinations' parent directories.

    :raises InputError: If a destination exists and is not a regular file.
    """
    destinations = {
        path: (directory / path.relative_to(staging_directory)).resolve()
        for path in staging_directory.rglob("*")
        if path.is_file()
    }
    for destination in destinations.values():
        if destination.exists() and not destination.is_file():
            file_type = "a directory" if destination.is_dir() else "a device or a pipe"
            raise InputError(f"Cannot write {destination}: it is {file_type}.")
        destination.parent.mkdir(parents=True, exist_ok=True)
    return destinations


def _move_files(staging_directory: Path, directory: Path) -> None:
    """Move the staged files into ``directory``, keeping the permissions of replaced files.

    All destinations are validated first, so that an error leaves no mix of old and new files.
    """
    for source, destination in resolve_destinations(staging_directory, directory).items():
        if destination.exists():
            shutil.copymode(destination, source)
        if source.stat().st_dev == destination.parent.stat().st_dev:
            source.replace(destination)
        else:  # a rename cannot cross file systems
            with write_atomically(destination.parent) as same_device_directory:
                shutil.copy(source, same_device_directory / destination.name)


def _remove_stale_temporaries(directory: Path) -> None:
    """Remove the temporary directories of killed processes, whose locks are no longer held."""
    for lock_path in directory.glob(f"{TEMPORARY_PREFIX}*/{LOCK_NAME}"):
        with suppress(OSError), FileLock(lock_path, blocking=False):
            if (lock_path.parent / STAGING_NAME).is_dir():  # created only while the lock is held
                shutil.rmtree(lock_path.parent)


@contextmanager
def write_atomically(directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose files move into ``directory`` if the block succeeds.

    Existing files are overwritten. Commands use `staging.stage_directory`, which preserves them.
    """
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    _remove_stale_temporaries(directory)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=directory) as temporary,
            FileLock(Path(temporary, LOCK_NAME)),
        ):
            staging_directory = Path(temporary, STAGING_NAME)
            staging_directory.mkdir()
            yield staging_directory
            _move_files(staging_directory, directory)
    except BaseException:
        with suppress(OSError):  # not empty: another process has started to use it
            for path in created_directories:
                path.rmdir()
        raise
