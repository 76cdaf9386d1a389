"""What Yang, Chen and Li (2022) report: their Table 1, and values measured from their figures."""

import numpy as np

WEIGHTS = (0, 0.01, 0.1, 1, 10, 100)
RUN_COUNT = 3  # that Figure 3 averages
EPOCH_COUNT = 1000

# Table 1: the reconstruction MSE for each weight.
PRINTED_MSE = dict(
    zip(WEIGHTS, (14.121e-4, 5.587e-4, 4.161e-4, 1.255e-4, 0.627e-4, 2.901e-4), strict=True)
)

# Figure 3: the mean log-likelihood of a sequence over the last epochs, and the epoch at which the
# curve first exceeds the level at which the figure's paths are clipped.
FINAL_EPOCH_COUNT = 100
FINAL_LOG_LIKELIHOODS = dict(zip(WEIGHTS, (49.8, 52.5, 54.6, 60.9, 61.5, 52.3), strict=True))
ONSET_LOG_LIKELIHOOD = -155
ONSET_EPOCHS = dict(zip(WEIGHTS, (225, 228, 221, 226, 261, 310), strict=True))
# MLE's log-likelihood by epoch, below the plotted range: the middle of its band, which is not cut.
EARLY_LOG_LIKELIHOODS = {10: -349_295, 100: -813}
# Figure 3a: SimReg's value over MLE's, of the first epoch above zero, and of the median absolute
# change over ten epochs in the second half.
ZERO_EPOCH_RATIO = 327 / 395
JITTER_RATIO = 0.53

FIGURE_WEIGHT = 1  # SimReg's weight in Figures 3a, 4 and 5
# Figure 4a: the MSE of the reconstructed heading.
MLE_HEADING_MSE = 13.5e-4
SIMREG_HEADING_MSE = 0.42e-4
# Figure 5a: SimReg's estimate of the yaw rate against the true one.
YAW_RATE_CORRELATION = 0.997
YAW_RATE_SCALE = 0.62  # the least-squares factor in estimate ≈ scale × truth
YAW_RATE_ERROR = 0.38  # the RMS error over the truth's RMS


def get_printed_ratio(alpha: float) -> tuple[float, float]:
    """Return the positive weight nearest to ``alpha``, and its printed MSE over MLE's."""
    nearest = min(WEIGHTS[1:], key=lambda weight: abs(np.log(weight / alpha)))
    return nearest, PRINTED_MSE[nearest] / PRINTED_MSE[0]
