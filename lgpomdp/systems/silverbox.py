"""The Silverbox, an electronic Duffing oscillator: its records and its physical model."""

import jax.numpy as jnp
import scipy.io
from jaxtyping import Array

from ..learn.priors.nonlinear import NonlinearPrior
from ..nonlinear.equations import Interpolation
from . import datasets
from .nonlinear import Record, Values

SAMPLING_RATE = 610.35  # Hz
TRAINING_ROWS = slice(40650, 105712)
TEST_ROWS = {
    "Multisine": slice(105712, 127400),
    "Arrow": slice(100, 40575),
    "Arrow, no extrapolation": slice(100, 32100),
}
# Published free-run RMSEs on those tests, in mV, quoted second-hand.
QUOTED_ERRORS = {
    "NL-LFR": (0.289, 0.334, 0.257),
    "SUBNET": (0.36, 1.4, 0.32),
    "Linear": (6.96, 14.4, 6.58),
}
PARAMETERS = {
    "frequency": (60, 20),  # Hz
    "damping_ratio": (0.05, 0.04),
    "gain": (1, 0.5),
    "quadratic": (0, 1),  # 1/V
    "cubic": (3, 3),  # 1/V²
    "input_offset": (0, 0.01),  # V
    "output_offset": (0, 0.01),  # V
}


def compute_derivative(x: Array, u: Array, p: Values) -> Array:
    """The second state is the first's rate over the natural frequency, so both are in volts."""
    position, speed = x
    spring = position + p["quadratic"] * position**2 + p["cubic"] * position**3
    force = p["gain"] * (u[0] - p["input_offset"]) - spring - 2 * p["damping_ratio"] * speed
    return 2 * jnp.pi * p["frequency"] * jnp.array([speed, force])


def read_output(x: Array, u: Array, p: Values) -> Array:
    return x[0] + p["output_offset"]


def build_prior(input_interpolation: Interpolation) -> NonlinearPrior:
    return NonlinearPrior(
        compute_derivative,
        read_output,
        PARAMETERS,
        time="continuous",
        states=["position", "speed"],
        x0_std=0.1,
        dt=1 / SAMPLING_RATE,
        input_interpolation=input_interpolation,
    )


def load_records() -> tuple[Record, dict[str, Record]]:
    """Read the training record and the three official tests, in volts."""
    arrays = scipy.io.loadmat(*datasets.get_files("silverbox"))
    y = arrays["V2"].ravel()
    u = arrays["V1"].ravel()
    tests = {name: Record(y[rows], u[rows]) for name, rows in TEST_ROWS.items()}
    return Record(y[TRAINING_ROWS], u[TRAINING_ROWS]), tests
