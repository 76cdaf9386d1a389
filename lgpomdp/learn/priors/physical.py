"""A prior on physical parameters, such as masses and stiffnesses, that determine the matrices."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from ...data.sequences import as_floats
from ...errors import ModelError, check_choice, check_positive
from ...linear.continuous import discretise
from ...linear.model import Model
from ..estimates import Estimate
from .matrix import Matrices, build_model, validate_state_names


@dataclass(frozen=True)
class Parameter:
    """The prior of one physical quantity.

    :ivar mean: The prior mean. One value for each sequence implies ``per_sequence``.
    :ivar std: The prior standard deviation. Zero means that the value is known.
    :ivar positive: Whether the prior is log-normal, with median ``mean`` and approximately that
        ``std``, so that the value cannot reach zero. By default it is if ``mean >= std > 0``.
    :ivar per_sequence: Whether each sequence has its own value, such as the room temperature on
        that day.
    """

    mean: Any  # a number or a sequence; after validation, a float or an array
    std: float = 0.0
    positive: bool | None = None
    per_sequence: bool = False

    def centre(self, sequence: int | None) -> float:
        """Return the prior mean as a number.

        :param sequence: The index of a sequence, or None for the average over all sequences.
        :returns: The mean for that sequence.
        """
        if isinstance(self.mean, float):
            return float(self.mean)
        means = np.asarray(self.mean, dtype=float)
        return float(means.mean() if sequence is None or means.ndim == 0 else means[sequence])

    def at(self, score: float, sequence: int | None) -> tuple[float, float]:
        """Convert a standard score to a value of the parameter.

        :param score: The distance from the mean, in prior standard deviations.
        :param sequence: The index of a sequence, or None for the average over all sequences.
        :returns: The value, and its derivative with respect to ``score``.
        """
        mean = self.centre(sequence)
        if not self.positive:
            return mean + self.std * score, self.std
        log_std = math.sqrt(math.log1p((self.std / mean) ** 2))
        value = mean * math.exp(log_std * score)
        return value, value * log_std


type ParameterLike = Parameter | float | Sequence[float]


def validate_parameter(name: str, value: ParameterLike) -> Parameter:
    """Return a `Parameter` with a numeric mean, and with ``positive`` resolved to a bool."""
    if isinstance(value, Parameter):
        parameter = value
    elif isinstance(value, tuple | list) and len(value) == 2:
        parameter = Parameter(value[0], value[1])
    elif np.ndim(value) == 0:
        parameter = Parameter(value)
    else:
        raise ModelError(f"{name!r} must be a number, a pair (mean, std) or a Parameter.")
    mean = as_floats(parameter.mean, f"The mean of {name!r}", ModelError)
    if mean.ndim > 1 or mean.size == 0 or not np.isfinite(mean).all():
        raise ModelError(f"The mean of {name!r} must be a finite number, or one for each sequence.")
    std = check_positive(f"The std of {name!r}", parameter.std, or_zero=True)
    is_positive = bool(0 < std <= mean.min()) if parameter.positive is None else parameter.positive
    if is_positive and mean.min() <= 0:
        raise ModelError(f"{name!r} is declared positive, but its mean is {mean.min():g}.")
    is_per_sequence = parameter.per_sequence or mean.ndim == 1
    return Parameter(mean if mean.ndim else float(mean), std, is_positive, is_per_sequence)


class FittedParameters(Protocol):
    """The fields of a `Result` that `ParameterPrior.fixed_at` reads."""

    @property
    def estimates(self) -> tuple[Estimate, ...]: ...

    @property
    def dt(self) -> float | None: ...


def _validate_parameters(parameters: Mapping[str, ParameterLike]) -> dict[str, Parameter]:
    if not isinstance(parameters, Mapping):
        raise ModelError(f"parameters must be a dict, not {type(parameters).__name__}.")
    return {name: validate_parameter(name, value) for name, value in parameters.items()}


class ParameterPrior:
    """What the linear and the nonlinear prior on named parameters share."""

    states: tuple[str, ...]

    def __init__(
        self,
        parameters: Mapping[str, ParameterLike],
        *,
        time: Literal["continuous", "discrete"],
        dt: float | None,
    ) -> None:
        check_choice("time", time, ("continuous", "discrete"))
        self.time = time
        self.dt = None if dt is None else check_positive("dt", dt)
        self.expected_dt: float | None = None
        self.parameters = _validate_parameters(parameters)

    @property
    def varies(self) -> bool:
        """Whether some parameter differs between sequences."""
        return any(parameter.per_sequence for parameter in self.parameters.values())

    def get_means(self) -> dict[str, float]:
        # Each parameter's prior mean, averaged over the sequences.
        return {name: parameter.centre(None) for name, parameter in self.parameters.items()}

    def _check_function(self) -> None:
        """Raise if the function fails at the prior means, where that is known without data."""

    def complete_values(self, values: Mapping[str, float] | None) -> dict[str, float]:
        # ``values``, with the prior means of the other parameters.
        for name in values or {}:
            if name not in self.parameters:
                raise ModelError(f"{name!r} is not among the parameters {list(self.parameters)}.")
        return {**self.get_means(), **(values or {})}

    def replace(
        self, parameters: Mapping[str, ParameterLike] | None = None, *, dt: float | None = None
    ) -> Self:
        """Copy the prior with changes.

        :param parameters: New priors for some of the parameters.
        :param dt: A new time step.
        :returns: The copy.
        """
        prior = copy.copy(self)
        prior.parameters = self.parameters | _validate_parameters(parameters or {})
        prior.dt = self.dt if dt is None else check_positive("dt", dt)
        prior._check_function()
        return prior

    def fixed_at(self, result: FittedParameters) -> Self:
        """Fix the parameters that all sequences share at the estimates of a fit.

        :param result: The `Result` of a fit with this prior.
        :returns: A prior in which only the per-sequence parameters are uncertain.
        """
        known_parameters = {
            estimate.name: replace(self.parameters[estimate.name], mean=estimate.value, std=0.0)
            for estimate in result.estimates
            if estimate.name in self.parameters and estimate.sequence is None
        }
        return self.replace(known_parameters, dt=result.dt)


class PhysicalPrior(ParameterPrior):
    """A model as a function of named parameters, with a prior on each::

        def compute_cooling(tau, gain, room):
            return {"A": -1 / tau, "B": gain / tau, "C": 1, "state_offset": room / tau}

        room = Parameter(21, 3, per_sequence=True)
        parameters = {"tau": (100, 50), "gain": (0.5, 0.3), "room": room}
        prior = PhysicalPrior(compute_cooling, parameters, time="continuous", dt=1.0)

    :param function: Any smooth Python function that takes the parameters as keywords and returns
        a dict with ``A`` and ``C``, and any of ``B``, ``D``, ``state_offset``, ``output_offset``,
        ``x0``, ``Sigma0``, ``W`` and ``V``. An omitted array is treated as in `Prior`.
    :param parameters: For each name, a `Parameter`, a pair ``(mean, std)``, or a known number.
    :param time: With ``"continuous"``, the function describes ``dx/dt = A x + B u +
        state_offset``, ``W`` is the noise intensity, and the inputs are held over each step.
    :param dt: The time step. It may be given to `fit` instead.
    :param states: The names of the states.
    :raises ModelError: If a parameter is invalid, or ``function`` fails at the prior means.
    :ivar expected_dt: The ``step`` of a prior file, or None. `fit` rejects data with another.
    """

    def __init__(
        self,
        function: Callable[..., Mapping[str, ArrayLike]],
        parameters: Mapping[str, ParameterLike],
        *,
        time: Literal["continuous", "discrete"],
        dt: float | None = None,
        states: Sequence[str] | None = None,
    ) -> None:
        super().__init__(parameters, time=time, dt=dt)
        self.function = function
        self._check_function()
        self.states = validate_state_names(states, self._order)

    def _check_function(self) -> None:
        try:
            arrays = self.function(**self.get_means())
        except (TypeError, ArithmeticError) as cause:
            raise ModelError(
                f"The prior's function fails at the parameters' means: {cause}"
            ) from cause
        if not isinstance(arrays, Mapping):
            raise ModelError("The prior's function must return a dict such as {'A': A, 'C': C}.")
        model = build_model(arrays)
        self._shapes = {name: getattr(model, name).shape for name in arrays}
        self._order = model.order

    def matrices(self, values: Mapping[str, float]) -> Matrices:
        """Evaluate the function and convert its arrays to discrete time, without validation.

        :param values: The value of every parameter.
        :returns: The arrays that the function returns, by name.
        :raises ModelError: If the prior is in continuous time and has no ``dt``.
        """
        arrays = self.function(**values)
        matrices = {
            name: np.asarray(arrays[name], dtype=float).reshape(shape)
            for name, shape in self._shapes.items()
        }
        if self.time == "discrete":
            return matrices
        if self.dt is None:
            raise ModelError("A prior in continuous time needs the time step: give dt.")
        return discretise(matrices, self.dt)

    def model(self, values: Mapping[str, float] | None = None, **noise: ArrayLike) -> Model:
        """Build the discrete-time `Model` for given parameter values.

        :param values: Values of some parameters. The others are at their prior means.
        :param noise: ``W``, ``V`` and ``Sigma0``, as in `Prior.model`.
        :returns: The model.
        :raises ModelError: If ``values`` has a name that is not a parameter.
        """
        return build_model({**self.matrices(self.complete_values(values)), **noise})

    def __repr__(self) -> str:
        return f"<PhysicalPrior: order {len(self.states)}, {', '.join(self.parameters)}>"
