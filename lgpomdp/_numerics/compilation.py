"""``jax.jit`` with the executables kept on disk for later processes.

JAX's own persistent cache can be enabled only for the whole process, and never replaces a damaged
entry. So functions are compiled ahead of time, and stored under a hash of their lowered program.
"""

import functools
import hashlib
import inspect
import operator
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from compression import zstd
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import jax
import jaxlib.xla_client
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

MAX_CACHE_BYTES = 2**29
MAX_LOADED_EXECUTABLES = 512  # for each function
# At its default level, 3, LLVM unrolls a loop over a few dozen sequences into scalar instructions.
# At level 2 it vectorises most of them.
SHORT_LOOP_OPTIONS = {"xla_backend_optimization_level": 2}

type CompilerOptions = Mapping[str, str | int]

_get_array_type = operator.attrgetter("shape", "dtype")
_compiling_process_ids: set[int] = set()  # a forked process inherits its parent's


def check_not_forked() -> None:
    if _compiling_process_ids and os.getpid() not in _compiling_process_ids:
        raise RuntimeError(
            "This process was forked after lgpomdp had used JAX, whose threads do not survive a "
            "fork, so the call would hang. Use multiprocessing.get_context('spawn') or "
            "'forkserver'."
        )


@contextmanager
def _defer_signals() -> Iterator[None]:
    """An interrupt abandons XLA's compiler thread, which then crashes the exiting process."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        and callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _get_entry_path(name: str, lowered: Lowered, options: CompilerOptions) -> Path:
    """The key covers the program, the compiler's version and flags, and the processor."""
    topology = jaxlib.xla_client.get_topology_for_devices(jax.devices("cpu"))
    versions = jax.__version__, jaxlib.__version__
    flags = os.environ.get("XLA_FLAGS"), options
    key = lowered.as_text(), versions, flags, topology.fingerprint()
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    root = jax.config.values["jax_compilation_cache_dir"] or platformdirs.user_cache_path()
    return Path(root, "lgpomdp", "executables", f"{name.strip('<>')}-{digest}-cache")


def _write_entry(path: Path, content: bytes) -> None:
    """Write atomically, and evict the oldest entries beyond `MAX_CACHE_BYTES`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: True}))
    Path(file.name).replace(path)
    entries = [(entry.stat(), entry) for entry in path.parent.iterdir()]
    total_bytes = 0
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        total_bytes += status.st_size
        if total_bytes > MAX_CACHE_BYTES:
            entry.unlink(missing_ok=True)


def _compile_program(lowered: Lowered, options: CompilerOptions) -> Compiled:
    """The options affect only speed, so they are dropped if this version of XLA rejects them."""
    if options:
        with suppress(jax.errors.JaxRuntimeError):
            return lowered.compile(dict(options))
    return lowered.compile()


def _load_or_compile(name: str, lowered: Lowered, options: CompilerOptions) -> Compiled:
    """A damaged entry is replaced, and a directory that cannot be written is skipped."""
    _compiling_process_ids.add(os.getpid())
    path = _get_entry_path(name, lowered, options)
    with suppress(OSError, EOFError, zstd.ZstdError):
        content = zstd.decompress(path.read_bytes())
        device = jax.devices("cpu")[0]
        return deserialize_and_load(content, lowered.in_tree, lowered.out_tree, "cpu", [device])
    compiled = _compile_program(lowered, options)
    with suppress(OSError):
        _write_entry(path, serialize(compiled)[0])
    return compiled


def _make_abstract_array(array: object) -> jax.ShapeDtypeStruct:
    """Drop the layout. In JAX 0.12 a loaded executable's outputs have one that breaks tracing."""
    abstract = jax.typeof(array)
    return jax.ShapeDtypeStruct(abstract.shape, abstract.dtype, weak_type=abstract.weak_type)


def jit_with_cache[Function: Callable[..., object]](
    function: Function,
    *,
    static_argnames: str | Sequence[str] = (),
    donate_argnames: Sequence[str] = (),
    compiler_options: CompilerOptions | None = None,
) -> Function:
    """Compile ``function`` for the CPU. The result takes concrete arrays, and cannot be traced.

    Static parameters come last. The others are passed by position, and hold no Python scalars.
    """
    static_names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    names = inspect.signature(function).parameters
    dynamic_count = next((i for i, name in enumerate(names) if name in static_names), sys.maxsize)
    # With unused arguments kept, the program's text determines the calling convention.
    jitted = jax.jit(
        function, static_argnames=static_argnames, donate_argnames=donate_argnames, keep_unused=True
    )
    executables: dict[object, Compiled] = {}
    lock = threading.Lock()

    @functools.wraps(function)
    def call(*args: object, **static: Hashable) -> object:
        arrays = args[:dynamic_count]
        leaves, structure = jax.tree.flatten(arrays)
        key = structure, args[dynamic_count:], *static.items(), *map(_get_array_type, leaves)
        if (executable := executables.get(key)) is None:
            with lock:
                if key not in executables:
                    if len(executables) >= MAX_LOADED_EXECUTABLES:
                        del executables[next(iter(executables))]
                    abstract_arrays = jax.tree.map(_make_abstract_array, arrays)
                    lowered = jitted.lower(*abstract_arrays, *args[dynamic_count:], **static)
                    with _defer_signals():
                        executables[key] = _load_or_compile(
                            function.__name__, lowered, compiler_options or {}
                        )
                executable = executables[key]
        return executable(*arrays)

    return cast(Function, call)
