"""The user's two functions, validated and traced into a program that kernels can be keyed by."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike
from jaxtyping import Array

from .._numerics.context import numerical_context
from ..errors import ModelError

type UserFunction = Callable[[Array, Array, Mapping[str, Array]], object]
# Maps the state, the input and the parameter values, as three vectors, to a vector.
type VectorFunction = Callable[[Array, Array, Array], Array]
type Time = Literal["continuous", "discrete"]
type Interpolation = Literal["hold", "linear", "cubic"]

MAX_CAUSE_LENGTH = 200  # characters of the first line of an error in a user's function


class ArgumentSizes(NamedTuple):
    state_count: int
    input_count: int
    parameter_names: tuple[str, ...]


@dataclass(frozen=True)
class TracedFunction:
    """A function of three vectors. Two are equal if they perform the same computation.

    :ivar program: The text of the computation, with the constants that the function read.
    :ivar label: The function's role and name, for messages.
    :ivar evaluate: The function, with undefined derivatives set to zero, in forward mode only.
    :ivar unguarded: The function without that guard, for reverse mode.
    """

    program: str = field(repr=False)
    size: int
    label: str = field(compare=False)
    evaluate: VectorFunction = field(compare=False, repr=False)
    unguarded: VectorFunction = field(compare=False, repr=False)


@dataclass(frozen=True)
class Equations:
    """The structure of a nonlinear model: all that determines its compiled kernels."""

    dynamics: TracedFunction
    outputs: TracedFunction
    sizes: ArgumentSizes
    time: Time
    input_interpolation: Interpolation
    user_functions: tuple[UserFunction, UserFunction] = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Callable[..., Equations], tuple[object, ...]]:
        """A traced function cannot be pickled, so the user's functions are traced again."""
        trace = functools.partial(
            trace_equations, time=self.time, input_interpolation=self.input_interpolation
        )
        return trace, (*self.user_functions, self.sizes)


def _zero_undefined_derivatives(function: VectorFunction) -> VectorFunction:
    """Replace each derivative that is not finite by zero, in forward mode.

    For ``sqrt(maximum(x, 0))`` at a negative ``x``, the chain rule gives zero times infinity.
    """
    guarded = jax.custom_jvp(function)

    def differentiate(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, ...]:
        # An argument that is constant must not be differentiated: it may lie at a singularity.
        active = {i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)}

        def evaluate(arguments: dict[int, Array]) -> Array:
            return function(*(arguments.get(i, primal) for i, primal in enumerate(primals)))

        tangent = jax.jvp(evaluate, ({i: primals[i] for i in active},), (active,))[1]
        return guarded(*primals), jnp.where(jnp.isfinite(tangent), tangent, 0.0)

    guarded.defjvp(differentiate, symbolic_zeros=True)  # type: ignore[arg-type]
    return guarded


def _describe_failure(label: str, sizes: ArgumentSizes, cause: Exception) -> str:
    if isinstance(cause, KeyError):
        names = list(sizes.parameter_names)
        return f"{label} reads the parameter {cause}, but the parameters are {names}."
    first_line = str(cause).strip().partition("\n")[0][:MAX_CAUSE_LENGTH].rstrip(".")
    if isinstance(cause, jax.errors.JAXTypeError):
        return (
            f"JAX cannot trace {label[0].lower()}{label[1:]}: {first_line}. Use jax.numpy in place "
            "of numpy and math, and jnp.where in place of an if statement, min or max."
        )
    return (
        f"{label} fails on (x, u, p), where x has {sizes.state_count} state(s) and u has "
        f"{sizes.input_count} input(s). {type(cause).__name__}: {first_line}."
    )


def _trace_function(role: str, function: UserFunction, sizes: ArgumentSizes) -> TracedFunction:
    """Record the computation now, so that a later change to a global variable cannot alter it."""
    name = getattr(function, "__name__", type(function).__name__)
    label = f"The {role} function {name!r}"

    def call(x: ArrayLike, u: ArrayLike, values: Array) -> Array:
        parameters = dict(zip(sizes.parameter_names, values, strict=True))
        returned = jnp.asarray(function(x, u, parameters))  # type: ignore[arg-type]
        if jnp.iscomplexobj(returned):
            raise TypeError("it returns complex numbers")
        return jnp.atleast_1d(returned).astype(float)

    def check_indices(values: Array) -> None:
        """JAX clamps an index that is out of bounds, so the states and inputs are NumPy arrays."""
        try:
            with np.errstate(all="ignore"):
                call(np.ones(sizes.state_count), np.ones(sizes.input_count), values)
        except IndexError:
            raise
        except Exception:
            pass

    lengths = sizes.state_count, sizes.input_count, len(sizes.parameter_names)
    arguments = [jax.ShapeDtypeStruct((length,), np.float64) for length in lengths]
    try:
        traced = jax.jit(call, keep_unused=True).trace(*arguments)
        jax.eval_shape(check_indices, arguments[2])
        evaluate_jaxpr = jax.extend.core.jaxpr_as_fun(traced.jaxpr)
    except Exception as cause:
        raise ModelError(_describe_failure(label, sizes, cause)) from cause
    shape = traced.out_info.shape
    size = math.prod(shape)
    if len(shape) != 1 or size == 0 or (role == "dynamics" and size != sizes.state_count):
        expected = f"({sizes.state_count},), like x" if role == "dynamics" else "(outputs,)"
        raise ModelError(f"{label} returns the shape {shape}, but must return {expected}.")

    def evaluate(x: Array, u: Array, values: Array) -> Array:
        return evaluate_jaxpr(x, u, values)[0]

    program = traced.lower().as_text()
    return TracedFunction(program, size, label, _zero_undefined_derivatives(evaluate), evaluate)


@numerical_context()
def trace_equations(
    dynamics: UserFunction,
    outputs: UserFunction,
    sizes: ArgumentSizes,
    *,
    time: Time,
    input_interpolation: Interpolation,
) -> Equations:
    """Validate and trace both functions.

    :raises ModelError: If one fails, cannot be traced or returns the wrong shape.
    """
    return Equations(
        _trace_function("dynamics", dynamics, sizes),
        _trace_function("output", outputs, sizes),
        sizes,
        time,
        input_interpolation,
        (dynamics, outputs),
    )
