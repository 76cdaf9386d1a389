"""A Gaussian prior on the entries of a model's matrices."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..._typing import FloatArray
from ...data.sequences import as_floats
from ...errors import ModelError
from ...linear.model import PARAMETER_NAMES, Model
from ...linear.validation import as_shape

type Matrices = dict[str, FloatArray]


def build_model(matrices: Mapping[str, ArrayLike]) -> Model:
    """Validate a subset of a model's ten arrays. A missing covariance is the identity."""
    for name in matrices:
        if name not in PARAMETER_NAMES:
            raise ModelError(
                f"{name!r} is not a part of a model. They are {', '.join(PARAMETER_NAMES)}."
            )
    for name in "AC":
        if matrices.get(name) is None:
            raise ModelError(f"A prior needs {name}: A and C define the state coordinates.")
    order = len(as_shape("A", matrices["A"], None, None))
    output_count = len(as_shape("C", matrices["C"], None, order))
    identities = {"W": np.eye(order), "V": np.eye(output_count), "Sigma0": np.eye(order)}
    return Model(**{**identities, **matrices})


def validate_state_names(names: Sequence[str] | None, order: int) -> tuple[str, ...]:
    """Return ``order`` distinct names, by default ``x0``, ``x1`` and so on."""
    if names is None:
        return tuple(f"x{i}" for i in range(order))
    if isinstance(names, str) or len(set(names)) != order or len(names) != order:
        raise ModelError(f"states must be {order} different names, not {names!r}.")
    return tuple(map(str, names))


def _broadcast_std(name: str, value: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    std = as_floats(value, name, ModelError)
    if not (std >= 0).all():
        raise ModelError(f"{name} must be zero or positive everywhere, but holds {std.min():g}.")
    if std.ndim == 0:
        return np.full(shape, std)
    as_shape(name, np.zeros(std.shape), *shape)  # validates only the shape: a std may be infinite
    return std.reshape(shape).copy()


class Prior:
    """An independent Gaussian prior on each entry of a model, which fixes its state coordinates.

    Each std is a number or one value for each entry. Zero means known exactly, and infinity
    means a flat prior. Entries that are known exactly do the most to identify the states.

    :param A: The mean of the transition matrix, ``(n, n)``.
    :param C: The mean of the output matrix, ``(q, n)``.
    :param B: The mean of the input matrix, ``(n, p)``. Omit it if there are no inputs.
    :param D: The mean of the feedthrough matrix, ``(q, p)``. Zero by default.
    :param A_std: The std of ``A``. Required.
    :param B_std: The std of ``B``. Required if ``B`` is given.
    :param C_std: The std of ``C``, which is known by default.
    :param D_std: The std of ``D``, which is known by default.
    :param state_offset: The mean of the state offset. Zero by default.
    :param state_offset_std: Its std. The offset is known by default.
    :param output_offset: The mean of the output offset. If it and its std are omitted, the offset
        is estimated only if the data require one.
    :param output_offset_std: Its std. An offset that is given is known by default.
    :param x0: The mean of the initial state. If it and its std are omitted, it is estimated.
    :param x0_std: Its std. An ``x0`` that is given is known by default.
    :param Sigma0: The known covariance of the initial state. Estimated by default.
    :param states: The names of the states.
    :raises ModelError: If a shape is inconsistent, or a std is negative or required but missing.
    :ivar means: The means that were given, by name.
    :ivar stds: The stds that were given, by the name of the array and in its shape.
    :ivar expected_dt: The ``step`` of a prior file, or None. `fit` rejects data with another.
    """

    def __init__(
        self,
        *,
        A: ArrayLike,
        C: ArrayLike,
        B: ArrayLike | None = None,
        D: ArrayLike | None = None,
        A_std: ArrayLike | None = None,
        B_std: ArrayLike | None = None,
        C_std: ArrayLike = 0.0,
        D_std: ArrayLike = 0.0,
        state_offset: ArrayLike | None = None,
        state_offset_std: ArrayLike | None = None,
        output_offset: ArrayLike | None = None,
        output_offset_std: ArrayLike | None = None,
        x0: ArrayLike | None = None,
        x0_std: ArrayLike | None = None,
        Sigma0: ArrayLike | None = None,
        states: Sequence[str] | None = None,
    ) -> None:
        means = {"A": A, "B": B, "C": C, "D": D, "x0": x0, "Sigma0": Sigma0}
        means |= {"state_offset": state_offset, "output_offset": output_offset}
        stds = {"A": A_std, "B": B_std, "C": C_std, "D": D_std, "x0": x0_std}
        stds |= {"state_offset": state_offset_std, "output_offset": output_offset_std}
        model = build_model({name: mean for name, mean in means.items() if mean is not None})
        for name in "AB":
            if stds[name] is None and means[name] is not None and getattr(model, name).size:
                raise ModelError(
                    f"Give {name}_std: the standard deviation of {name}, or 0 if it is known."
                )
        self.means: Matrices = {
            name: getattr(model, name)
            for name, mean in means.items()
            if mean is not None or stds.get(name) is not None
        }
        self.stds: Matrices = {
            name: _broadcast_std(f"{name}_std", std, self.means[name].shape)
            for name, std in stds.items()
            if std is not None
        }
        self.states = validate_state_names(states, model.order)
        self.expected_dt: float | None = None

    def model(self, **noise: ArrayLike) -> Model:
        """Build the `Model` at the prior's mean.

        :param noise: ``W``, ``V`` and ``Sigma0``, which default to identity matrices.
        :returns: The model.
        """
        return build_model({**self.means, **noise})

    def __repr__(self) -> str:
        uncertain_count = sum(np.count_nonzero(std) for std in self.stds.values())
        return f"<Prior: order {len(self.states)}, {uncertain_count} uncertain entries>"
