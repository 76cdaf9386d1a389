"""The tolerances and damping constants of the damped optimiser."""

import itertools
import math
from dataclasses import dataclass, fields

from ...errors import InputError


@dataclass(frozen=True)
class DampingSchedule:
    """The factor on the damping, by the gain ratio: actual over predicted improvement.

    :ivar thresholds: Gain ratios in decreasing order.
    :ivar factors: ``factors[i]`` applies if ``thresholds[i]`` is the first threshold that the gain
        ratio exceeds. The last factor applies if it exceeds none.
    """

    thresholds: tuple[float, ...]
    factors: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.factors) != len(self.thresholds) + 1:
            raise InputError(
                f"factors must have one more entry than thresholds={self.thresholds}, "
                f"but is {self.factors}."
            )
        if not all(high > low for high, low in itertools.pairwise(self.thresholds)):
            raise InputError(f"thresholds must decrease, but is {self.thresholds}.")
        if not all(0 < factor < math.inf for factor in self.factors):
            raise InputError(f"factors must be positive and finite, but is {self.factors}.")

    def get_factor(self, gain_ratio: float) -> float:
        for threshold, factor in zip(self.thresholds, self.factors, strict=False):
            if gain_ratio > threshold:
                return factor
        return self.factors[-1]


@dataclass(frozen=True, kw_only=True)
class SecantOptions:
    """BFGS steps that follow each accepted step, for a curvature that is expensive to compute.

    :ivar step_count: The number of steps, plus one for every ``parameters_per_step`` parameters.
    :ivar min_damping: Their initial damping is at least this, because the null space of the
        curvature has rotated since it was computed.
    :ivar schedule: The change in the damping after each step, accepted or not.
    :ivar max_rejections: They end after more rejected steps than this.
    :ivar tolerance_divisor: They end if ``step @ gradient < tolerance / tolerance_divisor``.
    :ivar min_curvature_ratio: An update is skipped if the observed curvature along the step is
        below this fraction of the modelled curvature.
    """

    step_count: int = 4
    parameters_per_step: int = 16
    min_damping: float = 1e-2
    schedule: DampingSchedule = DampingSchedule((0.75, 0.0), (0.5, 1.0, 8.0))
    max_rejections: int = 2
    tolerance_divisor: float = 10.0
    min_curvature_ratio: float = 0.1

    def __post_init__(self) -> None:
        _validate_signs(self, positive=("parameters_per_step", "tolerance_divisor"))


@dataclass(frozen=True, kw_only=True)
class DampingOptions:
    """The stopping rules and damping of a `DampedOptimiser`. Improvements are in value units.

    :ivar tolerance: The optimiser has converged if the predicted improvement is below this.
    :ivar convergence_damping: The damping with which that improvement is predicted. If None, it is
        the predicted improvement of the next step, at the current damping.
    :ivar initial_damping: The multiple of the damping matrix that the first step adds.
    :ivar schedule: The change in the damping after an accepted step.
    :ivar rejection_factor: The factor on the damping after a rejected step.
    :ivar retry_rejected_steps: Whether an iteration repeats until a step is accepted. If not, a
        rejected step counts as an iteration.
    :ivar min_damping: The lower bound on the damping after an accepted step.
    :ivar max_damping: The optimiser stops if a rejected step raises the damping above this.
    :ivar max_solve_damping: A damped curvature that is not numerically positive definite is damped
        by ``solve_retry_factor`` more, up to this limit.
    :ivar early_stop_factor: Stop if ``value + early_stop_factor * predicted_improvement`` is below
        the target value. None disables the rule.
    :ivar stall_window: The optimiser has stalled if its mean improvement over this many iterations
        is below ``tolerance / 2``.
    :ivar stationary_tolerance: A point is stationary if the improvement predicted with
        ``stationary_damping`` is below this. A singular curvature predicts improvements that no
        step achieves, so a stationary point counts as converged if the optimiser has stalled or no
        step is accepted. Zero disables the rule.
    :ivar escape_threshold: An escape step is tried if the predicted improvement is below this.
    :ivar escape_tolerance: The improvement above which an escape step is accepted.
    :ivar secant: The BFGS steps of each iteration, or None for none.
    """

    tolerance: float = 0.01
    convergence_damping: float | None = 1e-8
    initial_damping: float = 1e-3
    schedule: DampingSchedule = DampingSchedule((0.75, 0.4, 0.2), (0.2, 0.5, 1.0, 2.0))
    rejection_factor: float = 4.0
    retry_rejected_steps: bool = True
    min_damping: float = 1e-12
    max_damping: float = 1e9
    max_solve_damping: float = 1e12
    solve_retry_factor: float = 100.0
    early_stop_factor: float | None = None
    stall_window: int = 8
    stationary_tolerance: float = 0.0
    stationary_damping: float = 1.0
    escape_threshold: float = 1.0
    escape_tolerance: float = 0.01
    secant: SecantOptions | None = None

    def __post_init__(self) -> None:
        dampings = "convergence_damping", "initial_damping", "stationary_damping"
        _validate_signs(self, positive=(*dampings, "stall_window"))
        for name in ("rejection_factor", "solve_retry_factor"):
            if not (factor := getattr(self, name)) > 1:
                raise InputError(f"{name} must exceed 1, but is {factor}.")
        if not self.min_damping < self.max_damping:
            raise InputError(
                f"min_damping={self.min_damping} must be below max_damping={self.max_damping}."
            )
        if self.retry_rejected_steps and math.isinf(self.max_damping):
            raise InputError("max_damping must be finite with retry_rejected_steps=True.")


def _validate_signs(options: DampingOptions | SecantOptions, positive: tuple[str, ...]) -> None:
    """Require that no numeric field is negative or NaN, and none named in ``positive`` is zero."""
    for field in fields(options):
        value = getattr(options, field.name)
        if not isinstance(value, int | float):
            continue
        if field.name in positive and not value > 0:
            raise InputError(f"{field.name} must be positive, but is {value}.")
        if not value >= 0:
            raise InputError(f"{field.name} must be zero or positive, but is {value}.")
