"""The guard of a command's output directory.

The directory's manifest records the command that wrote each file, and the file's SHA-256 hash.
A command *owns* a file if both match, and it replaces or deletes only the files that it owns.

Any other file with the name of an output is a conflict. `check_output_directory` rejects the
conflicts that are known before a command starts. `prepare_output_directory` renames those that
remain when it has finished, so that neither the file nor the command's work is lost.
"""

import hashlib
import itertools
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .atomic import resolve_destinations
from .documents import Document, read_document, write_document

MANIFEST_PATH = Path(".lgpomdp", "files.json")
LOCK_PATH = MANIFEST_PATH.with_name("lock")


class ManifestEntry(NamedTuple):
    """The command that wrote a file, and the hash of what it wrote."""

    command: str
    sha256: str


class Manifest(Document):
    """The entry of each output file, by POSIX path relative to the output directory."""

    format: str = "lgpomdp.folder"
    version: int = 1
    files: dict[str, ManifestEntry]


def _read_manifest(output_directory: Path) -> dict[str, ManifestEntry]:
    path = output_directory / MANIFEST_PATH
    return read_document(path, Manifest).files if path.exists() else {}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _matches_entry(path: Path, command: str, *entries: ManifestEntry | None) -> bool:
    """Whether one of ``entries`` says that ``command`` wrote the current content of ``path``."""
    return path.is_file() and ManifestEntry(command, _hash_file(path)) in entries


def _identify_command(command: str | None, file_names: Iterable[str]) -> str:
    return ",".join(sorted(file_names)) if command is None else command


def _rename_conflicting_file(path: Path) -> None:
    candidates = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
    backup = next(name for name in candidates if not name.exists(follow_symlinks=False))
    path.rename(backup)
    print(f"Renamed {path} to {backup.name}, so that it is not overwritten.")


def check_output_directory(
    output_directory: Path,
    file_names: Collection[str] = (),
    input_paths: Iterable[Path] = (),
    *,
    command: str | None = None,
) -> None:
    """Validate ``output_directory`` before a command starts. Nothing is written.

    :param file_names: The command's output files, if they are known in advance.
    :param input_paths: The files that the command reads.
    :param command: As in `staging.stage_directory`.
    :raises InputError: If the directory is not writable, its manifest is damaged, or an output
        file would replace a directory, an input, or a file that the command does not own.
    """
    ancestors = (output_directory, *output_directory.absolute().parents)
    ancestor = next(path for path in ancestors if path.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise InputError(
            f"Cannot write to {output_directory}: {ancestor} is not a directory with write "
            "permission."
        )
    manifest = _read_manifest(output_directory)
    command = _identify_command(command, file_names)
    input_paths = [path for path in input_paths if path.exists()]
    existing_names = [name for name in file_names if (output_directory / name).exists()]
    # A complete set of outputs with no manifest entries was copied here, or written by a release
    # that kept no manifest. The command may run, and `prepare_output_directory` renames the files.
    is_unrecorded_run = len(existing_names) == len(file_names) and not manifest.keys() & file_names
    for name in existing_names:
        path = output_directory / name
        if path.is_dir():
            reason = "is a directory"
        elif any(map(path.samefile, input_paths)):
            reason = "is one of the files to read"
        elif is_unrecorded_run or _matches_entry(path, command, manifest.get(name)):
            continue
        else:
            reason = "was not written by lgpomdp for this command, or now has other content"
        raise InputError(f"{path} {reason}, and would be replaced. Choose another --out.")


def prepare_output_directory(
    output_directory: Path, staging_directory: Path, command: str | None
) -> None:
    """Rename conflicting files, delete obsolete outputs, and stage the updated manifest.

    The caller holds the lock at `LOCK_PATH` until the staged files have moved.
    """
    # This raises for an invalid destination, before any file has been renamed or deleted.
    staged_paths = resolve_destinations(staging_directory, output_directory)
    hashes = {
        path.relative_to(staging_directory).as_posix(): _hash_file(path) for path in staged_paths
    }
    command = _identify_command(command, hashes)
    new_entries = {name: ManifestEntry(command, sha256) for name, sha256 in hashes.items()}
    old_entries = _read_manifest(output_directory)
    for name, new_entry in new_entries.items():
        path = output_directory / name
        # A file that equals its replacement needs no backup, whoever wrote it.
        if path.exists() and not _matches_entry(path, command, old_entries.get(name), new_entry):
            _rename_conflicting_file(path)
    for name in old_entries.keys() - new_entries.keys():
        if _matches_entry(output_directory / name, command, old_entries[name]):
            (output_directory / name).unlink()
    other_entries = {name: entry for name, entry in old_entries.items() if entry.command != command}
    write_document(staging_directory / MANIFEST_PATH, Manifest(files=other_entries | new_entries))
