"""The `Claim` type, the verdicts on a claim, and the decision rules that chapters call."""

from typing import NamedTuple

from ..experiments.decision_rules import (
    HOLDS,
    IN_PART,
    INCONCLUSIVE,
    MIN_SEED_COUNT,
    NOT_REPRODUCED,
    TOO_FEW_SEEDS,
    combine_verdicts,
    decide_above,
    decide_below,
    decide_effect,
    decide_exact,
)
lazy from ..metrics import Interval

__all__ = [
    "HOLDS",
    "INCONCLUSIVE",
    "IN_PART",
    "MIN_SEED_COUNT",
    "NOT_REPRODUCED",
    "TOO_FEW_SEEDS",
    "VERDICTS",
    "Claim",
    "combine_verdicts",
    "decide_above",
    "decide_below",
    "decide_effect",
    "decide_exact",
    "select_wording",
]

VERDICTS = {
    HOLDS: "The derivation checks out, or the interval lies on the claimed side.",
    IN_PART: "One part of it holds, or it holds under a condition. The evidence says which.",
    NOT_REPRODUCED: "Under our settings the evidence excludes an effect of the size claimed.",
    INCONCLUSIVE: "The interval allows both answers.",
    TOO_FEW_SEEDS: f"A rerun used fewer than {MIN_SEED_COUNT} seeds.",
}


class Claim(NamedTuple):
    """A paraphrased statement of the paper or the poster."""

    source: str  # "paper" or "poster"
    location: str  # the section, equation or figure in the source
    statement: str
    chapter: str  # the chapter that computes the verdict
    measurement: str  # what the chapter measures to decide it


def select_wording(
    estimate: Interval,
    threshold: float,
    below_text: str,
    above_text: str,
    overlap_text: str,
    *,
    seeds: int = MIN_SEED_COUNT,
) -> str:
    """Select the text for an interval that is below ``threshold``, above it, or contains it.

    ``overlap_text`` draws no conclusion, and is also selected if ``seeds`` is too small for one.
    """
    if seeds < MIN_SEED_COUNT:
        return overlap_text
    if estimate.high < threshold:
        return below_text
    return above_text if estimate.low > threshold else overlap_text
