"""Error types, messages that name what their reader typed, and checks on scalar arguments.

A setting is an argument in Python and an option on the command line. A message names one by
interpolating an `Argument` into a template string::

    error = DataError(t"The mark is ambiguous. Pass {Argument('decimal', 'comma')}.")
    str(error)                      # 'The mark is ambiguous. Pass decimal="comma".'
    format_for_command_line(error)  # 'The mark is ambiguous. Pass --decimal comma.'

The command line calls `format_for_command_line` on every error and warning that it prints. For a
warning or a part of a message, ``Message(t"...")`` is a string that holds both forms. A class of
warnings does so by inheriting from `Message`.

Both forms survive pickling, and interpolation of a message or an error into another template
string, as in ``FileFormatError(t"{path}: {error}")``. An f-string or a method of `str` keeps only
the Python form. The ``name`` of each ``check_`` function may be an `Argument`.
"""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from string.templatelib import Template, convert
from typing import Self


class Message(str):
    """The Python form of a text, as a string that also holds the command-line form.

    :param text: A template string, another message, or a plain string.
    :param command_line_text: The command-line form, if it cannot be derived from ``text``.
    """

    command_line_text: str

    def __new__(cls, text: str | Template, command_line_text: str | None = None) -> Self:
        message = super().__new__(cls, _render_template(text))
        if command_line_text is None:
            command_line_text = format_for_command_line(text)
        message.command_line_text = command_line_text
        return message

    def __reduce__(self) -> tuple[Callable[..., str], tuple[object, ...], dict[str, object]]:
        # Bypasses __new__, whose parameters differ between subclasses.
        return str.__new__, (type(self), str(self)), vars(self)


class Argument(Message):
    """The name of a setting: ``step=`` in Python, and ``--step`` on the command line.

    :param name: The name of the Python argument.
    :param value: The value to show, if any. True and False make a flag: ``--stable``,
        ``--no-stable``.
    :param option: The name of the option without its dashes, if it is not ``name``.
    """

    name: str

    def __new__(cls, name: str, value: object = None, *, option: str | None = None) -> Self:
        option = option or name.replace("_", "-")
        if value is None:
            argument = super().__new__(cls, f"{name}=", f"--{option}")
        elif isinstance(value, bool):
            flag = f"--{option}" if value else f"--no-{option}"
            argument = super().__new__(cls, f"{name}={value}", flag)
        else:
            literal = f'"{value}"' if isinstance(value, str) else value
            argument = super().__new__(cls, f"{name}={literal}", f"--{option} {value}")
        argument.name = name
        return argument


def _render_template(text: str | Template, *, for_command_line: bool = False) -> str:
    if isinstance(text, str):
        return text
    parts = []
    for part in text:
        if isinstance(part, str):
            parts.append(part)
            continue
        value = part.value
        if isinstance(value, Template):
            value = Message(value)
        if for_command_line and isinstance(value, Message | InputError):
            value = format_for_command_line(value)
        parts.append(format(convert(value, part.conversion), part.format_spec))
    return "".join(parts)


def format_for_command_line(message: str | Template | BaseException) -> str:
    """Return the text of an error, warning or message, with options in place of arguments."""
    if isinstance(message, Template):
        return _render_template(message, for_command_line=True)
    if isinstance(message, InputError) and len(message.args) == 1:
        message = message.args[0]
    return message.command_line_text if isinstance(message, Message) else str(message)


class InputError(ValueError):
    """An argument is invalid. The message names the cause and its location.

    :param message: The text, as a string or a template string.
    """

    def __init__(self, message: str | Template = "") -> None:
        super().__init__(Message(message) if isinstance(message, Template) else message)


class ModelError(InputError):
    """A model or prior is malformed, or lacks a property that the operation requires."""


class DataError(InputError):
    """Outputs or inputs have the wrong shape or contain invalid values."""


class NoTransformError(InputError):
    """No similarity transform maps one model to the other."""


class FileFormatError(InputError):
    """A file is corrupt, of another type, or written by a newer release."""


def _format_subject(name: str) -> str:
    """Drop the ``=`` of an `Argument` that is the subject of a sentence."""
    return Message(name.name, name.command_line_text) if isinstance(name, Argument) else name


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """Return ``value`` if it is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            t"{_format_subject(name)} must be a whole number of at least {minimum}, not {value!r}."
        )
    return int(value)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """Return ``value`` if it is finite and positive, or zero if ``or_zero`` is set."""
    if not isinstance(value, bool) and isinstance(value, Real):
        number = float(value)
        if math.isfinite(number) and (number > 0 or (or_zero and number == 0)):
            return number
    sign = "zero or a positive" if or_zero else "a positive"
    raise InputError(t"{_format_subject(name)} must be {sign} finite number, not {value!r}.")


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    """Return ``value`` if it is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(t"{_format_subject(name)} must be one of {listed}, not {value!r}.")
    return value
