"""The part of a saved result that holds a nonlinear prior and its fitted models.

Every later release must open these files, so add a field only with a default.
"""

import functools
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import AllowInfNan, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

from ..._numerics.compilation import jit_with_cache
from ..._numerics.context import numerical_context
from ..._storage.documents import Record
from ..._typing import FloatArray
from ...errors import ModelError
from ...linear.schema import Matrix, Vector
from ...linear.validation import as_shape
from ...nonlinear.equations import Equations
from ...nonlinear.model import NonlinearModel
from ..priors.equation_formulas import EquationFormulas, compile_equations
from ..priors.nonlinear import NonlinearPrior
from ..priors.physical import Parameter

PROBE_COUNT = 8
PROBE_TOLERANCE = 1e-7  # relative to the largest value of the same entry


@functools.partial(jit_with_cache, static_argnames="equations")
def _evaluate_functions(points: FloatArray, values: FloatArray, equations: Equations) -> Array:
    def evaluate(point: Array) -> Array:
        x, u = jnp.split(point, [equations.sizes.state_count])
        functions = equations.dynamics, equations.outputs
        return jnp.concatenate(
            [function.evaluate(x, u, jnp.asarray(values)) for function in functions]
        )

    return jax.vmap(evaluate)(jnp.asarray(points))


@numerical_context()
def _evaluate_probes(
    model: NonlinearModel, points: Float[np.ndarray, "probes n+p"]
) -> Float[np.ndarray, "probes n+q"]:
    return np.asarray(_evaluate_functions(points, model.coefficients.values, model.equations))


class ParameterRecord(Record):
    mean: float | Vector
    std: float
    positive: bool
    per_sequence: bool


class NonlinearModelRecord(Record):
    parameters: dict[str, float]
    W: Matrix
    V: Matrix
    x0: Vector
    Sigma0: Matrix
    substep_count: PositiveInt

    @classmethod
    def from_model(cls, model: NonlinearModel) -> Self:
        arrays = {name: getattr(model, name).tolist() for name in ("W", "V", "x0", "Sigma0")}
        return cls(parameters=dict(model.parameters), substep_count=model.substep_count, **arrays)


class NonlinearRecord(Record):
    """Python functions are not saved. Their values at ``probe_points`` identify them."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    formulas: EquationFormulas | None
    time: Literal["continuous", "discrete"]
    input_interpolation: Literal["hold", "linear", "cubic"]
    dt: PositiveFloat | None
    expected_dt: PositiveFloat | None
    states: list[str]
    inputs: list[str] | None
    input_count: NonNegativeInt
    parameters: dict[str, ParameterRecord]
    x0: Vector
    x0_std: Vector | None
    known_covariances: list[Literal["W", "V"]]
    model: NonlinearModelRecord
    models: list[NonlinearModelRecord]
    probe_points: Matrix  # rows of a state and an input
    probe_values: list[list[Annotated[float, AllowInfNan(True)]]]  # of the dynamics and outputs

    @classmethod
    def from_fit(
        cls, prior: NonlinearPrior, model: NonlinearModel, models: Sequence[NonlinearModel]
    ) -> Self:
        rng = np.random.default_rng(0)
        deviations = rng.normal(size=(PROBE_COUNT, model.order))
        states = model.x0 + np.sqrt(np.diag(model.Sigma0 + model.W)) * deviations
        points = np.hstack([states, rng.lognormal(size=(PROBE_COUNT, model.n_inputs))])
        return cls(
            formulas=prior.formulas,
            time=prior.time,
            input_interpolation=prior.input_interpolation,
            dt=prior.dt,
            expected_dt=prior.expected_dt,
            states=list(prior.states),
            inputs=None if prior.inputs is None else list(prior.inputs),
            input_count=model.n_inputs,
            parameters={
                name: ParameterRecord(
                    mean=np.asarray(parameter.mean).tolist(),
                    std=parameter.std,
                    positive=bool(parameter.positive),
                    per_sequence=parameter.per_sequence,
                )
                for name, parameter in prior.parameters.items()
            },
            x0=prior.x0.tolist(),
            x0_std=None if prior.x0_std is None else prior.x0_std.tolist(),
            known_covariances=[name for name in ("W", "V") if getattr(prior, name) is not None],
            model=NonlinearModelRecord.from_model(model),
            models=[NonlinearModelRecord.from_model(entry) for entry in models],
            probe_points=points.tolist(),
            probe_values=_evaluate_probes(model, points).tolist(),
        )

    def restore_prior(self, given: NonlinearPrior | None) -> NonlinearPrior:
        """The saved prior, with the functions of ``given``, or else those of the formulas."""
        if given is not None:
            functions = given.dynamics, given.outputs
        elif self.formulas is not None:
            inputs = self.inputs or ()
            functions = compile_equations(self.formulas, self.states, inputs, self.parameters)
        else:
            raise ModelError(
                "The result is nonlinear, and Python functions are not saved. Open it with "
                "load(path, prior=prior), with the NonlinearPrior that it was fitted with."
            )
        prior = NonlinearPrior(
            *functions,
            {name: Parameter(**dict(record)) for name, record in self.parameters.items()},
            time=self.time,
            states=self.states,
            x0=self.x0,
            x0_std=self.x0_std,
            dt=self.dt,
            input_interpolation=self.input_interpolation,
            inputs=self.inputs,
            **{name: getattr(self.model, name) for name in self.known_covariances},
        )
        prior.expected_dt = self.expected_dt
        prior.formulas = self.formulas
        return prior

    def validate_functions(self, prior: NonlinearPrior) -> None:
        """Raise unless the functions of ``prior`` give the saved values."""
        model = prior.model(self.model.parameters, n_inputs=self.input_count)
        points = as_shape("probe_points", self.probe_points, None, model.order + model.n_inputs)
        actual = _evaluate_probes(model, points)
        tolerance = PROBE_TOLERANCE * np.abs(np.where(np.isfinite(actual), actual, 0)).max(0)
        has_same_shape = list(map(len, self.probe_values)) == list(map(len, actual))
        if not (has_same_shape and np.allclose(actual, self.probe_values, 0, tolerance, True)):
            raise ModelError(
                "The prior's equations are not those that the result was fitted with: at the saved "
                "estimates they do not give the saved values."
            )

    def restore_models(self, prior: NonlinearPrior) -> list[NonlinearModel]:
        """The fitted model, and then that of each training sequence."""
        equations = prior.trace(self.input_count)
        return [
            NonlinearModel(equations, dt=self.dt, **dict(record))
            for record in (self.model, *self.models)
        ]
