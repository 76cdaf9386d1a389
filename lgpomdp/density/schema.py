"""The keys and valid values of a saved density, and the migration from format version 1."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from .._storage.documents import Document, Record
from .observations import MAX_ACTION_COUNT

Method = Literal["normalised", "pursuit", "dense"]
Interval = tuple[float, float]
Quadratic = tuple[float, float, float]  # the coefficients of 1, y and y²


class AtomRecord(Record):
    """One atom of the mixture."""

    gate: Quadratic
    mean: Quadratic
    log_std: Quadratic


class ActionRecord(Record):
    """The mixture of one action."""

    atoms: Annotated[list[AtomRecord], Field(min_length=1)]
    visit_counts: list[NonNegativeFloat] | None  # one for each cell; None if migrated


class DensitySchema(Document):
    """A saved density. From ``initial`` on, values are in units where ``window`` is [−1, 1]."""

    format: str = "lgpomdp.density"
    version: int = 2
    method: Method
    converged: bool
    warnings: list[str]  # without their codes
    obs_std: PositiveFloat
    obs_std_error: PositiveFloat | None  # None if obs_std was given
    bounds: Interval
    window: Interval
    cells: Annotated[int, Field(gt=0, le=4096)]
    initial: tuple[float, NonNegativeFloat]
    min_std: Annotated[float, Field(gt=0, le=1)]
    background: Annotated[float, Field(gt=0, lt=1)]
    actions: Annotated[list[ActionRecord], Field(min_length=1, max_length=MAX_ACTION_COUNT)]

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, content: Any) -> Any:
        """Version 1 has one list of atoms, a given ``obs_std``, and no visit counts."""
        if not isinstance(content, dict) or content.get("version") != 1:
            return content
        fields = {key: value for key, value in content.items() if key != "atoms"}
        action = {"atoms": content.get("atoms"), "visit_counts": None}
        return fields | {"version": 2, "obs_std_error": None, "actions": [action]}

    @model_validator(mode="after")
    def _validate_visit_counts(self) -> Self:
        rows = [action.visit_counts for action in self.actions]
        if {None if row is None else len(row) for row in rows} not in ({None}, {self.cells}):
            raise ValueError(f"visit_counts must have cells={self.cells} entries for every action")
        return self

    @model_validator(mode="after")
    def _validate_window(self) -> Self:
        if not self.bounds[0] <= self.window[0] < self.window[1] <= self.bounds[1]:
            raise ValueError(
                f"window {self.window} must be an interval within bounds {self.bounds}"
            )
        return self
