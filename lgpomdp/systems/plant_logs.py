"""Simulated logs with the defects of real ones, from plants whose transfer function is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.signal
from jaxtyping import Float

from .._typing import FloatArray
from ..errors import check_choice, check_count

KINDS = (
    "step test",
    "on/off input",
    "closed loop",
    "thermostat",
    "slow drift",
    "saturation",
    "quantisation",
    "sentinels",
    "gaps",
    "idle zeros",
)
TEST_STEPS = 1000
WARMUP_STEPS = 50
MIN_HOLD_STEPS = 5
RELAY_HYSTERESIS = 0.05
SENTINEL_VALUES = (0, -1, -127, 85, 255, -9999, 32767)


@dataclass(frozen=True)
class PlantLog:
    """A training log, and a held-out run with a new input whose outputs have no defect.

    The first `WARMUP_STEPS` of ``test_y`` have the sensor's noise, and the others none.
    """

    y: pd.Series
    u: pd.Series
    dc_gain: float
    test_y: Float[np.ndarray, " T"]
    test_u: Float[np.ndarray, " T"]


@dataclass(frozen=True)
class _Plant:
    """A transfer function of unit DC gain, whose input ranges from 0 to 1."""

    numerator: FloatArray
    denominator: FloatArray
    time_constant: float
    noise_std: float

    def compute_response(self, u: FloatArray) -> FloatArray:
        """Return the response to ``u``, from the steady state at ``u[0]``."""
        return u[0] + scipy.signal.lfilter(self.numerator, self.denominator, u - u[0])


def _draw_plant(rng: np.random.Generator, *, is_fast: bool) -> _Plant:
    """Draw a plant with one real pole, two real poles, or a complex conjugate pair."""
    time_constant = 0.1 if is_fast else np.exp(rng.uniform(np.log(3), np.log(40)))
    decay_rates = [[1], [1, rng.uniform(2, 8)], 1 + rng.uniform(0.5, 2) * np.array([1j, -1j])]
    poles = np.exp(-np.array(decay_rates[rng.integers(3)]) / time_constant)
    denominator = np.poly(poles).real
    noise_std = np.exp(rng.uniform(np.log(0.002), np.log(0.03)))
    return _Plant(np.array([0, denominator.sum()]), denominator, time_constant, noise_std)


def _draw_levels(rng: np.random.Generator, plant: _Plant, step_count: int) -> FloatArray:
    """Draw a piecewise constant signal in [0, 1], with holds of one to four time constants."""
    hold_lengths = rng.uniform(1, 4, step_count) * max(plant.time_constant, MIN_HOLD_STEPS)
    return np.repeat(rng.uniform(size=step_count), hold_lengths.astype(int))[:step_count]


def _simulate_closed_loop(
    rng: np.random.Generator, plant: _Plant, noise: FloatArray, *, is_relay: bool
) -> tuple[FloatArray, FloatArray]:
    """Return ``(y, u)`` under a relay, or under a P or PI controller that saturates at 0 and 1."""
    setpoints = 0.25 + 0.5 * np.repeat(_draw_levels(rng, plant, len(noise)), 2)
    gain = rng.uniform(0.5, 2)
    integral_gain = rng.integers(2) * 0.3 * gain / plant.time_constant
    y = np.zeros(len(noise))
    u = np.zeros(len(noise))
    state = np.zeros(len(plant.denominator) - 1)
    integral = 0.5
    for step in range(len(noise)):
        y[step] = state[0] + noise[step]
        error = setpoints[step] - y[step]
        if is_relay:
            u[step] = error > 0 if abs(error) > RELAY_HYSTERESIS else u[step - 1]
        else:
            integral = np.clip(integral + integral_gain * error, 0, 1)
            u[step] = np.clip(integral + gain * error, 0, 1)
        state = scipy.signal.lfilter(plant.numerator, plant.denominator, u[[step]], zi=state)[1]
    return y, u


def _draw_input(rng: np.random.Generator, plant: _Plant, kind: str, step_count: int) -> FloatArray:
    if kind == "step test":
        length = int(50 + rng.uniform(5, 15) * plant.time_constant)
        step_index = rng.choice([1, 2, 5, 20])
        return (np.arange(length) >= step_index).astype(float)
    levels = _draw_levels(rng, plant, step_count)
    return levels.round() if kind in ("on/off input", "idle zeros") else levels


def make_plant_log(kind: str, seed: int) -> PlantLog:
    """Draw a plant and its units, and simulate a log with the defect ``kind``, one of `KINDS`."""
    kind_index = KINDS.index(check_choice("kind", kind, KINDS))
    rng = np.random.default_rng([check_count("seed", seed, 0), kind_index])
    plant = _draw_plant(rng, is_fast=kind == "idle zeros")
    u = _draw_input(rng, plant, kind, int(rng.integers(600, 2500)))
    load_disturbance = rng.integers(2) * 3 * plant.noise_std * rng.normal(size=len(u))
    noise = plant.compute_response(np.append(0, load_disturbance))[1:]
    noise += plant.noise_std * rng.normal(size=len(u))
    y = plant.compute_response(u) + noise
    y_scale, u_scale = 10 ** rng.uniform(-1, 3, 2)
    offset = rng.uniform(-2, 2)
    final_drift = 0.0
    is_logged = np.ones(len(u), dtype=bool)
    match kind:
        case "closed loop" | "thermostat":
            y, u = _simulate_closed_loop(rng, plant, noise, is_relay=kind == "thermostat")
        case "slow drift":
            random_walk = rng.normal(size=len(u)).cumsum() / np.sqrt(len(u))
            amplitude = rng.uniform(0.05, 0.3)
            drift = amplitude * (np.linspace(0, 1, len(u)) if rng.integers(2) else random_walk)
            y = y + drift
            final_drift = drift[-1]
        case "saturation":
            y = np.minimum(y, np.quantile(y, rng.uniform(0.75, 0.95)))
        case "quantisation":
            resolution = rng.uniform(0.01, 0.08)
            y = resolution * np.round(y / resolution)
        case "gaps":
            is_logged = rng.random(len(u)) > rng.uniform(0.01, 0.1)
            gap_start = rng.integers(len(u))
            is_logged[gap_start : gap_start + rng.integers(20, 200)] = False
        case "idle zeros":
            y = np.where(np.append(u[0], u[:-1]) > 0, y, 0.0)
            offset = 0.0
    y = y_scale * (y + offset)
    if kind == "sentinels":
        is_fault_start = rng.random(len(u)) < np.exp(rng.uniform(np.log(0.002), np.log(0.05)))
        is_faulty = np.convolve(is_fault_start, np.ones(rng.choice([1, 3, 15])))[: len(u)] > 0
        y[is_faulty] = rng.choice(SENTINEL_VALUES)
    index = pd.date_range("2024-01-01", periods=len(u), freq="s")
    test_u = _draw_levels(rng, plant, TEST_STEPS)
    test_y = plant.compute_response(test_u) + offset + final_drift
    test_y[:WARMUP_STEPS] += plant.noise_std * rng.normal(size=WARMUP_STEPS)
    return PlantLog(
        y=pd.Series(y, index)[is_logged],
        u=pd.Series(u_scale * u, index)[is_logged],
        dc_gain=y_scale / u_scale,
        test_y=y_scale * test_y,
        test_u=u_scale * test_u,
    )
