"""The yaw rate's response to steering, from the difference of Figure 5's two runs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.signal
from jaxtyping import Float

from .curves import STEPS

TOLERANCE = 1e-14  # of the least-squares fit, whose residuals are of the order of 1e-8


def make_unit_steering(panel: str, period: float) -> Float[np.ndarray, " T"]:
    """Return the steering of ``panel`` for an amplitude of one: (a) a sinusoid, (b) a constant."""
    return np.sin(2 * np.pi * STEPS / period) if panel.endswith("a") else np.ones(len(STEPS))


class Response(NamedTuple):
    """The recursion ``ω[t+2] = trace ω[t+1] − determinant ω[t] + b1 δ[t+1] + b0 δ[t]``.

    The steering δ is in units of the constant of Figure 5b.
    """

    trace: float
    determinant: float
    b1: float
    b0: float
    amplitude: float  # of the sinusoid of Figure 5a
    period: float  # in steps

    @property
    def denominator(self) -> list[float]:
        """The characteristic polynomial of the lateral dynamics."""
        return [1.0, -self.trace, self.determinant]

    def compute_yaw_rate(self, panel: str) -> Float[np.ndarray, " T"]:
        """Return the noise-free yaw rate under the unit steering of ``panel``, from rest."""
        steering = make_unit_steering(panel, self.period)
        return scipy.signal.lfilter([0, self.b1, self.b0], self.denominator, steering)

    def compute_difference(self) -> Float[np.ndarray, " T"]:
        """Return the yaw rate of Figure 5a minus that of Figure 5b."""
        return self.amplitude * self.compute_yaw_rate("5a") - self.compute_yaw_rate("5b")


@np.errstate(over="ignore", invalid="ignore")  # an unstable trial step overflows, and is rejected
def fit_response(difference: pd.Series) -> Response:
    """Fit `Response.compute_difference` to ``difference``, which has NaN at missing steps."""
    observed = difference.dropna()
    spectrum = np.abs(np.fft.rfft(np.interp(STEPS, observed.index, observed)))
    # The initial point is a car without dynamics, whose yaw rate is proportional to the steering.
    gain = -observed.mean()
    initial_response = Response(
        trace=0.0,
        determinant=0.0,
        b1=gain,
        b0=0.0,
        amplitude=np.ptp(observed) / (2 * gain),
        period=len(STEPS) / (1 + spectrum[1:].argmax()),
    )
    solution = scipy.optimize.least_squares(
        lambda values: Response(*values).compute_difference()[observed.index] - observed.to_numpy(),
        initial_response,
        x_scale="jac",
        ftol=TOLERANCE,
        xtol=TOLERANCE,
        gtol=None,
    )
    return Response(*solution.x.tolist())
