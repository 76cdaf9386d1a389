"""Two standard POMDPs with published values: Tiger and LightDark1D."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from .._typing import FloatArray
from ..planning import Policy, PolicyState

LISTEN_ACCURACY = 0.85
TIGER_VALUE = 19.371  # the optimum at the uniform belief

# LightDark1D, as POMDPModels.jl defines it. The actions 0, 1 and 2 move by −1, stop and move by +1.
LIGHT_POSITION = 5.0
LIGHT_DARK_INITIAL = (2.0, 3.0)  # the first position's mean and standard deviation
LIGHT_DARK_DISCOUNT = 0.9
STOP_ACTION = 1
STOP_REWARD = 10.0  # within one of the origin; elsewhere its negative
MAX_EPISODE_LENGTH = 100
# Published mean returns with their uncertainties: Wu et al. (2021), and Moss's thesis for BetaZero.
QUOTED_RETURNS = {"POMCPOW": (3.23, 0.11), "AdaOPS": (3.79, 0.07), "BetaZero": (4.47, 0.28)}
BETA_ZERO_EPISODE_COUNT = 100
# Its discretisation. Cells and bins have edges at the integers, where the reward jumps.
POSITION_RANGE = (-9, 13)
CELLS_PER_UNIT = 5
POINTS_PER_CELL = 8  # over which a cell's observation probabilities are averaged
BIN_DISTANCES = (0.2, 0.4, 0.6, 0.8, 1.0, 1.4, 2, 2.6, 3.4, 4.4, 5.6, 7, 9, 12)  # from the light
BIN_EDGES = LIGHT_POSITION + np.array([*np.negative(BIN_DISTANCES[::-1]), 0, *BIN_DISTANCES])


class Pomdp(NamedTuple):
    """The arguments of `lgpomdp.solve_pomdp`, in its order."""

    transitions: Float[np.ndarray, "actions states states"]
    observations: Float[np.ndarray, "actions states observations"]
    rewards: Float[np.ndarray, "actions states"]
    discount: float
    initial_belief: Float[np.ndarray, " states"]


def make_tiger() -> Pomdp:
    """The tiger is behind door 0 or door 1. Action 0 listens, and 1 and 2 open those doors."""
    uniform = np.full((2, 2), 0.5)
    hearing = np.where(np.eye(2), LISTEN_ACCURACY, 1 - LISTEN_ACCURACY)
    return Pomdp(
        transitions=np.array([np.eye(2), uniform, uniform]),
        observations=np.array([hearing, uniform, uniform]),
        rewards=np.array([[-1.0, -1.0], [-100.0, 10.0], [10.0, -100.0]]),
        discount=0.95,
        initial_belief=uniform[0],
    )


def _compute_noise_std(positions: FloatArray) -> FloatArray:
    return np.abs(positions - LIGHT_POSITION) / np.sqrt(2) + 0.01


def _compute_stop_rewards(positions: FloatArray) -> FloatArray:
    return np.where(np.abs(positions) < 1, STOP_REWARD, -STOP_REWARD)


def make_light_dark() -> Pomdp:
    """LightDark1D on cells, with binned observations. The last state is the end of the episode."""
    low, high = POSITION_RANGE
    count = (high - low) * CELLS_PER_UNIT
    edges = np.linspace(low, high, count + 1)
    cells = np.arange(count)
    transitions = np.zeros((3, count + 1, count + 1))
    transitions[0, cells, np.maximum(cells - CELLS_PER_UNIT, 0)] = 1.0
    transitions[2, cells, np.minimum(cells + CELLS_PER_UNIT, count - 1)] = 1.0
    transitions[STOP_ACTION, :, count] = transitions[:, count, count] = 1.0

    offsets = (np.arange(POINTS_PER_CELL) + 0.5) / (POINTS_PER_CELL * CELLS_PER_UNIT)
    points = (edges[:-1, None] + offsets)[..., None]
    cdf = ndtr((BIN_EDGES - points) / _compute_noise_std(points)).mean(1)
    bins = np.diff(cdf, prepend=0.0, append=1.0)
    observations = np.tile(np.vstack([bins, bins[0]]), (3, 1, 1))

    rewards = np.zeros((3, count + 1))
    rewards[STOP_ACTION, :count] = _compute_stop_rewards((edges[:-1] + edges[1:]) / 2)
    mean, std = LIGHT_DARK_INITIAL
    initial = np.diff(ndtr((edges[1:-1] - mean) / std), prepend=0.0, append=1.0)
    return Pomdp(transitions, observations, rewards, LIGHT_DARK_DISCOUNT, np.append(initial, 0.0))


def run_light_dark(policy: Policy, episode_count: int, seed: int) -> Float[np.ndarray, " episodes"]:
    """The discounted returns, in the continuous problem, of a policy for `make_light_dark`."""
    rng = np.random.default_rng(seed)
    positions = rng.normal(*LIGHT_DARK_INITIAL, episode_count)
    returns = np.zeros(episode_count)
    episodes = np.arange(episode_count)  # those that have not stopped
    state = policy.initialise_state(episode_count)
    z = np.full(episode_count, np.nan)
    for step in range(MAX_EPISODE_LENGTH):
        actions, state = policy.select_actions(state, z)
        is_moving = actions != STOP_ACTION
        rewards = _compute_stop_rewards(positions[~is_moving])
        returns[episodes[~is_moving]] = LIGHT_DARK_DISCOUNT**step * rewards
        if not is_moving.any():
            break
        episodes = episodes[is_moving]
        state = PolicyState(state.beliefs[is_moving], actions[is_moving])
        positions = positions[is_moving] + state.actions - STOP_ACTION
        z = np.digitize(rng.normal(positions, _compute_noise_std(positions)), BIN_EDGES)
    return returns
