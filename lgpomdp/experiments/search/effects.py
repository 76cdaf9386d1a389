"""SimReg's effects in one setting, and the verdicts on the paper's claims that follow from them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...metrics import Interval, compute_geometric_interval, compute_median_interval
from .. import published
from ..decision_rules import (
    HOLDS,
    IN_PART,
    INCONCLUSIVE,
    NOT_REPRODUCED,
    combine_verdicts,
    decide_above,
    decide_below,
    decide_effect,
)
from ..published import FIGURE_WEIGHT, PRINTED_MSE, RUN_COUNT, WEIGHTS

# What a run that diverged scores: worse than any run that did not.
FAILED_MEASURES = {"likelihood": -1e300, "mse": 1.0, "jitter": 1e6, "correlation": -1.0, "scale": 0}
MIN_CORRELATION = 0.9  # for the estimate to have the yaw rate's shape
SCALE_RANGE = (0.5, 2.0)  # for it to have its size; this includes the published 0.62
BEST_WEIGHT = min(PRINTED_MSE, key=PRINTED_MSE.__getitem__)
DRAW_COUNT = 20_000


class Effects(NamedTuple):
    """SimReg against MLE over paired seeds. Ratios are geometric means, and the rest medians."""

    likelihood_gain: Interval  # in training, nats a sequence
    zero_epoch_ratio: Interval
    jitter_ratio: Interval
    mse_ratio: Interval
    ratio_to_smallest: Interval  # the MSE at `BEST_WEIGHT` over that at the smallest weight
    ratio_to_largest: Interval
    correlation: Interval  # SimReg's own
    correlation_gain: Interval
    scale: Interval  # SimReg's own


def tabulate_measure(runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """One measure of one setting's runs, with a row for each seed and a column for each weight."""
    table = runs.pivot(index="seed", columns="alpha", values=name).replace([np.inf, -np.inf], None)
    table = table.astype(float).fillna(FAILED_MEASURES.get(name, np.nan))
    return table.clip(upper=FAILED_MEASURES["mse"]) if name == "mse" else table


def _find_zero_epoch(curve: pd.Series) -> float:
    """The first epoch with a positive log-likelihood, or else the last."""
    return float(curve.index[curve > 0].append(curve.index[-1:])[0])


def compute_effects(runs: pd.DataFrame, alpha: float = FIGURE_WEIGHT) -> Effects:
    """``runs`` are those of `train_settings` for one setting, with all `WEIGHTS` and ``alpha``."""
    runs = runs.assign(zero_epoch=runs.curve.map(_find_zero_epoch))

    def compute_ratio(name: str, weight: float = alpha, baseline: float = 0) -> Interval:
        table = tabulate_measure(runs, name)
        return compute_geometric_interval(table[weight] / table[baseline])

    likelihood = tabulate_measure(runs, "likelihood")
    correlation = tabulate_measure(runs, "correlation")
    return Effects(
        likelihood_gain=compute_median_interval(likelihood[alpha] - likelihood[0]),
        zero_epoch_ratio=compute_ratio("zero_epoch"),
        jitter_ratio=compute_ratio("jitter"),
        mse_ratio=compute_ratio("mse"),
        ratio_to_smallest=compute_ratio("mse", BEST_WEIGHT, WEIGHTS[0]),
        ratio_to_largest=compute_ratio("mse", BEST_WEIGHT, WEIGHTS[-1]),
        correlation=compute_median_interval(correlation[alpha]),
        correlation_gain=compute_median_interval(correlation[alpha] - correlation[0]),
        scale=compute_median_interval(tabulate_measure(runs, "scale")[alpha]),
    )


def _require_all(*verdicts: str) -> str:
    return min(verdicts, key=(NOT_REPRODUCED, INCONCLUSIVE, HOLDS).index)


def decide_claims(effects: Effects, alpha: float = FIGURE_WEIGHT) -> dict[str, str]:
    """The verdict on each claim about the paper's experiment, by its identifier."""
    likelihoods = published.FINAL_LOG_LIKELIHOODS
    shape = decide_above(effects.correlation, MIN_CORRELATION)
    if shape != HOLDS and effects.correlation_gain.low > 0:
        shape = IN_PART
    return {
        "higher-likelihood": decide_effect(
            effects.likelihood_gain, 0, likelihoods[FIGURE_WEIGHT] - likelihoods[0]
        ),
        "sooner-and-steadier": combine_verdicts(
            decide_effect(effects.zero_epoch_ratio, 1, published.ZERO_EPOCH_RATIO),
            decide_effect(effects.jitter_ratio, 1, published.JITTER_RATIO),
        ),
        "better-reconstruction": decide_effect(
            effects.mse_ratio, 1, published.get_printed_ratio(alpha)[1]
        ),
        "middling-alpha": _require_all(
            *(
                decide_effect(ratio, 1, PRINTED_MSE[BEST_WEIGHT] / PRINTED_MSE[weight])
                for ratio, weight in (
                    (effects.ratio_to_smallest, WEIGHTS[0]),
                    (effects.ratio_to_largest, WEIGHTS[-1]),
                )
            )
        ),
        "recovers-state": shape,
        "state-scale": _require_all(
            decide_above(effects.scale, SCALE_RANGE[0]), decide_below(effects.scale, SCALE_RANGE[1])
        ),
    }


def estimate_table_chances(runs: pd.DataFrame, *, is_shuffled: bool) -> dict[str, float]:
    """How often the mean MSE of three of the seeds looks like Table 1.

    :param is_shuffled: Whether to shuffle the weights within each seed, which removes any effect.
    :returns: The fractions with the printed ``margin`` over MLE at `FIGURE_WEIGHT`, and with the
        printed ``order`` of all six columns.
    """
    errors = tabulate_measure(runs, "mse")[list(WEIGHTS)].to_numpy()
    rng = np.random.default_rng(0)
    draws = errors[rng.random((DRAW_COUNT, len(errors))).argsort(axis=1)[:, :RUN_COUNT]]
    means = (rng.permuted(draws, axis=2) if is_shuffled else draws).mean(axis=1)
    ratios = means[:, WEIGHTS.index(FIGURE_WEIGHT)] / means[:, 0]
    has_order = (means.argsort(axis=1) == np.argsort(list(PRINTED_MSE.values()))).all(axis=1)
    return {
        "margin": float(np.mean(ratios <= published.get_printed_ratio(FIGURE_WEIGHT)[1])),
        "order": float(has_order.mean()),
    }
