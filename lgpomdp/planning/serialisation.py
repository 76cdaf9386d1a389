"""Restore a `Policy` from a saved file. `Policy.save` writes the same `PolicySchema`."""

import numpy as np

from .._typing import FloatArray
from ..errors import ModelError
from ..verdict import CodedWarning
from .lower_bound import AlphaVectors
from .policy import Policy
from .problem import read_array, validate_probabilities
from .schema import DiscreteSensorRecord, PolicySchema
from .sensors import DiscreteSensor, GaussianSensor, Sensor


def _read_probabilities(name: str, value: list, **lengths: int | None) -> FloatArray:
    """Return the saved numbers, without the normalisation that would change their last digits."""
    array = read_array(name, value, **lengths)
    validate_probabilities(name, array)
    return array


class PolicyDocument(PolicySchema):
    """A validated file, as `lgpomdp.load` reads it."""

    def _restore_sensor(self, actions: int, states: int) -> Sensor:
        if isinstance(record := self.sensor, DiscreteSensorRecord):
            lengths = {"actions": actions, "states": states, "observations": None}
            return DiscreteSensor(
                _read_probabilities("observations", record.observations, **lengths)
            )
        return GaussianSensor(read_array("states", record.states, states=states), record.obs_std)

    def restore(self) -> Policy:
        """Return the policy, or raise `ModelError` if the arrays are inconsistent."""
        belief = _read_probabilities("initial_belief", self.initial_belief, states=None)
        states = len(belief)
        transitions = _read_probabilities(
            "transitions", self.transitions, actions=None, states=states, next_states=states
        )
        if max(self.actions) >= len(transitions):
            raise ModelError(f"actions has {max(self.actions)}, for which there is no transition.")
        values = read_array(
            "alpha_vectors", self.alpha_vectors, vectors=len(self.actions), states=states
        )
        return Policy(
            lower_bound=self.lower_bound,
            upper_bound=self.upper_bound,
            discount=self.discount,
            converged=self.converged,
            warnings=[CodedWarning(item.text, item.code, **item.fields) for item in self.warnings],
            belief_count=self.belief_count,
            uncovered_fraction=self.uncovered_fraction,
            vectors=AlphaVectors(values, np.array(self.actions)),
            transitions=transitions,
            sensor=self._restore_sensor(len(transitions), states),
            initial_belief=belief,
        )
