"""Hold-out validation, and the validation of the arguments of `fit`."""

import importlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import OSCILLATOR, simulate_data

import lgpomdp as lg
from lgpomdp.data.sequences import read_sequences
from lgpomdp.learn import holdout

TRUE_RESULT = lg.Result(OSCILLATOR, "given", True, 0.0)


def evaluate_result(result, y, u, *, keep_every_sequence=False):
    """Return the training outputs and the evaluation, with a fit that returns ``result``."""
    data = read_sequences(y, u)
    training_outputs = []

    def refit(training_data):
        training_outputs.append(training_data.y)
        return result

    _, evaluation = holdout.evaluate_holdout(
        data, 0.25, refit, run_starts=data.y.starts, keep_every_sequence=keep_every_sequence
    )
    return training_outputs[0], evaluation


@pytest.mark.parametrize(("keep_every_sequence", "sequence_count"), [(False, 4), (True, 12)])
def test_the_second_fit_uses_a_subset_of_many_sequences(
    monkeypatch, keep_every_sequence, sequence_count
):
    monkeypatch.setattr(holdout, "MAX_TRAINING_STEPS", 100)
    training, evaluation = evaluate_result(
        TRUE_RESULT, *simulate_data(steps=40, sequences=12), keep_every_sequence=keep_every_sequence
    )
    assert training.lengths.tolist() == [30] * sequence_count
    assert evaluation.score.steps == 12 * 10


@pytest.mark.parametrize("max_training_steps", [1000, 100])
def test_the_second_fit_excludes_the_scored_steps(monkeypatch, max_training_steps):
    monkeypatch.setattr(holdout, "MAX_TRAINING_STEPS", max_training_steps)
    monkeypatch.setattr(holdout, "MIN_SEGMENT_LENGTH", 10)
    y, u = simulate_data(steps=400)
    training, evaluation = evaluate_result(TRUE_RESULT, y, u)
    assert_array_equal(training.values, y[:300][-max_training_steps:])
    assert_allclose(evaluation.score.table(), TRUE_RESULT.score(y, u, warmup=300).table())
    assert_allclose(evaluation.score.last_value_rmse, np.sqrt(np.mean((y[300:] - y[299:-1]) ** 2)))


def test_each_sequence_is_scored_with_its_own_model():
    models = tuple(OSCILLATOR.replace(output_offset=offset) for offset in (-5.0, 5.0))
    y, u = zip(
        *(simulate_data(model, 200, seed=seed) for seed, model in enumerate(models)), strict=True
    )
    result = lg.Result(OSCILLATOR, "given", True, 0.0, models=models)
    _, evaluation = evaluate_result(result, y, u, keep_every_sequence=True)
    scores = [lg.score(*arguments, warmup=150) for arguments in zip(models, y, u, strict=True)]
    assert_allclose(evaluation.score.log_likelihood, sum(score.log_likelihood for score in scores))
    assert_allclose(evaluation.score.rmse**2, np.mean([score.rmse**2 for score in scores]))


def test_the_model_uses_all_data_and_the_score_is_that_of_a_fit_to_the_start():
    y, u = simulate_data()
    result = lg.fit(y, u, 2, holdout=0.2)
    plain_result = lg.fit(y, u, 2)
    assert result.verdict == "sound"
    assert plain_result.holdout_score is None
    assert_array_equal(result.model.A, plain_result.model.A)
    expected = lg.fit(y[:800], u[:800], 2).score(y, u, warmup=800)
    assert result.holdout_score.steps == 200
    assert_allclose(result.holdout_score.log_likelihood, expected.log_likelihood)
    assert_allclose(result.holdout_score.table(), expected.table())


def test_a_change_in_the_held_out_steps_makes_the_verdict_doubtful():
    y, u = simulate_data()
    y[800:] += np.random.default_rng(1).normal(size=(200, 1)) * 0.4
    result = lg.fit(y, u, 2, holdout=0.2)
    assert "low_coverage" in [warning.code for warning in result.warnings]
    assert result.verdict == "doubtful"


@pytest.mark.parametrize(("fraction", "has_score"), [(0.02, True), (0.003, False)])
def test_too_few_held_out_steps_leave_the_model_unchecked(fraction, has_score):
    result = lg.fit(*simulate_data(), 2, holdout=fraction)
    assert result.verdict == "unchecked"
    assert (result.holdout_score is not None) == has_score


def test_a_sequence_that_a_gap_splits_is_held_out_only_at_its_end():
    y, u = simulate_data()
    table = pd.DataFrame({"y": y[:, 0], "u": u[:, 0]}).rename_axis("t").drop(range(300, 500))
    score = lg.fit(table.y, table.u, 2, holdout=0.25).holdout_score
    assert_allclose(score.output_std, y[800:].std())


@pytest.mark.parametrize("fraction", [-0.1, 0.95, np.nan, True, "0.2", None])
def test_holdout_must_be_a_fraction(fraction):
    with pytest.raises(lg.InputError, match=r"^holdout must be a fraction from 0 to 0\.9"):
        lg.fit(*simulate_data(steps=20), holdout=fraction)


@pytest.mark.parametrize("name", ["feedthrough", "stable", "keep_faults", "progress"])
def test_a_boolean_argument_of_fit_rejects_a_string(name):
    with pytest.raises(lg.InputError, match=f"{name} must be True or False, not 'no'"):
        lg.fit(*simulate_data(steps=20), **{name: "no"})


def test_fit_reads_the_data_once_when_a_prior_takes_its_step_from_the_index(monkeypatch):
    fit_module = importlib.import_module("lgpomdp.learn.fit")
    read_data = fit_module.read_data
    calls = []

    def count_and_read_data(*arguments, **keywords):
        calls.append(arguments)
        return read_data(*arguments, **keywords)

    monkeypatch.setattr(fit_module, "read_data", count_and_read_data)
    y, _ = simulate_data(lg.Model(A=np.exp(-0.5), C=1, W=1, V=0.01), 200)
    prior = lg.PhysicalPrior(lambda rate: {"A": -rate, "C": 1}, {"rate": (1, 1)}, time="continuous")
    result = lg.fit(pd.Series(y[:, 0], 0.5 * np.arange(200)), prior=prior)
    assert result.dt == 0.5
    assert len(calls) == 1
