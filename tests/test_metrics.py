import numpy as np
import pytest
import scipy.stats

from lgpomdp import metrics


def test_intervals_agree_with_scipy():
    values = np.random.default_rng(0).lognormal(size=10)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert metrics.compute_mean_interval(values) == pytest.approx((values.mean(), *expected))
    expected = np.exp(scipy.stats.ttest_1samp(np.log(values), 0).confidence_interval())
    assert metrics.compute_geometric_interval(values) == pytest.approx(
        (scipy.stats.gmean(values), *expected)
    )


@pytest.mark.parametrize("success_count", [0, 3, 10])
def test_proportion_intervals_agree_with_scipy(success_count):
    expected = scipy.stats.binomtest(success_count, 10).proportion_ci()
    assert metrics.compute_proportion_interval(np.arange(10) < success_count) == pytest.approx(
        (success_count / 10, *expected)
    )


def test_one_seed_has_no_interval():
    assert f"{metrics.compute_mean_interval([2.0]):.1f}" == "2.0 (too few seeds for an interval)"


def test_nrmse_and_the_linear_map_have_known_values():
    truth = np.random.default_rng(0).normal(size=(3, 50, 2))
    P = np.array([[1, 2], [0, 3.0]])
    assert metrics.compute_nrmse(truth + truth.std((0, 1)), truth) == pytest.approx([1, 1])
    np.testing.assert_allclose(metrics.fit_linear_map(truth, truth @ P.T), P, atol=1e-12)


@pytest.mark.parametrize("count", [6, 10, 20, 101])
def test_the_median_interval_equals_scipys(count):
    values = np.random.default_rng(count).standard_cauchy(count)
    expected = scipy.stats.quantile_test(values).confidence_interval(0.95)
    assert metrics.compute_median_interval(values) == (np.median(values), *expected)
