"""Scalar systems with known transition densities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import stats

from .._typing import FloatArray
from ..errors import check_choice, check_count, check_positive

BOUNDS = (-3.0, 3.0)
OBS_STD = 0.2
INITIAL_MOMENTS = (0.0, 0.5)  # the first state's mean and standard deviation


class Distribution(Protocol):
    """The methods of a SciPy distribution that a `Component` uses."""

    def pdf(self, x: FloatArray) -> FloatArray: ...

    def cdf(self, x: FloatArray) -> FloatArray: ...

    def rvs(self, *, size: int, random_state: np.random.Generator) -> FloatArray: ...


@dataclass(frozen=True)
class Component:
    """With ``probability``, the next state after y is ``location(y) + scale(y) · noise``."""

    location: Callable[[FloatArray], FloatArray]
    scale: Callable[[FloatArray], FloatArray | float]
    noise: Distribution = stats.norm
    probability: float = 1.0


class ScalarSystem:
    """A Markov chain whose transition density is a mixture, truncated to `BOUNDS`."""

    def __init__(self, *components: Component) -> None:
        self.components = components

    def pdf(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """The density of the next state ``x`` after the state ``y``. The arguments broadcast."""
        density = np.zeros(np.broadcast(x, y).shape)
        mass = np.zeros(np.shape(y))
        for component in self.components:
            location = component.location(y)
            scale = component.scale(y)
            lower_cdf = component.noise.cdf((BOUNDS[0] - location) / scale)
            upper_cdf = component.noise.cdf((BOUNDS[1] - location) / scale)
            with np.errstate(over="ignore"):
                noise_density = component.noise.pdf((x - location) / scale)
            density += component.probability * noise_density / scale
            mass += component.probability * (upper_cdf - lower_cdf)
        return density / mass

    def sample_next_states(self, y: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw by rejection sampling: a state outside `BOUNDS` is drawn again."""
        x = np.empty_like(y)
        pending = np.arange(len(y))
        while len(pending):
            previous = y[pending]
            selector = rng.random(len(pending))
            for component in self.components:
                noise = component.noise.rvs(size=len(pending), random_state=rng)
                proposals = component.location(previous) + component.scale(previous) * noise
                is_selected = (selector >= 0) & (selector < component.probability)
                x[pending[is_selected]] = proposals[is_selected]
                selector = selector - component.probability
            pending = pending[(x[pending] < BOUNDS[0]) | (x[pending] > BOUNDS[1])]
        return x

    def simulate(
        self, sequences: int, steps: int, seed: int | Sequence[int], obs_std: float = OBS_STD
    ) -> tuple[FloatArray, FloatArray]:
        """Return the states and their observations, each of shape ``(sequences, steps)``."""
        rng = np.random.default_rng(seed)
        x = np.empty((check_count("sequences", sequences), check_count("steps", steps)))
        x[:, 0] = rng.normal(*INITIAL_MOMENTS, sequences).clip(*BOUNDS)
        for t in range(1, steps):
            x[:, t] = self.sample_next_states(x[:, t - 1], rng)
        return x, x + check_positive("obs_std", obs_std) * rng.standard_normal(x.shape)


def _make_noisy_map(
    location: Callable[[FloatArray], FloatArray], scale: float, noise: Distribution = stats.norm
) -> ScalarSystem:
    return ScalarSystem(Component(location, lambda y: scale, noise))


BENCHMARK_SYSTEMS = {
    "ar": _make_noisy_map(lambda y: 0.8 * y, 0.3),
    "well": _make_noisy_map(lambda y: np.clip(y + 0.4 * (y - y**3), -2, 2), 0.25),
    "bimodal": ScalarSystem(
        Component(lambda y: 0.6 * y - 0.8, lambda y: 0.15, probability=0.5),
        Component(lambda y: 0.6 * y + 0.8, lambda y: 0.15, probability=0.5),
    ),
    "tent": _make_noisy_map(lambda y: np.maximum(1.4 - 1.6 * np.abs(y), -2), 0.15),
    "logistic": _make_noisy_map(lambda y: np.maximum(1.2 - 1.2 * y**2, -1.2), 0.15),
    "skew": ScalarSystem(
        Component(lambda y: np.sin(2 * y), lambda y: 0.15 + 0.05 * np.tanh(2 * y), stats.gumbel_r)
    ),
}

# Heavy tails, state-dependent variance, a discontinuity, and several extrema.
ADDITIONAL_SYSTEMS = {
    "heavy": _make_noisy_map(lambda y: 0.7 * y, 0.2, stats.t(3)),
    "volatile": ScalarSystem(Component(lambda y: 0.5 * y, lambda y: np.sqrt(0.04 + 0.35 * y**2))),
    "switching": _make_noisy_map(lambda y: np.where(y < 0, 0.5 * y + 0.9, 0.7 * y - 0.8), 0.25),
    "periodic": _make_noisy_map(lambda y: 1.5 * np.sin(3 * y), 0.25),
}
SYSTEMS = BENCHMARK_SYSTEMS | ADDITIONAL_SYSTEMS


def get_scalar_system(name: str) -> ScalarSystem:
    """Look up ``name`` in `SYSTEMS`."""
    return SYSTEMS[check_choice("system", name, SYSTEMS)]
