"""The ``lgpomdp`` command: parse the arguments, call the library, and set the exit code.

The commands import the library lazily, so that ``--help`` loads neither NumPy nor JAX.
"""

import gc
import io
import signal
import sys

import typer

from ..errors import InputError, format_for_command_line
from . import book, data, logs

# At Python's default threshold, garbage collection during imports takes a fifth of a run.
GC_THRESHOLD = 100_000

app = typer.Typer(
    help="Learn the hidden dynamics of a POMDP from observations, and rerun the book about it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(logs.commands)
app.add_typer(data.commands, name="data")
app.add_typer(book.commands)


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM raises KeyboardInterrupt, so that staged output is removed as it is on SIGINT.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="lgpomdp")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {format_for_command_line(error)}")
