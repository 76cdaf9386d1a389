"""Linear quadratic Gaussian control (Corollary 2, eq. 28 and 29)."""

from dataclasses import replace

import numpy as np
import scipy.linalg
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._typing import FloatArray
from ..errors import ModelError, check_positive
from .controller import Controller, extract_affine_map
from .lyapunov import compute_stationary_covariance
from .model import Model, validate_model
from .riccati import solve_riccati, solve_stabilising_riccati
from .validation import as_covariance, as_partial_vector

EQUILIBRIUM_TOLERANCE = 1e-6  # on the relative residual of the equilibrium equations


def _solve_equilibrium(
    model: Model, cost: Float[np.ndarray, "n+p n+p"], setpoint: Float[np.ndarray, " q"]
) -> Float[np.ndarray, " n+p"]:
    """Return the equilibrium ``(x, u)`` of minimum cost whose outputs equal ``setpoint``."""
    is_controlled = ~np.isnan(setpoint)
    if not (is_controlled.any() or model.state_offset.any()):
        return np.zeros(len(cost))
    constraints = np.block(
        [
            [np.eye(model.order) - model.A, -model.B],
            [model.C[is_controlled], model.D[is_controlled]],
        ]
    )
    targets = np.concatenate([model.state_offset, (setpoint - model.output_offset)[is_controlled]])
    solution = np.linalg.lstsq(constraints, targets)[0]
    residual_norm = np.linalg.norm(constraints @ solution - targets)
    if residual_norm > EQUILIBRIUM_TOLERANCE * np.linalg.norm(targets):
        raise ModelError(
            f"No constant input holds {is_controlled.sum()} output(s) at the setpoint, and the "
            f"model has {model.n_inputs} input(s). Put NaN in the setpoint for each output to "
            "leave free."
        )
    basis = scipy.linalg.null_space(constraints)
    return solution - basis @ np.linalg.lstsq(basis.T @ cost @ basis, basis.T @ cost @ solution)[0]


def _add_integral_action(
    controller: Controller,
    cost: Float[np.ndarray, "n+p n+p"],
    setpoint: Float[np.ndarray, " q"],
    averaging_steps: float,
) -> Controller:
    """Add bias states that average the innovations, and shift the equilibrium with them.

    In steady state the outputs of any plant are ``C x`` plus the bias, so they equal ``setpoint``.
    """
    model = controller.model
    n = model.order
    q = model.n_outputs
    predictor_gain = model.A @ controller.L
    identity = np.eye(q)
    zeros = np.zeros(q)
    biased_models = [
        model.replace(state_offset=predictor_gain @ bias, output_offset=bias) for bias in identity
    ]
    equilibrium_shifts = np.column_stack(
        [_solve_equilibrium(biased, cost, 0 * setpoint) for biased in biased_models]
    )
    augmented = model.replace(
        A=np.block([[model.A, predictor_gain], [np.zeros((q, n)), identity]]),
        B=np.pad(model.B, ((0, q), (0, 0))),
        C=np.hstack([model.C, identity]),
        W=np.pad(model.W, (0, q)),
        x0=np.append(model.x0, zeros),
        Sigma0=np.pad(model.Sigma0, (0, q)),
        state_offset=np.append(model.state_offset, zeros),
    )
    K = np.hstack([controller.K, -equilibrium_shifts[n:] - controller.K @ equilibrium_shifts[:n]])
    L = np.vstack([controller.L * (1 - 1 / averaging_steps), identity / averaging_steps])
    x_rest = np.append(controller.x_rest, zeros)
    return replace(controller, model=augmented, K=K, L=L, x_rest=x_rest)


def design_lqg(
    model: Model,
    Q: ArrayLike,
    R: ArrayLike,
    *,
    setpoint: ArrayLike | None = None,
    integral: float | None = None,
) -> Controller:
    """Minimise the long-run mean of ``xᵀ Q x + uᵀ R u``.

    :param model: The plant's model, with at least one input.
    :param Q: The state cost, ``(n, n)``. To weight the outputs, use ``model.C.T @ model.C``.
    :param R: The input cost, ``(p, p)``.
    :param setpoint: The target outputs, ``(q,)``. NaN leaves an output free. ``x`` and ``u`` in the
        cost are then deviations from the equilibrium that has these outputs.
    :param integral: Adds integral action, which holds the setpoint under a constant disturbance or
        a gain error. It is the number of steps over which the innovations are averaged: a smaller
        value acts faster, with a smaller stability margin. It adds one state for each output.
    :returns: The optimal controller.
    :raises ModelError: If there is no stabilising controller, or no equilibrium at ``setpoint``.
    """
    validate_model(model)
    if model.n_inputs == 0:
        raise ModelError("The model has no inputs, so it cannot be controlled.")
    A = model.A
    B = model.B
    Q = as_covariance("Q", Q, model.order)
    R = as_covariance("R", R, model.n_inputs)
    if setpoint is None:
        setpoint = np.full(model.n_outputs, np.nan)
    else:
        setpoint = as_partial_vector("setpoint", setpoint, model.n_outputs)
    cause = "(A, B) is not stabilisable, or a mode on the unit circle has no cost in Q"
    X = solve_stabilising_riccati(A, B, Q, R, cause)
    K = np.linalg.solve(R + B.T @ X @ B, B.T @ X @ A)
    cost = scipy.linalg.block_diag(Q, R)
    steady_state = solve_riccati(model)
    x_rest, u_rest = np.split(_solve_equilibrium(model, cost, setpoint), [model.order])
    controller = Controller(
        model, K, steady_state.L, x_rest, u_rest, steady_state.innovation_covariance
    )
    if integral is None:
        return controller
    if check_positive("integral", integral) < 1 or not 0 < np.isfinite(setpoint).sum() <= len(R):
        raise ModelError(
            f"integral must be at least one step, and needs a setpoint for 1 to {len(R)} output(s)."
        )
    return _add_integral_action(controller, cost, setpoint, integral)


def closed_loop(plant: Model, controller: Controller) -> Model:
    """Connect a plant and a controller in feedback.

    :param plant: The true system, which may differ from the controller's model.
    :param controller: A controller for the same numbers of inputs and outputs.
    :returns: A model without inputs. Its outputs are the plant's ``y``, ``u`` and ``x``. Its state
        is the plant's state, the controller's state and the measurement noise.
    :raises ModelError: If the dimensions differ, or if only the plant has a nonzero ``D``.
    """
    design_model = controller.model
    if (plant.n_inputs, plant.n_outputs) != (design_model.n_inputs, design_model.n_outputs):
        raise ModelError(
            f"The plant is {plant}, but the controller was designed for {design_model}."
        )
    if plant.D.any() and not design_model.D.any():
        raise ModelError(
            "The plant has a nonzero D and the controller computes u[t] from y[t], which forms an "
            "algebraic loop. Design the controller from a model with a nonzero D."
        )
    n = plant.order
    q = plant.n_outputs

    def compute_state_and_outputs(state: FloatArray) -> FloatArray:
        x, predicted, v = np.split(state, [n, n + design_model.order])
        y = plant.C @ x + plant.output_offset + v
        y += plant.D @ controller.step(predicted, y)[0]
        u, next_predicted = controller.step(predicted, y)
        next_x = plant.A @ x + plant.B @ u + plant.state_offset
        return np.concatenate([next_x, next_predicted, np.zeros(q), y, u, x])

    order = n + design_model.order + q
    matrix, offset = extract_affine_map(compute_state_and_outputs, order)
    output_count = len(matrix) - order
    controller_covariance = np.zeros_like(design_model.A)
    return Model(
        A=matrix[:order],
        C=matrix[order:],
        W=scipy.linalg.block_diag(plant.W, controller_covariance, plant.V),
        V=np.zeros((output_count, output_count)),
        x0=np.concatenate([plant.x0, design_model.x0, np.zeros(q)]),
        Sigma0=scipy.linalg.block_diag(plant.Sigma0, controller_covariance, plant.V),
        state_offset=offset[:order],
        output_offset=offset[order:],
    )


def average_cost(plant: Model, controller: Controller, Q: ArrayLike, R: ArrayLike) -> float:
    """Compute the exact long-run mean of ``xᵀ Q x + uᵀ R u`` in closed loop.

    :param plant: The true system, whose state is ``x``.
    :param controller: The controller that drives it.
    :param Q: The state cost, ``(n, n)``.
    :param R: The input cost, ``(p, p)``.
    :returns: The mean cost per step, or infinity if the closed loop is unstable.
    """
    R = as_covariance("R", R, plant.n_inputs)
    Q = as_covariance("Q", Q, plant.order)
    loop = closed_loop(plant, controller)
    if not loop.stable:
        return float("inf")
    mean = loop.C @ np.linalg.solve(np.eye(loop.order) - loop.A, loop.state_offset)
    mean += loop.output_offset
    covariance = loop.C @ compute_stationary_covariance(loop.A, loop.W) @ loop.C.T
    second_moments = covariance + np.outer(mean, mean)
    q = plant.n_outputs
    return float(np.sum(scipy.linalg.block_diag(R, Q) * second_moments[q:, q:]))
