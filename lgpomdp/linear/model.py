"""The linear Gaussian model, validated once on construction."""

from typing import Protocol, Self

import numpy as np
from jaxtyping import Complex, Float
from numpy.typing import ArrayLike

from .._numerics.linalg import compute_spectral_radius, transform_covariance
from .._typing import FloatArray
from ..errors import ModelError
from ..kalman.system import System
from .lyapunov import compute_stationary_covariance
from .validation import as_covariance, as_shape, as_square, is_singular

PARAMETER_NAMES = ("A", "B", "C", "D", "W", "V", "x0", "Sigma0", "state_offset", "output_offset")
STABILITY_MARGIN = 1e-10  # a stable model's spectral radius is below one by more than this


def _as_shape_or_zeros(name: str, value: ArrayLike | None, *shape: int) -> FloatArray:
    return np.zeros(shape) if value is None else as_shape(name, value, *shape)


class StateSpaceModel(Protocol):
    """What a linear and a nonlinear model share."""

    W: FloatArray
    V: FloatArray
    x0: FloatArray
    Sigma0: FloatArray

    @property
    def order(self) -> int: ...
    @property
    def n_inputs(self) -> int: ...
    @property
    def n_outputs(self) -> int: ...
    def replace(self, *, Sigma0: ArrayLike) -> Self: ...


class Model:
    """A linear Gaussian state-space model with n states, p inputs and q outputs (eq. 1).

    ::

        x[0]   ~ N(x0, Sigma0)
        x[t+1] = A x[t] + B u[t] + state_offset  + w[t],   w ~ N(0, W)
        y[t]   = C x[t] + D u[t] + output_offset + v[t],   v ~ N(0, V)

    All ten arguments become attributes, as read-only float64 NumPy arrays; `replace` makes a
    modified copy. They may be NumPy or JAX arrays, lists or scalars. Covariances may be singular.

    :param A: The state transition matrix, ``(n, n)``.
    :param C: The output matrix, ``(q, n)``.
    :param W: The process noise covariance, ``(n, n)``.
    :param V: The measurement noise covariance, ``(q, q)``.
    :param B: The input matrix, ``(n, p)``. The default is zero.
    :param D: The feedthrough matrix, ``(q, p)``. The default is zero.
    :param x0: The initial state mean, ``(n,)``. The default is zero.
    :param Sigma0: The initial state covariance, ``(n, n)``. The default is the stationary
        covariance, which exists only if ``A`` is stable.
    :param state_offset: The constant term of the state equation, ``(n,)``. The default is zero.
    :param output_offset: The constant term of the output equation, ``(q,)``. The default is zero.
    :raises ModelError: If an array has the wrong shape or is not finite, a covariance is not
        positive semidefinite, or ``Sigma0`` is omitted and ``A`` is not stable.
    """

    def __init__(
        self,
        *,
        A: ArrayLike,
        C: ArrayLike,
        W: ArrayLike,
        V: ArrayLike,
        B: ArrayLike | None = None,
        D: ArrayLike | None = None,
        x0: ArrayLike | None = None,
        Sigma0: ArrayLike | None = None,
        state_offset: ArrayLike | None = None,
        output_offset: ArrayLike | None = None,
    ) -> None:
        self.A = as_square("A", A)
        n = len(self.A)
        self.C = as_shape("C", C, None, n)
        q = len(self.C)
        if q == 0:
            raise ModelError("C has no rows; a model needs at least one output.")
        if B is not None:
            p = as_shape("B", B, n, None).shape[1]
        else:
            p = 0 if D is None else as_shape("D", D, q, None).shape[1]
        self.B = _as_shape_or_zeros("B", B, n, p)
        self.D = _as_shape_or_zeros("D", D, q, p)
        self.W = as_covariance("W", W, n)
        self.V = as_covariance("V", V, q)
        self.x0 = _as_shape_or_zeros("x0", x0, n)
        self.state_offset = _as_shape_or_zeros("state_offset", state_offset, n)
        self.output_offset = _as_shape_or_zeros("output_offset", output_offset, q)
        if Sigma0 is not None:
            self.Sigma0 = as_covariance("Sigma0", Sigma0, n)
        elif self.stable:
            self.Sigma0 = compute_stationary_covariance(self.A, self.W)
        else:
            raise ModelError(
                f"Sigma0 must be given: A is not stable (it has an eigenvalue of modulus "
                f"{compute_spectral_radius(self.A):.6g}), so there is no stationary covariance."
            )
        for name in PARAMETER_NAMES:
            getattr(self, name).flags.writeable = False

    @property
    def order(self) -> int:
        """The number of states, n."""
        return len(self.A)

    @property
    def n_inputs(self) -> int:
        """The number of inputs, p."""
        return self.B.shape[1]

    @property
    def n_outputs(self) -> int:
        """The number of outputs, q."""
        return len(self.C)

    @property
    def poles(self) -> Complex[np.ndarray, " n"]:
        """The eigenvalues of ``A``, slowest first."""
        eigenvalues = np.linalg.eigvals(self.A).astype(complex)
        return eigenvalues[np.lexsort((-eigenvalues.imag, -np.abs(eigenvalues)))]

    @property
    def stable(self) -> bool:
        """Whether every pole lies inside the unit circle by more than rounding error."""
        return compute_spectral_radius(self.A) < 1 - STABILITY_MARGIN

    @property
    def dc_gain(self) -> Float[np.ndarray, "q p"]:
        """``C (I − A)⁻¹ B + D``: the steady-state change of each output per unit of each input."""
        try:
            return self.C @ np.linalg.solve(np.eye(self.order) - self.A, self.B) + self.D
        except np.linalg.LinAlgError:
            raise ModelError("A has a pole at one, so the DC gain is infinite.") from None

    def to_params(self) -> dict[str, FloatArray]:
        """Return the ten arrays by name, so that ``Model(**model.to_params()) == model``.

        :returns: A new dict of writable copies. It is a JAX pytree, and is the ``params``
            argument of the functions in ``lgpomdp.functional``.
        """
        return {name: getattr(self, name).copy() for name in PARAMETER_NAMES}

    def replace(self, **changes: ArrayLike | None) -> Model:
        """Return a copy with some of the ten arrays changed.

        :param changes: New values by name. None selects the constructor's default.
        :returns: The new model, validated as the constructor validates it.
        """
        arguments = {name: getattr(self, name) for name in PARAMETER_NAMES}
        arguments.update(changes)
        return Model(**arguments)

    def transformed(self, P: ArrayLike) -> Model:
        """Apply a similarity transform (Theorem 1).

        :param P: An invertible matrix, ``(n, n)``.
        :returns: The model with the same output distribution whose state is ``P x``.
        :raises ModelError: If ``P`` is singular.
        """
        P = as_shape("P", P, self.order, self.order)
        if is_singular(P):
            raise ModelError("P is singular, so it is not a change of coordinates.")
        inverse = np.linalg.inv(P)
        return self.replace(
            A=P @ self.A @ inverse,
            B=P @ self.B,
            C=self.C @ inverse,
            W=transform_covariance(P, self.W),
            x0=P @ self.x0,
            Sigma0=transform_covariance(P, self.Sigma0),
            state_offset=P @ self.state_offset,
        )

    # `system` and `from_system` have no docstrings, which keeps them out of the library reference.
    # A `System` holds the offsets as the last columns of B and D.
    @property
    def system(self) -> System:
        B = np.concatenate([self.B, self.state_offset[:, None]], axis=1)
        D = np.concatenate([self.D, self.output_offset[:, None]], axis=1)
        return System(self.A, B, self.C, D, self.W, self.V, self.x0, self.Sigma0)

    @staticmethod
    def from_system(system: System) -> Model:
        return Model(
            A=system.A,
            B=system.B[:, :-1],
            C=system.C,
            D=system.D[:, :-1],
            W=system.W,
            V=system.V,
            x0=system.x0,
            Sigma0=system.Sigma0,
            state_offset=system.B[:, -1],
            output_offset=system.D[:, -1],
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in PARAMETER_NAMES
        )

    def __repr__(self) -> str:
        return f"<Model: order {self.order}, {self.n_inputs} input(s), {self.n_outputs} output(s)>"


def validate_model(model: object) -> None:
    """Raise unless the argument ``model`` is a `Model`."""
    if hasattr(model, "equations"):
        raise ModelError(
            f"model must be a linear Model, not {type(model).__name__}. Its method linearise(x, u) "
            "gives one for an operating point."
        )
    if not isinstance(model, Model):
        raise ModelError(
            f"model must be an lgpomdp.Model, not {type(model).__name__}. "
            "The model of a fit is result.model."
        )
