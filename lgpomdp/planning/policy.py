"""A policy that tracks its belief and acts on it, for many runs side by side."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._storage.documents import write_document
from .._typing import PathLike
from ..data.sequences import as_floats
from ..errors import DataError, InputError, check_count
from ..verdict import CodedWarning
from .beliefs import Actions, condition_beliefs, predict_beliefs
from .lower_bound import AlphaVectors
from .problem import Beliefs, Transitions
from .schema import DiscreteSensorRecord, GaussianSensorRecord, PolicySchema, WarningRecord
from .sensors import DiscreteSensor, Sensor
lazy from ..plots.policy import plot_action_map, plot_alpha_vectors, tabulate_action_map

NO_ACTION = -1
MAX_STATE_ENTRIES = 2**26  # runs × states: half a gigabyte
RUN_BLOCK_SIZE = 4096  # runs that are compared with the alpha vectors at a time


class PolicyState(NamedTuple):
    """What a policy remembers of each run.

    :ivar beliefs: The distribution of the state in which the last action was selected.
    :ivar actions: That action, or −1 before the first. If another one was applied, pass on
        ``state._replace(actions=applied)``.
    """

    beliefs: Beliefs
    actions: Actions


@dataclass(frozen=True, eq=False)
class Policy:
    """A map from beliefs to actions, as `plan_policy` and `solve_pomdp` return it.

    Both bounds are on the expected discounted reward from the initial belief, in the finite model
    that was solved. They do not include the error of a learned model.

    :ivar lower_bound: This policy earns at least so much.
    :ivar upper_bound: No policy earns more.
    :ivar discount: The factor on the reward for each step of delay.
    :ivar converged: Whether the last doubling of the beliefs gained less than the tolerance.
    :ivar warnings: Reasons to doubt the policy. Each is a string with a ``code``.
    :ivar belief_count: The number of sampled beliefs.
    :ivar uncovered_fraction: The discounted fraction of its steps on which the policy takes an
        action in a state where the logs have no such transition. None for `solve_pomdp`.
    :ivar vectors: The ``values`` of the alpha vectors in each state, and their ``actions``.
    :ivar transitions: The probabilities ``[action, from, to]``.
    :ivar sensor: The observation model: ``observations`` for `solve_pomdp`, and the grid's
        ``states`` with ``obs_std`` for `plan_policy`.
    :ivar initial_belief: The first state's distribution, before any observation.
    """

    lower_bound: float
    upper_bound: float
    discount: float
    converged: bool
    warnings: list[CodedWarning]
    belief_count: int
    uncovered_fraction: float | None
    vectors: AlphaVectors = field(repr=False)
    transitions: Transitions = field(repr=False)
    sensor: Sensor = field(repr=False)
    initial_belief: Float[np.ndarray, " states"] = field(repr=False)

    def initialise_state(self, count: int = 1) -> PolicyState:
        """Start runs in the initial belief.

        :param count: The number of runs. Runs × states may be at most 2²⁶.
        :returns: The state to pass to `select_actions` with the first observations.
        :raises InputError: If ``count`` is not a positive integer within the limit.
        """
        max_count = MAX_STATE_ENTRIES // len(self.initial_belief)
        if check_count("count", count) > max_count:
            raise InputError(f"count must be at most {max_count:,} for this policy, not {count:,}.")
        return PolicyState(np.tile(self.initial_belief, (count, 1)), np.full(count, NO_ACTION))

    def _validate_state(self, state: PolicyState) -> PolicyState:
        action_count, state_count, _ = self.transitions.shape
        if not isinstance(state, PolicyState) or np.shape(state.beliefs)[1:] != (state_count,):
            raise InputError(
                "state must come from this policy's initialise_state or select_actions."
            )
        actions = np.asarray(state.actions)
        is_valid = np.isin(actions, np.arange(NO_ACTION, action_count))
        if actions.shape != (len(state.beliefs),) or not is_valid.all():
            raise InputError(
                f"state.actions must have one integer from −1 to {action_count - 1} for each run."
            )
        return PolicyState(as_floats(state.beliefs, "state.beliefs"), actions.astype(int))

    def select_actions(self, state: PolicyState, z: ArrayLike) -> tuple[Actions, PolicyState]:
        """Update each run's belief with its new observation, and select its next action.

        An observation that the belief had ruled out restarts it from that observation alone.

        :param state: From `initialise_state`, or from the previous call. It is not changed.
        :param z: One observation for each run, where NaN means not observed. For a policy from
            `solve_pomdp` it is the observation's index. That model has no observation before the
            first action, so the first call ignores ``z``.
        :returns: The action of each run, and the state for the next call.
        :raises DataError: If ``z`` has the wrong shape, or a value that no state can produce.
        """
        state = self._validate_state(state)
        z = np.atleast_1d(as_floats(z, "z"))
        if z.shape != state.actions.shape:
            raise DataError(f"z has shape {z.shape}, but state has {len(state.actions)} run(s).")
        if np.isinf(z).any():
            raise DataError(f"z[{np.isinf(z).argmax()}] is infinite. Use NaN for a missing value.")
        predicted = predict_beliefs(state.beliefs, state.actions, self.transitions)
        beliefs = condition_beliefs(predicted, self.sensor.compute_likelihoods(z, state.actions))
        blocks = np.split(beliefs, range(RUN_BLOCK_SIZE, len(beliefs), RUN_BLOCK_SIZE))
        actions = np.concatenate([self.vectors.select_actions(block) for block in blocks])
        return actions.copy(), PolicyState(beliefs, actions)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the action over the mean and spread of a Gaussian belief.

        The states of `solve_pomdp` have no such order, so its policy draws the alpha vectors.

        :param axes: The Matplotlib axes to draw on. By default those of a new pyplot figure.
        :returns: The axes.
        """
        if isinstance(self.sensor, DiscreteSensor):
            return plot_alpha_vectors(*self.vectors, axes)
        table = tabulate_action_map(self.vectors.select_actions, *self.sensor)
        return plot_action_map(table, len(self.transitions), axes)

    def save(self, path: PathLike) -> None:
        """Write the policy as versioned JSON, which `lgpomdp.load` reads.

        :param path: The file to write. An existing file is replaced atomically.
        """
        sensor = self.sensor
        document = PolicySchema(
            discount=self.discount,
            lower_bound=self.lower_bound,
            upper_bound=self.upper_bound,
            converged=self.converged,
            warnings=[
                WarningRecord(text=str(warning), code=warning.code, fields=warning.fields)
                for warning in self.warnings
            ],
            belief_count=self.belief_count,
            uncovered_fraction=self.uncovered_fraction,
            sensor=DiscreteSensorRecord(observations=sensor.observations.tolist())
            if isinstance(sensor, DiscreteSensor)
            else GaussianSensorRecord(states=sensor.states.tolist(), obs_std=sensor.obs_std),
            initial_belief=self.initial_belief.tolist(),
            transitions=self.transitions.tolist(),
            actions=self.vectors.actions.tolist(),
            alpha_vectors=self.vectors.values.tolist(),
        )
        write_document(path, document)
