"""The fields of a `Result`, which the summary and the saved format read."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from ..errors import InputError, ModelError
from ..evaluation.diagnostics import ResidualTest
from ..evaluation.scoring import Score
from ..linear.model import Model, StateSpaceModel
from ..verdict import CodedWarning, Verdict, compute_verdict
from .estimates import Estimate
from .priors.physical import ParameterPrior


@dataclass(frozen=True, eq=False, repr=False)
class ResultFields[M: StateSpaceModel = Model]:
    """The data of a `Result`, whose docstring describes each field."""

    model: M
    method: str
    converged: bool
    log_likelihood: float
    warnings: list[CodedWarning] = field(default_factory=list)
    P: Float[np.ndarray, "n n"] | None = None
    history: Float[np.ndarray, "iterations 2"] | None = None
    outputs: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    dt: float | None = None
    time: str | None = None
    steps: int | None = None
    estimates: tuple[Estimate, ...] = ()
    pole_stds: Float[np.ndarray, "n 3"] | None = None
    state_errors: Float[np.ndarray, " n"] | None = None
    models: tuple[M, ...] = ()
    order_scores: Float[np.ndarray, "orders 3"] | None = None
    residual_tests: tuple[ResidualTest, ...] = ()
    wide_start: Float[np.ndarray, "n n"] | None = None
    gain_stds: Float[np.ndarray, "q p"] | None = None
    index_step: float | None = None
    keep_faults: bool = False
    parameter_count: int | None = None
    observation_count: int | None = None
    estimate_covariance: Float[np.ndarray, "k k"] | None = None
    dynamics_factor: Float[np.ndarray, "n+q n+p r"] | None = None
    prior: ParameterPrior | None = None
    delays: tuple[int, ...] = ()
    holdout_score: Score | None = None

    def __post_init__(self) -> None:
        for kind, symbol, count in (
            ("outputs", "y", self.model.n_outputs),
            ("inputs", "u", self.model.n_inputs),
            ("states", "x", self.model.order),
        ):
            names = tuple(getattr(self, kind)) or tuple(f"{symbol}{i}" for i in range(count))
            if len(names) != count:
                raise InputError(f"The model has {count} {kind}, but {len(names)} names for them.")
            object.__setattr__(self, kind, names)
        warnings = [
            warning if isinstance(warning, CodedWarning) else CodedWarning(warning)
            for warning in self.warnings
        ]
        object.__setattr__(self, "warnings", warnings)

    @property
    def verdict(self) -> Verdict:
        """``"doubtful"`` if a check failed, ``"unchecked"`` if none ran, and else ``"sound"``."""
        return compute_verdict(self.warnings, was_tested=bool(self.residual_tests))

    @property
    def aic(self) -> float | None:
        """Akaike's information criterion, ``2 parameter_count - 2 log_likelihood``.

        Lower is better, among fits to the same data. None if the count is unknown.
        """
        if self.parameter_count is None:
            return None
        return 2 * self.parameter_count - 2 * self.log_likelihood

    @property
    def bic(self) -> float | None:
        """The Bayesian information criterion: `aic` with the penalty ``log(observation_count)``
        for each parameter in place of 2. None if a count is unknown."""
        if self.parameter_count is None or not self.observation_count:
            return None
        return math.log(self.observation_count) * self.parameter_count - 2 * self.log_likelihood


# A result whose model may be of either kind.
type AnyResultFields = ResultFields[Any]


def get_linear_model(result: AnyResultFields, subject: str) -> Model:
    """Return the model, or raise because ``subject`` exists only for a linear one."""
    if not isinstance(result.model, Model):
        raise ModelError(
            f"A nonlinear model has no {subject}. Linearise it at an operating point, with "
            "result.linearise(x, u)."
        )
    return result.model
