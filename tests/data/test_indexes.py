"""A pandas index aligns rows as a file's time column does. NaN in an array is the reference."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lgpomdp as lg

MODEL = lg.Model(A=0.9, B=0.1, C=1, W=0.1, V=0.05)
U = np.linspace(0, 1, 300)
Y = lg.simulate(MODEL, U, seed=0).y[:, 0]
IS_KEPT = (np.random.default_rng(1).random(300) > 0.15) | np.isin(np.arange(300), [0, 299])
Y_WITH_GAPS = np.where(IS_KEPT, Y, np.nan)
DATES = pd.date_range("2024-01-01", periods=310, freq="min")
INDEXES = {
    "dates": DATES[:300],
    "zoned": pd.date_range("2024-03-25", periods=300, freq="h", tz="Europe/Oslo"),
    "nanoseconds": pd.date_range("2024-01-01", periods=300, freq="1500ns", unit="ns"),
    "durations": DATES[:300] - DATES[0],
    "months": pd.date_range("2000-01-01", periods=300, freq="MS"),
    "periods": pd.period_range("2000", periods=300, freq="Q"),
    "floats": pd.Index(0.1 * np.arange(300)),
    "years": pd.RangeIndex(1700, 2000, name="year"),
    "labels": pd.RangeIndex(300),
}


def make_series(index=DATES[:300]):
    return pd.Series(Y, index), pd.Series(U, index)


@pytest.mark.parametrize("name", INDEXES)
def test_absent_rows_count_as_missing(name):
    y, u = (series[IS_KEPT] for series in make_series(INDEXES[name]))
    assert lg.log_likelihood(MODEL, y, u) == pytest.approx(lg.log_likelihood(MODEL, Y_WITH_GAPS, U))
    table = lg.predict(MODEL, y, u).table()
    assert table.index.equals(y.index)
    assert_allclose(table.y0, lg.predict(MODEL, Y_WITH_GAPS, U).mean[IS_KEPT, 0])
    assert_allclose(lg.free_run(MODEL, u).mean, lg.free_run(MODEL, U).mean[IS_KEPT])


def test_rows_in_any_order_give_results_in_that_order():
    y, u = make_series()
    order = np.random.default_rng(0).permutation(300)
    shuffled = lg.kalman_smoother(MODEL, y.iloc[order], u.iloc[::-1]).means
    assert_allclose(shuffled, lg.kalman_smoother(MODEL, Y, U).means[order])


def test_a_fit_takes_dt_from_the_index_and_validates_new_data_against_it():
    y, u = make_series()
    result = lg.fit(y[IS_KEPT], u[IS_KEPT], order=1)
    assert result.dt == 60
    assert result.log_likelihood == pytest.approx(lg.fit(Y_WITH_GAPS, U, order=1).log_likelihood)
    with pytest.raises(lg.DataError, match="step of 120, but the model was fitted at 60"):
        result.predict(y[::2], u[::2])


def test_a_forecast_follows_the_last_row_after_a_gap_that_splits_the_log():
    y, u = (pd.concat([series[:50], series[200:]]) for series in make_series())
    future = pd.Series(1.0, DATES[300:305])
    table = lg.forecast(MODEL, y, u, future_u=future).table()
    assert table.index.equals(future.index)
    assert_allclose(table.y0, lg.forecast(MODEL, Y[200:], U[200:], future_u=np.ones(5)).mean[:, 0])


@pytest.mark.parametrize("rows", [slice(302, 307), slice(299, 304), slice(300, 310, 2)])
def test_future_inputs_must_continue_the_past(rows):
    with pytest.raises(lg.DataError, match="future_u has the row"):
        lg.forecast(MODEL, *make_series(), future_u=pd.Series(1.0, DATES[rows]))


def test_indexes_that_differ_are_an_error_that_names_the_row():
    y, u = make_series()
    with pytest.raises(lg.DataError, match="u has no row 2024-01-01 00:00:00"):
        lg.log_likelihood(MODEL, y[:-5], u[5:])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (DATES[:299].insert(7, DATES[6]), "row 2024-01-01 00:06:00: the time .* is repeated"),
        (DATES[:299].insert(7, pd.NaT), "no time in row 7"),
        (pd.Index(np.cumsum(np.random.default_rng(0).exponential(size=300))), "irregular"),
        (pd.Index(np.cumsum(np.random.default_rng(0).integers(1, 5, 300))), "reset_index"),
        (pd.Index((np.arange(300) / 60).round(2)), "times are rounded"),
    ],
)
def test_an_ambiguous_index_is_an_error(index, message):
    with pytest.raises(lg.DataError, match=message):
        lg.log_likelihood(MODEL, pd.Series(Y, index), U)


@pytest.mark.parametrize(
    "index",
    [pd.bdate_range("2024-01-01", periods=300), [*range(150)] * 2, [f"r{i}" for i in range(300)]],
)
def test_business_days_and_plain_labels_are_consecutive(index):
    assert lg.log_likelihood(MODEL, *make_series(index)) == lg.log_likelihood(MODEL, Y, U)
