"""Check the shapes of the arguments, which are known under tracing, and convert them."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._numerics.linalg import symmetrise
from ..errors import DataError, InputError, ModelError
from ..kalman.system import PARAMETER_SHAPES, System

type Params = Mapping[str, ArrayLike]

REQUIRED_PARAMETERS = ("A", "C", "W", "V", "Sigma0")


class Batch(NamedTuple):
    """Data with zeros in place of missing values and padding.

    The sequences are the last axis, along which the filter's operations are vectorised.
    """

    y: Float[Array, "T q N"]
    u: Float[Array, "T p+1 N"]  # the last row is one, or zero in padding
    is_observed: Bool[Array, "T q N"]
    is_active: Bool[Array, "T 1 N"]  # not padding


def _convert_array(name: str, value: ArrayLike, error: type[InputError]) -> Array:
    try:
        array = jnp.asarray(value if isinstance(value, jax.Array | list) else np.asarray(value))
    except (TypeError, ValueError) as cause:
        advice = " Pad sequences to one length, and pass lengths." if error is DataError else ""
        raise error(f"{name} must be an array of real numbers: {cause}{advice}") from None
    if jnp.iscomplexobj(array):
        raise error(f"{name} must be an array of real numbers, but has dtype {array.dtype}.")
    return array


def _convert_params(params: Params) -> dict[str, Array]:
    if not isinstance(params, Mapping):
        raise ModelError(
            f"params must be a dict of arrays such as model.to_params(), not "
            f"{type(params).__name__}."
        )
    if unknown := params.keys() - PARAMETER_SHAPES.keys():
        raise ModelError(f"params has {sorted(unknown)}; its keys can be {list(PARAMETER_SHAPES)}.")
    if absent := [name for name in REQUIRED_PARAMETERS if name not in params]:
        raise ModelError(f"params lacks {absent}; it needs {list(REQUIRED_PARAMETERS)}.")
    return {
        name: _convert_array(f"params[{name!r}]", value, ModelError)
        for name, value in params.items()
    }


def _build_system(arrays: dict[str, Array], dtype: np.dtype) -> System:
    """Absent arrays are zero. Without B and D there are no inputs."""
    sizes: dict[str, int] = {}
    for name, symbols in PARAMETER_SHAPES.items():
        if name not in arrays:
            continue
        shape = arrays[name].shape
        sizes = dict(zip(symbols, shape, strict=False)) | sizes
        expected = tuple(sizes.get(symbol, symbol) for symbol in symbols)
        if shape != expected:
            raise ModelError(f"params[{name!r}] has shape {shape}, but must have {expected}.")
    sizes.setdefault("p", 0)
    zeros = {
        name: jnp.zeros([sizes[symbol] for symbol in symbols], dtype)
        for name, symbols in PARAMETER_SHAPES.items()
    }
    complete = zeros | {name: array.astype(dtype) for name, array in arrays.items()}
    return System(
        A=complete["A"],
        B=jnp.column_stack([complete["B"], complete["state_offset"]]),
        C=complete["C"],
        D=jnp.column_stack([complete["D"], complete["output_offset"]]),
        W=symmetrise(complete["W"]),
        V=symmetrise(complete["V"]),
        x0=complete["x0"],
        Sigma0=symmetrise(complete["Sigma0"]),
    )


def _mark_active_steps(lengths: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if lengths is None:
        return jnp.ones((*shape, 1), bool)
    lengths = _convert_array("lengths", lengths, DataError)
    if lengths.shape != shape[:-1] or not jnp.issubdtype(lengths.dtype, jnp.integer):
        raise DataError(
            f"lengths must be integers of shape {shape[:-1]}, one for each sequence, not "
            f"{lengths.dtype} of shape {lengths.shape}."
        )
    return jnp.arange(shape[-1])[:, None] < lengths[..., None, None]


def convert_arguments(
    params: Params, y: ArrayLike, u: ArrayLike | None, lengths: ArrayLike | None
) -> tuple[System, Batch, tuple[int, ...]]:
    """Return the system, the data as a batch, and the shape of ``y`` less its last axis."""
    arrays = _convert_params(params)
    y = _convert_array("y", y, DataError)
    y = y[:, None] if y.ndim == 1 else y
    if y.ndim not in (2, 3) or y.size == 0:
        raise DataError(f"y has shape {y.shape}; it must be (T, q) or (N, T, q), and not empty.")
    shape = y.shape[:-1]
    u = jnp.zeros((*shape, 0), y.dtype) if u is None else _convert_array("u", u, DataError)
    u = u[..., None] if u.shape == shape else u
    dtype = jnp.result_type(float, y, u, *arrays.values())
    dtype = jnp.promote_types(dtype, jnp.float32)
    system = _build_system(arrays, dtype)
    input_count = system.B.shape[1] - 1
    if y.shape[-1] != len(system.C):
        raise DataError(f"y has {y.shape[-1]} column(s), but params['C'] has {len(system.C)} rows.")
    if u.shape != (*shape, input_count):
        raise DataError(
            f"params has {input_count} input(s), so u must have shape {(*shape, input_count)}, "
            f"but it {f'has shape {u.shape}' if u.size else 'was not given'}."
        )
    is_active = _mark_active_steps(lengths, shape)
    y, u, is_active = (
        jnp.moveaxis(array, 0, -1) if array.ndim == 3 else array[..., None]
        for array in (y, u, is_active)
    )
    y, u = jax.lax.optimization_barrier((y, u))  # or XLA transposes them again for each use
    is_observed = is_active & ~jnp.isnan(y)
    y = jnp.where(is_observed, jnp.astype(y, dtype), 0)
    u = jnp.concatenate([jnp.where(is_active, jnp.astype(u, dtype), 0), is_active.astype(dtype)], 1)
    return system, Batch(y, u, is_observed, is_active), shape
