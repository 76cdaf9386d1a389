"""The warnings that a log carries."""

from collections.abc import Iterable

from ..errors import Message, format_for_command_line
from ..verdict import CodedWarning, WarningCode
from .options import replace_surrogates

MAX_FILE_NOTES = 20


def _make_note(message: str) -> CodedWarning:
    """Make the file names in ``message`` printable. A plain message gets the code READING."""
    text = Message(
        replace_surrogates(message), replace_surrogates(format_for_command_line(message))
    )
    if isinstance(message, CodedWarning):
        return CodedWarning(text, message.code, **message.fields)
    return CodedWarning(text, WarningCode.READING)


def collect_notes(
    warnings: Iterable[CodedWarning], file_notes: list[str]
) -> tuple[CodedWarning, ...]:
    """All ``warnings``, on which verdicts depend, and then the first few ``file_notes``.

    The notes of many files would otherwise obscure the warnings of a fit.
    """
    if (excess_count := len(file_notes) - MAX_FILE_NOTES) > 0:
        file_notes = [*file_notes[:MAX_FILE_NOTES], f"{excess_count:,} more notes are omitted."]
    return tuple(map(_make_note, [*warnings, *file_notes]))
