"""The commands that download or simulate data."""

from pathlib import Path
from typing import Annotated

import typer

lazy from ..systems import datasets
lazy from ..systems.oven import write_sample

commands = typer.Typer(
    help="Download the book's data sets, or simulate sample logs.", no_args_is_help=True
)


@commands.command("fetch")
def fetch_datasets(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="revs, tclab or paper. Default: all."),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Download from URL/NAME/FILE.")
    ] = None,
) -> None:
    """Download data sets into the cache directory, and check their hashes."""
    for name in names or datasets.DATASETS:
        directory = datasets.fetch_dataset(name, mirror)
        print(f"{name} is in {directory}\n  {datasets.DATASETS[name].attribution}")


@commands.command("sample")
def write_sample_data(
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The output directory.")
    ],
    seed: Annotated[int, typer.Option(min=0, help="The seed of the simulation.")] = 0,
) -> None:
    """Write simulated logs of an oven, and a prior file for it."""
    file_names = write_sample(output_directory, seed)
    print(f"Wrote {', '.join(file_names)} in {output_directory}")
