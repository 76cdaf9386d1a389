"""Densities with actions and with unknown noise: accuracy, invariances, warnings and errors."""

import functools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats

import lgpomdp as lg
from lgpomdp.density.grid import STANDARD_GRID
from lgpomdp.density.likelihood import Likelihood
from lgpomdp.density.normalised.posterior import Posterior
from lgpomdp.density.normalised.search import fit_normalised
from lgpomdp.density.observations import read_steps
from lgpomdp.density.preparation import prepare_training_data
from lgpomdp.density.pursuit.dictionary import Dictionary
from lgpomdp.density.pursuit.objective import PenalisedProblem
from lgpomdp.experiments.decisions import DecisionData
from lgpomdp.experiments.poster import DataSet
from lgpomdp.verdict import WarningCode

BOUNDS = (-3, 3)
POINTS = np.linspace(-2, 2, 9)
BALANCE = DecisionData("balance", 0, sequences=10)
Z = BALANCE.logs.z
ACTIONS = BALANCE.logs.actions


@functools.cache
def fit_balance():
    return lg.fit_density(Z, None, BOUNDS, actions=ACTIONS)


def tabulate_pdf(density):
    actions = np.arange(density.n_actions)[:, None, None]
    return density.pdf(POINTS, POINTS[:, None], actions)


def replace_action(value):
    actions = ACTIONS.astype(float)
    actions[2, 40] = value
    return actions


@pytest.mark.parametrize(("method", "max_atoms"), [("pursuit", 24), ("dense", 243)])
def test_penalised_methods_learn_each_action(method, max_atoms):
    density = lg.fit_density(Z, None, BOUNDS, method, actions=ACTIONS, max_atoms=max_atoms)
    assert density.converged
    assert density.n_atoms <= max_atoms
    assert density.obs_std == pytest.approx(0.4, rel=0.15)
    x = np.linspace(*BOUNDS, 601)
    densities = density.pdf(x, 0.0, np.arange(3)[:, None])
    np.testing.assert_allclose(integrate.simpson(densities, x=x), 1, atol=1e-6)
    means = integrate.simpson(x * densities, x=x)
    assert means[0] < means[1] < means[2]
    assert density.visit_counts.sum(1) == pytest.approx(np.bincount(ACTIONS[:, :-1].ravel()))


def test_action_moves_the_state_after_its_own_step():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=600)
    states = np.append(0.0, 2.0 * actions[:-1] - 1) + 0.2 * rng.normal(size=600)
    density = lg.fit_density(rng.normal(states, 0.1), 0.1, BOUNDS, actions=actions)
    assert density.sample(np.ones(4000), 0, action=0).mean() == pytest.approx(-1, abs=0.06)
    assert density.sample(-np.ones(4000), 0, action=1).mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(("task", "is_shared"), [("balance", True), ("wear", False)])
def test_actions_share_atoms_only_if_their_dynamics_are_alike(task, is_shared):
    logs = DecisionData(task, 1).logs
    frame, series, _ = prepare_training_data(read_steps(logs.z, logs.actions), 0.4, BOUNDS)
    _, posterior = fit_normalised(series, frame.standard_bounds, 32)
    assert (posterior.spread is not None) == is_shared


@pytest.mark.parametrize("spread", [None, 0.03])
def test_posterior_gradient_matches_a_central_difference(spread):
    _, series, _ = prepare_training_data(read_steps(Z, ACTIONS), 0.3, BOUNDS)
    likelihood = Likelihood(series, STANDARD_GRID)
    posterior = Posterior(fit_balance().mixtures, likelihood, spread, with_noise=True)
    step = 1e-6 * np.random.default_rng(0).normal(size=len(posterior.gradient))
    expected = (posterior.move(step).value - posterior.move(-step).value) / 2
    assert posterior.gradient @ step == pytest.approx(expected, rel=1e-5)


def test_action_without_atoms_gets_a_normalised_density():
    frame, series, _ = prepare_training_data(read_steps(Z, ACTIONS), 0.4, BOUNDS)
    problem = PenalisedProblem(series, frame.standard_bounds, Dictionary.build_dense(2))
    mixture = problem.evaluate(np.arange(8), 1.0, np.ones(8)).build_mixture(action=2)
    x = np.linspace(*frame.standard_bounds, 201)
    assert integrate.simpson(mixture.pdf(x, np.zeros(1)), x=x) == pytest.approx(1)


def test_relabelling_the_actions_permutes_the_densities():
    labels = np.array([2, 0, 1])
    relabelled = lg.fit_density(Z, None, BOUNDS, actions=labels[ACTIONS])
    expected = tabulate_pdf(fit_balance())
    np.testing.assert_allclose(tabulate_pdf(relabelled)[labels], expected, atol=1e-5)


def test_one_constant_action_equals_no_actions():
    with_actions = lg.fit_density(Z, 0.4, BOUNDS, actions=np.zeros_like(ACTIONS))
    expected = tabulate_pdf(lg.fit_density(Z, 0.4, BOUNDS))
    np.testing.assert_array_equal(tabulate_pdf(with_actions), expected)


@pytest.mark.parametrize("convert", [list, np.ndarray.tolist, pd.DataFrame])
def test_actions_are_read_in_every_layout(convert):
    density = fit_balance()
    assert density.log_likelihood(convert(Z), convert(ACTIONS)) == density.log_likelihood(
        Z, ACTIONS
    )


def test_actions_follow_a_time_index_that_is_out_of_order():
    index = pd.date_range("2026-01-01", periods=100, freq="s")
    z = pd.Series(Z[0], index).sample(frac=1, random_state=0)
    actual = fit_balance().log_likelihood(z, pd.Series(ACTIONS[0], index))
    assert actual == pytest.approx(fit_balance().log_likelihood(Z[0], ACTIONS[0]))


@pytest.mark.parametrize("scale", [1e-200, 1e9])
def test_noise_estimate_is_equivariant_under_scaling(scale):
    density = lg.fit_density(scale * Z, None, (-3 * scale, 3 * scale), actions=ACTIONS)
    assert density.obs_std / scale == pytest.approx(fit_balance().obs_std, rel=1e-4)
    assert density.obs_std_error / scale == pytest.approx(fit_balance().obs_std_error, rel=1e-3)


def test_standard_error_of_the_noise_is_calibrated():
    densities = [lg.fit_density(DataSet("ar", seed).z, None, BOUNDS) for seed in range(30)]
    scores = [(density.obs_std - 0.2) / density.obs_std_error for density in densities]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5


@pytest.mark.parametrize("z", [np.random.default_rng(0).normal(0, 0.7, (10, 100)), [0.1, 0.3]])
def test_unidentified_noise_gives_a_warning(z):
    density = lg.fit_density(z, None, BOUNDS)
    assert np.isfinite([density.obs_std, density.obs_std_error]).all()
    assert density.warnings[-1].code is WarningCode.UNIDENTIFIED_PARAMETER


@pytest.mark.parametrize(
    ("obs_std", "method", "max_atoms"),
    [(0.02, "normalised", None), (0.6, "normalised", None), (0.2, "dense", 48)],
)
def test_contradicted_noise_gives_a_warning_with_an_estimate(obs_std, method, max_atoms):
    density = lg.fit_density(Z, obs_std, BOUNDS, method, actions=ACTIONS, max_atoms=max_atoms)
    assert (density.obs_std, density.obs_std_error) == (obs_std, None)
    assert density.warnings[-1].code is WarningCode.PRIOR_CONFLICT
    expected = {"argument": "obs_std", "estimate": pytest.approx(0.4, rel=0.1)}
    assert density.warnings[-1].fields == expected


def test_true_noise_gives_no_warning():
    assert lg.fit_density(Z, 0.4, BOUNDS, actions=ACTIONS).warnings == []


def test_beliefs_follow_from_the_transition_matrices():
    density = fit_balance()
    model = density.discretise()
    np.testing.assert_allclose(model.transitions.sum(2), 1)
    z = Z[:2, :30].copy()
    z[1, 5:8] = np.nan
    beliefs = density.compute_beliefs(z, ACTIONS[:2, :30])
    predicted = model.initial_belief
    for step, value in enumerate(z[1]):
        joint = predicted * np.nan_to_num(stats.norm.pdf(value, model.states, model.obs_std), nan=1)
        np.testing.assert_allclose(beliefs[1, step], joint / joint.sum(), atol=1e-10)
        predicted = joint / joint.sum() @ model.transitions[ACTIONS[1, step]]
    means = density.filter(z, ACTIONS[:2, :30]).means
    np.testing.assert_allclose(beliefs @ model.states, means, atol=0.01)


def test_transition_matrices_match_the_pdf():
    density = fit_balance()
    model = density.discretise(200)
    densities = density.pdf(model.states, model.states[100], action=2)
    np.testing.assert_allclose(model.transitions[2, 100], densities / densities.sum(), atol=1e-9)


def test_simulation_follows_the_actions():
    states, _ = fit_balance().simulate(2, 60, seed=0, actions=[[0], [2]])
    assert states[:, 20:].mean(1) == pytest.approx([-1.38, 1.38], abs=0.2)


def test_plot_draws_the_requested_action():
    images = [fit_balance().plot(Figure().subplots(), action=a).images[0] for a in (0, 2)]
    low, high = (image.get_array()[:, 40].argmax() for image in images)
    assert low < 40 < high


def test_save_and_load_keep_the_actions_and_the_noise(tmp_path):
    density = fit_balance()
    density.save(tmp_path / "density.json")
    loaded = lg.load(tmp_path / "density.json")
    assert repr(loaded) == repr(density)
    np.testing.assert_array_equal(tabulate_pdf(loaded), tabulate_pdf(density))
    np.testing.assert_array_equal(loaded.visit_counts, density.visit_counts)


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"actions": 2 * ACTIONS}, "Action 1 is never taken"),
        ({"actions": np.where(np.arange(100) == 99, 3, ACTIONS)}, "Action 3 is never taken"),
        ({"actions": replace_action(-1)}, "actions is -1 at sequence 2, step 40"),
        ({"actions": replace_action(0.5)}, "actions is 0.5 at sequence 2, step 40"),
        ({"actions": replace_action(np.nan)}, "actions is nan at sequence 2, step 40"),
        ({"actions": replace_action(16)}, "an integer from 0 to 15"),
        ({"actions": ACTIONS[:, 1:]}, "Sequence 0 has 100 steps in z, but 99 in actions"),
        ({"actions": ACTIONS[1:]}, r"z has 10 sequence\(s\), but actions has 9"),
        ({"actions": np.full(Z.shape, "left")}, "actions must be an array of real numbers"),
        ({"max_atoms": 2}, "max_atoms must be a whole number of at least 3"),
        ({"z": np.ones_like(Z)}, "z is constant, so obs_std cannot be estimated"),
        ({"z": np.full_like(Z, np.nan)}, "no transition"),
    ],
)
def test_invalid_argument_is_named_in_the_error(overrides, pattern):
    arguments = {"z": Z, "obs_std": None, "bounds": BOUNDS, "actions": ACTIONS}
    with pytest.raises(lg.InputError, match=pattern):
        lg.fit_density(**arguments | overrides)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda density: density.pdf(0, 0), "has 3 actions, so action is needed"),
        (lambda density: density.pdf(0, 0, 3), "action is 3, but .* only to the actions 0 to 2"),
        (lambda density: density.pdf([0, 1], 0, [0, 1, 2]), "do not broadcast"),
        (lambda density: density.filter(Z), "has 3 actions, so actions is needed"),
        (lambda density: density.filter(Z, replace_action(3)), "an integer from 0 to 2"),
        (lambda density: density.simulate(1, 3, actions=[[0], [1]]), "actions has shape"),
        (lambda density: density.discretise(769), "cell_count must be at most 768"),
        (lambda density: density.compute_beliefs(*np.zeros((2, 90_000)), 768), "the limit is"),
    ],
)
def test_invalid_call_on_the_result_is_named_in_the_error(call, pattern):
    with pytest.raises(lg.InputError, match=pattern):
        call(fit_balance())
