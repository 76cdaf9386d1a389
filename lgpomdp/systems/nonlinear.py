"""Synthetic nonlinear plants with one observed coordinate, and biased priors for them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from jaxtyping import Array, Float

from ..errors import check_choice
from ..learn.priors.nonlinear import NonlinearPrior
from ..linear.simulation import Trajectories, simulate
from ..nonlinear.model import NonlinearModel

type Values = Mapping[str, Array]

GRAVITY = 9.81  # m/s²
PRIOR_BIAS = 0.3  # each prior mean is this fraction above or below the true value
PRIOR_STD = 0.4  # as a fraction of the prior mean
INPUT_SMOOTHING_STEPS = 3.0  # the std of the Gaussian kernel that smooths a white input


def compute_pendulum_derivative(x: Array, u: Array, p: Values) -> Array:
    angle, rate = x
    return jnp.array([rate, -GRAVITY / p["length"] * jnp.sin(angle) - p["damping"] * rate + u[0]])


def compute_van_der_pol_derivative(x: Array, u: Array, p: Values) -> Array:
    position, speed = x
    force = p["mu"] * (1 - position**2) * speed - p["stiffness"] * position
    return jnp.array([speed, force + u[0]])


def compute_lotka_volterra_derivative(x: Array, u: Array, p: Values) -> Array:
    """The predators' unit is such that their rate of predation is one."""
    prey, predators = x
    return x * jnp.array([p["growth"] - predators, p["conversion"] * prey - p["death"]])


def compute_lorenz_derivative(x: Array, u: Array, p: Values) -> Array:
    return jnp.array(
        [
            p["sigma"] * (x[1] - x[0]),
            x[0] * (p["rho"] - x[2]) - x[1],
            x[0] * x[1] - p["beta"] * x[2],
        ]
    )


def observe_first_state(x: Array, u: Array, p: Values) -> Array:
    return x[:1]


class Record(NamedTuple):
    """One measured output and one input."""

    y: Float[np.ndarray, " T"]
    u: Float[np.ndarray, " T"]


class Plant(NamedTuple):
    """A plant's equations and true values. A std is for one step, and for each state."""

    derivative: Callable[[Array, Array, Values], Array]
    values: dict[str, float]
    states: tuple[str, ...]
    x0: tuple[float, ...]
    x0_std: tuple[float, ...]
    dt: float
    process_std: tuple[float, ...]
    output_std: float
    input_std: float | None = None  # None if it has no input


PLANTS = {
    "pendulum": Plant(
        compute_pendulum_derivative,
        {"length": 1.0, "damping": 0.1},
        states=("angle", "rate"),
        x0=(2.5, 0.0),
        x0_std=(0.1, 0.3),
        dt=0.05,
        process_std=(0.002, 0.02),
        output_std=0.05,
        input_std=0.5,
    ),
    "Van der Pol": Plant(
        compute_van_der_pol_derivative,
        {"mu": 1.5, "stiffness": 1.0},
        states=("position", "speed"),
        x0=(0.0, 0.0),
        x0_std=(1.5, 1.5),
        dt=0.1,
        process_std=(0.01, 0.03),
        output_std=0.1,
        input_std=0.5,
    ),
    "Lotka-Volterra": Plant(
        compute_lotka_volterra_derivative,
        {"growth": 1.1, "conversion": 0.4, "death": 0.8},
        states=("prey", "predators"),
        x0=(4.0, 1.2),
        x0_std=(0.5, 0.2),
        dt=0.1,
        process_std=(0.01, 0.005),
        output_std=0.1,
    ),
    "Lorenz": Plant(
        compute_lorenz_derivative,
        {"sigma": 10.0, "rho": 28.0, "beta": 8 / 3},
        states=("x", "y", "z"),
        x0=(0.0, 0.0, 25.0),
        x0_std=(8.0, 8.0, 8.0),
        dt=0.02,
        process_std=(0.05, 0.05, 0.05),
        output_std=0.5,
    ),
}


class SyntheticProblem(NamedTuple):
    truth: NonlinearModel
    prior: NonlinearPrior
    train: Trajectories
    test: Trajectories


def sample_inputs(
    rng: np.random.Generator, step_count: int, std: float | None
) -> Float[np.ndarray, "steps p"]:
    """Smoothed white noise with about that std, or no columns if it is None."""
    if std is None:
        return np.zeros((step_count, 0))
    u = scipy.ndimage.gaussian_filter1d(rng.normal(size=step_count), INPUT_SMOOTHING_STEPS)
    return (std * u / u.std())[:, None]


def build_prior(plant: Plant, means: Mapping[str, float]) -> NonlinearPrior:
    return NonlinearPrior(
        plant.derivative,
        observe_first_state,
        {name: (mean, PRIOR_STD * mean) for name, mean in means.items()},
        time="continuous",
        states=plant.states,
        x0=plant.x0,
        x0_std=plant.x0_std,
        dt=plant.dt,
    )


def make_problem(plant: str | Plant, seed: int, step_count: int = 500) -> SyntheticProblem:
    """Simulate one training and one test sequence, and draw the sign of each prior mean's bias."""
    if isinstance(plant, str):
        plant = PLANTS[check_choice("plant", plant, PLANTS)]
    rng = np.random.default_rng(seed)
    means = {
        name: value * (1 + PRIOR_BIAS * rng.choice([-1, 1])) for name, value in plant.values.items()
    }
    prior = build_prior(plant, means)
    truth = prior.model(
        plant.values,
        n_inputs=int(plant.input_std is not None),
        W=np.diag(np.square(plant.process_std)),
        V=plant.output_std**2,
    )
    train, test = (
        simulate(truth, sample_inputs(rng, step_count, plant.input_std), seed=rng) for _ in range(2)
    )
    return SyntheticProblem(truth, prior, train, test)
