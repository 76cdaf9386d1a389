"""The race car at every speed: a single-track model whose tyres saturate."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._typing import FloatArray
from ..learn.priors.nonlinear import NonlinearPrior
from . import race_car
from .nonlinear import GRAVITY, Values

RELATIVE_STD = 0.3  # of the prior of the published stiffnesses and inertia
FRICTION_PARAMETERS = {"front_friction": (1.2, 0.4), "rear_friction": (1.2, 0.4)}
OFFSET_PARAMETERS = {
    "steering_offset": (0, 0.01),  # rad
    "gyroscope_offset": (0, 0.02),  # rad/s
    "accelerometer_offset": (0, 0.5),  # m/s²
}


class Drive(NamedTuple):
    """A part of the log.

    :ivar y: The yaw rate and the lateral acceleration.
    :ivar u: The steering angle and the forward speed.
    :ivar lateral_speed: The measured hidden state, for scoring only.
    """

    y: Float[np.ndarray, "T 2"]
    u: Float[np.ndarray, "T 2"]
    lateral_speed: Float[np.ndarray, " T"]

    def compute_sideslip(self, lateral_speed: FloatArray) -> Float[np.ndarray, " T"]:
        """The angle between the car's heading and its velocity, in degrees."""
        return np.degrees(np.arctan(lateral_speed / self.u[:, 1]))


def compute_tyre_forces(x: Array, u: Array, p: Values) -> Float[Array, " 2"]:
    """The front and rear lateral forces. They are linear in the slip if ``p`` has no friction."""
    lateral_speed, yaw_rate = x
    steering, speed = u
    slips = -(lateral_speed + jnp.array([p["a"], -p["b"]]) * yaw_rate) / speed
    slips = slips.at[0].add(steering + p["steering_offset"])
    forces = jnp.array([p["front"], p["rear"]]) * slips
    if "front_friction" not in p:
        return forces
    loads = p["mass"] * GRAVITY * jnp.array([p["b"], p["a"]]) / (p["a"] + p["b"])
    limits = jnp.array([p["front_friction"], p["rear_friction"]]) * loads
    return limits * jnp.tanh(forces / limits)


def compute_derivative(x: Array, u: Array, p: Values) -> Array:
    front, rear = compute_tyre_forces(x, u, p)
    acceleration = (front + rear) / p["mass"] - u[1] * x[1]
    return jnp.array([acceleration, (p["a"] * front - p["b"] * rear) / p["inertia"]])


def read_sensors(x: Array, u: Array, p: Values) -> Array:
    acceleration = compute_tyre_forces(x, u, p).sum() / p["mass"]
    return jnp.array([x[1] + p["gyroscope_offset"], acceleration + p["accelerometer_offset"]])


def build_priors() -> dict[str, NonlinearPrior]:
    """The candidate models by name, each with more freedom than the one before."""
    published = race_car.PUBLISHED_PARAMETERS
    uncertain = {
        name: (published[name], RELATIVE_STD * published[name])
        for name in ("front", "rear", "inertia")
    }
    candidates = {
        "Linear tyres, as published": {},
        "Linear tyres, fitted": uncertain,
        "Saturating tyres": uncertain | FRICTION_PARAMETERS,
    }
    return {
        name: NonlinearPrior(
            compute_derivative,
            read_sensors,
            {**published, **OFFSET_PARAMETERS, **parameters},
            time="continuous",
            states=race_car.STATE_NAMES,
            x0_std=[1.0, 0.5],
            dt=race_car.SAMPLING_INTERVAL,
            input_interpolation="linear",
        )
        for name, parameters in candidates.items()
    }


def split_halves(log: Mapping[str, FloatArray]) -> tuple[Drive, Drive]:
    """Return the earlier half of the decimated log for training, and the later for testing."""
    train, test = (
        Drive(y=samples[:, 2:4], u=samples[:, [4, 0]], lateral_speed=samples[:, 1])
        for samples in np.array_split(race_car.decimate_log(log), 2)
    )
    return train, test
