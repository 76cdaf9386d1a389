"""Experiments with nonlinear priors: synthetic plants, and the scores of real records."""

from collections.abc import Iterable, Mapping

import pandas as pd

from .._typing import FloatArray
from ..evaluation.marginals import DEFAULT_LEVEL, get_normal_quantile
from ..learn.fit import fit
from ..learn.priors import AnyPrior
from ..learn.priors.physical import PhysicalPrior
from ..learn.result import Result
from ..linear.inference import log_likelihood
from ..nonlinear.model import NonlinearModel
from ..systems.nonlinear import GRAVITY, PLANTS, Plant, Record, SyntheticProblem, make_problem
from ..systems.race_car_nonlinear import Drive
from .logs import compute_rmse
from .particle_filter import estimate_log_likelihood

WARMUP_STEPS = 50  # of the official free-run tests, whose outputs are given and not scored
PARTICLE_COUNT = 5000
PARTICLE_FILTER_STEPS = 100


def build_small_angle_prior(problem: SyntheticProblem) -> PhysicalPrior:
    """The pendulum's prior, with the angle in place of its sine."""

    def build_matrices(length: float, damping: float) -> dict[str, object]:
        return {"A": [[0, 1], [-GRAVITY / length, -damping]], "B": [0, 1], "C": [1, 0]}

    prior = problem.prior
    return PhysicalPrior(
        build_matrices,  # type: ignore[arg-type]
        prior.parameters,
        time="continuous",
        dt=prior.dt,
        states=prior.states,
    )


def compare_pendulum_priors(amplitudes: Iterable[float], seeds: range) -> pd.DataFrame:
    """Estimate the length of a pendulum that is released at each amplitude, under both priors."""
    rows = []
    for amplitude in amplitudes:
        for seed in seeds:
            problem = make_problem(PLANTS["pendulum"]._replace(x0=(amplitude, 0.0)), seed)
            priors: dict[str, AnyPrior] = {
                "linear": build_small_angle_prior(problem),
                "nonlinear": problem.prior,
            }
            for kind, prior in priors.items():
                result = fit(problem.train.y, problem.train.u, prior=prior)
                length = result.estimates[0]
                rows.append((amplitude, seed, kind, length.value, length.std, result.verdict))
    return pd.DataFrame(rows, columns=["amplitude", "seed", "prior", "length", "std", "verdict"])


def score_synthetic_fits(plants: Mapping[str, Plant], seeds: range) -> pd.DataFrame:
    """Fit each plant from biased priors.

    :returns: A row for each plant and seed: the log-likelihood minus that of the truth, and the
        fraction of the parameters whose 95% interval holds the true value.
    """
    rows = []
    for name, plant in plants.items():
        for seed in seeds:
            truth, prior, train, _ = make_problem(plant, seed)
            result = fit(train.y, train.u, prior=prior)
            table = result.parameter_table()
            errors = (table.value - pd.Series(dict(truth.parameters))).abs()
            coverage = (errors < get_normal_quantile(DEFAULT_LEVEL) * table["std"]).mean()
            excess = result.log_likelihood - log_likelihood(truth, train.y, train.u)
            rows.append((name, seed, result.converged, excess, coverage))
    return pd.DataFrame(rows, columns=["plant", "seed", "converged", "excess", "coverage"])


def compare_with_particle_filter(output_stds: Iterable[float], seeds: range) -> pd.DataFrame:
    """Tabulate the extended filter's loss of log-likelihood on the true pendulum, in nats a step.

    The pendulum starts near the upright position, where its neighbouring paths part.
    """
    plant = PLANTS["pendulum"]._replace(x0=(3.0, 0.0), process_std=(0.01, 0.1))
    rows = []
    for output_std in output_stds:
        for seed in seeds:
            noisy_plant = plant._replace(output_std=output_std)
            truth, _, run, _ = make_problem(noisy_plant, seed, PARTICLE_FILTER_STEPS)
            truth = truth.replace(substep_count=2)
            reference = estimate_log_likelihood(
                truth, run.y, run.u, particle_count=PARTICLE_COUNT, seed=seed
            )
            loss = (reference - log_likelihood(truth, run.y, run.u)) / PARTICLE_FILTER_STEPS
            rows.append((output_std, seed, loss))
    return pd.DataFrame(rows, columns=["output_std", "seed", "loss"])


def simulate_record(result: Result[NonlinearModel], record: Record) -> FloatArray:
    """The free run of an official test, given the outputs of its warm-up."""
    return result.free_run(record.u, y=record.y, warmup=WARMUP_STEPS).mean[:, 0]


def score_free_run(result: Result[NonlinearModel], record: Record) -> float:
    """The RMSE of `simulate_record` after the warm-up."""
    return compute_rmse(simulate_record(result, record)[WARMUP_STEPS:], record.y[WARMUP_STEPS:])


def estimate_sideslip(result: Result[NonlinearModel], drive: Drive) -> FloatArray:
    """The filtered sideslip angle in degrees, from the inertial sensors and the inputs."""
    return drive.compute_sideslip(result.state_table(drive.y, drive.u).iloc[:, 0].to_numpy())


def score_sideslip(result: Result[NonlinearModel], drive: Drive) -> float:
    truth = drive.compute_sideslip(drive.lateral_speed)
    return compute_rmse(estimate_sideslip(result, drive), truth)
