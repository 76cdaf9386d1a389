"""The TCLab heater: its logs, and its two-state thermal model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..tables import Reading, read_log
from . import datasets

WATTS_PER_PERCENT = 0.032
PUBLISHED_PARAMETERS = {"U_a": 0.0535, "U_b": 0.0148, "C_H": 6.911, "C_S": 0.318}  # W/K and J/K
STATE_NAMES = ("heater", "sensor")


class Run(NamedTuple):
    """One experiment, sampled once a second."""

    name: str
    y: Float[np.ndarray, "T 1"]  # the sensor's temperature, in °C
    u: Float[np.ndarray, "T 1"]  # the heater's power, in percent

    @property
    def initial_temperature(self) -> float:
        """The initial temperature."""
        return float(self.y[0, 0])


def build_two_state_matrices(
    U_a: float, U_b: float, C_H: float, C_S: float, room: float, start: float
) -> dict[str, ArrayLike]:
    """Return the continuous-time matrices of the heater's and the sensor's temperatures.

    :param U_a: The thermal conductance from the heater to the room, in W/K.
    :param U_b: The thermal conductance from the heater to the sensor, in W/K.
    :param C_H: The heater's heat capacity, in J/K.
    :param C_S: The sensor's heat capacity, in J/K.
    :param room: The ambient temperature, in °C.
    :param start: The initial temperature of both states, in °C.
    """
    return {
        "A": [[-(U_a + U_b) / C_H, U_b / C_H], [U_b / C_S, -U_b / C_S]],
        "B": [[WATTS_PER_PERCENT / C_H], [0.0]],
        "C": [[0, 1]],
        "state_offset": [U_a * room / C_H, 0],
        "output_offset": [0],
        "x0": [start, start],
    }


def load_runs() -> list[Run]:
    """Read the three runs with a sinusoidal input and the three with a step input."""
    runs = []
    for path in datasets.get_files("tclab"):
        data = read_log([path], Reading(("T1",), ("Q1",), "Time")).data
        input_kind = "sine" if "sin" in path.stem else "step"
        runs.append(Run(f"{input_kind} {path.stem[-1]}", data.y.values, data.u.values))
    return runs
