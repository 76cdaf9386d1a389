"""The schemas of a saved model and a saved controller.

Every later release must open these files. So add a field only with a default, increase ``version``
when you do, and never rename a field or change its meaning.
"""

from typing import Self

from .._storage.documents import Document, Record
from .model import Model

type Vector = list[float]
type Matrix = list[list[float]]


class ModelRecord(Record):
    """The ten arrays of a `Model`."""

    A: Matrix
    B: Matrix
    C: Matrix
    D: Matrix
    W: Matrix
    V: Matrix
    x0: Vector
    Sigma0: Matrix
    state_offset: Vector
    output_offset: Vector

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(**{name: getattr(model, name).tolist() for name in cls.model_fields})

    def restore(self) -> Model:
        return Model(**dict(self))


class ControllerSchema(Document):
    """The fields of a saved `Controller`. `serialisation.ControllerDocument` restores it."""

    format: str = "lgpomdp.controller"
    version: int = 1
    model: ModelRecord
    K: Matrix
    L: Matrix
    x_rest: Vector
    u_rest: Vector
    S: Matrix
