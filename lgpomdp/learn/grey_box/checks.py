"""Warnings about estimates that conflict with their prior, or that the data do not identify."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from ...verdict import CodedWarning, WarningCode
from .base import GreyBoxProblem
from .parameter_estimates import CoefficientEstimate

MAX_PRIOR_Z_SCORE = 4
MAX_STATE_ERROR = 0.5
MAX_LISTED_NAMES = 8


def _format_names(estimates: list[CoefficientEstimate]) -> str:
    names = list(dict.fromkeys(entry.estimate.name for entry in estimates))
    text = ", ".join(names[:MAX_LISTED_NAMES])
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def check_estimates(
    problem: GreyBoxProblem,
    estimates: list[CoefficientEstimate],
    state_errors: Float[np.ndarray, " n"],
) -> Iterator[CodedWarning]:
    if conflicting := [
        entry for entry in estimates if abs(entry.prior_z_score) > MAX_PRIOR_Z_SCORE
    ]:
        yield CodedWarning(
            f"The data conflict with the prior: the estimates of {_format_names(conflicting)} are "
            f"more than {MAX_PRIOR_Z_SCORE} prior stds from the prior's mean. The prior is wrong "
            "there or elsewhere, so the states may not have the meaning that it gives them.",
            WarningCode.PRIOR_CONFLICT,
        )
    unidentified = [entry for entry in estimates if not entry.estimate.pinned]
    if problem.parameters and unidentified:
        yield CodedWarning(
            f"The data do not identify the parameter(s) {_format_names(unidentified)}: their "
            "estimates depend mostly on the prior. Fix one of them, or record more outputs or a "
            "more exciting input.",
            WarningCode.UNIDENTIFIED_PARAMETER,
        )
    pairs = zip(problem.states, state_errors, strict=True)
    if states := [name for name, error in pairs if error > MAX_STATE_ERROR]:
        yield CodedWarning(
            f"The data and the prior do not identify the state(s) {', '.join(states)}: equally "
            "likely models give them different values. Give more of the prior a std of zero.",
            WarningCode.UNIDENTIFIED_STATE,
            states=states,
        )
