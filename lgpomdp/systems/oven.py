"""A simulated oven for the manual's examples. Its logs have timestamp jitter and missing rows.

A heating element warms the air, which loses heat to the room. Only the air temperature is measured.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from .._storage.output_directory import check_output_directory
from .._storage.staging import stage_directory
from ..linear.continuous import discretise
from ..linear.model import Model
from ..linear.simulation import simulate

TIME_STEP = 5.0  # s
ROOM_TEMPERATURE = 21.0  # degrees Celsius
TRUE_PARAMETERS = {
    "C_element": 300.0,
    "C_air": 1500.0,
    "k_inner": 6.0,
    "k_wall": 4.0,
}  # J/K and W/K
SENSOR_STD = 0.2  # K
ROW_COUNT = 720
MISSING_ROW_COUNT = 3
MAX_JITTER = 0.1  # s
LEAK_BY_FILE_NAME = {"mon.csv": 1.0, "tue.csv": 1.0, "wed.csv": 1.0, "ajar.csv": 1.5}
PRIOR_TOML = """\
time = "continuous"
states = ["element", "air"]
A = [["-k_inner / C_element", "k_inner / C_element"],
     ["k_inner / C_air", "-(k_inner + k_wall) / C_air"]]
B = [["1 / C_element"], [0]]
C = [[0, 1]]
state_offset = [0, "k_wall * room / C_air"]

[parameters]
C_element = 300                      # J/K, known: it was weighed
C_air = {mean = 1000, std = 500}     # J/K
k_inner = {mean = 10, std = 5}       # W/K, element to air
k_wall = {mean = 3, std = 1.5}       # W/K, air to room
room = {mean = 20, std = 3}          # degrees Celsius
"""


def build_true_model(leak: float = 1.0) -> Model:
    """Build the true discrete-time model, with the wall conductance multiplied by ``leak``."""
    C_element = TRUE_PARAMETERS["C_element"]
    C_air = TRUE_PARAMETERS["C_air"]
    k_inner = TRUE_PARAMETERS["k_inner"]
    k_wall = TRUE_PARAMETERS["k_wall"] * leak
    conductances = np.array([[-k_inner, k_inner], [k_inner, -k_inner - k_wall]])
    continuous_matrices = {
        "A": conductances / [[C_element], [C_air]],
        "B": np.array([[1 / C_element], [0]]),
        "state_offset": np.array([0, k_wall * ROOM_TEMPERATURE / C_air]),
        "W": np.diag([2e-3, 2e-4]),
    }
    return Model(
        **discretise(continuous_matrices, TIME_STEP),
        C=[[0, 1]],
        V=SENSOR_STD**2,
        x0=[ROOM_TEMPERATURE, ROOM_TEMPERATURE],
        Sigma0=np.eye(2),
    )


class Oven:
    """A simulator of the true oven that runs one step at a time, as hardware does.

    :param leak: The factor on the wall conductance.
    :param seed: The seed of the process and measurement noise.
    """

    def __init__(self, leak: float = 1.0, seed: int = 0) -> None:
        self._model = build_true_model(leak)
        self._rng = np.random.default_rng(seed)
        self._state = self._model.x0

    def read(self) -> float:
        """Return a noisy measurement of the air temperature, in degrees Celsius."""
        return float(self._rng.normal(self._state[1], np.sqrt(self._model.V.item())))

    def heat(self, watts: float) -> None:
        """Advance one time step with the element's power at ``watts``."""
        model = self._model
        mean = model.A @ self._state + model.B[:, 0] * watts + model.state_offset
        self._state = self._rng.multivariate_normal(mean, model.W)


def simulate_log(leak: float, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate one hour of piecewise constant random power, with jitter and missing rows."""
    power_levels = 50.0 * rng.integers(0, 13, ROW_COUNT)
    hold_steps = rng.integers(10, 50, ROW_COUNT)
    power = np.repeat(power_levels, hold_steps)[:ROW_COUNT]
    simulation = simulate(build_true_model(leak), power, seed=rng)
    timestamps = TIME_STEP * np.arange(ROW_COUNT) + rng.uniform(0, MAX_JITTER, ROW_COUNT)
    table = pd.DataFrame({"t": timestamps, "power": power, "temp": simulation.y[:, 0]})
    missing_rows = rng.choice(range(1, ROW_COUNT - 1), MISSING_ROW_COUNT, replace=False)
    return table.drop(missing_rows).round(2)


def write_sample(output_directory: Path, seed: int) -> list[str]:
    """Write the simulated logs and the prior file, and return their names."""
    file_names = [*LEAK_BY_FILE_NAME, "oven.toml"]
    # Other commands read these files, so a sample does not replace one with another seed.
    command = f"data sample --seed {seed}"
    check_output_directory(output_directory, file_names, command=command)
    rng = np.random.default_rng(seed)
    with stage_directory(output_directory, command) as staging_directory:
        for name, leak in LEAK_BY_FILE_NAME.items():
            simulate_log(leak, rng).to_csv(staging_directory / name, index=False)
        (staging_directory / "oven.toml").write_bytes(PRIOR_TOML.encode())
    return file_names
