"""Number formatting, verdict rules, and the comparison with the published results."""

import math

import pytest

from lgpomdp.metrics import Interval
from lgpomdp.publish import page, verdicts
from lgpomdp.publish.runs.verification import Status, compare_results

EMPTY_RESULTS = {"parameters": {}, "numbers": {}, "claims": {}, "absent_data": []}


@pytest.fixture
def capture_results(monkeypatch):
    """A function that calls a function of `page`, and returns the results that it published."""
    entries = []
    monkeypatch.setattr(page, "display", lambda *_, metadata, **__: entries.append(metadata))

    def capture(publish, *arguments, **options):
        publish(*arguments, **options)
        return EMPTY_RESULTS | entries.pop()["lgpomdp"]

    return capture


def get_status(published, actual):
    (comparison,) = compare_results("chapter", published, actual)
    return comparison.status


@pytest.mark.parametrize(
    ("value", "spec", "expected"),
    [
        (8000, ".3g", "8,000"),
        (-3.14e-5, ".2g", "−3.1 × 10⁻⁵"),
        (Interval(0.83, 0.63, 1.0), ".2g", "0.83 [0.63, 1.00]"),
        (Interval(3.4e5, 2.2e5, 1.3e6), ".1e", "3.4 [2.2, 13.0] × 10⁵"),
        (Interval(0.5, 0.25, 0.75), ".0%", "50% [25%, 75%]"),
        (Interval(2.0, 0.0, 3e16), ".2f", "2 [0, 3 × 10¹⁶]"),
        (math.inf, ".2f", "∞"),
        (0.0, ".0e", "0"),
        (Interval(284, 2.5, 32000), ".2g", "2.8 × 10² [2.5, 3.2 × 10⁴]"),
    ],
)
def test_format_number(value, spec, expected):
    assert page.format_number(value, spec).replace("\u00a0", " ") == expected


def test_verdict_rules():
    ascending = [Interval(1, 0, 2), Interval(3, 2, 4), Interval(5, 4, 6)]
    descending = ascending[::-1]
    with_wide_middle = [Interval(1, 0, 2), Interval(2, 0, 4), Interval(5, 4, 6)]
    expected = [verdicts.HOLDS, verdicts.INCONCLUSIVE, verdicts.NOT_REPRODUCED]
    assert [verdicts.decide_below(interval, 3) for interval in ascending] == expected
    assert [verdicts.decide_above(interval, 3) for interval in descending] == expected
    assert [verdicts.decide_effect(interval, 3.5, 1) for interval in with_wide_middle] == expected
    assert [verdicts.decide_effect(interval, 3, 3.5) for interval in descending] == expected
    assert verdicts.combine_verdicts(verdicts.HOLDS, verdicts.NOT_REPRODUCED) == verdicts.IN_PART


@pytest.mark.parametrize(
    ("value", "expected"),
    [(2_000_000, "2,000,000"), (0.03751, "0.03751"), (-3.0, "−3"), (1e3, "1,000")],
)
def test_a_setting_is_not_rounded(capture_results, value, expected):
    assert capture_results(page.add_settings, x=value)["numbers"]["x"]["text"] == expected


@pytest.mark.parametrize(("seed_count", "expected"), [(9, "too few seeds"), (10, "holds")])
def test_a_verdict_needs_ten_seeds(capture_results, seed_count, expected):
    results = capture_results(page.add_claim, "bounds", "holds", "", reason="", seeds=seed_count)
    assert results["claims"]["bounds"]["verdict"] == expected


@pytest.mark.parametrize(
    ("publish", "published_value", "accepted_value", "rejected_value"),
    [
        (page.add_number, 1.0, 1.0009, 1.002),
        (page.add_number, 2000, 2000, 2001),
        (page.add_number, Interval(1, 0.8, 1.2), Interval(1.19, 1, 2), Interval(1.3, -9, 9)),
        (page.add_number, 1.0, 1.0, math.nan),
        (page.add_number, math.inf, math.inf, 1.0),
        (page.add_residual, 1e-15, 5e-12, 1e-9),
        (page.add_text, "rises", "rises", "falls"),
    ],
)
def test_default_tolerances(
    capture_results, publish, published_value, accepted_value, rejected_value
):
    published = capture_results(publish, "x", published_value)
    assert get_status(published, capture_results(publish, "x", accepted_value)) is Status.AGREES
    assert get_status(published, capture_results(publish, "x", rejected_value)) is Status.DIFFERS


@pytest.mark.parametrize("other", [EMPTY_RESULTS, None])
def test_a_number_on_only_one_side_is_a_difference(other):
    results = EMPTY_RESULTS | {"numbers": {"x": {"value": 1}}}
    assert get_status(results, other) is Status.DIFFERS
    assert get_status(other, results) is Status.DIFFERS
