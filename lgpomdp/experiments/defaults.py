"""`fit` with its default settings on a simulated plant log, scored against the true plant."""

from typing import NotRequired, TypedDict

import numpy as np

from ..errors import DataError
from ..learn.fit import fit
from ..systems.plant_logs import WARMUP_STEPS, make_plant_log

MAX_GAIN_ERROR = 0.2  # relative to the true DC gain
MAX_FREE_RUN_ERROR = 0.3  # RMS, relative to the std of the true held-out output


class DefaultFitScore(TypedDict):
    """A row of the ``defaults`` benchmark. The optional keys are absent if `fit` raised."""

    kind: str
    seed: int
    gain_error: NotRequired[float]
    free_run_error: NotRequired[float]
    is_right: bool  # whether both errors are below their limits
    verdict: str
    codes: NotRequired[str]  # the distinct warning codes, separated by spaces


def score_default_fit(kind: str, seed: int) -> DefaultFitScore:
    """Fit ``make_plant_log(kind, seed)`` without options, and score the model."""
    log = make_plant_log(kind, seed)
    try:
        result = fit(log.y, log.u)
    except DataError:
        return DefaultFitScore(kind=kind, seed=seed, is_right=False, verdict="refused")
    gain_error = float(abs(result.model.dc_gain.item() / log.dc_gain - 1))
    simulated_y = result.free_run(log.test_u, y=log.test_y, warmup=WARMUP_STEPS).mean[:, 0]
    errors = (simulated_y - log.test_y)[WARMUP_STEPS:]
    free_run_error = float(np.sqrt(np.mean(errors**2)) / log.test_y[WARMUP_STEPS:].std())
    return DefaultFitScore(
        kind=kind,
        seed=seed,
        gain_error=gain_error,
        free_run_error=free_run_error,
        is_right=gain_error < MAX_GAIN_ERROR and free_run_error < MAX_FREE_RUN_ERROR,
        verdict=result.verdict,
        codes=" ".join(dict.fromkeys(warning.code for warning in result.warnings)),
    )
