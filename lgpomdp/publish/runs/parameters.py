"""A chapter's parameters, parsed from its ``parameters`` cell without executing it.

Each line of the cell has a default, the allowed values and a description::

    seeds = 10  # 1 to 100: paired seeds for each method
    weights = [0.0, 1.0]  # 0 to 1e6: the weights to compare
    start = "prior"  # prior or random: where the optimiser starts
"""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from ...errors import InputError
from ..results import ParameterValue, ParameterValues
from ..sources import read_chapter

CELL_PATTERN = re.compile(r"^:tags: \[parameters\b[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMENT_PATTERN = re.compile(r"  # (\S+ to \S+|\S+(?: or \S+)+): (.+)$")
MAX_LIST_LENGTH = 12
MAX_RUN_COUNT = 10_000


class Parameter(NamedTuple):
    """One line of a ``parameters`` cell."""

    name: str
    default: ParameterValue
    allowed_values: str  # "LOW to HIGH", or "A or B or ..."
    description: str

    @property
    def element_type(self) -> type:
        """The type of the default, or of its elements if it is a list."""
        return type(self.default[0] if isinstance(self.default, list) else self.default)

    def describe_constraint(self) -> str:
        """Describe the allowed values for an error message or a listing."""
        prefix = {int: "an integer from ", float: "a number from "}.get(self.element_type, "")
        constraint = prefix + self.allowed_values
        if isinstance(self.default, list):
            return f"up to {MAX_LIST_LENGTH} distinct comma-separated values, each {constraint}"
        return constraint

    def _build_element_annotation(self) -> Any:
        if self.element_type is str:
            return Literal[tuple(self.allowed_values.split(" or "))]
        low, high = (self.element_type(float(text)) for text in self.allowed_values.split(" to "))
        return Annotated[self.element_type, Field(ge=low, le=high)]

    def parse_value(self, text: str) -> ParameterValue:
        """Convert and validate a command-line value."""
        is_list = isinstance(self.default, list)
        tokens = [item.strip(" '\"") for item in text.strip("[]").split(",")] if is_list else [text]
        adapter: TypeAdapter[float | str] = TypeAdapter(self._build_element_annotation())
        try:
            values = [adapter.validate_python(token) for token in tokens]
        except ValidationError:
            values = []
        if not 1 <= len(set(values)) == len(values) <= MAX_LIST_LENGTH:
            raise InputError(
                f"{self.name} cannot be {text!r}: expected {self.describe_constraint()}."
            )
        return values if is_list else values[0]


def read_parameters(chapter: str) -> dict[str, Parameter]:
    """The parameters of ``chapter``, by name."""
    source = "".join(CELL_PATTERN.findall(read_chapter(chapter)))
    parameters = {}
    for statement in ast.parse(source).body:
        line = source.splitlines()[(statement.end_lineno or 1) - 1]
        comment = COMMENT_PATTERN.search(line)
        if not (isinstance(statement, ast.Assign) and comment):
            raise InputError(f"{chapter}: {line!r} is not 'name = value  # allowed: description'.")
        name = ast.unparse(statement.targets[0])
        parameters[name] = Parameter(name, ast.literal_eval(statement.value), *comment.groups())
    return parameters


def describe_parameters(chapter: str) -> str:
    """The output of ``lgpomdp parameters``."""
    lines = [
        f"  {name} = {parameter.default!r}: {parameter.description} "
        f"({parameter.describe_constraint()})"
        for name, parameter in read_parameters(chapter).items()
    ]
    return "\n".join([f"The parameters of {chapter}:", *(lines or ["  none"])])


def parse_overrides(chapter: str, pairs: Iterable[tuple[str, str]]) -> dict[str, ParameterValue]:
    """Convert the ``-p NAME VALUE`` pairs. An error lists the chapter's parameters."""
    parameters = read_parameters(chapter)
    overrides = {}
    try:
        for name, text in pairs:
            if name not in parameters:
                raise InputError(f"{chapter} has no parameter {name!r}.")
            if name in overrides:
                raise InputError(f"{name} is given twice.")
            overrides[name] = parameters[name].parse_value(text)
    except InputError as error:
        raise InputError(f"{error}\n{describe_parameters(chapter)}") from None
    return overrides


def parse_grid(
    chapter: str, grid_pairs: Sequence[tuple[str, str]], fixed_pairs: Sequence[tuple[str, str]]
) -> list[ParameterValues]:
    """Return the overrides of each run of a sweep, from its ``-g`` and ``-p`` pairs.

    A ``-g`` value is split at semicolons if it has any, and otherwise at commas.
    """
    if not grid_pairs:
        raise InputError(
            f"A sweep needs at least one -g NAME V1,V2,...\n{describe_parameters(chapter)}"
        )
    fixed_overrides = parse_overrides(chapter, fixed_pairs)
    axes: dict[str, list[ParameterValue]] = {}
    for name, text in grid_pairs:
        if name in axes or name in fixed_overrides:
            raise InputError(f"{name} is given twice.")
        tokens = text.split(";" if ";" in text else ",")
        values = [parse_overrides(chapter, [(name, token)])[name] for token in tokens]
        axes[name] = list({repr(value): value for value in values}.values())  # without duplicates
    run_count = math.prod(map(len, axes.values()))
    if run_count > MAX_RUN_COUNT:
        raise InputError(
            f"The -g values give {run_count:,} runs; a sweep may have at most {MAX_RUN_COUNT:,}."
        )
    points = itertools.product(*axes.values())
    return [dict(zip(axes, point, strict=True)) | fixed_overrides for point in points]
