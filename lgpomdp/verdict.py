"""Warnings that carry a code, and the one verdict that follows from them."""

from collections.abc import Iterable
from enum import StrEnum, auto
from string.templatelib import Template
from typing import Any, Self

from .errors import Message


class WarningCode(StrEnum):
    """What a warning is about. Programs read this, since the text may change."""

    # Assumptions and repairs, which leave the verdict as it is.
    READING = auto()
    """An assumption or a repair in reading the data, such as of its time step or gaps."""
    MASKED_VALUES = auto()
    """Faulty values were treated as missing."""
    REPEATED_READINGS = auto()
    """Repeats of a sensor's last reading were treated as missing."""
    UNWRAPPED_ANGLE = auto()
    """An output that wraps around was unwrapped."""
    IMPUTED_VALUES = auto()
    """Values missing from partly observed steps were imputed from the other outputs."""
    DUPLICATE_SEQUENCES = auto()
    """Duplicates of the sequences were ignored."""
    FEEDBACK = auto()
    """An input appears to be set by feedback from the outputs."""
    ASSUMED_REST = auto()
    """The fit assumes that the plant was at rest under the first input."""
    OUTPUT_OFFSET = auto()
    """The outputs have an offset that the prior does not include."""
    PREDICTION_SETTING = auto()
    """An assumption of a prediction, such as that the inputs keep their last values."""
    SEQUENCE_PARAMETERS = auto()
    """How the per-sequence parameters were chosen for new data."""
    # Checks that did not run.
    NOT_VALIDATED = auto()
    """The model was not scored on enough held-out or new steps."""
    UNKNOWN = auto()
    """The warning was saved without a code, or given as a plain string."""
    # Failed checks.
    NOT_CONVERGED = auto()
    """An optimisation or a search did not converge."""
    INTEGRATION_ERROR = auto()
    """The integration of a nonlinear model over one step is inaccurate."""
    EXACT_OUTPUT = auto()
    """An output is predicted almost exactly, so the standard errors are unreliable."""
    UNSTABLE = auto()
    """The model is unstable, so its free run diverges."""
    STABILITY_CONFLICT = auto()
    """A stable model was required, but an unstable one is more likely."""
    ASSUMED_DRIFT = auto()
    """The slowest states were fitted as a drift that the inputs do not drive."""
    UNCERTAIN_GAIN = auto()
    """A DC gain has a large standard error."""
    ORDER_TOO_HIGH = auto()
    """Fewer states than the given order are significant in the data."""
    ORDER_AT_LIMIT = auto()
    """The selected order is the highest that was tried."""
    FEW_OBSERVATIONS = auto()
    """There are few observed values for the number of parameters."""
    CONSTANT_INPUT = auto()
    """An input is constant, so its effect cannot be distinguished from an offset."""
    COLLINEAR_INPUTS = auto()
    """Some inputs are collinear, so only their joint effect is identifiable."""
    WEAK_EXCITATION = auto()
    """The data vary too little to identify the dynamics."""
    CLOSED_LOOP_ONLY = auto()
    """An input is collinear with the outputs, so only the closed loop is identifiable."""
    PRIOR_CONFLICT = auto()
    """The data conflict with the prior, or with the bounds or the method of a density."""
    UNIDENTIFIED_PARAMETER = auto()
    """The estimate of a parameter depends mostly on the prior."""
    UNIDENTIFIED_STATE = auto()
    """Equally likely models give a state different values."""
    RESIDUAL_TEST = auto()
    """A `ResidualTest` failed."""
    NONLINEAR = auto()
    """The residuals depend on the level of the outputs or inputs."""
    OUTLIERS = auto()
    """Some values are many standard deviations from their predictions."""
    FAULTY_SENSOR = auto()
    """A large fraction of a column's values are faults."""
    STUCK_SENSOR = auto()
    """A sensor was stuck for some steps, on which the model could not be checked."""
    WORSE_THAN_LAST_VALUE = auto()
    """Repeating the last value is more accurate than the one-step predictions."""
    FREE_RUN_ERROR = auto()
    """The RMSE of a free run exceeds the output's standard deviation."""
    LOW_COVERAGE = auto()
    """Too few values are inside the 95% band."""


class Verdict(StrEnum):
    """``"sound"``, ``"unchecked"`` if a check could not run, or ``"doubtful"`` if one failed."""

    SOUND = auto()
    UNCHECKED = auto()
    DOUBTFUL = auto()


_NOTE_CODES = {
    WarningCode.READING,
    WarningCode.MASKED_VALUES,
    WarningCode.REPEATED_READINGS,
    WarningCode.UNWRAPPED_ANGLE,
    WarningCode.IMPUTED_VALUES,
    WarningCode.DUPLICATE_SEQUENCES,
    WarningCode.FEEDBACK,
    WarningCode.ASSUMED_REST,
    WarningCode.OUTPUT_OFFSET,
    WarningCode.PREDICTION_SETTING,
    WarningCode.SEQUENCE_PARAMETERS,
}
_UNCHECKED_CODES = {WarningCode.NOT_VALIDATED, WarningCode.UNKNOWN}


class CodedWarning(Message):
    """A warning's text, as a string that also has a `WarningCode` in ``code``.

    :ivar code: What the warning is about.
    :ivar fields: The values that the text reports, by name, such as ``count`` or ``output``.
    """

    code: WarningCode
    fields: dict[str, Any]

    def __new__(
        cls, text: str | Template, code: WarningCode = WarningCode.UNKNOWN, **fields: Any
    ) -> Self:
        warning = super().__new__(cls, text)
        warning.code = code
        warning.fields = fields
        return warning

    @property
    def verdict(self) -> Verdict:
        """The best verdict that this warning allows."""
        if self.code in _NOTE_CODES:
            return Verdict.SOUND
        return Verdict.UNCHECKED if self.code in _UNCHECKED_CODES else Verdict.DOUBTFUL


def compute_verdict(warnings: Iterable[CodedWarning], *, was_tested: bool = True) -> Verdict:
    """The worst verdict of ``warnings``. It is never sound unless the model ``was_tested``."""
    verdicts = {warning.verdict for warning in warnings}
    if Verdict.DOUBTFUL in verdicts:
        return Verdict.DOUBTFUL
    return Verdict.SOUND if was_tested and Verdict.UNCHECKED not in verdicts else Verdict.UNCHECKED
