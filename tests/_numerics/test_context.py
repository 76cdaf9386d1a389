import os
import signal
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
import scipy.optimize
from plants import simulate_data

import lgpomdp as lg
from lgpomdp._numerics.context import map_in_threads

INTERRUPT = """
import os, signal, threading, jax
signal.signal(signal.SIGINT, signal.default_int_handler)
timer = threading.Timer(0.1, os.kill, [os.getpid(), {signal_number}])
def start_timer(event, *_, **__):
    if event.endswith("jaxpr_to_mlir_module_duration") and timer.ident is None:
        timer.start()
jax.monitoring.register_event_duration_secs_listener(start_timer)
"""


def test_threads_hide_only_the_line_search_warnings_that_scipy_means_to_hide():
    def search(_):
        return scipy.optimize.line_search(lambda x: x, lambda _: 1.0, 0.0, 1.0)[0]

    with pytest.warns(RuntimeWarning, match="line search"):
        search(0)
    with warnings.catch_warnings(action="error"):
        assert map_in_threads(search, range(2)) == [None, None]
        with pytest.raises(RuntimeWarning, match="overflow"):
            map_in_threads(lambda text: warnings.warn(text, RuntimeWarning, 1), ["overflow"])


def run_python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code], stderr=subprocess.PIPE, text=True, **options
    )


def test_a_forked_process_fails_at_once():
    code = """
import multiprocessing, lgpomdp as lg
arguments = lg.Model(A=0.5, C=1, W=1, V=1), [1.0, 2.0]
lg.log_likelihood(*arguments)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(lg.log_likelihood, arguments).get(timeout=100)
"""
    assert "RuntimeError: This process was forked" in run_python(code).communicate()[1]


def test_strict_jax_settings_do_not_reach_a_fit():
    y, u = simulate_data()
    expected = lg.fit(y, u, order=2).model
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
        jax.debug_nans(True),
    ):
        assert lg.fit(y, u, order=2).model == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_compilation_ends_the_command_cleanly(tmp_path, signal_number):
    np.savetxt(tmp_path / "log.csv", simulate_data()[0], header="y")
    code = f"""
import sys, lgpomdp.cli
{INTERRUPT.format(signal_number=signal_number)}
sys.argv[1:] = "fit log.csv --outputs y --out out".split()
lgpomdp.cli.main()
"""
    process = run_python(code, cwd=tmp_path, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert not (tmp_path / "out").exists()


def test_an_interrupt_during_compilation_ends_a_script_cleanly(tmp_path):
    code = f"""
import numpy, lgpomdp as lg
{INTERRUPT.format(signal_number=signal.SIGINT)}
lg.fit(numpy.random.default_rng(0).normal(size=300))
"""
    process = run_python(code, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    assert process.communicate()[1].endswith("KeyboardInterrupt\n")
    assert process.returncode == -signal.SIGINT


def test_blas_is_limited_only_if_no_other_thread_exists():
    code = """
import threading, threadpoolctl
from lgpomdp._numerics.context import numerical_context

def get_limits():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info()}

threadpoolctl.threadpool_limits(2)
with numerical_context(), numerical_context():
    assert get_limits() == {1}
assert get_limits() == {2}
threading.Thread(target=threading.Event().wait, daemon=True).start()
with numerical_context():
    assert get_limits() == {2}
"""
    process = run_python(code)
    assert (process.communicate()[1], process.returncode) == ("", 0)
