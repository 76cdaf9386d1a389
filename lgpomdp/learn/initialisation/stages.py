"""Subsets of long data, on which the optimiser runs before it runs on all of them."""

import numpy as np

from ..._typing import IndexArray
from ...data.sequences import Sequences

SUBSET_STEPS = 20_000  # on which the initial points are compared
SEGMENT_STEPS = 2_500
MIN_SEGMENTS_PER_SEQUENCE = 64  # above which a stage on all the segments saves time


def _extract_segments(data: Sequences, starts: IndexArray) -> Sequences:
    return data.extract_segments(starts, np.minimum(data.y.remaining_steps[starts], SEGMENT_STEPS))


def build_stages(data: Sequences) -> list[Sequences]:
    """Data sets to fit in turn, each from the previous optimum. The last is ``data`` itself.

    For long data the first is a set of evenly spaced segments. Long sequences without gaps are then
    fitted as all their segments, since segments that share covariances are filtered as a batch.
    """
    if len(data.y.values) <= 2 * SUBSET_STEPS:
        return [data]
    starts = np.flatnonzero(data.y.positions % SEGMENT_STEPS == 0)
    is_observed = np.isfinite(data.y.values)
    observed_counts = np.add.reduceat(is_observed.any(1), starts, dtype=int)
    observed_starts = starts[observed_counts > 0]
    segment_count = -(
        -len(observed_starts) * SUBSET_STEPS // max(observed_counts.sum(), SUBSET_STEPS)
    )
    indices = np.linspace(0, len(observed_starts) - 1, segment_count).astype(int)
    stages = [_extract_segments(data, observed_starts[indices])]
    if is_observed.all() and len(starts) > MIN_SEGMENTS_PER_SEQUENCE * len(data.y.lengths):
        stages.append(_extract_segments(data, starts))
    return [*stages, data]
