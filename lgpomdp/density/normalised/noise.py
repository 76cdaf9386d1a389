"""Warnings about the observation noise: an estimate that is uncertain, or a contradicted value."""

import math

from ...verdict import CodedWarning, WarningCode
from .posterior import Posterior, maximise_posterior
from .search import (
    GRID_TOLERANCE,
    MAX_FINAL_NOISE_DAMPING,
    MAX_SEARCH_ITERATIONS,
    SEARCH_TOLERANCE,
    TOLERANCE_TRANSITION_COUNT,
)

MAX_RELATIVE_ERROR = 0.25  # of an estimate that counts as identified
# A given obs_std is contradicted if freeing it gains so many nats (four standard errors), more than
# the grid's error allows, and changes it by this factor.
MIN_CONFLICT_GAIN = 8.0
MIN_CONFLICT_FACTOR = 1.1


def check_noise_estimate(posterior: Posterior, scale: float, converged: bool) -> list[CodedWarning]:
    """Warn if the data do not identify the noise level. ``scale`` is one standard unit."""
    estimate = scale * posterior.obs_std
    relative_error = posterior.compute_noise_error()
    if posterior.is_noise_at_resolution:
        cause = "is the lowest value that the grid resolves, so it is only an upper bound"
    elif relative_error > MAX_RELATIVE_ERROR:
        cause = (
            f"has a standard error of {relative_error:.0%}, since the data barely separate "
            "observation noise from process noise"
        )
    elif not converged:
        cause = "comes from a fit that did not converge"
    else:
        return []
    text = f"The estimate obs_std={estimate:.3g} {cause}. Pass obs_std if it is known."
    return [CodedWarning(text, WarningCode.UNIDENTIFIED_PARAMETER, argument="obs_std")]


def check_given_noise(posterior: Posterior, scale: float) -> list[CodedWarning]:
    """Test the fixed noise level of an optimum by its likelihood ratio against a free one."""
    transition_count = posterior.likelihood.transition_count
    target_value = posterior.value + max(MIN_CONFLICT_GAIN, GRID_TOLERANCE * transition_count)
    optimum = maximise_posterior(
        Posterior(posterior.mixtures, posterior.likelihood, posterior.spread, with_noise=True),
        SEARCH_TOLERANCE * max(1.0, transition_count / TOLERANCE_TRANSITION_COUNT),
        MAX_SEARCH_ITERATIONS,
        target_value=target_value,
        initial_damping=MAX_FINAL_NOISE_DAMPING,
    )
    log_change = abs(math.log(optimum.posterior.obs_std / posterior.obs_std))
    if optimum.value < target_value or log_change < math.log(MIN_CONFLICT_FACTOR):
        return []
    estimate = scale * optimum.posterior.obs_std
    gain = optimum.value - posterior.value
    text = (
        f"The data contradict obs_std={scale * posterior.likelihood.series.obs_std:.3g}: a value "
        f"of {estimate:.3g} raises the log posterior by {gain:.0f} nats. obs_std=None estimates it."
    )
    fields = {"argument": "obs_std", "estimate": estimate}
    return [CodedWarning(text, WarningCode.PRIOR_CONFLICT, **fields)]
