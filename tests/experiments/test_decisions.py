"""The decision tasks, the baselines, and the accuracy of the whole loop from logs to a policy."""

import numpy as np
import pytest
from scipy import integrate, stats

from lgpomdp.experiments.decision_baselines import fit_baum_welch, fit_linear_models
from lgpomdp.experiments.decisions import DecisionData, compare_decision_methods
from lgpomdp.systems.decisions import BENCHMARK_TASKS, TASKS, DecisionTask
from lgpomdp.systems.scalar import Component, ScalarSystem


@pytest.mark.parametrize("name", TASKS)
def test_simulated_transitions_follow_the_density(name):
    task = TASKS[name]
    logs = task.simulate_logs(20, 50, 0)
    x = np.linspace(-3, 3, 601)
    quantiles = []
    for action in range(len(task.systems)):
        mask = logs.actions[:, :-1] == action
        densities = task.pdf(x, logs.x[:, :-1][mask, None], action)
        quantiles.extend(integrate.trapezoid(densities * (x < logs.x[:, 1:][mask, None]), x))
    assert stats.kstest(quantiles, "uniform").pvalue > 0.001


def test_policies_meet_the_same_random_numbers():
    first, second = (
        TASKS["harvest"].run_episodes(lambda z, a=action: np.full(len(z), a), 50, 30, 0)
        for action in (0, 2)
    )
    np.testing.assert_allclose(first.z - first.x, second.z - second.x, atol=1e-12)


@pytest.mark.parametrize("name", [*BENCHMARK_TASKS, "thermostat"])
def test_default_fit_and_plan_are_accurate(name):
    data_sets = [DecisionData(name, seed) for seed in range(3)]
    medians = compare_decision_methods(data_sets, ["normalised"]).median(numeric_only=True)
    assert medians.gap < 0.012
    assert medians.regret < 0.02
    assert medians.obs_std == pytest.approx(0.4, rel=0.15)


def test_linear_baseline_recovers_linear_systems():
    systems = (
        ScalarSystem(Component(lambda y: 0.8 * y - 0.2, lambda y: 0.2)),
        ScalarSystem(Component(lambda y: 0.5 * y + 0.5, lambda y: 0.3)),
    )
    logs = DecisionTask(systems, lambda x, action: x).simulate_logs(60, 100, 0)
    density = fit_linear_models(logs.z, logs.actions)
    samples = density.sample(np.tile([[-1.0], [1.0]], 20_000), 0, action=[[0], [1]])
    assert density.converged
    assert density.obs_std == pytest.approx(0.4, rel=0.05)
    assert samples.mean(1) == pytest.approx([-1.0, 1.0], abs=0.04)
    assert samples.std(1) == pytest.approx([0.2, 0.3], abs=0.03)


def test_baum_welch_baseline_beats_linear_models_on_a_nonlinear_task():
    data = DecisionData("balance", 0)
    gap = data.compute_gap(fit_baum_welch(data.logs.z, data.logs.actions))
    assert 0 < gap < 0.02 < data.compute_gap(fit_linear_models(data.logs.z, data.logs.actions))
