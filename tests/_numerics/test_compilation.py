"""The persistent compilation cache, in new processes."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from lgpomdp._numerics import compilation
from lgpomdp._numerics.compilation import jit_with_cache

PROGRAM = """
import jax, numpy
from lgpomdp._numerics.compilation import jit_with_cache

def double(x):
    return 2 * x

def square(x):
    return x * x

events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
values = jit_with_cache(double)(numpy.int32(3)), jit_with_cache(square)(numpy.int32(3))
print(*values, 2 - sum(event.endswith("backend_compile_duration") for event in events))
"""


def count_cache_hits(directory, variable="XDG_CACHE_HOME"):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=environment | {variable: str(directory)},
        capture_output=True,
        text=True,
    )
    assert process.stderr == ""
    *values, hit_count = map(int, process.stdout.split())
    assert values == [6, 9]
    return hit_count


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR"])
def test_truncated_entries_are_replaced_without_a_warning(tmp_path, variable):
    assert count_cache_hits(tmp_path, variable) == 0
    for size, entry in zip((0, 100), tmp_path.rglob("*-cache"), strict=True):
        os.truncate(entry, size)
    assert count_cache_hits(tmp_path, variable) == 0
    assert count_cache_hits(tmp_path, variable) == 2


def test_an_unusable_directory_is_skipped_without_a_warning(tmp_path):
    (tmp_path / "lgpomdp").write_text("a file")
    assert count_cache_hits(tmp_path) == 0


def test_a_tracing_error_propagates():
    def invert(x):
        return 1 / x if x.ndim else 1 / 0

    with pytest.raises(ZeroDivisionError):
        jit_with_cache(invert)(np.float32(2))
    assert jit_with_cache(invert)(jax.numpy.array([2.0])) == 0.5


def test_entries_are_keyed_by_the_program_and_the_oldest_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    functions = [lambda a, b: 2 * a, lambda a, b: 2 * b, lambda a, b: 3 * b]
    assert [jit_with_cache(function)(*np.float32([1, 5])) for function in functions[:2]] == [2, 10]
    entries = set(tmp_path.rglob("*-cache"))
    monkeypatch.setattr(compilation, "MAX_CACHE_BYTES", 1.5 * min(entries).stat().st_size)
    assert jit_with_cache(functions[2])(*np.float32([1, 5])) == 15
    (remaining,) = tmp_path.rglob("*-cache")
    assert remaining not in entries


def test_compilation_changes_no_setting_of_jax(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected = dict(jax.config.values)
    snapshots = []

    def take_snapshot(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            snapshots.append(dict(jax.config.values))

    jax.monitoring.register_event_duration_secs_listener(take_snapshot)
    try:
        assert jit_with_cache(lambda x: 7 * x)(np.float32(1)) == 7
    finally:
        jax.monitoring.unregister_event_duration_listener(take_snapshot)
    assert snapshots == [expected]


def test_the_output_of_a_loaded_executable_is_a_valid_argument(tmp_path, monkeypatch):
    def double(x):
        return 2 * x

    def reset_in_loop(x):
        return jax.lax.fori_loop(0, x[0].astype(int), lambda *_: jax.numpy.ones(2), x)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    _, loaded_output = (jit_with_cache(double)(jax.numpy.ones(2)) for _ in range(2))
    assert jit_with_cache(reset_in_loop)(loaded_output).tolist() == [1, 1]
