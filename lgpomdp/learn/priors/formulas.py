"""Arithmetic formulas in a prior file. They are parsed and interpreted, never executed."""

import ast
import keyword
import math
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax.numpy as jnp

from ...errors import ModelError

type Scalar = Any  # a float, or a JAX scalar
type Formula = Callable[[Mapping[str, Scalar]], Scalar]
type FunctionTable = Mapping[str, Callable[..., Scalar]]

MAX_FORMULA_LENGTH = 500  # characters
MAX_INTEGER_EXPONENT = 64  # up to which a power is computed by multiplication
_SHARED_NAMES = ("sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh")
ARGUMENT_COUNTS = dict.fromkeys([*_SHARED_NAMES, "tanh", "abs", "sign"], 1)
ARGUMENT_COUNTS |= dict.fromkeys(["atan2", "min", "max"], 2)
FLOAT_FUNCTIONS: FunctionTable = {
    **{name: getattr(math, name) for name in (*_SHARED_NAMES, "tanh", "atan2")},
    "abs": abs,
    "sign": lambda x: float((x > 0) - (x < 0)),
    "min": min,
    "max": max,
    "^": math.pow,  # raises ValueError where ** would return a complex number
}


def _raise_to_power(base: Scalar, exponent: Scalar) -> Scalar:
    """With an integer exponent, the derivatives are exact at zero and cheap."""
    is_small = isinstance(exponent, float) and abs(exponent) <= MAX_INTEGER_EXPONENT
    return jnp.power(base, int(exponent) if is_small and exponent.is_integer() else exponent)


ARRAY_FUNCTIONS: FunctionTable = {
    **{name: getattr(jnp, name) for name in (*_SHARED_NAMES, "tanh", "atan2", "abs", "sign")},
    "min": jnp.minimum,
    "max": jnp.maximum,
    "^": _raise_to_power,
}
OPERATORS: dict[type, Callable[..., Scalar]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def validate_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ModelError(f"{name!r} cannot be a name in a formula. Rename it.")


def _compile_node(
    node: ast.expr, names: Collection[str], used_names: set[str], functions: FunctionTable
) -> Formula:
    def compile_call(function: Callable[..., Scalar], *operands: ast.expr) -> Formula:
        arguments = [_compile_node(operand, names, used_names, functions) for operand in operands]
        return lambda values: function(*(argument(values) for argument in arguments))

    match node:
        case ast.Constant(value=int() | float() as number):
            return lambda _: float(number)
        case ast.Name(id=name) if name in names:
            used_names.add(name)
            return operator.itemgetter(name)
        case ast.Name(id="pi"):
            return lambda _: math.pi
        case ast.Name(id=name):
            raise ModelError(f"{name!r} is not among the names {list(names)}.")
        case ast.BinOp(base, ast.Pow(), exponent):
            return compile_call(functions["^"], base, exponent)
        case ast.BinOp(left, binary_operator, right) if type(binary_operator) in OPERATORS:
            return compile_call(OPERATORS[type(binary_operator)], left, right)
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            return compile_call(OPERATORS[type(sign)], operand)
        case ast.Call(ast.Name(id=name), operands, []) if name in ARGUMENT_COUNTS:
            if len(operands) != ARGUMENT_COUNTS[name]:
                raise ModelError(f"{name} takes {ARGUMENT_COUNTS[name]} argument(s).")
            return compile_call(functions[name], *operands)
    raise ModelError(
        f"{ast.unparse(node)!r} is not allowed. Use numbers, names, pi, + - * / ^ and "
        f"{', '.join(ARGUMENT_COUNTS)}."
    )


def parse_formula(
    text: str,
    names: Collection[str],
    used_names: set[str],
    functions: FunctionTable = FLOAT_FUNCTIONS,
) -> Formula:
    """Return ``text`` as a function of the values of ``names``.

    The names that the formula reads are added to ``used_names``.
    """
    if len(text) > MAX_FORMULA_LENGTH:
        raise ModelError(f"a formula may have at most {MAX_FORMULA_LENGTH} characters.")
    source = " ".join(text.split()).replace("^", "**").replace("−", "-")
    try:
        return _compile_node(ast.parse(source, mode="eval").body, names, used_names, functions)
    except SyntaxError, RecursionError:
        raise ModelError(f"{text!r} is not a formula. Is a bracket or a * missing?") from None
