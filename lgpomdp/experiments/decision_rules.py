"""The rules that turn an interval into a verdict, for the book and for `compare_methods`."""

lazy from ..metrics import Interval

MIN_SEED_COUNT = 10

HOLDS = "holds"
IN_PART = "holds in part"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"
TOO_FEW_SEEDS = "too few seeds"


def decide_below(estimate: Interval, limit: float) -> str:
    """The verdict on "the true value is below ``limit``"."""
    if estimate.high < limit:
        return HOLDS
    return NOT_REPRODUCED if estimate.low >= limit else INCONCLUSIVE


def decide_above(estimate: Interval, limit: float) -> str:
    """The verdict on "the true value is above ``limit``"."""
    return decide_below(estimate._replace(low=-estimate.high, high=-estimate.low), -limit)


def decide_exact(is_satisfied: bool) -> str:
    """The verdict on a deterministic check."""
    return HOLDS if is_satisfied else NOT_REPRODUCED


def decide_effect(estimate: Interval, null_value: float, claimed_value: float) -> str:
    """The verdict on "the true value differs from ``null_value`` towards ``claimed_value``".

    An effect that is not detected is `NOT_REPRODUCED` only if ``claimed_value`` is excluded.
    """
    decide = decide_above if claimed_value > null_value else decide_below
    if decide(estimate, null_value) == HOLDS:
        return HOLDS
    return NOT_REPRODUCED if decide(estimate, claimed_value) == NOT_REPRODUCED else INCONCLUSIVE


def combine_verdicts(*verdicts: str) -> str:
    """The verdict on a claim that was tested in several settings, or has several parts."""
    if len(set(verdicts)) == 1:
        return verdicts[0]
    return IN_PART if {HOLDS, IN_PART} & set(verdicts) else INCONCLUSIVE
