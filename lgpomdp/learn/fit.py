"""`fit`: validate the arguments, then run the estimator with input delays and a hold-out."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._numerics.context import numerical_context
from .._typing import IndexArray, SignalLike
from ..data.indexes import read_data
from ..data.outliers.screening import screen_data
from ..data.sequences import Sequences
from ..errors import (
    Argument,
    DataError,
    InputError,
    Message,
    ModelError,
    check_choice,
    check_count,
    check_positive,
)
from ..linear.delays import shift_inputs
from ..linear.model import Model
from .data_checks import validate_size
from .delays import DelaysLike, embed_delays, validate_delays
from .estimation import estimate_model
from .holdout import (
    Holdout,
    check_holdout,
    describe_holdout_failure,
    evaluate_holdout,
    find_run_starts,
    validate_holdout,
)
from .options import Objective
from .priors import AnyPrior, validate_prior_type
from .priors.matrix import Prior
from .priors.nonlinear import NonlinearPrior
from .priors.physical import PhysicalPrior
from .priors.time_step import validate_time_step
from .result import Result

MAX_ORDER = 30
DEFAULT_MAX_ORDER = 10
DEFAULT_MAX_ITERATIONS = 300
TIME_STEP_TOLERANCE = 1e-6  # relative difference between dt and the step of a prior

_ORDER = Message("order", "--order")


def _validate_order(name: str, order: int) -> int:
    if check_count(name, order) > MAX_ORDER:
        raise InputError(t"{name} is {order}, and fit takes at most {MAX_ORDER} states.")
    return int(order)


def _validate_flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _validate_prior(prior: object, order: int | None, feedthrough: bool | None) -> None:
    prior_order = _validate_order("The prior's order", len(validate_prior_type(prior).states))
    if order not in (None, prior_order):
        raise ModelError(
            t"{_ORDER} is {order}, but the prior has {prior_order} states. Omit {_ORDER}."
        )
    if feedthrough is not None:
        name = Message("feedthrough", "--feedthrough" if feedthrough else "--no-feedthrough")
        raise InputError(t"A prior determines D, so leave {name} out.")


@dataclass(frozen=True, kw_only=True)
class FitArguments:
    """The arguments of `fit` other than the data, validated as far as possible without them."""

    order: int | None = None
    prior: AnyPrior | None = None
    dt: float | None = None
    V: str | ArrayLike = "full"
    W: str | ArrayLike = "full"
    feedthrough: bool | None = None
    stable: bool = False
    keep_faults: bool = False
    max_order: int = DEFAULT_MAX_ORDER
    max_iterations: int = DEFAULT_MAX_ITERATIONS
    progress: bool | None = None
    delays: DelaysLike | None = None
    holdout: float = 0.0
    objective: Objective = "likelihood"

    def __post_init__(self) -> None:
        set_field = functools.partial(object.__setattr__, self)
        if self.dt is not None:
            set_field("dt", check_positive("dt", self.dt))
        if self.order is not None:
            set_field("order", _validate_order(_ORDER, self.order))
        set_field("max_order", _validate_order(Message("max_order", "--max-order"), self.max_order))
        set_field("max_iterations", check_count("max_iterations", self.max_iterations))
        set_field("holdout", validate_holdout(self.holdout))
        for name in ("stable", "keep_faults"):
            set_field(name, _validate_flag(name, getattr(self, name)))
        for name in ("feedthrough", "progress"):
            if (value := getattr(self, name)) is not None:
                set_field(name, _validate_flag(name, value))
        if self.prior is not None:
            _validate_prior(self.prior, self.order, self.feedthrough)
        check_choice(Argument("objective"), self.objective, ("likelihood", "simulation"))

    def validate_model_kind(self, delays: tuple[int, ...]) -> None:
        """Raise for an option that does not apply to the kind of model that is fitted."""
        if not isinstance(self.prior, NonlinearPrior):
            if self.objective != "likelihood":
                raise InputError(
                    t"{Argument('objective', self.objective)} needs a nonlinear prior. Its "
                    t"equations may be linear."
                )
        elif self.stable:
            raise InputError(t"{Argument('stable', True)} applies only to a linear model.")
        elif any(delays):
            raise InputError(
                t"{Message('delays', '--delay')} applies only to a linear model. For a nonlinear "
                t"prior, shift the input in the data."
            )


class ValidatedFit(NamedTuple):
    """The fit to all the data, and the second fit if a hold-out was scored."""

    result: Result[Any]
    holdout: Holdout | None


def _build_shape_model(prior: Prior | PhysicalPrior) -> Model:
    """Return a model with the prior's dimensions. This needs no time step."""
    if isinstance(prior, PhysicalPrior) and prior.dt is None:
        return PhysicalPrior(prior.function, prior.parameters, time="discrete").model()
    return prior.model()


def _resolve_time_step(arguments: FitArguments, index_step: float | None) -> FitArguments:
    """Give ``dt`` and a prior on parameters one step: that of either, or else ``index_step``."""
    prior = arguments.prior
    if prior is not None:
        validate_time_step(prior, arguments.dt or index_step)
    if prior is None or isinstance(prior, Prior):
        return arguments
    dt = arguments.dt or prior.dt or index_step
    if dt is not None:
        if prior.dt is not None and abs(dt / prior.dt - 1) > TIME_STEP_TOLERANCE:
            raise ModelError(
                t"{Message('dt', 'The time step')} is {dt:g}, but the prior was made for a step of "
                t"{prior.dt:g}."
            )
        prior = prior.replace(dt=dt)
    elif prior.time == "continuous":
        raise ModelError("A prior in continuous time needs the time step: give dt.")
    return replace(arguments, prior=prior, dt=dt)


def _estimate_with_delays(
    data: Sequences, arguments: FitArguments, delays: tuple[int, ...]
) -> Result[Any]:
    max_length = int(data.y.lengths.max())
    if max(delays, default=0) >= max_length:
        raise DataError(
            f"A delay of {max(delays)} steps leaves no output to fit: the longest sequence has "
            f"{max_length} steps."
        )
    result = estimate_model(
        shift_inputs(data, delays),
        prior=arguments.prior,
        order=arguments.order,
        max_order=arguments.max_order,
        dt=arguments.dt,
        V=arguments.V,
        W=arguments.W,
        feedthrough=arguments.feedthrough,
        stable=arguments.stable,
        keep_faults=arguments.keep_faults,
        max_iterations=arguments.max_iterations,
        objective=arguments.objective,
        progress=arguments.progress,
    )
    return embed_delays(result, delays, data.u.values)


@numerical_context()
def fit_data(
    data: Sequences,
    arguments: FitArguments,
    *,
    run_starts: IndexArray | None = None,
    before_holdout: Callable[[], None] | None = None,
) -> ValidatedFit:
    """`fit` for validated data.

    :param run_starts: The first row of each run whose end is held out. By default the runs are
        the sequences as they were passed.
    :param before_holdout: Called before the second fit starts.
    """
    arguments = _resolve_time_step(arguments, data.dt)
    delays = validate_delays(arguments.delays, data.u.names)
    arguments.validate_model_kind(delays)
    keep_faults = arguments.keep_faults
    if not keep_faults and (any(delays) or arguments.holdout):
        # Screen once, before the inputs are shifted, so that both fits and the score use the same
        # values and each message names the row that the caller passed.
        validate_size(data, has_prior=arguments.prior is not None)
        with np.errstate(all="ignore"):
            screened, warnings = screen_data(data)
        data = replace(screened, warnings=(*data.warnings, *warnings))
        arguments = replace(arguments, keep_faults=True)
    result = replace(_estimate_with_delays(data, arguments, delays), keep_faults=keep_faults)
    if not arguments.holdout:
        return ValidatedFit(result, None)

    if before_holdout:
        before_holdout()
    refit_arguments = replace(arguments, order=result.model.order - sum(delays))
    try:
        holdout = evaluate_holdout(
            data,
            arguments.holdout,
            functools.partial(_estimate_with_delays, arguments=refit_arguments, delays=delays),
            run_starts=find_run_starts(data.y) if run_starts is None else run_starts,
            keep_every_sequence=bool(result.models),
        )
    except InputError as cause:
        warning = describe_holdout_failure(arguments.holdout, cause)
        return ValidatedFit(replace(result, warnings=[*result.warnings, warning]), None)
    result = replace(
        result,
        warnings=[*result.warnings, *check_holdout(holdout)],
        holdout_score=holdout.evaluation.score,
    )
    return ValidatedFit(result, holdout)


def fit(
    y: SignalLike,
    u: SignalLike | None = None,
    order: int | None = None,
    *,
    prior: AnyPrior | None = None,
    dt: float | None = None,
    V: str | ArrayLike = "full",
    W: str | ArrayLike = "full",
    feedthrough: bool | None = None,
    stable: bool = False,
    keep_faults: bool = False,
    max_order: int = DEFAULT_MAX_ORDER,
    max_iterations: int = DEFAULT_MAX_ITERATIONS,
    progress: bool | None = None,
    delays: DelaysLike | None = None,
    holdout: float = 0.0,
    objective: Objective = "likelihood",
) -> Result[Any]:
    """Learn a state-space model with Gaussian noise from outputs ``y`` and inputs ``u``.

    The fit maximises the exact likelihood, times the prior if there is one, from several initial
    points. It is deterministic. The model is linear unless the prior is a `NonlinearPrior`, whose
    likelihood is that of the extended Kalman filter.

    :param y: The outputs: one sequence ``(T, q)`` or ``(T,)``, a batch ``(N, T, q)``, or a list of
        sequences of different lengths. NaN means not observed. A pandas time index assigns the rows
        to steps, as the time column of a file does.
    :param u: The inputs, laid out like ``y``.
    :param order: The number of states, at most 30, not counting those of ``delays``. If it is
        omitted and there is no prior, it is selected by a penalised likelihood, up to
        ``max_order``.
    :param prior: A `Prior`, `PhysicalPrior` or `NonlinearPrior`. The states are then in its
        coordinates. Without a prior the coordinates are arbitrary.
    :param dt: The time between steps, kept in the result for time constants and export. By
        default it is the step of a time index, in seconds for dates.
    :param V: The output noise covariance: ``"full"``, ``"diagonal"``, or its known value.
    :param W: The same for the process noise. It can be restricted only with a prior.
    :param feedthrough: Whether to estimate ``D`` when there is no prior. By default it is
        estimated for each input where it is significant and feedback cannot explain it.
    :param stable: Whether to require every pole to be inside the unit circle. By default a fit
        without a prior is unstable only if the data support that.
    :param keep_faults: Whether to fit every value as it is. By default sentinel values, spikes and
        stuck readings that the inputs do not explain count as missing, a wrapped angle is
        unwrapped, and a warning reports it. A sentinel value in an input is an error.
    :param max_order: The highest order to try if ``order`` is selected.
    :param max_iterations: The iteration limit for each initial point.
    :param progress: Whether to show progress. By default a long fit does, on a terminal.
    :param delays: Known input delays in steps, at most 30 in total: one integer for all inputs, one
        for each input, or a mapping from input names, in which an omitted input has no delay. The
        model gets one more state for each step of delay, so it takes the inputs undelayed. The
        first ``max(delays)`` outputs of each sequence are not fitted.
    :param holdout: A fraction from 0 to 0.9. If it is positive, a second model of the same order is
        fitted without this fraction at the end of each sequence, and scored there. The score is
        ``result.holdout_score``, and its checks enter the verdict. The returned model is still
        fitted to all the data.
    :param objective: For a `NonlinearPrior`, ``"simulation"`` fits the parameters to the free run,
        without process noise, which suits an imperfect model that will be simulated. The noise
        covariances are then estimated for those parameters.
    :returns: The model and its diagnostics. ``result.verdict`` states whether the model passed its
        checks, and ``result.warnings`` gives the reasons.
    :raises InputError: If an argument is invalid, or the data cannot be fitted.
    """
    arguments = FitArguments(
        order=order,
        prior=prior,
        dt=dt,
        V=V,
        W=W,
        feedthrough=feedthrough,
        stable=stable,
        keep_faults=keep_faults,
        max_order=max_order,
        max_iterations=max_iterations,
        progress=progress,
        delays=delays,
        holdout=holdout,
        objective=objective,
    )
    if prior is None or isinstance(prior, NonlinearPrior):
        data = read_data(y, u)
    else:
        model = _build_shape_model(prior)
        data = read_data(y, u, outputs=model.n_outputs, inputs=model.n_inputs)
    return fit_data(data, arguments).result
