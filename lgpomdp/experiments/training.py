"""Train with `fit_simreg` on a benchmark for each seed, and continue the runs with BFGS."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .._numerics.context import map_in_threads
from ..data.sequences import read_sequences
from ..learn.simreg import fit
from ..learn.simreg.optimisers import Checkpoint
from ..learn.simreg.parameters import build_model
from ..linear.inference import kalman_filter
from ..linear.model import Model
from ..systems.benchmark import Benchmark


def compute_observation_weight(model: Model, step_count: int) -> float:
    """Return the mean diagonal entry of ``C L`` after ``step_count`` steps, between 0 and 1.

    It is the weight of the latest observation in the filtered outputs.
    """
    y = np.zeros((step_count, model.n_outputs))
    u = np.zeros((step_count, model.n_inputs))
    output_covariance = model.C @ kalman_filter(model, y, u).covariances[-1] @ model.C.T
    return float(np.trace(np.linalg.solve(model.V, output_covariance))) / model.n_outputs


def _compute_noise_ratios(model: Model, true_model: Model) -> dict[str, float]:
    """Return the geometric means of learned over true noise variances.

    W is compared through ``C W Cᵀ``, which is invariant under similarity transforms.
    """
    learned_variances = np.diag(model.C @ model.W @ model.C.T)
    true_variances = np.diag(true_model.C @ true_model.W @ true_model.C.T)
    ratios = {
        "V_ratio": np.diag(model.V) / np.diag(true_model.V),
        "W_ratio": learned_variances / true_variances,
    }
    return {name: float(np.exp(np.log(ratio).mean())) for name, ratio in ratios.items()}


def _score_run(benchmark: Benchmark, checkpoints: Sequence[Checkpoint]) -> dict[str, object]:
    """Score the best checkpoint. ``curve`` is the training log-likelihood per time step."""
    best = fit.select_best_checkpoint(checkpoints)
    parameters = best.parameters
    model = build_model(parameters, best.structure)
    sample_count = benchmark.train.u[..., 0].size
    curve = {
        checkpoint.step: checkpoint.log_likelihood / sample_count for checkpoint in checkpoints
    }
    return {
        **benchmark.score(model, parameters.P),
        **_compute_noise_ratios(model, benchmark.model),
        "model": model,
        "curve": pd.Series(curve),
    }


def refine_with_bfgs(
    benchmarks: Mapping[int, Benchmark], runs: pd.DataFrame, steps: int
) -> pd.DataFrame:
    """Continue each of ``runs``, which are indexed by seed, with BFGS on the likelihood."""

    def refine_run(seed: int) -> dict[str, object]:
        benchmark = benchmarks[seed]
        model = runs.model[seed]
        data = read_sequences(benchmark.train.y, benchmark.train.u)
        checkpoints = fit.optimise_parameters(
            data, model.A, alpha=0, start=model, optimiser="bfgs", steps=steps
        )
        return _score_run(benchmark, checkpoints)

    return pd.DataFrame(map_in_threads(refine_run, runs.index), runs.index)


def train_mle(
    benchmarks: Mapping[int, Benchmark],
    *,
    steps: int,
    learning_rate: float,
    has_true_noises: bool = False,
) -> pd.DataFrame:
    """Run Adam on the likelihood from the random start, and return the scores by seed.

    :param has_true_noises: Whether W and V start at their true values.
    """

    def train_run(seed: int) -> dict[str, object]:
        benchmark = benchmarks[seed]
        checkpoints = fit.optimise_parameters(
            read_sequences(benchmark.train.y, benchmark.train.u),
            benchmark.A0,
            alpha=0,
            start="random",
            seed=seed,
            initial={"W": benchmark.model.W, "V": benchmark.model.V} if has_true_noises else None,
            steps=steps,
            learning_rate=learning_rate,
        )
        return _score_run(benchmark, checkpoints)

    seeds = pd.Index(list(benchmarks), name="seed")
    return pd.DataFrame(map_in_threads(train_run, benchmarks), seeds)
