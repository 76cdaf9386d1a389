"""The check of a prior file's ``step`` against the data."""

from ...errors import ModelError
from . import AnyPrior
lazy from ...data.clock import steps_differ


def validate_time_step(prior: AnyPrior, dt: float | None) -> None:
    """Raise if the data's time step ``dt`` contradicts the ``step`` in the prior's file."""
    if prior.expected_dt and dt and steps_differ(dt, prior.expected_dt):
        raise ModelError(
            f"The prior is for a time step of {prior.expected_dt:g}, but the data have {dt:g}."
        )
