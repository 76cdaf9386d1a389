"""Sweeps on local threads, and on a Dask scheduler and workers in separate processes."""

import json
import signal
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest
from projects import TIMEOUT, Project, wait_until

from lgpomdp.publish import provenance
from lgpomdp.publish.runs.cluster import WorkerMismatchError, execute_run
from lgpomdp.systems import datasets

WAITING_SWEEP = ("sweep", "similarity", "-g", "mode", "run,wait", "--out", "out")


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path / "project")


def list_process_tree(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def kill_process_tree(process):
    if process.poll() is None:
        for member in list_process_tree(process):
            member.kill()
        process.communicate()


def test_a_failed_run_does_not_stop_the_others(project):
    arguments = ("sweep", "similarity", "-g", "pole", "0,1.5,0.5", "--out", "out")
    assert "1 of 3 run(s) failed" in project.run_command(*arguments, exit_code=1)
    table = pd.read_csv(project.root / "out/sweep.csv")
    assert list(table.status) == ["done", "failed", "done"]
    assert list(table.variance.dropna()) == pytest.approx([1200, 1600])
    assert "pole must be stable" in table.error[1]
    assert (project.root / "out/sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_worker_rejects_different_code_and_missing_data(monkeypatch):
    monkeypatch.setattr(datasets, "is_available", lambda name: False)
    with pytest.raises(WorkerMismatchError, match="differs from the one that started"):
        execute_run("real-data", {}, provenance.hash_chapter("model"), ["revs", "tclab"])
    with pytest.raises(WorkerMismatchError, match="lacks the revs data"):
        execute_run("real-data", {}, provenance.hash_chapter("real-data"), ["tclab"])


def test_an_interrupted_sweep_resumes_and_listens_only_on_loopback(project, tmp_path):
    resume_file = tmp_path / "resume"
    with ExitStack() as stack:
        process = project.start_command(*WAITING_SWEEP, RESUME_FILE=str(resume_file))
        stack.callback(kill_process_tree, process)
        (results_path,) = wait_until(lambda: list((project.root / "out/runs").glob("*.json")))
        wait_until(lambda: list(tmp_path.glob("resume.*")))
        connections = [
            connection
            for member in list_process_tree(process)
            for connection in member.net_connections()
        ]
        assert {
            connection.laddr.ip for connection in connections if connection.status == "LISTEN"
        } <= {"127.0.0.1"}
        # The sweep connects to its kernels through IPC, so TCP ports cannot collide.
        assert not psutil.Process(process.pid).net_connections()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[0]
    modification_time = results_path.stat().st_mtime_ns
    resume_file.touch()
    assert "2 run(s), 1 already done" in project.run_command(
        *WAITING_SWEEP, RESUME_FILE=str(resume_file)
    )
    assert results_path.stat().st_mtime_ns == modification_time
    assert list(pd.read_csv(project.root / "out/sweep.csv").status) == ["done", "done"]


@pytest.fixture
def dask_cluster(project, tmp_path):
    """The processes of a scheduler, two workers and a sweep, while both workers execute a run."""
    resume_file = tmp_path / "resume"
    loopback_options = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:

        def start_dask(name, *arguments):
            project_copy = project.copy_to(tmp_path / name)
            process = project_copy.start_command(
                *arguments,
                *loopback_options,
                "--no-dashboard",
                program=("-m", "dask"),
                RESUME_FILE=str(resume_file),
            )
            stack.callback(kill_process_tree, process)
            return process

        scheduler_file = tmp_path / "scheduler.json"
        scheduler = start_dask(
            "scheduler", "scheduler", "--port", 0, "--scheduler-file", scheduler_file
        )
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        workers = [
            start_dask(name, "worker", address, "--nthreads", 1, "--no-nanny") for name in "ab"
        ]

        arguments = ("-g", "seed", "1,2,3", "-p", "mode", "wait", "--scheduler", address)
        sweep = project.start_command("sweep", "similarity", *arguments, "--out", "out")
        stack.callback(kill_process_tree, sweep)
        wait_until(lambda: all((tmp_path / f"resume.{worker.pid}").exists() for worker in workers))
        yield scheduler, workers, sweep


def test_a_cluster_without_a_shared_directory_survives_losing_a_worker(
    project, dask_cluster, tmp_path
):
    _, workers, sweep = dask_cluster
    kill_process_tree(workers[0])
    (tmp_path / "resume").touch()
    output = sweep.communicate(timeout=TIMEOUT)[0]
    assert sweep.returncode == 0, output
    table = pd.read_csv(project.root / "out/sweep.csv")
    assert (list(table.seed), set(table.status)) == ([1, 2, 3], {"done"})
    assert not any((tmp_path / name / "out").exists() for name in "ab")


def test_a_lost_scheduler_is_named(project, dask_cluster, tmp_path):
    scheduler, _, sweep = dask_cluster
    kill_process_tree(scheduler)
    (tmp_path / "resume").touch()
    output = sweep.communicate(timeout=TIMEOUT)[0]
    assert sweep.returncode == 1
    assert "Traceback" not in output
    assert pd.read_csv(project.root / "out/sweep.csv").error.str.contains("Dask scheduler").all()
