"""Train on the paper's plant under given settings, and measure what the paper's figures show."""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float, Int

from ..._numerics.compilation import SHORT_LOOP_OPTIONS, jit_with_cache
from ..._numerics.context import map_in_threads, numerical_context
from ..._typing import FloatArray, PyTree
from ...data.sequences import read_sequences
from ...learn.simreg.objective import Problem, compute_objective
from ...learn.simreg.optimisers import OptimiserCarry, initialise_optimiser, take_step
from ...learn.simreg.parameters import Parameters, Structure, build_model, initialise_parameters
from ...systems.benchmark import Benchmark
from ...systems.paper import TRAINING_BIAS_SCALE, make_paper_benchmark
from ..published import EPOCH_COUNT, WEIGHTS
from .measures import measure_curve, measure_model
from .settings import SCHEDULES, Setting, draw_batches, select_matrices


class Run(NamedTuple):
    """The inputs of one training that vary between the settings and weights of a seed."""

    parameters: Parameters
    structure: Structure
    alpha: np.float64
    state_gradient: np.float64
    learning_rate: np.float64
    max_gradient_norm: np.float64


class SeedData(NamedTuple):
    """What the runs of one seed and schedule share."""

    problem: Problem
    batches: Int[np.ndarray, "checkpoints steps batch"]


def _train(run: Run, data: SeedData) -> tuple[Parameters, Float[Array, " checkpoints"]]:
    """Return the last iterate, and the mean log-likelihood of a sequence at each checkpoint."""
    problem = replace(
        data.problem, structure=run.structure, alpha=run.alpha, state_gradient=run.state_gradient
    )
    transform = optax.chain(
        optax.clip_by_global_norm(run.max_gradient_norm), optax.adam(run.learning_rate)
    )

    def advance_step(carry: OptimiserCarry, indices: Array) -> tuple[OptimiserCarry, None]:
        return take_step(carry, problem.select_sequences(indices), transform), None

    def advance_checkpoint(carry: OptimiserCarry, batches: Array) -> tuple[OptimiserCarry, Array]:
        carry = jax.lax.scan(advance_step, carry, batches)[0]
        return carry, compute_objective(carry[0], problem)[1] / jnp.count_nonzero(problem.lengths)

    initial = initialise_optimiser(run.parameters, run.structure, transform)
    (parameters, _), curve = jax.lax.scan(advance_checkpoint, initial, jnp.asarray(data.batches))
    return parameters, curve


_train_on_cpu = jit_with_cache(_train, compiler_options=SHORT_LOOP_OPTIONS)
# The outer axis is the seed, and the inner one the run.
_train_on_gpu = jax.jit(jax.vmap(jax.vmap(_train, (0, None))))


def has_gpu() -> bool:
    return jax.default_backend() == "gpu"


@functools.lru_cache(maxsize=256)
def _make_benchmark(seed: int, schedule: str, bias_scale: float) -> Benchmark:
    return make_paper_benchmark(seed, sequences=SCHEDULES[schedule][0], bias_scale=bias_scale)


def _prepare_runs(
    setting: Setting, benchmark: Benchmark, seed: int, weights: Sequence[float]
) -> list[Run]:
    data = read_sequences(benchmark.train.y, benchmark.train.u)
    rng = np.random.default_rng([seed, 0])
    initial, fixed = select_matrices(setting, benchmark, rng)
    parameters, structure = initialise_parameters(
        data, benchmark.A0, "prior", rng, initial=initial, fixed=fixed
    )
    divisor = data.y.lengths[0] if setting.penalty == "mean" else 1
    max_norm = np.inf if setting.clipping == "none" else float(setting.clipping)
    run = Run(
        parameters,
        structure,
        alpha=np.float64(0),
        state_gradient=np.float64(setting.state_gradient == "flows"),
        learning_rate=np.float64(setting.rate),
        max_gradient_norm=np.float64(max_norm * SCHEDULES[setting.schedule][1]),
    )
    return [run._replace(alpha=np.float64(weight / divisor)) for weight in weights]


def _prepare_seed(
    benchmark: Benchmark, seed: int, schedule: str, structure: Structure, epoch_count: int
) -> SeedData:
    data = read_sequences(benchmark.train.y, benchmark.train.u)
    return SeedData(
        Problem.from_sequences(data, structure, benchmark.A0, 0.0, should_pad=False),
        draw_batches(schedule, np.random.default_rng([seed, 1]), epoch_count),
    )


def _stack_trees(trees: Iterable[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _train_all(
    runs: list[list[Run]], data: list[SeedData], *, use_gpu: bool
) -> list[tuple[Parameters, FloatArray]]:
    """Train ``runs[i]`` on ``data[i]``: all at once on a GPU, or else one on each core."""
    indices = list(itertools.product(range(len(runs)), range(len(runs[0]))))
    if not use_gpu:
        return map_in_threads(
            lambda index: jax.device_get(_train_on_cpu(runs[index[0]][index[1]], data[index[0]])),
            indices,
        )
    with jax.enable_x64(True):
        stacked_runs = _stack_trees(map(_stack_trees, runs))
        outputs = jax.device_get(_train_on_gpu(stacked_runs, _stack_trees(data)))
    return [jax.tree.map(operator.itemgetter(index), outputs) for index in indices]


def train_settings(
    settings: Sequence[Setting],
    seeds: Sequence[int],
    weights: Sequence[float] = WEIGHTS,
    *,
    epoch_count: int = EPOCH_COUNT,
    bias_scale: float = TRAINING_BIAS_SCALE,
    use_gpu: bool = False,
) -> pd.DataFrame:
    """Train for each setting, seed and weight. A seed's runs share their data and random draws.

    :param epoch_count: A multiple of 100.
    :returns: A row for each run, with its ``setting``, ``seed`` and ``alpha``, the measures of
        `measures`, and the learned ``model``, ``P`` and training ``curve``.
    """
    rows = []
    for schedule in dict.fromkeys(setting.schedule for setting in settings):
        group = [setting for setting in settings if setting.schedule == schedule]
        benchmarks = {seed: _make_benchmark(seed, schedule, bias_scale) for seed in seeds}
        runs = [
            [
                run
                for setting in group
                for run in _prepare_runs(setting, benchmarks[seed], seed, weights)
            ]
            for seed in seeds
        ]
        data = [
            _prepare_seed(benchmarks[seed], seed, schedule, runs[0][0].structure, epoch_count)
            for seed in seeds
        ]
        outputs = _train_all(runs, data, use_gpu=use_gpu)
        keys = itertools.product(seeds, group, weights)
        with numerical_context():
            for (seed, setting, alpha), run, (parameters, values) in zip(
                keys, itertools.chain(*runs), outputs, strict=True
            ):
                model = build_model(parameters, run.structure)
                # The paper multiplies only SimReg's state by P.
                P = parameters.P if alpha else np.eye(model.order)
                curve = pd.Series(
                    values, np.arange(1, len(values) + 1) * epoch_count // len(values)
                )
                rows.append(
                    {"setting": setting, "seed": seed, "alpha": float(alpha)}
                    | measure_curve(curve)
                    | measure_model(model, P, benchmarks[seed])
                    | {"model": model, "P": P, "curve": curve}
                )
    return pd.DataFrame(rows)
