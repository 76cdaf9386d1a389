"""`plan_policy`, and the methods and saved format of a `Policy`."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import lgpomdp as lg
from lgpomdp.experiments.decisions import DecisionData, plan_true_policy, run_policy
from lgpomdp.systems.pomdps import make_tiger
from lgpomdp.verdict import WarningCode

WEAR = DecisionData("wear", 0)
VERSION_1_PATH = Path(__file__).with_name("policy-v1.json")


@functools.cache
def fit_wear():
    return lg.fit_density(WEAR.logs.z, None, (-3, 3), actions=WEAR.logs.actions)


@functools.cache
def plan_wear():
    return lg.plan_policy(fit_wear(), WEAR.task.reward)


def replay_observations(policy, z):
    """The actions and beliefs for each row of ``z``."""
    state = policy.initialise_state(len(z))
    states = []
    for column in np.transpose(z):
        _, state = policy.select_actions(state, column)
        states.append(state)
    beliefs, actions = (np.stack(arrays, 1) for arrays in zip(*states, strict=True))
    return actions, beliefs


def test_return_in_the_continuous_task_lies_between_the_bounds():
    policy = plan_true_policy("wear")
    returns = run_policy(WEAR.task, policy, 3000, 160, 0).rewards @ 0.95 ** np.arange(160)
    margin = 4 * returns.std() / np.sqrt(len(returns))
    assert policy.lower_bound - margin < returns.mean() < policy.upper_bound + margin
    assert policy.upper_bound - policy.lower_bound < 0.2


def test_beliefs_equal_those_of_the_density_with_missing_observations():
    z = WEAR.logs.z[:3, :40].copy()
    z[0, 0] = z[1, 10:14] = np.nan
    actions, beliefs = replay_observations(plan_wear(), z)
    np.testing.assert_allclose(beliefs, fit_wear().compute_beliefs(z, actions), atol=1e-9)


def test_runs_side_by_side_are_independent():
    z = WEAR.logs.z[:3, :40]
    expected = [replay_observations(plan_wear(), row[None])[0][0] for row in z]
    np.testing.assert_array_equal(replay_observations(plan_wear(), z)[0], expected)


def test_replaced_action_drives_the_belief():
    policy = plan_wear()
    actions, state = policy.select_actions(policy.initialise_state(2), [-1.0, -1.0])
    assert actions.tolist() == [0, 0]
    _, state = policy.select_actions(state._replace(actions=[0, 1]), [np.nan, np.nan])
    assert state.beliefs @ policy.sensor.states == pytest.approx([-0.4, -2.0], abs=0.15)


def test_extreme_observation_moves_the_belief_to_the_edge():
    actions, beliefs = replay_observations(plan_wear(), [[1e300, -1e300]])
    assert actions.tolist() == [[1, 0]]
    assert beliefs[0, :, [-1, 0]] == pytest.approx(np.eye(2))


def test_tiger_opens_the_other_door_after_a_lead_of_two():
    z = [[np.nan, 0, 0, 0], [0, 1, np.nan, 1], [1, 0, 1, 0]]
    actions, beliefs = replay_observations(lg.solve_pomdp(*make_tiger()), z)
    assert actions.tolist() == [[0, 0, 2, 0], [0, 0, 0, 1], [0, 0, 0, 0]]
    assert beliefs[0, 2, 0] == pytest.approx(0.85**2 / (0.85**2 + 0.15**2))


def test_observation_that_the_belief_excludes_restarts_it():
    policy = lg.solve_pomdp([np.eye(2)], [np.eye(2, 3)], [[0, 1]], 0.5, [1, 0])
    assert replay_observations(policy, [[np.nan, 1]])[1][0, 1].tolist() == [0, 1]
    with pytest.raises(lg.DataError, match="probability zero in every state after action 0"):
        replay_observations(policy, [[np.nan, 2]])


def test_policy_that_leaves_the_logged_states_has_a_warning():
    """The logs take action 2 only at low states, but the reward asks for it in all."""
    rng = np.random.default_rng(0)
    logs = DecisionData("balance", 0).task.run_episodes(
        lambda z: (z < -0.7) * rng.integers(3, size=len(z)), 20, 100, 0
    )
    density = lg.fit_density(logs.z, 0.4, (-3, 3), actions=logs.actions)
    policy = lg.plan_policy(density, lambda x, action: x + 10 * (action == 2))
    (warning,) = policy.warnings
    assert warning.code is WarningCode.WEAK_EXCITATION
    assert warning.fields["action"] == 2
    assert warning.fields["low"] > -0.5
    assert policy.uncovered_fraction == warning.fields["fraction"] > 0.2


def test_policy_within_the_logged_states_has_no_warning():
    assert plan_wear().warnings == []
    assert plan_wear().uncovered_fraction < 0.01


def test_density_that_did_not_converge_gives_a_warning():
    density = dataclasses.replace(fit_wear(), converged=False)
    (warning,) = lg.plan_policy(density, WEAR.task.reward).warnings
    assert (warning.code, warning.fields) == (WarningCode.NOT_CONVERGED, {"argument": "density"})


def test_constant_reward_has_the_sum_of_a_geometric_series():
    policy = lg.plan_policy(fit_wear(), lambda x, action: 1 + action, discount=0.9)
    assert [policy.lower_bound, policy.upper_bound] == pytest.approx([20, 20])


def test_plot_shows_replacement_at_high_wear():
    (image,) = plan_wear().plot(Figure().subplots()).images
    assert image.get_array()[10, [30, -20]].tolist() == [0, 1]


def test_plot_of_two_states_draws_each_alpha_vector():
    policy = lg.solve_pomdp(*make_tiger())
    lines = policy.plot(Figure().subplots()).lines
    assert max(line.get_ydata().mean() for line in lines) == pytest.approx(policy.lower_bound)


def test_save_and_load_round_trip_exactly(tmp_path):
    density = dataclasses.replace(fit_wear(), converged=False)
    policy = lg.plan_policy(density, WEAR.task.reward)
    policy.save(tmp_path / "policy.json")
    loaded = lg.load(tmp_path / "policy.json")
    assert repr(loaded) == repr(policy)
    assert vars(loaded.warnings[0]) == vars(policy.warnings[0])
    z = WEAR.logs.z[:5]
    np.testing.assert_equal(replay_observations(loaded, z), replay_observations(policy, z))


def test_version_1_file_acts_as_recorded_and_is_saved_unchanged(tmp_path):
    policy = lg.load(VERSION_1_PATH)
    assert replay_observations(policy, [[np.nan, 0, 0]])[0].tolist() == [[0, 0, 2]]
    policy.save(tmp_path / "policy.json")
    assert (tmp_path / "policy.json").read_text() == VERSION_1_PATH.read_text()


@pytest.mark.parametrize(
    "overrides",
    [
        {"version": 2},
        {"discount": 1},
        {"initial_belief": [0.5, 0.6]},
        {"initial_belief": [1.0]},
        {"alpha_vectors": [[0.0, 1.0]]},
        {"alpha_vectors": [[0.0, 1.0]], "actions": [3]},
        {"sensor": {"kind": "gaussian", "states": [0.0], "obs_std": 1.0}},
    ],
)
def test_invalid_file_raises(overrides, tmp_path):
    path = tmp_path / "invalid.json"
    path.write_text(json.dumps(json.loads(VERSION_1_PATH.read_text()) | overrides))
    with pytest.raises(lg.FileFormatError):
        lg.load(path)


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        (
            {"reward": lambda x, a: np.where(a * x > 1, np.nan, x)},
            r"reward\(x, 1\) is nan at x=1\.",
        ),
        ({"reward": lambda x, a: x[1:]}, r"reward\(x, 0\) has shape"),
        ({"reward": lambda x: x}, r"reward\(x, 0\) raised TypeError"),
        ({"reward": lambda x, a: 1 if x > 0 else 0}, "must take an array x"),
        ({"reward": lambda x, a: None}, "returned None"),
        ({"reward": np.zeros((2, 64))}, "reward must be a function"),
        ({"discount": 1.0}, "discount must lie strictly between 0 and 1"),
        ({"density": np.eye(2)}, "For arrays, call solve_pomdp"),
    ],
)
def test_invalid_argument_is_named_in_the_error(overrides, pattern):
    with pytest.raises(lg.InputError, match=pattern):
        lg.plan_policy(**{"density": fit_wear(), "reward": WEAR.task.reward} | overrides)


@pytest.mark.parametrize(
    ("z", "pattern"),
    [
        ([0, 1, 0], r"z has shape \(3,\), but state has 2 run"),
        ([0, np.inf], r"z\[1\] is infinite"),
        ([0, 2], r"z\[1\] is 2, not NaN or an integer from 0 to 1"),
        ([0.5, 0], r"z\[0\] is 0.5"),
    ],
)
def test_invalid_observation_is_named_in_the_error(z, pattern):
    policy = lg.load(VERSION_1_PATH)
    _, state = policy.select_actions(policy.initialise_state(2), [np.nan, np.nan])
    with pytest.raises(lg.DataError, match=pattern):
        policy.select_actions(state, z)


def test_invalid_state_raises():
    policy = lg.load(VERSION_1_PATH)
    with pytest.raises(lg.InputError, match="state must come from this policy"):
        policy.select_actions(plan_wear().initialise_state(1), [0])
    with pytest.raises(lg.InputError, match="one integer from −1 to 2"):
        policy.select_actions(policy.initialise_state(1)._replace(actions=[3]), [0])
    with pytest.raises(lg.InputError, match="count must be at most"):
        policy.initialise_state(10**9)
