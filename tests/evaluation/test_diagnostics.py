import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from plants import OSCILLATOR, simulate_data
from statsmodels.stats.diagnostic import acorr_ljungbox

import lgpomdp as lg


def test_whiteness_matches_the_ljung_box_test_of_statsmodels():
    y = np.random.default_rng(0).normal(size=300)
    tests = lg.check_residuals(lg.Model(A=0, C=0, W=0, V=1), y).table().set_index("kind")
    expected = acorr_ljungbox(y, lags=[20]).iloc[0]
    assert tests.loc["whiteness", "statistic"] == pytest.approx(expected["lb_stat"])
    assert tests.loc["whiteness", "p_value"] == pytest.approx(expected["lb_pvalue"])


def test_the_input_test_is_a_regression_over_the_observed_steps_of_each_output():
    y, u = np.split(np.random.default_rng(0).normal(size=(200, 3)), [2], axis=1)
    y[::3, 1] = np.nan
    model = lg.Model(A=0, B=0, C=[[0], [0]], W=0, V=np.eye(2))
    tests = lg.check_residuals(model, y, u).table().query("kind == 'input'")
    lagged = scipy.linalg.toeplitz(np.append(0, u[:-1] - u.mean()), np.zeros(10))
    for column, statistic in zip(y.T, tests.statistic, strict=True):
        is_observed = ~np.isnan(column)
        unexplained = np.linalg.lstsq(lagged[is_observed], scipy.stats.zscore(column[is_observed]))[
            1
        ]
        assert statistic == pytest.approx(is_observed.sum() - unexplained[0])


@pytest.mark.parametrize("shape", [(400, None), (15, 32)])
def test_p_values_are_uniform_under_the_true_model_with_gaps(shape):
    checks = []
    for seed in range(150):
        y, u = simulate_data(OSCILLATOR, *shape, seed=seed)
        y[..., 3::7, :] = np.nan
        checks.append(lg.check_residuals(OSCILLATOR, y, u))
    assert sum(not check.passed for check in checks) <= 1
    for p_values in np.transpose([[test.p_value for test in check.tests] for check in checks]):
        assert scipy.stats.kstest(p_values, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"V": 0.2}, "size"),
        ({"output_offset": 0.2}, "bias"),
        ({"W": 0.04 * np.eye(2), "V": 0.001}, "whiteness"),
        ({"B": [1.1, 0.5]}, "input"),
    ],
)
def test_each_model_error_fails_the_corresponding_test(change, kind):
    check = lg.check_residuals(OSCILLATOR, *simulate_data(OSCILLATOR.replace(**change)))
    assert kind in [test.kind for test in check.tests if test.failed]
    assert not check.passed


def test_a_negligible_effect_does_not_fail_on_long_data():
    check = lg.check_residuals(
        OSCILLATOR, *simulate_data(OSCILLATOR.replace(B=[1.01, 0.5]), 100_000)
    )
    assert min(test.p_value for test in check.tests) < 1e-6
    assert check.passed


def test_no_test_runs_on_a_single_step():
    assert lg.check_residuals(OSCILLATOR, [0.0], [0.0]).table().empty
