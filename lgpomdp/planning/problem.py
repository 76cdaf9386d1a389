"""A finite POMDP, and the validation of its arrays."""

from numbers import Real
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._typing import FloatArray
from ..data.sequences import as_floats
from ..errors import InputError, ModelError

SUM_TOLERANCE = 1e-5  # allows probabilities that were normalised in single precision
MAX_REWARD = 1e100
MAX_STATE_COUNT = 2048
MAX_ACTION_COUNT = 64
MAX_OBSERVATION_COUNT = 1024
MAX_BACKUP_SIZE = 2**19  # actions × states × observations, the cost of a backup for one vector
MAX_SWEEP_SIZE = 2**32  # (actions × states)² × observations, the cost of one informed bound sweep

type Beliefs = Float[np.ndarray, "beliefs states"]
type Transitions = Float[np.ndarray, "actions states states"]
type Observations = Float[np.ndarray, "actions states observations"]


class Problem(NamedTuple):
    """The arrays of a POMDP. An observation depends on the action and the state that it led to."""

    transitions: Transitions
    observations: Observations
    rewards: Float[np.ndarray, "actions states"]
    discount: np.float64


class Start(NamedTuple):
    """The beliefs in which the first action may be taken, with their probabilities."""

    beliefs: Beliefs
    probabilities: Float[np.ndarray, " beliefs"]

    def draw_beliefs(self, count: int, rng: np.random.Generator) -> Beliefs:
        return rng.choice(self.beliefs, count, p=self.probabilities)


def validate_discount(discount: float) -> np.float64:
    if isinstance(discount, bool) or not isinstance(discount, Real) or not 0 < float(discount) < 1:
        raise InputError(f"discount must lie strictly between 0 and 1, not {discount!r}.")
    return np.float64(discount)


def validate_sizes(action_count: int, state_count: int, observation_count: int) -> None:
    for noun, count, limit in (
        ("actions", action_count, MAX_ACTION_COUNT),
        ("states", state_count, MAX_STATE_COUNT),
        ("observations", observation_count, MAX_OBSERVATION_COUNT),
    ):
        if not 1 <= count <= limit:
            raise ModelError(f"The model has {count:,} {noun}, but must have 1 to {limit:,}.")
    row_count = action_count * state_count
    for formula, size, limit in (
        ("actions × states", row_count * observation_count, MAX_BACKUP_SIZE),
        ("(actions × states)²", row_count**2 * observation_count, MAX_SWEEP_SIZE),
    ):
        if size > limit:
            raise ModelError(
                f"With {action_count} actions, {state_count} states and {observation_count} "
                f"observations, {formula} × observations is {size:,}, but the limit is {limit:,}."
            )


def _format_entry(name: str, index: ArrayLike) -> str:
    indices = ", ".join(map(str, np.ravel(index)))
    return f"{name}[{indices}]" if indices else name


def read_array(name: str, value: ArrayLike, **lengths: int | None) -> FloatArray:
    """Convert ``value`` to an array with the named axes. A length of None allows any."""
    array = as_floats(value, name, ModelError)
    pairs = zip(lengths.values(), array.shape, strict=False)
    if array.ndim != len(lengths) or any(length not in (None, size) for length, size in pairs):
        axes = (axis if size is None else f"{axis}={size}" for axis, size in lengths.items())
        raise ModelError(f"{name} has shape {array.shape}, but must have ({', '.join(axes)}).")
    return array


def validate_probabilities(name: str, array: FloatArray) -> FloatArray:
    """Require a distribution along the last axis, and return it without its rounding error."""
    if (is_invalid := ~(np.isfinite(array) & (array >= 0))).any():
        entry = _format_entry(name, np.argwhere(is_invalid)[0])
        raise ModelError(f"{entry} is {array[is_invalid][0]:g}, which is not a probability.")
    sums = array.sum(-1, keepdims=True)
    if (is_invalid := np.abs(sums - 1) > SUM_TOLERANCE).any():
        entry = _format_entry(name, np.argwhere(is_invalid)[0][:-1])
        raise ModelError(f"{entry} sums to {sums[is_invalid][0]:.7g}, but must sum to one.")
    return array / sums


def read_problem(
    transitions: ArrayLike, observations: ArrayLike, rewards: ArrayLike, discount: float
) -> Problem:
    """Validate the arguments of `solve_pomdp`."""
    discount = validate_discount(discount)
    T = read_array("transitions", transitions, actions=None, states=None, next_states=None)
    actions, states, _ = T.shape
    read_array("transitions", T, actions=actions, states=states, next_states=states)
    Z = read_array("observations", observations, actions=actions, states=states, observations=None)
    validate_sizes(*Z.shape)
    R = read_array("rewards", rewards, actions=actions, states=states)
    if (is_invalid := ~(np.abs(R) <= MAX_REWARD)).any():
        raise ModelError(
            f"{_format_entry('rewards', np.argwhere(is_invalid)[0])} is {R[is_invalid][0]:g}, but "
            f"must be finite and at most {MAX_REWARD:g} in magnitude."
        )
    T = validate_probabilities("transitions", T)
    return Problem(T, validate_probabilities("observations", Z), R, discount)
