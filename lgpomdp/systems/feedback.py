"""Closed-loop simulation, for benchmarks whose plant is unstable."""

import numpy as np
import scipy.linalg
from jaxtyping import Float

from .._numerics.linalg import compute_spectral_radius, compute_square_root
from ..errors import ModelError
from ..linear.controller import Controller
from ..linear.lqg import design_lqg
from ..linear.lyapunov import compute_stationary_covariance
from ..linear.model import Model
from ..linear.riccati import solve_stabilising_riccati
from ..linear.simulation import Trajectories, simulate

# A model diverges if a mode grows by more than this factor in one sequence. A bound on the spectral
# radius alone would fail for repeated integrators, whose computed poles are ill-conditioned.
MAX_MODE_GROWTH = 2.0
# Added to the design model's W, as a fraction of each state's variance, to excite every mode.
DESIGN_NOISE_FRACTION = 1e-6


def is_divergent(model: Model, step_count: int) -> bool:
    """Return whether a mode grows by more than `MAX_MODE_GROWTH` in ``step_count`` steps."""
    return bool(compute_spectral_radius(model.A) > MAX_MODE_GROWTH ** (1 / step_count))


def _validate_stabilisable(model: Model) -> None:
    """Raise unless output feedback can stabilise the unstable ``model``."""
    radius = compute_spectral_radius(model.A)
    subject = f"The plant is unstable (it has a pole of modulus {radius:.6g})"
    if model.n_inputs == 0:
        raise ModelError(f"{subject} and has no inputs, so no controller can stabilise it.")
    for A, B, cause in (
        (model.A, model.B, "(A, B) is not stabilisable: no input reaches"),
        (model.A.T, model.C.T, "(A, C) is not detectable: no output observes"),
    ):
        try:
            solve_stabilising_riccati(A, B, np.eye(model.order), np.eye(B.shape[1]), cause)
        except ModelError:
            raise ModelError(
                f"{subject}, and {cause} one of the modes on or outside the unit circle."
            ) from None


def design_default_controller(model: Model, excitation: Float[np.ndarray, "N T p"]) -> Controller:
    """Design an LQG controller for an unstable plant, with weights that do not depend on units.

    Each input and state is weighted by its inverse variance under ``excitation``. For the states
    it is computed with A scaled down, so that the largest pole ρ has the modulus 1/ρ.
    """
    _validate_stabilisable(model)
    input_variances = np.mean(excitation**2, axis=(0, 1))
    input_variances[input_variances == 0] = 1
    scaled_A = model.A / compute_spectral_radius(model.A) ** 2
    forcing_covariance = model.B * input_variances @ model.B.T + model.W
    variances = np.diag(compute_stationary_covariance(scaled_A, forcing_covariance))
    variances = np.where(variances > 0, variances, 1.0)
    design_model = model.replace(W=model.W + DESIGN_NOISE_FRACTION * np.diag(variances))
    return design_lqg(design_model, np.diag(1 / variances), np.diag(1 / input_variances))


def _build_excited_loop(plant: Model, controller: Controller) -> Model:
    """Return the loop from (excitation, output noise) to (y, u), whose state is (x, predicted x).

    Unlike in `closed_loop`, the gain K always acts on the predicted state. If ``u[t]`` depended on
    ``y[t]``, a model could read ``y[t]`` through its D and exceed the true model's likelihood.
    """
    design = controller.model
    sizes = [plant.order, design.order, plant.n_inputs, plant.n_outputs, 1]
    # Each of these matrices maps the vector (x, predicted, excitation, v, 1) to the named quantity.
    x, predicted, excitation, v, one = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    u = controller.u_rest[:, None] * one + excitation
    u -= controller.K @ (predicted - controller.x_rest[:, None] * one)
    plant_system = plant.system
    design_system = design.system
    u_and_one = np.vstack([u, one])
    y = plant.C @ x + plant_system.D @ u_and_one + v
    filtered = predicted + controller.L @ (y - design.C @ predicted - design_system.D @ u_and_one)
    next_x = plant.A @ x + plant_system.B @ u_and_one
    next_predicted = design.A @ filtered + design_system.B @ u_and_one
    order = plant.order + design.order
    A, B, state_offset = np.split(np.vstack([next_x, next_predicted]), [order, -1], axis=1)
    C, D, output_offset = np.split(np.vstack([y, u]), [order, -1], axis=1)
    zeros = np.zeros_like(design.A)
    return Model(
        A=A,
        B=B,
        C=C,
        D=D,
        W=scipy.linalg.block_diag(plant.W, zeros),
        V=np.zeros((len(C), len(C))),
        x0=np.concatenate([plant.x0, design.x0]),
        Sigma0=scipy.linalg.block_diag(plant.Sigma0, zeros),
        state_offset=state_offset[:, 0],
        output_offset=output_offset[:, 0],
    )


def simulate_with_feedback(
    plant: Model,
    controller: Controller,
    excitation: Float[np.ndarray, "N T p"],
    rng: np.random.Generator,
) -> Trajectories:
    """Simulate ``plant`` with the controller's action plus ``excitation`` as its input.

    :raises ModelError: If ``controller`` does not match the plant, or does not stabilise it.
    """
    if not isinstance(controller, Controller):
        raise ModelError(
            f"controller must be a Controller from design_lqg, not {type(controller).__name__}."
        )
    design = controller.model
    if (plant.n_inputs, plant.n_outputs) != (design.n_inputs, design.n_outputs):
        raise ModelError(f"The plant is {plant}, but controller was designed for {design}.")
    loop = _build_excited_loop(plant, controller)
    sequence_count, step_count, _ = excitation.shape
    if is_divergent(loop, step_count):
        raise ModelError(
            "controller does not stabilise the plant: the closed loop has a pole of modulus "
            f"{compute_spectral_radius(loop.A):.6g}."
        )
    draws = rng.standard_normal((sequence_count, step_count, plant.n_outputs))
    output_noise = draws @ compute_square_root(plant.V).T
    run = simulate(loop, np.concatenate([excitation, output_noise], axis=2), seed=rng)
    y, u = np.split(run.y, [plant.n_outputs], axis=2)
    return Trajectories(run.x[..., : plant.order], y, u)
