"""The keys and valid values of a saved policy, format version 1."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from .._storage.documents import Document, Record
from ..verdict import WarningCode

type Vector = list[float]
type Matrix = list[list[float]]


class DiscreteSensorRecord(Record):
    """The probabilities ``observations[action][state][observation]``."""

    kind: Literal["discrete"] = "discrete"
    observations: list[Matrix]


class GaussianSensorRecord(Record):
    """The cells' midpoints, and the standard deviation of the noise."""

    kind: Literal["gaussian"] = "gaussian"
    states: Vector
    obs_std: PositiveFloat


class WarningRecord(Record):
    """A `CodedWarning`."""

    text: str
    code: WarningCode
    fields: dict[str, Any]


class PolicySchema(Document):
    """A saved policy. ``alpha_vectors[i]`` is the value of a plan that begins ``actions[i]``."""

    format: str = "lgpomdp.policy"
    version: int = 1
    discount: Annotated[float, Field(gt=0, lt=1)]
    lower_bound: float
    upper_bound: float
    converged: bool
    warnings: list[WarningRecord]
    belief_count: PositiveInt
    uncovered_fraction: Annotated[float, Field(ge=0, le=1)] | None
    sensor: Annotated[DiscreteSensorRecord | GaussianSensorRecord, Field(discriminator="kind")]
    initial_belief: Vector
    transitions: list[Matrix]
    actions: Annotated[list[NonNegativeInt], Field(min_length=1)]
    alpha_vectors: Matrix
