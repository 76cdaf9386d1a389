"""A nonlinear model with Gaussian noise."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._numerics.compilation import jit_with_cache
from .._numerics.context import numerical_context
from .._typing import PyTree
from ..errors import ModelError, check_count
from ..linear.model import Model
from ..linear.validation import as_covariance, as_shape
from .equations import Equations
from .integration import Coefficients, advance_state

MAX_SUBSTEP_COUNT = 256


@functools.partial(jit_with_cache, static_argnames="equations")
def _linearise_step(
    coefficients: Coefficients, x: Float[Array, " n"], u: Float[Array, " p"], equations: Equations
) -> PyTree:
    """The next state and the outputs, and their Jacobians with respect to ``x`` and ``u``."""

    def evaluate(x: Array, u: Array) -> PyTree:
        outputs = equations.outputs.evaluate(x, u, jnp.asarray(coefficients.values))
        return ((advance_state(equations, coefficients, x, u[None]), outputs),) * 2

    return jax.jacfwd(evaluate, argnums=(0, 1), has_aux=True)(x, u)[::-1]


class NonlinearModel:
    """The functions of a `NonlinearPrior` with values for their parameters, and Gaussian noise.

    ::

        x[0]   ~ N(x0, Sigma0)
        x[t+1] = f(x[t], u[t]) + w[t],   w ~ N(0, W)
        y[t]   = h(x[t], u[t]) + v[t],   v ~ N(0, V)

    In continuous time, ``f`` integrates the derivative over one step. A fit or
    `NonlinearPrior.model` builds it. `simulate`, `log_likelihood`, `kalman_filter`,
    `kalman_smoother` and the predictions take it in place of a `Model`, and then use the extended
    Kalman filter.

    :ivar parameters: The value of each parameter, by name.
    :ivar W: The process noise covariance of one step, ``(n, n)``.
    :ivar V: The measurement noise covariance, ``(q, q)``.
    :ivar x0: The initial state mean, ``(n,)``.
    :ivar Sigma0: The initial state covariance, ``(n, n)``.
    :ivar dt: The time step, or None if a discrete-time model has none.
    :ivar substep_count: The number of Runge-Kutta steps in one time step.
    """

    def __init__(
        self,
        equations: Equations,
        parameters: Mapping[str, float],
        *,
        W: ArrayLike,
        V: ArrayLike,
        x0: ArrayLike,
        Sigma0: ArrayLike,
        dt: float | None,
        substep_count: int,
    ) -> None:
        self.equations = equations
        names = equations.sizes.parameter_names
        if parameters.keys() != set(names):
            raise ModelError(f"The parameters are {list(names)}, not {list(parameters)}.")
        self.parameters = frozendict(
            {name: float(as_shape(name, parameters[name], 1)[0]) for name in names}
        )
        self.W = as_covariance("W", W, self.order)
        self.V = as_covariance("V", V, self.n_outputs)
        self.x0 = as_shape("x0", x0, self.order)
        self.Sigma0 = as_covariance("Sigma0", Sigma0, self.order)
        for array in (self.W, self.V, self.x0, self.Sigma0):
            array.flags.writeable = False
        if equations.time == "continuous" and dt is None:
            raise ModelError("A prior in continuous time needs the time step: give dt.")
        self.dt = dt
        self.substep_count = check_count("substep_count", substep_count)
        if substep_count > MAX_SUBSTEP_COUNT:
            raise ModelError(f"substep_count is {substep_count}; the limit is {MAX_SUBSTEP_COUNT}.")

    @property
    def order(self) -> int:
        """The number of states, n."""
        return self.equations.sizes.state_count

    @property
    def n_inputs(self) -> int:
        """The number of inputs, p."""
        return self.equations.sizes.input_count

    @property
    def n_outputs(self) -> int:
        """The number of outputs, q."""
        return self.equations.outputs.size

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(
            np.array(list(self.parameters.values()), dtype=float),
            self.W,
            self.V,
            self.x0,
            self.Sigma0,
            np.array(self.dt or 1.0),
            np.array(self.substep_count),
        )

    def replace(
        self,
        *,
        parameters: Mapping[str, float] | None = None,
        W: ArrayLike | None = None,
        V: ArrayLike | None = None,
        x0: ArrayLike | None = None,
        Sigma0: ArrayLike | None = None,
        substep_count: int | None = None,
    ) -> NonlinearModel:
        """Return a copy with some values changed.

        :param parameters: New values for some of the parameters.
        :param W: A new process noise covariance.
        :param V: A new measurement noise covariance.
        :param x0: A new initial state mean.
        :param Sigma0: A new initial state covariance.
        :param substep_count: A new number of Runge-Kutta steps in one time step.
        :returns: The new model.
        """
        return NonlinearModel(
            self.equations,
            {**self.parameters, **(parameters or {})},
            W=self.W if W is None else W,
            V=self.V if V is None else V,
            x0=self.x0 if x0 is None else x0,
            Sigma0=self.Sigma0 if Sigma0 is None else Sigma0,
            dt=self.dt,
            substep_count=self.substep_count if substep_count is None else substep_count,
        )

    @numerical_context()
    def linearise(self, x: ArrayLike, u: ArrayLike | None = None) -> Model:
        """Linearise one step at an operating point, for an input that is held over the step.

        :param x: The state, ``(n,)``. It need not be an equilibrium.
        :param u: The input, ``(p,)``. The default is zero.
        :returns: A `Model` whose offsets make it exact at that point, so its states, inputs and
            outputs are absolute values and not deviations. Its ``x0`` is ``x``.
        :raises ModelError: If a shape is wrong, or a function is not finite at the point.
        """
        x = as_shape("x", x, self.order)
        u = np.zeros(self.n_inputs) if u is None else as_shape("u", u, self.n_inputs)
        point = jax.device_put((x, u))
        linearisation = _linearise_step(self.coefficients, point[0], point[1], self.equations)
        (next_x, y), ((A, B), (C, D)) = jax.tree.map(np.asarray, linearisation)
        for function, value in ((self.equations.dynamics, next_x), (self.equations.outputs, y)):
            if not np.isfinite(value).all():
                raise ModelError(f"{function.label} is not finite at x = {x} and u = {u}.")
        return Model(
            A=A,
            B=B,
            C=C,
            D=D,
            W=self.W,
            V=self.V,
            x0=x,
            Sigma0=self.Sigma0,
            state_offset=next_x - A @ x - B @ u,
            output_offset=y - C @ x - D @ u,
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, NonlinearModel)
            and self.equations == other.equations
            and all(map(np.array_equal, self.coefficients, other.coefficients, strict=True))
        )

    def __repr__(self) -> str:
        sizes = f"order {self.order}, {self.n_inputs} input(s), {self.n_outputs} output(s)"
        return f"<NonlinearModel: {sizes}>"
