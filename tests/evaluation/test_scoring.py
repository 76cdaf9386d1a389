import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import make_random_model
from plants import simulate_data

import lgpomdp as lg


@pytest.mark.parametrize("warmup", [0, 5])
def test_the_baselines_match_pandas_on_ragged_data_with_gaps(warmup):
    rng = np.random.default_rng(0)
    model = make_random_model(rng)
    y, u = zip(*(simulate_data(model, length, seed=length) for length in (30, 50)), strict=True)
    y[0][::3, 0] = np.nan
    y[1][:8, 1] = np.nan  # the last value of the first sequence must not predict the next one
    score = lg.score(model, y, u, warmup=warmup)
    tables = [pd.DataFrame(sequence) for sequence in y]
    errors = pd.concat([(table - table.ffill().shift())[warmup:] for table in tables])
    assert_allclose(score.last_value_rmse, np.sqrt((errors**2).mean()))
    assert_allclose(score.output_std, pd.concat([table[warmup:] for table in tables]).std(ddof=0))
    assert_allclose(score.free_run_fit, 1 - score.free_run_rmse / score.output_std)
    assert score.steps == 80 - 2 * warmup


@pytest.mark.parametrize("warmup", [None, 0])
def test_a_free_run_that_overflows_has_an_infinite_error(warmup):
    model = lg.Model(A=3, C=1, W=1, V=1, Sigma0=1)
    y = np.sin(np.arange(2000))
    score = lg.score(model, y, warmup=warmup)
    assert np.isfinite(score.rmse)
    assert score.free_run_rmse == np.inf
    assert score.free_run_coverage == 0
    warmup_log_likelihood = lg.log_likelihood(model, y[:10]) if warmup is None else 0
    assert_allclose(score.log_likelihood, lg.log_likelihood(model, y) - warmup_log_likelihood)
    with pytest.raises(lg.ModelError, match="overflows"):
        lg.free_run(model, steps=2000)
