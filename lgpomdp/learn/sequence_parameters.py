"""The values of per-sequence parameters for new data: given by the caller, or estimated."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
lazy import scipy.optimize

from .._numerics.context import numerical_context
from .._typing import FloatArray
from ..data.sequences import Sequences, as_floats
from ..errors import InputError, ModelError
from ..kalman.batching import pack_sequences
from ..kalman.forward import compute_total_log_likelihood
from ..linear.inference import compute_data_log_likelihood
from ..linear.model import Model, StateSpaceModel
from .priors import AnyPrior
from .priors.matrix import Matrices
from .priors.physical import Parameter, ParameterPrior, PhysicalPrior, validate_parameter
from .result_fields import AnyResultFields

SCORE_TOLERANCE = 1e-4  # in prior standard deviations
LOG_POSTERIOR_TOLERANCE = 1e-4
MAX_EVALUATIONS_PER_PARAMETER = 1000
MIN_ADAPTIVE_DIMENSION = 3  # SciPy's adaptive Nelder-Mead coefficients degenerate in one dimension
MODEL_MATCH_TOLERANCE = 1e-6  # relative to the largest entry of an array


class MapEstimate(NamedTuple):
    """The maximum a posteriori (MAP) values of one sequence's parameters."""

    values: dict[str, float]
    scores: dict[str, float]  # distances from the prior mean, in prior standard deviations
    has_converged: bool


def prepare_log_likelihood(data: Sequences) -> Callable[[StateSpaceModel], float]:
    """Return a model's log-likelihood of ``data``, or minus infinity if its filter overflows."""
    streams = pack_sequences(data)

    def evaluate(model: StateSpaceModel) -> float:
        log_likelihood = -math.inf
        if isinstance(model, Model):
            log_likelihood = compute_total_log_likelihood(model.system, streams)
        else:
            with suppress(ModelError):
                log_likelihood = compute_data_log_likelihood(model, data)
        return log_likelihood if math.isfinite(log_likelihood) else -math.inf

    return evaluate


class ModelFamily:
    """A fitted model as a function of its per-sequence parameters.

    The shared parameters, and the arrays that the prior's function does not return, stay at their
    fitted values.

    :ivar training_values: For each per-sequence parameter, its value in each training sequence.
    :ivar averages: The means of ``training_values``.
    """

    def __init__(self, result: AnyResultFields, prior: ParameterPrior) -> None:
        self.result = result
        self.prior = prior
        estimates = {
            (estimate.name, estimate.sequence): estimate.value for estimate in result.estimates
        }
        self.shared_values: dict[str, float] = {}
        self.training_values: dict[str, FloatArray] = {}
        for name, parameter in prior.parameters.items():
            if parameter.per_sequence:
                indices = range(len(result.models))
                self.training_values[name] = np.array(
                    [estimates.get((name, i), parameter.centre(i)) for i in indices]
                )
            else:
                self.shared_values[name] = estimates.get((name, None), parameter.centre(None))
        self.averages = {
            name: float(values.mean()) for name, values in self.training_values.items()
        }

    def _embed_arrays(self, matrices: Matrices) -> Matrices:
        """Write the prior's arrays into those of the fitted model, which may have delay states."""
        delays = self.result.delays
        if not any(delays):
            return matrices
        arrays = self.result.model.to_params()
        order = len(self.prior.states)
        is_delayed = np.array(delays) > 0
        # The last state in the shift register of a delayed input takes over that input's column.
        last_states = (order - 1 + np.cumsum(delays))[is_delayed]
        for name, matrix in matrices.items():
            if name in ("B", "D"):
                rows = slice(len(matrix))
                arrays["A" if name == "B" else "C"][rows, last_states] = matrix[:, is_delayed]
                arrays[name][rows, ~is_delayed] = matrix[:, ~is_delayed]
            else:
                arrays[name][tuple(map(slice, matrix.shape))] = matrix
        return arrays

    def build_model(
        self, values: Mapping[str, float], *, has_wide_start: bool = True
    ) -> StateSpaceModel:
        """Build the model for ``values``. Omitted parameters are at their training averages."""
        values = {**self.averages, **values}
        try:
            changes: dict[str, object] = {"parameters": values}
            if isinstance(self.prior, PhysicalPrior):
                with np.errstate(all="ignore"):
                    matrices = self.prior.matrices(self.shared_values | values)
                changes = dict(self._embed_arrays(matrices))
            if has_wide_start and self.result.wide_start is not None:
                changes["Sigma0"] = self.result.wide_start
            return self.result.model.replace(**changes)
        except (ArithmeticError, ValueError) as cause:
            raise ModelError(f"The prior's function fails at {values}: {cause}") from cause

    def reproduces_training_models(self) -> bool:
        """Whether the prior, at the fitted values, gives the model of each training sequence."""
        for index, expected in enumerate(self.result.models):
            values = {name: float(values[index]) for name, values in self.training_values.items()}
            try:
                actual = self.build_model(values)
            except ModelError:
                return False
            # The fit adds a settling term to Sigma0 that differs between sequences.
            for name in expected.to_params().keys() - {"Sigma0"}:
                array = getattr(expected, name)
                tolerance = MODEL_MATCH_TOLERANCE * np.abs(array).max(initial=0)
                if not np.allclose(getattr(actual, name), array, rtol=0, atol=tolerance):
                    return False
        return True

    def validate_values(
        self, parameters: Mapping[str, ArrayLike], sequence_count: int
    ) -> dict[str, Float[np.ndarray, " sequences"]]:
        """Broadcast each of ``parameters`` to one finite value for each sequence."""
        validated = {}
        for name, value in parameters.items():
            label = f"parameters[{name!r}]"
            if name not in self.training_values:
                raise InputError(
                    f"{label} is not among the per-sequence parameters "
                    f"{list(self.training_values)}."
                )
            values = as_floats(value, label, InputError)
            if values.shape not in ((), (sequence_count,)):
                raise InputError(
                    f"{label} has shape {values.shape}, but must be a number or one value for "
                    f"each of the {sequence_count} sequence(s)."
                )
            if not np.isfinite(values).all():
                raise InputError(f"{label} must be finite.")
            if self.prior.parameters[name].positive and values.min() <= 0:
                raise InputError(f"{label} must be positive, but holds {values.min():g}.")
            validated[name] = np.full(sequence_count, values)
        return validated

    def get_new_sequence_prior(self, name: str) -> Parameter:
        """Return the prior of the parameter ``name`` for a sequence that the fit did not see.

        If the fit had a mean for each sequence, this has the mean and the sample variance of the
        training values, plus the variance of the prior.
        """
        parameter = self.prior.parameters[name]
        if np.ndim(parameter.mean) == 0:
            return parameter
        values = self.training_values[name]
        sample_std = float(values.std(ddof=1)) if len(values) > 1 else 0.0
        std = math.hypot(sample_std, parameter.std)
        # None applies the default rule, which makes it log-normal if the mean is at least the std.
        positive = parameter.positive or (None if values.min() > 0 else False)
        return validate_parameter(name, Parameter(self.averages[name], std, positive))

    @numerical_context()
    def estimate_values(self, data: Sequences, given: Mapping[str, float]) -> MapEstimate:
        """Estimate the parameters that are not ``given``, as common to all of ``data``."""
        priors = {
            name: self.get_new_sequence_prior(name)
            for name in self.training_values
            if name not in given
        }
        free_names = [name for name, prior in priors.items() if prior.std > 0]
        if not free_names or np.isnan(data.y.values).all():
            return MapEstimate({**self.averages, **given}, {}, has_converged=True)
        compute_log_likelihood = prepare_log_likelihood(data)

        def compute_values(scores: FloatArray) -> dict[str, float]:
            free_values = {
                name: priors[name].at(score, None)[0]
                for name, score in zip(free_names, scores.tolist(), strict=True)
            }
            return {**self.averages, **given, **free_values}

        def compute_negative_log_posterior(scores: FloatArray) -> float:
            try:
                model = self.build_model(compute_values(scores))
            except ModelError, OverflowError:
                return math.inf
            return float(scores @ scores) / 2 - compute_log_likelihood(model)

        # Nelder-Mead needs no derivative of the prior's function, and accepts infinite values.
        dimension = len(free_names)
        with np.errstate(invalid="ignore"):  # its stopping test subtracts those values
            solution = scipy.optimize.minimize(
                compute_negative_log_posterior,
                np.zeros(dimension),
                method="Nelder-Mead",
                options={
                    "initial_simplex": np.eye(dimension + 1, dimension, k=-1),
                    "xatol": SCORE_TOLERANCE,
                    "fatol": LOG_POSTERIOR_TOLERANCE,
                    "maxfev": MAX_EVALUATIONS_PER_PARAMETER * dimension,
                    "adaptive": dimension >= MIN_ADAPTIVE_DIMENSION,
                },
            )
        scores = dict(zip(free_names, solution.x.tolist(), strict=True))
        return MapEstimate(compute_values(solution.x), scores, bool(solution.success))


def validate_prior(result: AnyResultFields, prior: AnyPrior) -> PhysicalPrior:
    """Return ``prior`` with the result's time step, if ``result.models`` were fitted with it."""
    if isinstance(prior, PhysicalPrior) and prior.varies and result.models:
        prior = prior.replace(dt=result.dt)
        has_same_order = len(prior.states) + sum(result.delays) == result.model.order
        has_same_sequence_count = all(
            np.shape(parameter.mean) in ((), (len(result.models),))
            for parameter in prior.parameters.values()
        )
        has_same_sizes = has_same_order and has_same_sequence_count
        if has_same_sizes and ModelFamily(result, prior).reproduces_training_models():
            return prior
    raise ModelError(
        "prior is not the one that the result was fitted with: at the saved estimates it does not "
        "give the saved model of each training sequence."
    )
