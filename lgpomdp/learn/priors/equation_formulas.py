"""The equations of a nonlinear prior as formulas, which a prior file and a saved result hold."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence

import jax.numpy as jnp
from jaxtyping import Array

from ..._storage.documents import Record
from ...errors import ModelError
from ...nonlinear.equations import UserFunction
from .formulas import ARRAY_FUNCTIONS, Formula, parse_formula, validate_name

MAX_DEFINITION_COUNT = 200


class EquationFormulas(Record):
    """Part of a saved result's format: add a field only with a default.

    :ivar definitions: Intermediate quantities. Each may use those before it.
    """

    dynamics: list[str]
    outputs: list[str]
    definitions: dict[str, str]


def _normalise_names(names: Collection[str]) -> list[str]:
    """Python's parser applies the same normalisation to the names in a formula."""
    return [unicodedata.normalize("NFKC", name) for name in names]


def compile_equations(
    formulas: EquationFormulas,
    states: Sequence[str],
    inputs: Sequence[str],
    parameters: Collection[str],
) -> tuple[UserFunction, UserFunction]:
    """Return the dynamics function and the output function.

    :raises ModelError: If a formula or a name is invalid, or no formula uses a parameter.
    """
    if len(formulas.dynamics) != len(states):
        raise ModelError(
            f"dynamics has {len(formulas.dynamics)} formula(s), but states has {len(states)} names."
        )
    if not formulas.outputs:
        raise ModelError("outputs must have at least one formula.")
    if len(formulas.definitions) > MAX_DEFINITION_COUNT:
        raise ModelError(f"there may be at most {MAX_DEFINITION_COUNT} definitions.")
    signal_names = _normalise_names([*states, *inputs])
    defined_names = _normalise_names(formulas.definitions)
    names = [*signal_names, *parameters]
    for name in (all_names := [*names, *defined_names]):
        validate_name(name)
        if all_names.count(name) > 1:
            raise ModelError(f"{name!r} names more than one state, input, parameter or definition.")
    used_names: set[str] = set()

    def parse(location: str, text: str) -> Formula:
        try:
            return parse_formula(text, names, used_names, ARRAY_FUNCTIONS)
        except ModelError as cause:
            raise ModelError(f"{location}: {cause}") from None

    definitions = {}
    for name, text in zip(defined_names, formulas.definitions.values(), strict=True):
        definitions[name] = parse(f"the definition of {name}", text)
        names.append(name)

    def build_function(key: str, texts: list[str]) -> UserFunction:
        entries = [parse(f"{key}[{index}]", text) for index, text in enumerate(texts)]

        def evaluate(x: Array, u: Array, p: Mapping[str, Array]) -> Array:
            values = dict(zip(signal_names, [*x, *u], strict=True)) | dict(p)
            for name, definition in definitions.items():
                values[name] = definition(values)
            return jnp.array([entry(values) for entry in entries])

        evaluate.__name__ = key
        return evaluate

    dynamics = build_function("dynamics", formulas.dynamics)
    outputs = build_function("outputs", formulas.outputs)
    for name in parameters:
        if name not in used_names:
            raise ModelError(f"no formula uses the parameter {name!r}.")
    return dynamics, outputs
