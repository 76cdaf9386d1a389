"""The options that control how a file is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import Argument, InputError, check_choice, check_positive

_CHOICES = {
    "decimal": ("point", "comma"),
    "dates": ("day-first", "month-first", "year-first"),
    "empty_rows": ("skip", "missing"),
    "missing_inputs": ("hold", "interpolate"),
}


def replace_surrogates(text: str) -> str:
    """Decode as UTF-8 the bytes of an argument or file name that the locale could not decode."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


@dataclass(frozen=True)
class Reading:
    """The columns to read, and the settings that resolve an ambiguous file.

    Each field corresponds to the option of ``lgpomdp fit`` with the same name.

    :ivar outputs: The names of the output columns, or one name. In a file with no header, the
        columns are named ``"1"``, ``"2"`` and so on.
    :ivar inputs: The names of the input columns, or one name.
    :ivar time: The name of the column of times or dates. If None, rows are consecutive samples.
    :ivar step: The time step, in seconds for dates. If None, it is estimated from ``time``.
    :ivar decimal: The decimal mark, ``"point"`` or ``"comma"``. Detected if None.
    :ivar dates: ``"day-first"``, ``"month-first"`` or ``"year-first"``. Detected if None.
    :ivar empty_rows: Without ``time``, whether to ``"skip"`` an empty row or to read it as a
        ``"missing"`` sample.
    :ivar missing_inputs: Whether to ``"hold"`` or ``"interpolate"`` an input in the rows that
        lack it. If None, a missing input is an error.
    :ivar keep_faults: Whether to keep sentinel values, spikes and stuck values unmasked.
    :ivar encoding: The text encoding. If None, UTF-8, UTF-16 or Windows-1252 is detected.
    :raises InputError: If a field is invalid.
    """

    outputs: Sequence[str]
    inputs: Sequence[str] = ()
    time: str | None = None
    step: float | None = None
    decimal: str | None = None
    dates: str | None = None
    empty_rows: str | None = None
    missing_inputs: str | None = None
    keep_faults: bool = False
    encoding: str | None = None

    def __post_init__(self) -> None:
        for field in ("outputs", "inputs"):
            names = getattr(self, field)
            names = [names] if isinstance(names, str) else names
            object.__setattr__(self, field, tuple(map(replace_surrogates, names)))
        object.__setattr__(self, "time", self.time and replace_surrogates(self.time))
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except LookupError, ValueError:
            raise InputError(
                t"{Argument('encoding', self.encoding)} is not a text encoding, such as utf-16 or "
                t"cp1252."
            ) from None
        if not self.outputs:
            raise InputError(t"Name at least one column with {Argument('outputs')}.")
        if not all(name.strip() for name in self.columns):
            raise InputError(f"One of the column names {list(self.columns)} is empty.")
        if self.step is not None:
            check_positive(Argument("step"), self.step)
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(Argument(name), value, choices)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the outputs, then the inputs, then the time column if there is one."""
        return (*self.outputs, *self.inputs, *([] if self.time is None else [self.time]))
