"""Time each command in a new process.

A cold run starts with empty caches, and a warm run repeats it. ``book`` and ``pdf`` need every
chapter, so chapters.py times them.
"""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from common import Row, merge_saved_rows, run_python, save_results, select_names

CHAPTER = "similarity"  # the fastest chapter, so that the command's overhead is visible
# A log whose cold run takes more CPU seconds has no warm run: compilation is a small part of it.
MAX_REPEATED_SECONDS = 15
# The CSV style for each shape; see `Case.write_csv_files`.
LOG_STYLES = {
    "small": "plain",
    "long": "awkward",
    "million": "awkward",
    "order 12": "plain",
    "10 outputs": "plain",
    "ragged": "plain",
    "missing": "plain",
}
# The arguments of the commands that need no input files.
FIXED_ARGUMENTS = {
    "--help": [],
    "data sample": ["--out", "out"],
    "parameters": [CHAPTER],
    "rerun": [CHAPTER, "--out", "out"],
    "sweep": [CHAPTER, "-g", "seed", "0,1", "--out", "out"],
    "search": ["--settings", "4", "--epochs", "100", "--out", "out"],
    "verify": [CHAPTER],
}
COMMANDS = ("fit", "predict", "data fetch", *FIXED_ARGUMENTS)
BUILD_COMMANDS = ("book", "pdf")


def find_missing_rows() -> list[str]:
    """Return the commands that no benchmark times."""
    import typer

    from lgpomdp.cli import app

    def list_commands(command: object, *path: str) -> Iterator[str]:
        if not hasattr(command, "commands"):
            yield " ".join(path)
        for name, subcommand in getattr(command, "commands", {}).items():
            yield from list_commands(subcommand, *path, name)

    return sorted(set(list_commands(typer.main.get_command(app))) - {*COMMANDS, *BUILD_COMMANDS})


def measure_command(
    name: str, shape: str, arguments: Sequence[object], directory: Path, *, exit_code: int = 0
) -> Row:
    """Run ``lgpomdp name arguments`` cold and warm. Exit unless it returns ``exit_code``."""
    row: Row = {"name": name, "shape": shape}
    for run in ("cold", "warm"):
        row[run], output = run_python(["-m", "lgpomdp", *name.split(), *arguments], directory)
        if row[run].pop("exit_code") != exit_code:
            sys.exit(f"lgpomdp {name} ({shape}) did not exit with {exit_code}:\n{output}")
        is_slow_log = shape in LOG_STYLES and row[run]["processor_seconds"] > MAX_REPEATED_SECONDS
        if exit_code or is_slow_log:
            break
    print(f"lgpomdp {name} ({shape}): {row['cold']['seconds']:.3g} s", flush=True)
    return row


def measure_fit_and_predict(shape: str, directory: Path) -> Iterator[Row]:
    fit_directory = directory / "fit"
    predict_directory = directory / "predict"
    fit_directory.mkdir()
    predict_directory.mkdir()
    script = Path(__file__).with_name("cases.py")
    usage, output = run_python([script, shape, LOG_STYLES[shape]], directory)
    if usage["exit_code"]:
        sys.exit(output)
    files = sorted(directory.glob("*.csv"))
    options = ["--time", "time", "--out", "out"]
    yield measure_command("fit", shape, [*files, *output.split(), *options], fit_directory)
    if len(files) == 1:
        model_path = fit_directory / "out" / "model.json"
        yield measure_command("predict", shape, [model_path, *files, *options], predict_directory)


def measure_oversized_log(directory: Path) -> Row:
    """Time the rejection of a log with ten million rows."""
    with (directory / "long.csv").open("w") as file:
        file.write("y,u,time\n")
        file.writelines("1,2,3\n" * 10_000 for _ in range(1000))
    arguments = ["long.csv", "--outputs", "y", "--out", "out"]
    return measure_command("fit", "ten million, refused", arguments, directory, exit_code=1)


class QuietRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def measure_fetch(directory: Path) -> Iterator[Row]:
    """Download from a local mirror, so that the time excludes the network."""
    if not (data_directory := os.environ.get("LGPOMDP_DATA")):
        print("Skipping lgpomdp data fetch: set LGPOMDP_DATA to a copy of the real logs.")
        return
    handler = partial(QuietRequestHandler, directory=data_directory)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        yield measure_command("data fetch", "from this machine", ["--mirror", mirror], directory)
        server.shutdown()


def main(requested: list[str]) -> None:
    if missing := find_missing_rows():
        sys.exit(f"benchmarks/commands.py has no row for {', '.join(missing)}.")
    names = select_names(requested, COMMANDS)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as root:

        def make_directory() -> Path:
            return Path(tempfile.mkdtemp(dir=root))

        if {"fit", "predict"} & set(names):
            for shape in LOG_STYLES:
                rows += measure_fit_and_predict(shape, make_directory())
            rows.append(measure_oversized_log(make_directory()))
        if "data fetch" in names:
            rows += measure_fetch(make_directory())
        for name, arguments in FIXED_ARGUMENTS.items():
            if name in names:
                shape = CHAPTER if CHAPTER in arguments else ""
                rows.append(measure_command(name, shape, arguments, make_directory()))
    results = {"logs": LOG_STYLES, "rows": merge_saved_rows("commands", rows, COMMANDS)}
    save_results("commands", results, "pandas")


if __name__ == "__main__":
    main(sys.argv[1:])
