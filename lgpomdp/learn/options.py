"""The options of a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..errors import check_choice
from ..linear.validation import as_covariance

# The smallest output noise std, as a fraction of the output's std. It bounds the likelihood of
# noise-free data.
NOISE_FLOOR = 1e-9

# Called after each iteration with the model's order and the predicted improvement in nats.
type ProgressCallback = Callable[[int, float], None]
type Objective = Literal["likelihood", "simulation"]


class CovarianceConstraint(NamedTuple):
    """A covariance is ``known``, or else it is estimated, either in full or on its diagonal."""

    known: Float[np.ndarray, "size size"] | None = None
    is_diagonal: bool = False

    @property
    def is_full(self) -> bool:
        return self.known is None and not self.is_diagonal

    def count_parameters(self, size: int) -> int:
        if self.known is not None:
            return 0
        return size if self.is_diagonal else size * (size + 1) // 2


def parse_covariance_option(name: str, value: str | ArrayLike, size: int) -> CovarianceConstraint:
    """Validate the argument ``W`` or ``V``: "full", "diagonal", a variance or a matrix."""
    if isinstance(value, str):
        form = check_choice(name, value, ("full", "diagonal"))
        return CovarianceConstraint(is_diagonal=form == "diagonal")
    if isinstance(value, int | float):
        value = value * np.eye(size)
    return CovarianceConstraint(known=as_covariance(name, value, size))


def _ignore_progress(order: int, predicted_improvement: float) -> None:
    pass


def _ignore_status(text: str) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of `lgpomdp.fit` that the estimators read."""

    order: int | None = None
    max_order: int = 10
    W: str | ArrayLike = "full"
    V: str | ArrayLike = "full"
    feedthrough: bool | None = None
    stable: bool = False
    max_iterations: int = 300
    objective: Objective = "likelihood"
    progress_callback: ProgressCallback = _ignore_progress
    status_callback: Callable[[str], None] = _ignore_status

    @property
    def order_limit(self) -> int:
        """The highest order that may be fitted."""
        return self.order or self.max_order
