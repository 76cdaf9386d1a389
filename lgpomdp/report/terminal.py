"""Scores and warnings as the commands print them."""

from collections.abc import Iterable

from ..errors import format_for_command_line
from ..evaluation.scoring import Score
from ..verdict import CodedWarning


def convert_warnings(warnings: Iterable[CodedWarning]) -> list[CodedWarning]:
    """Return the warnings with command options in place of Python arguments."""
    return [
        CodedWarning(format_for_command_line(warning), warning.code, **warning.fields)
        for warning in warnings
    ]


def format_score(score: Score) -> str:
    """Return one line for each output, with its errors and their baselines."""
    return "\n".join(
        f"  {name}: {score.rmse[i]:.3g} one step ahead (the last value gives "
        f"{score.last_value_rmse[i]:.3g}), {score.free_run_rmse[i]:.3g} in a free run (std "
        f"{score.output_std[i]:.3g})"
        for i, name in enumerate(score.outputs)
    )
