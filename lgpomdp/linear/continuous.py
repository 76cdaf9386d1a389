"""Conversion between continuous and discrete time, with a zero-order hold on the inputs."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from jaxtyping import Complex, Float

from .._numerics.linalg import symmetrise
from .._typing import FloatArray
from ..errors import ModelError, check_positive
from .model import Model

ZERO_POLE_TOLERANCE = 1e-12
REAL_AXIS_TOLERANCE = 1e-9


def _compute_zero_order_hold(
    A: Float[np.ndarray, "n n"], dt: float
) -> tuple[Float[np.ndarray, "n n"], Float[np.ndarray, "n n"]]:
    """Return ``exp(A dt)``, and the integral of ``exp(A t)`` from 0 to ``dt``."""
    n = len(A)
    block = np.eye(2 * n, k=n)
    block[:n, :n] = A
    exponential = scipy.linalg.expm(block * dt)
    return exponential[:n, :n], exponential[:n, n:]


def _discretise_noise(
    A: Float[np.ndarray, "n n"], W: Float[np.ndarray, "n n"], dt: float
) -> Float[np.ndarray, "n n"]:
    """Van Loan's integral, by scaling and squaring so that fast modes do not overflow."""
    n = len(A)
    squaring_count = max(0, int(np.frexp(np.abs(A).sum(1).max() * dt)[1]))
    scale = np.abs(W).max() or 1.0
    block = scipy.linalg.expm(np.block([[-A, W / scale], [0 * A, A.T]]) * dt / 2**squaring_count)
    transition = block[n:, n:].T
    covariance = transition @ block[:n, n:]
    for _ in range(squaring_count):
        covariance = covariance + transition @ covariance @ transition.T
        transition = transition @ transition
    return symmetrise(covariance) * scale


def discretise(matrices: dict[str, FloatArray], dt: float) -> dict[str, FloatArray]:
    """Convert ``A`` and any of ``B``, ``state_offset`` and ``W``. Other entries are unchanged."""
    A = matrices["A"]
    transition, integral = _compute_zero_order_hold(A, dt)
    discrete = matrices | {
        name: integral @ matrices[name] for name in ("B", "state_offset") if name in matrices
    }
    if "W" in matrices:
        discrete["W"] = _discretise_noise(A, matrices["W"], dt)
    return discrete | {"A": transition}


@dataclass(frozen=True)
class ContinuousModel:
    """``dx/dt = A x + B u + state_offset`` and ``y = C x + D u + output_offset``, without noise.

    :ivar A: The state matrix.
    :ivar B: The input matrix.
    :ivar C: The output matrix.
    :ivar D: The feedthrough matrix.
    :ivar state_offset: The constant term of the state derivative.
    :ivar output_offset: The constant term of the outputs.
    """

    A: Float[np.ndarray, "n n"]
    B: Float[np.ndarray, "n p"]
    C: Float[np.ndarray, "q n"]
    D: Float[np.ndarray, "q p"]
    state_offset: Float[np.ndarray, " n"]
    output_offset: Float[np.ndarray, " q"]

    @property
    def poles(self) -> Complex[np.ndarray, " n"]:
        """The eigenvalues of ``A``, slowest first, per unit of time."""
        eigenvalues = np.linalg.eigvals(self.A).astype(complex)
        return eigenvalues[np.lexsort((-eigenvalues.imag, -eigenvalues.real))]


def to_continuous(model: Model, dt: float) -> ContinuousModel:
    """Invert the zero-order-hold discretisation.

    :param model: The discrete-time model.
    :param dt: Its sampling interval.
    :returns: The continuous-time model that gives ``model`` when its inputs are held for ``dt``.
    :raises ModelError: If a pole is zero or on the negative real axis.
    """
    dt = check_positive("dt", dt)
    for pole in model.poles:
        is_negative_real = pole.real < 0 and abs(pole.imag) < REAL_AXIS_TOLERANCE
        if abs(pole) < ZERO_POLE_TOLERANCE or is_negative_real:
            raise ModelError(
                f"The pole at {pole.real:.3g} has no counterpart in continuous time: it is a "
                "delay, or changes sign at every step. Use the discrete model, or fit a lower "
                "order."
            )
    A = np.real(scipy.linalg.logm(model.A)) / dt
    _, integral = _compute_zero_order_hold(A, dt)
    B = np.linalg.solve(integral, model.B)
    state_offset = np.linalg.solve(integral, model.state_offset)
    return ContinuousModel(A, B, model.C, model.D, state_offset, model.output_offset)
