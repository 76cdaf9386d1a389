"""A prior on the physical parameters of a nonlinear model."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ...data.sequences import as_floats
from ...errors import ModelError, check_choice, check_count
from ...linear.validation import as_covariance, as_shape
from ...nonlinear.equations import ArgumentSizes, Equations, UserFunction, trace_equations
from ...nonlinear.integration import POLYNOMIAL_DEGREES
from ...nonlinear.model import NonlinearModel
from .matrix import validate_state_names
from .physical import ParameterLike, ParameterPrior
lazy from .equation_formulas import EquationFormulas

MAX_STATE_COUNT = 20
MAX_PARAMETER_COUNT = 100
DEFAULT_SUBSTEP_COUNT = 16


def _as_state_vector(name: str, value: ArrayLike, order: int) -> Float[np.ndarray, " n"]:
    array = as_floats(value, name, ModelError)
    return as_shape(name, np.full(order, array) if array.ndim == 0 else array, order)


class NonlinearPrior(ParameterPrior):
    """Nonlinear equations in JAX, with a prior on each of their named parameters::

        def compute_derivative(x, u, p):
            return jnp.array([x[1], -p["stiffness"] * jnp.sin(x[0]) - p["damping"] * x[1] + u[0]])

        prior = NonlinearPrior(
            compute_derivative, lambda x, u, p: x[:1], {"stiffness": (9, 3), "damping": (0.3, 0.2)},
            states=["angle", "rate"], x0=[0, 0], x0_std=[1, 3], time="continuous", dt=0.05,
        )

    Both functions take the state ``x``, the input ``u`` and a dict ``p`` of scalars, and use
    ``jax.numpy``. A derivative that is not finite, as that of a root at zero, counts as zero.

    :param dynamics: Returns the state's time derivative, or in discrete time the next state.
    :param outputs: Returns the outputs without their noise.
    :param parameters: For each of at most 100 names, a `Parameter`, a pair ``(mean, std)``, or a
        known number.
    :param time: ``"continuous"`` or ``"discrete"``.
    :param states: The names of at most 20 states. They may be omitted if ``x0`` is a vector.
    :param x0: The mean of each sequence's initial state: a number, or one for each state.
    :param x0_std: Its standard deviation. By default it covers the states that the data imply.
    :param dt: The time step. It may be given to `fit` instead.
    :param input_interpolation: How the inputs move between samples in continuous time: ``"hold"``,
        ``"linear"``, or ``"cubic"`` for a spline through the sequence.
    :param inputs: The names of the inputs. `fit` then rejects data with another number of inputs,
        or with these names in another order.
    :param W: The covariance of the process noise over one step, if it is known.
    :param V: The covariance of the measurement noise, if it is known.
    :raises ModelError: If an argument is invalid. The functions are checked when they meet data.
    :ivar expected_dt: The ``step`` of a prior file, or None. `fit` rejects data with another.
    """

    def __init__(
        self,
        dynamics: UserFunction,
        outputs: UserFunction,
        parameters: Mapping[str, ParameterLike],
        *,
        time: Literal["continuous", "discrete"],
        states: Sequence[str] | None = None,
        x0: ArrayLike = 0.0,
        x0_std: ArrayLike | None = None,
        dt: float | None = None,
        input_interpolation: Literal["hold", "linear", "cubic"] = "hold",
        inputs: Sequence[str] | None = None,
        W: ArrayLike | None = None,
        V: ArrayLike | None = None,
    ) -> None:
        for name, function in (("dynamics", dynamics), ("outputs", outputs)):
            if not callable(function):
                raise ModelError(f"{name} must be a function of (x, u, p), not {function!r}.")
        super().__init__(parameters, time=time, dt=dt)
        check_choice("input_interpolation", input_interpolation, POLYNOMIAL_DEGREES)
        if time == "discrete" and input_interpolation != "hold":
            raise ModelError(f'input_interpolation="{input_interpolation}" needs continuous time.')
        if states is None and np.ndim(x0) == 0:
            raise ModelError("The number of states is unknown: give states, or x0 as a vector.")
        order = np.size(x0) if states is None else len(states)
        if not (0 < order <= MAX_STATE_COUNT and len(parameters) <= MAX_PARAMETER_COUNT):
            raise ModelError(
                f"The prior has {order} states and {len(parameters)} parameters. A nonlinear prior "
                f"takes 1 to {MAX_STATE_COUNT} states and up to {MAX_PARAMETER_COUNT} parameters."
            )
        if isinstance(inputs, str):
            raise ModelError(f"inputs must be a list of names, not {inputs!r}.")
        self.dynamics = dynamics
        self.outputs = outputs
        self.input_interpolation = input_interpolation
        self.states = validate_state_names(states, order)
        self.inputs = None if inputs is None else tuple(inputs)
        self.x0 = _as_state_vector("x0", x0, order)
        self.x0_std = None if x0_std is None else _as_state_vector("x0_std", x0_std, order)
        if self.x0_std is not None and self.x0_std.min() < 0:
            raise ModelError(f"x0_std must be zero or positive, but holds {self.x0_std.min():g}.")
        self.W = None if W is None else as_covariance("W", W, order)
        self.V = V
        self.formulas: EquationFormulas | None = None  # those of a prior file, which are saved

    def trace(self, input_count: int) -> Equations:
        sizes = ArgumentSizes(len(self.states), input_count, tuple(self.parameters))
        return trace_equations(
            self.dynamics,
            self.outputs,
            sizes,
            time=self.time,
            input_interpolation=self.input_interpolation,
        )

    def model(
        self,
        values: Mapping[str, float] | None = None,
        *,
        n_inputs: int | None = None,
        W: ArrayLike | None = None,
        V: ArrayLike | None = None,
        substep_count: int = DEFAULT_SUBSTEP_COUNT,
    ) -> NonlinearModel:
        """Build the model for given parameter values, for example to simulate it.

        :param values: Values of some parameters. The others are at their prior means.
        :param n_inputs: The number of inputs. By default it is that of ``inputs``, or zero.
        :param W: The process noise covariance. The default is the prior's, or the identity.
        :param V: The measurement noise covariance, with the same default.
        :param substep_count: The number of Runge-Kutta steps in one time step, at most 256.
        :returns: The model. Without ``x0_std``, its ``Sigma0`` is the identity.
        :raises ModelError: If a function fails, or ``values`` has a name that is not a parameter.
        """
        input_count = len(self.inputs or ()) if n_inputs is None else n_inputs
        equations = self.trace(check_count("n_inputs", input_count, 0))
        identity = np.eye(len(self.states))
        return NonlinearModel(
            equations,
            self.complete_values(values),
            W=next(matrix for matrix in (W, self.W, identity) if matrix is not None),
            V=next(m for m in (V, self.V, np.eye(equations.outputs.size)) if m is not None),
            x0=self.x0,
            Sigma0=identity if self.x0_std is None else np.diag(self.x0_std**2),
            dt=self.dt,
            substep_count=substep_count,
        )

    def __repr__(self) -> str:
        return f"<NonlinearPrior: order {len(self.states)}, {', '.join(self.parameters)}>"
