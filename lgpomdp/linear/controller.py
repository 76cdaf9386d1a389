"""The output-feedback controller that `lqg.design_lqg` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._typing import FloatArray, PathLike
from ..errors import ModelError
from .model import Model
from .validation import as_partial_vector, as_shape, validate_names
lazy from .._storage.documents import write_document
lazy from .export import to_control
lazy from .schema import ControllerSchema, ModelRecord

if TYPE_CHECKING:
    import control


def extract_affine_map(
    function: Callable[[FloatArray], FloatArray], size: int
) -> tuple[Float[np.ndarray, "rows size"], Float[np.ndarray, " rows"]]:
    """Return the matrix and the offset of an affine function of a vector of ``size`` entries."""
    offset = function(np.zeros(size))
    columns = [function(basis_vector) - offset for basis_vector in np.eye(size)]
    return np.column_stack(columns), offset


@dataclass(frozen=True)
class Controller:
    """A steady-state Kalman filter with state feedback: ``u = u_rest - K (x̂ - x_rest)``.

    ``x̂`` is the filtered state. If the model has a nonzero ``D``, ``y[t]`` depends on ``u[t]``, so
    ``x̂`` is the state predicted from the previous step.

    :ivar model: The filter's model. Integral action adds one state to it for each output.
    :ivar K: The state feedback gain.
    :ivar L: The Kalman gain.
    :ivar x_rest: The equilibrium state.
    :ivar u_rest: The equilibrium input.
    :ivar S: The innovation covariance.
    """

    model: Model
    K: Float[np.ndarray, "p n"]
    L: Float[np.ndarray, "n q"]
    x_rest: Float[np.ndarray, " n"]
    u_rest: Float[np.ndarray, " p"]
    S: Float[np.ndarray, "q q"]

    def _compute_innovation(
        self, y: Float[np.ndarray, " q"], predicted_output: Float[np.ndarray, " q"]
    ) -> Float[np.ndarray, " q"]:
        """A missing entry is replaced by its conditional mean given the observed entries."""
        innovation = y - predicted_output
        is_observed = ~np.isnan(y)
        if is_observed.all():
            return innovation
        observed_covariance = self.S[np.ix_(is_observed, is_observed)]
        weights = np.linalg.solve(observed_covariance, innovation[is_observed])
        return self.S[:, is_observed] @ weights

    def start(self, y: ArrayLike, u: ArrayLike) -> Float[np.ndarray, " n"]:
        """Compute the initial state for `step`, for a plant that is in equilibrium.

        :param y: The plant's constant outputs, ``(q,)``. NaN means not observed.
        :param u: The plant's constant inputs, ``(p,)``.
        :returns: The predicted state to which the filter converges on those values.
        """
        model = self.model
        y = as_partial_vector("y", y, model.n_outputs)
        u = as_shape("u", u, model.n_inputs)

        def predict_next_state(x: FloatArray) -> FloatArray:
            predicted_output = model.C @ x + model.D @ u + model.output_offset
            innovation = self._compute_innovation(y, predicted_output)
            return model.A @ (x + self.L @ innovation) + model.B @ u + model.state_offset

        matrix, offset = extract_affine_map(predict_next_state, model.order)
        residual = offset + matrix @ model.x0 - model.x0
        return model.x0 + np.linalg.lstsq(np.eye(model.order) - matrix, residual)[0]

    def step(
        self, predicted: ArrayLike, y: ArrayLike, limits: tuple[ArrayLike, ArrayLike] | None = None
    ) -> tuple[Float[np.ndarray, " p"], Float[np.ndarray, " n"]]:
        """Compute the input for one time step, and advance the filter.

        :param predicted: The predicted state: at first ``model.x0`` or the value of `start`.
        :param y: The outputs ``y[t]``, ``(q,)``. NaN means not observed.
        :param limits: The minimum and maximum inputs. The filter uses the clipped input.
        :returns: The input ``u[t]`` and the next predicted state.
        """
        model = self.model
        y = as_partial_vector("y", y, model.n_outputs)
        predicted = as_shape("predicted", predicted, model.order)
        predicted_output = model.C @ predicted + model.output_offset
        estimate = predicted
        if not model.D.any():
            estimate = predicted + self.L @ self._compute_innovation(y, predicted_output)
        u = self.u_rest - self.K @ (estimate - self.x_rest)
        if limits is not None:
            if not np.all(np.asarray(limits[0]) <= np.asarray(limits[1])):
                raise ModelError(f"limits must be (minimum, maximum), not {limits}.")
            u = u.clip(*limits)
        filtered = predicted + self.L @ self._compute_innovation(y, predicted_output + model.D @ u)
        return u, model.A @ filtered + model.B @ u + model.state_offset

    def _build_state_space(self) -> Model:
        """Return `step` as a noise-free model from ``y`` to ``u``.

        The matrices are formed explicitly: `extract_affine_map` loses digits to a large setpoint.
        """
        model = self.model
        n = model.order
        # Each of these matrices maps the vector (predicted state, y, 1) to the named quantity.
        predicted = np.eye(n, n + model.n_outputs + 1)
        innovation = np.column_stack([-model.C, np.eye(model.n_outputs), -model.output_offset])
        estimate = predicted if model.D.any() else predicted + self.L @ innovation
        u = -self.K @ estimate
        u[:, -1] += self.u_rest + self.K @ self.x_rest
        next_state = model.A @ (predicted + self.L @ (innovation - model.D @ u)) + model.B @ u
        return Model(
            A=next_state[:, :n],
            B=next_state[:, n:-1],
            C=u[:, :n],
            D=u[:, n:-1],
            W=np.zeros((n, n)),
            V=np.zeros((len(u), len(u))),
            Sigma0=np.zeros((n, n)),
            state_offset=next_state[:, -1] + model.state_offset,
            output_offset=u[:, -1],
        )

    def to_control(
        self,
        dt: float | None = None,
        *,
        offsets: bool = False,
        plant_inputs: Sequence[str] = (),
        plant_outputs: Sequence[str] = (),
        states: Sequence[str] = (),
    ) -> "control.StateSpace":
        """Export the controller to python-control, as a system from ``y`` to ``u``.

        Its state is the predicted state of `step`. It has no input limits. The minus sign of the
        feedback law is included, so close the loop with ``control.feedback(plant, system, 1)``, or
        by signal names with ``control.interconnect``.

        :param dt: The sampling interval. None leaves it unspecified.
        :param offsets: Whether to add a last input ``"one"``, to be held at one, that carries the
            setpoint and the offsets. Without it, the system maps changes in ``y`` to changes in
            ``u``.
        :param plant_inputs: The names of ``u``. The default is ``u[0]``, ``u[1]`` and so on.
        :param plant_outputs: The names of ``y``. The default is ``y[0]``, ``y[1]`` and so on.
        :param states: The names of the controller's states, those of integral action included.
        :returns: A ``control.StateSpace``.
        :raises ImportError: If python-control is not installed.
        """
        p = self.model.n_inputs
        q = self.model.n_outputs
        u_names = validate_names("plant_inputs", plant_inputs, p) or [f"u[{i}]" for i in range(p)]
        y_names = validate_names("plant_outputs", plant_outputs, q) or [f"y[{i}]" for i in range(q)]
        system = self._build_state_space()
        return to_control(
            system, dt, offsets=offsets, inputs=y_names, outputs=u_names, states=states
        )

    def save(self, path: PathLike) -> None:
        """Write the controller as versioned JSON, atomically. `lgpomdp.load` restores it exactly.

        :param path: The file to create or replace.
        """
        document = ControllerSchema(
            model=ModelRecord.from_model(self.model),
            K=self.K.tolist(),
            L=self.L.tolist(),
            x_rest=self.x_rest.tolist(),
            u_rest=self.u_rest.tolist(),
            S=self.S.tolist(),
        )
        write_document(path, document)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Controller)
            and self.model == other.model
            and all(
                np.array_equal(getattr(self, name), getattr(other, name))
                for name in ("K", "L", "x_rest", "u_rest", "S")
            )
        )
