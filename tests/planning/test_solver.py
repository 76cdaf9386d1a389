"""`solve_pomdp` against exact solutions, published values and invariances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lgpomdp as lg
from lgpomdp.systems.pomdps import Pomdp, make_light_dark, make_tiger, run_light_dark
from lgpomdp.verdict import WarningCode

TIGER = make_tiger()
TIGER_VALUE = 19.3714
SEEDS = st.integers(0, 2**32)


def make_random_pomdp(seed, state_count, discount=0.9):
    """Three actions and two observations, with probabilities that are often near zero."""
    rng = np.random.default_rng(seed)
    return Pomdp(
        transitions=rng.dirichlet(np.full(state_count, 0.3), (3, state_count)),
        observations=rng.dirichlet([0.5, 0.5], (3, state_count)),
        rewards=rng.normal(size=(3, state_count)),
        discount=discount,
        initial_belief=rng.dirichlet(np.ones(state_count)),
    )


def iterate_values_on_a_line(pomdp):
    """Value iteration for two states, on 2,001 beliefs with linear interpolation."""
    points = np.linspace(0, 1, 2001)
    beliefs = np.column_stack([1 - points, points])
    joint = np.einsum("bs,ast,atz->abzt", beliefs, pomdp.transitions, pomdp.observations)
    probabilities = joint.sum(3)
    successors = joint[..., 1] / np.maximum(probabilities, 1e-300)
    values = np.zeros(len(points))
    for _ in range(round(16 / (1 - pomdp.discount))):
        future = (probabilities * np.interp(successors, points, values)).sum(2)
        values = (pomdp.rewards @ beliefs.T + pomdp.discount * future).max(0)
    return np.interp(pomdp.initial_belief[1], points, values)


def search_belief_tree(pomdp, depth):
    """The optimal value over ``depth`` steps, from every history of actions and observations."""
    levels = [pomdp.initial_belief]
    for _ in range(depth - 1):
        levels.append(np.einsum("...s,ast,atz->...azt", levels[-1], *pomdp[:2]))
    values = (levels.pop() @ pomdp.rewards.T).max(-1)
    for beliefs in reversed(levels):
        values = (beliefs @ pomdp.rewards.T + pomdp.discount * values.sum(-1)).max(-1)
    return float(values)


def simulate_returns(pomdp, policy, run_count, step_count):
    rng = np.random.default_rng(0)

    def draw_rows(probabilities):
        return (probabilities.cumsum(1) > rng.random((run_count, 1))).argmax(1)

    states = draw_rows(np.tile(pomdp.initial_belief, (run_count, 1)))
    policy_state = policy.initialise_state(run_count)
    z = np.full(run_count, np.nan)
    returns = np.zeros(run_count)
    for step in range(step_count):
        actions, policy_state = policy.select_actions(policy_state, z)
        returns += pomdp.discount**step * pomdp.rewards[actions, states]
        states = draw_rows(pomdp.transitions[actions, states])
        z = draw_rows(pomdp.observations[actions, states])
    return returns


@pytest.mark.parametrize("seed", range(5))
def test_tiger_bounds_enclose_the_known_value(seed):
    policy = lg.solve_pomdp(*TIGER, seed=seed)
    assert policy.converged
    assert TIGER_VALUE - 0.02 < policy.lower_bound <= TIGER_VALUE
    assert TIGER_VALUE - 1e-4 <= policy.upper_bound < TIGER_VALUE + 0.2


@given(SEEDS, st.sampled_from([0.5, 0.95]))
def test_bounds_enclose_the_value_of_two_states(seed, discount):
    pomdp = make_random_pomdp(seed, 2, discount)
    expected = iterate_values_on_a_line(pomdp)
    policy = lg.solve_pomdp(*pomdp)
    assert expected - 0.02 < policy.lower_bound < expected + 1e-5
    assert expected - 1e-3 < policy.upper_bound < expected + 0.3


@given(SEEDS)
def test_bounds_enclose_the_value_of_the_whole_belief_tree(seed):
    pomdp = make_random_pomdp(seed, 4, discount=0.3)
    expected = search_belief_tree(pomdp, depth=7)
    truncation_error = np.abs(pomdp.rewards).max() * 0.3**7 / 0.7
    policy = lg.solve_pomdp(*pomdp)
    assert (
        policy.lower_bound - truncation_error <= expected <= policy.upper_bound + truncation_error
    )
    assert policy.lower_bound > expected - 0.005


@given(SEEDS)
def test_observed_state_gives_the_value_of_the_markov_decision_process(seed):
    pomdp = make_random_pomdp(seed, 4)._replace(observations=np.tile(np.eye(4), (3, 1, 1)))
    values = np.zeros(4)
    for _ in range(300):
        action_values = pomdp.rewards + pomdp.discount * pomdp.transitions @ values
        values = action_values.max(0)
    expected = (action_values @ pomdp.initial_belief).max()
    policy = lg.solve_pomdp(*pomdp, tolerance=1e-6)
    assert [policy.lower_bound, policy.upper_bound] == pytest.approx([expected] * 2, abs=1e-4)


@settings(max_examples=5)
@given(SEEDS)
def test_simulated_return_lies_between_the_bounds(seed):
    pomdp = make_random_pomdp(seed, 4)
    policy = lg.solve_pomdp(*pomdp)
    returns = simulate_returns(pomdp, policy, 4000, 80)
    margin = 4 * returns.std() / np.sqrt(len(returns)) + 0.005
    assert policy.lower_bound - margin < returns.mean() < policy.upper_bound + margin


@pytest.mark.parametrize(("scale", "shift"), [(1e-60, 0.0), (1e60, 0.0), (1.0, 1e6)])
def test_bounds_follow_an_affine_map_of_the_rewards(scale, shift):
    policy = lg.solve_pomdp(*TIGER._replace(rewards=scale * TIGER.rewards + shift))
    bounds = (np.array([policy.lower_bound, policy.upper_bound]) - 20 * shift) / scale
    assert bounds == pytest.approx([TIGER_VALUE] * 2, abs=0.03)


@pytest.mark.parametrize("discount", [1e-9, 0.999])
def test_extreme_discount_gives_tight_bounds(discount):
    pomdp = TIGER._replace(discount=discount)
    policy = lg.solve_pomdp(*pomdp)
    expected = iterate_values_on_a_line(pomdp)
    assert [policy.lower_bound, policy.upper_bound] == pytest.approx([expected] * 2, rel=0.01)


@pytest.mark.parametrize("reward", [0.0, -3.0])
def test_single_state_has_the_sum_of_a_geometric_series(reward):
    policy = lg.solve_pomdp([[[1.0]]], [[[1.0]]], [[reward]], 0.5)
    assert policy.converged
    assert [policy.lower_bound, policy.upper_bound] == pytest.approx([2 * reward] * 2)


def test_light_dark_exceeds_the_published_online_planners_and_reports_its_limit():
    policy = lg.solve_pomdp(*make_light_dark(), max_beliefs=256)
    returns = run_light_dark(policy, 10_000, seed=0)
    assert 3.79 < returns.mean() - 3 * returns.std() / 100 < policy.upper_bound
    assert returns.mean() == pytest.approx(policy.lower_bound, abs=0.15)
    assert not policy.converged
    assert [warning.code for warning in policy.warnings] == [WarningCode.NOT_CONVERGED]


def test_progress_is_written_only_on_request(capsys):
    lg.solve_pomdp(*TIGER)
    assert capsys.readouterr().err == ""
    lg.solve_pomdp(*TIGER, progress=True)
    assert "lower bound" in capsys.readouterr().err


def replace_entry(name, index, value):
    array = getattr(TIGER, name).copy()
    array[index] = value
    return {name: array}


def make_uniform_arrays(action_count, state_count, observation_count):
    shape = (action_count, state_count)
    return {
        "transitions": np.broadcast_to(1 / state_count, (*shape, state_count)),
        "observations": np.broadcast_to(1 / observation_count, (*shape, observation_count)),
    }


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        (replace_entry("transitions", (1, 0, 0), 0.4), r"transitions\[1, 0\] sums to 0.9"),
        (replace_entry("observations", (0, 1), [1.5, -0.5]), r"observations\[0, 1, 1\] is -0.5"),
        (replace_entry("transitions", (2, 1, 0), np.nan), r"transitions\[2, 1, 0\] is nan"),
        (replace_entry("rewards", (2, 1), -np.inf), r"rewards\[2, 1\] is -inf"),
        (replace_entry("rewards", (0, 1), np.nan), r"rewards\[0, 1\] is nan"),
        ({"initial_belief": [0.5, 0.6]}, "initial_belief sums to 1.1"),
        ({"initial_belief": [1.0]}, r"initial_belief has shape \(1,\), but must have \(states=2\)"),
        ({"rewards": TIGER.rewards.T}, r"rewards has shape \(2, 3\)"),
        ({"transitions": np.ones((3, 2, 1))}, "next_states=2"),
        ({"observations": np.eye(2)}, r"observations has shape \(2, 2\)"),
        *(({"discount": value}, "strictly between 0 and 1") for value in (0, 1, np.nan, "0.9")),
        ({"tolerance": 0}, "tolerance must be a positive"),
        ({"max_beliefs": 10**6}, "max_beliefs must be at most 8192"),
        (make_uniform_arrays(1, 10**5, 1), "100,000 states, but must have 1 to 2,048"),
        (make_uniform_arrays(8, 100, 1000), "actions × states × observations is 800,000"),
        (make_uniform_arrays(64, 2000, 2), r"\(actions × states\)² × observations"),
    ],
)
def test_invalid_argument_is_named_in_the_error(overrides, pattern):
    with pytest.raises(lg.InputError, match=pattern):
        lg.solve_pomdp(**TIGER._asdict() | overrides)
