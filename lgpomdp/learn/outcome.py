"""The output of an estimator, from which the `Result` is built."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from ..linear.model import Model
from ..nonlinear.model import NonlinearModel
from ..verdict import CodedWarning
from .estimates import Estimate
from .optimisation.damped import Termination
from .options import Objective


@dataclass(frozen=True, kw_only=True)
class GreyBoxDetails:
    """The fields of a `Result` that only a fit with a prior has."""

    estimates: tuple[Estimate, ...]
    estimate_covariance: Float[np.ndarray, "k k"]
    states: tuple[str, ...]
    state_errors: Float[np.ndarray, " n"]
    models: tuple[Model | NonlinearModel, ...]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """An optimum in the data's units. Fields that `Result` also has mean the same there.

    :ivar log_likelihoods: Of the data that the optimiser saw, at each iteration.
    :ivar log_likelihood_offset: Added to those, it gives the log-likelihoods of the original data:
        it is the log Jacobian of the transformation between the two. It is None if values were
        imputed, since no constant then relates them.
    :ivar is_accurate: False if the integration error at the optimum is not negligible.
    """

    model: Model | NonlinearModel
    termination: Termination
    log_likelihoods: list[float]
    log_likelihood_offset: float | None
    parameter_count: int
    wide_start: Float[np.ndarray, "n n"]
    warnings: tuple[CodedWarning, ...]
    objective: Objective = "likelihood"
    is_accurate: bool = True
    pole_stds: Float[np.ndarray, "n 3"] | None = None
    dynamics_factor: Float[np.ndarray, "n+q n+p r"] | None = None
    order_scores: Float[np.ndarray, "orders 3"] | None = None
    grey_box: GreyBoxDetails | None = None
