"""The prior file: a short TOML document.

Every later release must read these files, so add keys but never change the meaning of one.
"""

import codecs
import itertools
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from ..._storage.documents import Record, describe_validation_error
from ..._typing import FloatArray, PathLike
from ...errors import FileFormatError, InputError, ModelError, check_positive
from . import AnyPrior
from .equation_formulas import EquationFormulas, compile_equations
from .formulas import Formula, parse_formula, validate_name
from .matrix import Prior
from .nonlinear import NonlinearPrior
from .physical import Parameter, PhysicalPrior
from .time_step import validate_time_step

MEAN_KEYS = ("A", "B", "C", "D", "state_offset", "output_offset")
STD_KEYS = tuple(f"{name}_std" for name in MEAN_KEYS)
ARRAY_KEYS = (*MEAN_KEYS, "W", "V", *STD_KEYS)
MAX_FILE_SIZE = 2**20  # bytes


class ParameterRecord(Record):
    mean: float
    std: float
    positive: bool | None = None
    per_file: bool = False


class PriorSettings(BaseModel):
    """The keys of the file other than the arrays."""

    model_config = ConfigDict(allow_inf_nan=False)

    time: Literal["continuous", "discrete"]
    step: PositiveFloat | None = None
    states: list[str] | None = None
    parameters: dict[str, ParameterRecord] = {}

    def build_parameters(self) -> dict[str, Parameter]:
        return {
            name: Parameter(record.mean, record.std, record.positive, record.per_file)
            for name, record in self.parameters.items()
        }


class NonlinearSettings(PriorSettings):
    """All keys of a file that has ``dynamics``."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    states: list[str]
    inputs: list[str] = []
    dynamics: list[str]
    outputs: list[str]
    definitions: dict[str, str] = {}
    x0: float | list[float] = 0.0
    x0_std: float | list[float] | None = None
    input_interpolation: Literal["hold", "linear", "cubic"] = "hold"
    W: float | list[list[float]] | None = None
    V: float | list[list[float]] | None = None


def _parse_settings[S: PriorSettings](
    content: dict[str, object], schema: type[S], array_keys: tuple[str, ...] = ()
) -> S:
    valid_keys = (*schema.model_fields, *array_keys)
    if not content.keys() & {"A", "dynamics"}:
        for table, key in itertools.product(("parameters", "definitions"), ("A", "dynamics")):
            if isinstance(entries := content.get(table), dict) and key in entries:
                raise ModelError(f"{key} must come before the line [{table}].")
    for key in content:
        if key not in valid_keys:
            kind = "linear prior, which has no dynamics" if array_keys else "nonlinear prior"
            raise ModelError(f"{key!r} is not a key of a {kind}. They are {', '.join(valid_keys)}.")
    if "time" not in content:
        raise ModelError('the key time is missing. Write time = "continuous" or time = "discrete".')
    parameters = content.get("parameters", {})
    if isinstance(parameters, dict):
        parameters = {  # Python's parser applies the same normalisation to names in formulas
            unicodedata.normalize("NFKC", name): (
                value if isinstance(value, dict) else {"mean": value, "std": 0}
            )
            for name, value in parameters.items()
        }
    settings = schema.model_validate(content | {"parameters": parameters})
    for name in settings.parameters:
        validate_name(name)
    return settings


def _parse_array(
    key: str, value: object, settings: PriorSettings, used_names: set[str]
) -> Callable[[Mapping[str, float]], FloatArray]:
    """Return the array ``key`` as a function of the parameter values."""
    entries = np.array(value, dtype=object)
    means = {name: parameter.mean for name, parameter in settings.parameters.items()}
    formulas: list[Formula] = []
    for index, entry in np.ndenumerate(entries):
        if isinstance(entry, list):
            raise ModelError(f"the rows of {key} differ in length.")
        try:
            if isinstance(entry, bool):
                raise ModelError(f"{entry} is not a number.")
            formulas.append(parse_formula(str(entry), means, used_names))
            formulas[-1](means)
        except (ValueError, ArithmeticError) as cause:
            raise ModelError(f"{key}{list(index) or ''}: {cause}") from None
    return lambda values: np.reshape([formula(values) for formula in formulas], entries.shape)


def _build_physical_prior(
    arrays: Mapping[str, object], settings: PriorSettings, dt: float | None
) -> PhysicalPrior:
    for key in arrays:
        if key in STD_KEYS:
            raise ModelError(
                f"{key} needs discrete time and no parameters, W or V. Otherwise, write a "
                "parameter into each uncertain entry."
            )
    used_names: set[str] = set()
    functions = {
        key: _parse_array(key, value, settings, used_names) for key, value in arrays.items()
    }
    for name in settings.parameters:
        if name not in used_names:
            raise ModelError(f"no formula uses the parameter {name!r}.")
    return PhysicalPrior(
        lambda **values: {key: function(values) for key, function in functions.items()},
        settings.build_parameters(),
        time=settings.time,
        dt=dt,
        states=settings.states,
    )


def _build_matrix_prior(arrays: Mapping[str, object], settings: PriorSettings) -> Prior:
    means = {
        key: _parse_array(key, arrays[key], settings, set())({})
        for key in MEAN_KEYS
        if key in arrays
    }
    # Prior reports a missing A or C, and validates the stds.
    arguments: dict[str, Any] = {"A": None, "C": None, **arrays, **means}
    return Prior(**arguments, states=settings.states)


def _build_nonlinear_prior(settings: NonlinearSettings, dt: float | None) -> NonlinearPrior:
    formulas = EquationFormulas(
        dynamics=settings.dynamics, outputs=settings.outputs, definitions=settings.definitions
    )
    prior = NonlinearPrior(
        *compile_equations(formulas, settings.states, settings.inputs, settings.parameters),
        settings.build_parameters(),
        time=settings.time,
        states=settings.states,
        x0=settings.x0,
        x0_std=settings.x0_std,
        dt=dt,
        input_interpolation=settings.input_interpolation,
        inputs=settings.inputs,
        W=settings.W,
        V=settings.V,
    )
    prior.formulas = formulas
    return prior


def _build_prior(content: dict[str, object], dt: float | None) -> AnyPrior:
    prior: AnyPrior
    settings: PriorSettings
    if "dynamics" in content:
        settings = _parse_settings(content, NonlinearSettings)
        prior = _build_nonlinear_prior(settings, dt or settings.step)
    else:
        settings = _parse_settings(content, PriorSettings, ARRAY_KEYS)
        arrays = {key: content[key] for key in ARRAY_KEYS if key in content}
        if settings.parameters or settings.time == "continuous" or arrays.keys() & {"W", "V"}:
            prior = _build_physical_prior(arrays, settings, dt or settings.step)
        else:
            prior = _build_matrix_prior(arrays, settings)
    prior.expected_dt = settings.step
    validate_time_step(prior, dt)
    return prior


def _read_text(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        content = file.read(MAX_FILE_SIZE + 1)
    if len(content) > MAX_FILE_SIZE:
        raise FileFormatError(
            f"{path} is too long for a prior: the limit is {MAX_FILE_SIZE:,} bytes."
        )
    # Windows PowerShell writes UTF-16 with a byte-order mark, which is unambiguous.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as cause:
        line_number = cause.object.count(b"\n", 0, cause.start) + 1
        raise FileFormatError(
            f"The prior {path} is not valid UTF-8 in line {line_number}. Save it with the "
            "encoding UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load_prior(path: PathLike, dt: float | None = None) -> AnyPrior:
    """Read a prior from a TOML file.

    :param path: The file, in UTF-8. The user manual lists its keys.
    :param dt: The time step of the data. By default it is the file's ``step``, and without that
        it is set by `fit`.
    :returns: A `NonlinearPrior` if the file has ``dynamics``, a `PhysicalPrior` if it has
        parameters, ``W``, ``V`` or continuous time, and otherwise a `Prior`.
    :raises FileFormatError: If the file is not UTF-8 or not TOML.
    :raises ModelError: If its content is invalid, or ``dt`` contradicts its ``step``.
    """
    dt = None if dt is None else check_positive("dt", dt)
    text = _read_text(path)
    try:
        return _build_prior(tomllib.loads(text), dt)
    except (tomllib.TOMLDecodeError, RecursionError) as cause:
        raise FileFormatError(
            f"The prior {path} is not valid TOML: {cause}. A formula needs quotation marks."
        ) from None
    except ValidationError as cause:
        raise ModelError(f"In the prior {path}: {describe_validation_error(cause)}.") from None
    except InputError as cause:
        raise ModelError(f"In the prior {path}: {cause}") from None
