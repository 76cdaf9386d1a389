"""The search's runs, distances, rounds and command."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import lgpomdp as lg
from lgpomdp.experiments import published
from lgpomdp.experiments.search import matching, measures, rounds, runs, settings
from lgpomdp.publish.sources import BOOK
from lgpomdp.systems.paper import FIGURE_BIAS_SCALE, make_paper_prior

pytestmark = pytest.mark.xdist_group("search")

SETTING = settings.Setting(
    "prior", "true", "fixed", "0.1", "0.1", "identity", "true", "0.003", "32/32", "none", "flows",
    "sum",
)  # fmt: skip


def make_published_runs(setting=0):
    """Three runs that equal the paper's readings."""
    rows = [
        {
            "setting": setting,
            "seed": seed,
            "alpha": float(alpha),
            "likelihood": published.FINAL_LOG_LIKELIHOODS[alpha],
            "epoch_10": published.EARLY_LOG_LIKELIHOODS[10],
            "epoch_100": published.EARLY_LOG_LIKELIHOODS[100],
            "onset": published.ONSET_EPOCHS[alpha],
            "mse": published.PRINTED_MSE[alpha],
            "correlation": published.YAW_RATE_CORRELATION,
            "scale": published.YAW_RATE_SCALE,
        }
        for seed in rounds.SEEDS
        for alpha in published.WEIGHTS
    ]
    return pd.DataFrame(rows)


def test_a_full_batch_run_equals_fit_simreg():
    (run,) = runs.train_settings([SETTING], [0], [1], epoch_count=100).itertuples()
    benchmark = lg.make_paper_benchmark(0, sequences=32)
    initial, fixed = settings.select_matrices(SETTING, benchmark, np.random.default_rng(0))
    train = benchmark.train
    result = lg.fit_simreg(
        train.y, train.u, A0=benchmark.A0, initial=initial, fixed=fixed, batch_size=32, steps=100
    )
    assert_allclose(run.model.A, result.model.A, atol=1e-6)
    assert_allclose(run.curve[100], result.log_likelihood / 32, rtol=1e-6)
    assert run.gap == pytest.approx(benchmark.score(result.model)["gap"], rel=1e-4)


def test_vectorised_runs_equal_single_runs_and_each_factor_has_an_effect():
    changes = {"clipping": "1", "state_gradient": "stopped", "penalty": "mean", "P": "random"}
    variants = [SETTING, *(SETTING._replace(**{name: level}) for name, level in changes.items())]
    single, vectorised = (
        runs.train_settings(variants, [0, 1], [10], epoch_count=100, use_gpu=use_gpu)
        for use_gpu in (False, True)
    )
    assert_allclose(vectorised.likelihood, single.likelihood, rtol=1e-6)
    assert single.likelihood.is_unique


def test_the_true_and_prior_models_have_the_expected_readings():
    benchmark = lg.make_paper_benchmark(0, sequences=4)
    values = measures.measure_model(benchmark.model, 0.5 * np.eye(4), benchmark)
    assert values["gap"] == 0
    assert values["scale"] == pytest.approx(0.5, rel=0.01)
    prior = benchmark.model.replace(A=make_paper_prior(benchmark.model.A, FIGURE_BIAS_SCALE))
    # As measured from the prior's curve in Figure 4a.
    assert measures.measure_model(prior, np.eye(4), benchmark)["mse"] == pytest.approx(137e-4, 0.01)


def test_distances_are_zero_at_the_readings_and_mle_ignores_the_gain():
    without_gain = make_published_runs(1).assign(mse=published.PRINTED_MSE[0])
    diverged = make_published_runs(2)
    diverged.loc[0, ["likelihood", "epoch_10", "epoch_100", "mse", "onset"]] = np.nan
    distances = matching.compute_distances(
        pd.concat([make_published_runs(), without_gain, diverged])
    )
    assert_allclose(distances.loc[0], 0, atol=1e-12)
    assert distances.mle[1] == pytest.approx(0, abs=1e-12)
    assert distances.table_1[1] > 2
    assert distances.mle[2] == matching.MAX_RESIDUAL


def test_later_rounds_stay_near_the_closest_settings():
    def evaluate(new_settings):
        table = make_published_runs().drop(columns="setting")
        return [table if key.rate == "0.01" else table.assign(mse=1.0) for key in new_settings]

    table = rounds.run_search(evaluate, (200, 100))
    assert not table.settings.duplicated(list(settings.LEVELS)).any()
    fractions = (table.settings.rate == "0.01").groupby(table.settings["round"]).mean()
    assert fractions[0] < 0.4 < 0.7 < fractions[1]


def test_the_committed_table_is_what_the_rounds_select():
    table = rounds.read_table(BOOK / "search")
    saved_runs = {
        table.get_setting(index): group.drop(columns="setting")
        for index, group in table.runs.groupby("setting")
    }
    repeated = rounds.run_search(lambda new_settings: [saved_runs[key] for key in new_settings])
    assert repeated.settings.to_csv() == table.settings.to_csv()
    assert len(table.runs) == len(table.settings) * len(rounds.SEEDS) * len(published.WEIGHTS)


def test_the_command_runs_on_dask_and_resumes(tmp_path):
    def run_search(*options):
        command = "-m lgpomdp search --settings 2 --epochs 100 --out".split()  # noqa: SIM905
        subprocess.run([sys.executable, *command, tmp_path, *options], check=True)
        return rounds.read_table(tmp_path)

    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, threads_per_worker=1, processes=False, **options) as client:
        expected = run_search("--scheduler", client.scheduler.address)
    first, second = sorted(tmp_path.glob("runs/*/*.csv"))
    first.unlink()
    modification_time = second.stat().st_mtime_ns
    pd.testing.assert_frame_equal(run_search().runs, expected.runs)
    assert second.stat().st_mtime_ns == modification_time
