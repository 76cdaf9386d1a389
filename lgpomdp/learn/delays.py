"""Known input delays in a fit: validate them, and add their states to the result.

The model is fitted to shifted inputs. With the delay states it takes the inputs as they were
recorded, so prediction and control need no knowledge of the delays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from jaxtyping import Float

from .._typing import FloatArray, IndexArray
from ..errors import InputError, Message, check_count
from ..linear.delays import add_delay_states, embed_dynamics, extend_covariance
from .result import Result

MAX_TOTAL_DELAY = 30  # steps, summed over the inputs
WIDE_START_SCALE = 3  # std of a delay state in Result.wide_start, over the std of its input

type DelaysLike = int | Sequence[int] | IndexArray | Mapping[str, int]

_ARGUMENT = Message("delays", "--delay")


def _list_delays(delays: DelaysLike, input_names: Sequence[str]) -> list[object]:
    """Return one unvalidated entry per input."""
    if isinstance(delays, Integral):
        return [delays] * len(input_names)
    if hasattr(delays, "items"):  # a mapping or a pandas Series
        delay_by_name = dict(delays.items())
        for name in delay_by_name:
            if name not in input_names:
                raise InputError(
                    t"{_ARGUMENT} names {name!r}, but the inputs are {list(input_names)}."
                )
        return [delay_by_name.get(name, 0) for name in input_names]
    entries = delays.tolist() if isinstance(delays, np.ndarray) else delays
    if not isinstance(entries, list | tuple | range):
        raise InputError(
            t"{_ARGUMENT} must be a whole number of steps, a sequence of them, or a mapping from "
            t"input names to them, not {delays!r}."
        )
    if len(entries) != len(input_names):
        raise InputError(
            t"{_ARGUMENT} must be one number, or one for each of {len(input_names)} input(s), not "
            t"{len(entries)} numbers."
        )
    return list(entries)


def validate_delays(delays: DelaysLike | None, input_names: Sequence[str]) -> tuple[int, ...]:
    """Return the delay of each input in steps, or an empty tuple if ``delays`` gives none."""
    if delays is None or (isinstance(delays, list | tuple | Mapping) and not delays):
        return ()
    if not input_names:
        raise InputError(t"{_ARGUMENT} was given, but there are no inputs to delay.")
    subject = Message(t"Each entry of {_ARGUMENT}")
    steps = tuple(check_count(subject, delay, 0) for delay in _list_delays(delays, input_names))
    if sum(steps) > MAX_TOTAL_DELAY:
        raise InputError(
            t"{_ARGUMENT} must sum to at most {MAX_TOTAL_DELAY} steps over all inputs, not "
            t"{sum(steps)}. For a longer delay, average neighbouring rows."
        )
    return steps


def _append_zero_rows(array: FloatArray | None, row_count: int) -> FloatArray | None:
    if array is None:
        return None
    return np.concatenate([array, np.zeros((row_count, *array.shape[1:]))])


def embed_delays(
    result: Result, delays: tuple[int, ...], u: Float[np.ndarray, "steps p"]
) -> Result:
    """Convert a fit to shifted inputs into the fit for the recorded inputs ``u``."""
    result = replace(result, delays=delays)
    total_delay = sum(delays)
    if not total_delay:
        return result
    delay_state_names = (
        f"{name}[t-{lag}]"
        for name, delay in zip(result.inputs, delays, strict=True)
        for lag in range(1, delay + 1)
    )
    wide_start = result.wide_start
    if wide_start is not None:
        wide_start = extend_covariance(wide_start, delays, WIDE_START_SCALE * u)
    dynamics_factor = result.dynamics_factor
    if dynamics_factor is not None:
        dynamics_factor = embed_dynamics(dynamics_factor, delays)
    return replace(
        result,
        model=add_delay_states(result.model, delays, u),
        models=tuple(add_delay_states(model, delays, u) for model in result.models),
        states=(*result.states, *delay_state_names),
        pole_stds=_append_zero_rows(result.pole_stds, total_delay),
        state_errors=_append_zero_rows(result.state_errors, total_delay),
        wide_start=wide_start,
        dynamics_factor=dynamics_factor,
    )
