"""Write a command's output files atomically, under the guard of the output directory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from .atomic import write_atomically
from .output_directory import LOCK_PATH, check_output_directory, prepare_output_directory


@contextmanager
def stage_directory(output_directory: Path, command: str | None = None) -> Iterator[Path]:
    """Yield a staging directory whose files replace the previous output of ``command``.

    If the block raises, ``output_directory`` is unchanged.

    :param command: The owner of the files in the manifest. By default it is the list of their
        names, which identifies a command that always writes the same files.
    """
    check_output_directory(output_directory)
    # The lock is acquired last and released last: it covers the move, but not the caller's block.
    with ExitStack() as lock_stack, write_atomically(output_directory) as staging_directory:
        yield staging_directory
        lock_stack.enter_context(FileLock(output_directory / LOCK_PATH))
        prepare_output_directory(output_directory, staging_directory, command)
