"""A kernel pool kills the kernels that it started, and no others."""

import os
import subprocess
import sys
from contextlib import ExitStack

import nbformat
import psutil
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from projects import TIMEOUT, wait_until

from lgpomdp.publish.runs import execution
from lgpomdp.publish.runs.kernels import KernelPool

WAITING_CELL = """
import os, pathlib, time
pathlib.Path({directory!r}, f"kernel.{{os.getpid()}}").touch()
time.sleep({timeout})
"""


class UnrelatedKernelManager(KernelManager):
    @property
    def kernel_spec(self):
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")


def test_a_failure_kills_the_pools_kernel_but_not_an_unrelated_child_kernel(tmp_path, monkeypatch):
    code = WAITING_CELL.format(directory=str(tmp_path), timeout=TIMEOUT)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "", "language": "python"}
    monkeypatch.setattr(execution, "read_notebook", lambda chapter: notebook)
    with ExitStack() as stack:
        unrelated_manager = UnrelatedKernelManager(ip="127.0.0.1")
        unrelated_manager.start_kernel()
        stack.callback(unrelated_manager.shutdown_kernel, now=True)
        assert psutil.Process(unrelated_manager.provisioner.pid).ppid() == os.getpid()

        with pytest.raises(KeyboardInterrupt), KernelPool(1) as pool:
            future = pool.submit(execution.execute_chapter, "waiting", {}, pool=pool)
            (marker_path,) = wait_until(lambda: list(tmp_path.glob("kernel.*")))
            raise KeyboardInterrupt

        with pytest.raises(execution.ChapterError, match="was killed"):
            future.result(timeout=60)
        assert not psutil.pid_exists(int(marker_path.suffix[1:]))
        assert unrelated_manager.is_alive()


def test_a_kernel_that_starts_after_the_failure_is_killed():
    with pytest.raises(KeyboardInterrupt), KernelPool(1) as pool:
        raise KeyboardInterrupt
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]) as process:
        pool.register_kernel(process)
    assert process.returncode != 0
