"""The context of the library's computations: float64 on the CPU."""

import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import jax
import scipy.linalg  # noqa: F401  ThreadpoolController sees only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

from .compilation import check_not_forked

# JAX's defaults that the library relies on, each with the context that restores it in one thread.
_DEFAULT_SETTINGS: dict[str, tuple[Callable, str | bool]] = {
    "jax_numpy_rank_promotion": (jax.numpy_rank_promotion, "allow"),
    "jax_numpy_dtype_promotion": (jax.numpy_dtype_promotion, "standard"),
    "jax_transfer_guard_host_to_device": (jax.transfer_guard_host_to_device, "allow"),
    "jax_transfer_guard_device_to_host": (jax.transfer_guard_device_to_host, "allow"),
    "jax_debug_nans": (jax.debug_nans, False),  # the optimiser rejects a trial that gives NaN
    "jax_debug_infs": (jax.debug_infs, False),
    "jax_disable_jit": (jax.disable_jit, False),
}

_thread_state = threading.local()


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _is_notebook_service(thread: threading.Thread) -> bool:
    """Whether ``thread`` is one of a Jupyter kernel's own, which run no user code."""
    return (
        type(thread).__module__.startswith(("ipykernel.", "IPython.", "zmq."))
        or hasattr(thread, "pydev_do_not_trace")  # ipykernel's mark on its other threads
        or thread.name.endswith("(_watch_pipe_fd)")
    )


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread: on matrices this small, its other threads only spin.

    OpenBLAS has one limit for the whole process. So it is left alone if another thread exists.
    """
    current = threading.current_thread()
    if getattr(_thread_state, "has_limit", False) or any(
        thread is not current and not _is_notebook_service(thread)
        for thread in threading.enumerate()
    ):
        yield
        return
    _thread_state.has_limit = True
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _thread_state.has_limit = False


@contextmanager
def numerical_context() -> Iterator[None]:
    """Compute in float64 on the CPU, with settings that no other thread can observe.

    Use it, as a context or a decorator, around a whole operation that returns NumPy arrays.
    """
    check_not_forked()
    with (
        _limit_blas_threads(),
        jax.enable_x64(True),
        jax.default_device("cpu"),
        ExitStack() as stack,
    ):
        for name, (override, value) in _DEFAULT_SETTINGS.items():
            if getattr(jax.config, name) not in (value, None):
                stack.enter_context(override(value))
        yield


def map_in_threads[Item, Value](
    function: Callable[[Item], Value], items: Iterable[Item]
) -> list[Value]:
    """Map on one thread per core, inside `numerical_context`. Compiled code releases the GIL.

    This is for the book's experiments, which own their process: it limits BLAS for all threads.
    """
    with (
        _get_blas_controller().limit(limits=1),
        warnings.catch_warnings(),
        ThreadPoolExecutor(os.process_cpu_count()) as pool,
    ):
        # SciPy's BFGS handles and filters this warning, but another thread can undo its filter.
        warnings.filterwarnings("ignore", category=RuntimeWarning, message=".*line search")
        return list(pool.map(numerical_context()(function), items))
