"""A fitted model's one-step predictions and filtered states on a log."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ..evaluation.conditioning import find_warmup_steps
from ..evaluation.marginals import Marginals
from ..evaluation.one_step import ModelOrModels, predict_one_step
from ..learn.result import Result
from ..tables import Log


class FilteredLog(NamedTuple):
    """The filter's output, with one row for each step of ``log``."""

    log: Log
    log_likelihood: float
    one_step: Marginals
    states: Marginals
    is_warmup: Bool[np.ndarray, " steps"]


def filter_log(model: ModelOrModels, log: Log) -> FilteredLog:
    log_likelihood, (one_step, states) = predict_one_step(model, log.data, states=True)
    return FilteredLog(log, log_likelihood, one_step, states, find_warmup_steps(model, log.data))


def get_state_columns(result: Result) -> list[str]:
    """Return the column names for the means of the states, and then for their stds."""
    return [*result.states, *(f"{name} std" for name in result.states)]
