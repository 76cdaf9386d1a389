"""The prior's bias and the observation noise, from the curves of Figure 4's "prior model".

The curves show only angles, so they do not determine the unit of length. Here it is the distance
travelled in one second, which makes the speed 1. The unit of steering is that of `Response`.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.optimize
from jaxtyping import Float

from ...systems.paper import TIME_STEP
from .candidate import INITIAL_OFFSETS, DrawLayout, Setup
from .curves import PRIOR_PANELS, compute_residuals, compute_rms
from .response import Response
from .stream import LateralNoise, Stream

# The initial point of the standard deviations of the process noise on y, of both output noises
# and of the initial y. The optimiser varies their logarithms.
INITIAL_STDS = (1e-4, 0.02, 0.02, 1.0)
BIAS_UNIT = 0.01  # makes a step in the bias comparable to one in a logarithm
PARAMETER_BOUND = 20.0  # on those logarithms, and on the bias in that unit
# Among the nine values: the stds of both outputs and of the initial y, and the biases of y and φ.
# Freeing the other four from the outset can lead to a local optimum.
DOMINANT_VALUES = slice(2, 7)
MAX_ITERATIONS = 30


class PriorFit(NamedTuple):
    """The fitted set-up, its RMS error, and the errors that chose the order of its draws."""

    setup: Setup
    rms: float
    # With only `DOMINANT_VALUES` free, by the offsets of y's process noise and of both outputs.
    order_errors: pd.Series


def fit_prior(
    published: pd.DataFrame,
    response: Response,
    stream: Stream,
    lateral: LateralNoise,
    headings: pd.DataFrame,
) -> PriorFit:
    """Fit a Kalman filter with a biased diagonal to Figure 4a's prior curve.

    Nine values are unknown: A_ωv, the four of `INITIAL_STDS`, and the bias. The five dominant
    ones are fitted for each assignment of a step's three unused draws to the three remaining
    noises. Then all nine are fitted for the best assignment.

    :param published: The result of `tabulate_published_curves`.
    :param response: The result of `fit_response`.
    :param stream: The best of `search_streams`.
    :param lateral: The result of `interpret_coefficients`.
    :param headings: The result of `regress_headings`.
    :returns: The fit. Its set-up has the inputs and draws of all five panels.
    """
    panel = PRIOR_PANELS[0]
    target = published[[f"{panel} prior"]]
    # The offsets were counted on Figure 5's run, which therefore skips no draws.
    skipped_counts = headings.skipped_count.to_dict() | {"5a": 0, "5b": 0}
    amplitudes = headings.amplitude.to_dict() | {"5a": response.amplitude, "5b": 1.0}
    known_offsets = [headings.offset[panel], lateral.speed_offset, lateral.yaw_offset]
    step_offsets = range(len(INITIAL_OFFSETS), len(INITIAL_OFFSETS) + stream.stride)
    A_ww = response.trace - lateral.A_vv
    off_diagonal_product = lateral.A_vv * A_ww - response.determinant
    initial_heading_std = headings.initial_heading[panel] / headings.initial_draw[panel]

    def build_setup(values: Float[np.ndarray, " 9"], offsets: tuple[int, ...]) -> Setup:
        A_wv, position_std, *output_stds, initial_position_std = np.exp(values[:5])
        A = [
            [1, TIME_STEP, TIME_STEP, 0],
            [0, 1, 0, TIME_STEP],
            [0, 0, lateral.A_vv, off_diagonal_product / A_wv],
            [0, 0, A_wv, A_ww],
        ]
        B_v = (response.b0 + lateral.A_vv * response.b1) / A_wv
        speed_std = lateral.speed_effect / A_wv
        return Setup(
            A=np.array(A),
            B=np.array([[0], [0], [B_v], [response.b1]]),
            process_stds=np.array(
                [position_std, headings["std"][panel], speed_std, lateral.yaw_std]
            ),
            output_stds=np.array(output_stds),
            initial_stds=np.array([initial_position_std, initial_heading_std, 0, 0]),
            bias=BIAS_UNIT * values[5:],
            amplitudes=amplitudes,
            period=response.period,
            layout=DrawLayout(stream, skipped_counts, [offsets[0], *known_offsets, *offsets[1:]]),
        )

    def fit_values(
        initial_values: Float[np.ndarray, " 9"], free: slice, offsets: tuple[int, ...]
    ) -> tuple[Float[np.ndarray, " 9"], float]:
        values = initial_values.copy()

        def compute_errors(free_values: Float[np.ndarray, " free"]) -> Float[np.ndarray, " n"]:
            values[free] = free_values
            return compute_residuals(build_setup(values, offsets).compute_curves([panel]), target)

        solution = scipy.optimize.least_squares(
            compute_errors,
            initial_values[free],
            bounds=(-PARAMETER_BOUND, PARAMETER_BOUND),
            gtol=None,
            max_nfev=MAX_ITERATIONS,
        )
        values[free] = solution.x
        return values, compute_rms(solution.fun)

    # In eq. 37, A_vω is dominated by the term −u dt, which gives an initial point for A_ωv.
    logarithms = np.log([-off_diagonal_product / TIME_STEP, *INITIAL_STDS])
    partial_fits = {
        offsets: fit_values(np.concatenate([logarithms, np.zeros(4)]), DOMINANT_VALUES, offsets)
        for offsets in itertools.permutations(sorted(set(step_offsets) - set(known_offsets)))
    }
    errors = pd.Series({offsets: rms for offsets, (_, rms) in partial_fits.items()})
    best_offsets = errors.idxmin()
    values, rms = fit_values(partial_fits[best_offsets][0], slice(None), best_offsets)
    return PriorFit(build_setup(values, best_offsets), rms, errors)
