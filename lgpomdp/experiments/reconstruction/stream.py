"""The random stream behind the figures, and the noise levels that regression on it gives."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.signal
from jaxtyping import Float

from ...errors import check_count
from ...systems.paper import TIME_STEP
from .curves import HEADING, PLOTTED_STATES, STEPS, compute_rms
from .response import Response

GENERATORS: dict[str, Callable[[int], np.random.RandomState | np.random.Generator]] = {
    "RandomState": np.random.RandomState,
    "default_rng": np.random.default_rng,
}
STRIDES = range(1, 9)  # candidates for the number of draws per step
OFFSETS = range(24)  # candidates for the index of a noise's first draw
SKIPPED_COUNTS = range(12)  # candidates for the number of draws that precede a run
DRAW_COUNT = STRIDES[-1] * len(STEPS) + len(OFFSETS) + len(SKIPPED_COUNTS)


@functools.lru_cache(maxsize=1)
def _generate_draws(generator: str, seed: int) -> Float[np.ndarray, " draw"]:
    return GENERATORS[generator](seed).standard_normal(DRAW_COUNT)


class Stream(NamedTuple):
    """A sequence of standard normal draws, of which each step consumes ``stride``."""

    generator: str
    seed: int
    stride: int

    def select_draws(self, offsets: range | list[int]) -> Float[np.ndarray, "T offset"]:
        """Return the draw with the index ``offset + stride t``, for each step t and offset."""
        draws = _generate_draws(self.generator, self.seed)
        return draws[self.stride * STEPS[:, None] + np.asarray(offsets)]

    def draw_uniform(self) -> Float[np.ndarray, " 4"]:
        """Return the generator's first four draws from the uniform distribution on (−1, 1)."""
        return GENERATORS[self.generator](self.seed).uniform(-1, 1, 4)


class LateralNoise(NamedTuple):
    """How the process noises of v and ω enter the yaw rate."""

    speed_offset: int
    yaw_offset: int
    yaw_std: float
    A_vv: float
    speed_effect: float  # A_ωv times the standard deviation of the noise on v


def isolate_noise(yaw_rate: pd.Series, response: Response) -> pd.Series:
    """Remove the steering and the dynamics from Figure 5b's curve.

    :returns: By step t, ``w_ω[t+1] − A_vv w_ω[t] + A_ωv w_v[t]``, where three consecutive vertices
        determine it.
    """
    noise = yaw_rate - response.compute_yaw_rate("5b")
    shifted = np.column_stack([noise.shift(-2), noise.shift(-1), noise])
    return pd.Series(shifted @ response.denominator).dropna()


def search_streams(noise: pd.Series, seed_count: int) -> pd.Series:
    """Correlate ``noise`` with every candidate stream, for the seeds below ``seed_count``.

    :returns: The largest absolute correlation over `OFFSETS`, indexed by the fields of `Stream`.
    """
    seeds = range(check_count("seed_count", seed_count))
    standardised = (noise.to_numpy() - noise.mean()) / noise.std(ddof=0)
    correlations = {}
    for key in itertools.product(GENERATORS, seeds, STRIDES):
        draws = Stream(*key).select_draws(OFFSETS)[noise.index]
        correlations[key] = np.abs(standardised @ draws / draws.std(0)).max() / len(noise)
    return pd.Series(correlations).rename_axis(list(Stream._fields))


def regress_noise(noise: pd.Series, stream: Stream) -> pd.Series:
    """Regress ``noise`` on the draws of ``stream``, and return the coefficients by offset."""
    return pd.Series(np.linalg.lstsq(stream.select_draws(OFFSETS)[noise.index], noise)[0])


def interpret_coefficients(coefficients: pd.Series, stream: Stream) -> LateralNoise:
    """Match the three largest ``coefficients`` of `regress_noise` to the terms of the noise."""
    *earlier_offsets, last_offset = sorted(coefficients.abs().nlargest(3).index)
    yaw_offset = last_offset - stream.stride
    (speed_offset,) = set(earlier_offsets) - {yaw_offset}
    yaw_std = coefficients[last_offset]
    A_vv = -coefficients[yaw_offset] / yaw_std
    return LateralNoise(speed_offset, yaw_offset, yaw_std, A_vv, coefficients[speed_offset])


def regress_headings(
    published: pd.DataFrame, response: Response, stream: Stream, lateral: LateralNoise
) -> pd.DataFrame:
    """Fit each true heading, for every number of skipped draws and every offset of its noise.

    :returns: By panel, the best ``skipped_count`` and ``offset``; the ``initial_heading``, the
        steering's ``amplitude`` and the noise's ``std``; the run's second draw, as
        ``initial_draw``; the ``rms`` error, and the second-best candidate's ``runner_up_rms``.
    """

    def accumulate(increments: Float[np.ndarray, "T ..."]) -> Float[np.ndarray, "T ..."]:
        return np.cumsum(increments, axis=0) - increments

    draws = stream.select_draws(range(len(OFFSETS) + len(SKIPPED_COUNTS)))
    yaw_filter = [0, lateral.yaw_std, -lateral.A_vv * lateral.yaw_std]
    # Each column is the heading that one offset's draws cause as the noise on ω, v and φ.
    from_yaw, from_speed = (
        TIME_STEP * accumulate(scipy.signal.lfilter(numerator, response.denominator, draws, axis=0))
        for numerator in (yaw_filter, [0, 0, lateral.speed_effect])
    )
    from_heading = accumulate(draws)
    rows = {}
    for panel in (panel for panel, state in PLOTTED_STATES.items() if state == HEADING):
        heading = published[panel].dropna()
        from_steering = TIME_STEP * accumulate(response.compute_yaw_rate(panel))
        candidates = []
        for skipped_count, offset in itertools.product(SKIPPED_COUNTS, OFFSETS):
            known = (
                from_yaw[:, skipped_count + lateral.yaw_offset]
                + from_speed[:, skipped_count + lateral.speed_offset]
            )
            target = heading.to_numpy() - known[heading.index]
            regressors = np.column_stack(
                [np.ones(len(STEPS)), from_steering, from_heading[:, skipped_count + offset]]
            )[heading.index]
            coefficients = np.linalg.lstsq(regressors, target)[0]
            rms = compute_rms(regressors @ coefficients - target)
            candidates.append((rms, skipped_count, offset, *coefficients))
        best, runner_up, *_ = sorted(candidates)
        rows[panel] = (*best, draws[0, int(best[1]) + HEADING], runner_up[0])
    columns = ["rms", "skipped_count", "offset", "initial_heading", "amplitude", "std"]
    return pd.DataFrame.from_dict(
        rows, orient="index", columns=[*columns, "initial_draw", "runner_up_rms"]
    )
