"""Every public function, method and command has a benchmark row."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("script", "table", "entry"),
    [
        ("jobs", "JOBS", "Result.save"),
        ("jobs", "JOBS", "Result.predict"),  # an inherited method
        ("jobs", "JOBS", "functional.run_kalman_filter"),  # a function of a public module
        ("commands", "COMMANDS", "sweep"),
    ],
)
def test_every_function_and_command_has_a_row(script, table, entry, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    module = importlib.import_module(script)
    assert module.find_missing_rows() == []
    monkeypatch.setattr(module, table, set(getattr(module, table)) - {entry})
    assert module.find_missing_rows() == [entry]
