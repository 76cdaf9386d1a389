"""Decision tasks on a scalar state, with known transition densities and rewards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from .._typing import FloatArray, IndexArray
from ..errors import check_choice
from .scalar import BOUNDS, INITIAL_MOMENTS, Component, ScalarSystem

OBS_STD = 0.4
DISCOUNT = 0.95
REPEAT_PROBABILITY = 0.7  # of the logging policy, which otherwise draws an action uniformly

type Seed = int | Sequence[int]
type ActionSelector = Callable[[FloatArray], IndexArray]  # from each run's latest observation


class Episodes(NamedTuple):
    """Runs of a task. ``actions[:, t]`` follows ``z[:, t]``, and earns ``rewards[:, t]``."""

    x: Float[np.ndarray, "runs steps"]
    z: Float[np.ndarray, "runs steps"]
    actions: Int[np.ndarray, "runs steps"]
    rewards: Float[np.ndarray, "runs steps"]


@dataclass(frozen=True)
class DecisionTask:
    """One system for each action, and the ``reward(x, action)`` of taking it in the states x."""

    systems: tuple[ScalarSystem, ...]
    reward: Callable[[FloatArray, int], FloatArray]
    obs_std: float = OBS_STD

    def pdf(self, x: FloatArray, y: FloatArray, action: int) -> FloatArray:
        """The density of the next state ``x`` after ``action`` in the state ``y``."""
        return self.systems[action].pdf(x, y)

    def run_episodes(
        self, select_actions: ActionSelector, run_count: int, step_count: int, seed: Seed
    ) -> Episodes:
        """Simulate runs in closed loop. All policies get the same random numbers from one seed."""
        rng = np.random.default_rng(seed)
        shape = (run_count, step_count)
        episodes = Episodes(np.empty(shape), np.empty(shape), np.empty(shape, int), np.empty(shape))
        x = rng.normal(*INITIAL_MOMENTS, run_count).clip(*BOUNDS)
        for t in range(step_count):
            episodes.x[:, t] = x
            episodes.z[:, t] = rng.normal(x, self.obs_std)
            episodes.actions[:, t] = actions = select_actions(episodes.z[:, t])
            selector = rng.random(run_count)
            noise = rng.standard_normal(run_count)
            for action, system in enumerate(self.systems):
                mask = actions == action
                episodes.rewards[mask, t] = self.reward(x[mask], action)
                x[mask] = _move_states(system, x[mask], selector[mask], noise[mask], rng)
        return episodes

    def simulate_logs(self, run_count: int, step_count: int, seed: Seed) -> Episodes:
        """Run the logging policy, which ignores the observations."""
        (rng,) = np.random.default_rng(seed).spawn(1)
        actions = rng.integers(len(self.systems), size=run_count)

        def select_actions(_: FloatArray) -> IndexArray:
            is_drawn = rng.random(run_count) >= REPEAT_PROBABILITY
            actions[is_drawn] = rng.integers(len(self.systems), size=is_drawn.sum())
            return actions

        return self.run_episodes(select_actions, run_count, step_count, seed)


def _move_states(
    system: ScalarSystem,
    y: FloatArray,
    selector: FloatArray,
    noise: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """The next states for given uniform and normal draws. Any outside `BOUNDS` is drawn again."""
    x = np.empty_like(y)
    threshold = 0.0
    for component in system.components:
        proposals = component.location(y) + component.scale(y) * noise
        x = np.where(selector >= threshold, proposals, x)
        threshold += component.probability
    if (is_outside := (x < BOUNDS[0]) | (x > BOUNDS[1])).any():
        x[is_outside] = system.sample_next_states(y[is_outside], rng.spawn(1)[0])
    return x


def _make_component(
    location: Callable[[FloatArray], FloatArray], std: float, probability: float = 1.0
) -> Component:
    return Component(location, lambda y: std, probability=probability)


def _make_reset(mean: float, std: float, probability: float = 1.0) -> Component:
    return _make_component(lambda y: np.full_like(y, mean), std, probability)


def _make_balance_system(action: int) -> ScalarSystem:
    def locate(y: FloatArray) -> FloatArray:
        return np.clip(y + 0.4 * (y - y**3) + 0.5 * (action - 1), -2, 2)

    return ScalarSystem(_make_component(locate, 0.2))


def _make_harvest_system(action: int) -> ScalarSystem:
    def locate(y: FloatArray) -> FloatArray:
        return np.clip(y + 0.45 * np.tanh(2 * (y + 1)) * (1 - y / 2.2) - 0.35 * action, -2.3, 2.3)

    return ScalarSystem(_make_component(locate, 0.15, 0.95), _make_reset(0.5, 0.5, 0.05))


_WEAR_SYSTEM = ScalarSystem(
    _make_component(lambda y: np.minimum(y + 0.1 + 0.25 * (y + 0.5).clip(0), 2.3), 0.12, 0.85),
    _make_component(lambda y: np.minimum(y + 0.9, 2.3), 0.2, 0.15),
)

BENCHMARK_TASKS = {
    "balance": DecisionTask(
        tuple(map(_make_balance_system, range(3))),
        lambda x, action: -(x**2) - 0.2 * abs(action - 1),
    ),
    "wear": DecisionTask(
        (_WEAR_SYSTEM, ScalarSystem(_make_reset(-2.0, 0.2))),
        lambda x, action: np.full_like(x, -2.5) if action else 1 - 3 * expit(4 * (x - 1)),
    ),
    "harvest": DecisionTask(
        tuple(map(_make_harvest_system, range(3))),
        lambda x, action: action * ((x + 1.5).clip(0) - 0.3),
    ),
}


def _make_thermostat_system(action: int) -> ScalarSystem:
    return ScalarSystem(
        Component(
            lambda y: 0.85 * y - 0.3 + 0.6 * action * expit(3 - y), lambda y: 0.15 + 0.1 * action
        )
    )


def _make_washboard_system(action: int) -> ScalarSystem:
    def locate(y: FloatArray) -> FloatArray:
        return 0.9 * y + 0.3 * np.sin(2.5 * y) + 0.35 * (action - 1)

    return ScalarSystem(_make_component(locate, 0.2))


def _make_queue_system(action: int) -> ScalarSystem:
    def locate(y: FloatArray) -> FloatArray:
        return 2.4 * np.tanh((y + 0.3 - 0.25 * action) / 2.4)

    burst = _make_component(lambda y: locate(y + 1), 0.3, 0.1)
    return ScalarSystem(_make_component(locate, 0.15, 0.9), burst)


def _make_dose_system(action: int) -> ScalarSystem:
    def locate(y: FloatArray) -> FloatArray:
        return 0.8 * y - 0.3 + action * (0.9 - 0.3 * np.tanh(y))

    return ScalarSystem(Component(locate, lambda y: 0.2 + 0.08 * np.tanh(y)))


FURTHER_TASKS = {
    "thermostat": DecisionTask(
        tuple(map(_make_thermostat_system, range(2))),
        lambda x, action: -np.abs(x - 0.5) - 0.3 * action,
    ),
    "washboard": DecisionTask(
        tuple(map(_make_washboard_system, range(3))),
        lambda x, action: np.exp(-2 * (x + 0.3) ** 2) - 0.1 * abs(action - 1),
    ),
    "queue": DecisionTask(
        tuple(map(_make_queue_system, range(4))),
        lambda x, action: -np.logaddexp(0, 2 * x) - 0.1 * action**2,
    ),
    "dose": DecisionTask(
        tuple(map(_make_dose_system, range(2))),
        lambda x, action: expit(4 * x) - 3 * expit(5 * (x - 1.5)) - 0.1 * action,
        obs_std=0.3,
    ),
}


def _make_gain_system(gain: float, offset: float) -> ScalarSystem:
    return ScalarSystem(_make_component(lambda y: np.clip(gain * y + offset, -2.2, 2.2), 0.25))


def _make_latch_system(push: float, std: float) -> ScalarSystem:
    return ScalarSystem(_make_component(lambda y: 1.4 * np.tanh(1.5 * y) + 0.1 * y + push, std))


# Tasks that played no part in choosing the defaults.
HELD_OUT_TASKS = {
    "gain": DecisionTask(
        (_make_gain_system(1.1, 0.0), _make_gain_system(-0.6, 0.3), _make_gain_system(0.5, -0.6)),
        lambda x, action: -((x - 0.8) ** 2) - 0.3 * (action > 0),
    ),
    "battery": DecisionTask(
        (
            ScalarSystem(_make_component(lambda y: y - 0.35 * expit(3 * (y + 1.8)), 0.15)),
            ScalarSystem(
                _make_component(lambda y: y + 0.3 * (2 - y), 0.2, 0.8),
                _make_component(lambda y: 0.95 * y, 0.15, 0.2),
            ),
        ),
        lambda x, action: (1 - action) * 2 * np.tanh(x + 0.5) - 0.4 * action,
    ),
    "latch": DecisionTask(
        tuple(map(_make_latch_system, (0.0, 0.7, -0.4), (0.2, 0.35, 0.2), strict=True)),
        lambda x, action: np.exp(-2 * (x - 1) ** 2) - 0.3 * (action > 0),
        obs_std=0.5,
    ),
    "spin": DecisionTask(
        (
            ScalarSystem(_make_component(lambda y: 1.6 * np.sin(1.3 * y), 0.25)),
            ScalarSystem(_make_component(lambda y: 1.2 * np.cos(1.5 * y) - 0.4, 0.2)),
        ),
        lambda x, action: -np.abs(x + 0.5),
    ),
}
TASKS = BENCHMARK_TASKS | FURTHER_TASKS | HELD_OUT_TASKS


def get_decision_task(name: str) -> DecisionTask:
    """Look up ``name`` in `TASKS`."""
    return TASKS[check_choice("task", name, TASKS)]
