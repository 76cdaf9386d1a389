"""Time each job on each of its shapes, cold and warm, and compare it with its fastest peer.

Each cold call runs in a new process, which has imported the library and has an empty compilation
cache. Warm calls, ours and the peers', share this process, because their time depends on the
memory allocator's history. All times are CPU times.
"""

import functools
import inspect
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import BaseContext
from pathlib import Path

import numpy as np
from cases import HMM_STATE_COUNT, HMM_STEPS, HMM_TOLERANCE, INPUT_NAMES, SHAPES, Case
from common import (
    Row,
    get_peak_megabytes,
    measure_cpu_time,
    measure_warm_time,
    merge_saved_rows,
    save_results,
    select_names,
)
from jobs import JOBS, find_missing_rows

import lgpomdp as lg

# The timeout of the peer's fit is this factor times our time, but at least the minimum.
PEER_TIMEOUT_FACTOR = 1.2
MIN_PEER_TIMEOUT = 2.0
MAX_PEER_FIT_STEPS = 100_000  # on longer sequences, the peer's fit always times out
# Rounds of interleaved calls stop at whichever of these is reached first.
MAX_ROUND_COUNT = 3
MAX_ROUND_SECONDS = 1.0


def measure_cold_call(name: str, arguments: dict[str, object], cache_directory: str) -> Row:
    os.environ["XDG_CACHE_HOME"] = cache_directory
    seconds = measure_cpu_time(lambda: JOBS[name].call(**arguments))[1]
    return {"cold": seconds, "megabytes": get_peak_megabytes()}


def compare_with_peers(name: str, case: Case, call: Callable[[], object], result: object) -> Row:
    """Check that the peers of the comparison ``name`` reproduce ``result``, and time all sides.

    The machine's speed drifts, so the calls are interleaved and each side keeps its minimum.
    """
    import comparisons

    comparison = getattr(comparisons, f"compare_{name}")(case, result)
    for label, peer in comparison.peers.items():
        peer_arrays = peer.convert(peer.call())
        if comparison.expected is None:
            continue
        for expected, actual in zip(comparison.expected, peer_arrays, strict=True):
            atol = comparison.tolerance * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, 0, atol, err_msg=f"{name}: {label}")
    calls = [call, *(peer.call for peer in comparison.peers.values())]
    rounds = [list(map(measure_warm_time, calls))]
    while len(rounds) < MAX_ROUND_COUNT and np.sum(rounds) < MAX_ROUND_SECONDS:
        rounds.append(list(map(measure_warm_time, calls)))
    our_seconds, *peer_times = np.min(rounds, axis=0).tolist()
    if not peer_times:
        return {"warm": our_seconds}
    peer_seconds, label = min(zip(peer_times, comparison.peers, strict=True))
    return {"warm": our_seconds, "peer": label, "peer_warm": peer_seconds}


def compare_fit_with_peer(case: Case, result: lg.Result, our_seconds: float) -> Row:
    """The peer requires sequences of equal length without missing values."""
    import peers

    row = {
        "converged": result.converged,
        "above_truth": result.log_likelihood - lg.log_likelihood(case.model, case.y, case.u),
    }
    if case.shape.missing or case.shape.ragged or case.step_count > MAX_PEER_FIT_STEPS:
        return row
    y = case.y.reshape(case.sequence_count, case.step_count, -1)
    u = case.u.reshape(case.sequence_count, case.step_count, -1)
    order = case.model.order
    initial_point = peers.compute_initial_point(y, u, order, full_V=True)
    fit_peer = functools.partial(peers.fit_with_bfgs, initial_point, y, u, order)
    fit_peer(max_iterations=0)  # compiles the objective
    timeout = max(MIN_PEER_TIMEOUT, PEER_TIMEOUT_FACTOR * our_seconds)
    peer_fit, peer_seconds = measure_cpu_time(lambda: fit_peer(timeout=timeout))
    return row | {
        "peer": "dynamax and BFGS",
        "peer_warm": peer_seconds,
        "capped": peer_seconds > timeout,
        "above_peer": result.log_likelihood - peer_fit.log_likelihood,
    }


def measure_job(name: str, case: Case, context: BaseContext) -> Row:
    job = JOBS[name]
    arguments = {
        key: getattr(case, key)
        for key, parameter in inspect.signature(job.call).parameters.items()
        if parameter.kind is not parameter.KEYWORD_ONLY
    }
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as executor:
        row = executor.submit(measure_cold_call, name, arguments, cache).result()
    call = functools.partial(job.call, **arguments)
    result = call()
    if job.comparison not in (None, "fit"):
        return row | compare_with_peers(job.comparison, case, call, result)
    row["warm"] = measure_warm_time(call)
    if job.comparison == "fit":
        row |= compare_fit_with_peer(case, result, row["warm"])
    return row


def main(requested: list[str]) -> None:
    if missing := find_missing_rows():
        sys.exit(f"benchmarks/jobs.py has no job for {', '.join(missing)}.")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    context = multiprocessing.get_context("forkserver")
    modules = [inspect.getmodule(getattr(lg, name)) for name in lg.__all__]
    context.set_forkserver_preload([module.__name__ for module in modules])
    metadata = {
        "shapes": {name: shape._asdict() for name, shape in SHAPES.items()},
        "cap": {"seconds": MIN_PEER_TIMEOUT, "times_ours": PEER_TIMEOUT_FACTOR},
        "hmmlearn": {"states": HMM_STATE_COUNT, "steps": HMM_STEPS, "tolerance": HMM_TOLERANCE},
        "inputs": len(INPUT_NAMES),
    }
    with tempfile.TemporaryDirectory() as directory:

        @functools.cache
        def get_case(shape: str) -> Case:
            return Case(SHAPES[shape], Path(tempfile.mkdtemp(dir=directory)))

        for name in select_names(requested, JOBS):
            rows = [
                {"name": name, "shape": shape} | measure_job(name, get_case(shape), context)
                for shape in JOBS[name].shapes
            ]
            print(f"{name}: {sum(row['cold'] for row in rows):.3g} s cold", flush=True)
            results = metadata | {"rows": merge_saved_rows("functions", rows, JOBS)}
            save_results("functions", results, "control", "dynamax", "hmmlearn", "statsmodels")


if __name__ == "__main__":
    main(sys.argv[1:])
