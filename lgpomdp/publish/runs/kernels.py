"""The Jupyter kernels that execute chapters, and a thread pool that owns them."""

import os
import secrets
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import TracebackType
from typing import Any

import zmq
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec

KERNEL_OPTIONS = ("--IPKernelApp.log_level=ERROR", "--HistoryManager.enabled=False")


class KernelPool(ThreadPoolExecutor):
    """A thread pool that kills the kernels of its tasks if its ``with`` block raises.

    Threads suffice, because each chapter runs in its own kernel process.
    """

    def __init__(self, thread_count: int) -> None:
        super().__init__(thread_count)
        self._kernel_lock = threading.Lock()
        self._kernels: list[subprocess.Popen[bytes]] = []
        self._is_aborted = False

    def register_kernel(self, process: subprocess.Popen[bytes]) -> None:
        """Take ownership of a kernel. It is killed at once if the pool was already aborted."""
        with self._kernel_lock:
            self._kernels = [kernel for kernel in self._kernels if kernel.returncode is None]
            self._kernels.append(process)
            if self._is_aborted:
                process.kill()

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.shutdown()
            return
        self.shutdown(wait=False, cancel_futures=True)
        with self._kernel_lock:
            self._is_aborted = True
            for kernel in self._kernels:
                kernel.kill()


class ChapterKernelManager(AsyncKernelManager):
    """Starts this interpreter with this ``sys.path``, ignoring Jupyter's ``python3`` kernelspec."""

    pool: KernelPool | None = None

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        # A TCP port is chosen before the kernel binds it, so concurrent kernels can collide.
        if zmq.has("ipc"):
            self.transport = "ipc"
            self.ip = str(Path(tempfile.gettempdir(), f"lgpomdp-{secrets.token_hex(8)}"))

    @property
    def kernel_spec(self) -> KernelSpec:
        launcher = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(
            argv=[*launcher, *KERNEL_OPTIONS],
            env={
                "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
                "OPENBLAS_NUM_THREADS": "1",  # there is a kernel on each core
            },
            language="python",
        )

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        await super().start_kernel(**options)
        if self.pool is not None:
            self.pool.register_kernel(self.provisioner.process)  # type: ignore[union-attr]


def make_kernel_manager_class(owner: KernelPool | None) -> type[ChapterKernelManager]:
    """A manager class whose kernels belong to ``owner``. nbclient takes only a class."""

    class PooledKernelManager(ChapterKernelManager):
        pool = owner

    return PooledKernelManager
