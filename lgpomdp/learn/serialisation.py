"""The saved format of a `Result`.

Every later release must open these files. So add a field only with a default, raise ``version``
when you do, and never rename one or change its meaning.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AllowInfNan,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from .._storage.documents import Document, Record
from .._typing import FloatArray
from ..data.sequences import as_floats
from ..errors import InputError
from ..evaluation.diagnostics import ResidualTest
from ..evaluation.scoring import Score
from ..linear.model import StateSpaceModel
from ..linear.schema import ModelRecord
from ..linear.validation import as_covariance, as_shape
from ..verdict import CodedWarning, WarningCode
from .estimates import Estimate
from .nonlinear.schema import NonlinearRecord
from .priors.nonlinear import NonlinearPrior
from .result_fields import AnyResultFields

Vector = list[float]
Matrix = list[list[float]]
# Values that are not finite are saved as the strings "Infinity", "-Infinity" and "NaN".
ExtendedFloat = Annotated[float, AllowInfNan(True)]
ExtendedVector = list[ExtendedFloat]

SCORE_ARRAY_NAMES = (
    "rmse",
    "coverage",
    "free_run_rmse",
    "free_run_fit",
    "free_run_coverage",
    "last_value_rmse",
    "output_std",
)


def _to_list(array: FloatArray | None) -> Any:
    return None if array is None else np.asarray(array).tolist()


def _to_array(name: str, value: list | None, *shape: int | None) -> FloatArray | None:
    return None if value is None else as_shape(name, value, *shape)


def _to_extended_array(name: str, value: list, *shape: int | None) -> FloatArray:
    """Convert to an array of ``shape`` whose entries need not be finite. None is any size."""
    array = as_floats(value, name)
    if array.size == 0 and 0 in shape:  # an empty list does not record its trailing dimensions
        return array.reshape([size or 0 for size in shape])
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        expected_text = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has shape {array.shape}, but must have shape ({expected_text}).")
    return array


class EstimateRecord(Record):
    name: str
    value: float
    std: float
    prior_mean: float
    prior_std: float | None
    pinned: bool
    sequence: int | None = None

    def restore(self) -> Estimate:
        return Estimate(**dict(self))


class ResidualTestRecord(Record):
    kind: str
    output: str
    input: str | None
    statistic: float
    degrees: int
    p_value: float
    effect: float
    failed: bool

    def restore(self) -> ResidualTest:
        return ResidualTest(**dict(self))


class WarningRecord(Record):
    code: WarningCode
    fields: dict[str, JsonValue]


def _to_records[R: Record](record_type: type[R], items: Sequence[object]) -> list[R]:
    """Copy the attributes that ``record_type`` declares from each of ``items``."""
    return [record_type.model_validate(item, from_attributes=True) for item in items]


def _restore_warnings(texts: list[str], details: list[WarningRecord]) -> list[CodedWarning]:
    if not details:  # format version 1
        return [CodedWarning(text, WarningCode.UNKNOWN) for text in texts]
    if len(details) != len(texts):
        raise InputError("warning_details must have an entry for each of the warnings.")
    return [
        CodedWarning(text, detail.code, **detail.fields)
        for text, detail in zip(texts, details, strict=True)
    ]


class ScoreRecord(Record):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    outputs: list[str]
    steps: NonNegativeInt
    log_likelihood: ExtendedFloat
    rmse: ExtendedVector
    coverage: ExtendedVector
    free_run_rmse: ExtendedVector
    free_run_fit: ExtendedVector
    free_run_coverage: ExtendedVector
    last_value_rmse: ExtendedVector
    output_std: ExtendedVector
    warnings: list[str]
    warning_details: list[WarningRecord]

    @classmethod
    def from_score(cls, score: Score) -> Self:
        return cls(
            outputs=list(score.outputs),
            steps=score.steps,
            log_likelihood=score.log_likelihood,
            **{name: getattr(score, name).tolist() for name in SCORE_ARRAY_NAMES},
            warnings=list(score.warnings),
            warning_details=_to_records(WarningRecord, score.warnings),
        )

    def restore(self) -> Score:
        arrays = {
            name: _to_extended_array(
                f"holdout_score.{name}", getattr(self, name), len(self.outputs)
            )
            for name in SCORE_ARRAY_NAMES
        }
        return Score(
            outputs=tuple(self.outputs),
            steps=self.steps,
            log_likelihood=self.log_likelihood,
            warnings=tuple(_restore_warnings(self.warnings, self.warning_details)),
            **arrays,
        )


class ResultDocument(Document):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: str = "lgpomdp.result"
    version: int = 4
    method: str
    converged: bool
    log_likelihood: float
    warnings: list[str]
    outputs: list[str]
    inputs: list[str]
    states: list[str]
    dt: PositiveFloat | None = None
    time: str | None = None
    steps: PositiveInt | None = None
    model: ModelRecord | None  # null for a nonlinear model
    models: list[ModelRecord] = Field(default_factory=list)
    estimates: list[EstimateRecord] = Field(default_factory=list)
    residual_tests: list[ResidualTestRecord] = Field(default_factory=list)
    P: Matrix | None = None
    wide_start: Matrix | None = None
    pole_stds: Matrix | None = None
    state_errors: Vector | None = None
    order_scores: Matrix | None = None
    history: Matrix | None = None
    # Since version 2.
    warning_details: list[WarningRecord] = Field(default_factory=list)
    gain_stds: list[list[float | None]] | None = None  # null where the std is not finite
    index_step: PositiveFloat | None = None
    keep_faults: bool = False
    # Since version 3.
    parameter_count: NonNegativeInt | None = None
    observation_count: NonNegativeInt | None = None
    estimate_covariance: list[ExtendedVector] | None = None
    dynamics_factor: list[list[ExtendedVector]] | None = None
    delays: list[NonNegativeInt] = Field(default_factory=list)
    holdout_score: ScoreRecord | None = None
    # Since version 4.
    nonlinear: NonlinearRecord | None = None

    @classmethod
    def from_result(cls, result: AnyResultFields) -> Self:
        gain_stds = result.gain_stds
        if gain_stds is not None:
            gain_stds = np.where(np.isfinite(gain_stds), gain_stds, np.array(None))
        score = result.holdout_score
        model = nonlinear = None
        models = []
        if isinstance(result.prior, NonlinearPrior):
            nonlinear = NonlinearRecord.from_fit(result.prior, result.model, result.models)
        else:
            model = ModelRecord.from_model(result.model)
            models = [ModelRecord.from_model(entry) for entry in result.models]
        return cls(
            method=result.method,
            converged=bool(result.converged),
            log_likelihood=result.log_likelihood,
            warnings=list(result.warnings),
            outputs=list(result.outputs),
            inputs=list(result.inputs),
            states=list(result.states),
            dt=result.dt,
            time=result.time,
            steps=result.steps,
            model=model,
            models=models,
            nonlinear=nonlinear,
            estimates=_to_records(EstimateRecord, result.estimates),
            residual_tests=_to_records(ResidualTestRecord, result.residual_tests),
            P=_to_list(result.P),
            wide_start=_to_list(result.wide_start),
            pole_stds=_to_list(result.pole_stds),
            state_errors=_to_list(result.state_errors),
            order_scores=_to_list(result.order_scores),
            history=_to_list(result.history),
            warning_details=_to_records(WarningRecord, result.warnings),
            gain_stds=_to_list(gain_stds),
            index_step=result.index_step,
            keep_faults=bool(result.keep_faults),
            parameter_count=result.parameter_count,
            observation_count=result.observation_count,
            estimate_covariance=_to_list(result.estimate_covariance),
            dynamics_factor=_to_list(result.dynamics_factor),
            delays=list(result.delays),
            holdout_score=None if score is None else ScoreRecord.from_score(score),
        )

    def _restore_models(self, prior: NonlinearPrior | None) -> Sequence[StateSpaceModel]:
        """The fitted model, and then that of each training sequence."""
        if self.nonlinear and prior:
            return self.nonlinear.restore_models(prior)
        if self.model is None:
            raise InputError("model is null, and there is no nonlinear model.")
        return [record.restore() for record in (self.model, *self.models)]

    def restore[R: AnyResultFields](self, result_type: type[R], prior: NonlinearPrior | None) -> R:
        """Build a ``result_type``. Raises `InputError` if the fields are inconsistent.

        :param prior: What `NonlinearRecord.restore_prior` returns, or None for a linear result.
        """
        model, *models = self._restore_models(prior)
        n = model.order
        p = model.n_inputs
        q = model.n_outputs
        if any((other.order, other.n_inputs, other.n_outputs) != (n, p, q) for other in models):
            raise InputError("each of models must have the dimensions of model.")
        if len(self.delays) not in (0, p) or sum(self.delays) >= n:
            raise InputError(f"delays is {self.delays}, for {p} input(s) and {n} state(s).")
        wide_start = gain_stds = estimate_covariance = dynamics_factor = None
        if self.wide_start is not None:
            wide_start = as_covariance("wide_start", self.wide_start, n)
        if self.gain_stds is not None:
            gain_stds = _to_extended_array("gain_stds", self.gain_stds, q, p)
            gain_stds[np.isnan(gain_stds)] = np.inf
        if self.estimate_covariance is not None:
            k = len(self.estimates)
            estimate_covariance = _to_extended_array(
                "estimate_covariance", self.estimate_covariance, k, k
            )
        if self.dynamics_factor is not None:
            dynamics_factor = _to_extended_array(
                "dynamics_factor", self.dynamics_factor, n + q, n + p, None
            )
        return result_type(
            model=model,
            method=self.method,
            converged=self.converged,
            log_likelihood=self.log_likelihood,
            warnings=_restore_warnings(self.warnings, self.warning_details),
            P=_to_array("P", self.P, n, n),
            history=_to_array("history", self.history, None, 2),
            outputs=tuple(self.outputs),
            inputs=tuple(self.inputs),
            states=tuple(self.states),
            dt=self.dt,
            time=self.time,
            steps=self.steps,
            estimates=tuple(record.restore() for record in self.estimates),
            pole_stds=_to_array("pole_stds", self.pole_stds, n, 3),
            state_errors=_to_array("state_errors", self.state_errors, n),
            models=tuple(models),
            prior=prior,
            order_scores=_to_array("order_scores", self.order_scores, None, 3),
            residual_tests=tuple(record.restore() for record in self.residual_tests),
            wide_start=wide_start,
            gain_stds=gain_stds,
            index_step=self.index_step,
            keep_faults=self.keep_faults,
            parameter_count=self.parameter_count,
            observation_count=self.observation_count,
            estimate_covariance=estimate_covariance,
            dynamics_factor=dynamics_factor,
            delays=tuple(self.delays),
            holdout_score=self.holdout_score.restore() if self.holdout_score else None,
        )
