"""A message names an argument in Python and an option on the command line."""

import copy
import pickle

import pytest

from lgpomdp.errors import (
    Argument,
    DataError,
    FileFormatError,
    InputError,
    Message,
    check_choice,
    check_count,
    check_positive,
    format_for_command_line,
)


def get_both_forms(message):
    return str(message), format_for_command_line(message)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (Argument("max_order"), ("max_order=", "--max-order")),
        (Argument("dates", "day-first"), ('dates="day-first"', "--dates day-first")),
        (Argument("order", 0), ("order=0", "--order 0")),
        (Argument("keep_faults", True), ("keep_faults=True", "--keep-faults")),
        (Argument("feedthrough", False), ("feedthrough=False", "--no-feedthrough")),
        (Argument("dt", option="step"), ("dt=", "--step")),
    ],
)
def test_argument_has_both_forms(argument, expected):
    assert get_both_forms(argument) == expected
    assert get_both_forms(pickle.loads(pickle.dumps(argument))) == expected


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_both_forms_survive_wrapping_and_copying(clone):
    advice = t"Pass {Argument('step')}"
    inner = clone(DataError(t"{'step='!r} has {1234.5:,.1f} rows. {advice}."))
    expected = (
        "log.csv: 'step=' has 1,234.5 rows. Pass step=.",
        "log.csv: 'step=' has 1,234.5 rows. Pass --step.",
    )
    assert type(inner) is DataError
    assert get_both_forms(clone(FileFormatError(t"log.csv: {inner}"))) == expected
    assert get_both_forms(clone(Message(t"log.csv: {inner}"))) == expected


@pytest.mark.parametrize("message", ["step=", DataError("step="), OSError("step=")])
def test_plain_text_is_unchanged(message):
    assert format_for_command_line(message) == "step="


@pytest.mark.parametrize(
    "check", [check_count, check_positive, lambda name, value: check_choice(name, value, "ab")]
)
def test_checks_accept_an_argument_as_the_name(check):
    with pytest.raises(InputError, match=r"^max_order must be") as caught:
        check(Argument("max_order"), -1)
    assert format_for_command_line(caught.value).startswith("--max-order must be")
